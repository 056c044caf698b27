//! Ridge regression for many penalties from one bidiagonalisation, `AᵀA = P BᵀB Pᵀ`, where `P` is
//! orthogonal and `B` is upper bidiagonal. Adding any multiple of the identity changes only `B`, in
//! a few operations for each row (Eldén), so one reduction serves every penalty.

use super::dense::{inner, product};
use super::estimate::Extremes;
use super::householder::Qr;
use super::spectrum;
use crate::error::Result;
use crate::kernel::{Bidiagonalizer, Reflectors, vectorized};
use crate::matrix::{Columns, ColumnsMut, Matrix, View, copy_into, identity, row_blocks, zeros};
use crate::parallel;

/// The factorisation `AᵀA = P BᵀB Pᵀ`.
pub struct Bidiagonal {
    /// The orthogonal factor `P`.
    pub p: Matrix<f64>,
    /// The diagonal of `B`.
    diagonal: Vec<f64>,
    /// The superdiagonal of `B`, with a zero for the last row.
    above: Vec<f64>,
    /// The largest and the smallest singular value of `A`.
    unshifted_extremes: Extremes,
}

/// One column of the upper bidiagonal Cholesky factor of `BᵀB + l2 I`.
struct ShiftedFactorColumn {
    /// The entry above the diagonal, which is zero in the first column.
    above: f64,
    /// The reciprocal of the diagonal entry.
    reciprocal: f64,
}

impl Bidiagonal {
    /// Bidiagonalises `a`, which must have a column, must not be wide, and must have a norm within
    /// 1e±40.
    pub fn of(a: View<'_, f64>) -> Result<Self> {
        let n = a.ncols();
        let mut work = Bidiagonalizer::new(a.nrows(), n)?;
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
            unshifted_extremes: Extremes { largest: values[0], smallest: values[n - 1] },
        })
    }

    /// Returns the extreme singular values of the Cholesky factor of `AᵀA + l2 I`.
    pub fn extremes(&self, l2: f64) -> Extremes {
        Extremes {
            largest: self.unshifted_extremes.largest.hypot(l2.sqrt()),
            smallest: self.unshifted_extremes.smallest.hypot(l2.sqrt()),
        }
    }

    /// Computes the bidiagonal Cholesky factor of `BᵀB + l2 I`. The recurrence has no subtraction,
    /// so nothing cancels.
    fn shifted_factor(&self, l2: f64) -> Vec<ShiftedFactorColumn> {
        let mut carried = l2;
        let mut next_above = 0.0;
        let column = |(d, e): (&f64, &f64)| {
            let square = d * d + carried;
            carried = l2 + e * e * carried / square;
            let above = std::mem::replace(&mut next_above, d * e / square.sqrt());
            ShiftedFactorColumn { above, reciprocal: square.sqrt().recip() }
        };
        self.diagonal.iter().zip(&self.above).map(column).collect()
    }

    /// Returns `(AᵀA + l2 I)⁻¹ g` for each `l2` in `penalties`. The solution for column `j` of `g`
    /// and penalty `l` is column `j * penalties.len() + l` of the result.
    pub fn solve(&self, penalties: &[f64], g: View<'_, f64>) -> Result<Matrix<f64>> {
        let rotated = inner(self.p.all(), g)?;
        let mut solutions = zeros(g.nrows(), g.ncols() * penalties.len())?;
        for (l, factor) in penalties.iter().map(|&l2| self.shifted_factor(l2)).enumerate() {
            for j in 0..g.ncols() {
                let x = solutions.col_mut(j * penalties.len() + l);
                let mut previous = 0.0;
                for ((x, g), ShiftedFactorColumn { above, reciprocal }) in
                    x.iter_mut().zip(rotated.col(j)).zip(&factor)
                {
                    *x = (g - above * previous) * reciprocal;
                    previous = *x;
                }
                previous = 0.0;
                for (x, ShiftedFactorColumn { above, reciprocal }) in
                    x.iter_mut().zip(&factor).rev()
                {
                    *x = (*x - previous) * reciprocal;
                    previous = above * *x;
                }
            }
        }
        product(self.p.all(), solutions.all())
    }

    /// Returns the diagonal of `q (BᵀB + l2 I)⁻¹ qᵀ`, as one column for each `l2` in `penalties`.
    pub fn inverse_diagonals(&self, penalties: &[f64], q: View<'_, f64>) -> Result<Matrix<f64>> {
        /// This many rows of `q` go through forward substitution side by side, and stay in cache
        /// for all the penalties.
        const RECURRENCE_ROWS: usize = 32;
        let factors = Vec::from_iter(penalties.iter().map(|&l2| self.shifted_factor(l2)));
        let mut diagonals = zeros(q.nrows(), penalties.len())?;
        let work = 8.0 * (q.len() * penalties.len()) as f64;
        parallel::for_each(
            row_blocks(diagonals.all_mut(), RECURRENCE_ROWS),
            work,
            |(first, mut out)| {
                let height = out.nrows();
                let mut strip = zeros(RECURRENCE_ROWS, q.ncols())?;
                copy_into(strip.rows_mut(0, height), q.rows(first, height));
                for (l, factor) in factors.iter().enumerate() {
                    let sums = vectorized(
                        #[inline(always)]
                        || {
                            let [mut previous, mut sums] = [[0.0; RECURRENCE_ROWS]; 2];
                            let (columns, _) = strip.as_slice().as_chunks::<RECURRENCE_ROWS>();
                            for (column, ShiftedFactorColumn { above, reciprocal }) in
                                columns.iter().zip(factor)
                            {
                                for i in 0..RECURRENCE_ROWS {
                                    previous[i] = (column[i] - above * previous[i]) * reciprocal;
                                    sums[i] += previous[i] * previous[i];
                                }
                            }
                            sums
                        },
                    );
                    out.col_mut(l).copy_from_slice(&sums[..height]);
                }
                Ok(())
            },
        )?;
        Ok(diagonals)
    }
}
