//! `solve` for a sparse matrix.

use pyo3::prelude::*;

use super::problem::GivenSparse;
use super::solvers::{Fields, LIKE_NOISE, fields, warn_of_lost};
use crate::bindings::arrays::{Array, Operand};
use crate::bindings::call::{require, run};
use crate::bindings::results::ResultBuilder;
use crate::design::{Strided, Weights};
use crate::matrix::as_column;
use crate::solve::Penalty;
use crate::solve::iterative::sparse::{self, Block, Sparse};

/// `operator` comes with a weight for each of its rows. Returns nothing if the triangle is the
/// route.
#[pyfunction]
pub fn solve_sparse<'py>(
    a: GivenSparse<'py>,
    b: &Array<'py>,
    weights: Option<numpy::PyReadonlyArray1<'py, f64>>,
    l2: Vec<f64>,
    operator: Option<(GivenSparse<'py>, Vec<f64>)>,
    intercept: bool,
) -> PyResult<Option<Fields<'py>>> {
    let (py, matrix) = (b.py(), a.borrow()?);
    let ((m, n), b) = (matrix.shape, Operand::columns(b)?.with_rows(matrix.shape.0)?);
    let weights = weights.as_ref().map_or(Ok(&[][..]), |own| own.as_slice())?;
    let is_real = !b.dtype().is_complex();
    require(
        is_real && [0, m].contains(&weights.len()) && [0, n].contains(&l2.len()),
        "the arguments do not match",
    )?;
    Weights::new(&Strided::from(as_column(weights)))?;
    let mut blocks = vec![Block { matrix, weights, has_ones: intercept }];
    if let Some((rows, weights)) = &operator {
        let matrix = rows.borrow()?;
        require(matrix.shape == (weights.len(), n), "the penalty does not match the matrix")?;
        blocks.push(Block { matrix, weights, has_ones: false });
    }
    let (right, l2, precision) = (b.only()?, Penalty::new("l2", l2)?, a.dtype().precision());
    let found = run(py, usize::MAX, || sparse::solve(blocks, right, &l2, precision))?;
    let Some(Sparse { mut solution, is_rank_known }) = found else { return Ok(None) };
    if !solution.lost.is_empty() {
        warn_of_lost(py, &solution.lost, None, LIKE_NOISE)?;
    }
    let results = ResultBuilder { py, single: a.dtype().is_single() && b.dtype().is_single() };
    if results.single {
        solution.error.iter_mut().for_each(|error| *error += crate::scalar::EPS32);
    }
    let mut fields = fields(results, solution, b.is_vector)?;
    if !is_rank_known {
        fields.2 = py.None().into_bound(py);
    }
    Ok(Some(fields))
}
