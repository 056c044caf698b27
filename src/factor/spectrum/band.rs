//! Reduces a dense matrix to an upper band, with nearly all of the work in matrix products.
//!
//! Each step factors a panel of [`BAND`] columns, with reflectors `U`, and then the rows beside
//! the panel's triangle, with reflectors `V`. Together they take `U Y + W Vᴴ` from the rest of the
//! matrix. That update waits until the next step reads the matrix to find its own `Y`, so a step
//! reads the matrix twice and writes it once.

use crate::error::Result;
use crate::factor::dense::product_work;
use crate::factor::householder::{Block, Side};
use crate::kernel::{BAND, Band, Reflectors, Tile, add_inner, subtract_product};
use crate::matrix::{
    Columns, ColumnsMut, View, ViewMut, column_blocks, copy_into, row_blocks, split_columns,
    split_rows,
};
use crate::scalar::Scalar;
use crate::{interrupt, parallel};

/// Columns in one task of the pass for `Y`; a multiple of both products' register blocks.
const TASK_COLUMNS: usize = 48;
/// Bytes of a column taken at a time, so that a task's columns, `U` and `W` share a 512 kB L2.
const CACHED_BYTES: usize = 3072;
/// Columns read side by side in the pass for `W`: about as many as the prefetcher follows.
const STREAMS: usize = 16;
/// The most rows in one task of that pass: enough for the prefetcher to get ahead in each column.
const TASK_ROWS: usize = 384;

/// What a solve needs of the reflectors.
pub struct Kept<'a, T: Scalar> {
    /// Is multiplied by those on the left.
    pub sides: ViewMut<'a, T>,
    /// Receives those on the right, which leave out the first [`BAND`] columns.
    pub right: &'a mut Reflectors<T>,
}

/// A band with the singular values of `rest`, which must not be wide and is overwritten.
pub fn reduce<T: Scalar>(
    mut rest: ViewMut<'_, T>,
    mut kept: Option<Kept<'_, T>>,
) -> Result<Band<T>> {
    let (m, n) = rest.shape();
    let mut band = Band::new(n)?;
    // `[U W]` and `[Y; Vᴴ]`, indexed as the whole matrix is.
    let (mut tall, mut flat) = (Tile::new(m, 2 * BAND)?, Tile::new(2 * BAND, n)?);
    let mut rows = Tile::new(n, BAND)?;
    // Products with reflectors of negligible columns would be subnormal, and slow.
    let mut pending = false;
    for first in (0..n).step_by(BAND) {
        interrupt::poll()?;
        let width = BAND.min(n - first);
        let next = first + width;
        let tall = split_rows(tall.view_mut(), first).1;
        let (flat_panel, mut flat) = split_columns(split_columns(flat.view_mut(), first).1, width);
        let (mut u, mut right) = split_columns(rest, width);
        if pending {
            subtract_product(u.all_mut(), tall.all(), flat_panel.all());
        }
        let left = Block::factor(u.all_mut())?;
        for j in 0..width {
            (0..=j).for_each(|i| *band.entry_mut(first + i, first + j) = u[(i, j)]);
        }
        if let Some(Kept { sides, .. }) = &mut kept {
            let (top, body) = split_rows(sides.rows_range_mut(first..), width);
            left.apply(u.rows_range(width..), top, body, Side::Adjoint)?;
        }
        if next == n {
            break;
        }
        copy_into(u.rows_mut(0, BAND), left.head.all());
        let update = pending.then(|| tall.all());
        let mut rows = rows.top_mut(n - next);
        reflect_columns(&left, u.all(), update, flat.all_mut(), right.all_mut(), rows.all_mut())?;

        let count = BAND.min(n - next);
        let (mut v, beyond) = split_columns(rows.all_mut(), count);
        let block = Block::factor(v.all_mut())?;
        if let Some(Kept { right, .. }) = &mut kept {
            let mut vectors = right.vectors.view_mut();
            copy_into(vectors.view_range_mut(first.., first..first + count), v.all());
            copy_into(vectors.view_mut((first, first), (count, count)), block.head.all());
            (0..count).for_each(|j| right.taus[first + j] = block.t[(j, j)].real());
        }
        if count < BAND {
            // The last rows outnumber their columns, so these reflectors have no tails.
            let (beyond, none) = split_rows(beyond, count);
            block.apply(v.rows(count, 0), beyond, none, Side::Adjoint)?;
        }
        for i in 0..BAND {
            for j in 0..count.min(i + 1) {
                *band.entry_mut(first + i, next + j) = rows[(j, i)].conjugate();
            }
        }
        rest = split_rows(right, BAND).1;
        pending = !(is_identity(&left) && is_identity(&block));
        if pending {
            let mut v = rows.columns_mut(0, count);
            copy_into(v.rows_mut(0, count), block.head.all());
            let (y, mut adjoint) = split_rows(flat, BAND);
            v.adjoint_to(&mut adjoint.rows_mut(0, count));
            let (mut tails, mut w) = split_columns(split_rows(tall, BAND).1, BAND);
            copy_into(tails.all_mut(), u.rows_range(BAND..));
            w.fill(T::ZERO);
            if !is_identity(&block) {
                let w = w.columns_mut(0, count);
                reflect_rows(&block, v.all(), (tails.all(), y.all()), rest.all(), w)?;
            }
        }
    }
    Ok(band)
}

/// Whether every column that was factored was negligible.
fn is_identity<T: Scalar>(block: &Block<T>) -> bool {
    block.t.iter().all(|&entry| entry == T::ZERO)
}

/// Takes `update * flat` from `a`, and then puts `Y = Tᴴ uᴴ a` in the top half of `flat` and the
/// adjoint of the first rows of `a - u Y` in `rows`.
fn reflect_columns<T: Scalar>(
    block: &Block<T>,
    u: View<'_, T>,
    update: Option<View<'_, T>>,
    flat: ViewMut<'_, T>,
    a: ViewMut<'_, T>,
    rows: ViewMut<'_, T>,
) -> Result<()> {
    let (minus_t, reflects) = (-block.t.adjoint(), !is_identity(block));
    let work = product_work::<T>(a.nrows(), a.ncols(), 3 * BAND);
    let tasks = column_blocks(a, TASK_COLUMNS)
        .zip(column_blocks(flat, TASK_COLUMNS))
        .zip(row_blocks(rows, TASK_COLUMNS));
    parallel::for_each(tasks, work, |(((_, mut a), (_, mut flat)), (_, mut rows))| {
        let mut products = Tile::new(BAND, a.ncols())?;
        for (first, mut a) in row_blocks(a.all_mut(), CACHED_BYTES / size_of::<T>()) {
            let height = a.nrows();
            if let Some(update) = update {
                subtract_product(a.all_mut(), update.rows(first, height), flat.all());
            }
            if reflects {
                add_inner(products.view_mut(), u.rows(first, height), a.all());
            }
        }
        let (mut y, mut top) = (flat.rows_mut(0, BAND), a.rows_mut(0, BAND));
        y.fill(T::ZERO);
        subtract_product(y.all_mut(), minus_t.all(), products.view());
        subtract_product(top.all_mut(), block.head.all(), y.all());
        top.adjoint_to(&mut rows);
        Ok(())
    })
}

/// Adds `(a - u y) v T` to `w`.
fn reflect_rows<T: Scalar>(
    block: &Block<T>,
    v: View<'_, T>,
    (u, y): (View<'_, T>, View<'_, T>),
    a: View<'_, T>,
    w: ViewMut<'_, T>,
) -> Result<()> {
    let mut overlap = Tile::new(BAND, v.ncols())?;
    subtract_product(overlap.view_mut(), y, v);
    let work = product_work::<T>(a.nrows(), a.ncols(), v.ncols());
    // Equal tasks, and an even number of them, leave no thread waiting.
    let tasks = a.nrows().div_ceil(TASK_ROWS).next_multiple_of(2);
    let height = a.nrows().div_ceil(tasks).next_multiple_of(BAND);
    parallel::for_each(row_blocks(w, height), work, |(first, w)| {
        let (a, u) = (a.rows(first, w.nrows()), u.rows(first, w.nrows()));
        let mut products = Tile::new(w.nrows(), w.ncols())?;
        for j in (0..a.ncols()).step_by(STREAMS) {
            let depth = STREAMS.min(a.ncols() - j);
            subtract_product(products.view_mut(), a.columns(j, depth), v.rows(j, depth));
        }
        subtract_product(products.view_mut(), u, overlap.view());
        subtract_product(w, products.view(), block.t.all());
        Ok(())
    })
}
