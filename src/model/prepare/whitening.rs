//! Whitening, for generalised least squares. If the errors have the covariance `Rᵀ R`, then the
//! rows multiplied by `R⁻ᵀ` have independent errors of variance 1.

use crate::design::{Rows, Table};
use crate::error::{Error, Result};
use crate::factor::dense::{cholesky, solve_upper_adjoint};
use crate::kernel::scale_rows;
use crate::matrix::{Columns, ColumnsMut, Matrix, tabulate};
use crate::model::weights::WeightSums;
use crate::scalar::{EPS, norm};

/// The factored covariance of the errors.
pub struct Whitening {
    /// The reciprocal of each row's standard deviation.
    scales: Vec<f64>,
    /// The upper Cholesky factor of the correlation matrix.
    r: Matrix<f64>,
}

impl Whitening {
    /// Factors the submatrix of a square table that has the table's selected rows and the same
    /// columns. It is an error unless that matrix is finite, symmetric and positive definite.
    pub fn of(covariance: &Table<'_>) -> Result<Self> {
        let places = covariance.rows().rows(0..covariance.shape().0);
        let mut r = covariance.with_columns(&places).to_matrix()?;
        let m = places.len();
        let refusal = |what: &str, i: usize, j: usize| {
            Error::Invalid(format!(
                "the covariance sigma {what} at row {}, column {}",
                places[i], places[j]
            ))
        };
        if let Some(at) = r.iter().position(|entry| !entry.is_finite()) {
            return Err(refusal("has NaN or inf", at % m, at / m));
        }
        if let Some(i) = (0..m).find(|&i| r[(i, i)] <= 0.0) {
            return Err(refusal("is not positive definite: its variance is not above zero", i, i));
        }
        let scales = Vec::from_iter((0..m).map(|i| r[(i, i)].sqrt().recip()));
        let precision = covariance.type_precisions().into_iter().fold(EPS.sqrt(), f64::max);
        for (i, j) in (0..m).flat_map(|j| (0..=j).map(move |i| (i, j))) {
            let [above, below] = [r[(i, j)], r[(j, i)]].map(|entry| entry * scales[i] * scales[j]);
            if (above - below).abs() > precision {
                return Err(refusal("is not symmetric", i, j));
            }
            r[(i, j)] = above.midpoint(below);
        }
        if !cholesky(r.all_mut())? || (0..m).any(|i| r[(i, i)].powi(2) <= 4.0 * m as f64 * EPS) {
            return Err(Error::Invalid(
                "the covariance sigma is not positive definite: some combination of the rows has no variance"
                    .into(),
            ));
        }
        Ok(Self { scales, r })
    }

    /// Returns the whitened rows, `R⁻ᵀ rows`.
    pub fn apply(&self, mut rows: Matrix<f64>) -> Result<Matrix<f64>> {
        scale_rows(rows.all_mut(), &self.scales);
        solve_upper_adjoint(self.r.all(), rows.all_mut())?;
        Ok(rows)
    }

    /// Returns `1ᵀ Σ⁻¹ 1` and `-log det Σ` for the covariance `Σ`. If `Σ` is diagonal, these are
    /// the sums of the weights and of their logarithms.
    pub fn weight_sums(&self) -> Result<WeightSums> {
        let ones = self.apply(tabulate(self.scales.len(), 1, |_, _| 1.0)?)?;
        let logs = self.scales.iter().enumerate().map(|(i, scale)| (scale / self.r[(i, i)]).ln());
        Ok(WeightSums {
            weight: norm(ones.as_slice()).powi(2),
            log_weight: 2.0 * logs.sum::<f64>(),
        })
    }
}
