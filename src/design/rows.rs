//! A source of rows, and how passes over them are cut into tasks and tiles.

use std::ops::Range;

use crate::error::Result;
use crate::kernel::{RowMajor, Tile};
use crate::matrix::{ColumnsMut, Matrix, ViewMut, row_blocks, zeros};
use crate::parallel;
use crate::scalar::Scalar;

/// A matrix that can write out any run of its rows, from any thread.
pub trait Rows<T: Scalar>: Sync {
    /// The numbers of rows and of columns.
    fn shape(&self) -> (usize, usize);

    /// Overwrites `out`, which has all the columns, with the rows from `start` on.
    fn fill(&self, start: usize, out: ViewMut<'_, T>) -> Result<()>;

    /// Whether the entries are computed, and so rounded by [`Rows::fill`].
    fn is_rounded(&self) -> bool {
        false
    }

    /// Writes the rows in double-double. `lo` arrives as zeros.
    fn fill_extended(&self, start: usize, hi: ViewMut<'_, T>, _lo: ViewMut<'_, T>) -> Result<()> {
        self.fill(start, hi)
    }

    /// Whether the entries lie in arrays, so that [`Rows::fill_transposed`] can read any block.
    fn is_array(&self) -> bool {
        false
    }

    /// Overwrites `out` with the transpose of the block whose first entry is at `corner`.
    fn fill_transposed(&self, _corner: (usize, usize), _out: ViewMut<'_, T>) {
        unreachable!("only an array is read by columns")
    }

    /// The block of this `shape` whose first entry is at `corner`, if it can be read where it lies.
    fn row_major(&self, _corner: (usize, usize), _shape: (usize, usize)) -> Option<RowMajor<'_>> {
        None
    }

    /// The whole matrix.
    fn to_matrix(&self) -> Result<Matrix<T>> {
        let (rows, columns) = self.shape();
        let mut matrix = zeros(rows, columns)?;
        let split = Split::of::<T>(rows, columns, columns);
        let blocks = row_blocks(matrix.all_mut(), split.tile_rows);
        parallel::for_each(blocks, split.reading_work(), |(start, block)| self.fill(start, block))?;
        Ok(matrix)
    }
}

/// A tile aims to fill a 32 kB L1 cache.
const TILE_BYTES: usize = 32 << 10;
/// Shorter tiles spend too long summing vector lanes, and taller ones gain nothing.
const TILE_ROWS: Range<usize> = 256..1024;
/// A shorter leaf does not repay its tile and its merge. In a longer one rounding errors pile up,
/// since a leaf is reduced in sequence and only the leaves are combined as a tree.
const LEAF_ROWS: Range<usize> = 4096..32768;
/// Merging two triangles costs as much as absorbing one row for each column.
const LEAF_ROWS_PER_COLUMN: usize = 16;
/// Leaves are made short until there are this many, which balances the load on the threads.
const ENOUGH_LEAVES: usize = 32;
/// Reading an entry from memory takes as long as this many floating-point operations.
const READING_COST: f64 = 24.0;

/// The division of a pass into leaves, one to a task, and of leaves into tiles. It depends on the
/// shape alone.
#[derive(Clone, Copy, Debug)]
pub struct Split {
    pub tile_rows: usize,
    rows: usize,
    leaf_rows: usize,
    width: usize,
}

impl Split {
    /// Splits a pass whose tiles have `width` columns, of which the first `unknowns` make up the
    /// triangle.
    #[inline]
    pub fn of<T: Scalar>(rows: usize, unknowns: usize, width: usize) -> Self {
        Self::with_leaves_of::<T>(rows, LEAF_ROWS.start.max(LEAF_ROWS_PER_COLUMN * unknowns), width)
    }

    /// Splits a pass whose leaves merge by addition, and so may be short if they are wide.
    #[inline]
    pub fn for_sums<T: Scalar>(rows: usize, width: usize) -> Self {
        let shortest =
            (LEAF_ROWS.start * 32 / width.max(1)).clamp(2 * TILE_ROWS.start, LEAF_ROWS.start);
        Self::with_leaves_of::<T>(rows, shortest.max(4 * width), width)
    }

    /// Splits a pass into leaves of about `shortest` rows or more, and tiles of `width` columns.
    #[inline]
    pub fn with_leaves_of<T: Scalar>(rows: usize, shortest: usize, width: usize) -> Self {
        let mut leaf_rows = rows.max(1);
        if rows >= 2 * shortest {
            let for_balance = 1 << (rows / shortest).min(ENOUGH_LEAVES).ilog2();
            let leaves = rows.div_ceil(LEAF_ROWS.end.max(2 * shortest)).max(for_balance);
            leaf_rows = rows.div_ceil(leaves).next_multiple_of(Tile::<T>::LINE);
        }
        let mut tile_rows = rows.max(1);
        if rows > TILE_ROWS.start / T::PARTS {
            let fitting = TILE_BYTES / size_of::<f64>() / width.max(1);
            let lanes = 1 << fitting.clamp(TILE_ROWS.start, TILE_ROWS.end).ilog2();
            tile_rows = rows.min(lanes / T::PARTS);
        }
        Self { tile_rows, rows, leaf_rows, width: width * T::PARTS }
    }

    /// The cost of reading every entry once, in floating-point operations.
    #[inline]
    pub fn reading_work(&self) -> f64 {
        READING_COST * self.rows as f64 * self.width as f64
    }

    /// The first row and the height of each tile of `rows`.
    #[inline]
    pub fn tiles(&self, rows: Range<usize>) -> impl Iterator<Item = (usize, usize)> + use<> {
        let height = self.tile_rows;
        let end = rows.end;
        rows.step_by(height).map(move |start| (start, height.min(end - start)))
    }

    /// Runs `leaf` on the rows of each leaf, and merges the results as a tree.
    #[inline]
    pub fn reduce<R: Send>(
        &self,
        work: f64,
        leaf: impl Fn(Range<usize>) -> Result<R> + Sync,
        merge: impl Fn(R, R) -> Result<R> + Sync,
    ) -> Result<R> {
        let Self { rows, leaf_rows, .. } = *self;
        let range = |index: usize| index * leaf_rows..rows.min((index + 1) * leaf_rows);
        let leaves = if rows <= leaf_rows { 1 } else { rows.div_ceil(leaf_rows) };
        parallel::reduce(leaves, work, |index| leaf(range(index)), merge)
    }
}
