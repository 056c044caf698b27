//! Autoregressions: the choice of their order, their forecasts, and the forecasts' intervals.

use crate::design::Layout;
use crate::error::Result;
use crate::interrupt;
use crate::matrix::{Columns, Matrix, zeroed};
use crate::model::Fitted;
use crate::model::fitted::limits;
use crate::model::summary::{REDUCTION_ERROR, Summary};

/// The fit of an autoregression: one series, regressed on itself at some `lags`.
pub struct Series<'a> {
    pub fitted: &'a Fitted,
    pub lags: &'a [usize],
    /// The last values of the series, as many as the longest lag.
    pub recent: &'a [f64],
}

impl Series<'_> {
    /// Returns the intercept, which is zero if the model has none, and the coefficient of each lag.
    fn coefficients(&self) -> (f64, &[f64]) {
        let (intercept, of_lags) =
            self.fitted.groups[0].coef.col(0).split_at(self.fitted.layout.intercepts);
        (intercept.iter().sum(), of_lags)
    }

    /// Returns the forecasts for the next `steps` values of the series.
    pub fn forecast(&self, steps: usize) -> Result<Vec<f64>> {
        let (intercept, coef) = self.coefficients();
        continued(self.recent, self.lags, coef, intercept, steps)
    }

    /// Returns the lower and the upper limits of the forecasts. The limits allow for the shocks to
    /// come, and take the coefficients as known.
    pub fn interval(&self, steps: usize, level: f64) -> Result<[Matrix<f64>; 2]> {
        let group = &self.fitted.groups[0];
        // The margin `h` steps ahead is the norm of the first `h` terms of the impulse response.
        let shock = [
            vec![0.0; self.recent.len()],
            vec![group.critical_value(level)? * group.statistics[0].sigma],
        ]
        .concat();
        let (_, coef) = self.coefficients();
        let responses = continued(&shock, self.lags, coef, 0.0, steps)?;
        let margins =
            shock.last().into_iter().chain(&responses).scan(0.0_f64, |total, response| {
                *total = total.hypot(*response);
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

/// Returns the number of leading columns, after any intercept, whose fit has the least information
/// criterion. `cost_per_column` is 2 for Akaike's criterion, and the logarithm of the number of
/// rows for the Bayesian.
pub fn best_order(layout: &Layout, summary: &Summary, cost_per_column: f64) -> usize {
    let triangle = &summary.triangle;
    let n = layout.columns();
    let z = triangle.data.col(n);
    // Exact fits all get this sum of squares, so that the one with the fewest columns is best.
    let floor = REDUCTION_ERROR.powi(2) * triangle.squared_norm(n) + f64::MIN_POSITIVE;
    let mut rss = triangle.rss[0];
    let mut least_criterion = f64::INFINITY;
    let mut order = 0;
    for count in (layout.intercepts..=n).rev() {
        rss += z.get(count).map_or(0.0, |z| z * z);
        let criterion = summary.rows as f64 * rss.max(floor).ln() + cost_per_column * count as f64;
        if criterion <= least_criterion {
            least_criterion = criterion;
            order = count - layout.intercepts;
        }
    }
    order
}
