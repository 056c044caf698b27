//! Distinguishes a *rounding residue*, which is what rounding errors leave of an exact zero, from
//! data in a tiny unit.
//!
//! Cancellation leaves numbers with few significant bits, and a sine of whole turns leaves the value
//! of `sin(π)`. Measurements show neither sign, whatever their unit.

use crate::design::{Rows, Weights, fold_rows};
use crate::error::Result;
use crate::matrix::{Columns, View};
use crate::scalar::Scalar;

/// Only entries below this, which is about the root of epsilon, can be a rounding residue.
pub const TINY: f64 = 1e-8;
/// Entries below this are too small to be the rounding errors of numbers in any ordinary unit.
const SMALLEST_RESIDUE: f64 = 1e-30;
/// A residue of cancellation has at most this many significant bits. The error of a sum of a
/// million terms has about ten, and decimal data have all 53.
const RESIDUE_BITS: u32 = 16;
/// The value of `sin(π)` in `f64`, which is the rounding error of π.
const SINE_OF_PI: f64 = 1.224_646_799_147_353_2e-16;

/// The range and the significant bits of the entries of a column or a row. The default describes
/// entries that are all zero.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Digits {
    /// The least entry, or zero if none is negative.
    pub low: f64,
    /// The greatest entry, or zero if none is positive.
    pub high: f64,
    /// The greatest number of significant bits in any entry.
    pub bits: u32,
    /// Whether some entry is what `f64` gives for `cos(π/2)`, `sin(π)` or `sin(2π)`.
    pub holds_sine: bool,
}

impl Digits {
    /// Describes `entries`, taking real and imaginary parts as separate numbers.
    pub fn of<T: Scalar>(entries: &[T]) -> Self {
        let of_part = |&part: &f64| Self {
            low: part.min(0.0),
            high: part.max(0.0),
            bits: f64::MANTISSA_DIGITS - (part.to_bits() | 1 << 52).trailing_zeros(),
            holds_sine: [0.5, 1.0, 2.0].contains(&(part.abs() / SINE_OF_PI)),
        };
        let parts = bytemuck::cast_slice::<T, f64>(entries);
        parts.iter().map(of_part).fold(Self::default(), Self::merge)
    }

    /// Describes the listed columns of `source`, over the rows whose weight is not zero.
    pub fn of_columns<T: Scalar>(
        source: &dyn Rows<T>,
        weights: Option<Weights<'_>>,
        columns: &[usize],
    ) -> Result<Vec<Self>> {
        if columns.is_empty() {
            return Ok(Vec::new());
        }
        let each = |by_column: &mut Vec<Self>, start, block: View<'_, T>| {
            let roots = Weights::roots(weights, start, block.nrows())?;
            for (digits, &j) in by_column.iter_mut().zip(columns) {
                for (&entry, &root) in block.col(j).iter().zip(&roots) {
                    if root > 0.0 {
                        *digits = digits.merge(Self::of(&[entry]));
                    }
                }
            }
            Ok(())
        };
        let merge =
            |a: Vec<Self>, b: Vec<Self>| a.into_iter().zip(b).map(|(a, b)| a.merge(b)).collect();
        fold_rows(source, vec![Self::default(); columns.len()], each, merge)
    }

    /// Describes the entries of `self` and `other` together.
    pub fn merge(self, other: Self) -> Self {
        Self {
            low: self.low.min(other.low),
            high: self.high.max(other.high),
            bits: self.bits.max(other.bits),
            holds_sine: self.holds_sine || other.holds_sine,
        }
    }

    /// Discards the evidence of a residue, for entries that were given in single precision. Few
    /// significant bits prove nothing there, since the differences of any float32 series have few.
    pub fn in_single_precision(self) -> Self {
        Self { bits: f64::MANTISSA_DIGITS, holds_sine: false, ..self }
    }

    /// The largest magnitude of any entry.
    pub fn peak(self) -> f64 {
        self.high.max(-self.low)
    }

    pub fn has_both_signs(self) -> bool {
        self.low < 0.0 && self.high > 0.0
    }

    /// Whether the entries look like the rounding residues of exact zeros.
    pub fn is_residue(self) -> bool {
        (SMALLEST_RESIDUE..TINY).contains(&self.peak())
            && (self.bits <= RESIDUE_BITS || self.holds_sine)
    }
}

/// For each column of `source`, whether some choice of its rows would make it a rounding residue.
pub fn may_hold_residues(source: &dyn Rows<f64>) -> Result<Vec<bool>> {
    let each = |by_column: &mut Vec<bool>, _, block: View<'_, f64>| {
        for (j, has_residue) in by_column.iter_mut().enumerate() {
            let column = block.col(j);
            // This test has no branch, so it runs on whole vectors.
            let has_tiny =
                column.iter().fold(false, |any, x| any | ((x.abs() < TINY) & (*x != 0.0)));
            if has_tiny && !*has_residue {
                *has_residue = column.iter().any(|&entry| Digits::of(&[entry]).is_residue());
            }
        }
        Ok(())
    };
    let merge = |a: Vec<bool>, b: Vec<bool>| a.into_iter().zip(b).map(|(a, b)| a | b).collect();
    fold_rows(source, vec![false; source.shape().1], each, merge)
}
