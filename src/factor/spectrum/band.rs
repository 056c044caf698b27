//! Reduces a dense matrix to an upper band, with nearly all of the work in matrix products.
//!
//! Each step factors a panel of [`BAND`] columns and applies its reflectors from the left, and then
//! does the same from the right for the rows beside the panel's triangle.

use crate::error::Result;
use crate::factor::dense::product_work;
use crate::factor::householder::{Block, Side};
use crate::kernel::{BAND, Band, Tile, subtract_product};
use crate::matrix::{
    Columns, ColumnsMut, View, ViewMut, adjoint_of, copy_into, row_blocks, split_columns,
    split_rows,
};
use crate::parallel;
use crate::scalar::Scalar;

/// Rows in one task of a reflection from the right; a multiple of every strip height.
const TASK_ROWS: usize = 96;

/// A band with the singular values of `rest`, which must not be wide and is overwritten.
pub fn reduce<T: Scalar>(mut rest: ViewMut<'_, T>) -> Result<Band<T>> {
    let n = rest.ncols();
    let mut band = Band::new(n)?;
    for first in (0..n).step_by(BAND) {
        let width = BAND.min(n - first);
        let (mut panel, right) = split_columns(rest, width);
        let block = Block::factor(panel.all_mut())?;
        for j in 0..width {
            (0..=j).for_each(|i| *band.entry_mut(first + i, first + j) = panel[(i, j)]);
        }
        if right.ncols() == 0 {
            break;
        }
        let (mut top, mut body) = split_rows(right, width);
        if !is_identity(&block) {
            block.apply(panel.rows_range(width..), top.all_mut(), body.all_mut(), Side::Adjoint)?;
        }

        let mut rows = adjoint_of(top.all())?;
        let count = width.min(rows.nrows());
        let (mut panel, beyond) = split_columns(rows.all_mut(), count);
        let block = Block::factor(panel.all_mut())?;
        // With fewer columns left than rows, the reflectors are square and have no tails.
        let (beyond, none) = split_rows(beyond, count);
        block.apply(panel.rows_range(count..), beyond, none, Side::Adjoint)?;
        for i in 0..width {
            for j in 0..count.min(i + 1) {
                *band.entry_mut(first + i, first + width + j) = rows[(j, i)].conjugate();
            }
        }
        if !is_identity(&block) {
            copy_into(rows.view_mut((0, 0), (count, count)), block.head.all());
            apply_right(rows.columns(0, count), block.t.all(), body.all_mut())?;
        }
        rest = body;
    }
    Ok(band)
}

/// Whether every column was negligible. Products with them would be subnormal, and slow.
fn is_identity<T: Scalar>(block: &Block<T>) -> bool {
    block.t.iter().all(|&entry| entry == T::ZERO)
}

/// `a -= a v t vᴴ`.
fn apply_right<T: Scalar>(v: View<'_, T>, t: View<'_, T>, a: ViewMut<'_, T>) -> Result<()> {
    let (width, adjoint) = (v.ncols(), adjoint_of(v)?);
    let work = 2.0 * product_work::<T>(a.nrows(), a.ncols(), width);
    parallel::for_each(row_blocks(a, TASK_ROWS), work, |(_, a)| {
        let mut scratch = Tile::new(a.nrows(), 2 * width)?;
        let (mut products, mut weights) = split_columns(scratch.view_mut(), width);
        subtract_product(products.all_mut(), a.all(), v);
        subtract_product(weights.all_mut(), products.all(), t);
        subtract_product(a, weights.all(), adjoint.all());
        Ok(())
    })
}
