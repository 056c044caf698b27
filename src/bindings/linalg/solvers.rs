//! `lstsq` and `solve`.

use std::ffi::CString;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::problem::{GivenObjective, GivenSparse};
use crate::bindings::arrays::{Array, Operand, broadcast};
use crate::bindings::call::{RankWarning, position, run, stack_error, with_scalar};
use crate::bindings::results::{Number, Object, ResultBuilder, scalar, tabulated};
use crate::design::Rows;
use crate::rank::cutoff::Threshold;
use crate::solve::{self as core, Objective, Settings, Solution, Source, stack};

/// `x`, `rss`, `rank`, `cond` and `error`.
pub type Fields<'py> = (Object<'py>, Object<'py>, Object<'py>, Object<'py>, Object<'py>);

/// The operands of a solve, and the types of its results.
struct Pair<'a, 'py> {
    a: Operand<'a>,
    b: Operand<'a>,
    complex: bool,
    results: ResultBuilder<'py>,
}

impl<'a, 'py> Pair<'a, 'py> {
    #[inline]
    fn new(a: &'a Array<'py>, b: &'a Array<'py>) -> PyResult<Self> {
        let py = a.py();
        let a = Operand::matrices(a)?;
        let b = Operand::right_of(&a, b)?;
        let results = ResultBuilder { py, single: a.dtype().is_single() && b.dtype().is_single() };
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
pub const LIKE_NOISE: &str = "as small as rounding noise, and looks like it. If it is data, \
                          rescale it, or give an rcond";

#[cold]
pub fn warn_of_lost(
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

/// The default cut-off is NumPy's, unless it is `as_scipy`.
#[pyfunction]
#[pyo3(signature = (a, b, rcond, as_scipy=false))]
pub fn lstsq<'py>(
    a: &Array<'py>,
    b: &Array<'py>,
    rcond: Option<f64>,
    as_scipy: bool,
) -> PyResult<(Object<'py>, Object<'py>, Object<'py>, Object<'py>)> {
    check_rcond(rcond)?;
    let pair = Pair::new(a, b)?;
    let Pair { ref a, ref b, results, .. } = pair;
    let (py, (m, n), k) = (results.py, a.shape(), b.shape().1);
    let threshold = match rcond {
        None if as_scipy => Threshold::for_scipy_lstsq(m, n, results.single),
        _ => Threshold::for_lstsq(rcond, m, n),
    };
    with_scalar!(T = pair.complex, {
        if a.leading.is_empty() && b.leading.is_empty() {
            let (matrix, right) = (a.only()?, b.only()?);
            let solution =
                run(py, pair.entries(), || core::lstsq_at::<T>(matrix, right, threshold))?;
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
        let all = run(py, usize::MAX, || stack::lstsq::<T>(&matrices, &rights, threshold));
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
    results: ResultBuilder<'py>,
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

/// Python's `Settings`: `rcond`, `method` and `refine`.
#[derive(FromPyObject)]
pub struct GivenSettings<'py>(Option<f64>, Bound<'py, PyString>, bool);

impl GivenSettings<'_> {
    #[inline]
    fn read(&self) -> PyResult<Settings<'static>> {
        let Self(rcond, ref method, refine) = *self;
        Ok(Settings { rcond, method: method.to_str()?.parse()?, refine, precisions: &[] })
    }
}

fn read_weights<'a>(weights: Option<&'a Array<'_>>, m: usize) -> PyResult<Option<Operand<'a>>> {
    let Some(weights) = weights.map(|weights| Operand::new(weights, 1)).transpose()? else {
        return Ok(None);
    };
    if weights.dtype().is_complex() {
        return Err(PyTypeError::new_err("weights must be real"));
    }
    if weights.shape().0 != m {
        let count = weights.shape().0;
        return Err(PyValueError::new_err(format!("weights has {count} entries for {m} rows")));
    }
    Ok(Some(weights))
}

/// The fields, and the weights of the penalty if they were chosen.
type Answer<'py> = (Fields<'py>, Option<Vec<f64>>);

fn answer<T: Number>(
    results: ResultBuilder<'_>,
    mut solution: Solution<T>,
    is_vector: bool,
) -> PyResult<Answer<'_>> {
    if !solution.lost.is_empty() {
        warn_of_lost(results.py, &solution.lost, None, LIKE_NOISE)?;
    }
    let l2 = Some(std::mem::take(&mut solution.l2)).filter(|own| !own.is_empty());
    Ok((fields(results, solution, is_vector)?, l2))
}

/// By the triangle of a sparse matrix.
#[pyfunction]
pub fn solve_rows<'py>(
    a: GivenSparse<'py>,
    b: &Array<'py>,
    weights: Option<&Array<'py>>,
    objective: Option<GivenObjective<'py>>,
    settings: GivenSettings<'py>,
) -> PyResult<Answer<'py>> {
    let (py, matrix, dtype) = (b.py(), a.borrow()?, a.dtype());
    let ((m, n), b) = (matrix.shape, Operand::columns(b)?.with_rows(matrix.shape.0)?);
    let (right, weights) =
        (b.only()?, read_weights(weights, m)?.map(|own| own.only()).transpose()?);
    let objective = GivenObjective::read(objective.as_ref(), n)?;
    let settings = settings.read()?;
    let weights = weights.as_ref().map(|weights| weights as &dyn Rows<f64>);
    let solution = run(py, usize::MAX, || {
        let source = Source { rows: &*matrix.arranged(true)?, dtype, array: None };
        core::solve_rows(source, right, weights, &objective, &settings)
    })?;
    answer(
        ResultBuilder { py, single: dtype.is_single() && b.dtype().is_single() },
        solution,
        b.is_vector,
    )
}

/// `sources` has an array of the type that each column had, if `a` was gathered from a table.
#[pyfunction]
pub fn solve<'py>(
    a: &Array<'py>,
    b: &Array<'py>,
    weights: Option<&Array<'py>>,
    objective: Option<GivenObjective<'py>>,
    settings: GivenSettings<'py>,
    sources: Option<Vec<Array<'py>>>,
) -> PyResult<Answer<'py>> {
    let pair = Pair::new(a, b)?;
    let (m, n) = pair.a.shape();
    let precision = |source| Operand::of_model(source).map(|source| source.dtype().precision());
    let precisions = &sources.iter().flatten().map(precision).collect::<PyResult<Vec<_>>>()?;
    let weights = read_weights(weights, m)?;
    let objective = GivenObjective::read(objective.as_ref(), n)?;
    solve_pair(&pair, weights, &objective, Settings { precisions, ..settings.read()? })
}

#[inline]
fn solve_pair<'py>(
    pair: &Pair<'_, 'py>,
    weights: Option<Operand<'_>>,
    objective: &Objective<'_>,
    settings: Settings<'_>,
) -> PyResult<Answer<'py>> {
    let Pair { ref a, ref b, results, .. } = *pair;
    let (py, m) = (results.py, a.shape().0);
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
            let weights = weights.as_ref().map(|weights| weights as &dyn Rows<f64>);
            // The work of an operator or of constraints does not go with the number of entries.
            let entries = if objective.is_ridge() { pair.entries() } else { usize::MAX };
            let solution = run(py, entries, || {
                core::solve::<T>(matrix, right, weights, objective, &settings)
            })?;
            return answer(results, solution, b.is_vector);
        }
        let (matrices, rights, weights) =
            (a.stack(&shape), b.stack(&shape), weights.map(|weights| weights.stack(&shape)));
        let all = run(py, usize::MAX, || {
            stack::solve::<T>(&matrices, &rights, weights.as_ref(), objective, &settings)
        });
        let all = all.map_err(|error| stack_error(error, &shape))?;
        if let Some((member, columns)) = &all.lost {
            warn_of_lost(py, columns, Some(position(*member, &shape)), LIKE_NOISE)?;
        }
        let fields = (
            results.array(&pair.shape(&shape, &[a.shape().1]), all.x)?,
            results.array(&pair.shape(&shape, &[]), all.rss)?,
            tabulated(py, &shape, |i| all.rank[i])?,
            results.array(&shape, all.cond)?,
            results.tabulate(&pair.shape(&shape, &[]), |i| {
                error_bound(all.error[i], results.single)
            })?,
        );
        Ok((fields, Some(all.l2).filter(|own| !own.is_empty())))
    })
}
