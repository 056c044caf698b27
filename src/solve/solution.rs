//! The results of a solve.

use crate::matrix::Matrix;
use crate::scalar::Scalar;

/// The size of a weighted residual, without the penalty: its norm is `√square * 2^exponent`. The
/// two are kept apart because the sum of squares may be out of range where the norm is not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Residual {
    pub square: f64,
    pub exponent: i32,
}

impl Residual {
    pub fn of_norm(norm: f64) -> Self {
        let (mantissa, exponent) = libm::frexp(norm);
        Self { square: mantissa * mantissa, exponent }
    }

    #[inline]
    pub fn sum_of_squares(self) -> f64 {
        self.square.ldexp(2 * self.exponent)
    }

    pub fn norm(self) -> f64 {
        self.square.sqrt().ldexp(self.exponent)
    }
}

/// The answer for each right-hand side, and what was learnt about the matrix.
#[derive(Clone, Debug)]
pub struct Solution<T> {
    pub x: Matrix<T>,
    /// The low parts of `x` in double-double, if `x` was refined and they were asked for.
    pub low: Option<Matrix<T>>,
    pub residuals: Vec<Residual>,
    /// A bound on the relative error of `x`, in the 2-norm with columns scaled to unit length.
    pub error: Vec<f64>,
    pub rank: usize,
    /// An estimate of the ratio of the largest to the smallest singular value that was kept.
    pub cond: f64,
    /// The singular values. `lstsq` gives those of the matrix itself, and `polyfit` those of its
    /// columns at unit length. Other solvers leave the vector empty.
    pub singular_values: Vec<f64>,
    /// The columns that are not zero but were dropped as rounding noise.
    pub lost: Vec<usize>,
    /// The columns that take part in a linear dependency, if they were asked for.
    pub aliased: Vec<usize>,
    /// The weight of the penalty for each right-hand side, if the solver chose it.
    pub l2: Vec<f64>,
}

impl<T: Scalar> Solution<T> {
    #[inline]
    pub fn new(x: Matrix<T>, residuals: Vec<Residual>, error: Vec<f64>, rank: usize) -> Self {
        Self {
            x,
            low: None,
            residuals,
            error,
            rank,
            cond: 1.0,
            singular_values: Vec::new(),
            lost: Vec::new(),
            aliased: Vec::new(),
            l2: Vec::new(),
        }
    }
}
