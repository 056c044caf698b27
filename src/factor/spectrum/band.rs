//! Reduces a dense matrix to an upper band, with nearly all of the work in matrix products.
//!
//! Each step factors a panel of [`BAND`] columns, with reflectors `U`, and then the rows beside
//! the panel's triangle, with reflectors `V`. Together they take `U Y + W Vᴴ` from the rest of the
//! matrix. That update waits until the next step reads the matrix to find its own `Y`, so a step
//! reads the matrix twice and writes it once.

use crate::error::Result;
use crate::factor::dense::product_work;
use crate::factor::householder::{Apply, BlockReflector};
use crate::kernel::{BAND, Band, Reflectors, Tile, add_inner, subtract_product};
use crate::matrix::{
    Columns, ColumnsMut, View, ViewMut, column_blocks, copy_into, row_blocks, split_columns,
    split_rows,
};
use crate::scalar::Scalar;
use crate::{interrupt, parallel};

/// One task of the pass that finds `Y` takes this many columns, which is a multiple of the register
/// blocks of both matrix products.
const BAND_TASK_COLUMNS: usize = 48;
/// This many bytes of each column are taken at a time, so that a task's columns, `U` and `W` share
/// a 512 kB L2.
const COLUMN_CHUNK_BYTES: usize = 3072;
/// The pass that finds `W` reads this many columns side by side, which is about as many as the
/// prefetcher follows.
const PREFETCHED_COLUMNS: usize = 16;
/// One task of the pass that finds `W` takes at most this many rows, which is enough for the
/// prefetcher to get ahead in each column.
const MAX_BAND_TASK_ROWS: usize = 384;

/// What a least-squares solve needs from the reflectors of the reduction, besides the band.
pub struct SolveOutputs<'a, T: Scalar> {
    /// The right-hand sides, to which the left reflectors are applied.
    pub sides: ViewMut<'a, T>,
    /// The place where the right reflectors are stored. They leave out the first [`BAND`] columns.
    pub right: &'a mut Reflectors<T>,
}

/// Returns a band with the same singular values as the matrix `trailing`, which must not be wide
/// and is overwritten.
pub fn reduce<T: Scalar>(
    mut trailing: ViewMut<'_, T>,
    mut outputs: Option<SolveOutputs<'_, T>>,
) -> Result<Band<T>> {
    let (m, n) = trailing.shape();
    let mut band = Band::new(n)?;
    // `uw` is `[U W]` and `yv` is `[Y; Vᴴ]`. Both are indexed as the whole matrix is.
    let mut uw = Tile::new(m, 2 * BAND)?;
    let mut yv = Tile::new(2 * BAND, n)?;
    let mut rows = Tile::new(n, BAND)?;
    // The update is skipped after a step whose columns and rows were all negligible, because
    // products with their reflectors would be subnormal, and slow.
    let mut is_update_pending = false;
    for first in (0..n).step_by(BAND) {
        interrupt::poll()?;
        let width = BAND.min(n - first);
        let next = first + width;
        let (_, uw) = split_rows(uw.view_mut(), first);
        let (_, yv) = split_columns(yv.view_mut(), first);
        let (yv_panel, mut yv) = split_columns(yv, width);
        let (mut u, mut right) = split_columns(trailing, width);
        if is_update_pending {
            subtract_product(u.all_mut(), uw.all(), yv_panel.all());
        }
        let left = BlockReflector::factor(u.all_mut())?;
        for j in 0..width {
            (0..=j).for_each(|i| *band.entry_mut(first + i, first + j) = u[(i, j)]);
        }
        if let Some(SolveOutputs { sides, .. }) = &mut outputs {
            let (top, body) = split_rows(sides.rows_range_mut(first..), width);
            left.apply(u.rows_range(width..), top, body, Apply::QAdjoint)?;
        }
        if next == n {
            break;
        }
        copy_into(u.rows_mut(0, BAND), left.head.all());
        let update = if is_update_pending { Some(uw.all()) } else { None };
        let mut rows = rows.top_mut(n - next);
        reflect_columns(&left, u.all(), update, yv.all_mut(), right.all_mut(), rows.all_mut())?;

        let count = BAND.min(n - next);
        let (mut v, beyond) = split_columns(rows.all_mut(), count);
        let block = BlockReflector::factor(v.all_mut())?;
        if let Some(SolveOutputs { right, .. }) = &mut outputs {
            let mut vectors = right.vectors.view_mut();
            copy_into(vectors.view_range_mut(first.., first..first + count), v.all());
            copy_into(vectors.view_mut((first, first), (count, count)), block.head.all());
            (0..count).for_each(|j| right.taus[first + j] = block.t[(j, j)].real());
        }
        if count < BAND {
            // The last rows outnumber their columns, so these reflectors have no tails.
            let (beyond, none) = split_rows(beyond, count);
            block.apply(v.rows(count, 0), beyond, none, Apply::QAdjoint)?;
        }
        for i in 0..BAND {
            for j in 0..count.min(i + 1) {
                *band.entry_mut(first + i, next + j) = rows[(j, i)].conjugate();
            }
        }
        (_, trailing) = split_rows(right, BAND);
        is_update_pending = !(is_identity(&left) && is_identity(&block));
        if is_update_pending {
            let mut v = rows.columns_mut(0, count);
            copy_into(v.rows_mut(0, count), block.head.all());
            let (y, mut adjoint) = split_rows(yv, BAND);
            v.adjoint_to(&mut adjoint.rows_mut(0, count));
            let (_, uw_below) = split_rows(uw, BAND);
            let (mut tails, mut w) = split_columns(uw_below, BAND);
            copy_into(tails.all_mut(), u.rows_range(BAND..));
            w.fill(T::ZERO);
            if !is_identity(&block) {
                let w = w.columns_mut(0, count);
                reflect_rows(&block, v.all(), (tails.all(), y.all()), trailing.all(), w)?;
            }
        }
    }
    Ok(band)
}

/// Returns whether `block` is the identity, as it is when every column that it factored was
/// negligible.
fn is_identity<T: Scalar>(block: &BlockReflector<T>) -> bool {
    block.t.iter().all(|&entry| entry == T::ZERO)
}

/// Subtracts the pending product `update * yv` from `a`, if there is one. It then writes
/// `Y = Tᴴ uᴴ a` to the top half of `yv`, and the adjoint of the first [`BAND`] rows of `a - u Y`
/// to `rows`. `T` is the triangular factor of `block`, whose vectors are `u`.
fn reflect_columns<T: Scalar>(
    block: &BlockReflector<T>,
    u: View<'_, T>,
    update: Option<View<'_, T>>,
    yv: ViewMut<'_, T>,
    a: ViewMut<'_, T>,
    rows: ViewMut<'_, T>,
) -> Result<()> {
    let minus_t = -block.t.adjoint();
    let reflects = !is_identity(block);
    let work = product_work::<T>(a.nrows(), a.ncols(), 3 * BAND);
    let tasks = column_blocks(a, BAND_TASK_COLUMNS)
        .zip(column_blocks(yv, BAND_TASK_COLUMNS))
        .zip(row_blocks(rows, BAND_TASK_COLUMNS));
    parallel::for_each(tasks, work, |(((_, mut a), (_, mut yv)), (_, mut rows))| {
        let mut products = Tile::new(BAND, a.ncols())?;
        for (first, mut a) in row_blocks(a.all_mut(), COLUMN_CHUNK_BYTES / size_of::<T>()) {
            let height = a.nrows();
            if let Some(update) = update {
                subtract_product(a.all_mut(), update.rows(first, height), yv.all());
            }
            if reflects {
                add_inner(products.view_mut(), u.rows(first, height), a.all());
            }
        }
        let mut y = yv.rows_mut(0, BAND);
        let mut top = a.rows_mut(0, BAND);
        y.fill(T::ZERO);
        subtract_product(y.all_mut(), minus_t.all(), products.view());
        subtract_product(top.all_mut(), block.head.all(), y.all());
        top.adjoint_to(&mut rows);
        Ok(())
    })
}

/// Adds `(a - u y) v T` to `w`, where `T` is the triangular factor of `block`, whose vectors are
/// `v`.
fn reflect_rows<T: Scalar>(
    block: &BlockReflector<T>,
    v: View<'_, T>,
    (u, y): (View<'_, T>, View<'_, T>),
    a: View<'_, T>,
    w: ViewMut<'_, T>,
) -> Result<()> {
    let mut minus_y_times_v = Tile::new(BAND, v.ncols())?;
    subtract_product(minus_y_times_v.view_mut(), y, v);
    let work = product_work::<T>(a.nrows(), a.ncols(), v.ncols());
    // Each row is found alone, so the tasks may follow the threads without changing a bit. Equal tasks, and
    // as many for each thread, leave no thread waiting.
    let tasks = a.nrows().div_ceil(MAX_BAND_TASK_ROWS).next_multiple_of(parallel::num_threads());
    let height = a.nrows().div_ceil(tasks).next_multiple_of(BAND);
    parallel::for_each(row_blocks(w, height), work, |(first, w)| {
        let a = a.rows(first, w.nrows());
        let u = u.rows(first, w.nrows());
        let mut products = Tile::new(w.nrows(), w.ncols())?;
        for j in (0..a.ncols()).step_by(PREFETCHED_COLUMNS) {
            let depth = PREFETCHED_COLUMNS.min(a.ncols() - j);
            subtract_product(products.view_mut(), a.columns(j, depth), v.rows(j, depth));
        }
        subtract_product(products.view_mut(), u, minus_y_times_v.view());
        subtract_product(w, products.view(), block.t.all());
        Ok(())
    })
}
