//! Finds *lopsided* columns: those in which a few huge entries, such as fill values, hide the
//! others in their rounding errors.

use crate::design::{Rows, fold_rows};
use crate::error::Result;
use crate::matrix::{Columns, View};
use crate::scalar::largest_part;

/// A number counts as lost beside another if their ratio is below this. The rounding of the larger
/// then leaves it five digits at most.
pub const LOST_RATIO: f64 = 1e-11;

/// Returns, for each column, whether a quarter or more of its entries are lost beside the largest,
/// but are not zero. What is only rounding to such a column as a whole may be all that those
/// entries hold.
pub fn lopsided_columns(source: &dyn Rows<f64>) -> Result<Vec<bool>> {
    let (rows, columns) = source.shape();
    let find_peaks = |peaks: &mut Vec<f64>, _, block: View<'_, f64>| {
        for (j, peak) in peaks.iter_mut().enumerate() {
            *peak = peak.max(largest_part(block.col(j)));
        }
        Ok(())
    };
    let peaks = fold_rows(source, vec![0.0; columns], find_peaks, |a, b| {
        a.into_iter().zip(b).map(|(a, b)| a.max(b)).collect()
    })?;
    let count_lost = |counts: &mut Vec<usize>, _, block: View<'_, f64>| {
        for (j, count) in counts.iter_mut().enumerate() {
            let is_lost = |entry: &&f64| **entry != 0.0 && entry.abs() < LOST_RATIO * peaks[j];
            *count += block.col(j).iter().filter(is_lost).count();
        }
        Ok(())
    };
    let counts = fold_rows(source, vec![0; columns], count_lost, |a, b| {
        a.into_iter().zip(b).map(|(a, b)| a + b).collect()
    })?;
    Ok(counts.into_iter().map(|count| count > 0 && 4 * count >= rows).collect())
}
