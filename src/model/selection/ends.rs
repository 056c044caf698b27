//! The ends of an automatic grid of penalties: from one that leaves nothing of the slopes, to one
//! that hardly moves any of them.

use crate::design::Layout;
use crate::error::Result;
use crate::matrix::{Columns, zeros};
use crate::model::summary::Summary;
use crate::scalar::{NOISE_FLOOR, norm};
use crate::solve::{Loss, Objective};

/// The least and the greatest of some positive numbers. With no numbers, `least > greatest`.
#[derive(Clone, Copy, Debug)]
pub struct PositiveRange {
    pub least: f64,
    pub greatest: f64,
}

impl PositiveRange {
    const NO_NUMBERS: Self = Self { least: f64::INFINITY, greatest: 0.0 };

    /// Widens the range to reach down to `least` and up to `greatest`.
    fn widen(&mut self, least: f64, greatest: f64) {
        self.least = self.least.min(least);
        self.greatest = self.greatest.max(greatest);
    }
}

/// The useful range of each penalty, for a sum of losses. A range is empty if no penalty could
/// change the fit.
#[derive(Clone, Copy, Debug)]
pub struct Ends {
    pub l2: PositiveRange,
    pub l1: PositiveRange,
}

/// Finds the useful ranges of the penalties on those columns on which `objective` has an `l1`.
pub fn ends(layout: &Layout, summaries: &[Summary], objective: &Objective<'_>) -> Result<Ends> {
    /// The least penalty, as a share of the one that matters to the smallest column.
    const LEAST_PENALTY_SHARE: f64 = 1e-4;
    /// The share for `l1` if there are no more rows than columns, since the lasso then interpolates
    /// much sooner.
    const LEAST_WIDE_L1_SHARE: f64 = 1e-3;
    /// A ridge this many times the sum of the squared singular values leaves a thousandth of the
    /// fit.
    const GREATEST_L2_FACTOR: f64 = 1e3;
    let mut ends = Ends { l2: PositiveRange::NO_NUMBERS, l1: PositiveRange::NO_NUMBERS };
    for summary in summaries.iter().filter(|summary| summary.rows > layout.intercepts) {
        let plain = summary.targets_on_domains(layout, &[])?;
        let deviations = summary.deviations(layout)?;
        let centred = plain.trailing_block(layout.intercepts)?;
        let (_, correlations) =
            centred.correlations(zeros(centred.unknowns(), centred.targets())?.all())?;
        let mut lengths = PositiveRange::NO_NUMBERS;
        let mut sum_of_squares = 0.0;
        let mut largest_gradient = 0.0_f64;
        for (i, j) in (layout.intercepts..layout.columns()).enumerate() {
            let length = centred.to_user_units(i, norm(centred.data.col(i)));
            if objective.l1.of(j) == 0.0 || length <= NOISE_FLOOR * plain.length(j) {
                continue;
            }
            let unit = if objective.is_standardized { deviations[j] } else { 1.0 };
            // The size of the loss's derivative where all slopes are zero, or a bound on it.
            let gradient = match objective.loss {
                Loss::Squared | Loss::Robust(_) | Loss::Distance => {
                    2.0 * correlations.row(i).amax()
                }
                Loss::Quantile(_) => length * summary.weight.sqrt(),
            };
            lengths.widen(length / unit, length / unit);
            sum_of_squares += (length / unit).powi(2);
            largest_gradient = largest_gradient.max(gradient / unit);
        }
        let least_l2 = LEAST_PENALTY_SHARE * lengths.least.powi(2) / summary.rows as f64;
        ends.l2.widen(least_l2, GREATEST_L2_FACTOR * sum_of_squares);
        if largest_gradient > 0.0 {
            let is_wide = summary.rows <= layout.columns();
            let share = if is_wide { LEAST_WIDE_L1_SHARE } else { LEAST_PENALTY_SHARE };
            let least_l1 = share * largest_gradient * lengths.least / lengths.greatest;
            ends.l1.widen(least_l1, largest_gradient);
        }
    }
    Ok(ends)
}
