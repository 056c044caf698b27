//! Least squares on a sparse matrix, in memory that goes with its entries or with their factor.
//!
//! Every route [refines](solver) to rounding level, and they differ in their preconditioner. A small residual
//! proves nothing of directions that the matrix nearly loses, so a *probe* goes with the first target: a random
//! start with the right-hand side 0. If it shrinks to nothing, the rank is full. What is left of it must
//! otherwise be a null vector, or the route declines.

mod cholesky;
mod gradients;
mod matrix;
mod normal;
mod pair;
mod shortest;
mod solver;

pub use matrix::{Indices, SparseMatrix};
pub use normal::Block;

use crate::design::{Rows, Strided};
use crate::double::Double;
use crate::error::{Error, Result};
use crate::matrix::{Columns, ColumnsMut, Matrix, zeros};
use crate::parallel;
use crate::random::Generator;
use crate::scalar::{EPS, NOISE_FLOOR, Scalar, norm, scaling_exponent};
use crate::solve::plan::{self, SparseRoute};
use crate::solve::refine::relative_error;
use crate::solve::{Penalty, Residual, Solution};
use cholesky::{Cholesky, Pattern};
use normal::Normal;
use pair::{Pair, Sums};
use shortest::Filter;
use solver::{Iterates, Preconditioner, Solver, Stretches};

/// A probe that shrinks to this share of its length has no part in any null space.
const VANISHED: f64 = 1e-11;

/// What rounding may leave of a solution in the null space, for each unit of the condition number.
const LEAK: f64 = 1e-14;

pub struct Sparse {
    /// An intercept comes last.
    pub solution: Solution<f64>,
    pub is_rank_known: bool,
}

/// What a lane of the solver holds.
#[derive(Clone, Copy)]
enum Lane<'a> {
    Target(usize),
    Probe(&'a [f64]),
}

/// The shortest `x` for each column of `b`, where the first block is the data and any other a penalty.
/// `precision` is that of the data's entries. Returns `None` if the route is the triangle's.
pub fn solve(
    mut blocks: Vec<Block<'_>>,
    b: Strided<'_>,
    l2: &Penalty,
    precision: f64,
) -> Result<Option<Sparse>> {
    let ((m, n), weights) = (blocks[0].matrix.shape, blocks[0].weights);
    let entries = blocks.iter().map(|block| block.matrix.entries()).sum();
    let rows = blocks.iter().map(|block| block.matrix.shape.0).sum::<usize>() + l2.diagonal().len();
    let mut routes =
        plan::sparse_routes((rows, n), entries, blocks[0].matrix.products()).peekable();
    if routes.peek() == Some(&SparseRoute::Triangle) {
        return Ok(None);
    }
    let is_ignored = |row: usize| weights.get(row) == Some(&0.0);
    blocks[0].matrix.screen("the matrix", is_ignored)?;
    let (mut b, mut exponents) = (Rows::<f64>::to_matrix(&b)?, Vec::new());
    for column in 0..b.ncols() {
        let own = b.col_mut(column);
        (0..m).filter(|&row| is_ignored(row)).for_each(|row| own[row] = 0.0);
        if let Some(row) = own.iter().position(|entry| !entry.is_finite()) {
            return Err(Error::NotFinite { input: "the right-hand side", row, column });
        }
        let weighted = Vec::from_iter((0..m).map(|row| own[row] * blocks[0].weight(row).sqrt()));
        exponents.push(scaling_exponent(norm(&weighted)));
        own.iter_mut().for_each(|entry| *entry = entry.ldexp(-exponents[column]));
    }
    let (normal, mut generator) = (Normal::new(blocks, l2.diagonal())?, Generator::new(1));
    let probe = normal
        .diagonal
        .iter()
        .map(|&own| if own > 0.0 { generator.signed() } else { 0.0 })
        .collect();
    let problem = Problem {
        normal,
        b,
        exponents,
        probe,
        noise: precision.max(NOISE_FLOOR),
        has_uneven_ridge: l2.is_some() && l2.uniform(0).is_none(),
        stretches: Stretches::default(),
    };

    let mut analysis = None;
    for route in routes {
        problem.stretches.forget();
        let found = match route {
            SparseRoute::Triangle => return Ok(None),
            SparseRoute::Gradients(most) => problem.iterate(most)?,
            SparseRoute::Cholesky(most) => {
                if analysis.is_none() {
                    analysis = Some(Pattern::of(&problem.normal)?.and_then(Cholesky::analyse));
                }
                let factor =
                    analysis.as_mut().and_then(|own| own.take_if(|own| own.work() <= most));
                factor.map_or(Ok(None), |factor| problem.factor(factor))?
            }
        };
        if found.is_some() {
            let name =
                if matches!(route, SparseRoute::Cholesky(_)) { "Cholesky" } else { "Gradients" };
            plan::note(&format_args!("{name}"));
            return Ok(found);
        }
    }
    Err(Error::Numerical(
        "the sparse solver did not converge: the matrix is too ill conditioned to iterate on, and too large \
         to factor; add l2 or a penalty"
            .into(),
    ))
}

struct Problem<'a> {
    normal: Normal<'a>,
    /// Each column is divided by a power of two.
    b: Matrix<f64>,
    exponents: Vec<i32>,
    probe: Vec<f64>,
    /// The share of a row that a null vector may leave.
    noise: f64,
    /// A uniform one, however small, has the shortest solution as its limit.
    has_uneven_ridge: bool,
    stretches: Stretches,
}

/// A solution in the scaled unknowns, the length of its error, and its residual sum of squares.
type Found = (Vec<f64>, f64, f64);

/// What is left of a probe, unless it has vanished, and the targets' solutions.
type Probed = (Option<Vec<f64>>, Vec<Found>);

impl Problem<'_> {
    fn solver<'a>(&'a self, preconditioner: Preconditioner<'a>, most: usize) -> Solver<'a> {
        Solver {
            normal: &self.normal,
            preconditioner,
            filter: None,
            most,
            stretches: &self.stretches,
        }
    }

    fn targets<'a>(&self) -> impl Iterator<Item = Lane<'a>> + use<'a> {
        (0..self.b.ncols()).map(Lane::Target)
    }

    /// Solves for the lanes, two at a time.
    fn run(&self, solver: &Solver<'_>, lanes: &[Lane<'_>]) -> Result<Option<Vec<Found>>> {
        let leaf = |index: usize| {
            let pair = &lanes[2 * index..lanes.len().min(2 * index + 2)];
            let mut b = vec![Pair::ZERO; self.b.nrows()];
            let mut y: Iterates = vec![Sums::ZERO; self.probe.len()];
            for (lane, own) in pair.iter().enumerate() {
                match *own {
                    Lane::Target(target) => {
                        b.iter_mut().zip(self.b.col(target)).for_each(|(b, &own)| b[lane] = own)
                    }
                    Lane::Probe(start) => {
                        y.iter_mut().zip(start).for_each(|(y, &own)| y[lane] = Double::from(own))
                    }
                }
            }
            let Some(errors) = solver.refine(&mut y, &b)? else { return Ok(None) };
            let (_, [rss, _]) =
                self.normal.slopes(&Vec::from_iter(y.iter().map(|y| y.rounded())), &b)?;
            let found =
                |lane: usize| (y.iter().map(|y| y[lane].hi).collect(), errors[lane], rss[lane]);
            Ok(Some((0..pair.len()).map(found).collect()))
        };
        let merge = |a: Option<Vec<Found>>, b: Option<Vec<Found>>| {
            Ok(a.zip(b).map(|(mut a, b)| {
                a.extend(b);
                a
            }))
        };
        // Products use the threads themselves, and a factor's solves do not.
        let is_serial = matches!(solver.preconditioner, Preconditioner::Diagonal(_));
        let work = if is_serial { 0.0 } else { 1e4 * self.probe.len() as f64 };
        if lanes.is_empty() {
            Ok(Some(Vec::new()))
        } else {
            parallel::reduce(lanes.len().div_ceil(2), work, leaf, merge)
        }
    }

    /// Runs a probe and all the targets.
    fn run_all(&self, solver: &Solver<'_>, probe: &[f64]) -> Result<Option<Probed>> {
        let lanes = Vec::from_iter(self.targets().chain([Lane::Probe(probe)]));
        Ok(self.run(solver, &lanes)?.map(|mut found| {
            let left =
                found.pop().map(|own| own.0).filter(|left| norm(left) > VANISHED * norm(probe));
            (left, found)
        }))
    }

    fn is_null(&self, y: &[f64]) -> bool {
        let reach = self.noise * y.iter().fold(0.0, |most, own| own.abs().max(most));
        let is_spared = |(l2, y): (&f64, &f64)| *l2 == 0.0 || y.abs() <= reach;
        self.normal.is_null(y, self.noise)
            && (!self.has_uneven_ridge || self.normal.ridge.iter().zip(y).all(is_spared))
    }

    /// The weight of each unknown in the length of a solution, the largest being 1.
    fn metric(&self) -> Vec<f64> {
        let Normal { scales, diagonal, blocks, .. } = &self.normal;
        let counted = |j: usize| {
            if diagonal[j] > 0.0 && j < blocks[0].matrix.shape.1 { scales[j] } else { 0.0 }
        };
        let largest = (0..scales.len()).map(counted).fold(f64::MIN_POSITIVE, f64::max);
        (0..scales.len()).map(|j| (counted(j) / largest).powi(2)).collect()
    }

    fn iterate(&self, most: usize) -> Result<Option<Sparse>> {
        let Normal { diagonal, means, .. } = &self.normal;
        let of_ones = diagonal.last().copied().unwrap_or(0.0);
        let mut factors = Vec::from_iter(diagonal.iter().enumerate().map(|(j, &square)| {
            let centred = square - means.get(j).map_or(0.0, |mean| mean * mean * of_ones);
            if centred > NOISE_FLOOR * square { centred.recip() } else { 0.0 }
        }));
        let solver = self.solver(Preconditioner::Diagonal(factors.clone()), most);
        let Some((left, found)) = self.run_all(&solver, &self.probe)? else {
            return Ok(None);
        };
        let Some(left) = left else { return self.finish(found, Some(0)).map(Some) };

        // Steps that are shortest in the user's units add up to the shortest solution.
        let metric = self.metric();
        let least = metric.iter().filter(|own| **own > 0.0).fold(1.0, |least, own| own.min(least));
        for (factor, weight) in
            factors.iter_mut().zip(metric).filter(|own| *own.0 > 0.0 && own.1 > 0.0)
        {
            *factor = least / weight;
        }
        let solver = self.solver(Preconditioner::Diagonal(factors), most);
        match self.run_all(&solver, &left)? {
            Some((Some(left), found)) if self.is_null(&left) => self.finish(found, None).map(Some),
            _ => Ok(None),
        }
    }

    fn by_factor<'a>(&'a self, factor: &'a Cholesky) -> Solver<'a> {
        /// A factor needs one or two, and one more for each direction that its rounding has spoilt.
        const MOST: usize = 400;
        self.solver(Preconditioner::Factor(factor), MOST)
    }

    fn factor(&self, mut factor: Cholesky) -> Result<Option<Sparse>> {
        let mut nullity = None;
        if factor.factor(&[])? {
            // The probe's grounded part grows into a null vector. The rest vanishes if there are no others.
            let (mut probe, mut start) = (self.probe.clone(), vec![0.0; self.probe.len()]);
            factor.grounded.iter().for_each(|&j| start[j] = std::mem::take(&mut probe[j]));
            let count = start.iter().filter(|own| **own != 0.0).count();
            let probes =
                [Lane::Probe(&probe), Lane::Probe(&start)].into_iter().take(1 + count.min(1));
            let (k, lanes) = (self.b.ncols(), self.targets().chain(probes));
            if let Some(mut found) = self.run(&self.by_factor(&factor), &Vec::from_iter(lanes))?
                && let left = found.split_off(k)
                && norm(&left[0].0) <= VANISHED * norm(&probe)
                && left.get(1).is_none_or(|sample| self.is_null(&sample.0))
            {
                nullity = Some(count);
                if let (1, Some((line, ..))) = (count, left.get(1)) {
                    let metric = shortest::involved(self.metric(), line);
                    found
                        .iter_mut()
                        .for_each(|own| shortest::along_line(&mut own.0, line, &metric));
                }
                if count <= 1 {
                    return self.finish(found, nullity).map(Some);
                }
            }
        }
        for shift in [shortest::SHIFT, cholesky::SHIFT] {
            if factor.factor(&vec![shift; self.probe.len()])?
                && let Some((left, found)) = self.run_all(&self.by_factor(&factor), &self.probe)?
            {
                let Some(sample) = left else { return self.finish(found, Some(0)).map(Some) };
                if self.is_null(&sample) {
                    let found = self.shortest(factor, &sample)?;
                    return found.map(|found| self.finish(found, nullity)).transpose();
                }
            }
        }
        Ok(None)
    }

    /// The targets' shortest solutions, given a random null vector.
    fn shortest(&self, mut factor: Cholesky, sample: &[f64]) -> Result<Option<Vec<Found>>> {
        let mut shifts = shortest::involved(self.metric(), sample);
        let least = shifts.iter().filter(|own| **own > 0.0).fold(1.0, |least, own| own.min(least));
        shifts.iter_mut().for_each(|own| *own *= shortest::SHIFT / least);
        if !factor.factor(&shifts)? {
            return Ok(None);
        }
        let filter = Some(Filter { normal: &self.normal, factor: &factor, shifts: &shifts });
        let lanes = Vec::from_iter(self.targets());
        self.run(&Solver { filter, ..self.by_factor(&factor) }, &lanes)
    }

    /// `nullity` is the dimension of the null space, if it is known, without the columns of zeros.
    fn finish(&self, found: Vec<Found>, nullity: Option<usize>) -> Result<Sparse> {
        let (Normal { scales, diagonal, .. }, cond) = (&self.normal, self.stretches.ratio());
        let mut x = zeros(scales.len(), found.len())?;
        // Refinement finds a best fit, but cannot tell where the null space lies.
        let unsure = if nullity == Some(0) { EPS } else { LEAK * cond };
        let (mut residuals, mut errors) = (Vec::new(), Vec::new());
        for (target, (y, error, square)) in found.into_iter().enumerate() {
            let (exponent, length) = (self.exponents[target], norm(&y));
            for (j, x) in x.col_mut(target).iter_mut().enumerate() {
                *x = (y[j] * scales[j]).ldexp(exponent);
            }
            residuals.push(Residual { square, exponent });
            // The columns' lengths are within a factor of two of 1.
            let is_held = x.col(target).iter().all(|x| x.is_finite());
            errors.push(if is_held {
                relative_error(2.0 * (error + unsure * length), length)
            } else {
                f64::INFINITY
            });
        }
        let rank = diagonal.iter().filter(|own| **own > 0.0).count() - nullity.unwrap_or(0);
        let solution = Solution { cond, ..Solution::new(x, residuals, errors, rank) };
        Ok(Sparse { solution, is_rank_known: nullity.is_some() })
    }
}
