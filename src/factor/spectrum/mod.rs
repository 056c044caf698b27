//! Singular values without vectors: a reduction to a bidiagonal, and then its values.
//!
//! A matrix that stays in cache is reduced in one stage. A larger one goes to a band first, by
//! matrix products that threads can share. The error is a small multiple of `eps` times the largest
//! value. Only the reduction loses the relative accuracy of the small ones, and it keeps that
//! too for columns of falling size, down to 1e-135 of the largest.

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
const ONE_STAGE_BYTES: usize = 1_600_000;
/// From this many rows for each column, a QR factorisation first saves more than it costs. The
/// counts of operations cross at 5/3.
const TALL: usize = 2;

/// The singular values of `factor * matrix`, in descending order. Its largest entry must be near 1,
/// unless all are zero.
#[inline]
pub fn values<T: Scalar>(matrix: View<'_, T>, factor: f64) -> Result<Vec<f64>> {
    let (m, n) = (matrix.nrows().max(matrix.ncols()), matrix.nrows().min(matrix.ncols()));
    if n == 0 {
        return Ok(Vec::new());
    }
    if m >= TALL * n {
        let mut tile = Tile::new(m, n)?;
        fill(tile.view_mut(), matrix, factor);
        triangularize(tile.view_mut(), n)?;
        let mut triangle = tile.top_mut(n);
        triangle.fill_lower_triangle(T::ZERO, 1);
        return values(triangle.all(), 1.0);
    }
    let reduce = if m * n * size_of::<T>() <= ONE_STAGE_BYTES { one_stage } else { two_stages };
    values_by(reduce, matrix, factor)
}

/// Writes the diagonal, and the entries above it, of a bidiagonal with the values of a matrix
/// times a factor.
type Reduction<T> = fn(View<'_, T>, f64, &mut [f64], &mut [f64]) -> Result<()>;

#[inline]
fn values_by<T: Scalar>(
    reduce: Reduction<T>,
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

fn one_stage<T: Scalar>(
    matrix: View<'_, T>,
    factor: f64,
    diagonal: &mut [f64],
    above: &mut [f64],
) -> Result<()> {
    let mut work = Bidiagonalizer::new(matrix.nrows().max(matrix.ncols()), diagonal.len())?;
    fill(work.matrix_mut(), matrix, factor);
    work.reduce(diagonal, above)
}

fn two_stages<T: Scalar>(
    matrix: View<'_, T>,
    factor: f64,
    diagonal: &mut [f64],
    above: &mut [f64],
) -> Result<()> {
    let mut work = Tile::new(matrix.nrows().max(matrix.ncols()), diagonal.len())?;
    fill(work.view_mut(), matrix, factor);
    band::reduce(work.view_mut(), None)?.reduce(diagonal, above)
}

/// `A = Q B Pᴴ`, where `B` is an upper band.
pub struct Banded<T> {
    /// `B` beside `Qᴴ` times the right-hand sides.
    pub triangle: Triangle<T>,
    /// It leaves the first [`BAND`] rows alone.
    pub p: Qr<T>,
    pub values: Vec<f64>,
}

/// Of `[A | B]`, where `A` has `n` columns, more than [`BAND`], is not wide, and has a norm near 1
/// to within 1e±40. The block is destroyed.
pub fn banded<T: Scalar>(block: ViewMut<'_, T>, n: usize) -> Result<Banded<T>> {
    let (a, mut sides) = split_columns(block, n);
    let mut right =
        Reflectors { vectors: Tile::new(n - BAND, n - BAND)?, taus: vec![0.0; n - BAND] };
    let mut band = band::reduce(a, Some(band::Kept { sides: sides.all_mut(), right: &mut right }))?;
    let mut data = zeros(n, n + sides.ncols())?;
    (0..n).for_each(|j| {
        (j.saturating_sub(BAND)..=j).for_each(|i| data[(i, j)] = *band.entry_mut(i, j))
    });
    copy_into(data.columns_range_mut(n..), sides.rows(0, n));
    let rest = (0..sides.ncols()).map(|j| squared_norm(&sides.col(j)[n..])).collect();
    let (mut values, mut above) = (vec![0.0; n], vec![0.0; n]);
    band.reduce(&mut values, &mut above)?;
    bidiagonal::solve(&mut values, &above)?;
    Ok(Banded {
        triangle: Triangle::new(data, rest),
        p: Qr::of_reflectors(right.vectors, &right.taus)?,
        values,
    })
}

/// Copies `factor * source`, transposed if it is wide.
#[inline]
fn fill<T: Scalar>(mut target: ViewMut<'_, T>, source: View<'_, T>, factor: f64) {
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
