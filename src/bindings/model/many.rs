//! The bindings of rolling and grouped fits.

use std::sync::Arc;

use numpy::{IntoPyArray, PyReadonlyArray1, PyUntypedArrayMethods};
use pyo3::prelude::*;

use super::inputs::{Sample, data_error};
use super::spec::Spec;
use crate::bindings::call::{require, run, run_with_progress};
use crate::bindings::results::{Object, Record, ResultBuilder, record};
use crate::distributions::{critical_value, two_sided_tails};
use crate::error::Result;
use crate::model::many::{self, Clock, Fits, Request, Window};

/// Runs `work`, and returns the fields of its [`Fits`], each as a flat array. The callback
/// `progress` is given the number of rows that are done.
fn run_fits<'py>(
    py: Python<'py>,
    (spec, sample, least_rows): (&Spec, &Sample, usize),
    progress: Option<Py<PyAny>>,
    work: impl FnOnce(Request<'_>) -> Result<Fits> + Send,
) -> PyResult<Record<'py>> {
    let spec = &spec.0;
    let data = &sample.borrow(py, &spec.layout)?;
    let counter = Arc::default();
    let request =
        Request { spec, data, missing: sample.missing, least_rows, counter: &Arc::clone(&counter) };
    let outcome =
        run_with_progress(py, progress, counter, || spec.layout.confine(|| work(request)));
    let Fits { coef, stderr, nobs, rank, rss, sigma, r2, df, fitted, resid, codes } =
        outcome.map_err(data_error)?;
    let [coef, stderr, rss, sigma, r2, df, fitted, resid] =
        [coef, stderr, rss, sigma, r2, df, fitted, resid].map(|field| field.into_pyarray(py));
    Ok(record!(py,
        "coef": coef, "stderr": stderr,
        "nobs": nobs.into_pyarray(py), "rank": rank.into_pyarray(py),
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

/// The window of a rolling fit, read from Python's `Window`. With neither a `length` nor a
/// `halflife`, it expands.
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
    let is_positive = window.length.iter().chain(&window.halflife).all(|&length| length > 0.0);
    require(rows == sample.rows() && is_positive, "the window does not match the rows")?;
    let window = match (window.halflife, window.length) {
        (Some(halflife), _) => Window::Decaying(halflife),
        (None, Some(length)) => Window::Sliding(length),
        (None, None) => Window::Expanding,
    };
    run_fits(py, (spec, &sample, least_rows), progress, |request| {
        many::rolling(request, window, clock)
    })
}

/// Returns the two-sided p-values of the t statistics `t`, which has the same number of consecutive
/// entries for each entry of `df`.
#[pyfunction]
pub fn t_pvalues<'py>(
    py: Python<'py>,
    t: PyReadonlyArray1<'py, f64>,
    df: PyReadonlyArray1<'py, f64>,
) -> PyResult<Object<'py>> {
    let t = t.as_slice()?;
    let df = df.as_slice()?;
    require(t.len().is_multiple_of(df.len()), "the degrees of freedom do not match")?;
    let pvalues = run(py, usize::MAX, || two_sided_tails(t, df))?;
    ResultBuilder::double(py).array(&[t.len()], pvalues)
}

/// Returns, for each entry of `df`, the critical value of Student's t for a two-sided interval that
/// covers with probability `level`.
#[pyfunction]
pub fn t_reaches(level: f64, df: Vec<f64>) -> Vec<f64> {
    df.into_iter().map(|df| critical_value(level, df)).collect()
}
