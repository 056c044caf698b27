//! Least squares on a sparse matrix, in memory that goes with its entries or with their factor.
//!
//! Every route [refines](solver) to rounding level, and they differ in their preconditioner. A wide matrix is
//! first tried by its dual, `A Aᵀ u = b` with `x = Aᵀ u`, to which the sizes of its rows do not matter.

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

use crate::design::precision::is_single;
use crate::design::{Rows, Strided};
use crate::error::{Error, Result};

use crate::matrix::{Columns, ColumnsMut};
use crate::scalar::NOISE_FLOOR;
use crate::solve::Penalty;
use crate::solve::plan::{self, SparseRoute};
use crate::solve::uneven::{Cause, Task};
use problem::Problem;
pub use problem::Sparse;

/// The shortest `x` for each column of `b`, where the first block is the data and any other a penalty.
/// `precision` is that of the data's entries. Returns `None` if the route is the triangle's.
pub fn solve(
    mut blocks: Vec<Block<'_>>,
    b: Strided<'_>,
    l2: &Penalty,
    precision: f64,
) -> Result<Option<Sparse>> {
    let (m, n) = blocks[0].matrix.shape;
    let weights = blocks[0].weights;
    let entries = blocks.iter().map(|block| block.matrix.entries()).sum();
    let rows = blocks.iter().map(|block| block.matrix.shape.0).sum::<usize>() + l2.diagonal().len();
    let routes =
        Vec::from_iter(plan::sparse_routes((rows, n), entries, blocks[0].matrix.products()));
    let (early, late) = routes.split_at(
        routes.iter().position(|own| *own == SparseRoute::Triangle).unwrap_or(routes.len()),
    );
    if early.is_empty() {
        return Ok(None);
    }
    let is_ignored = |row: usize| weights.get(row) == Some(&0.0);
    blocks[0].matrix.screen("the matrix", is_ignored)?;
    let is_rounded = is_single(precision) && !blocks[0].matrix.is_exact(precision);
    let noise = if is_rounded { precision } else { NOISE_FLOOR };
    let mut b = Rows::<f64>::to_matrix(&b)?;
    for column in 0..b.ncols() {
        let own = b.col_mut(column);
        (0..m).filter(|&row| is_ignored(row)).for_each(|row| own[row] = 0.0);
        if let Some(row) = own.iter().position(|entry| !entry.is_finite()) {
            return Err(Error::NotFinite { input: "the right-hand side", row, column });
        }
    }
    if m < n
        && rows == m
        && !blocks[0].has_ones
        && let Some(found) = Problem::dual(&blocks[0], &b)?.follow(early)?
    {
        return Ok(Some(found));
    }
    let lost = if rows == m && !is_single(precision) { blocks[0].residues() } else { Vec::new() };
    if !lost.is_empty() {
        blocks[0].matrix = blocks[0].matrix.without(&lost);
    }
    let origins = if blocks[0].has_ones { blocks[0].matrix.centre(noise) } else { Vec::new() };
    let problem = Problem::primal(blocks, b, l2, noise)?;
    let found = problem.follow(early)?;
    // Columns that share a huge row look dependent, and only the triangle can keep such rows apart.
    if found.as_ref().is_some_and(|found| !problem.has_full_rank(found))
        && !Task::LargeSparse.allows(problem.depth(), Cause::Entries)
    {
        return if late.is_empty() { Err(Task::LargeSparse.refusal(Vec::new())) } else { Ok(None) };
    }
    let Some(mut found) = found else {
        let message = "the sparse solver did not converge: the matrix is too ill conditioned to iterate on, and \
                       too large to factor; add a ridge or another penalty";
        return if late.is_empty() { Err(Error::Numerical(message.into())) } else { Ok(None) };
    };
    for target in 0..found.solution.x.ncols() * usize::from(!origins.is_empty()) {
        let shift: f64 =
            origins.iter().map(|&(j, origin)| origin * found.solution.x.col(target)[j]).sum();
        found.solution.x[(n, target)] -= shift;
    }
    found.solution.lost = lost;
    Ok(Some(found))
}
