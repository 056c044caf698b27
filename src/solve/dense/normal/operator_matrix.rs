//! The matrix that each of many targets is multiplied by.
//!
//! The Cholesky factor `R` of the normal matrix gives `Q = A R⁻¹`, whose columns are orthonormal but for
//! the errors of the Gram matrix. A second Cholesky factorisation, of `QᵀQ`, removes those errors, and leaves
//! a QR factorisation as accurate as Householder's. This is CholeskyQR2 (Yamamoto, Nakatsukasa, Yanagisawa
//! and Fukaya). A ridge is more rows of `A`, whose targets are zero.

use super::factor::{NormalFactor, Scaling};
use super::problem::Goal;
use crate::design::shifted::Shifted;
use crate::design::{Strided, Weights};
use crate::error::Result;
use crate::factor::cross_products::{Augmented, CrossProducts};
use crate::factor::dense::{
    cholesky, inner, invert_upper, product, solve_normal, solve_upper, solve_upper_adjoint,
};
use crate::factor::estimate::norm_of;
use crate::kernel::{Precision, RUN_ROWS, Tile, scale_rows};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, View, adjoint_of, column_blocks, copy_into, copy_of, identity,
    zeros,
};
use crate::parallel;
use crate::scalar::{EPS, norm};

/// A product is summed in *runs* of [`RUN_ROWS`] rows. The error of a run's sum is at most this many
/// roundings of the largest sum that the run can give. That bound is reached only if all the terms have
/// one sign, as they do for smooth columns and smooth targets.
pub(super) const PRODUCT_ROUNDINGS: f64 = 2.5;

/// The matrix that multiplies the targets, with what bounds the errors of its products.
pub(super) struct OperatorMatrix {
    /// `R⁻¹ Qᵀ`, or `Qᵀ` if there is a [`CoordinateForm`]. In one more row are the `roots`, which give the
    /// weighted sum of a target.
    pub rows: Tile<f64>,
    /// The square roots of the weights.
    pub roots: Vec<f64>,
    /// The most that a unit vector in one run of rows moves the solution, on columns of unit length.
    pub largest_response: f64,
    /// How far the columns of `Q` may be from orthonormal, apart from rounding.
    pub error: f64,
    pub coordinate_form: Option<CoordinateForm>,
}

/// The matrices that take the coordinates `Qᵀ b` of a target to its solution and its residuals. The
/// operator gives coordinates where residual sums of squares are wanted, since their squared norm is the
/// sum of squares that the fit explains.
pub(super) struct CoordinateForm {
    /// `-R⁻ᵀ`, which is lower triangular.
    pub negated_inverse: Tile<f64>,
    /// The weighted columns of the unknowns, transposed.
    pub design: Matrix<f64>,
    /// The most that a unit vector in one run of rows moves the coordinates.
    pub largest_response: f64,
}

impl OperatorMatrix {
    /// Forms the operator. The second Cholesky factorisation is left out if the first is accurate enough.
    pub fn new(scaling: &Scaling<'_>, factor: &NormalFactor, goal: Goal) -> Result<Self> {
        let design = transposed_design(scaling)?;
        let (p, m) = design.shape();
        let first_factor = factor.r.all();
        let roots = Weights::roots(scaling.problem.weights, 0, m)?;
        let mut rows = Tile::new(p + 1, m)?;
        rows.view_mut().row_mut(p).copy_from_slice(&roots);
        let mut q = rows.top_mut(p);
        let blocks = column_blocks(q.all_mut(), RUN_ROWS);
        parallel::for_each(blocks, 32.0 * design.len() as f64, |(start, block)| {
            let count = block.ncols();
            copy_into(block, design.columns(start, count));
            Ok(())
        })?;
        solve_upper_adjoint(first_factor, q.all_mut())?;

        let tolerance = goal.tolerance.min(goal.rss_tolerance.unwrap_or(1.0));
        let mut error = factor.contraction;
        let mut second_factor = None;
        if error > tolerance / 16.0 {
            second_factor = Some(factor_again(q.all(), first_factor, scaling)?);
            error *= error;
        }
        if goal.rss_tolerance.is_none() {
            if let Some(second_factor) = &second_factor {
                solve_normal(second_factor.all(), q.all_mut())?;
            }
            solve_upper(first_factor, q.all_mut())?;
            let largest_response = largest_run_norm(q.all(), None, &factor.lengths)?;
            return Ok(Self { rows, roots, largest_response, error, coordinate_form: None });
        }

        let mut inverse = identity(p, p)?;
        match &second_factor {
            Some(second_factor) => {
                solve_upper_adjoint(second_factor.all(), q.all_mut())?;
                invert_upper(second_factor.all(), inverse.all_mut())?;
                solve_upper(first_factor, inverse.all_mut())?;
            }
            None => invert_upper(first_factor, inverse.all_mut())?,
        }
        let largest_response = largest_run_norm(q.all(), Some(first_factor), &factor.lengths)?;
        let coordinate_form = CoordinateForm {
            negated_inverse: Tile::copy_of((-adjoint_of(inverse.all())?).all())?,
            design,
            largest_response: largest_run_norm(q.all(), None, &vec![1.0; p])?,
        };
        Ok(Self { rows, roots, largest_response, error, coordinate_form: Some(coordinate_form) })
    }

    /// The most that rounding errors move the solution of a target of unit length, if the products are
    /// taken in the precision `R`.
    pub fn unit_error<R: Precision>(&self, factor: &NormalFactor) -> f64 {
        let response = match &self.coordinate_form {
            Some(form) => form.largest_response * factor.inverse_norm,
            None => self.largest_response,
        };
        // Each column of the operator has rounding errors of its own, as those of any QR factorisation have.
        let of_operator = 4.0 * EPS * factor.gradient_gain.max(factor.inverse_norm);
        PRODUCT_ROUNDINGS * R::EPSILON * response + of_operator * self.largest_response
    }
}

/// The weighted columns of the unknowns, as the rows of a matrix.
fn transposed_design(scaling: &Scaling<'_>) -> Result<Matrix<f64>> {
    let no_targets = Shifted::new(scaling.problem.b, 0..0, 0, false)?;
    let system = scaling.beside(&no_targets);
    let shape = (scaling.unknowns(), scaling.a.rows());
    let work = 64.0 * (shape.0 * shape.1) as f64;
    parallel::by_columns(shape, RUN_ROWS, work, |start, block| {
        let mut rows = zeros(system.order(), block.ncols())?;
        system.read(start, rows.all_mut(), &mut system.reading_space())?;
        copy_into(block, scaling.onto_unknowns(rows).all());
        Ok(())
    })
}

/// The Cholesky factor of `QᵀQ`, in its upper triangle. `q` is the transpose of `Q` but for the rows of
/// any ridge, and came from `first_factor`.
fn factor_again(
    q: View<'_, f64>,
    first_factor: View<'_, f64>,
    scaling: &Scaling<'_>,
) -> Result<Matrix<f64>> {
    let p = q.nrows();
    let mut gram = products_of_rows(q)?;
    if !scaling.problem.l2.is_empty() {
        let mut of_ridge = identity(p, p)?;
        scale_rows(of_ridge.all_mut(), &Vec::from_iter(scaling.l2.iter().map(|l2| l2.sqrt())));
        solve_upper_adjoint(first_factor, of_ridge.all_mut())?;
        gram += products_of_rows(of_ridge.all())?;
    }
    let is_definite = cholesky(gram.all_mut())?;
    assert!(is_definite, "the matrix is within the first factor's contraction of the identity");
    Ok(gram)
}

/// The upper triangle of `matrix matrixᵀ`.
fn products_of_rows(matrix: View<'_, f64>) -> Result<Matrix<f64>> {
    let (p, m) = matrix.shape();
    let transposed = Strided::from(matrix).transposed();
    let columns = Shifted::new(&transposed, 0..p, 0, false)?;
    let no_targets = Shifted::new(&transposed, 0..0, 0, false)?;
    let system = Augmented { a: &columns, b: &no_targets, weights: None };
    let with_ones = CrossProducts::of::<f64>(system, std::slice::from_ref(&(0..m)))?.products;
    copy_of(with_ones.view((0, 0), (p, p)))
}

/// An estimate of the largest 2-norm of a run of columns of `diag(lengths) divisor⁻¹ matrix`. Any `divisor`
/// is upper triangular.
fn largest_run_norm(
    matrix: View<'_, f64>,
    divisor: Option<View<'_, f64>>,
    lengths: &[f64],
) -> Result<f64> {
    let m = matrix.ncols();
    let shape = (1, m.div_ceil(RUN_ROWS));
    let norms = parallel::by_columns(shape, 1, 100.0 * matrix.len() as f64, |run, mut out| {
        let first = run * RUN_ROWS;
        let mut columns = Tile::copy_of(matrix.columns(first, RUN_ROWS.min(m - first)))?;
        if let Some(divisor) = divisor {
            solve_upper(divisor, columns.view_mut())?;
        }
        scale_rows(columns.view_mut(), lengths);
        let columns = columns.view();
        let estimate =
            norm_of(columns.ncols(), |v| product(columns, v.all()), |v| inner(columns, v.all()))?;
        // No column is longer than the norm, whatever the starting vector missed.
        out[0] = (0..columns.ncols()).map(|j| norm(columns.col(j))).fold(estimate, f64::max);
        Ok(())
    })?;
    Ok(norms.max())
}
