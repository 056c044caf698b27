//! The generalised SVD of the triangles of a matrix `A` and a penalty operator `D`.

use crate::error::Result;
use crate::factor::dense::{inner, product, subtract};
use crate::factor::svd::{SingularVectors, svd};
use crate::factor::triangle::Triangle;
use crate::kernel::scale_columns;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, ViewMut, copy_into, zeros};
use crate::scalar::{NOISE_FLOOR, Scalar, norm, sum_of_squares};
use crate::solve::Options;
use crate::solve::dense::triangle::invert_on_unit_columns;

/// The factors by which the data and the penalty scale one direction. Their squares add up to 1.
#[derive(Clone, Copy)]
pub(super) struct GeneralisedPair {
    pub cosine: f64,
    pub sine: f64,
}

/// The directions that diagonalise `Aᴴ A` and `Dᴴ D` together, and the targets' coordinates along them.
/// Everything here is in the stored scale of the two triangles, whose columns have the same exponents.
pub struct GeneralisedSvd<T> {
    pub(super) data: Triangle<T>,
    /// The triangle of `D` times `2^balance`, which is as large as the data.
    pub(super) operator: Triangle<T>,
    pub(super) balance: i32,
    /// The number of observations.
    pub(super) rows: usize,
    pub(super) pairs: Vec<GeneralisedPair>,
    /// A sine up to this is zero but for rounding.
    pub(super) sine_noise: f64,
    /// The coordinates of each target along the images under `A` of the directions.
    pub(super) coordinates: Matrix<T>,
    /// The squared norm of what those coordinates leave of each target.
    pub(super) least_rss: Vec<f64>,
    /// The directions, if they were wanted and span all the unknowns.
    pub(super) directions: Option<Matrix<T>>,
}

impl<T: Scalar> GeneralisedSvd<T> {
    /// Decomposes `data`, which is the triangle of this many `rows`, and `operator`, which has no
    /// targets. There is no decomposition if either matrix is zero.
    pub fn new(
        mut data: Triangle<T>,
        operator: Triangle<T>,
        rows: usize,
        wants_directions: bool,
        options: &Options,
    ) -> Result<Option<Self>> {
        let n = data.unknowns();
        let k = data.targets();
        let size = |triangle: &Triangle<T>| (0..n).filter_map(|j| triangle.size_exponent(j)).max();
        let Some(balance) = size(&data).zip(size(&operator)).map(|(a, d)| a - d) else {
            return Ok(None);
        };
        let exponents = (0..n).map(|j| operator.exponent(j) + balance).collect();
        let mut operator = operator.with_exponents(exponents);
        data.graded = None;
        // With `F` from the inverse of the stacked triangles, `A F` and `D F` are the two parts of a matrix
        // with orthonormal columns. The SVD of the first part gives the directions and their cosines.
        let whole = data.with_targets(&[])?.merge(operator.clone())?;
        let (inverse, _) = invert_on_unit_columns(&whole, options)?;
        let [of_data, of_penalty] = [&mut data, &mut operator].map(|part| {
            (0..n).for_each(|j| part.rescale(j, whole.exponent(j)));
            inverse.image(part.r())
        });
        let has_directions = wants_directions && inverse.rank == n;
        // Rows of zeros make the SVD give the directions that a wide matrix does not see.
        let height = data.r().nrows().max(if has_directions { n } else { 0 });
        let parts = svd(padded(of_data?.all(), height)?.all(), SingularVectors::Both)?;
        let of_penalty = product(of_penalty?.all(), parts.v.all())?;
        // No weight fits the part of a target that is outside the directions' images.
        let mut least_rss = data.rss.clone();
        if parts.u.ncols() < height {
            let mut outside = padded(data.z(), height)?;
            let inside = inner(parts.u.all(), outside.all())?;
            subtract(outside.all_mut(), parts.u.all(), inside.all())?;
            (0..k).for_each(|j| least_rss[j] += sum_of_squares(outside.col(j)));
        }
        let pair =
            |(i, &cosine): (usize, &f64)| GeneralisedPair { cosine, sine: norm(of_penalty.col(i)) };
        let mut pairs = Vec::from_iter(parts.values.iter().enumerate().map(pair));
        let mut images = parts.u;
        let mut directions = if has_directions { Some(inverse.expand(parts.v)?) } else { None };
        let count = pairs.iter().take(rows).take_while(|pair| pair.cosine > pair.sine).count();
        if count > 0 {
            let rotation = separate_cosines_near_one(
                &mut pairs[..count],
                of_penalty.columns(0, count),
                images.columns_mut(0, count),
            )?;
            if let Some(directions) = &mut directions {
                let rotated = product(directions.columns(0, count), rotation.all())?;
                copy_into(directions.columns_mut(0, count), rotated.all());
            }
        }
        let coordinates = inner(images.rows(0, data.z().nrows()), data.z())?;
        Ok(Some(Self {
            data,
            operator,
            balance,
            rows,
            pairs,
            sine_noise: NOISE_FLOOR.max(inverse.rounding() * inverse.extremes.cond()).min(1e-8),
            coordinates,
            least_rss,
            directions,
        }))
    }
}

/// Where `c` is near 1, only an SVD of the penalty's part tells the directions apart (Van Loan).
/// `of_penalty` has the images of such directions under `D`, and `images` has those under `A` at unit
/// length. This updates `pairs` and `images`, and returns the rotation that the directions must take.
fn separate_cosines_near_one<T: Scalar>(
    pairs: &mut [GeneralisedPair],
    of_penalty: View<'_, T>,
    mut images: ViewMut<'_, T>,
) -> Result<Matrix<T>> {
    let parts = svd(padded(of_penalty, pairs.len())?.all(), SingularVectors::Both)?;
    scale_columns(images.all_mut(), |j| pairs[j].cosine);
    let mut rotated = product(images.all(), parts.v.all())?;
    for (pair, &sine) in pairs.iter_mut().zip(&parts.values) {
        *pair = GeneralisedPair { cosine: (1.0 - sine * sine).sqrt(), sine };
    }
    scale_columns(rotated.all_mut(), |j| pairs[j].cosine.recip());
    copy_into(images, rotated.all());
    Ok(parts.v)
}

/// A copy of `matrix`, with rows of zeros below it if it has fewer than `least_rows`.
fn padded<T: Scalar>(matrix: View<'_, T>, least_rows: usize) -> Result<Matrix<T>> {
    let mut copy = zeros(matrix.nrows().max(least_rows), matrix.ncols())?;
    copy_into(copy.rows_mut(0, matrix.nrows()), matrix);
    Ok(copy)
}
