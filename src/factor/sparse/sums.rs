//! The single pass over sparse rows. It sums the weighted products of all their values, cell by
//! cell, in double-double.

use crate::design::{Compact, Rows, SparseTerm, Split, Weights};
use crate::double::Double;
use crate::error::Result;
use crate::factor::triangle::SAFE_SQUARES;
use crate::interrupt;
use crate::kernel::{CellSums, DoubleColumn, Tile, inner_doubled, squared_norm, vectorized};
use crate::matrix::{Columns, ColumnsMut, View, ViewMut, split_columns};

/// The weighted sums of products from which the Gram matrix is assembled. The *shared* columns,
/// which every row has, are the right-hand sides and then the dense columns of the design.
pub struct CellProducts {
    /// The number of right-hand sides.
    pub targets: usize,
    /// For each dense column, its products with the shared columns up to and including itself.
    pub dense: Vec<Vec<Double>>,
    /// The squared norm of each right-hand side.
    pub squares: Vec<Double>,
    /// For each sparse term, by cell, the products of its values with the shared columns and then
    /// with each other.
    pub by_term: Vec<CellSums>,
    /// For each sparse term and each earlier term, the products of the earlier term's values with
    /// the later term's. They are indexed by pairs of cells, in which the earlier cell changes
    /// fastest.
    pub by_term_pair: Vec<Vec<CellSums>>,
    /// Whether some non-zero entry is so small that its square is below the safe range.
    pub has_tiny: bool,
}

impl CellProducts {
    /// Sums the products over all the weighted rows of `a` and `b`.
    pub fn of(a: &Compact<'_>, b: &dyn Rows<f64>, weights: Option<Weights<'_>>) -> Result<Self> {
        /// One product in double-double costs this many floating-point operations.
        const DOUBLE_PRODUCT_COST: f64 = 16.0;
        let (m, width) = a.shape();
        let (_, k) = b.shape();
        // A leaf must repay clearing its tables and merging them.
        let places: usize = a.blocks.iter().map(|block| block.coding.places()).sum();
        let split = Split::with_leaves_of::<f64>(
            m,
            (1 << 14).max(places * (places / 4 + width + k) / 4),
            2 * (width + k),
        );
        let leaf = |rows| {
            let mut sums = Self::empty(a, k)?;
            let mut tile_weights = vec![1.0; split.tile_rows];
            let mut tile = Tile::new(split.tile_rows, 2 * (k + width))?;
            let weighted_width = if weights.is_some() { 2 * (k + width) } else { 0 };
            let mut weighted = Tile::new(split.tile_rows, weighted_width)?;
            for (start, height) in split.tiles(rows) {
                let (mut hi, mut lo) = split_columns(tile.top_mut(height), k + width);
                (k..k + a.values()).for_each(|j| lo.col_mut(j).fill(0.0));
                b.fill(start, hi.columns_mut(0, k))?;
                a.fill_extended(start, hi.columns_range_mut(k..), lo.columns_range_mut(k..))?;
                let rows = [hi.all(), lo.all()];
                let count = k + a.values();
                let Some(weights) = weights else {
                    sums.add(a, rows, rows, None);
                    interrupt::poll()?;
                    continue;
                };
                weights.fill(start, &mut tile_weights[..height])?;
                let (mut left_hi, mut left_lo) = split_columns(weighted.top_mut(height), k + width);
                apply_weights(
                    [left_hi.columns_mut(0, count), left_lo.columns_mut(0, count)],
                    rows,
                    &tile_weights,
                );
                sums.add(a, [left_hi.all(), left_lo.all()], rows, Some(&tile_weights));
                interrupt::poll()?;
            }
            Ok(sums)
        };
        let work =
            split.reading_work() + DOUBLE_PRODUCT_COST * m as f64 * (width * (width + k)) as f64;
        split.reduce(work, leaf, |first, second| Ok(first.merged(&second)))
    }

    fn empty(a: &Compact<'_>, targets: usize) -> Result<Self> {
        let term_table = |SparseTerm { coding, .. }: &SparseTerm<'_>| {
            CellSums::new(coding.cells, coding.width, targets + a.dense.len() + coding.width)
        };
        let pair_tables = |(index, SparseTerm { coding: later, .. }): (usize, &SparseTerm<'_>)| {
            let earlier = a.blocks[..index].iter().map(|block| block.coding);
            earlier
                .map(|coding| CellSums::new(coding.cells * later.cells, coding.width, later.width))
                .collect()
        };
        Ok(Self {
            targets,
            dense: (0..a.dense.len()).map(|i| vec![Double::ZERO; targets + i + 1]).collect(),
            squares: vec![Double::ZERO; targets],
            by_term: a.blocks.iter().map(term_table).collect::<Result<_>>()?,
            by_term_pair: a.blocks.iter().enumerate().map(pair_tables).collect::<Result<_>>()?,
            has_tiny: false,
        })
    }

    /// Adds the products of a tile of `[B | A]`. `rows` is the tile and `left` is the tile times
    /// its `weights`, each as its high and low parts.
    fn add(
        &mut self,
        a: &Compact<'_>,
        left: [View<'_, f64>; 2],
        rows: [View<'_, f64>; 2],
        weights: Option<&[f64]>,
    ) {
        let k = self.targets;
        let shared = k + a.dense.len();
        let count = k + a.values();
        let [weighted, plain] = [&left, &rows].map(|[hi, lo]| {
            Vec::<DoubleColumn<'_>>::from_iter((0..count).map(|j| [hi.col(j), lo.col(j)]))
        });
        self.has_tiny |= plain.iter().any(|column| has_tiny(column[0]));
        let norm = |j: usize| match weights {
            Some(_) => left[0].column(j).dot(&rows[0].column(j)).sqrt(),
            None => squared_norm(plain[j][0]).sqrt(),
        };
        let norms = Vec::from_iter((0..shared).map(norm));
        let mut tile_sums = vec![Double::ZERO; shared];
        let squares = self.squares.iter_mut().map(std::slice::from_mut);
        for (j, sums) in squares.chain(self.dense.iter_mut().map(Vec::as_mut_slice)).enumerate() {
            let count = sums.len();
            let first = j + 1 - count;
            let others = [0, 1].map(|part| rows[part].columns(first, count));
            inner_doubled(&mut tile_sums[..count], weighted[j], others, |i| {
                norms[j] * norms[first + i]
            });
            sums.iter_mut().zip(&tile_sums).for_each(|(sum, &more)| *sum = *sum + more);
        }

        let cells_of = |block: &SparseTerm<'_>| {
            Vec::from_iter(rows[0].col(k + block.cell).iter().map(|&cell| cell as u32))
        };
        let cells = Vec::from_iter(a.blocks.iter().map(cells_of));
        let values = |block: &SparseTerm<'_>| k + block.values.start..k + block.values.end;
        for (index, block) in a.blocks.iter().enumerate() {
            let term_values = &plain[values(block)];
            self.by_term[index].add(
                &cells[index],
                &weighted[values(block)],
                &[&plain[..shared], term_values].concat(),
            );
            for ((sums, earlier), earlier_cells) in
                self.by_term_pair[index].iter_mut().zip(&a.blocks).zip(&cells)
            {
                let stride = earlier.coding.cells as u32;
                let cell_pairs = Vec::from_iter(
                    earlier_cells.iter().zip(&cells[index]).map(|(a, b)| a + stride * b),
                );
                sums.add(&cell_pairs, &weighted[values(earlier)], term_values);
            }
        }
    }

    /// Returns the sums over the rows of both `self` and `other`.
    fn merged(mut self, other: &Self) -> Self {
        let totals = self.dense.iter_mut().flatten().chain(&mut self.squares);
        totals
            .zip(other.dense.iter().flatten().chain(&other.squares))
            .for_each(|(a, &b)| *a = *a + b);
        let totals = self.by_term.iter_mut().chain(self.by_term_pair.iter_mut().flatten());
        totals
            .zip(other.by_term.iter().chain(other.by_term_pair.iter().flatten()))
            .for_each(|(a, b)| a.merge(b));
        self.has_tiny |= other.has_tiny;
        self
    }
}

/// Writes each of `rows` times its weight, in double-double, to `hi` and `lo`.
fn apply_weights(
    [mut hi, mut lo]: [ViewMut<'_, f64>; 2],
    rows: [View<'_, f64>; 2],
    weights: &[f64],
) {
    vectorized(
        #[inline(always)]
        || {
            for j in 0..hi.ncols() {
                let outputs = hi.col_mut(j).iter_mut().zip(lo.col_mut(j));
                let inputs = rows[0].col(j).iter().zip(rows[1].col(j));
                for (((out_hi, out_lo), (&hi, &lo)), &weight) in outputs.zip(inputs).zip(weights) {
                    Double { hi: *out_hi, lo: *out_lo } = Double { hi, lo }.times(weight);
                }
            }
        },
    );
}

/// Returns whether `column` has a non-zero entry whose square is below the safe range.
fn has_tiny(column: &[f64]) -> bool {
    let least = SAFE_SQUARES.start.sqrt();
    vectorized(
        #[inline(always)]
        || column.iter().fold(false, |any, &entry| any | ((entry != 0.0) & (entry.abs() < least))),
    )
}
