//! The bindings of `lstsq` and `solve`, for one problem or a stack of them.

use std::ffi::CString;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::problem::{GivenObjective, GivenSparse};
use crate::bindings::arrays::{Array, Operand, broadcast};
use crate::bindings::call::{RankWarning, position, require, run, stack_error, with_scalar};
use crate::bindings::results::{Number, Object, ResultBuilder, scalar, tabulated};
use crate::design::Rows;
use crate::rank::cutoff::Threshold;
use crate::solve::{self as core, Objective, Settings, Solution, Source, stack};

/// The fields of a solution, in the order `x`, `rss`, `rank`, `cond` and `error`.
pub type SolutionFields<'py> = (Object<'py>, Object<'py>, Object<'py>, Object<'py>, Object<'py>);

/// The operands of a solve, and the types of its results.
struct SolveOperands<'a, 'py> {
    a: Operand<'a>,
    b: Operand<'a>,
    complex: bool,
    results: ResultBuilder<'py>,
}

impl<'a, 'py> SolveOperands<'a, 'py> {
    #[inline]
    fn new(a: &'a Array<'py>, b: &'a Array<'py>) -> PyResult<Self> {
        let py = a.py();
        let a = Operand::matrices(a)?;
        let b = Operand::right_of(&a, b)?;
        let results = ResultBuilder { py, single: a.dtype().is_single() && b.dtype().is_single() };
        let complex = a.dtype().is_complex() || b.dtype().is_complex();
        Ok(Self { a, b, complex, results })
    }

    #[inline]
    fn entries(&self) -> usize {
        self.a.entries().saturating_mul(self.b.shape().1.max(1))
    }

    /// Returns the shape of a result: the stack's `leading` axes, the axes `per_target`, and then
    /// an axis of right-hand sides unless those are vectors.
    fn shape(&self, leading: &[usize], per_target: &[usize]) -> Vec<usize> {
        leading
            .iter()
            .chain(per_target)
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

/// The reason that the warning gives when `lstsq` drops a column.
const BELOW_CUTOFF: &str = "wholly below the rank cut-off. If that is not rounding noise, use \
                            orthofit.solve, which keeps a small column that looks like data";
/// The reason that the warning gives when `solve` drops a column.
const LIKE_NOISE: &str = "as small as rounding noise, and looks like it. If it is data, \
                          rescale it, or give an rcond";

/// Issues a `RankWarning` that these `columns` were dropped, from the given `member` if the problem
/// is a stack.
#[cold]
fn warn_of_lost(
    py: Python<'_>,
    columns: &[usize],
    member: Option<String>,
    reason: &str,
) -> PyResult<()> {
    /// The most columns that the warning names. More would bury its advice.
    const MOST_NAMED: usize = 10;
    let mut names: Vec<String> =
        columns.iter().take(MOST_NAMED).map(|j| format!("column {j}")).collect();
    if columns.len() > MOST_NAMED {
        names.push(format!("{} more", columns.len() - MOST_NAMED));
    }
    let place = member.map_or(String::new(), |member| format!(" of member {member} of the stack"));
    let message = format!("dropped {}{place}: {reason}", names.join(", "));
    PyErr::warn(py, &py.get_type::<RankWarning>(), &CString::new(message)?, 2)
}

/// Returns the four results of NumPy's `lstsq`. The default cut-off is NumPy's, or SciPy's if
/// `as_scipy` is set.
#[pyfunction]
#[pyo3(signature = (a, b, rcond, as_scipy=false))]
pub fn lstsq<'py>(
    a: &Array<'py>,
    b: &Array<'py>,
    rcond: Option<f64>,
    as_scipy: bool,
) -> PyResult<(Object<'py>, Object<'py>, Object<'py>, Object<'py>)> {
    check_rcond(rcond)?;
    let operands = SolveOperands::new(a, b)?;
    let SolveOperands { ref a, ref b, results, .. } = operands;
    let py = results.py;
    let (m, n) = a.shape();
    let k = b.shape().1;
    let threshold = match rcond {
        None if as_scipy => Threshold::for_scipy_lstsq(m, n, results.single),
        _ => Threshold::for_lstsq(rcond, m, n),
    };
    with_scalar!(T = operands.complex, {
        if a.leading.is_empty() && b.leading.is_empty() {
            let matrix = a.only()?;
            let right = b.only()?;
            let solution =
                run(py, operands.entries(), || core::lstsq_at::<T>(matrix, right, threshold))?;
            if !solution.lost.is_empty() {
                warn_of_lost(py, &solution.lost, None, BELOW_CUTOFF)?;
            }
            let residual_count = if solution.rank == n && m > n { k } else { 0 };
            let residuals =
                results.tabulate(&[residual_count], |j| solution.residuals[j].sum_of_squares())?;
            return Ok((
                results.solution(solution.x, b.is_vector)?,
                residuals,
                scalar(py, solution.rank as i32)?,
                results.array(&[m.min(n)], solution.singular_values)?,
            ));
        }
        let shape = broadcast([a, b])?;
        let matrices = a.stack(&shape);
        let rights = b.stack(&shape);
        let solutions = run(py, usize::MAX, || stack::lstsq::<T>(&matrices, &rights, threshold));
        let solutions = solutions.map_err(|error| stack_error(error, &shape))?;
        if let Some((member, columns)) = &solutions.lost {
            warn_of_lost(py, columns, Some(position(*member, &shape)), BELOW_CUTOFF)?;
        }
        Ok((
            results.array(&operands.shape(&shape, &[n]), solutions.x)?,
            results.array(&[&shape[..], &[k]].concat(), solutions.rss)?,
            tabulated(py, &shape, |i| solutions.rank[i])?,
            results.array(&[&shape[..], &[m.min(n)]].concat(), solutions.singular_values)?,
        ))
    })
}

/// Returns the two results of SciPy's `nnls`, for real arrays and one right-hand side.
#[pyfunction]
pub fn nnls<'py>(a: &Array<'py>, b: &Array<'py>) -> PyResult<(Object<'py>, f64)> {
    /// A search reads each entry about this many times.
    const READINGS: usize = 2;
    let operands = SolveOperands::new(a, b)?;
    require(!operands.complex && operands.b.shape().1 == 1, "nnls takes one real right-hand side")?;
    let (matrix, right) = (operands.a.only()?, operands.b.only()?);
    let (x, residual_norm) =
        run(a.py(), READINGS.saturating_mul(operands.entries()), || core::nnls(matrix, right))?;
    Ok((operands.results.array(&[x.len()], x)?, residual_norm))
}

/// Returns an error bound that stays a bound when it is rounded, if the results are in `single`
/// precision.
fn error_bound(error: f64, single: bool) -> f64 {
    if single { error * (1.0 + crate::scalar::EPS32) } else { error }
}

/// Converts one problem's solution to its fields for Python.
pub fn solution_fields<'py, T: Number>(
    results: ResultBuilder<'py>,
    solution: Solution<T>,
    is_vector: bool,
) -> PyResult<SolutionFields<'py>> {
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

/// The options `rcond`, `method` and `refine`, read from Python's `Settings`.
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

/// The fields of a solution, and the weights of the penalty if the solver chose them.
pub type Answer<'py> = (SolutionFields<'py>, Option<Vec<f64>>);

/// Converts one problem's solution to an [`Answer`], and warns of any columns that were dropped.
pub fn answer<T: Number>(
    results: ResultBuilder<'_>,
    mut solution: Solution<T>,
    is_vector: bool,
) -> PyResult<Answer<'_>> {
    if !solution.lost.is_empty() {
        warn_of_lost(results.py, &solution.lost, None, LIKE_NOISE)?;
    }
    let l2 = std::mem::take(&mut solution.l2);
    let l2 = if l2.is_empty() { None } else { Some(l2) };
    Ok((solution_fields(results, solution, is_vector)?, l2))
}

/// Solves a problem with a sparse matrix by reducing its rows to a triangle.
#[pyfunction]
pub fn solve_rows<'py>(
    a: GivenSparse<'py>,
    b: &Array<'py>,
    weights: Option<&Array<'py>>,
    objective: Option<GivenObjective<'py>>,
    settings: GivenSettings<'py>,
) -> PyResult<Answer<'py>> {
    let py = b.py();
    let matrix = a.borrow()?;
    let dtype = a.dtype();
    let (m, n) = matrix.shape;
    let b = Operand::columns(b)?.with_rows(m)?;
    let right = b.only()?;
    let weights = read_weights(weights, m)?.map(|weights| weights.only()).transpose()?;
    let objective = GivenObjective::read(objective.as_ref(), n)?;
    let settings = settings.read()?;
    let weights = weights.as_ref().map(|weights| weights as &dyn Rows<f64>);
    let solution = run(py, usize::MAX, || {
        let source = Source { rows: &matrix.arranged(true)?, dtype, array: None };
        core::solve_rows(source, right, weights, &objective, &settings)
    })?;
    answer(
        ResultBuilder { py, single: dtype.is_single() && b.dtype().is_single() },
        solution,
        b.is_vector,
    )
}

/// Solves one dense problem or a stack of them. If `a` was gathered from a table, `sources` has for
/// each column an array of the type that the column had.
#[pyfunction]
pub fn solve<'py>(
    a: &Array<'py>,
    b: &Array<'py>,
    weights: Option<&Array<'py>>,
    objective: Option<GivenObjective<'py>>,
    settings: GivenSettings<'py>,
    sources: Option<Vec<Array<'py>>>,
) -> PyResult<Answer<'py>> {
    let operands = SolveOperands::new(a, b)?;
    let (m, n) = operands.a.shape();
    let precision = |source| Operand::of_model(source).map(|source| source.dtype().precision());
    let precisions = &sources.iter().flatten().map(precision).collect::<PyResult<Vec<_>>>()?;
    let weights = read_weights(weights, m)?;
    let objective = GivenObjective::read(objective.as_ref(), n)?;
    solve_operands(&operands, weights, &objective, Settings { precisions, ..settings.read()? })
}

#[inline]
fn solve_operands<'py>(
    operands: &SolveOperands<'_, 'py>,
    weights: Option<Operand<'_>>,
    objective: &Objective<'_>,
    settings: Settings<'_>,
) -> PyResult<Answer<'py>> {
    let SolveOperands { ref a, ref b, results, .. } = *operands;
    let py = results.py;
    let m = a.shape().0;
    let shape = broadcast([a, b])?;
    if let Some(weights) = &weights
        && broadcast([a, b, weights]).ok().as_ref() != Some(&shape)
    {
        let given = [&weights.leading[..], &[m]].concat();
        return Err(PyValueError::new_err(format!(
            "weights of shape {given:?} do not give one for each row of each problem"
        )));
    }
    with_scalar!(T = operands.complex, {
        if shape.is_empty() {
            let matrix = a.only()?;
            let right = b.only()?;
            let weights = weights.map(|weights| weights.only()).transpose()?;
            let weights = weights.as_ref().map(|weights| weights as &dyn Rows<f64>);
            // The work of an operator or of constraints does not go with the number of entries.
            let entries = if objective.is_ridge() { operands.entries() } else { usize::MAX };
            let solution = run(py, entries, || {
                core::solve::<T>(matrix, right, weights, objective, &settings)
            })?;
            return answer(results, solution, b.is_vector);
        }
        let matrices = a.stack(&shape);
        let rights = b.stack(&shape);
        let weights = weights.map(|weights| weights.stack(&shape));
        let solutions = run(py, usize::MAX, || {
            stack::solve::<T>(&matrices, &rights, weights.as_ref(), objective, &settings)
        });
        let solutions = solutions.map_err(|error| stack_error(error, &shape))?;
        if let Some((member, columns)) = &solutions.lost {
            warn_of_lost(py, columns, Some(position(*member, &shape)), LIKE_NOISE)?;
        }
        let fields = (
            results.array(&operands.shape(&shape, &[a.shape().1]), solutions.x)?,
            results.array(&operands.shape(&shape, &[]), solutions.rss)?,
            tabulated(py, &shape, |i| solutions.rank[i])?,
            results.array(&shape, solutions.cond)?,
            results.tabulate(&operands.shape(&shape, &[]), |i| {
                error_bound(solutions.error[i], results.single)
            })?,
        );
        let l2 = if solutions.l2.is_empty() { None } else { Some(solutions.l2) };
        Ok((fields, l2))
    })
}
