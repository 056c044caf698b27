//! The distributions that tests refer to. Every estimate and every joint test of linear functions
//! takes its degrees of freedom from here.

use super::uncertainty::Uncertainty;
use crate::error::Result;
use crate::matrix::View;

/// The null distribution of a joint test: Wald's F times `factor` is Fisher's F, with `df` degrees
/// of freedom in its denominator.
pub struct JointReference {
    pub factor: f64,
    pub df: f64,
}

impl Uncertainty {
    /// The degrees of freedom of the t value of each function. A column of `functions` has the
    /// weights of the coefficients on the fit's domains.
    pub fn df_of(&self, functions: View<'_, f64>) -> Result<Vec<f64>> {
        Ok(vec![self.df; functions.ncols()])
    }

    /// The null distribution of the joint test of independent functions, given as in
    /// [`Uncertainty::df_of`].
    pub fn joint_reference(&self, _functions: View<'_, f64>) -> Result<JointReference> {
        Ok(JointReference { factor: 1.0, df: self.df })
    }
}
