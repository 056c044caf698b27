//! The binding of `solve` for a sparse matrix.

use pyo3::prelude::*;

use super::problem::GivenSparse;
use super::solvers::{Answer, answer};
use crate::bindings::arrays::{Array, Operand};
use crate::bindings::call::{require, run};
use crate::bindings::results::ResultBuilder;
use crate::design::{Strided, Weights};
use crate::matrix::as_column;
use crate::solve::Penalty;
use crate::solve::iterative::sparse::{self, Block, RowWeights, SparseSolution};

/// The weight of a penalty's rows: one for each, or one for all.
#[derive(FromPyObject)]
pub enum GivenWeights<'py> {
    Each(numpy::PyReadonlyArray1<'py, f64>),
    Uniform(f64),
}

/// Solves a sparse problem without its triangle, or returns `None` if the triangle is the better
/// route. `operator` is a penalty's matrix, with its weights. If it has none, generalised
/// cross-validation chooses one.
#[pyfunction]
pub fn solve_sparse<'py>(
    a: GivenSparse<'py>,
    b: &Array<'py>,
    weights: Option<numpy::PyReadonlyArray1<'py, f64>>,
    l2: Vec<f64>,
    operator: Option<(GivenSparse<'py>, Option<GivenWeights<'py>>)>,
    intercept: bool,
) -> PyResult<Option<Answer<'py>>> {
    let py = b.py();
    let matrix = a.borrow()?;
    let (m, n) = matrix.shape;
    let b = Operand::columns(b)?.with_rows(m)?;
    let weights = weights.as_ref().map_or(Ok(&[][..]), |weights| weights.as_slice())?;
    let is_real = !b.dtype().is_complex();
    require(
        is_real && [0, m].contains(&weights.len()) && [0, n].contains(&l2.len()),
        "the arguments do not match",
    )?;
    // This refuses weights that are negative or not finite.
    Weights::new(&Strided::from(as_column(weights)))?;
    let weights =
        if weights.is_empty() { RowWeights::Uniform(1.0) } else { RowWeights::Each(weights) };
    let mut blocks = vec![Block { matrix, weights, has_ones: intercept }];
    if let Some((rows, weights)) = &operator {
        let matrix = rows.borrow()?;
        let weights = match weights {
            Some(GivenWeights::Each(weights)) => RowWeights::Each(weights.as_slice()?),
            Some(GivenWeights::Uniform(weight)) => RowWeights::Uniform(*weight),
            None => RowWeights::Uniform(1.0),
        };
        let has_every_weight =
            !matches!(weights, RowWeights::Each(each) if each.len() != matrix.rows());
        require(
            matrix.columns() == n && has_every_weight,
            "the penalty does not match the matrix",
        )?;
        blocks.push(Block { matrix, weights, has_ones: false });
    }
    let chooses_weight = matches!(operator, Some((_, None)));
    let right = b.only()?;
    let l2 = Penalty::new("l2", l2)?;
    let precision = a.dtype().precision();
    let outcome = run(py, usize::MAX, || {
        if chooses_weight {
            sparse::solve_by_gcv(blocks, right)
        } else {
            sparse::solve(blocks, right, &l2, precision)
        }
    })?;
    let Some(SparseSolution { mut solution, is_rank_known }) = outcome else { return Ok(None) };
    let results = ResultBuilder { py, single: a.dtype().is_single() && b.dtype().is_single() };
    if results.single {
        solution.error.iter_mut().for_each(|error| *error += crate::scalar::EPS32);
    }
    let ((x, rss, rank, cond, error), chosen_l2) = answer(results, solution, b.is_vector)?;
    let rank = if is_rank_known { rank } else { py.None().into_bound(py) };
    Ok(Some(((x, rss, rank, cond, error), chosen_l2)))
}
