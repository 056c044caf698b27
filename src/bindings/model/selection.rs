//! The binding of cross-validation.

use std::sync::Arc;

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use super::inputs::{Sample, data_error};
use super::spec::{Layout, Spec, objectives};
use super::summary::Summaries;
use crate::bindings::call::{require, run_with_progress};
use crate::bindings::results::{Record, ResultBuilder, record};
use crate::design::RowSet;
use crate::model::selection::{self, Folds, Grid, WantedScores};

/// A set of rows, as a list of them or as the ends of a range.
#[derive(FromPyObject)]
enum GivenRows<'py> {
    List(PyReadonlyArray1<'py, usize>),
    Range(usize, usize),
}

impl GivenRows<'_> {
    /// Returns the set, or an error unless all its rows are below `rows`.
    fn within(&self, rows: usize) -> PyResult<RowSet> {
        let (set, inside) = match self {
            Self::Range(start, end) => (RowSet::Range(*start..*end), start <= end && *end <= rows),
            Self::List(list) => {
                let list = list.as_slice()?;
                (RowSet::List(list.to_vec()), list.iter().all(|&row| row < rows))
            }
        };
        require(inside, "a fold names a row that the data does not have").map(|()| set)
    }
}

/// The folds, read from Python's `Folds`. With no `tests` they are leave-one-out, and with no
/// `trains` each fold is trained on all the others.
#[derive(FromPyObject)]
pub struct GivenFolds<'py> {
    tests: Option<Vec<GivenRows<'py>>>,
    trains: Option<Vec<GivenRows<'py>>>,
}

/// Scores every spec on every fold, and returns the fields of [`selection::ValidationScores`].
/// `wanted` names the fields of [`WantedScores`] that are set. The callback `progress` is given the
/// number of folds that are done.
#[pyfunction]
#[pyo3(signature = (layout, specs, sample, folds, *, wanted, relative=false, progress=None))]
pub fn validate<'py>(
    layout: &Bound<'py, Layout>,
    specs: Vec<PyRef<'_, Spec>>,
    sample: Sample,
    folds: GivenFolds<'py>,
    wanted: Vec<String>,
    relative: bool,
    progress: Option<Py<PyAny>>,
) -> PyResult<Record<'py>> {
    let py = layout.py();
    let layout = layout.get().0.clone();
    let data = sample.borrow(py, &layout)?;
    let objectives = objectives(&layout, &specs)?;
    let sets = |given: Vec<GivenRows<'_>>| {
        given.iter().map(|set| set.within(data.rows())).collect::<PyResult<Vec<_>>>()
    };
    let folds = match (folds.tests, folds.trains) {
        (None, _) => Folds::LeaveOneOut,
        (Some(tests), None) => Folds::Partition(sets(tests)?),
        (Some(tests), Some(trains)) => {
            Folds::Pairs(sets(trains)?.into_iter().zip(sets(tests)?).collect())
        }
    };
    let is_wanted = |name: &str| wanted.iter().any(|part| part == name);
    let wanted = WantedScores {
        training: is_wanted("training"),
        whole: is_wanted("whole"),
        residuals: is_wanted("residuals"),
        coef: is_wanted("coef"),
    };
    let counter = Arc::default();
    let grid = Grid {
        layout: &layout,
        objectives: &objectives,
        is_relative: relative,
        has_single_results: specs.iter().all(|spec| spec.0.has_single_results),
        wanted,
        counter: &counter,
    };
    let work = || layout.confine(|| selection::validate(&grid, &data, sample.missing, &folds));
    let scores = run_with_progress(py, progress, Arc::clone(&counter), work).map_err(data_error)?;

    let results = ResultBuilder::double(py);
    let count = scores.folds + 1;
    let candidates = scores.candidates;
    let k = scores.targets;
    let rows = if wanted.residuals { data.rows() } else { 0 };
    let columns = if wanted.coef { layout.columns() } else { 0 };
    let mut reductions = scores.reductions.unwrap_or_else(|| scores.whole.into());
    reductions.ridge_path = scores.ridge_path;
    Ok(record!(py,
        "error": results.array(&[count, candidates, k], scores.error)?,
        "r2": results.array(&[count, candidates, k], scores.r2)?,
        "weight": results.array(&[count, k], scores.weight)?,
        "untrained": scores.untrained,
        "whole": Summaries { layout, reductions },
        "residuals": results.array(&[rows, k, candidates], scores.residuals)?,
        "coef": results.array(&[count, candidates, k, columns], scores.coef)?,
    ))
}
