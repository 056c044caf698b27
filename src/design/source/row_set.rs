//! A choice of rows: those without missing values, or those of one fold.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::Result;
use crate::matrix::zeroed;

const WORD: usize = u64::BITS as usize;

/// One bit for each row, which any thread may set.
pub struct Marks(Vec<AtomicU64>);

impl Marks {
    pub fn new(rows: usize) -> Result<Self> {
        Ok(Self(zeroed::<u64>(rows.div_ceil(WORD), 1)?.into_iter().map(AtomicU64::new).collect()))
    }

    pub fn set(&self, row: usize) {
        self.0[row / WORD].fetch_or(1 << (row % WORD), Ordering::Relaxed);
    }

    /// The rows marked in either, as words.
    pub fn union(&self, other: &Self) -> Vec<u64> {
        self.0
            .iter()
            .zip(&other.0)
            .map(|(a, b)| a.load(Ordering::Relaxed) | b.load(Ordering::Relaxed))
            .collect()
    }
}

#[derive(Clone, Debug)]
pub enum RowSet {
    Range(Range<usize>),
    /// A bit for each row, and the number of rows before each word and after the last. It takes a
    /// thirty-second of the memory of a list.
    Mask {
        bits: Vec<u64>,
        before: Vec<usize>,
    },
    /// In any order, and perhaps with repeats.
    List(Vec<usize>),
}

impl RowSet {
    /// All of `rows` rows but those whose bit is set in `dropped`.
    pub fn without(rows: usize, dropped: &[u64]) -> Self {
        if dropped.iter().all(|&word| word == 0) {
            return Self::Range(0..rows);
        }
        let exists = |index: usize| u64::MAX >> ((index + 1) * WORD).saturating_sub(rows);
        let bits: Vec<u64> =
            dropped.iter().enumerate().map(|(index, word)| !word & exists(index)).collect();
        let mut before = vec![0];
        bits.iter()
            .for_each(|word| before.push(before[before.len() - 1] + word.count_ones() as usize));
        Self::Mask { bits, before }
    }

    /// Without the rows at the positions that are `dropped`. These must be all the rows, or a mask.
    pub fn except(&self, dropped: &[u32]) -> Self {
        let end = self.count().checked_sub(1).map_or(0, |last| self.row(last) + 1);
        let mut bits = vec![0; end.div_ceil(WORD)];
        match self {
            Self::Mask { bits: kept, .. } => {
                bits.iter_mut().zip(kept).for_each(|(own, kept)| *own = !kept)
            }
            _ => assert_eq!(end, self.count()),
        }
        for row in dropped.iter().map(|&position| self.row(position as usize)) {
            bits[row / WORD] |= 1 << (row % WORD);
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
                let (first, mut rows) =
                    (self.row(positions.start), Vec::with_capacity(positions.len()));
                let (mut index, mut word) =
                    (first / WORD, bits[first / WORD] & u64::MAX << (first % WORD));
                for _ in positions {
                    while word == 0 {
                        (index, word) = (index + 1, bits[index + 1]);
                    }
                    rows.push(index * WORD + word.trailing_zeros() as usize);
                    word &= word - 1;
                }
                rows
            }
        }
    }

    #[inline(always)]
    pub fn row(&self, position: usize) -> usize {
        match self {
            Self::Range(range) => range.start + position,
            Self::List(list) => list[position],
            Self::Mask { bits, before } => {
                let index = before.partition_point(|&count| count <= position) - 1;
                let word = (before[index]..position).fold(bits[index], |word, _| word & (word - 1));
                index * WORD + word.trailing_zeros() as usize
            }
        }
    }

    /// The first of the rows at `positions`, if they are adjacent.
    pub fn run(&self, positions: Range<usize>) -> Option<usize> {
        let (first, last) = (positions.start, positions.last()?);
        let is_run = match self {
            Self::List(list) => list[first..=last].is_sorted_by(|a, b| a + 1 == *b),
            _ => self.row(last) - self.row(first) == last - first,
        };
        is_run.then(|| self.row(first))
    }

    /// Those of `other` that are also here.
    pub fn intersection(&self, other: &Self) -> Self {
        if let (Self::Range(a), Self::Range(b)) = (self, other) {
            return Self::Range(a.start.max(b.start)..a.end.min(b.end));
        }
        let mut rows = other.rows(0..other.count());
        match self {
            Self::Range(range) => rows.retain(|row| range.contains(row)),
            Self::Mask { bits, .. } => rows.retain(|row| bits[row / WORD] >> (row % WORD) & 1 == 1),
            Self::List(list) => {
                let here: std::collections::HashSet<_> = list.iter().collect();
                rows.retain(|row| here.contains(row));
            }
        }
        Self::List(rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_lists_the_rows_that_were_not_marked() {
        let dropped = |row: usize| row % 7 == 3 || (60..200).contains(&row);
        let marks = Marks::new(300).unwrap();
        (0..300).filter(|&row| dropped(row)).for_each(|row| marks.set(row));
        let (set, kept) =
            (RowSet::without(300, &marks.union(&marks)), (0..300).filter(|&row| !dropped(row)));
        let kept: Vec<_> = kept.collect();
        assert_eq!(set.count(), kept.len());
        for start in 0..=kept.len() {
            assert_eq!(set.rows(start..kept.len()), kept[start..]);
        }
    }
}
