//! The bindings of the questions to a fit.

use pyo3::prelude::*;

use super::fitted::Fitted;
use super::inputs::{GivenTable, matrix, run_model};
use super::spec::Layout;
use crate::bindings::arrays::Array;
use crate::bindings::call::{external, require, run};
use crate::bindings::results::{Object, ResultBuilder, tabulated};
use crate::derivative::{FunctionValues, derivative, first_step};
use crate::design::averages::{Averaged, Averages, Partition, Rates, average};
use crate::design::{self, Design, Domain, Rows};
use crate::matrix::{Columns, Matrix};
use crate::model::infer::hypotheses;
use crate::model::infer::questions::estimates::{estimate, estimate_pairs};
use crate::model::infer::questions::multiplicity::{Adjustment, Families};
use crate::model::infer::questions::terms::{Removals, TERM_FIELDS, test_terms};
use crate::model::infer::questions::{LinearFunctions, Test, shared_domains};

const QUESTION_MISMATCH: &str = "the question does not match the model";

/// Runs [`average`] on the rows `x`. `sets` has the number of each row's set, and their count.
fn averages_of<'py>(
    py: Python<'py>,
    (layout, domains): (&design::Layout, &[Domain]),
    x: &GivenTable,
    sets: Option<(GivenTable, usize)>,
    averaged: &Averaged<'_>,
) -> PyResult<(Object<'py>, Vec<usize>)> {
    require(sets.iter().all(|(numbers, _)| numbers.rows == x.rows), QUESTION_MISMATCH)?;
    let numbers = sets.as_ref().map(|(numbers, _)| numbers.borrow(py, Some(1))).transpose()?;
    let partition = numbers
        .as_ref()
        .zip(sets.as_ref())
        .map(|(numbers, &(_, count))| Partition { numbers, count });
    let table = x.borrow(py, Some(layout.inputs))?;
    let Averages { means, counts } =
        run_model(py, layout, x.rows.saturating_mul(layout.columns()), || {
            average(Design { layout, domains, x: &table }, averaged, partition.as_ref())
        })?;
    Ok((ResultBuilder::double(py).matrix(means, false)?, counts))
}

/// Returns the means of the plain columns that `layout` makes of the complete rows of `x`, as one
/// column, and a list that holds the number of those rows.
#[pyfunction]
pub fn column_means<'py>(
    py: Python<'py>,
    layout: &Layout,
    x: GivenTable,
) -> PyResult<(Object<'py>, Vec<usize>)> {
    averages_of(py, (&layout.0, &[]), &x, None, &Averaged::Rows)
}

/// Returns the fields of [`Averages`] for a fit's design, on its [shared domains](shared_domains).
///
/// `rates` asks for derivatives. It has the inputs that move, their rates, and the width of the
/// variable's range. `levels` asks for the rows at each level, and has an input and its count of levels.
#[pyfunction]
#[pyo3(signature = (fitted, x, sets, *, rates=None, levels=None))]
pub fn mean_rows<'py>(
    py: Python<'py>,
    fitted: &Fitted,
    x: GivenTable,
    sets: Option<(GivenTable, usize)>,
    rates: Option<(Vec<usize>, GivenTable, f64)>,
    levels: Option<(usize, usize)>,
) -> PyResult<(Object<'py>, Vec<usize>)> {
    let layout = &*fitted.0.layout;
    let values;
    let averaged = if let Some((inputs, given, width)) = &rates {
        let is_consistent = given.rows == x.rows && inputs.iter().all(|&j| j < layout.inputs);
        require(is_consistent, QUESTION_MISMATCH)?;
        values = given.borrow(py, Some(inputs.len()))?;
        Averaged::Derivatives(Rates { inputs, values: &values, step: first_step(*width) })
    } else if let Some((input, levels)) = levels {
        require(input < layout.inputs, QUESTION_MISMATCH)?;
        Averaged::AtEachLevel { input, levels }
    } else {
        Averaged::Rows
    };
    averages_of(py, (layout, shared_domains(&fitted.0)), &x, sets, &averaged)
}

/// Lists the inputs that some term of a fit reads.
#[pyfunction]
pub fn used_inputs(fitted: &Fitted) -> Vec<usize> {
    fitted.0.layout.terms().flat_map(|(term, _)| term.inputs.iter().copied()).collect()
}

/// Returns the [`derivative`] of the table of this `shape` that `evaluate(rows, shift)` gives, for a
/// variable whose range has this `width`. `rows` is `None` if all are wanted.
#[pyfunction]
pub fn differentiate<'py>(
    py: Python<'py>,
    evaluate: Object<'py>,
    shape: (usize, usize),
    width: f64,
) -> PyResult<Object<'py>> {
    let values_at = |rows: &[usize], shift: f64| {
        let mut listed = None;
        if rows.len() < shape.0 {
            listed = Some(tabulated(py, &[rows.len()], |i| rows[i] as i64)?);
        }
        let given: GivenTable = evaluate.call1((listed, shift))?.extract()?;
        require(given.rows == rows.len(), QUESTION_MISMATCH)?;
        let table = given.borrow(py, Some(shape.1))?;
        let precision = table.type_precisions().into_iter().fold(0.0, f64::max);
        Ok(FunctionValues { values: table.to_matrix()?, precision })
    };
    let rates = derivative(shape, first_step(width), |rows, shift| {
        values_at(rows, shift).map_err(external)
    })?;
    ResultBuilder::double(py).matrix(rates, false)
}

/// Reads linear functions of a fit's coefficients, whose weights are the `rows` of an array. If
/// `are_plain`, they apply to the coefficients that the fit reports. Otherwise they are means from
/// [`mean_rows`], and apply to the coefficients on the fit's [shared domains](shared_domains).
fn functions_of<'a>(
    fitted: &'a Fitted,
    rows: &Array<'_>,
    are_plain: bool,
) -> PyResult<LinearFunctions<'a>> {
    let fitted = &fitted.0;
    let rows = matrix(rows)?;
    let hidden = if are_plain { fitted.hidden_coefficients() } else { 0 };
    let is_consistent = rows.nrows() > 0 && rows.ncols() + hidden == fitted.layout.columns();
    require(is_consistent, QUESTION_MISMATCH)?;
    if are_plain {
        return Ok(LinearFunctions::of_reported(fitted, rows.all())?);
    }
    let weights = crate::matrix::adjoint_of(rows.all())?;
    Ok(LinearFunctions { weights, domains: shared_domains(fitted), are_averages: true })
}

/// Returns the result of [`estimate`] for some [functions](functions_of), or that of
/// [`estimate_pairs`] if they come in families of `members`.
#[pyfunction]
#[pyo3(signature = (fitted, rows, are_plain, members=None))]
pub fn estimates<'py>(
    py: Python<'py>,
    fitted: &Fitted,
    rows: &Array<'_>,
    are_plain: bool,
    members: Option<usize>,
) -> PyResult<Object<'py>> {
    let functions = functions_of(fitted, rows, are_plain)?;
    let are_whole = |members| members > 1 && functions.count().is_multiple_of(members);
    require(members.is_none_or(are_whole), QUESTION_MISMATCH)?;
    let results = run(py, usize::MAX, || match members {
        Some(members) => estimate_pairs(&fitted.0, &functions, members),
        None => estimate(&fitted.0, &functions),
    })?;
    ResultBuilder::double(py).matrix(results, false)
}

/// Returns the result of [`test_terms`] for the rows of `r`, and the p-values. Each of the `sequences`
/// has the fields of [`Removals`].
#[pyfunction]
pub fn term_tests<'py>(
    py: Python<'py>,
    fitted: &Fitted,
    r: &Array<'_>,
    sequences: Vec<(Vec<usize>, Vec<Vec<usize>>)>,
) -> PyResult<(Object<'py>, Object<'py>)> {
    let functions = functions_of(fitted, r, true)?;
    let sequences =
        Vec::from_iter(sequences.into_iter().map(|(assumed, tested)| Removals { assumed, tested }));
    let is_consistent = |Removals { assumed, tested }: &Removals| {
        let mut listed = assumed.iter().chain(tested.iter().flatten());
        !tested.is_empty() && listed.all(|&function| function < functions.count())
    };
    require(!sequences.is_empty() && sequences.iter().all(is_consistent), QUESTION_MISMATCH)?;
    let (results, pvalues) = run(py, usize::MAX, || {
        let results = test_terms(&fitted.0, &functions, &sequences)?;
        let test = |&[_, statistic, numerator_df, denominator_df]: &[f64; TERM_FIELDS]| Test {
            statistic,
            numerator_df,
            denominator_df,
        };
        let tests = Vec::from_iter(results.as_slice().as_chunks().0.iter().map(test));
        let pvalues = hypotheses::pvalues(&tests)?;
        let pvalues = Matrix::from_vec(results.nrows() / TERM_FIELDS, results.ncols(), pvalues);
        Ok((results, pvalues))
    })?;
    let builder = ResultBuilder::double(py);
    Ok((builder.matrix(results, false)?, builder.matrix(pvalues, false)?))
}

/// Returns the [p-values](Families::pvalues) of some t values, or their [critical
/// values](Families::critical_values) if a `level` is given. `adjust` is "tukey", "holm" or `None`.
#[pyfunction]
#[pyo3(signature = (t, df, adjust, members, level=None))]
pub fn judge_t_values<'py>(
    py: Python<'py>,
    t: &Array<'_>,
    df: &Array<'_>,
    adjust: Option<&str>,
    members: usize,
    level: Option<f64>,
) -> PyResult<Object<'py>> {
    let t = matrix(t)?;
    let df = matrix(df)?;
    let adjustment = match adjust {
        Some("tukey") => Adjustment::Tukey(members),
        Some(_) => Adjustment::Holm(members),
        None => Adjustment::None,
    };
    let are_whole =
        adjust.is_none() || (members > 1 && t.nrows().is_multiple_of(members * (members - 1) / 2));
    require(t.shape() == df.shape() && !t.is_empty() && are_whole, QUESTION_MISMATCH)?;
    let families = Families { t: t.all(), df: df.all(), adjustment };
    let results = run(py, usize::MAX, || match level {
        Some(level) => families.critical_values(level),
        None => families.pvalues(),
    })?;
    ResultBuilder::double(py).matrix(results, false)
}
