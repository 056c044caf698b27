//! The options that say how a problem is to be solved.

use std::str::FromStr;

use crate::error::{Error, Result};
use crate::rank::cutoff::Threshold;
use crate::scalar::{EPS, EPS32};
use crate::solve::stopping::MOST_REFINEMENTS;

/// Refinement starts when the bound on the relative error is above this tolerance. It is just under
/// the 1e-13 that is promised, to leave room for the final rounding.
pub const TOLERANCE: f64 = 9e-14;

/// The factorisation that the user asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Method {
    /// The planner chooses.
    #[default]
    Auto,
    /// Householder QR and a triangular solve. It is an error if the rank is not full.
    Qr,
    /// Householder QR and the SVD of the triangle.
    Svd,
}

impl FromStr for Method {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "auto" => Ok(Self::Auto),
            "qr" => Ok(Self::Qr),
            "svd" => Ok(Self::Svd),
            _ => Err(Error::Invalid(format!(
                "method must be \"auto\", \"qr\" or \"svd\", not {name:?}"
            ))),
        }
    }
}

/// How to solve a problem whose triangle is known.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub threshold: Threshold,
    pub method: Method,
    pub truncation: Truncation,
    /// Whether the solution will be rounded to single precision.
    pub single: bool,
    /// The bound on the relative error above which a solution is refined.
    pub tolerance: f64,
    /// The most steps of refinement for one right-hand side.
    pub steps: usize,
    /// The most steps of refinement for all right-hand sides together.
    pub passes: usize,
    /// Whether to fill [`Solution::low`](crate::solve::Solution::low).
    pub keep_extended: bool,
}

impl Options {
    pub fn new(threshold: Threshold, single: bool) -> Self {
        Self {
            threshold,
            method: Method::Auto,
            truncation: Truncation::default(),
            single,
            tolerance: if single { EPS32 / 8.0 } else { TOLERANCE },
            steps: MOST_REFINEMENTS,
            passes: usize::MAX,
            keep_extended: false,
        }
    }

    /// Returns the machine epsilon of the precision in which the solution is returned.
    #[inline(always)]
    pub fn result_epsilon(&self) -> f64 {
        if self.single { EPS32 } else { EPS }
    }
}

/// How to factor at a rank that is not full.
#[derive(Clone, Copy, Debug, Default)]
pub struct Truncation {
    /// Whether to use the SVD even where a pivoted QR would do.
    pub by_svd: bool,
    /// The number of leading coefficients, such as an intercept, that do not count in the norm of
    /// the minimum-norm solution.
    pub uncounted: usize,
    /// Whether that norm is measured on the columns as their rank was judged, and not in the user's
    /// units.
    pub judged_units: bool,
    /// Whether to find the columns that take part in a linear dependency.
    pub name_aliased: bool,
}
