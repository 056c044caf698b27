//! What a sample of the rows says: whether to shift the columns, whether the Gram matrix is worth
//! trying, and a rough solution. It may mislead, which costs time and never accuracy.

use std::ops::Range;

use super::sums::{Pass, Shift, spread_rows};
use crate::design::System;
use crate::double::Double;
use crate::error::Result;
use crate::kernel::Tile;
use crate::matrix::{Columns, Matrix};
use crate::scalar::{Scalar, sum_of_squares};

/// The first sample is this many runs of rows, evenly spread, so that it sees all of a trend.
const RUNS: usize = 16;
/// A shifted pass takes a second sample, of one row in this many. Its errors go with those of the
/// rough solution.
const THINNING: usize = 64;
/// A sample of three rows to a column has about twice the condition number of the whole.
const SAMPLE_FACTOR: f64 = 2.0;
/// Above this condition number, a sample's solution will need the bound that only a shifted pass gives.
const PLAIN_LIMIT: f64 = 16.0;
/// With fewer entries, a shift costs more than it saves.
const LEAST_SHIFTED: usize = 1 << 15;
/// A column with fewer entries than this in the sample may depend on others there by chance.
const RARE: usize = 4;

pub struct Forecast<T> {
    pub rough: Matrix<T>,
    pub shift: Option<Shift<T>>,
    /// The columns that were zero throughout.
    pub empty: Vec<usize>,
}

fn runs(rows: usize, count: usize, length: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count)
        .map(move |index| (rows - length) / (count - 1) * index)
        .map(move |start| start..start + length)
}

/// `None` if the columns are too ill conditioned for `limit`. There must be 64 rows, and four to a column.
pub fn forecast<T: Scalar>(
    system: &System<'_, T>,
    factors: &[f64],
    limit: f64,
) -> Result<Option<Forecast<T>>> {
    let (m, n, k) = system.shape();
    let run = (3 * n).div_ceil(RUNS).max(4);
    let may_shift = factors.is_empty() && m * n >= LEAST_SHIFTED;
    let centres = may_shift.then(|| centres(system, run)).transpose()?;
    let mut pass = Pass { system, factors, shift: None, rough: None, watched: &[] };
    if centres.as_ref().is_none_or(|centres| !centres.is_offset && centres.sparse.is_empty()) {
        let plain_limit = if may_shift { PLAIN_LIMIT } else { SAMPLE_FACTOR * limit };
        let found = pass.factor(pass.sums(runs(m, RUNS, run))?, plain_limit, &[])?;
        if let Some(found) = found.filter(|found| found.present.len() == n) {
            return Ok(Some(Forecast { rough: found.step, shift: None, empty: Vec::new() }));
        }
    }
    let Some(Centres { means, sparse, .. }) = centres else { return Ok(None) };

    (pass.shift, pass.watched) = (Some(Shift { means, offsets: vec![Double::ZERO; k] }), &sparse);
    let count = 4 * RUNS;
    let sums = pass.sums(runs(m, count, (m / THINNING).max(run * RUNS).div_ceil(count)))?;
    let fewer_than = |most| {
        Vec::from_iter(
            sparse.iter().zip(&sums.filled).filter(|each| *each.1 < most).map(|each| *each.0),
        )
    };
    let (rare, empty) = (fewer_than(RARE), fewer_than(1));
    let Some(found) = pass.factor(sums, SAMPLE_FACTOR * limit, &rare)? else { return Ok(None) };
    let (rough, mut shift) = (spread_rows(found.step, &found.present, n)?, pass.shift);
    if let Some(Shift { means, offsets }) = &mut shift {
        for (target, offset) in offsets.iter_mut().enumerate() {
            *offset = means
                .iter()
                .zip(rough.col(target))
                .map(|(&mean, &x)| Double::from(mean).times_scalar(x))
                .sum();
        }
    }
    Ok(rough.iter().all(|x| x.is_finite()).then_some(Forecast { rough, shift, empty }))
}

struct Centres<T> {
    /// Exact for a constant column, and zero for a sparse one.
    means: Vec<T>,
    /// The columns that are mostly zeros.
    sparse: Vec<usize>,
    /// Whether the means of the columns that vary make up much of their size.
    is_offset: bool,
}

fn centres<T: Scalar>(system: &System<'_, T>, run: usize) -> Result<Centres<T>> {
    let ((m, n, _), rows) = (system.shape(), run * RUNS);
    let mut sample = Tile::new(rows, n)?;
    for (index, chosen) in runs(m, RUNS, run).enumerate() {
        system.a.fill(chosen.start, sample.view_mut().rows_mut(index * run, run))?;
    }
    let (sample, mut found) =
        (sample.view(), Centres { means: vec![T::ZERO; n], sparse: Vec::new(), is_offset: false });
    let mut total = 0.0;
    for (j, column) in (0..n).map(|j| sample.col(j)).enumerate() {
        if 4 * column.iter().filter(|&&entry| entry != T::ZERO).count() <= rows {
            found.sparse.push(j);
            continue;
        }
        let beyond_first = column.iter().fold(T::ZERO, |sum, &entry| sum + (entry - column[0]));
        found.means[j] = column[0] + beyond_first.unscale(rows as f64);
        if beyond_first != T::ZERO {
            let share = found.means[j].modulus_squared() * rows as f64 / sum_of_squares(column);
            total += share;
            found.is_offset |= share > 0.5 || total > 2.0;
        }
    }
    Ok(found)
}
