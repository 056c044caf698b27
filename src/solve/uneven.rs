//! The one check on rows that are far apart in size, as under fill values or extreme weights.
//!
//! Least squares and ridge solve such problems on a [graded](crate::factor::Graded) triangle. Other
//! tasks compare whole rows in floating point, where the small ones are lost beside the large. The
//! measure is the *depth*: the binary orders between the large rows and the small rows that the
//! answer needs. Each task has a limit on it.

use crate::error::{Error, Result};
use crate::factor::EVEN_ORDERS;
use crate::factor::triangle::Triangle;
use crate::scalar::{NOISE_FLOOR, Scalar, exponent_of, largest_part};

/// The most columns of a lasso that is solved in double-double, which takes about a second there.
pub const DEEP_LASSO_COLUMNS: usize = 140;

/// A computation that loses its accuracy beyond some depth.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Task {
    RobustErrors,
    /// Finding which columns the absorbed factors span.
    AbsorbedEffects,
    /// Iterating for the effects of this many factors, which is two or more.
    CrossedEffects(usize),
    CrossValidation,
    Instruments,
    /// The lasso on this many columns.
    Lasso(usize),
    AbsoluteLoss,
    /// A robust loss, or errors in the inputs.
    Reweighting,
    Constraints,
    /// Finding the rank of a sparse matrix that is too large for a triangle.
    LargeSparse,
}

/// What makes the rows uneven. Weights do no harm to a task that treats them as costs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// Huge entries in the design.
    Entries,
    Weights,
    /// Huge entries in a target, where the design alone is within its limit.
    Target,
}

impl Task {
    /// Returns the greatest depth at which the task is still accurate.
    fn limit(self, cause: Cause) -> i32 {
        const ANY: i32 = i32::MAX;
        let (by_entries, by_weights, by_target) = match self {
            // A heavy row has a large residual too, so its score has the square of its rounding
            // error.
            Self::RobustErrors => (36, 20, 36),
            Self::AbsorbedEffects => (36, 36, 36),
            // These depths are ratios of weights of about 1e12 and 1e10.
            Self::CrossedEffects(2) => (ANY, 20, ANY),
            Self::CrossedEffects(_) => (ANY, 17, ANY),
            Self::CrossValidation | Self::AbsoluteLoss => (42, ANY, 42),
            // Columns that share large entries enter one at a time, and the first gains little.
            Self::Lasso(..=DEEP_LASSO_COLUMNS) => (48, 64, 64),
            Self::Lasso(_) => (EVEN_ORDERS, EVEN_ORDERS, EVEN_ORDERS),
            // The stages are made from the triangle as it stands, so they lose a decimal digit for
            // every three binary orders of depth.
            Self::Instruments => (24, 24, 24),
            Self::Reweighting => (30, 30, ANY),
            Self::Constraints => (36, 36, 36),
            Self::LargeSparse => (33, 33, ANY),
        };
        match cause {
            Cause::Entries => by_entries,
            Cause::Weights => by_weights,
            Cause::Target => by_target,
        }
    }

    /// Whether the task is accurate at this `depth`.
    pub fn allows(self, depth: i32, cause: Cause) -> bool {
        depth <= self.limit(cause)
    }

    /// Refuses the task at a `depth` beyond its limit.
    pub fn check(self, depth: i32, cause: Cause) -> Result<()> {
        if self.allows(depth, cause) { Ok(()) } else { Err(self.refusal(Vec::new())) }
    }

    /// Returns the error that refuses this task. It lists the `targets` that are at fault, if the
    /// design is not.
    pub fn refusal(self, targets: Vec<usize>) -> Error {
        let task = match self {
            Self::RobustErrors => "robust standard errors",
            Self::AbsorbedEffects | Self::CrossedEffects(_) => "absorbed effects",
            Self::CrossValidation => "cross-validation",
            Self::Instruments => "instruments",
            Self::Lasso(_) => "the lasso",
            Self::AbsoluteLoss => "the absolute loss",
            Self::Reweighting => "a robust loss or sigma_x",
            Self::Constraints => "a constrained fit",
            Self::LargeSparse => "a sparse matrix of this size",
        };
        Error::UnevenRows { task, targets }
    }
}

/// Returns the depth of the columns of `A`, once the first `skipped` have been taken out. A huge
/// entry that has a column to itself adds no depth, since it takes nothing from the other columns.
pub fn depth_of_design<T: Scalar>(triangle: &Triangle<T>, skipped: usize) -> i32 {
    triangle.graded.as_ref().map_or(0, |graded| graded.depth(skipped, None))
}

/// Returns the depth of the columns of `A` together with one target, once the first `skipped`
/// columns have been taken out. The target's offset from zero uses up digits too.
pub fn depth_with_target<T: Scalar>(triangle: &Triangle<T>, skipped: usize, target: usize) -> i32 {
    let Some(graded) = &triangle.graded else { return 0 };
    let column = triangle.unknowns() + target;
    let depth = graded.depth(skipped, Some(column));
    // The residual is a sample of the target's variation. So is the last pivot row, unless it is
    // that of the first column, which takes any offset.
    let last = graded.rows.nrows() - 1;
    let explained = graded.rows[(last, column)].modulus_squared();
    let residual = triangle.rss[target];
    if depth <= EVEN_ORDERS || residual <= NOISE_FLOOR.powi(2) * explained {
        return depth;
    }
    let variation = if graded.order[last] > 0 { residual + explained } else { residual };
    depth.max((exponent_of(triangle.squared_norm(column)) - exponent_of(variation)) / 2)
}

/// Returns the depth of rows of these `sizes`, for use where there is no triangle. It is the number
/// of binary orders from the largest size to the median of those that are not zero.
pub fn depth_of_sizes(mut sizes: Vec<f64>) -> i32 {
    sizes.retain(|&size| size > 0.0);
    if sizes.is_empty() {
        return 0;
    }
    let largest = largest_part(&sizes);
    let middle = sizes.len() / 2;
    let (_, &mut median, _) = sizes.select_nth_unstable_by(middle, f64::total_cmp);
    (largest.log2() - median.log2()).ceil() as i32
}
