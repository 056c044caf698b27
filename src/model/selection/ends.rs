//! The ends of an automatic grid of penalties: from one that leaves nothing of the slopes, to one
//! that hardly moves any of them.

use crate::design::Layout;
use crate::error::Result;
use crate::matrix::{Columns, zeros};
use crate::model::summary::Summary;
use crate::scalar::{NOISE_FLOOR, norm};
use crate::solve::{Loss, Objective};

/// The least and the greatest penalty for a sum of losses. They are the wrong way round if no
/// penalty could change the fit.
#[derive(Clone, Copy, Debug)]
pub struct Ends {
    pub l2: (f64, f64),
    pub l1: (f64, f64),
}

/// For the columns on which `objective` has an `l1`.
pub fn ends(layout: &Layout, summaries: &[Summary], objective: &Objective<'_>) -> Result<Ends> {
    /// The least penalty, as a share of what matters to the smallest column. With few rows the
    /// lasso interpolates well before that.
    const DEPTH: [f64; 2] = [1e-4, 1e-3];
    /// A ridge this many times the sum of the squared singular values leaves a thousandth of the
    /// fit.
    const HEIGHT: f64 = 1e3;
    let nothing = (f64::INFINITY, 0.0);
    let widen = |a: (f64, f64), b: (f64, f64)| (a.0.min(b.0), a.1.max(b.1));
    let mut found = Ends { l2: nothing, l1: nothing };
    for summary in summaries.iter().filter(|summary| summary.rows > layout.intercepts) {
        let (plain, deviations) =
            (summary.targets_on_domains(layout, &[])?, summary.deviations(layout)?);
        let centred = plain.trailing_block(layout.intercepts)?;
        let (_, pulls) =
            centred.correlations(zeros(centred.unknowns(), centred.targets())?.all())?;
        let (mut lengths, mut squares, mut steepest) = (nothing, 0.0, 0.0_f64);
        for (i, j) in (layout.intercepts..layout.columns()).enumerate() {
            let length = centred.to_user_units(i, norm(centred.data.col(i)));
            if objective.l1.of(j) == 0.0 || length <= NOISE_FLOOR * plain.length(j) {
                continue;
            }
            let unit = if objective.is_standardized { deviations[j] } else { 1.0 };
            let pull = match objective.loss {
                Loss::Squared => 2.0 * pulls.row(i).amax(),
                Loss::Quantile(_) => length * summary.weight.sqrt(),
            };
            lengths = widen(lengths, (length / unit, length / unit));
            (squares, steepest) = (squares + (length / unit).powi(2), steepest.max(pull / unit));
        }
        found.l2 =
            widen(found.l2, (DEPTH[0] * lengths.0.powi(2) / summary.rows as f64, HEIGHT * squares));
        if steepest > 0.0 {
            let depth = DEPTH[usize::from(summary.rows <= layout.columns())];
            found.l1 = widen(found.l1, (depth * steepest * lengths.0 / lengths.1, steepest));
        }
    }
    Ok(found)
}
