//! Fits both stages for one group of targets. Each is an ordinary fit of a summary that is derived
//! from the joint one.

use super::diagnostics::Diagnostics;
use super::joint::{Joint, copies_of, invert};
use super::model::{Stage, TwoStageModel};
use crate::design::{Change, Chunk, Design, Strided, Table};
use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::model::Group;
use crate::model::data::Data;
use crate::model::derived::DerivedRows;
use crate::model::group::of_derived_summary;
use crate::model::infer::statistics::Observations;
use crate::model::summary::{Absorbed, Summary};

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
    let observed_columns = copies_of(model.second_columns());
    let observed = joint.summary.triangle.times(&observed_columns)?;
    let observed_rank = invert(&observed)?.0.rank;
    let observed = second_summary(&joint, observed)?;

    let fitted = joint.with_fitted(0..model.controls());
    let corrected = joint.corrected_triangle(&fitted)?;
    let summary = second_summary(&joint, joint.fitted_triangle(&corrected, &fitted)?)?;
    let mut diagnostics = Diagnostics::of_first_stage(model, &first.summary, &first.group)?;
    // The instruments identify the model only if `[W Ê]` has the rank of `[W E]`.
    if invert(&summary.triangle)?.0.rank < observed_rank {
        return Ok(BothStages { first, second: None, diagnostics });
    }

    let rows = data
        .map(|data| DerivedRows { observed: &observed_columns, ..rows_of(&joint, data, &fitted) });
    let mut group = of_derived_summary(&model.second_spec(), &summary, rows)?;
    for (target, statistics) in group.statistics.iter_mut().enumerate() {
        statistics.measure_against(Observations::of(&observed, target));
    }
    diagnostics.add_second_stage(&joint, &corrected, &group.statistics)?;
    Ok(BothStages { first, second: Some(StageFit { summary, group }), diagnostics })
}

/// Fits the endogenous columns on the controls and the instruments.
fn first_stage<'a>(joint: &Joint<'_>, data: Option<&Data<'a>>) -> Result<StageFit> {
    let model = joint.model;
    let columns = model.first_columns();
    let summary = Summary {
        targets: (0..model.endogenous().len()).collect(),
        lopsided: Vec::new(),
        ..stage_summary(joint, &model.first, joint.first_triangle()?, &columns, model.endogenous())?
    };
    // The targets are columns of the joint design, with nothing from `y`.
    let without_targets = |data: &Data<'a>| {
        let zeros = Strided::constant(&0.0, data.rows(), summary.targets.len());
        let y = Table::new(data.rows(), vec![vec![Chunk::Dense(zeros)]])?;
        Result::Ok(Data { y, targets: summary.targets.clone(), ..data.clone() })
    };
    let data = data.map(without_targets).transpose()?;
    let columns = copies_of(columns);
    let targets = joint.plain_endogenous();
    let rows = data
        .as_ref()
        .map(|data| DerivedRows { targets: Some(&targets), ..rows_of(joint, data, &columns) });
    let group = of_derived_summary(&model.first_spec(), &summary, rows)?;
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

/// Returns the rows of a stage whose `columns` are combinations of the joint ones. Its residuals are
/// taken from the same columns, and its targets from `data`.
fn rows_of<'a>(joint: &'a Joint<'_>, data: &'a Data<'a>, columns: &'a Change) -> DerivedRows<'a> {
    let Summary { domains, triangle, .. } = &joint.summary;
    DerivedRows {
        source: Design { layout: &joint.model.joint.layout, domains, x: &data.x },
        source_triangle: triangle,
        data,
        columns,
        observed: columns,
        targets: None,
    }
}
