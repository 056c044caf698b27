//! The binding of a panel's order, for the lags of a formula.

use pyo3::prelude::*;

use super::inputs::GivenTable;
use crate::bindings::call::{require, run};
use crate::bindings::results::{Object, tabulated};
use crate::design::{Labels, Rows};
use crate::model::panel::{Periods, SortedPanel};

#[pyclass(frozen, module = "orthofit._orthofit")]
pub struct PanelOrder(SortedPanel);

#[pymethods]
impl PanelOrder {
    /// Sorts rows by the codes of their `unit`, and by their `time` in whole steps.
    #[new]
    fn new(py: Python<'_>, unit: GivenTable, time: GivenTable) -> PyResult<Self> {
        let rows = unit.rows;
        require(rows == time.rows, "the times do not match the units")?;
        let unit = unit.borrow(py, Some(1))?;
        let time = time.borrow(py, Some(1))?;
        let sort = || {
            let periods = Periods::of(time.to_matrix()?.as_slice())?;
            SortedPanel::new(Some(&Labels::read(&unit)?), &periods)
        };
        Ok(Self(run(py, rows, sort)?))
    }

    /// Returns two rows that have the same unit and the same time, if there are such.
    fn repeated(&self) -> Option<[usize; 2]> {
        self.0.repeated()
    }

    /// Returns, for each row, the row of the same unit that is `steps` earlier, or -1.
    fn earlier<'py>(&self, py: Python<'py>, steps: f64) -> PyResult<Object<'py>> {
        let sources = run(py, self.0.times.len(), || self.0.earlier(steps))?;
        tabulated(py, &[sources.len()], |i| sources[i])
    }
}
