//! The arguments of `solve` that only some problems have.

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use crate::bindings::arrays::{Array, Operand};
use crate::design::{Dtype, Rows};
use crate::solve::constrained::Constraints;
use crate::solve::sparse::{Indices, SparseMatrix};

/// Python's `Constraints`.
#[derive(FromPyObject)]
pub struct GivenConstraints<'py> {
    lower: Vec<f64>,
    upper: Vec<f64>,
    equals: Option<(Array<'py>, Array<'py>)>,
    is_shortest: bool,
}

impl GivenConstraints<'_> {
    pub fn read(self) -> PyResult<Constraints> {
        let read = |array| PyResult::Ok(Operand::columns(array)?.only()?.to_matrix()?);
        let equals = self.equals.as_ref().map(|(c, d)| PyResult::Ok([read(c)?, read(d)?]));
        let mut own = Constraints::new(self.lower, self.upper, equals.transpose()?)?;
        own.is_shortest = self.is_shortest;
        Ok(own)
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
            Self::Narrow(own) => Indices::Narrow(own.as_slice()?.into()),
            Self::Wide(own) => Indices::Wide(own.as_slice()?),
        })
    }
}

/// Python's `Compressed`.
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

    /// The type that its entries had.
    pub fn dtype(&self) -> Dtype {
        if self.is_single { Dtype::F32 } else { Dtype::F64 }
    }
}
