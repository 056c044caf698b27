//! Sums over the coordinates of every pair of points, and the exponential of many numbers.
//!
//! Distances are summed from differences. The usual `‖x‖² + ‖y‖² - 2 xᵀy` would save a subtraction,
//! but loses every digit for points that are close together and far from the origin.

use super::simd::{Isa, Raw, dispatch, vectorized, with_const};
use crate::matrix::{View, ViewMut};

/// The number of left points in one call of [`pairwise`]. It is a whole number of register blocks.
pub const PAIRWISE_POINTS: usize = 32;
/// A register block is this many vectors of left points, by up to four right points.
const POINT_VECTORS: usize = 2;

/// What is summed over the coordinates `x` and `y` of two points.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Summand {
    Product,
    SquaredDifference,
    AbsoluteDifference,
}

/// Sets `out[(i, j)]` to the sum of `term` over the coordinates of two points: row `i` of `left`,
/// which has [`PAIRWISE_POINTS`] rows, and column `j` of `right`.
pub fn pairwise(
    term: Summand,
    mut out: ViewMut<'_, f64>,
    left: View<'_, f64>,
    right: View<'_, f64>,
) {
    let (depth, count) = right.shape();
    assert!(left.shape() == (PAIRWISE_POINTS, depth) && out.shape() == (PAIRWISE_POINTS, count));
    let (out, left, right) = (Raw::of_mut(&mut out), Raw::of(&left), Raw::of(&right));
    dispatch!(|simd| for j in (0..count).step_by(4) {
        let (out, right) = (out.from(0, j), right.from(0, j));
        // SAFETY: the `Q` columns lie inside the shapes that were checked above.
        with_const!(Q = (count - j).min(4), in [1, 2, 3, 4], unsafe {
            match term {
                Summand::Product => sum_block::<_, Q>(simd, Summand::Product, out, left, right, depth),
                Summand::SquaredDifference => {
                    sum_block::<_, Q>(simd, Summand::SquaredDifference, out, left, right, depth)
                }
                Summand::AbsoluteDifference => {
                    sum_block::<_, Q>(simd, Summand::AbsoluteDifference, out, left, right, depth)
                }
            }
        });
    });
}

/// Computes `Q` columns of [`pairwise`]. Callers pass a constant `term`, so that the compiler moves
/// the choice out of the inner loop.
///
/// # Safety
/// `out` must be `PAIRWISE_POINTS x Q` and writable, `left` `PAIRWISE_POINTS x depth`, and `right` `depth x Q`.
#[inline(always)]
unsafe fn sum_block<S: Isa, const Q: usize>(
    simd: S,
    term: Summand,
    out: Raw,
    left: Raw,
    right: Raw,
    depth: usize,
) {
    for first in (0..PAIRWISE_POINTS).step_by(POINT_VECTORS * S::F64_LANES) {
        let mut block = [[simd.zero(); POINT_VECTORS]; Q];
        for k in 0..depth {
            for j in 0..Q {
                for v in 0..POINT_VECTORS {
                    // SAFETY: the caller vouches for the shapes, and blocks divide a strip.
                    let (x, y) = unsafe {
                        let x = simd.load::<false>(left.at(first + v * S::F64_LANES, k), 0);
                        (x, simd.splat_f64s(*right.at(k, j)))
                    };
                    let sum = block[j][v];
                    let difference = simd.sub_f64s(x, y);
                    block[j][v] = match term {
                        Summand::Product => simd.add_product(sum, x, y),
                        Summand::SquaredDifference => simd.add_product(sum, difference, difference),
                        Summand::AbsoluteDifference => {
                            simd.add_f64s(sum, simd.abs_f64s(difference))
                        }
                    };
                }
            }
        }
        for j in 0..Q {
            for v in 0..POINT_VECTORS {
                // SAFETY: as above.
                unsafe { simd.store::<false>(out.at(first + v * S::F64_LANES, j), 0, block[j][v]) };
            }
        }
    }
}

/// Replaces each value by `exp(factor * value)`, to within two units in the last place.
pub fn exponentiate(values: &mut [f64], factor: f64) {
    vectorized(
        #[inline(always)]
        || {
            for value in values {
                *value = exp(factor * *value);
            }
        },
    );
}

/// Computes `exp(x)` as `2^k exp(r)` with `|r| <= ln(2) / 2`, in arithmetic that has no branch and
/// so vectorises.
#[inline(always)]
fn exp(x: f64) -> f64 {
    /// Beyond ±746 the result is zero or infinite.
    const EXP_ARGUMENT_LIMIT: f64 = 746.0;
    /// Adding this rounds to an integer, and leaves it in the low bits as a biased exponent.
    const ROUNDING_SHIFT: f64 = (3_u64 << 51) as f64 + 1023.0;
    /// The first 32 bits of `ln(2)`, whose product with `k` is exact (Cody-Waite reduction).
    const LN_2_HIGH: f64 = 2_977_044_471.0 / 4_294_967_296.0;
    /// The remainder `ln(2) - LN_2_HIGH`.
    const LN_2_LOW: f64 = 1.908_214_929_270_587_7e-10;
    /// The Taylor coefficients `1 / i!`. The first term left out is below 2⁻⁵⁷.
    const EXP_TAYLOR: [f64; 14] = {
        let mut series = [1.0; 14];
        let mut i = 1;
        while i < series.len() {
            series[i] = series[i - 1] / i as f64;
            i += 1;
        }
        series
    };
    let x = x.clamp(-EXP_ARGUMENT_LIMIT, EXP_ARGUMENT_LIMIT);
    let k = (x * std::f64::consts::LOG2_E + ROUNDING_SHIFT) - ROUNDING_SHIFT;
    let r = (x - k * LN_2_HIGH) - k * LN_2_LOW;
    // The odd and even terms are summed apart, which halves the chain of dependent operations.
    let square = r * r;
    let mut even = EXP_TAYLOR[12];
    let mut odd = EXP_TAYLOR[13];
    for i in [10, 8, 6, 4, 2] {
        (even, odd) = (even * square + EXP_TAYLOR[i], odd * square + EXP_TAYLOR[i + 1]);
    }
    let near_one = 1.0 + (r + square * (even + r * odd));
    // `2^k` itself may be out of range, so it is applied in two halves.
    let half = k * 0.5 + ROUNDING_SHIFT;
    let other_half = (k - (half - ROUNDING_SHIFT)) + ROUNDING_SHIFT;
    near_one * f64::from_bits(half.to_bits() << 52) * f64::from_bits(other_half.to_bits() << 52)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::on_every_level;

    #[test]
    fn the_exponential_matches_the_library_over_its_whole_range() {
        on_every_level(|| {
            let mut points: Vec<_> = (-8000..7090).map(|i| f64::from(i) * 0.100_01).collect();
            points.push(f64::NEG_INFINITY);
            let mut values = points.clone();
            exponentiate(&mut values, 1.0);
            for (x, value) in points.iter().zip(values) {
                assert!(value.to_bits().abs_diff(x.exp().to_bits()) <= 2, "exp({x})");
            }
            assert!(exp(f64::NAN).is_nan() && exp(710.0) == f64::INFINITY && exp(0.0) == 1.0);
        });
    }
}
