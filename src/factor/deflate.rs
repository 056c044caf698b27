//! Cuts a triangle that is far from full rank down to the rows that hold more than each column's
//! rounding noise. Later steps then cost in proportion to the rank.

use super::pivoted::pivot_until;
use super::triangle::Triangle;
use crate::error::Result;
use crate::kernel::{scale_columns, squared_norm};
use crate::matrix::{Columns, ColumnsMut, View, copy_of, zeros};
use crate::scalar::{EPS, Scalar, exponent_of, power_of_two, sum_of_squares};

/// The square of the share of a column that may go: no more than reducing it has changed.
const NOISE: f64 = (16.0 * EPS) * (16.0 * EPS);
/// With fewer rows there is nothing to gain.
const LEAST_ROWS: usize = 12;
/// Nor, with fewer than this, from pivoting.
const LEAST_PIVOTED: usize = 64;
/// If a third of the pivots are below this share of their columns, pivoting will find rows to drop.
const TINY_PIVOT: f64 = 1e-12;

/// The leading rows that the first `n` columns need, with one row of noise, so that the rank is still
/// seen to be below the number of rows. `None` unless an eighth of them can go.
#[inline]
fn needed_rows<T: Scalar>(matrix: View<'_, T>, n: usize) -> Option<usize> {
    let (rows, mut kept) = (matrix.nrows(), 0);
    for j in (0..n).rev() {
        let column = matrix.col(j);
        let mut allowance = NOISE * sum_of_squares(column);
        let is_needed = |&i: &usize| {
            allowance -= column[i].modulus_squared();
            allowance < 0.0
        };
        kept = (kept..rows).rev().find(is_needed).map_or(kept, |i| i + 1);
        if kept >= rows - rows / 8 {
            return None;
        }
    }
    Some(kept + 1)
}

impl<T: Scalar> Triangle<T> {
    #[inline]
    pub fn deflate(&mut self) -> Result<()> {
        let (rows, n) = self.r().shape();
        if rows < LEAST_ROWS {
            return Ok(());
        }
        if let Some(kept) = needed_rows(self.data.all(), n) {
            for (target, rest) in self.rest.iter_mut().enumerate() {
                *rest += sum_of_squares(&self.data.col(n + target)[kept..]);
            }
            self.data = copy_of(self.data.rows(0, kept))?;
        }
        let rows = self.data.nrows();
        let is_tiny =
            |&j: &usize| self.data[(j, j)].modulus_squared() < TINY_PIVOT.powi(2) * self.square(j);
        if rows >= LEAST_PIVOTED && 3 * (0..rows).filter(is_tiny).count() >= rows {
            self.deflate_pivoted()
        } else {
            Ok(())
        }
    }

    /// Where neighbouring columns are alike, as a blur's are, the noise is not in the last rows until
    /// pivoting has put it there.
    fn deflate_pivoted(&mut self) -> Result<()> {
        let ((rows, n), mut matrix) = (self.r().shape(), copy_of(self.data.all())?);
        let orders: Vec<i32> = self.norms().into_iter().map(exponent_of).collect();
        scale_columns(matrix.columns_mut(0, n), |j| power_of_two(-orders[j]));
        let is_noise =
            |rest: View<'_, T>| (0..rest.ncols()).all(|j| squared_norm(rest.col(j)) <= NOISE / 4.0);
        let order = pivot_until(matrix.all_mut(), 0, n, rows - rows / 8, is_noise)?;
        let Some(kept) = needed_rows(matrix.all(), n) else { return Ok(()) };
        let mut block = zeros(kept, matrix.ncols())?;
        for (from, to) in order.into_iter().chain(n..matrix.ncols()).enumerate() {
            block.col_mut(to).copy_from_slice(&matrix.col(from)[..kept]);
        }
        scale_columns(block.columns_mut(0, n), |j| power_of_two(orders[j]));
        self.data = Self::of_block(block.all_mut(), n)?.data;
        for (target, rest) in self.rest.iter_mut().enumerate() {
            *rest += sum_of_squares(&matrix.col(n + target)[kept..]);
        }
        Ok(())
    }
}
