//! Exact leave-one-out residuals for any number of ridges, from one bidiagonal form.
//!
//! Let `G = (MᵀM + l2)⁻¹`, taken back to the weighted rows. The residual of a row that is left out is
//! its entry of `G y` over its diagonal entry of `G`. Neither is a difference from 1, so neither cancels.

use super::centring::UNSCALED_RANGE;
use super::factored::{Factor, RowSpace, are_unscaled};
use super::normal_inverse::ROW_CONDITION_LIMIT;
use crate::error::Result;
use crate::matrix::{Columns, Matrix, tabulate};

/// The errors of `G` go with its norm. A diagonal entry below this share of that norm is lost in them.
const LEAST_DIAGONAL_SHARE: f64 = 1e-10;

impl RowSpace {
    /// The weighted leave-one-out residuals of the targets `y`, with a column for each of `penalties`
    /// for each target in turn. It declines rows that are too nearly dependent for the least penalty.
    pub fn leave_one_out(&self, y: Matrix<f64>, penalties: &[f64]) -> Result<Option<Matrix<f64>>> {
        let Factor::Bidiagonal { bidiagonal, .. } = &self.factor else { return Ok(None) };
        let is_sound = |&l2: &f64| {
            let extremes = bidiagonal.extremes(l2);
            l2 < UNSCALED_RANGE.end
                && extremes.cond() <= ROW_CONDITION_LIMIT
                && extremes.smallest > self.noise
        };
        if !are_unscaled(&y) || !penalties.iter().all(is_sound) {
            return Ok(None);
        }
        let products = bidiagonal.solve(penalties, self.centring.inward(y).all())?;
        let products = self.centring.outward(&products)?;
        let diagonals =
            bidiagonal.inverse_diagonals(penalties, self.centring.outward(&bidiagonal.p)?.all())?;
        for (j, &l2) in penalties.iter().enumerate() {
            let least_entry = LEAST_DIAGONAL_SHARE / bidiagonal.extremes(l2).smallest.powi(2);
            if diagonals.col(j).iter().any(|&entry| entry < least_entry) {
                return Ok(None);
            }
        }
        let residual = |i: usize, j: usize| products[(i, j)] / diagonals[(i, j % penalties.len())];
        tabulate(products.nrows(), products.ncols(), residual).map(Some)
    }
}
