//! Iterative refinement in double-double, whose steps come from conjugate gradients.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::budget::Budget;
use super::cholesky::Cholesky;
use super::normal::{NormalEquations, NormalResidual};
use super::pace::{History, Pace, RoundGoal};
use super::pair::{DoublePair, LanePair, PairSum, both, combination, norms};
use super::rounds::{Contraction, REDUCTION_PER_ROUND, Rounds};
use super::shortest::NullSpaceFilter;
use crate::error::Result;
use crate::kernel::vectorized;
use crate::scalar::{EPS, EPS32};
use crate::solve::iterative::conjugate_gradients::{Operator, SearchDirection, inner, resume};
use crate::solve::stopping::MOST_REFINEMENTS;

/// An iteration on the dual that has seen this condition number is left to the primal. If the rows
/// are dependent, it would otherwise diverge for a long time.
const MOST_DUAL_CONDITION: f64 = 1e5;
/// A probe of the dual that a round leaves at this share of its length shows dependent rows.
const DEPENDENT_ROWS_SHARE: f64 = 1e-4;
/// A residual of the normal equations that is this share of its terms can be computed in working
/// precision. Its rounding errors are far below what a round leaves of it.
const LARGE_RESIDUAL_SHARE: f64 = 1e-4;

/// The number of iterations from one measurement of a direction's stretch to the next.
const STRETCH_INTERVAL: usize = 4;

/// Two solutions side by side, in double-double.
pub type Iterates = Vec<DoublePair>;

pub enum Preconditioner<'a> {
    Diagonal {
        /// The reciprocal of a weight for each unknown. Every step has the minimum norm under those
        /// weights.
        factors: Vec<f64>,
        /// The factor by which the first round reduces the residual.
        first_reduction: f64,
        /// Whether the iteration stops when a factorisation would be cheaper.
        may_yield: bool,
    },
    /// A Cholesky factor of the normal matrix.
    Factor(&'a Cholesky),
}

/// The least and the greatest factor `‖A x‖ / ‖x‖` by which the matrix has been seen to stretch a
/// vector. Each is held as the bits of an `f64`, since positive numbers are ordered as their bits
/// are.
#[derive(Default)]
pub struct StretchRange {
    least: AtomicU64,
    greatest: AtomicU64,
}

impl StretchRange {
    /// Starts the range again from 1, which is about the length of every column.
    pub fn reset(&self) {
        self.least.store(1.0_f64.to_bits(), Relaxed);
        self.greatest.store(1.0_f64.to_bits(), Relaxed);
    }

    fn include(&self, stretch: f64) {
        self.least.fetch_min(stretch.to_bits(), Relaxed);
        self.greatest.fetch_max(stretch.to_bits(), Relaxed);
    }

    /// Returns the ratio of the ends of the range, which estimates the condition number.
    pub fn ratio(&self) -> f64 {
        f64::from_bits(self.greatest.load(Relaxed)) / f64::from_bits(self.least.load(Relaxed))
    }
}

/// The normal equations with a preconditioner, and a limit on the iterations.
pub struct RefiningSolver<'a> {
    pub normal: &'a NormalEquations<'a>,
    pub preconditioner: Preconditioner<'a>,
    /// The filter that keeps every step orthogonal to the null space, if there is one.
    pub filter: Option<NullSpaceFilter<'a>>,
    /// The relative noise of entries that were rounded to single precision, or zero.
    pub coarse_noise: f64,
    pub budget: &'a Budget,
    pub stretches: &'a StretchRange,
}

/// A solver with the scratch space of one round.
struct RoundOperator<'a> {
    solver: &'a RefiningSolver<'a>,
    scratch: RefCell<Vec<Vec<LanePair>>>,
    /// The number of products so far.
    products: Cell<usize>,
}

impl Operator<LanePair, 2> for RoundOperator<'_> {
    fn multiply(&self, x: &[LanePair], image: &mut Vec<LanePair>) -> Result<LanePair> {
        let curvatures = self.solver.normal.multiply(x, image, &mut self.scratch.borrow_mut())?;
        // Successive directions are stretched alike, so after the first few a sample of them will do.
        let count = self.products.replace(self.products.get() + 1);
        if count > STRETCH_INTERVAL && !count.is_multiple_of(STRETCH_INTERVAL) {
            return Ok(curvatures);
        }
        let squares: LanePair = inner(x, x);
        for (curvature, square) in curvatures.into_iter().zip(squares) {
            let stretch = (curvature / square).sqrt();
            if stretch > 0.0 {
                self.solver.stretches.include(stretch);
            }
        }
        Ok(curvatures)
    }

    /// A diagonal preconditioner acts on the columns with any intercept projected out of them, so
    /// that the intercept counts in no norm.
    fn precondition(&self, residual: &[LanePair], image: &mut Vec<LanePair>) -> Result<()> {
        let factors = match &self.solver.preconditioner {
            Preconditioner::Diagonal { factors, .. } => factors,
            Preconditioner::Factor(factor) => {
                *image = factor.solve(residual)?;
                return Ok(());
            }
        };
        let means = &self.solver.normal.means;
        let last = residual.len() - 1;
        vectorized(
            #[inline(always)]
            || {
                let scaled = image.iter_mut().zip(residual).zip(factors);
                if means.is_empty() {
                    for ((entry, residual), &factor) in scaled {
                        *entry = [factor * residual[0], factor * residual[1]];
                    }
                    return;
                }
                let of_intercept = residual[last];
                for (((entry, residual), &factor), &mean) in scaled.zip(means) {
                    let centred = residual.plus(-mean, of_intercept);
                    *entry = [factor * centred[0], factor * centred[1]];
                }
                let alone = [factors[last] * of_intercept[0], factors[last] * of_intercept[1]];
                image[last] = alone.plus(-1.0, combination(means, &image[..last]));
            },
        );
        Ok(())
    }
}

impl RefiningSolver<'_> {
    /// Whether to take another iteration, after `steps` in this round and with `left` predicted.
    fn allows(&self, steps: usize, left: f64) -> Result<bool> {
        match self.preconditioner {
            Preconditioner::Factor(factor) => {
                Ok(self.budget.allows_with_factor(factor, steps, left))
            }
            _ if self.normal.is_dual && self.stretches.ratio() > MOST_DUAL_CONDITION => Ok(false),
            Preconditioner::Diagonal { may_yield, .. } => {
                self.budget.allows(self.normal, left, may_yield)
            }
        }
    }

    /// Solves the normal equations for these right-hand sides, as far as `goal` says, or gives up.
    /// If the residual stalls below the floor, this round and all later ones end there instead.
    fn solve(
        &self,
        right: &[LanePair],
        goal: &mut RoundGoal,
        history: &mut History,
        direction: &mut SearchDirection<LanePair, 2>,
    ) -> Result<Option<Vec<LanePair>>> {
        let least_stretch = self.stretches.least.load(Relaxed);
        let allows = |steps, left| self.allows(steps, left);
        let mut pace = Pace::new(right, *goal, history, &allows);
        if matches!(self.preconditioner, Preconditioner::Factor(_)) || goal.ends_at_floor {
            *direction = SearchDirection::fresh(right.len())?;
        }
        let step = resume(
            &RoundOperator { solver: self, scratch: RefCell::default(), products: Cell::new(0) },
            right,
            &mut pace,
            direction,
        )?;
        pace.failure?;
        if pace.has_stalled {
            // The stalled iteration has stretched directions that the solution will not use.
            self.stretches.least.store(least_stretch, Relaxed);
            goal.ends_at_floor = true;
            return self.solve(right, goal, history, direction);
        }
        Ok(step)
    }

    /// Computes the residual of the normal equations in working precision, if it is so large that
    /// this will do.
    fn rough_residual(&self, y: &Iterates, b: &[LanePair]) -> Result<Option<NormalResidual>> {
        if matches!(self.preconditioner, Preconditioner::Factor(_)) {
            return Ok(None);
        }
        let y = Vec::from_iter(y.iter().map(|entry| entry.rounded()));
        let residual = self.normal.residual(&y, b)?;
        let sizes = norms(&residual.entries);
        let lengths = norms(&y);
        let is_large = |lane: usize| {
            sizes[lane] >= LARGE_RESIDUAL_SHARE * (residual.objective[lane].sqrt() + lengths[lane])
        };
        Ok(if (0..2).all(is_large) { Some(residual) } else { None })
    }

    /// Takes `y` to a least-squares solution for `b`, whose weighted norms are near 1 or zero.
    /// Returns the lengths of the errors, or `None` if refinement does not converge.
    pub fn refine(&self, y: &mut Iterates, b: &[LanePair]) -> Result<Option<LanePair>> {
        let length = |y: &Iterates| norms(&Vec::from_iter(y.iter().map(|entry| entry.rounded())));
        let first_lengths = length(y);
        let is_diagonal = matches!(self.preconditioner, Preconditioner::Diagonal { .. });
        let is_probe = first_lengths.map(|length| length > 0.0);
        let mut residual = match self.rough_residual(y, b)? {
            Some(residual) => residual,
            None => self.normal.residual(y, b)?,
        };
        let mut rounds = self.plan_rounds(norms(&residual.entries), first_lengths);
        let mut goal = RoundGoal { reduction: 0.0, floor: [0.0; 2], ends_at_floor: false };
        let mut history = History::default();
        let mut direction = SearchDirection::fresh(y.len())?;
        let mut lengths = first_lengths;
        // The size of the residual that each lane's last round has left.
        let mut residuals_left = [0.0; 2];
        for round in 0..MOST_REFINEMENTS {
            let NormalResidual { entries: mut right, objective, .. } = residual;
            let sizes = norms(&right);
            for lane in 0..2 {
                // A residual that is only the rounding of double-double ends its lane. It need not be in
                // the range of the matrix, so an iteration on it might not converge.
                if sizes[lane] <= 64.0 * EPS * EPS * (objective[lane].sqrt() + lengths[lane]) {
                    rounds.errors[lane].get_or_insert(0.0);
                }
                if rounds.errors[lane].is_some() {
                    right.iter_mut().for_each(|value| value[lane] = 0.0);
                } else if is_diagonal {
                    residuals_left[lane] = sizes[lane] * rounds.reduction;
                }
            }
            goal.reduction = rounds.reduction;
            if is_diagonal && (round > 0 || self.coarse_noise > 0.0) {
                goal.floor = both(|lane| self.floor(objective[lane], lengths[lane]));
            }
            let Some(mut step) = self.solve(&right, &mut goal, &mut history, &mut direction)?
            else {
                break;
            };
            let mut steps = norms(&step);
            let energies: LanePair = inner(&step, &right);
            if let Some(filter) = &self.filter {
                filter.apply(&mut step)?;
            }
            for (y, step) in y.iter_mut().zip(&step) {
                *y = y.plus_step(*step);
            }

            lengths = length(y);
            let mut scales = both(|lane| lengths[lane].max(first_lengths[lane]));
            for lane in 0..2 {
                if self.normal.is_dual && !is_probe[lane] {
                    // The dual's solution is `Aᵀ u`, whose length is the norm of `u` under `N`.
                    steps[lane] = energies[lane].abs().sqrt();
                    scales[lane] = objective[lane].sqrt().max(steps[lane]);
                } else if self.normal.is_dual
                    && is_diagonal
                    && lengths[lane] > DEPENDENT_ROWS_SHARE * first_lengths[lane]
                {
                    // The probe has not vanished, so the rows are dependent and the dual declines.
                    return Ok(None);
                }
            }
            if !rounds.record(steps, scales) {
                break;
            }
            if let [Some(first), Some(second)] = rounds.errors {
                let floor = if goal.ends_at_floor { goal.floor } else { [0.0; 2] };
                let hidden = both(|lane| self.hidden_error(residuals_left[lane], floor[lane]));
                return Ok(Some([first + hidden[0], second + hidden[1]]));
            }
            residual = self.normal.residual(y, b)?;
        }
        Ok(None)
    }

    /// Bounds the error that no step has shown. Such an error lies along the smallest singular values,
    /// where its residual can hide under what the last round has `left`, or under the `floor`.
    fn hidden_error(&self, left: f64, floor: f64) -> f64 {
        let cond = self.stretches.ratio();
        // The dual's error is that of `Aᵀ u`, which is stretched once more than `u`.
        let growth = if self.normal.is_dual { cond } else { cond * cond };
        growth * left + cond * cond * floor
    }

    /// Returns the residual of the normal equations that a dependency leaves if it holds only to the
    /// rounding of the entries, at a solution with this `objective` and this `length`.
    fn floor(&self, objective: f64, length: f64) -> f64 {
        let precision = if self.coarse_noise > 0.0 { EPS32 } else { EPS };
        precision / 4.0 * objective.sqrt() + (self.coarse_noise / 8.0).powi(2) * length
    }

    /// Plans the rounds for starts that have these `lengths`, and residuals of these `sizes`.
    fn plan_rounds(&self, sizes: LanePair, lengths: LanePair) -> Rounds {
        let shares = both(|lane| if sizes[lane] > 0.0 { sizes[lane] / lengths[lane] } else { 0.0 });
        let (contraction, reduction) = match self.preconditioner {
            Preconditioner::Diagonal { first_reduction, .. } => {
                (Contraction::AsAsked, first_reduction)
            }
            Preconditioner::Factor(_) if self.filter.is_some() => {
                (Contraction::Unknown, REDUCTION_PER_ROUND)
            }
            Preconditioner::Factor(_) => (Contraction::Constant, REDUCTION_PER_ROUND),
        };
        Rounds::new(contraction, reduction, shares[0].max(shares[1]))
    }
}
