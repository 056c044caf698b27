//! Cross-validation.

use std::sync::Arc;

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use super::call::run_with_progress;
use super::inputs::{Data, Layout, data_error, require};
use super::model::loss;
use super::results::{Object, Results};
use crate::design::RowSet;
use crate::model::path::Weight;
use crate::model::validation::{Folds, Grid};
use crate::solve::ridge::check_penalty;

/// The ends of a run of rows, or a list of them.
#[derive(FromPyObject)]
pub enum GivenRows<'py> {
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

/// The test rows of each fold, or none for leave-one-out; and the training rows, or none if they
/// are those of the other folds.
type GivenFolds<'py> = (Option<Vec<GivenRows<'py>>>, Option<Vec<GivenRows<'py>>>);

/// One number for all coefficients after the intercept, or one for each.
#[derive(FromPyObject)]
pub enum GivenWeight {
    Uniform(f64),
    ByColumn(Vec<f64>),
}

/// Returns the arrays of `model::validation::Scores`. `progress` is told of folds done.
#[pyfunction]
#[expect(clippy::too_many_arguments)]
pub fn validate<'py>(
    layout: &Bound<'py, Layout>,
    data: &Data,
    penalties: Vec<(GivenWeight, GivenWeight)>,
    quantile: Option<f64>,
    folds: GivenFolds<'py>,
    with_whole: bool,
    keep_residuals: bool,
    progress: Option<Py<PyAny>>,
) -> PyResult<[Object<'py>; 4]> {
    let (py, layout) = (layout.py(), layout.get());
    let weight = |given| match given {
        GivenWeight::Uniform(penalty) => {
            Ok(check_penalty("a penalty", &[penalty]).map(|()| Weight::Uniform(penalty))?)
        }
        GivenWeight::ByColumn(penalties) => layout.penalty(penalties).map(Weight::ByColumn),
    };
    let penalties = penalties
        .into_iter()
        .map(|(l2, l1)| Ok((weight(l2)?, weight(l1)?)))
        .collect::<PyResult<Vec<_>>>()?;
    let rows = data.borrow_for(py, layout)?;
    let sets = |given: Vec<GivenRows<'_>>| {
        given.iter().map(|set| set.within(rows.rows())).collect::<PyResult<Vec<_>>>()
    };
    let folds = match folds {
        (None, _) => Folds::LeaveOneOut,
        (Some(tests), None) => Folds::Partition(sets(tests)?),
        (Some(tests), Some(trains)) => {
            Folds::Pairs(sets(trains)?.into_iter().zip(sets(tests)?).collect())
        }
    };
    let counter = Arc::default();
    let grid = Grid {
        layout: &layout.0,
        loss: loss(quantile)?,
        penalties: &penalties,
        with_whole,
        counter: &counter,
    };
    let work = || layout.confine(|| grid.validate(&rows, data.missing, &folds, keep_residuals));
    let scores = run_with_progress(py, progress, Arc::clone(&counter), work).map_err(data_error)?;

    let (results, count, candidates, targets) =
        (Results::double(py), scores.folds + 1, penalties.len(), rows.targets.len());
    Ok([
        results.array(&[count, candidates, targets], scores.loss)?,
        results.array(&[count, targets], scores.weight)?,
        results.array(&[count, targets], scores.variation)?,
        results.array(
            &[if keep_residuals { rows.rows() } else { 0 }, targets, candidates],
            scores.residuals,
        )?,
    ])
}
