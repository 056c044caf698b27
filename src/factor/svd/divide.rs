//! The SVD of a real upper bidiagonal, by Gu and Eisenstat's divide and conquer.
//!
//! Taking out the middle row leaves two smaller bidiagonals. In their singular vectors the whole is a
//! diagonal under one full row, whose values are the [`secular`] roots. The row is then recomputed so
//! that those roots are exact for it, which makes the vectors orthogonal however close they are.

use super::secular;
use crate::error::Result;
use crate::factor::dense::{inner, subtract};
use crate::kernel::vectorized;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, as_column, column_blocks, identity, zeros};
use crate::parallel;
use crate::scalar::{EPS, power_of_two, scaling_exponent, sum_of_squares};

/// Between these orders the two halves run side by side. Larger ones share out their own work.
const SIDE_BY_SIDE: std::ops::Range<usize> = 128..600;
/// Roots, or vectors, in one task.
const TASK_COLUMNS: usize = 32;
/// Finding a root takes as long as this many operations for each pole.
const ROOT_COST: f64 = 100.0;

/// What is wanted of the left singular vectors.
#[derive(Clone, Copy)]
pub enum Left<'a> {
    Vectors,
    /// Their products with these rows, of which there may be none.
    Products(View<'a, f64>),
}

/// In no order. With one more column than rows, the last right vector spans the null space.
#[derive(Default)]
pub struct Parts {
    pub values: Vec<f64>,
    pub left: Matrix<f64>,
    /// With no rows, if they are not wanted.
    pub right: Matrix<f64>,
    /// The first row of the right vectors, and the last.
    edges: [Vec<f64>; 2],
}

/// `above[k]` is the other entry of row `k`. There are `spare` more columns than rows: 0 or 1.
pub fn decompose(
    diagonal: &[f64],
    above: &[f64],
    left: Left<'_>,
    wants_right: bool,
    spare: usize,
) -> Result<Parts> {
    let n = diagonal.len();
    let (columns, k) = (n + spare, n / 2);
    let height = if let Left::Products(rows) = left { rows.nrows() } else { n };
    if n == 0 {
        let (right, edges) = (
            identity(spare * usize::from(wants_right), spare)?,
            [vec![1.0; spare], vec![1.0; spare]],
        );
        return Ok(Parts { values: Vec::new(), left: zeros(height, 0)?, right, edges });
    }
    let mut halves = [(0..k, 1, Parts::default()), (k + 1..n, spare, Parts::default())];
    let work = if SIDE_BY_SIDE.contains(&n) { f64::INFINITY } else { 0.0 };
    parallel::for_each(halves.iter_mut(), work, |(rows, spare, parts)| {
        let own = if let Left::Products(all) = &left {
            Left::Products(all.columns_range(rows.clone()))
        } else {
            left
        };
        decompose(&diagonal[rows.clone()], &above[rows.clone()], own, wants_right, *spare)
            .map(|found| *parts = found)
    })?;
    let [(_, _, first), (_, _, second)] = halves;

    let poles = [&first.values[..], &[0.0], &second.values].concat();
    let of_first = first.edges[1].iter().map(|entry| diagonal[k] * entry);
    let row = of_first.chain(second.edges[0].iter().map(|entry| above[k] * entry)).collect();
    // Both come negated, as the products subtract.
    let (values, u, v) = join(poles, row, k, height > 0)?;

    let mut joined = Parts {
        values,
        left: zeros(height, n)?,
        right: zeros(columns * usize::from(wants_right), columns)?,
        edges: [vec![0.0; columns], vec![0.0; columns]],
    };
    match left {
        Left::Vectors => {
            subtract(joined.left.rows_mut(0, k), first.left.all(), u.rows(0, k))?;
            joined.left.set_row(k, &-u.row(k));
            subtract(
                joined.left.rows_range_mut(k + 1..),
                second.left.all(),
                u.rows_range(k + 1..),
            )?;
        }
        Left::Products(rows) if height > 0 => {
            for (part, at) in
                [(first.left.all(), 0), (rows.columns(k, 1), k), (second.left.all(), k + 1)]
            {
                subtract(joined.left.all_mut(), part, u.rows(at, part.ncols()))?;
            }
        }
        Left::Products(_) => {}
    }
    if wants_right {
        subtract(joined.right.rows_mut(0, k + 1), first.right.all(), v.rows(0, k + 1))?;
        subtract(joined.right.rows_range_mut(k + 1..), second.right.all(), v.rows_range(k + 1..))?;
    }
    let last = if columns > k + 1 { (&second.edges[1], k + 1) } else { (&first.edges[1], 0) };
    for (edge, (own, at)) in joined.edges.iter_mut().zip([(&first.edges[0], 0), last]) {
        *edge = (-inner(v.rows(at, own.len()), as_column(own))?).data.into();
    }
    Ok(joined)
}

/// The values and the negated vectors of `diag(d)` with `z` for row `k`, where `d` is zero. `z` may
/// have one more entry.
fn join(
    mut d: Vec<f64>,
    mut z: Vec<f64>,
    k: usize,
    wants_left: bool,
) -> Result<(Vec<f64>, Matrix<f64>, Matrix<f64>)> {
    let (n, columns) = (d.len(), z.len());
    let exponent =
        scaling_exponent(d.iter().chain(&z).fold(0.0, |most, entry| entry.abs().max(most)));
    d.iter_mut().chain(&mut z).for_each(|entry| *entry *= power_of_two(-exponent));
    let largest = d.iter().chain(&z).fold(0.0, |most, entry| entry.abs().max(most));
    let negligible = 4.0 * EPS * largest;

    // Each rotation moves all of one entry of `z` into another.
    let mut rotations = Vec::new();
    let mut gather = |z: &mut [f64], from: usize, to: usize| {
        let length = z[from].hypot(z[to]);
        if length > f64::MIN_POSITIVE {
            rotations.push((from, to, z[to] / length, z[from] / length));
            (z[from], z[to]) = (0.0, length);
        }
    };
    if columns > n {
        gather(&mut z, n, k);
    }
    let mut order: Vec<usize> = (0..n).filter(|&j| j != k && z[j].abs() > negligible).collect();
    order.sort_by(|&a, &b| d[a].total_cmp(&d[b]));
    let mut kept = Vec::from_iter((largest > 0.0).then_some(k));
    for j in order {
        if let Some(last) =
            kept.last().copied().filter(|&last| last != k && d[j] - d[last] <= negligible)
        {
            gather(&mut z, last, j);
            kept.pop();
        }
        kept.push(j);
    }
    let (mut poles, mut row): (Vec<f64>, Vec<f64>) = kept.iter().map(|&j| (d[j], z[j])).unzip();
    poles.iter_mut().skip(1).take(1).for_each(|pole| *pole = pole.max(negligible / 2.0));
    row.iter_mut().take(1).for_each(|entry| *entry = entry.abs().max(negligible).copysign(*entry));

    let count = kept.len();
    let (mut gaps, mut roots) = (zeros::<f64>(count, count)?, vec![0.0; count]);
    let tasks = column_blocks(gaps.all_mut(), TASK_COLUMNS).zip(roots.chunks_mut(TASK_COLUMNS));
    parallel::for_each(tasks, ROOT_COST * (count * count) as f64, |((first, mut gaps), roots)| {
        roots
            .iter_mut()
            .enumerate()
            .for_each(|(i, root)| *root = secular::root(&poles, &row, first + i, gaps.col_mut(i)));
        Ok(())
    })?;
    let exact = exact_row(&poles, &row, &gaps);

    let (mut u, mut v) =
        (zeros::<f64>(n * usize::from(wants_left), n)?, zeros::<f64>(columns, columns)?);
    let mut is_kept = vec![false; columns];
    kept.iter().for_each(|&j| is_kept[j] = true);
    let mut values = roots;
    for (place, j) in (count..).zip((0..columns).filter(|&j| !is_kept[j])) {
        v[(j, place)] = -1.0;
        u.get_mut((j, place)).into_iter().for_each(|entry| *entry = -1.0);
        values.extend(d.get(j));
    }
    let tasks = column_blocks(u.columns_mut(0, count), TASK_COLUMNS)
        .zip(column_blocks(v.columns_mut(0, count), TASK_COLUMNS));
    parallel::for_each(
        tasks,
        ROOT_COST / 4.0 * (count * count) as f64,
        |((first, mut u), (_, mut v))| {
            let mut vector = vec![0.0; count];
            let place = |vector: &[f64], out: &mut [f64]| {
                let factor = -1.0 / sum_of_squares(vector).sqrt();
                kept.iter().zip(vector).for_each(|(&j, entry)| out[j] = entry * factor);
            };
            for i in 0..v.ncols() {
                vectorized(
                    #[inline(always)]
                    || {
                        vector
                            .iter_mut()
                            .zip(&exact)
                            .zip(gaps.col(first + i))
                            .for_each(|((entry, z), gap)| *entry = z / gap)
                    },
                );
                place(&vector, v.col_mut(i));
                if wants_left {
                    vector.iter_mut().zip(&poles).for_each(|(entry, d)| *entry *= d);
                    vector[0] = -1.0;
                    place(&vector, u.col_mut(i));
                }
            }
            Ok(())
        },
    )?;
    for vectors in [&mut u, &mut v].into_iter().filter(|_| !rotations.is_empty()) {
        let rows = vectors.nrows();
        for column in vectors.as_mut_slice().chunks_exact_mut(rows.max(1)) {
            for &(from, to, cos, sin) in rotations.iter().rev().filter(|rotation| rotation.0 < rows)
            {
                let (a, b) = (column[from], column[to]);
                (column[from], column[to]) = (cos * a + sin * b, cos * b - sin * a);
            }
        }
    }
    values.iter_mut().for_each(|value| *value *= power_of_two(exponent));
    Ok((values, u, v))
}

/// The row, with the signs of `z`, for which the computed roots are exact (Löwner).
fn exact_row(d: &[f64], z: &[f64], gaps: &Matrix<f64>) -> Vec<f64> {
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
