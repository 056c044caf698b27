//! Exact leave-one-out for any number of ridges, from one bidiagonal.
//!
//! With `G = (MᵀM + l2)⁻¹` on the weighted rows, a row's residual when it is
//! left out is its entry of `G y` over its diagonal entry of `G`. Neither is a difference from 1.

use super::{CONDITION_LIMIT, RowSpace, SAFE};
use crate::error::Result;
use crate::matrix::{Columns, Matrix, tabulate};
use crate::model::data::Data;
use crate::solve::plan::{self, Route};

/// The errors of `G` go with its norm. A diagonal entry below this share of that is lost in them.
const LEAST_SHARE: f64 = 1e-10;

impl RowSpace {
    /// The weighted residuals, with a column for each of `penalties` for each target in turn, unless
    /// the rows are too nearly dependent for the least of them.
    pub fn leave_one_out(&self, data: &Data<'_>, penalties: &[f64]) -> Result<Option<Matrix<f64>>> {
        let (Some(y), Some(found)) = (Self::targets(data)?, &self.bidiagonal) else {
            return Ok(None);
        };
        let is_sound = |&l2: &f64| {
            let ends = found.extremes(l2);
            l2 < SAFE.end && ends.cond() <= CONDITION_LIMIT && ends.smallest > self.noise
        };
        if !penalties.iter().all(is_sound) {
            return Ok(None);
        }
        let residuals =
            self.centring.outward(&found.solve(penalties, self.centring.inward(y).all())?)?;
        let (diagonal, count) = (
            found.inverse_diagonals(penalties, self.centring.outward(&found.p)?.all())?,
            penalties.len(),
        );
        let is_lost = |(j, &l2): (usize, &f64)| {
            diagonal
                .col(j)
                .iter()
                .any(|own| own * found.extremes(l2).smallest.powi(2) < LEAST_SHARE)
        };
        if penalties.iter().enumerate().any(is_lost) {
            return Ok(None);
        }
        plan::note(&Route::RowSpace);
        tabulate(residuals.nrows(), residuals.ncols(), |i, j| {
            residuals[(i, j)] / diagonal[(i, j % count)]
        })
        .map(Some)
    }

    /// The square root of each row's weight.
    pub fn roots(&self) -> &[f64] {
        &self.centring.roots
    }
}
