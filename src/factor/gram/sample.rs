//! Decides from a sample of the rows whether to shift the columns and whether the Gram matrix is
//! worth trying, and finds a rough solution. A misleading sample costs time and never accuracy.

use std::ops::Range;

use super::sums::{GramPass, MeanShift, scatter_rows};
use crate::design::System;
use crate::double::Double;
use crate::error::Result;
use crate::kernel::Tile;
use crate::matrix::{Columns, Matrix};
use crate::scalar::{Scalar, sum_of_squares};

/// The first sample is this many runs of consecutive rows. They are evenly spaced, so that the
/// sample sees all of a trend.
const SAMPLE_RUNS: usize = 16;
/// A shifted pass takes a second sample, of at least one row in this many, because the errors of
/// that pass are proportional to those of the rough solution.
const SECOND_SAMPLE_DIVISOR: usize = 64;
/// A sample of three rows to a column has about twice the condition number of the whole.
const SAMPLE_CONDITION_FACTOR: f64 = 2.0;
/// If the sample's condition number is above this, the solution will need the error bound that only
/// a shifted pass gives.
const UNSHIFTED_CONDITION_LIMIT: f64 = 16.0;
/// If `A` has fewer entries than this, a shift costs more than it saves.
const MIN_ENTRIES_TO_SHIFT: usize = 1 << 15;
/// A column with fewer non-zero entries than this in the sample may depend on other columns there
/// by chance, so the rough solution leaves it out.
const MIN_SAMPLED_NONZEROS: usize = 4;

/// What a sample of the rows provides for the pass over all of them.
pub struct SampleForecast<T> {
    /// The least-squares solutions `X₀` of the sample.
    pub rough: Matrix<T>,
    /// The shift to apply to the columns, if one is needed.
    pub shift: Option<MeanShift<T>>,
    /// The columns that are zero in every sampled row.
    pub zero_in_sample: Vec<usize>,
}

/// Returns `count` evenly spaced ranges of `length` rows each, out of `rows` rows.
fn spaced_runs(rows: usize, count: usize, length: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count)
        .map(move |index| (rows - length) / (count - 1) * index)
        .map(move |start| start..start + length)
}

/// Solves the problem on a sample of its rows. Returns `None` if the sample suggests a condition
/// number above `limit`. The system must have at least 64 rows, and four rows for each column.
pub fn forecast<T: Scalar>(
    system: &System<'_, T>,
    factors: &[f64],
    limit: f64,
) -> Result<Option<SampleForecast<T>>> {
    let (m, n, k) = system.shape();
    let run_length = (3 * n).div_ceil(SAMPLE_RUNS).max(4);
    let may_shift = factors.is_empty() && m * n >= MIN_ENTRIES_TO_SHIFT;
    let sample_means = if may_shift { Some(sample_means(system, run_length)?) } else { None };
    let mut pass = GramPass { system, factors, shift: None, rough: None, watched: &[] };
    if sample_means
        .as_ref()
        .is_none_or(|sample| !sample.has_large_means && sample.sparse.is_empty())
    {
        let unshifted_limit =
            if may_shift { UNSHIFTED_CONDITION_LIMIT } else { SAMPLE_CONDITION_FACTOR * limit };
        let sums = pass.sums(spaced_runs(m, SAMPLE_RUNS, run_length))?;
        if let Some(factor) = pass.factor(sums, unshifted_limit, &[])?
            && factor.nonzero.len() == n
        {
            return Ok(Some(SampleForecast {
                rough: factor.correction,
                shift: None,
                zero_in_sample: Vec::new(),
            }));
        }
    }
    let Some(SampleMeans { means, sparse, .. }) = sample_means else { return Ok(None) };

    pass.shift = Some(MeanShift { means, offsets: vec![Double::ZERO; k] });
    pass.watched = &sparse;
    let count = 4 * SAMPLE_RUNS;
    let sums = pass.sums(spaced_runs(
        m,
        count,
        (m / SECOND_SAMPLE_DIVISOR).max(run_length * SAMPLE_RUNS).div_ceil(count),
    ))?;
    let rare = sums.columns_with_fewer_nonzeros(&sparse, MIN_SAMPLED_NONZEROS);
    let zero_in_sample = sums.columns_with_fewer_nonzeros(&sparse, 1);
    let Some(factor) = pass.factor(sums, SAMPLE_CONDITION_FACTOR * limit, &rare)? else {
        return Ok(None);
    };
    let rough = scatter_rows(factor.correction, &factor.nonzero, n)?;
    let mut shift = pass.shift;
    if let Some(MeanShift { means, offsets }) = &mut shift {
        for (target, offset) in offsets.iter_mut().enumerate() {
            *offset = means
                .iter()
                .zip(rough.col(target))
                .map(|(&mean, &x)| Double::from(mean).times_scalar(x))
                .sum();
        }
    }
    if !rough.iter().all(|x| x.is_finite()) {
        return Ok(None);
    }
    Ok(Some(SampleForecast { rough, shift, zero_in_sample }))
}

/// The means of the columns of `A` in the first sample.
struct SampleMeans<T> {
    /// The mean of each column. It is exact for a constant column, and is set to zero for a sparse
    /// one.
    means: Vec<T>,
    /// The columns in which at least three quarters of the entries are zero.
    sparse: Vec<usize>,
    /// Whether the means make up much of the norms of the columns that are not constant.
    has_large_means: bool,
}

/// Finds the column means in [`SAMPLE_RUNS`] runs of `run_length` rows each.
fn sample_means<T: Scalar>(system: &System<'_, T>, run_length: usize) -> Result<SampleMeans<T>> {
    let (m, n, _) = system.shape();
    let rows = run_length * SAMPLE_RUNS;
    let mut sample = Tile::new(rows, n)?;
    for (index, chosen) in spaced_runs(m, SAMPLE_RUNS, run_length).enumerate() {
        system.a.fill(chosen.start, sample.view_mut().rows_mut(index * run_length, run_length))?;
    }
    let sample = sample.view();
    let mut means = vec![T::ZERO; n];
    let mut sparse = Vec::new();
    let mut has_large_means = false;
    let mut total_share = 0.0;
    for (j, column) in (0..n).map(|j| sample.col(j)).enumerate() {
        if 4 * column.iter().filter(|&&entry| entry != T::ZERO).count() <= rows {
            sparse.push(j);
            continue;
        }
        let deviation_sum = column.iter().fold(T::ZERO, |sum, &entry| sum + (entry - column[0]));
        means[j] = column[0] + deviation_sum.unscale(rows as f64);
        if deviation_sum != T::ZERO {
            // This is the fraction of the column's squared norm that its mean accounts for.
            let share = means[j].modulus_squared() * rows as f64 / sum_of_squares(column);
            total_share += share;
            has_large_means |= share > 0.5 || total_share > 2.0;
        }
    }
    Ok(SampleMeans { means, sparse, has_large_means })
}
