//! Chooses the axes on which a model's polynomial columns are well conditioned.
//!
//! With an intercept, shifting an input or exchanging its powers for Chebyshev polynomials changes
//! the coefficients but not the fit. It spares the digits that a far origin would cost.

use super::data::Data;
use crate::design::{Axis, Layout, Rows, Split, Weights};
use crate::error::Result;
use crate::kernel::{Tile, add_inner};
use crate::matrix::{Columns, ColumnsMut, View, row_blocks, zeros};

/// Above this degree the conversion to plain powers cancels more digits than double-double has.
const HIGHEST_DEGREE: usize = 64;
/// Conversions between axes multiply by powers of the ends and the scale. This keeps them, and the
/// low parts of their double-double products, in range.
const LARGEST_POWER: f64 = 1e250;
/// Rows that a median is taken over. Any centre gives the same fit, so a rough one will do.
const SAMPLE_ROWS: usize = 31;

/// Within this ratio of weights, ignoring them in the choice of a centre costs two digits at worst.
const EVEN_WEIGHTS: f64 = 1e4;

/// Data with this many inputs for each row is wide.
const WIDE: usize = 4;

/// One axis for each input, or none where plain columns are as good.
pub fn choose(layout: &Layout, data: &Data<'_>) -> Result<Vec<Axis>> {
    // Centring wide data would cost as much as fitting it, and gain nothing: it interpolates.
    if !layout.intercept
        || data.rows() == 0
        || (layout.degree() == 1 && layout.inputs > WIDE * data.rows().max(SAMPLE_ROWS))
    {
        return Ok(Vec::new());
    }
    let axes = match layout.degree() {
        1 => match data.weights()?.filter(|weights| weights.spread > EVEN_WEIGHTS) {
            Some(weights) => weighted_means(data, weights)?,
            None => medians(data)?,
        },
        2..=HIGHEST_DEGREE => ranges(data)?,
        _ => Vec::new(),
    };
    Ok(usable(layout, axes))
}

/// The axes for the rows of two summaries together, the one of greater weight first.
pub fn join(layout: &Layout, heavier: &[Axis], lighter: &[Axis]) -> Vec<Axis> {
    if layout.degree() <= 1 || heavier == lighter {
        return heavier.to_vec();
    }
    usable(layout, heavier.iter().zip(lighter).map(|(a, &b)| a.hull(b)).collect())
}

fn usable(layout: &Layout, axes: Vec<Axis>) -> Vec<Axis> {
    let limit = LARGEST_POWER.powf(1.0 / layout.degree().max(1) as f64);
    let in_range = |axis: &Axis| {
        let reach = axis.low.abs().max(axis.high.abs());
        [reach, 2.0 * axis.scale(), 4.0 * axis.stretch()].iter().all(|&size| size < limit)
            && (reach == 0.0 || reach * limit > 1.0)
    };
    // A polynomial's point at 0 is kept, to tell a later `join` where its rows were.
    let needless = layout.degree() <= 1 && axes.iter().all(|&axis| axis == Axis::default());
    if needless || !axes.iter().all(in_range) { Vec::new() } else { axes }
}

/// A median is one of the values, so integers stay exact, and an outlier cannot drag it away.
fn medians(data: &Data<'_>) -> Result<Vec<Axis>> {
    let (m, inputs) = data.x.shape();
    let count = m.min(SAMPLE_ROWS);
    let mut sample = zeros(count, inputs)?;
    for (i, row) in row_blocks(sample.all_mut(), 1) {
        data.x.fill(i * (m / count), row)?;
    }
    let centre = |j| {
        let values = sample.col_mut(j);
        values.sort_unstable_by(f64::total_cmp);
        let (median, spread) = (values[count / 2], values[count * 3 / 4] - values[count / 4]);
        // A column that is about centred already is left alone, which saves a pass over each tile.
        Axis::point(if 2.0 * median.abs() > spread { median } else { 0.0 })
    };
    Ok((0..inputs).map(centre).collect())
}

/// Folds the tiles of the inputs into one value for each input.
fn fold_inputs<S: Copy + Send + Sync>(
    data: &Data<'_>,
    empty: S,
    of_tile: impl Fn(usize, View<'_, f64>, &mut [S]) -> Result<()> + Sync,
    merge: impl Fn(S, S) -> S + Sync,
) -> Result<Vec<S>> {
    let (m, inputs) = data.x.shape();
    let split = Split::of::<f64>(m, 1, inputs);
    let leaf = |rows| {
        let (mut found, mut tile) = (vec![empty; inputs], Tile::new(split.tile_rows, inputs)?);
        for (start, height) in split.tiles(rows) {
            data.x.fill(start, tile.top_mut(height))?;
            of_tile(start, tile.view().rows(0, height), &mut found)?;
        }
        Ok(found)
    };
    split.reduce(split.reading_work(), leaf, |a, b| {
        Ok(a.into_iter().zip(b).map(|(a, b)| merge(a, b)).collect())
    })
}

/// A sample could miss the few rows that carry all the weight, so these read every row.
fn weighted_means(data: &Data<'_>, weights: Weights<'_>) -> Result<Vec<Axis>> {
    let of_tile = |start, x: View<'_, f64>, sums: &mut [(f64, f64)]| {
        let (mut w, mut moments) = (zeros(x.nrows(), 1)?, zeros(x.ncols(), 1)?);
        weights.fill(start, w.as_mut_slice())?;
        add_inner(moments.all_mut(), x, w.all());
        let total = w.sum();
        sums.iter_mut()
            .zip(&moments)
            .for_each(|(sum, moment)| *sum = (sum.0 + moment, sum.1 + total));
        Ok(())
    };
    let sums = fold_inputs(data, (0.0, 0.0), of_tile, |a, b| (a.0 + b.0, a.1 + b.1))?;
    Ok(sums.into_iter().map(|(moment, total)| Axis::point(moment / total)).collect())
}

fn ranges(data: &Data<'_>) -> Result<Vec<Axis>> {
    let of_tile = |_, x: View<'_, f64>, ranges: &mut [Axis]| {
        for (j, range) in ranges.iter_mut().enumerate() {
            *range = x.col(j).iter().fold(*range, |range, &value| range.hull(Axis::point(value)));
        }
        Ok(())
    };
    fold_inputs(data, Axis { low: f64::INFINITY, high: f64::NEG_INFINITY }, of_tile, Axis::hull)
}
