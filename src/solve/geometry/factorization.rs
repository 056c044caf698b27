//! A matrix factored once, for many solves and projections.

use std::sync::OnceLock;

use crate::design::{Rows, Strided, System};
use crate::error::Result;
use crate::factor::dense::{
    inner, product, product_work, solve_upper, solve_upper_from_right, subtract,
};
use crate::factor::householder::Qr;
use crate::factor::svd::{SingularVectors, svd};
use crate::factor::triangle::{SAFE_SQUARES, Triangle};
use crate::kernel::{Tile, scale_columns, squared_norm};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, adjoint_of, check_room, copy_into, copy_of, row_blocks, zeroed,
    zeros,
};
use crate::parallel;
use crate::rank::cutoff::{Spectrum, Threshold};
use crate::scalar::{EPS, Scalar, power_of_two, scaling_exponent};
use crate::solve::dense::triangle::invert_unscaled;
use crate::solve::finish::Inverted;
use crate::solve::geometry::range::{
    ORTHONORMAL_LIMIT, Orthogonalized, second_factor, triangle_of,
};
use crate::solve::inverse::Inverse;
use crate::solve::{Options, Solution};

/// The rank-revealing factors of a matrix that is held elsewhere. The rank follows the [rule of the
/// NumPy-compatible functions](crate::rank::cutoff).
pub struct RankRevealingFactors<T: Scalar> {
    triangle: Triangle<T>,
    inverse: Inverse<'static, T>,
    threshold: Threshold,
    /// The numerical rank. It exceeds the rank of `inverse` only if a negative cut-off keeps
    /// singular values that are exactly zero.
    pub rank: usize,
    pub singular_values: Vec<f64>,
}

/// An orthonormal basis of the range of `A`, from the factorisation `A F = Q R₂` that
/// [`range`](super::range) describes.
struct RangeBasis<T> {
    q: Matrix<T>,
    /// The factor `R₂`, or `None` if it is the identity.
    second: Option<Matrix<T>>,
}

/// Returns the left singular vectors that span the range of `a`, in descending order of their
/// singular values.
pub fn orth<T: Scalar>(a: Strided<'_>, threshold: Threshold) -> Result<Matrix<T>> {
    /// From this many rows for each column, it is faster to go through the triangle than to take
    /// the SVD of `a` directly.
    const TRIANGLE_FIRST_ASPECT_RATIO: usize = 8;
    /// Up to this order the cut-off is within the rounding error of an SVD with vectors, so the
    /// rank must come from the triangle.
    const SMALL_SVD_ORDER: usize = 16;
    let (m, n) = a.shape();
    if m / TRIANGLE_FIRST_ASPECT_RATIO < n && m.min(n) > SMALL_SVD_ORDER {
        let whole: Matrix<T> = a.to_matrix()?;
        if SAFE_SQUARES.contains(&squared_norm(whole.as_slice())) {
            let decomposition = svd(whole.all(), SingularVectors::Left)?;
            let spectrum = Spectrum { values: decomposition.values, exponent: 0 };
            // Below rounding level, only the triangle's values have any digits.
            let rank = spectrum.count(threshold);
            let is_cutoff_above_rounding =
                threshold.level(&spectrum.values, 0) >= m.max(n) as f64 * EPS * spectrum.values[0];
            if is_cutoff_above_rounding
                && (rank == m.min(n) || spectrum.rescaling::<T>(&a, threshold)?.is_none())
            {
                return if rank == m.min(n) {
                    Ok(decomposition.u)
                } else {
                    copy_of(decomposition.u.columns(0, rank))
                };
            }
        }
    }
    RankRevealingFactors::new(a, threshold)?.left_singular_vectors(a)
}

impl<T: Scalar> RankRevealingFactors<T> {
    pub fn new(a: Strided<'_>, threshold: Threshold) -> Result<Self> {
        let triangle = triangle_of(&a)?;
        let spectrum = Spectrum::of(&triangle)?;
        let ((inverse, _), _) = invert_unscaled(&triangle, &spectrum, &a, threshold)?;
        let inverse = inverse.into_owned()?;
        let rank = inverse.rank.max(spectrum.count(threshold));
        Ok(Self { triangle, inverse, threshold, rank, singular_values: spectrum.into_values() })
    }

    fn orthogonalized<'a>(&'a self, a: &'a Strided<'a>) -> Orthogonalized<'a, T> {
        Orthogonalized { a, triangle: &self.triangle, inverse: &self.inverse }
    }

    /// Computes an orthonormal basis of the range of `a`, which is the matrix that was factored.
    fn basis(&self, a: Strided<'_>) -> Result<RangeBasis<T>> {
        /// One task takes this many rows, which stay in cache during their triangular solve.
        const BASIS_TASK_ROWS: usize = 384;
        let mut q = self.orthogonalized(&a).to_matrix()?;
        let (m, rank) = q.shape();
        if rank == self.rank {
            if rank == 0 || self.inverse.extremes.cond() <= ORTHONORMAL_LIMIT {
                return Ok(RangeBasis { q, second: None });
            }
            if let Some(second) = second_factor(&Strided::from(q.all()))? {
                parallel::for_each(
                    row_blocks(q.all_mut(), BASIS_TASK_ROWS),
                    product_work::<T>(m, rank, rank),
                    |(_, rows)| {
                        solve_upper_from_right(second.all(), rows);
                        Ok(())
                    },
                )?;
                return Ok(RangeBasis { q, second: Some(second) });
            }
        }
        // Some columns are only noise, or are missing. Householder QR gives an orthonormal set
        // anyway.
        let qr = Qr::new(Tile::copy_of(q.all())?)?;
        let mut second = qr.r()?;
        second.set_diagonal(
            &second.map_diagonal(|pivot| if pivot.norm1() > EPS { pivot } else { T::ONE }),
        );
        Ok(RangeBasis { q: qr.q_columns(0..self.rank)?, second: Some(second) })
    }

    /// Rotates the basis `Q` of the range into the left singular vectors of `a`, by the SVD of
    /// `Qᴴ A`.
    fn left_singular_vectors(&self, a: Strided<'_>) -> Result<Matrix<T>> {
        let q = self.basis(a)?.q;
        let mut scaled: Matrix<T> = a.to_matrix()?;
        let exponent =
            (0..scaled.ncols()).filter_map(|j| self.triangle.size_exponent(j)).max().unwrap_or(0);
        scale_columns(scaled.all_mut(), |_| power_of_two(-exponent.clamp(-1022, 1022)));
        let rotation = svd(inner(q.all(), scaled.all())?.all(), SingularVectors::Left)?.u;
        drop(scaled);
        product(q.all(), rotation.all())
    }

    /// Returns an orthonormal basis of the null space.
    pub fn null_space(&self) -> Result<Matrix<T>> {
        let n = self.triangle.unknowns();
        check_room::<T>(n, n - self.rank)?;
        match &self.inverse.dependencies {
            Some(dependencies) => {
                Ok(dependencies.null_space()?.remove_columns(0, self.rank - self.inverse.rank))
            }
            None => zeros(n, 0),
        }
    }
}

/// The [`RankRevealingFactors`] of a matrix together with a copy of the matrix, which iterative refinement
/// needs. The orthonormal basis `Q` of the range is built when it is first used.
pub struct Factorization<T: Scalar> {
    a: Matrix<T>,
    pub factors: RankRevealingFactors<T>,
    basis: OnceLock<RangeBasis<T>>,
}

impl<T: Scalar> Factorization<T> {
    pub fn new(a: Strided<'_>, threshold: Threshold) -> Result<Self> {
        let a: Matrix<T> = a.to_matrix()?;
        Ok(Self {
            factors: RankRevealingFactors::new(a.all().into(), threshold)?,
            a,
            basis: OnceLock::new(),
        })
    }

    pub fn shape(&self) -> (usize, usize) {
        self.a.shape()
    }

    /// Returns the basis of the range, and builds it on first use.
    fn basis(&self) -> Result<&RangeBasis<T>> {
        parallel::once(&self.basis, || self.factors.basis(self.a.all().into()))
    }

    /// Returns a copy of the orthonormal basis `Q` of the range.
    pub fn range_basis(&self) -> Result<Matrix<T>> {
        copy_of(self.basis()?.q.all())
    }

    /// Returns `b` with column `j` divided by `2^exponents[j]`, which brings its largest entry near
    /// 1, and those exponents. NaN or inf in `b` is an error.
    fn scaled(&self, b: Strided<'_>) -> Result<(Matrix<T>, Vec<i32>)> {
        let mut scaled: Matrix<T> = b.to_matrix()?;
        let sizes: Vec<f64> =
            (0..scaled.ncols()).map(|j| crate::kernel::largest_magnitude(scaled.col(j))).collect();
        if !sizes.iter().all(|size| size.is_finite()) {
            let (rows, _) = b.shape();
            System::<T>::new(&b.part((0, 0), (rows, 0)), &b, None).check_right_hand_side()?;
        }
        let exponents: Vec<i32> = sizes.into_iter().map(scaling_exponent).collect();
        scale_columns(scaled.all_mut(), |j| power_of_two(-exponents[j]));
        Ok((scaled, exponents))
    }

    /// Overwrites `b` with `b - Q Qᴴ b`, and returns the coordinates `Qᴴ b` of the part that was
    /// removed.
    fn remove_range(&self, b: &mut Matrix<T>) -> Result<Matrix<T>> {
        let q = self.basis()?.q.all();
        let coordinates = inner(q, b.all())?;
        subtract(b.all_mut(), q, coordinates.all())?;
        Ok(coordinates)
    }

    /// Returns `Q Qᴴ y`, the orthogonal projection of `y` on the range.
    pub fn project(&self, y: Strided<'_>) -> Result<Matrix<T>> {
        let q = self.basis()?.q.all();
        let (y, exponents) = self.scaled(y)?;
        let mut projection = product(q, inner(q, y.all())?.all())?;
        scale_columns(projection.all_mut(), |j| power_of_two(exponents[j]));
        Ok(projection)
    }

    /// Returns the residual `y - Q Qᴴ y`. It is projected twice, which makes it orthogonal to the
    /// range even when it is tiny beside `y`.
    pub fn residual(&self, y: Strided<'_>) -> Result<Matrix<T>> {
        let (mut residual, exponents) = self.scaled(y)?;
        self.remove_range(&mut residual)?;
        self.remove_range(&mut residual)?;
        scale_columns(residual.all_mut(), |j| power_of_two(exponents[j]));
        Ok(residual)
    }

    /// Returns the leverages, which are the diagonal of the projection matrix `Q Qᴴ`.
    pub fn leverage(&self) -> Result<Vec<f64>> {
        let q = &self.basis()?.q;
        let mut leverage = zeroed::<f64>(q.nrows(), 1)?;
        for j in 0..q.ncols() {
            leverage
                .iter_mut()
                .zip(q.col(j))
                .for_each(|(sum, entry)| *sum = (*sum + entry.modulus_squared()).min(1.0));
        }
        Ok(leverage)
    }

    /// Returns the projection matrix `Q Qᴴ`, also called the hat matrix.
    pub fn projection_matrix(&self) -> Result<Matrix<T>> {
        check_room::<T>(self.a.nrows(), self.a.nrows())?;
        let q = self.basis()?.q.all();
        product(q, adjoint_of(q)?.all())
    }

    /// Returns the transpose of the pseudo-inverse.
    pub fn pinv_transposed(&self) -> Result<Matrix<T>> {
        let mut result = zeros(self.a.nrows(), self.a.ncols())?;
        self.factors.orthogonalized(&self.a.all().into()).pinv_transposed(result.all_mut())?;
        Ok(result)
    }

    /// Returns the minimum-norm least-squares solutions at the factorisation's rank, refined as in
    /// [`crate::solve::solve`].
    pub fn solve(&self, b: Strided<'_>, single: bool) -> Result<Solution<T>> {
        let RankRevealingFactors { triangle, inverse, threshold, .. } = &self.factors;
        let (mut residual, exponents) = self.scaled(b)?;
        let mut rotated = self
            .remove_range(&mut residual)?
            .remove_rows(inverse.rank, self.factors.rank - inverse.rank);
        if let Some(second) = &self.basis()?.second {
            solve_upper(second.all(), rotated.all_mut())?;
        }
        let y = inverse.expand(rotated)?;

        // Refinement needs the triangle that reducing `[A | b]` would have given, at this rank.
        let (n, k) = y.shape();
        let mut data = zeros(triangle.data.nrows(), n + k)?;
        copy_into(data.columns_mut(0, n), triangle.r());
        copy_into(data.columns_mut(n, k), product(triangle.r(), y.all())?.all());
        let exponents = (0..n).map(|j| triangle.exponent(j)).chain(exponents).collect();
        let mut triangle = triangle.with_data(data).with_exponents(exponents);
        triangle.rss = (0..k).map(|j| squared_norm(residual.col(j))).collect();

        let a = Strided::from(self.a.all());
        let system = System::new(&a, &b, None);
        Inverted::new(&triangle, Some(&system), inverse)
            .finish(y, &Options::new(*threshold, single))
    }
}
