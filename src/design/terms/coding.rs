//! Terms whose rows are sparse. Each row lies in one *cell*, such as a level or the interval
//! between two knots, and has a few values there. A fixed sparse matrix, the *coding*, maps the
//! cell and the values to the term's columns.

use crate::error::{Error, Result};

/// An entry of a coding: a column of the term, and the weight with which a value enters it.
pub type Entry = (usize, f64);

/// A sparse matrix in compressed rows, with a column for each column of the term and a row for each
/// *place*. The place of value number `slot` in a cell is `cell * width + slot`.
#[derive(Debug)]
pub struct Coding {
    pub cells: usize,
    /// The number of values that a row has.
    pub width: usize,
    pub columns: usize,
    starts: Vec<usize>,
    entries: Vec<Entry>,
}

impl Coding {
    /// Builds a coding of the given shape. `of(cell, slot)` gives the entries for that place.
    pub fn new<I: IntoIterator<Item = Entry>>(
        [cells, width, columns]: [usize; 3],
        of: impl Fn(usize, usize) -> I,
    ) -> Result<Self> {
        let mut starts = vec![0];
        let mut entries = Vec::new();
        for place in 0..cells * width {
            let too_large = |_| Error::OutOfMemory { rows: cells * width, columns };
            entries.try_reserve(columns).map_err(too_large)?;
            entries.extend(
                of(place / width, place % width).into_iter().filter(|&(_, weight)| weight != 0.0),
            );
            starts.push(entries.len());
        }
        Ok(Self { cells, width, columns, starts, entries })
    }

    /// The coding of a dense term: there is one cell, whose values are the columns.
    pub fn identity(columns: usize) -> Result<Self> {
        Self::new([1, columns, columns], |_, slot| [(slot, 1.0)])
    }

    /// The Kronecker product, which codes every product of a column of `self` with a column of
    /// `other`. The cells, slots and columns of `self` vary fastest.
    pub fn times(&self, other: &Self) -> Result<Self> {
        let shape =
            [self.cells * other.cells, self.width * other.width, self.columns * other.columns];
        Self::new(shape, |cell, slot| {
            let left_entries = self.of(cell % self.cells, slot % self.width);
            other.of(cell / self.cells, slot / self.width).iter().flat_map(
                move |&(j, right_weight)| {
                    left_entries.iter().map(move |&(i, left_weight)| {
                        (i + self.columns * j, left_weight * right_weight)
                    })
                },
            )
        })
    }

    /// The entries for value number `slot` in `cell`.
    #[inline]
    pub fn of(&self, cell: usize, slot: usize) -> &[Entry] {
        self.of_place(cell * self.width + slot)
    }

    /// The entries for a place, which is one row of the sparse matrix.
    #[inline]
    pub fn of_place(&self, place: usize) -> &[Entry] {
        &self.entries[self.starts[place]..self.starts[place + 1]]
    }

    pub fn places(&self) -> usize {
        self.cells * self.width
    }

    /// The number of entries that are not zero.
    pub fn size(&self) -> usize {
        self.entries.len()
    }
}
