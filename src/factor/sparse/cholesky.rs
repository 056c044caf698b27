//! Cholesky's factorisation in double-double, of a Gram matrix that may be singular.
//!
//! A pivot is the squared norm of a combination of columns, and has an error of `eps²` times the
//! square of its terms. One that is within that is zero, and so is its row.

use std::ops::Range;

use super::condensed::Condensed;
use super::gram::Gram;
use crate::double::Double;
use crate::error::Result;
use crate::interrupt;
use crate::kernel::{inner_doubled, vectorized};
use crate::matrix::{Columns, ColumnsMut, View, ViewMut, column_blocks, split_columns};
use crate::parallel;
use crate::scalar::{EPS, exponent_of, power_of_two, sum_of_squares};

/// Rows that are finished together, whose columns stay in the cache.
const PANEL: usize = 32;
/// Columns in one task.
const STRIP: usize = 16;
/// A combination this small beside its terms is zero. It is well below any column's noise.
const NEGLIGIBLE: f64 = 32.0 * EPS;
/// A residual this large beside its terms has all the digits that refinement would give it.
const RESOLVED: f64 = 1e-8;

/// The rows were divided by `2^exponent`.
pub fn factor(Gram { mut parts, squares, sizes }: Gram, exponent: i32) -> Result<Condensed> {
    let (n, [hi, lo]) = (parts[0].nrows(), &mut parts);
    // No column is then longer than 1, and no sum larger. One that has cancelled becomes zero.
    let scales = Vec::from_iter(sizes.iter().enumerate().map(|(j, &size)| {
        let is_zero = j < n && hi[(j, j)] <= NEGLIGIBLE.powi(2) * size;
        if is_zero || size == 0.0 { 0.0 } else { power_of_two(-exponent_of(size.sqrt()) - 2) }
    }));
    for part in [&mut *hi, &mut *lo] {
        for (j, own) in scales.iter().enumerate() {
            part.col_mut(j)
                .iter_mut()
                .zip(&scales)
                .take(j + 1)
                .for_each(|(g, scale)| *g *= scale * own);
        }
    }

    for first in (0..n).step_by(PANEL) {
        let end = n.min(first + PANEL);
        for j in first..end {
            let [(done_hi, mut hi), (done_lo, mut lo)] =
                [&mut *hi, &mut *lo].map(|part| split_columns(part.all_mut(), j));
            substitute(
                [done_hi.all(), done_lo.all()],
                first..j,
                [hi.columns_mut(0, 1), lo.columns_mut(0, 1)],
            );
            let (square, column) = (
                Double { hi: hi[(j, 0)], lo: lo[(j, 0)] },
                [hi.view((0, 0), (j, 1)), lo.view((0, 0), (j, 1))],
            );
            let (left, _) = remainder(done_hi.all(), square, column);
            Double { hi: hi[(j, 0)], lo: lo[(j, 0)] } = left.sqrt();
        }
        let [(done_hi, hi), (done_lo, lo)] =
            [&mut *hi, &mut *lo].map(|part| split_columns(part.all_mut(), end));
        let (done, work) =
            ([done_hi.all(), done_lo.all()], (16 * PANEL * (end + PANEL) * hi.ncols()) as f64);
        parallel::for_each(
            column_blocks(hi, STRIP).zip(column_blocks(lo, STRIP)),
            work,
            |(hi, lo)| {
                substitute(done, first..end, [hi.1, lo.1]);
                interrupt::poll()
            },
        )?;
    }

    let (mut rest, mut is_resolved) = (Vec::new(), Vec::new());
    for (j, square) in (n..).zip(squares) {
        let column = [hi.columns(j, 1), lo.columns(j, 1)];
        let (left, is_clear) = remainder(hi.columns(0, n), square.times(scales[j].powi(2)), column);
        rest.push(if left.hi > 0.0 { left.hi / scales[j].powi(2) } else { 0.0 });
        is_resolved.push(is_clear);
    }
    for part in [hi, lo] {
        for (j, scale) in scales.iter().enumerate().filter(|(_, scale)| **scale > 0.0) {
            part.col_mut(j).iter_mut().take(j + 1).for_each(|entry| *entry /= scale);
        }
    }
    Ok(Condensed { parts, rest, exponent, is_resolved })
}

/// Takes some `rows` of `block` from the Gram matrix to the triangle, whose columns for them are `done`.
fn substitute(
    done: [View<'_, f64>; 2],
    rows: Range<usize>,
    [mut hi, mut lo]: [ViewMut<'_, f64>; 2],
) {
    let mut sums = [Double::ZERO; STRIP];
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

/// What the columns of the triangle `r` leave of the `square` of another, whose part along them is
/// `column`; and whether that is [resolved](RESOLVED).
fn remainder(r: View<'_, f64>, square: Double, column: [View<'_, f64>; 2]) -> (Double, bool) {
    /// Above this, the terms would have to be too large for the columns before to have been kept.
    const CLEAR: f64 = 1e-6;
    let mut along = [Double::ZERO];
    inner_doubled(&mut along, [column[0].col(0), column[1].col(0)], column, |_| 1.0);
    let left = square - along[0];
    if left.hi > CLEAR {
        return (left, true);
    }
    let mut terms = square.hi;
    if left.hi > NEGLIGIBLE.powi(2) * terms {
        let mut x = column[0].col(0).to_vec();
        for j in (0..x.len()).rev().filter(|&j| r[(j, j)] != 0.0) {
            let own = x[j] / r[(j, j)];
            x[..j].iter_mut().zip(r.col(j)).for_each(|(x, r)| *x -= own * r);
            terms += own * own * sum_of_squares(&r.col(j)[..=j]);
        }
    }
    let exceeds = |share: f64| left.hi > share * share * terms;
    (if exceeds(NEGLIGIBLE) { left } else { Double::ZERO }, exceeds(RESOLVED))
}
