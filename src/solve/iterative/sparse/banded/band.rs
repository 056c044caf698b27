//! A symmetric band matrix in double-double, and its factorisation `L D Lᵀ`.

use std::ops::Range;

use super::number::{BandNumber, PivotNumber};
use super::side::Side;
use crate::double::Double;
use crate::error::Result;
use crate::interrupt;
use crate::kernel::vectorized;
use crate::matrix::filled;
use crate::solve::iterative::sparse::block::Block;

/// The products between checks for Ctrl-C, which take about a millisecond.
const POLL_PRODUCTS: usize = 1 << 18;

/// Calls `step` with each index below `count`, where it is compiled for the processor at hand. A
/// step takes about this many `products`, which sets how often Ctrl-C is checked for.
#[inline(always)]
pub fn for_each_step(count: usize, products: usize, mut step: impl FnMut(usize)) -> Result<()> {
    let run = POLL_PRODUCTS.div_ceil(products.max(1));
    for start in (0..count).step_by(run) {
        vectorized(
            #[inline(always)]
            || {
                for index in start..count.min(start + run) {
                    step(index);
                }
            },
        );
        interrupt::poll()?;
    }
    Ok(())
}

/// Eliminates the first of `rows`, each of which has `width` entries from its diagonal onwards.
/// That row becomes the reciprocal of its pivot, followed by its column of `L`. Returns the pivot.
/// A pivot that is not positive leaves a row of zeros.
#[inline(always)]
pub fn eliminate<N: PivotNumber>(rows: &mut [N], width: usize) -> N {
    let (first, later) = rows.split_at_mut(width);
    for entry in first.iter_mut() {
        *entry = entry.renormalized();
    }
    let pivot = first[0];
    first[0] = pivot.reciprocal();
    for distance in 1..width {
        let multiplier = first[distance].times(first[0]);
        let row = &mut later[(distance - 1) * width..][..width - distance];
        for (entry, &above) in row.iter_mut().zip(&first[distance..]) {
            *entry = entry.minus_product(multiplier, above);
        }
        first[distance] = multiplier;
    }
    pivot
}

/// Takes one step of the substitution with `L`, whose column has these `multipliers` below the
/// diagonal. The first entry of `right` is final, and is returned.
#[inline(always)]
pub fn substitute_forward<N: BandNumber>(
    multipliers: impl Iterator<Item = N>,
    right: &mut [N],
) -> N {
    let known = right[0].renormalized();
    for (entry, multiplier) in right[1..].iter_mut().zip(multipliers) {
        *entry = entry.minus_product(multiplier, known);
    }
    known
}

/// The upper half of a symmetric band matrix, by rows. A row that has been [factored](Self::factor) has
/// the reciprocal of its pivot, and then its column of `L` below the diagonal.
pub struct BandMatrix {
    pub unknowns: usize,
    /// The number of entries in a row, from the diagonal onwards.
    pub width: usize,
    /// The rows, and then `width` rows of zeros, so that the last rows need no special case.
    entries: Vec<Double>,
}

impl BandMatrix {
    pub fn zeros(unknowns: usize, width: usize) -> Result<Self> {
        Ok(Self { unknowns, width, entries: filled(unknowns + width, width, Double::ZERO)? })
    }

    /// Returns a row, which may be one of the rows of zeros at the end.
    #[inline(always)]
    pub fn row(&self, index: usize) -> &[Double] {
        &self.entries[index * self.width..][..self.width]
    }

    pub fn diagonal(&self) -> impl ExactSizeIterator<Item = f64> {
        (0..self.unknowns).map(|j| self.entries[j * self.width].hi)
    }

    /// Adds `value` to the entry of a `row` that is at this `distance` from the diagonal.
    pub fn add_to_entry(&mut self, row: usize, distance: usize, value: Double) {
        let entry = &mut self.entries[row * self.width + distance];
        *entry = entry.renormalized() + value;
    }

    /// Returns the entry of a `row` that is at this `distance` from the diagonal, and leaves zero there.
    pub fn take_entry(&mut self, row: usize, distance: usize) -> Double {
        std::mem::replace(&mut self.entries[row * self.width + distance], Double::ZERO)
            .renormalized()
    }

    /// Adds the weighted outer products of some `rows` of a block, in a `side`'s order of the unknowns.
    pub fn add_rows(&mut self, block: &Block<'_>, side: &Side, rows: &[u32]) -> Result<()> {
        let Self { width, ref mut entries, .. } = *self;
        let entries = &mut entries[..];
        let length = block.matrix.entries() / block.matrix.rows().max(1) + 1;
        for_each_step(
            rows.len(),
            length * length,
            #[inline(always)]
            |step| {
                let row = rows[step] as usize;
                let weight = Double::from(block.weight(row));
                block.matrix.for_each_pair_in_line(
                    row,
                    #[inline(always)]
                    |value| weight.loose_product(value.into()),
                    #[inline(always)]
                    |first, second, weighted, value| {
                        let place = side.place_of(first).min(side.place_of(second));
                        let entry = &mut entries[place * width + (second - first)];
                        *entry = entry.plus_product(weighted, value.into()).renormalized();
                    },
                );
            },
        )
    }

    /// Eliminates the next `rows` in place, and returns how many of their pivots are positive.
    pub fn factor(&mut self, rows: Range<usize>) -> Result<usize> {
        let width = self.width;
        let entries = &mut self.entries[rows.start * width..];
        let mut positive_pivots = 0;
        for_each_step(
            rows.len(),
            width * width,
            #[inline(always)]
            |j| {
                if eliminate(&mut entries[j * width..], width).hi > 0.0 {
                    positive_pivots += 1;
                }
            },
        )?;
        Ok(positive_pivots)
    }

    /// Takes the steps of these factored `rows` in the substitution with `L D`. The vector `x` has an
    /// entry for each of the rows of zeros too.
    pub fn solve_forward<N: BandNumber>(&self, rows: Range<usize>, x: &mut [N]) -> Result<()> {
        for_each_step(
            rows.len(),
            self.width,
            #[inline(always)]
            |step| {
                let j = rows.start + step;
                let row = self.row(j);
                let multipliers = row[1..].iter().map(
                    #[inline(always)]
                    |&entry| N::constant(entry),
                );
                x[j] = substitute_forward(multipliers, &mut x[j..]).times(N::constant(row[0]));
            },
        )
    }

    /// Takes the steps of these factored `rows` in the substitution with `Lᵀ`, from the last to the first.
    pub fn solve_backward<N: BandNumber>(&self, rows: Range<usize>, x: &mut [N]) -> Result<()> {
        let width = self.width;
        for_each_step(
            rows.len(),
            width,
            #[inline(always)]
            |step| {
                let j = rows.end - 1 - step;
                let row = self.row(j);
                let x = &mut x[j..j + width];
                let mut sum = x[0];
                // The nearest unknown was found last, so the sum waits for it last.
                for distance in (1..width).rev() {
                    sum = sum.minus_product(N::constant(row[distance]), x[distance]);
                }
                x[0] = sum.renormalized();
            },
        )
    }
}
