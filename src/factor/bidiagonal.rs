//! `AᵀA = P BᵀB Pᵀ`, with `P` orthogonal and `B` upper bidiagonal. Adding any multiple of the identity
//! changes only `B`, in a few operations for each row (Eldén), so one reduction serves every ridge.

use super::dense::{inner, product};
use super::estimate::Extremes;
use super::householder::Qr;
use super::spectrum;
use crate::error::Result;
use crate::kernel::{Bidiagonalizer, Reflectors, vectorized};
use crate::matrix::{Columns, ColumnsMut, Matrix, View, copy_into, identity, row_blocks, zeros};
use crate::parallel;

pub struct Bidiagonal {
    pub p: Matrix<f64>,
    diagonal: Vec<f64>,
    above: Vec<f64>,
    /// The singular values of `A` at either end.
    ends: Extremes,
}

impl Bidiagonal {
    /// `a` must have a column and not be wide, and its norm must be within 1e±40.
    pub fn of(a: View<'_, f64>) -> Result<Self> {
        let (n, mut work) = (a.ncols(), Bidiagonalizer::new(a.nrows(), a.ncols())?);
        copy_into(work.matrix_mut(), a);
        let (diagonal, above, [_, Reflectors { vectors, taus }]) = work.reduce_with_reflectors()?;
        let mut p = identity(n, n)?;
        copy_into(
            p.view_range_mut(1.., 1..),
            Qr::of_reflectors(vectors, &taus)?.q_columns(0..n - 1)?.all(),
        );
        let [mut values, sizes] = [&diagonal, &above]
            .map(|entries| Vec::from_iter(entries.iter().map(|entry| entry.abs())));
        spectrum::of_bidiagonal(&mut values, &sizes)?;
        Ok(Self {
            p,
            diagonal,
            above,
            ends: Extremes { largest: values[0], smallest: values[n - 1] },
        })
    }

    /// Of the root of `AᵀA + l2`.
    pub fn extremes(&self, l2: f64) -> Extremes {
        Extremes {
            largest: self.ends.largest.hypot(l2.sqrt()),
            smallest: self.ends.smallest.hypot(l2.sqrt()),
        }
    }

    /// For each column of the bidiagonal root of `BᵀB + l2`: the entry above the diagonal, and the
    /// reciprocal of the one on it. Nothing is subtracted.
    fn shifted(&self, l2: f64) -> Vec<(f64, f64)> {
        let (mut carried, mut before) = (l2, 0.0);
        let column = |(d, e): (&f64, &f64)| {
            let square = d * d + carried;
            carried = l2 + e * e * carried / square;
            (std::mem::replace(&mut before, d * e / square.sqrt()), square.sqrt().recip())
        };
        self.diagonal.iter().zip(&self.above).map(column).collect()
    }

    /// `(AᵀA + l2)⁻¹ g`, with a column for each of `penalties` for each column of `g` in turn.
    pub fn solve(&self, penalties: &[f64], g: View<'_, f64>) -> Result<Matrix<f64>> {
        let (along, mut all) =
            (inner(self.p.all(), g)?, zeros(g.nrows(), g.ncols() * penalties.len())?);
        for (l, root) in penalties.iter().map(|&l2| self.shifted(l2)).enumerate() {
            for j in 0..g.ncols() {
                let (x, mut last) = (all.col_mut(j * penalties.len() + l), 0.0);
                for ((x, g), (above, reciprocal)) in x.iter_mut().zip(along.col(j)).zip(&root) {
                    *x = (g - above * last) * reciprocal;
                    last = *x;
                }
                last = 0.0;
                for (x, (above, reciprocal)) in x.iter_mut().zip(&root).rev() {
                    *x = (*x - last) * reciprocal;
                    last = above * *x;
                }
            }
        }
        product(self.p.all(), all.all())
    }

    /// The diagonal of `q (BᵀB + l2)⁻¹ qᵀ`, with a column for each of `penalties`.
    pub fn inverse_diagonals(&self, penalties: &[f64], q: View<'_, f64>) -> Result<Matrix<f64>> {
        /// Rows that run side by side, and stay in cache for all the penalties.
        const STRIP: usize = 32;
        let (roots, mut all) = (
            Vec::from_iter(penalties.iter().map(|&l2| self.shifted(l2))),
            zeros(q.nrows(), penalties.len())?,
        );
        let work = 8.0 * (q.len() * penalties.len()) as f64;
        parallel::for_each(row_blocks(all.all_mut(), STRIP), work, |(first, mut out)| {
            let (height, mut strip) = (out.nrows(), zeros(STRIP, q.ncols())?);
            copy_into(strip.rows_mut(0, height), q.rows(first, height));
            for (l, root) in roots.iter().enumerate() {
                let sums = vectorized(
                    #[inline(always)]
                    || {
                        let [mut last, mut sums] = [[0.0; STRIP]; 2];
                        for (column, (above, reciprocal)) in
                            strip.as_slice().as_chunks::<STRIP>().0.iter().zip(root)
                        {
                            for i in 0..STRIP {
                                last[i] = (column[i] - above * last[i]) * reciprocal;
                                sums[i] += last[i] * last[i];
                            }
                        }
                        sums
                    },
                );
                out.col_mut(l).copy_from_slice(&sums[..height]);
            }
            Ok(())
        })?;
        Ok(all)
    }
}
