//! Row weights, checked once and then read block by block like any other column.

use crate::design::{Rows, fold_rows};
use crate::error::{Error, Result};
use crate::kernel::{scaled_sum, vectorized};
use crate::matrix::{Columns, ColumnsMut, View, ViewMut, as_column_mut};
use crate::scalar::{Scalar, power_of_two, scaling_exponent};

/// Weights that are finite and not negative. They are handed out divided by `4^exponent`, which
/// brings the largest near 1, so that weighting a row cannot make it overflow.
#[derive(Clone, Copy)]
pub struct Weights<'a> {
    source: &'a dyn Rows<f64>,
    pub exponent: i32,
    /// The number of weights above zero.
    pub positive: usize,
    /// The ratio of the largest weight to the smallest that is above zero.
    pub spread: f64,
    /// The square root of the sum of the weights as given, before any scaling.
    pub norm: f64,
}

/// The weights are summed times this factor, so that even the largest cannot overflow the sum.
const WEIGHT_SUM_SCALE: f64 = 1.0 / (1_u64 << 60) as f64;

/// What the pass that checks the weights accumulates.
#[derive(Clone, Copy)]
struct WeightStatistics {
    largest: f64,
    /// The smallest weight above zero.
    smallest: f64,
    /// The number of weights above zero.
    positive: usize,
    /// The sum of the weights, each multiplied by a constant that prevents overflow.
    sum: f64,
}

impl WeightStatistics {
    const EMPTY: Self = Self { largest: 0.0, smallest: f64::INFINITY, positive: 0, sum: 0.0 };

    /// Measures some weights, unless one is negative or not finite.
    fn of(weights: &[f64]) -> Option<Self> {
        // Numbers that are not negative are ordered as their bits are, and integers reduce on whole vectors.
        // Adding zero turns a negative zero into a positive one. Subtracting 1 from the bits wraps
        // zero round to the largest integer, which leaves it out of the minimum.
        let bits = || weights.iter().map(|weight| (weight + 0.0).to_bits());
        let (largest, below_smallest, positive) = vectorized(
            #[inline(always)]
            || {
                bits().fold((0, u64::MAX, 0), |(largest, below_smallest, positive), bits| {
                    (
                        bits.max(largest),
                        bits.wrapping_sub(1).min(below_smallest),
                        positive + usize::from(bits > 0),
                    )
                })
            },
        );
        let smallest =
            if positive > 0 { f64::from_bits(below_smallest + 1) } else { f64::INFINITY };
        let sum = scaled_sum(weights, WEIGHT_SUM_SCALE);
        (largest < f64::INFINITY.to_bits()).then_some(Self {
            largest: f64::from_bits(largest),
            smallest,
            positive,
            sum,
        })
    }

    fn merge(self, other: Self) -> Self {
        Self {
            largest: self.largest.max(other.largest),
            smallest: self.smallest.min(other.smallest),
            positive: self.positive + other.positive,
            sum: self.sum + other.sum,
        }
    }
}

impl<'a> Weights<'a> {
    /// Checks and measures the weights in `source`, which has one column.
    pub fn new(source: &'a dyn Rows<f64>) -> Result<Self> {
        let each = |statistics: &mut WeightStatistics, start, block: View<'_, f64>| {
            let weights = block.col(0);
            let Some(of_block) = WeightStatistics::of(weights) else {
                let at = weights
                    .iter()
                    .take_while(|weight| (0.0..f64::INFINITY).contains(weight))
                    .count();
                return Err(Self::refusal(start + at, weights[at]));
            };
            *statistics = statistics.merge(of_block);
            Ok(())
        };
        let WeightStatistics { largest, smallest, positive, sum } =
            fold_rows(source, WeightStatistics::EMPTY, each, WeightStatistics::merge)?;
        Ok(Self {
            source,
            exponent: (scaling_exponent(largest) + 1).div_euclid(2),
            positive,
            spread: largest / smallest,
            norm: (f64::sqrt(sum) / WEIGHT_SUM_SCALE.sqrt()).max(largest.sqrt()),
        })
    }

    /// Writes the scaled weights of the rows from `start` on.
    pub fn fill(&self, start: usize, out: &mut [f64]) -> Result<()> {
        self.source.fill(start, as_column_mut(out))?;
        let factor = power_of_two(-2 * self.exponent);
        out.iter_mut().for_each(|weight| *weight *= factor);
        Ok(())
    }

    /// Writes the square roots of the scaled weights of the rows from `start` on. The roots span
    /// half the range of exponents, and so never underflow.
    pub fn fill_roots(&self, start: usize, out: &mut [f64]) -> Result<()> {
        self.source.fill(start, as_column_mut(out))?;
        let factor = power_of_two(-self.exponent);
        vectorized(
            #[inline(always)]
            || out.iter_mut().for_each(|weight| *weight = weight.sqrt() * factor),
        );
        Ok(())
    }

    /// Returns the square roots of the scaled weights of `count` rows from `start` on, or ones if
    /// there are no `weights`.
    pub fn roots(weights: Option<Self>, start: usize, count: usize) -> Result<Vec<f64>> {
        let mut roots = vec![1.0; count];
        if let Some(weights) = weights {
            weights.fill_roots(start, &mut roots)?;
        }
        Ok(roots)
    }

    /// The error for a weight that is negative or not finite.
    pub fn refusal(row: usize, weight: f64) -> Error {
        if weight.is_finite() {
            Error::Invalid(format!("weights must not be negative, but row {row} has {weight}"))
        } else {
            Error::NotFinite { input: "weights", row, column: 0 }
        }
    }
}

/// A source in which every row of weight 0 reads as zeros, whatever it holds.
pub struct Masked<'a, T> {
    pub source: &'a dyn Rows<T>,
    pub weights: Weights<'a>,
}

impl<T: Scalar> Rows<T> for Masked<'_, T> {
    fn shape(&self) -> (usize, usize) {
        self.source.shape()
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, T>) -> Result<()> {
        let mut weights = vec![0.0; out.nrows()];
        self.weights.source.fill(start, as_column_mut(&mut weights))?;
        self.source.fill(start, out.all_mut())?;
        (0..weights.len()).filter(|&i| weights[i] == 0.0).for_each(|i| out.fill_row(i, T::ZERO));
        Ok(())
    }
}
