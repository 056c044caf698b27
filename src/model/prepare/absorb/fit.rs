//! Fits a model with fixed effects: applies the within transformation, fits the result, and
//! restores the effects.

use super::effects::FixedEffects;
use super::restore::restore;
use super::within::Within;
use crate::design::{Domain, Labels, Layout};
use crate::error::Result;
use crate::model::data::Data;
use crate::model::group::of_summary;
use crate::model::lopsided::{LOST_RATIO, lopsided_columns};
use crate::model::prepare::domains;
use crate::model::summary::Summary;
use crate::model::uneven;
use crate::model::{Group, Spec};
use crate::solve::uneven::Task;

/// Fits rows that are all observations, after dropping those that are alone in some level.
pub fn fit(spec: &Spec, given: &Data<'_>) -> Result<Group> {
    let layout = &*spec.layout;
    let (data, factors) = given.without_singletons()?;
    let singletons = given.rows() - data.rows();
    let mut group;
    if data.rows() == 0 {
        group = of_summary(spec, &Summary::of(layout, &data)?, None)?;
        group.effects = FixedEffects::unknown(&data.structure);
    } else if layout.is_polynomial && spec.objective.is_plain() {
        let fit = |domains: &[Domain]| fit_on(spec, &data, &factors, domains);
        group = on_domains_or_plain(layout, &domains::choose(layout, &data)?, fit, |group| group)?;
    } else {
        // A penalty refers to the plain columns.
        group = fit_on(spec, &data, &factors, &[])?;
    }
    if let Some(effects) = &mut group.effects {
        effects.singletons = singletons;
    }
    Ok(group)
}

/// Returns the `fit` of a polynomial on `domains`, whose group has this `layout`. If the polynomial takes
/// part in a dependency, it returns the fit of the plain powers, whose minimum-norm solution is the one
/// wanted, unless they lose more of the rank.
pub fn on_domains_or_plain<R>(
    layout: &Layout,
    domains: &[Domain],
    fit: impl Fn(&[Domain]) -> Result<R>,
    group_of: impl Fn(&R) -> &Group,
) -> Result<R> {
    let on_domains = fit(domains)?;
    let Group { domains, aliased, .. } = group_of(&on_domains);
    if layout.change(&[], domains).leaves_alone(aliased, layout.intercepts) {
        return Ok(on_domains);
    }
    let on_plain_powers = fit(&[])?;
    let keeps_rank = group_of(&on_plain_powers).rank >= group_of(&on_domains).rank;
    Ok(if keeps_rank { on_plain_powers } else { on_domains })
}

/// Fits with the model's columns taken on `domains`.
fn fit_on(spec: &Spec, data: &Data<'_>, factors: &[Labels], domains: &[Domain]) -> Result<Group> {
    let within = Within::new(spec, data, factors, domains)?;
    let (summary, group) = within.with_rows(|rows| {
        let summary = within.summary(rows)?;
        let group = of_summary(&within.spec, &summary, Some(rows))?;
        Ok((summary, group))
    })?;
    check_rows(&within, &group)?;
    restore(within, summary, group)
}

/// Refuses a fit in which huge rows have made a column seem absorbed or dependent, or a target seem
/// exactly fitted. The mean of such a row's level is subtracted from the level's other rows, whose
/// values are then lost in rounding.
pub fn check_rows(
    Within { design, data, projection, .. }: &Within<'_>,
    group: &Group,
) -> Result<()> {
    let task = Task::AbsorbedEffects;
    if !group.aliased.is_empty() {
        uneven::check_design(task, &Summary::of(design.layout, data)?)?;
        let mut columns = lopsided_columns(design)?.into_iter().zip(&projection.columns);
        if columns.any(|(is_lopsided, column)| is_lopsided && column.is_cleared) {
            return Err(task.refusal(Vec::new()));
        }
    }
    let mut refused = Vec::new();
    for (place, statistics) in group.statistics.iter().enumerate() {
        let length = projection.columns[design.layout.columns() + place].length;
        if statistics.rss.sqrt() < LOST_RATIO * length
            && lopsided_columns(&data.y.with_columns(&[place]))?[0]
        {
            refused.push(data.targets[place]);
        }
    }
    if refused.is_empty() { Ok(()) } else { Err(task.refusal(refused)) }
}
