//! Approaches the optimum of a tall problem through samples of its rows.
//!
//! A stage draws rows with chances that favour those near the current fit, divides their costs by
//! those chances, and adds the linear term that makes the gradient at the current point exact. So
//! the sample only has to estimate the curvature, and its optimum is several times nearer to the
//! true one. The nearest rows are all drawn, so the last stage is exact. A stage makes two passes
//! over the design where its pivots would make dozens.
//!
//! This only chooses a basis to start from: optimality is always decided on all the rows.

use super::program::Tableau;
use super::simplex::Simplex;
use crate::error::Result;
use crate::matrix::tabulate;

/// The rows in a sample, for each unknown. A stage cuts the error by about the root of this, less
/// what is spent on rows at other distances.
const ROWS_PER_UNKNOWN: usize = 128;
/// Sampling takes a few times more pivots, so it pays from this many times more rows than a sample.
const LEAST_REDUCTION: usize = 4;
/// Ten stages are usual for a million rows; this bounds the waste where samples mislead.
const MOST_STAGES: usize = 40;
/// A stage takes about five pivots for each unknown; this many means that it is lost.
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
    let Simplex { table, sides, residual_sizes, lengths, rates: priorities, generator, .. } = full;
    let (m, n) = table.a.shape();
    let importance = |i: usize| (table.above[i] + table.below[i]) * lengths[i];
    let nearness =
        |i: usize, unit: f64| importance(i) / (residual_sizes[i] * unit + f64::MIN_POSITIVE);
    // Half the sample goes by nearness. The priority sampling of Duffield, Lund and Thorup finds
    // the nearness from which a row is certain.
    let mut total = 0.0;
    for i in 0..m {
        priorities[i] = nearness(i, generator.signed::<f64>().abs());
        total += importance(i);
    }
    let (_, &mut certain, _) =
        priorities[..m].select_nth_unstable_by(size / 2, |a, b| b.total_cmp(a));
    let evenly = (size / 2) as f64 / total;

    let mut rows = Vec::new();
    let mut above = Vec::new();
    let mut below = Vec::new();
    for i in 0..m + n {
        let is_needed = i >= m || sides[i] == 0.0;
        let chance = if is_needed { 1.0 } else { nearness(i, certain) + importance(i) * evenly };
        let chance = chance.min(1.0);
        if chance == 1.0 || generator.signed::<f64>().abs() < chance {
            rows.push(i);
            above.push(table.above[i] / chance);
            below.push(table.below[i] / chance);
        }
    }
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
    full.measure_rates(&part.displacement)?;
    // The change is summed from the gradient and the rows that cross zero, since totals would
    // cancel.
    let terms = full.negated_gradient.iter().zip(&part.displacement);
    let mut change: f64 = terms.map(|(negated, x)| -negated * x).sum();
    for i in 0..full.rates.len() {
        let residual = full.sides[i] * full.residual_sizes[i] + full.rates[i];
        if residual * full.sides[i] <= 0.0 {
            change +=
                (full.table.marginal_cost(i, residual.signum()) - full.marginal_cost(i)) * residual;
        }
        full.rates[i] = residual;
    }
    if change < 0.0 {
        for (i, residual) in full.rates.iter().enumerate() {
            full.sides[i] = full.table.side(i, *residual);
            full.residual_sizes[i] = residual.abs();
        }
        full.basis = part.basis.renumbered(full.table.a.nrows(), |i| rows[i]);
        full.basis.rows.iter().for_each(|&i| full.sides[i] = 0.0);
    }
    Ok(change < 0.0)
}
