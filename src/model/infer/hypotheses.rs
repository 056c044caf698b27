//! F tests: Wald's of linear hypotheses, and those between nested fits.

use crate::design::Strided;
use crate::distributions::f_tail;
use crate::error::{Error, Result};
use crate::factor::dense::product;
use crate::kernel::scale_rows;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, as_column, copy_of, tabulate};
use crate::model::{Fitted, Root, Statistics};
use crate::scalar::{NOISE_FLOOR, norm};
use crate::solve;

/// Sums over the same rows agree to this share, whatever the route.
const SAME: f64 = 1e-10;

#[derive(Clone, Copy)]
pub struct Test {
    pub statistic: f64,
    /// Of the numerator, and of the denominator.
    pub df: [f64; 2],
}

impl Test {
    pub fn pvalue(&self) -> f64 {
        f_tail(self.statistic, self.df[0], self.df[1])
    }
}

/// For each target, of the hypothesis that `r` times the reported coefficients is `q`.
pub fn wald(fitted: &Fitted, r: View<'_, f64>, q: &[f64]) -> Result<Vec<Test>> {
    let sides = solve::least_squares(Strided::from(r), as_column(q).into())?;
    if sides.residuals[0].norm() > NOISE_FLOOR * norm(q) {
        return Err(Error::Invalid("the hypothesis contradicts itself".into()));
    }
    if sides.rank == 0 {
        return Err(Error::Invalid("the hypothesis says nothing of any coefficient".into()));
    }
    let (first, count) = (fitted.hidden_coefficients(), sides.rank);
    let r = copy_of(r)?.insert_columns(0, first, 0.0);
    let tests = fitted.per_target(|group, i| {
        let (known, change) = (group.uncertainty()?, fitted.layout.change(&[], &group.domains));
        if group.rows == 0 {
            return Ok(Test { statistic: f64::NAN, df: [count as f64, f64::NAN] });
        }
        let restricted =
            |part: &Matrix<f64>| product(r.all(), change.apply(part.all(), None)?.all());
        let root = known.root(i).map(restricted)?;
        // Each restriction is taken in units of its classical standard error.
        let unit = |length: f64| if length > 0.0 { length.recip() } else { 1.0 };
        let lengths = Root::from(restricted(known.classical_root(i))?).stderr()?;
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
        let misses = in_units(&tabulate(q.len(), 1, |j, _| values[j] - q[j])?)?;
        let floor = if known.floor(i) > 0.0 { known.floor(i) / known.scales[i] } else { 0.0 };
        let statistic = root.map(in_units)?.wald(misses.as_slice(), count, floor)?;
        Ok(Test {
            statistic: statistic / known.scales[i] / known.scales[i],
            df: [count as f64, known.df],
        })
    });
    tests.into_iter().collect()
}

/// For each target, that of each fit against the one before. They must be ever larger, and the last
/// gives the variance of the errors.
pub fn nested(fits: &[&Fitted]) -> Result<Vec<Vec<Test>>> {
    let own = |fitted: &&Fitted| fitted.per_target(|group, i| (group.rows, group.statistics[i]));
    let all = Vec::from_iter(fits.iter().map(own));
    let last = fits[fits.len() - 1]
        .per_target(|group, i| group.uncertainty().map(|known| (known.scales[i], known.df)));
    let last = last.into_iter().collect::<Result<Vec<_>>>()?;
    let step = |before: &(usize, Statistics),
                after: &(usize, Statistics),
                (scale, df): (f64, f64)| {
        let ((rows, small), (others, large)) = (before, after);
        // A norm about the mean has the rounding of the whole.
        let slack = |norm: f64| SAME * norm + NOISE_FLOOR * large.target_norm;
        let differs = (small.target_norm - large.target_norm).abs() > slack(large.target_norm)
            || (small.centred_norm - large.centred_norm).abs() > slack(large.centred_norm);
        if rows != others || differs {
            return Err(Error::Invalid(format!(
                "the fits are of different rows, targets or weights ({rows} and {others} observations); \
                 fit both to the rows that the larger can use"
            )));
        }
        let (gain, count) = (small.rss - large.rss, small.df_resid - large.df_resid);
        if count <= 0.0 || gain < -slack(small.rss.sqrt()) * small.rss.sqrt() {
            return Err(Error::Invalid(
                "the fits are not nested: each must have more degrees of freedom than the last, and fit no worse".into(),
            ));
        }
        Ok(Test { statistic: gain.max(0.0) / count / scale / scale, df: [count, df] })
    };
    let of_target = |(target, &last): (usize, &(f64, f64))| {
        all.windows(2).map(|pair| step(&pair[0][target], &pair[1][target], last)).collect()
    };
    last.iter().enumerate().map(of_target).collect()
}
