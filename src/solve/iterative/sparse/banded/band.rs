//! A symmetric band matrix in double-double, and its factorisation `L D Lᵀ`.

use super::number::{BandNumber, PivotNumber};
use crate::double::Double;
use crate::error::Result;
use crate::kernel::vectorized;
use crate::matrix::filled;
use crate::solve::iterative::sparse::block::Block;
use crate::{interrupt, parallel};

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

/// The upper half of a symmetric band matrix, by rows.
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

    pub fn diagonal(&self) -> impl Iterator<Item = f64> {
        self.entries.iter().step_by(self.width).take(self.unknowns).map(|entry| entry.hi)
    }

    /// Forms `Aᵀ W A` summed over the `blocks`, which are compressed by rows.
    pub fn normal_matrix(blocks: &[Block<'_>], width: usize) -> Result<Self> {
        let unknowns = blocks[0].matrix.columns();
        let rows: usize = blocks.iter().map(|block| block.matrix.rows()).sum();
        let entries: usize = blocks.iter().map(|block| block.matrix.entries()).sum();
        let products = entries.saturating_mul(entries / rows.max(1) + 1);
        // Each part has a band of its own to clear and to merge, which its products must outweigh.
        let parts = (products / (64 * unknowns * width)).clamp(1, 16).next_power_of_two();
        let leaf = |part: usize| {
            let mut band = Self::zeros(unknowns, width)?;
            blocks.iter().try_for_each(|block| band.add_rows(block, part, parts))?;
            Ok(band)
        };
        parallel::reduce(parts, 32.0 * products as f64, leaf, |mut sum, other| {
            sum.add_multiple(1.0, &other).map(|()| sum)
        })
    }

    /// Adds the weighted outer product of each row in one of the `parts` of a block.
    fn add_rows(&mut self, block: &Block<'_>, part: usize, parts: usize) -> Result<()> {
        let Self { width, ref mut entries, .. } = *self;
        let entries = &mut entries[..];
        let rows = block.matrix.part(part, parts);
        let length = block.matrix.entries() / block.matrix.rows().max(1) + 1;
        for_each_step(
            rows.len(),
            length * length,
            #[inline(always)]
            |step| {
                let row = rows.start + step;
                let weight = Double::from(block.weight(row));
                block.matrix.for_each_pair_in_line(
                    row,
                    #[inline(always)]
                    |value| weight.loose_product(value.into()),
                    #[inline(always)]
                    |first, second, weighted, value| {
                        let entry = &mut entries[first * width + (second - first)];
                        *entry = entry.plus_product(weighted, value.into()).renormalized();
                    },
                );
            },
        )
    }

    /// Adds `factor` times another band of the same shape.
    pub fn add_multiple(&mut self, factor: f64, other: &Self) -> Result<()> {
        let entries = &mut self.entries[..];
        for_each_step(
            entries.len(),
            1,
            #[inline(always)]
            |i| {
                entries[i] = entries[i].plus_product(factor.into(), other.entries[i]).renormalized()
            },
        )
    }

    /// Adds a ridge, which has a weight for each unknown or is empty.
    pub fn add_to_diagonal(&mut self, ridge: &[f64]) {
        for (entry, &l2) in self.entries.iter_mut().step_by(self.width).zip(ridge) {
            *entry = *entry + l2.into();
        }
    }

    /// Factors the matrix in place.
    pub fn factor(mut self) -> Result<BandFactor> {
        let width = self.width;
        let entries = &mut self.entries[..];
        let mut positive_pivots = 0;
        for_each_step(
            self.unknowns,
            width * width,
            #[inline(always)]
            |j| {
                if eliminate(&mut entries[j * width..], width).hi > 0.0 {
                    positive_pivots += 1;
                }
            },
        )?;
        Ok(BandFactor { rows: self, positive_pivots })
    }
}

/// The factorisation `L D Lᵀ` of a [`BandMatrix`].
pub struct BandFactor {
    /// Each row has the reciprocal of its pivot, and then its column of `L` below the diagonal.
    rows: BandMatrix,
    pub positive_pivots: usize,
}

impl BandFactor {
    /// Returns a vector of zeros that is long enough for [`Self::solve`].
    pub fn zero_vector<N: BandNumber>(&self) -> Result<Vec<N>> {
        filled(self.rows.unknowns + self.rows.width, 1, N::ZERO)
    }

    /// Overwrites `x`, which is the right-hand side, with the solution. An unknown with no positive
    /// pivot gets zero.
    pub fn solve<N: BandNumber>(&self, x: &mut [N]) -> Result<()> {
        let BandMatrix { unknowns, width, .. } = self.rows;
        for_each_step(
            unknowns,
            width,
            #[inline(always)]
            |j| {
                let row = self.rows.row(j);
                let multipliers = row[1..].iter().map(
                    #[inline(always)]
                    |&entry| N::constant(entry),
                );
                x[j] = substitute_forward(multipliers, &mut x[j..]).times(N::constant(row[0]));
            },
        )?;
        for_each_step(
            unknowns,
            width,
            #[inline(always)]
            |step| {
                let j = unknowns - 1 - step;
                let row = self.rows.row(j);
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
