//! The triangle of a design whose rows are sparse, in time proportional to their non-zero entries.
//!
//! The Gram matrix of dummy variables is a table of counts and totals. Forming it squares the
//! condition number, so it is summed and factored in double-double. The triangle is then as
//! accurate as that of Householder QR, whatever the rank, and no sample or accuracy test is needed.

mod cholesky;
mod condensed;
mod elimination;
mod gram;
mod group_sums;
mod outer;
mod sums;

pub use condensed::Condensed;
pub use elimination::{EliminatedSizes, Elimination};
pub use group_sums::GroupSums;

use super::triangle::{SAFE_SQUARES, Triangle};
use crate::design::{Compact, Rows, Weights};
use crate::error::Result;
use gram::DoubleGram;
use sums::CellProducts;

/// Computes the triangle of the weighted `[A | B]`, both in float64 and in double-double. Returns
/// `None` if some entry is NaN, or if entries or weights are so large or small that their squares
/// would be lost.
pub fn reduce(
    a: &Compact<'_>,
    b: &dyn Rows<f64>,
    weights: Option<Weights<'_>>,
) -> Result<Option<(Triangle<f64>, Condensed)>> {
    if weights.is_some_and(|weights| weights.spread > SAFE_SQUARES.end.sqrt()) {
        return Ok(None);
    }
    let sums = CellProducts::of(a, b, weights)?;
    let gram = DoubleGram::of(a, &sums)?;
    let is_safe = |&size: &f64| SAFE_SQUARES.contains(&size) || (size == 0.0 && !sums.has_tiny);
    if !gram.uncancelled_squares.iter().all(is_safe) {
        return Ok(None);
    }
    drop(sums);
    cholesky::factor(gram, weights.map_or(0, |weights| weights.exponent))?.split().map(Some)
}
