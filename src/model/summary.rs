//! All that a squared-loss fit needs of its rows, in a size that does not depend on their number.
//! Summaries merge, which gives streaming, distributed fits and cross-validation.

use std::collections::BTreeMap;

use crate::design::{Design, Domain, Grain, Layout, Noise, System, Table, fold_rows};
use crate::error::{Error, Result};
use crate::factor::strata::{self, RowSize};
use crate::factor::triangle::Triangle;
use crate::factor::{EVEN_ORDERS, svd};
use crate::matrix::{Columns, View, check_room, tabulate};
use crate::model::data::{Data, Missing};
use crate::model::domains;
use crate::parallel;
use crate::scalar::{EPS, EPS32, exponent_of, norm};
use crate::solve::routes::triangle::at_full_rank;
use crate::solve::{Method, faint, plan};

/// A triangle that is converted from domains this ill conditioned may have lost what plain columns
/// would keep, as when a few rows in a corner of the range carry all the weight.
const DOUBTFUL_DOMAINS: f64 = 1e7;

/// A column of ones that is fitted to this relative error is in the span of the design.
const CONSTANT_FIT: f64 = 1e-11;

/// The rounding errors of a reduced target, relative to its norm, which only refinement can remove.
/// Long sums of equal terms leave 20 eps.
pub(super) const REDUCTION: f64 = 32.0 * EPS;

pub(super) fn is_ill_conditioned(triangle: &Triangle<f64>) -> Result<bool> {
    Ok(at_full_rank(triangle, |extremes| extremes.cond() < DOUBTFUL_DOMAINS)?.is_none())
}

/// The observations of a group of targets.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The positions of its targets among the model's.
    pub targets: Vec<usize>,
    pub domains: Vec<Domain>,
    /// Of the weighted design on those domains. Without an intercept there is one more target, a
    /// column of ones, which shows whether the design holds a constant after all.
    pub triangle: Triangle<f64>,
    /// For a polynomial on domains, the triangle of its plain powers too. A column that is zero, or
    /// small on most rows, cannot be recovered from Chebyshev polynomials of size 1.
    pub powers: Option<Triangle<f64>>,
    /// Those of the user's own columns that are small enough to be rounding noise.
    pub small: BTreeMap<usize, Grain>,
    pub rows: usize,
    /// The sum of the weights.
    pub weight: f64,
    /// The sum of their logarithms.
    pub log_weight: f64,
}

/// Splits `data` into groups of targets that share their observations, summarises each, and passes
/// it to `then`.
pub fn summarize<'a, R: Send>(
    layout: &Layout,
    data: &Data<'a>,
    missing: Missing,
    then: impl Fn(Data<'a>, Summary) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    // NaN in a plain column reaches the triangle, but a basis may hide it.
    let groups = data.groups(missing, layout.is_linear())?;
    let summarized = map_groups(groups, data.rows() * layout.columns(), |group| {
        let summary = Summary::of(layout, &group)?;
        then(group, summary)
    });
    if matches!(summarized, Err(Error::NotFinite { .. })) {
        data.screen(missing)?;
    }
    summarized
}

/// Maps groups of about this many `entries` each. A few large ones take all the threads in turn,
/// and many small ones are shared out.
pub fn map_groups<G: Send, R: Send>(
    groups: Vec<G>,
    entries: usize,
    each: impl Fn(G) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    /// The fixed cost of a group, some ten microseconds, in floating-point operations.
    const OVERHEAD: f64 = 2e5;
    if groups.len() < 4 * parallel::num_threads() {
        return groups.into_iter().map(each).collect();
    }
    let work = groups.len() as f64 * (OVERHEAD + entries as f64);
    let mut results: Vec<Option<R>> = groups.iter().map(|_| None).collect();
    parallel::for_each(groups.into_iter().zip(&mut results), work, |(group, result)| {
        each(group).map(|found| *result = Some(found))
    })?;
    Ok(results.into_iter().flatten().collect())
}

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
    /// Of rows that are all observations.
    pub fn of(layout: &Layout, data: &Data<'_>) -> Result<Self> {
        let (m, n) = (data.rows(), layout.columns());
        check_room::<f64>(m.min(n), n)?;
        let domains = domains::choose(layout, data)?;
        let (weight, log_weight) =
            data.weights.as_ref().map_or(Ok((m as f64, 0.0)), weight_sums)?;
        let mut summary = Self {
            targets: data.targets.clone(),
            triangle: reduce_design(layout, data, &domains)?,
            powers: None,
            small: BTreeMap::new(),
            domains,
            rows: m,
            weight,
            log_weight,
        };
        if summary.has_polynomial_domains(layout) {
            summary.powers = Some(match is_ill_conditioned(&summary.triangle)? {
                true => reduce_design(layout, data, &[])?,
                false => summary.on_domains(layout, &[])?,
            });
        }
        summary.small = summary.small_columns(layout, data)?;
        // Later rows may not show it, and only the noise is stored.
        let sines = summary.small.iter().filter(|(_, grain)| grain.is_sine);
        summary.condemn(&Vec::from_iter(sines.flat_map(|(&j, _)| layout.family(j))));
        Ok(summary)
    }

    /// Gives a summary that was stored with no noise what its domains and the `precision` of all its
    /// inputs imply.
    pub fn infer_noise(&mut self, layout: &Layout, precision: f64) -> Result<()> {
        let noise = layout.noise(&self.domains, &vec![precision; layout.inputs], None)?;
        add_noise(&mut self.triangle, noise, self.weight.sqrt());
        self.powers = self
            .has_polynomial_domains(layout)
            .then(|| self.on_domains(layout, &[]))
            .transpose()?;
        Ok(())
    }

    pub fn has_polynomial_domains(&self, layout: &Layout) -> bool {
        layout.degree > 1 && !self.domains.is_empty()
    }

    /// Marks some columns as nothing but noise.
    pub fn condemn(&mut self, columns: &[usize]) {
        self.powers
            .iter_mut()
            .chain([&mut self.triangle])
            .for_each(|each| faint::condemn(each, columns));
    }

    pub fn observations(&self) -> faint::Observations {
        (self.rows, self.weight.sqrt())
    }

    fn small_columns(&self, layout: &Layout, data: &Data<'_>) -> Result<BTreeMap<usize, Grain>> {
        let plain = self.on_domains(layout, &[])?;
        let small =
            layout.given_columns().filter(|&j| faint::is_small(&plain, j, self.observations()));
        let (zero, others): (Vec<usize>, Vec<usize>) = small.partition(|&j| plain.square(j) == 0.0);
        let of_zeros = Grain { zeros: self.rows, ..Grain::default() };
        let mut grains: BTreeMap<_, _> = zero.into_iter().map(|j| (j, of_zeros)).collect();
        if !others.is_empty() {
            let design = Design { layout, domains: &[], x: &data.x };
            grains.extend(others.iter().copied().zip(Grain::of_columns(&design, None, &others)?));
        }
        Ok(grains)
    }

    /// The summary of some of the targets.
    pub fn of_targets(&self, wanted: &[usize]) -> Result<Self> {
        let places = wanted.iter().filter_map(|target| self.targets.binary_search(target).ok());
        let kept: Vec<usize> = places.chain(self.targets.len()..self.triangle.targets()).collect();
        Ok(Self {
            targets: wanted.to_vec(),
            triangle: self.triangle.with_targets(&kept)?,
            powers: self.powers.as_ref().map(|powers| powers.with_targets(&kept)).transpose()?,
            small: self.small.clone(),
            domains: self.domains.clone(),
            ..*self
        })
    }

    /// The summary of the rows of both, which have the same targets.
    pub fn merge(mut self, layout: &Layout, other: Self) -> Result<Self> {
        if self.rows == 0 || other.rows == 0 {
            return Ok(if self.rows == 0 { other } else { self });
        }
        let (heavier, lighter) =
            if other.weight > self.weight { (&other, &self) } else { (&self, &other) };
        let domains = domains::join(layout, &heavier.domains, &lighter.domains);
        let merged = |domains: &[Domain]| {
            let (mut first, mut second) =
                (self.on_domains(layout, domains)?, other.on_domains(layout, domains)?);
            let grades =
                [self.grade(&first, layout, domains), other.grade(&second, layout, domains)];
            let is_graded = !(first.grades.is_empty() && second.grades.is_empty());
            if let [Some(a), Some(b)] = grades
                && (is_graded || (a - b).abs() > EVEN_ORDERS)
            {
                first.set_grade(a);
                second.set_grade(b);
            }
            let mut both = first.merge(second)?;
            both.settle_grades();
            Ok(both)
        };
        let (triangle, has_powers) = (merged(&domains)?, layout.degree > 1 && !domains.is_empty());
        let powers = has_powers.then(|| merged(&[])).transpose()?;
        self.small.retain(|j, grain| {
            other.small.get(j).map(|more| *grain = grain.merge(*more)).is_some()
        });
        Ok(Self {
            triangle,
            powers,
            domains,
            rows: self.rows.saturating_add(other.rows),
            weight: self.weight + other.weight,
            log_weight: self.log_weight + other.log_weight,
            ..self
        })
    }

    /// The binary exponent of the size of a typical weighted row, from its triangle on `domains`.
    fn grade(&self, triangle: &Triangle<f64>, layout: &Layout, domains: &[Domain]) -> Option<i32> {
        if layout.degree > 1 {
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

    /// The triangle of the model's own targets, on `domains`.
    pub fn targets_on_domains(&self, layout: &Layout, domains: &[Domain]) -> Result<Triangle<f64>> {
        let triangle = self.on_domains(layout, domains)?;
        if layout.free > 0 {
            Ok(triangle)
        } else {
            triangle.with_targets(&(0..self.targets.len()).collect::<Vec<_>>())
        }
    }

    fn on_domains(&self, layout: &Layout, domains: &[Domain]) -> Result<Triangle<f64>> {
        match &self.powers {
            Some(powers) if domains.is_empty() => powers.copy(),
            _ if domains == self.domains => self.triangle.copy(),
            _ => self.triangle.times(&layout.change(&self.domains, domains)),
        }
    }

    /// The unit vector along a constant, in the rows of the triangle, if the design spans one.
    pub(super) fn constant(&self) -> Option<Vec<f64>> {
        let triangle = &self.triangle;
        let has_intercept = triangle.targets() == self.targets.len();
        let ones = triangle.data.col(if has_intercept { 0 } else { triangle.data.ncols() - 1 });
        let length = norm(ones);
        let spanned =
            has_intercept || triangle.rest[self.targets.len()].sqrt() <= CONSTANT_FIT * length;
        (spanned && length > 0.0).then(|| ones.iter().map(|entry| entry / length).collect())
    }

    /// The norms of what all the columns explain of a target and of the whole, both about its mean
    /// if the design spans a constant.
    pub fn variation(&self, target: usize) -> (f64, f64) {
        let (triangle, j) = (&self.triangle, self.triangle.unknowns() + target);
        let mut z = triangle.data.col(j).to_vec();
        if let Some(constant) = self.constant() {
            let mean: f64 = z.iter().zip(&constant).map(|(z, c)| z * c).sum();
            z.iter_mut().zip(constant).for_each(|(z, c)| *z -= mean * c);
        }
        let (explained, total) = (norm(&z), norm(&z).hypot(triangle.rest[target].sqrt()));
        if total <= REDUCTION * triangle.square(j).sqrt() && triangle.grades.is_empty() {
            return (0.0, 0.0);
        }
        (triangle.unstored(j, explained), triangle.unstored(j, total))
    }

    /// The singular values of the weighted plain columns: about their means, if there is an intercept.
    pub fn singular_values(&self, layout: &Layout) -> Result<Vec<f64>> {
        let centred = self.on_domains(layout, &[])?.after(layout.free)?;
        let (rows, columns) = centred.r().shape();
        let block = tabulate(rows, columns, |i, j| centred.unstored(j, centred.data[(i, j)]))?;
        let mut values =
            if block.is_empty() { Vec::new() } else { svd::singular_values(block.all())? };
        values.resize(self.rows.min(columns), 0.0);
        Ok(values)
    }
}

/// The largest origin that `domains` take off a linear model's inputs.
fn largest_origin(domains: &[Domain]) -> f64 {
    domains.iter().map(|domain| domain.centre().abs()).fold(0.0, f64::max)
}

/// The triangle of the design on `domains`, with its noise.
fn reduce_design(layout: &Layout, data: &Data<'_>, domains: &[Domain]) -> Result<Triangle<f64>> {
    let design = Design { layout, domains, x: &data.x };
    let y = if layout.free > 0 { data.y.clone() } else { data.y.with_ones() };
    let system = System::new(&design, &y, data.weights()?);
    let mut triangle = plan::reduce(&system, Method::Auto, true).map_err(|error| match error {
        Error::NotFinite { row, column, .. } => Error::NotFinite {
            input: "the basis",
            row: data.x.rows().rows(row..row + 1)[0],
            column,
        },
        other => other,
    })?;
    let single = data.x.precisions().into_iter().any(|precision| precision > EPS32);
    // High powers of a far row are huge too, but no coefficients could then predict that row.
    let measure = match layout.degree {
        2.. => RowSize::Weight,
        _ => RowSize::Entries { origin: largest_origin(domains), single },
    };
    strata::regrade(&mut triangle, &system, measure)?;
    let mut noise = layout.noise(domains, &data.x.precisions(), Some(&data.x))?;
    noise.extend(y.precisions().into_iter().map(|relative| Noise { relative, absolute: 0.0 }));
    add_noise(&mut triangle, noise, system.observations().1);
    Ok(triangle)
}

/// `ones` is the norm of a weighted column of ones.
fn add_noise(triangle: &mut Triangle<f64>, noise: Vec<Noise>, ones: f64) {
    for (j, Noise { relative, absolute }) in noise.into_iter().enumerate() {
        let absolute = absolute * triangle.stored(j, ones);
        triangle
            .raise_noise(j, (relative * triangle.square(j).sqrt()).hypot(absolute).min(f64::MAX));
    }
}

/// The sum of positive weights, and of their logarithms.
fn weight_sums(weights: &Table<'_>) -> Result<(f64, f64)> {
    let each = |sums: &mut (f64, f64), _, tile: View<'_, f64>| {
        // One logarithm serves many weights: this many mantissas cannot underflow together.
        for block in tile.col(0).chunks(512) {
            let parts = block.iter().map(|&weight| libm::frexp(weight));
            let (product, exponent) =
                parts.fold((1.0, 0), |all: (f64, i32), part| (all.0 * part.0, all.1 + part.1));
            let (product, shift) = libm::frexp(product);
            sums.0 += block.iter().sum::<f64>();
            sums.1 += product.ln() + f64::from(exponent + shift) * std::f64::consts::LN_2;
        }
        Ok(())
    };
    fold_rows(weights, (0.0, 0.0), each, |a, b| (a.0 + b.0, a.1 + b.1))
}
