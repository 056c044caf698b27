//! Double-double numbers: an unevaluated sum of two `f64`, good to about 32 digits.

use std::iter::Sum;
use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::scalar::Scalar;

/// The number `hi + lo`, where `hi` is that sum rounded to the working type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Double<T = f64> {
    pub hi: T,
    pub lo: T,
}

impl<T: Scalar> Double<T> {
    pub const ZERO: Self = Self { hi: T::ZERO, lo: T::ZERO };
    pub const ONE: Self = Self { hi: T::ONE, lo: T::ZERO };

    /// The exact sum `a + b`, by Knuth's two-sum. Complex numbers are summed part by part.
    #[inline(always)]
    pub fn sum_of(a: T, b: T) -> Self {
        let hi = a + b;
        let from_b = hi - a;
        Self { hi, lo: (a - (hi - from_b)) + (b - from_b) }
    }

    /// Multiplies by a real number. A fused multiply-add finds the rounding error of the high
    /// part's product exactly.
    #[inline(always)]
    pub fn times(self, factor: f64) -> Self {
        let error = self.hi.map_parts(|part| f64::mul_add(part, factor, -(part * factor)));
        Self::sum_of(self.hi.scale(factor), error + self.lo.scale(factor))
    }

    /// Multiplies by a real or complex number of the working type.
    #[inline(always)]
    pub fn times_scalar(self, factor: T) -> Self {
        if !T::COMPLEX {
            return self.times(factor.real());
        }
        let times_i = |value: T| T::from_parts(-value.imaginary(), value.real());
        self.times(factor.real())
            + Self { hi: times_i(self.hi), lo: times_i(self.lo) }.times(factor.imaginary())
    }

    /// `self * 2^exponent`.
    #[inline]
    pub fn ldexp(self, exponent: i32) -> Self {
        Self { hi: self.hi.ldexp(exponent), lo: self.lo.ldexp(exponent) }
    }
}

impl<T: Scalar> From<T> for Double<T> {
    #[inline(always)]
    fn from(hi: T) -> Self {
        Self { hi, lo: T::ZERO }
    }
}

impl<T: Scalar> Add for Double<T> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let high = Self::sum_of(self.hi, other.hi);
        Self::sum_of(high.hi, high.lo + (self.lo + other.lo))
    }
}

impl<T: Scalar> Neg for Double<T> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self { hi: -self.hi, lo: -self.lo }
    }
}

impl<T: Scalar> Sub for Double<T> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Double {
    /// The square root, by one Newton step from that of the high part. The number must not be
    /// negative.
    pub fn sqrt(self) -> Self {
        let root = self.hi.sqrt();
        if root == 0.0 {
            return Self::ZERO;
        }
        Self::sum_of(root, (self - Self::from(root).times(root)).hi / (2.0 * root))
    }

    /// The product `self * other`, not renormalised: its high part is just the rounded product of
    /// the two high parts.
    #[inline(always)]
    pub fn loose_product(self, other: Self) -> Self {
        let hi = self.hi * other.hi;
        Self {
            hi,
            lo: self
                .lo
                .mul_add(other.hi, self.hi.mul_add(other.lo, self.hi.mul_add(other.hi, -hi))),
        }
    }

    /// `self + a * b`, not renormalised: the low part may outgrow the rounding error of the high
    /// part. A short sum of products needs renormalising only at its end.
    #[inline(always)]
    pub fn plus_product(self, a: Self, b: Self) -> Self {
        let term = a.loose_product(b);
        let sum = Self::sum_of(self.hi, term.hi);
        Self { hi: sum.hi, lo: self.lo + (sum.lo + term.lo) }
    }
}

impl Mul for Double {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        let hi = self.hi * other.hi;
        let error = self.hi.mul_add(other.hi, -hi);
        Self::sum_of(hi, error + (self.hi * other.lo + self.lo * other.hi))
    }
}

impl Div for Double {
    type Output = Self;

    #[inline(always)]
    fn div(self, other: Self) -> Self {
        let quotient = self.hi / other.hi;
        Self::sum_of(quotient, (self - other.times(quotient)).hi / other.hi)
    }
}

impl<T: Scalar> Sum for Double<T> {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::ZERO, Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn products_of_53_bit_integers_are_exact() {
        let (a, b) = (9_007_199_254_740_881_i128, 4_503_599_627_370_449_i128);
        let product = Double::from(a as f64) * Double::from(b as f64);
        assert_eq!(product.hi as i128 + product.lo as i128, a * b);
    }

    #[test]
    fn a_third_times_three_is_one_to_31_digits() {
        let third = Double::ONE / Double::from(3.0);
        assert!((third.times(3.0) - Double::ONE).hi.abs() < 1e-31);
    }
}
