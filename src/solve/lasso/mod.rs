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
use crate::factor::dense::{inner, product_work};
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, Matrix, as_column, column_blocks, copy_of, zeros};
use crate::parallel;
use crate::scalar::{EPS, Scalar, norm, power_of_two, scaling_exponent};
use active::ActiveSet;

/// Beyond this root of a ridge, a column of length 1 moves the fit by under `EPS²`. It is left out
/// and solved for afterwards, since its scaled coefficient might underflow.
const OVERWHELMING_RIDGE: f64 = 1.0 / EPS;

/// The minimisers for all targets side by side, in the user's units.
#[derive(Clone, Debug)]
pub struct Sparse {
    pub x: Matrix<f64>,
    /// For each target, the number of linear systems that were solved.
    pub iterations: Vec<usize>,
}

/// `‖a x - b‖² + sum((roots x)²) + 2 sum(bounds |x|)`.
#[derive(Clone, Debug)]
struct Problem<'a> {
    a: &'a Matrix<f64>,
    b: &'a [f64],
    /// Of the columns of `a`.
    lengths: &'a [f64],
    /// Infinite for a column that is left out.
    bounds: Vec<f64>,
    roots: Vec<f64>,
}

impl Problem<'_> {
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

/// A problem to be solved for any number of penalties, each from the last solution.
#[derive(Clone, Debug)]
pub struct Lasso {
    /// Column `j` is held divided by `2^exponents[j]`.
    a: Matrix<f64>,
    exponents: Vec<i32>,
    lengths: Vec<f64>,
    targets: Vec<Target>,
}

#[derive(Clone, Debug)]
struct Target {
    /// Divided by `2^exponent`.
    b: Vec<f64>,
    exponent: i32,
    active: ActiveSet,
}

impl Lasso {
    pub fn new(triangle: &Triangle<f64>) -> Result<Self> {
        let (mut a, n) = (copy_of(triangle.r())?, triangle.unknowns());
        if !triangle.data.iter().chain(&triangle.rest).all(|entry| entry.is_finite()) {
            return Err(Error::Invalid("the lasso needs data without NaN or inf".into()));
        }
        let exponents = (0..n).map(|j| triangle.exponents[j] + normalize(a.col_mut(j))).collect();
        let target = |j: usize| {
            let mut b = triangle.data.col(j).to_vec();
            let exponent = triangle.exponents[j] + normalize(&mut b);
            Ok(Target { active: ActiveSet::new(b.len(), n)?, b, exponent })
        };
        let targets = (n..triangle.data.ncols()).map(target).collect::<Result<_>>()?;
        Ok(Self { lengths: (0..n).map(|j| norm(a.col(j))).collect(), a, exponents, targets })
    }

    /// Minimises for one penalty of each kind per unknown; `l2` may be empty. Of columns that are
    /// dependent and have no penalty, the earliest are used and the others get zero.
    pub fn solve(&mut self, l1: &[f64], l2: &[f64]) -> Result<Sparse> {
        /// Up to this many targets keep their factors from one penalty to the next.
        const FEW_TARGETS: usize = 4;
        let Self { a, exponents, lengths, targets } = self;
        let (n, k) = (exponents.len(), targets.len());
        check_penalties("l1", l1, n)?;
        if !l2.is_empty() {
            check_penalties("l2", l2, n)?;
        }
        let mut found = Sparse { x: zeros(n, k)?, iterations: vec![0; k] };
        let outputs = column_blocks(found.x.all_mut(), 1).zip(&mut found.iterations);
        let work = product_work::<f64>(a.nrows(), n, n.min(a.nrows()) * k);
        parallel::for_each(
            targets.iter_mut().zip(outputs),
            work,
            |(target, ((_, mut x), steps))| {
                let Target { b, exponent, active } = target;
                let mut problem = Problem { a, b, lengths, bounds: Vec::new(), roots: Vec::new() };
                let overwhelmed = problem.set_penalties(l1, l2, exponents, *exponent);
                let residual;
                (residual, *steps) = active.minimize(&problem)?;
                (0..n).for_each(|j| x[j] = active.x()[j].ldexp(*exponent - exponents[j]));
                if !overwhelmed.is_empty() {
                    let correlations = problem.correlations(&residual)?;
                    for (j, bound) in overwhelmed {
                        let (mantissa, order) = libm::frexp(l2[j]);
                        let excess = correlations[j] - correlations[j].clamp(-bound, bound);
                        x[j] = (excess / mantissa).ldexp(*exponent + exponents[j] - order);
                    }
                }
                if k > FEW_TARGETS { active.release() } else { Ok(()) }
            },
        )?;
        Ok(found)
    }
}

impl Problem<'_> {
    /// Scales the penalties as the columns and the target were. Returns the columns that their
    /// ridge overwhelms, with their bounds.
    fn set_penalties(
        &mut self,
        l1: &[f64],
        l2: &[f64],
        exponents: &[i32],
        target: i32,
    ) -> Vec<(usize, f64)> {
        let (longest_residual, mut overwhelmed) = (norm(self.b), Vec::new());
        for (j, exponent) in exponents.iter().enumerate() {
            let mut bound = l1[j].ldexp(-1 - exponent - target);
            let root = l2.get(j).map_or(0.0, |l2| l2.sqrt().ldexp(-exponent));
            if bound >= self.lengths[j] * longest_residual {
                bound = f64::INFINITY;
            } else if root > OVERWHELMING_RIDGE {
                overwhelmed.push((j, std::mem::replace(&mut bound, f64::INFINITY)));
            }
            self.bounds.push(bound);
            self.roots.push(root);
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
