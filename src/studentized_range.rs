//! The studentized range `Q = R / S`, for Tukey's comparisons. `R` is the range of some standard
//! normal variables, and `df S²` is an independent χ² variable.
//!
//! The tail of `R` is an integral over the greatest variable, and that of `Q` is an integral over
//! `log S`. Both integrands are smooth bells, on which the trapezoidal rule converges geometrically.
//! Both are positive too, so a tail keeps its relative accuracy, of about 1e-11, however small it is.
//! The logarithm of each tail is interpolated, which makes a million p-values little dearer than ten.

use std::f64::consts::{FRAC_1_SQRT_2, PI, SQRT_2, TAU};
use std::sync::OnceLock;

use crate::distributions::upper_quantile;

/// A tail is interpolated on this many intervals of length 1, from zero on. Beyond them, the chance
/// that two pairs of normal variables are both so far apart is negligible beside that for one.
const INTERPOLATED_INTERVALS: usize = 24;
/// The number of Chebyshev points on each interval.
const POINTS_PER_INTERVAL: usize = 20;
/// A trapezoidal sum is cut off once a term is below this fraction of the sum so far.
const LAST_TERM_SHARE: f64 = 1e-17;
/// With more degrees of freedom than this, `S` is taken to be 1.
const KNOWN_SCALE_DF: f64 = 1e15;
/// The logarithm of a probability that is zero in `f64`.
const LOG_OF_UNDERFLOW: f64 = -800.0;

/// A function on the [intervals](INTERPOLATED_INTERVALS), as a Chebyshev series on each. A series is
/// made when it is first needed.
#[derive(Default)]
struct PiecewiseChebyshev([OnceLock<Box<[f64; POINTS_PER_INTERVAL]>>; INTERPOLATED_INTERVALS]);

impl PiecewiseChebyshev {
    /// The interpolant of `function` at `x`, or `None` if that is beyond the intervals.
    fn at(&self, x: f64, function: impl Fn(f64) -> f64) -> Option<f64> {
        let interval = x as usize;
        let cell = self.0.get(interval)?;
        // Threads that race each do the work, so that none waits on a lock that a fork could leave held.
        let series = cell.get().unwrap_or_else(|| {
            let series = chebyshev_series(|t| function(interval as f64 + 0.5 + 0.5 * t));
            cell.get_or_init(|| Box::new(series))
        });
        // This is Clenshaw's recurrence.
        let t = 2.0 * (x - interval as f64) - 1.0;
        let mut last = 0.0;
        let mut before = 0.0;
        for coefficient in series[1..].iter().rev() {
            (last, before) = (2.0 * t * last + (coefficient - before), last);
        }
        Some(series[0] + t * last - before)
    }
}

/// The coefficients of the polynomial that interpolates `function` at the Chebyshev points of `[-1, 1]`.
fn chebyshev_series(function: impl Fn(f64) -> f64) -> [f64; POINTS_PER_INTERVAL] {
    let count = POINTS_PER_INTERVAL as f64;
    let mut series = [0.0; POINTS_PER_INTERVAL];
    for point in 0..POINTS_PER_INTERVAL {
        let t = libm::cos(PI * (point as f64 + 0.5) / count);
        let value = 2.0 * function(t) / count;
        let mut polynomial = 1.0;
        let mut next = t;
        for coefficient in &mut series {
            *coefficient += value * polynomial;
            (polynomial, next) = (next, 2.0 * t * next - polynomial);
        }
    }
    series[0] /= 2.0;
    series
}

/// The sum of `term` at `start` and at every multiple of `step` from it. The terms must be positive,
/// and rise to a single peak.
fn sum_over_bell(start: f64, step: f64, term: impl Fn(f64) -> f64) -> f64 {
    let mut sum = term(start);
    for step in [step, -step] {
        for multiple in 1_u32.. {
            let term = term(start + f64::from(multiple) * step);
            sum += term;
            if term <= LAST_TERM_SHARE * sum || term.is_nan() {
                break;
            }
        }
    }
    sum
}

fn normal_cdf(z: f64) -> f64 {
    libm::erfc(-z * FRAC_1_SQRT_2) / 2.0
}

/// The distribution of the range of some standard normal variables.
pub struct NormalRange {
    /// The number of variables.
    count: f64,
    log_tail: PiecewiseChebyshev,
}

impl NormalRange {
    /// There must be two variables or more.
    pub fn new(count: usize) -> Self {
        Self { count: count as f64, log_tail: PiecewiseChebyshev::default() }
    }

    /// The logarithm of `P(R > w)`.
    fn log_tail(&self, w: f64) -> f64 {
        self.log_tail.at(w, |w| self.integrated_tail(w).ln()).unwrap_or_else(|| {
            let pairs = self.count * (self.count - 1.0) / 2.0;
            (pairs * libm::erfc(w / 2.0)).ln()
        })
    }

    /// `P(R > w)` is the chance that the greatest variable is `z` and some other is below `z - w`,
    /// integrated over `z`.
    fn integrated_tail(&self, w: f64) -> f64 {
        let others = self.count - 1.0;
        // With more variables the distribution of the greatest is narrower, and needs a shorter step.
        let step = 0.4 / (1.0 + self.count.ln()).sqrt();
        let peak = (w / 2.0).max(self.count.ln().sqrt());
        let sum = sum_over_bell(peak, step, |z| {
            let below = normal_cdf(z);
            let some_far_below = -(others * (-normal_cdf(z - w) / below).ln_1p()).exp_m1();
            (others * below.ln() - z * z / 2.0).exp() * some_far_below
        });
        self.count * step * sum / TAU.sqrt()
    }
}

/// The distribution of a range over an independent estimate of the standard deviation.
pub struct StudentizedRange<'a> {
    range: &'a NormalRange,
    df: f64,
    /// The step in `log S`.
    step: f64,
    /// The constant that normalises the density of `log S`. It is the sum, at these steps, of the
    /// density scaled to be 1 at its peak.
    total_density: f64,
    log_tail: PiecewiseChebyshev,
}

/// The logarithm of the density of `log S` at `t`, less that at its peak.
fn log_density(df: f64, t: f64) -> f64 {
    df * (t - (2.0 * t).exp_m1() / 2.0)
}

impl<'a> StudentizedRange<'a> {
    pub fn new(range: &'a NormalRange, df: f64) -> Self {
        // The step must resolve both factors of the integrand. The density has the width
        // `1 / √(2 df)`, and the range's tail falls more abruptly when there are more variables.
        let step = 0.5 / (2.0 * df + (3.0 + 3.0 * range.count.ln()).powi(2)).sqrt();
        let mut total_density = f64::NAN;
        if df > 0.0 && df <= KNOWN_SCALE_DF {
            total_density = sum_over_bell(0.0, step, |t| log_density(df, t).exp());
        }
        Self { range, df, step, total_density, log_tail: PiecewiseChebyshev::default() }
    }

    /// The logarithm of `P(Q > q)`, which is the mean of `P(R > q S)`.
    fn integrated_log_tail(&self, q: f64) -> f64 {
        if self.df > KNOWN_SCALE_DF {
            return self.range.log_tail(q);
        }
        let log_term = |t: f64| log_density(self.df, t) + self.range.log_tail(q * t.exp());
        // This is where the integrand would peak if the range's tail were `exp(-w² / 4)`.
        let peak = -(q / (2.0 * self.df).sqrt()).hypot(1.0).ln();
        let at_peak = log_term(peak);
        if at_peak < LOG_OF_UNDERFLOW {
            return LOG_OF_UNDERFLOW;
        }
        let sum = sum_over_bell(peak, self.step, |t| (log_term(t) - at_peak).exp());
        at_peak + (sum / self.total_density).ln()
    }

    /// The chance that the greatest t value of any pair exceeds `|t|`, which is `P(Q > √2 |t|)`.
    pub fn tail_of_t(&self, t: f64) -> f64 {
        let q = SQRT_2 * t.abs();
        if q.is_nan() || self.df.is_nan() || self.df <= 0.0 {
            return f64::NAN;
        }
        if q == 0.0 || q.is_infinite() {
            return f64::from(q == 0.0);
        }
        let integrated = |q| self.integrated_log_tail(q);
        self.log_tail.at(q, integrated).unwrap_or_else(|| integrated(q)).exp().min(1.0)
    }

    /// The `t` that no pair exceeds with probability `level`.
    pub fn critical_t(&self, level: f64) -> f64 {
        upper_quantile(1.0 - level, |t| self.tail_of_t(t))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::distributions::two_sided_tail;

    #[test]
    fn the_range_of_two_is_a_t() {
        let range = NormalRange::new(2);
        for df in [1.0, 2.5, 30.0, 1e7, f64::INFINITY] {
            let studentized = StudentizedRange::new(&range, df);
            for t in [1e-6, 0.4, 2.0, 9.0, 16.9, 30.0] {
                assert!((studentized.tail_of_t(t) / two_sided_tail(t, df) - 1.0).abs() < 1e-10);
            }
        }
    }
}
