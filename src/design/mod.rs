//! Sources of row blocks. A design matrix is never held whole: whatever needs it asks for a few
//! hundred rows at a time, in a tile that fits the cache.

mod basis;
mod fourier;
mod grain;
mod noise;
mod polynomial;
mod row_set;
mod scaled;
mod stack;
mod strided;
mod system;
mod table;
mod weights;

pub use basis::{Callback, Change, Design, Layout, Term};
pub use fourier::Fourier;
pub use grain::{Grain, largest_noise};
pub use noise::Noise;
pub use polynomial::{Axis, Polynomial};
pub use row_set::{Marks, RowSet};
pub use scaled::Scaled;
pub use stack::Stack;
pub use strided::{Kind, Strided};
pub use system::{Split, System};
pub use table::Table;
pub use weights::Weights;

use crate::error::Result;
use crate::matrix::{ColumnsMut, Matrix, ViewMut, row_blocks, zeros};
use crate::scalar::Scalar;

/// A matrix that can write out any run of its rows, from any thread.
pub trait Rows<T: Scalar>: Sync {
    /// Rows and columns.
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

    /// The whole matrix.
    fn to_matrix(&self) -> Result<Matrix<T>> {
        let (rows, columns) = self.shape();
        let mut matrix = zeros(rows, columns)?;
        let split = Split::of::<T>(rows, columns, columns);
        let blocks = row_blocks(matrix.all_mut(), split.tile_rows);
        crate::parallel::for_each(blocks, split.reading_work(), |(start, block)| {
            self.fill(start, block)
        })?;
        Ok(matrix)
    }
}
