//! Vectors come in pairs, since a second one costs little once the entries of a matrix have been read.

use crate::double::Double;
use crate::solve::iterative::conjugate_gradients::inner;

pub type Pair = [f64; 2];

/// A pair of sums, in working or in extended precision.
pub trait Sums: Copy + Send + Sync {
    const ZERO: Self;
    fn of(pair: Pair) -> Self;
    fn rounded(self) -> Pair;
    /// `self + factor * other`.
    fn plus(self, factor: f64, other: Self) -> Self;
}

impl Sums for Pair {
    const ZERO: Self = [0.0; 2];

    #[inline(always)]
    fn of(pair: Pair) -> Self {
        pair
    }

    #[inline(always)]
    fn rounded(self) -> Pair {
        self
    }

    #[inline(always)]
    fn plus(self, factor: f64, other: Self) -> Self {
        [self[0] + factor * other[0], self[1] + factor * other[1]]
    }
}

impl Sums for [Double; 2] {
    const ZERO: Self = [Double::ZERO; 2];

    #[inline(always)]
    fn of(pair: Pair) -> Self {
        [pair[0].into(), pair[1].into()]
    }

    #[inline(always)]
    fn rounded(self) -> Pair {
        [self[0].hi + self[0].lo, self[1].hi + self[1].lo]
    }

    #[inline(always)]
    fn plus(self, factor: f64, other: Self) -> Self {
        [
            self[0].plus_product(factor.into(), other[0]),
            self[1].plus_product(factor.into(), other[1]),
        ]
    }
}

#[inline(always)]
pub fn both(each: impl Fn(usize) -> f64) -> Pair {
    [each(0), each(1)]
}

pub fn norms(vector: &[Pair]) -> Pair {
    inner(vector, vector).map(f64::sqrt)
}
