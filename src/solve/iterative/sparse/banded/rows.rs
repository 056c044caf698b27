//! Products of the rows of a banded problem with its targets and its residuals, in double-double.

use super::band::for_each_step;
use super::number::TargetNumber;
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

/// Calls `visit` with the index and the residual `b - A x` of each row of a block. A missing `b` or
/// `x` stands for zeros.
#[inline(always)]
fn for_each_residual<N: TargetNumber>(
    block: &Block<'_>,
    b: Option<&Matrix<f64>>,
    x: Option<&[N]>,
    mut visit: impl FnMut(usize, N),
) -> Result<()> {
    let matrix = &block.matrix;
    for_each_step(
        matrix.rows(),
        matrix.entries() / matrix.rows().max(1) + 1,
        #[inline(always)]
        |row| {
            let mut residual = match b {
                Some(b) => target_row(b, row),
                None => N::ZERO,
            };
            if let Some(x) = x {
                matrix.for_each_in_line(
                    row,
                    #[inline(always)]
                    |j, value| residual = residual.minus_multiple(value, x[j]),
                );
                residual = residual.renormalized();
            }
            visit(row, residual);
        },
    )
}

/// Adds `Aᵀ W (b - A x)` to `sums`. A missing `b` or `x` stands for zeros.
pub fn add_normal_residual<N: TargetNumber>(
    block: &Block<'_>,
    b: Option<&Matrix<f64>>,
    x: Option<&[N]>,
    sums: &mut [N],
) -> Result<()> {
    for_each_residual(
        block,
        b,
        x,
        #[inline(always)]
        |row, residual| {
            let weighted = residual.times(N::constant(block.weight(row).into()));
            block.matrix.for_each_in_line(
                row,
                #[inline(always)]
                |j, value| sums[j] = sums[j].minus_multiple(-value, weighted).renormalized(),
            );
        },
    )
}

/// Returns the weighted sum of the squares of `b - A x`. A missing `x` stands for zeros.
pub fn residual_sum_of_squares<N: TargetNumber>(
    block: &Block<'_>,
    b: &Matrix<f64>,
    x: Option<&[N]>,
) -> Result<N> {
    let mut sum = N::ZERO;
    for_each_residual(
        block,
        Some(b),
        x,
        #[inline(always)]
        |row, residual: N| {
            sum = sum.minus_multiple(-block.weight(row), residual.times(residual)).renormalized();
        },
    )?;
    Ok(sum)
}
