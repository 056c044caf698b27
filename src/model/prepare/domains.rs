//! Chooses the domains on which a model's polynomial columns are well conditioned.
//!
//! With a constant and all lower terms in the model, shifting an input or exchanging its powers for
//! Chebyshev polynomials changes the coefficients but not the fit. It spares the digits that a far
//! origin would cost.

use crate::design::{Domain, Layout, Rows, Weights, fold_rows};
use crate::error::Result;
use crate::matrix::{Columns, ColumnsMut, View, row_blocks, zeros};
use crate::model::data::Data;
use crate::scalar::Scalar;

/// Above this degree the conversion to plain powers cancels more digits than double-double has.
const HIGHEST_DEGREE: usize = 64;
/// Conversions between domains multiply by powers of the ends and the scale. This keeps them, and
/// the low parts of their double-double products, in range.
const LARGEST_POWER: f64 = 1e250;
/// Rows that a median is taken over. Any centre gives the same fit, so a rough one will do.
const SAMPLE_ROWS: usize = 31;

/// Within this ratio of weights, ignoring them in the choice of a centre costs two digits at worst.
const EVEN_WEIGHTS: f64 = 1e4;

/// Data with this many inputs for each row is wide.
const WIDE: usize = 4;

/// One domain for each input, or none where plain columns are as good.
pub fn choose(layout: &Layout, data: &Data<'_>) -> Result<Vec<Domain>> {
    // Centring wide data would cost as much as fitting it, and gain nothing: it interpolates.
    let is_wide = layout.degree == 1 && layout.inputs > WIDE * data.rows().max(SAMPLE_ROWS);
    if !layout.takes_domains()
        || data.rows() == 0
        || is_wide
        || !(1..=HIGHEST_DEGREE).contains(&layout.degree)
    {
        return Ok(Vec::new());
    }
    let centres =
        if layout.degrees.contains(&1) { centres(&data.x, data.weights()?)? } else { Vec::new() };
    let ranges = if layout.degree > 1 { ranges(data, |_, _| true)? } else { Vec::new() };
    let by_degree = [&[], &centres[..], &ranges];
    let own = layout
        .degrees
        .iter()
        .enumerate()
        .map(|(j, &degree)| Domain::of(by_degree[degree.min(2)], j));
    Ok(usable(layout, own.collect()))
}

/// A point within each column's bulk. There must be a row.
pub fn centres(x: &dyn Rows<f64>, weights: Option<Weights<'_>>) -> Result<Vec<Domain>> {
    let (m, count) = (x.shape().0, x.shape().0.min(SAMPLE_ROWS));
    let rows = match weights.filter(|weights| weights.spread > EVEN_WEIGHTS) {
        Some(weights) => rows_by_weight(weights, m)?,
        None => (0..count).map(|i| i * (m / count)).collect(),
    };
    medians(x, &rows)
}

/// Whether taking `centre` off a row of this size would cost it half its digits. The intercept has
/// size 1.
pub fn swamps(centre: Domain, size: f64) -> bool {
    const HALF_THE_BITS: i32 = 24;
    centre.centre().abs() > size.max(1.0).ldexp(HALF_THE_BITS)
}

/// Whether `centre` can be taken off `value` with no rounding (Sterbenz).
fn is_near(centre: Domain, value: f64) -> bool {
    (0.5..=2.0).contains(&(value / centre.centre()))
}

/// A linear model's `domains` for rows that are far apart in size, if they are: `is_graded` says
/// so, or a centre swamps a row, as the median does where most rows hold a fill value. A centre
/// would be lost in the large rows or lose the small, and so break a dependency. It stays only if
/// all values are near it, or all but one that marks the gaps in a column such as times.
pub fn for_uneven_rows(
    layout: &Layout,
    data: &Data<'_>,
    domains: &[Domain],
    is_graded: bool,
) -> Result<Vec<Domain>> {
    let each = |least: &mut f64, _, x: View<'_, f64>| {
        *least = x.row_iter().map(|row| row.amax()).fold(*least, f64::min);
        Ok(())
    };
    if !is_graded {
        let least = fold_rows(&data.x, f64::INFINITY, each, f64::min)?;
        if !domains.iter().any(|&centre| swamps(centre, least)) {
            return Ok(domains.to_vec());
        }
    }
    let [near, far] =
        [true, false].map(|side| ranges(data, |j, value| is_near(domains[j], value) == side));
    let own = |((&centre, near), far): ((&Domain, Domain), Domain)| {
        let stays = far.low > far.high || (near.is_interval() && !far.is_interval());
        if stays { centre } else { Domain::default() }
    };
    Ok(usable(layout, domains.iter().zip(near?).zip(far?).map(own).collect()))
}

/// The same for two summaries of a linear model, the one of greater weight first. `marks_gaps` says
/// of a plain column that it varies in that one alone.
pub fn join_uneven(
    layout: &Layout,
    [heavier, lighter]: [&[Domain]; 2],
    marks_gaps: impl Fn(usize) -> bool,
) -> Vec<Domain> {
    let change = layout.change(&[], heavier);
    let own = |(input, &centre): (usize, &Domain)| {
        let is_shifted = |&j: &usize| change.0[j].contains(&(0, (-centre.centre()).into()));
        let stays = is_near(centre, Domain::of(lighter, input).centre())
            || (1..layout.columns()).filter(is_shifted).all(&marks_gaps);
        if stays { centre } else { Domain::default() }
    };
    usable(layout, heavier.iter().enumerate().map(own).collect())
}

/// The domains for the rows of two summaries together, the one of greater weight first.
pub fn join(layout: &Layout, heavier: &[Domain], lighter: &[Domain]) -> Vec<Domain> {
    if layout.degree <= 1 || heavier == lighter {
        return heavier.to_vec();
    }
    let joined =
        |((a, &b), &degree): ((&Domain, _), &usize)| if degree > 1 { a.hull(b) } else { *a };
    usable(layout, heavier.iter().zip(lighter).zip(&layout.degrees).map(joined).collect())
}

fn usable(layout: &Layout, domains: Vec<Domain>) -> Vec<Domain> {
    let limit = LARGEST_POWER.powf(1.0 / layout.degree.max(1) as f64);
    let in_range = |domain: &Domain| {
        let reach = domain.low.abs().max(domain.high.abs());
        [reach, 2.0 * domain.scale(), 4.0 * domain.stretch()].iter().all(|&size| size < limit)
            && (reach == 0.0 || reach * limit > 1.0)
    };
    // A polynomial's point at 0 is kept, to tell a later `join` where its rows were.
    let needless = layout.degree <= 1 && domains.iter().all(|&domain| domain == Domain::default());
    if needless || !domains.iter().all(in_range) { Vec::new() } else { domains }
}

/// A median is one of the values, so integers stay exact, and an outlier cannot drag it away.
fn medians(x: &dyn Rows<f64>, rows: &[usize]) -> Result<Vec<Domain>> {
    let (count, inputs) = (rows.len(), x.shape().1);
    let mut sample = zeros(count, inputs)?;
    for (i, row) in row_blocks(sample.all_mut(), 1) {
        x.fill(rows[i], row)?;
    }
    let centre = |j| {
        let values = sample.col_mut(j);
        values.sort_unstable_by(f64::total_cmp);
        let (median, spread) = (values[count / 2], values[count * 3 / 4] - values[count / 4]);
        // A column that is about centred already is left alone, which saves a pass over each tile.
        Domain::point(if 2.0 * median.abs() > spread { median } else { 0.0 })
    };
    Ok((0..inputs).map(centre).collect())
}

/// Rows at equal steps of the weights' running sum, since a few may carry all of it.
fn rows_by_weight(weights: Weights<'_>, m: usize) -> Result<Vec<usize>> {
    const RUN: usize = 4096;
    let step = weights.norm.ldexp(-weights.exponent).powi(2) / SAMPLE_ROWS as f64;
    let (mut rows, mut sum, mut run) = (Vec::new(), step / 2.0, [0.0; RUN]);
    for start in (0..m).step_by(RUN) {
        let run = &mut run[..RUN.min(m - start)];
        weights.fill(start, run)?;
        for (row, weight) in (start..).zip(run) {
            sum += *weight;
            while sum >= step && rows.len() < SAMPLE_ROWS {
                rows.push(row);
                sum -= step;
            }
        }
    }
    Ok(rows)
}

/// Of the values of each input that `counts`. A range of none has its ends the wrong way round.
fn ranges(data: &Data<'_>, counts: impl Fn(usize, f64) -> bool + Sync) -> Result<Vec<Domain>> {
    let each = |ranges: &mut Vec<Domain>, _, x: View<'_, f64>| {
        for (j, range) in ranges.iter_mut().enumerate() {
            *range = x
                .col(j)
                .iter()
                .filter(|&&value| counts(j, value))
                .fold(*range, |range, &value| range.hull(Domain::point(value)));
        }
        Ok(())
    };
    let empty = vec![Domain { low: f64::INFINITY, high: f64::NEG_INFINITY }; data.x.shape().1];
    fold_rows(&data.x, empty, each, |a, b| a.into_iter().zip(b).map(|(a, b)| a.hull(b)).collect())
}
