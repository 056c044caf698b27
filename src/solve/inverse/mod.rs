//! A triangle, factored at a chosen rank so that it can be inverted.
//!
//! Every form provides a matrix `F`, of one column for each unit of rank, such that `A F` has
//! orthonormal columns. So `F Fᴴ` inverts the normal equations, for refinement and for covariances,
//! and `A F` is a basis of the range. All vectors are in the triangle's stored scale. The *judged*
//! columns and units are those in which the [rank was judged](crate::rank::verdict).

mod dependencies;
mod graded;
mod minimum_norm;
mod pivoted;
mod truncated;

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::Arc;

use crate::error::Result;
use crate::factor::dense::{
    DENSE_TASK_ROWS, inner, invert_upper, product, product_work, solve_upper, solve_upper_adjoint,
    solve_upper_from_right,
};
use crate::factor::estimate::{Extremes, rounding_level};
use crate::factor::householder::{Apply, Qr};
use crate::factor::triangle::Triangle;
use crate::kernel::{BAND, scale_columns, scale_rows, subtract_product};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, View, ViewMut, adjoint_of, copy_into, copy_of, identity,
    row_blocks, tabulate, zeros,
};
use crate::parallel;
use crate::scalar::{EPS, Scalar, norm};
use crate::solve::inverse::dependencies::Dependencies;
use crate::solve::inverse::graded::{ByRow, GradedFactor};
use crate::solve::penalty::dual::Dual;

/// The matrix of a triangle, which an inverse borrows or shares.
enum HeldMatrix<'a, T> {
    Borrowed(&'a Matrix<T>),
    Shared(Arc<Triangle<T>>),
}

impl<T> Deref for HeldMatrix<'_, T> {
    type Target = Matrix<T>;

    #[inline]
    fn deref(&self) -> &Matrix<T> {
        match self {
            Self::Borrowed(matrix) => matrix,
            Self::Shared(triangle) => &triangle.data,
        }
    }
}

/// The factored form in which `F` is held.
enum Form<'a, T: Scalar> {
    /// `F = R⁻¹`, where `R` is the leading square of the matrix.
    Triangular(HeldMatrix<'a, T>),
    /// `F = R₁₁⁻¹` in the rows of the basis and zero in the others, from a pivoted QR of the judged
    /// columns.
    Pivoted { r: Matrix<T>, basis: Vec<usize> },
    /// `F = V Σ⁻¹`, from the SVD of the judged columns.
    Spectral(Matrix<T>),
    /// `F` from the dual form of a wide ridge problem.
    Dual(Dual<T>),
    /// `F = P R⁻¹`, from the reduction `A P = Q R` to a band, where `P` is unitary.
    Rotated(Cow<'a, Matrix<T>>, Qr<T>),
}

/// A factor `F` of a generalised inverse `F Fᴴ` of `Aᴴ A`, with what is known of its conditioning.
pub struct Inverse<'a, T: Scalar> {
    form: Form<'a, T>,
    pub rank: usize,
    /// Entry `j` of a solution is multiplied by `weights[j]` to be in the judged units.
    pub weights: Vec<f64>,
    /// The largest and smallest of the singular values that are kept, in the judged units.
    pub extremes: Extremes,
    /// The distance from the smallest singular value that is kept to the largest that is dropped.
    pub gap: f64,
    /// How many times larger the errors of `F` may be than those of a QR factorisation.
    pub amplification: f64,
    /// Whether the weights and extremes are those of equilibrated rows. The errors of `F` are then
    /// small row by row, but not in the norm that refinement needs.
    pub equilibrated: bool,
    /// The residuals and the row-wise errors, if the inverse comes from a graded triangle.
    pub by_row: Option<ByRow<T>>,
    /// The linear dependencies among the columns, if the rank is not full.
    pub dependencies: Option<Dependencies<T>>,
}

impl<'a, T: Scalar> Inverse<'a, T> {
    /// Inverts a triangle of full rank, and returns the solutions too. `extremes` are those of the
    /// columns divided by `norms`.
    #[inline]
    pub fn triangular(
        triangle: &'a Triangle<T>,
        norms: Vec<f64>,
        extremes: Extremes,
    ) -> Result<(Self, Matrix<T>)> {
        if triangle.graded.is_some() {
            let all = Vec::from_iter(0..norms.len());
            let GradedFactor { r, basis, z, by_row, .. } =
                GradedFactor::new(triangle, &all, all.len(), |j| norms[j].recip())?;
            let inverse = Self {
                by_row: Some(by_row),
                ..Self::full(Form::Pivoted { r, basis }, norms, extremes, 1.0)
            };
            return inverse.expand(z).map(|y| (inverse, y));
        }
        let mut y = copy_of(triangle.z())?;
        solve_upper(triangle.r(), y.all_mut())?;
        let form = Form::Triangular(HeldMatrix::Borrowed(&triangle.data));
        Ok((Self::full(form, norms, extremes, triangle.amplification), y))
    }

    /// Wraps an explicit matrix `F`, with nothing known of its errors.
    pub fn from_root(root: Matrix<T>) -> Self {
        let weights = vec![1.0; root.nrows()];
        Self::full(Form::Spectral(root), weights, Extremes { largest: 1.0, smallest: 0.0 }, 1.0)
    }

    /// Inverts the reduction `A P = Q R` to a band, whose singular values are known. The lengths of
    /// solutions are measured in the user's units.
    pub fn rotated(band: &'a Triangle<T>, p: Qr<T>, extremes: Extremes) -> Self {
        Self::full(
            Form::Rotated(Cow::Borrowed(&band.data), p),
            vec![1.0; band.unknowns()],
            extremes,
            1.0,
        )
    }

    /// Whether the columns of the triangle that was inverted have the norms of the columns of `A`.
    pub fn has_original_columns(&self) -> bool {
        !matches!(self.form, Form::Rotated(..))
    }

    /// Wraps the dual form of a wide ridge problem.
    pub fn dual(dual: Dual<T>, norms: Vec<f64>, extremes: Extremes, amplification: f64) -> Self {
        Self::full(Form::Dual(dual), norms, extremes, amplification)
    }

    /// Returns an inverse of full rank.
    #[inline]
    fn full(form: Form<'a, T>, weights: Vec<f64>, extremes: Extremes, amplification: f64) -> Self {
        Self {
            form,
            rank: weights.len(),
            weights,
            extremes,
            gap: extremes.smallest,
            amplification,
            equilibrated: false,
            by_row: None,
            dependencies: None,
        }
    }

    /// Returns the backward error of the triangle and of this form, relative to the norm of the
    /// matrix.
    #[inline]
    pub fn rounding(&self) -> f64 {
        /// An SVD's vectors are orthogonal to about this multiple of `n * eps`.
        const SVD_ORTHOGONALITY: f64 = 4.0;
        if let Some(by_row) = &self.by_row {
            return by_row.rounding;
        }
        let of_triangle = rounding_level(self.weights.len());
        if matches!(self.form, Form::Spectral(_)) {
            of_triangle + SVD_ORTHOGONALITY * self.rank.max(4) as f64 * EPS
        } else {
            of_triangle
        }
    }

    /// Returns the factor that takes stored column `j` to the judged column.
    fn factor(&self, j: usize) -> f64 {
        if self.weights[j] > 0.0 { self.weights[j].recip() } else { 0.0 }
    }

    /// Divides the rows of `matrix` by the weights. That takes solutions from the judged units to
    /// the stored scale, and gradients the other way.
    fn unweight(&self, mut matrix: Matrix<T>) -> Matrix<T> {
        let factors: Vec<f64> = (0..matrix.nrows()).map(|j| self.factor(j)).collect();
        scale_rows(matrix.all_mut(), &factors);
        matrix
    }

    /// Computes `F c`.
    pub fn expand(&self, mut c: Matrix<T>) -> Result<Matrix<T>> {
        match &self.form {
            Form::Triangular(r) => solve_upper(r.columns(0, self.rank), c.all_mut()).map(|()| c),
            Form::Pivoted { r, basis } => {
                solve_upper(r.all(), c.all_mut())?;
                let mut u = zeros(self.weights.len(), c.ncols())?;
                basis.iter().enumerate().for_each(|(i, &j)| u.set_row(j, &c.row(i)));
                Ok(self.unweight(u))
            }
            Form::Spectral(f) => Ok(self.unweight(product(f.all(), c.all())?)),
            Form::Dual(dual) => dual.expand(c),
            Form::Rotated(r, p) => {
                solve_upper(r.columns(0, self.rank), c.all_mut())?;
                p.apply(c.rows_range_mut(BAND..), Apply::Q).map(|()| c)
            }
        }
    }

    /// Computes `Fᴴ g`.
    pub fn contract(&self, mut g: Matrix<T>) -> Result<Matrix<T>> {
        match &self.form {
            Form::Triangular(r) => {
                solve_upper_adjoint(r.columns(0, self.rank), g.all_mut()).map(|()| g)
            }
            Form::Pivoted { r, basis } => {
                let g = self.unweight(g);
                let mut c = tabulate(basis.len(), g.ncols(), |i, j| g[(basis[i], j)])?;
                solve_upper_adjoint(r.all(), c.all_mut()).map(|()| c)
            }
            Form::Spectral(f) => inner(f.all(), self.unweight(g).all()),
            Form::Dual(dual) => dual.contract(g),
            Form::Rotated(r, p) => {
                p.apply(g.rows_range_mut(BAND..), Apply::QAdjoint)?;
                solve_upper_adjoint(r.columns(0, self.rank), g.all_mut()).map(|()| g)
            }
        }
    }

    /// Writes the product `rows F` to `out`. It is backward stable row by row: each row of the
    /// result is exact for a row near the given one. `rows` is overwritten.
    pub fn transform(&self, mut rows: ViewMut<'_, T>, mut out: ViewMut<'_, T>) -> Result<()> {
        match &self.form {
            Form::Triangular(r) => {
                copy_into(out.all_mut(), rows.all());
                solve_upper_from_right(r.columns(0, self.rank), out);
            }
            Form::Pivoted { r, basis } => {
                for (i, &j) in basis.iter().enumerate() {
                    out.col_mut(i).copy_from_slice(rows.col(j));
                }
                scale_columns(out.all_mut(), |i| self.factor(basis[i]));
                solve_upper_from_right(r.all(), out);
            }
            Form::Spectral(f) => {
                scale_columns(rows.all_mut(), |j| -self.factor(j));
                out.fill(T::ZERO);
                subtract_product(out, rows.all(), f.all());
            }
            Form::Dual(_) | Form::Rotated(..) => {
                out.copy_from(&self.contract(adjoint_of(rows.all())?)?.adjoint())
            }
        }
        Ok(())
    }

    /// Computes the product `rows F`, by [`Inverse::transform`] on a copy.
    pub fn image(&self, rows: View<'_, T>) -> Result<Matrix<T>> {
        let mut image = zeros(rows.nrows(), self.rank)?;
        let work = product_work::<T>(rows.nrows(), rows.ncols(), self.rank);
        parallel::for_each(row_blocks(image.all_mut(), DENSE_TASK_ROWS), work, |(first, out)| {
            self.transform(copy_of(rows.rows(first, out.nrows()))?.all_mut(), out)
        })?;
        Ok(image)
    }

    /// Returns this inverse with a copy of whatever it borrowed from the triangle.
    pub fn into_owned(self) -> Result<Inverse<'static, T>> {
        let form = match self.form {
            Form::Triangular(HeldMatrix::Borrowed(r)) => {
                let copy = Triangle::new(copy_of(r.columns(0, self.rank))?, Vec::new());
                Form::Triangular(HeldMatrix::Shared(copy.into()))
            }
            Form::Triangular(HeldMatrix::Shared(r)) => Form::Triangular(HeldMatrix::Shared(r)),
            Form::Pivoted { r, basis } => Form::Pivoted { r, basis },
            Form::Spectral(f) => Form::Spectral(f),
            Form::Dual(dual) => Form::Dual(dual),
            Form::Rotated(r, p) => Form::Rotated(Cow::Owned(r.into_owned()), p),
        };
        Ok(Inverse {
            form,
            rank: self.rank,
            weights: self.weights,
            extremes: self.extremes,
            gap: self.gap,
            amplification: self.amplification,
            equilibrated: self.equilibrated,
            by_row: self.by_row,
            dependencies: self.dependencies,
        })
    }

    /// Does the work of [`Inverse::into_owned`] without copying the triangle that was inverted.
    /// `triangle` must be equal to that one.
    pub fn into_shared(mut self, triangle: &Arc<Triangle<T>>) -> Result<Inverse<'static, T>> {
        if let Form::Triangular(r) = &mut self.form {
            *r = HeldMatrix::Shared(triangle.clone());
        }
        self.into_owned()
    }

    /// Forms the matrix `F` explicitly.
    pub fn root(&self) -> Result<Matrix<T>> {
        let mut root = identity(self.rank, self.rank)?;
        match &self.form {
            Form::Triangular(r) => invert_upper(r.columns(0, self.rank), root.all_mut())?,
            _ => root = self.expand(root)?,
        }
        if let Some(by_row) = &self.by_row {
            by_row.clear_cancelled(&mut root)?;
        }
        Ok(root)
    }

    /// Forms `F` in the user's units, with each column replaced by the minimum-norm vector of the
    /// same fit.
    pub fn shortest_root(&self, triangle: &Triangle<T>) -> Result<Matrix<T>> {
        let mut root = self.shorten(self.root()?)?;
        if !triangle.is_unscaled() {
            for column in 0..root.ncols() {
                for (j, entry) in root.col_mut(column).iter_mut().enumerate() {
                    *entry = triangle.stored(j, *entry);
                }
            }
        }
        Ok(root)
    }

    /// Returns the 2-norm of a solution in the judged units.
    #[inline]
    pub fn length(&self, y: impl Iterator<Item = T> + Clone) -> f64 {
        let judged = y.zip(&self.weights).map(|(y, &weight)| y.scale(weight));
        if self.equilibrated {
            // The smallest rows set the units, and their squares may underflow.
            norm(&Vec::from_iter(judged))
        } else {
            judged.map(T::modulus_squared).sum::<f64>().sqrt()
        }
    }

    /// Returns, for each of the minimum-norm solutions `y`, the factor by which finding it may have
    /// magnified its errors. If the matrix `has_full_row_rank`, its dependencies follow from its
    /// shape, and none was found by dropping a singular value.
    pub fn growth(&self, mut y: Matrix<T>, has_full_row_rank: bool) -> Vec<f64> {
        scale_rows(y.all_mut(), &self.weights);
        match &self.dependencies {
            Some(dependencies) => dependencies.projector.growth(y.all(), has_full_row_rank),
            None => vec![1.0; y.ncols()],
        }
    }

    /// Returns the solutions that have the same fit as the columns of `y`, and the minimum norm in
    /// the user's units. Both `y` and the results are in the stored scale.
    pub fn shorten(&self, mut y: Matrix<T>) -> Result<Matrix<T>> {
        let Some(dependencies) = &self.dependencies else { return Ok(y) };
        scale_rows(y.all_mut(), &self.weights);
        Ok(self.unweight(dependencies.projector.shorten(y.all())?))
    }
}
