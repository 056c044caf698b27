//! Cross-validation of ridges for many targets. Only the design is factored, once for each fold, and
//! the targets are streamed through [`PathLosses`] in blocks.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Grid, ValidationScores};
use crate::design::{Design, RowSet, Rows};
use crate::error::Result;
use crate::kernel::Tile;
use crate::matrix::{Columns, ColumnsMut, Matrix};
use crate::model::data::Data;
use crate::model::estimate::{Estimator, Fitter, uniform_ridge};
use crate::model::summary::Summary;
use crate::model::uneven;
use crate::parallel;
use crate::solve::penalty::path_losses::PathLosses;
use crate::solve::plan::Wanted;
use crate::solve::uneven::Task;

/// The targets of one task, which are a whole number of register blocks of the matrix products.
const SCORED_TARGETS_PER_TASK: usize = 96;

/// The training rows and the test rows of a fold, as rows of the underlying arrays.
pub(super) type ListedFold = (Vec<usize>, Vec<usize>);

/// Scores one group of targets on all the `folds`, and on its own rows if that is wanted. It declines,
/// and leaves `scores` as they were, unless every fold has rows and one SVD serves all its candidates.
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
    // The path does not depend on the targets, so one stands for them all.
    let summary = Summary::of(layout, &group.of_targets(&[0]).with_rows(RowSet::List(train)))?;
    uneven::check_design(Task::CrossValidation, &summary)?;
    let fitter = Fitter::new(layout, &summary, None)?;
    let penalties: Option<Vec<f64>> =
        grid.objectives.iter().map(|objective| uniform_ridge(&fitter, objective)).collect();
    let Some(penalties) = penalties else { return Ok(None) };
    if fitter.is_doubtful()? {
        return Ok(None);
    }
    let estimator = Estimator::new(&fitter, grid.objectives, Wanted::Coefficients);
    let path = estimator.into_ridge_path(&grid.objectives[0])?;
    let Some(path) = path.filter(|path| path.rank() > layout.intercepts) else { return Ok(None) };

    let rows = group.with_rows(RowSet::List(listed.clone()));
    let weights = rows.weights_or_ones()?;
    let roots = Vec::from_iter(weights.iter().map(|weight| weight.sqrt()));
    let design = Design { layout, domains: &[], x: &rows.x };
    let scorer = PathLosses::new(&path, &penalties, (&design, &roots), training_rows)?;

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
    let scored = if test.is_empty() { 0 } else { training_rows };
    Ok(Some((losses, weights.as_slice()[scored..].iter().sum())))
}
