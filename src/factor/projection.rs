//! The triangle of a small matrix with many right-hand sides: forms the thin Q once, and streams
//! blocks of them through two products, `Z = Qᴴ B` and `B - Q Z`.

use std::sync::Mutex;

use super::dense::product_work;
use super::householder::Qr;
use super::triangle::{SAFE_SQUARES, Triangle};
use crate::design::{Strided, System, Weights};
use crate::error::Result;
use crate::kernel::{Tile, scale_columns, scale_rows, squared_norm, subtract_product, vectorized};
use crate::matrix::{
    Columns, ColumnsMut, View, ViewMut, column_blocks, copy_into, split_columns, tabulate, zeros,
};
use crate::parallel;
use crate::scalar::Scalar;

/// Right-hand sides in a block. In C order, that is a run long enough for the prefetcher to follow.
const TARGETS: usize = 192;
/// Rows in a block, which then fills most of a 512 kB L2. With more rows, `B` is read twice.
const ROWS: usize = 256;
/// Blocks in one task.
const BLOCKS: usize = 4;

/// The triangle, and those of its columns, in order, that are zero or rightly NaN. `B` must be an
/// array, and `A` not wide. It declines an `A` that needs scaling.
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
    let (onto, back) =
        (tabulate(m, n, |i, j| -q[(i, j)].conjugate())?, tabulate(n, m, |j, i| q[(i, j)])?);
    let mut triangle = Triangle::new(zeros(n, n + k)?, vec![0.0; k]);
    let (r, z) = split_columns(triangle.data.all_mut(), n);
    copy_into(r, qr.r()?.all());

    let (height, settled) = (m.min(ROWS / T::PARTS), Mutex::new(Vec::new()));
    let chunks = || (0..m).step_by(height).map(|start| (start, height.min(m - start)));
    let tasks = column_blocks(z, BLOCKS * TARGETS).zip(triangle.rest.chunks_mut(BLOCKS * TARGETS));
    parallel::for_each(tasks, product_work::<T>(m, 2 * n + 12, k), |((first, z), rest)| {
        let mut tile = Tile::new(TARGETS, n + height)?;
        for ((offset, mut z), rest) in column_blocks(z, TARGETS).zip(rest.chunks_mut(TARGETS)) {
            let (mut along, mut block) = split_columns(tile.top_mut(rest.len()), n);
            let read = |block: &mut ViewMut<'_, T>, (start, height)| {
                system.b.fill_transposed((start, first + offset), block.columns_mut(0, height));
                scale_columns(block.columns_mut(0, height), |i| roots[start + i]);
            };
            (0..n).for_each(|j| along.col_mut(j).fill(T::ZERO));
            for (start, height) in chunks() {
                read(&mut block, (start, height));
                subtract_product(
                    along.all_mut(),
                    block.columns(0, height),
                    onto.rows(start, height),
                );
            }
            for (start, height) in chunks() {
                if height < m {
                    read(&mut block, (start, height));
                }
                subtract_product(
                    block.columns_mut(0, height),
                    along.all(),
                    back.columns(start, height),
                );
                gather_rows(rest, block.columns(0, height), |sum, entry| {
                    sum + entry.modulus_squared()
                });
            }
            Strided::from(along.all()).transposed().read(z.all_mut());
            // Masked pixels are zero or NaN, and should not cost the others a second pass.
            if rest.iter().any(|rest| !rest.is_normal()) {
                let mut sizes = [0.0; TARGETS];
                for (start, height) in chunks() {
                    read(&mut block, (start, height));
                    // A sum of sizes that is out of range, but had no NaN or inf, is left unsettled.
                    gather_rows(&mut sizes, block.columns(0, height), |sum, entry| {
                        sum + entry.norm1() + entry.norm1() * 0.0
                    });
                }
                let is_settled = |&i: &usize| sizes[i] == 0.0 || sizes[i].is_nan();
                for i in (0..rest.len()).filter(|&i| sizes[i].is_nan()) {
                    z.col_mut(i).fill(T::from_parts(f64::NAN, f64::NAN));
                    rest[i] = f64::NAN;
                }
                let found = (0..rest.len()).filter(is_settled).map(|i| n + first + offset + i);
                settled.lock().expect("nothing panics under this lock").extend(found);
            }
        }
        Ok(())
    })?;
    let mut settled = settled.into_inner().expect("nothing panics under this lock");
    settled.sort_unstable();
    Ok(Some((triangle, settled)))
}

/// Folds each row of `block` into its entry of `sums`.
#[inline(always)]
fn gather_rows<T: Scalar>(sums: &mut [f64], block: View<'_, T>, step: impl Fn(f64, T) -> f64) {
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
