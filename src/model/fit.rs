//! The entry points that fit a [`Spec`] to rows, or to a summary of them, and return a [`Fitted`].

use crate::design::RowSet;
use crate::error::{Error, Result};
use crate::matrix::joined;
use crate::model::data::{Data, Missing};
use crate::model::group::of_summary;
use crate::model::many::targets;
use crate::model::normal::{self, PartialFit};
use crate::model::prepare::absorb;
use crate::model::summary::{Summary, for_groups};
use crate::model::{Fitted, Group, Reductions, Spec, uneven, unreduced};
use crate::parallel::map_groups;
use crate::solve::plan::{self, Problem, Route, Shape, Wanted};
use crate::solve::{Loss, Objective, dispatch};

/// Fits a model to its rows.
pub fn of_rows(spec: &Spec, data: &Data<'_>, missing: Missing) -> Result<Fitted> {
    let mut groups = match of_complete_targets(spec, data, missing)? {
        Some(PartialFit { group, left_over }) if left_over.is_empty() => vec![group],
        Some(PartialFit { group, left_over }) => {
            let others = of_any_targets(spec, &data.of_model_targets(&left_over), missing);
            if matches!(others, Err(Error::NotFinite { .. })) {
                // The error must give the column among all the targets.
                data.screen(missing)?;
            }
            joined(vec![vec![group], others?])?
        }
        None => of_any_targets(spec, data, missing)?,
    };
    // Some routes learn the number of observations only as they fit.
    for group in groups.iter_mut().filter(|group| group.rows < spec.least_rows) {
        if !group.is_blank() {
            *group = too_short(spec, &data.of_model_targets(&group.targets), group.rows)?;
        }
    }
    uneven::require_some_target(&groups)?;
    if data.targets.len() > 1 {
        blank_lost_coefficients(spec, data, missing, &mut groups)?;
    }
    Fitted::new(spec.layout.clone(), groups)
}

/// Fits those of many targets that have no gaps, by [`Route::Operator`]. It costs less than a search for
/// the gaps would, and leaves over each target that has one.
fn of_complete_targets(
    spec: &Spec,
    data: &Data<'_>,
    missing: Missing,
) -> Result<Option<PartialFit>> {
    if missing == Missing::Raise || data.has_weights_per_target() || !are_as_given(data) {
        return Ok(None);
    }
    let problem = problem_of(spec, data.shape(&spec.layout));
    dispatch::try_each(plan::routes(&problem), |route| {
        let has_all_inputs =
            || data.with_complete_inputs(missing).is_ok_and(|rows| rows.rows() == data.rows());
        if route != Route::Operator || !has_all_inputs() {
            return Ok(None);
        }
        normal::fit(route, spec, &Reductions::default(), data)
    })
}

/// Whether the rows can be fitted as they are, with no effects to absorb and no whitening. Any
/// other rows must take the route of the triangle.
fn are_as_given(rows: &Data<'_>) -> bool {
    rows.structure.absorb.is_none() && rows.structure.covariance.is_none()
}

/// Fits targets that may each have gaps or weights of their own.
fn of_any_targets(spec: &Spec, data: &Data<'_>, missing: Missing) -> Result<Vec<Group>> {
    let targets_share_rows = missing == Missing::Raise && !data.has_weights_per_target();
    let problem = problem_of(spec, Shape { targets_share_rows, ..data.shape(&spec.layout) });
    // One route takes targets with different rows together. The others take one group at a time.
    let together = dispatch::try_each(plan::routes(&problem), |route| match route {
        Route::Moments => targets::fit(spec, data, missing),
        _ => Ok(None),
    });
    match together {
        Ok(Some((groups, left_over))) if left_over.is_empty() => Ok(groups),
        Ok(Some((groups, left_over))) => {
            joined(vec![groups, by_groups(spec, &data.of_targets(&left_over), missing)?])
        }
        // The fit by groups meets the same NaN or inf, and says where it is.
        Ok(None) | Err(Error::NotFinite { .. }) => by_groups(spec, data, missing),
        Err(other) => Err(other),
    }
}

/// Fits each target `i` under `specs[choices[i]]`. The specs must share their layout.
pub fn per_target(
    specs: &[&Spec],
    choices: &[usize],
    data: &Data<'_>,
    missing: Missing,
) -> Result<Fitted> {
    let mut targets_by_spec = vec![Vec::new(); specs.len()];
    choices.iter().enumerate().for_each(|(target, &spec)| targets_by_spec[spec].push(target));
    let mut groups = Vec::new();
    for (spec, targets) in specs.iter().zip(targets_by_spec) {
        if targets.is_empty() {
            continue;
        }
        let rows = data.of_targets(&targets);
        let mut fitted = of_rows(spec, &rows, missing)?;
        // A target that is alone with its spec is still one among several.
        if targets.len() == 1 && choices.len() > 1 {
            blank_lost_coefficients(spec, &rows, missing, &mut fitted.groups)?;
        }
        groups.append(&mut fitted.groups);
    }
    Fitted::new(specs[0].layout.clone(), groups)
}

/// Fits each of several `quantiles` of the only target, in place of the spec's loss. The result has a
/// target for each.
pub fn of_quantiles(
    spec: &Spec,
    quantiles: &[f64],
    data: &Data<'_>,
    missing: Missing,
) -> Result<Fitted> {
    let fit = |(position, &quantile): (usize, &f64)| {
        let objective = Objective { loss: Loss::Quantile(quantile), ..spec.objective.clone() };
        let group = of_rows(&Spec { objective, ..spec.clone() }, data, missing)?.groups.remove(0);
        Ok(Group { targets: vec![position], ..group })
    };
    let numbered = quantiles.iter().enumerate().collect();
    Fitted::new(spec.layout.clone(), map_groups(numbered, fitting_work(spec, data), fit)?)
}

/// The floating-point operations of one target's fit under a loss other than the squared one,
/// which reads the rows some dozens of times.
fn fitting_work(spec: &Spec, data: &Data<'_>) -> usize {
    data.rows().saturating_mul(256 * spec.layout.columns())
}

/// Describes a model of this `shape` to the planner.
fn problem_of(spec: &Spec, shape: Shape) -> Problem<'_> {
    let wanted = if spec.covariance.is_some() { Wanted::Statistics } else { Wanted::Coefficients };
    Problem::new(shape, &spec.objective, wanted)
}

/// Fits each group of targets that share their observations.
fn by_groups(spec: &Spec, data: &Data<'_>, missing: Missing) -> Result<Vec<Group>> {
    let groups = for_groups(&spec.layout, data, missing, |rows| {
        if rows.rows() >= spec.least_rows {
            return of_observations(spec, &rows);
        }
        rows.screen_unread(data, missing)?;
        Ok(vec![too_short(spec, &rows, rows.rows())?])
    })?;
    joined(groups)
}

/// Returns the group of the targets of `data`, whose `count` observations are too few for a fit.
/// It is that of targets with no observations, except that it counts them.
fn too_short(spec: &Spec, data: &Data<'_>, count: usize) -> Result<Group> {
    let no_rows = Data { weights: None, ..data.with_rows(RowSet::Range(0..0)) };
    Ok(of_observations(spec, &no_rows)?.swap_remove(0).counting(count))
}

/// Fits targets that share these rows, which are all observations.
pub(super) fn of_observations(spec: &Spec, rows: &Data<'_>) -> Result<Vec<Group>> {
    if spec.objective.loss != Loss::Squared && rows.targets.len() > 1 && rows.rows() > 0 {
        // Such a loss gives each target weights of its own, and so its own covariance.
        let alone = |column| of_observations(spec, &rows.of_targets(&[column]));
        let columns = (0..rows.targets.len()).collect();
        return joined(map_groups(columns, fitting_work(spec, rows), alone)?);
    }
    let by_triangle = |rows: &Data<'_>| {
        if rows.structure.absorb.is_some() {
            return absorb::fit(spec, rows);
        }
        // Whitened rows are not at hand for refinement.
        let refinable = if rows.structure.covariance.is_none() { Some(rows) } else { None };
        of_summary(spec, &Summary::of(&spec.layout, rows)?, refinable)
    };
    by_route(spec, &Reductions::default(), rows, |targets| {
        uneven::sparing_other_targets(
            targets,
            |targets| by_triangle(&rows.of_model_targets(targets)),
            |targets| by_triangle(&rows.of_model_targets(targets).with_rows(RowSet::Range(0..0))),
        )
    })
}

/// Fits `rows` by the first route that accepts them. `by_triangle` fits the listed targets from their
/// triangle, which is the last route, and also takes the targets that another route leaves.
fn by_route(
    spec: &Spec,
    reductions: &Reductions,
    rows: &Data<'_>,
    by_triangle: impl Fn(&[usize]) -> Result<Vec<Group>>,
) -> Result<Vec<Group>> {
    let problem = problem_of(spec, rows.shape(&spec.layout));
    dispatch::follow(plan::routes(&problem), |route| {
        let partial = match route {
            Route::Triangle => return by_triangle(&rows.targets).map(Some),
            _ if !are_as_given(rows) => None,
            Route::Rows => unreduced::lasso(spec, reductions, rows)?.map(PartialFit::from),
            Route::RowSpace => {
                unreduced::in_row_space(spec, reductions, rows)?.map(PartialFit::from)
            }
            // A triangle that is at hand costs less than any pass over the rows.
            Route::Operator | Route::Normal if reductions.summaries.get().is_some() => None,
            Route::Operator | Route::Normal => normal::fit(route, spec, reductions, rows)?,
            Route::Batch | Route::Moments | Route::Square => None,
        };
        let Some(PartialFit { group, left_over }) = partial else { return Ok(None) };
        let mut groups = vec![group];
        if !left_over.is_empty() {
            groups.extend(by_triangle(&left_over)?);
        }
        Ok(Some(groups))
    })
}

/// Sets to NaN the coefficients that some targets cannot identify, if their gaps leave them a lower
/// rank than the design has.
fn blank_lost_coefficients(
    spec: &Spec,
    data: &Data<'_>,
    missing: Missing,
    groups: &mut [Group],
) -> Result<()> {
    if groups.iter().all(|group| group.aliased.is_empty() || group.rows == data.rows()) {
        return Ok(());
    }
    let objective = Objective { l2: spec.objective.l2.clone(), ..Objective::default() };
    let rank_only = Spec { objective, covariance: None, ..spec.clone() };
    let rank = of_observations(&rank_only, &data.with_complete_inputs(missing)?)?[0].rank;
    blank_below_rank(rank, groups);
    Ok(())
}

/// Sets to NaN the unidentified coefficients of each group whose rank is below `rank`, the rank of
/// the design.
fn blank_below_rank(rank: usize, groups: &mut [Group]) {
    for group in groups.iter_mut().filter(|group| group.rank < rank) {
        for &j in &group.aliased {
            group.coef.fill_row(j, f64::NAN);
        }
    }
}

/// Calls [`blank_below_rank`] where only the best of the groups shows the design's rank.
pub(super) fn blank_below_best_rank(groups: &mut [Group]) {
    blank_below_rank(groups.iter().map(|group| group.rank).max().unwrap_or(0), groups);
}

/// Fits a model from the reductions of its rows, for the listed `targets`, which must ascend, or
/// for all. Without `data` the fit is not refined, and the loss must be squared and the covariance
/// classical.
pub fn of_reductions(
    spec: &Spec,
    reductions: &Reductions,
    data: Option<&Data<'_>>,
    targets: Option<&[usize]>,
) -> Result<Fitted> {
    let groups = match data {
        Some(data) => {
            let rows = data.of_targets(targets.unwrap_or(&data.targets));
            by_route(spec, reductions, &rows, |targets| {
                of_summaries(spec, reductions, Some(data), Some(targets))
            })?
        }
        None => of_summaries(spec, reductions, None, targets)?,
    };
    Fitted::new(spec.layout.clone(), groups)
}

/// Fits the groups of [`of_reductions`] from the summaries of the rows.
fn of_summaries(
    spec: &Spec,
    reductions: &Reductions,
    data: Option<&Data<'_>>,
    targets: Option<&[usize]>,
) -> Result<Vec<Group>> {
    let layout = &*spec.layout;
    let summaries = reductions.summaries(layout, data)?;
    let data = data.map(Data::observations).transpose()?;
    let fit = |summary: &Summary, wanted: &[usize]| {
        let rows = data.as_ref().map(|data| data.of_targets(wanted));
        if wanted == summary.targets {
            of_summary(spec, summary, rows.as_ref())
        } else {
            of_summary(spec, &summary.of_targets(wanted)?, rows.as_ref())
        }
    };
    let fit_group = |summary: &Summary| {
        let wanted = targets.unwrap_or(&summary.targets);
        let unobserved = |wanted: &[usize]| {
            of_summary(spec, &Summary { rows: 0, ..summary.of_targets(wanted)? }, None)
        };
        if summary.rows < spec.least_rows {
            return Ok(vec![unobserved(wanted)?.counting(summary.rows)]);
        }
        uneven::sparing_other_targets(wanted, |wanted| fit(summary, wanted), unobserved)
    };
    let groups = map_groups(summaries.iter().collect(), layout.columns().pow(2), fit_group)?;
    let mut groups = joined(groups)?;
    uneven::require_some_target(&groups)?;
    // A stream keeps nothing of the rows that no target has.
    blank_below_best_rank(&mut groups);
    Ok(groups)
}
