//! One target's lasso, in units in which every column has length near 1.

use crate::error::Result;
use crate::factor::dense::inner;
use crate::matrix::{Columns, Matrix, as_column};
use crate::scalar::{EPS, Scalar, norm};

/// Beyond this root of a ridge, a column of length 1 moves the fit by under `EPS²`. It is left out
/// and solved for afterwards, since its scaled coefficient might underflow.
const OVERWHELMING_RIDGE: f64 = 1.0 / EPS;

/// `‖a x - b‖² + sum((roots x)²) + 2 sum(bounds |x|)`.
#[derive(Clone, Debug)]
pub struct Standardized<'a> {
    pub a: &'a Matrix<f64>,
    pub b: &'a [f64],
    /// Of the columns of `a`.
    pub lengths: &'a [f64],
    /// Infinite for a column that is left out.
    pub bounds: Vec<f64>,
    pub roots: Vec<f64>,
    /// Whether no unknown may be negative. Every bound is then above zero.
    pub is_positive: bool,
}

impl Standardized<'_> {
    /// The product of every column with `residual`.
    pub fn correlations(&self, residual: &[f64]) -> Result<Matrix<f64>> {
        inner(self.a.all(), as_column(residual))
    }

    /// The rounding error of a product of two columns of length 1: a few units for forming them,
    /// and a random walk along the sum.
    pub fn rounding(&self) -> f64 {
        (8.0 + (self.b.len() as f64).sqrt()) * EPS
    }

    /// Scales the penalties as the columns and the target were. Returns the columns that their
    /// ridge overwhelms, with their bounds.
    pub fn set_penalties(
        &mut self,
        l1: &[f64],
        l2: &[f64],
        exponents: &[i32],
        target: i32,
    ) -> Vec<(usize, f64)> {
        let (longest_residual, mut overwhelmed) = (norm(self.b), Vec::new());
        for (j, exponent) in exponents.iter().enumerate() {
            let mut bound = l1[j].ldexp(-1 - exponent - target);
            if self.is_positive {
                bound = bound.max(f64::MIN_POSITIVE);
            }
            let root = l2.get(j).map_or(0.0, |l2| l2.sqrt().ldexp(-exponent));
            if bound >= self.lengths[j] * longest_residual {
                bound = f64::INFINITY;
            } else if root > OVERWHELMING_RIDGE {
                overwhelmed.push((j, std::mem::replace(&mut bound, f64::INFINITY)));
            }
            self.bounds.push(bound);
            self.roots.push(root);
        }
        overwhelmed
    }
}
