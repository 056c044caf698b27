//! Row weights, checked once and then read block by block like any other column.

use crate::design::{Rows, fold_rows};
use crate::error::{Error, Result};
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
    /// The ratio of the largest to the smallest of those.
    pub spread: f64,
    /// The square root of their sum.
    pub norm: f64,
}

impl<'a> Weights<'a> {
    /// Checks `source`, which has one column.
    pub fn new(source: &'a dyn Rows<f64>) -> Result<Self> {
        /// Keeps the sum of the largest weights in range.
        const SHRINK: f64 = 1.0 / (1_u64 << 60) as f64;
        let each = |found: &mut (f64, f64, usize, f64), start, block: View<'_, f64>| {
            let (mut largest, mut smallest, mut positive, mut sum) = *found;
            for (row, &weight) in (start..).zip(block.col(0)) {
                if !(0.0..f64::INFINITY).contains(&weight) {
                    return Err(Self::refusal(row, weight));
                }
                largest = if weight > largest { weight } else { largest };
                smallest = if weight < smallest && weight > 0.0 { weight } else { smallest };
                (positive, sum) = (positive + usize::from(weight > 0.0), sum + weight * SHRINK);
            }
            *found = (largest, smallest, positive, sum);
            Ok(())
        };
        let (largest, smallest, positive, sum) =
            fold_rows(source, (0.0, f64::INFINITY, 0, 0.0), each, |a, b| {
                (a.0.max(b.0), a.1.min(b.1), a.2 + b.2, a.3 + b.3)
            })?;
        Ok(Self {
            source,
            exponent: (scaling_exponent(largest) + 1).div_euclid(2),
            positive,
            spread: largest / smallest,
            norm: (f64::sqrt(sum) / SHRINK.sqrt()).max(largest.sqrt()),
        })
    }

    /// Writes the scaled weights of the rows from `start` on.
    pub fn fill(&self, start: usize, out: &mut [f64]) -> Result<()> {
        self.source.fill(start, as_column_mut(out))?;
        let factor = power_of_two(-2 * self.exponent);
        out.iter_mut().for_each(|weight| *weight *= factor);
        Ok(())
    }

    /// Writes their square roots, which span half the range and so never underflow.
    pub fn fill_roots(&self, start: usize, out: &mut [f64]) -> Result<()> {
        self.source.fill(start, as_column_mut(out))?;
        let factor = power_of_two(-self.exponent);
        out.iter_mut().for_each(|weight| *weight = weight.sqrt() * factor);
        Ok(())
    }

    /// Those roots for `count` rows, or ones if there are no `weights`.
    pub fn roots(weights: Option<Self>, start: usize, count: usize) -> Result<Vec<f64>> {
        let mut roots = vec![1.0; count];
        weights.map(|weights| weights.fill_roots(start, &mut roots)).transpose()?;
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

/// A source whose rows of weight 0 are zeros, whatever they hold.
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
