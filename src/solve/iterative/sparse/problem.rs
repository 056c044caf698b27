//! A sparse problem in scaled units, and the probe that every route uses to find its rank.
//!
//! A small residual proves nothing of directions that the matrix nearly annihilates, so a *probe*
//! is solved with the targets: a random start with the right-hand side 0. If it shrinks to nothing,
//! the rank is full. What is left of it must otherwise be a null vector, or the route declines.

use super::block::{Block, RowWeights};
use super::budget::Budget;
use super::flow::ClosedParts;
use super::normal::NormalEquations;
use super::pair::{DoublePair, LanePair, PairSum};
use super::solver::{Iterates, Preconditioner, RefiningSolver, StretchRange};
use super::targets::ScaledTargets;
use crate::error::Result;
use crate::matrix::{Columns, ColumnsMut, require_room, zeros};
use crate::parallel;
use crate::random::Generator;
use crate::scalar::{EPS, NOISE_FLOOR, Scalar, largest_part, norm};
use crate::solve::refine::relative_error;
use crate::solve::uneven::depth_of_sizes;
use crate::solve::{Penalty, Residual, Solution};

/// A probe that shrinks to this share of its length has no part in any null space.
pub const VANISHED_PROBE: f64 = 1e-11;
/// The share of a solution that rounding may leave in the null space, for each unit of the
/// condition number.
const NULL_SHARE_PER_CONDITION: f64 = 1e-14;

/// The answer to a sparse problem.
pub struct SparseSolution {
    /// The solution, in which any intercept comes last.
    pub solution: Solution<f64>,
    /// Whether the dimension of the null space was found. If not, the solution's rank is an upper
    /// bound.
    pub is_rank_known: bool,
}

/// What one lane of the solver is asked to solve.
#[derive(Clone, Copy)]
pub enum Lane<'a> {
    /// A column of `b`, from a start at zero.
    Target(usize),
    /// A right-hand side of zero, from this start. What is left is the start's part in the null
    /// space.
    Probe(&'a [f64]),
}

/// What the solver gives for one [`Lane`].
pub struct LaneSolution {
    /// The solution in the scaled unknowns. For a target of the dual it is `Aᵀ u`.
    pub y: Vec<f64>,
    /// The length of the solution's error.
    pub error: f64,
    /// The weighted residual sum of squares of the data. It is zero for the dual, and means nothing for
    /// a probe.
    pub rss: f64,
}

/// What the solver gives for all the targets and the random probe.
pub struct ProbedSolutions {
    pub solutions: Vec<LaneSolution>,
    /// What is left of the probe, unless it has vanished.
    pub probe_remainder: Option<Vec<f64>>,
}

/// The normal equations of a sparse problem or of its dual, with their targets.
pub struct SparseProblem<'a> {
    pub normal: NormalEquations<'a>,
    targets: ScaledTargets,
    /// The random start of the probe, which is zero for columns of zeros.
    pub probe: Vec<f64>,
    /// The largest product of a null vector with a row, as a share of the row's terms.
    noise: f64,
    /// Whether there is a ridge that differs among the unknowns. A uniform ridge, however small,
    /// has the minimum-norm solution as its limit.
    pub has_uneven_ridge: bool,
    /// What the current route has seen of the singular values, from which the condition is estimated.
    pub stretches: StretchRange,
    pub budget: Budget,
    /// For the dual, the weighted norm of each target that nothing can fit. Otherwise the vector is
    /// empty.
    unfitted_norms: Vec<f64>,
    /// Whether the targets have been rounded, by balancing those of a flow.
    has_rounded_targets: bool,
}

/// Draws the start of a probe, which is zero for columns of zeros.
pub fn random_start(normal: &NormalEquations<'_>, generator: &mut Generator) -> Vec<f64> {
    let random_entry = |&square: &f64| if square > 0.0 { generator.signed() } else { 0.0 };
    normal.diagonal.iter().map(random_entry).collect()
}

impl<'m> SparseProblem<'m> {
    fn new(
        mut normal: NormalEquations<'m>,
        targets: ScaledTargets,
        budget: Budget,
    ) -> Result<Self> {
        normal.sort_rows()?;
        let probe = random_start(&normal, &mut Generator::new(1));
        Ok(Self {
            normal,
            targets,
            probe,
            noise: NOISE_FLOOR,
            has_uneven_ridge: false,
            stretches: StretchRange::default(),
            budget,
            unfitted_norms: Vec::new(),
            has_rounded_targets: false,
        })
    }

    /// Sets up the normal equations of the `blocks` and the ridge `l2`. `noise` is the relative
    /// noise of the data's entries.
    pub fn primal(
        blocks: Vec<Block<'m>>,
        targets: ScaledTargets,
        l2: &Penalty,
        noise: f64,
        budget: Budget,
    ) -> Result<Self> {
        let normal = NormalEquations::new(blocks, l2.diagonal())?;
        let problem = Self::new(normal, targets, budget)?;
        Ok(Self { noise, has_uneven_ridge: l2.is_some() && l2.uniform(0).is_none(), ..problem })
    }

    /// Sets up the dual `A Aᵀ u = b`, without the rows that are zero, have weight zero or are spare in a
    /// flow. Every route declines it unless the other rows are independent, and then their weights do
    /// not matter.
    pub fn dual(
        data: &'m Block<'_>,
        mut targets: ScaledTargets,
        noise: f64,
        budget: Budget,
    ) -> Result<Self> {
        let weights = RowWeights::Uniform(1.0);
        let transposed = Block { matrix: data.matrix.transposed(), weights, has_ones: false };
        let mut normal =
            NormalEquations { is_dual: true, ..NormalEquations::new(vec![transposed], &[])? };
        let b = &mut targets.b;
        let flow = ClosedParts::of(data)?;
        let mut unfitted_norms = match &flow {
            Some(flow) => flow.balance(data, b)?,
            None => vec![0.0; b.ncols()],
        };
        for row in 0..b.nrows() {
            let is_spare = flow.as_ref().is_some_and(|flow| flow.is_spare(row));
            if is_spare || data.weight(row) == 0.0 || normal.diagonal[row] == 0.0 {
                normal.scales[row] = 0.0;
                normal.diagonal[row] = 0.0;
                for (unfitted, entry) in unfitted_norms.iter_mut().zip(b.row(row)) {
                    *unfitted = unfitted.hypot(entry * data.weight(row).sqrt());
                }
            }
            b.row_mut(row).scale_mut(normal.scales[row]);
        }
        for (unfitted, &exponent) in unfitted_norms.iter_mut().zip(&targets.exponents) {
            *unfitted = unfitted.ldexp(exponent);
        }
        targets.rescale(weights)?;
        let has_rounded_targets = flow.is_some();
        Ok(Self {
            unfitted_norms,
            has_rounded_targets,
            noise,
            ..Self::new(normal, targets, budget)?
        })
    }

    /// Whether the only penalty is a ridge that is the same for all the unknowns but an intercept.
    pub fn has_uniform_ridge(&self) -> bool {
        self.normal.blocks.len() == 1 && !self.normal.ridge.is_empty() && !self.has_uneven_ridge
    }

    /// Returns the number of columns that are not zero.
    fn nonzero_columns(&self) -> usize {
        self.normal.diagonal.iter().filter(|&&square| square > 0.0).count()
    }

    /// Whether `answer` shows that the columns which are not zero are independent.
    pub fn has_full_rank(&self, answer: &SparseSolution) -> bool {
        answer.is_rank_known && answer.solution.rank == self.nonzero_columns()
    }

    /// The relative noise of the data's entries if they were rounded to single precision and have no
    /// penalty, and otherwise zero.
    fn coarse_noise(&self) -> f64 {
        let is_penalised = self.normal.blocks.len() > 1 || !self.normal.ridge.is_empty();
        if is_penalised || self.noise <= NOISE_FLOOR { 0.0 } else { self.noise }
    }

    /// Whether `answer` has used a direction that only the rounding of the entries keeps from being
    /// a dependency.
    pub fn has_fitted_noise(&self, answer: &SparseSolution) -> bool {
        answer.solution.cond * self.coarse_noise() > 1.0
    }

    /// Returns the [depth](crate::solve::uneven) of the weighted rows of the data.
    pub fn depth(&self) -> i32 {
        let data = &self.normal.blocks[0];
        let mut sizes = vec![0.0_f64; data.matrix.rows()];
        data.for_each_entry(|i, _, value| {
            sizes[i] = sizes[i].max(value.abs() * data.weight(i).sqrt())
        });
        depth_of_sizes(sizes)
    }

    pub fn solver<'a>(&'a self, preconditioner: Preconditioner<'a>) -> RefiningSolver<'a> {
        RefiningSolver {
            normal: &self.normal,
            preconditioner,
            filter: None,
            coarse_noise: self.coarse_noise(),
            budget: &self.budget,
            stretches: &self.stretches,
        }
    }

    /// Lists a lane for each target.
    pub fn targets<'a>(&self) -> impl ExactSizeIterator<Item = Lane<'a>> + use<'a> {
        (0..self.targets.b.ncols()).map(Lane::Target)
    }

    /// Solves the `lanes`, two at a time. Returns `None` if any of them does not converge.
    pub fn solve_lanes(
        &self,
        solver: &RefiningSolver<'_>,
        lanes: &[Lane<'_>],
    ) -> Result<Option<Vec<LaneSolution>>> {
        if lanes.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let leaf = |index: usize| {
            self.solve_pair(solver, &lanes[2 * index..lanes.len().min(2 * index + 2)])
        };
        let merge = |first: Option<Vec<LaneSolution>>, second: Option<Vec<LaneSolution>>| {
            Ok(first.zip(second).map(|(mut first, second)| {
                first.extend(second);
                first
            }))
        };
        // Products use the threads themselves, and a factor's solves do not.
        let is_serial = matches!(solver.preconditioner, Preconditioner::Diagonal { .. });
        let work = if is_serial { 0.0 } else { 1e4 * self.probe.len() as f64 };
        parallel::reduce(lanes.len().div_ceil(2), work, leaf, merge)
    }

    /// Solves one or two lanes side by side.
    fn solve_pair(
        &self,
        solver: &RefiningSolver<'_>,
        pair: &[Lane<'_>],
    ) -> Result<Option<Vec<LaneSolution>>> {
        // A worker thread may have less room than the calling thread.
        require_room::<f64>(self.normal.blocks[0].matrix.rows() + self.probe.len(), 16)?;
        let has_target = pair.iter().any(|task| matches!(task, Lane::Target(_)));
        let mut b = vec![LanePair::ZERO; if has_target { self.targets.b.nrows() } else { 0 }];
        let mut y: Iterates = vec![DoublePair::ZERO; self.probe.len()];
        for (lane, task) in pair.iter().enumerate() {
            match *task {
                Lane::Target(target) => b
                    .iter_mut()
                    .zip(self.targets.b.col(target))
                    .for_each(|(b, &entry)| b[lane] = entry),
                Lane::Probe(start) => {
                    y.iter_mut().zip(start).for_each(|(y, &entry)| y.hi[lane] = entry)
                }
            }
        }
        let Some(errors) = solver.refine(&mut y, &b)? else { return Ok(None) };
        let rss = if self.normal.is_dual || !has_target {
            [0.0; 2]
        } else {
            self.normal.residual(&Vec::from_iter(y.iter().map(|y| y.rounded())), &b)?.rss
        };
        let solution = |(lane, task): (usize, &Lane<'_>)| {
            let y = match task {
                Lane::Target(_) if self.normal.is_dual => self.normal.image(&y, lane),
                _ => y.iter().map(|y| y.hi[lane]).collect(),
            };
            LaneSolution { y, error: errors[lane], rss: rss[lane] }
        };
        Ok(Some(pair.iter().enumerate().map(solution).collect()))
    }

    /// Solves for all the targets and the random probe. Returns `None` if any of them does not
    /// converge.
    pub fn solve_with_probe(&self, solver: &RefiningSolver<'_>) -> Result<Option<ProbedSolutions>> {
        let lanes = Vec::from_iter(self.targets().chain([Lane::Probe(&self.probe)]));
        let Some(mut solutions) = self.solve_lanes(solver, &lanes)? else { return Ok(None) };
        let remainder = solutions.pop().map(|of_probe| of_probe.y);
        let probe_remainder = remainder.filter(|y| norm(y) > VANISHED_PROBE * norm(&self.probe));
        Ok(Some(ProbedSolutions { solutions, probe_remainder }))
    }

    /// Runs each of the `starts` as a probe, and returns what is left of them. Returns `None` if any
    /// does not converge.
    pub fn remainders_of(
        &self,
        solver: &RefiningSolver<'_>,
        starts: &[Vec<f64>],
    ) -> Result<Option<Vec<Vec<f64>>>> {
        let lanes = Vec::from_iter(starts.iter().map(|start| Lane::Probe(start)));
        let solutions = self.solve_lanes(solver, &lanes)?;
        Ok(solutions.map(|solutions| solutions.into_iter().map(|solution| solution.y).collect()))
    }

    /// Whether `y` is a null vector of the rows. If the ridge is not uniform, `y` must also leave
    /// out every unknown that has a ridge.
    pub fn is_null(&self, y: &[f64]) -> bool {
        let tolerance = self.noise * largest_part(y);
        let escapes_ridge = |(l2, y): (&f64, &f64)| *l2 == 0.0 || y.abs() <= tolerance;
        self.normal.is_null(y, self.noise)
            && (!self.has_uneven_ridge || self.normal.ridge.iter().zip(y).all(escapes_ridge))
    }

    /// Returns the weight of each scaled unknown in the squared norm of a solution in the user's
    /// units, relative to the largest weight. An intercept and columns of zeros have weight zero,
    /// even if they have a ridge.
    pub fn metric(&self) -> Vec<f64> {
        let NormalEquations { scales, diagonal, blocks, ridge, .. } = &self.normal;
        let counted = |j: usize| {
            let of_rows = diagonal[j] - ridge.get(j).unwrap_or(&0.0);
            if of_rows > NOISE_FLOOR * diagonal[j] && j < blocks[0].matrix.columns() {
                scales[j]
            } else {
                0.0
            }
        };
        let largest = (0..scales.len()).map(counted).fold(f64::MIN_POSITIVE, f64::max);
        (0..scales.len()).map(|j| (counted(j) / largest).powi(2)).collect()
    }

    /// Takes the targets' `solutions` to the user's units, and makes their errors relative.
    /// `nullity` is the dimension of the null space, if it is known, without the columns of zeros.
    pub fn finish(
        &self,
        solutions: Vec<LaneSolution>,
        nullity: Option<usize>,
    ) -> Result<SparseSolution> {
        let NormalEquations { ref scales, ref blocks, is_dual, .. } = self.normal;
        let cond = self.stretches.ratio();
        // The dual does not scale the user's columns, so its errors need their lengths.
        let mut lengths = Vec::new();
        if is_dual {
            lengths = vec![0.0_f64; blocks[0].matrix.rows()];
            let largest = blocks[0].matrix.largest_entry().max(f64::MIN_POSITIVE);
            blocks[0].for_each_entry(|j, _, value| lengths[j] += (value / largest).powi(2));
            lengths.iter_mut().for_each(|length| *length = length.sqrt());
        }
        let longest = lengths.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        let mut x = zeros(if is_dual { lengths.len() } else { scales.len() }, solutions.len())?;
        // Refinement finds a best fit, but cannot tell where the null space lies.
        let is_determined = nullity == Some(0) && !self.has_rounded_targets;
        let least_error = if is_determined { EPS } else { NULL_SHARE_PER_CONDITION * cond };
        let mut residuals = Vec::new();
        let mut errors = Vec::new();
        for (target, LaneSolution { mut y, error, rss }) in solutions.into_iter().enumerate() {
            let exponent = self.targets.exponents[target];
            for (j, x) in x.col_mut(target).iter_mut().enumerate() {
                *x = (y[j] * if is_dual { 1.0 } else { scales[j] }).ldexp(exponent);
            }
            residuals.push(match self.unfitted_norms.get(target) {
                Some(&unfitted) => Residual::of_norm(unfitted),
                None => Residual { square: rss, exponent },
            });
            y.iter_mut().zip(&lengths).for_each(|(y, length)| *y *= length / longest);
            let length = norm(&y);
            errors.push(if x.col(target).iter().all(|x| x.is_finite()) {
                // The scaled columns' lengths are within a factor of two of 1.
                relative_error(2.0 * (error + least_error * length), length)
            } else {
                f64::INFINITY
            });
        }
        let rank = self.nonzero_columns() - nullity.unwrap_or(0);
        let solution = Solution { cond, ..Solution::new(x, residuals, errors, rank) };
        Ok(SparseSolution { solution, is_rank_known: nullity.is_some() })
    }
}
