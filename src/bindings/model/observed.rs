//! The binding through which terms learn their levels and knots from the rows.

use pyo3::prelude::*;

use super::inputs::{Sample, data_error};
use super::spec::Layout;
use crate::bindings::call::{require, run};
use crate::bindings::results::{Object, tabulated};
use crate::design::{Rows, Table};
use crate::error::Result;
use crate::model::prepare::observed;

/// A sample, and which of its rows are observations. The methods are those of
/// [`observed::Observed`].
#[pyclass(frozen, module = "orthofit._orthofit")]
pub struct Observed {
    sample: Sample,
    observed: observed::Observed,
}

impl Observed {
    /// Checks that the inputs have this `column`, and runs `work` on them.
    fn of_column<R: Send>(
        &self,
        py: Python<'_>,
        column: usize,
        work: impl FnOnce(&Table<'_>) -> Result<R> + Send,
    ) -> PyResult<R> {
        let x = self.sample.with_inputs(py, None)?.x;
        require(column < x.shape().1, "there is no such column")?;
        Ok(run(py, x.shape().0, || work(&x))?)
    }
}

#[pymethods]
impl Observed {
    /// Finds the observations. With `trusting`, the rows need not be read for missing values that
    /// would be an error anyway.
    #[new]
    fn new(py: Python<'_>, sample: Sample, trusting: bool) -> PyResult<Self> {
        let data = sample.with_inputs(py, None)?;
        let rows = run(py, data.rows(), || observed::Observed::of(&data, sample.missing, trusting));
        Ok(Self { sample, observed: rows.map_err(data_error)? })
    }

    fn __len__(&self) -> usize {
        self.observed.rows.count()
    }

    /// Returns the indices of the rows that are observations.
    fn rows<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let rows = self.observed.rows.rows(0..self.observed.rows.count());
        tabulated(py, &[rows.len()], |i| rows[i] as i64)
    }

    fn occurring(&self, py: Python<'_>, column: usize, count: usize) -> PyResult<Vec<bool>> {
        self.of_column(py, column, |x| self.observed.occurring(x, column, count))
    }

    fn column_sums(&self, py: Python<'_>, layout: &Layout, column: usize) -> PyResult<Vec<f64>> {
        let layout = &layout.0;
        require(layout.inputs == 1 && layout.codings().count() == 1, "the term is not sparse")?;
        self.of_column(py, column, |x| self.observed.column_sums(layout, x, column))
    }

    fn range(&self, py: Python<'_>, column: usize) -> PyResult<(f64, f64)> {
        self.of_column(py, column, |x| self.observed.range(x, column))
    }

    fn quantiles(
        &self,
        py: Python<'_>,
        column: usize,
        low: f64,
        high: f64,
        parts: usize,
    ) -> PyResult<Vec<f64>> {
        self.of_column(py, column, |x| self.observed.quantiles(x, column, low..=high, parts))
    }
}
