//! Student's t, for p-values and intervals.

use statrs::function::beta::checked_beta_reg;

/// From here the continued fraction of the incomplete beta function converges too slowly, and its
/// factor of gamma functions cancels. Hill's expansion is good to 1e-12 by then.
const MANY_DEGREES: f64 = 3000.0;

/// `P(|T| > |t|)` with `df` degrees of freedom.
pub fn two_sided_tail(t: f64, df: f64) -> f64 {
    if t.is_nan() || df.is_nan() || df <= 0.0 {
        return f64::NAN;
    }
    let square = t * t;
    if square.is_infinite() {
        return 0.0;
    }
    if df >= MANY_DEGREES {
        // G. W. Hill, "Algorithm 395: Student's t-distribution", Comm. ACM 13 (1970).
        let (y, b) = ((df - 0.5) * (square / df).ln_1p(), 48.0 * (df - 0.5).powi(2));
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

/// The `t` for which `P(|T| <= t)` is `level`, by bisection on the bits of `t`. statrs's own inverse
/// has five digits at 1e5 degrees of freedom, and is out by 7% at 1e7.
pub fn critical_value(level: f64, df: f64) -> f64 {
    if two_sided_tail(1.0, df).is_nan() {
        return f64::NAN;
    }
    let (mut low, mut high) = (0, f64::MAX.to_bits());
    while high - low > 1 {
        let middle = low + (high - low) / 2;
        if two_sided_tail(f64::from_bits(middle), df) > 1.0 - level {
            low = middle
        } else {
            high = middle
        }
    }
    f64::from_bits(high)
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
}
