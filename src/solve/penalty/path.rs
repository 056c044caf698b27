//! Ridge solutions and leave-one-out residuals for many penalties, from one SVD of the triangle.
//!
//! A penalty is the same for all columns but the first `free`, which have none. With those
//! eliminated, let the rest be `U Σ Vᵀ` and `c = Uᵀ b`. The solution is `V Σ / (Σ² + l2) c`; each
//! direction leaves the share `l2 / (Σ² + l2)` of its part of the residual and of `1 - leverage`.

use crate::error::Result;
use crate::factor::dense::{product, solve_upper, subtract};
use crate::factor::estimate::rounding_level;
use crate::factor::svd::{SingularVectors, svd};
use crate::factor::triangle::Triangle;
use crate::kernel::{Tile, scale_columns, scale_rows, subtract_product};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, View, ViewMut, copy_into, copy_of, identity, split_columns,
    tabulate, zeros,
};
use crate::scalar::{Scalar, norm};

/// An SVD's errors are relative to the largest value, whatever the units of the columns. Up to this
/// ratio to the smallest that matters, eleven digits are left; beyond it each penalty needs its own QR.
const SPREAD_LIMIT: f64 = 1e5;

/// From weighted rows of `A` and `B`, writes for each of its candidates `1 - leverage`, and then
/// for each right-hand side the candidates' residuals.
pub type Scorer<'a> =
    dyn Fn(View<'_, f64>, View<'_, f64>, ViewMut<'_, f64>) -> Result<()> + Sync + 'a;

pub struct RidgePath {
    free: usize,
    /// `F`, for which `A F` is the free columns made orthonormal, and then `U`.
    root: Matrix<f64>,
    /// `(A F)ᵀ B`.
    rotated: Matrix<f64>,
    values: Vec<f64>,
}

impl RidgePath {
    /// The path for penalties of `least` and more, unless one SVD would not be accurate enough.
    pub fn new(triangle: &Triangle<f64>, free: usize, least: f64) -> Result<Option<Self>> {
        let (rows, n) = triangle.r().shape();
        // Weights move every exponent alike. Other scalings mean extreme data, for the careful route.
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
        // Nor may a column that is all but constant pass for one that varies.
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
        Ok(Some(Self { free, root, rotated, values: parts.values[..kept].to_vec() }))
    }

    /// The rank of the columns without a penalty.
    pub fn rank(&self) -> usize {
        self.root.ncols()
    }

    /// The share of direction `i` that a penalty keeps in the fit, and the share that it leaves.
    fn shares(&self, i: usize, l2: f64) -> (f64, f64) {
        let Some(square) = i.checked_sub(self.free).map(|i| self.values[i].powi(2)) else {
            return (1.0, 0.0);
        };
        (square / (square + l2), l2 / (square + l2))
    }

    /// The solutions for one penalty, in the user's units.
    pub fn solve(&self, l2: f64) -> Result<Matrix<f64>> {
        let mut shrunk = copy_of(self.rotated.all())?;
        scale_rows(
            shrunk.all_mut(),
            &(0..self.rank()).map(|i| self.shares(i, l2).0).collect::<Vec<_>>(),
        );
        product(self.root.all(), shrunk.all())
    }

    /// Scores every penalty. With `interpolates`, the
    /// columns span all the rows, so that what lies outside them is exactly zero.
    pub fn residuals(&self, penalties: &[f64], interpolates: bool) -> Result<Box<Scorer<'_>>> {
        let (rank, count, targets) = (self.rank(), penalties.len(), self.rotated.ncols());
        let outside = if interpolates { 0.0 } else { 1.0 };
        // Negated, as the kernel subtracts.
        let weight = |i, l: usize| {
            if interpolates {
                -self.shares(i, penalties[l]).1
            } else {
                self.shares(i, penalties[l]).0
            }
        };
        let of_leverage = tabulate(rank, count, weight)?;
        let of_fit = tabulate(rank, count * targets, |i, j| {
            weight(i, j % count) * self.rotated[(i, j / count)]
        })?;
        let negated_root = -&self.root;
        Ok(Box::new(move |a: View<'_, f64>, b: View<'_, f64>, out: ViewMut<'_, f64>| {
            let mut q = Tile::new(a.nrows(), rank)?;
            let mut q = q.view_mut();
            subtract_product(q.all_mut(), a, negated_root.all());
            let (mut slack, mut residuals) = split_columns(out, count);
            for j in 0..count * targets {
                residuals
                    .col_mut(j)
                    .iter_mut()
                    .zip(b.col(j / count))
                    .for_each(|(r, b)| *r = outside * b);
            }
            subtract_product(residuals, q.all(), of_fit.all());
            (0..rank).for_each(|j| q.col_mut(j).iter_mut().for_each(|entry| *entry *= *entry));
            (0..count).for_each(|j| slack.col_mut(j).fill(outside));
            subtract_product(slack, q.all(), of_leverage.all());
            Ok(())
        }))
    }
}
