//! Reduces the rows of a system to their triangle.
//!
//! The rows are first taken as they are, which reads them once. Only if the result shows a column
//! outside the safe range are they measured, and then reduced again with each column scaled.

use super::dense::product_work;
use super::triangle::{SAFE_SQUARES, Triangle};
use super::{gram, projection};
use crate::design::{Scaled, System};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::kernel::Tile;
use crate::matrix::ColumnsMut;
use crate::scalar::{Scalar, power_of_two, scaling_exponent};

/// From this many columns no tile fits the L2 cache, and taller ones spread the fixed cost of each
/// block of reflectors.
const BROAD: usize = 192;

/// How the rows may be reduced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reduction {
    /// Through `Aᴴ A` if that is shown to lose nothing, else by reflectors.
    Gram,
    /// The same, for solutions that will be refined if they need it, and so more often through `Aᴴ A`.
    GramToRefine,
    /// By products with the thin Q, for many right-hand sides.
    Projection,
    Householder,
}

/// The triangle of `system`. NaN or inf in `A` is an error; in `B` it spoils only its own column.
pub fn reduce<T: Scalar>(system: &System<'_, T>, reduction: Reduction) -> Result<Triangle<T>> {
    let (_, n, k) = system.shape();
    let is_safe = |triangle: &Triangle<T>, j| SAFE_SQUARES.contains(&triangle.square(j));
    let (unscaled, settled) = match pass(system, reduction, &[]) {
        Ok((triangle, settled)) => (Some(triangle), settled),
        Err(Error::NotFinite { .. }) => (None, Vec::new()),
        Err(other) => return Err(other),
    };
    let mut triangle = match unscaled {
        Some(triangle)
            if (0..n + k).all(|j| is_safe(&triangle, j) || settled.binary_search(&j).is_ok()) =>
        {
            triangle
        }
        _ => {
            if let Some(triangle) = with_small_columns_raised(system, reduction)? {
                return Ok(triangle);
            }
            let found = system.magnitudes()?;
            let settled = |triangle: &Triangle<T>| {
                (0..n + k).all(|j| {
                    is_safe(triangle, j) || found[j].largest == 0.0 || found[j].not_finite.is_some()
                })
            };
            let mut triangle = match unscaled.filter(settled) {
                Some(triangle) => triangle,
                None => {
                    let exponents: Vec<_> =
                        found.iter().map(|column| scaling_exponent(column.largest)).collect();
                    let factors: Vec<_> =
                        exponents.iter().map(|&exponent| power_of_two(-exponent)).collect();
                    Triangle { exponents, ..pass(system, reduction, &factors)?.0 }
                }
            };
            for j in (n..n + k).filter(|&j| found[j].not_finite.is_some()) {
                triangle.data.col_mut(j).fill(T::from_parts(f64::NAN, f64::NAN));
                triangle.rest[j - n] = f64::NAN;
            }
            triangle
        }
    };
    triangle.exponents.iter_mut().for_each(|exponent| *exponent += system.weight_exponent());
    Ok(triangle)
}

/// A tiny entry times a tiny weight underflows before any scaling of the weighted column. So where
/// there are both, this reduces the system with its small columns scaled up beforehand.
fn with_small_columns_raised<T: Scalar>(
    system: &System<'_, T>,
    reduction: Reduction,
) -> Result<Option<Triangle<T>>> {
    /// Columns above this binary order are left alone, which also ends the recursion.
    const SMALL: i32 = -64;
    /// Within this ratio of weights, even an entry of 1e-300 keeps its digits.
    const EVEN: f64 = 1e12;
    if system.weights.is_none_or(|weights| weights.spread < EVEN) {
        return Ok(None);
    }
    let found = System { weights: None, ..*system }.magnitudes()?;
    let raised: Vec<i32> = found
        .iter()
        .map(|column| scaling_exponent(column.largest))
        .map(|e| if e < SMALL { e } else { 0 })
        .collect();
    if raised.iter().all(|&exponent| exponent == 0) {
        return Ok(None);
    }
    let factors: Vec<f64> = raised.iter().map(|&exponent| power_of_two(-exponent)).collect();
    let (of_a, of_b) = factors.split_at(system.shape().1);
    let (a, b) =
        (Scaled { source: system.a, factors: of_a }, Scaled { source: system.b, factors: of_b });
    let mut triangle = reduce(&System { a: &a, b: &b, ..*system }, reduction)?;
    triangle.exponents.iter_mut().zip(raised).for_each(|(exponent, more)| *exponent += more);
    Ok(Some(triangle))
}

/// One reduction, with column `j` multiplied by `factors[j]`. It gives up early with
/// [`Error::NotFinite`], without a position, once `R` is not finite. It may list, in order,
/// columns that are out of range only because they are zero or hold NaN.
fn pass<T: Scalar>(
    system: &System<'_, T>,
    reduction: Reduction,
    factors: &[f64],
) -> Result<(Triangle<T>, Vec<usize>)> {
    let found = match reduction {
        Reduction::Gram | Reduction::GramToRefine => {
            gram::reduce(system, factors, reduction == Reduction::GramToRefine)?
        }
        Reduction::Projection if factors.is_empty() => projection::reduce(system)?,
        _ => None,
    };
    if let Some(found) = found {
        return Ok(found);
    }
    let ((m, n, k), split) = (system.shape(), system.split());
    let leaf = |rows: std::ops::Range<usize>| {
        // A dense first block spares the work on the zeros of an empty triangle.
        let first = rows.len().min(split.tile_rows.max(2 * n));
        // Rows of zeros change nothing, and let the kernels work on whole vectors.
        let padded = if first > n { first.next_multiple_of(Tile::<T>::LINE / 2) } else { first };
        let mut tile = Tile::new(padded, n + k)?;
        system.fill(rows.start, tile.top_mut(first), factors)?;
        let mut triangle = Triangle::of_block(tile.view_mut(), n)?;
        let mut split = split;
        if n >= BROAD {
            split.tile_rows = first.max(1);
        }
        for (start, height) in split.tiles(rows.start + first..rows.end) {
            system.fill(start, tile.top_mut(height), factors)?;
            triangle.absorb(tile.top_mut(height))?;
            interrupt::poll()?;
        }
        if rows.len() < m && !(0..n).all(|j| triangle.square(j).is_finite()) {
            return Err(gram::NOT_FINITE);
        }
        Ok(triangle)
    };
    let work = split.reading_work() + product_work::<T>(m, n, n + 2 * k);
    Ok((split.reduce(work, leaf, Triangle::merge)?, Vec::new()))
}
