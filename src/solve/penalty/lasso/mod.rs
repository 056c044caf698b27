//! The lasso and the elastic net: `‖A x - b‖² + sum(l2 x²) + sum(l1 |x|)`, from the triangle alone.
//!
//! With `r = b - A x`, call `aⱼᵀ r` the *correlation* of column `j`, and `l1ⱼ / 2` its *bound*. The
//! optimality conditions are `aⱼᵀ r - l2ⱼ xⱼ = sign(xⱼ) l1ⱼ / 2` where `xⱼ` is not zero, and
//! `|aⱼᵀ r| <= l1ⱼ / 2` where it is. Once the signs are known these are linear equations, so
//! the work is to find the signs. [`active`] does that a few columns at a time. Only a ridge can
//! keep many more columns than there are rows, and then [`dual`] works on the rows instead. Along a
//! path on which the ridge changes too, [`gram`] is tried first.
//!
//! This file takes the problem to units in which every column has length near 1, and back.

mod active;
mod dual;
mod gram;
mod screen;
mod standardized;
#[cfg(test)]
mod tests;

use crate::error::{Error, Result};
use crate::factor::dense::product_work;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, column_blocks, copy_of, zeros};
use crate::parallel;
use crate::scalar::{Scalar, norm, power_of_two, scaling_exponent};
use active::ActiveSet;
use standardized::Standardized;

/// The minimisers for all targets side by side, in the user's units.
#[derive(Clone, Debug)]
pub struct LassoSolutions {
    pub x: Matrix<f64>,
    /// For each target, the number of linear systems that were solved.
    pub iterations: Vec<usize>,
}

/// A problem to be solved for any number of penalties, each with a warm start from the last
/// solution.
#[derive(Clone, Debug)]
pub struct Lasso {
    /// Column `j` is held divided by `2^exponents[j]`.
    a: Matrix<f64>,
    exponents: Vec<i32>,
    /// The norms of the columns of `a`.
    lengths: Vec<f64>,
    targets: Vec<LassoTarget>,
    /// Whether no unknown may be negative. It must not change between solves.
    pub is_positive: bool,
}

/// One right-hand side, with the state of its last solve.
#[derive(Clone, Debug)]
struct LassoTarget {
    /// The right-hand side, divided by `2^exponent`.
    b: Vec<f64>,
    exponent: i32,
    active: ActiveSet,
}

impl Lasso {
    /// Sets up the lasso of the rows that a triangle stands for.
    pub fn of_triangle(triangle: &Triangle<f64>) -> Result<Self> {
        if !triangle.data.iter().chain(&triangle.rss).all(|entry| entry.is_finite()) {
            return Err(Error::Invalid("the lasso needs data without NaN or inf".into()));
        }
        Self::new(triangle.r(), triangle.z(), |j| triangle.exponent(j))
    }

    /// Sets up the lasso of finite rows, where column `j` of `[a | b]` is given divided by
    /// `2^exponent(j)`.
    pub fn new(
        a: View<'_, f64>,
        b: View<'_, f64>,
        exponent: impl Fn(usize) -> i32,
    ) -> Result<Self> {
        let mut a = copy_of(a)?;
        let n = a.ncols();
        let exponents = (0..n).map(|j| exponent(j) + normalize(a.col_mut(j))).collect();
        let target = |j: usize| {
            let mut b = b.col(j).to_vec();
            let exponent = exponent(n + j) + normalize(&mut b);
            Ok(LassoTarget { active: ActiveSet::new(b.len(), n)?, b, exponent })
        };
        let targets = (0..b.ncols()).map(target).collect::<Result<_>>()?;
        Ok(Self {
            lengths: (0..n).map(|j| norm(a.col(j))).collect(),
            a,
            exponents,
            targets,
            is_positive: false,
        })
    }

    /// Minimises for one penalty of each kind per unknown; `l2` may be empty. Of columns that are
    /// dependent and have no penalty, the earliest are used and the others get zero.
    pub fn solve(&mut self, l1: &[f64], l2: &[f64]) -> Result<LassoSolutions> {
        /// Up to this many targets keep their factors from one penalty to the next.
        const MOST_TARGETS_WITH_FACTORS: usize = 4;
        let Self { ref a, ref exponents, ref lengths, ref mut targets, is_positive } = *self;
        let n = exponents.len();
        let k = targets.len();
        assert!(l1.len() == n && [0, n].contains(&l2.len()));
        let mut solutions = LassoSolutions { x: zeros(n, k)?, iterations: vec![0; k] };
        let outputs = column_blocks(solutions.x.all_mut(), 1).zip(&mut solutions.iterations);
        let work = product_work::<f64>(a.nrows(), n, n.min(a.nrows()) * k);
        parallel::for_each(
            targets.iter_mut().zip(outputs),
            work,
            |(target, ((_, mut x), steps))| {
                let LassoTarget { b, exponent, active } = target;
                let mut problem = Standardized {
                    a,
                    b,
                    lengths,
                    bounds: Vec::new(),
                    ridge_roots: Vec::new(),
                    is_positive,
                };
                let overwhelmed = problem.set_penalties(l1, l2, exponents, *exponent);
                let residual;
                (residual, *steps) = active.minimize(&problem)?;
                (0..n).for_each(|j| x[j] = active.x()[j].ldexp(*exponent - exponents[j]));
                // A column whose ridge overwhelms it does not change the residual, so its
                // coefficient is its soft-thresholded correlation over its ridge.
                if !overwhelmed.is_empty() {
                    let correlations = problem.correlations(&residual)?;
                    for (j, bound) in overwhelmed {
                        let (mantissa, order) = libm::frexp(l2[j]);
                        let excess = problem.excess(correlations[j], bound);
                        x[j] = (excess / mantissa).ldexp(*exponent + exponents[j] - order);
                    }
                }
                if k > MOST_TARGETS_WITH_FACTORS { active.release() } else { Ok(()) }
            },
        )?;
        Ok(solutions)
    }
}

/// Divides a column by the power of two nearest above its length, and returns the exponent.
fn normalize(column: &mut [f64]) -> i32 {
    let exponent = scaling_exponent(norm(column));
    column.iter_mut().for_each(|entry| *entry *= power_of_two(-exponent));
    exponent
}
