//! Least-squares solutions: rank rules, choice of method, refinement, penalties and geometry.

pub mod absolute;
mod batch;
mod direct;
mod dual;
pub mod extended;
pub mod factorization;
pub mod faint;
pub mod inverse;
pub mod kernel_ridge;
pub mod lasso;
pub mod noise;
mod path;
pub mod polyfit;
pub mod range;
pub mod rank;
pub mod reduced;
mod refine;
pub mod ridge;
mod shortest;
pub mod stack;
pub mod stream;
mod wide;

pub use direct::{Settings, lstsq, solve};
pub use path::{RidgePath, Scorer};

use crate::error::Result;
use crate::factor::reduce::Route;
use crate::matrix::{Matrix, zeros};
use crate::scalar::{EPS32, Scalar};
use inverse::Truncation;
use rank::Threshold;

/// Refinement starts when the bound on the relative error is above this: just under the 1e-13
/// that is promised, to leave room for the final rounding.
pub const TOLERANCE: f64 = 9e-14;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Method {
    #[default]
    Auto,
    /// Householder reflectors and a triangular solve; an error unless the rank is full.
    Qr,
    /// Householder reflectors and the SVD of the triangle.
    Svd,
}

/// How to solve a problem whose triangle is known.
#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    pub threshold: Threshold,
    pub method: Method,
    pub truncation: Truncation,
    /// One penalty for each unknown, or empty.
    pub l2: &'a [f64],
    /// The solution will be rounded to single precision.
    pub single: bool,
    /// The relative error above which to refine.
    pub tolerance: f64,
    /// The most steps of refinement for one right-hand side.
    pub steps: usize,
    /// The most steps for all right-hand sides together.
    pub passes: usize,
    /// Fill [`Solution::low`].
    pub keep_extended: bool,
}

impl Options<'_> {
    pub fn new(threshold: Threshold, single: bool) -> Self {
        Self {
            threshold,
            method: Method::Auto,
            truncation: Truncation::default(),
            l2: &[],
            single,
            tolerance: if single { EPS32 / 8.0 } else { TOLERANCE },
            steps: refine::MOST_STEPS,
            passes: usize::MAX,
            keep_extended: false,
        }
    }

    fn route(&self) -> Route {
        if self.method == Method::Auto { Route::Fastest } else { Route::Householder }
    }
}

/// The size of a weighted residual, without the penalty: its norm is `√square * 2^exponent`. The
/// two are kept apart because the sum of squares may be out of range where the norm is not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Residual {
    square: f64,
    exponent: i32,
}

impl Residual {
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
    /// What rounding `x` lost, if it was refined and this was asked for.
    pub low: Option<Matrix<T>>,
    pub residuals: Vec<Residual>,
    /// A bound on the relative error of `x`, in the 2-norm with columns scaled to unit length.
    pub error: Vec<f64>,
    pub rank: usize,
    /// An estimate of the ratio of the largest to the smallest singular value that was kept.
    pub cond: f64,
    /// Of the matrix itself; only from [`lstsq`].
    pub singular_values: Vec<f64>,
    /// Columns that are not zero but were dropped as rounding noise.
    pub lost: Vec<usize>,
    /// Columns that take part in a dependency, if they were asked for.
    pub entangled: Vec<usize>,
}

impl<T: Scalar> Solution<T> {
    #[inline]
    fn empty(rank: usize) -> Result<Self> {
        Ok(Self {
            x: zeros(0, 0)?,
            low: None,
            residuals: Vec::new(),
            error: Vec::new(),
            rank,
            cond: 1.0,
            singular_values: Vec::new(),
            lost: Vec::new(),
            entangled: Vec::new(),
        })
    }
}
