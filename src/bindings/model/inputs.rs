//! A model's rows as Python hands them over.

use std::sync::Arc;

use numpy::PyUntypedArray;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::bindings::arrays::{Array, Operand};
use crate::bindings::call::{require, run, run_with_progress};
use crate::bindings::results::{Object, ResultBuilder};
use crate::design::{self, Chunk, Coded, Compressed, Layout, Rows, Table, terms};
use crate::error::{Error, Result};
use crate::matrix::Matrix;
use crate::model::data::{Data, Missing, Structure};

pyo3::import_exception!(orthofit._errors, BadEntryError);

/// Converts an error in a model's data to an exception. Python adds the name of the column.
pub fn data_error(error: Error) -> PyErr {
    match error {
        Error::Missing { input, row, column } => BadEntryError::new_err((input, row, column, true)),
        Error::NotFinite { input, row, column } => {
            BadEntryError::new_err((input, row, column, false))
        }
        other => other.into(),
    }
}

/// Borrows a 1-D or 2-D array of real numbers.
fn real<'a>(array: &'a Array<'_>) -> PyResult<design::Strided<'a>> {
    let operand = Operand::of_model(array)?;
    if operand.dtype().is_complex() {
        return Err(PyTypeError::new_err(
            "models take real data; for complex data, use orthofit.solve",
        ));
    }
    operand.only()
}

/// Copies a small 1-D or 2-D array of real numbers.
pub fn matrix(array: &Array<'_>) -> PyResult<Matrix<f64>> {
    Ok(real(array)?.to_matrix()?)
}

/// Runs `work` as [`run`] does, on this thread alone if `layout` calls back into Python.
pub fn run_model<R: Send>(
    py: Python<'_>,
    layout: &Layout,
    entries: usize,
    work: impl FnOnce() -> Result<R> + Send,
) -> PyResult<R> {
    run(py, entries, || layout.confine(work)).map_err(data_error)
}

/// Runs `work`, which fits `data`, as [`run_model`] does for a large call. Meanwhile the callback
/// `progress`, if there is one, is given the number of rows of the inputs that have been read.
pub fn run_fit<R: Send>(
    py: Python<'_>,
    layout: &Layout,
    mut data: Data<'_>,
    progress: Option<Py<PyAny>>,
    work: impl FnOnce(&Data<'_>) -> Result<R> + Send,
) -> PyResult<R> {
    let counter = Arc::default();
    if progress.is_some() {
        data.x.counter = Some(Arc::clone(&counter));
    }
    run_with_progress(py, progress, counter, || layout.confine(|| work(&data))).map_err(data_error)
}

type OwnedArray = Py<PyUntypedArray>;

/// A rectangular piece of a table, in one of the forms of [`Chunk`].
#[derive(FromPyObject)]
enum GivenChunk {
    Dense(OwnedArray),
    Coded {
        codes: OwnedArray,
        values: OwnedArray,
    },
    /// A SciPy matrix in CSR form.
    Sparse {
        indptr: OwnedArray,
        indices: OwnedArray,
        data: OwnedArray,
        shape: (usize, usize),
    },
}

/// A table, read from Python's `Table`. Its parts lie side by side, and each is a list of chunks
/// that lie one below another.
#[derive(FromPyObject)]
pub struct GivenTable {
    pub rows: usize,
    parts: Vec<Vec<GivenChunk>>,
    /// Each pair is the index of a part and the precision that the part inherits.
    inherited: Vec<(usize, f64)>,
}

impl GivenTable {
    /// Borrows the arrays as a [`Table`], which must have `width` columns if that is given.
    pub fn borrow<'a>(&'a self, py: Python<'a>, width: Option<usize>) -> PyResult<Table<'a>> {
        let chunk = |given: &'a GivenChunk| match given {
            GivenChunk::Dense(array) => real(array.bind(py)).map(Chunk::Dense),
            GivenChunk::Coded { codes, values } => {
                let codes = real(codes.bind(py))?;
                let values = matrix(values.bind(py))?;
                require(codes.shape().1 == 1, "codes must be one column")?;
                Ok(Chunk::Coded(Coded { codes, values: values.as_slice().into() }))
            }
            GivenChunk::Sparse { indptr, indices, data, shape } => {
                let [offsets, indices, values] =
                    [indptr, indices, data].map(|array| real(array.bind(py)));
                Ok(Chunk::Sparse(Compressed {
                    offsets: offsets?,
                    indices: indices?,
                    values: values?,
                    columns: 0..shape.1,
                }))
            }
        };
        let parts = self.parts.iter().map(|chunks| chunks.iter().map(chunk).collect());
        require(
            self.inherited.iter().all(|&(part, _)| part < self.parts.len()),
            "there is no such part",
        )?;
        let table =
            Table::new(self.rows, parts.collect::<PyResult<_>>()?)?.inheriting(&self.inherited);
        require(
            width.is_none_or(|width| width == table.shape().1),
            "the columns do not match the model",
        )?;
        Ok(table)
    }
}

#[derive(FromPyObject)]
struct GivenStructure {
    absorb: Option<GivenTable>,
    slopes: Option<GivenTable>,
    unit: Option<GivenTable>,
    cluster: Option<GivenTable>,
    by: Option<GivenTable>,
    time: Option<GivenTable>,
    covariance: Option<GivenTable>,
    sigma_x: Option<GivenTable>,
}

/// The rows of a model, read from Python's `Sample`.
#[derive(FromPyObject)]
pub struct Sample {
    x: GivenTable,
    y: GivenTable,
    weights: Option<GivenTable>,
    structure: GivenStructure,
    #[pyo3(from_py_with = missing)]
    pub missing: Missing,
}

fn missing(name: &Object<'_>) -> PyResult<Missing> {
    Ok(if name.eq("drop")? { Missing::Drop } else { Missing::Raise })
}

impl Sample {
    pub fn rows(&self) -> usize {
        self.x.rows
    }

    /// Borrows the rows for a model with this `layout`.
    pub fn borrow<'a>(&'a self, py: Python<'a>, layout: &Layout) -> PyResult<Data<'a>> {
        self.with_inputs(py, Some(layout.inputs))
    }

    /// Borrows the rows for a fit, which can absorb fixed effects only if `layout` has an intercept.
    pub fn borrow_for_fit<'a>(&'a self, py: Python<'a>, layout: &Layout) -> PyResult<Data<'a>> {
        let data = self.borrow(py, layout)?;
        require(
            data.structure.absorb.is_none() || layout.intercepts > 0,
            "fixed effects need an intercept",
        )?;
        Ok(data)
    }

    /// Borrows the rows, which must have `width` inputs if that is given.
    pub fn with_inputs<'a>(&'a self, py: Python<'a>, width: Option<usize>) -> PyResult<Data<'a>> {
        let x = self.x.borrow(py, width)?;
        let y = self.y.borrow(py, None)?;
        let optional = |given: &'a Option<GivenTable>, width| {
            require(
                given.iter().all(|table| table.rows == self.x.rows),
                "a table does not match the inputs",
            )?;
            given.as_ref().map(|table| table.borrow(py, width)).transpose()
        };
        require(
            self.y.rows == self.x.rows && y.shape().1 > 0,
            "the targets do not match the inputs",
        )?;
        let GivenStructure { absorb, slopes, unit, cluster, by, time, covariance, sigma_x } =
            &self.structure;
        let structure = Structure {
            absorb: optional(absorb, None)?.filter(|table| table.shape().1 > 0),
            slopes: optional(slopes, None)?,
            unit: optional(unit, Some(1))?,
            cluster: optional(cluster, None)?,
            by: optional(by, Some(1))?,
            time: optional(time, Some(1))?,
            covariance: optional(covariance, Some(self.x.rows))?,
            sigma_x: optional(sigma_x, None)?,
        };
        let weights = optional(&self.weights, None)?;
        require(
            weights.iter().all(|table| [1, y.shape().1].contains(&table.shape().1)),
            "the weights do not match the targets",
        )?;
        Ok(Data { structure, ..Data::new(x, y, weights) })
    }
}

#[pyfunction]
pub fn varied_rows(py: Python<'_>, x: GivenTable) -> PyResult<Object<'_>> {
    let table = x.borrow(py, None)?;
    ResultBuilder::double(py).solution(run(py, x.rows, || terms::varied_rows(&table))?, false)
}

/// Returns the relative precision of the values in each column.
#[pyfunction]
pub fn precisions(py: Python<'_>, x: GivenTable) -> PyResult<Vec<f64>> {
    let table = x.borrow(py, None)?;
    Ok(run(py, x.rows, || table.precisions())?)
}
