//! Four numbers that are worked on together: one vector, when inlined under [`super::vectorized`].

use std::ops::{Add, Mul, Sub};

use bytemuck::{Pod, Zeroable};

/// Four `f64`, with arithmetic lane by lane.
#[derive(Clone, Copy, Default)]
#[repr(C, align(32))]
pub struct Quad(pub [f64; Quad::LANES]);

// SAFETY: an array of `f64`, which fills its alignment.
unsafe impl Zeroable for Quad {}
// SAFETY: as above.
unsafe impl Pod for Quad {}

macro_rules! by_lane {
    ($($name:ident $method:ident $sign:tt),+) => {$(
        impl $name for Quad {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                let [a, b, c, d] = self.0;
                let [e, f, g, h] = other.0;
                Self([a $sign e, b $sign f, c $sign g, d $sign h])
            }
        }
    )+};
}
by_lane!(Add add +, Sub sub -, Mul mul *);

impl Mul<f64> for Quad {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: f64) -> Self {
        self * Self([factor; Self::LANES])
    }
}

impl Quad {
    pub const LANES: usize = 4;

    /// `self * factor + term`, rounded once.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, term: Self) -> Self {
        let [a, b, c, d] = self.0;
        let [e, f, g, h] = factor.0;
        let [i, j, k, l] = term.0;
        Self([a.mul_add(e, i), b.mul_add(f, j), c.mul_add(g, k), d.mul_add(h, l)])
    }

    /// The larger value in each lane; that of `other` where either is NaN.
    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        let [a, b, c, d] = self.0;
        let [e, f, g, h] = other.0;
        let larger = |a: f64, b: f64| if a > b { a } else { b };
        Self([larger(a, e), larger(b, f), larger(c, g), larger(d, h)])
    }

    /// The four dot products of `a` and `b`, one in each lane.
    pub fn inner(a: &[Self], b: &[Self]) -> Self {
        a.iter().zip(b).fold(Self::default(), |sum, (&a, &b)| sum + a * b)
    }
}
