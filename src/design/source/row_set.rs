//! A selection of rows, such as those without missing values, or those of one fold.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::Result;
use crate::matrix::zeroed;

const WORD_BITS: usize = u64::BITS as usize;

/// One bit for each row, which any thread may set.
pub struct Marks(Vec<AtomicU64>);

impl Marks {
    pub fn new(rows: usize) -> Result<Self> {
        Ok(Self(
            zeroed::<u64>(rows.div_ceil(WORD_BITS), 1)?.into_iter().map(AtomicU64::new).collect(),
        ))
    }

    /// Marks the row `first + i` for each bit `i` that is set in `word`.
    pub fn set(&self, first: usize, word: u64) {
        let shifted = u128::from(word) << (first % WORD_BITS);
        for (index, bits) in
            (first / WORD_BITS..).zip([shifted as u64, (shifted >> WORD_BITS) as u64])
        {
            if bits != 0 {
                self.0[index].fetch_or(bits, Ordering::Relaxed);
            }
        }
    }

    /// The rows that are marked in `self` or in `other`, as a bit mask in 64-bit words.
    pub fn union(&self, other: &Self) -> Vec<u64> {
        self.0
            .iter()
            .zip(&other.0)
            .map(|(a, b)| a.load(Ordering::Relaxed) | b.load(Ordering::Relaxed))
            .collect()
    }
}

/// A sequence of selected rows. A *position* is an index into that sequence, and a *row* is an
/// index into the underlying arrays.
#[derive(Clone, Debug)]
pub enum RowSet {
    Range(Range<usize>),
    /// `bits` has a bit for each row, set if it is selected. `before` counts the selected rows
    /// before each word, and ends with their total. A mask takes a thirty-second of the memory of a
    /// list.
    Mask {
        bits: Vec<u64>,
        before: Vec<usize>,
    },
    /// Rows in any order, perhaps with repeats.
    List(Vec<usize>),
}

impl RowSet {
    /// Selects the rows `0..rows`, except those whose bit is set in `dropped`.
    pub fn without(rows: usize, dropped: &[u64]) -> Self {
        if dropped.iter().all(|&word| word == 0) {
            return Self::Range(0..rows);
        }
        let exists = |index: usize| u64::MAX >> ((index + 1) * WORD_BITS).saturating_sub(rows);
        let bits: Vec<u64> =
            dropped.iter().enumerate().map(|(index, word)| !word & exists(index)).collect();
        let mut before = vec![0];
        bits.iter()
            .for_each(|word| before.push(before[before.len() - 1] + word.count_ones() as usize));
        Self::Mask { bits, before }
    }

    /// Removes the rows at the positions `dropped`. `self` must be a mask, or else all the rows
    /// from 0 on.
    pub fn except(&self, dropped: &[u32]) -> Self {
        let end = self.count().checked_sub(1).map_or(0, |last| self.row(last) + 1);
        let mut bits = vec![0; end.div_ceil(WORD_BITS)];
        match self {
            Self::Mask { bits: kept, .. } => {
                bits.iter_mut().zip(kept).for_each(|(word, kept)| *word = !kept)
            }
            _ => assert_eq!(end, self.count()),
        }
        for row in dropped.iter().map(|&position| self.row(position as usize)) {
            bits[row / WORD_BITS] |= 1 << (row % WORD_BITS);
        }
        Self::without(end, &bits)
    }

    pub fn count(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::Mask { before, .. } => before[before.len() - 1],
            Self::List(list) => list.len(),
        }
    }

    /// The rows at `positions`.
    pub fn rows(&self, positions: Range<usize>) -> Vec<usize> {
        match self {
            Self::Range(range) => positions.map(|position| range.start + position).collect(),
            Self::List(list) => list[positions].to_vec(),
            Self::Mask { .. } if positions.is_empty() => Vec::new(),
            Self::Mask { bits, .. } => {
                let first = self.row(positions.start);
                let mut rows = Vec::with_capacity(positions.len());
                let mut index = first / WORD_BITS;
                let mut word = bits[first / WORD_BITS] & u64::MAX << (first % WORD_BITS);
                for _ in positions {
                    while word == 0 {
                        index += 1;
                        word = bits[index];
                    }
                    rows.push(index * WORD_BITS + word.trailing_zeros() as usize);
                    word &= word - 1;
                }
                rows
            }
        }
    }

    /// The row at `position`.
    #[inline(always)]
    pub fn row(&self, position: usize) -> usize {
        match self {
            Self::Range(range) => range.start + position,
            Self::List(list) => list[position],
            Self::Mask { bits, before } => {
                // The row lies beyond its position by no more than the rows that are left out.
                let left_out = bits.len() * WORD_BITS - self.count();
                let first = position / WORD_BITS;
                let candidates = &before[first..=(position + left_out) / WORD_BITS];
                let index = first + candidates.partition_point(|&count| count <= position) - 1;
                index * WORD_BITS + nth_set_bit(bits[index], (position - before[index]) as u32)
            }
        }
    }

    /// The first of the rows at `positions` if those rows are consecutive, and otherwise `None`.
    pub fn run(&self, positions: Range<usize>) -> Option<usize> {
        let first = positions.start;
        let last = positions.clone().next_back()?;
        let is_run = match self {
            Self::List(list) => list[first..=last].is_sorted_by(|a, b| a + 1 == *b),
            _ => self.row(last) - self.row(first) == last - first,
        };
        if is_run { Some(self.row(first)) } else { None }
    }

    /// The runs of consecutive rows at `positions`, if this is a mask that keeps most of the rows there.
    pub fn dense_runs(&self, positions: Range<usize>) -> Option<Vec<Range<usize>>> {
        let Self::Mask { bits, .. } = self else { return None };
        let end = self.row(positions.clone().next_back()?) + 1;
        let first = self.row(positions.start);
        if end - first > positions.len() + positions.len() / 8 {
            return None;
        }
        let mut runs = Vec::with_capacity(end - first - positions.len() + 1);
        let mut start = first;
        for index in first / WORD_BITS..end.div_ceil(WORD_BITS) {
            let mut dropped = !bits[index];
            while dropped != 0 {
                let row = index * WORD_BITS + dropped.trailing_zeros() as usize;
                dropped &= dropped - 1;
                if (start..end).contains(&row) {
                    if row > start {
                        runs.push(start..row);
                    }
                    start = row + 1;
                }
            }
        }
        runs.push(start..end);
        Some(runs)
    }

    /// The rows of `other` that are also in `self`, in the order of `other`.
    pub fn intersection(&self, other: &Self) -> Self {
        if let (Self::Range(a), Self::Range(b)) = (self, other) {
            return Self::Range(a.start.max(b.start)..a.end.min(b.end));
        }
        let mut rows = other.rows(0..other.count());
        match self {
            Self::Range(range) => rows.retain(|row| range.contains(row)),
            Self::Mask { bits, .. } => {
                rows.retain(|row| bits[row / WORD_BITS] >> (row % WORD_BITS) & 1 == 1)
            }
            Self::List(list) => {
                let listed: std::collections::HashSet<_> = list.iter().collect();
                rows.retain(|row| listed.contains(row));
            }
        }
        Self::List(rows)
    }
}

/// The place in `word` of the set bit that has `n` set bits below it.
#[inline(always)]
fn nth_set_bit(mut word: u64, mut n: u32) -> usize {
    let mut place = 0;
    for half in [32, 16, 8, 4, 2, 1] {
        let below = (word & ((1 << half) - 1)).count_ones();
        let skipped = u32::from(n >= below);
        n -= skipped * below;
        word >>= skipped * half;
        place += skipped * half;
    }
    place as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_lists_the_rows_that_were_not_marked() {
        let dropped = |row: usize| row % 7 == 3 || (60..200).contains(&row);
        let marks = Marks::new(300).unwrap();
        (0..300).filter(|&row| dropped(row)).for_each(|row| marks.set(row, 1));
        let set = RowSet::without(300, &marks.union(&marks));
        let kept = (0..300).filter(|&row| !dropped(row));
        let kept: Vec<_> = kept.collect();
        assert_eq!(set.count(), kept.len());
        for start in 0..=kept.len() {
            assert_eq!(set.rows(start..kept.len()), kept[start..]);
        }
    }
}
