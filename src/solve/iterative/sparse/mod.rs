//! Least squares on a sparse matrix, in memory proportional to its entries or to those of their
//! factor.
//!
//! A [banded] problem is factored at once. Any other is [refined](solver) to rounding level by
//! conjugate gradients, whose preconditioner is the [diagonal](by_conjugate_gradients) until their
//! [budget] finds a [Cholesky factor](by_cholesky) cheaper. A wide matrix is first tried by its
//! dual, `A Aᵀ u = b` with `x = Aᵀ u`, to which the sizes of its rows do not matter.
//!
//! Both iterative routes work on a [`problem`], which holds the scaled [`normal`] equations and the
//! probe that finds their rank. Refinement goes in [`rounds`], and each round is one run of conjugate
//! gradients, which [`pace`] stops. Below full rank, the minimum-norm solution comes from a
//! [`null_basis`] or from the filter of [`shortest`]. Every product with the matrix serves a [`pair`]
//! of vectors.

mod banded;
mod block;
mod budget;
mod by_cholesky;
mod by_conjugate_gradients;
mod cholesky;
mod flow;
mod matrix;
mod normal;
mod null_basis;
mod pace;
mod pair;
mod problem;
mod rounds;
mod shortest;
mod solver;
mod sorted;
mod targets;

pub use block::{Block, RowWeights};
pub use matrix::{Indices, SparseMatrix};
pub use problem::SparseSolution;

use crate::design::Strided;
use crate::design::precision::is_single;
use crate::error::{Error, Result};
use crate::matrix::Columns;
use crate::scalar::NOISE_FLOOR;
use crate::solve::plan::sparse::{self as plan, SparseCosts, SparseRoute, SparseShape};
use crate::solve::uneven::{Cause, Task};
use crate::solve::{Penalty, dispatch};
use budget::Budget;
use problem::SparseProblem;
use targets::Targets;

/// Computes the minimum-norm solution for each column of `b`. The first block is the data, and any
/// other is a penalty. `precision` is that of the data's entries. Returns `None` if the problem is
/// left to the dense triangle.
pub fn solve(
    mut blocks: Vec<Block<'_>>,
    b: Strided<'_>,
    l2: &Penalty,
    precision: f64,
) -> Result<Option<SparseSolution>> {
    let targets = Targets { b, weights: blocks[0].weights };
    let shape = shape_of(&blocks, l2, &targets)?;
    let routes = Vec::from_iter(plan::routes(&shape));
    if routes[0] == SparseRoute::Triangle {
        return Ok(None);
    }
    clear_non_finite(&mut blocks[0])?;
    let is_rounded = is_single(precision) && !blocks[0].matrix.is_exact(precision);
    let noise = if is_rounded { precision } else { NOISE_FLOOR };
    let is_penalised = blocks.len() > 1 || l2.is_some();
    let is_wide = shape.rows < shape.columns && !is_penalised && !blocks[0].has_ones;
    if is_wide && let Some(answer) = solve_dual(&blocks[0], &targets, noise, &shape)? {
        return Ok(Some(answer));
    }

    // A column that holds nothing but rounding residues is zeroed, and is reported as lost.
    let lost = if is_penalised || is_single(precision) { Vec::new() } else { blocks[0].residues() };
    if !lost.is_empty() {
        blocks[0].matrix = blocks[0].matrix.without(&lost);
    }
    let banded = routes.iter().copied().filter(|&route| route == SparseRoute::Banded);
    let of_band = dispatch::try_each(banded, |_| {
        banded::solve(&blocks, l2.diagonal(), &targets, shape.width, noise)
    })?;
    let mut answer = match of_band {
        Some(solution) => Some(SparseSolution { solution, is_rank_known: true }),
        None => solve_primal(blocks, &targets, l2, noise, &shape)?,
    };
    if let Some(answer) = &mut answer {
        answer.solution.lost = lost;
    }
    Ok(answer)
}

/// Solves each column of `b` at the weight of the second block that generalised cross-validation
/// chooses for it. Returns `None` if the problem is left to the dense triangle.
pub fn solve_by_gcv(mut blocks: Vec<Block<'_>>, b: Strided<'_>) -> Result<Option<SparseSolution>> {
    let targets = Targets { b, weights: blocks[0].weights };
    let shape = shape_of(&blocks, &Penalty::None, &targets)?;
    let solution = dispatch::try_each(plan::route_for_gcv(&shape), |_| {
        clear_non_finite(&mut blocks[0])?;
        banded::solve_by_gcv(&blocks, &targets, shape.width)
    })?;
    Ok(solution.map(|solution| SparseSolution { solution, is_rank_known: true }))
}

fn shape_of(blocks: &[Block<'_>], l2: &Penalty, targets: &Targets<'_>) -> Result<SparseShape> {
    let columns = blocks[0].matrix.columns();
    let mut shape = SparseShape {
        rows: l2.diagonal().len(),
        columns,
        targets: targets.count(),
        entries: 0,
        products: 0.0,
        width: if blocks[0].has_ones { columns } else { 1 },
    };
    for block in blocks {
        let pattern = block.matrix.row_pattern()?;
        shape.rows += block.matrix.rows();
        shape.entries += block.matrix.entries();
        shape.products += pattern.products;
        shape.width = shape.width.max(pattern.width);
    }
    Ok(shape)
}

/// Refuses NaN and inf in the data, unless their rows have no weight.
fn clear_non_finite(data: &mut Block<'_>) -> Result<()> {
    let weights = data.weights;
    data.matrix.clear_non_finite(|row| weights.of(row) == 0.0)
}

/// Solves a wide problem whose rows are independent or are those of a [flow], or declines.
fn solve_dual(
    data: &Block<'_>,
    targets: &Targets<'_>,
    noise: f64,
    primal: &SparseShape,
) -> Result<Option<SparseSolution>> {
    let pattern = data.matrix.transposed().row_pattern()?;
    let budget = Budget::new(SparseCosts::of_dual(primal, pattern.products, pattern.width));
    let problem = SparseProblem::dual(data, targets.read(0..targets.count())?, noise, budget)?;
    // The dual is factored only if its iteration stopped in favour of a factor. If it failed for another
    // reason, such as dependent rows, an iteration on the primal may well succeed.
    let routes = [SparseRoute::ConjugateGradients { is_last_resort: false }, SparseRoute::Cholesky];
    dispatch::try_each(routes, |route| {
        if route == SparseRoute::Cholesky && !problem.budget.has_yielded() {
            return Ok(None);
        }
        attempt(&problem, route)
    })
}

/// Solves the normal equations, or returns `None` if they are left to the dense triangle.
fn solve_primal(
    mut blocks: Vec<Block<'_>>,
    targets: &Targets<'_>,
    l2: &Penalty,
    noise: f64,
    shape: &SparseShape,
) -> Result<Option<SparseSolution>> {
    let has_triangle = plan::routes(shape).any(|route| route == SparseRoute::Triangle);
    let has_ones = blocks[0].has_ones;
    let mut scaled = targets.read(0..targets.count())?;
    let origins = if has_ones { blocks[0].matrix.centre(noise) } else { Vec::new() };
    let target_origins = if has_ones { scaled.centre(targets.weights)? } else { Vec::new() };
    let budget = Budget::new(SparseCosts::of(shape));
    let problem = SparseProblem::primal(blocks, scaled, l2, noise, budget)?;
    let answer = dispatch::try_each(plan::routes(shape), |route| attempt(&problem, route))?;
    // Columns that share a huge row look dependent, and only the triangle can keep such rows apart.
    if answer.as_ref().is_some_and(|answer| !problem.has_full_rank(answer))
        && !Task::LargeSparse.allows(problem.depth(), Cause::Entries)
    {
        return if has_triangle { Ok(None) } else { Err(Task::LargeSparse.refusal(Vec::new())) };
    }
    let Some(mut answer) = answer else {
        let message = "the sparse matrix is too ill conditioned to iterate on, and too large to factor; \
                       add a ridge with l2, or strengthen the penalty where the data say least";
        return if has_triangle { Ok(None) } else { Err(Error::Numerical(message.into())) };
    };
    // The intercept makes up for what centring took off the columns and the targets.
    let x = &mut answer.solution.x;
    for (target, target_origin) in target_origins.into_iter().enumerate() {
        let shift: f64 = origins.iter().map(|&(j, origin)| origin * x.col(target)[j]).sum();
        x[(shape.columns, target)] += target_origin - shift;
    }
    Ok(Some(answer))
}

/// Tries one of the iterative routes. The band has been tried before, and the triangle is left to the
/// caller, so both are declined here.
fn attempt(problem: &SparseProblem<'_>, route: SparseRoute) -> Result<Option<SparseSolution>> {
    problem.stretches.reset();
    let answer = match route {
        SparseRoute::ConjugateGradients { is_last_resort } => {
            by_conjugate_gradients::solve(problem, is_last_resort)
        }
        SparseRoute::Cholesky => match problem.budget.take_factor(&problem.normal)? {
            Some(factor) => by_cholesky::solve(problem, factor),
            None => Ok(None),
        },
        SparseRoute::Banded | SparseRoute::Triangle => Ok(None),
    }?;
    Ok(answer.filter(|answer| !problem.has_fitted_noise(answer)))
}
