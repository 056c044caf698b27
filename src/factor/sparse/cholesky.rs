//! The Cholesky factorisation, in double-double, of a Gram matrix that may be singular.
//!
//! A squared pivot is the squared norm of a linear combination of columns. Its error is `eps²`
//! times the squared size of the terms in that combination. A pivot that is within its error is set
//! to zero, and so is the rest of its row.

use std::ops::Range;

use super::condensed::DoubleTriangle;
use super::gram::DoubleGram;
use crate::double::Double;
use crate::error::Result;
use crate::interrupt;
use crate::kernel::{inner_doubled, vectorized};
use crate::matrix::{Columns, ColumnsMut, View, ViewMut, column_blocks, split_columns};
use crate::parallel;
use crate::scalar::{EPS, exponent_of, power_of_two, sum_of_squares};

/// This many rows of the factor are finished together, while their columns stay in the cache.
const CHOLESKY_PANEL_ROWS: usize = 32;
/// One task of forward substitution takes this many columns.
const SUBSTITUTION_TASK_COLUMNS: usize = 16;
/// A linear combination of columns is taken to be zero if its norm is below this fraction of its
/// terms. The ratio is well below any column's noise.
const ZERO_PIVOT_RATIO: f64 = 32.0 * EPS;
/// A residual above this fraction of its terms has all the digits that refinement would give it.
const RESOLVED_RESIDUAL_RATIO: f64 = 1e-8;

/// Factors `gram`, the Gram matrix of rows that were divided by `2^exponent`.
pub fn factor(gram: DoubleGram, exponent: i32) -> Result<DoubleTriangle> {
    let DoubleGram { mut hi, mut lo, squares, uncancelled_squares } = gram;
    let n = hi.nrows();
    // After scaling, no column is longer than 1, and no sum is larger than 1. A column whose values
    // have cancelled is scaled to zero.
    let scales = Vec::from_iter(uncancelled_squares.iter().enumerate().map(|(j, &size)| {
        let is_zero = j < n && hi[(j, j)] <= ZERO_PIVOT_RATIO.powi(2) * size;
        if is_zero || size == 0.0 { 0.0 } else { power_of_two(-exponent_of(size.sqrt()) - 2) }
    }));
    for part in [&mut hi, &mut lo] {
        for (j, column_scale) in scales.iter().enumerate() {
            part.col_mut(j)
                .iter_mut()
                .zip(&scales)
                .take(j + 1)
                .for_each(|(entry, row_scale)| *entry *= row_scale * column_scale);
        }
    }

    for first in (0..n).step_by(CHOLESKY_PANEL_ROWS) {
        let end = n.min(first + CHOLESKY_PANEL_ROWS);
        for j in first..end {
            let [(done_hi, mut hi), (done_lo, mut lo)] =
                [&mut hi, &mut lo].map(|part| split_columns(part.all_mut(), j));
            substitute_forward(
                [done_hi.all(), done_lo.all()],
                first..j,
                [hi.columns_mut(0, 1), lo.columns_mut(0, 1)],
            );
            let square = Double { hi: hi[(j, 0)], lo: lo[(j, 0)] };
            let column = [hi.view((0, 0), (j, 1)), lo.view((0, 0), (j, 1))];
            let pivot_square = schur_complement(done_hi.all(), square, column).value;
            Double { hi: hi[(j, 0)], lo: lo[(j, 0)] } = pivot_square.sqrt();
        }
        let [(done_hi, hi), (done_lo, lo)] =
            [&mut hi, &mut lo].map(|part| split_columns(part.all_mut(), end));
        let done = [done_hi.all(), done_lo.all()];
        let work = (16 * CHOLESKY_PANEL_ROWS * (end + CHOLESKY_PANEL_ROWS) * hi.ncols()) as f64;
        parallel::for_each(
            column_blocks(hi, SUBSTITUTION_TASK_COLUMNS)
                .zip(column_blocks(lo, SUBSTITUTION_TASK_COLUMNS)),
            work,
            |((_, hi), (_, lo))| {
                substitute_forward(done, first..end, [hi, lo]);
                interrupt::poll()
            },
        )?;
    }

    let mut rss = Vec::new();
    let mut is_resolved = Vec::new();
    for (j, square) in (n..).zip(squares) {
        let column = [hi.columns(j, 1), lo.columns(j, 1)];
        let residual = schur_complement(hi.columns(0, n), square.times(scales[j].powi(2)), column);
        rss.push(if residual.value.hi > 0.0 { residual.value.hi / scales[j].powi(2) } else { 0.0 });
        is_resolved.push(residual.is_resolved);
    }
    for part in [&mut hi, &mut lo] {
        for (j, scale) in scales.iter().enumerate().filter(|(_, scale)| **scale > 0.0) {
            part.col_mut(j).iter_mut().take(j + 1).for_each(|entry| *entry /= scale);
        }
    }
    Ok(DoubleTriangle { hi, lo, rss, exponent, is_resolved })
}

/// Turns the given `rows` of the block `[hi, lo]` from entries of the Gram matrix into entries of
/// its Cholesky factor, by forward substitution. `done` holds the finished columns of the factor,
/// which include the pivots of those rows. A row whose pivot is zero becomes zero.
fn substitute_forward(
    done: [View<'_, f64>; 2],
    rows: Range<usize>,
    [mut hi, mut lo]: [ViewMut<'_, f64>; 2],
) {
    let mut sums = [Double::ZERO; SUBSTITUTION_TASK_COLUMNS];
    let sums = &mut sums[..hi.ncols()];
    for i in rows {
        let pivot = Double { hi: done[0][(i, i)], lo: done[1][(i, i)] };
        if pivot.hi == 0.0 {
            hi.fill_row(i, 0.0);
            lo.fill_row(i, 0.0);
            continue;
        }
        let column = [&done[0].col(i)[..i], &done[1].col(i)[..i]];
        inner_doubled(sums, column, [hi.rows(0, i), lo.rows(0, i)], |_| 1.0);
        vectorized(
            #[inline(always)]
            || {
                for (j, &sum) in sums.iter().enumerate() {
                    let at = (i, j);
                    Double { hi: hi[at], lo: lo[at] } =
                        (Double { hi: hi[at], lo: lo[at] } - sum) / pivot;
                }
            },
        );
    }
}

/// The squared norm of a column's residual, after its projection on the columns before it.
struct ResidualSquare {
    /// The squared norm, or zero if it is within its rounding error.
    value: Double,
    /// Whether the norm is above [`RESOLVED_RESIDUAL_RATIO`] times its terms.
    is_resolved: bool,
}

/// Computes `square - ‖column‖²`, where `square` is a diagonal entry of the Gram matrix and
/// `column` is the part of the Cholesky factor above that entry. `r` is the factor of the earlier
/// columns.
fn schur_complement(
    r: View<'_, f64>,
    square: Double,
    column: [View<'_, f64>; 2],
) -> ResidualSquare {
    /// A result above this needs no estimate of its terms. To put it in doubt they would have to be
    /// so large that the earlier columns would not have been kept.
    const CLEARLY_NONZERO_SQUARE: f64 = 1e-6;
    let mut projected_square = [Double::ZERO];
    inner_doubled(&mut projected_square, [column[0].col(0), column[1].col(0)], column, |_| 1.0);
    let remainder = square - projected_square[0];
    if remainder.hi > CLEARLY_NONZERO_SQUARE {
        return ResidualSquare { value: remainder, is_resolved: true };
    }
    let mut terms = square.hi;
    if remainder.hi > ZERO_PIVOT_RATIO.powi(2) * terms {
        // Back substitution gives the coefficient of each earlier column, and so the size of its
        // term.
        let mut x = column[0].col(0).to_vec();
        for j in (0..x.len()).rev().filter(|&j| r[(j, j)] != 0.0) {
            let coefficient = x[j] / r[(j, j)];
            x[..j].iter_mut().zip(r.col(j)).for_each(|(x, r)| *x -= coefficient * r);
            terms += coefficient * coefficient * sum_of_squares(&r.col(j)[..=j]);
        }
    }
    let exceeds = |ratio: f64| remainder.hi > ratio * ratio * terms;
    ResidualSquare {
        value: if exceeds(ZERO_PIVOT_RATIO) { remainder } else { Double::ZERO },
        is_resolved: exceeds(RESOLVED_RESIDUAL_RATIO),
    }
}
