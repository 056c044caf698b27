//! The level of each row in a factor that makes no columns: an absorbed one, a cluster or a group.

use crate::design::{Rows, Split, Strided, Weights};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::kernel::{Tile, add_by_level, largest_magnitude, scale_rows, squared_norm, vectorized};
use crate::matrix::{Columns, ColumnsMut, Matrix, as_column_mut, zeroed, zeros};
use crate::parallel;
use crate::scalar::norm;

/// Rows in one task.
const RUN: usize = 1 << 14;

#[derive(Clone)]
pub struct Labels {
    /// Each row's level. Those that occur are numbered from 0, in the order of their codes.
    pub of: Vec<u32>,
    /// The code of each level, and its number of rows.
    pub codes: Vec<u32>,
    pub sizes: Vec<u32>,
}

/// The rows of each level, in their order.
pub struct Members {
    /// Where each level begins, and where the last ends.
    pub starts: Vec<u32>,
    pub rows: Vec<u32>,
}

impl Members {
    #[inline]
    pub fn of(&self, level: usize) -> &[u32] {
        &self.rows[self.starts[level] as usize..self.starts[level + 1] as usize]
    }
}

impl Labels {
    /// From one column of codes, which are whole numbers from zero.
    pub fn read(source: &dyn Rows<f64>) -> Result<Self> {
        let rows = source.shape().0;
        if u32::try_from(rows).is_err() {
            return Err(Error::Invalid(format!("labels may have {} rows, not {rows}", u32::MAX)));
        }
        let mut of = zeroed::<u32>(rows, 1)?;
        parallel::for_each(of.chunks_mut(RUN).enumerate(), 32.0 * rows as f64, |(index, run)| {
            let mut codes = [0.0; RUN / 16];
            for (start, out) in (index * RUN..).step_by(RUN / 16).zip(run.chunks_mut(RUN / 16)) {
                let codes = &mut codes[..out.len()];
                source.fill(start, as_column_mut(codes))?;
                if squared_norm(codes).is_nan() {
                    return Err(Error::NotFinite { input: "the labels", row: start, column: 0 });
                }
                out.iter_mut().zip(codes).for_each(|(out, code)| *out = *code as u32);
            }
            Ok(())
        })?;
        Self::of_codes(of)
    }

    pub fn of_codes(of: Vec<u32>) -> Result<Self> {
        let last = vectorized(
            #[inline(always)]
            || of.iter().fold(0, |most, &code| code.max(most)),
        );
        let mut sizes = zeroed::<u32>(last as usize + 1, 1)?;
        of.iter().for_each(|&code| sizes[code as usize] += 1);
        let mut labels = Self { of, codes: (0..=last).collect(), sizes };
        labels.renumber().map(|()| labels)
    }

    /// Leaves out some rows, which ascend.
    pub fn remove(&mut self, rows: &[u32]) -> Result<()> {
        for (count, &row) in rows.iter().enumerate() {
            let (row, end) =
                (row as usize, rows.get(count + 1).map_or(self.of.len(), |&next| next as usize));
            self.sizes[self.of[row] as usize] -= 1;
            self.of.copy_within(row + 1..end, row - count);
        }
        self.of.truncate(self.of.len() - rows.len());
        self.renumber()
    }

    /// Leaves out the levels that have no rows.
    fn renumber(&mut self) -> Result<()> {
        if self.sizes.contains(&0) {
            let kept = Vec::from_iter((0..self.count()).filter(|&level| self.sizes[level] > 0));
            let mut table = zeroed::<u32>(self.count(), 1)?;
            (0..).zip(&kept).for_each(|(new, &old)| table[old] = new);
            self.of.iter_mut().for_each(|level| *level = table[*level as usize]);
            [self.codes, self.sizes] =
                [&self.codes, &self.sizes].map(|own| kept.iter().map(|&old| own[old]).collect());
        }
        Ok(())
    }

    /// The number of levels.
    pub fn count(&self) -> usize {
        self.sizes.len()
    }

    /// Where each level would begin if the rows were sorted, and where the last would end.
    pub fn starts(&self) -> Vec<u32> {
        let ends = self.sizes.iter().scan(0, |end, size| {
            *end += size;
            Some(*end)
        });
        [0].into_iter().chain(ends).collect()
    }

    /// The `value` of each row, sorted by level.
    pub fn sorted<V: bytemuck::Pod>(&self, value: impl Fn(usize) -> V) -> Result<Vec<V>> {
        let (mut next, mut values) = (self.starts(), zeroed(self.of.len(), 1)?);
        for (row, &level) in self.of.iter().enumerate() {
            values[next[level as usize] as usize] = value(row);
            next[level as usize] += 1;
        }
        Ok(values)
    }

    pub fn members(&self) -> Result<Members> {
        Ok(Members { starts: self.starts(), rows: self.sorted(|row| row as u32)? })
    }

    /// The factor whose levels are the pairs of these and `other`'s.
    pub fn crossed(&self, other: &Self) -> Result<Self> {
        let (members, mut of) = (self.members()?, zeroed::<u32>(self.of.len(), 1)?);
        // For each of the other's levels, one more than the last pair that had it.
        let (mut latest, mut count) = (vec![0; other.count()], 0);
        for level in 0..self.count() {
            let first = count;
            for &row in members.of(level) {
                let latest = &mut latest[other.of[row as usize] as usize];
                if *latest <= first {
                    count += 1;
                    *latest = count;
                }
                of[row as usize] = *latest - 1;
            }
        }
        Self::of_codes(of)
    }

    /// Whether each level lies within one of `other`'s.
    pub fn is_nested_in(&self, other: &Self) -> bool {
        let mut owners = vec![None; self.count()];
        let mut pairs = self.of.iter().zip(&other.of);
        pairs.all(|(&own, owner)| owners[own as usize].get_or_insert(owner) == &owner)
    }
}

/// Weighted sums of the columns of a source.
pub struct Totals {
    /// For each factor, a column for each level.
    pub by_level: Vec<Matrix<f64>>,
    /// The weighted norm of each of the source's columns.
    pub norms: Vec<f64>,
}

impl Totals {
    pub fn of(
        source: &dyn Rows<f64>,
        weights: Option<Weights<'_>>,
        factors: &[&Labels],
    ) -> Result<Self> {
        let (m, width) = source.shape();
        // A leaf must repay clearing its tables and merging them.
        let levels: usize = factors.iter().map(|factor| factor.count()).sum();
        let split = Split::with_leaves_of::<f64>(m, RUN.max(4 * levels), width);
        let leaf = |rows| {
            let tables = factors.iter().map(|factor| zeros(width, factor.count()));
            let mut sums =
                Self { by_level: tables.collect::<Result<_>>()?, norms: vec![0.0; width] };
            let (mut tile, mut roots) = (Tile::new(split.tile_rows, width)?, Vec::new());
            let mut by_rows = zeros(width, split.tile_rows)?;
            for (start, height) in split.tiles(rows) {
                let mut block = tile.top_mut(height);
                source.fill(start, block.all_mut())?;
                if let Some(weights) = weights {
                    roots.resize(height, 0.0);
                    weights.fill_roots(start, &mut roots)?;
                    scale_rows(block.all_mut(), &roots);
                }
                for (j, total) in sums.norms.iter_mut().enumerate() {
                    let square = squared_norm(block.col(j));
                    let is_safe = square > 1e-280 && square.is_finite()
                        || largest_magnitude(block.col(j)) == 0.0;
                    *total = total.hypot(if is_safe { square.sqrt() } else { norm(block.col(j)) });
                }
                weights.inspect(|_| scale_rows(block.all_mut(), &roots));
                Strided::from(block.all()).transposed().read(by_rows.columns_mut(0, height));
                for (table, factor) in sums.by_level.iter_mut().zip(factors) {
                    add_by_level(
                        table.as_mut_slice(),
                        &factor.of[start..][..height],
                        by_rows.as_slice(),
                        width,
                    );
                }
                interrupt::poll()?;
            }
            Ok(sums)
        };
        split.reduce(2.0 * split.reading_work(), leaf, |mut sums, more| {
            sums.by_level.iter_mut().zip(more.by_level).for_each(|(table, more)| *table += more);
            sums.norms.iter_mut().zip(more.norms).for_each(|(own, more)| *own = own.hypot(more));
            Ok(sums)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crossed_levels_are_equal_where_both_are() {
        let of = |level: fn(u32) -> u32| Labels::of_codes((0..60).map(level).collect()).unwrap();
        let (a, b) = (of(|i| i * i % 7 * 3), of(|i| i % 4));
        let both = a.crossed(&b).unwrap();
        assert_eq!(a.codes, [0, 3, 6, 12]);
        for (i, j) in (0..60).flat_map(|i| (0..i).map(move |j| (i, j))) {
            assert_eq!(both.of[i] == both.of[j], a.of[i] == a.of[j] && b.of[i] == b.of[j]);
        }
        assert!(both.is_nested_in(&a) && !a.is_nested_in(&b));
    }
}
