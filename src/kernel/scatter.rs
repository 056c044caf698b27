//! Sums of products in double-double, grouped by *cell*: each row adds only to the sums of the cell
//! that it lies in, such as its level.

use super::simd::vectorized;
use crate::double::Double;
use crate::error::Result;
use crate::matrix::zeroed;

/// A column in double-double, as `[high parts, low parts]`.
pub type DoubleColumn<'a> = [&'a [f64]; 2];

/// The number of right columns whose sums are updated together, as one vector.
const SUMS_PER_GROUP: usize = 4;

/// For each cell, the dot products of some left columns with some right columns, over the rows in
/// that cell.
pub struct CellSums {
    cells: usize,
    left_columns: usize,
    right_columns: usize,
    /// The sums, indexed by group of right columns, then by cell, then by left column. Each such
    /// index has the high parts of the group's sums, and then their low parts.
    entries: Vec<f64>,
}

impl CellSums {
    pub fn new(cells: usize, left_columns: usize, right_columns: usize) -> Result<Self> {
        let padded =
            if right_columns == 1 { 1 } else { right_columns.next_multiple_of(SUMS_PER_GROUP) };
        Ok(Self {
            cells,
            left_columns,
            right_columns,
            entries: zeroed(cells.saturating_mul(left_columns), 2 * padded)?,
        })
    }

    /// The number of right columns in a group. A single right column is not padded.
    fn group_size(&self) -> usize {
        if self.right_columns == 1 { 1 } else { SUMS_PER_GROUP }
    }

    /// The dot product of left column `a` and right column `b` over the rows of `cell`.
    #[inline]
    pub fn get(&self, cell: usize, a: usize, b: usize) -> Double {
        let (group, lane) =
            if self.right_columns == 1 { (0, 0) } else { (b / SUMS_PER_GROUP, b % SUMS_PER_GROUP) };
        let at =
            ((group * self.cells + cell) * self.left_columns + a) * 2 * self.group_size() + lane;
        Double { hi: self.entries[at], lo: self.entries[at + self.group_size()] }
    }

    /// Adds the products of some rows, of which row `i` lies in the cell `cells[i]`.
    pub fn add(&mut self, cells: &[u32], left: &[DoubleColumn<'_>], right: &[DoubleColumn<'_>]) {
        assert!(left.len() == self.left_columns && right.len() == self.right_columns);
        let table_length = (self.cells * self.left_columns * 2 * self.group_size()).max(1);
        let has_one_right = self.right_columns == 1;
        for (table, right) in
            self.entries.chunks_mut(table_length).zip(right.chunks(SUMS_PER_GROUP))
        {
            // Spare lanes repeat a column, and are never read.
            let padded = std::array::from_fn(|lane| right[lane.min(right.len() - 1)]);
            vectorized(
                #[inline(always)]
                || match (has_one_right, left) {
                    (true, _) => add_rows::<1>(table, cells, left, [right[0]]),
                    (_, &[only]) => add_rows::<SUMS_PER_GROUP>(table, cells, &[only], padded),
                    _ => add_rows::<SUMS_PER_GROUP>(table, cells, left, padded),
                },
            );
        }
    }

    /// Adds the sums of `other`, which has the same shape.
    pub fn merge(&mut self, other: &Self) {
        let group = self.group_size();
        for (sums, more) in self.entries.chunks_mut(2 * group).zip(other.entries.chunks(2 * group))
        {
            for i in 0..group {
                Double { hi: sums[i], lo: sums[group + i] } =
                    Double { hi: sums[i], lo: sums[group + i] }
                        + Double { hi: more[i], lo: more[group + i] };
            }
        }
    }
}

/// Adds the products of every left column with one group of `N` right columns to that group's
/// `table`.
#[inline(always)]
fn add_rows<const N: usize>(
    table: &mut [f64],
    cells: &[u32],
    left: &[DoubleColumn<'_>],
    right: [DoubleColumn<'_>; N],
) {
    let rows = cells.len();
    let (groups, _) = table.as_chunks_mut::<N>();
    let (table, _) = groups.as_chunks_mut::<2>();
    assert!(left.iter().chain(&right).flatten().all(|column| column.len() == rows));
    for (i, &cell) in cells.iter().enumerate() {
        // SAFETY: the lengths were checked above.
        let at = |column: &[f64]| unsafe { *column.get_unchecked(i) };
        let (mut b_hi, mut b_lo) = ([0.0; N], [0.0; N]);
        for lane in 0..N {
            (b_hi[lane], b_lo[lane]) = (at(right[lane][0]), at(right[lane][1]));
        }
        for (sums, a) in table[cell as usize * left.len()..][..left.len()].iter_mut().zip(left) {
            let (a_hi, a_lo) = (at(a[0]), at(a[1]));
            let [mut hi, mut lo] = *sums;
            for lane in 0..N {
                let product = a_hi * b_hi[lane];
                let error = a_hi.mul_add(b_hi[lane], -product);
                let error = a_lo.mul_add(b_hi[lane], a_hi.mul_add(b_lo[lane], error));
                let sum = Double::sum_of(hi[lane], product);
                let rest = sum.lo + (lo[lane] + error);
                hi[lane] = sum.hi + rest;
                lo[lane] = rest - (hi[lane] - sum.hi);
            }
            *sums = [hi, lo];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::on_every_level;
    use crate::matrix::Columns;
    use crate::testing::Random;

    /// Products of 40-bit integers need more than 53 bits.
    #[test]
    fn integers_stay_exact() {
        on_every_level(|| {
            let values = Random::new(3).matrix::<f64>(50, 8).map(|v| (v * 1e12).round());
            let cells = Vec::from_iter((0..50).map(|i| i * i % 3));
            let zeros = [0.0; 50];
            let columns = Vec::from_iter((0..8).map(|j| [values.col(j), &zeros[..]]));
            for (left_columns, right_columns) in [(1, 1), (2, 1), (1, 6), (2, 4)] {
                let mut sums = CellSums::new(3, left_columns, right_columns).unwrap();
                let mut more = CellSums::new(3, left_columns, right_columns).unwrap();
                more.add(&cells, &columns[..left_columns], &columns[2..2 + right_columns]);
                sums.merge(&more);
                for (cell, a, b) in
                    [(0, 0, 0), (1, left_columns - 1, right_columns - 1), (2, 0, right_columns / 2)]
                {
                    let terms = (0..50).filter(|&i| cells[i] as usize == cell);
                    let expected =
                        terms.map(|i| values[(i, a)] as i128 * values[(i, 2 + b)] as i128);
                    let sum = sums.get(cell, a, b);
                    assert_eq!(sum.hi as i128 + sum.lo as i128, expected.sum::<i128>());
                }
            }
        });
    }
}
