//! The lasso and the elastic net: `‖A x - b‖² + sum(l2 x²) + sum(l1 |x|)`, from the triangle alone.
//!
//! With `r = b - A x`, the optimum has `aⱼᵀ r - l2ⱼ xⱼ = sign(xⱼ) l1ⱼ / 2` where `xⱼ` is not zero,
//! and `|aⱼᵀ r| <= l1ⱼ / 2` where it is. Once the signs are known these are linear equations, so
//! the work is to find the signs. [`active`] does that a few columns at a time. Only a ridge can
//! keep many more columns than there are rows, and then [`dual`] works on the rows instead.
//!
//! This file takes the problem to units in which every column has length near 1, and back.

mod active;
mod dual;
#[cfg(test)]
mod tests;

use crate::error::{Error, Result};
use crate::factor::dense::inner;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, Matrix, as_column, copy_of, tabulate};
use crate::scalar::{EPS, Scalar, norm, power_of_two, scaling_exponent, sum_of_squares};
use active::ActiveSet;

/// Beyond this root of a ridge, a column of length 1 moves the fit by under `EPS²`. It is left out
/// and solved for afterwards, since its scaled coefficient might underflow.
const OVERWHELMING_RIDGE: f64 = 1.0 / EPS;

/// A minimiser, in the user's units.
#[derive(Clone, Debug)]
pub struct Sparse {
    pub x: Vec<f64>,
    /// Weighted, and without the penalties.
    pub rss: f64,
    /// The number of linear systems that were solved.
    pub iterations: usize,
}

/// `‖a x - b‖² + sum((roots x)²) + 2 sum(bounds |x|)`.
#[derive(Clone, Debug)]
struct Problem {
    a: Matrix<f64>,
    b: Vec<f64>,
    /// Of the columns of `a`.
    lengths: Vec<f64>,
    /// Infinite for a column that is left out.
    bounds: Vec<f64>,
    roots: Vec<f64>,
}

impl Problem {
    /// The product of every column with `residual`.
    fn correlations(&self, residual: &[f64]) -> Result<Matrix<f64>> {
        inner(self.a.all(), as_column(residual))
    }

    /// The rounding error of a product of two columns of length 1: a few units for forming them,
    /// and a random walk along the sum.
    fn rounding(&self) -> f64 {
        (8.0 + (self.b.len() as f64).sqrt()) * EPS
    }
}

/// One target's problem, to be solved for any number of penalties, each from the last solution.
#[derive(Clone, Debug)]
pub struct Lasso {
    problem: Problem,
    active: ActiveSet,
    /// Column `j` is held divided by `2^exponents[j]`, and the target by `2^target_exponent`.
    exponents: Vec<i32>,
    target_exponent: i32,
    /// The sum of squares that no column can reach, in the user's units.
    rest: f64,
}

impl Lasso {
    /// One for each right-hand side.
    pub fn for_each_target(triangle: &Triangle<f64>) -> Result<Vec<Self>> {
        (0..triangle.targets()).map(|target| Self::new(triangle, target)).collect()
    }

    /// The solutions of several with the same penalties, side by side, and their iterations.
    pub fn solve_each(
        lassos: &mut [Self],
        l1: &[f64],
        l2: &[f64],
    ) -> Result<(Matrix<f64>, Vec<usize>)> {
        let found =
            lassos.iter_mut().map(|lasso| lasso.solve(l1, l2)).collect::<Result<Vec<_>>>()?;
        let x = tabulate(l1.len(), found.len(), |j, target| found[target].x[j])?;
        Ok((x, found.iter().map(|found| found.iterations).collect()))
    }

    pub fn new(triangle: &Triangle<f64>, target: usize) -> Result<Self> {
        let n = triangle.unknowns();
        if target >= triangle.targets() {
            return Err(Error::Invalid(format!("there is no target {target}")));
        }
        let (mut a, mut b) = (copy_of(triangle.r())?, triangle.data.col(n + target).to_vec());
        if !a.iter().chain(&b).all(|entry| entry.is_finite()) || triangle.rest[target].is_nan() {
            return Err(Error::Invalid("the lasso needs data without NaN or inf".into()));
        }
        let exponents = (0..n).map(|j| triangle.exponents[j] + normalize(a.col_mut(j))).collect();
        let stored = triangle.exponents[n + target];
        let target_exponent = stored + normalize(&mut b);
        let lengths = (0..n).map(|j| norm(a.col(j))).collect();
        Ok(Self {
            active: ActiveSet::new(b.len(), n)?,
            problem: Problem { a, b, lengths, bounds: vec![0.0; n], roots: vec![0.0; n] },
            exponents,
            target_exponent,
            rest: triangle.rest[target].ldexp(2 * stored),
        })
    }

    /// Minimises for one penalty of each kind per unknown; `l2` may be empty. Of columns that are
    /// dependent and have no penalty, the earliest are used and the others get zero.
    pub fn solve(&mut self, l1: &[f64], l2: &[f64]) -> Result<Sparse> {
        let n = self.exponents.len();
        check_penalties("l1", l1, n)?;
        if !l2.is_empty() {
            check_penalties("l2", l2, n)?;
        }
        let overwhelmed = self.set_penalties(l1, l2);
        let (residual, iterations) = self.active.minimize(&self.problem)?;

        let (exponents, target) = (&self.exponents, self.target_exponent);
        let mut x: Vec<_> =
            self.active.x().iter().zip(exponents).map(|(x, e)| x.ldexp(target - e)).collect();
        if !overwhelmed.is_empty() {
            let correlations = self.problem.correlations(&residual)?;
            for (j, bound) in overwhelmed {
                let (mantissa, exponent) = libm::frexp(l2[j]);
                let excess = correlations[j] - correlations[j].clamp(-bound, bound);
                x[j] = (excess / mantissa).ldexp(target + exponents[j] - exponent);
            }
        }
        Ok(Sparse { x, rss: self.rest + sum_of_squares(&residual).ldexp(2 * target), iterations })
    }

    /// Scales the penalties. Returns the columns that their ridge overwhelms, with their bounds.
    fn set_penalties(&mut self, l1: &[f64], l2: &[f64]) -> Vec<(usize, f64)> {
        let (problem, mut overwhelmed) = (&mut self.problem, Vec::new());
        let longest_residual = norm(&problem.b);
        for (j, exponent) in self.exponents.iter().enumerate() {
            let mut bound = l1[j].ldexp(-1 - exponent - self.target_exponent);
            let root = l2.get(j).map_or(0.0, |l2| l2.sqrt().ldexp(-exponent));
            if bound >= problem.lengths[j] * longest_residual {
                bound = f64::INFINITY;
            } else if root > OVERWHELMING_RIDGE {
                overwhelmed.push((j, std::mem::replace(&mut bound, f64::INFINITY)));
            }
            if root != problem.roots[j] || (bound == 0.0) != (problem.bounds[j] == 0.0) {
                self.active.invalidate();
            }
            (problem.bounds[j], problem.roots[j]) = (bound, root);
        }
        overwhelmed
    }
}

/// Divides a column by the power of two nearest above its length, and returns the exponent.
fn normalize(column: &mut [f64]) -> i32 {
    let exponent = scaling_exponent(norm(column));
    column.iter_mut().for_each(|entry| *entry *= power_of_two(-exponent));
    exponent
}

/// Refuses anything but one finite, non-negative penalty for each unknown.
pub(super) fn check_penalties(name: &str, penalties: &[f64], unknowns: usize) -> Result<()> {
    if penalties.len() != unknowns {
        let count = penalties.len();
        return Err(Error::Invalid(format!("{name} has {count} values for {unknowns} unknowns")));
    }
    match penalties.iter().find(|penalty| !(0.0..f64::INFINITY).contains(*penalty)) {
        Some(bad) => {
            Err(Error::Invalid(format!("{name} must be finite and not negative, not {bad}")))
        }
        None => Ok(()),
    }
}
