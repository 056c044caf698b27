//! The triangle from `Aᴴ A`: half the arithmetic of reflectors, allowed only where it is as good.
//!
//! Cholesky's R has errors of `cond² eps`, so the condition number must be small. In a real table
//! most of it comes from the columns' means, so those are taken off first. Even so, plain normal
//! equations would lose digits in the solution, and far more in the residual sum of squares, which
//! they find as a difference. So a sample of rows first gives a rough solution `X₀`, and the pass
//! reduces `[A | B - A X₀]`. Its errors then scale with the residual, as those of QR do.

mod sample;
mod sums;

use super::dense::product_work;
use super::estimate::{extremes, rounding_level};
use super::triangle::{Solved, Triangle};
use crate::design::{Split, System};
use crate::error::{Error, Result};
use crate::matrix::{Columns, ColumnsMut, tabulate, zeros};
use crate::scalar::{EPS, Scalar};
use sample::{Forecast, forecast};
use sums::{FEW_TARGETS, Factored, Pass, Sums, spread_rows};

/// The largest condition number, on columns of unit length. The error in any singular value is
/// then about `32 eps s₁`, within LAPACK's threshold of `30 max(m, n) eps s₁` many times over.
const CONDITION_LIMIT: f64 = 32.0;
/// Ends a pass early; [`super::reduce`] then finds the position.
pub(super) const NOT_FINITE: Error = Error::NotFinite { input: "the matrix", row: 0, column: 0 };

/// The errors of shifted sums, relative to their terms: of the columns with each other, in runs
/// of up to 128 terms that may all be equal; and with the residual, summed pairwise.
const SUM_ROUNDING: [f64; 2] = [12.0 * EPS, 2.0 * EPS];

/// The triangle and the columns that were seen to be zero, or `None` if it would be less accurate.
/// If the solutions `will_be_refined`, it need only be good enough for that and for the singular
/// values, which allows a condition number up to the root of the number of rows.
pub(super) fn reduce<T: Scalar>(
    system: &System<'_, T>,
    factors: &[f64],
    will_be_refined: bool,
) -> Result<Option<(Triangle<T>, Vec<usize>)>> {
    let (m, n, k) = system.shape();
    let limit = CONDITION_LIMIT.max(if will_be_refined { (m as f64).sqrt() } else { 0.0 });
    let Some(Forecast { rough, shift, empty }) = forecast(system, factors, limit)? else {
        return Ok(None);
    };
    let (pass, split) = (
        Pass { system, factors, shift, rough: Some(&rough), watched: &empty },
        Split::for_sums::<T>(m, n + k),
    );
    let leaf = |rows| {
        let sums = pass.sums(std::iter::once(rows))?;
        if (0..sums.products.nrows()).all(|j| sums.products[(j, j)].is_finite()) {
            Ok(sums)
        } else {
            Err(NOT_FINITE)
        }
    };
    let sums = split.reduce(
        split.reading_work() + product_work::<T>(m, n, n / 2 + 2 * k),
        leaf,
        Sums::merge,
    )?;
    let zero =
        empty.iter().zip(&sums.filled).filter(|each| *each.1 == 0).map(|each| *each.0).collect();
    let is_shifted = pass.shift.is_some();
    let Some(found) = pass.factor(sums, if is_shifted { limit } else { CONDITION_LIMIT }, &[])?
    else {
        return Ok(None);
    };

    let Factored { mut triangle, present, step, summed, spreads, explained } = found;
    let (count, norms) = (present.len(), triangle.norms());
    let own = if is_shifted { extremes(triangle.r(), &norms)? } else { summed };
    let rough = tabulate(count, k, |i, target| rough[(present[i], target)])?;
    let (y, mut bounds) = (&rough + &step, Vec::new());
    for (target, &(moved, outside)) in explained.iter().enumerate() {
        let length = |x: &[T], sizes: &[f64]| {
            x.iter()
                .zip(sizes)
                .map(|(x, &size)| x.scale(size).modulus_squared())
                .sum::<f64>()
                .sqrt()
        };
        let (x, dx) = (length(y.col(target), &norms), length(step.col(target), &norms));
        let (b, residual) = (triangle.square(count + target).sqrt(), triangle.rest[target].sqrt());
        // The step on the summed columns, among which the ones take up the rest of what it moves.
        let inner = if is_shifted { length(step.col(target), &spreads).hypot(moved) } else { dx };
        // In units of eps: what this route adds, against what QR would lose, in the solution and
        // in the residual sum of squares.
        let is_as_good = summed.cond() * inner <= x + own.cond() * residual;
        let has_rss = moved * inner <= 4.0 * (b + x) * (residual + EPS * b);
        if !(has_rss && (is_as_good || (will_be_refined && is_shifted && k <= FEW_TARGETS))) {
            return Ok(None);
        }
        // The errors of the residual, of the sums, of the small QR, and of entries that were computed.
        let terms = summed.largest * length(rough.col(target), &spreads) + residual + moved;
        let of_sums = SUM_ROUNDING[0] * inner + SUM_ROUNDING[1] * residual.hypot(moved);
        let of_entries = if system.a.is_rounded() {
            EPS * (n as f64).sqrt() * (x + residual / own.smallest)
        } else {
            0.0
        };
        let misfit = (2.0 + (n as f64).sqrt() / 2.0) * EPS * terms
            + of_sums / summed.smallest
            + rounding_level(n) / 2.0 * (dx + outside / own.smallest)
            + of_entries;
        bounds.push(misfit / own.smallest + EPS * x);
    }

    if count < n {
        let (compact, mut data) = (spread_rows(triangle.data, &present, n)?, zeros(n, n + k)?);
        present
            .iter()
            .copied()
            .chain(n..n + k)
            .enumerate()
            .for_each(|(from, to)| data.col_mut(to).copy_from_slice(compact.col(from)));
        triangle = Triangle::new(data, triangle.rest);
    }
    triangle.amplification = summed.cond().max(1.0 + EPS);
    if is_shifted && k <= FEW_TARGETS {
        triangle.solved =
            Some(Box::new(Solved { y: spread_rows(y, &present, n)?, bounds, rank: count }));
    }
    Ok(Some((triangle, zero)))
}
