//! What a summary tells of a linear model's columns, and fits that use only some of them.

use super::Objective;
use super::data::Data;
use super::estimate::Estimator;
use super::summary::Summary;
use crate::design::{Layout, Rows, Split, Term};
use crate::error::Result;
use crate::factor::svd;
use crate::interrupt;
use crate::kernel::{Tile, largest_magnitude};
use crate::matrix::{Columns, Matrix, tabulate, zeros};
use crate::scalar::Scalar;

/// The singular values of the weighted design; with `centred`, of its inputs about their means,
/// if it has an intercept.
pub fn singular_values(layout: &Layout, summary: &Summary, centred: bool) -> Result<Vec<f64>> {
    // The first reflector takes the means out of the other columns, and leaves them in row 0.
    let skip = usize::from(centred && layout.intercept);
    let plain = summary.targets_on_axes(layout, &[])?;
    let (rows, columns) = (plain.data.nrows().saturating_sub(skip), plain.unknowns() - skip);
    let block = tabulate(rows, columns, |i, j| {
        plain.data[(i + skip, j + skip)].ldexp(plain.exponents[j + skip])
    })?;
    let mut values = if block.is_empty() { Vec::new() } else { svd::singular_values(block.all())? };
    values.resize(summary.rows.min(columns), 0.0);
    Ok(values)
}

/// The largest magnitude in each input, or `cap` if that is less. `summary` is that of `data`.
/// The root mean square is a lower bound, so only columns where that is small are read.
pub fn peaks(layout: &Layout, summary: &Summary, data: &Data<'_>, cap: f64) -> Result<Vec<f64>> {
    let (plain, first) = (summary.targets_on_axes(layout, &[])?, usize::from(layout.intercept));
    let root_mean_square =
        |j: usize| (plain.square(j).sqrt() / summary.weight.sqrt()).ldexp(plain.exponents[j]);
    let mut peaks: Vec<f64> = (first..plain.unknowns())
        .map(|j| if plain.square(j) == 0.0 { 0.0 } else { root_mean_square(j).min(cap) })
        .collect();
    let small: Vec<usize> =
        (0..peaks.len()).filter(|&j| peaks[j] > 0.0 && peaks[j] < cap).collect();
    if small.is_empty() {
        return Ok(peaks);
    }
    let (table, split) =
        (data.x.with_columns(&small), Split::of::<f64>(data.rows(), 1, small.len()));
    let mut tile = Tile::new(split.tile_rows, small.len())?;
    for (start, height) in split.tiles(0..data.rows()) {
        table.fill(start, tile.top_mut(height))?;
        for (i, &j) in small.iter().enumerate() {
            peaks[j] = peaks[j].max(largest_magnitude(&tile.view().col(i)[..height])).min(cap);
        }
        interrupt::poll()?;
    }
    Ok(peaks)
}

/// Fits some `targets` on some `inputs`, both ascending, with one ridge penalty. Returns the rank,
/// and coefficients for every column, which are zero where it was left out.
pub fn fit_part(
    layout: &Layout,
    summary: &Summary,
    data: Option<&Data<'_>>,
    inputs: &[usize],
    targets: &[usize],
    l2: f64,
) -> Result<(Matrix<f64>, usize)> {
    let first = usize::from(layout.intercept);
    let columns: Vec<usize> = (0..first).chain(inputs.iter().map(|j| first + j)).collect();
    let mut coef = zeros(layout.columns(), targets.len())?;
    if columns.is_empty() {
        return Ok((coef, 0));
    }
    let ones = (!layout.intercept).then_some(summary.targets.len());
    let sides: Vec<usize> = targets.iter().copied().chain(ones).collect();
    let summary = Summary {
        triangle: if inputs.len() == layout.inputs {
            summary.triangle.with_targets(&sides)?
        } else {
            summary.triangle.select(&columns, &sides)?
        },
        targets: targets.to_vec(),
        axes: inputs.iter().filter_map(|&j| summary.axes.get(j).copied()).collect(),
        ..*summary
    };
    let data = data.map(|data| Data {
        x: data.x.with_columns(inputs),
        y: data.y.with_columns(targets),
        weights: data.weights.clone(),
        targets: targets.to_vec(),
    });
    let layout =
        Layout { inputs: inputs.len(), intercept: layout.intercept, terms: vec![Term::Linear] };
    let l2 = super::path::per_column(&layout, l2);
    let estimate = Estimator { layout: &layout, summary: &summary, data: data.as_ref() }
        .estimate(&Objective { l2: &l2, ..Objective::PLAIN })?;
    for (from, &to) in columns.iter().enumerate() {
        coef.set_row(to, &estimate.coef.row(from));
    }
    Ok((coef, estimate.rank))
}
