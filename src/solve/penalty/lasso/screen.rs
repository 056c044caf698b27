//! A safe screening rule, which finds the columns that may exceed their bounds without reading them
//! all.
//!
//! For any `t`, `|aᵀ r| <= |t aᵀ s| + ‖a‖ ‖r - t s‖`. So one full set of correlations, with an
//! earlier residual `s`, rules out most columns for many steps and penalties. Nothing is guessed.

use super::standardized::Standardized;
use crate::error::Result;
use crate::factor::dense::inner;
use crate::kernel::add_inner;
use crate::matrix::{Columns, as_column, as_column_mut};
use crate::scalar::norm;

/// Once one column in this many is in doubt, all are read, which renews the reference residual.
const COLUMNS_PER_DOUBTFUL: usize = 12;
/// A matrix with fewer entries than this stays in cache, and is read as fast as it is screened.
const LEAST_SCREENED_ENTRIES: usize = 1 << 15;

/// A column outside the active set, and its correlation with the residual.
#[derive(Clone, Copy)]
pub struct CandidateColumn {
    pub column: usize,
    pub correlation: f64,
}

/// The reference residual `s`, and its correlations with all columns. Both are empty at first.
#[derive(Clone, Debug, Default)]
pub struct Screen {
    residual: Vec<f64>,
    correlations: Vec<f64>,
}

impl Screen {
    /// Returns candidates among the columns whose entry of `signs` is zero. They include every such
    /// column whose correlation with `residual` exceeds its bound.
    pub fn candidates(
        &mut self,
        problem: &Standardized,
        residual: &[f64],
        signs: &[f64],
    ) -> Result<Vec<CandidateColumn>> {
        let Standardized { a, lengths, bounds, .. } = problem;
        let n = signs.len();
        if !self.residual.is_empty() && a.len() >= LEAST_SCREENED_ENTRIES {
            let r = as_column(residual);
            let s = as_column(&self.residual);
            let t = r.dot(&s) / s.norm_squared();
            let distance = norm((r - s * t).as_slice()) + 2.0 * problem.rounding() * norm(residual);
            let limits = self.correlations.iter().zip(*lengths).zip(bounds);
            let in_doubt = limits.enumerate().filter(|(_, ((reference, length), bound))| {
                (t * **reference).abs() + distance * **length > **bound
            });
            let in_doubt = Vec::from_iter(
                in_doubt
                    .map(|(j, _)| j)
                    .filter(|&j| signs[j] == 0.0)
                    .take(n / COLUMNS_PER_DOUBTFUL),
            );
            if distance.is_finite() && in_doubt.len() < n / COLUMNS_PER_DOUBTFUL {
                let exact = |j: usize| {
                    let mut product = [0.0];
                    add_inner(as_column_mut(&mut product), a.columns(j, 1), r);
                    CandidateColumn { column: j, correlation: product[0] }
                };
                return Ok(in_doubt.into_iter().map(exact).collect());
            }
        }
        let correlations = inner(a.all(), as_column(residual))?;
        self.residual = residual.to_vec();
        self.correlations = correlations.data.into();
        let exceeds =
            |&(j, correlation): &(usize, f64)| signs[j] == 0.0 && correlation.abs() > bounds[j];
        let exceeding = self.correlations.iter().copied().enumerate().filter(exceeds);
        Ok(exceeding.map(|(column, correlation)| CandidateColumn { column, correlation }).collect())
    }
}
