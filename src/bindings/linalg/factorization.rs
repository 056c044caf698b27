//! The binding of `Factorization`, a matrix that is factored once for many solves and projections.

use pyo3::prelude::*;

use crate::bindings::arrays::{Array, Operand};
use crate::bindings::call::run;
use crate::bindings::linalg::solvers::{SolutionFields, check_rcond, solution_fields};
use crate::bindings::results::{Object, ResultBuilder};
use crate::design::Strided;
use crate::rank::cutoff::{Cutoff, Threshold};
use crate::scalar::Complex64;
use crate::solve::geometry::factorization;

/// The factorisation of a real or of a complex matrix.
enum AnyFactorization {
    Real(factorization::Factorization<f64>),
    Complex(factorization::Factorization<Complex64>),
}

/// Evaluates `$body` with `$inner` as the factorisation of either type.
macro_rules! with_factorization {
    ($this:expr, $inner:ident, $body:expr) => {
        match &$this.inner {
            AnyFactorization::Real($inner) => $body,
            AnyFactorization::Complex($inner) => $body,
        }
    };
}

/// A factored matrix. Right-hand sides must be real if the matrix is; the Python class splits
/// complex ones.
#[pyclass(frozen, module = "orthofit._orthofit")]
pub struct Factorization {
    inner: AnyFactorization,
    /// Whether the matrix was given in single precision.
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

    /// Reads a right-hand side. Returns it, whether it is a vector, and the builder for results in
    /// the precision that it calls for.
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
        let py = a.py();
        let a = Operand::matrices(a)?;
        let matrix = a.only()?;
        let single = a.dtype().is_single();
        let default = Threshold::for_rank(a.shape().0, a.shape().1, single);
        let threshold =
            rcond.map_or(default, |ratio| Threshold::explicit(Cutoff::Relative(ratio.max(0.0))));
        let inner = run(py, a.entries(), || {
            if a.dtype().is_complex() {
                factorization::Factorization::new(matrix, threshold).map(AnyFactorization::Complex)
            } else {
                factorization::Factorization::new(matrix, threshold).map(AnyFactorization::Real)
            }
        })?;
        Ok(Self { inner, single })
    }

    fn shape(&self) -> (usize, usize) {
        with_factorization!(self, f, f.shape())
    }

    fn rank(&self) -> usize {
        with_factorization!(self, f, f.factors.rank)
    }

    fn singular_values<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let values = with_factorization!(self, f, &f.factors.singular_values);
        self.results(py).tabulate(&[values.len()], |i| values[i])
    }

    fn solve<'py>(&self, b: &Array<'py>) -> PyResult<SolutionFields<'py>> {
        let (right, is_vector, results) = self.right(b)?;
        let single = results.single;
        with_factorization!(
            self,
            f,
            solution_fields(
                results,
                run(b.py(), self.entries(), || f.solve(right, single))?,
                is_vector
            )
        )
    }

    fn project<'py>(&self, y: &Array<'py>) -> PyResult<Object<'py>> {
        let (right, is_vector, results) = self.right(y)?;
        with_factorization!(
            self,
            f,
            results.matrix(run(y.py(), self.entries(), || f.project(right))?, is_vector)
        )
    }

    fn residual<'py>(&self, y: &Array<'py>) -> PyResult<Object<'py>> {
        let (right, is_vector, results) = self.right(y)?;
        with_factorization!(
            self,
            f,
            results.matrix(run(y.py(), self.entries(), || f.residual(right))?, is_vector)
        )
    }

    fn leverage<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let leverage = with_factorization!(self, f, run(py, self.entries(), || f.leverage()))?;
        self.results(py).array(&[leverage.len()], leverage)
    }

    fn projection_matrix<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        with_factorization!(
            self,
            f,
            self.results(py).matrix(run(py, usize::MAX, || f.projection_matrix())?, false)
        )
    }

    fn range_basis<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        with_factorization!(
            self,
            f,
            self.results(py).matrix(run(py, self.entries(), || f.range_basis())?, false)
        )
    }

    fn null_space<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        with_factorization!(
            self,
            f,
            self.results(py).matrix(run(py, self.entries(), || f.factors.null_space())?, false)
        )
    }

    fn pinv<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let (m, n) = self.shape();
        with_factorization!(
            self,
            f,
            self.results(py)
                .array(&[n, m], run(py, self.entries(), || f.pinv_transposed())?.data.into())
        )
    }
}
