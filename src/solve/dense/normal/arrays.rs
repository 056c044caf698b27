//! `lstsq` and `solve` by the normal equations.

use super::operator::by_operator;
use super::problem::{Goal, NormalProblem, NormalSolutions};
use super::refined::by_refinement;
use crate::design::{Rows, Strided};
use crate::error::{Error, Result};
use crate::matrix::{Columns, ColumnsMut, Matrix, zeros};
use crate::scalar::{EPS32, Scalar};
use crate::solve::plan::Route;
use crate::solve::{Options, Residual, Solution};

/// The relative error that a residual sum of squares in double precision may have.
pub const RSS_TOLERANCE: f64 = 1e-12;

/// Solves a real problem with no intercept by [`Route::Operator`] or [`Route::Normal`], unless that
/// declines. `b` is the problem's targets, and `by_triangle` solves those that the route leaves.
pub fn solve<T: Scalar>(
    route: Route,
    problem: NormalProblem<'_>,
    b: Strided<'_>,
    options: &Options,
    by_triangle: impl Fn(&dyn Rows<T>) -> Result<Solution<T>>,
) -> Result<Option<Solution<T>>> {
    if T::COMPLEX {
        return Ok(None);
    }
    let goal = Goal {
        tolerance: if options.single { Goal::SINGLE_TOLERANCE } else { options.tolerance },
        rss_tolerance: Some(if options.single { Goal::SINGLE_TOLERANCE } else { RSS_TOLERANCE }),
        keeps_factor: false,
    };
    let solved = if route == Route::Operator {
        by_operator(problem, goal)?
    } else {
        by_refinement(problem, goal)?
    };
    let Some((factor, NormalSolutions { x, fits })) = solved else { return Ok(None) };
    let (n, k) = x.shape();
    let x = Matrix::from_vec(n, k, bytemuck::cast_vec::<f64, T>(x.data.into()));
    let residuals = fits.iter().map(|fit| Residual::of_norm(fit.residual_norm)).collect();
    let rounding = if options.single { EPS32 } else { 0.0 };
    let errors = fits.iter().map(|fit| fit.error + rounding).collect();
    let mut solution =
        Solution { cond: factor.extremes()?.cond(), ..Solution::new(x, residuals, errors, n) };
    let unsolved = Vec::from_iter((0..k).filter(|&target| !fits[target].is_solved()));
    match solve_again(&mut solution, &unsolved, b, by_triangle) {
        // The triangle of all the targets meets the same NaN or inf, and says where it is.
        Err(Error::NotFinite { .. }) => Ok(None),
        outcome => outcome.map(|()| Some(solution)),
    }
}

/// Replaces the solutions of some `targets`, a batch at a time, so that few of them are ever copied.
fn solve_again<T: Scalar>(
    solution: &mut Solution<T>,
    targets: &[usize],
    b: Strided<'_>,
    by_triangle: impl Fn(&dyn Rows<T>) -> Result<Solution<T>>,
) -> Result<()> {
    /// The entries of the targets in a batch, unless it takes more to repay the triangle of the matrix.
    const BATCH_TARGET_ENTRIES: usize = 1 << 20;
    let m = b.shape().0;
    for targets in targets.chunks((BATCH_TARGET_ENTRIES / m).max(solution.x.nrows())) {
        let mut transposed = zeros::<T>(targets.len(), m)?;
        b.transposed().gather(Some(targets), transposed.all_mut());
        let again = by_triangle(&Strided::from(transposed.all()).transposed())?;
        for (i, &target) in targets.iter().enumerate() {
            solution.x.set_column(target, &again.x.column(i));
            solution.residuals[target] = again.residuals[i];
            solution.error[target] = again.error[i];
        }
    }
    Ok(())
}
