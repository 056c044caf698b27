//! Merges summaries. Both are moved to common domains, and if their rows differ greatly in size the
//! result is a [graded](crate::factor::Graded) triangle.

use std::collections::BTreeMap;

use crate::design::{Domain, Layout};
use crate::error::Result;
use crate::factor::EVEN_ORDERS;
use crate::factor::triangle::Triangle;
use crate::matrix::Columns;
use crate::model::lopsided::LOST_RATIO;
use crate::model::prepare::domains;
use crate::model::reduce::largest_origin;
use crate::model::summary::{Summary, are_even};
use crate::parallel::map_groups;
use crate::scalar::{exponent_of, norm, power_of_two};
use crate::solve::dense::triangle::at_full_rank;

/// Merges two lists of summaries that cover the same targets, but may group them differently. Two
/// targets share a summary of the result only if they share one in both lists.
pub fn merge_groups(
    layout: &Layout,
    first: &[Summary],
    second: &[Summary],
) -> Result<Vec<Summary>> {
    let mut group_in_second = BTreeMap::new();
    for (index, summary) in second.iter().enumerate() {
        group_in_second.extend(summary.targets.iter().map(|&target| (target, index)));
    }
    let mut targets_by_pair: BTreeMap<(usize, usize), Vec<usize>> = BTreeMap::new();
    for (index, summary) in first.iter().enumerate() {
        for (&target, &other) in
            summary.targets.iter().filter_map(|target| group_in_second.get_key_value(target))
        {
            targets_by_pair.entry((index, other)).or_default().push(target);
        }
    }
    map_groups(
        targets_by_pair.into_iter().collect(),
        layout.columns().pow(2),
        |((a, b), targets)| {
            first[a].of_targets(&targets)?.merge(layout, second[b].of_targets(&targets)?)
        },
    )
}

impl Summary {
    /// Returns the summary of the rows of `self` and `other` together. Both must have the same
    /// targets.
    pub fn merge(mut self, layout: &Layout, other: Self) -> Result<Self> {
        if self.rows == 0 || other.rows == 0 {
            return Ok(if self.rows == 0 { other } else { self });
        }
        let (heavier, lighter) =
            if other.weight > self.weight { (&other, &self) } else { (&self, &other) };
        let grades_as_they_stand =
            [&self, &other].map(|part| part.grade(&part.triangle, layout, &part.domains));
        let domains = if layout.degree == 1
            && are_apart_in_size([&self.triangle, &other.triangle], grades_as_they_stand)
        {
            let varies = |part: &Self, j: usize| norm(&part.triangle.data.col(j)[1..]) > 0.0;
            let marks_gaps = |j| varies(heavier, j) && !varies(lighter, j);
            domains::join_uneven(layout, [&heavier.domains, &lighter.domains], marks_gaps)
        } else {
            domains::join(layout, &heavier.domains, &lighter.domains)
        };
        let rows = self.rows.saturating_add(other.rows);
        let weight = self.weight + other.weight;
        let log_weight = self.log_weight + other.log_weight;
        // Weights that fall a little with each chunk show only in the whole.
        let has_uneven_weights = !are_even(rows, weight, log_weight);

        // Merges the two triangles on some domains. They are merged as graded triangles if their
        // rows are far apart in size, or if uneven weights leave the plain merge ill conditioned.
        let merged = |domains: &[Domain]| {
            let mut first = self.on_domains(layout, domains)?;
            let mut second = other.on_domains(layout, domains)?;
            let grades =
                [self.grade(&first, layout, domains), other.grade(&second, layout, domains)];
            if !are_apart_in_size([&first, &second], grades) {
                if !has_uneven_weights {
                    return first.merge(second);
                }
                let both = first.copy()?.merge(second.copy()?)?;
                if is_well_conditioned(&both)? {
                    return Ok(both);
                }
            }
            if let [Some(a), Some(b)] = grades {
                first.set_grade(a)?;
                second.set_grade(b)?;
            }
            let mut both = first.merge(second)?;
            if !has_uneven_weights || is_well_conditioned(&both)? {
                both.settle_grades();
            }
            Ok(both)
        };
        let triangle = merged(&domains)?;
        let has_powers = layout.is_polynomial && !domains.is_empty();
        let powers = if has_powers { Some(merged(&[])?) } else { None };
        let root_mean_square = |part: &Self, target| {
            part.triangle.length(layout.columns() + target) / part.weight.sqrt()
        };
        let sizes = Vec::from_iter(
            (0..self.targets.len())
                .map(|target| [&self, &other].map(|part| root_mean_square(part, target))),
        );
        self.tiny.retain(|j, _| other.tiny.contains_key(j));
        for (j, digits) in &mut self.tiny {
            *digits = digits.merge(other.tiny[j]);
        }
        // A target is lopsided if it was in either part, or if one part is lost beside the other.
        let is_lopsided = |(target, [a, b]): (&usize, [f64; 2])| {
            (a.min(b) > 0.0 && a.min(b) < LOST_RATIO * a.max(b))
                || self.lopsided.contains(target)
                || other.lopsided.contains(target)
        };
        let are_lopsided = Vec::from_iter(self.targets.iter().zip(sizes).map(is_lopsided));
        let mut both =
            Self { triangle, powers, condensed: None, domains, rows, weight, log_weight, ..self };
        both.find_lopsided(|place| Ok(are_lopsided[place]))?;
        Ok(both)
    }

    /// Returns the binary exponent of the size of a typical weighted row, from the summary's
    /// `triangle` on `domains`. Returns `None` if size is judged by the entries and they are all
    /// zero.
    fn grade(&self, triangle: &Triangle<f64>, layout: &Layout, domains: &[Domain]) -> Option<i32> {
        if !layout.grades_entries() {
            return Some(exponent_of((self.weight / self.rows as f64).sqrt()));
        }
        let largest = (0..triangle.unknowns()).filter_map(|j| triangle.size_exponent(j)).max()?;
        let origin = largest_origin(domains);
        // A row counts as no smaller than the centres that were subtracted from it.
        let with_origin = match triangle.size_exponent(0) {
            Some(of_ones) if origin > 0.0 => largest.max(of_ones + exponent_of(origin)),
            _ => largest,
        };
        Some(with_origin - exponent_of((self.rows as f64).sqrt()))
    }
}

/// Whether the rows of two triangles, of these typical `grades`, are far apart in size.
fn are_apart_in_size(triangles: [&Triangle<f64>; 2], grades: [Option<i32>; 2]) -> bool {
    triangles.iter().any(|triangle| triangle.graded.is_some())
        || matches!(grades, [Some(a), Some(b)] if (a - b).abs() > EVEN_ORDERS)
}

/// Whether a triangle is so well conditioned that no direction can depend on rows that are small
/// beside the others.
fn is_well_conditioned(triangle: &Triangle<f64>) -> Result<bool> {
    Ok(at_full_rank(triangle, |extremes| extremes.cond() < power_of_two(EVEN_ORDERS / 2))?
        .is_some())
}
