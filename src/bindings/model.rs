//! `fit`, and a fitted model as plain Python data.

use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::call::run_with_progress;
use super::inputs::{Data, Layout, data_error, require};
use super::predict::GivenAliasing;
use super::results::Results;
use crate::model::aliasing::Aliasing;
use crate::model::fit::Fitted;
use crate::model::summary::summarize;
use crate::model::{self, Covariance, Loss, Objective, Statistics};

/// `None` is the squared loss.
pub fn loss(quantile: Option<f64>) -> PyResult<Loss> {
    require(quantile.is_none_or(|q| q > 0.0 && q < 1.0), "the quantile must be between 0 and 1")?;
    Ok(quantile.map_or(Loss::Squared, Loss::Quantile))
}

fn covariance(name: &str) -> PyResult<Covariance> {
    Ok(match name {
        "classical" => Covariance::Classical,
        "HC0" => Covariance::Hc0,
        "HC1" => Covariance::Hc1,
        "HC2" => Covariance::Hc2,
        "HC3" => Covariance::Hc3,
        _ => {
            return Err(PyValueError::new_err(format!(
                "cov_type must be \"classical\" or \"HC0\" to \"HC3\", not {name:?}"
            )));
        }
    })
}

/// The fields of `orthofit._fit.Group`.
pub fn group_fields(py: Python<'_>, fitted: Fitted) -> PyResult<Bound<'_, PyDict>> {
    let (results, fields) = (Results::double(py), PyDict::new(py));
    fields.set_item("targets", fitted.targets)?;
    fields.set_item("nobs", fitted.rows)?;
    fields.set_item("rank", fitted.rank)?;
    fields.set_item("entangled", fitted.entangled)?;
    fields.set_item("noise", fitted.noise)?;
    fields.set_item("constant", fitted.constant)?;
    fields.set_item("edf", Vec::from_iter(fitted.statistics.iter().map(|each| each.edf)))?;
    fields.set_item("iterations", fitted.iterations)?;
    fields.set_item(
        "axes",
        fitted.axes.iter().map(|axis| (axis.low, axis.high)).collect::<Vec<_>>(),
    )?;
    fields.set_item("coef", results.solution(fitted.coef, false)?)?;
    fields.set_item("internal", results.solution(fitted.internal, false)?)?;
    let row = |&Statistics { rss, sigma, r2, adj_r2, fvalue, aic, bic, .. }| {
        [rss, sigma, r2, adj_r2, fvalue, aic, bic]
    };
    let statistics: Vec<[f64; 7]> = fitted.statistics.iter().map(row).collect();
    fields.set_item(
        "statistics",
        results.tabulate(&[7, statistics.len()], |i| {
            statistics[i % statistics.len()][i / statistics.len()]
        })?,
    )?;
    if let Some(uncertainty) = fitted.uncertainty {
        let roots = uncertainty.roots.into_iter().map(|root| results.matrix(root, false));
        fields.set_item("roots", roots.collect::<PyResult<Vec<_>>>()?)?;
        fields.set_item("scales", uncertainty.scales)?;
        if let Some(Aliasing { basis, aliased, weights, tolerance }) = uncertainty.aliasing {
            let weights = results.matrix(weights, false)?.cast_into()?;
            fields.set_item("aliasing", GivenAliasing { basis, aliased, weights, tolerance })?;
        }
        if let Some([moved, root]) = uncertainty.unknown {
            fields.set_item(
                "unknown",
                [results.matrix(moved, false)?, results.matrix(root, false)?],
            )?;
        }
        fields.set_item("stderr", results.solution(uncertainty.stderr, false)?)?;
    }
    Ok(fields)
}

/// Returns the fit of each group of targets. `progress` is told of rows read.
#[pyfunction]
pub fn fit<'py>(
    layout: &Bound<'py, Layout>,
    data: &Data,
    l2: Vec<f64>,
    l1: Vec<f64>,
    quantile: Option<f64>,
    cov_type: Option<&str>,
    progress: Option<Py<PyAny>>,
) -> PyResult<Vec<Bound<'py, PyDict>>> {
    let (py, layout) = (layout.py(), layout.get());
    let (l2, l1, covariance) =
        (layout.penalty(l2)?, layout.penalty(l1)?, cov_type.map(covariance).transpose()?);
    let objective = Objective { loss: loss(quantile)?, l2: &l2, l1: &l1 };
    let (mut rows, counter) = (data.borrow_for(py, layout)?, Arc::default());
    rows.x.counter = progress.is_some().then(|| Arc::clone(&counter));
    let work = || {
        summarize(&layout.0, &rows, data.missing, |group, summary| {
            model::fit::fit(&layout.0, &summary, Some(&group), &objective, covariance)
        })
    };
    let fits =
        run_with_progress(py, progress, counter, || layout.confine(work)).map_err(data_error)?;
    fits.into_iter().map(|fitted| group_fields(py, fitted)).collect()
}
