//! Student's t and Fisher's F, for p-values and intervals. Degrees of freedom may be infinite.

use statrs::function::beta::checked_beta_reg;
use statrs::function::erf::erfc_inv;
use statrs::function::gamma::checked_gamma_ur;

use crate::error::Result;
use crate::matrix::zeroed;
use crate::parallel;

/// One tail probability takes as long as this many floating-point operations.
pub const TAIL_COST: f64 = 1e4;

/// From this many degrees of freedom, Student's t uses Hill's expansion, which is good to 1e-12 by
/// then. The continued fraction of the incomplete beta function converges too slowly there, and its
/// factor of gamma functions cancels.
const HILL_EXPANSION_DF: f64 = 3000.0;

/// The two-sided tail `P(|T| > |t|)` of Student's t with `df` degrees of freedom.
pub fn two_sided_tail(t: f64, df: f64) -> f64 {
    if t.is_nan() || df.is_nan() || df <= 0.0 {
        return f64::NAN;
    }
    let square = t * t;
    let df = df.min(1e30);
    if square.is_infinite() {
        return 0.0;
    }
    if df >= HILL_EXPANSION_DF {
        // G. W. Hill, "Algorithm 395: Student's t-distribution", Comm. ACM 13 (1970).
        let y = (df - 0.5) * (square / df).ln_1p();
        let b = 48.0 * (df - 0.5).powi(2);
        let correction = (((-0.4 * y - 3.3) * y - 24.0) * y - 85.5) / (0.8 * y * y + 100.0 + b);
        return libm::erfc(((correction + y + 3.0) / b + 1.0) * (y / 2.0).sqrt());
    }
    // Near t = 0, the usual argument `df / (df + t²)` would round to 1.
    let tail = if square < 1.0 {
        checked_beta_reg(0.5, df / 2.0, square / (df + square)).map(|inside| 1.0 - inside)
    } else {
        checked_beta_reg(df / 2.0, 0.5, df / (df + square))
    };
    tail.unwrap_or(f64::NAN)
}

/// The [`two_sided_tail`] of every entry of `t`, computed in parallel. `t` is cut into as many runs
/// of equal length as `df` has entries, and each run has those degrees of freedom.
pub fn two_sided_tails(t: &[f64], df: &[f64]) -> Result<Vec<f64>> {
    const PVALUES_PER_TASK: usize = 1 << 12;
    let run_length = t.len() / df.len().max(1);
    let mut tails = zeroed(t.len(), 1)?;
    let tasks = tails.chunks_mut(PVALUES_PER_TASK).enumerate();
    parallel::for_each(tasks, TAIL_COST * t.len() as f64, |(task, tails)| {
        for (i, tail) in (task * PVALUES_PER_TASK..).zip(tails) {
            *tail = two_sided_tail(t[i], df[i / run_length]);
        }
        Ok(())
    })?;
    Ok(tails)
}

/// The `t` for which `P(|T| <= t)` is `level`. statrs's own inverse has five digits at 1e5 degrees of
/// freedom, and is out by 7% at 1e7.
pub fn critical_value(level: f64, df: f64) -> f64 {
    upper_quantile(1.0 - level, |t| two_sided_tail(t, df))
}

/// The least positive `x` at which a falling `tail` is no more than `probability`, by bisection on
/// the bits of `x`.
pub fn upper_quantile(probability: f64, tail: impl Fn(f64) -> f64) -> f64 {
    if tail(1.0).is_nan() {
        return f64::NAN;
    }
    let (mut low, mut high) = (0, f64::MAX.to_bits());
    while high - low > 1 {
        let middle = low + (high - low) / 2;
        if tail(f64::from_bits(middle)) > probability { low = middle } else { high = middle }
    }
    f64::from_bits(high)
}

/// The value below which a standard normal variable lies with this `chance`, which is in (0, 1).
pub fn normal_quantile(chance: f64) -> f64 {
    -std::f64::consts::SQRT_2 * erfc_inv(2.0 * chance)
}

/// The upper tail `P(F > value)` of Fisher's F, with `count` degrees of freedom in the numerator
/// and `df` in the denominator. It is the regularised incomplete beta function `I_x(a, b)` at
/// `x = 1 / (1 + odds)`.
pub fn f_tail(value: f64, count: f64, df: f64) -> f64 {
    if value.is_nan() || !(count > 0.0 && df > 0.0) {
        return f64::NAN;
    }
    if value <= 0.0 || value.is_infinite() {
        return f64::from(value <= 0.0);
    }
    let a = df / 2.0;
    let b = count / 2.0;
    let odds = count * value / df;
    if df.is_infinite() {
        return checked_gamma_ur(b, b * value).unwrap_or(0.0);
    }
    // Stirling's series gives `ln Γ(a + b) - ln Γ(a)` where the two would cancel.
    let log_gamma_ratio = if a < 1e3 {
        libm::lgamma(a + b) - libm::lgamma(a)
    } else {
        (a - 0.5) * (b / a).ln_1p() + b * ((a + b).ln() - 1.0) - b / (12.0 * a * (a + b))
    };
    let prefactor =
        (log_gamma_ratio - libm::lgamma(b) + b * odds.ln() - (a + b) * odds.ln_1p()).exp();
    // The fraction converges fast for `x < (a + 1) / (a + b + 2)`. Elsewhere this uses the symmetry
    // `I_x(a, b) = 1 - I_{1-x}(b, a)`.
    if odds * (a + 1.0) > b + 1.0 {
        prefactor / (a * beta_fraction(a, b, 1.0 / (1.0 + odds)))
    } else {
        1.0 - prefactor / (b * beta_fraction(b, a, odds / (1.0 + odds)))
    }
}

/// The continued fraction of the incomplete beta function (DLMF 8.17.22), by Lentz's method. It
/// takes up to `√(a + b)` terms, whereas statrs's version stops after 140.
fn beta_fraction(a: f64, b: f64, x: f64) -> f64 {
    let mut value = 1.0;
    let mut lentz_c = 1.0;
    let mut lentz_d = 0.0;
    for step in 1..1_000_000 {
        let m = f64::from(step / 2);
        let term = if step % 2 == 0 { m * (b - m) } else { -(a + m) * (a + b + m) };
        let term = term * x / ((a + f64::from(step - 1)) * (a + f64::from(step)));
        (lentz_c, lentz_d) = (1.0 + term / lentz_c, 1.0 / (1.0 + term * lentz_d));
        value *= lentz_c * lentz_d;
        if step % 2 == 1 && (lentz_c * lentz_d - 1.0).abs() < 1e-15 {
            return value;
        }
    }
    f64::NAN
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One degree of freedom is the Cauchy distribution, and two have a closed form.
    #[test]
    fn closed_forms_are_reproduced() {
        for t in [1e-9, 0.3, 1.0, 7.0, 1e3_f64] {
            let cauchy = t.recip().atan() / std::f64::consts::FRAC_PI_2;
            assert!((two_sided_tail(t, 1.0) / cauchy - 1.0).abs() < 1e-12);
        }
        assert!(
            (critical_value(0.95, 2.0) / (0.95 * (2.0 / (1.0 - 0.95 * 0.95_f64)).sqrt()) - 1.0)
                .abs()
                < 1e-12
        );
    }

    #[test]
    fn f_is_a_squared_t_or_has_a_closed_form() {
        for df in [1.0, 7.5, 2500.0, 1e6, f64::INFINITY] {
            for f in [1e-6, 0.7, 3.0, 90.0_f64] {
                assert!((f_tail(f, 1.0, df) / two_sided_tail(f.sqrt(), df) - 1.0).abs() < 1e-9);
                let half = df.min(1e30) / 2.0;
                let with_two = (-half * (f / half).ln_1p()).exp();
                assert!((f_tail(f, 2.0, df) / with_two - 1.0).abs() < 1e-9);
            }
        }
    }
}
