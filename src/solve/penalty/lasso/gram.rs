//! The next step along a path of elastic nets, from the Gram matrix of the columns in use.
//!
//! Each new ridge changes the whole factorisation of a face, and Cholesky's costs a twentieth of
//! what a QR does. A few sweeps of coordinate descent from the last solution guess the signs, and
//! Newton's step then solves that face. The answer is kept only if its true residual meets the
//! optimality conditions, and one more step hardly moves it.

use super::standardized::Standardized;
use crate::error::Result;
use crate::factor::dense::{cholesky, inner, solve_normal, subtract};
use crate::interrupt;
use crate::kernel::vectorized;
use crate::matrix::{
    Columns, ColumnsMut, Matrix, as_column, as_column_mut, collected, tabulate, zeros,
};
use crate::scalar::norm;

/// A QR of `k` columns costs more than this method's passes over all `n` if `k²` is this many times `n`.
const LEAST_SQUARED_MEMBERS_PER_COLUMN: usize = 12;
/// The least root of a ridge beside a column of length 1. It bounds the condition of the face.
const LEAST_RIDGE_ROOT: f64 = 1e-4;
/// Coordinate descent ends after this many sweeps, even if signs are still changing.
const MOST_SIGN_SWEEPS: usize = 8;
/// After this many guesses at the signs, the active set is the quicker way.
const MOST_GUESSED_FACES: usize = 6;
/// The last correction may be this share of the solution. Its own error is then far below rounding.
const LARGEST_LAST_CORRECTION: f64 = 1e-11;

/// The columns of `Aᵀ A` that have been needed so far. The others are empty.
#[derive(Clone, Debug, Default)]
pub struct GramColumns(Vec<Vec<f64>>);

/// Whether the last solution `x` uses enough columns for this method to pay, and every column has
/// both penalties.
pub fn suits(problem: &Standardized, x: &[f64]) -> bool {
    let members = x.iter().filter(|&&x| x != 0.0).count();
    let has_both = |j: usize| problem.bounds[j] > 0.0 && problem.ridge_roots[j] >= LEAST_RIDGE_ROOT;
    members * members >= LEAST_SQUARED_MEMBERS_PER_COLUMN * x.len()
        && members <= problem.b.len()
        && (0..x.len()).all(|j| has_both(j) || problem.bounds[j].is_infinite())
}

/// Returns the amount by which column `j` misses its optimality condition.
fn violation(problem: &Standardized, j: usize, x: f64, correlation: f64) -> f64 {
    if x == 0.0 {
        return problem.excess(correlation, problem.bounds[j]);
    }
    correlation - problem.ridge_roots[j].powi(2) * x - problem.bounds[j].copysign(x)
}

/// Returns `b - A x`, and its product with each column.
fn residual_and_correlations(problem: &Standardized, x: &[f64]) -> Result<(Vec<f64>, Matrix<f64>)> {
    let mut residual = problem.b.to_vec();
    subtract(as_column_mut(&mut residual), problem.a.all(), as_column(x))?;
    let correlations = problem.correlations(&residual)?;
    Ok((residual, correlations))
}

/// The columns in use, with the Cholesky factor of their Gram matrix and their ridges.
struct FactoredFace {
    members: Vec<usize>,
    factor: Matrix<f64>,
}

impl FactoredFace {
    /// Moves `x` to the face's minimum, and zeroes any member that would change its sign. Returns the
    /// length of the step, which is infinite if one would.
    fn step(&self, problem: &Standardized, x: &mut [f64], correlations: &[f64]) -> Result<f64> {
        let of_member = |&j: &usize| violation(problem, j, x[j], correlations[j]);
        let mut step = Vec::from_iter(self.members.iter().map(of_member));
        solve_normal(self.factor.all(), as_column_mut(&mut step))?;
        let mut length = norm(&step);
        for (&j, step) in self.members.iter().zip(step) {
            if (x[j] + step) * x[j].signum() > 0.0 {
                x[j] += step;
            } else {
                x[j] = 0.0;
                length = f64::INFINITY;
            }
        }
        Ok(length)
    }
}

impl GramColumns {
    /// Moves `x` to the optimum and returns its residual, or leaves `x` alone and returns `None`.
    pub fn minimize(
        &mut self,
        problem: &Standardized,
        x: &mut [f64],
        steps: &mut usize,
    ) -> Result<Option<Vec<f64>>> {
        let n = x.len();
        let mut trial = x.to_vec();
        let (_, mut correlations) = residual_and_correlations(problem, &trial)?;
        for _ in 0..MOST_GUESSED_FACES {
            interrupt::poll()?;
            *steps += 1;
            self.guess_signs(problem, &mut trial, correlations.as_mut_slice())?;
            let Some(face) = self.factored(problem, &trial)? else { break };
            let keeps_signs = face.step(problem, &mut trial, correlations.as_slice())?.is_finite();
            let residual;
            (residual, correlations) = residual_and_correlations(problem, &trial)?;
            let noise = problem.rounding() * (norm(problem.b) + norm(&trial));
            let is_optimal = |j: usize| {
                violation(problem, j, trial[j], correlations[j]).abs() <= noise * problem.lengths[j]
            };
            if keeps_signs && (0..n).all(is_optimal) {
                let correction = face.step(problem, &mut trial, correlations.as_slice())?;
                if correction > LARGEST_LAST_CORRECTION * norm(&trial) {
                    break;
                }
                x.copy_from_slice(&trial);
                return Ok(Some(residual));
            }
        }
        Ok(None)
    }

    /// Computes those of the `wanted` columns that are not yet known.
    fn extend(&mut self, a: &Matrix<f64>, wanted: impl Iterator<Item = usize>) -> Result<()> {
        self.0.resize(a.ncols(), Vec::new());
        let new = Vec::from_iter(wanted.filter(|&j| self.0[j].is_empty()));
        if !new.is_empty() {
            let block = tabulate(a.nrows(), new.len(), |i, place| a[(i, new[place])])?;
            let products = inner(a.all(), block.all())?;
            for (place, &j) in new.iter().enumerate() {
                self.0[j] = collected(products.col(place).iter().copied())?;
            }
        }
        Ok(())
    }

    /// Runs coordinate descent on `x` until a sweep changes no sign, and keeps its `correlations` up to date.
    fn guess_signs(
        &mut self,
        problem: &Standardized,
        x: &mut [f64],
        correlations: &mut [f64],
    ) -> Result<()> {
        for _ in 0..MOST_SIGN_SWEEPS {
            let is_wanted = |&j: &usize| {
                x[j] != 0.0 || problem.excess(correlations[j], problem.bounds[j]) != 0.0
            };
            self.extend(problem.a, (0..x.len()).filter(is_wanted))?;
            let mut has_changed = false;
            for (j, column) in self.0.iter().enumerate().filter(|(_, column)| !column.is_empty()) {
                let pull = problem.excess(correlations[j] + column[j] * x[j], problem.bounds[j]);
                let new = pull / (column[j] + problem.ridge_roots[j].powi(2));
                let change = new - x[j];
                has_changed |= new.partial_cmp(&0.0) != x[j].partial_cmp(&0.0);
                x[j] = new;
                if change != 0.0 {
                    let terms = correlations.iter_mut().zip(column);
                    vectorized(
                        #[inline(always)]
                        || terms.for_each(|(correlation, entry)| *correlation -= change * entry),
                    );
                }
            }
            if !has_changed {
                break;
            }
        }
        Ok(())
    }

    /// Factors the face of the columns that `x` uses, unless it is empty or is not positive definite.
    fn factored(&self, problem: &Standardized, x: &[f64]) -> Result<Option<FactoredFace>> {
        let members = Vec::from_iter((0..x.len()).filter(|&j| x[j] != 0.0));
        let mut factor = zeros(members.len(), members.len())?;
        for (place, &j) in members.iter().enumerate() {
            let entries = factor.col_mut(place).iter_mut().zip(&members[..=place]);
            entries.for_each(|(entry, &i)| *entry = self.0[j][i]);
            factor[(place, place)] += problem.ridge_roots[j].powi(2);
        }
        let is_definite = !members.is_empty() && cholesky(factor.all_mut())?;
        Ok(is_definite.then_some(FactoredFace { members, factor }))
    }
}
