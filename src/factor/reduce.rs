//! Reduces the rows of a system to their triangle. The general method is TSQR (tall-skinny QR):
//! each leaf of rows is factored by Householder reflectors, and the R factors are merged as a tree.
//!
//! The rows are first reduced without scaling, which reads them once. Only if the result shows a
//! column outside the safe range are the columns measured, and then scaled and reduced again.

use super::dense::product_work;
use super::triangle::{SAFE_SQUARES, Triangle};
use super::{gram, projection};
use crate::design::{Scaled, System};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::kernel::Tile;
use crate::matrix::ColumnsMut;
use crate::scalar::{Scalar, power_of_two, scaling_exponent};

/// From this many columns no tile fits the L2 cache, so tiles are made taller, which spreads the
/// fixed cost of each block of reflectors.
const MIN_COLUMNS_FOR_TALL_TILES: usize = 192;

/// The method that is tried first to reduce the rows. If it declines, Householder TSQR is used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reduction {
    /// The Cholesky factorisation of the Gram matrix `Aᴴ A`, if that is shown to lose no accuracy.
    Gram,
    /// The Cholesky factorisation of the Gram matrix, for solutions that will be refined if they
    /// need it. It accepts more matrices than [`Reduction::Gram`].
    GramToRefine,
    /// Products with the thin Q of `A`, which suit many right-hand sides.
    Projection,
    /// TSQR by Householder reflectors.
    Householder,
}

/// Computes the triangle of `system`. NaN or inf in `A` is an error; in `B` it spoils only its own
/// column.
pub fn reduce<T: Scalar>(system: &System<'_, T>, reduction: Reduction) -> Result<Triangle<T>> {
    let (_, n, k) = system.shape();
    let is_safe = |triangle: &Triangle<T>, j| SAFE_SQUARES.contains(&triangle.squared_norm(j));
    let (unscaled, zero_or_nan) = match reduce_once(system, reduction, &[]) {
        Ok((triangle, zero_or_nan)) => (Some(triangle), zero_or_nan),
        Err(Error::NotFinite { .. }) => (None, Vec::new()),
        Err(other) => return Err(other),
    };
    let mut triangle = match unscaled {
        Some(triangle)
            if (0..n + k)
                .all(|j| is_safe(&triangle, j) || zero_or_nan.binary_search(&j).is_ok()) =>
        {
            triangle
        }
        _ => {
            if let Some(triangle) = reduce_with_small_columns_scaled_up(system, reduction)? {
                return Ok(triangle);
            }
            let magnitudes = system.magnitudes()?;
            let needs_no_scaling = |triangle: &Triangle<T>| {
                (0..n + k).all(|j| {
                    is_safe(triangle, j)
                        || magnitudes[j].largest == 0.0
                        || magnitudes[j].not_finite.is_some()
                })
            };
            let mut triangle = match unscaled.filter(needs_no_scaling) {
                Some(triangle) => triangle,
                None => {
                    let exponents: Vec<_> =
                        magnitudes.iter().map(|column| scaling_exponent(column.largest)).collect();
                    let factors: Vec<_> =
                        exponents.iter().map(|&exponent| power_of_two(-exponent)).collect();
                    let (scaled, _) = reduce_once(system, reduction, &factors)?;
                    Triangle { exponents, ..scaled }
                }
            };
            for j in (n..n + k).filter(|&j| magnitudes[j].not_finite.is_some()) {
                triangle.data.col_mut(j).fill(T::from_parts(f64::NAN, f64::NAN));
                triangle.rss[j - n] = f64::NAN;
            }
            triangle
        }
    };
    triangle.exponents.iter_mut().for_each(|exponent| *exponent += system.weight_exponent());
    Ok(triangle)
}

/// Reduces the system with its small columns scaled up before they are weighted, since a tiny entry
/// times a tiny weight would underflow before the weighted column could be scaled. Returns `None`
/// unless there are both small columns and weights far apart in size.
fn reduce_with_small_columns_scaled_up<T: Scalar>(
    system: &System<'_, T>,
    reduction: Reduction,
) -> Result<Option<Triangle<T>>> {
    /// Only a column whose largest entry has a binary exponent below this is scaled up. A scaled
    /// column is above it, which ends the recursion.
    const SMALL_COLUMN_EXPONENT: i32 = -64;
    /// If the weights are within this ratio of each other, even an entry of 1e-300 keeps its
    /// digits.
    const SAFE_WEIGHT_RATIO: f64 = 1e12;
    if system.weights.is_none_or(|weights| weights.spread < SAFE_WEIGHT_RATIO) {
        return Ok(None);
    }
    let magnitudes = System { weights: None, ..*system }.magnitudes()?;
    let exponents: Vec<i32> = magnitudes
        .iter()
        .map(|column| scaling_exponent(column.largest))
        .map(|e| if e < SMALL_COLUMN_EXPONENT { e } else { 0 })
        .collect();
    if exponents.iter().all(|&exponent| exponent == 0) {
        return Ok(None);
    }
    let factors: Vec<f64> = exponents.iter().map(|&exponent| power_of_two(-exponent)).collect();
    let (_, n, _) = system.shape();
    let a = Scaled { source: system.a, factors: &factors[..n] };
    let b = Scaled { source: system.b, factors: &factors[n..] };
    let mut triangle = reduce(&System { a: &a, b: &b, ..*system }, reduction)?;
    triangle.exponents.iter_mut().zip(exponents).for_each(|(exponent, more)| *exponent += more);
    Ok(Some(triangle))
}

/// Reduces the rows once, with column `j` multiplied by `factors[j]` if there are any factors. It
/// gives up early with [`Error::NotFinite`], without a position, once `R` is not finite.
///
/// With the triangle comes a sorted list of columns that are out of the safe range only because
/// they are zero or hold NaN. The list need not be complete.
fn reduce_once<T: Scalar>(
    system: &System<'_, T>,
    reduction: Reduction,
    factors: &[f64],
) -> Result<(Triangle<T>, Vec<usize>)> {
    let outcome = match reduction {
        Reduction::Gram | Reduction::GramToRefine => {
            gram::reduce(system, factors, reduction == Reduction::GramToRefine)?
        }
        Reduction::Projection if factors.is_empty() => projection::reduce(system)?,
        _ => None,
    };
    if let Some(outcome) = outcome {
        return Ok(outcome);
    }
    let (m, n, k) = system.shape();
    let split = system.split();
    let leaf = |rows: std::ops::Range<usize>| {
        // A dense first block spares the work on the zeros of an empty triangle.
        let first_height = rows.len().min(split.tile_rows.max(2 * n));
        // Rows of zeros change nothing, and let the kernels work on whole vectors.
        let padded = if first_height > n {
            first_height.next_multiple_of(Tile::<T>::LINE / 2)
        } else {
            first_height
        };
        let mut tile = Tile::new(padded, n + k)?;
        system.fill_in_parallel(rows.start, tile.top_mut(first_height), factors)?;
        let mut triangle = Triangle::of_block(tile.view_mut(), n)?;
        let mut split = split;
        if n >= MIN_COLUMNS_FOR_TALL_TILES {
            split.tile_rows = first_height.max(1);
        }
        for (start, height) in split.tiles(rows.start + first_height..rows.end) {
            system.fill_in_parallel(start, tile.top_mut(height), factors)?;
            triangle.absorb(tile.top_mut(height))?;
            interrupt::poll()?;
        }
        if rows.len() < m && !(0..n).all(|j| triangle.squared_norm(j).is_finite()) {
            return Err(gram::NOT_FINITE);
        }
        Ok(triangle)
    };
    let work = split.reading_work() + product_work::<T>(m, n, n + 2 * k);
    Ok((split.reduce(work, leaf, Triangle::merge)?, Vec::new()))
}
