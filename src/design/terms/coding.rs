//! Terms whose rows are sparse. Each row lies in one *cell*, such as a level or the interval between
//! two knots, and has a few values there. A fixed matrix takes those to the term's columns.

use super::{Domain, Kind};
use crate::double::Double;
use crate::error::{Error, Result};
use crate::matrix::{Columns, ColumnsMut, View, ViewMut, zeros};

/// A column, and the weight that a value has in it.
pub type Entry = (usize, f64);

/// A sparse matrix with a row for each *place*: value `slot` of a cell is at `cell * width + slot`.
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
    /// `of` gives the entries of a cell and a slot.
    pub fn new<I: IntoIterator<Item = Entry>>(
        [cells, width, columns]: [usize; 3],
        of: impl Fn(usize, usize) -> I,
    ) -> Result<Self> {
        let (mut starts, mut entries) = (vec![0], Vec::new());
        for place in 0..cells * width {
            let too_large = |_| Error::OutOfMemory { rows: cells * width, columns };
            entries.try_reserve(columns).map_err(too_large)?;
            entries.extend(of(place / width, place % width).into_iter().filter(|e| e.1 != 0.0));
            starts.push(entries.len());
        }
        Ok(Self { cells, width, columns, starts, entries })
    }

    /// Of dense columns: one cell, whose values they are.
    pub fn identity(columns: usize) -> Result<Self> {
        Self::new([1, columns, columns], |_, slot| [(slot, 1.0)])
    }

    /// Of all products of a column of each. This one's cells, slots and columns change fastest.
    pub fn times(&self, other: &Self) -> Result<Self> {
        let shape =
            [self.cells * other.cells, self.width * other.width, self.columns * other.columns];
        Self::new(shape, |cell, slot| {
            let own = self.of(cell % self.cells, slot % self.width);
            other.of(cell / self.cells, slot / self.width).iter().flat_map(move |&(j, theirs)| {
                own.iter().map(move |&(i, ours)| (i + self.columns * j, ours * theirs))
            })
        })
    }

    #[inline]
    pub fn of(&self, cell: usize, slot: usize) -> &[Entry] {
        let place = cell * self.width + slot;
        &self.entries[self.starts[place]..self.starts[place + 1]]
    }

    pub fn places(&self) -> usize {
        self.cells * self.width
    }

    /// The number of entries that are not zero.
    pub fn size(&self) -> usize {
        self.entries.len()
    }

    /// [`Kind::fill`], for the kind that has this coding.
    pub(super) fn expand(
        &self,
        kind: &dyn Kind,
        x: View<'_, f64>,
        domains: &[Domain],
        mut hi: ViewMut<'_, f64>,
        mut lo: Option<ViewMut<'_, f64>>,
    ) -> Result<()> {
        let (mut cells, mut values) = (vec![0.0; x.nrows()], zeros(x.nrows(), self.width)?);
        let mut lost = values.clone();
        kind.locate(
            x,
            domains,
            &mut cells,
            values.all_mut(),
            lo.is_some().then(|| lost.all_mut()),
        )?;
        (0..self.columns).for_each(|j| hi.col_mut(j).fill(0.0));
        for slot in 0..self.width {
            for (i, (&value, &cell)) in values.col(slot).iter().zip(&cells).enumerate() {
                if !value.is_finite() {
                    hi.fill_row(i, f64::NAN);
                }
                for &(j, weight) in self.of(cell as usize, slot) {
                    let Some(lo) = &mut lo else {
                        hi[(i, j)] += value * weight;
                        continue;
                    };
                    let term = Double { hi: value, lo: lost[(i, slot)] }.times(weight);
                    Double { hi: hi[(i, j)], lo: lo[(i, j)] } =
                        Double { hi: hi[(i, j)], lo: lo[(i, j)] } + term;
                }
            }
        }
        Ok(())
    }
}
