//! Finds the columns that may exceed their bounds, without reading them all.
//!
//! For any `t`, `|aᵀ r| <= |t aᵀ s| + ‖a‖ ‖r - t s‖`. So one full set of correlations, with an earlier
//! residual `s`, rules out most columns for many steps and penalties. Nothing is guessed.

use super::standardized::Standardized;
use crate::error::Result;
use crate::factor::dense::inner;
use crate::kernel::add_inner;
use crate::matrix::{Columns, as_column, as_column_mut};
use crate::scalar::norm;

/// Once one column in this many is in doubt, all are read, which renews the reference.
const DOUBTFUL: usize = 12;
/// Fewer entries than this stay in cache, and are read as fast as they are screened.
const LEAST_ENTRIES: usize = 1 << 15;

#[derive(Clone, Debug, Default)]
pub struct Screen {
    residual: Vec<f64>,
    correlations: Vec<f64>,
}

impl Screen {
    /// Columns that have no sign, with their correlations. All that exceed their bounds are there.
    pub fn candidates(
        &mut self,
        problem: &Standardized,
        residual: &[f64],
        signs: &[f64],
    ) -> Result<Vec<(usize, f64)>> {
        let (Standardized { a, lengths, bounds, .. }, n) = (problem, signs.len());
        if !self.residual.is_empty() && a.len() >= LEAST_ENTRIES {
            let (r, s) = (as_column(residual), as_column(&self.residual));
            let t = r.dot(&s) / s.norm_squared();
            let reach = norm((r - s * t).as_slice()) + 2.0 * problem.rounding() * norm(residual);
            let limits = self.correlations.iter().zip(*lengths).zip(bounds);
            let in_doubt = limits.enumerate().filter(|(_, ((known, length), bound))| {
                (t * **known).abs() + reach * **length > **bound
            });
            let in_doubt = Vec::from_iter(
                in_doubt.map(|(j, _)| j).filter(|&j| signs[j] == 0.0).take(n / DOUBTFUL),
            );
            if reach.is_finite() && in_doubt.len() < n / DOUBTFUL {
                let exact = |j: usize| {
                    let mut found = [0.0];
                    add_inner(as_column_mut(&mut found), a.columns(j, 1), r);
                    (j, found[0])
                };
                return Ok(in_doubt.into_iter().map(exact).collect());
            }
        }
        (self.residual, self.correlations) =
            (residual.to_vec(), inner(a.all(), as_column(residual))?.data.into());
        let exceeds =
            |&(j, correlation): &(usize, f64)| signs[j] == 0.0 && correlation.abs() > bounds[j];
        Ok(self.correlations.iter().copied().enumerate().filter(exceeds).collect())
    }
}
