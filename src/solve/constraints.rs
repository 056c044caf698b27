//! The constraints `lower <= x <= upper` and `C x = d`.

use crate::error::{Error, Result};
use crate::matrix::{Columns, Matrix, as_column, zeros};

/// Bounds on the unknowns, and linear equalities among them.
#[derive(Clone, Debug)]
pub struct Constraints {
    /// The lower bound of each unknown.
    pub lower: Vec<f64>,
    /// The upper bound of each unknown.
    pub upper: Vec<f64>,
    /// The matrix `C` of the equalities, which may have no rows.
    pub(super) c: Matrix<f64>,
    /// The right-hand side of the equalities, with one column for all targets or one for each.
    pub(super) d: Matrix<f64>,
    /// Whether to look for the minimum-norm solution, if several solutions are optimal.
    pub is_shortest: bool,
}

impl Constraints {
    /// Checks and stores the bounds, and the equalities `[C, d]` if there are any.
    pub fn new(lower: Vec<f64>, upper: Vec<f64>, equals: Option<[Matrix<f64>; 2]>) -> Result<Self> {
        let [c, d] = match equals {
            Some(matrices) => matrices,
            None => [zeros(0, lower.len())?, zeros(0, 1)?],
        };
        let refuse = |message: &str| Err(Error::Invalid(message.into()));
        if upper.len() != lower.len() || c.ncols() != lower.len() || c.nrows() != d.nrows() {
            return refuse("the constraints do not match the unknowns");
        }
        if !c.iter().chain(&d).all(|entry| entry.is_finite()) {
            return refuse("equals has NaN or inf");
        }
        for (j, (&low, &high)) in lower.iter().zip(&upper).enumerate() {
            if low.is_nan() || high.is_nan() {
                return refuse(&format!("bound {j} is NaN; for no bound, use None or inf"));
            }
            if low > high || low == f64::INFINITY || high == f64::NEG_INFINITY {
                return refuse(&format!(
                    "no number lies between the lower bound {low} and the upper bound {high} of unknown {j}"
                ));
            }
        }
        Ok(Self { lower, upper, c, d, is_shortest: true })
    }

    /// Whether every entry of `x` is within its bounds.
    pub fn admits(&self, x: &[f64]) -> bool {
        x.iter().enumerate().all(|(j, x)| (self.lower[j]..=self.upper[j]).contains(x))
    }

    /// Whether there is no upper bound, and every unknown after the first `free` has the lower
    /// bound 0.
    pub fn are_signs(&self, free: usize) -> bool {
        self.lower[free..].iter().all(|&low| low == 0.0)
            && self.upper.iter().all(|&high| high == f64::INFINITY)
    }

    /// Returns the constraints of one target alone. A single column of `d` serves every target.
    pub fn of_target(&self, target: usize) -> Self {
        let d = if target < self.d.ncols() {
            as_column(self.right_side(target)).into_owned()
        } else {
            self.d.clone()
        };
        Self { d, ..self.clone() }
    }

    /// Returns the right-hand side `d` of the equalities for one target.
    pub(super) fn right_side(&self, target: usize) -> &[f64] {
        self.d.col(if self.d.ncols() == 1 { 0 } else { target })
    }
}
