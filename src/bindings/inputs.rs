//! A model's inputs as Python hands them over: the terms of its basis, and its columns.

use std::sync::Arc;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use super::arrays::{Array, Operand};
use super::call::external;
use super::results::Results;
use crate::design::{self, Axis, Fourier, Polynomial, Rows, Table, Term};
use crate::error::{Error, Result};
use crate::matrix::{Matrix, View, ViewMut};
use crate::model::data::{self, Missing};
use crate::parallel;

pyo3::import_exception!(orthofit._errors, BadEntryError);

/// The exception for an error in a model's data. Python adds the name of the column.
pub fn data_error(error: Error) -> PyErr {
    match error {
        Error::Missing { input, row, column } => BadEntryError::new_err((input, row, column, true)),
        Error::NotFinite { input, row, column } => {
            BadEntryError::new_err((input, row, column, false))
        }
        other => other.into(),
    }
}

/// A 1-D or 2-D array of real numbers.
fn real<'a>(array: &'a Array<'_>) -> PyResult<design::Strided<'a>> {
    let operand = Operand::of_model(array)?;
    if operand.kind().is_complex() {
        return Err(PyTypeError::new_err(
            "models take real data; for complex data, use orthofit.solve",
        ));
    }
    operand.only()
}

/// A copy of a small 1-D or 2-D array.
pub fn matrix(array: &Array<'_>) -> PyResult<Matrix<f64>> {
    Ok(real(array)?.to_matrix()?)
}

/// Parts that lie side by side, each a list of arrays that lie one below another.
pub type Parts = Vec<Vec<Py<numpy::PyUntypedArray>>>;

pub fn table<'a>(py: Python<'a>, rows: usize, parts: &'a Parts) -> PyResult<Table<'a>> {
    let parts =
        parts.iter().map(|chunks| chunks.iter().map(|chunk| real(chunk.bind(py))).collect());
    Ok(Table::new(rows, parts.collect::<PyResult<_>>()?)?)
}

/// Guards the core against what only a corrupt pickle or a misuse of this module could pass.
pub fn require(condition: bool, problem: &str) -> PyResult<()> {
    if condition { Ok(()) } else { Err(PyValueError::new_err(problem.to_owned())) }
}

/// The columns of a design matrix.
#[pyclass(frozen, module = "orthofit._orthofit")]
pub struct Layout(pub design::Layout);

#[pymethods]
impl Layout {
    /// Each term is a tuple of its kind and its parameters.
    #[new]
    fn new(inputs: usize, intercept: bool, terms: Vec<Bound<'_, PyAny>>) -> PyResult<Self> {
        let terms = terms.iter().map(|term| parse_term(inputs, term)).collect::<PyResult<_>>()?;
        Ok(Self(design::Layout { inputs, intercept, terms }))
    }
}

impl Layout {
    /// Runs `work`, on this thread alone if it calls back into Python.
    pub fn confine<R>(&self, work: impl FnOnce() -> R) -> R {
        if self.0.has_callback() { parallel::serially(work) } else { work() }
    }

    pub fn axes(&self, ends: Vec<(f64, f64)>) -> PyResult<Vec<Axis>> {
        require(
            ends.is_empty() || (ends.len() == self.0.inputs && self.0.intercept),
            "the axes do not match the inputs",
        )?;
        Ok(ends.into_iter().map(|(low, high)| Axis { low, high }).collect())
    }

    /// A penalty for each column, from one for each after the intercept, or none.
    pub fn penalty(&self, given: Vec<f64>) -> PyResult<Vec<f64>> {
        if given.is_empty() {
            return Ok(given);
        }
        let penalty: Vec<f64> = self.0.intercept.then_some(0.0).into_iter().chain(given).collect();
        require(penalty.len() == self.0.columns(), "the penalties do not match the columns")?;
        crate::solve::ridge::check_penalty("a penalty", &penalty)?;
        Ok(penalty)
    }
}

fn parse_term(inputs: usize, term: &Bound<'_, PyAny>) -> PyResult<Term> {
    Ok(match term.get_item(0)?.extract::<String>()?.as_str() {
        "linear" => Term::Linear,
        "polynomial" => Term::Polynomial(Polynomial::new(inputs, term.get_item(1)?.extract()?)),
        "fourier" => {
            let (_, period, harmonics, cosines, dates): (String, _, _, _, _) = term.extract()?;
            require(inputs == 1, "a Fourier basis takes one input")?;
            Term::Fourier(Fourier::new(period, harmonics, cosines, dates))
        }
        "gaussian" => {
            let (_, centres, width): (String, Array<'_>, _) = term.extract()?;
            let centres = matrix(&centres)?.transpose();
            require(centres.nrows() == inputs, "the centres do not match the inputs")?;
            Term::Gaussian { centres, width }
        }
        _ => {
            let (_, function, columns): (String, Py<PyAny>, _) = term.extract()?;
            Term::Callback { columns, fill: Arc::new(move |x, out| call_back(&function, x, out)) }
        }
    })
}

fn call_back(function: &Py<PyAny>, x: View<'_, f64>, out: ViewMut<'_, f64>) -> Result<Vec<f64>> {
    let (rows, inputs) = x.shape();
    let call = |py: Python<'_>| -> PyResult<Vec<f64>> {
        let block =
            Results::double(py).tabulate(&[rows, inputs], |i| x[(i / inputs, i % inputs)])?;
        let parts: Parts = function.bind(py).call1((block,))?.extract()?;
        let result = table(py, rows, &parts)?;
        require(result.shape() == out.shape(), "the basis returned a block of the wrong shape")?;
        result.fill(0, out)?;
        Ok(result.precisions())
    };
    Python::attach(call).map_err(external)
}

/// Inputs, targets and weights.
#[pyclass(frozen, module = "orthofit._orthofit")]
pub struct Data {
    rows: usize,
    tables: [Parts; 3],
    pub missing: Missing,
}

#[pymethods]
impl Data {
    #[new]
    fn new(rows: usize, tables: [Parts; 3], drop_missing: bool) -> Self {
        Self { rows, tables, missing: if drop_missing { Missing::Drop } else { Missing::Raise } }
    }
}

impl Data {
    pub fn borrow_for<'a>(&'a self, py: Python<'a>, layout: &Layout) -> PyResult<data::Data<'a>> {
        let [x, y, weights] = self.tables.each_ref().map(|parts| table(py, self.rows, parts));
        let (x, y, weights) = (x?, y?, weights?);
        require(
            x.shape().1 == layout.0.inputs && y.shape().1 > 0 && weights.shape().1 <= 1,
            "the data does not match the model",
        )?;
        Ok(data::Data::new(x, y, (weights.shape().1 == 1).then_some(weights)))
    }
}
