//! The kinds of number that a band is factored and solved in. One elimination serves them all.

use crate::double::Double;
use crate::kernel::{Doubles, LANES, Lanes};

/// The arithmetic of an `L D Lᵀ` factorisation. Products and sums are not renormalised, so a
/// double-double that may have cancelled must be [`renormalized`](Self::renormalized) before it is
/// a factor of a product.
pub trait BandNumber: Copy + Send + Sync {
    const ZERO: Self;

    fn constant(value: Double) -> Self;

    fn times(self, other: Self) -> Self;

    /// Returns `self - a * b`.
    fn minus_product(self, a: Self, b: Self) -> Self;

    fn renormalized(self) -> Self;
}

/// A number that can be a pivot.
pub trait PivotNumber: BandNumber {
    /// Returns the reciprocal, or zero if the number is not positive.
    fn reciprocal(self) -> Self;
}

/// One entry of each of several right-hand sides, in double-double.
pub trait TargetNumber: BandNumber {
    /// The number of right-hand sides.
    const LANES: usize;

    fn from_lanes(value: impl Fn(usize) -> f64) -> Self;

    fn lane(&self, lane: usize) -> Double;

    /// Returns `self - factor * other`.
    #[inline(always)]
    fn minus_multiple(self, factor: f64, other: Self) -> Self {
        self.minus_product(Self::constant(factor.into()), other)
    }
}

/// Working precision is enough to estimate a condition number.
impl BandNumber for f64 {
    const ZERO: Self = 0.0;

    #[inline(always)]
    fn constant(value: Double) -> Self {
        value.hi
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        self * other
    }

    #[inline(always)]
    fn minus_product(self, a: Self, b: Self) -> Self {
        a.mul_add(-b, self)
    }

    #[inline(always)]
    fn renormalized(self) -> Self {
        self
    }
}

impl BandNumber for Double {
    const ZERO: Self = Double::ZERO;

    #[inline(always)]
    fn constant(value: Double) -> Self {
        value
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        self.loose_product(other)
    }

    #[inline(always)]
    fn minus_product(self, a: Self, b: Self) -> Self {
        self.plus_product(-a, b)
    }

    /// This is Dekker's fast two-sum. If the low part is the larger, it errs by a rounding of that
    /// part, which is no more than the sum had lost already.
    #[inline(always)]
    fn renormalized(self) -> Self {
        let hi = self.hi + self.lo;
        Self { hi, lo: self.lo - (hi - self.hi) }
    }
}

impl PivotNumber for Double {
    #[inline(always)]
    fn reciprocal(self) -> Self {
        let hi = if self.hi > 0.0 { self.hi.recip() } else { 0.0 };
        Self { hi, lo: hi * self.lo.mul_add(-hi, self.hi.mul_add(-hi, 1.0)) }
    }
}

impl TargetNumber for Double {
    const LANES: usize = 1;

    #[inline(always)]
    fn from_lanes(value: impl Fn(usize) -> f64) -> Self {
        value(0).into()
    }

    #[inline(always)]
    fn lane(&self, _: usize) -> Double {
        *self
    }
}

impl BandNumber for Doubles {
    const ZERO: Self = Doubles::ZERO;

    #[inline(always)]
    fn constant(value: Double) -> Self {
        Self::splat(value)
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        Doubles::times(&self, &other)
    }

    #[inline(always)]
    fn minus_product(self, a: Self, b: Self) -> Self {
        Doubles::minus_product(self, &a, &b)
    }

    /// This is the fast two-sum, so that a target has the same bits alone and beside others.
    #[inline(always)]
    fn renormalized(self) -> Self {
        let hi = self.hi + self.lo;
        Self { hi, lo: self.lo - (hi - self.hi) }
    }
}

impl TargetNumber for Doubles {
    const LANES: usize = LANES;

    #[inline(always)]
    fn from_lanes(value: impl Fn(usize) -> f64) -> Self {
        Self { hi: Lanes::from_fn(value), lo: Lanes::ZERO }
    }

    #[inline(always)]
    fn lane(&self, lane: usize) -> Double {
        Doubles::lane(self, lane)
    }
}

/// A number at each of several weights of the penalty, with its derivative by the logarithm of the
/// weight. Its arithmetic is forward-mode automatic differentiation.
#[derive(Clone, Copy)]
pub struct Differentiated {
    pub value: Doubles,
    pub derivative: Doubles,
}

impl BandNumber for Differentiated {
    const ZERO: Self = Self { value: Doubles::ZERO, derivative: Doubles::ZERO };

    #[inline(always)]
    fn constant(value: Double) -> Self {
        Self { value: Doubles::splat(value), derivative: Doubles::ZERO }
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        let derivative = self.value.times(other.derivative);
        Self {
            value: self.value.times(other.value),
            derivative: BandNumber::renormalized(
                derivative.plus_product(&self.derivative, &other.value),
            ),
        }
    }

    #[inline(always)]
    fn minus_product(self, a: Self, b: Self) -> Self {
        let derivative = self.derivative.minus_product(&a.value, &b.derivative);
        Self {
            value: self.value.minus_product(&a.value, &b.value),
            derivative: derivative.minus_product(&a.derivative, &b.value),
        }
    }

    #[inline(always)]
    fn renormalized(self) -> Self {
        Self {
            value: BandNumber::renormalized(self.value),
            derivative: BandNumber::renormalized(self.derivative),
        }
    }
}

impl PivotNumber for Differentiated {
    #[inline(always)]
    fn reciprocal(self) -> Self {
        let value = self.value.recip_where(self.value.hi);
        let Doubles { hi, lo } = self.derivative.times(value).times(value);
        Self { value, derivative: Doubles { hi: -hi, lo: -lo } }
    }
}
