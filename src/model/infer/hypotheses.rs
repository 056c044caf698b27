//! F tests: Wald tests of linear hypotheses, and tests between nested fits.

use crate::design::Strided;
use crate::distributions::f_tail;
use crate::error::{Error, Result};
use crate::factor::dense::product;
use crate::kernel::scale_rows;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, as_column, copy_of, tabulate};
use crate::model::{Fitted, Root, Statistics};
use crate::scalar::{NOISE_FLOOR, norm};
use crate::solve;

/// Norms over the same rows agree to this relative error, whatever route computed them.
const ROUTE_AGREEMENT: f64 = 1e-10;

/// The outcome of an F test.
#[derive(Clone, Copy)]
pub struct Test {
    pub statistic: f64,
    pub numerator_df: f64,
    pub denominator_df: f64,
}

impl Test {
    pub fn pvalue(&self) -> f64 {
        f_tail(self.statistic, self.numerator_df, self.denominator_df)
    }
}

/// Tests, for each target, the hypothesis that `r` times the reported coefficients equals `q`.
pub fn wald(fitted: &Fitted, r: View<'_, f64>, q: &[f64]) -> Result<Vec<Test>> {
    let consistency_check = solve::least_squares(Strided::from(r), as_column(q).into())?;
    if consistency_check.residuals[0].norm() > NOISE_FLOOR * norm(q) {
        return Err(Error::Invalid("the hypothesis contradicts itself".into()));
    }
    if consistency_check.rank == 0 {
        return Err(Error::Invalid("the hypothesis says nothing of any coefficient".into()));
    }
    let first = fitted.hidden_coefficients();
    let count = consistency_check.rank;
    let r = copy_of(r)?.insert_columns(0, first, 0.0);
    let tests = fitted.per_target(|group, i| {
        let uncertainty = group.uncertainty()?;
        let change = fitted.layout.change(&[], &group.domains);
        if group.rows == 0 {
            return Ok(Test {
                statistic: f64::NAN,
                numerator_df: count as f64,
                denominator_df: f64::NAN,
            });
        }
        let restricted =
            |part: &Matrix<f64>| product(r.all(), change.apply(part.all(), None)?.all());
        let root = uncertainty.root(i).map(restricted)?;
        // Each restriction is taken in units of its classical standard error.
        let unit = |length: f64| if length > 0.0 { length.recip() } else { 1.0 };
        let lengths = Root::from(restricted(uncertainty.classical_root(i))?).stderr()?;
        let units = Vec::from_iter(lengths.into_iter().map(unit));
        let in_units = |part: &Matrix<f64>| {
            let mut scaled = copy_of(part.all())?;
            scale_rows(scaled.all_mut(), &units);
            Ok(scaled)
        };
        // A coefficient that the target's rows cannot identify is NaN, and spoils only a test of
        // itself.
        let is_used = |j: usize| r.column(j).iter().any(|&entry| entry != 0.0);
        let coef =
            tabulate(r.ncols(), 1, |j, _| if is_used(j) { group.coef[(j, i)] } else { 0.0 })?;
        let values = product(r.all(), coef.all())?;
        let discrepancies = in_units(&tabulate(q.len(), 1, |j, _| values[j] - q[j])?)?;
        let floor = if uncertainty.floor(i) > 0.0 {
            uncertainty.floor(i) / uncertainty.scales[i]
        } else {
            0.0
        };
        let statistic = root.map(in_units)?.wald(discrepancies.as_slice(), count, floor)?;
        Ok(Test {
            statistic: statistic / uncertainty.scales[i] / uncertainty.scales[i],
            numerator_df: count as f64,
            denominator_df: uncertainty.df,
        })
    });
    tests.into_iter().collect()
}

/// Returns, for each target, the F test of each fit against the one before. Each fit must contain
/// the one before, and the last gives the variance of the errors.
pub fn nested(fits: &[&Fitted]) -> Result<Vec<Vec<Test>>> {
    let rows_and_statistics =
        |fitted: &&Fitted| fitted.per_target(|group, i| (group.rows, group.statistics[i]));
    let by_fit = Vec::from_iter(fits.iter().map(rows_and_statistics));
    let last = fits[fits.len() - 1].per_target(|group, i| {
        group.uncertainty().map(|uncertainty| (uncertainty.scales[i], uncertainty.df))
    });
    let last = last.into_iter().collect::<Result<Vec<_>>>()?;
    let compare = |before: &(usize, Statistics),
                   after: &(usize, Statistics),
                   (scale, df): (f64, f64)| {
        let (rows, smaller) = before;
        let (others, larger) = after;
        // A norm about the mean has the rounding error of the norm about zero.
        let slack = |norm: f64| ROUTE_AGREEMENT * norm + NOISE_FLOOR * larger.target_norm;
        let differs = (smaller.target_norm - larger.target_norm).abs() > slack(larger.target_norm)
            || (smaller.centred_norm - larger.centred_norm).abs() > slack(larger.centred_norm);
        if rows != others || differs {
            return Err(Error::Invalid(format!(
                "the fits are of different rows, targets or weights ({rows} and {others} observations); \
                 fit both to the rows that the larger can use"
            )));
        }
        let gain = smaller.rss - larger.rss;
        let count = smaller.df_resid - larger.df_resid;
        if count <= 0.0 || gain < -slack(smaller.rss.sqrt()) * smaller.rss.sqrt() {
            return Err(Error::Invalid(
                "the fits are not nested: each must have more degrees of freedom than the last, and fit no worse".into(),
            ));
        }
        Ok(Test {
            statistic: gain.max(0.0) / count / scale / scale,
            numerator_df: count,
            denominator_df: df,
        })
    };
    let of_target = |(target, &last): (usize, &(f64, f64))| {
        by_fit.windows(2).map(|pair| compare(&pair[0][target], &pair[1][target], last)).collect()
    };
    last.iter().enumerate().map(of_target).collect()
}
