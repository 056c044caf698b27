//! Applies the [check on uneven rows](crate::solve::uneven) to a model, so that no estimator and no
//! covariance needs one of its own. A target whose own entries are at fault stops no other target.

use crate::error::{Error, Result};
use crate::model::lopsided::LOST_RATIO;
use crate::model::summary::Summary;
use crate::model::{CovarianceKind, Group};
use crate::solve::uneven::{Cause, Task, depth_of_design, depth_with_target};
use crate::solve::{Loss, Objective};

/// Returns the task whose limit on uneven rows applies to a fit, or `None` for least squares and
/// ridge, which have no limit.
fn task_of(
    objective: &Objective<'_>,
    covariance: Option<CovarianceKind>,
    columns: usize,
) -> Option<Task> {
    if matches!(objective.loss, Loss::Quantile(_)) {
        Some(Task::AbsoluteLoss)
    } else if objective.loss != Loss::Squared {
        Some(Task::Reweighting)
    } else if objective.l1.is_some() {
        Some(Task::Lasso(columns))
    } else if objective.constraints.is_some() {
        Some(Task::Constraints)
    } else if covariance.is_some_and(CovarianceKind::is_sandwich) {
        Some(Task::RobustErrors)
    } else {
        None
    }
}

/// Returns what makes the rows uneven: the weights if those are uneven, and otherwise the given
/// kind of `entries`.
fn cause(summary: &Summary, entries: Cause) -> Cause {
    if summary.has_even_weights() { entries } else { Cause::Weights }
}

/// The number of leading columns that a task projects out exactly, whatever the rows are. Only the
/// lasso does so, with the intercept.
fn skipped(task: Task, summary: &Summary) -> usize {
    usize::from(matches!(task, Task::Lasso(_)) && summary.has_intercept())
}

/// Refuses a task for which the rows of the design are too uneven.
pub fn check_design(task: Task, summary: &Summary) -> Result<()> {
    task.check(
        depth_of_design(&summary.triangle, skipped(task, summary)),
        cause(summary, Cause::Entries),
    )
}

/// Whether the target at position `place` of a summary has entries that are too large for a task,
/// and that the design nearly fits. Huge entries that the design does not fit are only outliers,
/// and hide nothing.
pub fn is_too_deep(task: Task, summary: &Summary, place: usize) -> bool {
    let triangle = &summary.triangle;
    let has_fill_values = summary.lopsided.contains(&summary.targets[place])
        && triangle.length(triangle.unknowns() + place) * LOST_RATIO > 1.0;
    let depth = depth_with_target(triangle, skipped(task, summary), place);
    has_fill_values || !task.allows(depth, cause(summary, Cause::Target))
}

/// Refuses a fit whose rows are too uneven for the task that its `objective` and its `covariance`
/// make of it.
pub fn check(
    objective: &Objective<'_>,
    covariance: Option<CovarianceKind>,
    summary: &Summary,
) -> Result<()> {
    let Some(task) = task_of(objective, covariance, summary.triangle.unknowns()) else {
        return Ok(());
    };
    // With no `l1`, these losses can take a target that has huge entries. The absolute loss refines
    // its fit, and reweighting takes its residuals from the rows.
    if matches!(task, Task::AbsoluteLoss | Task::Reweighting) && !objective.l1.is_some() {
        return check_design(task, summary);
    }
    check_task(task, summary)
}

/// Refuses a task for which the rows of the design, or those of some targets, are too uneven.
pub fn check_task(task: Task, summary: &Summary) -> Result<()> {
    check_design(task, summary)?;
    let places = (0..summary.targets.len()).filter(|&place| is_too_deep(task, summary, place));
    let refused = Vec::from_iter(places.map(|place| summary.targets[place]));
    if refused.is_empty() { Ok(()) } else { Err(task.refusal(refused)) }
}

/// Fits `targets`. If some are refused for their own entries, the others are fitted again, and the
/// refused ones get the results of `unobserved`.
pub fn sparing_other_targets(
    targets: &[usize],
    fit: impl Fn(&[usize]) -> Result<Group>,
    unobserved: impl Fn(&[usize]) -> Result<Group>,
) -> Result<Vec<Group>> {
    let mut remaining = targets.to_vec();
    let mut groups = Vec::new();
    while !remaining.is_empty() {
        match fit(&remaining) {
            Err(Error::UnevenRows { task, targets }) if !targets.is_empty() => {
                remaining.retain(|target| !targets.contains(target));
                groups.push(Group { refused_task: Some(task), ..unobserved(&targets)? });
            }
            outcome => {
                groups.push(outcome?);
                break;
            }
        }
    }
    Ok(groups)
}

/// Returns an error if every target was refused.
pub fn require_some_target(groups: &[Group]) -> Result<()> {
    match groups.first().and_then(|group| group.refused_task) {
        Some(task) if groups.iter().all(|group| group.refused_task.is_some()) => {
            Err(Error::UnevenRows { task, targets: Vec::new() })
        }
        _ => Ok(()),
    }
}
