//! The level of each row in a factor that makes no columns: an absorbed fixed effect, a cluster or
//! a group.

use crate::design::{Rows, Split, Strided, Weights};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::kernel::{
    Tile, largest_magnitude, scale_rows, scatter_add, scatter_add_scaled, squared_norm, vectorized,
};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, as_column_mut, collected, reserved, zeroed, zeros,
};
use crate::parallel;
use crate::scalar::norm;

/// The number of rows in one task of a pass over labels.
const LABEL_TASK_ROWS: usize = 1 << 14;
/// The number of codes that are read at a time, into a buffer on the stack.
const CODE_BUFFER_ROWS: usize = LABEL_TASK_ROWS / 16;

/// A factor, as the level of each row.
#[derive(Clone)]
pub struct Labels {
    /// The level of each row. The levels that occur are numbered from 0, in the order of their
    /// codes.
    pub of: Vec<u32>,
    /// The code that each level had in the input.
    pub codes: Vec<u32>,
    /// The number of rows in each level.
    pub sizes: Vec<u32>,
}

/// A varying slope, which has a column for each level: the level's dummy times the `values`.
pub struct Slope {
    pub labels: Labels,
    pub values: Vec<f64>,
}

/// The row numbers, sorted by level.
pub struct RowsByLevel {
    /// The position in `rows` at which each level begins, and then the total number of rows.
    pub starts: Vec<u32>,
    pub rows: Vec<u32>,
}

impl RowsByLevel {
    /// The number of levels.
    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    /// The rows of one level.
    #[inline]
    pub fn of(&self, level: usize) -> &[u32] {
        &self.rows[self.starts[level] as usize..self.starts[level + 1] as usize]
    }
}

impl Labels {
    /// Reads the labels from one column of codes, which are whole numbers from zero.
    pub fn read(source: &dyn Rows<f64>) -> Result<Self> {
        let rows = source.shape().0;
        if u32::try_from(rows).is_err() {
            return Err(Error::Invalid(format!("labels may have {} rows, not {rows}", u32::MAX)));
        }
        let mut of = zeroed::<u32>(rows, 1)?;
        let tasks = of.chunks_mut(LABEL_TASK_ROWS).enumerate();
        parallel::for_each(tasks, 32.0 * rows as f64, |(index, task_codes)| {
            let mut codes = [0.0; CODE_BUFFER_ROWS];
            let starts = (index * LABEL_TASK_ROWS..).step_by(CODE_BUFFER_ROWS);
            for (start, out) in starts.zip(task_codes.chunks_mut(CODE_BUFFER_ROWS)) {
                let codes = &mut codes[..out.len()];
                source.fill(start, as_column_mut(codes))?;
                if squared_norm(codes).is_nan() {
                    let row = start + codes.iter().take_while(|code| !code.is_nan()).count();
                    return Err(Error::NotFinite { input: "the labels", row, column: 0 });
                }
                out.iter_mut().zip(codes).for_each(|(out, code)| *out = *code as u32);
            }
            Ok(())
        })?;
        Self::of_codes(of)
    }

    /// Makes the labels from the code of each row.
    pub fn of_codes(of: Vec<u32>) -> Result<Self> {
        let last = vectorized(
            #[inline(always)]
            || of.iter().fold(0, |largest, &code| code.max(largest)),
        );
        let mut sizes = zeroed::<u32>(last as usize + 1, 1)?;
        of.iter().for_each(|&code| sizes[code as usize] += 1);
        let mut labels =
            Self { of, codes: collected((0..sizes.len()).map(|code| code as u32))?, sizes };
        labels.renumber()?;
        Ok(labels)
    }

    /// Returns a copy, or an error where `clone` would abort the process for lack of memory.
    pub fn copy(&self) -> Result<Self> {
        let copy = |values: &[u32]| collected(values.iter().copied());
        Ok(Self { of: copy(&self.of)?, codes: copy(&self.codes)?, sizes: copy(&self.sizes)? })
    }

    /// Removes the listed `rows`, which must ascend, and any level that this leaves empty.
    pub fn remove(&mut self, rows: &[u32]) -> Result<()> {
        for (count, &row) in rows.iter().enumerate() {
            let row = row as usize;
            let end = rows.get(count + 1).map_or(self.of.len(), |&next| next as usize);
            self.sizes[self.of[row] as usize] -= 1;
            self.of.copy_within(row + 1..end, row - count);
        }
        self.of.truncate(self.of.len() - rows.len());
        self.renumber()
    }

    /// Removes the levels that have no rows, and numbers the others consecutively.
    fn renumber(&mut self) -> Result<()> {
        if self.sizes.contains(&0) {
            let mut kept = reserved(self.sizes.iter().filter(|&&size| size > 0).count(), 1)?;
            kept.extend((0..self.count()).filter(|&level| self.sizes[level] > 0));
            let mut new_levels = zeroed::<u32>(self.count(), 1)?;
            (0..).zip(&kept).for_each(|(new, &old)| new_levels[old] = new);
            self.of.iter_mut().for_each(|level| *level = new_levels[*level as usize]);
            self.codes = collected(kept.iter().map(|&old| self.codes[old]))?;
            self.sizes = collected(kept.iter().map(|&old| self.sizes[old]))?;
        }
        Ok(())
    }

    /// The number of levels.
    pub fn count(&self) -> usize {
        self.sizes.len()
    }

    /// The position at which each level would begin if the rows were sorted by level, and then the
    /// total number of rows.
    pub fn starts(&self) -> Result<Vec<u32>> {
        let ends = self.sizes.iter().scan(0, |end, size| {
            *end += size;
            Some(*end)
        });
        let mut starts = reserved(self.count() + 1, 1)?;
        starts.extend([0].into_iter().chain(ends));
        Ok(starts)
    }

    /// Lists `value(row)` for every row, in order of level, by a stable counting sort.
    pub fn sorted<V: bytemuck::Pod>(&self, value: impl Fn(usize) -> V) -> Result<Vec<V>> {
        let mut next = self.starts()?;
        let mut values = zeroed(self.of.len(), 1)?;
        for (row, &level) in self.of.iter().enumerate() {
            values[next[level as usize] as usize] = value(row);
            next[level as usize] += 1;
        }
        Ok(values)
    }

    /// Sorts the rows by level. Those of one level stay in ascending order.
    pub fn members(&self) -> Result<RowsByLevel> {
        Ok(RowsByLevel { starts: self.starts()?, rows: self.sorted(|row| row as u32)? })
    }

    /// Sorts the rows by level. Those of one level come in the sequence that they have in `order`,
    /// which must list every row once.
    pub fn members_in_order(&self, order: &[u32]) -> Result<RowsByLevel> {
        let starts = self.starts()?;
        let mut next = self.starts()?;
        let mut rows = zeroed::<u32>(self.of.len(), 1)?;
        for &row in order {
            let place = &mut next[self.of[row as usize] as usize];
            rows[*place as usize] = row;
            *place += 1;
        }
        Ok(RowsByLevel { starts, rows })
    }

    /// The interaction of two factors: it has a level for each pair of a level of `self` and a
    /// level of `other` that occurs.
    pub fn crossed(&self, other: &Self) -> Result<Self> {
        let members = self.members()?;
        let mut of = zeroed::<u32>(self.of.len(), 1)?;
        // For each level of `other`, one more than the number of the latest pair that included it.
        let mut latest = zeroed::<u32>(other.count(), 1)?;
        let mut count = 0;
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

    /// The labels of the listed `rows` alone. The work does not depend on the number of levels.
    pub fn restricted(&self, rows: &[u32]) -> Result<Self> {
        let mut levels = Vec::from_iter(rows.iter().map(|&row| self.of[row as usize]));
        let mut present = levels.clone();
        present.sort_unstable();
        present.dedup();
        for level in &mut levels {
            *level = present.partition_point(|other| other < level) as u32;
        }
        Self::of_codes(levels)
    }

    /// Whether this factor is nested in any of the `others`.
    pub fn is_nested_in_any<'a>(&self, others: impl IntoIterator<Item = &'a Self>) -> Result<bool> {
        for other in others {
            if self.is_nested_in(other)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether all the rows of each level share one level of `other`.
    pub fn is_nested_in(&self, other: &Self) -> Result<bool> {
        // Each entry is one more than the outer level, once a row has shown that.
        let mut outer_levels = zeroed::<u32>(self.count(), 1)?;
        Ok(self.of.iter().zip(&other.of).all(|(&inner, &outer)| {
            let seen = std::mem::replace(&mut outer_levels[inner as usize], outer + 1);
            seen == 0 || seen == outer + 1
        }))
    }
}

/// The weighted sums of a source's columns within each level of some factors.
pub struct Totals {
    /// For each factor, a matrix with a row for each column of the source and a column for each
    /// level.
    pub by_level: Vec<Matrix<f64>>,
    /// The weighted norm of each of the source's columns.
    pub norms: Vec<f64>,
}

impl Totals {
    /// Sums the columns of `source` within each level of each of the `factors`.
    pub fn of(
        source: &dyn Rows<f64>,
        weights: Option<Weights<'_>>,
        factors: &[&Labels],
    ) -> Result<Self> {
        Self::with_slopes(source, weights, factors, &[])
    }

    /// The totals for some factors, and after those the totals times the values of each of the `slopes`.
    pub fn with_slopes(
        source: &dyn Rows<f64>,
        weights: Option<Weights<'_>>,
        factors: &[&Labels],
        slopes: &[Slope],
    ) -> Result<Self> {
        let all = || factors.iter().copied().chain(slopes.iter().map(|slope| &slope.labels));
        let (m, width) = source.shape();
        // A leaf must be long enough to repay clearing its tables and merging them.
        let levels: usize = all().map(Labels::count).sum();
        let split = Split::with_leaves_of::<f64>(m, LABEL_TASK_ROWS.max(4 * levels), width);
        let leaf = |rows| {
            let tables = all().map(|factor| zeros(width, factor.count()));
            let mut sums =
                Self { by_level: tables.collect::<Result<_>>()?, norms: vec![0.0; width] };
            let mut tile = Tile::new(split.tile_rows, width)?;
            let mut roots = Vec::new();
            let mut transposed = zeros(width, split.tile_rows)?;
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
                // The norms needed the roots of the weights, and the sums need the weights themselves.
                if weights.is_some() {
                    scale_rows(block.all_mut(), &roots);
                }
                Strided::from(block.all()).transposed().read(transposed.columns_mut(0, height));
                for (table, factor) in sums.by_level.iter_mut().zip(factors) {
                    scatter_add(
                        table.as_mut_slice(),
                        &factor.of[start..][..height],
                        transposed.as_slice(),
                        width,
                    );
                }
                for (table, slope) in sums.by_level[factors.len()..].iter_mut().zip(slopes) {
                    let levels = &slope.labels.of[start..][..height];
                    let values = &slope.values[start..][..height];
                    scatter_add_scaled(
                        table.as_mut_slice(),
                        (levels, values),
                        transposed.as_slice(),
                        width,
                    );
                }
                interrupt::poll()?;
            }
            Ok(sums)
        };
        split.reduce(2.0 * split.reading_work(), leaf, |mut sums, more| {
            sums.by_level.iter_mut().zip(more.by_level).for_each(|(table, more)| *table += more);
            sums.norms.iter_mut().zip(more.norms).for_each(|(norm, more)| *norm = norm.hypot(more));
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
        assert!(both.is_nested_in(&a).unwrap() && !a.is_nested_in(&b).unwrap());
    }
}
