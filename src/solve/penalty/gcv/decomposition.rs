//! The generalised SVD of the triangles of a matrix `A` and a penalty operator `D`.

use crate::error::Result;
use crate::factor::dense::{inner, product, subtract};
use crate::factor::svd::{SingularVectors, svd};
use crate::factor::triangle::Triangle;
use crate::kernel::scale_rows;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, copy_into, copy_of, zeros};
use crate::scalar::{NOISE_FLOOR, Scalar, norm, sum_of_squares};
use crate::solve::Options;
use crate::solve::dense::triangle::invert_on_unit_columns;

/// The factors by which the data and the penalty scale one direction. Their squares add up to 1.
#[derive(Clone, Copy)]
pub(super) struct GeneralisedPair {
    pub cosine: f64,
    pub sine: f64,
}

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
    /// Decomposes `data`, which is the triangle of this many `rows`, and `operator`, which has as many
    /// targets, all zero. There is no decomposition if either matrix is zero.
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
        let exponents = (0..n + k).map(|j| operator.exponent(j) + balance).collect();
        let mut operator = operator.with_exponents(exponents);
        data.graded = None;
        let whole = data.with_targets(&[])?.merge(operator.with_targets(&[])?)?;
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
        let mut outside = padded(data.z(), height)?;
        let coordinates = inner(parts.u.all(), outside.all())?;
        subtract(outside.all_mut(), parts.u.all(), coordinates.all())?;
        let least_rss = (0..k).map(|j| data.rss[j] + sum_of_squares(outside.col(j))).collect();
        let pair =
            |(i, &cosine): (usize, &f64)| GeneralisedPair { cosine, sine: norm(of_penalty.col(i)) };
        let mut decomposition = Self {
            data,
            operator,
            balance,
            rows,
            pairs: parts.values.iter().enumerate().map(pair).collect(),
            sine_noise: NOISE_FLOOR.max(inverse.rounding() * inverse.extremes.cond()).min(1e-8),
            coordinates,
            least_rss,
            directions: if has_directions { Some(inverse.expand(parts.v)?) } else { None },
        };
        decomposition.separate_cosines_near_one(of_penalty.all())?;
        Ok(Some(decomposition))
    }

    /// Where `c` is near 1, only an SVD of the penalty's part tells the directions apart (Van Loan).
    /// `of_penalty` has the images of the directions under `D`.
    fn separate_cosines_near_one(&mut self, of_penalty: View<'_, T>) -> Result<()> {
        let Self { pairs, coordinates, directions, .. } = self;
        let count = pairs.iter().take(self.rows).take_while(|pair| pair.cosine > pair.sine).count();
        if count == 0 {
            return Ok(());
        }
        let parts = svd(padded(of_penalty.columns(0, count), count)?.all(), SingularVectors::Both)?;
        let mut scaled = copy_of(coordinates.rows(0, count))?;
        scale_rows(
            scaled.all_mut(),
            &Vec::from_iter(pairs[..count].iter().map(|pair| pair.cosine)),
        );
        let mut rotated = inner(parts.v.all(), scaled.all())?;
        for (pair, &sine) in pairs.iter_mut().zip(&parts.values) {
            *pair = GeneralisedPair { cosine: (1.0 - sine * sine).sqrt(), sine };
        }
        scale_rows(
            rotated.all_mut(),
            &Vec::from_iter(pairs[..count].iter().map(|pair| pair.cosine.recip())),
        );
        copy_into(coordinates.rows_mut(0, count), rotated.all());
        if let Some(directions) = directions {
            let rotated = product(directions.columns(0, count), parts.v.all())?;
            copy_into(directions.columns_mut(0, count), rotated.all());
        }
        Ok(())
    }
}

/// A copy of `matrix`, with rows of zeros below it if it has fewer than `least_rows`.
fn padded<T: Scalar>(matrix: View<'_, T>, least_rows: usize) -> Result<Matrix<T>> {
    let mut copy = zeros(matrix.nrows().max(least_rows), matrix.ncols())?;
    copy_into(copy.rows_mut(0, matrix.nrows()), matrix);
    Ok(copy)
}
