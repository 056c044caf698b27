//! Cross-validation.

use std::sync::Arc;

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use super::inputs::{Sample, data_error};
use super::spec::{Layout, Spec, objectives};
use super::stored::{Record, record};
use super::summary::Summaries;
use crate::bindings::call::{require, run_with_progress};
use crate::bindings::results::ResultBuilder;
use crate::design::RowSet;
use crate::model::selection::{self, Folds, Grid, WantedScores};

/// The ends of a run of rows, or a list of them.
#[derive(FromPyObject)]
enum GivenRows<'py> {
    List(PyReadonlyArray1<'py, usize>),
    Range(usize, usize),
}

impl GivenRows<'_> {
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

/// Python's `Folds`.
#[derive(FromPyObject)]
pub struct GivenFolds<'py> {
    tests: Option<Vec<GivenRows<'py>>>,
    trains: Option<Vec<GivenRows<'py>>>,
}

/// The fields of [`selection::ValidationScores`], of which `wanted` names those of
/// [`WantedScores`]. `progress` is told of folds done.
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
    let (py, layout) = (layout.py(), layout.get().0.clone());
    let (data, objectives) = (sample.borrow(py, &layout)?, objectives(&layout, &specs)?);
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
    let has = |name: &str| wanted.iter().any(|each| each == name);
    let wanted = WantedScores {
        training: has("training"),
        whole: has("whole"),
        residuals: has("residuals"),
        coef: has("coef"),
    };
    let counter = Arc::default();
    let grid = Grid {
        layout: &layout,
        objectives: &objectives,
        is_relative: relative,
        wanted,
        counter: &counter,
    };
    let work = || layout.confine(|| selection::validate(&grid, &data, sample.missing, &folds));
    let scores = run_with_progress(py, progress, Arc::clone(&counter), work).map_err(data_error)?;

    let (results, [count, candidates, k]) =
        (ResultBuilder::double(py), [scores.folds + 1, scores.candidates, scores.targets]);
    let (rows, columns) =
        (data.rows() * usize::from(wanted.residuals), layout.columns() * usize::from(wanted.coef));
    Ok(record!(py,
        "error": results.array(&[count, candidates, k], scores.error)?,
        "r2": results.array(&[count, candidates, k], scores.r2)?,
        "weight": results.array(&[count, k], scores.weight)?,
        "untrained": scores.untrained,
        "whole": Summaries { layout, reductions: scores.reductions.unwrap_or_else(|| scores.whole.into()) },
        "residuals": results.array(&[rows, k, candidates], scores.residuals)?,
        "coef": results.array(&[count, candidates, k, columns], scores.coef)?,
    ))
}
