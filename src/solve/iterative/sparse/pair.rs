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

/// A pair in double-double. The high parts lie together and so do the low ones, so that one SIMD
/// instruction serves both lanes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct DoublePair {
    pub hi: LanePair,
    pub lo: LanePair,
}

impl DoublePair {
    #[inline(always)]
    pub fn lane(self, lane: usize) -> Double {
        Double { hi: self.hi[lane], lo: self.lo[lane] }
    }

    /// Adds a pair in working precision, and renormalises the sums.
    #[inline(always)]
    pub fn plus_step(self, step: LanePair) -> Self {
        let first = self.lane(0) + step[0].into();
        let second = self.lane(1) + step[1].into();
        Self { hi: [first.hi, second.hi], lo: [first.lo, second.lo] }
    }
}

impl PairSum for DoublePair {
    const ZERO: Self = Self { hi: [0.0; 2], lo: [0.0; 2] };

    #[inline(always)]
    fn of(pair: LanePair) -> Self {
        Self { hi: pair, lo: [0.0; 2] }
    }

    #[inline(always)]
    fn rounded(self) -> LanePair {
        self.hi.plus(1.0, self.lo)
    }

    /// The sums are not renormalised.
    #[inline(always)]
    fn plus(mut self, factor: f64, other: Self) -> Self {
        for lane in 0..2 {
            let term = factor * other.hi[lane];
            let error = factor.mul_add(other.lo[lane], factor.mul_add(other.hi[lane], -term));
            let sum = Double::sum_of(self.hi[lane], term);
            self.hi[lane] = sum.hi;
            self.lo[lane] += sum.lo + error;
        }
        self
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

/// Returns the sum of the `entries` times their `factors`, in each lane.
#[inline(always)]
pub fn combination(factors: &[f64], entries: &[LanePair]) -> LanePair {
    // The partial sums are kept apart, so that no addition waits for the one before.
    let mut sums = [LanePair::ZERO; 8];
    let (whole_factors, last_factors) = factors.as_chunks::<8>();
    let (whole_entries, last_entries) = entries.as_chunks::<8>();
    for (factors, entries) in whole_factors.iter().zip(whole_entries) {
        for index in 0..sums.len() {
            sums[index] = sums[index].plus(factors[index], entries[index]);
        }
    }
    for ((sum, &factor), &entry) in sums.iter_mut().zip(last_factors).zip(last_entries) {
        *sum = sum.plus(factor, entry);
    }
    sums.into_iter().fold(LanePair::ZERO, |total, sum| total.plus(1.0, sum))
}
