//! The solutions of many targets, each at its own weight, from the generalised SVD.
//!
//! With the directions as the columns of `X`, the inverse of the normal matrix is
//! `X diag(1 / (c² + l2 s²)) Xᴴ`. One step of refinement against the two triangles removes the errors of
//! that inverse, and leaves those of a QR factorisation.

use super::decomposition::GeneralisedSvd;
use crate::error::Result;
use crate::factor::dense::{inner, product, subtract};
use crate::factor::estimate::rounding_level;
use crate::kernel::{scale_columns, scale_rows};
use crate::matrix::{Columns, ColumnsMut, Matrix, copy_of};
use crate::scalar::{EPS, Scalar, norm, sum_of_squares};
use crate::solve::{Residual, Solution};

/// A solution whose error may be larger than this is left to a factorisation of its own.
const LARGEST_SHARED_ERROR: f64 = 1e-8;

impl<T: Scalar> GeneralisedSvd<T> {
    /// Solves each target at its entry of `weights`, if there are directions. The targets that need more
    /// care have an infinite error.
    pub fn solve(&self, weights: &[f64]) -> Result<Option<Solution<T>>> {
        let Self { data, operator, pairs, .. } = self;
        let Some(directions) = &self.directions else { return Ok(None) };
        let n = pairs.len();
        let weights = Vec::from_iter(weights.iter().map(|weight| weight.ldexp(-2 * self.balance)));
        let solve_diagonal = |mut right: Matrix<T>| {
            for (j, l2) in weights.iter().enumerate() {
                for (entry, pair) in right.col_mut(j).iter_mut().zip(pairs) {
                    *entry = entry.unscale(pair.cosine.powi(2) + l2 * pair.sine.powi(2));
                }
            }
            product(directions.all(), right.all())
        };
        let residuals_of = |y: &Matrix<T>| {
            let mut residuals = copy_of(data.z())?;
            subtract(residuals.all_mut(), data.r(), y.all()).map(|()| residuals)
        };
        let mut right = copy_of(self.coordinates.all())?;
        scale_rows(right.all_mut(), &Vec::from_iter(pairs.iter().map(|pair| pair.cosine)));
        let mut y = solve_diagonal(right)?;

        let mut of_penalty = product(operator.r(), y.all())?;
        let penalties = Vec::from_iter(
            (0..weights.len()).map(|j| weights[j] * sum_of_squares(of_penalty.col(j))),
        );
        scale_columns(of_penalty.all_mut(), |j| weights[j]);
        let gradients =
            inner(data.r(), residuals_of(&y)?.all())? - inner(operator.r(), of_penalty.all())?;
        let corrections = solve_diagonal(inner(directions.all(), gradients.all())?)?;
        y += &corrections;
        let residuals = residuals_of(&y)?;

        let sizes = ColumnSizes::of(self, directions);
        let mut solution = Solution::new(y, Vec::new(), Vec::new(), n);
        for (target, &l2) in weights.iter().enumerate() {
            let rss = data.rss[target] + sum_of_squares(residuals.col(target));
            let length = sizes.length(solution.x.col(target), l2);
            let inverse_norm = sizes.inverse_norm(self, l2);
            let size = (data.rss[target] + sum_of_squares(data.z().col(target))).sqrt();
            let of_rounding = rounding_level(n)
                * inverse_norm
                * (length + size + inverse_norm * (rss + penalties[target]).sqrt());
            let error = (of_rounding + sizes.length(corrections.col(target), l2)) / length + EPS;
            solution.error.push(if error <= LARGEST_SHARED_ERROR { error } else { f64::INFINITY });
            solution.cond = solution.cond.max(inverse_norm);
            let exponent = data.exponent(n + target);
            solution.residuals.push(Residual { square: rss, exponent });
            for (j, entry) in solution.x.col_mut(target).iter_mut().enumerate() {
                *entry = entry.ldexp(exponent - data.exponent(j));
            }
        }
        Ok(Some(solution))
    }
}

/// Squared norms that give lengths on unit columns of `[A; √l2 D]`. Each pair has the part that `A`
/// gives, and the part that `D` gives at a weight of 1.
struct ColumnSizes {
    of_columns: Vec<[f64; 2]>,
    of_directions: Vec<[f64; 2]>,
}

impl ColumnSizes {
    fn of<T: Scalar>(decomposition: &GeneralisedSvd<T>, directions: &Matrix<T>) -> Self {
        let parts = [&decomposition.data, &decomposition.operator];
        let n = directions.ncols();
        let of_columns =
            Vec::from_iter((0..n).map(|j| parts.map(|part| norm(part.r().col(j)).powi(2))));
        let of_direction = |i: usize| {
            let terms = || directions.col(i).iter().zip(&of_columns);
            [0, 1].map(|part| {
                terms().map(|(entry, squares)| entry.modulus_squared() * squares[part]).sum()
            })
        };
        Self { of_directions: (0..n).map(of_direction).collect(), of_columns }
    }

    /// The length of a solution `y` at the weight `l2`.
    fn length<T: Scalar>(&self, y: &[T], l2: f64) -> f64 {
        let terms = y.iter().zip(&self.of_columns);
        terms
            .map(|(y, [of_data, of_penalty])| y.modulus_squared() * (of_data + l2 * of_penalty))
            .sum::<f64>()
            .sqrt()
    }

    /// The Frobenius norm of the pseudoinverse at the weight `l2`.
    fn inverse_norm<T: Scalar>(&self, decomposition: &GeneralisedSvd<T>, l2: f64) -> f64 {
        let terms = self.of_directions.iter().zip(&decomposition.pairs).map(
            |([of_data, of_penalty], pair)| {
                (of_data + l2 * of_penalty) / (pair.cosine.powi(2) + l2 * pair.sine.powi(2))
            },
        );
        terms.sum::<f64>().sqrt()
    }
}
