//! Converts the fit of the projected rows to the fit of the model as it was given, with its fixed
//! effects.

use super::effects;
use super::within::Within;
use crate::design::Design;
use crate::error::Result;
use crate::matrix::Columns;
use crate::model::Group;
use crate::model::summary::Summary;

/// Completes `group`, which is the ordinary fit of the projected rows whose summary is `summary`.
pub fn restore(within: Within<'_>, mut summary: Summary, mut group: Group) -> Result<Group> {
    let Within { design, factors, connections, projection, spec, .. } = within;
    let Design { layout, domains, .. } = design;
    let n = layout.columns();
    let (columns, targets) = projection.columns.split_at(n);
    let to_plain = layout.change(&[], domains);
    let effects =
        effects::recover(&projection, factors, connections, &mut group.leading_coef_on_domains)?;
    for (statistics, target) in group.statistics.iter_mut().zip(targets) {
        statistics.count_effects(target.length, target.variation, group.rows);
    }

    // A smooth's penalty would seem to identify a column that the factors absorb.
    let mut absorbed_smooths = Vec::new();
    if layout.is_smooth() && spec.objective.is_plain() {
        absorbed_smooths
            .extend((1..n).filter(|&j| columns[j].is_cleared && !group.aliased.contains(&j)));
    }
    group.rank -= absorbed_smooths.len();
    for (edf, column) in group.column_edf.iter_mut().zip(columns) {
        if column.is_cleared {
            *edf = 0.0;
        }
    }
    let plain_terms = |&j: &usize| to_plain.0[j].iter().map(|&(i, _)| i).filter(|&i| i > 0);
    group.aliased = group.aliased.iter().chain(&absorbed_smooths).flat_map(plain_terms).collect();
    group.aliased.sort_unstable();
    group.aliased.dedup();

    let means = Vec::from_iter(columns.iter().map(|column| column.mean));
    if let Some(aliasing) = &mut group.aliasing {
        aliasing.centre_on(&means);
    }
    if let Some(uncertainty) = &mut group.uncertainty {
        uncertainty.centre_on(&means);
        for &j in &absorbed_smooths {
            uncertainty.stderr.fill_row(j, f64::NAN);
        }
        if !domains.is_empty() {
            uncertainty.find_stderr(&to_plain, &group.aliased)?;
            summary.triangle = summary.triangle.times(&layout.change(domains, &[]))?;
            group.spreads = summary.spreads(layout);
        }
    }
    let is_absorbed = |j: &usize| columns[*j].is_cleared || group.noise.contains(j);
    Ok(Group {
        coef: to_plain.apply(group.leading_coef_on_domains.all(), None)?,
        constant: group.aliased.iter().copied().filter(is_absorbed).collect(),
        noise: Vec::new(),
        effects: Some(effects),
        domains: domains.to_vec(),
        ..group
    })
}
