//! Real columns that lie side by side in separate arrays, as those of a data frame do.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::design::precision::precisions_of_values;
use crate::design::{Coded, Compressed, RowSet, Rows, Strided};
use crate::error::{Error, Result};
use crate::kernel::RowMajor;
use crate::matrix::{ColumnsMut, ViewMut, row_blocks};

/// Columns that are computed as they are read. They cannot be selected singly, only all together.
#[derive(Clone, Copy)]
pub struct Computed<'a>(pub &'a dyn Rows<f64>);

impl std::fmt::Debug for Computed<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Computed{:?}", self.0.shape())
    }
}

/// A rectangular piece of a table, in one of the forms of storage that are read in place.
#[derive(Clone, Debug)]
pub enum Chunk<'a> {
    Dense(Strided<'a>),
    Coded(Coded<'a>),
    Sparse(Compressed<'a>),
    Computed(Computed<'a>),
}

impl Chunk<'_> {
    fn shape(&self) -> (usize, usize) {
        match self {
            Self::Dense(array) | Self::Coded(Coded { codes: array, .. }) => array.shape(),
            Self::Computed(Computed(rows)) => rows.shape(),
            Self::Sparse(sparse) => {
                (sparse.offsets.shape().0.saturating_sub(1), sparse.columns.len())
            }
        }
    }

    /// The precision of the chunk's element type; or zero if it is computed or has no rows.
    fn precision(&self) -> f64 {
        let (Self::Dense(values)
        | Self::Coded(Coded { codes: values, .. })
        | Self::Sparse(Compressed { values, .. })) = self
        else {
            return 0.0;
        };
        if self.shape().0 == 0 { 0.0 } else { values.dtype().precision() }
    }

    fn columns(&self, first: usize, count: usize) -> Self {
        match self {
            Self::Dense(array) => Self::Dense(array.part((0, first), (array.shape().0, count))),
            Self::Coded(_) | Self::Computed(_) => {
                assert_eq!(self.shape().1, count);
                self.clone()
            }
            Self::Sparse(sparse) => {
                let first = sparse.columns.start + first;
                Self::Sparse(Compressed { columns: first..first + count, ..*sparse })
            }
        }
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        match self {
            Self::Dense(array) => array.fill(start, out),
            Self::Coded(coded) => {
                coded.codes.fill(start, out.all_mut())?;
                coded.decode(out.col_mut(0));
                Ok(())
            }
            Self::Sparse(sparse) => sparse.fill(start, out),
            Self::Computed(Computed(rows)) => rows.fill(start, out),
        }
    }

    fn gather(&self, listed: &[usize], mut out: ViewMut<'_, f64>) -> Result<()> {
        match self {
            Self::Dense(array) => array.gather(Some(listed), out),
            Self::Coded(coded) => {
                coded.codes.gather(Some(listed), out.all_mut());
                coded.decode(out.col_mut(0));
            }
            Self::Sparse(_) | Self::Computed(_) => {
                row_blocks(out, 1).try_for_each(|(i, out)| self.fill(listed[i], out))?
            }
        }
        Ok(())
    }
}

/// Adjacent columns of a table, stored in one chunk or in several that lie one below another, as
/// Arrow's do.
#[derive(Clone, Debug)]
struct TablePart<'a> {
    /// Each chunk, with the range of rows that it covers.
    chunks: Vec<(Range<usize>, Chunk<'a>)>,
    columns: usize,
    /// The precision of the inputs that the columns were computed from, or zero. It counts only
    /// where it is coarser than the precision of the columns' type.
    inherited_precision: f64,
}

impl<'a> TablePart<'a> {
    fn new(given: impl IntoIterator<Item = Chunk<'a>>) -> Self {
        let mut chunks = Vec::new();
        let mut end = 0;
        for chunk in given {
            let start = end;
            end += chunk.shape().0;
            chunks.push((start..end, chunk));
        }
        Self {
            columns: chunks.first().map_or(0, |(_, chunk)| chunk.shape().1),
            chunks,
            inherited_precision: 0.0,
        }
    }

    fn chunk_at(&self, row: usize) -> &(Range<usize>, Chunk<'a>) {
        &self.chunks[self.chunks.partition_point(|(rows, _)| rows.end <= row)]
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        let mut done = 0;
        while done < out.nrows() {
            let (rows, chunk) = self.chunk_at(start + done);
            let height = (out.nrows() - done).min(rows.end - start - done);
            chunk.fill(start + done - rows.start, out.rows_mut(done, height))?;
            done += height;
        }
        Ok(())
    }

    fn gather(&self, listed: &[usize], mut out: ViewMut<'_, f64>) -> Result<()> {
        if let [(_, only)] = &self.chunks[..] {
            return only.gather(listed, out);
        }
        let mut done = 0;
        while done < listed.len() {
            let (rows, chunk) = self.chunk_at(listed[done]);
            let inside = listed[done..].iter().take_while(|row| rows.contains(row));
            let inside: Vec<usize> = inside.map(|row| row - rows.start).collect();
            chunk.gather(&inside, out.rows_mut(done, inside.len()))?;
            done += inside.len();
        }
        Ok(())
    }
}

/// A matrix whose columns come from several arrays, with a selection of their rows.
#[derive(Clone, Debug)]
pub struct Table<'a> {
    parts: Arc<[TablePart<'a>]>,
    /// The number of columns up to the end of each part.
    ends: Arc<[usize]>,
    rows: Arc<RowSet>,
    /// Counts the rows that are read, for a progress bar.
    pub counter: Option<Arc<AtomicUsize>>,
}

impl<'a> Table<'a> {
    /// Joins `parts` side by side. Each part is a list of chunks of one width, whose heights must
    /// add up to `rows`.
    pub fn new(rows: usize, parts: Vec<Vec<Chunk<'a>>>) -> Result<Self> {
        let parts: Vec<TablePart<'a>> = parts.into_iter().map(TablePart::new).collect();
        let is_whole = |part: &TablePart<'_>| {
            part.chunks.last().map_or(0, |(covered, _)| covered.end) == rows
                && part.chunks.iter().all(|(_, chunk)| chunk.shape().1 == part.columns)
        };
        if !parts.iter().all(is_whole) {
            return Err(Error::Invalid("the columns differ in length".into()));
        }
        Ok(Self::of_parts(parts, Arc::new(RowSet::Range(0..rows)), None))
    }

    fn of_parts(
        parts: Vec<TablePart<'a>>,
        rows: Arc<RowSet>,
        counter: Option<Arc<AtomicUsize>>,
    ) -> Self {
        let ends = parts.iter().scan(0, |end, part| {
            *end += part.columns;
            Some(*end)
        });
        Self { ends: ends.collect(), parts: parts.into(), rows, counter }
    }

    /// For each `(index, precision)`, records that the part at `index` was computed from inputs of
    /// that precision.
    pub fn inheriting(self, precisions: &[(usize, f64)]) -> Self {
        if precisions.is_empty() {
            return self;
        }
        let mut parts = self.parts.to_vec();
        for &(index, precision) in precisions {
            parts[index].inherited_precision = precision;
        }
        Self { parts: parts.into(), ..self }
    }

    /// The precision of each column's values. Columns of single precision are read, to see whether
    /// they hold only whole numbers.
    pub fn precisions(&self) -> Result<Vec<f64>> {
        precisions_of_values(&Self { counter: None, ..self.clone() }, self.type_precisions())
    }

    /// The [precision](crate::design::Dtype::precision) of each column's type.
    pub fn type_precisions(&self) -> Vec<f64> {
        let of_part = |part: &TablePart<'_>| {
            let precision = part
                .chunks
                .iter()
                .map(|(_, chunk)| chunk.precision())
                .fold(part.inherited_precision, f64::max);
            std::iter::repeat_n(precision, part.columns)
        };
        self.parts.iter().flat_map(of_part).collect()
    }

    /// The selected rows, numbered as in the underlying arrays.
    pub fn rows(&self) -> &RowSet {
        &self.rows
    }

    /// The table with the same columns and another selection of the underlying arrays' rows.
    pub fn with_rows(&self, rows: &Arc<RowSet>) -> Self {
        Self { rows: rows.clone(), ..self.clone() }
    }

    /// The table with only the listed columns, in the order of the list.
    pub fn with_columns(&self, columns: &[usize]) -> Self {
        if columns.iter().copied().eq(0..self.shape().1) {
            return self.clone();
        }
        // Columns that are adjacent in one part stay together, since they are read faster so.
        let stay_together = |&column: &usize, &next: &usize| {
            next == column + 1 && self.ends.binary_search(&next).is_err()
        };
        let part_of = |run: &[usize]| {
            let index = self.ends.partition_point(|&end| end <= run[0]);
            let part = &self.parts[index];
            let first = run[0] + part.columns - self.ends[index];
            let chunks = part.chunks.iter().map(|(_, chunk)| chunk.columns(first, run.len()));
            TablePart { inherited_precision: part.inherited_precision, ..TablePart::new(chunks) }
        };
        let parts = columns.chunk_by(stay_together).map(part_of).collect();
        Self::of_parts(parts, self.rows.clone(), self.counter.clone())
    }

    /// Cuts the table into blocks of up to `width` columns, each with the index of its first column. A
    /// table that is not of plain arrays stays whole.
    pub fn column_blocks(&self, width: usize) -> Vec<(usize, Self)> {
        let columns = self.shape().1;
        if columns <= width || !self.is_dense() {
            return vec![(0, self.clone())];
        }
        let block = |first: usize| Vec::from_iter(first..columns.min(first + width));
        (0..columns).step_by(width).map(|first| (first, self.with_columns(&block(first)))).collect()
    }

    /// Whether all the chunks are plain arrays.
    fn is_dense(&self) -> bool {
        let mut chunks = self.parts.iter().flat_map(|part| &part.chunks);
        chunks.all(|(_, chunk)| matches!(chunk, Chunk::Dense(_)))
    }

    /// Reads the rows of the underlying arrays from `first_row` on.
    fn fill_consecutive(&self, first_row: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        for (part, &end) in self.parts.iter().zip(&*self.ends) {
            part.fill(first_row, out.columns_mut(end - part.columns, part.columns))?;
        }
        Ok(())
    }

    /// Reads the transpose of a block of the underlying arrays, which must all be plain.
    fn fill_consecutive_transposed(
        &self,
        (start, first): (usize, usize),
        mut out: ViewMut<'_, f64>,
    ) {
        let last = first + out.nrows();
        let end = start + out.ncols();
        let skipped = self.ends.partition_point(|&part_end| part_end <= first);
        for (part, &right) in self.parts.iter().zip(&*self.ends).skip(skipped) {
            let left = right - part.columns;
            if left >= last {
                break;
            }
            let columns = first.max(left)..last.min(right);
            for (rows, chunk) in
                part.chunks.iter().filter(|(rows, _)| rows.start < end && rows.end > start)
            {
                let Chunk::Dense(array) = chunk else { unreachable!("it is an array") };
                let (top, bottom) = (start.max(rows.start), end.min(rows.end));
                let out = out
                    .view_mut((columns.start - first, top - start), (columns.len(), bottom - top));
                array.fill_transposed((top - rows.start, columns.start - left), out);
            }
        }
    }

    /// Reads some `runs` of rows that have short gaps between them. It is quicker to read the gaps too, and
    /// then to close them, than to read each run alone.
    fn fill_runs(&self, runs: &[Range<usize>], mut out: ViewMut<'_, f64>) -> Result<()> {
        let mut done = 0;
        let mut next_row = runs[0].start;
        while done < out.nrows() {
            let mut rest = out.rows_range_mut(done..);
            let read = next_row..next_row + rest.nrows();
            self.fill_consecutive(read.start, rest.all_mut())?;
            let mut kept = 0;
            for run in runs.iter().filter(|run| run.start < read.end && run.end > read.start) {
                let inside =
                    run.start.max(read.start) - read.start..run.end.min(read.end) - read.start;
                if inside.start > kept {
                    (0..rest.ncols())
                        .for_each(|j| rest.col_mut(j).copy_within(inside.clone(), kept));
                }
                kept += inside.len();
            }
            done += kept;
            next_row = runs
                .iter()
                .find(|run| run.end > read.end)
                .map_or(read.end, |run| run.start.max(read.end));
        }
        Ok(())
    }

    /// Counts some rows as read, for a progress bar.
    fn count_rows(&self, rows: usize) {
        if let Some(counter) = &self.counter {
            counter.fetch_add(rows, Ordering::Relaxed);
        }
    }

    /// The table with a column of ones appended.
    pub fn with_ones(&self) -> Self {
        let ones = TablePart::new([Chunk::Dense(Strided::constant(&1.0, isize::MAX as usize, 1))]);
        let parts = self.parts.iter().cloned().chain([ones]).collect();
        Self::of_parts(parts, self.rows.clone(), self.counter.clone())
    }
}

impl Rows<f64> for Table<'_> {
    fn shape(&self) -> (usize, usize) {
        (self.rows.count(), self.ends.last().copied().unwrap_or(0))
    }

    fn is_array(&self) -> bool {
        /// Rows that a mask selects are read one run of consecutive rows at a time. That is slow
        /// unless the parts of the table have at least this many columns on average.
        const LEAST_MASKED_COLUMNS: usize = 8;
        self.is_dense()
            && match *self.rows {
                RowSet::Range(_) => true,
                RowSet::Mask { .. } => self.shape().1 >= LEAST_MASKED_COLUMNS * self.parts.len(),
                RowSet::List(_) => false,
            }
    }

    fn row_major(
        &self,
        (start, first): (usize, usize),
        shape: (usize, usize),
    ) -> Option<RowMajor<'_>> {
        let (height, width) = shape;
        let index = self.ends.partition_point(|&end| end <= first);
        let (part, end) = self.parts.get(index).zip(self.ends.get(index))?;
        let [(_, Chunk::Dense(array))] = &part.chunks[..] else { return None };
        if first + width > *end {
            return None;
        }
        let corner = (self.rows.run(start..start + height)?, first + part.columns - end);
        Rows::<f64>::row_major(array, corner, shape).inspect(|_| self.count_rows(height))
    }

    fn fill_transposed(&self, (start, first): (usize, usize), mut out: ViewMut<'_, f64>) {
        self.count_rows(out.ncols());
        let positions = start..start + out.ncols();
        if let Some(first_row) = self.rows.run(positions.clone()) {
            return self.fill_consecutive_transposed((first_row, first), out);
        }
        let mut done = 0;
        for run in self.rows.rows(positions).chunk_by(|row, next| row + 1 == *next) {
            self.fill_consecutive_transposed((run[0], first), out.columns_mut(done, run.len()));
            done += run.len();
        }
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        let height = out.nrows();
        self.count_rows(height);
        let positions = start..start + height;
        if self.is_dense()
            && let Some(runs) = self.rows.dense_runs(positions.clone())
        {
            return self.fill_runs(&runs, out);
        }
        if let Some(first_row) = self.rows.run(positions.clone()) {
            return self.fill_consecutive(first_row, out);
        }
        let listed = self.rows.rows(positions);
        for (part, &end) in self.parts.iter().zip(&*self.ends) {
            part.gather(&listed, out.columns_mut(end - part.columns, part.columns))?;
        }
        Ok(())
    }
}
