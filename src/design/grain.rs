//! What the entries of a small column look like, which tells rounding noise from tiny units.

use crate::design::{Rows, Weights, fold_rows};
use crate::error::Result;
use crate::matrix::{Columns, View};
use crate::scalar::Scalar;

/// No entry above this is taken for rounding noise, however large the other columns are. It is about
/// the root of epsilon.
#[inline]
pub fn largest_noise(single: bool) -> f64 {
    if single { 2e-4 } else { 1e-8 }
}
/// What is this far below a column is not the rounding of anything of like size: it is seven
/// digits below that.
const LEAST_NOISE: f64 = 1e-23;
const SINE_OF_PI: f64 = 1.224_646_799_147_353_2e-16;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Grain {
    /// The least entry and the greatest, or zero if that is further out.
    pub low: f64,
    pub high: f64,
    /// The most significant bits that any entry has.
    pub bits: u32,
    /// The number of entries that are zero.
    pub zeros: usize,
    /// Some entry is what `f64` gives for `cos(π/2)`, `sin(π)` or `sin(2π)`, which no measurement is.
    pub is_sine: bool,
}

impl Grain {
    pub fn of<T: Scalar>(entries: &[T]) -> Self {
        let of_part = |part: f64| Self {
            low: part.min(0.0),
            high: part.max(0.0),
            bits: f64::MANTISSA_DIGITS - (part.to_bits() | 1 << 52).trailing_zeros(),
            zeros: 0,
            is_sine: [0.5, 1.0, 2.0].contains(&(part.abs() / SINE_OF_PI)),
        };
        let parts = bytemuck::cast_slice::<T, f64>(entries).iter().copied();
        let zeros = entries.iter().filter(|&&entry| entry == T::ZERO).count();
        parts.map(of_part).fold(Self { zeros, ..Self::default() }, Self::merge)
    }

    /// Of the listed columns of `source`, over the rows whose weight is not zero.
    pub fn of_columns<T: Scalar>(
        source: &dyn Rows<T>,
        weights: Option<Weights<'_>>,
        columns: &[usize],
    ) -> Result<Vec<Self>> {
        let each = |found: &mut Vec<Self>, start, block: View<'_, T>| {
            let roots = Weights::roots(weights, start, block.nrows())?;
            for (grain, &j) in found.iter_mut().zip(columns) {
                let counted = block.col(j).iter().zip(&roots).filter(|(_, root)| **root > 0.0);
                *grain = grain.merge(Self::of(&Vec::from_iter(counted.map(|(entry, _)| *entry))));
            }
            Ok(())
        };
        let merge =
            |a: Vec<Self>, b: Vec<Self>| a.into_iter().zip(b).map(|(a, b)| a.merge(b)).collect();
        fold_rows(source, vec![Self::default(); columns.len()], each, merge)
    }

    pub fn merge(self, other: Self) -> Self {
        Self {
            low: self.low.min(other.low),
            high: self.high.max(other.high),
            bits: self.bits.max(other.bits),
            zeros: self.zeros.saturating_add(other.zeros),
            is_sine: self.is_sine || other.is_sine,
        }
    }

    /// The largest magnitude.
    pub fn peak(self) -> f64 {
        self.high.max(-self.low)
    }

    /// Rounding errors fall on both sides of zero.
    pub fn has_both_signs(self) -> bool {
        self.low < 0.0 && self.high > 0.0
    }

    /// Whether every entry has only the few bits that a cancellation leaves. The error of a sum of
    /// a million terms has about ten; data in decimal units have all 53, or 24 in single precision.
    pub fn is_coarse(self, single: bool) -> bool {
        self.bits <= if single { 12 } else { 16 }
    }

    /// Whether entries of size `peak` are not too small to be the rounding errors of `size`.
    #[inline]
    pub fn is_within_reach(peak: f64, size: f64) -> bool {
        peak > LEAST_NOISE * size
    }
}
