//! Passes over all the rows of a source, shared among threads.

use crate::design::{Rows, Split};
use crate::error::Result;
use crate::interrupt;
use crate::kernel::Tile;
use crate::matrix::{View, ViewMut, row_blocks};
use crate::parallel;
use crate::scalar::Scalar;

/// The number of tiles in one task, which is enough to repay allocating the tile's storage.
const TILES_PER_TASK: usize = 8;

/// Calls `each` with the index of a first row, a tile of `source` from that row on, and the same
/// rows of `out`. `work_per_row` is in floating-point operations.
pub fn map_rows<T: Scalar, U: Scalar>(
    source: &dyn Rows<T>,
    out: ViewMut<'_, U>,
    work_per_row: usize,
    each: impl Fn(usize, ViewMut<'_, T>, ViewMut<'_, U>) -> Result<()> + Sync,
) -> Result<()> {
    let (rows, columns) = source.shape();
    assert_eq!(rows, out.nrows());
    let split = Split::of::<T>(rows, columns, columns);
    let work = split.reading_work() + rows as f64 * work_per_row as f64;
    parallel::for_each(row_blocks(out, TILES_PER_TASK * split.tile_rows), work, |(first, out)| {
        let mut tile = Tile::new(split.tile_rows, columns)?;
        for (offset, out) in row_blocks(out, split.tile_rows) {
            source.fill(first + offset, tile.top_mut(out.nrows()))?;
            each(first + offset, tile.top_mut(out.nrows()), out)?;
        }
        Ok(())
    })
}

/// Folds the tiles of `source` into a state. Each leaf starts from a copy of `empty`, and calls
/// `each` with its state, the index of a tile's first row, and the tile. The leaves' states are
/// merged in order.
pub fn fold_rows<T: Scalar, S: Clone + Send + Sync>(
    source: &dyn Rows<T>,
    empty: S,
    each: impl Fn(&mut S, usize, View<'_, T>) -> Result<()> + Sync,
    merge: impl Fn(S, S) -> S + Sync,
) -> Result<S> {
    let (rows, columns) = source.shape();
    let split = Split::of::<T>(rows, 1, columns);
    let leaf = |rows| {
        let mut state = empty.clone();
        let mut tile = Tile::new(split.tile_rows, columns)?;
        for (start, height) in split.tiles(rows) {
            source.fill(start, tile.top_mut(height))?;
            each(&mut state, start, tile.view().rows(0, height))?;
            interrupt::poll()?;
        }
        Ok(state)
    };
    split.reduce(split.reading_work(), leaf, |a, b| Ok(merge(a, b)))
}
