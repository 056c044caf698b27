//! The one pass over the rows: the weighted products of all their values, by cell, in double-double.

use crate::design::{Block, Compact, Rows, Split, Weights};
use crate::double::Double;
use crate::error::Result;
use crate::factor::triangle::SAFE_SQUARES;
use crate::interrupt;
use crate::kernel::{CellSums, Doubled, Tile, inner_doubled, squared_norm, vectorized};
use crate::matrix::{Columns, ColumnsMut, View, ViewMut, split_columns};

/// The *shared* columns, which every row has, are the right-hand sides and then the dense ones.
pub struct Sums {
    pub targets: usize,
    /// For each dense column, its products with the shared ones up to itself.
    pub dense: Vec<Vec<Double>>,
    /// Of each right-hand side.
    pub squares: Vec<Double>,
    /// For each sparse term: its values with the shared columns, and then with themselves.
    pub own: Vec<CellSums>,
    /// For each sparse term and each before it: the earlier one's values with the later one's, by
    /// pair of cells, of which the earlier changes fastest.
    pub pairs: Vec<Vec<CellSums>>,
    /// Some entry is too small for its square, though not zero.
    pub has_tiny: bool,
}

impl Sums {
    pub fn of(a: &Compact<'_>, b: &dyn Rows<f64>, weights: Option<Weights<'_>>) -> Result<Self> {
        /// One product, in floating-point operations.
        const COST: f64 = 16.0;
        let ((m, width), k) = (a.shape(), b.shape().1);
        // A leaf must repay clearing its tables and merging them.
        let places: usize = a.blocks.iter().map(|block| block.coding.places()).sum();
        let split = Split::with_leaves_of::<f64>(
            m,
            (1 << 14).max(places * (places / 4 + width + k) / 4),
            2 * (width + k),
        );
        let leaf = |rows| {
            let (mut sums, mut w) = (Self::empty(a, k)?, vec![1.0; split.tile_rows]);
            let mut tile = Tile::new(split.tile_rows, 2 * (k + width))?;
            let mut weighted = Tile::new(split.tile_rows, weights.map_or(0, |_| 2 * (k + width)))?;
            for (start, height) in split.tiles(rows) {
                let (mut hi, mut lo) = split_columns(tile.top_mut(height), k + width);
                (k..k + a.values()).for_each(|j| lo.col_mut(j).fill(0.0));
                b.fill(start, hi.columns_mut(0, k))?;
                a.fill_extended(start, hi.columns_range_mut(k..), lo.columns_range_mut(k..))?;
                let (rows, count) = ([hi.all(), lo.all()], k + a.values());
                let Some(weights) = weights else {
                    sums.add(a, rows, rows, None);
                    interrupt::poll()?;
                    continue;
                };
                weights.fill(start, &mut w[..height])?;
                let (mut left_hi, mut left_lo) = split_columns(weighted.top_mut(height), k + width);
                weigh([left_hi.columns_mut(0, count), left_lo.columns_mut(0, count)], rows, &w);
                sums.add(a, [left_hi.all(), left_lo.all()], rows, Some(&w));
                interrupt::poll()?;
            }
            Ok(sums)
        };
        let work = split.reading_work() + COST * m as f64 * (width * (width + k)) as f64;
        split.reduce(work, leaf, |first, second| Ok(first.merged(&second)))
    }

    fn empty(a: &Compact<'_>, targets: usize) -> Result<Self> {
        let own = |Block { coding, .. }: &Block<'_>| {
            CellSums::new(coding.cells, coding.width, targets + a.dense.len() + coding.width)
        };
        let pairs = |(index, Block { coding: later, .. }): (usize, &Block<'_>)| {
            let earlier = a.blocks[..index].iter().map(|block| block.coding);
            earlier
                .map(|each| CellSums::new(each.cells * later.cells, each.width, later.width))
                .collect()
        };
        Ok(Self {
            targets,
            dense: (0..a.dense.len()).map(|i| vec![Double::ZERO; targets + i + 1]).collect(),
            squares: vec![Double::ZERO; targets],
            own: a.blocks.iter().map(own).collect::<Result<_>>()?,
            pairs: a.blocks.iter().enumerate().map(pairs).collect::<Result<_>>()?,
            has_tiny: false,
        })
    }

    /// Takes in a tile of `[B | A]`. `left` is those `rows` times their `weights`.
    fn add(
        &mut self,
        a: &Compact<'_>,
        left: [View<'_, f64>; 2],
        rows: [View<'_, f64>; 2],
        weights: Option<&[f64]>,
    ) {
        let (k, shared, count) =
            (self.targets, self.targets + a.dense.len(), self.targets + a.values());
        let [weighted, plain] = [&left, &rows].map(|[hi, lo]| {
            Vec::<Doubled<'_>>::from_iter((0..count).map(|j| [hi.col(j), lo.col(j)]))
        });
        self.has_tiny |= plain.iter().any(|column| has_tiny(column[0]));
        let norm = |j: usize| match weights {
            Some(_) => left[0].column(j).dot(&rows[0].column(j)).sqrt(),
            None => squared_norm(plain[j][0]).sqrt(),
        };
        let (norms, mut found) =
            (Vec::from_iter((0..shared).map(norm)), vec![Double::ZERO; shared]);
        let squares = self.squares.iter_mut().map(std::slice::from_mut);
        for (j, sums) in squares.chain(self.dense.iter_mut().map(Vec::as_mut_slice)).enumerate() {
            let (count, first) = (sums.len(), j + 1 - sums.len());
            let others = [0, 1].map(|part| rows[part].columns(first, count));
            inner_doubled(&mut found[..count], weighted[j], others, |i| {
                norms[j] * norms[first + i]
            });
            sums.iter_mut().zip(&found).for_each(|(sum, &more)| *sum = *sum + more);
        }

        let cells_of = |block: &Block<'_>| {
            Vec::from_iter(rows[0].col(k + block.cell).iter().map(|&cell| cell as u32))
        };
        let cells = Vec::from_iter(a.blocks.iter().map(cells_of));
        let values = |block: &Block<'_>| k + block.values.start..k + block.values.end;
        for (index, block) in a.blocks.iter().enumerate() {
            let own = &plain[values(block)];
            self.own[index].add(
                &cells[index],
                &weighted[values(block)],
                &[&plain[..shared], own].concat(),
            );
            for ((sums, earlier), theirs) in self.pairs[index].iter_mut().zip(&a.blocks).zip(&cells)
            {
                let stride = earlier.coding.cells as u32;
                let both =
                    Vec::from_iter(theirs.iter().zip(&cells[index]).map(|(a, b)| a + stride * b));
                sums.add(&both, &weighted[values(earlier)], own);
            }
        }
    }

    fn merged(mut self, other: &Self) -> Self {
        let ours = self.dense.iter_mut().flatten().chain(&mut self.squares);
        ours.zip(other.dense.iter().flatten().chain(&other.squares))
            .for_each(|(a, &b)| *a = *a + b);
        let ours = self.own.iter_mut().chain(self.pairs.iter_mut().flatten());
        ours.zip(other.own.iter().chain(other.pairs.iter().flatten()))
            .for_each(|(a, b)| a.merge(b));
        self.has_tiny |= other.has_tiny;
        self
    }
}

fn weigh([mut hi, mut lo]: [ViewMut<'_, f64>; 2], rows: [View<'_, f64>; 2], weights: &[f64]) {
    vectorized(
        #[inline(always)]
        || {
            for j in 0..hi.ncols() {
                let (out, given) = (
                    hi.col_mut(j).iter_mut().zip(lo.col_mut(j)),
                    rows[0].col(j).iter().zip(rows[1].col(j)),
                );
                for ((out, (&hi, &lo)), &weight) in out.zip(given).zip(weights) {
                    Double { hi: *out.0, lo: *out.1 } = Double { hi, lo }.times(weight);
                }
            }
        },
    );
}

fn has_tiny(column: &[f64]) -> bool {
    let least = SAFE_SQUARES.start.sqrt();
    vectorized(
        #[inline(always)]
        || column.iter().fold(false, |any, &entry| any | ((entry != 0.0) & (entry.abs() < least))),
    )
}
