//! The roots of `1 + sum(z² / (d² - σ²))`, which are the singular values of `diag(d)` with `z` for its
//! first row. `d` ascends from 0, and a root lies above each entry.
//!
//! A root is found as an offset from the nearer of its two poles, so that every `d² - σ²` has all its
//! digits. Each step matches the value and slope on either side with one pole, and solves the
//! quadratic (R.-C. Li's "middle way"). Bisection guards it.

use crate::kernel::vectorized;
use crate::scalar::EPS;

/// Steps converge quadratically, in three or four. Bisecting an exponent and a mantissa takes 64.
const MOST_STEPS: usize = 200;

/// `sum(z² / (gap - offset))` and its derivative.
#[inline(always)]
fn terms(gaps: &[f64], z: &[f64], offset: f64) -> (f64, f64) {
    const LANES: usize = 8;
    let mut sums = [[0.0; LANES]; 2];
    let ((gaps, last_gaps), (z, last_z)) = (gaps.as_chunks::<LANES>(), z.as_chunks::<LANES>());
    for (gaps, z) in gaps.iter().zip(z) {
        for lane in 0..LANES {
            let ratio = z[lane] / (gaps[lane] - offset);
            sums[0][lane] += z[lane] * ratio;
            sums[1][lane] += ratio * ratio;
        }
    }
    let (mut value, mut slope) = (sums[0].iter().sum(), sums[1].iter().sum());
    for (gap, z) in last_gaps.iter().zip(last_z) {
        let ratio = z / (gap - offset);
        (value, slope) = (value + z * ratio, slope + ratio * ratio);
    }
    (value, slope)
}

/// Those of the first `left` poles, and of the others.
#[inline(always)]
fn evaluate(gaps: &[f64], z: &[f64], left: usize, offset: f64) -> ((f64, f64), (f64, f64)) {
    (terms(&gaps[..left], &z[..left], offset), terms(&gaps[left..], &z[left..], offset))
}

#[inline(always)]
fn measure(gaps: &mut [f64], d: &[f64], origin: f64) {
    gaps.iter_mut().zip(d).for_each(|(gap, d)| *gap = (d - origin) * (d + origin));
}

/// Returns root `i`, and writes each `d² - σ²` to `gaps`.
pub fn root(d: &[f64], z: &[f64], i: usize, gaps: &mut [f64]) -> f64 {
    vectorized(
        #[inline(always)]
        || {
            let (n, mut origin) = (d.len(), d[i]);
            // The poles on the left of the root, or for the last root all but the nearest.
            let left = (i + 1).min(n - 1);
            measure(gaps, d, origin);
            let mut offset =
                if i + 1 < n { gaps[i + 1] / 2.0 } else { z.iter().map(|z| z * z).sum() };
            let (mut found, mut low, mut high) = (evaluate(gaps, z, left, offset), 0.0, offset);
            if i + 1 < n && 1.0 + found.0.0 + found.1.0 < 0.0 {
                origin = d[i + 1];
                measure(gaps, d, origin);
                (offset, low, high) = (-offset, -offset, 0.0);
            }
            for _ in 0..if n > 1 { MOST_STEPS } else { 0 } {
                let ((psi, psi_slope), (phi, phi_slope)) = found;
                let value = 1.0 + psi + phi;
                if value.abs() <= 4.0 * EPS * (1.0 + psi.abs() + phi.abs()) {
                    break;
                }
                *if value < 0.0 { &mut low } else { &mut high } = offset;
                // The model is `c + s / (p - x) + t / (q - x)`. One of the poles is at 0, and solving for
                // `x` itself, not for a step, keeps the digits of a root that is very near it.
                let (p, q) = (gaps[left - 1], gaps[left]);
                let c = value - psi_slope * (p - offset) - phi_slope * (q - offset);
                let (s, t) = (psi_slope * (p - offset).powi(2), phi_slope * (q - offset).powi(2));
                let (a, b) = (c * (p + q) + s + t, s * q + t * p);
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
                (offset, found) = (next, evaluate(gaps, z, left, next));
            }
            gaps.iter_mut().for_each(|gap| *gap -= offset);
            (origin * origin + offset).sqrt()
        },
    )
}
