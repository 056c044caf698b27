//! Newton's method on the dual, for an elastic net that keeps many more columns than it has rows.
//!
//! Given the residual `r`, a column with a ridge has `xⱼ = shrink(aⱼᵀ r) / rootⱼ²`, where `shrink`
//! is soft thresholding by the bound. The optimal `r` is orthogonal to the unpenalised columns and,
//! among such vectors, minimises the convex, piecewise quadratic
//!
//! `‖r‖² / 2 - bᵀ r + sum((shrink(aⱼᵀ r) / rootⱼ)²) / 2`.
//!
//! Each step solves with `I + sum(aⱼ aⱼᵀ / rootⱼ²)` over the columns in use, which has one row for
//! each row of the data, and may change any number of signs. Dividing by a small ridge magnifies
//! rounding errors, so the answer is refined, and kept only if it meets the optimality conditions.

use super::standardized::Standardized;
use crate::error::Result;
use crate::factor::dense::{inner, solve_normal, solve_upper, subtract};
use crate::factor::triangle::Triangle;
use crate::factor::updated::UpdatedQr;
use crate::interrupt;
use crate::matrix::{
    Columns, ColumnsMut, Matrix, as_column, as_column_mut, copy_of, identity, tabulate,
};
use crate::scalar::{EPS, norm};
use crate::solve::stopping::MOST_REFINEMENTS;

/// With up to this many more columns in use than rows, factoring the columns is as quick.
const SURPLUS_COLUMNS: usize = 128;
/// Newton's method takes a few dozen steps at worst; beyond this it is lost in rounding errors.
const MOST_DUAL_NEWTON_STEPS: usize = 200;
/// Halvings of the interval in a line search, which find the step to a billionth.
const DUAL_LINE_BISECTIONS: usize = 30;

/// Whether `x` uses enough columns for this method to pay, and every `l1` penalty comes with a
/// ridge.
pub fn suits(problem: &Standardized, x: &[f64]) -> bool {
    let is_smooth = |j| has_ridge(problem, j) || [0.0, f64::INFINITY].contains(&problem.bounds[j]);
    let most = problem.b.len() + SURPLUS_COLUMNS;
    !problem.is_positive
        && x.len() > most
        && columns_in_use(problem, x).count() > most
        && (0..x.len()).all(is_smooth)
}

/// Whether column `j` is not left out, and has a ridge whose root is above the column's rounding
/// error.
fn has_ridge(problem: &Standardized, j: usize) -> bool {
    problem.ridge_roots[j] > EPS && problem.bounds[j].is_finite()
}

/// Lists the columns that enter the Hessian at `x`. They have a ridge, and either a coefficient that is
/// not zero or no `l1` penalty.
fn columns_in_use(problem: &Standardized, x: &[f64]) -> impl Iterator<Item = usize> {
    (0..x.len())
        .filter(move |&j| has_ridge(problem, j) && (x[j] != 0.0 || problem.bounds[j] == 0.0))
}

/// Moves `x` to the optimum and returns its residual, or leaves `x` alone and returns `None`.
pub fn minimize(
    problem: &Standardized,
    x: &mut [f64],
    steps: &mut usize,
) -> Result<Option<Vec<f64>>> {
    let dual = DualNewton::new(problem)?;
    let mut residual = dual.residual_of(&mut x.to_vec())?;
    for _ in 0..MOST_DUAL_NEWTON_STEPS {
        interrupt::poll()?;
        *steps += 1;
        let correlations = problem.correlations(residual.as_slice())?;
        let mut trial: Vec<_> =
            (0..x.len()).map(|j| dual.coefficient(j, correlations[j])).collect();
        let used: Vec<_> = columns_in_use(problem, &trial).collect();
        let hessian = dual.hessian(&used)?;
        let direction = solve(&hessian, dual.residual_of(&mut trial)? - &residual)?;
        let change = problem.correlations(direction.as_slice())?;

        let keeps_sign = |j: usize| {
            let sign = |c| dual.coefficient(j, c).partial_cmp(&0.0);
            problem.bounds[j] == 0.0 || sign(correlations[j]) == sign(correlations[j] + change[j])
        };
        let is_rounding = direction.norm() <= problem.rounding() * residual.norm();
        if is_rounding || (0..x.len()).all(keeps_sign) {
            used.iter().for_each(|&j| trial[j] = dual.coefficient(j, correlations[j] + change[j]));
            let optimal_residual = dual.refine(&mut trial, &used, &hessian)?;
            if optimal_residual.is_some() {
                x.copy_from_slice(&trial);
            }
            return Ok(optimal_residual);
        }
        let linear_term = direction.dot(&(&residual - as_column(problem.b)));
        let curvature = direction.norm_squared();
        let derivative = |step: f64| {
            let term =
                |j: usize| change[j] * dual.coefficient(j, correlations[j] + step * change[j]);
            linear_term + step * curvature + (0..x.len()).map(term).sum::<f64>()
        };
        residual += direction * line_minimum(derivative);
    }
    Ok(None)
}

/// Returns the step in `(0, 1]` at which an increasing `derivative` turns positive, or 1 if it does
/// not.
fn line_minimum(derivative: impl Fn(f64) -> f64) -> f64 {
    let (mut low, mut high) = (0.0, 1.0);
    if derivative(high) > 0.0 {
        for _ in 0..DUAL_LINE_BISECTIONS {
            let middle = (low + high) / 2.0;
            if derivative(middle) > 0.0 { high = middle } else { low = middle }
        }
    }
    high
}

/// Solves `Rᵀ R d = vector`, where `R` is the Cholesky factor of the Hessian.
fn solve(hessian: &Triangle<f64>, mut vector: Matrix<f64>) -> Result<Matrix<f64>> {
    solve_normal(hessian.r(), vector.all_mut())?;
    Ok(vector)
}

/// A problem with its unpenalised columns projected out.
struct DualNewton<'a> {
    problem: &'a Standardized<'a>,
    /// The independent columns without a penalty.
    free: Vec<usize>,
    /// The QR factorisation of the `free` columns.
    qr: UpdatedQr,
    /// All columns, less their projections on the free ones.
    projected: Matrix<f64>,
}

impl<'a> DualNewton<'a> {
    fn new(problem: &'a Standardized<'a>) -> Result<Self> {
        let (m, n) = problem.a.shape();
        let is_free = |&j: &usize| problem.bounds[j] == 0.0 && !has_ridge(problem, j);
        let mut free: Vec<_> = (0..n).filter(is_free).collect();
        let mut qr = UpdatedQr::new(m)?;
        let mut block = tabulate(m, free.len(), |i, j| problem.a[(i, free[j])])?;
        let mut taken = qr.append(block.all_mut())?.into_iter();
        free.retain(|_| taken.next() == Some(true));
        let mut projected = copy_of(problem.a.all())?;
        subtract(projected.all_mut(), qr.q(), inner(qr.q(), problem.a.all())?.all())?;
        Ok(Self { problem, free, qr, projected })
    }

    /// Returns the coefficient of column `j` for this `correlation` with the residual, or zero if
    /// the column has no ridge.
    fn coefficient(&self, j: usize, correlation: f64) -> f64 {
        let bound = self.problem.bounds[j];
        let root = self.problem.ridge_roots[j];
        if correlation.abs() <= bound || !has_ridge(self.problem, j) {
            return 0.0;
        }
        (correlation - bound.copysign(correlation)) / (root * root)
    }

    /// Gives the free columns their best coefficients in `x`, and returns `b - A x`.
    fn residual_of(&self, x: &mut [f64]) -> Result<Matrix<f64>> {
        let q = self.qr.q();
        let mut residual = copy_of(as_column(self.problem.b))?;
        subtract(residual.all_mut(), self.problem.a.all(), as_column(x))?;
        // The second pass removes the rounding error of the first.
        for _ in 0..2 {
            let mut coordinates = inner(q, residual.all())?;
            subtract(residual.all_mut(), q, coordinates.all())?;
            solve_upper(self.qr.r(), coordinates.all_mut())?;
            self.free.iter().zip(&coordinates).for_each(|(&j, change)| x[j] += change);
        }
        Ok(residual)
    }

    /// Computes the Cholesky factor of the Hessian by Householder QR, without forming the Hessian.
    fn hessian(&self, used: &[usize]) -> Result<Triangle<f64>> {
        /// The number of rows that are absorbed at a time, so that the block stays in the cache.
        const HESSIAN_BLOCK_ROWS: usize = 256;
        let m = self.problem.b.len();
        let mut triangle = Triangle::new(identity(m, m)?, Vec::new());
        for used in used.chunks(HESSIAN_BLOCK_ROWS) {
            let entry =
                |k: usize, i| self.projected[(i, used[k])] / self.problem.ridge_roots[used[k]];
            triangle.absorb(tabulate(used.len(), m, entry)?.all_mut())?;
        }
        Ok(triangle)
    }

    /// Improves `x` on the columns `used`. Returns its residual if it is then optimal to rounding.
    fn refine(
        &self,
        x: &mut [f64],
        used: &[usize],
        hessian: &Triangle<f64>,
    ) -> Result<Option<Vec<f64>>> {
        let Standardized { b, bounds, ridge_roots, lengths, .. } = self.problem;
        for _ in 0..MOST_REFINEMENTS {
            let residual = self.residual_of(x)?;
            let correlations = self.problem.correlations(residual.as_slice())?;
            // The violation of the optimality condition, which is minus half the least subgradient.
            let violation = |j: usize| {
                let of_l1 = if x[j] == 0.0 {
                    correlations[j].clamp(-bounds[j], bounds[j])
                } else {
                    bounds[j].copysign(x[j])
                };
                correlations[j] - ridge_roots[j] * ridge_roots[j] * x[j] - of_l1
            };
            let noise = self.problem.rounding() * (norm(b) + norm(x));
            if !noise.is_finite() {
                break;
            }
            if (0..x.len()).all(|j| violation(j).abs() <= noise * lengths[j]) {
                return Ok(Some(residual.as_slice().to_vec()));
            }
            // The Newton step in `x`, by the Woodbury identity.
            let mut step = vec![0.0; x.len()];
            used.iter().for_each(|&j| step[j] = violation(j) / (ridge_roots[j] * ridge_roots[j]));
            let mut fit_change = vec![0.0; b.len()];
            subtract(as_column_mut(&mut fit_change), self.projected.all(), as_column(&step))?;
            let fit_change = solve(hessian, copy_of(as_column(&fit_change))?)?;
            let correction = inner(self.projected.all(), fit_change.all())?;
            used.iter()
                .for_each(|&j| x[j] += step[j] + correction[j] / (ridge_roots[j] * ridge_roots[j]));
        }
        Ok(None)
    }
}
