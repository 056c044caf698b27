//! The stopping rule of conjugate gradients in one round of refinement. It ends an iteration that
//! has done enough, or whose *pace*, the rate at which the logarithm of the residual falls, is too
//! slow.

use super::pair::{LanePair, both};
use crate::solve::iterative::conjugate_gradients::{Monitor, Next, inner};

/// The fewest iterations over which the pace is measured.
const SHORTEST_SPAN: usize = 4;

/// A monitor that finishes when the preconditioned residual has fallen by the factor `reduction`,
/// or to `floor`. It gives up as soon as the pace shows that the allowed iterations will not get
/// there.
pub struct Pace {
    reduction: f64,
    floor: LanePair,
    most_iterations: usize,
    /// The squared norms of the right-hand sides.
    right_squares: LanePair,
    /// The squared norms under the preconditioner at which each lane is done.
    goals: LanePair,
    is_active: [bool; 2],
    /// The *gap* after each iteration: the logarithm of the larger of the lanes' ratios of a square
    /// to its goal, or an earlier gap if that was less.
    gaps: Vec<f64>,
}

impl Pace {
    pub fn new(
        right: &[LanePair],
        reduction: f64,
        floor: LanePair,
        most_iterations: usize,
    ) -> Self {
        Self {
            reduction,
            floor,
            most_iterations,
            right_squares: inner(right, right),
            goals: [0.0; 2],
            is_active: [true; 2],
            gaps: Vec::new(),
        }
    }

    /// Whether twice the recent pace would not close the gap in the iterations that are left.
    fn is_too_slow(&self, steps: usize) -> bool {
        let span = SHORTEST_SPAN.max(self.most_iterations / 16);
        if steps < 2 * span {
            return false;
        }
        let pace = (self.gaps[steps - span] - self.gaps[steps]) / span as f64;
        self.gaps[steps] > 2.0 * pace * (self.most_iterations - steps) as f64
    }
}

impl Monitor<LanePair, 2> for Pace {
    fn judge(&mut self, steps: usize, squares: LanePair, _: &[LanePair]) -> Next<2> {
        if steps == 0 {
            self.goals =
                both(|lane| (squares[lane] * self.reduction.powi(2)).max(self.floor[lane].powi(2)));
        }
        for (lane, square) in squares.into_iter().enumerate() {
            self.is_active[lane] &= square > self.goals[lane] || square.is_nan();
        }
        if self.is_active == [false; 2] {
            return Next::Finish;
        }
        let gap = |lane: usize| {
            if self.is_active[lane] { (squares[lane] / self.goals[lane]).ln() } else { 0.0 }
        };
        let [first, second] = both(gap);
        let least_gap = self.gaps.last().copied().unwrap_or(f64::INFINITY);
        self.gaps.push(first.max(second).min(least_gap));
        if !(first + second).is_finite() || steps == self.most_iterations || self.is_too_slow(steps)
        {
            Next::GiveUp
        } else {
            Next::Step(self.is_active)
        }
    }

    /// A good factor needs one step, and checking it under the preconditioner would cost as much
    /// again.
    fn accepts_first_step(&self, residual: &[LanePair]) -> bool {
        let squares: LanePair = inner(residual, residual);
        (0..2).all(|lane| squares[lane] <= self.reduction.powi(2) * self.right_squares[lane])
    }
}
