//! Products of the rows of a banded problem with its targets and its residuals, in double-double.

use super::band::for_each_step;
use super::number::TargetNumber;
use super::side::Side;
use crate::error::Result;
use crate::matrix::{Columns, Matrix};
use crate::solve::iterative::sparse::block::Block;

/// Returns the entries of some targets in one row. Lanes beyond the last target get zero.
#[inline(always)]
fn target_row<N: TargetNumber>(b: &Matrix<f64>, row: usize) -> N {
    N::from_lanes(
        #[inline(always)]
        |lane| if lane < b.ncols() { b.col(lane)[row] } else { 0.0 },
    )
}

/// The rows of one block that are on one side. Vectors are in that side's order of the unknowns.
pub struct SideRows<'a> {
    block: &'a Block<'a>,
    side: &'a Side,
    rows: &'a [u32],
}

impl<'a> SideRows<'a> {
    /// Takes the rows of the block with this `index`.
    pub fn of(blocks: &'a [Block<'a>], index: usize, side: &'a Side) -> Self {
        Self { block: &blocks[index], side, rows: &side.rows[index] }
    }

    /// Calls `visit` with the index and the residual `b - A x` of each row. A missing `b` or `x` stands
    /// for zeros.
    #[inline(always)]
    fn for_each_residual<N: TargetNumber>(
        &self,
        b: Option<&Matrix<f64>>,
        x: Option<&[N]>,
        mut visit: impl FnMut(usize, N),
    ) -> Result<()> {
        let matrix = &self.block.matrix;
        for_each_step(
            self.rows.len(),
            matrix.entries() / matrix.rows().max(1) + 1,
            #[inline(always)]
            |step| {
                let row = self.rows[step] as usize;
                let mut residual = match b {
                    Some(b) => target_row(b, row),
                    None => N::ZERO,
                };
                if let Some(x) = x {
                    matrix.for_each_in_line(
                        row,
                        #[inline(always)]
                        |j, value| {
                            residual = residual.minus_multiple(value, x[self.side.place_of(j)])
                        },
                    );
                    residual = residual.renormalized();
                }
                visit(row, residual);
            },
        )
    }

    /// Adds `Aᵀ W (b - A x)` to `sums`. A missing `b` or `x` stands for zeros.
    pub fn add_normal_residual<N: TargetNumber>(
        &self,
        b: Option<&Matrix<f64>>,
        x: Option<&[N]>,
        sums: &mut [N],
    ) -> Result<()> {
        self.for_each_residual(
            b,
            x,
            #[inline(always)]
            |row, residual| {
                let weighted = residual.times(N::constant(self.block.weight(row).into()));
                self.block.matrix.for_each_in_line(
                    row,
                    #[inline(always)]
                    |j, value| {
                        let sum = &mut sums[self.side.place_of(j)];
                        *sum = sum.minus_multiple(-value, weighted).renormalized();
                    },
                );
            },
        )
    }

    /// Returns the weighted sum of the squares of `b - A x`. A missing `b` stands for zeros.
    pub fn residual_sum_of_squares<N: TargetNumber>(
        &self,
        b: Option<&Matrix<f64>>,
        x: &[N],
    ) -> Result<N> {
        // No term is negative, so the sum needs renormalising only at its end.
        let mut sum = N::ZERO;
        self.for_each_residual(
            b,
            Some(x),
            #[inline(always)]
            |row, residual: N| {
                sum = sum.minus_multiple(-self.block.weight(row), residual.times(residual));
            },
        )?;
        Ok(sum.renormalized())
    }
}
