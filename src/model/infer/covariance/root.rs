//! A covariance as `G Gᵀ - H Hᵀ`. `H` has no columns unless there are several clusterings, whose
//! overlaps are taken off, so that a variance may come out negative.

use crate::design::Strided;
use crate::error::Result;
use crate::factor::dense::{cholesky, inner, solve_upper_adjoint};
use crate::matrix::{Columns, ColumnsMut, Matrix, adjoint_of, identity, tabulate, zeros};
use crate::rank::cutoff::{Cutoff, Threshold};
use crate::scalar::{norm, sum_of_squares};
use crate::solve;

/// A direction with less than this share of the largest standard error has none.
const SINGULAR: f64 = 1e-12;

#[derive(Clone)]
pub struct Root {
    pub added: Matrix<f64>,
    pub removed: Matrix<f64>,
}

impl From<Matrix<f64>> for Root {
    fn from(added: Matrix<f64>) -> Self {
        Self { removed: Matrix::zeros(added.nrows(), 0), added }
    }
}

/// The standard error, from the lengths of a row of `G` and of `H`. It is NaN if the variance is
/// negative.
pub fn net_length(added: f64, removed: f64) -> f64 {
    if removed == 0.0 { added } else { (added - removed).sqrt() * (added + removed).sqrt() }
}

impl Root {
    /// That of a linear function of the variables, which `apply` takes each column through.
    pub fn map(&self, apply: impl Fn(&Matrix<f64>) -> Result<Matrix<f64>>) -> Result<Self> {
        let added = apply(&self.added)?;
        let removed =
            if self.removed.is_empty() { zeros(added.nrows(), 0) } else { apply(&self.removed) }?;
        Ok(Self { added, removed })
    }

    pub fn stderr(&self) -> Result<Vec<f64>> {
        let (added, removed) = (adjoint_of(self.added.all())?, adjoint_of(self.removed.all())?);
        let length = |rows: &Matrix<f64>, j| if rows.is_empty() { 0.0 } else { norm(rows.col(j)) };
        Ok((0..added.ncols()).map(|j| net_length(length(&added, j), length(&removed, j))).collect())
    }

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

    /// Wald's F for the hypothesis that variables with these `values` are zero. They must be of
    /// like sizes, and `count` of them independent. It is NaN if their covariance is not positive
    /// definite. A standard error of `floor` or less counts as none.
    pub fn wald(&self, values: &[f64], count: usize, floor: f64) -> Result<f64> {
        let mut entries = self.added.iter().chain(&self.removed).chain(values);
        if count == 0 || !entries.all(|entry| entry.is_finite()) {
            return Ok(f64::NAN);
        }
        if floor == 0.0 && self.added.iter().all(|&entry| entry == 0.0) {
            return Ok(norm(values) / 0.0);
        }
        // The shortest `u` with `G u = c` has `‖u‖² = cᵀ (G Gᵀ)⁻¹ c`. Woodbury's formula adds `H`.
        let extra = self.removed.ncols();
        let right = tabulate(values.len(), 1 + extra, |i, j| {
            if j == 0 { values[i] } else { self.removed[(i, j - 1)] }
        })?;
        let [a, b] = [self.added.all(), right.all()].map(Strided::from);
        let shortest =
            solve::lstsq_at::<f64>(a, b, Threshold::explicit(Cutoff::Sum(floor, SINGULAR)))?;
        let (u, overlap) = (shortest.x.columns(0, 1), shortest.x.columns(1, extra));
        let mut total = sum_of_squares(u.col(0));
        if extra > 0 {
            let (mut r, mut more) =
                (identity(extra, extra)? - inner(overlap, overlap)?, inner(overlap, u)?);
            if !cholesky(r.all_mut())? {
                return Ok(f64::NAN);
            }
            solve_upper_adjoint(r.all(), more.all_mut())?;
            total += sum_of_squares(more.as_slice());
        }
        Ok(if shortest.rank == count { total / count as f64 } else { f64::NAN })
    }
}
