//! All that a squared-loss fit needs of its rows, in a size that does not depend on their number.
//! Summaries merge, which gives streaming, distributed fits and cross-validation.

use super::axes;
use super::data::{Data, Missing};
use crate::design::{Axis, Design, Layout, Rows, Split, System, Table};
use crate::error::{Error, Result};
use crate::factor::reduce::{Route, reduce_finite};
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, as_column_mut, check_room, copy_of};
use crate::scalar::{Scalar, exponent_of};

/// The observations of a group of targets.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The positions of its targets among the model's.
    pub targets: Vec<usize>,
    pub axes: Vec<Axis>,
    /// Of the weighted design on those axes. Without an intercept there is one more target, a
    /// column of ones, which shows whether the design holds a constant after all.
    pub triangle: Triangle<f64>,
    pub rows: usize,
    /// The sum of the weights.
    pub weight: f64,
    /// The sum of their logarithms.
    pub log_weight: f64,
    /// Some inputs were in single precision, so rank is judged at that level.
    pub single: bool,
}

/// Splits `data` into groups of targets that share their observations, and summarises each.
pub fn summarize<'a>(
    layout: &Layout,
    data: &Data<'a>,
    missing: Missing,
) -> Result<Vec<(Data<'a>, Summary)>> {
    // NaN in a plain column reaches the triangle, but a basis may hide it.
    let groups = data.groups(missing, layout.is_linear())?;
    let summarized = groups.into_iter().map(|group| {
        let summary = Summary::of(layout, &group, axes::choose(layout, &group)?)?;
        Ok((group, summary))
    });
    summarized.collect::<Result<_>>().or_else(|error| {
        if matches!(error, Error::NotFinite { .. }) {
            data.screen(missing)?;
        }
        Err(error)
    })
}

/// The summaries of the rows of both lists, which cover the same targets.
pub fn merge_groups(
    layout: &Layout,
    first: &[Summary],
    second: &[Summary],
) -> Result<Vec<Summary>> {
    let mut merged = Vec::new();
    for (a, b) in first.iter().flat_map(|a| second.iter().map(move |b| (a, b))) {
        let shared: Vec<usize> = a
            .targets
            .iter()
            .copied()
            .filter(|target| b.targets.binary_search(target).is_ok())
            .collect();
        if !shared.is_empty() {
            merged.push(a.of_targets(&shared)?.merge(layout, b.of_targets(&shared)?)?);
        }
    }
    Ok(merged)
}

impl Summary {
    /// Of rows that are all observations.
    pub fn of(layout: &Layout, data: &Data<'_>, axes: Vec<Axis>) -> Result<Self> {
        let (m, n) = (data.rows(), layout.columns());
        check_room::<f64>(m.min(n), n)?;
        let design = Design { layout, axes: &axes, x: &data.x };
        let y = if layout.intercept { data.y.clone() } else { data.y.with_ones() };
        let system = System::new(&design, &y, data.weights()?);
        let triangle = reduce_finite(&system, Route::Fastest).map_err(|error| match error {
            Error::NotFinite { row, column, .. } => Error::NotFinite {
                input: "the basis",
                row: data.x.rows().rows(row..row + 1)[0],
                column,
            },
            other => other,
        })?;
        let (weight, log_weight) =
            data.weights.as_ref().map_or(Ok((m as f64, 0.0)), weight_sums)?;
        let single = m > 0 && layout.is_linear() && data.x.is_single();
        Ok(Self {
            targets: data.targets.clone(),
            axes,
            triangle,
            rows: m,
            weight,
            log_weight,
            single,
        })
    }

    /// The summary of some of the targets.
    fn of_targets(&self, wanted: &[usize]) -> Result<Self> {
        if wanted == self.targets {
            return Ok(self.clone());
        }
        let is_kept = |&i: &usize| self.targets.get(i).is_none_or(|target| wanted.contains(target));
        let kept: Vec<usize> = (0..self.triangle.targets()).filter(is_kept).collect();
        Ok(Self {
            targets: wanted.to_vec(),
            triangle: self.triangle.with_targets(&kept)?,
            axes: self.axes.clone(),
            ..*self
        })
    }

    /// The summary of the rows of both, which have the same targets.
    pub fn merge(self, layout: &Layout, other: Self) -> Result<Self> {
        if self.rows == 0 || other.rows == 0 {
            return Ok(if self.rows == 0 { other } else { self });
        }
        let (heavier, lighter) =
            if other.weight > self.weight { (&other, &self) } else { (&self, &other) };
        let axes = axes::join(layout, &heavier.axes, &lighter.axes);
        Ok(Self {
            triangle: self.on_axes(layout, &axes)?.merge(other.on_axes(layout, &axes)?)?,
            axes,
            rows: self.rows.saturating_add(other.rows),
            weight: self.weight + other.weight,
            log_weight: self.log_weight + other.log_weight,
            single: self.single || other.single,
            targets: self.targets,
        })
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

    /// The triangle on other axes. It loses no accuracy if they are plain or cover its own.
    fn on_axes(&self, layout: &Layout, axes: &[Axis]) -> Result<Triangle<f64>> {
        /// A column within this many binary orders of its present scale is left in it.
        const SAFE_ORDERS: i32 = 200;
        let old = &self.triangle;
        let mut new = Triangle {
            data: copy_of(old.data.all())?,
            rest: old.rest.clone(),
            exponents: old.exponents.clone(),
            ..*old
        };
        if axes == self.axes {
            return Ok(new);
        }
        let sizes: Vec<Option<i32>> = (0..old.unknowns()).map(|j| old.size_exponent(j)).collect();
        for (j, terms) in layout.change(&self.axes, axes).0.into_iter().enumerate() {
            let size = terms
                .iter()
                .filter_map(|&(i, weight)| Some(sizes[i]? + exponent_of(weight.hi)))
                .max();
            if let Some(size) = size.filter(|size| (size - old.exponents[j]).abs() > SAFE_ORDERS) {
                new.exponents[j] = size;
            }
            let column = new.data.col_mut(j);
            column.fill(0.0);
            for (i, weight) in terms.into_iter().filter(|term| sizes[term.0].is_some()) {
                let weight = weight.hi.ldexp(old.exponents[i] - new.exponents[j]);
                column
                    .iter_mut()
                    .zip(old.data.col(i))
                    .take(i + 1)
                    .for_each(|(sum, entry)| *sum += entry * weight);
            }
        }
        Ok(new)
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
