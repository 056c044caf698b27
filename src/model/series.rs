//! Autoregressions: their order, their forecasts, and the errors of those.

use crate::design::Layout;
use crate::error::Result;
use crate::interrupt;
use crate::matrix::{Columns, Matrix, zeroed};
use crate::model::Fitted;
use crate::model::fitted::limits;
use crate::model::summary::{REDUCTION_ERROR, Summary};

/// A fit of one series, whose columns are the series at some `lags`.
pub struct Series<'a> {
    pub fitted: &'a Fitted,
    pub lags: &'a [usize],
    /// Its last values, as many as the longest lag.
    pub recent: &'a [f64],
}

impl Series<'_> {
    pub fn forecast(&self, steps: usize) -> Result<Vec<f64>> {
        let (constant, coef) =
            self.fitted.groups[0].coef.col(0).split_at(self.fitted.layout.intercepts);
        continued(self.recent, self.lags, coef, constant.iter().sum(), steps)
    }

    /// The limits allow for the shocks to come, and take the coefficients as known.
    pub fn interval(&self, steps: usize, level: f64) -> Result<[Matrix<f64>; 2]> {
        let group = &self.fitted.groups[0];
        let shock = [
            vec![0.0; self.recent.len()],
            vec![group.critical_value(level)? * group.statistics[0].sigma],
        ]
        .concat();
        let echoes = continued(
            &shock,
            self.lags,
            &group.coef.col(0)[self.fitted.layout.intercepts..],
            0.0,
            steps,
        )?;
        let margins = shock.last().into_iter().chain(&echoes).scan(0.0_f64, |total, echo| {
            *total = total.hypot(*echo);
            Some(*total)
        });
        let margins = Matrix::from_iterator(steps, 1, margins.take(steps));
        Ok(limits(Matrix::from_vec(steps, 1, self.forecast(steps)?), margins))
    }
}

/// Continues a series by `next = constant + sum(coef[i] * series[now - lags[i]])`.
fn continued(
    recent: &[f64],
    lags: &[usize],
    coef: &[f64],
    constant: f64,
    steps: usize,
) -> Result<Vec<f64>> {
    /// Steps between checks for Ctrl-C.
    const POLL_STEPS: usize = 4096;
    let mut series = zeroed::<f64>(recent.len().saturating_add(steps), 1)?;
    series[..recent.len()].copy_from_slice(recent);
    for now in recent.len()..series.len() {
        series[now] =
            lags.iter().zip(coef).fold(constant, |sum, (lag, coef)| sum + coef * series[now - lag]);
        if now % POLL_STEPS == 0 {
            interrupt::poll()?;
        }
    }
    series.drain(..recent.len());
    Ok(series)
}

/// The number of leading columns, after any intercept, whose fit has the least information criterion.
/// Each costs `price`: 2 for Akaike's, and the logarithm of the rows for the Bayesian.
pub fn best_order(layout: &Layout, summary: &Summary, price: f64) -> usize {
    let (triangle, n) = (&summary.triangle, layout.columns());
    // Of fits that are exact, the shortest is best.
    let (z, floor) = (
        triangle.data.col(n),
        REDUCTION_ERROR.powi(2) * triangle.squared_norm(n) + f64::MIN_POSITIVE,
    );
    let (mut rss, mut best) = (triangle.rss[0], (f64::INFINITY, 0));
    for count in (layout.intercepts..=n).rev() {
        rss += z.get(count).map_or(0.0, |z| z * z);
        let criterion = summary.rows as f64 * rss.max(floor).ln() + price * count as f64;
        if criterion <= best.0 {
            best = (criterion, count - layout.intercepts);
        }
    }
    best.1
}
