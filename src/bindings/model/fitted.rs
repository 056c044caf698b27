//! A fitted model. Whatever belongs to a target has a last axis of targets.

use std::sync::Arc;

use pyo3::prelude::*;

use super::inputs::{GivenTable, Sample, data_error, require, run_model};
use super::spec::{Layout, Spec};
use super::stored::{Record, record, restore_group, store_group};
use crate::bindings::call::run_with_progress;
use crate::bindings::results::{Object, Results, tabulated};
use crate::design::{Rows, Table};
use crate::error::Result;
use crate::matrix::{Columns, Matrix};
use crate::model::{self, Group, Statistics, fit, predict};

#[pyclass(frozen, module = "orthofit._orthofit")]
pub struct Fitted(pub model::Fitted);

impl Fitted {
    /// Runs `work` on new rows.
    fn on_rows<R: Send>(
        &self,
        py: Python<'_>,
        x: &GivenTable,
        work: impl FnOnce(&Table<'_>) -> Result<R> + Send,
    ) -> PyResult<R> {
        let (layout, groups) = (&self.0.layout, self.0.groups.len());
        let x = x.borrow(py, Some(layout.inputs))?;
        run_model(py, layout, x.shape().0.saturating_mul(layout.columns() * groups), || work(&x))
    }
}

fn limits(py: Python<'_>, [lower, upper]: [Matrix<f64>; 2]) -> PyResult<(Object<'_>, Object<'_>)> {
    Ok((Results::double(py).solution(lower, false)?, Results::double(py).solution(upper, false)?))
}

#[pymethods]
impl Fitted {
    /// `progress` is told of rows read.
    #[new]
    #[pyo3(signature = (spec, sample, progress=None))]
    fn new(
        py: Python<'_>,
        spec: &Spec,
        sample: Sample,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let (mut data, counter) = (sample.borrow(py, &spec.0.layout)?, Arc::default());
        data.x.counter = progress.is_some().then(|| Arc::clone(&counter));
        let work = || spec.0.layout.confine(|| fit::of_rows(&spec.0, &data, sample.missing));
        run_with_progress(py, progress, counter, work).map(Self).map_err(data_error)
    }

    /// The result of this name, which is that of its attribute on `Fit`.
    fn __getitem__<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Object<'py>> {
        let (fitted, results) = (&self.0, Results::double(py));
        let counts = |count: fn(&Group, usize) -> usize| {
            let counts = fitted.each(count);
            tabulated(py, &[counts.len()], |i| counts[i] as i64)
        };
        let statistic = |pick: fn(&Statistics) -> f64| {
            let values = fitted.each(|group, i| pick(&group.statistics[i]));
            results.array(&[values.len()], values)
        };
        match name {
            "coef" => results.solution(fitted.coef()?, false),
            "column_edf" => results.solution(fitted.column_edf()?, false),
            "stderr" => results.solution(fitted.stderr()?, false),
            "tvalues" => results.solution(fitted.tvalues()?, false),
            "pvalues" => results.solution(fitted.pvalues()?, false),
            "cov" => {
                results.solution(run_model(py, &fitted.layout, usize::MAX, || fitted.cov())?, false)
            }
            "nobs" => counts(|group, _| group.rows),
            "rank" => counts(|group, _| group.rank),
            "iterations" => counts(|group, i| group.iterations.get(i).copied().unwrap_or(0)),
            "edf" => statistic(|each| each.edf),
            "df_resid" => statistic(|each| each.df_resid),
            "rss" => statistic(|each| each.rss),
            "sigma" => statistic(|each| each.sigma),
            "r2" => statistic(|each| each.r2),
            "adj_r2" => statistic(|each| each.adj_r2),
            "fvalue" => statistic(|each| each.fvalue),
            "aic" => statistic(|each| each.aic),
            "bic" => statistic(|each| each.bic),
            _ => Err(pyo3::exceptions::PyKeyError::new_err(name.to_owned())),
        }
    }

    /// What the data could not identify, for the first `most` groups of targets that have any.
    fn deficiencies<'py>(&self, py: Python<'py>, most: usize) -> PyResult<Vec<Record<'py>>> {
        let describe = |group: &Group| {
            Ok(record!(py,
                "rank": group.rank, "aliased": &group.aliased, "noise": &group.noise,
                "constant": &group.constant, "is_approximate": group.is_approximate,
            ))
        };
        self.0
            .groups
            .iter()
            .filter(|group| !group.aliased.is_empty())
            .take(most)
            .map(describe)
            .collect()
    }

    fn conf_int<'py>(&self, py: Python<'py>, level: f64) -> PyResult<(Object<'py>, Object<'py>)> {
        limits(py, self.0.conf_int(level)?)
    }

    fn predict<'py>(&self, py: Python<'py>, x: GivenTable) -> PyResult<Object<'py>> {
        Results::double(py).matrix(self.on_rows(py, &x, |x| self.0.predict(x))?, false)
    }

    fn predict_interval<'py>(
        &self,
        py: Python<'py>,
        x: GivenTable,
        level: f64,
        observed: bool,
    ) -> PyResult<(Object<'py>, Object<'py>)> {
        limits(py, self.on_rows(py, &x, |x| self.0.predict_interval(x, level, observed))?)
    }

    /// The columns are the series at these `lags`, and `recent` holds its last values.
    fn forecast<'py>(
        &self,
        py: Python<'py>,
        lags: Vec<usize>,
        recent: Vec<f64>,
        steps: usize,
    ) -> PyResult<Object<'py>> {
        let (layout, coef) = (&self.0.layout, self.0.coef()?);
        let (constant, coef) = coef.col(0).split_at(layout.free);
        let fits =
            lags.len() == coef.len() && lags.iter().all(|lag| (1..=recent.len()).contains(lag));
        require(fits, "the lags do not match the model")?;
        let work = || predict::forecast(&recent, &lags, coef, constant.iter().sum(), steps);
        Results::double(py).array(&[steps], run_model(py, layout, steps, work)?)
    }

    fn state<'py>(&self, py: Python<'py>) -> PyResult<Vec<Record<'py>>> {
        self.0.groups.iter().map(|group| store_group(py, group)).collect()
    }

    #[staticmethod]
    fn from_state(layout: &Layout, state: Vec<Object<'_>>) -> PyResult<Self> {
        let groups = state.iter().map(|stored| restore_group(&layout.0, stored));
        Ok(Self(model::Fitted::new(layout.0.clone(), groups.collect::<PyResult<_>>()?)))
    }
}
