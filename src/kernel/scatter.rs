//! Sums in double-double that each row adds to in a place of its own, as a level's totals.

use super::simd::vectorized;
use crate::double::Double;
use crate::error::Result;
use crate::matrix::zeroed;

/// A column in double-double: its high parts and its low.
pub type Doubled<'a> = [&'a [f64]; 2];

/// Sums that are updated together.
const GROUP: usize = 4;

/// For each cell, the products of `width` columns with `length` others, over the rows in that cell.
pub struct CellSums {
    cells: usize,
    width: usize,
    length: usize,
    /// By group of the others, cell and column: the high parts of a group, and then its low parts.
    entries: Vec<f64>,
}

impl CellSums {
    pub fn new(cells: usize, width: usize, length: usize) -> Result<Self> {
        let padded = if length == 1 { 1 } else { length.next_multiple_of(GROUP) };
        Ok(Self { cells, width, length, entries: zeroed(cells.saturating_mul(width), 2 * padded)? })
    }

    fn group(&self) -> usize {
        if self.length == 1 { 1 } else { GROUP }
    }

    /// The sum for column `a` of the first kind and `b` of the second.
    #[inline]
    pub fn get(&self, cell: usize, a: usize, b: usize) -> Double {
        let (group, lane) = if self.length == 1 { (0, 0) } else { (b / GROUP, b % GROUP) };
        let at = ((group * self.cells + cell) * self.width + a) * 2 * self.group() + lane;
        Double { hi: self.entries[at], lo: self.entries[at + self.group()] }
    }

    /// Takes in rows that lie in `cells`.
    pub fn add(&mut self, cells: &[u32], left: &[Doubled<'_>], right: &[Doubled<'_>]) {
        assert!(left.len() == self.width && right.len() == self.length);
        let (size, is_lone) =
            ((self.cells * self.width * 2 * self.group()).max(1), self.length == 1);
        for (table, right) in self.entries.chunks_mut(size).zip(right.chunks(GROUP)) {
            // Spare lanes repeat a column, and are never read.
            let padded = std::array::from_fn(|lane| right[lane.min(right.len() - 1)]);
            vectorized(
                #[inline(always)]
                || match (is_lone, left) {
                    (true, _) => add_rows::<1>(table, cells, left, [right[0]]),
                    (_, &[only]) => add_rows::<GROUP>(table, cells, &[only], padded),
                    _ => add_rows::<GROUP>(table, cells, left, padded),
                },
            );
        }
    }

    pub fn merge(&mut self, other: &Self) {
        let group = self.group();
        for (ours, theirs) in
            self.entries.chunks_mut(2 * group).zip(other.entries.chunks(2 * group))
        {
            for i in 0..group {
                Double { hi: ours[i], lo: ours[group + i] } =
                    Double { hi: ours[i], lo: ours[group + i] }
                        + Double { hi: theirs[i], lo: theirs[group + i] };
            }
        }
    }
}

#[inline(always)]
fn add_rows<const N: usize>(
    table: &mut [f64],
    cells: &[u32],
    left: &[Doubled<'_>],
    right: [Doubled<'_>; N],
) {
    let (rows, table) = (cells.len(), table.as_chunks_mut::<N>().0.as_chunks_mut::<2>().0);
    assert!(left.iter().chain(&right).flatten().all(|column| column.len() == rows));
    for (i, &cell) in cells.iter().enumerate() {
        // SAFETY: the lengths were checked above.
        let at = |column: &[f64]| unsafe { *column.get_unchecked(i) };
        let (mut b_hi, mut b_lo) = ([0.0; N], [0.0; N]);
        for lane in 0..N {
            (b_hi[lane], b_lo[lane]) = (at(right[lane][0]), at(right[lane][1]));
        }
        for (sums, a) in table[cell as usize * left.len()..][..left.len()].iter_mut().zip(left) {
            let (a_hi, a_lo, [mut hi, mut lo]) = (at(a[0]), at(a[1]), *sums);
            for lane in 0..N {
                let product = a_hi * b_hi[lane];
                let lost = a_hi.mul_add(b_hi[lane], -product);
                let lost = a_lo.mul_add(b_hi[lane], a_hi.mul_add(b_lo[lane], lost));
                let sum = Double::sum_of(hi[lane], product);
                let rest = sum.lo + (lo[lane] + lost);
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
            let (cells, zeros) = (Vec::from_iter((0..50).map(|i| i * i % 3)), [0.0; 50]);
            let columns = Vec::from_iter((0..8).map(|j| [values.col(j), &zeros[..]]));
            for (width, length) in [(1, 1), (2, 1), (1, 6), (2, 4)] {
                let mut sums = CellSums::new(3, width, length).unwrap();
                let mut more = CellSums::new(3, width, length).unwrap();
                more.add(&cells, &columns[..width], &columns[2..2 + length]);
                sums.merge(&more);
                for (cell, a, b) in [(0, 0, 0), (1, width - 1, length - 1), (2, 0, length / 2)] {
                    let terms = (0..50).filter(|&i| cells[i] as usize == cell);
                    let expected =
                        terms.map(|i| values[(i, a)] as i128 * values[(i, 2 + b)] as i128);
                    let found = sums.get(cell, a, b);
                    assert_eq!(found.hi as i128 + found.lo as i128, expected.sum::<i128>());
                }
            }
        });
    }
}
