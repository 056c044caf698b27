//! Summaries of rows, which Python merges, fits and stores. They never change once made.

use std::sync::Arc;

use pyo3::prelude::*;

use super::fitted::Fitted;
use super::inputs::{Sample, run_model};
use super::spec::{Layout, Spec, objectives};
use super::stored::{restore_summary, store_summary};
use crate::bindings::call::require;
use crate::bindings::results::{Object, Record, ResultBuilder, record};
use crate::design::{self, Change, Dtype};
use crate::error::{Error, Result};
use crate::model::data::Data;
use crate::model::merge::merge_groups;
use crate::model::selection::{ends, path};
use crate::model::summary::{Summary, summarize};
use crate::model::{Reductions, fit, series};
use crate::parallel::map_groups;
use crate::solve::Penalty;

/// One summary for each group of targets that share their observations, or none until a route needs
/// them. Wherever a method takes a `sample`, that is the rows behind the summaries, with nothing
/// missing.
#[pyclass(frozen, module = "orthofit._orthofit")]
pub struct Summaries {
    pub layout: Arc<design::Layout>,
    pub reductions: Reductions,
}

impl Summaries {
    fn groups(&self) -> PyResult<&[Summary]> {
        Ok(self.reductions.summaries(&self.layout, None)?)
    }

    /// Checks `sample` against the summaries, and runs `work` on its rows as [`run_model`] does.
    fn run<R: Send>(
        &self,
        py: Python<'_>,
        sample: Option<Sample>,
        work: impl FnOnce(Option<&Data<'_>>) -> Result<R> + Send,
    ) -> PyResult<R> {
        let data = sample.as_ref().map(|sample| sample.borrow(py, &self.layout)).transpose()?;
        let groups = self.reductions.summaries.get().into_iter().flatten();
        let covers = |data: &Data<'_>| {
            groups
                .clone()
                .flat_map(|summary| &summary.targets)
                .all(|&target| target < data.targets.len())
        };
        require(data.iter().all(covers), "the rows do not match the summary")?;
        let entries = data
            .as_ref()
            .map_or(0, Data::rows)
            .saturating_add(groups.map(|summary| summary.triangle.data.len()).sum());
        run_model(
            py,
            &self.layout,
            entries.saturating_mul(self.layout.columns()).max(self.layout.columns().pow(2)),
            || work(data.as_ref()),
        )
    }
}

#[pymethods]
impl Summaries {
    #[new]
    #[pyo3(signature = (layout, sample=None))]
    fn new(py: Python<'_>, layout: &Layout, sample: Option<Sample>) -> PyResult<Self> {
        let layout = layout.0.clone();
        let Some(sample) = sample else {
            return Ok(Self { layout, reductions: Reductions::default() });
        };
        let data = sample.borrow(py, &layout)?;
        let work = || summarize(&layout, &data, sample.missing, |_, summary| Ok(summary));
        Ok(Self { reductions: run_model(py, &layout, usize::MAX, work)?.into(), layout })
    }

    /// Whether the rows have been summarised, and any target has an observation.
    fn __bool__(&self) -> bool {
        self.reductions.summaries.get().into_iter().flatten().any(|summary| summary.rows > 0)
    }

    fn merge(&self, py: Python<'_>, other: &Self) -> PyResult<Self> {
        require(self.layout.is_like(&other.layout), "the summaries are of different models")?;
        let first = self.groups()?;
        let second = other.groups()?;
        let reductions = self.run(py, None, |_| merge_groups(&self.layout, first, second))?.into();
        Ok(Self { layout: self.layout.clone(), reductions })
    }

    /// Returns the summaries for the columns of `layout`. `columns` gives each of those as a list
    /// of the present columns with their weights.
    fn recoded(
        &self,
        py: Python<'_>,
        layout: &Layout,
        columns: Vec<Vec<(usize, f64)>>,
    ) -> PyResult<Self> {
        let layout = layout.0.clone();
        let groups = self.groups()?;
        let are_in_range = columns.iter().flatten().all(|&(j, _)| j < self.layout.columns());
        let is_alike =
            (layout.intercepts, &layout.degrees) == (self.layout.intercepts, &self.layout.degrees);
        require(
            are_in_range && is_alike && columns.len() == layout.columns(),
            "the columns do not match the model",
        )?;
        let in_double_double = |terms: Vec<(usize, f64)>| {
            terms.into_iter().map(|(j, weight)| (j, weight.into())).collect()
        };
        let change = Change(columns.into_iter().map(in_double_double).collect());
        let work = || {
            map_groups(groups.iter().collect(), layout.columns().pow(2), |summary| {
                summary.recoded(&self.layout, &layout, &change)
            })
        };
        Ok(Self { reductions: self.run(py, None, |_| work())?.into(), layout })
    }

    /// See [`Summary::with_centred_products`].
    fn with_centred_products(&self, layout: &Layout) -> PyResult<Self> {
        let old = &self.layout;
        let new = layout.0.clone();
        require(
            old.columns() == new.columns() && old.inputs == new.inputs,
            "the columns do not match the model",
        )?;
        let groups = self.groups()?.iter().map(|summary| summary.with_centred_products(old, &new));
        Ok(Self { reductions: groups.collect::<Result<Vec<_>>>()?.into(), layout: new })
    }

    /// Returns the least and the greatest useful `l2` and `l1`; see [`ends::Ends`].
    fn ends<'py>(&self, py: Python<'py>, spec: &Spec) -> PyResult<Record<'py>> {
        require(spec.0.layout.is_like(&self.layout), "the summary does not match the model")?;
        let groups = self.groups()?;
        let ends::Ends { l2, l1 } =
            self.run(py, None, |_| ends::ends(&self.layout, groups, &spec.0.objective))?;
        Ok(record!(py, "l2": (l2.least, l2.greatest), "l1": (l1.least, l1.greatest)))
    }

    /// Fits the listed `targets`, which must ascend, or all of them.
    #[pyo3(signature = (spec, sample=None, targets=None))]
    fn fit(
        &self,
        py: Python<'_>,
        spec: &Spec,
        sample: Option<Sample>,
        targets: Option<Vec<usize>>,
    ) -> PyResult<Fitted> {
        require(spec.0.layout.is_like(&self.layout), "the summary does not match the model")?;
        let work = |data: Option<&Data<'_>>| {
            let all = data.map_or_else(
                || self.reductions.only(&self.layout, None).map(|only| &only.targets),
                |data| Ok(&data.targets),
            );
            let is_valid = |wanted: &Vec<usize>| {
                wanted.is_sorted_by(|a, b| a < b)
                    && all
                        .as_ref()
                        .is_ok_and(|all| wanted.last().is_some_and(|&last| last < all.len()))
            };
            if !targets.iter().all(is_valid) {
                return Err(Error::Invalid("the targets do not match the model".into()));
            }
            fit::of_reductions(&spec.0, &self.reductions, data, targets.as_deref())
        };
        self.run(py, sample, work).map(Fitted)
    }

    /// Solves every spec, and returns the fields of [`path::Path`].
    #[pyo3(signature = (specs, sample=None))]
    fn path<'py>(
        &self,
        py: Python<'py>,
        specs: Vec<PyRef<'_, Spec>>,
        sample: Option<Sample>,
    ) -> PyResult<Record<'py>> {
        let objectives = objectives(&self.layout, &specs)?;
        let path = self.run(py, sample, |data| {
            path::solve(&self.layout, &self.reductions, data, &objectives)
        })?;
        let coef = ResultBuilder::double(py).matrix(path.coef, false)?;
        Ok(record!(py, "coef": coef, "iterations": path.iterations, "gaps": path.gaps))
    }

    /// Returns [`path::ridge_per_target`].
    fn ridge_per_target<'py>(
        &self,
        py: Python<'py>,
        penalties: Vec<f64>,
        sample: Option<Sample>,
    ) -> PyResult<Option<Object<'py>>> {
        // This refuses penalties that are negative or not finite.
        Penalty::new("alpha", penalties.clone())?;
        let coef = self.run(py, sample, |data| {
            path::ridge_per_target(&self.layout, &self.reductions, data, &penalties)
        })?;
        coef.map(|coef| ResultBuilder::double(py).matrix(coef, false)).transpose()
    }

    fn largest_useful_l1(
        &self,
        py: Python<'_>,
        sample: Option<Sample>,
        positive: bool,
    ) -> PyResult<f64> {
        self.run(py, sample, |data| {
            path::largest_useful_l1(&self.layout, &self.reductions, data, positive)
        })
    }

    /// See [`series::best_order`].
    fn best_order(&self, price: f64) -> PyResult<usize> {
        Ok(series::best_order(&self.layout, self.reductions.only(&self.layout, None)?, price))
    }

    /// Returns [`Reductions::singular_values`].
    fn singular_values(&self, py: Python<'_>) -> PyResult<Option<Vec<f64>>> {
        self.run(py, None, |_| self.reductions.singular_values(&self.layout))
    }

    fn state<'py>(&self, py: Python<'py>) -> PyResult<Vec<Record<'py>>> {
        self.groups()?.iter().map(|summary| store_summary(py, summary)).collect()
    }

    /// Restores summaries from their stored records. A record that says whether its inputs were
    /// `single` gets the noise that this implies.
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
            reductions: state.iter().map(restore).collect::<PyResult<Vec<_>>>()?.into(),
        })
    }
}
