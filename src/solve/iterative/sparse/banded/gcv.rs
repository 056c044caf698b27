//! The weight of a banded penalty with the least [generalised cross-validation
//! score](crate::solve::penalty::gcv).
//!
//! Let `N = Aᵀ W A + l2 Dᵀ D`, let `J` be the least value of the objective, and let a prime be the
//! derivative by `ln l2`. Then `rss = J - J'`, and `edf = n - (ln det N)'`. Elimination gives `J`
//! and the determinant with no back substitution. So one differentiated sweep down the band gives
//! the score at a weight in each SIMD lane, and it stores no factor.
//!
//! The rounding errors of `J` grow with the weight times the square of the solution. So the unknowns
//! are measured from a *pilot*, the solution at a very heavy weight, which takes up any offset or
//! trend that the penalty does not see.

use std::f64::consts::PI;

use super::band::{BandMatrix, eliminate, for_each_step, substitute_forward};
use super::number::{BandNumber, Differentiated};
use super::rows::SideRows;
use super::side::{Side, on_both};
use super::solver::{BandSolver, TargetReport};
use crate::double::Double;
use crate::error::Result;
use crate::kernel::{Doubles, LANES, Lanes};
use crate::matrix::{as_column_mut, filled};
use crate::parallel;
use crate::scalar::{EPS, NOISE_FLOOR};
use crate::solve::iterative::sparse::block::{Block, RowWeights};
use crate::solve::iterative::sparse::targets::ScaledTargets;
use crate::solve::penalty::gcv::{best_point, golden_section_search};

/// The natural logarithm of the least weight of the grid. It is relative to the weight that makes
/// the penalty as large as the data, and its exponential is 2.5e-13.
const LEAST_LOG_WEIGHT: f64 = -29.0;
/// The points of the grid, whose logarithms are 1 apart. The last is 5e21, beyond which rounding
/// would soon decide the score.
const BAND_GRID_POINTS: usize = 80;
/// Each step of the grid is divided into this many by interpolation, so that the better of two minima
/// is chosen wherever the grid's points fall.
const SUBDIVISIONS: usize = 8;
/// That interpolation uses up to this many points of the grid on each side.
const POINTS_EACH_SIDE: usize = 3;
/// The Chebyshev points at which the score is interpolated around the best point of the grid. The
/// score is analytic within `π` of the real line, so they give it to 13 digits.
const CHEBYSHEV_POINTS: usize = 16;
/// The rows that a sweep eliminates before it moves its window back to the start of its buffer.
const ROWS_PER_SLIDE: usize = 32;

/// How far the logarithm of the pilot's weight is lowered each time that it cannot be factored.
const PILOT_RETREAT: f64 = 8.0;

/// What the score needs of the data or of the penalty, whose rows are `A` and whose residuals at the
/// pilot are `r`.
struct ReducedResiduals {
    /// The vector `Aᵀ W r`, followed by as many zeros as a band has entries in a row.
    products: Vec<Double>,
    /// The number `rᵀ W r`.
    square: Double,
}

/// What the score needs of one target.
pub struct ReducedTarget {
    of_data: ReducedResiduals,
    of_penalty: ReducedResiduals,
}

/// The solver at the heaviest weight of the grid that can be factored.
pub struct Pilot<'a> {
    solver: BandSolver<'a>,
    /// The logarithm of that weight, relative to the balance. The search goes no higher.
    log_weight: f64,
}

/// The score of a smoother at one weight.
#[derive(Clone, Copy)]
struct Score {
    value: f64,
    /// The rows less the effective degrees of freedom.
    residual_df: f64,
}

/// The two parts of a normal matrix whose penalty has no weight yet.
pub struct BandPencil {
    of_data: BandMatrix,
    of_penalty: BandMatrix,
    /// All the rows, since a sweep goes from one end to the other.
    whole: Side,
    /// The number of rows that have weight.
    observations: usize,
    /// The weight that makes the penalty as large as the data.
    balance: f64,
}

impl BandPencil {
    /// Returns `None` if the data or the penalty is zero or out of range.
    pub fn new(blocks: &[Block<'_>], width: usize) -> Result<Option<Self>> {
        let whole = Side::whole(blocks)?;
        let work = 64.0 * (blocks[1].matrix.entries() * width) as f64;
        let [of_data, of_penalty] = on_both([0, 1], work, |index| {
            let mut band = BandMatrix::zeros(whole.unknowns, width)?;
            band.add_rows(&blocks[index], &whole, &whole.rows[index]).map(|()| band)
        })?;
        let balance = of_data.diagonal().sum::<f64>() / of_penalty.diagonal().sum::<f64>();
        let data = &blocks[0];
        let observations = (0..data.matrix.rows()).filter(|&row| data.weight(row) > 0.0).count();
        Ok(balance.is_normal().then_some(Self {
            of_data,
            of_penalty,
            whole,
            observations,
            balance,
        }))
    }

    /// Factors the normal matrix at the weight `l2`, unless it is singular.
    pub fn solver<'a>(&self, blocks: &'a [Block<'_>], l2: f64) -> Result<Option<BandSolver<'a>>> {
        let mut weighted = Block::all_by_rows(blocks)?;
        weighted[1].weights = RowWeights::Uniform(l2);
        BandSolver::new(weighted, &[], self.of_data.width, NOISE_FLOOR)
    }

    /// Returns `None` if the problem is singular even at the balance.
    pub fn pilot<'a>(&self, blocks: &'a [Block<'_>]) -> Result<Option<Pilot<'a>>> {
        // The search may end a step beyond the last point of the grid.
        let mut log_weight = LEAST_LOG_WEIGHT + BAND_GRID_POINTS as f64;
        while log_weight > -PILOT_RETREAT {
            if let Some(solver) = self.solver(blocks, self.balance * log_weight.exp())? {
                return Ok(Some(Pilot { solver, log_weight }));
            }
            log_weight -= PILOT_RETREAT;
        }
        Ok(None)
    }

    /// Reduces a single target.
    pub fn reduce(
        &self,
        blocks: &[Block<'_>],
        pilot: &Pilot<'_>,
        mut target: ScaledTargets,
    ) -> Result<ReducedTarget> {
        let BandMatrix { unknowns, width, .. } = self.of_data;
        // The score does not depend on the target's unit.
        target.exponents.fill(0);
        let mut solution = filled(unknowns, 1, 0.0)?;
        let report = &mut [TargetReport::default()];
        pilot.solver.solve::<Double>(&target, as_column_mut(&mut solution), report)?;
        let mut x = filled(unknowns, 1, Double::ZERO)?;
        x.iter_mut().zip(solution).for_each(|(x, entry)| *x = entry.into());
        let reduce = |block: usize, b| {
            let rows = SideRows::of(blocks, block, &self.whole);
            let mut products = filled(unknowns + width, 1, Double::ZERO)?;
            rows.add_normal_residual(b, Some(&x), &mut products)?;
            Ok(ReducedResiduals { products, square: rows.residual_sum_of_squares(b, &x)? })
        };
        Ok(ReducedTarget { of_data: reduce(0, Some(&target.b))?, of_penalty: reduce(1, None)? })
    }

    /// Chooses the weight of each target. They share the sweeps of the grid.
    pub fn best_weights(&self, pilot: &Pilot<'_>, targets: &[ReducedTarget]) -> Result<Vec<f64>> {
        let grid = Vec::from_iter((0..BAND_GRID_POINTS).map(|i| LEAST_LOG_WEIGHT + i as f64));
        let mut weights = Vec::new();
        for (target, on_grid) in targets.chunks(1).zip(self.scores(&grid, targets)?) {
            let in_reach = grid.iter().filter(|&&point| point < pilot.log_weight).count();
            let on_fine_grid = subdivided(&on_grid[..in_reach]);
            let values = Vec::from_iter(on_fine_grid.iter().map(|score| score.value));
            let best = best_point(&values, |i| on_fine_grid[i].residual_df, self.observations);
            let centre = LEAST_LOG_WEIGHT + best as f64 / SUBDIVISIONS as f64;
            let nodes = Vec::from_iter((0..CHEBYSHEV_POINTS).map(|i| centre + chebyshev_point(i)));
            let at_nodes = self.scores(&nodes, target)?.remove(0);
            let offset = if at_nodes.iter().all(|score| score.value.is_finite()) {
                golden_section_search(-1.0, 1.0, |offset| interpolate(&at_nodes, offset))
            } else {
                0.0
            };
            weights.push(self.balance * (centre + offset).exp());
        }
        Ok(weights)
    }

    /// Computes each target's scores at the weights that have these `logarithms` relative to the
    /// balance. Their number is a multiple of the lanes.
    fn scores(&self, logarithms: &[f64], targets: &[ReducedTarget]) -> Result<Vec<Vec<Score>>> {
        let BandMatrix { unknowns, width, .. } = self.of_data;
        let (sweeps, _) = logarithms.as_chunks::<LANES>();
        let work =
            256.0 * (sweeps.len() * unknowns) as f64 * (width * (width + targets.len())) as f64;
        let leaf = |index: usize| self.sweep(Lanes(sweeps[index].map(f64::exp)), targets);
        parallel::reduce(sweeps.len(), work, leaf, |mut scores, later| {
            scores.iter_mut().zip(later).for_each(|(scores, later)| scores.extend(later));
            Ok(scores)
        })
    }

    /// Computes each target's scores at these multiples of the balance.
    fn sweep(&self, multiples: Lanes<f64>, targets: &[ReducedTarget]) -> Result<Vec<Vec<Score>>> {
        let BandMatrix { unknowns, width, .. } = self.of_data;
        let weights = Doubles { hi: multiples * Lanes::splat(self.balance), lo: Lanes::ZERO };
        // The window holds the rows that elimination has touched, of the band and of each target.
        let length = ROWS_PER_SLIDE + width;
        let mut rows = filled(length, width, Differentiated::ZERO)?;
        let mut rights = filled(length, targets.len(), Differentiated::ZERO)?;
        let mut objectives =
            Vec::from_iter(targets.iter().map(|target| {
                at_weights(weights, target.of_data.square, target.of_penalty.square)
            }));
        let mut negated_edf = Doubles::ZERO;
        // Each step brings row `last` into the window, and eliminates the window's first row.
        for_each_step(
            unknowns + width - 1,
            4 * width * (width + targets.len()),
            #[inline(always)]
            |last| {
                let first = last.checked_sub(width - 1);
                let start = first.unwrap_or(0) % ROWS_PER_SLIDE;
                if start == 0 && last >= width {
                    rows.copy_within(ROWS_PER_SLIDE * width.., 0);
                    rights.copy_within(ROWS_PER_SLIDE.., 0);
                }
                let slot = start + last.min(width - 1);
                let parts = self.of_data.row(last).iter().zip(self.of_penalty.row(last));
                for (entry, (&of_data, &of_penalty)) in rows[slot * width..].iter_mut().zip(parts) {
                    *entry = at_weights(weights, of_data, of_penalty);
                }
                for (index, target) in targets.iter().enumerate() {
                    rights[index * length + slot] = at_weights(
                        weights,
                        target.of_data.products[last],
                        target.of_penalty.products[last],
                    );
                }
                if first.is_none() {
                    return;
                }

                let pivot = eliminate(&mut rows[start * width..], width);
                let column = &rows[start * width..][..width];
                let reciprocal = column[0];
                // An unknown adds `1 - pivot' / pivot` to the edf, or nothing if it has no pivot.
                negated_edf = negated_edf
                    .plus_product(&pivot.derivative, &reciprocal.value)
                    .minus_product(&pivot.value, &reciprocal.value)
                    .renormalized();
                for (index, objective) in objectives.iter_mut().enumerate() {
                    let right = &mut rights[index * length + start..];
                    let known = substitute_forward(column[1..].iter().copied(), right);
                    *objective =
                        objective.minus_product(known, known.times(reciprocal)).renormalized();
                }
            },
        )?;

        let score = |objective: &Differentiated, target: &ReducedTarget, lane: usize| {
            let residual_df = (negated_edf.lane(lane) + (self.observations as f64).into()).hi;
            let rss = (objective.value.lane(lane) - objective.derivative.lane(lane)).hi;
            // The most that rounding can take off the sum is added, so that no weight wins by it.
            let size = target.of_data.square.hi + self.balance * target.of_penalty.square.hi;
            let rounding = 16.0 * EPS * EPS * (unknowns as f64 + multiples.0[lane]) * size;
            let value = (rss.max(0.0) + rounding) / residual_df.powi(2);
            let is_sound = rss.is_finite() && residual_df > 0.0;
            Score { value: if is_sound { value } else { f64::INFINITY }, residual_df }
        };
        let of_target = |(objective, target)| {
            Vec::from_iter((0..LANES).map(|lane| score(objective, target, lane)))
        };
        Ok(objectives.iter().zip(targets).map(of_target).collect())
    }
}

/// Returns `of_data + weight * of_penalty` at each of the `weights`.
#[inline(always)]
fn at_weights(weights: Doubles, of_data: Double, of_penalty: Double) -> Differentiated {
    let of_penalty = Doubles::splat(of_penalty);
    let value = Doubles::splat(of_data).plus_product(&weights, &of_penalty);
    Differentiated { value, derivative: weights.times(of_penalty) }
}

/// Interpolates the scores of the grid at [`SUBDIVISIONS`] points in each step, by Lagrange's formula.
fn subdivided(scores: &[Score]) -> Vec<Score> {
    let at = |index: usize| {
        let below = index / SUBDIVISIONS;
        if index.is_multiple_of(SUBDIVISIONS) {
            return scores[below];
        }
        let place = index as f64 / SUBDIVISIONS as f64;
        let first = (below + 1).saturating_sub(POINTS_EACH_SIDE);
        let near = first..(below + 1 + POINTS_EACH_SIDE).min(scores.len());
        let mut sum = Score { value: 0.0, residual_df: 0.0 };
        for point in near.clone() {
            let others = near.clone().filter(|&other| other != point).map(|other| other as f64);
            let share: f64 = others.map(|other| (place - other) / (point as f64 - other)).product();
            sum.value += share * scores[point].value.ln();
            sum.residual_df += share * scores[point].residual_df;
        }
        if sum.value.is_finite() {
            return Score { value: sum.value.exp(), ..sum };
        }
        // Beside a score that is zero or infinite, only the grid's own points can be chosen.
        Score { value: f64::INFINITY, ..scores[below] }
    };
    (0..=SUBDIVISIONS * (scores.len() - 1)).map(at).collect()
}

/// Returns one of the Chebyshev points of the second kind, which run from 1 to -1.
fn chebyshev_point(index: usize) -> f64 {
    (PI * index as f64 / (CHEBYSHEV_POINTS - 1) as f64).cos()
}

/// Interpolates the scores at the Chebyshev points, by the barycentric formula.
fn interpolate(scores: &[Score], point: f64) -> f64 {
    let mut numerator = 0.0;
    let mut denominator = 0.0;
    for (index, score) in scores.iter().enumerate() {
        let distance = point - chebyshev_point(index);
        if distance == 0.0 {
            return score.value;
        }
        let sign = if index % 2 == 0 { 1.0 } else { -1.0 };
        let is_end = index == 0 || index == CHEBYSHEV_POINTS - 1;
        let term = if is_end { sign / 2.0 } else { sign } / distance;
        numerator += term * score.value;
        denominator += term;
    }
    numerator / denominator
}
