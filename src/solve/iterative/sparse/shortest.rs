//! The minimum-norm solution of a rank-deficient sparse problem. The norm is that of a diagonal
//! *metric* `H`, which weights the unknowns as the user's units do. The solution is the one for
//! which `H y` is orthogonal to the null space, and so in the range of the normal matrix `N`.

use super::cholesky::Cholesky;
use super::normal::NormalEquations;
use super::pair::{DoublePair, LanePair, PairSum, both};
use crate::error::Result;
use crate::scalar::{EPS, largest_part};

/// The least that is added to the diagonal of a singular `N`, well above its factor's rounding
/// errors.
pub const NULL_SPACE_SHIFT: f64 = 256.0 * EPS;
/// An entry of a null vector that is below this share of the largest is an error of the solver.
const NULL_VECTOR_ERROR: f64 = 1e-13;

/// Zeroes the weights in `metric` of the unknowns that `sample`, a random null vector, does not
/// involve. Their weights do not matter.
pub fn restrict_to_null_space(metric: Vec<f64>, sample: &[f64]) -> Vec<f64> {
    let least = NULL_VECTOR_ERROR * largest_part(sample);
    metric
        .into_iter()
        .zip(sample)
        .map(|(weight, z)| if z.abs() > least { weight } else { 0.0 })
        .collect()
}

/// Returns the least weight that is not zero. No weight may be above 1.
pub fn least_weight(metric: &[f64]) -> f64 {
    metric.iter().filter(|weight| **weight > 0.0).fold(1.0, |least, weight| weight.min(least))
}

/// Keeps the steps of a solver orthogonal to a null space of any size, with no basis for it.
///
/// A step `s` becomes `H⁻¹ N w`, with `(N + μ H) w = H s`. That is orthogonal whatever the errors
/// of `w`, since the product is in double-double, and what it changes of the fit is for the next
/// step to mend.
pub struct NullSpaceFilter<'a> {
    pub normal: &'a NormalEquations<'a>,
    /// The Cholesky factor of `N + μ H`.
    pub factor: &'a Cholesky,
    /// The diagonal of `μ H`. An unknown with no weight keeps its step.
    pub shifts: &'a [f64],
}

impl NullSpaceFilter<'_> {
    /// Replaces `step` by a step of nearly the same fit that is orthogonal to the null space.
    pub fn apply(&self, step: &mut [LanePair]) -> Result<()> {
        let weighted_step =
            step.iter().zip(self.shifts).map(|(entry, shift)| entry.map(|value| value * shift));
        let w = self.factor.solve(&Vec::from_iter(weighted_step))?;
        // At `-w`, and for targets of zero, the residual of the normal equations is `N w`.
        let negated_w =
            Vec::from_iter(w.iter().map(|entry| DoublePair::of(entry.map(|value| -value))));
        let mut image = self.normal.residual(&negated_w, &[])?.entries;
        if self.normal.blocks[0].has_ones {
            // The intercept has no weight, so its entry must be zero.
            let column = self.normal.last_column()?;
            let last = image.len() - 1;
            let share = image[last].map(|value| value / column[last]);
            for (entry, of_intercept) in image.iter_mut().zip(column) {
                *entry = both(|lane| entry[lane] - share[lane] * of_intercept);
            }
        }
        for ((step, image), &shift) in step.iter_mut().zip(image).zip(self.shifts) {
            if shift > 0.0 {
                *step = image.map(|value| value / shift);
            }
        }
        Ok(())
    }
}
