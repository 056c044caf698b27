//! `Factorization`.

use pyo3::prelude::*;

use crate::bindings::arrays::{Array, Operand};
use crate::bindings::call::run;
use crate::bindings::linalg::solvers::{Fields, check_rcond, fields};
use crate::bindings::results::{Object, ResultBuilder};
use crate::design::Strided;
use crate::rank::cutoff::{Cutoff, Threshold};
use crate::scalar::Complex64;
use crate::solve::geometry::factorization;

enum Held {
    Real(factorization::Factorization<f64>),
    Complex(factorization::Factorization<Complex64>),
}

/// Evaluates `$body` with `$inner` as the factorisation of either type.
macro_rules! with_held {
    ($this:expr, $inner:ident, $body:expr) => {
        match &$this.held {
            Held::Real($inner) => $body,
            Held::Complex($inner) => $body,
        }
    };
}

/// Right-hand sides must be real if the matrix is; the Python class splits complex ones.
#[pyclass(frozen, module = "orthofit._orthofit")]
pub struct Factorization {
    held: Held,
    single: bool,
}

impl Factorization {
    fn results<'py>(&self, py: Python<'py>) -> ResultBuilder<'py> {
        ResultBuilder { py, single: self.single }
    }

    fn entries(&self) -> usize {
        let (m, n) = self.shape();
        m.saturating_mul(n)
    }

    /// The right-hand side, whether it is a vector, and the precision of results from it.
    fn right<'a, 'py>(
        &self,
        y: &'a Array<'py>,
    ) -> PyResult<(Strided<'a>, bool, ResultBuilder<'py>)> {
        let right = Operand::columns(y)?.with_rows(self.shape().0)?;
        Ok((
            right.only()?,
            right.is_vector,
            ResultBuilder { py: y.py(), single: self.single && right.dtype().is_single() },
        ))
    }
}

#[pymethods]
impl Factorization {
    #[new]
    fn new(a: &Array<'_>, rcond: Option<f64>) -> PyResult<Self> {
        check_rcond(rcond)?;
        let (py, a) = (a.py(), Operand::matrices(a)?);
        let (matrix, single) = (a.only()?, a.dtype().is_single());
        let default = Threshold::for_rank(a.shape().0, a.shape().1, single);
        let threshold =
            rcond.map_or(default, |ratio| Threshold::explicit(Cutoff::Relative(ratio.max(0.0))));
        let held = run(py, a.entries(), || match a.dtype().is_complex() {
            false => factorization::Factorization::new(matrix, threshold).map(Held::Real),
            true => factorization::Factorization::new(matrix, threshold).map(Held::Complex),
        })?;
        Ok(Self { held, single })
    }

    fn shape(&self) -> (usize, usize) {
        with_held!(self, f, f.shape())
    }

    fn rank(&self) -> usize {
        with_held!(self, f, f.factors.rank)
    }

    fn singular_values<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let values = with_held!(self, f, &f.factors.singular_values);
        self.results(py).tabulate(&[values.len()], |i| values[i])
    }

    fn solve<'py>(&self, b: &Array<'py>) -> PyResult<Fields<'py>> {
        let (right, is_vector, results) = self.right(b)?;
        let single = results.single;
        with_held!(
            self,
            f,
            fields(results, run(b.py(), self.entries(), || f.solve(right, single))?, is_vector)
        )
    }

    fn project<'py>(&self, y: &Array<'py>) -> PyResult<Object<'py>> {
        let (right, is_vector, results) = self.right(y)?;
        with_held!(
            self,
            f,
            results.matrix(run(y.py(), self.entries(), || f.project(right))?, is_vector)
        )
    }

    fn residual<'py>(&self, y: &Array<'py>) -> PyResult<Object<'py>> {
        let (right, is_vector, results) = self.right(y)?;
        with_held!(
            self,
            f,
            results.matrix(run(y.py(), self.entries(), || f.residual(right))?, is_vector)
        )
    }

    fn leverage<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let leverage = with_held!(self, f, run(py, self.entries(), || f.leverage()))?;
        self.results(py).array(&[leverage.len()], leverage)
    }

    fn projection_matrix<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        with_held!(
            self,
            f,
            self.results(py).matrix(run(py, usize::MAX, || f.projection_matrix())?, false)
        )
    }

    fn range_basis<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        with_held!(
            self,
            f,
            self.results(py).matrix(run(py, self.entries(), || f.range_basis())?, false)
        )
    }

    fn null_space<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        with_held!(
            self,
            f,
            self.results(py).matrix(run(py, self.entries(), || f.factors.null_space())?, false)
        )
    }

    fn pinv<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let (m, n) = self.shape();
        with_held!(
            self,
            f,
            self.results(py)
                .array(&[n, m], run(py, self.entries(), || f.pinv_transposed())?.data.into())
        )
    }
}
