//! A weighted system `[A | B]`, and how passes over its rows are cut into tasks and tiles.

use std::ops::Range;

use super::{Rows, Weights};
use crate::error::{Error, Result};
use crate::kernel::{Tile, largest_magnitude, scale_columns, scale_rows};
use crate::matrix::{Columns, ColumnsMut, ViewMut, split_columns};
use crate::parallel;
use crate::scalar::Scalar;

/// A tile aims to fill a 32 kB L1 cache.
const TILE_BYTES: usize = 32 << 10;
/// Shorter tiles spend too long summing vector lanes, and taller ones gain nothing.
const TILE_ROWS: Range<usize> = 256..1024;
/// A shorter leaf does not repay its tile and its merge. In a longer one rounding errors pile up,
/// since a leaf is reduced in sequence and only the leaves are combined as a tree.
const LEAF_ROWS: Range<usize> = 4096..32768;
/// Merging two triangles costs as much as absorbing one row for each column.
const LEAF_ROWS_PER_COLUMN: usize = 16;
/// Leaves are made short until there are this many, which balances the load on the threads.
const ENOUGH_LEAVES: usize = 32;
/// Reading an entry from memory takes as long as this many floating-point operations.
const READING_COST: f64 = 24.0;

/// The division of a pass into leaves, one to a task, and of leaves into tiles. It depends on the
/// shape alone.
#[derive(Clone, Copy, Debug)]
pub struct Split {
    pub tile_rows: usize,
    rows: usize,
    leaf_rows: usize,
    width: usize,
}

impl Split {
    /// For tiles of `width` columns, of which the first `unknowns` make up the triangle.
    #[inline]
    pub fn of<T: Scalar>(rows: usize, unknowns: usize, width: usize) -> Self {
        let shortest = LEAF_ROWS.start.max(LEAF_ROWS_PER_COLUMN * unknowns);
        let mut leaf_rows = rows.max(1);
        if rows >= 2 * shortest {
            let for_balance = 1 << (rows / shortest).min(ENOUGH_LEAVES).ilog2();
            let leaves = rows.div_ceil(LEAF_ROWS.end.max(2 * shortest)).max(for_balance);
            leaf_rows = rows.div_ceil(leaves).next_multiple_of(Tile::<T>::LINE);
        }
        let mut tile_rows = rows.max(1);
        if rows > TILE_ROWS.start / T::PARTS {
            let fitting = TILE_BYTES / size_of::<f64>() / width.max(1);
            let lanes = 1 << fitting.clamp(TILE_ROWS.start, TILE_ROWS.end).ilog2();
            tile_rows = rows.min(lanes / T::PARTS);
        }
        Self { tile_rows, rows, leaf_rows, width: width * T::PARTS }
    }

    /// The cost of reading every entry once, in floating-point operations.
    #[inline]
    pub fn reading_work(&self) -> f64 {
        READING_COST * self.rows as f64 * self.width as f64
    }

    /// The first row and the height of each tile of `rows`.
    #[inline]
    pub fn tiles(&self, rows: Range<usize>) -> impl Iterator<Item = (usize, usize)> + use<> {
        let (height, end) = (self.tile_rows, rows.end);
        rows.step_by(height).map(move |start| (start, height.min(end - start)))
    }

    /// Runs `leaf` on the rows of each leaf, and merges the results as a tree.
    #[inline]
    pub fn reduce<R: Send>(
        &self,
        work: f64,
        leaf: impl Fn(Range<usize>) -> Result<R> + Sync,
        merge: impl Fn(R, R) -> Result<R> + Sync,
    ) -> Result<R> {
        let Self { rows, leaf_rows, .. } = *self;
        let range = |index: usize| index * leaf_rows..rows.min((index + 1) * leaf_rows);
        let leaves = if rows <= leaf_rows { 1 } else { rows.div_ceil(leaf_rows) };
        parallel::reduce(leaves, work, |index| leaf(range(index)), merge)
    }
}

/// The rows of `[A | B]`, each multiplied by the square root of its weight.
#[derive(Clone, Copy)]
pub struct System<'a, T> {
    pub a: &'a dyn Rows<T>,
    pub b: &'a dyn Rows<T>,
    pub weights: Option<Weights<'a>>,
}

/// What a pass found out about one column.
#[derive(Clone, Copy, Debug, Default)]
pub struct Magnitude {
    /// The largest absolute value of any real or imaginary part, after weighting.
    pub largest: f64,
    /// The first row that holds NaN or inf.
    pub not_finite: Option<usize>,
}

impl<'a, T: Scalar> System<'a, T> {
    pub fn new(a: &'a dyn Rows<T>, b: &'a dyn Rows<T>, weights: Option<Weights<'a>>) -> Self {
        assert_eq!(a.shape().0, b.shape().0);
        Self { a, b, weights }
    }

    /// Rows, unknowns and right-hand sides.
    #[inline]
    pub fn shape(&self) -> (usize, usize, usize) {
        let (m, n) = self.a.shape();
        (m, n, self.b.shape().1)
    }

    #[inline]
    pub fn split(&self) -> Split {
        let (m, n, k) = self.shape();
        Split::of::<T>(m, n, n + k)
    }

    /// The number of rows whose weight is not zero, and the norm of a column of ones.
    #[inline]
    pub fn observations(&self) -> (usize, f64) {
        let rows = self.a.shape().0;
        self.weights
            .map_or((rows, (rows as f64).sqrt()), |weights| (weights.positive, weights.norm))
    }

    /// The power of two that [`Weights`] takes out of every row.
    #[inline]
    pub fn weight_exponent(&self) -> i32 {
        self.weights.map_or(0, |weights| weights.exponent)
    }

    /// Writes the weighted rows from `start` on, with column `j` multiplied by `factors[j]` if
    /// there are any factors.
    #[inline]
    pub fn fill(&self, start: usize, mut out: ViewMut<'_, T>, factors: &[f64]) -> Result<()> {
        let (a, b) = split_columns(out.all_mut(), self.a.shape().1);
        self.a.fill(start, a)?;
        self.b.fill(start, b)?;
        if let Some(weights) = self.weights {
            let mut roots = vec![0.0; out.nrows()];
            weights.fill_roots(start, &mut roots)?;
            scale_rows(out.all_mut(), &roots);
        }
        if !factors.is_empty() {
            scale_columns(out, |j| factors[j]);
        }
        Ok(())
    }

    /// Measures every column of `[A | B]`. NaN or inf in `A` is an error that names the first.
    pub fn magnitudes(&self) -> Result<Vec<Magnitude>> {
        let ((_, n, k), split) = (self.shape(), self.split());
        let leaf = |rows| {
            let mut found = vec![Magnitude::default(); n + k];
            let mut tile = Tile::<T>::new(split.tile_rows, n + k)?;
            for (start, height) in split.tiles(rows) {
                let mut block = tile.top_mut(height);
                self.fill(start, block.all_mut(), &[])?;
                for (j, found) in found.iter_mut().enumerate() {
                    let size = largest_magnitude(block.col(j));
                    if size.is_finite() {
                        found.largest = found.largest.max(size);
                    } else if found.not_finite.is_none() {
                        found.not_finite =
                            block.col(j).iter().position(|v| !v.is_finite()).map(|i| start + i);
                    }
                }
                refuse_not_finite("the matrix", &found[..n])?;
            }
            Ok(found)
        };
        split.reduce(split.reading_work(), leaf, |mut first, second| {
            for (first, second) in first.iter_mut().zip(second) {
                first.largest = first.largest.max(second.largest);
                first.not_finite = first.not_finite.or(second.not_finite);
            }
            Ok(first)
        })
    }

    /// An error that names the first NaN or inf in `B`, if there is one.
    pub fn check_right_hand_side(&self) -> Result<()> {
        refuse_not_finite("the right-hand side", &self.magnitudes()?[self.shape().1..])
    }
}

fn refuse_not_finite(input: &'static str, columns: &[Magnitude]) -> Result<()> {
    let positions =
        columns.iter().enumerate().filter_map(|(j, column)| Some((column.not_finite?, j)));
    positions.min().map_or(Ok(()), |(row, column)| Err(Error::NotFinite { input, row, column }))
}
