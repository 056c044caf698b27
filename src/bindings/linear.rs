//! A linear model whose targets share their rows, as the scikit-learn estimators need it.

use pyo3::prelude::*;

use super::arrays::Array;
use super::call::run;
use super::inputs::{Data, Layout, data_error, matrix, require};
use super::results::{Object, Results};
use super::summary::Summaries;
use super::validation::GivenRows;
use crate::design::{self, RowSet, Rows, Term};
use crate::error::Result;
use crate::matrix::{Columns, Matrix};
use crate::model::summary::Summary;
use crate::model::{columns, path};
use crate::solve::ridge::check_penalty;

/// The summary of each set of rows.
#[pyfunction]
pub fn summarize_sets(
    py: Python<'_>,
    layout: &Layout,
    data: &Data,
    sets: Vec<GivenRows<'_>>,
) -> PyResult<Vec<Summaries>> {
    let rows = data.borrow_for(py, layout)?;
    let read = |given: &GivenRows<'_>| {
        let (set, inside) = match *given {
            GivenRows::Range(start, end) => {
                (RowSet::Range(start..end), start <= end && end <= rows.rows())
            }
            GivenRows::List(ref list) => {
                let list = list.as_slice()?;
                (RowSet::List(list.to_vec()), list.iter().all(|&row| row < rows.rows()))
            }
        };
        require(inside, "a fold names a row that the data does not have").map(|()| set)
    };
    let sets = sets.iter().map(read).collect::<PyResult<Vec<_>>>()?;
    let work = || layout.confine(|| path::summarize_sets(&layout.0, &rows, &sets));
    let summaries = run(py, usize::MAX, work).map_err(data_error)?;
    Ok(summaries.into_iter().map(|summary| Summaries(vec![summary])).collect())
}

/// A summary with its layout, which has the inputs themselves as its columns.
#[pyclass(frozen, module = "orthofit._orthofit")]
pub struct LinearProblem {
    layout: Py<Layout>,
    summaries: Py<Summaries>,
}

impl LinearProblem {
    fn summary(&self) -> &Summary {
        &self.summaries.get().0[0]
    }

    fn run<R: Send>(
        &self,
        py: Python<'_>,
        repeats: usize,
        work: impl FnOnce(&design::Layout, &Summary) -> Result<R> + Send,
    ) -> PyResult<R> {
        let entries = self.summary().triangle.data.len().saturating_mul(repeats);
        run(py, entries, || work(&self.layout.get().0, self.summary())).map_err(data_error)
    }

    /// The rows that were summarised.
    fn rows<'a>(&self, py: Python<'a>, data: &'a Data) -> PyResult<crate::model::data::Data<'a>> {
        let rows = data.borrow_for(py, self.layout.get())?;
        require(rows.y.shape().1 == self.summary().targets.len(), "the targets do not match")?;
        Ok(rows)
    }

    /// Solutions laid out as in a path, and the shape of a result with one number for each.
    fn solutions(&self, coef: &Array<'_>) -> PyResult<(Matrix<f64>, [usize; 2])> {
        let (coef, k) = (matrix(coef)?, self.summary().targets.len());
        require(
            coef.nrows() == self.summary().triangle.unknowns() && coef.ncols() % k == 0,
            "the coefficients do not match the model",
        )?;
        let steps = coef.ncols() / k;
        Ok((coef, [steps, k]))
    }
}

#[pymethods]
impl LinearProblem {
    #[new]
    fn new(layout: Py<Layout>, summaries: Py<Summaries>) -> PyResult<Self> {
        let design = &layout.get().0;
        let matches = |summary: &Summary| {
            summary.triangle.unknowns() == design.columns()
                && summary.triangle.targets()
                    == summary.targets.len() + usize::from(!design.intercept)
        };
        require(
            matches!(design.terms[..], [Term::Linear])
                && matches!(&summaries.get().0[..], [only] if matches(only)),
            "the summary is not that of a linear model with no missing values",
        )?;
        Ok(Self { layout, summaries })
    }

    #[getter]
    fn nobs(&self) -> usize {
        self.summary().rows
    }

    #[getter]
    fn weight(&self) -> f64 {
        self.summary().weight
    }

    fn variations(&self) -> Vec<f64> {
        path::variations(self.summary())
    }

    fn singular_values(&self, py: Python<'_>, centred: bool) -> PyResult<Vec<f64>> {
        self.run(py, 1, |layout, summary| columns::singular_values(layout, summary, centred))
    }

    /// The fields of `model::columns::Part`. With the `data` that was summarised, it is refined.
    fn fit<'py>(
        &self,
        py: Python<'py>,
        data: Option<&Data>,
        targets: Vec<usize>,
        l2: f64,
    ) -> PyResult<(Object<'py>, usize, Vec<usize>, Vec<usize>)> {
        let is_known = |&last: &usize| last < self.summary().targets.len();
        require(
            targets.is_sorted_by(|a, b| a < b)
                && targets.last().is_some_and(is_known)
                && self.nobs() > 0,
            "the targets do not match the model",
        )?;
        check_penalty("alpha", &[l2])?;
        let rows = data.map(|data| self.rows(py, data)).transpose()?;
        let part = self.run(py, self.nobs(), |layout, summary| {
            let rows = rows.as_ref().map(|rows| path::observations(layout, rows)).transpose()?;
            columns::fit_part(layout, summary, rows.as_ref(), &targets, l2)
        })?;
        Ok((
            Results::double(py).matrix(part.coef, false)?,
            part.rank,
            part.noise,
            part.nearly_dependent,
        ))
    }

    fn largest_useful_l1(&self, py: Python<'_>) -> PyResult<f64> {
        self.run(py, 1, path::largest_useful_l1)
    }

    /// The fields of `model::path::Path`, for pairs of `l2` and `l1`.
    fn path<'py>(
        &self,
        py: Python<'py>,
        penalties: Vec<(f64, f64)>,
    ) -> PyResult<(Object<'py>, Vec<usize>)> {
        penalties.iter().try_for_each(|&(l2, l1)| check_penalty("alpha", &[l2, l1]))?;
        let found = self
            .run(py, penalties.len(), |layout, summary| path::solve(layout, summary, &penalties))?;
        Ok((Results::double(py).matrix(found.coef, false)?, found.iterations))
    }

    /// By step of the path, and target.
    fn losses<'py>(&self, coef: &Array<'py>) -> PyResult<Object<'py>> {
        let (py, (coef, shape)) = (coef.py(), self.solutions(coef)?);
        let losses =
            self.run(py, shape[0], |layout, summary| path::losses(layout, summary, coef.all()))?;
        Results::double(py).array(&shape, losses)
    }

    /// By step of the path, and target.
    fn duality_gaps<'py>(
        &self,
        penalties: Vec<(f64, f64)>,
        coef: &Array<'py>,
    ) -> PyResult<Object<'py>> {
        let (py, (coef, shape)) = (coef.py(), self.solutions(coef)?);
        require(shape[0] == penalties.len(), "the coefficients do not match the penalties")?;
        let gaps = self.run(py, shape[0], |layout, summary| {
            path::duality_gaps(layout, summary, &penalties, coef.all())
        })?;
        Results::double(py).array(&shape, gaps)
    }
}
