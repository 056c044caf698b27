//! Summaries of rows, which Python merges, fits and stores. They never change once made.

use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::arrays::Array;
use super::call::run;
use super::inputs::{Data, Layout, data_error, matrix, require};
use super::model::group_fields;
use super::results::Results;
use crate::design::{Grain, Kind};
use crate::factor::triangle::Triangle;

use crate::model::summary::{Summary, map_groups, merge_groups, summarize};
use crate::model::{self, Covariance, Loss, Objective};

/// One summary for each group of targets that share their observations.
#[pyclass(frozen, module = "orthofit._orthofit")]
pub struct Summaries(pub Vec<Summary>);

/// A summary as it is stored; `docs/storage.md` describes the fields.
#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
struct Stored<'py> {
    targets: Vec<usize>,
    axes: Vec<(f64, f64)>,
    triangle: StoredTriangle<'py>,
    powers: Option<StoredTriangle<'py>>,
    small: Vec<StoredGrain>,
    nobs: usize,
    weight: f64,
    log_weight: f64,
}

#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
struct StoredTriangle<'py> {
    entries: Array<'py>,
    rest: Vec<f64>,
    exponents: Vec<i32>,
    excess: f64,
    noise: Vec<f64>,
    grades: Vec<i32>,
}

#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
struct StoredGrain {
    column: usize,
    low: f64,
    high: f64,
    bits: u32,
    zeros: usize,
}

impl<'py> StoredTriangle<'py> {
    fn of(py: Python<'py>, triangle: &Triangle<f64>) -> PyResult<Self> {
        let Triangle { data, rest, exponents, excess, noise, grades } = triangle.copy()?;
        let entries = Results::double(py).matrix(data, false)?.cast_into()?;
        Ok(Self { entries, rest, exponents, excess, noise, grades })
    }

    fn restore(self) -> PyResult<Triangle<f64>> {
        /// Beyond the range of `f64` twice over, which no scaling reaches.
        const LARGEST_EXPONENT: u32 = 1 << 13;
        let Self { entries, rest, exponents, excess, noise, grades } = self;
        let data = matrix(&entries)?;
        let in_range = data.iter().chain(&rest).all(|entry| entry.is_finite())
            && exponents.iter().chain(&grades).all(|e| e.unsigned_abs() < LARGEST_EXPONENT);
        require(in_range, "the triangle is out of range")?;
        Ok(Triangle { data, rest, exponents, excess, noise, grades })
    }
}

impl Summaries {
    fn check(&self, layout: &Layout) -> PyResult<()> {
        let (n, ones) = (layout.0.columns(), usize::from(!layout.0.intercept));
        let fits = |summary: &Summary| {
            let has_shape =
                |Triangle { data, rest, exponents, noise, grades, .. }: &Triangle<f64>| {
                    rest.len() == summary.targets.len() + ones
                        && data.ncols() == n + rest.len()
                        && exponents.len() == data.ncols()
                        && [0, data.ncols()].contains(&noise.len())
                        && [0, data.nrows()].contains(&grades.len())
                        && data.nrows() <= n
                        && (data.nrows() > 0 || summary.rows == 0 || n == 0)
                };
            summary.powers.iter().chain([&summary.triangle]).all(has_shape)
                && summary.small.keys().all(|&column| column < n)
                && !summary.targets.is_empty()
                && summary.targets.is_sorted()
        };
        require(self.0.iter().all(fits), "the summary does not match the model")
    }

    fn entries(&self) -> usize {
        self.0.iter().map(|summary| summary.triangle.data.len()).sum()
    }
}

#[pymethods]
impl Summaries {
    #[new]
    fn new(py: Python<'_>, layout: &Layout, data: &Data) -> PyResult<Self> {
        let rows = data.borrow_for(py, layout)?;
        let work = || summarize(&layout.0, &rows, data.missing, |_, summary| Ok(summary));
        Ok(Self(run(py, usize::MAX, || layout.confine(work)).map_err(data_error)?))
    }

    /// Whether any target has an observation.
    fn __bool__(&self) -> bool {
        self.0.iter().any(|summary| summary.rows > 0)
    }

    fn merge(&self, py: Python<'_>, layout: &Layout, other: &Self) -> PyResult<Self> {
        self.check(layout)?;
        other.check(layout)?;
        Ok(Self(run(py, self.entries(), || merge_groups(&layout.0, &self.0, &other.0))?))
    }

    /// The fit of each group, with classical covariances if `inference` is set.
    fn fit<'py>(
        &self,
        py: Python<'py>,
        layout: &Layout,
        l2: Vec<f64>,
        l1: Vec<f64>,
        inference: bool,
    ) -> PyResult<Vec<Bound<'py, PyDict>>> {
        self.check(layout)?;
        let (l2, l1) = (layout.penalty(l2)?, layout.penalty(l1)?);
        let (objective, covariance) = (
            Objective { loss: Loss::Squared, l2: &l2, l1: &l1 },
            inference.then_some(Covariance::Classical),
        );
        let fit = |summary| model::fit::fit(&layout.0, summary, None, &objective, covariance);
        let fits = run(py, self.entries(), || {
            map_groups(self.0.iter().collect(), layout.0.columns().pow(2), fit)
        })?;
        fits.into_iter().map(|fitted| group_fields(py, fitted)).collect()
    }

    fn state<'py>(&self, py: Python<'py>) -> PyResult<Vec<Stored<'py>>> {
        let stored = |summary: &Summary| {
            let Summary { targets, axes, triangle, powers, small, rows, weight, log_weight } =
                summary;
            let grain = |(&column, &Grain { low, high, bits, zeros })| StoredGrain {
                column,
                low,
                high,
                bits,
                zeros,
            };
            Ok(Stored {
                targets: targets.clone(),
                axes: axes.iter().map(|axis| (axis.low, axis.high)).collect(),
                triangle: StoredTriangle::of(py, triangle)?,
                powers: powers.as_ref().map(|powers| StoredTriangle::of(py, powers)).transpose()?,
                small: small.iter().map(grain).collect(),
                nobs: *rows,
                weight: *weight,
                log_weight: *log_weight,
            })
        };
        self.0.iter().map(stored).collect()
    }

    #[staticmethod]
    fn from_state(layout: &Layout, state: Vec<Stored<'_>>) -> PyResult<Self> {
        let summary = |stored: Stored<'_>| {
            let Stored { targets, axes, triangle, powers, small, nobs, weight, log_weight } =
                stored;
            let grain = |StoredGrain { column, low, high, bits, zeros }| {
                (column, Grain { low, high, bits, zeros })
            };
            Ok(Summary {
                targets,
                axes: layout.axes(axes)?,
                triangle: triangle.restore()?,
                powers: powers.map(StoredTriangle::restore).transpose()?,
                small: small.into_iter().map(grain).collect(),
                rows: nobs,
                weight,
                log_weight,
            })
        };
        let summaries = Self(state.into_iter().map(summary).collect::<PyResult<_>>()?);
        summaries.check(layout).map(|()| summaries)
    }

    /// The same summaries with the noise that their axes imply, and that of float32 inputs in those
    /// that are marked `single`.
    fn with_inferred_noise(&self, layout: &Layout, single: Vec<bool>) -> PyResult<Self> {
        self.check(layout)?;
        let mut summaries = self.0.clone();
        for (summary, single) in summaries.iter_mut().zip(single) {
            summary
                .infer_noise(&layout.0, if single { Kind::F32 } else { Kind::F64 }.precision())?;
        }
        Ok(Self(summaries))
    }
}
