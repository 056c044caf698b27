//! The bindings of kernel ridge regression.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::bindings::arrays::{Array, Operand};
use crate::bindings::call::run;
use crate::bindings::model::inputs::{data_error, matrix};
use crate::bindings::results::{Object, ResultBuilder};
use crate::matrix::Matrix;
use crate::solve::kernel_ridge::{self, Kernel};

/// A kernel's name, `gamma`, `degree` and `coef0`.
type GivenKernel = (String, f64, f64, f64);

fn parse((name, gamma, degree, coef0): GivenKernel) -> PyResult<Kernel> {
    Ok(match name.as_str() {
        "linear" => Kernel::Linear,
        "poly" | "polynomial" => Kernel::Polynomial { gamma, degree, coef0 },
        "rbf" => Kernel::Rbf { gamma },
        "laplacian" => Kernel::Laplacian { gamma },
        "sigmoid" => Kernel::Sigmoid { gamma, coef0 },
        "cosine" => Kernel::Cosine,
        "precomputed" => Kernel::Precomputed,
        _ => return Err(PyValueError::new_err(format!("there is no kernel {name:?}"))),
    })
}

/// Returns the dual coefficients, with a column for each target.
#[pyfunction]
pub fn kernel_fit<'py>(
    kernel: GivenKernel,
    x: &Array<'py>,
    y: &Array<'py>,
    weights: Option<&Array<'py>>,
    alpha: Vec<f64>,
) -> PyResult<Object<'py>> {
    let py = x.py();
    let kernel = parse(kernel)?;
    let weights = weights.map(matrix).transpose()?;
    let x = Operand::matrices(x)?.only()?;
    let y = Operand::columns(y)?.only()?;
    let (rows, features) = x.shape();
    let work = || kernel_ridge::fit(kernel, x, y, weights.as_ref().map(Matrix::as_slice), &alpha);
    let dual = run(py, rows.saturating_mul(rows.max(features)), work).map_err(data_error)?;
    ResultBuilder::double(py).solution(dual, false)
}

/// Returns the predictions at the rows of `x`, with a column for each target, from the training
/// rows and their dual coefficients.
#[pyfunction]
pub fn kernel_predict<'py>(
    kernel: GivenKernel,
    train: &Array<'py>,
    dual: &Array<'py>,
    x: &Array<'py>,
) -> PyResult<Object<'py>> {
    let py = x.py();
    let kernel = parse(kernel)?;
    let train = Operand::matrices(train)?;
    let x = Operand::matrices(x)?.only()?;
    let entries = train.entries().saturating_mul(x.shape().0);
    let train = train.only()?;
    let dual = Operand::columns(dual)?.only()?;
    let predictions =
        run(py, entries, || kernel_ridge::predict(kernel, train, dual, x)).map_err(data_error)?;
    ResultBuilder::double(py).matrix(predictions, false)
}
