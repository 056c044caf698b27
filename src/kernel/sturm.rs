//! Sturm counts of a bidiagonal `B` at many points at once, one point to a lane.
//!
//! The pivots `p` of `BᵀB - x` come from the differential stationary qd recurrence, which is exact
//! for entries of `B` changed by a few units in their last place. As many are negative as there
//! are eigenvalues `λ` below `x`. Their product is the characteristic polynomial, so two of their
//! derivatives give `Σ 1 / (x - λ)²`. These are multiplied by `x` and `x²`, to stay in range.

use super::simd::{Isa, dispatch};

/// Vectors in flight: a step's latency, most of it one division, is about four times its cost.
const VECTORS: usize = 4;
/// Up to this many points cost no more than one on AVX2.
pub const FREE_PROBES: usize = 4 * VECTORS;
/// The least point, 2⁻⁹⁰⁰. With [`LEAST_PIVOT`] it keeps every quotient finite.
pub const LEAST_POINT: f64 = f64::from_bits((1023 - 900) << 52);
/// A pivot below this share of `x` is replaced by it, which is far within the rounding of `x`.
const LEAST_PIVOT: f64 = f64::EPSILON / 256.0;

/// What is known of the eigenvalues `λ` of `BᵀB` from one point.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    pub x: f64,
    /// How many lie below `x`.
    pub below: usize,
    /// `Σ (x / (x - λ))²`. It may have overflowed.
    pub nearness: f64,
    /// The size of the terms that cancelled in `nearness`.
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
        for batch in probes.chunks_mut(VECTORS * S::F64_LANES) {
            evaluate_batch(simd, squares, batch);
        }
    }
    dispatch!(|simd| run(simd, squares, probes));
}

#[inline(always)]
fn evaluate_batch<S: Isa>(simd: S, squares: &[[f64; 2]], probes: &mut [Probe]) {
    let (zero, one) = (simd.zero(), simd.splat_f64s(1.0));
    let mut minus_x = [simd.splat_f64s(-1.0); VECTORS];
    for (lane, probe) in bytemuck::cast_slice_mut::<_, f64>(&mut minus_x).iter_mut().zip(&*probes) {
        *lane = -probe.x;
    }
    let mut least = minus_x;
    for v in 0..VECTORS {
        least[v] = simd.mul_f64s(minus_x[v], simd.splat_f64s(-LEAST_PIVOT));
    }
    // The pivot less its diagonal entry, and its two derivatives.
    let (mut t, mut slope, mut bend) = (minus_x, minus_x, [zero; VECTORS]);
    // The sums of `p < 0`, of `(p' / p)²` and of `p'' / p`.
    let [mut below, mut slopes, mut bends] = [[zero; VECTORS]; 3];
    for &[q, e] in squares {
        let (q, e) = (simd.splat_f64s(q), simd.splat_f64s(e));
        for v in 0..VECTORS {
            let pivot = simd.add_f64s(q, t[v]);
            let small = simd.less_than_f64s(simd.abs_f64s(pivot), least[v]);
            let inverse = simd.div_f64s(one, simd.select_f64s(small, least[v], pivot));
            t[v] = simd.add_product(minus_x[v], simd.mul_f64s(t[v], inverse), e);
            let negative = simd.select_f64s(simd.less_than_f64s(inverse, zero), one, zero);
            below[v] = simd.add_f64s(below[v], negative);

            let (g, h) = (simd.mul_f64s(slope[v], inverse), simd.mul_f64s(bend[v], inverse));
            let carry = simd.mul_f64s(simd.mul_f64s(q, inverse), e);
            slope[v] = simd.add_product(minus_x[v], carry, g);
            bend[v] = simd.mul_f64s(carry, simd.sub_product(h, simd.add_f64s(g, g), g));
            slopes[v] = simd.add_product(slopes[v], g, g);
            bends[v] = simd.add_f64s(bends[v], h);
        }
    }
    let sums = [below, slopes, bends];
    let [below, slopes, bends] = sums.each_ref().map(|sum| bytemuck::cast_slice::<_, f64>(sum));
    for (i, probe) in probes.iter_mut().enumerate() {
        probe.below = below[i] as usize;
        (probe.nearness, probe.terms) = (slopes[i] - bends[i], slopes[i]);
    }
}
