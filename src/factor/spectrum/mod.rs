//! Singular values without vectors. The matrix is reduced to a bidiagonal, whose values are then
//! found by dqds or by a search on Sturm counts.
//!
//! A matrix that stays in cache is reduced in one stage. A larger one goes to a band first, by
//! matrix products that threads can share. The error is a small multiple of `eps` times the largest
//! value. Only the reduction loses the relative accuracy of the small values, and even it keeps
//! that accuracy if the columns fall in size, down to 1e-135 of the largest.

mod band;
mod bidiagonal;
mod dqds;
mod search;
#[cfg(test)]
mod tests;

pub(super) use bidiagonal::solve as of_bidiagonal;

use super::householder::{Qr, triangularize};
use super::triangle::Triangle;
use crate::error::Result;
use crate::kernel::{BAND, Bidiagonalizer, Reflectors, Tile, squared_norm};
use crate::matrix::{Columns, ColumnsMut, View, ViewMut, copy_into, split_columns, zeroed, zeros};
use crate::scalar::Scalar;

/// Up to this many bytes one stage is faster than two, as measured on two AVX2 cores.
const MAX_ONE_STAGE_BYTES: usize = 1_600_000;
/// From this many rows for each column, a QR factorisation first saves more than it costs. The
/// counts of operations cross at 5/3.
const QR_FIRST_ASPECT_RATIO: usize = 2;

/// Returns the singular values of `factor * matrix`, in descending order. The largest entry of that
/// product must be near 1, unless all are zero.
#[inline]
pub fn values<T: Scalar>(matrix: View<'_, T>, factor: f64) -> Result<Vec<f64>> {
    let m = matrix.nrows().max(matrix.ncols());
    let n = matrix.nrows().min(matrix.ncols());
    if n == 0 {
        return Ok(Vec::new());
    }
    if m >= QR_FIRST_ASPECT_RATIO * n {
        let mut tile = Tile::new(m, n)?;
        copy_scaled_tall(tile.view_mut(), matrix, factor);
        triangularize(tile.view_mut(), n)?;
        let mut triangle = tile.top_mut(n);
        triangle.fill_lower_triangle(T::ZERO, 1);
        return values(triangle.all(), 1.0);
    }
    let reduce = if m * n * size_of::<T>() <= MAX_ONE_STAGE_BYTES { one_stage } else { two_stages };
    values_by(reduce, matrix, factor)
}

/// A function that takes a matrix and a factor, and reduces their product to a bidiagonal with the
/// same singular values. It writes the magnitudes of the diagonal and of the superdiagonal.
type BidiagonalReduction<T> = fn(View<'_, T>, f64, &mut [f64], &mut [f64]) -> Result<()>;

/// Returns the singular values of `factor * matrix`, using the given reduction to a bidiagonal.
#[inline]
fn values_by<T: Scalar>(
    reduce: BidiagonalReduction<T>,
    matrix: View<'_, T>,
    factor: f64,
) -> Result<Vec<f64>> {
    let n = matrix.nrows().min(matrix.ncols());
    let mut values = zeroed(n, 2)?;
    let (diagonal, above) = values.split_at_mut(n);
    reduce(matrix, factor, diagonal, above)?;
    bidiagonal::solve(diagonal, above)?;
    values.truncate(n);
    Ok(values)
}

/// Reduces `factor * matrix` directly to a bidiagonal (Golub and Kahan).
fn one_stage<T: Scalar>(
    matrix: View<'_, T>,
    factor: f64,
    diagonal: &mut [f64],
    above: &mut [f64],
) -> Result<()> {
    let mut work = Bidiagonalizer::new(matrix.nrows().max(matrix.ncols()), diagonal.len())?;
    copy_scaled_tall(work.matrix_mut(), matrix, factor);
    work.reduce(diagonal, above)
}

/// Reduces `factor * matrix` to a band, and then the band to a bidiagonal.
fn two_stages<T: Scalar>(
    matrix: View<'_, T>,
    factor: f64,
    diagonal: &mut [f64],
    above: &mut [f64],
) -> Result<()> {
    let mut work = Tile::new(matrix.nrows().max(matrix.ncols()), diagonal.len())?;
    copy_scaled_tall(work.view_mut(), matrix, factor);
    band::reduce(work.view_mut(), None)?.reduce(diagonal, above)
}

/// The factorisation `A = Q B Pᴴ`, where `Q` and `P` are unitary and `B` is an upper band.
pub struct Banded<T> {
    /// The band `B` in the place of `R`, beside `Qᴴ` times the right-hand sides.
    pub triangle: Triangle<T>,
    /// The factor `P` without its first [`BAND`] rows and columns, which are those of the identity.
    pub p: Qr<T>,
    /// The singular values of `A`, in descending order.
    pub values: Vec<f64>,
}

/// Reduces `A`, the first `n` columns of `block`, to a band. The other columns are right-hand
/// sides. `A` must have more than [`BAND`] columns, must not be wide, and must have a norm within
/// 1e±40. The block is overwritten.
pub fn banded<T: Scalar>(block: ViewMut<'_, T>, n: usize) -> Result<Banded<T>> {
    let (a, mut sides) = split_columns(block, n);
    let mut right =
        Reflectors { vectors: Tile::new(n - BAND, n - BAND)?, taus: vec![0.0; n - BAND] };
    let mut band =
        band::reduce(a, Some(band::SolveOutputs { sides: sides.all_mut(), right: &mut right }))?;
    let mut data = zeros(n, n + sides.ncols())?;
    for j in 0..n {
        for i in j.saturating_sub(BAND)..=j {
            data[(i, j)] = *band.entry_mut(i, j);
        }
    }
    copy_into(data.columns_range_mut(n..), sides.rows(0, n));
    let rss = (0..sides.ncols()).map(|j| squared_norm(&sides.col(j)[n..])).collect();
    let mut values = vec![0.0; n];
    let mut above = vec![0.0; n];
    band.reduce(&mut values, &mut above)?;
    bidiagonal::solve(&mut values, &above)?;
    Ok(Banded {
        triangle: Triangle::new(data, rss),
        p: Qr::of_reflectors(right.vectors, &right.taus)?,
        values,
    })
}

/// Copies `factor * source` to `target`, transposed if `source` is wide.
#[inline]
fn copy_scaled_tall<T: Scalar>(mut target: ViewMut<'_, T>, source: View<'_, T>, factor: f64) {
    let wide = source.nrows() < source.ncols();
    for j in 0..source.ncols() {
        let entries = source.col(j).iter().map(|entry| entry.scale(factor));
        if wide {
            entries.enumerate().for_each(|(i, entry)| target[(j, i)] = entry);
        } else {
            target.col_mut(j).iter_mut().zip(entries).for_each(|(out, entry)| *out = entry);
        }
    }
}
