//! Rolling and grouped fits.

use std::sync::Arc;

use numpy::{IntoPyArray, PyReadonlyArray1, PyUntypedArrayMethods};
use pyo3::prelude::*;

use super::inputs::{Sample, data_error};
use super::spec::Spec;
use super::stored::{Record, record};
use crate::bindings::call::{require, run, run_with_progress};
use crate::bindings::results::{Object, ResultBuilder};
use crate::distributions::{critical_value, two_sided_tail};
use crate::error::Result;
use crate::matrix::zeroed;
use crate::model::many::{self, Clock, Fits, Request, Window};
use crate::parallel;

/// Runs `work`, and returns the fields of its [`Fits`], each as a flat array. `progress` is told of
/// rows done.
fn run_fits<'py>(
    py: Python<'py>,
    (spec, sample, least_rows): (&Spec, &Sample, usize),
    progress: Option<Py<PyAny>>,
    work: impl FnOnce(Request<'_>) -> Result<Fits> + Send,
) -> PyResult<Record<'py>> {
    let (spec, data, counter) = (&spec.0, &sample.borrow(py, &spec.0.layout)?, Arc::default());
    let request =
        Request { spec, data, missing: sample.missing, least_rows, counter: &Arc::clone(&counter) };
    let found = run_with_progress(py, progress, counter, || spec.layout.confine(|| work(request)));
    let Fits { coef, stderr, nobs, rank, rss, sigma, r2, df, fitted, resid, codes } =
        found.map_err(data_error)?;
    let [coef, stderr, rss, sigma, r2, df, fitted, resid] =
        [coef, stderr, rss, sigma, r2, df, fitted, resid].map(|own| own.into_pyarray(py));
    Ok(record!(py,
        "coef": coef, "stderr": stderr, "nobs": nobs.into_pyarray(py), "rank": rank.into_pyarray(py),
        "rss": rss, "sigma": sigma, "r2": r2, "df": df,
        "fitted": fitted, "resid": resid, "codes": codes.into_pyarray(py),
    ))
}

#[pyfunction]
pub fn by_group<'py>(
    py: Python<'py>,
    spec: &Spec,
    sample: Sample,
    least_rows: usize,
    progress: Option<Py<PyAny>>,
) -> PyResult<Record<'py>> {
    run_fits(py, (spec, &sample, least_rows), progress, many::by_group)
}

#[derive(FromPyObject)]
enum Times<'py> {
    Whole(PyReadonlyArray1<'py, i64>),
    Real(PyReadonlyArray1<'py, f64>),
}

/// Python's `Window`.
#[derive(FromPyObject)]
pub struct GivenWindow<'py> {
    length: Option<f64>,
    halflife: Option<f64>,
    times: Option<Times<'py>>,
}

#[pyfunction]
pub fn rolling<'py>(
    py: Python<'py>,
    spec: &Spec,
    sample: Sample,
    least_rows: usize,
    progress: Option<Py<PyAny>>,
    window: GivenWindow<'py>,
) -> PyResult<Record<'py>> {
    let (clock, rows) = match &window.times {
        Some(Times::Whole(times)) => (Clock::Whole(times.as_slice()?), times.len()),
        Some(Times::Real(times)) => (Clock::Real(times.as_slice()?), times.len()),
        None => (Clock::Rows, sample.rows()),
    };
    let is_positive = window.length.iter().chain(&window.halflife).all(|&own| own > 0.0);
    require(rows == sample.rows() && is_positive, "the window does not match the rows")?;
    let window = window
        .halflife
        .map(Window::Decaying)
        .or(window.length.map(Window::Sliding))
        .unwrap_or(Window::Expanding);
    run_fits(py, (spec, &sample, least_rows), progress, |request| {
        many::rolling(request, window, clock)
    })
}

/// The two-sided p-values of `t`, which has the same number of entries for each of `df`.
#[pyfunction]
pub fn t_pvalues<'py>(
    py: Python<'py>,
    t: PyReadonlyArray1<'py, f64>,
    df: PyReadonlyArray1<'py, f64>,
) -> PyResult<Object<'py>> {
    const RUN: usize = 1 << 12;
    let (t, df) = (t.as_slice()?, df.as_slice()?);
    let (each, mut found) = (t.len() / df.len().max(1), zeroed(t.len(), 1)?);
    require(each * df.len() == t.len(), "the degrees of freedom do not match")?;
    run(py, usize::MAX, || {
        parallel::for_each(
            found.chunks_mut(RUN).enumerate(),
            1e4 * t.len() as f64,
            |(index, run)| {
                (index * RUN..)
                    .zip(run)
                    .for_each(|(i, out)| *out = two_sided_tail(t[i], df[i / each]));
                Ok(())
            },
        )
    })?;
    ResultBuilder::double(py).array(&[t.len()], found)
}

/// How many standard errors an interval reaches, for each of `df`.
#[pyfunction]
pub fn t_reaches(level: f64, df: Vec<f64>) -> Vec<f64> {
    df.into_iter().map(|df| critical_value(level, df)).collect()
}
