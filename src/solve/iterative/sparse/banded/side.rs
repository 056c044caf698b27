//! The two sides of a banded problem, on which two threads work from the ends to the middle.
//!
//! Each row goes to one side. Only a few unknowns in the middle are then *shared*, which is to have
//! entries in rows of both. A side numbers its unknowns by their distance from its end, so the same
//! code serves both, and the shared unknowns come last.

use crate::error::Result;
use crate::matrix::reserved;
use crate::parallel;
use crate::solve::iterative::sparse::block::Block;

/// Some rows of a banded problem, and the unknowns that they involve.
pub struct Side {
    /// The column at this side's end, which is the first or the last.
    end: usize,
    /// The number of unknowns that no other side involves.
    pub unshared: usize,
    /// The number of unknowns that this side answers for. The first side has the shared ones.
    pub owned: usize,
    /// The number of unknowns that this side involves.
    pub unknowns: usize,
    /// This side's rows in each block.
    pub rows: Vec<Vec<u32>>,
}

impl Side {
    /// Makes one side of the whole problem.
    pub fn whole(blocks: &[Block<'_>]) -> Result<Self> {
        let unknowns = blocks[0].matrix.columns();
        let rows = rows_where(blocks, |_| true)?;
        Ok(Self { end: 0, unshared: unknowns, owned: unknowns, unknowns, rows })
    }

    /// Cuts a problem in two. Its `blocks` are compressed by rows, which reach over at most `width`
    /// columns, and that is at most half of them.
    pub fn halves(blocks: &[Block<'_>], width: usize, work: f64) -> Result<[Self; 2]> {
        let columns = blocks[0].matrix.columns();
        let middle = columns / 2;
        // A row goes by any one of its entries, from which the others are at most this far.
        let reach = width - 1;
        on_both([true, false], work, |is_first| {
            let rows = rows_where(blocks, |column| (column < middle) == is_first)?;
            let (end, half) = if is_first { (0, middle) } else { (columns - 1, columns - middle) };
            let owned = if is_first { half + reach } else { half - reach };
            Ok(Self { end, unshared: half - reach, owned, unknowns: half + reach, rows })
        })
    }

    /// Returns this side's number for a column.
    #[inline(always)]
    pub fn place_of(&self, column: usize) -> usize {
        column.abs_diff(self.end)
    }

    /// Returns the column that has this number on this side.
    #[inline(always)]
    pub fn column_at(&self, place: usize) -> usize {
        place.abs_diff(self.end)
    }
}

/// Lists the rows of each block whose first stored entry is in a column that `is_chosen`. An empty
/// row counts as one in column 0.
fn rows_where(blocks: &[Block<'_>], is_chosen: impl Fn(usize) -> bool) -> Result<Vec<Vec<u32>>> {
    let of_block = |Block { matrix, .. }: &Block<'_>| {
        let mut rows = reserved(matrix.rows(), 1)?;
        for row in 0..matrix.rows() {
            if is_chosen(matrix.first_in_line(row).unwrap_or(0)) {
                rows.push(row as u32);
            }
        }
        Ok(rows)
    };
    blocks.iter().map(of_block).collect()
}

/// Runs `task` on two items, and on two threads if their `work` is large enough.
pub fn on_both<T: Send, R: Send>(
    items: [T; 2],
    work: f64,
    task: impl Fn(T) -> Result<R> + Sync,
) -> Result<[R; 2]> {
    let mut results = [None, None];
    parallel::for_each(items.into_iter().zip(&mut results), work, |(item, result)| {
        task(item).map(|value| *result = Some(value))
    })?;
    Ok(results.map(|result| result.expect("both tasks have ended")))
}
