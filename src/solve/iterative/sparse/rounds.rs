//! The rounds of one refinement: how far each reduces the residual, and when a lane has converged.
//!
//! The step of a round shows the error that the round before it left. The error may fall less than
//! the residual does, by a factor called the *lag*. The lag that was last seen predicts the error
//! that is left now, and tells how long the next round must be.

use super::pair::{LanePair, both};
use crate::solve::stopping::WORST_CONTRACTION;

/// The furthest that a round reduces the residual. Two such rounds reach rounding level on a
/// well-conditioned problem.
pub const REDUCTION_PER_ROUND: f64 = 1e-8;
/// The predicted relative error at which refinement ends.
const REFINEMENT_GOAL: f64 = 1e-14;
/// The error is predicted with a contraction this many times worse than the one that was observed.
const CONTRACTION_MARGIN: f64 = 8.0;
/// The lag varies from round to round, so the error that is reported is this many times the
/// prediction that rests on it.
const REPORT_MARGIN: f64 = 16.0;
/// A round aims to shrink the error by at least this factor. The step of a shorter one would not
/// show the error that it started from.
const LEAST_AIMED_CONTRACTION: f64 = 1e-2;

/// How the error of one round is related to that of the next.
#[derive(Clone, Copy, PartialEq)]
pub enum Contraction {
    /// It follows the reduction that the round is asked for, as with a diagonal preconditioner.
    AsAsked,
    /// It is the same in every round, as with a factor.
    Constant,
    /// Nothing can be predicted. A filter may pass a large intercept at once and hold back the rest.
    Unknown,
}

pub struct Rounds {
    contraction: Contraction,
    /// The factor by which the current round is to reduce the residual.
    pub reduction: f64,
    last_reduction: f64,
    /// The number of rounds, from now on, whose steps may be longer than the one before. A first round
    /// that was cut short may not have reached the short columns.
    unjudged_rounds: usize,
    /// The lengths of the steps of the round before, which are NaN in the first round.
    last_steps: LanePair,
    /// The length of the error of each lane that has converged.
    pub errors: [Option<f64>; 2],
}

impl Rounds {
    /// Plans a first round that reduces the residual by the factor `reduction`. `share` is the ratio of
    /// the starts' residuals to their lengths. If it is tiny, the starts are nearly solutions already,
    /// and a shorter round will do.
    pub fn new(contraction: Contraction, reduction: f64, share: f64) -> Self {
        let unjudged_rounds = if reduction > REDUCTION_PER_ROUND { 2 } else { 1 };
        let enough = LEAST_AIMED_CONTRACTION * (REFINEMENT_GOAL / share).min(1.0);
        let reduction =
            if contraction == Contraction::AsAsked { reduction.max(enough) } else { reduction };
        Self {
            contraction,
            reduction,
            last_reduction: f64::NAN,
            unjudged_rounds,
            last_steps: [f64::NAN; 2],
            errors: [None; 2],
        }
    }

    /// Records a round that took `steps` of these lengths, on solutions of these `lengths`, and
    /// plans the next. Returns whether every lane still gains.
    pub fn record(&mut self, steps: LanePair, lengths: LanePair) -> bool {
        let ratios = both(|lane| steps[lane] / self.last_steps[lane]);
        // Either lane may have been lucky, so the worse ratio counts.
        let worst_ratio = ratios[0].max(ratios[1]).max(0.0);
        let lag = (worst_ratio / self.last_reduction).max(1.0);
        // This is the factor by which the round that has just ended should have shrunk the error.
        let expected = match self.contraction {
            _ if self.last_reduction.is_nan() => 1.0,
            Contraction::AsAsked => lag * self.reduction,
            Contraction::Constant => worst_ratio,
            Contraction::Unknown => 1.0,
        };
        let is_judged = self.unjudged_rounds == 0;
        self.unjudged_rounds = self.unjudged_rounds.saturating_sub(1);
        let mut aimed = LEAST_AIMED_CONTRACTION;
        for lane in 0..2 {
            let error = steps[lane] * (CONTRACTION_MARGIN * expected).min(1.0);
            let allowed = REFINEMENT_GOAL * lengths[lane];
            if error <= allowed {
                let margin =
                    if self.contraction == Contraction::AsAsked { REPORT_MARGIN } else { 1.0 };
                self.errors[lane].get_or_insert(margin * error);
            } else if (is_judged && ratios[lane] > WORST_CONTRACTION) || error.is_nan() {
                return false;
            } else {
                aimed = aimed.min(allowed / error / 2.0);
            }
        }
        self.last_steps = steps;
        self.last_reduction = self.reduction;
        if self.contraction == Contraction::AsAsked {
            self.reduction = REDUCTION_PER_ROUND.max(aimed / lag);
        }
        true
    }
}
