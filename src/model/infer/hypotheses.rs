//! F tests: Wald tests of linear hypotheses, and tests between nested fits.

use std::ops::Range;

use crate::design::{Change, Strided};
use crate::distributions::{TAIL_COST, f_tail};
use crate::error::{Error, Result};
use crate::factor::dense::product;
use crate::kernel::scale_rows;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, as_column, copy_of, tabulate};
use crate::model::{Fitted, Group, Root, Statistics};
use crate::scalar::{NOISE_FLOOR, norm};
use crate::{parallel, solve};

/// Norms over the same rows agree to this relative error, whatever route computed them.
const ROUTE_AGREEMENT: f64 = 1e-10;

/// The floating-point operations that take as long as the test of a target with a covariance of its own.
const SEPARATE_TEST_COST: f64 = 1e5;

/// The outcome of an F test.
#[derive(Clone, Copy)]
pub struct Test {
    pub statistic: f64,
    pub numerator_df: f64,
    pub denominator_df: f64,
}

/// The p-value of each test.
pub fn pvalues(tests: &[Test]) -> Result<Vec<f64>> {
    let work = TAIL_COST * tests.len() as f64;
    let pvalues = parallel::by_columns((1, tests.len()), 1024, work, |first, mut block| {
        for (pvalue, test) in block.iter_mut().zip(&tests[first..]) {
            *pvalue = f_tail(test.statistic, test.numerator_df, test.denominator_df);
        }
        Ok(())
    })?;
    Ok(pvalues.data.into())
}

/// What stands in the way of a test of some reported coefficients.
pub struct Obstacles {
    /// For each target, whether one of those coefficients is NaN. Such a target gets NaN for its test.
    pub lacks_coefficient: Vec<bool>,
    /// The coefficients that some other target's data cannot identify.
    pub aliased: Vec<usize>,
    /// The coefficients that have a standard error for no target.
    pub without_stderr: Vec<usize>,
}

pub fn obstacles(fitted: &Fitted, tested: &[usize]) -> Result<Obstacles> {
    let first = fitted.hidden_coefficients();
    let lacks =
        |group: &Group, i: usize| tested.iter().any(|j| group.coef[(first + j, i)].is_nan());
    let is_aliased = |j: &usize| {
        let mut groups = fitted.groups.iter().filter(|group| group.aliased.contains(&(first + j)));
        groups.any(|group| (0..group.targets.len()).any(|i| !lacks(group, i)))
    };
    let mut without_stderr = tested.to_vec();
    let mut stderr = vec![0.0; fitted.layout.columns() - first];
    for group in &fitted.groups {
        for i in 0..group.targets.len() {
            if without_stderr.is_empty() {
                break;
            }
            group.uncertainty()?.write_stderr(i, &mut stderr);
            without_stderr.retain(|&j| stderr[j].is_nan());
        }
    }
    Ok(Obstacles {
        lacks_coefficient: fitted.per_target(lacks),
        aliased: tested.iter().copied().filter(is_aliased).collect(),
        without_stderr,
    })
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
    let statistics = fitted.gather(|group| {
        let k = group.targets.len();
        if group.is_blank() {
            return tabulate(1, k, |_, _| f64::NAN);
        }
        // Targets that share a root are tested together.
        let uncertainty = group.uncertainty()?;
        let together =
            if uncertainty.roots.len() == 1 && uncertainty.floors.is_empty() { k } else { 1 };
        let restrictions =
            Restrictions { r: &r, q, count, change: fitted.layout.change(&[], &group.domains) };
        let work = if together < k { SEPARATE_TEST_COST * k as f64 } else { 0.0 };
        parallel::by_columns((1, k), together, work, |first, mut statistics| {
            statistics.copy_from_slice(&restrictions.statistics(group, first..first + together)?);
            Ok(())
        })
    })?;
    let denominators =
        fitted.per_target(|group, _| if group.is_blank() { f64::NAN } else { group.test_df() });
    let test = |(&statistic, denominator_df)| Test {
        statistic,
        numerator_df: count as f64,
        denominator_df,
    };
    Ok(statistics.iter().zip(denominators).map(test).collect())
}

/// The hypothesis `r coef = q`, for the targets of one group.
struct Restrictions<'a> {
    r: &'a Matrix<f64>,
    q: &'a [f64],
    /// The rank of `r`.
    count: usize,
    /// The change from the group's coefficients on its domains to the plain ones.
    change: Change,
}

impl Restrictions<'_> {
    /// Wald's F for some `targets` of the group, which must share a root and a floor.
    fn statistics(&self, group: &Group, targets: Range<usize>) -> Result<Vec<f64>> {
        let Self { r, q, count, change } = self;
        let uncertainty = group.uncertainty()?;
        let first = targets.start;
        let restricted =
            |part: &Matrix<f64>| product(r.all(), change.apply(part.all(), None)?.all());
        // Each restriction is taken in units of its classical standard error.
        let unit = |length: f64| if length > 0.0 { length.recip() } else { 1.0 };
        let lengths = Root::from(restricted(uncertainty.classical_root(first))?).stderr()?;
        let units = Vec::from_iter(lengths.into_iter().map(unit));
        let root = uncertainty.root(first).map(|part| {
            let mut scaled = restricted(part)?;
            scale_rows(scaled.all_mut(), &units);
            Ok(scaled)
        })?;
        // A coefficient that the target's rows cannot identify is NaN, and spoils only a test of itself.
        let used =
            Vec::from_iter((0..r.ncols()).filter(|&j| r.col(j).iter().any(|&entry| entry != 0.0)));
        let coef = tabulate(used.len(), targets.len(), |j, i| group.coef[(used[j], first + i)])?;
        let values = product(r.select_columns(&used).all(), coef.all())?;
        let discrepancies =
            tabulate(q.len(), targets.len(), |j, i| (values[(j, i)] - q[j]) * units[j])?;
        let floor = uncertainty.floor(first);
        let floor = if floor > 0.0 { floor / uncertainty.scales[first] } else { 0.0 };
        let mut statistics = root.wald(discrepancies, *count, floor)?;
        for (statistic, scale) in statistics.iter_mut().zip(&uncertainty.scales[targets]) {
            *statistic = *statistic / scale / scale;
        }
        Ok(statistics)
    }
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
        // A target that either fit has left blank gets NaN, and stops no other.
        let count = if gain.is_nan() { gain } else { smaller.df_resid - larger.df_resid };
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
