//! All that a squared-loss fit needs of its rows, in a size that does not depend on their number.
//! Summaries merge, which gives streaming, distributed fits and cross-validation.

use std::collections::BTreeMap;

use super::axes;
use super::data::{Data, Missing};
use crate::design::{Axis, Design, Grain, Layout, Noise, Rows, Split, System, Table};
use crate::error::{Error, Result};
use crate::factor::graded::EVEN_ORDERS;
use crate::factor::reduce::{Route, reduce_finite};
use crate::factor::strata::{self, RowSize};
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, as_column_mut, check_room};
use crate::parallel;
use crate::scalar::{EPS, EPS32, Scalar, exponent_of};
use crate::solve::faint;
use crate::solve::reduced::at_full_rank;

/// A triangle that is converted from axes this ill conditioned may have lost what plain columns
/// would keep, as when a few rows in a corner of the range carry all the weight.
const DOUBTFUL_AXES: f64 = 1e7;

pub(super) fn is_ill_conditioned(triangle: &Triangle<f64>) -> Result<bool> {
    Ok(at_full_rank(triangle, |extremes| extremes.cond() < DOUBTFUL_AXES)?.is_none())
}

/// The observations of a group of targets.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The positions of its targets among the model's.
    pub targets: Vec<usize>,
    pub axes: Vec<Axis>,
    /// Of the weighted design on those axes. Without an intercept there is one more target, a
    /// column of ones, which shows whether the design holds a constant after all.
    pub triangle: Triangle<f64>,
    /// For a polynomial on axes, the triangle of its plain powers too. A column that is zero, or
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
        let summary = Summary::of(layout, &group, axes::choose(layout, &group)?)?;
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
    pub fn of(layout: &Layout, data: &Data<'_>, axes: Vec<Axis>) -> Result<Self> {
        let (m, n) = (data.rows(), layout.columns());
        check_room::<f64>(m.min(n), n)?;
        let (weight, log_weight) =
            data.weights.as_ref().map_or(Ok((m as f64, 0.0)), weight_sums)?;
        let mut summary = Self {
            targets: data.targets.clone(),
            triangle: reduce_design(layout, data, &axes)?,
            powers: None,
            small: BTreeMap::new(),
            axes,
            rows: m,
            weight,
            log_weight,
        };
        if summary.has_polynomial_axes(layout) {
            summary.powers = Some(match is_ill_conditioned(&summary.triangle)? {
                true => reduce_design(layout, data, &[])?,
                false => summary.on_axes(layout, &[])?,
            });
        }
        summary.small = summary.small_columns(layout, data)?;
        Ok(summary)
    }

    /// Gives a summary that was stored with no noise what its axes and the `precision` of all its
    /// inputs imply.
    pub fn infer_noise(&mut self, layout: &Layout, precision: f64) -> Result<()> {
        let noise = layout.polynomial_noise(&self.axes, &vec![precision; layout.inputs]);
        add_noise(&mut self.triangle, noise, self.weight.sqrt());
        self.powers =
            self.has_polynomial_axes(layout).then(|| self.on_axes(layout, &[])).transpose()?;
        Ok(())
    }

    pub fn has_polynomial_axes(&self, layout: &Layout) -> bool {
        layout.degree() > 1 && !self.axes.is_empty()
    }

    pub fn observations(&self) -> faint::Observations {
        (self.rows, self.weight.sqrt())
    }

    fn small_columns(&self, layout: &Layout, data: &Data<'_>) -> Result<BTreeMap<usize, Grain>> {
        let plain = self.on_axes(layout, &[])?;
        let small =
            layout.given_columns().filter(|&j| faint::is_small(&plain, j, self.observations()));
        let (zero, others): (Vec<usize>, Vec<usize>) = small.partition(|&j| plain.square(j) == 0.0);
        let of_zeros = Grain { zeros: self.rows, ..Grain::default() };
        let mut grains: BTreeMap<_, _> = zero.into_iter().map(|j| (j, of_zeros)).collect();
        if !others.is_empty() {
            let design = Design { layout, axes: &[], x: &data.x };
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
            axes: self.axes.clone(),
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
        let axes = axes::join(layout, &heavier.axes, &lighter.axes);
        let merged = |axes: &[Axis]| {
            let (mut first, mut second) =
                (self.on_axes(layout, axes)?, other.on_axes(layout, axes)?);
            let grades = [self.grade(&first, layout, axes), other.grade(&second, layout, axes)];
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
        let (triangle, has_powers) = (merged(&axes)?, layout.degree() > 1 && !axes.is_empty());
        let powers = has_powers.then(|| merged(&[])).transpose()?;
        self.small.retain(|j, grain| {
            other.small.get(j).map(|more| *grain = grain.merge(*more)).is_some()
        });
        Ok(Self {
            triangle,
            powers,
            axes,
            rows: self.rows.saturating_add(other.rows),
            weight: self.weight + other.weight,
            log_weight: self.log_weight + other.log_weight,
            ..self
        })
    }

    /// The binary exponent of the size of a typical weighted row, from its triangle on `axes`.
    fn grade(&self, triangle: &Triangle<f64>, layout: &Layout, axes: &[Axis]) -> Option<i32> {
        if layout.degree() > 1 {
            return Some(exponent_of((self.weight / self.rows as f64).sqrt()));
        }
        let largest = (0..triangle.unknowns()).filter_map(|j| triangle.size_exponent(j)).max()?;
        let origin = largest_origin(axes);
        let of_origin = triangle
            .size_exponent(0)
            .filter(|_| origin > 0.0)
            .map(|ones| ones + exponent_of(origin));
        Some(largest.max(of_origin.unwrap_or(largest)) - exponent_of((self.rows as f64).sqrt()))
    }

    /// The triangle of the model's own targets, on `axes`.
    pub fn targets_on_axes(&self, layout: &Layout, axes: &[Axis]) -> Result<Triangle<f64>> {
        let triangle = self.on_axes(layout, axes)?;
        if layout.intercept {
            Ok(triangle)
        } else {
            triangle.with_targets(&(0..self.targets.len()).collect::<Vec<_>>())
        }
    }

    /// The triangle on other axes. Each new column has the noise of the columns that make it, and
    /// the rounding of their sum.
    fn on_axes(&self, layout: &Layout, axes: &[Axis]) -> Result<Triangle<f64>> {
        /// A column within this many binary orders of its present scale is left in it.
        const SAFE_ORDERS: i32 = 200;
        /// The errors of a reduction and of the sum, relative to its terms.
        const ROUNDING: f64 = 16.0 * EPS;
        if let Some(powers) = self.powers.as_ref().filter(|_| axes.is_empty()) {
            return powers.copy();
        }
        let (old, mut new) = (&self.triangle, self.triangle.copy()?);
        if axes == self.axes {
            return Ok(new);
        }
        let norms = old.norms();
        new.noise.resize(new.data.ncols(), 0.0);
        for (j, terms) in layout.change(&self.axes, axes).0.into_iter().enumerate() {
            let present = terms.iter().filter(|term| norms[term.0] > 0.0);
            let size = present
                .map(|&(i, weight)| {
                    old.exponents[i] + exponent_of(norms[i]) + exponent_of(weight.hi)
                })
                .max();
            if let Some(size) = size.filter(|size| (size - old.exponents[j]).abs() > SAFE_ORDERS) {
                new.exponents[j] = size;
            }
            let (column, mut noise) = (new.data.col_mut(j), 0.0_f64);
            column.fill(0.0);
            for (i, weight) in terms {
                let weight = weight.hi.ldexp(old.exponents[i] - new.exponents[j]);
                let own = old.noise.get(i).unwrap_or(&0.0).max(ROUNDING * norms[i]);
                if own > 0.0 {
                    noise = noise.hypot(own * weight);
                }
                if norms[i] > 0.0 {
                    let sums = column.iter_mut().zip(old.data.col(i)).take(i + 1);
                    sums.for_each(|(sum, entry)| *sum += entry * weight);
                }
            }
            new.noise[j] = noise.min(f64::MAX);
        }
        Ok(new)
    }
}

/// The largest origin that `axes` take off a linear model's inputs.
fn largest_origin(axes: &[Axis]) -> f64 {
    axes.iter().map(|axis| axis.centre().abs()).fold(0.0, f64::max)
}

/// The triangle of the design on `axes`, with its noise.
fn reduce_design(layout: &Layout, data: &Data<'_>, axes: &[Axis]) -> Result<Triangle<f64>> {
    let design = Design { layout, axes, x: &data.x };
    let y = if layout.intercept { data.y.clone() } else { data.y.with_ones() };
    let system = System::new(&design, &y, data.weights()?);
    let mut triangle = reduce_finite(&system, Route::Fastest).map_err(|error| match error {
        Error::NotFinite { row, column, .. } => Error::NotFinite {
            input: "the basis",
            row: data.x.rows().rows(row..row + 1)[0],
            column,
        },
        other => other,
    })?;
    let single = data.x.precisions().into_iter().any(|precision| precision > EPS32);
    // High powers of a far row are huge too, but no coefficients could then predict that row.
    let measure = match layout.degree() {
        2.. => RowSize::Weight,
        _ => RowSize::Entries { origin: largest_origin(axes), single },
    };
    strata::regrade(&mut triangle, &system, measure)?;
    let mut noise = layout.noise(axes, &data.x)?;
    noise.extend(y.precisions().into_iter().map(|relative| Noise { relative, absolute: 0.0 }));
    add_noise(&mut triangle, noise, system.observations().1);
    Ok(triangle)
}

/// `ones` is the norm of a weighted column of ones.
fn add_noise(triangle: &mut Triangle<f64>, noise: Vec<Noise>, ones: f64) {
    for (j, Noise { relative, absolute }) in noise.into_iter().enumerate() {
        let absolute = absolute * ones.ldexp(-triangle.exponents[j]);
        triangle
            .raise_noise(j, (relative * triangle.square(j).sqrt()).hypot(absolute).min(f64::MAX));
    }
}

/// The sum of positive weights, and of their logarithms.
fn weight_sums(weights: &Table<'_>) -> Result<(f64, f64)> {
    let split = Split::of::<f64>(weights.shape().0, 1, 1);
    let leaf = |rows| {
        let (mut sums, mut buffer) = ((0.0, 0.0), vec![0.0; split.tile_rows]);
        for (start, height) in split.tiles(rows) {
            weights.fill(start, as_column_mut(&mut buffer[..height]))?;
            // One logarithm serves many weights: this many mantissas cannot underflow together.
            for block in buffer[..height].chunks(512) {
                let parts = block.iter().map(|&weight| libm::frexp(weight));
                let (product, exponent) =
                    parts.fold((1.0, 0), |all: (f64, i32), part| (all.0 * part.0, all.1 + part.1));
                let (product, shift) = libm::frexp(product);
                sums.0 += block.iter().sum::<f64>();
                sums.1 += product.ln() + f64::from(exponent + shift) * std::f64::consts::LN_2;
            }
        }
        Ok(sums)
    };
    split.reduce(split.reading_work(), leaf, |a, b| Ok((a.0 + b.0, a.1 + b.1)))
}
