//! Fitted models: their data, coefficients and statistics, and the choice between them.

pub mod aliasing;
mod axes;
pub mod columns;
pub mod data;
mod estimate;
mod exact_fit;
pub mod fit;
mod lasso;
mod leave_one_out;
pub mod path;
pub mod predict;
mod robust;
mod statistics;
pub mod student;
pub mod summary;
pub mod validation;

pub use robust::{Covariance, RESTS_ON};
pub use statistics::Statistics;

/// What a residual costs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    Squared,
    /// Twice the pinball loss of this quantile, so that 0.5 gives the absolute value.
    Quantile(f64),
}

impl Loss {
    #[inline]
    pub fn of(self, residual: f64) -> f64 {
        match self {
            Self::Squared => residual * residual,
            Self::Quantile(q) => 2.0 * residual * if residual < 0.0 { q - 1.0 } else { q },
        }
    }
}

/// What a fit minimises. Each penalty is empty, or has one entry for every column.
#[derive(Clone, Copy, Debug)]
pub struct Objective<'a> {
    pub loss: Loss,
    pub l2: &'a [f64],
    pub l1: &'a [f64],
}

impl Objective<'_> {
    pub const PLAIN: Self = Self { loss: Loss::Squared, l2: &[], l1: &[] };

    /// Whether this is least squares with no penalty, for which inference is defined.
    pub fn is_plain(&self) -> bool {
        self.loss == Loss::Squared && self.l2.is_empty() && self.l1.is_empty()
    }
}
