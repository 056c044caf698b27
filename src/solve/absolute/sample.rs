//! Approaches the optimum of a tall problem through samples of its rows.
//!
//! A stage draws rows with chances that favour those near the current fit, divides their costs by
//! those chances, and adds the linear term that makes the gradient at the current point exact. So
//! the sample only has to estimate the curvature, and its optimum is several times nearer to the
//! true one. The nearest rows are all drawn, so the last stage is exact. A stage makes two passes
//! over the design where its pivots would make dozens.
//!
//! This only chooses a basis to start from: optimality is always decided on all the rows.

use super::program::{Tableau, marginal_cost, side_of};
use super::simplex::Simplex;
use crate::error::Result;
use crate::kernel::{scaled_sum, vectorized};
use crate::matrix::tabulate;
use crate::random::uniform;

/// The rows in a sample, for each unknown. A stage cuts the error by about the root of this, less
/// what is spent on rows at other distances.
const ROWS_PER_UNKNOWN: usize = 128;
/// Sampling takes a few times more pivots, so it pays from this many times more rows than a sample.
const LEAST_REDUCTION: usize = 4;
/// Ten stages are usual for a million rows; this bounds the waste where samples mislead.
const MOST_STAGES: usize = 40;
/// A stage takes about five pivots for each unknown; after this many it is cut short.
const STAGE_PIVOTS_PER_UNKNOWN: usize = 50;

/// Moves `full` to a basis at or near its optimum, if it has enough rows for that to pay.
pub fn approach(full: &mut Simplex<'_>) -> Result<()> {
    let (m, n) = full.table.a.shape();
    let mut size = ROWS_PER_UNKNOWN * n;
    for _ in 0..MOST_STAGES {
        if size * LEAST_REDUCTION > m {
            break;
        }
        full.measure_gradient()?;
        let (rows, table) = draw(full, size)?;
        let mut part = restrict(full, &rows, &table)?;
        if !part.basis.invert(&table.a)? {
            break;
        }
        while part.pivots < STAGE_PIVOTS_PER_UNKNOWN * n && !part.pivot_while_fresh()? {}
        if part.pivots == 0 {
            break;
        }
        full.pivots += part.pivots;
        if !follow(full, part, &rows)? {
            size *= 2;
        }
    }
    Ok(())
}

/// Draws about `size` rows of data. Returns their indices in order, followed by those of the unit
/// rows, and their table. The basic rows are always among them.
fn draw(full: &mut Simplex<'_>, size: usize) -> Result<(Vec<usize>, Tableau)> {
    /// The number of rows that are tested at a time, as the bits of a word.
    const DRAWS_PER_WORD: usize = u64::BITS as usize;
    /// The nearness from which a row is certain to be drawn is estimated from this many rows above it.
    const ROWS_ABOVE_THRESHOLD: usize = 48;
    let seed = full.generator.signed::<f64>().to_bits() as u32;
    let Simplex { table, sides, residual_sizes, lengths, rates: chances, generator, .. } = full;
    let (m, n) = table.a.shape();
    let importance = |i: usize| (table.above[i] + table.below[i]) * lengths[i];
    // The nearness of a row is its importance over the size of its residual. Half the sample is drawn
    // by nearness, and half by importance alone. The priority sampling of Duffield, Lund and Thorup,
    // on a share of the rows, finds the nearness from which a row is certain to be drawn.
    let stride = (size / 2 / ROWS_ABOVE_THRESHOLD).max(1);
    let priority = |first: usize| {
        let i = (first + (uniform(seed, first) * stride as f64) as usize).min(m - 1);
        importance(i) / (residual_sizes[i] * generator.signed::<f64>().abs() + f64::MIN_POSITIVE)
    };
    let mut priorities = Vec::from_iter((0..m).step_by(stride).map(priority));
    let (_, &mut certain, _) =
        priorities.select_nth_unstable_by(size / 2 / stride, |a, b| b.total_cmp(a));

    let chances = &mut chances[..m];
    let costs = table.above.iter().zip(&table.below).zip(&*lengths);
    vectorized(
        #[inline(always)]
        || {
            for (importance, ((above, below), length)) in chances.iter_mut().zip(costs) {
                *importance = (above + below) * length;
            }
        },
    );
    let evenly = (size / 2) as f64 / scaled_sum(chances, 1.0);
    let mut rows = Vec::new();
    let groups = chances
        .chunks_mut(DRAWS_PER_WORD)
        .zip(residual_sizes.chunks(DRAWS_PER_WORD))
        .zip(sides.chunks(DRAWS_PER_WORD));
    vectorized(
        #[inline(always)]
        || {
            for (group, ((chances, residual_sizes), sides)) in groups.enumerate() {
                let first = group * DRAWS_PER_WORD;
                let mut drawn = 0_u64;
                for (bit, ((chance, residual_size), side)) in
                    chances.iter_mut().zip(residual_sizes).zip(sides).enumerate()
                {
                    let by_nearness = *chance / (residual_size * certain + f64::MIN_POSITIVE);
                    let either = by_nearness + *chance * evenly;
                    *chance = if (*side != 0.0) & (either < 1.0) { either } else { 1.0 };
                    drawn |= u64::from(uniform(!seed, first + bit) < *chance) << bit;
                }
                while drawn != 0 {
                    rows.push(first + drawn.trailing_zeros() as usize);
                    drawn &= drawn - 1;
                }
            }
        },
    );
    rows.extend(m..m + n);
    let over_chances = |costs: &[f64]| {
        Vec::from_iter(rows.iter().map(|&i| costs[i] / chances.get(i).unwrap_or(&1.0)))
    };
    let above = over_chances(&table.above);
    let below = over_chances(&table.below);
    let a = tabulate(rows.len() - n, n, |i, j| table.a[(rows[i], j)])?;
    Ok((rows, Tableau { a: a.into(), above, below }))
}

/// Sets up the search on the sample `table`, from the point of `full` and with its gradient there.
fn restrict<'a>(full: &Simplex<'_>, rows: &[usize], table: &'a Tableau) -> Result<Simplex<'a>> {
    let mut part = Simplex::new(table)?;
    part.basis = full.basis.renumbered(table.a.nrows(), |i| rows.partition_point(|&row| row < i));
    for (i, &row) in rows.iter().enumerate() {
        part.sides[i] = full.sides[row];
        part.residual_sizes[i] = full.residual_sizes[row];
    }
    part.measure_gradient()?;
    part.measure_terms();
    part.linear_term = full
        .negated_gradient
        .iter()
        .zip(&part.negated_gradient)
        .map(|(all, drawn)| all - drawn)
        .collect();
    part.negated_gradient.clone_from(&full.negated_gradient);
    Ok(part)
}

/// Moves `full` to where `part` went if that lowers its objective, and says whether it does.
fn follow(full: &mut Simplex<'_>, part: Simplex<'_>, rows: &[usize]) -> Result<bool> {
    /// The number of rows whose changes of cost are found and then added up.
    const ROWS_PER_SUM: usize = 512;
    full.measure_rates(&part.displacement)?;
    // The change is summed from the gradient and the rows that cross zero, since totals would
    // cancel.
    let terms = full.negated_gradient.iter().zip(&part.displacement);
    let mut change: f64 = terms.map(|(negated, x)| -negated * x).sum();
    let Simplex { table, sides, residual_sizes, rates, .. } = full;
    let count = rates.len();
    let above = &table.above[..count];
    let below = &table.below[..count];
    let sides = &mut sides[..count];
    let residual_sizes = &mut residual_sizes[..count];
    // This loop overwrites `rates`, the changes of the residuals, with the new residuals.
    let mut crossing_costs = [0.0; ROWS_PER_SUM];
    for first in (0..count).step_by(ROWS_PER_SUM) {
        let rows = first..count.min(first + ROWS_PER_SUM);
        let costs = above[rows.clone()].iter().zip(&below[rows.clone()]);
        let before = sides[rows.clone()].iter().zip(&residual_sizes[rows.clone()]);
        let after = rates[rows.clone()].iter_mut().zip(&mut crossing_costs);
        vectorized(
            #[inline(always)]
            || {
                for (((above, below), (&side, size)), (residual, cost)) in
                    costs.zip(before).zip(after)
                {
                    *residual += side * size;
                    let new = marginal_cost(*above, *below, 1.0_f64.copysign(*residual));
                    *cost = (new - marginal_cost(*above, *below, side)) * *residual;
                }
            },
        );
        change += scaled_sum(&crossing_costs[..rows.len()], 1.0);
    }
    if change < 0.0 {
        let states = sides.iter_mut().zip(residual_sizes).zip(&*rates);
        vectorized(
            #[inline(always)]
            || {
                for (((side, size), residual), (above, below)) in
                    states.zip(above.iter().zip(below))
                {
                    *side = side_of(*above, *below, *residual);
                    *size = residual.abs();
                }
            },
        );
        full.basis = part.basis.renumbered(full.table.a.nrows(), |i| rows[i]);
        full.basis.rows.iter().for_each(|&i| full.sides[i] = 0.0);
    }
    Ok(change < 0.0)
}
