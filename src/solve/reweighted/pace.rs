//! Chooses how far the reweighting loop moves.
//!
//! A *leap* extrapolates from the last few moves, by Anderson's method (Walker and Ni, SIAM J. Numer.
//! Anal. 49, 2011). It is kept only if it leaves the shortest step so far, so leaps cannot cycle. A
//! plain step is damped while the iteration swings, and shortened while it goes uphill.

use std::collections::VecDeque;

use crate::error::Result;
use crate::factor::dense::solve_upper;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, as_column_mut, tabulate};
use crate::scalar::norm;

/// The number of earlier moves that an extrapolation uses. More gain nothing, since the weights are
/// only piecewise smooth.
const REMEMBERED_MOVES: usize = 4;
/// An earlier move is used only if at least this share of its change of the step is orthogonal to the
/// changes that the later moves made.
const LEAST_NEW_EFFECT: f64 = 1e-4;
/// A step that undoes this share of the one before shows that the iteration is swinging. One
/// that repeats this share shows that it is not.
const SWINGING_SHARE: f64 = 0.9;
/// An objective has risen if it has grown by more than this share, which allows for rounding.
const OBJECTIVE_ROUNDING: f64 = 1e-10;
/// A leap that fails is tried again at half its reach, down to this share.
const LEAST_REACH: f64 = 0.25;

/// A correction: what a problem says of one point.
pub struct ReweightedStep {
    /// The step to the solution of the weighted problem.
    pub step: Vec<f64>,
    /// How far the point is from meeting its equations, in the units of `step`.
    pub misfit: f64,
    /// A misfit up to this size changes nothing that matters.
    pub negligible: f64,
    /// A misfit up to this size may be no more than rounding error.
    pub rounding: f64,
    /// Whether an extrapolation from here could lead only to the answer that plain steps reach.
    pub may_extrapolate: bool,
    /// The value that is being minimised. An M-estimate gives 0, since its loss changes with the scale
    /// and so cannot be compared from one point to the next.
    pub objective: f64,
}

/// One move of the point, and the change in the step that came of it.
struct Move {
    displacement: Vec<f64>,
    change_of_step: Vec<f64>,
}

/// A move that has yet to be judged.
pub struct Proposal {
    pub displacement: Vec<f64>,
    is_leap: bool,
}

/// What the loop has learnt from its moves.
pub struct Pacer {
    /// The last moves, of which the latest is first.
    moves: VecDeque<Move>,
    /// The length that a step must be below for a leap to it to be kept.
    shortest_step: f64,
    /// The share of the next leap that is taken, beyond the plain step.
    reach: f64,
    /// The share of each plain step that is taken.
    damping: f64,
    /// A further share for the next plain step alone.
    shortening: f64,
}

impl Pacer {
    pub fn new(first_step: &[f64]) -> Self {
        let shortest_step = norm(first_step);
        Self { moves: VecDeque::new(), shortest_step, reach: 1.0, damping: 1.0, shortening: 1.0 }
    }

    pub fn propose(&self, current: &ReweightedStep) -> Result<Proposal> {
        let step = &current.step;
        if current.may_extrapolate
            && let Some(leap) = extrapolate(&self.moves, step)?
        {
            let shortened =
                leap.iter().zip(step).map(|(leap, step)| step + self.reach * (leap - step));
            return Ok(Proposal { displacement: shortened.collect(), is_leap: true });
        }
        let share = self.damping * self.shortening;
        Ok(Proposal {
            displacement: step.iter().map(|part| share * part).collect(),
            is_leap: false,
        })
    }

    /// Returns whether the loop should make a move, which would take it from the `current` correction
    /// to the `next`.
    pub fn accepts(
        &mut self,
        proposal: Proposal,
        current: &ReweightedStep,
        next: &ReweightedStep,
    ) -> bool {
        let is_uphill = next.objective > current.objective * (1.0 + OBJECTIVE_ROUNDING);
        let length = norm(&next.step);
        if proposal.is_leap && (is_uphill || length >= self.shortest_step) {
            self.reach /= 2.0;
            if self.reach < LEAST_REACH {
                self.moves.clear();
                self.reach = 1.0;
            }
            return false;
        } else if is_uphill {
            self.shortening /= 2.0;
            return false;
        }
        if !proposal.is_leap {
            let share = share_along(&next.step, &current.step);
            if share < -SWINGING_SHARE {
                self.damping /= 2.0;
            } else if share > SWINGING_SHARE {
                self.damping = (2.0 * self.damping).min(1.0);
            }
        }
        self.reach = 1.0;
        self.shortening = 1.0;
        self.shortest_step = length.min(self.shortest_step);
        let change_of_step = next.step.iter().zip(&current.step).map(|(a, b)| a - b).collect();
        self.moves.push_front(Move { displacement: proposal.displacement, change_of_step });
        self.moves.truncate(REMEMBERED_MOVES);
        true
    }
}

/// Returns the multiple of `direction` that is nearest to `vector`.
fn share_along(vector: &[f64], direction: &[f64]) -> f64 {
    let length = norm(direction);
    vector.iter().zip(direction).map(|(a, b)| (a / length) * (b / length)).sum()
}

/// Returns the move that would leave the shortest step, if steps changed with the point as they did
/// over the earlier `moves`, of which the latest is first. It returns `None` if they say nothing,
/// or if that move goes against `step`: it then leads to a point that plain steps are leaving, such
/// as a saddle.
fn extrapolate(moves: &VecDeque<Move>, step: &[f64]) -> Result<Option<Vec<f64>>> {
    let lengths = moves.iter().map(|earlier| norm(&earlier.change_of_step));
    let lengths = Vec::from_iter(lengths.take(step.len()).take_while(|&length| length > 0.0));
    let count = lengths.len();
    if count == 0 {
        return Ok(None);
    }
    let step_length = norm(step);
    let mut block = tabulate(step.len(), count + 1, |i, j| {
        if j < count { moves[j].change_of_step[i] / lengths[j] } else { step[i] / step_length }
    })?;
    let factor = Triangle::of_block(block.all_mut(), count)?.data;
    let used = (0..count).take_while(|&j| factor[(j, j)].abs() > LEAST_NEW_EFFECT).count();
    let mut shares = factor.col(count)[..used].to_vec();
    solve_upper(factor.view((0, 0), (used, used)), as_column_mut(&mut shares))?;

    let mut leap = step.to_vec();
    for ((earlier, share), length) in moves.iter().zip(shares).zip(lengths) {
        let share = share * (step_length / length);
        for (i, part) in leap.iter_mut().enumerate() {
            *part -= share * (earlier.displacement[i] + earlier.change_of_step[i]);
        }
    }
    let advance = share_along(&leap, step);
    Ok((advance > 0.0 && advance.is_finite()).then_some(leap))
}
