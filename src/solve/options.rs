//! How a problem is to be solved.

use std::str::FromStr;

use crate::error::{Error, Result};
use crate::rank::cutoff::Threshold;
use crate::scalar::EPS32;
use crate::solve::stopping::MOST_REFINEMENTS;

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

impl FromStr for Method {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = [("auto", Self::Auto), ("qr", Self::Qr), ("svd", Self::Svd)];
        let refusal =
            || Error::Invalid(format!("method must be \"auto\", \"qr\" or \"svd\", not {name:?}"));
        known.iter().find(|each| each.0 == name).map(|each| each.1).ok_or_else(refusal)
    }
}

/// How to solve a problem whose triangle is known.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub threshold: Threshold,
    pub method: Method,
    pub truncation: Truncation,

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
}

/// How to factor at a rank that is not full.
#[derive(Clone, Copy, Debug, Default)]
pub struct Truncation {
    /// Use the SVD even where a pivoted QR would do.
    pub by_svd: bool,
    /// This many leading coefficients do not count in the length of a solution.
    pub uncounted: usize,
    /// Measure the length of a solution on the judged columns, not in the user's units.
    pub judged_units: bool,
    pub name_aliased: bool,
}
