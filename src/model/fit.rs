//! From a [`Spec`] and rows, or a summary of them, to a [`Fitted`].

use crate::design::RowSet;
use crate::error::{Error, Result};
use crate::matrix::{Columns, tabulate, zeros};
use crate::model::data::{Data, Missing};
use crate::model::estimate::{Estimate, Fitter, effective_df, estimate, resolve};
use crate::model::many::targets;
use crate::model::statistics::Observations;
use crate::model::summary::{Summary, for_groups};
use crate::model::{
    Aliasing, Fitted, Group, Objective, Reductions, Spec, Statistics, Uncertainty, absorb, uneven,
};
use crate::parallel::map_groups;
use crate::scalar::{NOISE_FLOOR, norm};
use crate::solve::rank::noise;

pub fn of_rows(spec: &Spec, data: &Data<'_>, missing: Missing) -> Result<Fitted> {
    let by_groups = |data: &Data<'_>| {
        let each = |rows: Data<'_>| {
            let no_rows = rows.with_rows(RowSet::Range(0..0));
            uneven::sparing_other_targets(
                &rows.targets,
                |targets| of_observations(spec, &rows.of_model_targets(targets)),
                |targets| of_observations(spec, &no_rows.of_model_targets(targets)),
            )
        };
        let groups = for_groups(&spec.layout, data, missing, each)?;
        Result::Ok(Vec::from_iter(groups.into_iter().flatten()))
    };
    let mut groups = match targets::fit(spec, data, missing) {
        Ok(Some((groups, left))) if left.is_empty() => groups,
        Ok(Some((groups, left))) => {
            groups.into_iter().chain(by_groups(&data.of_targets(&left))?).collect()
        }
        // The other way names the entry.
        Ok(None) | Err(Error::NotFinite { .. }) => by_groups(data)?,
        Err(other) => return Err(other),
    };
    uneven::require_some_target(&groups)?;
    if data.targets.len() > 1 {
        blank_lost_coefficients(spec, data, missing, &mut groups)?;
    }
    Ok(Fitted::new(spec.layout.clone(), groups))
}

/// Fits targets that share these rows, which are all observations.
fn of_observations(spec: &Spec, rows: &Data<'_>) -> Result<Group> {
    // Whitened rows are not at hand for refinement.
    let ordinary = |spec: &Spec, summary: &Summary, rows: &Data<'_>| {
        of_group(spec, summary, rows.structure.covariance.is_none().then_some(rows))
    };
    match rows.structure.absorb {
        Some(_) => absorb::fit(spec, rows, ordinary),
        None => ordinary(spec, &Summary::of(&spec.layout, rows)?, rows),
    }
}

/// Where the gaps of some targets cost them rank, makes NaN the coefficients that they cannot identify.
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
    let rank = of_observations(&rank_only, &data.with_complete_inputs(missing)?)?.rank;
    blank_below_rank(rank, groups);
    Ok(())
}

/// Makes NaN what each group whose rank is below that of the design cannot identify.
fn blank_below_rank(rank: usize, groups: &mut [Group]) {
    for group in groups.iter_mut().filter(|group| group.rank < rank) {
        for &j in &group.aliased {
            group.coef.fill_row(j, f64::NAN);
        }
    }
}

/// Of the listed `targets`, in ascending order, or of all. Without `data` the fit is not refined, and
/// the loss must be squared and the covariance classical.
pub fn of_reductions(
    spec: &Spec,
    known: &Reductions,
    data: Option<&Data<'_>>,
    targets: Option<&[usize]>,
) -> Result<Fitted> {
    let Spec { layout, objective, covariance, .. } = spec;
    let l2 = objective.uniform_l2(layout.free).filter(|_| covariance.is_none());
    if let (Some(l2), Some(data)) = (l2, data)
        && let Some(space) = known.row_space(layout, Some(data))?
    {
        let data = data.of_targets(targets.unwrap_or(&data.targets));
        if let Some(coef) = space.solve(&data, l2)? {
            let rank = if l2 > 0.0 { layout.columns() } else { data.rows() };
            let (statistics, rows) = (vec![Statistics::UNKNOWN; coef.ncols()], data.rows());
            let group = Group {
                targets: data.targets,
                rows,
                rank,
                internal: coef.clone(),
                coef,
                statistics,
                spreads: vec![f64::NAN; layout.columns()],
                ..Group::default()
            };
            return Ok(Fitted::new(layout.clone(), vec![group]));
        }
    }
    let summaries = known.summaries(layout, data)?;
    let data = data.map(Data::observations).transpose()?;
    let fit = |summary: &Summary, wanted: &[usize]| {
        let rows = data.as_ref().map(|data| data.of_targets(wanted));
        if wanted == summary.targets {
            of_group(spec, summary, rows.as_ref())
        } else {
            of_group(spec, &summary.of_targets(wanted)?, rows.as_ref())
        }
    };
    let each = |summary: &Summary| {
        uneven::sparing_other_targets(
            targets.unwrap_or(&summary.targets),
            |wanted| fit(summary, wanted),
            |wanted| of_group(spec, &Summary { rows: 0, ..summary.of_targets(wanted)? }, None),
        )
    };
    let groups = map_groups(summaries.iter().collect(), layout.columns().pow(2), each)?;
    let mut groups = Vec::from_iter(groups.into_iter().flatten());
    uneven::require_some_target(&groups)?;
    // A stream keeps nothing of the rows that no target has, so the best group shows the design's rank.
    blank_below_rank(groups.iter().map(|group| group.rank).max().unwrap_or(0), &mut groups);
    Ok(Fitted::new(layout.clone(), groups))
}

/// With no observations, every number is NaN.
pub(super) fn of_group(spec: &Spec, summary: &Summary, data: Option<&Data<'_>>) -> Result<Group> {
    let (layout, mut column_edf, mut aliasing) = (&*spec.layout, Vec::new(), None);
    let ((n, k), mut uncertainty) = ((layout.columns(), summary.targets.len()), None);
    let (kind, mut statistics) =
        (spec.covariance.filter(|_| spec.objective.is_plain()), vec![Statistics::UNKNOWN; k]);
    let mut spreads = vec![f64::NAN; n];
    let found = if summary.rows == 0 {
        let stderr = tabulate(n, k, |_, _| f64::NAN)?;
        let found = Estimate::on_plain_columns(stderr.clone(), Vec::new(), 0);
        let (roots, scales) = (vec![zeros(n, 0)?.into()], vec![f64::NAN; k]);
        uncertainty = kind.map(|_| Uncertainty { roots, scales, stderr, ..Uncertainty::default() });
        found
    } else {
        uneven::check(&spec.objective, spec.covariance, summary)?;
        let mut fitter = Fitter::new(layout, summary, data)?;
        if spec.drops_null_components {
            fitter.drop_columns(&summary.null_components(layout));
        }
        let objective;
        (objective, column_edf) = resolve(&fitter, &spec.objective)?;
        let found = estimate(&fitter, &objective)?;
        if spec.covariance.is_some() {
            let explains_all = objective.is_plain() && found.rank == n;
            for (target, edf) in effective_df(&fitter, &objective, &found)?.into_iter().enumerate()
            {
                statistics[target] = Statistics::new(
                    Observations::of(summary, target),
                    found.residual_norm[target],
                    edf,
                    explains_all,
                );
            }
        }
        if let Some(kind) = kind {
            uncertainty =
                Some(Uncertainty::of(&fitter, &found, kind, &objective.l2, &mut statistics)?);
            spreads = summary.spreads(layout);
        }
        let may_have_gaps = spec.covariance.is_some()
            && data.is_none_or(|data| !matches!(data.x.rows(), RowSet::Range(_)));
        let has_intervals = uncertainty.as_ref().is_some_and(|known| known.df > 0.0);
        if let Some((triangle, inverse)) = &found.factors
            && (has_intervals || may_have_gaps || layout.codings().next().is_some())
        {
            aliasing = Aliasing::of(triangle, inverse, summary.rows, summary.weight)?;
        }
        found
    };
    let Estimate { coef, domains, internal, rank, aliased, noise, iterations, factors, .. } = found;
    let is_constant = |&j: &usize| {
        let column = factors
            .as_ref()
            .filter(|_| layout.free > 0 && j > 0)
            .map(|(triangle, _)| triangle.data.col(j));
        column.is_some_and(|column| norm(&column[1..]) < NOISE_FLOOR * column[0].abs())
    };
    let dropped =
        factors.as_ref().map_or(0.0, |(_, inverse)| inverse.extremes.smallest - inverse.gap);
    Ok(Group {
        targets: summary.targets.clone(),
        rows: summary.rows,
        constant: aliased.iter().copied().filter(is_constant).collect(),
        is_approximate: dropped > NOISE_FLOOR * noise::level(summary.rows, n, false),
        rank,
        coef,
        aliased,
        noise,
        statistics,
        iterations,
        domains,
        internal,
        uncertainty,
        aliasing,
        column_edf,
        spreads,
        effects: None,
        refused_task: None,
    })
}
