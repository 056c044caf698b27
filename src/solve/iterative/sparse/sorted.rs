//! A copy of the scaled and weighted rows that is laid out for many products with the normal matrix.
//!
//! In compressed rows the processor mispredicts the end of every short row. Here the rows are sorted
//! by length, which leaves `Aᵀ A` as it is. Each row `a` is read once, to add `(a y) aᵀ` to the
//! product, so no vector as long as the rows is stored.

use super::block::Block;
use super::pair::{LanePair, PairSum};
use crate::error::Result;
use crate::kernel::{Ahead, vectorized};
use crate::matrix::{filled, zeroed};
use crate::parallel;

/// Consecutive rows of one length.
struct EqualRows {
    length: usize,
    count: usize,
}

/// The rows that one thread multiplies by.
#[derive(Default)]
struct SortedPart {
    runs: Vec<EqualRows>,
    columns: Vec<u32>,
    values: Vec<f64>,
}

pub struct SortedRows {
    parts: Vec<SortedPart>,
    /// The number of unknowns, which every column of every part is below.
    unknowns: usize,
    entries: usize,
}

impl SortedRows {
    /// Copies the rows of all the `blocks` in this many `parts`. Each entry is multiplied by the scale
    /// of its column and by the root of its row's weight.
    pub fn new(blocks: &[Block<'_>], scales: &[f64], parts: usize) -> Result<Self> {
        let blocks = Block::all_by_rows(blocks)?;
        let entries = blocks.iter().map(|block| block.matrix.entries()).sum();
        let mut sorted = Vec::from_iter((0..parts).map(|_| SortedPart::default()));
        parallel::for_each(
            sorted.iter_mut().enumerate(),
            128.0 * entries as f64,
            |(index, part)| SortedPart::new(&blocks, scales, index, parts).map(|made| *part = made),
        )?;
        Ok(Self { parts: sorted, unknowns: scales.len(), entries })
    }

    /// Overwrites `image` with `Aᵀ A y`, and returns `‖A y‖²`. `scratch` keeps the sums of the parts
    /// from one call to the next.
    pub fn multiply(
        &self,
        y: &[LanePair],
        image: &mut [LanePair],
        scratch: &mut Vec<Vec<LanePair>>,
    ) -> Result<LanePair> {
        assert!(y.len() == self.unknowns && image.len() == self.unknowns);
        while scratch.len() + 1 < self.parts.len() {
            scratch.push(filled(self.unknowns, 1, LanePair::ZERO)?);
        }
        let mut outputs = vec![&mut *image];
        outputs.extend(scratch.iter_mut().map(|sums| &mut sums[..self.unknowns]));
        let mut squares = vec![LanePair::ZERO; self.parts.len()];
        let tasks = self.parts.iter().zip(outputs).zip(&mut squares);
        parallel::for_each(tasks, 64.0 * self.entries as f64, |((part, sums), square)| {
            sums.fill(LanePair::ZERO);
            *square = vectorized(
                #[inline(always)]
                // SAFETY: both vectors have an entry for each unknown.
                || unsafe { part.add_products(y, sums) },
            );
            Ok(())
        })?;
        for sums in scratch {
            vectorized(
                #[inline(always)]
                || {
                    for (total, &sum) in image.iter_mut().zip(sums.iter()) {
                        *total = total.plus(1.0, sum);
                    }
                },
            );
        }
        Ok(squares.into_iter().fold(LanePair::ZERO, |total, square| total.plus(1.0, square)))
    }
}

impl SortedPart {
    /// Copies part `index` of each block, by a counting sort on the lengths of the rows.
    fn new(blocks: &[Block<'_>], scales: &[f64], index: usize, parts: usize) -> Result<Self> {
        let length_of = |block: &Block<'_>, row: usize| {
            block.matrix.line_length(row) + usize::from(block.has_ones)
        };
        let lengths = blocks.iter().flat_map(|block| {
            block.matrix.part(index, parts).map(move |row| length_of(block, row))
        });
        let mut counts = zeroed::<usize>(lengths.clone().max().unwrap_or(0) + 1, 1)?;
        lengths.for_each(|length| counts[length] += 1);
        // The position of the next row of each length.
        let mut positions = zeroed::<usize>(counts.len(), 1)?;
        let mut runs = Vec::new();
        let mut entries = 0;
        for (length, &count) in counts.iter().enumerate() {
            positions[length] = entries;
            entries += length * count;
            if length > 0 && count > 0 {
                runs.push(EqualRows { length, count });
            }
        }

        let mut columns = zeroed(entries, 1)?;
        let mut values = zeroed(entries, 1)?;
        for block in blocks {
            for row in block.matrix.part(index, parts) {
                let length = length_of(block, row);
                let mut position = positions[length];
                positions[length] += length;
                let root = block.weight(row).sqrt();
                let mut append = |column: usize, value: f64| {
                    // Reading the column's scale also checks that it is one of the unknowns.
                    values[position] = value * scales[column] * root;
                    columns[position] = column as u32;
                    position += 1;
                };
                block.matrix.for_each_in_line(row, &mut append);
                if block.has_ones {
                    append(block.matrix.columns(), 1.0);
                }
            }
        }
        Ok(Self { runs, columns, values })
    }

    /// Adds `Aᵀ A y` to `sums` for the rows of this part, and returns `‖A y‖²`.
    ///
    /// # Safety
    /// `y` and `sums` must have an entry for each unknown.
    #[inline(always)]
    unsafe fn add_products(&self, y: &[LanePair], sums: &mut [LanePair]) -> LanePair {
        let mut square = LanePair::ZERO;
        let mut start = 0;
        for &EqualRows { length, count } in &self.runs {
            let end = start + length * count;
            let rows = (&self.columns[start..end], &self.values[start..end]);
            start = end;
            // SAFETY: the caller vouches for the vectors. A constant length unrolls the loops.
            let of_run = unsafe {
                match length {
                    1 => add_products_of_run(1, rows, y, sums),
                    2 => add_products_of_run(2, rows, y, sums),
                    3 => add_products_of_run(3, rows, y, sums),
                    4 => add_products_of_run(4, rows, y, sums),
                    5 => add_products_of_run(5, rows, y, sums),
                    6 => add_products_of_run(6, rows, y, sums),
                    7 => add_products_of_run(7, rows, y, sums),
                    _ => add_products_of_run(length, rows, y, sums),
                }
            };
            square = square.plus(1.0, of_run);
        }
        square
    }
}

/// Does the work of [`SortedPart::add_products`] for rows of one `length`.
///
/// # Safety
/// Each of the `columns` must be an index of `y` and of `sums`.
#[inline(always)]
unsafe fn add_products_of_run(
    length: usize,
    (columns, values): (&[u32], &[f64]),
    y: &[LanePair],
    sums: &mut [LanePair],
) -> LanePair {
    /// The partial sums of a row, which are kept apart so that no addition waits for the one before.
    const ROW_SUMS: usize = 4;
    /// How many entries ahead a matrix that is too large for the cache is fetched.
    const SORTED_PREFETCH: usize = 256;
    let mut square = LanePair::ZERO;
    for (columns, values) in columns.chunks_exact(length).zip(values.chunks_exact(length)) {
        let (whole_columns, last_columns) = columns.as_chunks::<ROW_SUMS>();
        let (whole_values, last_values) = values.as_chunks::<ROW_SUMS>();
        // Adding to minus zero changes nothing, so the compiler leaves that addition out.
        let mut partial = [[-0.0; 2]; ROW_SUMS];
        // SAFETY: the caller vouches for the columns.
        unsafe {
            for (columns, values) in whole_columns.iter().zip(whole_values) {
                Ahead(columns.as_ptr().wrapping_add(SORTED_PREFETCH).cast()).fetch(0);
                Ahead(values.as_ptr()).fetch(SORTED_PREFETCH);
                for k in 0..ROW_SUMS {
                    partial[k] = partial[k].plus(values[k], *y.get_unchecked(columns[k] as usize));
                }
            }
            let mut product =
                partial[0].plus(1.0, partial[1]).plus(1.0, partial[2].plus(1.0, partial[3]));
            for (&column, &value) in last_columns.iter().zip(last_values) {
                product = product.plus(value, *y.get_unchecked(column as usize));
            }
            square = square.plus(1.0, [product[0] * product[0], product[1] * product[1]]);
            for (&column, &value) in columns.iter().zip(values) {
                let sum = sums.get_unchecked_mut(column as usize);
                *sum = sum.plus(value, product);
            }
        }
    }
    square
}
