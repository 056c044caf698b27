//! Wald's test of several restrictions on the coefficients at once.

use std::ops::Range;

use super::functions::{LinearFunctions, images_of};
use super::identification::NullSpace;
use crate::design::Strided;
use crate::error::{Error, Result};
use crate::factor::dense::{inner, solve_upper_from_right};
use crate::factor::householder::Qr;
use crate::factor::pivoted::triangularize_pivoted;
use crate::kernel::Tile;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, adjoint_of, as_column, copy_of, tabulate};
use crate::model::{Fitted, Group};
use crate::scalar::{NOISE_FLOOR, norm, sum_of_squares};
use crate::{parallel, solve};

/// The floating-point operations that take as long as a question to a target that has a covariance
/// of its own.
const SEPARATE_TARGET_COST: f64 = 1e5;

/// The outcome of an F test.
#[derive(Clone, Copy)]
pub struct Test {
    pub statistic: f64,
    pub numerator_df: f64,
    pub denominator_df: f64,
}

/// Makes a matrix of `height` rows with a column for each target of a group. `answer` is called for
/// each run of targets that share a covariance, apart from its scale, and returns their columns.
pub(super) fn by_covariance(
    group: &Group,
    height: usize,
    answer: impl Fn(Range<usize>) -> Result<Matrix<f64>> + Sync,
) -> Result<Matrix<f64>> {
    let k = group.targets.len();
    let uncertainty = group.uncertainty()?;
    if uncertainty.roots.len() == 1 && uncertainty.floors.is_empty() {
        return answer(0..k);
    }
    parallel::by_columns((height, k), 1, SEPARATE_TARGET_COST * k as f64, |target, mut column| {
        column.copy_from(&answer(target..target + 1)?);
        Ok(())
    })
}

/// The size below which the value of a function is rounding error, in units of its classical
/// standard error for errors of variance 1. It is zero unless the target is fitted exactly.
pub(super) fn rounding_of_exact_fit(group: &Group, target: usize) -> f64 {
    let statistics = &group.statistics[target];
    if statistics.sigma == 0.0 { NOISE_FLOOR * statistics.centred_norm } else { 0.0 }
}

/// Equations `function = value` on a group's domains. Each column has the weights of a function, and
/// then its value.
pub(super) struct Restrictions(pub Matrix<f64>);

impl Restrictions {
    pub fn count(&self) -> usize {
        self.0.ncols()
    }

    pub fn functions(&self) -> View<'_, f64> {
        self.0.rows(0, self.0.nrows() - 1)
    }

    /// Returns equivalent restrictions whose functions have the identity as their `classical`
    /// covariance, or `None` if that is singular. As in Gram and Schmidt's process, each function is
    /// a combination of the given ones up to its own position.
    pub fn orthonormalized(&self, classical: &Matrix<f64>) -> Result<Option<Self>> {
        let images = images_of(self.functions(), classical)?;
        if images.nrows() < self.count() || !images.iter().all(|entry| entry.is_finite()) {
            return Ok(None);
        }
        let mut equations = copy_of(self.0.all())?;
        if self.count() > 0 {
            let r = Qr::new(Tile::copy_of(images.all())?)?.r()?;
            if (0..self.count()).any(|j| r[(j, j)].abs() <= NOISE_FLOOR * norm(images.col(j))) {
                return Ok(None);
            }
            solve_upper_from_right(r.all(), equations.all_mut());
        }
        Ok(Some(Self(equations)))
    }

    /// Each function less its value, for the `targets` of a group whose coefficients on its domains
    /// are `coef`. The restrictions must be about orthonormal.
    pub fn discrepancies(
        &self,
        group: &Group,
        coef: View<'_, f64>,
        targets: Range<usize>,
    ) -> Result<Matrix<f64>> {
        let values = Vec::from_iter(self.0.row(self.0.nrows() - 1).iter().copied());
        let mut discrepancies = inner(self.functions(), coef.columns_range(targets.clone()))?;
        for (i, target) in targets.enumerate() {
            let column = discrepancies.col_mut(i);
            column.iter_mut().zip(&values).for_each(|(entry, value)| *entry -= value);
            let rounding = rounding_of_exact_fit(group, target);
            if rounding > 0.0 && norm(column) <= rounding {
                column.fill(0.0);
            }
        }
        Ok(discrepancies)
    }

    /// Tests the restrictions for `targets` that share a covariance, given their `discrepancies`.
    /// Every hypothesis and every term that a user asks to test is tested here.
    ///
    /// Under the classical covariance the restrictions must be orthonormal. Under any other, their
    /// classical standard errors must be about 1.
    pub fn test(
        &self,
        group: &Group,
        discrepancies: Matrix<f64>,
        targets: Range<usize>,
    ) -> Result<Vec<Test>> {
        let uncertainty = group.uncertainty()?;
        let first = targets.start;
        let count = self.count();
        let statistics = if uncertainty.rests_on_unit_leverage(self.functions())?.contains(&true) {
            vec![f64::NAN; targets.len()]
        } else if uncertainty.classical.is_none() {
            let mean_square = |i| sum_of_squares(discrepancies.col(i)) / count as f64;
            (0..targets.len()).map(mean_square).collect()
        } else {
            let root = uncertainty
                .root(first)
                .map(|part| adjoint_of(images_of(self.functions(), part)?.all()))?;
            root.wald(discrepancies, count, uncertainty.unscaled_floor(first))?
        };
        let reference = uncertainty.joint_reference(self.functions())?;
        let test = |(statistic, scale): (f64, &f64)| Test {
            statistic: reference.factor * statistic / scale / scale,
            numerator_df: count as f64,
            denominator_df: reference.df,
        };
        Ok(statistics.into_iter().zip(&uncertainty.scales[targets]).map(test).collect())
    }
}

/// Lists rows of `r` that are independent and imply all the equations `r x = q`.
fn independent_rows(r: View<'_, f64>, q: &[f64]) -> Result<Vec<usize>> {
    let solution = solve::least_squares(Strided::from(r), as_column(q).into())?;
    if solution.residuals[0].norm() > NOISE_FLOOR * norm(q) {
        return Err(Error::Invalid("the hypothesis contradicts itself".into()));
    }
    if solution.rank == 0 {
        return Err(Error::Invalid("the hypothesis says nothing of any coefficient".into()));
    }
    if solution.rank == r.nrows() {
        return Ok(Vec::from_iter(0..r.nrows()));
    }
    // The rank was judged on unit columns, and so are the pivots.
    let lengths = Vec::from_iter((0..r.ncols()).map(|j| norm(r.col(j)).max(f64::MIN_POSITIVE)));
    let mut rows = tabulate(r.ncols(), r.nrows(), |j, i| r[(i, j)] / lengths[j])?;
    let mut order = triangularize_pivoted(rows.all_mut(), 0, r.nrows(), solution.rank)?;
    order.truncate(solution.rank);
    Ok(order)
}

/// Tests, for each target, the hypothesis that `r` times the reported coefficients equals `q`. With
/// the tests comes whether each target's data identify the hypothesis. If not, its statistic is NaN.
pub fn wald(fitted: &Fitted, r: View<'_, f64>, q: &[f64]) -> Result<(Vec<Test>, Vec<bool>)> {
    let rows = independent_rows(r, q)?;
    let functions = LinearFunctions::of_reported(fitted, r)?.select(&rows)?;
    let values = Vec::from_iter(rows.iter().map(|&i| q[i]));
    // Each target's column has its statistic, its denominator's degrees of freedom, and 1 if its
    // data identify the hypothesis.
    let outcomes = fitted.gather(|group| {
        let untested = |count: usize, is_identified: bool| {
            let df = if group.is_blank() { f64::NAN } else { group.test_df() };
            tabulate(3, count, |field, _| [f64::NAN, df, f64::from(is_identified)][field])
        };
        if group.is_blank() {
            return untested(group.targets.len(), false);
        }
        let uncertainty = group.uncertainty()?;
        let classical = uncertainty.classical_root(0);
        let equations =
            functions.equations_on(&values, &fitted.layout, &group.domains, classical)?;
        let restrictions = Restrictions(equations);
        if let Some(null_space) = NullSpace::of(group)?
            && null_space.identifies(restrictions.functions(), classical)?.contains(&false)
        {
            return untested(group.targets.len(), false);
        }
        let coef = group.coef_on_domains()?;
        by_covariance(group, 3, |targets| {
            let classical = uncertainty.classical_root(targets.start);
            let Some(restrictions) = restrictions.orthonormalized(classical)? else {
                return untested(targets.len(), true);
            };
            let discrepancies = restrictions.discrepancies(group, coef.all(), targets.clone())?;
            let tests = restrictions.test(group, discrepancies, targets)?;
            tabulate(3, tests.len(), |field, i| {
                [tests[i].statistic, tests[i].denominator_df, 1.0][field]
            })
        })
    })?;
    let test = |target| Test {
        statistic: outcomes[(0, target)],
        numerator_df: rows.len() as f64,
        denominator_df: outcomes[(1, target)],
    };
    let is_identified = outcomes.row(2).iter().map(|&flag| flag > 0.0).collect();
    Ok(((0..outcomes.ncols()).map(test).collect(), is_identified))
}
