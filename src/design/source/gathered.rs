//! A copy of a table's selected rows, for scattered rows that are read several times.

use crate::design::shifted::read_transposed;
use crate::design::{Chunk, Rows, Split, Strided, Table};
use crate::error::Result;
use crate::matrix::{ColumnsMut, Matrix, column_blocks, zeros};
use crate::parallel;

/// The selected rows of a table, one after another in memory.
pub struct Gathered {
    /// The copy, with a column for each row.
    transposed: Matrix<f64>,
    /// The precision of each column's type in the table.
    precisions: Vec<f64>,
}

impl Gathered {
    pub fn of(table: &Table<'_>) -> Result<Self> {
        let (rows, columns) = table.shape();
        let mut transposed = zeros(columns, rows)?;
        let has_whole_rows = rows > 0 && table.row_major((0, 0), (1, columns)).is_some();
        let split = Split::of::<f64>(rows, columns, columns);
        let blocks = column_blocks(transposed.all_mut(), split.tile_rows);
        parallel::for_each(blocks, split.reading_work(), |(start, block)| {
            if has_whole_rows {
                table.fill_transposed((start, 0), block);
                return Ok(());
            }
            read_transposed(table, (start, 0), block)
        })?;
        Ok(Self { transposed, precisions: table.type_precisions() })
    }

    /// The copy as a table, whose columns have the precisions that they had.
    pub fn table(&self) -> Result<Table<'_>> {
        let (mut parts, mut precisions) = (Vec::new(), Vec::new());
        let mut first = 0;
        for alike in self.precisions.chunk_by(|a, b| a == b) {
            precisions.push((parts.len(), alike[0]));
            let columns = Strided::from(self.transposed.rows(first, alike.len())).transposed();
            parts.push(vec![Chunk::Dense(columns)]);
            first += alike.len();
        }
        Ok(Table::new(self.transposed.ncols(), parts)?.inheriting(&precisions))
    }
}
