//! `lstsq` and `solve`.

use std::ffi::CString;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::bindings::arrays::{Array, Operand, broadcast};
use crate::bindings::call::{RankWarning, position, run, stack_error, with_scalar};
use crate::bindings::results::{Number, Object, Results, scalar, tabulated};
use crate::design::Rows;
use crate::solve::{self as core, Penalty, Settings, Solution, stack};

/// `x`, `rss`, `rank`, `cond` and `error`.
pub type Fields<'py> = (Object<'py>, Object<'py>, Object<'py>, Object<'py>, Object<'py>);

/// The operands of a solve, and the types of its results.
struct Pair<'a, 'py> {
    a: Operand<'a>,
    b: Operand<'a>,
    complex: bool,
    results: Results<'py>,
}

impl<'a, 'py> Pair<'a, 'py> {
    #[inline]
    fn new(a: &'a Array<'py>, b: &'a Array<'py>) -> PyResult<Self> {
        let py = a.py();
        let a = Operand::matrices(a)?;
        let b = Operand::right_of(&a, b)?;
        let results = Results { py, single: a.dtype().is_single() && b.dtype().is_single() };
        Ok(Self { complex: a.dtype().is_complex() || b.dtype().is_complex(), a, b, results })
    }

    #[inline]
    fn entries(&self) -> usize {
        self.a.entries().saturating_mul(self.b.shape().1.max(1))
    }

    /// `leading` and `own`, then the right-hand sides unless they are vectors.
    fn shape(&self, leading: &[usize], own: &[usize]) -> Vec<usize> {
        leading
            .iter()
            .chain(own)
            .copied()
            .chain((!self.b.is_vector).then_some(self.b.shape().1))
            .collect()
    }
}

pub fn check_rcond(rcond: Option<f64>) -> PyResult<()> {
    if rcond.is_some_and(f64::is_nan) {
        Err(PyValueError::new_err("rcond must not be NaN"))
    } else {
        Ok(())
    }
}

const BELOW_CUTOFF: &str = "wholly below the rank cut-off. If that is not rounding noise, use \
                            orthofit.solve, which keeps a small column that looks like data";
const LIKE_NOISE: &str = "as small as rounding noise, with no sign of being data. If it is, \
                          rescale it, or give an rcond";

#[cold]
fn warn_of_lost(
    py: Python<'_>,
    columns: &[usize],
    member: Option<String>,
    why: &str,
) -> PyResult<()> {
    /// More would bury the advice.
    const MOST_NAMED: usize = 10;
    let mut names: Vec<String> =
        columns.iter().take(MOST_NAMED).map(|j| format!("column {j}")).collect();
    if columns.len() > MOST_NAMED {
        names.push(format!("{} more", columns.len() - MOST_NAMED));
    }
    let place = member.map_or(String::new(), |member| format!(" of member {member} of the stack"));
    let message = format!("dropped {}{place}: {why}", names.join(", "));
    PyErr::warn(py, &py.get_type::<RankWarning>(), &CString::new(message)?, 2)
}

#[pyfunction]
pub fn lstsq<'py>(
    a: &Array<'py>,
    b: &Array<'py>,
    rcond: Option<f64>,
) -> PyResult<(Object<'py>, Object<'py>, Object<'py>, Object<'py>)> {
    check_rcond(rcond)?;
    let pair = Pair::new(a, b)?;
    let Pair { ref a, ref b, results, .. } = pair;
    let (py, (m, n), k) = (results.py, a.shape(), b.shape().1);
    with_scalar!(T = pair.complex, {
        if a.leading.is_empty() && b.leading.is_empty() {
            let (matrix, right) = (a.only()?, b.only()?);
            let solution = run(py, pair.entries(), || core::lstsq::<T>(matrix, right, rcond))?;
            if !solution.lost.is_empty() {
                warn_of_lost(py, &solution.lost, None, BELOW_CUTOFF)?;
            }
            let residuals = if solution.rank == n && m > n { k } else { 0 };
            let residuals =
                results.tabulate(&[residuals], |j| solution.residuals[j].sum_of_squares())?;
            return Ok((
                results.solution(solution.x, b.is_vector)?,
                residuals,
                scalar(py, solution.rank as i32)?,
                results.array(&[m.min(n)], solution.singular_values)?,
            ));
        }
        let shape = broadcast([a, b])?;
        let (matrices, rights) = (a.stack(&shape), b.stack(&shape));
        let all = run(py, usize::MAX, || stack::lstsq::<T>(&matrices, &rights, rcond));
        let all = all.map_err(|error| stack_error(error, &shape))?;
        if let Some((member, columns)) = &all.lost {
            warn_of_lost(py, columns, Some(position(*member, &shape)), BELOW_CUTOFF)?;
        }
        Ok((
            results.array(&pair.shape(&shape, &[n]), all.x)?,
            results.array(&[&shape[..], &[k]].concat(), all.rss)?,
            tabulated(py, &shape, |i| all.rank[i])?,
            results.array(&[&shape[..], &[m.min(n)]].concat(), all.singular_values)?,
        ))
    })
}

/// In single precision, a bound must not round down.
fn error_bound(error: f64, single: bool) -> f64 {
    if single { error * (1.0 + crate::scalar::EPS32) } else { error }
}

/// The fields of one problem's solution.
pub fn fields<'py, T: Number>(
    results: Results<'py>,
    solution: Solution<T>,
    is_vector: bool,
) -> PyResult<Fields<'py>> {
    let shape = [solution.x.ncols()];
    let shape = if is_vector { &[] } else { &shape[..] };
    let rss = results.tabulate(shape, |j| solution.residuals[j].sum_of_squares())?;
    Ok((
        results.solution(solution.x, is_vector)?,
        rss,
        scalar(results.py, solution.rank as i32)?,
        results.tabulate(&[], |_| solution.cond)?,
        results.tabulate(shape, |j| error_bound(solution.error[j], results.single))?,
    ))
}

/// `sources` has an array of the type that each column had, if `a` was gathered from a table.
#[pyfunction]
#[expect(clippy::too_many_arguments)]
pub fn solve<'py>(
    a: &Array<'py>,
    b: &Array<'py>,
    weights: Option<&Array<'py>>,
    l2: Option<Vec<f64>>,
    rcond: Option<f64>,
    method: &str,
    refine: bool,
    sources: Option<Vec<Array<'py>>>,
) -> PyResult<Fields<'py>> {
    let pair = Pair::new(a, b)?;
    let Pair { ref a, ref b, results, .. } = pair;
    let (py, (m, n)) = (results.py, a.shape());
    let (method, l2) = (method.parse()?, l2.unwrap_or_default());
    if !l2.is_empty() && l2.len() != n {
        return Err(PyValueError::new_err(format!("l2 has {} entries for {n} columns", l2.len())));
    }
    let weights = weights.map(|weights| Operand::new(weights, 1)).transpose()?;
    if let Some(weights) = &weights {
        if weights.dtype().is_complex() {
            return Err(PyTypeError::new_err("weights must be real"));
        }
        if weights.shape().0 != m {
            return Err(PyValueError::new_err(format!(
                "weights has {} entries for {m} rows",
                weights.shape().0
            )));
        }
    }
    let precision = |source| Operand::of_model(source).map(|source| source.dtype().precision());
    let precisions = sources.iter().flatten().map(precision).collect::<PyResult<Vec<_>>>()?;
    let l2 = Penalty::new("l2", l2)?;
    let settings =
        Settings { weights: None, l2: &l2, rcond, method, refine, precisions: &precisions };

    let shape = broadcast([a, b])?;
    if let Some(weights) =
        weights.as_ref().filter(|weights| broadcast([a, b, weights]).ok().as_ref() != Some(&shape))
    {
        let given = [&weights.leading[..], &[m]].concat();
        return Err(PyValueError::new_err(format!(
            "weights of shape {given:?} do not give one for each row of each problem"
        )));
    }
    with_scalar!(T = pair.complex, {
        if shape.is_empty() {
            let (matrix, right, weights) =
                (a.only()?, b.only()?, weights.map(|weights| weights.only()).transpose()?);
            let settings = Settings {
                weights: weights.as_ref().map(|weights| weights as &dyn Rows<f64>),
                ..settings
            };
            let solution = run(py, pair.entries(), || core::solve::<T>(matrix, right, &settings))?;
            if !solution.lost.is_empty() {
                warn_of_lost(py, &solution.lost, None, LIKE_NOISE)?;
            }
            return fields(results, solution, b.is_vector);
        }
        let (matrices, rights, weights) =
            (a.stack(&shape), b.stack(&shape), weights.map(|weights| weights.stack(&shape)));
        let all = run(py, usize::MAX, || {
            stack::solve::<T>(&matrices, &rights, weights.as_ref(), &settings)
        });
        let all = all.map_err(|error| stack_error(error, &shape))?;
        if let Some((member, columns)) = &all.lost {
            warn_of_lost(py, columns, Some(position(*member, &shape)), LIKE_NOISE)?;
        }
        Ok((
            results.array(&pair.shape(&shape, &[n]), all.x)?,
            results.array(&pair.shape(&shape, &[]), all.rss)?,
            tabulated(py, &shape, |i| all.rank[i])?,
            results.array(&shape, all.cond)?,
            results.tabulate(&pair.shape(&shape, &[]), |i| {
                error_bound(all.error[i], results.single)
            })?,
        ))
    })
}
