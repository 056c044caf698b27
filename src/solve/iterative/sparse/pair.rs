//! Vectors come in pairs, since a second one costs little once the entries of a matrix have been
//! read.

use crate::double::Double;
use crate::solve::iterative::conjugate_gradients::inner;

/// One entry of two vectors that are held side by side, each in a *lane*.
pub type LanePair = [f64; 2];

/// A pair of sums, in working or in extended precision.
pub trait PairSum: Copy + Send + Sync {
    const ZERO: Self;
    fn of(pair: LanePair) -> Self;
    fn rounded(self) -> LanePair;
    /// Returns `self + factor * other`.
    fn plus(self, factor: f64, other: Self) -> Self;
}

impl PairSum for LanePair {
    const ZERO: Self = [0.0; 2];

    #[inline(always)]
    fn of(pair: LanePair) -> Self {
        pair
    }

    #[inline(always)]
    fn rounded(self) -> LanePair {
        self
    }

    #[inline(always)]
    fn plus(self, factor: f64, other: Self) -> Self {
        [self[0] + factor * other[0], self[1] + factor * other[1]]
    }
}

impl PairSum for [Double; 2] {
    const ZERO: Self = [Double::ZERO; 2];

    #[inline(always)]
    fn of(pair: LanePair) -> Self {
        [pair[0].into(), pair[1].into()]
    }

    #[inline(always)]
    fn rounded(self) -> LanePair {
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

/// Returns the values of a function of the lane, for both lanes.
#[inline(always)]
pub fn both(of_lane: impl Fn(usize) -> f64) -> LanePair {
    [of_lane(0), of_lane(1)]
}

/// Returns the 2-norm of each lane.
pub fn norms(vector: &[LanePair]) -> LanePair {
    inner(vector, vector).map(f64::sqrt)
}
