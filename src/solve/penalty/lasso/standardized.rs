//! One target's lasso, in units in which every column has length near 1.

use crate::error::Result;
use crate::factor::dense::inner;
use crate::matrix::{Columns, Matrix, as_column};
use crate::scalar::{EPS, Scalar, norm};

/// If the square root of its ridge is above this, a column of length 1 moves the fit by under
/// `EPS²`. It is left out and solved for afterwards, since its scaled coefficient might underflow.
const OVERWHELMING_RIDGE: f64 = 1.0 / EPS;

/// The objective `‖a x - b‖² + sum((ridge_roots x)²) + 2 sum(bounds |x|)`.
#[derive(Clone, Debug)]
pub struct Standardized<'a> {
    pub a: &'a Matrix<f64>,
    pub b: &'a [f64],
    /// The norms of the columns of `a`.
    pub lengths: &'a [f64],
    /// The bound on each column's correlation, which is half its `l1`. It is infinite for a column
    /// that is left out.
    pub bounds: Vec<f64>,
    /// The square root of each column's ridge.
    pub ridge_roots: Vec<f64>,
    /// Whether no unknown may be negative. Every bound is then above zero.
    pub is_positive: bool,
}

impl Standardized<'_> {
    /// Computes the product of every column with `residual`.
    pub fn correlations(&self, residual: &[f64]) -> Result<Matrix<f64>> {
        inner(self.a.all(), as_column(residual))
    }

    /// Returns the part of a `correlation` that is beyond `bound`, which is soft thresholding. If no
    /// unknown may be negative, a negative correlation has no excess.
    #[inline]
    pub fn excess(&self, correlation: f64, bound: f64) -> f64 {
        let least = if self.is_positive { f64::NEG_INFINITY } else { -bound };
        correlation - correlation.clamp(least, bound)
    }

    /// Returns the rounding error of a product of two columns of length 1: a few units for forming
    /// them, and a random walk along the sum.
    pub fn rounding(&self) -> f64 {
        (8.0 + (self.b.len() as f64).sqrt()) * EPS
    }

    /// Scales the penalties for columns that are divided by `2^exponents`, and a target that is
    /// divided by `2^target_exponent`. Returns the columns that their ridge overwhelms, with their
    /// bounds.
    pub fn set_penalties(
        &mut self,
        l1: &[f64],
        l2: &[f64],
        exponents: &[i32],
        target_exponent: i32,
    ) -> Vec<(usize, f64)> {
        let longest_residual = norm(self.b);
        let mut overwhelmed = Vec::new();
        for (j, exponent) in exponents.iter().enumerate() {
            let mut bound = l1[j].ldexp(-1 - exponent - target_exponent);
            if self.is_positive {
                bound = bound.max(f64::MIN_POSITIVE);
            }
            let root = l2.get(j).map_or(0.0, |l2| l2.sqrt().ldexp(-exponent));
            if bound >= self.lengths[j] * longest_residual {
                bound = f64::INFINITY;
            } else if root > OVERWHELMING_RIDGE {
                overwhelmed.push((j, bound));
                bound = f64::INFINITY;
            }
            self.bounds.push(bound);
            self.ridge_roots.push(root);
        }
        overwhelmed
    }
}
