//! One number from each of several problems, so that a scalar algorithm solves them all at once.
//!
//! The operations are plain loops of a fixed length, which become vector instructions when they
//! are inlined under [`super::vectorized`].

use std::ops::{Add, AddAssign, Mul, Neg, Sub, SubAssign};

use crate::double::Double;
use crate::scalar::Scalar;

/// The number of problems that are solved at once. They fill one AVX-512 vector, or two AVX2
/// vectors whose latencies overlap.
pub const LANES: usize = 8;

/// One number from each of [`LANES`] problems, with arithmetic lane by lane.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(64))]
pub struct Lanes<T>(pub [T; LANES]);

impl<T: Scalar> Lanes<T> {
    pub const ZERO: Self = Self([T::ZERO; LANES]);
    pub const ONE: Self = Self([T::ONE; LANES]);

    #[inline(always)]
    pub fn from_fn(value: impl Fn(usize) -> T) -> Self {
        let mut result = Self::ZERO;
        for lane in 0..LANES {
            result.0[lane] = value(lane);
        }
        result
    }

    #[inline(always)]
    pub fn map<U: Scalar>(self, f: impl Fn(T) -> U) -> Lanes<U> {
        Lanes::from_fn(
            #[inline(always)]
            |lane| f(self.0[lane]),
        )
    }

    #[inline(always)]
    pub fn zip<V: Scalar, U: Scalar>(self, other: Lanes<V>, f: impl Fn(T, V) -> U) -> Lanes<U> {
        Lanes::from_fn(
            #[inline(always)]
            |lane| f(self.0[lane], other.0[lane]),
        )
    }

    #[inline(always)]
    pub fn conj(self) -> Self {
        self.map(T::conjugate)
    }

    /// The squared modulus in each lane.
    #[inline(always)]
    pub fn squared_norm(self) -> Lanes<f64> {
        self.map(T::modulus_squared)
    }

    #[inline(always)]
    pub fn scale(self, factor: Lanes<f64>) -> Self {
        self.zip(factor, T::scale)
    }

    /// Views a slice of lanes as its numbers, in memory order.
    pub fn flatten_mut(lanes: &mut [Self]) -> &mut [T] {
        // SAFETY: eight `f64` or complex numbers fill whole cache lines, so there is no padding.
        unsafe { std::slice::from_raw_parts_mut(lanes.as_mut_ptr().cast(), lanes.len() * LANES) }
    }

    /// `sum + self * x` in double-double, where `sum`, `x` and the result are each `[high, low]`
    /// parts.
    #[inline(always)]
    pub fn add_product_to(self, mut sum: [Self; 2], x: [Self; 2]) -> [Self; 2] {
        for lane in 0..LANES {
            let a = self.0[lane];
            let x = Double { hi: x[0].0[lane], lo: x[1].0[lane] };
            let total = Double { hi: sum[0].0[lane], lo: sum[1].0[lane] } + x.times_scalar(a);
            (sum[0].0[lane], sum[1].0[lane]) = (total.hi, total.lo);
        }
        sum
    }
}

impl Lanes<f64> {
    #[inline(always)]
    pub fn splat(value: f64) -> Self {
        Self([value; LANES])
    }

    /// `self * factor + term`, rounded once.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, term: Self) -> Self {
        Self::from_fn(
            #[inline(always)]
            |lane| self.0[lane].mul_add(factor.0[lane], term.0[lane]),
        )
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        self.map(f64::sqrt)
    }

    #[inline(always)]
    pub fn recip(self) -> Self {
        self.map(f64::recip)
    }

    /// The larger value in each lane; that of `other` where either is NaN.
    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        self.zip(other, |a, b| if a > b { a } else { b })
    }

    /// The smaller value in each lane; that of `other` where either is NaN.
    #[inline(always)]
    pub fn min(self, other: Self) -> Self {
        self.zip(other, |a, b| if a < b { a } else { b })
    }
}

macro_rules! lanewise {
    ($($operation:ident $method:ident),+) => {$(
        impl<T: Scalar> $operation for Lanes<T> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.zip(other, T::$method)
            }
        }
    )+};
}
lanewise!(Add add, Sub sub, Mul mul);

impl<T: Scalar> Neg for Lanes<T> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        self.map(T::neg)
    }
}

impl<T: Scalar> AddAssign for Lanes<T> {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl<T: Scalar> SubAssign for Lanes<T> {
    #[inline(always)]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

/// A double-double number from each problem.
#[derive(Clone, Copy)]
pub struct Doubles {
    pub hi: Lanes<f64>,
    pub lo: Lanes<f64>,
}

impl Doubles {
    pub const ZERO: Self = Self { hi: Lanes::ZERO, lo: Lanes::ZERO };

    #[inline(always)]
    pub fn from_fn(value: impl Fn(usize) -> Double) -> Self {
        let mut result = Self::ZERO;
        for lane in 0..LANES {
            Double { hi: result.hi.0[lane], lo: result.lo.0[lane] } = value(lane);
        }
        result
    }

    #[inline(always)]
    pub fn splat(value: Double) -> Self {
        Self { hi: Lanes::splat(value.hi), lo: Lanes::splat(value.lo) }
    }

    #[inline(always)]
    pub fn lane(&self, lane: usize) -> Double {
        Double { hi: self.hi.0[lane], lo: self.lo.0[lane] }
    }

    /// `self + a * b`, not renormalised: the low part may outgrow the rounding error of the high
    /// part, until [`Doubles::renormalized`] is called.
    #[inline(always)]
    pub fn plus_product(self, a: &Self, b: &Self) -> Self {
        let term = a.times(b);
        let sum = Self { hi: self.hi, lo: term.hi }.renormalized();
        Self { hi: sum.hi, lo: self.lo + (sum.lo + term.lo) }
    }

    /// `self - a * b`, not renormalised.
    #[inline(always)]
    pub fn minus_product(self, a: &Self, b: &Self) -> Self {
        let term = a.times(b);
        let hi = self.hi - term.hi;
        let from_term = self.hi - hi;
        let error = (self.hi - (hi + from_term)) + (from_term - term.hi);
        Self { hi, lo: self.lo + (error - term.lo) }
    }

    /// Renormalises by Knuth's two-sum, so that the high part is the rounded value of the number.
    #[inline(always)]
    pub fn renormalized(self) -> Self {
        let hi = self.hi + self.lo;
        let from_lo = hi - self.hi;
        Self { hi, lo: (self.hi - (hi - from_lo)) + (self.lo - from_lo) }
    }

    /// The product `self * other`, not renormalised. Its high part is within two roundings of the
    /// true product.
    #[inline(always)]
    pub fn times(&self, other: &Self) -> Self {
        let hi = self.hi * other.hi;
        Self {
            hi,
            lo: self
                .lo
                .mul_add(other.hi, self.hi.mul_add(other.lo, self.hi.mul_add(other.hi, -hi))),
        }
    }

    /// The reciprocal, by one Newton step, in the lanes where `kept` is 1; and zero where `kept` is
    /// 0.
    #[inline(always)]
    pub fn recip_where(&self, kept: Lanes<f64>) -> Self {
        let hi = self.hi.zip(kept, |value, kept| if kept > 0.0 { value.recip() } else { 0.0 });
        Self { hi, lo: hi * self.lo.mul_add(-hi, self.hi.mul_add(-hi, Lanes::ONE)) }
    }
}
