//! Real columns that lie side by side in separate arrays, as those of a data frame do.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{RowSet, Rows, Strided};
use crate::error::{Error, Result};
use crate::matrix::ViewMut;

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
    parts: Vec<Part<'a>>,
    columns: usize,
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
        let columns = parts.iter().map(|part| part.columns).sum();
        Ok(Self { parts, columns, rows: Arc::new(RowSet::Range(0..rows)), counter: None })
    }

    /// Whether there are columns and all are in single precision.
    pub fn is_single(&self) -> bool {
        self.columns > 0
            && self
                .parts
                .iter()
                .flat_map(|part| &part.chunks)
                .all(|chunk| chunk.1.kind().is_single())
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
        if columns.len() == self.columns {
            return self.clone();
        }
        let places: Vec<_> =
            self.parts.iter().flat_map(|part| (0..part.columns).map(move |j| (part, j))).collect();
        let column = |&column: &usize| {
            let (part, j) = places[column];
            Part::new(part.chunks.iter().map(|(rows, array)| array.part((0, j), (rows.len(), 1))))
        };
        Self { parts: columns.iter().map(column).collect(), columns: columns.len(), ..self.clone() }
    }

    /// The same with a last column of ones.
    pub fn with_ones(&self) -> Self {
        let mut table = self.clone();
        table.parts.push(Part::new([Strided::constant(&1.0, isize::MAX as usize, 1)]));
        table.columns += 1;
        table
    }
}

impl Rows<f64> for Table<'_> {
    fn shape(&self) -> (usize, usize) {
        (self.rows.count(), self.columns)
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
        for part in &self.parts {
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
