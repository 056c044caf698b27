//! The entry points that fit a model with instruments to rows, or to summaries of them.

use std::cell::RefCell;

use super::diagnostics::Diagnostics;
use super::model::{Stage, TwoStageModel};
use super::stages::{self, BothStages, StageFit};
use crate::design::{Domain, Labels};
use crate::error::Result;
use crate::model::data::{Data, Missing, Structure};
use crate::model::fit::blank_below_best_rank;
use crate::model::group::unobserved;
use crate::model::prepare::absorb::{Within, check_rows, on_domains_or_plain, restore};
use crate::model::prepare::domains;
use crate::model::summary::{Summary, for_groups};
use crate::model::{Fitted, FixedEffects, Group, Spec, uneven};
use crate::parallel::map_groups;

/// The fit of a model with instruments.
pub struct TwoStageFit {
    /// The second stage, with a column for every target.
    pub second: Fitted,
    /// A first stage for each group of targets that has observations.
    pub first_stages: Vec<FirstStage>,
}

/// The first stage on the observations of some targets, with the tests of those targets.
pub struct FirstStage {
    /// The positions of the targets among those of the model.
    pub targets: Vec<usize>,
    /// The fit of the endogenous columns.
    pub fitted: Fitted,
    pub diagnostics: Diagnostics,
}

/// The results for targets that share their observations.
struct GroupOutcome {
    second: Group,
    /// The first stage and the tests, unless there are too few observations.
    first: Option<(Group, Diagnostics)>,
}

/// Fits a model to its rows.
pub fn of_rows(model: &TwoStageModel, data: &Data<'_>, missing: Missing) -> Result<TwoStageFit> {
    let layout = &*model.joint.layout;
    let groups = for_groups(layout, data, missing, |rows| {
        of_targets(model, &rows.targets, &rows.structure, |targets| {
            let rows = rows.of_model_targets(targets);
            if rows.rows() < model.joint.least_rows {
                rows.screen_unread(data, missing)?;
                return unfitted(model, targets, rows.rows());
            }
            if rows.structure.absorb.is_some() {
                return with_effects(model, &rows);
            }
            of_summary(model, &Summary::of(layout, &rows)?, Some(&rows))
        })
    })?;
    gather(model, groups)
}

/// Fits a model from the summaries of its joint design. The covariance must be classical.
pub fn of_summaries(model: &TwoStageModel, summaries: &[Summary]) -> Result<TwoStageFit> {
    let work = model.joint.layout.columns().pow(2);
    let groups = map_groups(summaries.iter().collect(), work, |summary| {
        of_targets(model, &summary.targets, &Structure::default(), |targets| {
            if summary.rows < model.joint.least_rows {
                return unfitted(model, targets, summary.rows);
            }
            of_summary(model, &summary.of_targets(targets)?, None)
        })
    })?;
    gather(model, groups)
}

/// The second stages of some targets, and the first stage of those that were fitted.
type FittedTargets = (Vec<Group>, Option<FirstStage>);

/// Calls `fit` on `targets`, less any that are refused for their own entries. The `structure`
/// says which effects are absorbed.
fn of_targets(
    model: &TwoStageModel,
    targets: &[usize],
    structure: &Structure<'_>,
    fit: impl Fn(&[usize]) -> Result<GroupOutcome>,
) -> Result<FittedTargets> {
    let first_stage = RefCell::new(None);
    let second_stage = |targets: &[usize]| {
        let GroupOutcome { second, first } = fit(targets)?;
        let stage = first.map(|(group, diagnostics)| {
            let fitted = Fitted::new(model.first.layout.clone(), vec![group]);
            fitted.map(|fitted| FirstStage { targets: targets.to_vec(), fitted, diagnostics })
        });
        first_stage.replace(stage.transpose()?);
        Ok(second)
    };
    let refused = |targets: &[usize]| unknown(model, targets, 0);
    let mut groups = uneven::sparing_other_targets(targets, second_stage, refused)?;
    for group in groups.iter_mut().filter(|group| group.effects.is_none()) {
        group.effects = FixedEffects::unknown(structure);
    }
    Ok((groups, first_stage.into_inner()))
}

/// Joins the results of all the groups of targets into one fit.
fn gather(model: &TwoStageModel, parts: Vec<FittedTargets>) -> Result<TwoStageFit> {
    let (groups, first_stages): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
    let mut groups = Vec::from_iter(groups.into_iter().flatten());
    uneven::require_some_target(&groups)?;
    blank_below_best_rank(&mut groups);
    Ok(TwoStageFit {
        second: Fitted::new(model.second.layout.clone(), groups)?,
        first_stages: first_stages.into_iter().flatten().collect(),
    })
}

/// The second stage of targets whose `rows` observations do not identify it. Every number is NaN.
fn unknown(model: &TwoStageModel, targets: &[usize], rows: usize) -> Result<Group> {
    Ok(unobserved(&model.second_spec(), targets)?.counting(rows))
}

/// The outcome for targets whose `rows` observations are too few for either stage to be fitted.
fn unfitted(model: &TwoStageModel, targets: &[usize], rows: usize) -> Result<GroupOutcome> {
    Ok(GroupOutcome { second: unknown(model, targets, rows)?, first: None })
}

/// Fits both stages from the summary of one group of targets, with no fixed effects.
fn of_summary(
    model: &TwoStageModel,
    summary: &Summary,
    data: Option<&Data<'_>>,
) -> Result<GroupOutcome> {
    if summary.rows == 0 {
        return unfitted(model, &summary.targets, 0);
    }
    let BothStages { first, second, diagnostics } = stages::fit(model, summary, data)?;
    let second = match second {
        Some(second) => second.group,
        None => unknown(model, &summary.targets, summary.rows)?,
    };
    Ok(GroupOutcome { second, first: Some((first.group, diagnostics)) })
}

/// Fits rows that are all observations and have fixed effects, after dropping the singletons.
fn with_effects(model: &TwoStageModel, given: &Data<'_>) -> Result<GroupOutcome> {
    let layout = &*model.joint.layout;
    let (data, factors) = given.without_singletons()?;
    let mut outcome;
    if data.rows() < model.joint.least_rows.max(1) {
        outcome = unfitted(model, &data.targets, data.rows())?;
    } else if layout.is_polynomial {
        // The endogenous columns are the first stage's targets, so they must stay plain.
        let mut domains = domains::choose(layout, &data)?;
        for (input, domain) in domains.iter_mut().enumerate() {
            if !model.first.inputs.contains(&input) {
                *domain = Domain::default();
            }
        }
        let fit = |domains: &[Domain]| within_on(model, &data, &factors, domains);
        outcome =
            on_domains_or_plain(&model.second.layout, &domains, fit, |outcome| &outcome.second)?;
    } else {
        outcome = within_on(model, &data, &factors, &[])?;
    }
    for group in outcome.first.iter_mut().map(|(group, _)| group).chain([&mut outcome.second]) {
        let effects = group.effects.take().or_else(|| FixedEffects::unknown(&data.structure));
        let singletons = given.rows() - data.rows();
        group.effects = effects.map(|effects| FixedEffects { singletons, ..effects });
    }
    Ok(outcome)
}

/// Absorbs `factors` from the joint columns on `domains`, fits both stages to what is left, and
/// restores the effects of each.
fn within_on(
    model: &TwoStageModel,
    data: &Data<'_>,
    factors: &[Labels],
    domains: &[Domain],
) -> Result<GroupOutcome> {
    let within = Within::new(&model.joint, data, factors, domains)?;
    let n = model.joint.layout.columns();
    let first_domains = model.first.domains(domains);
    let second_domains = model.second.domains(domains);
    let first_part = within.part(&model.first.layout, &first_domains, &Vec::from_iter(0..n))?;
    let second_columns = model.second_columns().into_iter().chain(n..n + data.targets.len());
    let second_part =
        within.part(&model.second.layout, &second_domains, &Vec::from_iter(second_columns))?;

    // The projected rows take no domains, so their stages need no list of inputs.
    let stage = |spec: &Spec| Stage { layout: spec.layout.clone(), inputs: Vec::new() };
    let projected = TwoStageModel {
        joint: within.spec.clone(),
        first: stage(&first_part.spec),
        second: stage(&second_part.spec),
    };
    let BothStages { first, second, diagnostics } =
        within.with_rows(|rows| stages::fit(&projected, &within.summary(rows)?, Some(rows)))?;
    let second = match second {
        Some(StageFit { summary, group }) => {
            check_rows(&within, &group)?;
            restore(second_part, summary, group)?
        }
        None => unknown(model, &data.targets, data.rows())?,
    };
    let first = restore(first_part, first.summary, first.group)?;
    Ok(GroupOutcome { second, first: Some((first, diagnostics)) })
}
