//! The two number types that all arithmetic runs in, and exact scaling by powers of two.

use nalgebra::ComplexField;
pub use num_complex::Complex64;

/// The spacing of `f64` at 1, 2⁻⁵².
pub const EPS: f64 = f64::EPSILON;
/// The spacing of `f32` at 1, 2⁻²³.
pub const EPS32: f64 = f32::EPSILON as f64;

/// The noise that is assumed in a column of float64 or integers, 2⁻⁴² of its norm. That is a
/// thousand times the rounding error of a reduction of any length, and far below the 2e-10 of the
/// hardest certified problem, NIST's Filip.
pub const NOISE_FLOOR: f64 = 1024.0 * EPS;

/// `f64` or `Complex64`. Narrower input is widened as it is read.
///
/// The kernels read scalars as runs of `f64`, so the trait is sealed against other types.
pub trait Scalar: ComplexField<RealField = f64> + bytemuck::Pod + sealed::Sealed {
    const COMPLEX: bool;
    /// The number of `f64` in one value.
    const PARTS: usize = if Self::COMPLEX { 2 } else { 1 };
    const ZERO: Self;
    const ONE: Self;

    /// Builds a value; `f64` ignores `im`.
    fn from_parts(re: f64, im: f64) -> Self;

    /// Applies `f` to the real part, and to the imaginary part if there is one.
    #[inline(always)]
    fn map_parts(self, f: impl Fn(f64) -> f64) -> Self {
        let im = if Self::COMPLEX { f(self.imaginary()) } else { 0.0 };
        Self::from_parts(f(self.real()), im)
    }

    /// `self * 2^exponent`, rounded once, for any exponent.
    #[inline]
    fn ldexp(self, exponent: i32) -> Self {
        if exponent == 0 {
            return self;
        }
        match exponent {
            -1022..=1023 => self.scale(f64::from_bits(((exponent + 1023) as u64) << 52)),
            _ => self.map_parts(|part| libm::scalbn(part, exponent)),
        }
    }
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for f64 {}
    impl Sealed for super::Complex64 {}
}

impl Scalar for f64 {
    const COMPLEX: bool = false;
    const ZERO: Self = 0.0;
    const ONE: Self = 1.0;

    #[inline(always)]
    fn from_parts(re: f64, _: f64) -> Self {
        re
    }
}

impl Scalar for Complex64 {
    const COMPLEX: bool = true;
    const ZERO: Self = Self::new(0.0, 0.0);
    const ONE: Self = Self::new(1.0, 0.0);

    #[inline(always)]
    fn from_parts(re: f64, im: f64) -> Self {
        Self::new(re, im)
    }
}

/// The `e` for which `|value| / 2^e` lies in `[0.5, 1)`; 0 for zero, NaN and infinities.
#[inline]
pub fn exponent_of(value: f64) -> i32 {
    libm::frexp(value).1
}

/// `2^exponent`, for an exponent in the normal range.
#[inline]
pub fn power_of_two(exponent: i32) -> f64 {
    debug_assert!((-1022..=1023).contains(&exponent));
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// An exponent `e` that brings `largest / 2^e` near 1, with both `2^e` and `2^-e` normal.
#[inline]
pub fn scaling_exponent(largest: f64) -> i32 {
    exponent_of(largest).clamp(-1022, 1022)
}

/// The sum of squared moduli, with no guard against overflow.
#[inline]
pub fn sum_of_squares<T: Scalar>(values: &[T]) -> f64 {
    let (groups, rest) = bytemuck::cast_slice::<T, f64>(values).as_chunks::<4>();
    let mut sums = [0.0; 4];
    for group in groups {
        for lane in 0..4 {
            sums[lane] += group[lane] * group[lane];
        }
    }
    let tail = rest.iter().fold(0.0, |sum, part| sum + part * part);
    (sums[0] + sums[1]) + (sums[2] + sums[3]) + tail
}

/// The largest absolute value of any real or imaginary part; NaN is passed over.
#[inline]
pub fn largest_part<T: Scalar>(values: &[T]) -> f64 {
    let parts = bytemuck::cast_slice::<T, f64>(values);
    parts.iter().fold(0.0, |largest, part| largest.max(part.abs()))
}

/// The 2-norm, free of overflow and underflow.
#[inline]
pub fn norm<T: Scalar>(values: &[T]) -> f64 {
    let sum = sum_of_squares(values);
    // Above 1e-280 the squares that underflowed are too small to change the sum.
    if (1e-280..f64::INFINITY).contains(&sum) || sum.is_nan() {
        return sum.sqrt();
    }
    let exponent = scaling_exponent(largest_part(values));
    let factor = power_of_two(-exponent);
    let squares = values.iter().map(|v| v.scale(factor).modulus_squared());
    squares.fold(0.0, |sum, square| sum + square).sqrt().ldexp(exponent)
}
