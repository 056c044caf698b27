//! Chooses the domains on which a model's polynomial columns are well conditioned.
//!
//! If the model has a constant and all lower terms, shifting an input or exchanging its powers for
//! Chebyshev polynomials changes the coefficients but not the fit. It saves the digits that a far
//! origin would cost.

use crate::design::{Domain, Layout, Rows, Weights, fold_rows};
use crate::error::Result;
use crate::matrix::{Columns, ColumnsMut, View, row_blocks, zeros};
use crate::model::data::Data;
use crate::scalar::Scalar;

/// Above this degree the conversion to plain powers cancels more digits than double-double has.
const HIGHEST_DEGREE: usize = 64;
/// Conversions between domains multiply by powers of the ends and of the scale. Keeping those
/// powers below this limit keeps them, and the low parts of their double-double products, in range.
const LARGEST_POWER: f64 = 1e250;
/// The number of rows that a median is taken over. Any centre gives the same fit, so a rough one
/// will do.
const SAMPLE_ROWS: usize = 31;

/// Within this ratio of weights, ignoring them in the choice of a centre costs two digits at worst.
const IGNORABLE_WEIGHT_RATIO: f64 = 1e4;

/// Data with more than this many inputs for each row are too wide to be worth centring.
const WIDE_INPUTS_PER_ROW: usize = 4;

/// Returns a domain for each input: a centre if its degree is 1, and its range if that is higher.
/// The list is empty where plain columns are as good.
pub fn choose(layout: &Layout, data: &Data<'_>) -> Result<Vec<Domain>> {
    // Centring wide data would cost as much as fitting it, and gain nothing: it interpolates.
    let is_wide =
        layout.degree == 1 && layout.inputs > WIDE_INPUTS_PER_ROW * data.rows().max(SAMPLE_ROWS);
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
    let domains = layout.degrees.iter().enumerate().map(|(j, &degree)| match degree {
        0 => Domain::default(),
        1 => Domain::of(&centres, j),
        _ => Domain::of(&ranges, j),
    });
    Ok(usable_or_plain(layout, domains.collect()))
}

/// Returns a point within the bulk of each column of `x`, from a sample of its rows. There must be
/// at least one row.
pub fn centres(x: &dyn Rows<f64>, weights: Option<Weights<'_>>) -> Result<Vec<Domain>> {
    let m = x.shape().0;
    let count = m.min(SAMPLE_ROWS);
    let rows = match weights.filter(|weights| weights.spread > IGNORABLE_WEIGHT_RATIO) {
        Some(weights) => rows_by_weight(weights, m)?,
        None => (0..count).map(|i| i * (m / count)).collect(),
    };
    medians(x, &rows)
}

/// Whether subtracting `centre` from a row of this `size` would cost the row half its digits. No
/// row is smaller than its intercept, which is 1.
pub fn swamps(centre: Domain, size: f64) -> bool {
    const HALF_THE_BITS: i32 = 24;
    centre.centre().abs() > size.max(1.0).ldexp(HALF_THE_BITS)
}

/// Whether `value` is within a factor of two of `centre`, so that their difference is exact
/// (Sterbenz's lemma).
fn is_near(centre: Domain, value: f64) -> bool {
    (0.5..=2.0).contains(&(value / centre.centre()))
}

/// Revises a linear model's `domains` if its rows are far apart in size. They are if `is_graded`
/// says so, or if a centre swamps a row, as the median does where most rows hold a fill value.
///
/// A centre would then be lost in the large rows or lose the small ones, and so break a dependency.
/// It is kept only if all the input's values are near it, or all but one value, which marks the
/// gaps in a column such as times.
pub fn for_uneven_rows(
    layout: &Layout,
    data: &Data<'_>,
    domains: &[Domain],
    is_graded: bool,
) -> Result<Vec<Domain>> {
    let find_smallest_row = |least: &mut f64, _, x: View<'_, f64>| {
        *least = x.row_iter().map(|row| row.amax()).fold(*least, f64::min);
        Ok(())
    };
    if !is_graded {
        let least = fold_rows(&data.x, f64::INFINITY, find_smallest_row, f64::min)?;
        if !domains.iter().any(|&centre| swamps(centre, least)) {
            return Ok(domains.to_vec());
        }
    }
    let [near, far] =
        [true, false].map(|side| ranges(data, |j, value| is_near(domains[j], value) == side));
    let revised = |((&centre, near), far): ((&Domain, Domain), Domain)| {
        let stays = far.low > far.high || (near.is_interval() && !far.is_interval());
        if stays { centre } else { Domain::default() }
    };
    Ok(usable_or_plain(layout, domains.iter().zip(near?).zip(far?).map(revised).collect()))
}

/// Returns the common domains for two summaries of a linear model whose rows are far apart in size.
/// A centre of the `heavier` summary is kept if that of the `lighter` is near it, or if
/// `marks_gaps` holds for every plain column that it shifts. `marks_gaps` says whether a column
/// varies in the heavier summary alone.
pub fn join_uneven(
    layout: &Layout,
    [heavier, lighter]: [&[Domain]; 2],
    marks_gaps: impl Fn(usize) -> bool,
) -> Vec<Domain> {
    let change = layout.change(&[], heavier);
    let revised = |(input, &centre): (usize, &Domain)| {
        let is_shifted = |&j: &usize| change.0[j].contains(&(0, (-centre.centre()).into()));
        let stays = is_near(centre, Domain::of(lighter, input).centre())
            || (1..layout.columns()).filter(is_shifted).all(&marks_gaps);
        if stays { centre } else { Domain::default() }
    };
    usable_or_plain(layout, heavier.iter().enumerate().map(revised).collect())
}

/// Returns the common domains for two summaries, of which `heavier` has the greater weight. An
/// input of degree 1 keeps the heavier summary's centre, and one of a higher degree gets the hull
/// of both intervals.
pub fn join(layout: &Layout, heavier: &[Domain], lighter: &[Domain]) -> Vec<Domain> {
    if layout.degree <= 1 || heavier == lighter {
        return heavier.to_vec();
    }
    let joined =
        |((a, &b), &degree): ((&Domain, _), &usize)| if degree > 1 { a.hull(b) } else { *a };
    usable_or_plain(layout, heavier.iter().zip(lighter).zip(&layout.degrees).map(joined).collect())
}

/// Returns `domains`, or an empty list for plain columns if the domains change nothing or their
/// powers would be out of range.
fn usable_or_plain(layout: &Layout, domains: Vec<Domain>) -> Vec<Domain> {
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

/// Returns the median of each column over the listed `rows`, as a point. A median is one of the
/// values, so integers stay exact, and an outlier cannot drag it away.
///
/// The last of an even number of rows is left out. A column and any multiple of it, even a negative
/// one, then take their medians from the same row, and are still proportional once they are centred.
fn medians(x: &dyn Rows<f64>, rows: &[usize]) -> Result<Vec<Domain>> {
    let count = if rows.len().is_multiple_of(2) { rows.len() - 1 } else { rows.len() };
    let inputs = x.shape().1;
    let mut sample = zeros(count, inputs)?;
    for (i, row) in row_blocks(sample.all_mut(), 1) {
        x.fill(rows[i], row)?;
    }
    let centre = |j| {
        let values = sample.col_mut(j);
        values.sort_unstable_by(f64::total_cmp);
        let median = values[count / 2];
        let interquartile_range = values[count * 3 / 4] - values[count / 4];
        // A column that is about centred already is left alone, which saves a pass over each tile.
        Domain::point(if 2.0 * median.abs() > interquartile_range { median } else { 0.0 })
    };
    Ok((0..inputs).map(centre).collect())
}

/// Samples the `m` rows at equal steps of the weights' running sum, since a few rows may carry all
/// the weight.
fn rows_by_weight(weights: Weights<'_>, m: usize) -> Result<Vec<usize>> {
    const WEIGHTS_PER_READ: usize = 4096;
    let step = weights.norm.ldexp(-weights.exponent).powi(2) / SAMPLE_ROWS as f64;
    let mut rows = Vec::new();
    let mut sum = step / 2.0;
    let mut run = [0.0; WEIGHTS_PER_READ];
    for start in (0..m).step_by(WEIGHTS_PER_READ) {
        let run = &mut run[..WEIGHTS_PER_READ.min(m - start)];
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

/// Returns the range of each input `j`, over the values for which `is_included(j, value)` holds.
/// The range of no values has `low > high`.
fn ranges(data: &Data<'_>, is_included: impl Fn(usize, f64) -> bool + Sync) -> Result<Vec<Domain>> {
    let widen_ranges = |ranges: &mut Vec<Domain>, _, x: View<'_, f64>| {
        for (j, range) in ranges.iter_mut().enumerate() {
            *range = x
                .col(j)
                .iter()
                .filter(|&&value| is_included(j, value))
                .fold(*range, |range, &value| range.hull(Domain::point(value)));
        }
        Ok(())
    };
    let empty = vec![Domain { low: f64::INFINITY, high: f64::NEG_INFINITY }; data.x.shape().1];
    fold_rows(&data.x, empty, widen_ranges, |a, b| {
        a.into_iter().zip(b).map(|(a, b)| a.hull(b)).collect()
    })
}
