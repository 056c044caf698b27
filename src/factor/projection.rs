//! The triangle of a small matrix with many right-hand sides. The thin Q is formed once, and blocks
//! of right-hand sides are streamed through the product `Z = Qᴴ B`. The residual sums of squares come from
//! a second product, `B - Q Z`, unless they can be had as differences of norms.

use std::sync::Mutex;

use super::dense::product_work;
use super::householder::Qr;
use super::triangle::{SAFE_SQUARES, Triangle};
use crate::design::{Strided, System, Weights};
use crate::error::Result;
use crate::kernel::{Tile, scale_columns, scale_rows, squared_norm, subtract_product, vectorized};
use crate::matrix::{
    Columns, ColumnsMut, View, ViewMut, column_blocks, copy_into, split_columns, tabulate,
};
use crate::parallel;
use crate::scalar::Scalar;

/// A block has this many right-hand sides. In C order, that is a run long enough for the prefetcher
/// to follow.
const PROJECTION_BLOCK_TARGETS: usize = 192;
/// A block has this many rows, or half as many for complex data, and then fills most of a 512 kB
/// L2. If `B` has more rows, it is read twice.
const PROJECTION_BLOCK_ROWS: usize = 256;
/// One task takes up to this many blocks, if that leaves enough tasks for many threads.
const PROJECTION_TASK_BLOCKS: usize = 4;

/// From this many unknowns, the norms of the right-hand sides cost little beside the second product.
const UNKNOWNS_TO_SUBTRACT_NORMS: usize = 32;
/// A difference of squared norms is kept if it is at least this share of the larger, and so has lost no
/// more than four bits.
const LEAST_RESIDUAL_SHARE: f64 = 1.0 / 16.0;

/// Computes the triangle of `system`, with a sorted list of the columns of `B` that are zero or
/// hold NaN or inf, as indices into `[A | B]`. `B` must be an array, and `A` must not be wide.
/// Returns `None` if a column of `A` is outside the safe range.
pub(super) fn reduce<T: Scalar>(
    system: &System<'_, T>,
) -> Result<Option<(Triangle<T>, Vec<usize>)>> {
    let (m, n, k) = system.shape();
    let mut a = Tile::new(m, n)?;
    system.a.fill(0, a.view_mut())?;
    let roots = Weights::roots(system.weights, 0, m)?;
    scale_rows(a.view_mut(), &roots);
    if !(0..n).all(|j| SAFE_SQUARES.contains(&squared_norm(a.view().col(j)))) {
        return Ok(None);
    }
    let qr = Qr::new(a)?;
    let q = qr.q_columns(0..n)?;
    // Blocks of `B` are held transposed, so `Q` multiplies them from the right.
    let minus_conjugate_q = tabulate(m, n, |i, j| -q[(i, j)].conjugate())?;
    let q_transposed = tabulate(n, m, |j, i| q[(i, j)])?;
    let mut triangle = Triangle::new(parallel::zeros(n, n + k)?, vec![0.0; k]);
    let (r, z) = split_columns(triangle.data.all_mut(), n);
    copy_into(r, qr.r()?.all());

    let height = m.min(PROJECTION_BLOCK_ROWS / T::PARTS);
    let zero_or_nan = Mutex::new(Vec::new());
    let chunks = || (0..m).step_by(height).map(|start| (start, height.min(m - start)));
    let task_blocks = (k / PROJECTION_BLOCK_TARGETS / 32).clamp(1, PROJECTION_TASK_BLOCKS);
    let task_targets = task_blocks * PROJECTION_BLOCK_TARGETS;
    let tasks = column_blocks(z, task_targets).zip(triangle.rss.chunks_mut(task_targets));
    parallel::for_each(tasks, product_work::<T>(m, 2 * n + 12, k), |((first, z), rss)| {
        let mut tile = Tile::new(PROJECTION_BLOCK_TARGETS, n + height)?;
        for ((offset, mut z), rss) in
            column_blocks(z, PROJECTION_BLOCK_TARGETS).zip(rss.chunks_mut(PROJECTION_BLOCK_TARGETS))
        {
            let (mut coordinates, mut block) = split_columns(tile.top_mut(rss.len()), n);
            let read = |block: &mut ViewMut<'_, T>, (start, height)| {
                system.b.fill_transposed((start, first + offset), block.columns_mut(0, height));
                scale_columns(block.columns_mut(0, height), |i| roots[start + i]);
            };
            (0..n).for_each(|j| coordinates.col_mut(j).fill(T::ZERO));
            let subtracts_norms = n >= UNKNOWNS_TO_SUBTRACT_NORMS;
            for (start, height) in chunks() {
                read(&mut block, (start, height));
                subtract_product(
                    coordinates.all_mut(),
                    block.columns(0, height),
                    minus_conjugate_q.rows(start, height),
                );
                if subtracts_norms {
                    add_row_squares(rss, block.columns(0, height));
                }
            }
            if !(subtracts_norms && subtract_row_squares(rss, coordinates.all())) {
                rss.fill(0.0);
                for (start, height) in chunks() {
                    if height < m {
                        read(&mut block, (start, height));
                    }
                    subtract_product(
                        block.columns_mut(0, height),
                        coordinates.all(),
                        q_transposed.columns(start, height),
                    );
                    add_row_squares(rss, block.columns(0, height));
                }
            }
            Strided::from(coordinates.all()).transposed().read(z.all_mut());
            // Masked pixels are zero or NaN, and should not cost the others a second pass.
            if rss.iter().any(|rss| !rss.is_normal()) {
                let mut sizes = [0.0; PROJECTION_BLOCK_TARGETS];
                for (start, height) in chunks() {
                    read(&mut block, (start, height));
                    // The last term turns an infinite entry into NaN. A sum that only overflows
                    // stays infinite, so its column is not listed.
                    fold_each_row(&mut sizes, block.columns(0, height), |sum, entry| {
                        sum + entry.norm1() + entry.norm1() * 0.0
                    });
                }
                let is_zero_or_nan = |&i: &usize| sizes[i] == 0.0 || sizes[i].is_nan();
                for i in (0..rss.len()).filter(|&i| sizes[i].is_nan()) {
                    z.col_mut(i).fill(T::from_parts(f64::NAN, f64::NAN));
                    rss[i] = f64::NAN;
                }
                let columns = (0..rss.len()).filter(is_zero_or_nan).map(|i| n + first + offset + i);
                zero_or_nan.lock().expect("nothing panics under this lock").extend(columns);
            }
        }
        Ok(())
    })?;
    let mut zero_or_nan = zero_or_nan.into_inner().expect("nothing panics under this lock");
    zero_or_nan.sort_unstable();
    Ok(Some((triangle, zero_or_nan)))
}

/// Adds the squared norm of each row of `block` to its entry of `sums`.
fn add_row_squares<T: Scalar>(sums: &mut [f64], block: View<'_, T>) {
    let mut squares = [0.0; PROJECTION_BLOCK_TARGETS];
    fold_each_row(&mut squares, block, |sum, entry| sum + entry.modulus_squared());
    sums.iter_mut().zip(squares).for_each(|(sum, square)| *sum += square);
}

/// Subtracts the squared norm of each row of `block` from its entry of `sums`. Returns whether every
/// difference is accurate.
fn subtract_row_squares<T: Scalar>(sums: &mut [f64], block: View<'_, T>) -> bool {
    let mut squares = [0.0; PROJECTION_BLOCK_TARGETS];
    add_row_squares(&mut squares, block);
    sums.iter_mut().zip(squares).all(|(sum, square)| {
        let least = LEAST_RESIDUAL_SHARE * *sum;
        *sum -= square;
        sum.is_finite() && *sum >= least
    })
}

/// Folds each row of `block` into its entry of `sums`.
#[inline(always)]
fn fold_each_row<T: Scalar>(sums: &mut [f64], block: View<'_, T>, step: impl Fn(f64, T) -> f64) {
    vectorized(
        #[inline(always)]
        || {
            for j in 0..block.ncols() {
                sums.iter_mut()
                    .zip(block.col(j))
                    .for_each(|(sum, &entry)| *sum = step(*sum, entry));
            }
        },
    );
}
