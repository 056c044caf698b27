//! The degrees of freedom that a fit uses, which are the trace of its hat matrix. Under `l1` or
//! bounds that is the hat matrix of the fit on the columns in use (Zou, Hastie and Tibshirani).

use super::fitter::{Estimate, Fitter};
use super::lasso::rank_of;
use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::rank::cutoff::Threshold;
use crate::scalar::sum_of_squares;
use crate::solve::dense::triangle::solve_reduced;
use crate::solve::inverse::Inverse;
use crate::solve::plan::{self, Conditioning, Problem, Shape, Wanted};
use crate::solve::{Objective, Options, Penalty, dispatch};

/// Returns the effective degrees of freedom of each target's estimate.
pub fn effective_df(
    fitter: &Fitter<'_>,
    objective: &Objective<'_>,
    estimate: &Estimate,
) -> Result<Vec<f64>> {
    let Objective { l1, l2, constraints, .. } = objective;
    let (n, k) = estimate.coef.shape();
    if !l1.is_some() && constraints.is_none() {
        let df = match &estimate.factors {
            Some((triangle, inverse)) if l2.is_some() => hat_trace(triangle, inverse)?,
            _ => estimate.rank as f64,
        };
        return Ok(vec![df; k]);
    }
    let plain = fitter.plain()?;
    let of_target = |target: usize| {
        interrupt::poll()?;
        let is_used = |&j: &usize| {
            let coef = estimate.coef[(j, target)];
            let is_at_bound = constraints
                .as_ref()
                .is_some_and(|bounds| coef == bounds.lower[j] || coef == bounds.upper[j]);
            (l1.of(j) == 0.0 || coef != 0.0) && !is_at_bound
        };
        let used = Vec::from_iter((0..n).filter(is_used));
        if l2.is_some() {
            let ridge = Penalty::new("l2", used.iter().map(|&j| l2.of(j)).collect())?;
            ridge_df(plain.select(&used, &[])?, fitter.summary.rows, ridge)
        } else if estimate.rank == n {
            Ok(used.len() as f64)
        } else {
            // Columns that have no penalty may be in use though they are dependent.
            Ok(rank_of(fitter, &plain, &used)? as f64)
        }
    };
    (0..k).map(of_target).collect()
}

/// The degrees of freedom of the ridge `l2` on the columns of a triangle that stands for `rows`
/// rows.
pub fn ridge_df(mut triangle: Triangle<f64>, rows: usize, l2: Penalty) -> Result<f64> {
    let objective = Objective { l2, ..Objective::default() };
    let problem =
        Problem::new(Shape::new(rows, triangle.unknowns(), 0), &objective, Wanted::Statistics);
    let options = Options::new(Threshold::for_unit_columns(None, 0.0), false);
    let inverse = dispatch::follow(plan::solvers(&problem, Conditioning::default()), |solver| {
        let no_rows = (&mut triangle, None);
        solve_reduced(solver, no_rows, &objective.l2, &options, |_, inverse| inverse.into_owned())
    })?;
    hat_trace(&triangle, &inverse)
}

/// The trace of the hat matrix, from the triangle of the data and the inverse of the penalised
/// problem.
fn hat_trace(triangle: &Triangle<f64>, inverse: &Inverse<'_, f64>) -> Result<f64> {
    let q = inverse.image(triangle.r())?;
    Ok(sum_of_squares(q.as_slice()).min(triangle.data.nrows() as f64))
}
