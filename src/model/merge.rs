//! Merges summaries: moves both to common domains, and keeps their rows apart if they differ greatly in size.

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

/// The summaries of the rows of both lists, which cover the same targets.
pub fn merge_groups(
    layout: &Layout,
    first: &[Summary],
    second: &[Summary],
) -> Result<Vec<Summary>> {
    let mut owners = BTreeMap::new();
    for (index, summary) in second.iter().enumerate() {
        owners.extend(summary.targets.iter().map(|&target| (target, index)));
    }
    let mut shared: BTreeMap<(usize, usize), Vec<usize>> = BTreeMap::new();
    for (index, summary) in first.iter().enumerate() {
        for (&target, &other) in
            summary.targets.iter().filter_map(|target| owners.get_key_value(target))
        {
            shared.entry((index, other)).or_default().push(target);
        }
    }
    map_groups(shared.into_iter().collect(), layout.columns().pow(2), |((a, b), targets)| {
        first[a].of_targets(&targets)?.merge(layout, second[b].of_targets(&targets)?)
    })
}

impl Summary {
    /// The summary of the rows of both, which have the same targets.
    pub fn merge(mut self, layout: &Layout, other: Self) -> Result<Self> {
        if self.rows == 0 || other.rows == 0 {
            return Ok(if self.rows == 0 { other } else { self });
        }
        let (heavier, lighter) =
            if other.weight > self.weight { (&other, &self) } else { (&self, &other) };
        let own_grades = [&self, &other].map(|own| own.grade(&own.triangle, layout, &own.domains));
        let domains =
            if layout.degree == 1 && are_apart([&self.triangle, &other.triangle], own_grades) {
                let varies = |own: &Self, j: usize| norm(&own.triangle.data.col(j)[1..]) > 0.0;
                let marks_gaps = |j| varies(heavier, j) && !varies(lighter, j);
                domains::join_uneven(layout, [&heavier.domains, &lighter.domains], marks_gaps)
            } else {
                domains::join(layout, &heavier.domains, &lighter.domains)
            };
        let (rows, weight) = (self.rows.saturating_add(other.rows), self.weight + other.weight);
        let log_weight = self.log_weight + other.log_weight;
        // Weights that fall a little with each chunk show only in the whole.
        let has_faded = !are_even(rows, weight, log_weight);

        let merged = |domains: &[Domain]| {
            let (mut first, mut second) =
                (self.on_domains(layout, domains)?, other.on_domains(layout, domains)?);
            let grades =
                [self.grade(&first, layout, domains), other.grade(&second, layout, domains)];
            if !are_apart([&first, &second], grades) {
                if !has_faded {
                    return first.merge(second);
                }
                let both = first.copy()?.merge(second.copy()?)?;
                if is_sound(&both)? {
                    return Ok(both);
                }
            }
            if let [Some(a), Some(b)] = grades {
                first.set_grade(a)?;
                second.set_grade(b)?;
            }
            let mut both = first.merge(second)?;
            if !has_faded || is_sound(&both)? {
                both.settle_grades();
            }
            Ok(both)
        };
        let (triangle, has_powers) =
            (merged(&domains)?, layout.is_polynomial && !domains.is_empty());
        let powers = has_powers.then(|| merged(&[])).transpose()?;
        let size =
            |own: &Self, target| own.triangle.length(layout.columns() + target) / own.weight.sqrt();
        let sizes = Vec::from_iter(
            (0..self.targets.len()).map(|target| [&self, &other].map(|own| size(own, target))),
        );
        self.tiny.retain(|j, _| other.tiny.contains_key(j));
        self.tiny.iter_mut().for_each(|(j, digits)| *digits = digits.merge(other.tiny[j]));
        let is_lopsided = |(target, [a, b]): (&usize, [f64; 2])| {
            (a.min(b) > 0.0 && a.min(b) < LOST_RATIO * a.max(b))
                || self.lopsided.contains(target)
                || other.lopsided.contains(target)
        };
        let are_lopsided = Vec::from_iter(self.targets.iter().zip(sizes).map(is_lopsided));
        let mut both =
            Self { triangle, powers, condensed: None, domains, rows, weight, log_weight, ..self };
        both.find_lopsided(|place| Ok(are_lopsided[place])).map(|()| both)
    }

    /// The binary exponent of the size of a typical weighted row, from its triangle on `domains`.
    fn grade(&self, triangle: &Triangle<f64>, layout: &Layout, domains: &[Domain]) -> Option<i32> {
        if !layout.grades_entries() {
            return Some(exponent_of((self.weight / self.rows as f64).sqrt()));
        }
        let largest = (0..triangle.unknowns()).filter_map(|j| triangle.size_exponent(j)).max()?;
        let origin = largest_origin(domains);
        let of_origin = triangle
            .size_exponent(0)
            .filter(|_| origin > 0.0)
            .map(|ones| ones + exponent_of(origin));
        Some(largest.max(of_origin.unwrap_or(largest)) - exponent_of((self.rows as f64).sqrt()))
    }
}

/// Whether the rows of two triangles, of these typical `grades`, are far apart in size.
fn are_apart(triangles: [&Triangle<f64>; 2], grades: [Option<i32>; 2]) -> bool {
    triangles.iter().any(|own| own.graded.is_some())
        || matches!(grades, [Some(a), Some(b)] if (a - b).abs() > EVEN_ORDERS)
}

/// Whether no direction of a triangle rests on rows that are small beside the others.
fn is_sound(triangle: &Triangle<f64>) -> Result<bool> {
    Ok(at_full_rank(triangle, |own| own.cond() < power_of_two(EVEN_ORDERS / 2))?.is_some())
}
