//! From a [`Spec`] and rows, or a summary of them, to a [`Fitted`].

use crate::error::{Error, Result};
use crate::matrix::{Columns, tabulate, zeros};
use crate::model::data::{Data, Missing};
use crate::model::estimate::{Estimate, Fitter, effective_df, estimate, resolve};
use crate::model::many::targets;
use crate::model::statistics::Observations;
use crate::model::summary::{Summary, for_groups};
use crate::model::{Aliasing, Fitted, Group, Reductions, Spec, Statistics, Uncertainty, absorb};
use crate::parallel::map_groups;
use crate::scalar::{NOISE_FLOOR, norm};
use crate::solve::rank::noise;

pub fn of_rows(spec: &Spec, data: &Data<'_>, missing: Missing) -> Result<Fitted> {
    // Whitened rows are not at hand for refinement.
    let ordinary = |spec: &Spec, summary: &Summary, rows: &Data<'_>| {
        of_group(spec, summary, rows.structure.covariance.is_none().then_some(rows))
    };
    let by_groups = |data: &Data<'_>| {
        for_groups(&spec.layout, data, missing, |rows| match rows.structure.absorb {
            Some(_) => absorb::fit(spec, &rows, ordinary),
            None => ordinary(spec, &Summary::of(&spec.layout, &rows)?, &rows),
        })
    };
    let groups = match targets::fit(spec, data, missing) {
        Ok(Some((groups, left))) if left.is_empty() => groups,
        Ok(Some((groups, left))) => {
            groups.into_iter().chain(by_groups(&data.of_targets(&left))?).collect()
        }
        // The other way names the entry.
        Ok(None) | Err(Error::NotFinite { .. }) => by_groups(data)?,
        Err(other) => return Err(other),
    };
    Ok(Fitted::new(spec.layout.clone(), groups))
}

/// Of the listed `targets`, in ascending order, or of all. Without `data` the fit is not refined, and
/// the loss must be squared and the covariance classical.
pub fn of_reductions(
    spec: &Spec,
    known: &Reductions,
    data: Option<&Data<'_>>,
    targets: Option<&[usize]>,
) -> Result<Fitted> {
    let Spec { layout, objective, covariance } = spec;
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
    let each = |summary: &Summary| {
        let part = targets
            .filter(|&wanted| wanted != summary.targets)
            .map(|wanted| summary.of_targets(wanted))
            .transpose()?;
        let summary = part.as_ref().unwrap_or(summary);
        of_group(
            spec,
            summary,
            data.as_ref().map(|data| data.of_targets(&summary.targets)).as_ref(),
        )
    };
    Ok(Fitted::new(
        layout.clone(),
        map_groups(summaries.iter().collect(), layout.columns().pow(2), each)?,
    ))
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
        let fitter = Fitter::new(layout, summary, data)?;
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
        let has_intervals = uncertainty.as_ref().is_some_and(|known| known.df > 0.0);
        if let Some((triangle, inverse)) = &found.factors
            && (has_intervals || layout.codings().next().is_some())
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
    })
}
