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
