//! Fits one group of targets from its summary: the coefficients, the statistics and the covariance.

use crate::design::RowSet;
use crate::error::Result;
use crate::matrix::{Columns, tabulate};
use crate::model::data::Data;
use crate::model::derived::DerivedRows;
use crate::model::estimate::{
    Estimate, Fitter, LossDetails, effective_df, estimate, estimate_for_covariance, resolve,
};
use crate::model::infer::covariance::estimation::uncertainty_of;
use crate::model::infer::statistics::Observations;
use crate::model::summary::Summary;
use crate::model::{Aliasing, Group, Spec, Statistics, Uncertainty, uneven};
use crate::rank::noise;
use crate::scalar::{NOISE_FLOOR, norm};

/// Fits the targets of a summary. `data` is the rows behind it, without which the fit is not
/// refined.
pub fn of_summary(spec: &Spec, summary: &Summary, data: Option<&Data<'_>>) -> Result<Group> {
    fit(spec, summary, data, None)
}

/// Fits the targets of a summary without refinement. A sandwich covariance needs the `rows`.
pub fn of_derived_summary(
    spec: &Spec,
    summary: &Summary,
    rows: Option<DerivedRows<'_>>,
) -> Result<Group> {
    fit(spec, summary, None, rows)
}

/// Does the work of [`of_summary`] and [`of_derived_summary`].
fn fit(
    spec: &Spec,
    summary: &Summary,
    data: Option<&Data<'_>>,
    derived: Option<DerivedRows<'_>>,
) -> Result<Group> {
    let layout = &*spec.layout;
    let n = layout.columns();
    if summary.rows == 0 {
        return unobserved(spec, &summary.targets);
    }
    uneven::check(&spec.objective, spec.covariance, summary)?;
    let mut fitter = Fitter { derived, ..Fitter::new(layout, summary, data)? };
    if spec.drops_null_components {
        fitter.drop_columns(&summary.null_components(layout));
    }
    let (objective, column_edf) = resolve(&fitter, &spec.objective)?;
    // A smooth's penalty is not the user's, and leaves the fit its standard errors.
    let has_covariance = spec.covariance.is_some() && spec.objective.has_covariance();
    let estimate = if has_covariance {
        estimate_for_covariance(&fitter, &objective)?
    } else {
        estimate(&fitter, &objective)?
    };

    let mut group = Group {
        targets: summary.targets.clone(),
        statistics: vec![Statistics::UNKNOWN; summary.targets.len()],
        spreads: vec![f64::NAN; n],
        ..Group::default()
    };
    if let Some(kind) = spec.covariance {
        let explains_all = objective.is_plain() && estimate.rank == n;
        for (target, edf) in effective_df(&fitter, &objective, &estimate)?.into_iter().enumerate() {
            let observed = Observations::of(summary, target);
            group.statistics[target] =
                Statistics::new(observed, estimate.residual_norm[target], edf, explains_all);
        }
        if has_covariance {
            let statistics = &mut group.statistics;
            group.uncertainty =
                Some(uncertainty_of(&fitter, &estimate, kind, &objective.l2, statistics)?);
            group.spreads = summary.spreads(layout);
        }
    }
    if let Some((triangle, inverse)) = &estimate.factors {
        let may_have_gaps = spec.covariance.is_some()
            && data.is_none_or(|data| !matches!(data.x.rows(), RowSet::Range(_)));
        let has_intervals =
            group.uncertainty.as_ref().is_some_and(|uncertainty| uncertainty.df > 0.0);
        if has_intervals || may_have_gaps || layout.codings().next().is_some() {
            group.aliasing = Aliasing::of(triangle, inverse, summary.rows, summary.weight)?;
        }
        let repeats_intercept = |&j: &usize| {
            let column = triangle.data.col(j);
            layout.intercepts > 0 && j > 0 && norm(&column[1..]) < NOISE_FLOOR * column[0].abs()
        };
        group.constant = estimate.aliased.iter().copied().filter(repeats_intercept).collect();
        // A dependency is only approximate if its singular value is above the rounding of `f64`.
        let largest_dropped = inverse.extremes.smallest - inverse.gap;
        group.is_approximate = largest_dropped > NOISE_FLOOR * noise::level(summary.rows, n, false);
    }
    for details in &estimate.details {
        if let LossDetails::Robust(moments) = details {
            group.robust_scales.push(moments.scale);
        }
    }
    let Estimate { coef, domains, coef_on_domains, rank, aliased, noise, iterations, .. } =
        estimate;
    let rows = summary.rows;
    Ok(Group {
        rows,
        rank,
        coef,
        aliased,
        noise,
        iterations,
        domains,
        leading_coef_on_domains: coef_on_domains,
        column_edf,
        ..group
    })
}

/// The fit of targets that have no observations, in which every number is NaN.
pub fn unobserved(spec: &Spec, targets: &[usize]) -> Result<Group> {
    let n = spec.layout.columns();
    let coef = tabulate(n, targets.len(), |_, _| f64::NAN)?;
    let mut uncertainty = None;
    if spec.covariance.is_some() && spec.objective.has_covariance() {
        uncertainty = Some(Uncertainty::unknown(n, targets.len())?);
    }
    Ok(Group {
        targets: targets.to_vec(),
        coef,
        statistics: vec![Statistics::UNKNOWN; targets.len()],
        spreads: vec![f64::NAN; n],
        uncertainty,
        ..Group::default()
    })
}
