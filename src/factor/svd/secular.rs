//! The roots of the secular equation `1 + sum(z² / (d² - σ²)) = 0`, which are the singular values
//! of `diag(d)` with `z` for its first row. The poles `d` ascend from 0, and one root lies above
//! each.
//!
//! A root is found as an offset from the nearer of its two poles, so that every `d² - σ²` has all
//! its digits. Each step replaces the sum on either side of the root by a single pole that matches
//! its value and derivative, and solves the resulting quadratic (R.-C. Li's "middle way").
//! Bisection is the safeguard.

use crate::kernel::vectorized;
use crate::scalar::EPS;

/// The limit on the steps for one root. The iteration converges quadratically, in three or four
/// steps, and bisection on the bits of an exponent and a mantissa takes 64.
const MAX_SECULAR_STEPS: usize = 200;

/// The sum `sum(z² / (gap - offset))` over some of the poles, and its derivative in `offset`.
#[derive(Clone, Copy)]
struct PoleSum {
    value: f64,
    derivative: f64,
}

/// Evaluates `sum(z² / (gap - offset))` and its derivative.
#[inline(always)]
fn pole_sum(gaps: &[f64], z: &[f64], offset: f64) -> PoleSum {
    const POLES_AT_A_TIME: usize = 8;
    let mut values = [0.0; POLES_AT_A_TIME];
    let mut derivatives = [0.0; POLES_AT_A_TIME];
    let (gaps, last_gaps) = gaps.as_chunks::<POLES_AT_A_TIME>();
    let (z, last_z) = z.as_chunks::<POLES_AT_A_TIME>();
    for (gaps, z) in gaps.iter().zip(z) {
        for lane in 0..POLES_AT_A_TIME {
            let ratio = z[lane] / (gaps[lane] - offset);
            values[lane] += z[lane] * ratio;
            derivatives[lane] += ratio * ratio;
        }
    }
    let mut value: f64 = values.iter().sum();
    let mut derivative: f64 = derivatives.iter().sum();
    for (gap, z) in last_gaps.iter().zip(last_z) {
        let ratio = z / (gap - offset);
        value += z * ratio;
        derivative += ratio * ratio;
    }
    PoleSum { value, derivative }
}

/// Evaluates the two parts of the secular function: the sum `ψ` over the first `left` poles, and
/// the sum `φ` over the others.
#[inline(always)]
fn evaluate(gaps: &[f64], z: &[f64], left: usize, offset: f64) -> (PoleSum, PoleSum) {
    (pole_sum(&gaps[..left], &z[..left], offset), pole_sum(&gaps[left..], &z[left..], offset))
}

/// Writes each `d² - origin²` to `gaps`, in a factored form that does not lose digits.
#[inline(always)]
fn fill_gaps(gaps: &mut [f64], d: &[f64], origin: f64) {
    gaps.iter_mut().zip(d).for_each(|(gap, d)| *gap = (d - origin) * (d + origin));
}

/// Returns the root `σ` that lies above `d[i]`, and writes each `d² - σ²` to `gaps`.
pub fn root(d: &[f64], z: &[f64], i: usize, gaps: &mut [f64]) -> f64 {
    vectorized(
        #[inline(always)]
        || {
            let n = d.len();
            let mut origin = d[i];
            // This counts the poles below the root. For the last root it leaves out the nearest.
            let left = (i + 1).min(n - 1);
            fill_gaps(gaps, d, origin);
            let mut offset =
                if i + 1 < n { gaps[i + 1] / 2.0 } else { z.iter().map(|z| z * z).sum() };
            let (mut psi, mut phi) = evaluate(gaps, z, left, offset);
            let (mut low, mut high) = (0.0, offset);
            // If the function is negative midway between the poles, the upper pole is the nearer.
            if i + 1 < n && 1.0 + psi.value + phi.value < 0.0 {
                origin = d[i + 1];
                fill_gaps(gaps, d, origin);
                offset = -offset;
                (low, high) = (offset, 0.0);
            }
            // With a single pole, the first offset is exact.
            let max_steps = if n > 1 { MAX_SECULAR_STEPS } else { 0 };
            for _ in 0..max_steps {
                let value = 1.0 + psi.value + phi.value;
                if value.abs() <= 4.0 * EPS * (1.0 + psi.value.abs() + phi.value.abs()) {
                    break;
                }
                if value < 0.0 {
                    low = offset;
                } else {
                    high = offset;
                }
                // The model is `c + s / (p - x) + t / (q - x)`. One of the poles is at 0, and
                // solving for `x` itself, not for a step, keeps the digits of a root that is very
                // near it.
                let (p, q) = (gaps[left - 1], gaps[left]);
                let c = value - psi.derivative * (p - offset) - phi.derivative * (q - offset);
                let s = psi.derivative * (p - offset).powi(2);
                let t = phi.derivative * (q - offset).powi(2);
                // The model is zero where `c x² - a x + b = 0`.
                let a = c * (p + q) + s + t;
                let b = s * q + t * p;
                let radical =
                    (a * a - 4.0 * b * c).abs().sqrt() * if i + 1 < n { -1.0 } else { 1.0 };
                let mut next = if a * radical >= 0.0 {
                    (a + radical) / (2.0 * c)
                } else {
                    2.0 * b / (a - radical)
                };
                if !(low < next && next < high) {
                    let bits = u64::midpoint(f64::abs(low).to_bits(), high.abs().to_bits());
                    next = f64::from_bits(bits).copysign(low + high);
                }
                if (next - offset).abs() <= EPS * offset.abs() {
                    break;
                }
                offset = next;
                (psi, phi) = evaluate(gaps, z, left, next);
            }
            gaps.iter_mut().for_each(|gap| *gap -= offset);
            (origin * origin + offset).sqrt()
        },
    )
}
