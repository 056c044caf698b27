//! Summaries of rows, which Python merges, fits and stores. They never change once made.

use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::arrays::Array;
use super::call::run;
use super::inputs::{Data, Layout, data_error, matrix, require};
use super::model::group_fields;
use super::results::Results;
use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, copy_of};
use crate::model::summary::{Summary, merge_groups, summarize};
use crate::model::{self, Covariance, Loss, Objective};

/// One summary for each group of targets that share their observations.
#[pyclass(frozen, module = "orthofit._orthofit")]
pub struct Summaries(pub Vec<Summary>);

/// A summary as it is stored; `docs/storage.md` describes the fields.
#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
struct Stored<'py> {
    targets: Vec<usize>,
    axes: Vec<(f64, f64)>,
    triangle: Array<'py>,
    rest: Vec<f64>,
    exponents: Vec<i32>,
    excess: f64,
    nobs: usize,
    weight: f64,
    log_weight: f64,
    single: bool,
}

impl Summaries {
    fn check(&self, layout: &Layout) -> PyResult<()> {
        let ones = usize::from(!layout.0.intercept);
        let fits = |summary: &Summary| {
            let Triangle { data, rest, exponents, .. } = &summary.triangle;
            rest.len() == summary.targets.len() + ones
                && data.ncols() == layout.0.columns() + rest.len()
                && exponents.len() == data.ncols()
                && data.nrows() <= layout.0.columns()
                && (data.nrows() > 0 || summary.rows == 0 || layout.0.columns() == 0)
                && !summary.targets.is_empty()
        };
        require(self.0.iter().all(fits), "the summary does not match the model")
    }

    fn entries(&self) -> usize {
        self.0.iter().map(|summary| summary.triangle.data.len()).sum()
    }
}

#[pymethods]
impl Summaries {
    #[new]
    fn new(py: Python<'_>, layout: &Layout, data: &Data) -> PyResult<Self> {
        let rows = data.borrow_for(py, layout)?;
        let groups =
            run(py, usize::MAX, || layout.confine(|| summarize(&layout.0, &rows, data.missing)));
        Ok(Self(groups.map_err(data_error)?.into_iter().map(|(_, summary)| summary).collect()))
    }

    fn merge(&self, py: Python<'_>, layout: &Layout, other: &Self) -> PyResult<Self> {
        self.check(layout)?;
        other.check(layout)?;
        Ok(Self(run(py, self.entries(), || merge_groups(&layout.0, &self.0, &other.0))?))
    }

    /// The fit of each group, with classical covariances if `inference` is set.
    fn fit<'py>(
        &self,
        py: Python<'py>,
        layout: &Layout,
        l2: Vec<f64>,
        l1: Vec<f64>,
        inference: bool,
    ) -> PyResult<Vec<Bound<'py, PyDict>>> {
        self.check(layout)?;
        let (l2, l1) = (layout.penalty(l2)?, layout.penalty(l1)?);
        let (objective, covariance) = (
            Objective { loss: Loss::Squared, l2: &l2, l1: &l1 },
            inference.then_some(Covariance::Classical),
        );
        let fit = |summary| model::fit::fit(&layout.0, summary, None, &objective, covariance);
        let fits = run(py, self.entries(), || self.0.iter().map(fit).collect::<Result<Vec<_>>>())?;
        fits.into_iter().map(|fitted| group_fields(py, fitted)).collect()
    }

    fn state<'py>(&self, py: Python<'py>) -> PyResult<Vec<Stored<'py>>> {
        let stored = |summary: &Summary| {
            let Summary { targets, axes, triangle, rows, weight, log_weight, single } = summary;
            Ok(Stored {
                targets: targets.clone(),
                axes: axes.iter().map(|axis| (axis.low, axis.high)).collect(),
                triangle: Results::double(py)
                    .matrix(copy_of(triangle.data.all())?, false)?
                    .cast_into()?,
                rest: triangle.rest.clone(),
                exponents: triangle.exponents.clone(),
                excess: triangle.excess,
                nobs: *rows,
                weight: *weight,
                log_weight: *log_weight,
                single: *single,
            })
        };
        self.0.iter().map(stored).collect()
    }

    #[staticmethod]
    fn from_state(layout: &Layout, state: Vec<Stored<'_>>) -> PyResult<Self> {
        /// Beyond the range of `f64` twice over, which no scaling reaches.
        const LARGEST_EXPONENT: u32 = 1 << 13;
        let summary = |stored: Stored<'_>| {
            let Stored {
                targets,
                axes,
                triangle,
                rest,
                exponents,
                excess,
                nobs,
                weight,
                log_weight,
                single,
            } = stored;
            let triangle = Triangle { data: matrix(&triangle)?, rest, exponents, excess };
            let finite = triangle.data.iter().chain(&triangle.rest).all(|entry| entry.is_finite());
            require(
                finite && triangle.exponents.iter().all(|e| e.unsigned_abs() < LARGEST_EXPONENT),
                "the triangle is out of range",
            )?;
            Ok(Summary {
                targets,
                axes: layout.axes(axes)?,
                triangle,
                rows: nobs,
                weight,
                log_weight,
                single,
            })
        };
        let summaries = Self(state.into_iter().map(summary).collect::<PyResult<_>>()?);
        summaries.check(layout).map(|()| summaries)
    }
}
