//! Summaries of rows, which Python merges, fits and stores. They never change once made.

use std::sync::Arc;

use pyo3::prelude::*;

use super::fitted::Fitted;
use super::inputs::{Sample, require, run_model};
use super::spec::{Layout, Spec, objectives};
use super::stored::{Record, record, restore_summary, store_summary};
use crate::bindings::results::{Object, Results};
use crate::design::{self, Dtype};
use crate::error::Result;
use crate::model::fit;
use crate::model::selection::path;
use crate::model::summary::{Summary, merge_groups, summarize};

/// One summary for each group of targets that share their observations.
#[pyclass(frozen, module = "orthofit._orthofit")]
pub struct Summaries {
    pub layout: Arc<design::Layout>,
    pub groups: Vec<Summary>,
}

impl Summaries {
    fn run<R: Send>(
        &self,
        py: Python<'_>,
        repeats: usize,
        work: impl FnOnce() -> Result<R> + Send,
    ) -> PyResult<R> {
        let entries: usize = self.groups.iter().map(|summary| summary.triangle.data.len()).sum();
        run_model(py, &self.layout, entries.saturating_mul(repeats), work)
    }

    fn with_groups(&self, groups: Vec<Summary>) -> Self {
        Self { layout: self.layout.clone(), groups }
    }

    /// The summary of targets that all share their observations, and have some.
    fn only(&self) -> PyResult<&Summary> {
        require(
            matches!(&self.groups[..], [only] if only.rows > 0),
            "the targets have no rows in common",
        )?;
        Ok(&self.groups[0])
    }
}

#[pymethods]
impl Summaries {
    #[new]
    fn new(py: Python<'_>, layout: &Layout, sample: Sample) -> PyResult<Self> {
        let (layout, data) = (layout.0.clone(), sample.borrow(py, &layout.0)?);
        let work = || summarize(&layout, &data, sample.missing, |_, summary| Ok(summary));
        Ok(Self { groups: run_model(py, &layout, usize::MAX, work)?, layout })
    }

    /// Whether any target has an observation.
    fn __bool__(&self) -> bool {
        self.groups.iter().any(|summary| summary.rows > 0)
    }

    fn merge(&self, py: Python<'_>, other: &Self) -> PyResult<Self> {
        require(self.layout.is_like(&other.layout), "the summaries are of different models")?;
        Ok(self.with_groups(
            self.run(py, 1, || merge_groups(&self.layout, &self.groups, &other.groups))?,
        ))
    }

    /// The summary of some targets, in ascending order.
    fn of_targets(&self, targets: Vec<usize>) -> PyResult<Self> {
        let only = self.only()?;
        let is_known = targets.iter().all(|target| only.targets.binary_search(target).is_ok());
        require(
            is_known && !targets.is_empty() && targets.is_sorted_by(|a, b| a < b),
            "the targets do not match the model",
        )?;
        Ok(self.with_groups(vec![only.of_targets(&targets)?]))
    }

    /// With the `sample` that was summarised, in which nothing is missing, the fit is refined.
    #[pyo3(signature = (spec, sample=None))]
    fn fit(&self, py: Python<'_>, spec: &Spec, sample: Option<Sample>) -> PyResult<Fitted> {
        let data = sample.as_ref().map(|sample| sample.borrow(py, &self.layout)).transpose()?;
        let covers =
            |k: usize| self.groups.iter().flat_map(|each| &each.targets).all(|&target| target < k);
        let fits = spec.0.layout.is_like(&self.layout)
            && data.iter().all(|data| covers(data.targets.len()));
        require(fits, "the summary does not match the model")?;
        let work = || {
            let data = data.as_ref().map(|data| data.observations()).transpose()?;
            fit::of_summaries(&spec.0, &self.groups, data.as_ref())
        };
        self.run(py, data.as_ref().map_or(1, |data| data.rows()), work).map(Fitted)
    }

    /// The fields of [`path::Path`].
    fn path<'py>(&self, py: Python<'py>, specs: Vec<PyRef<'_, Spec>>) -> PyResult<Record<'py>> {
        let (only, objectives) = (self.only()?, objectives(&self.layout, &specs)?);
        let found = self.run(py, specs.len(), || path::solve(&self.layout, only, &objectives))?;
        let coef = Results::double(py).matrix(found.coef, false)?;
        Ok(record!(py, "coef": coef, "iterations": found.iterations, "gaps": found.gaps))
    }

    fn largest_useful_l1(&self, py: Python<'_>) -> PyResult<f64> {
        let only = self.only()?;
        self.run(py, 1, || path::largest_useful_l1(&self.layout, only))
    }

    fn singular_values(&self, py: Python<'_>) -> PyResult<Vec<f64>> {
        let only = self.only()?;
        self.run(py, 1, || only.singular_values(&self.layout))
    }

    fn state<'py>(&self, py: Python<'py>) -> PyResult<Vec<Record<'py>>> {
        self.groups.iter().map(|summary| store_summary(py, summary)).collect()
    }

    /// A summary that says whether its inputs were `single` gets the noise that this implies.
    #[staticmethod]
    fn from_state(layout: &Layout, state: Vec<Object<'_>>) -> PyResult<Self> {
        let restore = |stored: &Object<'_>| {
            let mut summary = restore_summary(&layout.0, stored)?;
            if stored.contains("single")? {
                let dtype =
                    if stored.get_item("single")?.is_truthy()? { Dtype::F32 } else { Dtype::F64 };
                summary.infer_noise(&layout.0, dtype.precision())?;
            }
            Ok(summary)
        };
        Ok(Self {
            layout: layout.0.clone(),
            groups: state.iter().map(restore).collect::<PyResult<_>>()?,
        })
    }
}
