//! The derivative of a function that can only be evaluated, such as one of the user's.
//!
//! Central differences at the steps `h` and `2h` are combined by Richardson extrapolation, which
//! leaves an error of order `h⁴`. Where the two disagree, as they do beside a kink or a pole, that row
//! is tried again with a shorter step. So each row gets a step of its own, and about twelve digits.

use crate::error::Result;
use crate::interrupt;
use crate::matrix::{Columns, Matrix, tabulate};
use crate::scalar::EPS;

/// The two central differences are accepted if they agree to this relative tolerance. The error of
/// their extrapolation is then about the square of the tolerance.
const AGREEMENT_OF_DIFFERENCES: f64 = 1e-6;
/// Each attempt divides the step by this.
const STEP_DIVISOR: f64 = 16.0;
/// The last attempt has a step some 1e-20 of the first.
const MOST_STEP_ATTEMPTS: usize = 18;
/// The values of the function may be wrong by this many roundings.
const ROUNDINGS_IN_A_VALUE: f64 = 16.0;

/// The values of a function in some rows.
pub struct FunctionValues {
    pub values: Matrix<f64>,
    /// The relative precision that they were computed in, if that is coarser than `f64`'s.
    pub precision: f64,
}

/// The first step, for a variable whose values lie over a range of this `width`.
///
/// It has few significant bits, so that adding it is mostly exact. It is not a round number, because
/// a periodic function looks flat at steps that are multiples of its period.
pub fn first_step(width: f64) -> f64 {
    const GOLDEN_SECTION_IN_TEN_BITS: f64 = 633.0 / 1024.0;
    GOLDEN_SECTION_IN_TEN_BITS * (width.log2().floor() - 8.0).exp2()
}

/// Returns the derivative at zero of a matrix of this `shape` that depends on a shift, or NaN where it
/// has none. `evaluate(rows, shift)` gives the listed rows of the matrix.
pub fn derivative(
    (rows, columns): (usize, usize),
    first_step: f64,
    mut evaluate: impl FnMut(&[usize], f64) -> Result<FunctionValues>,
) -> Result<Matrix<f64>> {
    let mut result = tabulate(rows, columns, |_, _| f64::NAN)?;
    let mut pending = Vec::from_iter(0..rows);
    // A relative tolerance cannot accept a derivative of zero. So each column also has an absolute
    // tolerance, which is a tiny multiple of the mean size of its derivatives.
    let mut negligible = vec![0.0; columns];
    let mut step = first_step;
    for attempt in 0..MOST_STEP_ATTEMPTS {
        if pending.is_empty() {
            break;
        }
        let [far_left, left, right, far_right] =
            [-2.0, -1.0, 1.0, 2.0].map(|multiple| evaluate(&pending, multiple * step));
        let stencil = [far_left?, left?, right?, far_right?];
        let rounding = ROUNDINGS_IN_A_VALUE * stencil[0].precision.max(EPS) / step;
        let mut is_pending = vec![false; pending.len()];
        for j in 0..columns {
            let [far_left, left, right, far_right] = stencil.each_ref().map(|at| at.values.col(j));
            if attempt == 0 {
                let changes = left.iter().zip(right).map(|(left, right)| (right - left).abs());
                let total: f64 = changes.filter(|change| change.is_finite()).sum();
                negligible[j] = AGREEMENT_OF_DIFFERENCES.powi(2) * total / (step * rows as f64);
            }
            for (i, &row) in pending.iter().enumerate() {
                if !result[(row, j)].is_nan() {
                    continue;
                }
                let near = (right[i] - left[i]) / (2.0 * step);
                let far = (far_right[i] - far_left[i]) / (4.0 * step);
                let allowed = AGREEMENT_OF_DIFFERENCES * near.abs()
                    + rounding * left[i].abs().max(right[i].abs())
                    + negligible[j];
                if (near - far).abs() <= allowed && allowed.is_finite() {
                    result[(row, j)] = near + (near - far) / 3.0;
                } else if !(left[i].is_nan() && right[i].is_nan()) {
                    // A row that has no value on either side is missing, and no step will help it.
                    is_pending[i] = true;
                }
            }
        }
        let mut flags = is_pending.into_iter();
        pending.retain(|_| flags.next() == Some(true));
        step /= STEP_DIVISOR;
        interrupt::poll()?;
    }
    Ok(result)
}
