//! A problem for the normal equations, and its solutions.

use crate::design::{Rows, Weights};
use crate::matrix::Matrix;
use crate::scalar::{EPS, EPS32};

/// The rows of each target that give its shift and its scale.
pub(super) const TARGET_SAMPLE_ROWS: usize = 8;
/// The rows of a second sample, which is taken if some target seems not to [suit](Goal::suits_target).
pub(super) const SECOND_SAMPLE_ROWS: usize = 11;

/// The problem of minimising `sum(weights * (a x + intercept - b)²) + sum(l2 * x²)`, for real data.
#[derive(Clone, Copy)]
pub struct NormalProblem<'a> {
    pub a: &'a dyn Rows<f64>,
    pub b: &'a dyn Rows<f64>,
    pub weights: Option<Weights<'a>>,
    pub has_intercept: bool,
    /// The ridge of each column of `a`, or an empty slice.
    pub l2: &'a [f64],
    /// The relative precision of the entries of `a`, from which the noise rule judges the rank.
    pub precision: f64,
}

/// What is wanted of the solutions.
#[derive(Clone, Copy)]
pub struct Goal {
    /// The largest relative error, in the 2-norm on columns of unit length. With an intercept it is that
    /// of the slopes, on centred columns.
    pub tolerance: f64,
    /// The largest relative error of a residual sum of squares, if those are wanted.
    pub rss_tolerance: Option<f64>,
    /// Whether the factor itself will give results, such as a covariance or singular values.
    pub keeps_factor: bool,
}

impl Goal {
    /// The tolerance for results that are returned in single precision.
    pub const SINGLE_TOLERANCE: f64 = 1.8e-6;

    pub(super) fn has_single_results(&self) -> bool {
        self.tolerance > EPS32
    }

    /// Whether a factor of this many `rows`, with this `contraction`, will do. If it is kept, its errors must be
    /// within those that are allowed a QR factorisation in the precision of the results.
    pub(super) fn accepts(&self, contraction: f64, rows: usize) -> bool {
        /// However many rows there are, a kept factor has at least three digits.
        const LARGEST_KEPT_ERROR: f64 = 1e-3;
        let epsilon = if self.has_single_results() { EPS32 } else { EPS };
        !self.keeps_factor || contraction <= (8.0 * epsilon * rows as f64).min(LARGEST_KEPT_ERROR)
    }

    /// Whether a bound in the norm of a whole solution will do for a target. It will not if a few huge
    /// entries, such as fill values, hide what the other rows hold. `small_step` is a difference between
    /// two ordinary entries, and `typical` is the root mean square of all, in the same scale.
    #[inline(always)]
    pub(super) fn suits_target(&self, small_step: f64, typical: f64) -> bool {
        let least_share = if self.has_single_results() { 1e-3 } else { 1e-6 };
        // Beyond this range the products of a scaled target may have overflowed or underflowed.
        let is_in_range = typical == 0.0 || (1e-12..1e12).contains(&typical);
        is_in_range && small_step >= least_share * typical
    }
}

/// What is known of one target's solution. Norms are weighted, and in the user's units.
#[derive(Clone, Copy, Default)]
pub struct TargetFit {
    /// A bound on the relative error. It is infinite if the target is left to another route.
    pub error: f64,
    pub residual_norm: f64,
    /// The target's mean, and its norm about that mean.
    pub mean: f64,
    pub variation: f64,
    /// The fitted value where every column is at its shift, if there is an intercept.
    pub centre: f64,
}

impl TargetFit {
    pub fn is_solved(&self) -> bool {
        self.error.is_finite()
    }
}

/// The solutions of all targets, in the user's units.
pub struct NormalSolutions {
    /// A column for each target, with any intercept first.
    pub x: Matrix<f64>,
    pub fits: Vec<TargetFit>,
}
