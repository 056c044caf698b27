//! The constraints `lower <= x <= upper` and `C x = d`.

use crate::error::{Error, Result};
use crate::matrix::{Columns, Matrix, as_column, zeros};

#[derive(Clone, Debug)]
pub struct Constraints {
    /// One for each unknown.
    pub lower: Vec<f64>,
    pub upper: Vec<f64>,
    /// They may have no rows. `d` has one column, or one for each target.
    pub(super) c: Matrix<f64>,
    pub(super) d: Matrix<f64>,
    /// Whether to look for the shortest, if several are optimal.
    pub is_shortest: bool,
}

impl Constraints {
    pub fn new(lower: Vec<f64>, upper: Vec<f64>, equals: Option<[Matrix<f64>; 2]>) -> Result<Self> {
        let [c, d] =
            equals.map_or_else(|| Ok([zeros(0, lower.len())?, zeros(0, 1)?]), Result::Ok)?;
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

    /// Whether each of `x` is within its bounds.
    pub fn admits(&self, x: &[f64]) -> bool {
        x.iter().enumerate().all(|(j, x)| (self.lower[j]..=self.upper[j]).contains(x))
    }

    /// Whether all they ask is that no unknown after the first `free` be negative.
    pub fn are_signs(&self, free: usize) -> bool {
        self.lower[free..].iter().all(|&low| low == 0.0)
            && self.upper.iter().all(|&high| high == f64::INFINITY)
    }

    pub fn of_target(&self, target: usize) -> Self {
        let d = if target < self.d.ncols() {
            as_column(self.sums(target)).into_owned()
        } else {
            self.d.clone()
        };
        Self { d, ..self.clone() }
    }

    /// The right-hand side of the equalities for one target.
    pub(super) fn sums(&self, target: usize) -> &[f64] {
        self.d.col(if self.d.ncols() == 1 { 0 } else { target })
    }
}
