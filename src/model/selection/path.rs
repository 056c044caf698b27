//! The solutions for a sequence of penalties on the squared loss.

use crate::design::Layout;
use crate::error::{Error, Result};
use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, copy_into, zeros};
use crate::model::Reductions;
use crate::model::data::Data;
use crate::model::estimate::{Estimator, Fitter, each_solution};
use crate::model::summary::Summary;
use crate::scalar::{largest_part, sum_of_squares};
use crate::solve::Objective;
use crate::solve::dense::centred_rows::CentredRows;
use crate::solve::penalty::path::RidgePath;
use crate::solve::plan::{self, Problem, Route, Wanted};
use crate::solve::{Penalty, dispatch};

/// The solutions of a path. Each field has a column or an entry for each objective in turn, and
/// within that for each target.
pub struct Path {
    pub coef: Matrix<f64>,
    /// The number of linear systems that were solved for each solution.
    pub iterations: Vec<usize>,
    /// The duality gaps, which bound how far each solution is above the minimum of its objective,
    /// if that has uniform penalties. The dual point is the residual, shrunk until it is feasible.
    /// Least squares with no penalty has no such bound, and is solved directly; its gap is given as
    /// zero.
    pub gaps: Vec<f64>,
}

/// What the rows have been reduced to for a path.
enum Reduced<'a> {
    Rows(CentredRows),
    Triangle(&'a Summary),
}

impl<'a> Reduced<'a> {
    /// Takes the planner's route for `path_length` objectives, which are all like those in
    /// `objectives`.
    fn new(
        layout: &Layout,
        reductions: &'a Reductions,
        data: Option<&Data<'_>>,
        objectives: &[Objective<'_>],
        path_length: usize,
    ) -> Result<Self> {
        let (Some(rows), Some(first)) = (data, objectives.first()) else {
            return reductions.only(layout, data).map(Self::Triangle);
        };
        let problem = Problem {
            path_length,
            ..Problem::new(rows.shape(layout), first, Wanted::Coefficients)
        };
        let are_lassos =
            || objectives.iter().all(|objective| objective.is_uniform_lasso(layout.intercepts));
        dispatch::follow(plan::routes(&problem), |route| match route {
            Route::Rows if are_lassos() => {
                Ok(reductions.centred_rows(layout, rows)?.map(Self::Rows))
            }
            Route::Triangle => Ok(Some(Self::Triangle(reductions.only(layout, data)?))),
            _ => Ok(None),
        })
    }

    fn targets(&self) -> usize {
        match self {
            Self::Rows(rows) => rows.shape().1,
            Self::Triangle(summary) => summary.targets.len(),
        }
    }

    fn total_weight(&self) -> f64 {
        match self {
            Self::Rows(rows) => rows.total_weight,
            Self::Triangle(summary) => summary.weight,
        }
    }

    /// Calls `keep` with the position of each objective, its coefficients and its numbers of
    /// iterations.
    fn solve_each(
        &self,
        layout: &Layout,
        objectives: &[Objective<'_>],
        mut keep: impl FnMut(usize, &Matrix<f64>, &[usize]),
    ) -> Result<()> {
        let rows = match self {
            Self::Rows(rows) => rows,
            Self::Triangle(summary) => {
                return each_solution(
                    &Fitter::new(layout, summary, None)?,
                    objectives,
                    |step, estimate| {
                        keep(step, &estimate.coef, &estimate.iterations);
                        Ok(())
                    },
                );
            }
        };
        // The sparsest solution comes first, and each is the warm start of the next.
        let l1 = |step: usize| objectives[step].l1.of(layout.intercepts);
        let mut order = Vec::from_iter(0..objectives.len());
        order.sort_by(|&a, &b| l1(b).total_cmp(&l1(a)));
        let mut solver = rows.lasso()?;
        for step in order {
            let solution = rows.solve(&mut solver, &objectives[step])?;
            keep(step, &solution.x, &solution.iterations);
            interrupt::poll()?;
        }
        Ok(())
    }

    /// Returns, for each column of `slopes` with its best intercept, the norm of the residual and
    /// the residual's product with every input. Column `j` is a solution for target `j % targets`.
    fn correlations(
        &self,
        layout: &Layout,
        slopes: View<'_, f64>,
    ) -> Result<(Vec<f64>, Matrix<f64>)> {
        match self {
            Self::Rows(rows) => rows.correlations(slopes),
            Self::Triangle(summary) => summary
                .targets_on_domains(layout, &[])?
                .trailing_block(layout.intercepts)?
                .correlations(slopes),
        }
    }

    /// See [`largest_useful_l1`].
    fn largest_useful_l1(&self, layout: &Layout, is_positive: bool) -> Result<f64> {
        let no_slopes = zeros(layout.columns() - layout.intercepts, self.targets())?;
        let (_, products) = self.correlations(layout, no_slopes.all())?;
        let gradients =
            products.iter().map(|&product| if is_positive { product } else { product.abs() });
        Ok(2.0 * gradients.fold(0.0, f64::max) / self.total_weight())
    }
}

/// Solves every objective. `data` is the rows behind `reductions`, if they are at hand.
pub fn solve(
    layout: &Layout,
    reductions: &Reductions,
    data: Option<&Data<'_>>,
    objectives: &[Objective<'_>],
) -> Result<Path> {
    let reduced = Reduced::new(layout, reductions, data, objectives, objectives.len())?;
    let k = reduced.targets();
    let first = layout.intercepts;
    let weight = reduced.total_weight();
    let mut coef = zeros(layout.columns(), objectives.len().saturating_mul(k))?;
    let mut iterations = vec![1; coef.ncols()];
    reduced.solve_each(layout, objectives, |step, solutions, counts| {
        copy_into(coef.columns_mut(step * k, k), solutions.all());
        for (slot, &count) in iterations[step * k..].iter_mut().zip(counts) {
            *slot = count.max(1);
        }
    })?;
    let (residual_norms, mut correlations) =
        reduced.correlations(layout, coef.rows_range(first..))?;
    let gap = |(j, residual_norm): (usize, f64)| {
        let Objective { l2, l1, is_averaged, constraints, .. } = &objectives[j / k];
        let slopes = &coef.col(j)[first..];
        if constraints.is_some() {
            // A gradient that pushes an unknown against its bound of zero costs nothing.
            for (correlation, &slope) in correlations.col_mut(j).iter_mut().zip(slopes) {
                if slope == 0.0 {
                    *correlation = correlation.max(0.0);
                }
            }
        }
        let factor = if *is_averaged { weight } else { 1.0 };
        duality_gap(
            residual_norm,
            correlations.col_mut(j),
            slopes,
            factor * l2.of(first),
            factor * l1.of(first),
        ) / factor
    };
    Ok(Path { gaps: residual_norms.into_iter().enumerate().map(gap).collect(), coef, iterations })
}

/// Returns the coefficients for a uniform ridge of its own on each target, from one SVD. It declines if the
/// targets are few, or if the SVD would not be accurate enough.
pub fn ridge_per_target(
    layout: &Layout,
    reductions: &Reductions,
    data: Option<&Data<'_>>,
    penalties: &[f64],
) -> Result<Option<Matrix<f64>>> {
    let mut distinct = penalties.to_vec();
    distinct.sort_by(f64::total_cmp);
    distinct.dedup();
    // Wide rows that have been factored in their own space solve each of a few ridges cheaply.
    let has_row_space = matches!(reductions.row_space.get(), Some(Some(_)));
    let has_path = reductions.ridge_path.is_some();
    if has_row_space || !plan::shares_svd(penalties.len(), distinct.len() + usize::from(has_path)) {
        return Ok(None);
    }
    let summary = reductions.only(layout, data)?;
    if summary.targets.len() != penalties.len() {
        return Err(Error::Invalid("the penalties do not match the targets".into()));
    }
    let least = distinct[0];
    let solve = |path: &RidgePath| path.solve(|target| penalties[target]);
    if let Some(path) = reductions.ridge_path.as_ref().filter(|path| path.least <= least) {
        return solve(path).map(Some);
    }
    let fitter = Fitter::new(layout, summary, None)?;
    let l2 = (0..layout.columns())
        .map(|j| if j < layout.intercepts { 0.0 } else { distinct[distinct.len() - 1] });
    let ridge = Objective { l2: Penalty::new("l2", l2.collect())?, ..Objective::default() };
    Estimator::for_ridges(&fitter, penalties)
        .into_ridge_path(&ridge)?
        .as_ref()
        .map(solve)
        .transpose()
}

/// Returns the duality gap of `‖r‖² + l2 ‖w‖² + l1 ‖w‖₁` at the slopes `w`. `correlations` has the
/// product of each column with the residual `r`, and is overwritten.
fn duality_gap(residual_norm: f64, correlations: &mut [f64], w: &[f64], l2: f64, l1: f64) -> f64 {
    correlations.iter_mut().zip(w).for_each(|(correlation, w)| *correlation -= l2 * w);
    if l1 == 0.0 {
        return if l2 > 0.0 { sum_of_squares(correlations) / l2 } else { 0.0 };
    }
    let largest = largest_part(correlations);
    let shrink = (0.5 * l1 / largest).min(1.0);
    let slack = correlations.iter().zip(w).map(|(c, w)| l1 * w.abs() - 2.0 * shrink * c * w);
    let square = residual_norm * residual_norm + l2 * sum_of_squares(w);
    ((1.0 - shrink).powi(2) * square + slack.sum::<f64>()).max(0.0)
}

/// Returns the least averaged `l1` at which every coefficient but the intercept is zero, for all
/// targets. If the slopes must be `positive`, a column that is negatively correlated with a target
/// never enters.
pub fn largest_useful_l1(
    layout: &Layout,
    reductions: &Reductions,
    data: Option<&Data<'_>>,
    positive: bool,
) -> Result<f64> {
    // Asking for the largest penalty is the start of a path of lassos.
    let l1 = (0..layout.columns()).map(|j| f64::from(j >= layout.intercepts)).collect();
    let lasso = Objective { l1: Penalty::new("l1", l1)?, ..Objective::default() };
    Reduced::new(layout, reductions, data, &[lasso], usize::MAX)?
        .largest_useful_l1(layout, positive)
}

/// [`largest_useful_l1`] for rows that have been summarised.
pub(super) fn largest_of_summary(
    layout: &Layout,
    summary: &Summary,
    positive: bool,
) -> Result<f64> {
    Reduced::Triangle(summary).largest_useful_l1(layout, positive)
}
