//! Sturm counts of a bidiagonal `B` at many points at once, one point to a lane.
//!
//! The pivots `p` of the `LDLᵀ` factorisation of `BᵀB - x I` come from the differential stationary
//! qd recurrence (dstqds), which is exact for entries of `B` changed by a few units in their last
//! place. The number of negative pivots is the number of eigenvalues `λ` below `x`. The product of
//! the pivots is the characteristic polynomial, so their derivatives in `x` give
//! `Σ 1 / (x - λ)² = Σ (p' / p)² - p'' / p`. The first derivatives are multiplied by `x` and the
//! second by `x²`, to stay in range.

use super::simd::{Isa, dispatch};

/// The number of vectors of points that are evaluated side by side. The latency of a step, most of
/// it one division, is about four times its cost.
const PROBE_VECTORS: usize = 4;
/// On AVX2, evaluating up to this many points costs no more than evaluating one.
pub const FREE_PROBES: usize = 4 * PROBE_VECTORS;
/// The least point that may be probed, 2⁻⁹⁰⁰. With [`STURM_PIVOT_FLOOR`] it keeps every quotient
/// finite.
pub const LEAST_POINT: f64 = f64::from_bits((1023 - 900) << 52);
/// A pivot whose magnitude is below this multiple of `x` is replaced by that multiple. The change
/// is far smaller than the rounding error of `x`.
const STURM_PIVOT_FLOOR: f64 = f64::EPSILON / 256.0;

/// What the pivots at one point `x` tell of the eigenvalues `λ` of `BᵀB`.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    pub x: f64,
    /// The Sturm count: the number of eigenvalues below `x`.
    pub below: usize,
    /// The sum `Σ (x / (x - λ))²` over all eigenvalues, which may have overflowed.
    pub nearness: f64,
    /// The sum `Σ (x p' / p)²`, which is the size of the terms that cancelled in `nearness`.
    pub terms: f64,
}

impl Probe {
    /// A probe that is yet to be evaluated.
    pub fn at(x: f64) -> Self {
        Self { x, below: 0, nearness: 0.0, terms: 0.0 }
    }
}

/// Evaluates the probes. `squares[i]` holds the squares of the two entries in row `i` of `B`,
/// which must not be far above 1.
pub fn evaluate_probes(squares: &[[f64; 2]], probes: &mut [Probe]) {
    #[inline(always)]
    fn run<S: Isa>(simd: S, squares: &[[f64; 2]], probes: &mut [Probe]) {
        for batch in probes.chunks_mut(PROBE_VECTORS * S::F64_LANES) {
            evaluate_batch(simd, squares, batch);
        }
    }
    dispatch!(|simd| run(simd, squares, probes));
}

/// Runs the recurrence for as many probes as fit in [`PROBE_VECTORS`] vectors.
#[inline(always)]
fn evaluate_batch<S: Isa>(simd: S, squares: &[[f64; 2]], probes: &mut [Probe]) {
    let (zero, one) = (simd.zero(), simd.splat_f64s(1.0));
    let mut minus_x = [simd.splat_f64s(-1.0); PROBE_VECTORS];
    for (lane, probe) in bytemuck::cast_slice_mut::<_, f64>(&mut minus_x).iter_mut().zip(&*probes) {
        *lane = -probe.x;
    }
    let mut least_pivot = minus_x;
    for v in 0..PROBE_VECTORS {
        least_pivot[v] = simd.mul_f64s(minus_x[v], simd.splat_f64s(-STURM_PIVOT_FLOOR));
    }
    // `t` is the pivot less the squared diagonal entry `q`. `dt` and `d2t` are its scaled first and
    // second derivatives, which are also those of the pivot.
    let mut t = minus_x;
    let mut dt = minus_x;
    let mut d2t = [zero; PROBE_VECTORS];
    // The sums of `p < 0`, of `(p' / p)²` and of `p'' / p`.
    let [mut below, mut squared_ratios, mut second_ratios] = [[zero; PROBE_VECTORS]; 3];
    for &[q, e] in squares {
        let (q, e) = (simd.splat_f64s(q), simd.splat_f64s(e));
        for v in 0..PROBE_VECTORS {
            let pivot = simd.add_f64s(q, t[v]);
            let small = simd.less_than_f64s(simd.abs_f64s(pivot), least_pivot[v]);
            let inverse = simd.div_f64s(one, simd.select_f64s(small, least_pivot[v], pivot));
            t[v] = simd.add_product(minus_x[v], simd.mul_f64s(t[v], inverse), e);
            let negative = simd.select_f64s(simd.less_than_f64s(inverse, zero), one, zero);
            below[v] = simd.add_f64s(below[v], negative);

            let (ratio, second_ratio) =
                (simd.mul_f64s(dt[v], inverse), simd.mul_f64s(d2t[v], inverse));
            let carry = simd.mul_f64s(simd.mul_f64s(q, inverse), e);
            dt[v] = simd.add_product(minus_x[v], carry, ratio);
            d2t[v] = simd.mul_f64s(
                carry,
                simd.sub_product(second_ratio, simd.add_f64s(ratio, ratio), ratio),
            );
            squared_ratios[v] = simd.add_product(squared_ratios[v], ratio, ratio);
            second_ratios[v] = simd.add_f64s(second_ratios[v], second_ratio);
        }
    }
    let sums = [below, squared_ratios, second_ratios];
    let [below, squared_ratios, second_ratios] =
        sums.each_ref().map(|sum| bytemuck::cast_slice::<_, f64>(sum));
    for (i, probe) in probes.iter_mut().enumerate() {
        probe.below = below[i] as usize;
        (probe.nearness, probe.terms) = (squared_ratios[i] - second_ratios[i], squared_ratios[i]);
    }
}
