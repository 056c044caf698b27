//! Ridge solutions for many penalties, from one SVD of the triangle.
//!
//! A penalty is the same for all columns but the first `free`, which have none. With those
//! eliminated, let the rest be `U Σ Vᵀ` and `c = Uᵀ b`. The solution is `V Σ / (Σ² + l2) c`. Each
//! direction has the Tikhonov filter factor `Σ² / (Σ² + l2)` in the fit, and leaves the share
//! `l2 / (Σ² + l2)` of its part to the residual and to `1 - leverage`.

use crate::error::Result;
use crate::factor::dense::{product, solve_upper, subtract};
use crate::factor::estimate::rounding_level;
use crate::factor::svd::{SingularVectors, svd};
use crate::factor::triangle::Triangle;
use crate::kernel::scale_columns;
use crate::matrix::{Columns, ColumnsMut, Matrix, copy_into, copy_of, identity, zeros};
use crate::scalar::{Scalar, norm};

/// An SVD's errors are relative to the largest value, whatever the units of the columns. Up to this
/// ratio to the smallest that matters, eleven digits are left; beyond it each penalty needs a
/// separate QR.
const SPREAD_LIMIT: f64 = 1e5;

/// The SVD of a triangle, from which the ridge solution for any uniform penalty follows.
pub struct RidgePath {
    /// The number of leading columns that have no penalty.
    pub(super) free: usize,
    /// The matrix `F` for which `A F` is the free columns made orthonormal, followed by `U`.
    pub(super) root: Matrix<f64>,
    /// The rotated right-hand sides `(A F)ᵀ B`.
    pub(super) rotated: Matrix<f64>,
    /// The singular values `Σ` that are kept.
    pub(super) values: Vec<f64>,
    /// The least penalty that the path is accurate for.
    pub least: f64,
}

impl RidgePath {
    /// Prepares the path for penalties of `least` and more, unless one SVD would not be accurate
    /// enough.
    pub fn new(triangle: &Triangle<f64>, free: usize, least: f64) -> Result<Option<Self>> {
        let (rows, n) = triangle.r().shape();
        // Weights move every exponent alike. Other scalings mean extreme data, which is left to a
        // QR.
        let exponent = triangle.exponent(0);
        if rows <= free
            || exponent.abs() > 200
            || (0..triangle.data.ncols()).any(|j| triangle.exponent(j) != exponent)
        {
            return Ok(None);
        }
        let data = triangle.data.map(|entry| entry.ldexp(exponent));
        let parts = svd(
            data.view_range(free.., free..n),
            SingularVectors::Right(data.view_range(free.., n..)),
        )?;
        let largest = parts.values[0];
        let kept = parts.values.iter().take_while(|&&value| value * SPREAD_LIMIT > largest).count();
        // What is dropped must be rounding noise, on which the penalty keeps the solution at zero.
        let penalty_decides = least.sqrt() * SPREAD_LIMIT * SPREAD_LIMIT > largest && least > 0.0;
        let dropped_is_noise =
            parts.values[kept..].iter().all(|&value| value <= rounding_level(n) * largest);
        // A column that is all but constant must not pass for one that varies.
        let uncentred = (free..n).map(|j| norm(data.col(j))).fold(0.0, f64::max);
        let varies = parts.values[..kept]
            .iter()
            .all(|&value| value.hypot(least.sqrt()) * SPREAD_LIMIT * SPREAD_LIMIT > uncentred);
        if !varies || (kept < n - free && !(penalty_decides && dropped_is_noise)) {
            return Ok(None);
        }

        let mut root = zeros(n, free + kept)?;
        copy_into(root.view_range_mut(free.., free..), parts.v.columns(0, kept));
        scale_columns(root.columns_range_mut(free..), |j| parts.values[j].recip());
        let mut head = identity(free, free + kept)?;
        subtract(head.all_mut(), data.view_range(..free, ..n), root.all())?;
        solve_upper(data.view_range(..free, ..free), head.all_mut())?;
        copy_into(root.rows_mut(0, free), head.all());

        let mut rotated = copy_of(data.view_range(..free + kept, n..))?;
        copy_into(rotated.rows_range_mut(free..), parts.u.rows(0, kept));
        Ok(Some(Self { free, root, rotated, values: parts.values[..kept].to_vec(), least }))
    }

    /// Returns the rank that `A` has when no penalty is added.
    pub fn rank(&self) -> usize {
        self.root.ncols()
    }

    /// Returns the filter factor `σ² / (σ² + l2)` of direction `i`, which is its share in the fit.
    pub(super) fn filter_factor(&self, i: usize, l2: f64) -> f64 {
        if i < self.free {
            return 1.0;
        }
        let square = self.values[i - self.free].powi(2);
        square / (square + l2)
    }

    /// Returns one minus the filter factor of direction `i`, without cancellation.
    pub(super) fn residual_factor(&self, i: usize, l2: f64) -> f64 {
        if i < self.free {
            return 0.0;
        }
        l2 / (self.values[i - self.free].powi(2) + l2)
    }

    /// Computes the solutions in the user's units, where `l2(target)` is the penalty of a target.
    pub fn solve(&self, l2: impl Fn(usize) -> f64) -> Result<Matrix<f64>> {
        let mut shrunk = copy_of(self.rotated.all())?;
        for target in 0..shrunk.ncols() {
            let l2 = l2(target);
            for (entry, value) in shrunk.col_mut(target)[self.free..].iter_mut().zip(&self.values) {
                *entry *= value * value / (value * value + l2);
            }
        }
        product(self.root.all(), shrunk.all())
    }
}
