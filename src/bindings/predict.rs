//! Design matrices, and what a fitted model computes from the numbers that Python keeps for it.

use pyo3::prelude::*;

use super::arrays::Array;
use super::call::run;
use super::inputs::{Layout, Parts, matrix, require, table};
use super::results::{Object, Results};
use crate::design::{Design, Rows};
use crate::error::Result;
use crate::matrix::{Columns, Matrix};
use crate::model::aliasing::Aliasing;
use crate::model::{self, student};

/// The number of rows, and the arrays that hold the inputs.
type Inputs = (usize, Parts);

fn of_design<'py>(
    layout: &Bound<'py, Layout>,
    axes: Vec<(f64, f64)>,
    (rows, parts): &Inputs,
    work: impl FnOnce(&Design<'_>) -> Result<Matrix<f64>> + Send,
) -> PyResult<Object<'py>> {
    let (py, layout) = (layout.py(), layout.get());
    let (x, axes) = (table(py, *rows, parts)?, layout.axes(axes)?);
    require(x.shape().1 == layout.0.inputs, "the inputs do not match the model")?;
    let design = Design { layout: &layout.0, axes: &axes, x: &x };
    let result =
        run(py, rows.saturating_mul(layout.0.columns()), || layout.confine(|| work(&design)))?;
    Results::double(py).matrix(result, false)
}

/// A matrix with a row for each column of the design.
fn by_column(layout: &Layout, array: &Array<'_>) -> PyResult<Matrix<f64>> {
    let matrix = matrix(array)?;
    require(matrix.nrows() == layout.0.columns(), "the coefficients do not match the model")?;
    Ok(matrix)
}

#[pyfunction]
pub fn design_matrix<'py>(layout: &Bound<'py, Layout>, x: Inputs) -> PyResult<Object<'py>> {
    of_design(layout, Vec::new(), &x, |design| design.to_matrix())
}

#[pyfunction]
pub fn varied_rows(py: Python<'_>, x: Inputs) -> PyResult<Object<'_>> {
    let table = table(py, x.0, &x.1)?;
    Results::double(py).solution(run(py, x.0, || table.varied_rows())?, false)
}

#[pyfunction]
pub fn predict<'py>(
    layout: &Bound<'py, Layout>,
    axes: Vec<(f64, f64)>,
    coef: &Array<'py>,
    x: Inputs,
) -> PyResult<Object<'py>> {
    let coef = by_column(layout.get(), coef)?;
    of_design(layout, axes, &x, |design| model::predict::predict(design, coef.all()))
}

#[pyfunction]
pub fn spread<'py>(
    layout: &Bound<'py, Layout>,
    axes: Vec<(f64, f64)>,
    root: &Array<'py>,
    x: Inputs,
) -> PyResult<Object<'py>> {
    let root = by_column(layout.get(), root)?;
    of_design(layout, axes, &x, |design| model::predict::spread(design, root.all()))
}

/// The fields of [`Aliasing`].
#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
pub struct GivenAliasing<'py> {
    pub basis: Vec<usize>,
    pub aliased: Vec<usize>,
    pub weights: Array<'py>,
    pub tolerance: Vec<f64>,
}

/// For each row, 1 if the data do not bound the error of its fitted value, and else 0.
#[pyfunction]
pub fn unbounded<'py>(
    layout: &Bound<'py, Layout>,
    axes: Vec<(f64, f64)>,
    aliasing: Option<GivenAliasing<'py>>,
    unknown: Option<[Array<'py>; 2]>,
    x: Inputs,
) -> PyResult<Object<'py>> {
    let read = |GivenAliasing { basis, aliased, weights, tolerance }| {
        let (weights, columns) = (matrix(&weights)?, layout.get().0.columns());
        let fits = weights.shape() == (basis.len(), aliased.len())
            && tolerance.len() == aliased.len()
            && basis.iter().chain(&aliased).all(|&j| j < columns);
        require(fits, "the dependencies do not match the model").map(|()| Aliasing {
            basis,
            aliased,
            weights,
            tolerance,
        })
    };
    let aliasing = aliasing.map(read).transpose()?;
    let unknown = unknown.iter().flatten().map(|root| by_column(layout.get(), root));
    let unknown = unknown.collect::<PyResult<Vec<_>>>()?;
    of_design(layout, axes, &x, |design| {
        model::predict::unbounded(design, aliasing.as_ref(), &unknown)
    })
}

#[pyfunction]
pub fn covariance<'py>(
    layout: &Layout,
    axes: Vec<(f64, f64)>,
    root: &Array<'py>,
    scale: f64,
) -> PyResult<Object<'py>> {
    let (py, axes, root) = (root.py(), layout.axes(axes)?, by_column(layout, root)?);
    Results::double(py).matrix(
        run(py, root.len(), || model::fit::covariance(&layout.0, &axes, root.all(), scale))?,
        false,
    )
}

#[pyfunction]
pub fn forecast(
    py: Python<'_>,
    recent: Vec<f64>,
    lags: Vec<usize>,
    coef: Vec<f64>,
    constant: f64,
    steps: usize,
) -> PyResult<Object<'_>> {
    require(
        lags.len() == coef.len() && lags.iter().all(|lag| (1..=recent.len()).contains(lag)),
        "the lags do not match the model",
    )?;
    let series =
        run(py, steps, || model::predict::forecast(&recent, &lags, &coef, constant, steps))?;
    Results::double(py).array(&[steps], series)
}

#[pyfunction]
pub fn two_sided_tail(t: Vec<f64>, df: Vec<f64>) -> Vec<f64> {
    t.into_iter().zip(df).map(|(t, df)| student::two_sided_tail(t, df)).collect()
}

#[pyfunction]
pub fn critical_value(level: f64, df: f64) -> f64 {
    student::critical_value(level, df)
}
