//! Fits both stages for one group of targets. Each is an ordinary fit of a summary that is derived
//! from the joint one.

use super::diagnostics::Diagnostics;
use super::joint::{Joint, change_of, copies_of, invert};
use super::model::{Stage, TwoStageModel};
use crate::design::{Change, Chunk, Combined, Computed, Design, Rows, System, Table};
use crate::double::Double;
use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::model::data::Data;
use crate::model::estimate::DerivedRows;
use crate::model::group::of_derived_summary;
use crate::model::infer::statistics::Observations;
use crate::model::summary::{Absorbed, Summary};
use crate::model::{Group, Spec};

/// The fit of one stage, and the summary that was fitted.
pub struct StageFit {
    pub summary: Summary,
    pub group: Group,
}

/// The fits of both stages for targets that share their observations.
pub struct BothStages {
    pub first: StageFit,
    /// The second stage, or `None` if the instruments do not identify it.
    pub second: Option<StageFit>,
    pub diagnostics: Diagnostics,
}

/// Fits both stages from the `summary` of the joint design, which must have some rows. Without
/// `data`, which is those rows, the covariance cannot be a sandwich.
pub fn fit(
    model: &TwoStageModel,
    summary: &Summary,
    data: Option<&Data<'_>>,
) -> Result<BothStages> {
    let joint = Joint::new(model, summary, data)?;
    let first = first_stage(&joint, data)?;
    let observed = joint.summary.triangle.times(&copies_of(model.second_columns()))?;
    let observed_rank = invert(&observed)?.0.rank;
    let observed = second_summary(&joint, observed)?;

    let fitted = joint.with_fitted(0..model.controls());
    let corrections = joint.corrections(&fitted)?;
    let corrected = joint.corrected_triangle(&corrections)?;
    let summary = second_summary(&joint, joint.fitted_triangle(&corrected, &fitted)?)?;
    let mut diagnostics = Diagnostics::of_first_stage(model, &first.summary, &first.group)?;
    if invert(&summary.triangle)?.0.rank < observed_rank {
        return Ok(BothStages { first, second: None, diagnostics });
    }

    let n = model.joint.layout.columns();
    let target = |target: usize| {
        let mut sum = change_of(&corrections, target..target + 1);
        sum.0[0].push((n, Double::ONE));
        DerivedTarget { sum, given: vec![target] }
    };
    let targets = Vec::from_iter((0..summary.targets.len()).map(target));
    let mut group = fit_stage(&joint, &model.second_spec(), &summary, &fitted, &targets, data)?;
    for (target, statistics) in group.statistics.iter_mut().enumerate() {
        statistics.measure_against(Observations::of(&observed, target));
    }
    diagnostics.add_second_stage(&joint, &corrected, &group.statistics)?;
    Ok(BothStages { first, second: Some(StageFit { summary, group }), diagnostics })
}

fn first_stage(joint: &Joint<'_>, data: Option<&Data<'_>>) -> Result<StageFit> {
    let model = joint.model;
    let columns = model.first_columns();
    let summary = Summary {
        targets: (0..model.endogenous().len()).collect(),
        lopsided: Vec::new(),
        ..stage_summary(joint, &model.first, joint.first_triangle()?, &columns, model.endogenous())?
    };
    let target = |sum| DerivedTarget { sum: Change(vec![sum]), given: Vec::new() };
    let targets = Vec::from_iter(joint.plain_endogenous().0.into_iter().map(target));
    let design = copies_of(columns);
    let group = fit_stage(joint, &model.first_spec(), &summary, &design, &targets, data)?;
    Ok(StageFit { summary, group })
}

/// Returns the summary whose `triangle` has the shape of the second stage's.
fn second_summary(joint: &Joint<'_>, triangle: Triangle<f64>) -> Result<Summary> {
    let n = joint.model.joint.layout.columns();
    let targets = n..n + joint.summary.targets.len();
    stage_summary(joint, &joint.model.second, triangle, &joint.model.second_columns(), targets)
}

/// Returns the summary of a stage from its `triangle`. Its `columns` and its `targets` stand for the
/// listed columns of the joint triangle.
fn stage_summary(
    joint: &Joint<'_>,
    stage: &Stage,
    triangle: Triangle<f64>,
    columns: &[usize],
    targets: impl Iterator<Item = usize>,
) -> Result<Summary> {
    let whole = &joint.summary;
    let digits = |(j, column): (usize, &usize)| Some((j, *whole.tiny.get(column)?));
    let size = |j: usize| whole.absorbed.sizes.get(j).copied();
    let sizes = columns.iter().copied().chain(targets).filter_map(size).collect();
    let mut summary = Summary {
        targets: whole.targets.clone(),
        domains: stage.domains(&whole.domains),
        triangle,
        powers: None,
        condensed: None,
        tiny: columns.iter().enumerate().filter_map(digits).collect(),
        lopsided: whole.lopsided.clone(),
        absorbed: Absorbed { sizes, ..whole.absorbed.clone() },
        ..*whole
    };
    if summary.has_polynomial_domains(&stage.layout) {
        summary.powers = Some(summary.on_domains(&stage.layout, &[])?);
    }
    Ok(summary)
}

/// A target of a stage, as a combination of the joint columns and then of some of the user's targets.
struct DerivedTarget {
    sum: Change,
    /// The columns of `y` that follow the joint columns in the sum.
    given: Vec<usize>,
}

/// Fits the `summary` of a stage, whose `design` and `targets` are combinations of the joint columns.
fn fit_stage(
    joint: &Joint<'_>,
    spec: &Spec,
    summary: &Summary,
    design: &Change,
    targets: &[DerivedTarget],
    data: Option<&Data<'_>>,
) -> Result<Group> {
    let Some(data) = data else { return of_derived_summary(spec, summary, None) };
    let layout = &*joint.model.joint.layout;
    let source = Design { layout, domains: &joint.summary.domains, x: &data.x };
    let given = Vec::from_iter(targets.iter().map(|target| data.y.with_columns(&target.given)));
    let systems = Vec::from_iter(given.iter().map(|y| System::new(&source, y, None)));
    let sums = systems.iter().zip(targets);
    let sums =
        Vec::from_iter(sums.map(|(source, target)| Combined { source, change: &target.sum }));
    let parts = sums.iter().map(|sum| vec![Chunk::Computed(Computed(sum))]).collect();
    let y = Table::new(source.shape().0, parts)?;
    let data = Data { y, targets: summary.targets.clone(), ..data.clone() };
    of_derived_summary(spec, summary, Some(DerivedRows { source: &source, design, data: &data }))
}
