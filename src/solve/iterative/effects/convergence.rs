//! The stopping rule of conjugate gradients for the fixed effects of columns of unit length.
//!
//! Rounding leaves a part of the totals that no solution explains, and an iteration that chases
//! that part drifts off. So the best iterate of each lane is kept, and the lane stops once its
//! error rises.

use std::array::from_fn;

use crate::error::{Error, Result};
use crate::kernel::Quad;
use crate::matrix::zeroed;
use crate::scalar::EPS;
use crate::solve::iterative::conjugate_gradients::{
    LaneEntry, Monitor, Next, Operator, conjugate_gradients,
};

/// The error at which a lane has converged. The rounding of the totals is not far below it.
const CONVERGED_ERROR: f64 = 64.0 * EPS;
/// Once its error has been below this, a lane stops if the error rises by a factor of 1,000.
const SMALL_ERROR: f64 = 1e-6;
/// Once its error has been below this, a lane stops if the error rises by a factor of 4.
const TINY_ERROR: f64 = 1e-11;
/// A lane with a small error stops if that has not fallen in this many iterations.
const STALLED_ITERATIONS: usize = 300;
/// The first iterations, in which no progress is expected.
const GRACE_ITERATIONS: f64 = 4.0;

impl LaneEntry<{ Quad::LANES }> for Quad {
    #[inline(always)]
    fn from_lanes(lanes: [f64; Quad::LANES]) -> Self {
        Self(lanes)
    }

    #[inline(always)]
    fn lanes(self) -> [f64; Quad::LANES] {
        self.0
    }
}

/// How long to iterate.
#[derive(Clone, Copy)]
pub struct IterationBudget {
    pub most_iterations: usize,
    /// Whether to give up as soon as the errors fall well behind the rate of convergence that would
    /// succeed within `most_iterations`.
    pub watches_pace: bool,
}

/// The best iterate that each lane has had.
struct BestIterate {
    budget: IterationBudget,
    x: Vec<Quad>,
    errors: [f64; Quad::LANES],
    /// The iteration at which each lane was best.
    steps: [usize; Quad::LANES],
    is_active: [bool; Quad::LANES],
}

impl BestIterate {
    /// Whether a lane that has had a small error has since diverged or stalled.
    fn is_past_its_best(&self, lane: usize, steps: usize, error: f64) -> bool {
        let least = self.errors[lane];
        let rise = if least < TINY_ERROR { 4.0 } else { 1e3 };
        let has_stalled = steps > self.steps[lane] + STALLED_ITERATIONS;
        least < SMALL_ERROR && (error > rise * least || error.is_nan() || has_stalled)
    }
}

impl Monitor<Quad, { Quad::LANES }> for BestIterate {
    fn judge(
        &mut self,
        steps: usize,
        squares: [f64; Quad::LANES],
        x: &[Quad],
    ) -> Next<{ Quad::LANES }> {
        let mut is_best = [false; Quad::LANES];
        for (lane, square) in squares.into_iter().enumerate() {
            let error = square.abs().sqrt();
            let is_done = error <= CONVERGED_ERROR || self.is_past_its_best(lane, steps, error);
            if self.is_active[lane] && error < self.errors[lane] {
                self.errors[lane] = error;
                self.steps[lane] = steps;
                is_best[lane] = error < SMALL_ERROR;
            }
            self.is_active[lane] &= !is_done;
        }
        if is_best.contains(&true) {
            for (Quad(best), Quad(x)) in self.x.iter_mut().zip(x) {
                *best = from_fn(|lane| if is_best[lane] { x[lane] } else { best[lane] });
            }
        }
        let IterationBudget { most_iterations, watches_pace } = self.budget;
        // A steady rate that converges at the last iteration would have reached `due_error` by now.
        let elapsed =
            (steps as f64 - GRACE_ITERATIONS) / (most_iterations as f64 - GRACE_ITERATIONS);
        let due_error = CONVERGED_ERROR.powf(elapsed);
        let is_behind =
            (0..Quad::LANES).any(|lane| self.is_active[lane] && self.errors[lane] > due_error);
        if !self.is_active.contains(&true) {
            Next::Finish
        } else if steps == most_iterations || (watches_pace && is_behind) {
            Next::GiveUp
        } else {
            Next::Step(self.is_active)
        }
    }
}

/// Solves the normal equations of columns of unit length. Also returns the largest error that is
/// left.
pub fn iterate(
    operator: &impl Operator<Quad, { Quad::LANES }>,
    right: &[Quad],
    budget: IterationBudget,
) -> Result<(Vec<Quad>, f64)> {
    let mut best = BestIterate {
        budget,
        x: zeroed(right.len(), 1)?,
        errors: [f64::INFINITY; Quad::LANES],
        steps: [0; Quad::LANES],
        is_active: [true; Quad::LANES],
    };
    conjugate_gradients(operator, right, &mut best)?.ok_or_else(no_convergence)?;
    Ok((best.x, best.errors.into_iter().fold(0.0, f64::max)))
}

pub fn no_convergence() -> Error {
    let message = "the fixed effects did not converge; look for weights of very different sizes, or \
                   absorb fewer factors";
    Error::Numerical(message.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The matrix `diag(1, 2, ..., 10)`, with no preconditioner.
    struct Diagonal;

    impl Operator<Quad, 4> for Diagonal {
        fn multiply(&self, x: &[Quad], image: &mut Vec<Quad>) -> Result<[f64; 4]> {
            (0..10).for_each(|i| image[i] = x[i] * (1.0 + i as f64));
            Ok(Quad::inner(x, image).0)
        }

        fn precondition(&self, residual: &[Quad], image: &mut Vec<Quad>) -> Result<()> {
            image.copy_from_slice(residual);
            Ok(())
        }
    }

    /// A diagonal matrix of ten different entries needs ten iterations.
    #[test]
    fn too_few_iterations_are_an_error() {
        let solve = |most_iterations| {
            let budget = IterationBudget { most_iterations, watches_pace: false };
            iterate(&Diagonal, &[Quad([0.3, 0.0, -0.1, 0.2]); 10], budget)
        };
        assert!(matches!(solve(5), Err(Error::Numerical(_))));
        let (x, _) = solve(12).unwrap();
        assert!((x[9].0[0] - 0.03).abs() < 1e-15);
    }
}
