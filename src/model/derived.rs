//! The rows behind a *derived* summary, whose columns its layout does not make from the inputs. They
//! are linear combinations of the columns of another design, the *source*, as each stage of two-stage
//! least squares is of the joint design.
//!
//! Such rows are never formed. If `A = S C`, the scores of `A` are those of `S` times `C`, so a
//! sandwich can read the source, and keep whatever sparsity that has.

use crate::design::{Change, Design};
use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, Matrix, View, tabulate, zeros};
use crate::model::data::Data;
use crate::solve::inverse::Inverse;

/// The rows of a source, and how a summary's columns and residuals follow from them. Each change
/// gives its columns as combinations of the source's.
#[derive(Clone, Copy)]
pub struct DerivedRows<'a> {
    pub source: Design<'a>,
    /// A triangle of the source, which sets the scale of its columns.
    pub source_triangle: &'a Triangle<f64>,
    /// The rows of the source, with a column of `y` for each of the summary's targets.
    pub data: &'a Data<'a>,
    /// The summary's columns, on its domains.
    pub columns: &'a Change,
    /// The columns whose combination is taken from a target to give its residual.
    pub observed: &'a Change,
    /// The targets, if they are made from the source too. `y` is then zero.
    pub targets: Option<&'a Change>,
}

/// One target's fit in the terms of the source, which is what its scores are made from.
pub struct FitOfSource {
    /// A triangle with no rows, in the scale of the source's columns and of the target.
    pub scale: Triangle<f64>,
    /// Takes rows of the source to those of the orthonormal factor of the summary's columns.
    pub inverse: Inverse<'static, f64>,
    /// The coefficients of the source's columns that leave the target's residual.
    pub coef: Vec<f64>,
}

impl DerivedRows<'_> {
    /// Restates the fit of a `target`, which is stored divided by `2^exponent`. `coef` is its
    /// coefficients, and the summary's columns times `root` are orthonormal. Both are on the
    /// summary's domains.
    pub fn fit_of_source(
        &self,
        target: usize,
        exponent: i32,
        coef: View<'_, f64>,
        root: View<'_, f64>,
    ) -> Result<FitOfSource> {
        let triangle = self.source_triangle;
        let n = triangle.unknowns();
        let exponents = (0..n).map(|j| triangle.exponent(j)).chain([exponent]).collect();
        let root = self.of_source(self.columns, root)?;
        let stored = tabulate(n, root.ncols(), |j, i| triangle.to_user_units(j, root[(j, i)]))?;
        let mut inverse = Inverse::from_root(stored);
        inverse.rank = root.ncols();
        let mut coef = self.of_source(self.observed, coef)?.col(0).to_vec();
        for &(j, weight) in self.targets.iter().flat_map(|targets| &targets.0[target]) {
            coef[j] -= weight.hi;
        }
        Ok(FitOfSource { scale: Triangle::empty(n, 1)?.with_exponents(exponents), inverse, coef })
    }

    /// Converts coefficients of some `columns` to those of the source's columns.
    fn of_source(&self, columns: &Change, coef: View<'_, f64>) -> Result<Matrix<f64>> {
        let mut sums = zeros(self.source_triangle.unknowns(), coef.ncols())?;
        for i in 0..coef.ncols() {
            for (terms, value) in columns.0.iter().zip(coef.col(i)) {
                terms.iter().for_each(|&(j, weight)| sums[(j, i)] += weight.hi * value);
            }
        }
        Ok(sums)
    }
}
