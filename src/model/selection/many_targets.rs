//! Cross-validation of ridges for many targets. Only the design is factored, once for each fold, and
//! the targets are streamed through [`PathLosses`] in blocks.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Grid, ValidationScores};
use crate::design::{Design, RowSet, Rows, Scaled};
use crate::error::Result;
use crate::kernel::{Tile, scale_columns};
use crate::matrix::{Columns, ColumnsMut, Matrix};
use crate::model::data::Data;
use crate::model::estimate::Fitter;
use crate::model::summary::Summary;
use crate::model::uneven;
use crate::parallel;
use crate::solve::Objective;
use crate::solve::penalty::path::RidgePath;
use crate::solve::penalty::path_losses::PathLosses;
use crate::solve::uneven::Task;

/// The targets of one task, which are a whole number of register blocks of the matrix products.
const SCORED_TARGETS_PER_TASK: usize = 96;

/// The training rows and the test rows of a fold, as rows of the underlying arrays.
type ListedFold = (Vec<usize>, Vec<usize>);

/// Scores one group of targets on all the `folds`, and on its own rows if that is wanted. It declines,
/// and leaves `scores` as they were, unless every fold has rows and one SVD serves all its candidates.
/// Those must be uniform ridges, and either all standardised or none.
pub(super) fn score(
    grid: &Grid<'_>,
    group: &Data<'_>,
    folds: impl Iterator<Item = ListedFold>,
    scores: &mut ValidationScores,
) -> Result<Option<()>> {
    let mut scored = Vec::new();
    for (train, test) in folds {
        if train.is_empty() || test.is_empty() {
            return Ok(None);
        }
        let Some(losses) = losses_of(grid, group, train, &test)? else { return Ok(None) };
        scored.push(losses);
    }
    if grid.wanted.training {
        let all_rows = group.x.rows().rows(0..group.rows());
        let Some(losses) = losses_of(grid, group, all_rows, &[])? else { return Ok(None) };
        scored.push(losses);
    }
    for (fold, (losses, weight)) in scored.into_iter().enumerate() {
        scores.set(fold, &group.targets, weight, &losses);
    }
    Ok(Some(()))
}

/// Returns the summed losses by candidate and target, and the total weight of the rows that they are
/// summed over. Those are the `test` rows, or the training rows if there are none.
fn losses_of(
    grid: &Grid<'_>,
    group: &Data<'_>,
    train: Vec<usize>,
    test: &[usize],
) -> Result<Option<(Matrix<f64>, f64)>> {
    let layout = grid.layout;
    let training_rows = train.len();
    let listed = [&train, test].concat();
    let of_objective = |objective: &Objective<'_>| objective.l2.of(layout.intercepts);
    let penalties = Vec::from_iter(grid.objectives.iter().map(of_objective));
    // The path does not depend on the targets, so one stands for them all.
    let training = group.of_targets(&[0]).with_rows(RowSet::List(train));
    let Some((path, factors)) = path_of(grid, &training, &penalties)? else { return Ok(None) };

    let rows = group.with_rows(RowSet::List(listed.clone()));
    let weights = rows.weights_or_ones()?;
    let roots = Vec::from_iter(weights.iter().map(|weight| weight.sqrt()));
    let design = Design { layout, domains: &[], x: &rows.x };
    let columns = Scaled { source: &design, factors: &factors };
    let scorer = PathLosses::new(&path, &penalties, (&columns, &roots), training_rows)?;

    // It is quicker to read all the rows in their order, and then to pick among them in the cache.
    let first_row = listed.iter().copied().fold(usize::MAX, usize::min);
    let span = first_row..listed.iter().copied().fold(0, usize::max) + 1;
    let y = group.y.with_rows(&Arc::new(RowSet::Range(span.clone())));
    let shape = (penalties.len(), group.targets.len());
    let work = scorer.work_per_target() * shape.1 as f64;
    let losses = parallel::by_columns(shape, SCORED_TARGETS_PER_TASK, work, |first, losses| {
        let width = losses.ncols();
        let mut in_order = Tile::new(span.len(), width)?;
        y.with_columns(&Vec::from_iter(first..first + width)).fill(0, in_order.view_mut())?;
        let in_order = in_order.view();
        let mut b = Tile::new(listed.len(), width)?;
        let mut b = b.view_mut();
        for target in 0..width {
            let values = in_order.col(target);
            for ((entry, row), root) in b.col_mut(target).iter_mut().zip(&listed).zip(&roots) {
                *entry = root * values[row - first_row];
            }
        }
        scorer.add(b, losses)
    })?;
    // The other route says where NaN is, and scales what would overflow.
    if !losses.iter().all(|loss| loss.is_finite()) {
        return Ok(None);
    }
    grid.counter.fetch_add(1, Ordering::Relaxed);
    let first_scored = if test.is_empty() { 0 } else { training_rows };
    Ok(Some((losses, weights.as_slice()[first_scored..].iter().sum())))
}

/// Returns the path of the `training` rows, and the factor by which it takes each column. Standardised
/// penalties are uniform on columns of unit variance.
fn path_of(
    grid: &Grid<'_>,
    training: &Data<'_>,
    penalties: &[f64],
) -> Result<Option<(RidgePath, Vec<f64>)>> {
    let layout = grid.layout;
    let summary = Summary::of(layout, training)?;
    uneven::check_design(Task::CrossValidation, &summary)?;
    let fitter = Fitter::new(layout, &summary, None)?;
    if summary.triangle.graded.is_some()
        || fitter.is_doubtful()?
        || fitter.has_dependent_powers()?
    {
        return Ok(None);
    }
    let mut plain = fitter.plain()?;
    let mut factors = vec![1.0; layout.columns()];
    if grid.objectives[0].is_standardized {
        let deviations = fitter.summary.deviations(layout)?;
        (layout.intercepts..factors.len()).for_each(|j| factors[j] = deviations[j].recip());
        scale_columns(plain.data.columns_mut(0, factors.len()), |j| factors[j]);
    }
    let least = penalties.iter().copied().fold(f64::INFINITY, f64::min);
    let path = RidgePath::new(&plain, layout.intercepts, least)?;
    Ok(path.filter(|path| path.rank() > layout.intercepts).map(|path| (path, factors)))
}
