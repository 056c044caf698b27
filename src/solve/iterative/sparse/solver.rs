//! Iterative refinement in double-double, whose steps come from conjugate gradients.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::budget::Budget;
use super::cholesky::Cholesky;
use super::normal::{NormalEquations, NormalResidual};
use super::pace::{History, Pace, RoundGoal};
use super::pair::{LanePair, PairSum, both, norms};
use super::shortest::NullSpaceFilter;
use crate::double::Double;
use crate::error::Result;
use crate::scalar::EPS;
use crate::solve::iterative::conjugate_gradients::{Operator, SearchDirection, inner, resume};
use crate::solve::stopping::{MOST_REFINEMENTS, WORST_CONTRACTION};

/// Each round reduces the residual by this factor, so two reach rounding level on a
/// well-conditioned problem.
pub const REDUCTION_PER_ROUND: f64 = 1e-8;
/// A round after the second aims to shrink the error by at least this factor. The step of a shorter
/// one would not show the error that it started from.
const LEAST_AIMED_CONTRACTION: f64 = 1e-2;
/// The most iterations in a round with a factor, which needs one or two, and one more for each
/// direction that its rounding has spoilt.
const MOST_FACTOR_ITERATIONS: usize = 400;
/// An iteration on the dual that has seen this condition number is left to the primal. If the rows
/// are dependent, it would otherwise diverge for a long time.
const MOST_DUAL_CONDITION: f64 = 1e5;
/// The predicted relative error at which refinement ends.
const REFINEMENT_GOAL: f64 = 1e-14;
/// The error is predicted with a contraction this many times worse than the one that was observed.
const CONTRACTION_MARGIN: f64 = 8.0;
/// A residual of the normal equations that is this share of its terms can be computed in working
/// precision. Its rounding errors are far below what a round leaves of it.
const LARGE_RESIDUAL_SHARE: f64 = 1e-4;

/// Two solutions side by side, in double-double.
pub type Iterates = Vec<[Double; 2]>;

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
    pub budget: &'a Budget,
    pub stretches: &'a StretchRange,
}

/// A solver with the scratch space of one round.
struct RoundOperator<'a> {
    solver: &'a RefiningSolver<'a>,
    scratch: RefCell<Vec<LanePair>>,
}

impl Operator<LanePair, 2> for RoundOperator<'_> {
    fn multiply(&self, x: &[LanePair], image: &mut Vec<LanePair>) -> Result<LanePair> {
        let curvatures = self.solver.normal.multiply(x, image, &mut self.scratch.borrow_mut())?;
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
        for ((entry, &residual), &factor) in image.iter_mut().zip(residual).zip(factors) {
            *entry = LanePair::ZERO.plus(factor, residual);
        }
        let means = &self.solver.normal.means;
        if let Some(&of_intercept) = residual.get(means.len()) {
            let mut last = image[means.len()];
            for ((entry, &mean), factor) in image.iter_mut().zip(means).zip(factors) {
                *entry = entry.plus(-mean * factor, of_intercept);
                last = last.plus(-mean, *entry);
            }
            image[means.len()] = last;
        }
        Ok(())
    }
}

impl RefiningSolver<'_> {
    /// Whether to take another iteration, after `steps` in this round and with `left` predicted.
    fn allows(&self, steps: usize, left: f64) -> Result<bool> {
        match self.preconditioner {
            Preconditioner::Factor(_) => {
                let most = MOST_FACTOR_ITERATIONS;
                Ok(steps < most / 8 || (steps < most && left < 4.0 * most as f64))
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
        let allows = |steps, left| self.allows(steps, left);
        let mut pace = Pace::new(right, *goal, history, &allows);
        if matches!(self.preconditioner, Preconditioner::Factor(_)) || goal.ends_at_floor {
            *direction = SearchDirection::fresh(right.len())?;
        }
        let step = resume(
            &RoundOperator { solver: self, scratch: RefCell::default() },
            right,
            &mut pace,
            direction,
        )?;
        pace.failure?;
        if pace.has_stalled {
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
        let mut last_steps = [f64::NAN; 2];
        // A lane has an error once it has converged.
        let mut errors = [None; 2];
        let (first_reduction, is_diagonal) = match self.preconditioner {
            Preconditioner::Diagonal { first_reduction, .. } => (first_reduction, true),
            Preconditioner::Factor(_) => (REDUCTION_PER_ROUND, false),
        };
        let mut round_goal =
            RoundGoal { reduction: first_reduction, floor: [0.0; 2], ends_at_floor: false };
        let mut last_reduction = f64::NAN;
        let mut history = History::default();
        let mut direction = SearchDirection::fresh(y.len())?;
        for round in 0..MOST_REFINEMENTS {
            let rough = if round == 0 { self.rough_residual(y, b)? } else { None };
            let NormalResidual { entries: mut residual, objective, .. } = match rough {
                Some(residual) => residual,
                None => self.normal.residual(y, b)?,
            };
            let sizes = norms(&residual);
            let lengths = length(y);
            for lane in 0..2 {
                // The errors of double-double itself need not be in the range of the matrix.
                if sizes[lane] <= 64.0 * EPS * EPS * (objective[lane].sqrt() + lengths[lane]) {
                    errors[lane].get_or_insert(0.0);
                }
                if errors[lane].is_some() {
                    residual.iter_mut().for_each(|value| value[lane] = 0.0);
                }
            }
            if is_diagonal && round == 0 {
        // A start that is nearly a solution is short of the goal by little.
        let share = |lane: usize| if first_lengths[lane] > 0.0 { sizes[lane] / first_lengths[lane] } else if sizes[lane] > 0.0 { 1.0 } else { 0.0 };
        let needed = LEAST_AIMED_CONTRACTION * REFINEMENT_GOAL / share(0).max(share(1));
        round_goal.reduction = first_reduction.max(needed.min(LEAST_AIMED_CONTRACTION));
    }
    if is_diagonal && round > 0 {
                round_goal.floor = objective.map(|value| EPS / 4.0 * value.sqrt());
            }
            let step = self.solve(&residual, &mut round_goal, &mut history, &mut direction)?;
            let Some(mut step) = step else { break };
            let mut steps = norms(&step);
            // The dual's solution is `Aᵀ u`, so a target's steps are measured in the norm of `N`.
            let is_dual_target = |lane: usize| self.normal.is_dual && first_lengths[lane] == 0.0;
            let energies: LanePair = inner(&step, &residual);
            for lane in (0..2).filter(|&lane| is_dual_target(lane)) {
                steps[lane] = energies[lane].abs().sqrt();
            }

            if std::env::var("DBG").is_ok() {
                eprintln!(
                    "round {round} red {:.0e} steps {:.1e} {:.1e} floor {}",
                    round_goal.reduction, steps[0], steps[1], round_goal.ends_at_floor
                );
            }
            if let Some(filter) = &self.filter {
                filter.apply(&mut step)?;
            }
            for (y, step) in y.iter_mut().zip(&step) {
                *y = [y[0] + step[0].into(), y[1] + step[1].into()];
            }
            let mut lengths = length(y);
            for lane in (0..2).filter(|&lane| is_dual_target(lane)) {
                lengths[lane] = objective[lane].sqrt().max(steps[lane]);
            }
            let ratios = both(|lane| steps[lane] / last_steps[lane]);
            // Either lane may have been lucky, so the worse ratio predicts the contraction. With no
            // earlier step, nothing is predicted. Nor is it with a filter, which may pass a large
            // intercept at once and hold back the rest.
            let worst_ratio =
                if self.filter.is_some() { 1.0 } else { ratios[0].max(ratios[1]).max(0.0) };
            // This is how much less the error fell than the residual, in the round before.
            let lag = (worst_ratio / last_reduction).max(1.0);
            let contraction = if is_diagonal { lag * round_goal.reduction } else { worst_ratio };
            let contraction = (CONTRACTION_MARGIN * contraction).min(1.0);
            let mut aimed_contraction = LEAST_AIMED_CONTRACTION;
            for lane in 0..2 {
                let error_left =
                    steps[lane] * if last_steps[lane].is_nan() { 1.0 } else { contraction };
                let allowed = REFINEMENT_GOAL * lengths[lane].max(first_lengths[lane]);
                if error_left <= allowed {
                    errors[lane].get_or_insert(error_left);
                } else if ratios[lane] > WORST_CONTRACTION || error_left.is_nan() {
                    return Ok(None);
                } else {
                    aimed_contraction =
                        aimed_contraction.min(allowed / error_left / 2.0);
                }
                // A probe of the dual that does not shrink shows dependent rows.
                let is_null_probe = first_lengths[lane] > 0.0
                    && lengths[lane] > REDUCTION_PER_ROUND.sqrt() * first_lengths[lane];
                if self.normal.is_dual && is_diagonal && is_null_probe {
                    return Ok(None);
                }
            }
            if let [Some(a), Some(b)] = errors {
                let floor = if round_goal.ends_at_floor { round_goal.floor } else { [0.0; 2] };
                let squared_cond = self.stretches.ratio().powi(2);
                return Ok(Some([a + squared_cond * floor[0], b + squared_cond * floor[1]]));
            }
            last_steps = steps;
            last_reduction = round_goal.reduction;
            round_goal.reduction = if is_diagonal {
                REDUCTION_PER_ROUND.max(aimed_contraction / lag)
            } else {
                REDUCTION_PER_ROUND
            };
        }
        Ok(None)
    }
}
