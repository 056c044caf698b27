//! The binding of a model with instruments.

use pyo3::prelude::*;

use super::fitted::{Fitted, table_of_tests};
use super::inputs::{Sample, run_fit, run_model};
use super::spec::{Layout, Spec};
use super::summary::Summaries;
use crate::bindings::call::require;
use crate::bindings::results::{Record, record};
use crate::model::data::Data;
use crate::model::instruments::{self, FirstStage, Stage, TwoStageFit};

/// A model with instruments. Both of its methods return the fields of a [`TwoStageFit`].
#[pyclass(frozen, module = "orthofit._orthofit")]
pub struct TwoStageModel(instruments::TwoStageModel);

#[pymethods]
impl TwoStageModel {
    /// Each stage is its layout, and the positions of its inputs among those of the `joint` design.
    #[new]
    fn new(
        joint: &Spec,
        first: (PyRef<'_, Layout>, Vec<usize>),
        second: (PyRef<'_, Layout>, Vec<usize>),
    ) -> PyResult<Self> {
        let [first, second] =
            [first, second].map(|(layout, inputs)| Stage { layout: layout.0.clone(), inputs });
        Ok(Self(instruments::TwoStageModel::new(joint.0.clone(), first, second)?))
    }

    /// Fits `sample`. The callback `progress` is given the number of rows that have been read.
    #[pyo3(signature = (sample, progress=None))]
    fn fit<'py>(
        &self,
        py: Python<'py>,
        sample: Sample,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<Record<'py>> {
        let layout = &self.0.joint.layout;
        let data = sample.borrow_for_fit(py, layout)?;
        require(data.structure.covariance.is_none(), "instruments need independent rows")?;
        let work = |data: &Data<'_>| instruments::of_rows(&self.0, data, sample.missing);
        fields(py, run_fit(py, layout, data, progress, work)?)
    }

    /// Fits the summaries of the joint design.
    fn fit_summaries<'py>(&self, py: Python<'py>, summaries: &Summaries) -> PyResult<Record<'py>> {
        let layout = &self.0.joint.layout;
        require(layout.is_like(&summaries.layout), "the summary does not match the model")?;
        let groups = summaries.reductions.summaries(layout, None)?;
        fields(
            py,
            run_model(py, layout, usize::MAX, || instruments::of_summaries(&self.0, groups))?,
        )
    }
}

/// Converts a fit to a dict of its second stage and its first stages, with their diagnostic tests.
fn fields(
    py: Python<'_>,
    TwoStageFit { second, first_stages }: TwoStageFit,
) -> PyResult<Record<'_>> {
    let first_stage = |FirstStage { targets, fitted, diagnostics }| {
        Ok(record!(py,
            "targets": targets, "fitted": Fitted(fitted),
            "weak_instruments": table_of_tests(py, &diagnostics.weak_instruments)?,
            "sargan": table_of_tests(py, &diagnostics.sargan)?,
            "wu_hausman": table_of_tests(py, &diagnostics.wu_hausman)?,
        ))
    };
    let first_stages = first_stages.into_iter().map(first_stage).collect::<PyResult<Vec<_>>>()?;
    Ok(record!(py, "second": Fitted(second), "first_stages": first_stages))
}
