//! The triangle of a design whose rows are sparse, in a time that goes with their non-zero entries.
//!
//! The Gram matrix of levels is a table of counts and totals. It squares the condition number, so it
//! is summed and factored in double-double. The triangle is then as good as that of reflectors,
//! whatever the rank, and no sample or guard is needed.

mod cholesky;
mod condensed;
mod gram;
mod sums;

pub use condensed::Condensed;

use super::triangle::{SAFE_SQUARES, Triangle};
use crate::design::{Compact, Rows, Weights};
use crate::error::Result;
use crate::matrix::{Columns, copy_of};
use gram::Gram;
use sums::Sums;

/// The triangle of the weighted `[A | B]`, and the same in double-double. `None` if some entry is NaN,
/// or so large or small that its square would be lost.
pub fn reduce(
    a: &Compact<'_>,
    b: &dyn Rows<f64>,
    weights: Option<Weights<'_>>,
) -> Result<Option<(Triangle<f64>, Condensed)>> {
    if weights.is_some_and(|weights| weights.spread > SAFE_SQUARES.end.sqrt()) {
        return Ok(None);
    }
    let sums = Sums::of(a, b, weights)?;
    let gram = Gram::of(a, &sums)?;
    let is_safe = |&size: &f64| SAFE_SQUARES.contains(&size) || (size == 0.0 && !sums.has_tiny);
    if !gram.sizes.iter().all(is_safe) {
        return Ok(None);
    }
    drop(sums);
    let condensed = cholesky::factor(gram, weights.map_or(0, |weights| weights.exponent))?;
    let exponents = vec![condensed.exponent; condensed.parts[0].ncols()];
    let triangle = Triangle::new(copy_of(condensed.parts[0].all())?, condensed.rest.clone());
    Ok(Some((triangle.with_exponents(exponents), condensed)))
}
