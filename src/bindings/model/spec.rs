//! The description of a model. A new kind of term adds an arm to [`term`].

use std::sync::Arc;

use pyo3::prelude::*;

use super::inputs::{GivenTable, matrix, run_model};
use crate::bindings::arrays::Array;
use crate::bindings::call::{external, require};
use crate::bindings::results::{Object, ResultBuilder};
use crate::design::terms::{
    Callback, Fourier, Gaussian, Kind, Levels, Linear, LowerTerms, Polynomial, Power, Product,
    Spline,
};
use crate::design::{self, Design, Rows, Term};
use crate::error::Result;
use crate::matrix::{Columns, View, ViewMut};
use crate::model::{self, CovarianceKind, predict};
use crate::solve::Penalty;
use crate::solve::constraints::Constraints;
use crate::solve::{Loss, Objective, Robust};

/// Reads a term from a dict of its `kind`, its parameters and its `inputs`, which must be among the
/// first `width` columns.
fn term(given: &Object<'_>, width: usize) -> PyResult<Term> {
    let get = |key: &str| given.get_item(key);
    let inputs: Vec<usize> = get("inputs")?.extract()?;
    let count = inputs.len();
    require(inputs.iter().all(|&j| j < width), "a term's inputs do not match the model")?;
    let kind: Box<dyn Kind> = match get("kind")?.extract::<String>()?.as_str() {
        "linear" => Box::new(Linear(count)),
        "polynomial" => Box::new(Polynomial::new(count, get("degree")?.extract()?)),
        "power" => {
            let exponent = get("exponent")?.extract()?;
            require(count == 1 && exponent > 0, "the power is malformed")?;
            Box::new(Power::new(exponent, get("scale")?.extract()?))
        }
        "fourier" => {
            require(count == 1, "a Fourier basis takes one input")?;
            let cosines = get("cos")?.extract()?;
            let dates = get("dates")?.extract()?;
            Box::new(Fourier::new(
                get("period")?.extract()?,
                get("harmonics")?.extract()?,
                cosines,
                dates,
            ))
        }
        "gaussian" => {
            let centres: Vec<Vec<f64>> = get("centers")?.extract()?;
            require(
                centres.iter().all(|centre| centre.len() == count),
                "the centres do not match the inputs",
            )?;
            Box::new(Gaussian { centres, width: get("width")?.extract()? })
        }
        "dummies" => {
            let levels: usize = get("levels")?.extract()?;
            let kept: Vec<usize> = get("kept")?.extract()?;
            require(
                count == 1 && kept.iter().max().unwrap_or(&0) < &levels,
                "the levels are malformed",
            )?;
            Box::new(Levels::dummies(levels, &kept)?)
        }
        "contrasts" => {
            let contrasts = matrix(get("matrix")?.cast()?)?;
            require(count == 1 && contrasts.nrows() > 0, "the contrasts are malformed")?;
            Box::new(Levels::contrasts(contrasts.all())?)
        }
        "spline" => {
            let knots: Vec<f64> = get("knots")?.extract()?;
            let degree: usize = get("degree")?.extract()?;
            let natural: bool = get("natural")?.extract()?;
            let are_ends_apart = knots.len() > 1
                && knots[0] < knots[1]
                && knots[knots.len() - 2] < knots[knots.len() - 1];
            require(
                count == 1 && knots.is_sorted() && are_ends_apart && (degree == 3 || !natural),
                "the spline is malformed",
            )?;
            Box::new(Spline::new(&knots, degree, natural)?)
        }
        "smooth" => {
            let (low, high): (f64, f64) = get("domain")?.extract()?;
            let knots: usize = get("knots")?.extract()?;
            let means: Vec<f64> = get("means")?.extract()?;
            require(
                count == 1 && low < high && knots > 1 && [0, knots + 1].contains(&means.len()),
                "the smooth is malformed",
            )?;
            Box::new(Spline::smooth(low, high, knots, &means)?)
        }
        "product" => {
            let factors = get("factors")?.try_iter()?.map(|factor| term(&factor?, count));
            let lower: Option<(Vec<usize>, _)> = get("lower")?.extract()?;
            let lower = lower.map(|(choices, columns)| LowerTerms { choices, columns });
            Box::new(Product::new(factors.collect::<PyResult<_>>()?, lower)?)
        }
        _ => {
            let function = get("function")?.unbind();
            let function =
                move |x: View<'_, f64>, out: ViewMut<'_, f64>| call_back(&function, x, out);
            Box::new(Callback { columns: get("columns")?.extract()?, function })
        }
    };
    Ok(Term { inputs, kind })
}

/// Calls a Python basis `function` on the rows `x`, and writes its columns to `out`. Returns the
/// precision of each column's type.
fn call_back(function: &Py<PyAny>, x: View<'_, f64>, out: ViewMut<'_, f64>) -> Result<Vec<f64>> {
    let (rows, inputs) = x.shape();
    let call = |py: Python<'_>| -> PyResult<Vec<f64>> {
        let block =
            ResultBuilder::double(py).tabulate(&[rows, inputs], |i| x[(i / inputs, i % inputs)])?;
        let given: GivenTable = function.bind(py).call1((block,))?.extract()?;
        let result = given.borrow(py, None)?;
        require(result.shape() == out.shape(), "the basis returned a block of the wrong shape")?;
        result.fill(0, out)?;
        Ok(result.type_precisions())
    };
    Python::attach(call).map_err(external)
}

/// The columns of a design matrix.
#[pyclass(frozen, module = "orthofit._orthofit")]
pub struct Layout(pub Arc<design::Layout>);

#[pymethods]
impl Layout {
    /// Lays out an optional intercept and the `terms`. Without an intercept, `constant` may give a
    /// column of ones as a weighted sum of the columns.
    #[new]
    #[pyo3(signature = (inputs, intercept, terms, constant=None))]
    fn new(
        inputs: usize,
        intercept: bool,
        terms: Vec<Object<'_>>,
        constant: Option<Vec<(usize, f64)>>,
    ) -> PyResult<Self> {
        let terms = terms.iter().map(|given| term(given, inputs)).collect::<PyResult<_>>()?;
        let mut layout = design::Layout::new(inputs, intercept, terms);
        if let Some(constant) = constant {
            layout = layout.with_constant(constant);
        }
        Ok(Self(Arc::new(layout)))
    }

    /// Returns the design matrix of `x`, or its product with `coef` if that is given.
    #[pyo3(signature = (x, coef=None))]
    fn matrix<'py>(
        &self,
        py: Python<'py>,
        x: GivenTable,
        coef: Option<&Array<'_>>,
    ) -> PyResult<Object<'py>> {
        let x = x.borrow(py, Some(self.0.inputs))?;
        let coef = coef.map(matrix).transpose()?;
        let design = Design { layout: &self.0, domains: &[], x: &x };
        let (rows, columns) = design.shape();
        require(
            coef.iter().all(|coef| coef.nrows() == columns),
            "the coefficients do not match the model",
        )?;
        let work = || {
            coef.map_or_else(|| design.to_matrix(), |coef| predict::predict(&design, coef.all()))
        };
        ResultBuilder::double(py)
            .matrix(run_model(py, &self.0, rows.saturating_mul(columns), work)?, false)
    }
}

/// The weights of a penalty: one number for all coefficients after the intercept, or one for each.
#[derive(FromPyObject)]
enum GivenPenalty {
    Uniform(f64),
    Each(Vec<f64>),
}

/// A loss that is found by reweighting, read from its name and its tuning constant.
pub struct GivenLoss(pub Loss);

impl FromPyObject<'_, '_> for GivenLoss {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match given.extract::<(String, Option<f64>)>()? {
            (name, Some(tuning)) if name == "huber" => {
                Ok(Self(Loss::Robust(Robust::Huber(tuning))))
            }
            (name, Some(tuning)) if name == "bisquare" => {
                Ok(Self(Loss::Robust(Robust::Bisquare(tuning))))
            }
            (name, _) => {
                require(name == "distance", "there is no such loss").map(|()| Self(Loss::Distance))
            }
        }
    }
}

/// The description of a model, which wraps a [`model::Spec`]. With no `quantile` and no `loss`, the
/// loss is squared.
#[pyclass(frozen, module = "orthofit._orthofit")]
pub struct Spec(pub model::Spec);

#[pymethods]
impl Spec {
    #[new]
    #[pyo3(signature = (
        layout, *, l2=None, l1=None, bounds=None, quantile=None, loss=None, averaged=false,
        standardized=false, cov_type=None, lags=None, drops_null_components=false,
        has_spectrum=false, single=false, least_rows=0,
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        layout: &Layout,
        l2: Option<GivenPenalty>,
        l1: Option<GivenPenalty>,
        bounds: Option<(Vec<f64>, Vec<f64>)>,
        quantile: Option<f64>,
        loss: Option<GivenLoss>,
        averaged: bool,
        standardized: bool,
        cov_type: Option<&str>,
        lags: Option<usize>,
        drops_null_components: bool,
        has_spectrum: bool,
        single: bool,
        least_rows: usize,
    ) -> PyResult<Self> {
        let layout = layout.0.clone();
        let covariance = match cov_type.map(str::parse).transpose()? {
            Some(CovarianceKind::NeweyWest(_)) => Some(CovarianceKind::NeweyWest(lags)),
            Some(CovarianceKind::DriscollKraay(_)) => Some(CovarianceKind::DriscollKraay(lags)),
            other => other,
        };
        let on_intercepts = vec![0.0; layout.intercepts];
        let slopes = layout.columns() - layout.intercepts;
        let penalty = |given| {
            let weights = match given {
                Some(GivenPenalty::Uniform(weight)) => vec![weight; slopes],
                Some(GivenPenalty::Each(weights)) if !weights.is_empty() => weights,
                _ => return Ok(Penalty::None),
            };
            require(weights.len() == slopes, "the penalties do not match the columns")?;
            PyResult::Ok(Penalty::new("a penalty", [&on_intercepts[..], &weights].concat())?)
        };
        require(
            quantile.is_none_or(|q| q > 0.0 && q < 1.0),
            "the quantile must be between 0 and 1",
        )?;
        let loss = quantile.map(Loss::Quantile).or(loss.map(|given| given.0)).unwrap_or_default();
        let bounds = bounds.map(|(lower, upper)| {
            require(
                lower.len() == slopes && loss == Loss::Squared,
                "the bounds do not match the model",
            )?;
            let with_intercepts =
                |end: f64, of_slopes: Vec<f64>| [vec![end; layout.intercepts], of_slopes].concat();
            let lower = with_intercepts(f64::NEG_INFINITY, lower);
            let upper = with_intercepts(f64::INFINITY, upper);
            PyResult::Ok(Arc::new(Constraints::new(lower, upper, None)?))
        });
        let objective = Objective {
            constraints: bounds.transpose()?,
            operator: None,
            loss,
            l2: penalty(l2)?,
            l1: penalty(l1)?,
            is_averaged: averaged,
            is_standardized: standardized,
        };
        Ok(Self(model::Spec {
            layout,
            objective,
            covariance,
            drops_null_components,
            has_spectrum,
            has_single_results: single,
            least_rows,
        }))
    }
}

/// Returns the objectives of some specs, which must all have the columns of `layout`.
pub fn objectives(
    layout: &design::Layout,
    specs: &[PyRef<'_, Spec>],
) -> PyResult<Vec<Objective<'static>>> {
    require(
        specs.iter().all(|spec| spec.0.layout.is_like(layout)),
        "the candidates do not match the model",
    )?;
    Ok(specs.iter().map(|spec| spec.0.objective.clone()).collect())
}
