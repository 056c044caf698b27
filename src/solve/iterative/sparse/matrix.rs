//! A sparse matrix in compressed rows or columns, which is read in place.

use std::borrow::Cow;
use std::ops::Range;

use super::pair::Sums;
use crate::design::Rows;
use crate::design::precision::are_exact;
use crate::error::{Error, Result};
use crate::kernel::Ahead;
use crate::matrix::{ViewMut, require_room, zeroed};

#[derive(Clone)]
pub enum Indices<'a> {
    Narrow(Cow<'a, [i32]>),
    Wide(&'a [i64]),
}

impl Indices<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Narrow(own) => own.len(),
            Self::Wide(own) => own.len(),
        }
    }

    /// A negative one is huge.
    fn at(&self, position: usize) -> usize {
        match self {
            Self::Narrow(own) => own[position] as usize,
            Self::Wide(own) => own[position] as usize,
        }
    }
}

#[inline(always)]
fn unrolled<I: Copy + Into<i64>>(indices: &[I], values: &[f64], mut visit: impl FnMut(usize, f64)) {
    let ((indices, last), (values, rest)) = (indices.as_chunks::<4>(), values.as_chunks::<4>());
    for (indices, values) in indices.iter().zip(values) {
        for i in 0..4 {
            visit(indices[i].into() as usize, values[i]);
        }
    }
    for (&index, &value) in last.iter().zip(rest) {
        visit(index.into() as usize, value);
    }
}

/// A *line* is a row if it is `by_rows`, and else a column. Its entries may be in any order, and repeated
/// ones add up.
#[derive(Clone)]
pub struct SparseMatrix<'a> {
    pub shape: (usize, usize),
    pub by_rows: bool,
    offsets: Vec<usize>,
    indices: Indices<'a>,
    values: Cow<'a, [f64]>,
}

impl<'a> SparseMatrix<'a> {
    pub fn new(
        shape: (usize, usize),
        by_rows: bool,
        [offsets, indices]: [Indices<'a>; 2],
        values: &'a [f64],
    ) -> Result<Self> {
        let refuse = |fault| Err(Error::Invalid(format!("the sparse matrix {fault}")));
        if shape.0.max(shape.1) >= i32::MAX as usize {
            return refuse("may have at most 2**31 - 2 rows or columns");
        }
        require_room::<f64>(offsets.len() + shape.0, 2)?;
        let offsets = Vec::from_iter((0..offsets.len()).map(|line| offsets.at(line)));
        let own = Self { shape, by_rows, offsets, indices, values: values.into() };
        let (lines, length) = own.lines();
        if own.offsets.len() != lines + 1
            || own.offsets[0] != 0
            || !own.offsets.is_sorted()
            || own.entries() > own.indices.len().min(values.len())
        {
            return refuse("has an indptr that does not match its shape and its entries");
        }
        let mut is_outside = false;
        own.each_in(0..own.entries(), |index, _| is_outside |= index >= length);
        if is_outside { refuse("has indices outside its shape") } else { Ok(own) }
    }

    /// Their number, and the length of each.
    fn lines(&self) -> (usize, usize) {
        if self.by_rows { self.shape } else { (self.shape.1, self.shape.0) }
    }

    pub fn entries(&self) -> usize {
        self.offsets[self.offsets.len() - 1]
    }

    #[inline(always)]
    fn each_in(&self, run: Range<usize>, visit: impl FnMut(usize, f64)) {
        let values = &self.values[run.clone()];
        match &self.indices {
            Indices::Narrow(indices) => unrolled(&indices[run], values, visit),
            Indices::Wide(indices) => unrolled(&indices[run], values, visit),
        }
    }

    /// For each of some `lines`, takes its product with `x` from `start`, and adds the line to `sums`, times what
    /// `finish` makes of that.
    #[inline(always)]
    pub fn there_and_back<S: Sums>(
        &self,
        lines: Range<usize>,
        vectors: (&[S], &mut [S]),
        start: impl Fn(usize) -> S,
        finish: impl FnMut(usize, S) -> S,
    ) {
        match &self.indices {
            Indices::Narrow(own) => self.sweep(own, lines, vectors, start, finish),
            Indices::Wide(own) => self.sweep(own, lines, vectors, start, finish),
        }
    }

    #[inline(always)]
    fn sweep<I: Copy + Into<i64>, S: Sums>(
        &self,
        indices: &[I],
        lines: Range<usize>,
        (x, sums): (&[S], &mut [S]),
        start: impl Fn(usize) -> S,
        mut finish: impl FnMut(usize, S) -> S,
    ) {
        /// Scattered reads mislead the hardware's own guess at what comes next.
        const AHEAD: usize = 256;
        let (values, offsets) = (&*self.values, &self.offsets[lines.start..=lines.end]);
        for (line, ends) in lines.zip(offsets.windows(2)) {
            let (indices, values) = (&indices[ends[0]..ends[1]], &values[ends[0]..ends[1]]);
            Ahead(indices.as_ptr().wrapping_add(AHEAD).cast()).fetch(0);
            Ahead(values.as_ptr()).fetch(AHEAD);
            Ahead(values.as_ptr()).fetch(AHEAD + 8);
            let mut left = start(line);
            unrolled(
                indices,
                values,
                #[inline(always)]
                |j, value| left = left.plus(-value, x[j]),
            );
            let factor = finish(line, left);
            unrolled(
                indices,
                values,
                #[inline(always)]
                |j, value| sums[j] = sums[j].plus(value, factor),
            );
        }
    }

    /// Calls `visit` with the index and the value of each entry of a line.
    #[inline(always)]
    pub fn each_of(&self, line: usize, visit: impl FnMut(usize, f64)) {
        self.each_in(self.offsets[line]..self.offsets[line + 1], visit);
    }

    /// Calls it with the row, the column and the value of every entry.
    #[inline(always)]
    pub fn each(&self, mut visit: impl FnMut(usize, usize, f64)) {
        for line in 0..self.lines().0 {
            match self.by_rows {
                true => self.each_of(line, |j, value| visit(line, j, value)),
                false => self.each_of(line, |i, value| visit(i, line, value)),
            }
        }
    }

    /// The lines of one of `count` parts with about as many entries each.
    pub fn part(&self, index: usize, count: usize) -> Range<usize> {
        let start = |index: usize| match index == count {
            true => self.lines().0,
            false => self.offsets.partition_point(|&own| own < self.entries() / count * index),
        };
        start(index)..start(index + 1)
    }

    /// The number of pairs of entries that share a row.
    pub fn products(&self) -> f64 {
        let mut counts = vec![0.0_f64; self.shape.0];
        match self.by_rows {
            true => counts
                .iter_mut()
                .zip(self.offsets.windows(2))
                .for_each(|(own, ends)| *own = (ends[1] - ends[0]) as f64),
            false => self.each(|i, _, _| counts[i] += 1.0),
        }
        counts.iter().map(|count| count * count).sum()
    }

    /// Refuses NaN and inf, unless their rows are `ignored`. It then takes a copy, with zeros for them.
    pub fn screen(&mut self, input: &'static str, ignored: impl Fn(usize) -> bool) -> Result<()> {
        if self.values[..self.entries()].iter().fold(true, |all, own| all & own.is_finite()) {
            return Ok(());
        }
        let mut faults = Vec::new();
        self.each(|i, j, value| {
            faults.extend((!value.is_finite() && !ignored(i)).then_some((i, j)))
        });
        if let Some(&(row, column)) = faults.iter().min() {
            return Err(Error::NotFinite { input, row, column });
        }
        self.values.to_mut().iter_mut().filter(|own| !own.is_finite()).for_each(|own| *own = 0.0);
        Ok(())
    }

    /// Whether any entry is smaller than `bound`, but for zeros.
    pub fn has_entries_below(&self, bound: f64) -> bool {
        let values = self.values[..self.entries()].iter();
        values.fold(false, |any, own| any | (own.abs() < bound) & (*own != 0.0))
    }

    /// Whether every entry is a whole number that a type of this `precision` holds exactly.
    pub fn is_exact(&self, precision: f64) -> bool {
        are_exact(&self.values[..self.entries()], precision)
    }

    /// A copy with zeros in some ascending `columns`.
    pub fn without(&self, columns: &[usize]) -> Self {
        let mut values = Vec::with_capacity(self.entries());
        self.each(|_, j, value| {
            values.push(if columns.binary_search(&j).is_ok() { 0.0 } else { value })
        });
        Self {
            values: values.into(),
            offsets: self.offsets.clone(),
            indices: self.indices.clone(),
            ..*self
        }
    }

    pub fn transposed(&self) -> SparseMatrix<'_> {
        let indices = match &self.indices {
            Indices::Narrow(own) => Indices::Narrow(Cow::Borrowed(own)),
            Indices::Wide(own) => Indices::Wide(own),
        };
        let (shape, values) = ((self.shape.1, self.shape.0), Cow::Borrowed(&*self.values));
        SparseMatrix {
            shape,
            by_rows: !self.by_rows,
            offsets: self.offsets.clone(),
            indices,
            values,
        }
    }

    /// Takes its first entry off each column that is nearly constant, such as one of times, and lists those
    /// columns with what they lost. That is exact. What varies by no more than the share `noise` becomes zero.
    pub fn centre(&mut self, noise: f64) -> Vec<(usize, f64)> {
        // For each column: the rows so far, if each has had one entry; the first; and the farthest from that.
        let mut seen = vec![(0, 0.0, 0.0_f64); self.shape.1];
        self.each(|i, j, value| {
            let (rows, first, reach) = seen[j];
            let first = if i == 0 { value } else { first };
            seen[j] = (
                if rows == i { i + 1 } else { usize::MAX },
                first,
                reach.max((value - first).abs()),
            );
        });
        let is_level = |j: usize| seen[j].0 == self.shape.0 && seen[j].2 < seen[j].1.abs() / 4.0;
        let origins =
            Vec::from_iter((0..self.shape.1).filter(|&j| is_level(j)).map(|j| (j, seen[j].1)));
        if !origins.is_empty() {
            let mut values = Vec::with_capacity(self.entries());
            self.each(|_, j, value| {
                let (_, first, reach) = seen[j];
                values.push(match is_level(j) {
                    true if reach <= noise * first.abs() => 0.0,
                    true => value - first,
                    false => value,
                });
            });
            self.values = values.into();
        }
        origins
    }

    /// The same matrix with the lines that are asked for, which is a copy if it has the others.
    pub fn arranged(&self, by_rows: bool) -> Result<Cow<'_, Self>> {
        if by_rows == self.by_rows {
            return Ok(Cow::Borrowed(self));
        }
        let mut offsets = zeroed::<usize>(self.lines().1 + 2, 1)?;
        self.each_in(0..self.entries(), |index, _| offsets[index + 2] += 1);
        (2..offsets.len()).for_each(|i| offsets[i] += offsets[i - 1]);
        let (mut indices, mut values) = (zeroed(self.entries(), 1)?, zeroed(self.entries(), 1)?);
        for line in 0..self.lines().0 {
            self.each_of(line, |index, value| {
                let next = &mut offsets[index + 1];
                (indices[*next], values[*next], *next) = (line as i32, value, *next + 1);
            });
        }
        offsets.pop();
        let (indices, values) = (Indices::Narrow(indices.into()), values.into());
        Ok(Cow::Owned(Self { shape: self.shape, by_rows, offsets, indices, values }))
    }
}

/// It must be by rows.
impl Rows<f64> for SparseMatrix<'_> {
    fn shape(&self) -> (usize, usize) {
        self.shape
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        assert!(self.by_rows);
        out.fill(0.0);
        (0..out.nrows()).for_each(|i| self.each_of(start + i, |j, value| out[(i, j)] += value));
        Ok(())
    }
}
