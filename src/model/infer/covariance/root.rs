//! A covariance in the factored form `G Gᵀ - H Hᵀ`. `H` has no columns unless there are several
//! clusterings. Their overlaps are subtracted, so a variance may come out negative.

use crate::design::Strided;
use crate::error::Result;
use crate::factor::dense::{cholesky, inner, solve_upper_adjoint};
use crate::matrix::{Columns, ColumnsMut, Matrix, adjoint_of, identity, tabulate, zeros};
use crate::rank::cutoff::{Cutoff, Threshold};
use crate::scalar::{norm, sum_of_squares};
use crate::solve;

/// A direction whose standard error is less than this share of the largest counts as having no
/// variance.
const SINGULAR: f64 = 1e-12;

/// The square root of a covariance `G Gᵀ - H Hᵀ`, with a row for each variable.
#[derive(Clone)]
pub struct Root {
    /// The matrix `G`.
    pub added: Matrix<f64>,
    /// The matrix `H`.
    pub removed: Matrix<f64>,
}

impl From<Matrix<f64>> for Root {
    fn from(added: Matrix<f64>) -> Self {
        Self { removed: Matrix::zeros(added.nrows(), 0), added }
    }
}

/// Returns a standard error, from the norms of a row of `G` and of `H`. It is NaN if the variance
/// is negative.
pub fn net_length(added: f64, removed: f64) -> f64 {
    if removed == 0.0 { added } else { (added - removed).sqrt() * (added + removed).sqrt() }
}

impl Root {
    /// Returns the root for a linear function of the variables. `apply` applies that function to
    /// each column of a matrix.
    pub fn map(&self, apply: impl Fn(&Matrix<f64>) -> Result<Matrix<f64>>) -> Result<Self> {
        let added = apply(&self.added)?;
        let removed =
            if self.removed.is_empty() { zeros(added.nrows(), 0) } else { apply(&self.removed) }?;
        Ok(Self { added, removed })
    }

    /// Returns the square roots of the covariance's diagonal.
    pub fn stderr(&self) -> Result<Vec<f64>> {
        let added = adjoint_of(self.added.all())?;
        let removed = adjoint_of(self.removed.all())?;
        let length = |rows: &Matrix<f64>, j| if rows.is_empty() { 0.0 } else { norm(rows.col(j)) };
        Ok((0..added.ncols()).map(|j| net_length(length(&added, j), length(&removed, j))).collect())
    }

    /// Returns the covariance matrix, times the square of `scale`.
    pub fn covariance(&self, scale: f64) -> Result<Matrix<f64>> {
        let square = |root: &Matrix<f64>| {
            let rows = adjoint_of(root.all())? * scale;
            inner(rows.all(), rows.all())
        };
        Ok(if self.removed.is_empty() {
            square(&self.added)?
        } else {
            square(&self.added)? - square(&self.removed)?
        })
    }

    /// Returns Wald's F for the hypothesis that the variables, which were estimated as `values`,
    /// are zero. The variables must be of like sizes, and `count` of them must be independent. F is
    /// NaN if their covariance is not positive definite. A standard error of `floor` or less counts
    /// as zero.
    pub fn wald(&self, values: &[f64], count: usize, floor: f64) -> Result<f64> {
        let mut entries = self.added.iter().chain(&self.removed).chain(values);
        if count == 0 || !entries.all(|entry| entry.is_finite()) {
            return Ok(f64::NAN);
        }
        if floor == 0.0 && self.added.iter().all(|&entry| entry == 0.0) {
            return Ok(norm(values) / 0.0);
        }
        // The minimum-norm `u` with `G u = values` has `‖u‖² = valuesᵀ (G Gᵀ)⁻¹ values`. Woodbury's
        // formula adds `H`.
        let extra = self.removed.ncols();
        let right = tabulate(values.len(), 1 + extra, |i, j| {
            if j == 0 { values[i] } else { self.removed[(i, j - 1)] }
        })?;
        let [a, b] = [self.added.all(), right.all()].map(Strided::from);
        let minimum_norm =
            solve::lstsq_at::<f64>(a, b, Threshold::explicit(Cutoff::Sum(floor, SINGULAR)))?;
        let u = minimum_norm.x.columns(0, 1);
        let overlap = minimum_norm.x.columns(1, extra);
        let mut total = sum_of_squares(u.col(0));
        if extra > 0 {
            let mut r = identity(extra, extra)? - inner(overlap, overlap)?;
            let mut correction = inner(overlap, u)?;
            if !cholesky(r.all_mut())? {
                return Ok(f64::NAN);
            }
            solve_upper_adjoint(r.all(), correction.all_mut())?;
            total += sum_of_squares(correction.as_slice());
        }
        Ok(if minimum_norm.rank == count { total / count as f64 } else { f64::NAN })
    }
}
