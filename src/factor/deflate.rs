//! Deflation cuts a triangle that is far from full rank down to the rows that hold more than each
//! column's rounding noise. Later steps then cost in proportion to the rank.

use super::pivoted::pivot_until;
use super::triangle::Triangle;
use crate::error::Result;
use crate::kernel::{scale_columns, squared_norm};
use crate::matrix::{Columns, ColumnsMut, View, copy_of, zeros};
use crate::scalar::{EPS, Scalar, exponent_of, power_of_two, sum_of_squares};

/// The dropped rows may hold this fraction of a column's squared norm. That changes the column no
/// more than the rounding errors of its reduction did.
const SQUARED_DEFLATION_TOLERANCE: f64 = (16.0 * EPS) * (16.0 * EPS);
/// Deflation gains nothing on a triangle with fewer rows than this.
const MIN_ROWS_TO_DEFLATE: usize = 12;
/// Column pivoting gains nothing on a triangle with fewer rows than this.
const MIN_ROWS_TO_PIVOT: usize = 64;
/// If a third of the pivots are below this fraction of their columns' norms, column pivoting will
/// find rows to drop.
const TINY_PIVOT_RATIO: f64 = 1e-12;

/// Returns the number of leading rows that the first `n` columns need, plus one row of noise, so
/// that the rank is still seen to be below the number of rows. Returns `None` unless more than an
/// eighth of the rows are noise.
#[inline]
fn needed_rows<T: Scalar>(matrix: View<'_, T>, n: usize) -> Option<usize> {
    let rows = matrix.nrows();
    let mut kept = 0;
    for j in (0..n).rev() {
        let column = matrix.col(j);
        let mut allowance = SQUARED_DEFLATION_TOLERANCE * sum_of_squares(column);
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
    /// Drops the trailing rows of `R` that hold only rounding noise, if there are enough of them.
    /// The same rows of `Z` are added to the residual sums of squares.
    #[inline]
    pub fn deflate(&mut self) -> Result<()> {
        let (rows, n) = self.r().shape();
        if rows < MIN_ROWS_TO_DEFLATE {
            return Ok(());
        }
        if let Some(kept) = needed_rows(self.data.all(), n) {
            for (target, rss) in self.rss.iter_mut().enumerate() {
                *rss += sum_of_squares(&self.data.col(n + target)[kept..]);
            }
            self.data = copy_of(self.data.rows(0, kept))?;
        }
        let rows = self.data.nrows();
        let is_tiny = |&j: &usize| {
            self.data[(j, j)].modulus_squared() < TINY_PIVOT_RATIO.powi(2) * self.squared_norm(j)
        };
        if rows >= MIN_ROWS_TO_PIVOT && 3 * (0..rows).filter(is_tiny).count() >= rows {
            self.deflate_pivoted()
        } else {
            Ok(())
        }
    }

    /// Deflates after QR with column pivoting, and then restores the order of the columns. Where
    /// neighbouring columns are alike, as those of a blurring matrix are, the noise is not in the
    /// last rows until pivoting has put it there.
    fn deflate_pivoted(&mut self) -> Result<()> {
        let (rows, n) = self.r().shape();
        let mut matrix = copy_of(self.data.all())?;
        let exponents: Vec<i32> = self.norms().into_iter().map(exponent_of).collect();
        scale_columns(matrix.columns_mut(0, n), |j| power_of_two(-exponents[j]));
        let is_noise = |rest: View<'_, T>| {
            (0..rest.ncols())
                .all(|j| squared_norm(rest.col(j)) <= SQUARED_DEFLATION_TOLERANCE / 4.0)
        };
        let order = pivot_until(matrix.all_mut(), 0, n, rows - rows / 8, is_noise)?;
        let Some(kept) = needed_rows(matrix.all(), n) else { return Ok(()) };
        let mut block = zeros(kept, matrix.ncols())?;
        for (from, to) in order.into_iter().chain(n..matrix.ncols()).enumerate() {
            block.col_mut(to).copy_from_slice(&matrix.col(from)[..kept]);
        }
        scale_columns(block.columns_mut(0, n), |j| power_of_two(exponents[j]));
        self.data = Self::of_block(block.all_mut(), n)?.data;
        for (target, rss) in self.rss.iter_mut().enumerate() {
            *rss += sum_of_squares(&matrix.col(n + target)[kept..]);
        }
        Ok(())
    }
}
