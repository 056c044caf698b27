//! The binding of `polyfit`.

use pyo3::prelude::*;

use crate::bindings::arrays::{Array, Operand};
use crate::bindings::call::{run, with_scalar};
use crate::bindings::linalg::solvers::check_rcond;
use crate::bindings::results::{Object, ResultBuilder};
use crate::solve::polyfit::PolyfitCovariance;

/// The results of `polyfit`: the coefficients in ascending order, with a column for each column of
/// `y`; the residual sums of squares; the rank; the singular values; and the covariances side by
/// side, if they were asked for.
type Polyfit<'py> = (Object<'py>, Object<'py>, usize, Object<'py>, Option<Object<'py>>);

/// Fits a polynomial of this `degree` to each column of `y`. `scaled` is `None` if no covariances
/// are wanted, and otherwise says whether they are scaled by the variance of the residuals.
#[pyfunction]
pub fn polyfit<'py>(
    x: &Array<'py>,
    y: &Array<'py>,
    w: Option<&Array<'py>>,
    degree: usize,
    rcond: f64,
    scaled: Option<bool>,
) -> PyResult<Polyfit<'py>> {
    check_rcond(Some(rcond))?;
    let covariance = scaled
        .map(|scaled| if scaled { PolyfitCovariance::Scaled } else { PolyfitCovariance::Unscaled });
    let results = ResultBuilder::double(x.py());
    let x = Operand::new(x, 1)?;
    let m = x.shape().0;
    let entries = x.entries().saturating_mul(degree.saturating_add(1));
    let x = x.only()?;
    let y = Operand::columns(y)?.with_rows(m)?.only()?;
    let w = w.map(|w| Operand::new(w, 1)?.with_rows(m)?.only()).transpose()?;
    with_scalar!(T = [x, y].iter().chain(&w).any(|array| array.dtype().is_complex()), {
        let (solution, covariances) = run(results.py, entries, || {
            crate::solve::polyfit::polyfit::<T>(x, y, w, degree, rcond, covariance)
        })?;
        let rss = results
            .tabulate(&[y.shape().1], |target| solution.residuals[target].sum_of_squares())?;
        Ok((
            results.solution(solution.x, false)?,
            rss,
            solution.rank,
            results.array(&[solution.singular_values.len()], solution.singular_values)?,
            covariances.map(|matrix| results.solution(matrix, false)).transpose()?,
        ))
    })
}
