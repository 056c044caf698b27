//! `polyfit`.

use pyo3::prelude::*;

use crate::bindings::arrays::{Array, Operand};
use crate::bindings::call::{run, with_scalar};
use crate::bindings::linalg::solvers::check_rcond;
use crate::bindings::results::{Object, ResultBuilder};
use crate::solve::polyfit::Covariance;

/// Ascending coefficients with a column for each of `y`, sums of squares, rank, singular values and
/// perhaps the covariances side by side.
type Polyfit<'py> = (Object<'py>, Object<'py>, usize, Object<'py>, Option<Object<'py>>);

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
    let covariance =
        scaled.map(|scaled| if scaled { Covariance::Scaled } else { Covariance::Unscaled });
    let (results, x) = (ResultBuilder::double(x.py()), Operand::new(x, 1)?);
    let (m, entries) = (x.shape().0, x.entries().saturating_mul(degree.saturating_add(1)));
    let (x, y) = (x.only()?, Operand::columns(y)?.with_rows(m)?.only()?);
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
