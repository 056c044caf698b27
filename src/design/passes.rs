//! Passes over all the rows of a source, shared among threads.

use crate::design::{Rows, Split};
use crate::error::Result;
use crate::interrupt;
use crate::kernel::Tile;
use crate::matrix::{Columns, View, ViewMut, row_blocks};
use crate::parallel;
use crate::scalar::{Scalar, largest_part};

/// Tiles in one task: enough to repay allocating the tile.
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

/// Shows `each` every tile of `source` and the index of its first row. Each leaf starts from `empty`,
/// and their results are merged in order.
pub fn fold_rows<T: Scalar, S: Clone + Send + Sync>(
    source: &dyn Rows<T>,
    empty: S,
    each: impl Fn(&mut S, usize, View<'_, T>) -> Result<()> + Sync,
    merge: impl Fn(S, S) -> S + Sync,
) -> Result<S> {
    let (rows, columns) = source.shape();
    let split = Split::of::<T>(rows, 1, columns);
    let leaf = |rows| {
        let (mut found, mut tile) = (empty.clone(), Tile::new(split.tile_rows, columns)?);
        for (start, height) in split.tiles(rows) {
            source.fill(start, tile.top_mut(height))?;
            each(&mut found, start, tile.view().rows(0, height))?;
            interrupt::poll()?;
        }
        Ok(found)
    };
    split.reduce(split.reading_work(), leaf, |a, b| Ok(merge(a, b)))
}

/// A number is lost beside one that it is this share of, whose rounding leaves it five digits.
pub const LOST: f64 = 1e-11;

/// For each column, whether a quarter or more of its entries are lost beside its largest, but are not zero.
/// What is only rounding to such a column as a whole may be all that those entries hold.
pub fn lopsided_columns(source: &dyn Rows<f64>) -> Result<Vec<bool>> {
    let (m, n) = source.shape();
    let each = |peaks: &mut Vec<f64>, _, block: View<'_, f64>| {
        peaks
            .iter_mut()
            .enumerate()
            .for_each(|(j, peak)| *peak = peak.max(largest_part(block.col(j))));
        Ok(())
    };
    let peaks = fold_rows(source, vec![0.0; n], each, |a, b| {
        a.into_iter().zip(b).map(|(a, b)| a.max(b)).collect()
    })?;
    let each = |counts: &mut Vec<usize>, _, block: View<'_, f64>| {
        for (j, count) in counts.iter_mut().enumerate() {
            *count += block
                .col(j)
                .iter()
                .filter(|own| **own != 0.0 && own.abs() < LOST * peaks[j])
                .count();
        }
        Ok(())
    };
    let counts = fold_rows(source, vec![0; n], each, |a, b| {
        a.into_iter().zip(b).map(|(a, b)| a + b).collect()
    })?;
    Ok(counts.into_iter().map(|count| count > 0 && 4 * count >= m).collect())
}
