//! A sparse matrix in compressed rows, which is made dense a tile at a time.

use std::ops::Range;

use crate::design::Strided;
use crate::error::{Error, Result};
use crate::matrix::{ColumnsMut, ViewMut, as_column_mut};

/// SciPy's CSR form. A row's entries may be in any order, and repeated ones add up.
#[derive(Clone, Debug)]
pub struct Compressed<'a> {
    pub offsets: Strided<'a>,
    pub indices: Strided<'a>,
    pub values: Strided<'a>,
    /// The range of the matrix's columns that is read. Entries in other columns are skipped.
    pub columns: Range<usize>,
}

impl Compressed<'_> {
    /// Overwrites `out` with the rows from `start` on.
    pub fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        let read = |array: &Strided<'_>, run: Range<usize>| {
            if run.start > run.end || run.end > array.shape().0 {
                return Err(Error::Invalid(
                    "the sparse matrix has offsets outside its entries".into(),
                ));
            }
            let mut entries = vec![0.0; run.len()];
            array.part((run.start, 0), (run.len(), 1)).read(as_column_mut(&mut entries));
            Ok(entries)
        };
        let offsets = read(&self.offsets, start..start + out.nrows() + 1)?;
        let run = || offsets[0] as usize..offsets[offsets.len() - 1] as usize;
        let mut entries = read(&self.indices, run())?.into_iter().zip(read(&self.values, run())?);
        (0..out.ncols()).for_each(|j| out.col_mut(j).fill(0.0));
        for (i, ends) in offsets.windows(2).enumerate() {
            for (j, value) in entries.by_ref().take((ends[1] - ends[0]) as usize) {
                if self.columns.contains(&(j as usize)) {
                    out[(i, j as usize - self.columns.start)] += value;
                }
            }
        }
        Ok(())
    }
}
