//! A covariance in the factored form `G Gᵀ - H Hᵀ`. `H` has no columns unless there are several
//! clusterings. Their overlaps are subtracted, so a variance may come out negative.

use crate::design::{Change, Strided};
use crate::error::Result;
use crate::factor::dense::{cholesky, inner, product, solve_upper_adjoint};
use crate::matrix::{Columns, ColumnsMut, Matrix, adjoint_of, identity, zeros};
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

/// Returns the norm of each row of `change` times `part`. That product is never held whole.
pub fn row_norms_after(change: &Change, part: &Matrix<f64>) -> Result<Vec<f64>> {
    const ROOT_PANEL_COLUMNS: usize = 128;
    let mut norms = vec![0.0; change.0.len()];
    for first in (0..part.ncols()).step_by(ROOT_PANEL_COLUMNS) {
        let panel = part.columns_range(first..part.ncols().min(first + ROOT_PANEL_COLUMNS));
        let rows = adjoint_of(change.apply(panel, None)?.all())?;
        for (j, length) in norms.iter_mut().enumerate() {
            *length =
                if first == 0 { norm(rows.col(j)) } else { norm(&[*length, norm(rows.col(j))]) };
        }
    }
    Ok(norms)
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

    /// Returns the standard errors of the variables that `change` makes from these.
    pub fn stderr_after(&self, change: &Change) -> Result<Vec<f64>> {
        let added = row_norms_after(change, &self.added)?;
        let removed = row_norms_after(change, &self.removed)?;
        Ok(added
            .into_iter()
            .zip(removed)
            .map(|(added, removed)| net_length(added, removed))
            .collect())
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

    /// Returns Wald's F for the hypothesis that the variables are zero, for each column of their
    /// estimated `values`. The variables must be of like sizes, and `count` of them must be independent. F is
    /// NaN if their covariance is not positive definite. A standard error of `floor` or less counts
    /// as zero.
    pub fn wald(&self, mut values: Matrix<f64>, count: usize, floor: f64) -> Result<Vec<f64>> {
        let k = values.ncols();
        let undefined = || Ok(vec![f64::NAN; k]);
        if count == 0 || !self.added.iter().chain(&self.removed).all(|entry| entry.is_finite()) {
            return undefined();
        }
        let not_finite = Vec::from_iter(
            (0..k).filter(|&j| !values.col(j).iter().all(|value| value.is_finite())),
        );
        not_finite.iter().for_each(|&j| values.col_mut(j).fill(0.0));
        let mut statistics = if floor == 0.0 && self.added.iter().all(|&entry| entry == 0.0) {
            // With no variance at all, F is infinite, or NaN where the values are zero too.
            Vec::from_iter((0..k).map(|j| norm(values.col(j)) / 0.0))
        } else if let Some(squares) = self.squared_distances(values, count, floor)? {
            Vec::from_iter(squares.into_iter().map(|square| square / count as f64))
        } else {
            return undefined();
        };
        not_finite.into_iter().for_each(|j| statistics[j] = f64::NAN);
        Ok(statistics)
    }

    /// The squared Mahalanobis length of each column of `values`, unless the covariance is not positive definite
    /// on `count` directions.
    fn squared_distances(
        &self,
        values: Matrix<f64>,
        count: usize,
        floor: f64,
    ) -> Result<Option<Vec<f64>>> {
        // The minimum-norm `u` with `G u = v` has `‖u‖² = vᵀ (G Gᵀ)⁻¹ v`. Woodbury's formula adds `H`.
        let (variables, k) = values.shape();
        let unit_vectors = identity::<f64>(variables, variables)?;
        let [a, b] = [self.added.all(), unit_vectors.all()].map(Strided::from);
        let inverse =
            solve::lstsq_at::<f64>(a, b, Threshold::explicit(Cutoff::Sum(floor, SINGULAR)))?;
        if inverse.rank != count {
            return Ok(None);
        }
        let u = product(inverse.x.all(), values.all())?;
        let mut squares = Vec::from_iter((0..k).map(|j| sum_of_squares(u.col(j))));
        let extra = self.removed.ncols();
        if extra > 0 {
            let overlap = product(inverse.x.all(), self.removed.all())?;
            let mut r = identity(extra, extra)? - inner(overlap.all(), overlap.all())?;
            let mut corrections = inner(overlap.all(), u.all())?;
            if !cholesky(r.all_mut())? {
                return Ok(None);
            }
            solve_upper_adjoint(r.all(), corrections.all_mut())?;
            (0..k).for_each(|j| squares[j] += sum_of_squares(corrections.col(j)));
        }
        Ok(Some(squares))
    }
}
