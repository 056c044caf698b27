//! A symmetric matrix that is summed, in double-double, from the outer products of sparse vectors.

use std::ops::Range;

use super::gram::DoubleGram;
use crate::design::SparseEntry;
use crate::double::Double;
use crate::error::Result;
use crate::kernel::vectorized;
use crate::matrix::{zeroed, zeros};
use crate::parallel;

/// A vector with this many entries, which fill a third of the range that they span, is multiplied
/// as a dense one.
const LEAST_DENSE_ENTRIES: usize = 16;
/// The most leaves of a sum. Each has a whole matrix to clear and to merge.
const MOST_LEAVES: usize = 32;

/// A sum of weighted outer products `w v vᵀ`, where a weight may be negative.
pub struct OuterProducts {
    /// The high and low parts of the upper triangle, packed column by column.
    packed: Vec<[f64; 2]>,
    /// The diagonal that the terms of positive weight would make alone. The rounding errors of the
    /// matrix are proportional to it.
    pub uncancelled_squares: Vec<f64>,
    /// Scratch space for the high and low parts of a dense vector.
    dense: [Vec<f64>; 2],
}

/// The position in a packed upper triangle at which column `j` begins.
#[inline(always)]
fn start_of(j: usize) -> usize {
    j * (j + 1) / 2
}

/// Adds `a * b` to the double-double number `sum`.
#[inline(always)]
fn add_product(sum: &mut [f64; 2], a: Double, b: Double) {
    let Double { hi, lo } = Double { hi: sum[0], lo: sum[1] }.plus_product(a, b);
    let rounded = hi + lo;
    *sum = [rounded, lo - (rounded - hi)];
}

impl OuterProducts {
    /// Sums a matrix of this `order` over `count` items, which have about `products` products of
    /// entries in all. `add` adds the terms of a range of items.
    pub fn sum(
        order: usize,
        count: usize,
        products: f64,
        add: impl Fn(Range<usize>, &mut Self) -> Result<()> + Sync,
    ) -> Result<Self> {
        // Each leaf must have enough products to repay clearing and merging its matrix.
        let worthwhile = products / (4 * start_of(order) + (1 << 15)) as f64;
        let leaves = 1 << (worthwhile as usize).min(count).clamp(1, MOST_LEAVES).ilog2();
        let leaf = |index: usize| {
            let mut sum = Self {
                packed: zeroed(start_of(order), 1)?,
                uncancelled_squares: vec![0.0; order],
                dense: [vec![0.0; order], vec![0.0; order]],
            };
            add(index * count / leaves..(index + 1) * count / leaves, &mut sum)?;
            Ok(sum)
        };
        parallel::reduce(leaves, 64.0 * products, leaf, |first, second| Ok(first.merged(&second)))
    }

    /// Adds `weight * v vᵀ`. The columns of `v` must ascend.
    #[inline]
    pub fn add<V: Copy + Into<Double>>(&mut self, weight: Double, v: &[SparseEntry<V>]) {
        let (Some(first), Some(last)) = (v.first(), v.last()) else { return };
        let span = first.column as usize..last.column as usize + 1;
        let is_dense = v.len() >= LEAST_DENSE_ENTRIES && 3 * v.len() >= span.len();
        let Self { packed, uncancelled_squares, dense: [hi, lo] } = self;
        if is_dense {
            hi[span.clone()].fill(0.0);
            lo[span.clone()].fill(0.0);
        }
        vectorized(
            #[inline(always)]
            || {
                for (place, entry) in v.iter().enumerate() {
                    let j = entry.column as usize;
                    let value: Double = entry.value.into();
                    let factor = value.loose_product(weight);
                    uncancelled_squares[j] += (factor.hi * value.hi).max(0.0);
                    let column = &mut packed[start_of(j)..][..=j];
                    if is_dense {
                        (hi[j], lo[j]) = (value.hi, value.lo);
                        let above = hi[span.start..].iter().zip(&lo[span.start..]);
                        for (sum, (&hi, &lo)) in column[span.start..].iter_mut().zip(above) {
                            add_product(sum, Double { hi, lo }, factor);
                        }
                    } else {
                        for above in &v[..=place] {
                            let sum = &mut column[above.column as usize];
                            add_product(sum, above.value.into(), factor);
                        }
                    }
                }
            },
        );
    }

    /// The entry in row `i` and column `j`, where `i <= j`.
    #[inline]
    pub fn get(&self, i: usize, j: usize) -> Double {
        let [hi, lo] = self.packed[start_of(j) + i];
        Double { hi, lo }
    }

    /// Replaces the entry in row `i` and column `j`, where `i <= j`.
    pub fn set(&mut self, i: usize, j: usize, value: Double) {
        self.packed[start_of(j) + i] = [value.hi, value.lo];
    }

    /// Returns the diagonal block of these `columns`, as the Gram matrix of a system in which the
    /// first `unknowns` of them are the unknowns and the others are the targets.
    pub fn gram(&self, columns: Range<usize>, unknowns: usize) -> Result<DoubleGram> {
        let first = columns.start;
        let mut hi = zeros(unknowns, columns.len())?;
        let mut lo = zeros(unknowns, columns.len())?;
        for j in 0..columns.len() {
            for i in 0..unknowns.min(j + 1) {
                Double { hi: hi[(i, j)], lo: lo[(i, j)] } = self.get(first + i, first + j);
            }
        }
        Ok(DoubleGram {
            hi,
            lo,
            squares: columns.clone().skip(unknowns).map(|j| self.get(j, j)).collect(),
            uncancelled_squares: self.uncancelled_squares[columns].to_vec(),
        })
    }

    fn merged(mut self, other: &Self) -> Self {
        for (sum, &[hi, lo]) in self.packed.iter_mut().zip(&other.packed) {
            let both = Double { hi: sum[0], lo: sum[1] } + Double { hi, lo };
            *sum = [both.hi, both.lo];
        }
        let squares = self.uncancelled_squares.iter_mut().zip(&other.uncancelled_squares);
        squares.for_each(|(square, more)| *square += more);
        self
    }
}
