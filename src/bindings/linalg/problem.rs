//! The arguments of `solve` that only some problems have.

use std::sync::Arc;

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use crate::bindings::arrays::{Array, Operand};
use crate::bindings::call::require;
use crate::design::{Dtype, Rows};
use crate::solve::constraints::Constraints;
use crate::solve::iterative::sparse::{Indices, SparseMatrix};
use crate::solve::{Objective, Penalty, PenaltyOperator};

/// The bounds and equalities of a problem, read from Python's `Constraints`.
#[derive(FromPyObject)]
struct GivenConstraints<'py> {
    lower: Vec<f64>,
    upper: Vec<f64>,
    equals: Option<(Array<'py>, Array<'py>)>,
}

impl GivenConstraints<'_> {
    fn read(&self) -> PyResult<Constraints> {
        let read = |array| PyResult::Ok(Operand::columns(array)?.only()?.to_matrix()?);
        let equals = self.equals.as_ref().map(|(c, d)| PyResult::Ok([read(c)?, read(d)?]));
        Ok(Constraints::new(self.lower.clone(), self.upper.clone(), equals.transpose()?)?)
    }
}

/// The penalties and constraints of a problem: one ridge for all the unknowns, or Python's `Objective`.
pub enum GivenObjective<'py> {
    Ridge(f64),
    General(GivenTerms<'py>),
}

#[derive(FromPyObject)]
pub struct GivenTerms<'py> {
    l2: Vec<f64>,
    operator: Option<Array<'py>>,
    operator_weights: Option<Vec<f64>>,
    constraints: Option<GivenConstraints<'py>>,
}

impl<'py> FromPyObject<'_, 'py> for GivenObjective<'py> {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if given.is_instance_of::<pyo3::types::PyTuple>() {
            given.extract().map(Self::General)
        } else {
            given.extract().map(Self::Ridge)
        }
    }
}

impl GivenObjective<'_> {
    /// Returns the objective of a problem with `n` unknowns. If none is given, it is plain least
    /// squares.
    #[inline]
    pub fn read(given: Option<&Self>, n: usize) -> PyResult<Objective<'_>> {
        let mut objective = Objective::default();
        let given = match given {
            None => return Ok(objective),
            Some(&Self::Ridge(l2)) => {
                return Ok(Objective { l2: Penalty::new("l2", vec![l2; n])?, ..objective });
            }
            Some(Self::General(given)) => given,
        };
        require([0, n].contains(&given.l2.len()), "l2 does not match the columns")?;
        objective.l2 = Penalty::new("l2", given.l2.clone())?;
        if let Some(rows) = &given.operator {
            let rows = Operand::matrices(rows)?.only()?;
            let weights = given.operator_weights.as_deref();
            let count = weights.map_or(rows.shape().0, <[f64]>::len);
            require(rows.shape() == (count, n), "the penalty does not match the matrix")?;
            objective.operator = Some(PenaltyOperator { rows, weights });
        }
        if let Some(constraints) = &given.constraints {
            objective.constraints = Some(Arc::new(constraints.read()?));
        }
        Ok(objective)
    }
}

#[derive(FromPyObject)]
enum GivenIndices<'py> {
    Narrow(PyReadonlyArray1<'py, i32>),
    Wide(PyReadonlyArray1<'py, i64>),
}

impl GivenIndices<'_> {
    fn borrow(&self) -> PyResult<Indices<'_>> {
        Ok(match self {
            Self::Narrow(indices) => Indices::Narrow(indices.as_slice()?.into()),
            Self::Wide(indices) => Indices::Wide(indices.as_slice()?),
        })
    }
}

/// A sparse matrix in compressed rows or columns, read from Python's `Compressed`.
#[derive(FromPyObject)]
pub struct GivenSparse<'py> {
    shape: (usize, usize),
    by_rows: bool,
    offsets: GivenIndices<'py>,
    indices: GivenIndices<'py>,
    values: PyReadonlyArray1<'py, f64>,
    is_single: bool,
}

impl GivenSparse<'_> {
    pub fn borrow(&self) -> PyResult<SparseMatrix<'_>> {
        let indices = [self.offsets.borrow()?, self.indices.borrow()?];
        Ok(SparseMatrix::new(self.shape, self.by_rows, indices, self.values.as_slice()?)?)
    }

    /// The type that the matrix's entries had before they were converted to float64.
    pub fn dtype(&self) -> Dtype {
        if self.is_single { Dtype::F32 } else { Dtype::F64 }
    }
}
