//! The non-zero entries of a matrix, stored row by row so that the rows can be read in any order.

use std::ops::Range;

use crate::design::{Compact, Labels, Rows, RowsByLevel, Split};
use crate::double::Double;
use crate::error::Result;
use crate::interrupt;
use crate::kernel::{Ahead, Tile, vectorized};
use crate::matrix::{Columns, make_room, reserved};
use crate::parallel;

/// The number of rows in a block, which one task builds.
const COMPRESSED_BLOCK_ROWS: usize = 1 << 12;
/// Rows that are read out of order are fetched this many rows ahead.
const SPARSE_LEAD_ROWS: usize = 8;
/// Entries of these magnitudes can be multiplied in pairs, and summed, in double-double.
const SAFE_MAGNITUDES: Range<f64> = 1e-70..1e70;

/// One non-zero entry of a sparse vector.
#[derive(Clone, Copy, Debug)]
pub struct SparseEntry<V = f64> {
    pub column: u32,
    pub value: V,
}

/// Consecutive rows, in compressed form.
#[derive(Debug, Default)]
pub struct RowBlock {
    /// Where each row's entries end.
    ends: Vec<u32>,
    entries: Vec<SparseEntry>,
}

impl RowBlock {
    /// Appends a row, whose columns must ascend. Its zeros are left out.
    #[inline]
    pub fn push(&mut self, row: impl ExactSizeIterator<Item = SparseEntry>) -> Result<()> {
        make_room(&mut self.entries, row.len())?;
        self.entries.extend(row.filter(|entry| entry.value != 0.0));
        self.ends.push(self.entries.len() as u32);
        Ok(())
    }
}

/// A sparse matrix in compressed rows.
#[derive(Debug)]
pub struct SparseRows {
    pub columns: usize,
    blocks: Vec<RowBlock>,
}

impl SparseRows {
    /// Builds a matrix of this shape, a block of rows to each task. `fill` is given the range of a
    /// block's rows, and must push them in order. `work` is the total cost in floating-point operations.
    pub fn new(
        (rows, columns): (usize, usize),
        work: f64,
        fill: impl Fn(Range<usize>, &mut RowBlock) -> Result<()> + Sync,
    ) -> Result<Self> {
        let mut blocks = Vec::new();
        blocks.resize_with(rows.div_ceil(COMPRESSED_BLOCK_ROWS), RowBlock::default);
        parallel::for_each(blocks.iter_mut().enumerate(), work, |(index, block)| {
            let range =
                index * COMPRESSED_BLOCK_ROWS..rows.min((index + 1) * COMPRESSED_BLOCK_ROWS);
            block.ends = reserved(range.len(), 1)?;
            fill(range, block)?;
            block.entries.shrink_to_fit();
            interrupt::poll()
        })?;
        Ok(Self { columns, blocks })
    }

    /// Stores `[D | A | B]`, where `D` has a dummy for every level of `factors`. `centres` has a
    /// number for each compact dense column of `A` and then each column of `B`, which is subtracted
    /// from it.
    pub fn of_design(
        factors: &[&Labels],
        a: &Compact<'_>,
        b: &dyn Rows<f64>,
        centres: &[f64],
    ) -> Result<Self> {
        let (m, width) = a.shape();
        let (_, n) = a.design.shape();
        let (_, k) = b.shape();
        let dummies: usize = factors.iter().map(|factor| factor.count()).sum();
        let split = Split::of::<f64>(m, 1, width + k);
        // Each column that every row has is listed with its place in a tile of `[A | B]`.
        let dense = a.dense.iter().copied().enumerate().chain((width..).zip(n..n + k));
        let dense = Vec::from_iter(dense.zip(centres));
        Self::new((m, dummies + n + k), 4.0 * split.reading_work(), |rows, block| {
            let mut tile = Tile::new(split.tile_rows, width + k)?;
            let mut row = Vec::<SparseEntry>::new();
            for (start, height) in split.tiles(rows) {
                let mut tile = tile.top_mut(height);
                a.fill(start, tile.columns_mut(0, width))?;
                b.fill(start, tile.columns_mut(width, k))?;
                for i in 0..height {
                    row.clear();
                    let mut first = 0;
                    for factor in factors {
                        row.push(SparseEntry { column: first + factor.of[start + i], value: 1.0 });
                        first += factor.count() as u32;
                    }
                    for &((place, j), centre) in &dense {
                        let value = tile.col(place)[i] - centre;
                        row.push(SparseEntry { column: first + j as u32, value });
                    }
                    for term in &a.blocks {
                        let cell = tile.col(term.cell)[i] as usize;
                        for (slot, place) in term.values.clone().enumerate() {
                            let value = tile.col(place)[i];
                            if !value.is_finite() {
                                // NaN must be seen even from a place that belongs to no column.
                                row.push(SparseEntry { column: first, value });
                            }
                            for &(j, weight) in term.coding.of(cell, slot) {
                                let column = first + (term.first + j) as u32;
                                row.push(SparseEntry { column, value: weight * value });
                            }
                        }
                    }
                    collect_like_entries(&mut row);
                    block.push(row.iter().copied())?;
                }
            }
            Ok(())
        })
    }

    /// The entries of a row, in ascending order of their columns.
    #[inline(always)]
    pub fn row(&self, row: usize) -> &[SparseEntry] {
        let RowBlock { ends, entries } = &self.blocks[row / COMPRESSED_BLOCK_ROWS];
        let place = row % COMPRESSED_BLOCK_ROWS;
        let start = if place == 0 { 0 } else { ends[place - 1] };
        &entries[start as usize..ends[place] as usize]
    }

    /// Lists the rows of one level, each with its entry of `multipliers`, or with 1 if that is empty.
    /// The rows of the next levels are fetched into the cache meanwhile.
    #[inline]
    pub fn of_level<'a>(
        &'a self,
        members: &'a RowsByLevel,
        level: usize,
        multipliers: &'a [f64],
    ) -> impl Iterator<Item = (Double, &'a [SparseEntry])> {
        (members.starts[level] as usize..members.starts[level + 1] as usize).map(move |place| {
            if let Some(&row) = members.rows.get(place + 2 * SPARSE_LEAD_ROWS) {
                let row = row as usize;
                let ends = &self.blocks[row / COMPRESSED_BLOCK_ROWS].ends;
                Ahead(ends.as_ptr().wrapping_add(row % COMPRESSED_BLOCK_ROWS).cast()).fetch(0);
                Ahead(multipliers.as_ptr()).fetch(row.min(multipliers.len()));
                let sooner = self.row(members.rows[place + SPARSE_LEAD_ROWS] as usize);
                Ahead(sooner.as_ptr().cast()).fetch(0);
                Ahead(sooner.as_ptr_range().end.wrapping_byte_sub(1).cast()).fetch(0);
            }
            let row = members.rows[place] as usize;
            (multipliers.get(row).copied().unwrap_or(1.0).into(), self.row(row))
        })
    }

    /// The product of a row and the vector `x`.
    #[inline]
    pub fn dot(&self, row: usize, x: &[f64]) -> f64 {
        self.row(row).iter().map(|entry| entry.value * x[entry.column as usize]).sum()
    }

    /// The number of stored entries.
    pub fn size(&self) -> usize {
        self.blocks.iter().map(|block| block.entries.len()).sum()
    }

    /// Whether every entry is finite, and neither so large nor so small that products would be lost.
    pub fn is_in_safe_range(&self) -> bool {
        let mut entries = self.blocks.iter().flat_map(|block| &block.entries);
        entries.all(|entry| SAFE_MAGNITUDES.contains(&entry.value.abs()))
    }
}

/// Sorts entries by their columns, and adds up those that share one.
#[inline]
fn collect_like_entries(entries: &mut Vec<SparseEntry>) {
    entries.sort_by_key(|entry| entry.column);
    entries.dedup_by(|entry, kept| {
        let is_like = entry.column == kept.column;
        if is_like {
            kept.value += entry.value;
        }
        is_like
    });
}

/// A sum of multiples of sparse vectors, in double-double. Its cost depends on their entries, and
/// not on their length.
pub struct SparseSum {
    sums: Vec<Double>,
    is_used: Vec<bool>,
    /// The columns that are in use, in no order.
    used: Vec<u32>,
    /// The entries of the sum that was last taken.
    taken: Vec<SparseEntry<Double>>,
}

impl SparseSum {
    pub fn new(columns: usize) -> Self {
        Self {
            sums: vec![Double::ZERO; columns],
            is_used: vec![false; columns],
            used: Vec::new(),
            taken: Vec::new(),
        }
    }

    /// Adds `factor` times a vector.
    #[inline]
    pub fn add<V: Copy + Into<Double>>(&mut self, factor: Double, vector: &[SparseEntry<V>]) {
        vectorized(
            #[inline(always)]
            || {
                for &SparseEntry { column, value } in vector {
                    let j = column as usize;
                    if !self.is_used[j] {
                        self.is_used[j] = true;
                        self.used.push(column);
                    }
                    self.sums[j] = self.sums[j] + factor.loose_product(value.into());
                }
            },
        );
    }

    /// Returns the entries of the sum in ascending order of their columns, and starts a new sum.
    #[inline]
    pub fn take(&mut self) -> &[SparseEntry<Double>] {
        self.used.sort_unstable();
        self.taken.clear();
        for column in self.used.drain(..) {
            let value = std::mem::replace(&mut self.sums[column as usize], Double::ZERO);
            self.is_used[column as usize] = false;
            self.taken.push(SparseEntry { column, value });
        }
        &self.taken
    }
}
