//! The stopping rule of conjugate gradients in one round of refinement. It also measures the
//! *pace*, the rate at which the logarithm of the residual falls, and predicts from it how many
//! iterations are still to come.

use super::pair::{LanePair, both};
use crate::error::Result;
use crate::scalar::EPS;
use crate::solve::iterative::conjugate_gradients::{Monitor, Next, inner};

/// A lane that has reached its goal goes on with the other one, until its squared residual is this
/// share of the goal. Its residual is then still far above its rounding errors.
const OVERSHOOT: f64 = 1e-6;
/// The fewest iterations without progress that show a residual to have stalled.
const SHORTEST_STALL: usize = 16;

/// A prediction reaches at most this many times as far as the iterations that it rests on. A
/// residual may stand still for a while, and then fall.
const FURTHEST_PREDICTION: f64 = 16.0;

/// How far the residual has fallen in all the rounds so far.
#[derive(Default)]
pub struct History {
    /// The fall of the logarithm of the squared residual after each iteration, in the slower lane.
    falls: Vec<f64>,
}

impl History {
    fn fall(&self) -> f64 {
        self.falls.last().copied().unwrap_or(0.0)
    }

    /// Predicts the iterations to rounding level, or to the end of a round with this `gap` left if
    /// that is further. It takes the pace of the later half of the iterations so far.
    fn iterations_left(&self, gap: f64) -> f64 {
        let half = self.falls.len() / 2;
        let pace = (self.fall() - self.falls[half]) / (self.falls.len() - half) as f64;
        let left = gap.max(-2.0 * EPS.ln() - self.fall()) / pace;
        left.min(FURTHEST_PREDICTION * self.falls.len() as f64)
    }
}

/// When a round ends.
#[derive(Clone, Copy)]
pub struct RoundGoal {
    /// The factor by which the preconditioned residual must fall.
    pub reduction: f64,
    /// The residual that no iteration can remove, if some columns are dependent but for the rounding of
    /// their entries.
    pub floor: LanePair,
    /// Whether the round ends at the floor. If not, it gives up when it stalls below the floor.
    pub ends_at_floor: bool,
}

/// The monitor of one round.
pub struct Pace<'a> {
    goal: RoundGoal,
    history: &'a mut History,
    /// Decides whether to go on, from the iterations of this round and those predicted to remain.
    allows: &'a dyn Fn(usize, f64) -> Result<bool>,
    /// The error that `allows` has returned, if any.
    pub failure: Result<()>,
    /// Whether the round gave up because it stalled below its floor.
    pub has_stalled: bool,
    /// The squared norms of the right-hand sides.
    right_squares: LanePair,
    /// The squared norms under the preconditioner at which each lane is done.
    goals: LanePair,
    /// The least squared norm under the preconditioner that each lane's residual has had.
    least_so_far: LanePair,
    /// The last iteration at which each lane's residual was the least so far.
    last_gains: [usize; 2],
    /// How far the slower lane has still to go: the logarithm of its least square over its goal.
    gap: f64,
}

impl<'a> Pace<'a> {
    pub fn new(
        right: &[LanePair],
        goal: RoundGoal,
        history: &'a mut History,
        allows: &'a dyn Fn(usize, f64) -> Result<bool>,
    ) -> Self {
        Self {
            goal,
            history,
            allows,
            failure: Ok(()),
            has_stalled: false,
            right_squares: inner(right, right),
            goals: [0.0; 2],
            least_so_far: [f64::INFINITY; 2],
            last_gains: [0; 2],
            gap: 0.0,
        }
    }
}

impl Monitor<LanePair, 2> for Pace<'_> {
    fn judge(&mut self, steps: usize, squares: LanePair, _: &[LanePair]) -> Next<2> {
        let RoundGoal { reduction, floor, ends_at_floor } = self.goal;
        let floor = floor.map(|floor| floor * floor);
        if !(squares[0] + squares[1]).is_finite() {
            return Next::GiveUp;
        }
        if steps == 0 {
            let least_goals = if ends_at_floor { floor } else { [0.0; 2] };
            self.goals = both(|lane| (squares[lane] * reduction.powi(2)).max(least_goals[lane]));
        }
        let mut is_active = [false; 2];
        let mut gap = 0.0_f64;
        for lane in 0..2 {
            if squares[lane] < self.least_so_far[lane] {
                self.least_so_far[lane] = squares[lane];
                self.last_gains[lane] = steps;
            }
            let least = self.least_so_far[lane];
            if least > self.goals[lane] {
                is_active[lane] = true;
                gap = gap.max((least / self.goals[lane]).ln());
                let longest_stall = SHORTEST_STALL.max(self.history.falls.len() / 8);
                self.has_stalled |=
                    least <= floor[lane] && steps > self.last_gains[lane] + longest_stall;
            } else {
                is_active[lane] = least > floor[lane].max(OVERSHOOT * self.goals[lane]);
            }
        }
        let fall = if steps == 0 { 0.0 } else { self.gap - gap };
        self.history.falls.push(self.history.fall() + fall);
        self.gap = gap;
        if gap == 0.0 {
            return Next::Finish;
        }
        match (self.allows)(steps, self.history.iterations_left(gap)) {
            Ok(true) if !self.has_stalled => Next::Step(is_active),
            outcome => {
                self.failure = outcome.map(drop);
                Next::GiveUp
            }
        }
    }

    /// A good factor needs one step, and checking it under the preconditioner would cost as much
    /// again.
    fn accepts_first_step(&self, residual: &[LanePair]) -> bool {
        let squares: LanePair = inner(residual, residual);
        (0..2).all(|lane| squares[lane] <= self.goal.reduction.powi(2) * self.right_squares[lane])
    }
}
