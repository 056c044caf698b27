//! The distributions that tests refer to. Every estimate and every joint test of linear functions
//! takes its degrees of freedom from here.

use super::few_clusters::Satterthwaite;
use super::uncertainty::Uncertainty;
use crate::error::Result;
use crate::factor::dense::inner;
use crate::factor::svd::{SingularVectors, svd};
use crate::matrix::{Columns, ColumnsMut, Matrix, View};
use crate::parallel;
use crate::scalar::{NOISE_FLOOR, norm};

/// The functions whose degrees of freedom one task finds.
const FUNCTIONS_PER_TASK: usize = 8;
/// The floating-point operations that take as long as the allocations for one function.
const FUNCTION_COST: f64 = 2e4;

/// The null distribution of a joint test: Wald's F times `factor` is Fisher's F, with `df` degrees
/// of freedom in its denominator.
pub struct JointReference {
    pub factor: f64,
    pub df: f64,
}

impl JointReference {
    pub(super) const UNDEFINED: Self = Self { factor: f64::NAN, df: f64::NAN };

    /// Hotelling's T² approximation (HTZ) under CR2, for some orthonormal `directions` in the basis of
    /// `Q`. It is NaN if the clusters leave it no degrees of freedom.
    pub(super) fn hotelling(source: &Satterthwaite, directions: View<'_, f64>) -> Result<Self> {
        if directions.is_empty() {
            return Ok(Self::UNDEFINED);
        }
        let wishart_df = source.wishart_df(directions)?;
        let df = wishart_df - (directions.ncols() - 1) as f64;
        if df > 0.0 && df.is_finite() {
            Ok(Self { factor: df / wishart_df, df })
        } else {
            Ok(Self::UNDEFINED)
        }
    }
}

impl Uncertainty {
    /// The degrees of freedom of the t value of each function. A column of `functions` has the
    /// weights of the coefficients on the fit's domains.
    pub fn df_of(&self, functions: View<'_, f64>) -> Result<Vec<f64>> {
        if self.satterthwaite.is_none() {
            return Ok(vec![self.df; functions.ncols()]);
        }
        self.df_of_directions(inner(self.classical_root(0).all(), functions)?)
    }

    /// The degrees of freedom of the t value of each function, which is a column of `directions` in
    /// the basis of `Q`. One that is zero has no error, and gets the fit's own `df`.
    pub(in crate::model) fn df_of_directions(&self, directions: Matrix<f64>) -> Result<Vec<f64>> {
        let count = directions.ncols();
        let Some(source) = &self.satterthwaite else { return Ok(vec![self.df; count]) };
        let directions = normalised(directions);
        let work = (FUNCTION_COST + source.cost()) * count as f64;
        let df = parallel::by_columns((1, count), FUNCTIONS_PER_TASK, work, |first, mut block| {
            for (j, df) in (first..).zip(block.iter_mut()) {
                *df = if directions.col(j).iter().all(|&entry| entry == 0.0) {
                    self.df
                } else {
                    JointReference::hotelling(source, directions.columns(j, 1))?.df
                };
            }
            crate::interrupt::poll()
        })?;
        Ok(df.data.into())
    }

    /// The null distribution of the joint test of some functions, given as in
    /// [`Uncertainty::df_of`].
    pub fn joint_reference(&self, functions: View<'_, f64>) -> Result<JointReference> {
        let Some(source) = &self.satterthwaite else {
            return Ok(JointReference { factor: 1.0, df: self.df });
        };
        let directions = normalised(inner(self.classical_root(0).all(), functions)?);
        if directions.is_empty() || !directions.iter().all(|entry| entry.is_finite()) {
            return Ok(JointReference::UNDEFINED);
        }
        let span = svd(directions.all(), SingularVectors::Left)?;
        let rank = span.values.iter().filter(|&&value| value > NOISE_FLOOR).count();
        JointReference::hotelling(source, span.u.columns(0, rank))
    }
}

/// Scales each column that is not zero to a norm of 1.
fn normalised(mut matrix: Matrix<f64>) -> Matrix<f64> {
    for j in 0..matrix.ncols() {
        let length = norm(matrix.col(j));
        if length > 0.0 {
            matrix.col_mut(j).iter_mut().for_each(|entry| *entry /= length);
        }
    }
    matrix
}
