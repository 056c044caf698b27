//! Least squares on a sparse matrix, in memory proportional to its entries or to those of their
//! factor.
//!
//! Every route [refines](solver) to rounding level, and they differ in their preconditioner: the
//! [diagonal](by_conjugate_gradients) or a [Cholesky factor](by_cholesky). A wide matrix is first
//! tried by its dual, `A Aᵀ u = b` with `x = Aᵀ u`, to which the sizes of its rows do not matter.

mod by_cholesky;
mod by_conjugate_gradients;
mod cholesky;
mod matrix;
mod normal;
mod pace;
mod pair;
mod problem;
mod shortest;
mod solver;

pub use matrix::{Indices, SparseMatrix};
pub use normal::Block;
pub use problem::SparseSolution;

use crate::design::precision::is_single;
use crate::design::{Rows, Strided};
use crate::error::{Error, Result};
use crate::matrix::{Columns, ColumnsMut};
use crate::scalar::NOISE_FLOOR;
use crate::solve::plan::{self, SparseRoute};
use crate::solve::uneven::{Cause, Task};
use crate::solve::{Penalty, dispatch};
use cholesky::{Cholesky, NormalMatrix};
use problem::SparseProblem;

/// Computes the minimum-norm solution for each column of `b`. The first block is the data, and any
/// other is a penalty. `precision` is that of the data's entries. Returns `None` if the problem is
/// left to the dense triangle.
pub fn solve(
    mut blocks: Vec<Block<'_>>,
    b: Strided<'_>,
    l2: &Penalty,
    precision: f64,
) -> Result<Option<SparseSolution>> {
    let (m, n) = blocks[0].matrix.shape;
    let weights = blocks[0].weights;
    let entries = blocks.iter().map(|block| block.matrix.entries()).sum();
    let rows = blocks.iter().map(|block| block.matrix.rows()).sum::<usize>() + l2.diagonal().len();
    let routes =
        Vec::from_iter(plan::sparse_routes((rows, n), entries, blocks[0].matrix.products()));
    // Only the routes before the triangle are tried here. `late` is empty if the triangle is no
    // route.
    let triangle_position = routes.iter().position(|route| *route == SparseRoute::Triangle);
    let (early, late) = routes.split_at(triangle_position.unwrap_or(routes.len()));
    if early.is_empty() {
        return Ok(None);
    }
    let is_ignored = |row: usize| weights.get(row) == Some(&0.0);
    blocks[0].matrix.clear_non_finite("the matrix", is_ignored)?;
    let is_rounded = is_single(precision) && !blocks[0].matrix.is_exact(precision);
    let noise = if is_rounded { precision } else { NOISE_FLOOR };
    let mut b = Rows::<f64>::to_matrix(&b)?;
    for column in 0..b.ncols() {
        let target = b.col_mut(column);
        (0..m).filter(|&row| is_ignored(row)).for_each(|row| target[row] = 0.0);
        if let Some(row) = target.iter().position(|entry| !entry.is_finite()) {
            return Err(Error::NotFinite { input: "the right-hand side", row, column });
        }
    }
    if m < n
        && rows == m
        && !blocks[0].has_ones
        && let Some(answer) = try_routes(&SparseProblem::dual(&blocks[0], &b)?, early)?
    {
        return Ok(Some(answer));
    }
    let lost = if rows == m && !is_single(precision) { blocks[0].residues() } else { Vec::new() };
    if !lost.is_empty() {
        blocks[0].matrix = blocks[0].matrix.without(&lost);
    }
    let origins = if blocks[0].has_ones { blocks[0].matrix.centre(noise) } else { Vec::new() };
    let problem = SparseProblem::primal(blocks, b, l2, noise)?;
    let answer = try_routes(&problem, early)?;
    // Columns that share a huge row look dependent, and only the triangle can keep such rows apart.
    if answer.as_ref().is_some_and(|answer| !problem.has_full_rank(answer))
        && !Task::LargeSparse.allows(problem.depth(), Cause::Entries)
    {
        return if late.is_empty() { Err(Task::LargeSparse.refusal(Vec::new())) } else { Ok(None) };
    }
    let Some(mut answer) = answer else {
        let message = "the sparse solver did not converge: the matrix is too ill conditioned to iterate on, and \
                       too large to factor; add a ridge or another penalty";
        return if late.is_empty() { Err(Error::Numerical(message.into())) } else { Ok(None) };
    };
    if !origins.is_empty() {
        // The intercept makes up for what centring took off the columns.
        let x = &mut answer.solution.x;
        for target in 0..x.ncols() {
            let shift: f64 = origins.iter().map(|&(j, origin)| origin * x.col(target)[j]).sum();
            x[(n, target)] -= shift;
        }
    }
    answer.solution.lost = lost;
    Ok(Some(answer))
}

/// Returns the answer of the first of the `routes` that does not decline.
fn try_routes(
    problem: &SparseProblem<'_>,
    routes: &[SparseRoute],
) -> Result<Option<SparseSolution>> {
    // The symbolic factorisation is made at most once, though several routes may ask for it.
    let mut analysis = None;
    dispatch::try_each(routes.iter().copied(), |route| {
        problem.stretches.reset();
        match route {
            SparseRoute::Triangle => Ok(None),
            SparseRoute::ConjugateGradients { most_iterations, null_share } => {
                by_conjugate_gradients::solve(problem, most_iterations, null_share)
            }
            SparseRoute::Cholesky(most_work) => {
                if analysis.is_none() {
                    analysis = Some(NormalMatrix::of(&problem.normal)?.and_then(Cholesky::analyse));
                }
                let is_affordable = |factor: &mut Cholesky| factor.work() <= most_work;
                match analysis.as_mut().and_then(|factor| factor.take_if(is_affordable)) {
                    Some(factor) => by_cholesky::solve(problem, factor),
                    None => Ok(None),
                }
            }
        }
    })
}
