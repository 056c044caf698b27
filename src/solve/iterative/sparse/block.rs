//! Weighted rows of a sparse problem, and their products with a pair of vectors.

use super::matrix::SparseMatrix;
use super::pair::{LanePair, PairSum};
use crate::design::tiny::{Digits, TINY};
use crate::error::Result;
use crate::kernel::vectorized;
use crate::matrix::filled;
use crate::parallel;

/// The weights of the rows of a [`Block`].
#[derive(Clone, Copy)]
pub enum RowWeights<'a> {
    Uniform(f64),
    Each(&'a [f64]),
}

impl RowWeights<'_> {
    #[inline(always)]
    pub fn of(self, row: usize) -> f64 {
        match self {
            Self::Uniform(weight) => weight,
            Self::Each(weights) => weights[row],
        }
    }
}

/// Some weighted rows of a problem: either the data, or a penalty operator.
pub struct Block<'a> {
    pub matrix: SparseMatrix<'a>,
    pub weights: RowWeights<'a>,
    /// Whether a column of ones follows the columns of the matrix.
    pub has_ones: bool,
}

impl Block<'_> {
    /// Lists the columns that are [rounding residues](crate::design::tiny), in order.
    pub fn residues(&self) -> Vec<usize> {
        if !self.matrix.has_entries_below(TINY) {
            return Vec::new();
        }
        let (_, n) = self.matrix.shape;
        let mut digits = vec![Digits::default(); n];
        self.matrix.for_each_entry(|i, j, value| {
            if self.weight(i) > 0.0 {
                digits[j] = digits[j].merge(Digits::of(&[value]));
            }
        });
        (0..digits.len()).filter(|&j| digits[j].is_residue()).collect()
    }

    #[inline(always)]
    pub fn weight(&self, row: usize) -> f64 {
        self.weights.of(row)
    }

    /// Calls `visit` with the row, the column and the value of every entry, including those of the
    /// ones.
    pub fn for_each_entry(&self, mut visit: impl FnMut(usize, usize, f64)) {
        self.matrix.for_each_entry(&mut visit);
        if self.has_ones {
            let (m, n) = self.matrix.shape;
            (0..m).for_each(|i| visit(i, n, 1.0));
        }
    }

    /// Cuts the matrix into runs of lines, lets `add_lines` add each run to a vector of `length`
    /// sums, and returns the total. The runs depend on the matrix alone, and not on the number of
    /// threads.
    fn sum_over_lines<S: PairSum>(
        &self,
        length: usize,
        add_lines: impl Fn(std::ops::Range<usize>, &mut [S]) + Sync,
    ) -> Result<Vec<S>> {
        let entries = self.matrix.entries();
        // Each run has a vector of sums to clear and to merge, which its entries must outweigh.
        let count = match entries / (8 * length + 4096) {
            _ if entries < 2 * length + 30_000 => 1,
            0..8 => 2,
            8..16 => 4,
            _ => 8,
        };
        let leaf = |index: usize| {
            let mut sums = filled(length, 1, S::ZERO)?;
            add_lines(self.matrix.part(index, count), &mut sums);
            Ok(sums)
        };
        parallel::reduce(count, 64.0 * entries as f64, leaf, |mut a, b| {
            vectorized(
                #[inline(always)]
                || a.iter_mut().zip(b).for_each(|(a, b)| *a = a.plus(1.0, b)),
            );
            Ok(a)
        })
    }

    /// Computes `n + 2` sums for the residual `r = b - A x`: the vector `Aᵀ W r`, then the product
    /// of the ones with `W r`, and last `rᵀ W r`. An empty `b` stands for zeros.
    pub fn residual_products<S: PairSum>(&self, x: &[S], b: &[LanePair]) -> Result<Vec<S>> {
        let matrix = &self.matrix;
        let (m, n) = matrix.shape;
        let negated_intercept = if self.has_ones { S::ZERO.plus(-1.0, x[n]) } else { S::ZERO };
        if matrix.by_rows {
            return self.sum_over_lines(n + 2, |rows, out: &mut [S]| {
                vectorized(
                    #[inline(always)]
                    || {
                        let mut totals = [S::ZERO; 2];
                        matrix.add_normal_products(
                            rows,
                            (x, out),
                            #[inline(always)]
                            |i| {
                                if b.is_empty() {
                                    negated_intercept
                                } else {
                                    negated_intercept.plus(1.0, S::of(b[i]))
                                }
                            },
                            #[inline(always)]
                            |i, r| self.weigh(i, r, &mut totals),
                        );
                        out[n..].copy_from_slice(&totals);
                    },
                );
            });
        }
        let mut r = self.sum_over_lines(m, |columns, r: &mut [S]| {
            vectorized(
                #[inline(always)]
                || {
                    for j in columns {
                        matrix.for_each_in_line(
                            j,
                            #[inline(always)]
                            |i, value| r[i] = r[i].plus(-value, x[j]),
                        );
                    }
                },
            );
        })?;
        let mut totals = [S::ZERO; 2];
        vectorized(
            #[inline(always)]
            || {
                for (i, r) in r.iter_mut().enumerate() {
                    let start = if b.is_empty() {
                        negated_intercept
                    } else {
                        negated_intercept.plus(1.0, S::of(b[i]))
                    };
                    *r = self.weigh(i, r.plus(1.0, start), &mut totals);
                }
            },
        );
        let mut out = self.sum_over_lines(n + 2, |columns, out: &mut [S]| {
            vectorized(
                #[inline(always)]
                || {
                    for j in columns {
                        let mut sum = S::ZERO;
                        matrix.for_each_in_line(
                            j,
                            #[inline(always)]
                            |i, value| sum = sum.plus(value, r[i]),
                        );
                        out[j] = sum;
                    }
                },
            );
        })?;
        out[n..].copy_from_slice(&totals);
        Ok(out)
    }

    /// Returns the weighted residual `w r` of a row, and adds `w r` and `w r²` to `totals`.
    #[inline(always)]
    fn weigh<S: PairSum>(&self, row: usize, r: S, totals: &mut [S; 2]) -> S {
        let weighted = S::ZERO.plus(self.weight(row), r);
        let a = weighted.rounded();
        let b = r.rounded();
        *totals =
            [totals[0].plus(1.0, weighted), totals[1].plus(1.0, S::of([a[0] * b[0], a[1] * b[1]]))];
        weighted
    }
}
