//! A sparse matrix in compressed rows or columns, which is read in place.

use std::borrow::Cow;
use std::ops::Range;

use super::pair::PairSum;
use crate::design::Rows;
use crate::design::precision::are_exact;
use crate::error::{Error, Result};
use crate::kernel::Ahead;
use crate::matrix::{ViewMut, filled, require_room, reserved, zeroed};
use crate::parallel;
use crate::scalar::largest_part;

/// SciPy's indices of a compressed matrix, in 32 or in 64 bits.
#[derive(Clone)]
pub enum Indices<'a> {
    Narrow(Cow<'a, [i32]>),
    Wide(&'a [i64]),
}

impl Indices<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Narrow(indices) => indices.len(),
            Self::Wide(indices) => indices.len(),
        }
    }

    /// Returns the index at `position`. A negative index comes out as a huge one, which the checks
    /// refuse.
    fn at(&self, position: usize) -> usize {
        match self {
            Self::Narrow(indices) => indices[position] as usize,
            Self::Wide(indices) => indices[position] as usize,
        }
    }
}

/// Calls `visit` with each index and its value, four to an iteration.
#[inline(always)]
fn unrolled<I: Copy + Into<i64>>(indices: &[I], values: &[f64], mut visit: impl FnMut(usize, f64)) {
    let (indices, last) = indices.as_chunks::<4>();
    let (values, rest) = values.as_chunks::<4>();
    for (indices, values) in indices.iter().zip(values) {
        for i in 0..4 {
            visit(indices[i].into() as usize, values[i]);
        }
    }
    for (&index, &value) in last.iter().zip(rest) {
        visit(index.into() as usize, value);
    }
}

/// Does the work of [`SparseMatrix::for_each_pair_in_line`].
#[inline(always)]
fn pairs<I: Copy + Into<i64>, P: Copy>(
    indices: &[I],
    values: &[f64],
    prepare: impl Fn(f64) -> P,
    mut visit: impl FnMut(usize, usize, P, f64),
) {
    for (position, (&index, &value)) in indices.iter().zip(values).enumerate() {
        let index = index.into() as usize;
        let prepared = prepare(value);
        visit(index, index, prepared, value);
        for (&other, &value) in indices[position + 1..].iter().zip(&values[position + 1..]) {
            let other = other.into() as usize;
            // Two entries with one index have a term on each side of the diagonal.
            let value = if other == index { 2.0 * value } else { value };
            visit(index.min(other), index.max(other), prepared, value);
        }
    }
}

/// What [`SparseMatrix::centre`] has seen of one column.
#[derive(Clone, Copy, Default)]
struct ColumnVariation {
    /// The number of rows so far if each has had exactly one entry, and otherwise `usize::MAX`.
    rows: usize,
    /// The entry in the first row.
    first: f64,
    /// The largest distance of an entry from the first.
    deviation: f64,
}

/// What the planner needs to know of the rows of a matrix.
#[derive(Clone, Copy)]
pub struct RowPattern {
    /// The number of pairs of entries that share a row, which is the work of forming `Aᵀ A`.
    pub products: f64,
    /// The most columns that a row reaches over, from its first entry to its last.
    pub width: usize,
}

impl RowPattern {
    const NO_ROWS: Self = Self { products: 0.0, width: 1 };

    #[inline(always)]
    fn with(self, row: RowExtent) -> Self {
        Self {
            products: self.products + (row.entries as f64).powi(2),
            width: self.width.max(row.last.saturating_sub(row.first) as usize + 1),
        }
    }
}

/// The number of entries in a row, and the first and the last of their columns.
#[derive(Clone, Copy)]
struct RowExtent {
    entries: usize,
    first: u32,
    last: u32,
}

impl RowExtent {
    const NO_ENTRIES: Self = Self { entries: 0, first: u32::MAX, last: 0 };

    #[inline(always)]
    fn include(&mut self, column: usize) {
        self.entries += 1;
        self.first = self.first.min(column as u32);
        self.last = self.last.max(column as u32);
    }
}

/// A matrix in CSR or CSC form. A *line* is a row if the matrix is `by_rows`, and otherwise a
/// column. The entries of a line may be in any order, and repeated ones add up.
#[derive(Clone)]
pub struct SparseMatrix<'a> {
    pub shape: (usize, usize),
    pub by_rows: bool,
    offsets: Cow<'a, [usize]>,
    indices: Indices<'a>,
    values: Cow<'a, [f64]>,
}

impl<'a> SparseMatrix<'a> {
    /// Wraps SciPy's `indptr`, `indices` and `data`, after checking that they describe a matrix of
    /// this `shape`.
    pub fn new(
        shape: (usize, usize),
        by_rows: bool,
        [offsets, indices]: [Indices<'a>; 2],
        values: &'a [f64],
    ) -> Result<Self> {
        let refuse = |fault| Err(Error::Invalid(format!("the sparse matrix {fault}")));
        let (rows, columns) = shape;
        if rows.max(columns) >= i32::MAX as usize {
            return refuse("may have at most 2**31 - 2 rows or columns");
        }
        require_room::<f64>(rows, 2)?;
        let mut wide_offsets = reserved(offsets.len(), 1)?;
        wide_offsets.extend((0..offsets.len()).map(|line| offsets.at(line)));
        let offsets = wide_offsets.into();
        let matrix = Self { shape, by_rows, offsets, indices, values: values.into() };
        let (lines, length) = matrix.lines();
        if matrix.offsets.len() != lines + 1
            || matrix.offsets[0] != 0
            || !matrix.offsets.is_sorted()
            || matrix.entries() > matrix.indices.len().min(values.len())
        {
            return refuse("has an indptr that does not match its shape and its entries");
        }
        let mut is_outside = false;
        matrix.for_each_in_run(0..matrix.entries(), |index, _| is_outside |= index >= length);
        if is_outside { refuse("has indices outside its shape") } else { Ok(matrix) }
    }

    #[inline(always)]
    pub fn rows(&self) -> usize {
        self.shape.0
    }

    #[inline(always)]
    pub fn columns(&self) -> usize {
        self.shape.1
    }

    /// Returns the number of lines, and the length of each.
    fn lines(&self) -> (usize, usize) {
        if self.by_rows { self.shape } else { (self.columns(), self.rows()) }
    }

    pub fn entries(&self) -> usize {
        self.offsets[self.offsets.len() - 1]
    }

    /// Calls `visit` with the index and the value of each stored entry whose position is in `run`.
    #[inline(always)]
    fn for_each_in_run(&self, run: Range<usize>, visit: impl FnMut(usize, f64)) {
        let values = &self.values[run.clone()];
        match &self.indices {
            Indices::Narrow(indices) => unrolled(&indices[run], values, visit),
            Indices::Wide(indices) => unrolled(&indices[run], values, visit),
        }
    }

    /// Multiplies by some `lines` and by their transposes in one pass. With `vectors = (x, sums)`,
    /// each line `a` has the residual `r = start(line) - a x`, and adds `finish(line, r)` times `a`
    /// to `sums`.
    #[inline(always)]
    pub fn add_normal_products<S: PairSum>(
        &self,
        lines: Range<usize>,
        vectors: (&[S], &mut [S]),
        start: impl Fn(usize) -> S,
        finish: impl FnMut(usize, S) -> S,
    ) {
        match &self.indices {
            Indices::Narrow(indices) => self.sweep(indices, lines, vectors, start, finish),
            Indices::Wide(indices) => self.sweep(indices, lines, vectors, start, finish),
        }
    }

    #[inline(always)]
    fn sweep<I: Copy + Into<i64>, S: PairSum>(
        &self,
        indices: &[I],
        lines: Range<usize>,
        (x, sums): (&[S], &mut [S]),
        start: impl Fn(usize) -> S,
        mut finish: impl FnMut(usize, S) -> S,
    ) {
        /// The number of entries to prefetch ahead, since the scattered reads mislead the
        /// hardware's prefetcher.
        const PREFETCH_ENTRIES: usize = 256;
        let values = &*self.values;
        let offsets = &self.offsets[lines.start..=lines.end];
        for (line, ends) in lines.zip(offsets.windows(2)) {
            let indices = &indices[ends[0]..ends[1]];
            let values = &values[ends[0]..ends[1]];
            Ahead(indices.as_ptr().wrapping_add(PREFETCH_ENTRIES).cast()).fetch(0);
            Ahead(values.as_ptr()).fetch(PREFETCH_ENTRIES);
            Ahead(values.as_ptr()).fetch(PREFETCH_ENTRIES + 8);
            let mut residual = start(line);
            unrolled(
                indices,
                values,
                #[inline(always)]
                |j, value| residual = residual.plus(-value, x[j]),
            );
            let factor = finish(line, residual);
            unrolled(
                indices,
                values,
                #[inline(always)]
                |j, value| sums[j] = sums[j].plus(value, factor),
            );
        }
    }

    /// Returns the number of entries of a line.
    #[inline(always)]
    pub fn line_length(&self, line: usize) -> usize {
        self.offsets[line + 1] - self.offsets[line]
    }

    /// Returns the index of the first entry that is stored in a line, if it has any.
    #[inline(always)]
    pub fn first_in_line(&self, line: usize) -> Option<usize> {
        if self.line_length(line) == 0 { None } else { Some(self.indices.at(self.offsets[line])) }
    }

    /// Calls `visit` with the index and the value of each entry of a line.
    #[inline(always)]
    pub fn for_each_in_line(&self, line: usize, visit: impl FnMut(usize, f64)) {
        self.for_each_in_run(self.offsets[line]..self.offsets[line + 1], visit);
    }

    /// Visits each term in the upper triangle of a line's outer product with itself. `visit` gets
    /// the lesser index, the greater one, one of the values as `prepare` has left it, and the other.
    #[inline(always)]
    pub fn for_each_pair_in_line<P: Copy>(
        &self,
        line: usize,
        prepare: impl Fn(f64) -> P,
        visit: impl FnMut(usize, usize, P, f64),
    ) {
        let run = self.offsets[line]..self.offsets[line + 1];
        let values = &self.values[run.clone()];
        match &self.indices {
            Indices::Narrow(indices) => pairs(&indices[run], values, prepare, visit),
            Indices::Wide(indices) => pairs(&indices[run], values, prepare, visit),
        }
    }

    /// Calls `visit` with the row, the column and the value of every entry.
    #[inline(always)]
    pub fn for_each_entry(&self, mut visit: impl FnMut(usize, usize, f64)) {
        let (lines, _) = self.lines();
        for line in 0..lines {
            if self.by_rows {
                self.for_each_in_line(line, |j, value| visit(line, j, value));
            } else {
                self.for_each_in_line(line, |i, value| visit(i, line, value));
            }
        }
    }

    /// Returns the lines of part `index`, when the matrix is cut into `count` parts with about as
    /// many entries each.
    pub fn part(&self, index: usize, count: usize) -> Range<usize> {
        let (lines, _) = self.lines();
        let start = |index: usize| {
            if index == count {
                lines
            } else {
                self.offsets.partition_point(|&offset| offset < self.entries() / count * index)
            }
        };
        start(index)..start(index + 1)
    }

    /// Counts the pairs of entries that share a row, and finds the widest row.
    pub fn row_pattern(&self) -> Result<RowPattern> {
        if !self.by_rows {
            let mut rows = filled(self.rows(), 1, RowExtent::NO_ENTRIES)?;
            self.for_each_entry(|i, j, _| rows[i].include(j));
            return Ok(rows.into_iter().fold(RowPattern::NO_ROWS, RowPattern::with));
        }
        const PATTERN_PARTS: usize = 8;
        let of_part = |index: usize| {
            let mut pattern = RowPattern::NO_ROWS;
            for line in self.part(index, PATTERN_PARTS) {
                let mut row = RowExtent::NO_ENTRIES;
                self.for_each_in_line(line, |j, _| row.include(j));
                pattern = pattern.with(row);
            }
            Ok(pattern)
        };
        parallel::reduce(PATTERN_PARTS, 16.0 * self.entries() as f64, of_part, |a, b| {
            Ok(RowPattern { products: a.products + b.products, width: a.width.max(b.width) })
        })
    }

    /// Refuses NaN and inf, unless their rows are `ignored`. In that case it copies the values,
    /// with zeros in their places.
    pub fn clear_non_finite(&mut self, ignored: impl Fn(usize) -> bool) -> Result<()> {
        if self.values[..self.entries()].iter().fold(true, |all, value| all & value.is_finite()) {
            return Ok(());
        }
        let mut faults = Vec::new();
        self.for_each_entry(|i, j, value| {
            if !value.is_finite() && !ignored(i) {
                faults.push((i, j));
            }
        });
        if let Some(&(row, column)) = faults.iter().min() {
            return Err(Error::NotFinite { input: "the matrix", row, column });
        }
        self.values
            .to_mut()
            .iter_mut()
            .filter(|value| !value.is_finite())
            .for_each(|value| *value = 0.0);
        Ok(())
    }

    /// Returns the largest magnitude of an entry.
    pub fn largest_entry(&self) -> f64 {
        largest_part(&self.values[..self.entries()])
    }

    /// Whether any entry that is not zero is smaller in magnitude than `bound`.
    pub fn has_entries_below(&self, bound: f64) -> bool {
        let values = self.values[..self.entries()].iter();
        values.fold(false, |any, value| any | (value.abs() < bound) & (*value != 0.0))
    }

    /// Whether every entry is a whole number that a type of this `precision` holds exactly.
    pub fn is_exact(&self, precision: f64) -> bool {
        are_exact(&self.values[..self.entries()], precision)
    }

    /// Returns a copy with zeros in the listed `columns`, which are in ascending order.
    pub fn without(&self, columns: &[usize]) -> Self {
        let mut values = Vec::with_capacity(self.entries());
        self.for_each_entry(|_, j, value| {
            values.push(if columns.binary_search(&j).is_ok() { 0.0 } else { value })
        });
        Self {
            values: values.into(),
            offsets: self.offsets.clone(),
            indices: self.indices.clone(),
            ..*self
        }
    }

    /// Returns the same matrix, on borrowed arrays.
    fn borrowed(&self) -> SparseMatrix<'_> {
        let indices = match &self.indices {
            Indices::Narrow(indices) => Indices::Narrow(Cow::Borrowed(indices)),
            Indices::Wide(indices) => Indices::Wide(indices),
        };
        SparseMatrix {
            shape: self.shape,
            by_rows: self.by_rows,
            offsets: Cow::Borrowed(&*self.offsets),
            indices,
            values: Cow::Borrowed(&*self.values),
        }
    }

    pub fn transposed(&self) -> SparseMatrix<'_> {
        let shape = (self.columns(), self.rows());
        SparseMatrix { shape, by_rows: !self.by_rows, ..self.borrowed() }
    }

    /// Subtracts its first entry from each column that is nearly constant, such as one of times,
    /// and lists those columns with what was subtracted. The subtraction is exact. A column that
    /// varies by no more than the share `noise` becomes zero.
    pub fn centre(&mut self, noise: f64) -> Vec<(usize, f64)> {
        let mut seen = vec![ColumnVariation::default(); self.columns()];
        self.for_each_entry(|i, j, value| {
            let ColumnVariation { rows, first, deviation } = seen[j];
            let first = if i == 0 { value } else { first };
            seen[j] = ColumnVariation {
                rows: if rows == i { i + 1 } else { usize::MAX },
                first,
                deviation: deviation.max((value - first).abs()),
            };
        });
        let is_nearly_constant =
            |j: usize| seen[j].rows == self.rows() && seen[j].deviation < seen[j].first.abs() / 4.0;
        let centred = (0..self.columns()).filter(|&j| is_nearly_constant(j));
        let origins = Vec::from_iter(centred.map(|j| (j, seen[j].first)));
        if !origins.is_empty() {
            let mut values = Vec::with_capacity(self.entries());
            self.for_each_entry(|_, j, value| {
                let ColumnVariation { first, deviation, .. } = seen[j];
                values.push(if !is_nearly_constant(j) {
                    value
                } else if deviation <= noise * first.abs() {
                    0.0
                } else {
                    value - first
                });
            });
            self.values = values.into();
        }
        origins
    }

    /// Returns the same matrix compressed by rows or by columns, as asked. That is a copy only if
    /// it is held the other way.
    pub fn arranged(&self, by_rows: bool) -> Result<SparseMatrix<'_>> {
        if by_rows == self.by_rows {
            return Ok(self.borrowed());
        }
        let (lines, length) = self.lines();
        // This is a counting sort. `offsets[index + 1]` is first the start of a new line, and has moved to
        // that line's end once its entries are placed.
        let mut offsets = zeroed::<usize>(length + 2, 1)?;
        self.for_each_in_run(0..self.entries(), |index, _| offsets[index + 2] += 1);
        (2..offsets.len()).for_each(|i| offsets[i] += offsets[i - 1]);
        let mut indices = zeroed(self.entries(), 1)?;
        let mut values = zeroed(self.entries(), 1)?;
        for line in 0..lines {
            self.for_each_in_line(line, |index, value| {
                let next = &mut offsets[index + 1];
                indices[*next] = line as i32;
                values[*next] = value;
                *next += 1;
            });
        }
        offsets.pop();
        let indices = Indices::Narrow(indices.into());
        Ok(SparseMatrix {
            shape: self.shape,
            by_rows,
            offsets: offsets.into(),
            indices,
            values: values.into(),
        })
    }
}

/// Only a matrix that is compressed by rows can be read as rows.
impl Rows<f64> for SparseMatrix<'_> {
    fn shape(&self) -> (usize, usize) {
        self.shape
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        assert!(self.by_rows);
        out.fill(0.0);
        (0..out.nrows())
            .for_each(|i| self.for_each_in_line(start + i, |j, value| out[(i, j)] += value));
        Ok(())
    }
}
