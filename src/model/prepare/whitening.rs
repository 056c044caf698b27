//! Generalised least squares. If the errors have the covariance `Rᵀ R`, those of the rows times `R⁻ᵀ`
//! are independent, with variance 1.

use crate::design::{Rows, Table};
use crate::error::{Error, Result};
use crate::factor::dense::{cholesky, solve_upper_adjoint};
use crate::kernel::scale_rows;
use crate::matrix::{Columns, ColumnsMut, Matrix, tabulate};
use crate::scalar::{EPS, norm};

pub struct Whitening {
    /// The reciprocal of each standard deviation, and Cholesky's factor of the correlations.
    scales: Vec<f64>,
    r: Matrix<f64>,
}

impl Whitening {
    /// From the chosen rows of a square table, and the same columns.
    pub fn of(covariance: &Table<'_>) -> Result<Self> {
        let places = covariance.rows().rows(0..covariance.shape().0);
        let (mut r, m) = (covariance.with_columns(&places).to_matrix()?, places.len());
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

    pub fn apply(&self, mut rows: Matrix<f64>) -> Result<Matrix<f64>> {
        scale_rows(rows.all_mut(), &self.scales);
        solve_upper_adjoint(self.r.all(), rows.all_mut()).map(|()| rows)
    }

    /// What the sums of the weights and of their logarithms are for a diagonal covariance.
    pub fn weight_sums(&self) -> Result<(f64, f64)> {
        let ones = self.apply(tabulate(self.scales.len(), 1, |_, _| 1.0)?)?;
        let logs = self.scales.iter().enumerate().map(|(i, scale)| (scale / self.r[(i, i)]).ln());
        Ok((norm(ones.as_slice()).powi(2), 2.0 * logs.sum::<f64>()))
    }
}
