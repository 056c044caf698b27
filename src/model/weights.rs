//! The sums of the weights and of their logarithms, which the statistics of a fit need.

use crate::design::{Table, fold_rows};
use crate::error::Result;
use crate::kernel::{scaled_sum, vectorized};
use crate::matrix::{Columns, View};

/// The two sums that a summary keeps of its weights.
#[derive(Clone, Copy, Default)]
pub struct WeightSums {
    /// The sum of the weights.
    pub weight: f64,
    /// The sum of the logarithms of the weights.
    pub log_weight: f64,
}

/// Sums a column of positive weights, and their logarithms.
pub fn weight_sums(weights: &Table<'_>) -> Result<WeightSums> {
    let add_tile = |sums: &mut WeightSums, _, tile: View<'_, f64>| {
        sums.weight += scaled_sum(tile.col(0), 1.0);
        sums.log_weight += log_sum(tile.col(0));
        Ok(())
    };
    let merge = |a: WeightSums, b: WeightSums| WeightSums {
        weight: a.weight + b.weight,
        log_weight: a.log_weight + b.log_weight,
    };
    fold_rows(weights, WeightSums::default(), add_tile, merge)
}

/// Returns the sum of the logarithms of positive numbers. It multiplies their mantissas and adds up their
/// exponents, and so takes only one logarithm for many numbers.
pub fn log_sum(values: &[f64]) -> f64 {
    /// The product of this many mantissas cannot overflow.
    const MANTISSAS_PER_PRODUCT: usize = 512;
    const MANTISSA_BITS: u32 = f64::MANTISSA_DIGITS - 1;
    let of_chunk = |chunk: &[f64]| {
        let (groups, rest) = chunk.as_chunks::<16>();
        let (products, exponents, least_exponents) = vectorized(
            #[inline(always)]
            || {
                let (mut products, mut exponents, mut least_exponents) =
                    ([1.0; 16], [0; 16], [1; 16]);
                for group in groups {
                    for lane in 0..16 {
                        let bits = group[lane].to_bits();
                        products[lane] *=
                            f64::from_bits(bits & ((1 << MANTISSA_BITS) - 1) | 1.0_f64.to_bits());
                        exponents[lane] += (bits >> MANTISSA_BITS) as i64 - 1023;
                        least_exponents[lane] = (bits >> MANTISSA_BITS).min(least_exponents[lane]);
                    }
                }
                (products, exponents, least_exponents)
            },
        );
        let one_by_one = |values: &[f64]| values.iter().map(|value| value.ln()).sum::<f64>();
        // A subnormal number has no leading 1 in its mantissa.
        if least_exponents.contains(&0) {
            return one_by_one(chunk);
        }
        let (mantissa, exponent) = libm::frexp(products.iter().product());
        let exponent = exponents.iter().sum::<i64>() + i64::from(exponent) - 1;
        (2.0 * mantissa).ln() + exponent as f64 * std::f64::consts::LN_2 + one_by_one(rest)
    };
    values.chunks(MANTISSAS_PER_PRODUCT).map(of_chunk).sum()
}
