//! The sums of the weights and of their logarithms, which the statistics of a fit need.

use crate::design::{Table, fold_rows};
use crate::error::Result;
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
        sums.weight += tile.sum();
        sums.log_weight += log_sum(tile.col(0).iter().copied());
        Ok(())
    };
    let merge = |a: WeightSums, b: WeightSums| WeightSums {
        weight: a.weight + b.weight,
        log_weight: a.log_weight + b.log_weight,
    };
    fold_rows(weights, WeightSums::default(), add_tile, merge)
}

/// Returns the sum of the logarithms of positive numbers. It takes only one logarithm, that of the
/// product of their mantissas, and adds up their exponents.
pub fn log_sum(values: impl Iterator<Item = f64>) -> f64 {
    /// The product of this many mantissas cannot underflow.
    const MANTISSAS_PER_PRODUCT: usize = 512;
    let mut product = 1.0;
    let mut exponent_sum = 0_i64;
    for (count, (mantissa, exponent)) in (1..).zip(values.map(libm::frexp)) {
        product *= mantissa;
        exponent_sum += i64::from(exponent);
        if count % MANTISSAS_PER_PRODUCT == 0 {
            let (mantissa, exponent) = libm::frexp(product);
            product = mantissa;
            exponent_sum += i64::from(exponent);
        }
    }
    let (mantissa, exponent) = libm::frexp(product);
    mantissa.ln() + (exponent_sum + i64::from(exponent)) as f64 * std::f64::consts::LN_2
}
