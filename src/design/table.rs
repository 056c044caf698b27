//! Real columns that lie side by side in separate arrays, as those of a data frame do.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{RowSet, Rows, Split, Strided};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::kernel::Tile;
use crate::matrix::{Columns, ColumnsMut, Matrix, ViewMut, row_blocks, zeros};

/// Adjacent columns, in one array or in several that lie one below another, as Arrow's chunks do.
#[derive(Clone, Debug)]
struct Part<'a> {
    /// Each with its rows.
    chunks: Vec<(Range<usize>, Strided<'a>)>,
    columns: usize,
}

impl<'a> Part<'a> {
    fn new(arrays: impl IntoIterator<Item = Strided<'a>>) -> Self {
        let (mut chunks, mut end) = (Vec::new(), 0);
        for array in arrays {
            chunks.push((end..end + array.shape().0, array));
            end += array.shape().0;
        }
        Self { columns: chunks.first().map_or(0, |chunk| chunk.1.shape().1), chunks }
    }

    fn chunk_at(&self, row: usize) -> &(Range<usize>, Strided<'a>) {
        &self.chunks[self.chunks.partition_point(|chunk| chunk.0.end <= row)]
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        let mut done = 0;
        while done < out.nrows() {
            let (rows, array) = self.chunk_at(start + done);
            let height = (out.nrows() - done).min(rows.end - start - done);
            array.fill(start + done - rows.start, out.rows_mut(done, height))?;
            done += height;
        }
        Ok(())
    }

    fn gather(&self, listed: &[usize], mut out: ViewMut<'_, f64>) {
        if let [(_, only)] = &self.chunks[..] {
            return only.gather(Some(listed), out);
        }
        let mut done = 0;
        while done < listed.len() {
            let (rows, array) = self.chunk_at(listed[done]);
            let inside: Vec<usize> = listed[done..]
                .iter()
                .take_while(|row| rows.contains(row))
                .map(|row| row - rows.start)
                .collect();
            array.gather(Some(&inside), out.rows_mut(done, inside.len()));
            done += inside.len();
        }
    }
}

#[derive(Clone, Debug)]
pub struct Table<'a> {
    parts: Arc<[Part<'a>]>,
    /// The number of columns up to the end of each part.
    ends: Arc<[usize]>,
    rows: Arc<RowSet>,
    /// Counts the rows that are read, for a progress bar.
    pub counter: Option<Arc<AtomicUsize>>,
}

impl<'a> Table<'a> {
    /// Each part is a list of arrays of one width, whose heights add up to `rows`.
    pub fn new(rows: usize, parts: Vec<Vec<Strided<'a>>>) -> Result<Self> {
        let parts: Vec<Part<'a>> = parts.into_iter().map(Part::new).collect();
        let is_whole = |part: &Part<'_>| {
            part.chunks.last().map_or(0, |chunk| chunk.0.end) == rows
                && part.chunks.iter().all(|chunk| chunk.1.shape().1 == part.columns)
        };
        if !parts.iter().all(is_whole) {
            return Err(Error::Invalid("the columns differ in length".into()));
        }
        Ok(Self::of_parts(parts, Arc::new(RowSet::Range(0..rows)), None))
    }

    fn of_parts(
        parts: Vec<Part<'a>>,
        rows: Arc<RowSet>,
        counter: Option<Arc<AtomicUsize>>,
    ) -> Self {
        let ends = parts.iter().scan(0, |end, part| {
            *end += part.columns;
            Some(*end)
        });
        Self { ends: ends.collect(), parts: parts.into(), rows, counter }
    }

    /// The [precision](super::Kind::precision) of each column.
    pub fn precisions(&self) -> Vec<f64> {
        let of_part = |part: &Part<'_>| {
            let filled = part.chunks.iter().filter(|chunk| !chunk.0.is_empty());
            let precision = filled.map(|chunk| chunk.1.kind().precision()).fold(0.0, f64::max);
            std::iter::repeat_n(precision, part.columns)
        };
        self.parts.iter().flat_map(of_part).collect()
    }

    /// The chosen rows, numbered as in the arrays.
    pub fn rows(&self) -> &RowSet {
        &self.rows
    }

    /// The same columns with another choice of the arrays' rows.
    pub fn with_rows(&self, rows: &Arc<RowSet>) -> Self {
        Self { rows: rows.clone(), ..self.clone() }
    }

    /// The listed columns, which must be in ascending order.
    pub fn with_columns(&self, columns: &[usize]) -> Self {
        if columns.len() == self.shape().1 {
            return self.clone();
        }
        let column = |&column: &usize| {
            let index = self.ends.partition_point(|&end| end <= column);
            let part = &self.parts[index];
            let j = column + part.columns - self.ends[index];
            Part::new(part.chunks.iter().map(|(rows, array)| array.part((0, j), (rows.len(), 1))))
        };
        Self::of_parts(
            columns.iter().map(column).collect(),
            self.rows.clone(),
            self.counter.clone(),
        )
    }

    /// A few rows with no missing value, spread over the table, among which every one of the first
    /// columns takes its least and its greatest value.
    pub fn varied_rows(&self) -> Result<Matrix<f64>> {
        const COLUMNS: usize = 64;
        const SPREAD: usize = 8;
        let (m, n) = self.shape();
        let (split, watched) = (Split::of::<f64>(m, 1, n), n.min(COLUMNS));
        let (mut tile, mut ends) =
            (Tile::new(split.tile_rows, n)?, vec![(f64::INFINITY, None); 2 * watched]);
        let mut rows: Vec<usize> = Vec::new();
        for (start, height) in split.tiles(0..m) {
            self.fill(start, tile.top_mut(height))?;
            let (block, mut complete) = (tile.view(), vec![true; height]);
            for j in 0..n {
                complete
                    .iter_mut()
                    .zip(block.col(j))
                    .for_each(|(is, entry)| *is &= entry.is_finite());
            }
            for (end, (least, row)) in ends.iter_mut().enumerate() {
                let sign = if end % 2 == 0 { 1.0 } else { -1.0 };
                for (i, entry) in block.col(end / 2)[..height].iter().enumerate() {
                    if sign * entry < *least && complete[i] {
                        (*least, *row) = (sign * entry, Some(start + i));
                    }
                }
            }
            for row in (start..start + height).filter(|row| complete[row - start]) {
                if row >= rows.len() * m / SPREAD {
                    rows.push(row);
                }
            }
            interrupt::poll()?;
        }
        rows.extend(ends.into_iter().filter_map(|end| end.1));
        rows.sort_unstable();
        rows.dedup();
        let mut found = zeros(rows.len(), n)?;
        rows.into_iter()
            .zip(row_blocks(found.all_mut(), 1))
            .try_for_each(|(row, (_, out))| self.fill(row, out))?;
        Ok(found)
    }

    /// The same with a last column of ones.
    pub fn with_ones(&self) -> Self {
        let ones = Part::new([Strided::constant(&1.0, isize::MAX as usize, 1)]);
        let parts = self.parts.iter().cloned().chain([ones]).collect();
        Self::of_parts(parts, self.rows.clone(), self.counter.clone())
    }
}

impl Rows<f64> for Table<'_> {
    fn shape(&self) -> (usize, usize) {
        (self.rows.count(), self.ends.last().copied().unwrap_or(0))
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        let height = out.nrows();
        let (run, listed) = match &*self.rows {
            RowSet::Range(range) => (Some(range.start + start), Vec::new()),
            rows => {
                let listed = rows.rows(start..start + height);
                let adjacent = listed.is_sorted_by(|a, b| a + 1 == *b);
                (listed.first().copied().filter(|_| adjacent), listed)
            }
        };
        let mut first = 0;
        for part in self.parts.iter() {
            let out = out.columns_mut(first, part.columns);
            match run {
                Some(start) => part.fill(start, out)?,
                None => part.gather(&listed, out),
            }
            first += part.columns;
        }
        if let Some(counter) = &self.counter {
            counter.fetch_add(height, Ordering::Relaxed);
        }
        Ok(())
    }
}
