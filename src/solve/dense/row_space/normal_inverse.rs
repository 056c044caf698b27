//! The inverse of `MᴴM + l2`, from the triangle of `M` or from its bidiagonal form.

use std::borrow::Cow;

use crate::error::Result;
use crate::factor::bidiagonal::Bidiagonal;
use crate::factor::dense::solve_normal;
use crate::factor::estimate::{Extremes, extremes, rounding_level};
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, Matrix};
use crate::scalar::Scalar;
use crate::solve::penalty::ridge::penalised;

/// Up to this condition number of `M` a solve has eight digits, and each step of refinement gains five.
pub const ROW_CONDITION_LIMIT: f64 = 1e7;

type Solve<'a, T> = dyn Fn(Matrix<T>) -> Result<Matrix<T>> + 'a;

/// A solver for the matrix `MᴴM + l2`, with what is known of its conditioning.
pub struct NormalInverse<'a, T> {
    solve: Box<Solve<'a, T>>,
    pub l2: f64,
    /// The largest and the smallest singular value of `[M; √l2 I]`.
    pub extremes: Extremes,
    /// A bound on the relative error of `M ω` after one solve.
    pub relative_error: f64,
}

impl<'a, T: Scalar> NormalInverse<'a, T> {
    /// Makes the inverse from the square triangle of `M`. The singular values are taken with column `j`
    /// divided by `norms[j]`.
    pub fn of_triangle(triangle: &'a Triangle<T>, l2: f64, norms: &[f64]) -> Result<Self> {
        let order = triangle.unknowns();
        let whole = if l2 > 0.0 {
            Cow::Owned(penalised(triangle, &vec![l2; order])?)
        } else {
            Cow::Borrowed(triangle)
        };
        let extremes = extremes(whole.r(), norms)?;
        let relative_error = rounding_level(order) * extremes.cond() * triangle.amplification;
        let solve = move |mut g: Matrix<T>| solve_normal(whole.r(), g.all_mut()).map(|()| g);
        Ok(Self { solve: Box::new(solve), l2, extremes, relative_error })
    }

    /// `(MᴴM + l2)⁻¹ g`.
    pub fn solve(&self, g: Matrix<T>) -> Result<Matrix<T>> {
        (self.solve)(g)
    }
}

impl<'a> NormalInverse<'a, f64> {
    /// Makes the inverse from the bidiagonal form of `M`, whose errors are `amplification` times those
    /// of Householder reflectors.
    pub fn of_bidiagonal(bidiagonal: &'a Bidiagonal, l2: f64, amplification: f64) -> Self {
        let extremes = bidiagonal.extremes(l2);
        let relative_error = rounding_level(bidiagonal.p.ncols()) * extremes.cond() * amplification;
        let solve = move |g: Matrix<f64>| bidiagonal.solve(&[l2], g.all());
        Self { solve: Box::new(solve), l2, extremes, relative_error }
    }
}
