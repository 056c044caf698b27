//! A fixed pseudo-random sequence, for starting vectors and sketches that repeat from run to run.

use crate::scalar::Scalar;

/// Knuth's MMIX linear congruential generator. Only the high bits, which are the good ones, are used.
pub struct Generator(u64);

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// Draws a number whose real and imaginary parts are each uniform on `[-1, 1)`.
    #[inline]
    pub fn signed<T: Scalar>(&mut self) -> T {
        let mut part = || {
            self.0 = self
                .0
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            (self.0 as i64 >> 11) as f64 * f64::EPSILON
        };
        T::from_parts(part(), part())
    }
}

/// Returns the number at `index` in a sequence that is uniform on `[0, 1)`. Each is a hash of its
/// index, by MurmurHash3's finaliser, so that a loop can draw whole vectors of them.
#[inline(always)]
pub fn uniform(seed: u32, index: usize) -> f64 {
    let mut bits = seed.wrapping_add(index as u32);
    bits = (bits ^ bits >> 16).wrapping_mul(0x85eb_ca6b);
    bits = (bits ^ bits >> 13).wrapping_mul(0xc2b2_ae35);
    f64::from((bits >> 1) as i32) / f64::from(1_u32 << 31)
}
