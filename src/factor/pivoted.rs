//! QR with column pivoting, at the speed of matrix products.
//!
//! Classical pivoting reads the whole matrix for each pivot. Here a block of pivots is chosen on a
//! sketch, a few random combinations of the remaining rows, whose columns keep their lengths and
//! angles well enough to choose by (Duersch and Gu; Martinsson and others).

use super::dense::inner;
use super::householder::{Apply, BlockReflector, REFLECTORS_PER_BLOCK, absorb};
use crate::error::Result;
use crate::kernel::{subtract_product, vectorized};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, View, ViewMut, adjoint_of, split_columns, split_rows, tabulate,
    zeros,
};
use crate::random::Generator;
use crate::scalar::Scalar;

/// A sketch has this many rows. Duersch and Gu, and Martinsson and others, found that eight more
/// than the block of pivots is enough.
const SKETCH_ROWS: usize = REFLECTORS_PER_BLOCK + 8;

/// Performs `count` steps of QR with column pivoting, with the pivots chosen among the first
/// `candidates` columns. The reflectors are applied to all the other columns too. The first `fixed`
/// columns, which must be triangular already, stay where they are. Returns the new order of the
/// candidates.
pub fn triangularize_pivoted<T: Scalar>(
    matrix: ViewMut<'_, T>,
    fixed: usize,
    candidates: usize,
    count: usize,
) -> Result<Vec<usize>> {
    pivot_until(matrix, fixed, candidates, count, |_| false)
}

/// Performs QR with column pivoting as [`triangularize_pivoted`] does, but may stop early. After
/// each block it passes the unreduced part of the candidates to `is_done`, and stops if that
/// returns true.
pub fn pivot_until<T: Scalar>(
    mut matrix: ViewMut<'_, T>,
    fixed: usize,
    candidates: usize,
    count: usize,
    is_done: impl Fn(View<'_, T>) -> bool,
) -> Result<Vec<usize>> {
    let mut order: Vec<usize> = (0..candidates).collect();
    let mut generator = Generator::new(2);
    for first in (fixed..count).step_by(REFLECTORS_PER_BLOCK) {
        let width = REFLECTORS_PER_BLOCK.min(count - first);
        let remaining = matrix.view_range(first.., first..candidates);
        if first > fixed && is_done(remaining) {
            break;
        }
        let sketch = if remaining.nrows() <= SKETCH_ROWS {
            adjoint_of(remaining)?
        } else {
            inner(
                remaining,
                tabulate(remaining.nrows(), SKETCH_ROWS, |_, _| generator.signed())?.all(),
            )?
        };
        for (step, pivot) in choose_pivots(sketch, width)?.into_iter().enumerate() {
            matrix.swap_columns(first + step, first + pivot);
            order.swap(first + step, first + pivot);
        }
        let (mut left, right) = split_columns(matrix.view_range_mut(first.., first..), width);
        let block = BlockReflector::factor(left.all_mut())?;
        let (top, body) = split_rows(right, width);
        block.apply(left.rows_range(width..), top, body, Apply::QAdjoint)?;
        left.rows_range_mut(width..).fill(T::ZERO);
    }
    Ok(order)
}

/// Brings the `count` columns with the largest diagonal entries to the front of an upper trapezoid,
/// and makes them triangular again. If few columns move, that is far cheaper than pivoting and
/// often as good, which the caller must check. Returns the new matrix, and the new order of the
/// first `candidates` columns.
pub fn set_aside_smallest<T: Scalar>(
    trapezoid: View<'_, T>,
    candidates: usize,
    count: usize,
) -> Result<(Matrix<T>, Vec<usize>)> {
    let (rows, columns) = trapezoid.shape();
    let mut order: Vec<usize> = (0..columns).collect();
    order[..rows].sort_by(|&a, &b| trapezoid[(b, b)].norm1().total_cmp(&trapezoid[(a, a)].norm1()));
    order[..count].sort_unstable();
    let mut matrix = zeros(rows, columns)?;
    for (j, &from) in order.iter().enumerate() {
        let column = trapezoid.col(from);
        matrix.col_mut(j).iter_mut().zip(&order).for_each(|(entry, &i)| *entry = column[i]);
    }
    let (kept, mut rest) = split_rows(matrix.all_mut(), count);
    absorb(kept, rest.all_mut())?;
    rest.columns_mut(0, count).fill(T::ZERO);
    order.truncate(candidates);
    Ok((matrix, order))
}

/// Chooses `count` pivots by Gram-Schmidt on the rows of `sketch`, taking the longest remaining row
/// at each step. Entry `i` of the result is the row that step `i` swapped with row `i`.
fn choose_pivots<T: Scalar>(mut sketch: Matrix<T>, count: usize) -> Result<Vec<usize>> {
    let (rows, length) = sketch.shape();
    let mut squares = vec![0.0; rows];
    let mut components = zeros(rows, 1)?;
    let mut pivots = Vec::with_capacity(count);
    for step in 0..count {
        squares.fill(0.0);
        vectorized(
            #[inline(always)]
            || {
                for j in 0..length {
                    squares
                        .iter_mut()
                        .zip(sketch.col(j))
                        .for_each(|(sum, entry)| *sum += entry.modulus_squared());
                }
            },
        );
        let pivot =
            (step..rows).fold(step, |best, i| if squares[i] > squares[best] { i } else { best });
        pivots.push(pivot);
        sketch.swap_rows(step, pivot);
        if squares[pivot].is_normal() {
            let direction =
                tabulate(1, length, |_, j| sketch[(step, j)].unscale(squares[pivot].sqrt()))?;
            components.fill(T::ZERO);
            subtract_product(components.all_mut(), sketch.all(), (-direction.adjoint()).all());
            subtract_product(sketch.all_mut(), components.all(), direction.all());
        }
    }
    Ok(pivots)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scalar::Complex64;
    use crate::testing::Random;

    #[test]
    fn the_rank_is_revealed() {
        let mut random = Random::new(10);
        for (m, n, rank) in [(5, 5, 2), (20, 50, 20), (90, 90, 70)] {
            let values: Vec<_> = (0..rank).map(|i| 1e-6_f64.powf(i as f64 / rank as f64)).collect();
            let mut a = random.with_spectrum::<Complex64>(m, n, &values);
            let first = a.column(0).into_owned();
            a.set_column(1, &first);
            let mut r = a.clone();
            let order = triangularize_pivoted(r.all_mut(), 0, n, rank).unwrap();
            assert!(r.rows_range(rank..).norm() < 1e-14);
            let permuted = a.select_columns(&order);
            assert!((r.adjoint() * &r - permuted.adjoint() * &permuted).norm() < 1e-14);
        }
    }
}
