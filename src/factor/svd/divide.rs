//! The SVD of a real upper bidiagonal, by Gu and Eisenstat's divide and conquer.
//!
//! Taking out the middle row leaves two smaller bidiagonals. In the bases of their singular
//! vectors, the whole matrix is a *broken arrow*: a diagonal matrix with one full row. Its singular
//! values are the roots of the [`secular`] equation. The full row is then recomputed so that those
//! roots are exact for it, which makes the vectors orthogonal however close the roots are.

use super::secular;
use crate::error::Result;
use crate::factor::dense::{inner, subtract};
use crate::kernel::vectorized;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, as_column, column_blocks, identity, zeros};
use crate::parallel;
use crate::scalar::{EPS, power_of_two, scaling_exponent, sum_of_squares};

/// For a bidiagonal whose order is in this range, the two halves are decomposed in parallel. The
/// halves of a larger one each share their own work among the threads.
const PARALLEL_HALF_ORDERS: std::ops::Range<usize> = 128..600;
/// One task finds this many roots of the secular equation, or the singular vectors of as many.
const SECULAR_TASK_ROOTS: usize = 32;
/// Finding a root takes as long as this many operations for each pole.
const SECULAR_ROOT_COST: f64 = 100.0;

/// What is wanted of the left singular vectors.
#[derive(Clone, Copy)]
pub enum LeftOutput<'a> {
    /// The matrix `U` of left singular vectors is wanted.
    Vectors,
    /// Only the product of the given matrix with `U` is wanted. That matrix may have no rows.
    Products(View<'a, f64>),
}

/// The singular values and vectors of a bidiagonal, in no particular order. If the bidiagonal has
/// one more column than rows, the last right vector spans its null space.
#[derive(Default)]
pub struct BidiagonalSvd {
    pub values: Vec<f64>,
    /// The left singular vectors, or their product with the matrix in [`LeftOutput::Products`].
    pub left: Matrix<f64>,
    /// The right singular vectors. The matrix has no rows if they are not wanted.
    pub right: Matrix<f64>,
    /// The first row of the matrix of right vectors, which the next level of the recursion needs.
    first_row: Vec<f64>,
    /// The last row of the matrix of right vectors, which the next level of the recursion needs.
    last_row: Vec<f64>,
}

/// Computes the SVD of the upper bidiagonal whose row `k` holds `diagonal[k]` and `above[k]`. It
/// has `extra_columns` more columns than rows, which is 0 or 1.
pub fn decompose(
    diagonal: &[f64],
    above: &[f64],
    left: LeftOutput<'_>,
    wants_right: bool,
    extra_columns: usize,
) -> Result<BidiagonalSvd> {
    let n = diagonal.len();
    let columns = n + extra_columns;
    let k = n / 2;
    let right_rows = if wants_right { columns } else { 0 };
    let height = if let LeftOutput::Products(rows) = left { rows.nrows() } else { n };
    if n == 0 {
        return Ok(BidiagonalSvd {
            values: Vec::new(),
            left: zeros(height, 0)?,
            right: identity(right_rows, columns)?,
            first_row: vec![1.0; columns],
            last_row: vec![1.0; columns],
        });
    }
    let mut halves =
        [(0..k, 1, BidiagonalSvd::default()), (k + 1..n, extra_columns, BidiagonalSvd::default())];
    let work = if PARALLEL_HALF_ORDERS.contains(&n) { f64::INFINITY } else { 0.0 };
    parallel::for_each(halves.iter_mut(), work, |(rows, extra_columns, half)| {
        let half_left = if let LeftOutput::Products(all) = &left {
            LeftOutput::Products(all.columns_range(rows.clone()))
        } else {
            left
        };
        *half = decompose(
            &diagonal[rows.clone()],
            &above[rows.clone()],
            half_left,
            wants_right,
            *extra_columns,
        )?;
        Ok(())
    })?;
    let [(_, _, first), (_, _, second)] = halves;

    let poles = [&first.values[..], &[0.0], &second.values].concat();
    let of_first = first.last_row.iter().map(|entry| diagonal[k] * entry);
    let row = of_first.chain(second.first_row.iter().map(|entry| above[k] * entry)).collect();
    // `u` and `v` are negated, because the products below are subtracted from zero.
    let (values, u, v) = broken_arrow_svd(poles, row, k, height > 0)?;

    let mut joined = BidiagonalSvd {
        values,
        left: zeros(height, n)?,
        right: zeros(right_rows, columns)?,
        first_row: vec![0.0; columns],
        last_row: vec![0.0; columns],
    };
    match left {
        LeftOutput::Vectors => {
            subtract(joined.left.rows_mut(0, k), first.left.all(), u.rows(0, k))?;
            joined.left.set_row(k, &-u.row(k));
            subtract(
                joined.left.rows_range_mut(k + 1..),
                second.left.all(),
                u.rows_range(k + 1..),
            )?;
        }
        LeftOutput::Products(rows) if height > 0 => {
            for (part, at) in
                [(first.left.all(), 0), (rows.columns(k, 1), k), (second.left.all(), k + 1)]
            {
                subtract(joined.left.all_mut(), part, u.rows(at, part.ncols()))?;
            }
        }
        LeftOutput::Products(_) => {}
    }
    if wants_right {
        subtract(joined.right.rows_mut(0, k + 1), first.right.all(), v.rows(0, k + 1))?;
        subtract(joined.right.rows_range_mut(k + 1..), second.right.all(), v.rows_range(k + 1..))?;
    }
    let rotate_row = |row: &[f64], at: usize| -> Result<Vec<f64>> {
        Ok((-inner(v.rows(at, row.len()), as_column(row))?).data.into())
    };
    joined.first_row = rotate_row(&first.first_row, 0)?;
    joined.last_row = if columns > k + 1 {
        rotate_row(&second.last_row, k + 1)?
    } else {
        rotate_row(&first.last_row, 0)?
    };
    Ok(joined)
}

/// A Givens rotation of deflation, which moved all of entry `from` of the full row into entry `to`.
struct DeflatingRotation {
    from: usize,
    to: usize,
    cos: f64,
    sin: f64,
}

/// Returns the singular values, `-U` and `-V` of the matrix `diag(d)` with row `k` replaced by `z`.
/// `d[k]` must be zero, and `z` may have one more entry than `d`. `U` has no rows unless
/// `wants_left`.
fn broken_arrow_svd(
    mut d: Vec<f64>,
    mut z: Vec<f64>,
    k: usize,
    wants_left: bool,
) -> Result<(Vec<f64>, Matrix<f64>, Matrix<f64>)> {
    let n = d.len();
    let columns = z.len();
    let exponent =
        scaling_exponent(d.iter().chain(&z).fold(0.0, |most, entry| entry.abs().max(most)));
    d.iter_mut().chain(&mut z).for_each(|entry| *entry *= power_of_two(-exponent));
    let largest = d.iter().chain(&z).fold(0.0, |most, entry| entry.abs().max(most));
    let tolerance = 4.0 * EPS * largest;

    // Deflation keeps only the columns whose entry of `z` is not negligible. Of two poles that are
    // nearly equal, a rotation moves all of one's entry into the other's.
    let mut rotations = Vec::new();
    let mut rotate_into = |z: &mut [f64], from: usize, to: usize| {
        let length = z[from].hypot(z[to]);
        if length > f64::MIN_POSITIVE {
            rotations.push(DeflatingRotation {
                from,
                to,
                cos: z[to] / length,
                sin: z[from] / length,
            });
            (z[from], z[to]) = (0.0, length);
        }
    };
    if columns > n {
        rotate_into(&mut z, n, k);
    }
    let mut order: Vec<usize> = (0..n).filter(|&j| j != k && z[j].abs() > tolerance).collect();
    order.sort_by(|&a, &b| d[a].total_cmp(&d[b]));
    let mut kept = if largest > 0.0 { vec![k] } else { Vec::new() };
    for j in order {
        if let Some(&last) = kept.last()
            && last != k
            && d[j] - d[last] <= tolerance
        {
            rotate_into(&mut z, last, j);
            kept.pop();
        }
        kept.push(j);
    }
    let (mut poles, mut row): (Vec<f64>, Vec<f64>) = kept.iter().map(|&j| (d[j], z[j])).unzip();
    // Column `k` is never deflated, so its entry and its distance to the next pole are kept from
    // zero.
    if let Some(pole) = poles.get_mut(1) {
        *pole = pole.max(tolerance / 2.0);
    }
    if let Some(entry) = row.first_mut() {
        *entry = entry.abs().max(tolerance).copysign(*entry);
    }

    let count = kept.len();
    let mut gaps = zeros::<f64>(count, count)?;
    let mut roots = vec![0.0; count];
    let tasks =
        column_blocks(gaps.all_mut(), SECULAR_TASK_ROOTS).zip(roots.chunks_mut(SECULAR_TASK_ROOTS));
    parallel::for_each(
        tasks,
        SECULAR_ROOT_COST * (count * count) as f64,
        |((first, mut gaps), roots)| {
            roots.iter_mut().enumerate().for_each(|(i, root)| {
                *root = secular::root(&poles, &row, first + i, gaps.col_mut(i))
            });
            Ok(())
        },
    )?;
    let exact_row = loewner_row(&poles, &row, &gaps);

    let mut u = zeros::<f64>(if wants_left { n } else { 0 }, n)?;
    let mut v = zeros::<f64>(columns, columns)?;
    let mut is_kept = vec![false; columns];
    kept.iter().for_each(|&j| is_kept[j] = true);
    let mut values = roots;
    // The singular vectors of a deflated column are unit vectors.
    for (position, j) in (count..).zip((0..columns).filter(|&j| !is_kept[j])) {
        v[(j, position)] = -1.0;
        if let Some(entry) = u.get_mut((j, position)) {
            *entry = -1.0;
        }
        values.extend(d.get(j));
    }
    let tasks = column_blocks(u.columns_mut(0, count), SECULAR_TASK_ROOTS)
        .zip(column_blocks(v.columns_mut(0, count), SECULAR_TASK_ROOTS));
    parallel::for_each(
        tasks,
        SECULAR_ROOT_COST / 4.0 * (count * count) as f64,
        |((first, mut u), (_, mut v))| {
            let mut vector = vec![0.0; count];
            let store_normalized = |vector: &[f64], out: &mut [f64]| {
                let factor = -1.0 / sum_of_squares(vector).sqrt();
                kept.iter().zip(vector).for_each(|(&j, entry)| out[j] = entry * factor);
            };
            for i in 0..v.ncols() {
                vectorized(
                    #[inline(always)]
                    || {
                        vector
                            .iter_mut()
                            .zip(&exact_row)
                            .zip(gaps.col(first + i))
                            .for_each(|((entry, z), gap)| *entry = z / gap)
                    },
                );
                store_normalized(&vector, v.col_mut(i));
                if wants_left {
                    vector.iter_mut().zip(&poles).for_each(|(entry, d)| *entry *= d);
                    vector[0] = -1.0;
                    store_normalized(&vector, u.col_mut(i));
                }
            }
            Ok(())
        },
    )?;
    if !rotations.is_empty() {
        undo_rotations(&mut u, &rotations);
        undo_rotations(&mut v, &rotations);
    }
    values.iter_mut().for_each(|value| *value *= power_of_two(exponent));
    Ok((values, u, v))
}

/// Applies the inverses of `rotations` to the rows of `vectors`, last first. A rotation from a row
/// that `vectors` does not have is skipped.
fn undo_rotations(vectors: &mut Matrix<f64>, rotations: &[DeflatingRotation]) {
    let rows = vectors.nrows();
    for column in vectors.as_mut_slice().chunks_exact_mut(rows.max(1)) {
        for &DeflatingRotation { from, to, cos, sin } in
            rotations.iter().rev().filter(|rotation| rotation.from < rows)
        {
            let (a, b) = (column[from], column[to]);
            (column[from], column[to]) = (cos * a + sin * b, cos * b - sin * a);
        }
    }
}

/// Returns the full row, with the signs of `z`, for which the computed roots are the exact singular
/// values (Löwner's formula). Column `i` of `gaps` holds `d² - σ²` for root `i`.
fn loewner_row(d: &[f64], z: &[f64], gaps: &Matrix<f64>) -> Vec<f64> {
    let Some(last) = d.len().checked_sub(1) else { return Vec::new() };
    let mut squares = gaps.col(last).to_vec();
    vectorized(
        #[inline(always)]
        || {
            // Each root is paired with a pole beside it, which keeps every ratio below 1.
            for i in 0..last {
                for (rows, pole) in [(0..i + 1, d[i + 1]), (i + 1..last + 1, d[i])] {
                    let pairs = gaps.col(i)[rows.clone()].iter().zip(&d[rows.clone()]);
                    squares[rows]
                        .iter_mut()
                        .zip(pairs)
                        .for_each(|(square, (gap, d))| *square *= gap / ((d - pole) * (d + pole)));
                }
            }
        },
    );
    squares.iter().zip(z).map(|(square, z)| square.abs().sqrt().copysign(*z)).collect()
}
