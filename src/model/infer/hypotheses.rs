//! The p-values of F tests, and the tests between nested fits.

use super::questions::Test;
use crate::distributions::{TAIL_COST, f_tail};
use crate::error::{Error, Result};
use crate::model::{Fitted, Statistics};
use crate::parallel;
use crate::scalar::NOISE_FLOOR;

/// Norms over the same rows agree to this relative error, whatever route computed them.
const ROUTE_AGREEMENT: f64 = 1e-10;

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
