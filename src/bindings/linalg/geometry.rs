//! The bindings of `project`, and of `pinv`, `matrix_rank`, `null_space` and `orth`, which follow
//! NumPy and SciPy.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::bindings::arrays::{Array, Operand, broadcast};
use crate::bindings::call::{LinAlgError, position, run, stack_error, with_scalar};
use crate::bindings::results::{Number, Object, ResultBuilder, scalar, tabulated};
use crate::design::{Rows, Stack, Strided};
use crate::error::Result;
use crate::matrix::{Columns, Matrix, ViewMut, check_room, zeroed};
use crate::rank::cutoff::{Cutoff, Threshold};
use crate::scalar::Scalar;
use crate::solve::geometry::factorization::{self, RankRevealingFactors};
use crate::solve::geometry::range;
use crate::solve::stack::for_each_member;

/// A stack of matrices, each with its threshold for the rank.
struct MatrixStack<'a> {
    shape: Vec<usize>,
    matrices: Stack<'a>,
    tolerances: Option<Stack<'a>>,
    /// The function that makes a cut-off of a member's tolerance.
    cutoff: fn(f64) -> Cutoff,
    /// The threshold of every member if there are no `tolerances`.
    default: Threshold,
    /// Whether only the lower triangle of each matrix is read.
    hermitian: bool,
}

impl<'a> MatrixStack<'a> {
    /// Broadcasts the matrices `a` with their `tolerances`. Those have a last axis of length 1, and
    /// the axes before it broadcast with the stack.
    fn new(
        a: &Operand<'a>,
        tolerances: Option<&'a Array<'_>>,
        default: Threshold,
        hermitian: bool,
    ) -> PyResult<Self> {
        if hermitian && a.shape().0 != a.shape().1 {
            return Err(LinAlgError::new_err(format!(
                "hermitian=True needs a square matrix, not one of shape {:?}",
                a.shape()
            )));
        }
        let tolerances = tolerances.map(|tolerances| Operand::new(tolerances, 1)).transpose()?;
        let shape = broadcast([a].into_iter().chain(&tolerances))?;
        let matrices = a.stack(&shape);
        let tolerances = tolerances.map(|tolerances| tolerances.stack(&shape));
        Ok(Self { shape, matrices, tolerances, cutoff: Cutoff::Relative, default, hermitian })
    }

    /// Calls `work` with every matrix, its threshold, and its `size` entries of `out`.
    fn visit<T: Scalar, U: Send>(
        &self,
        py: Python<'_>,
        (out, size): (&mut [U], usize),
        work: impl Fn(Strided<'_>, Threshold, &mut [U]) -> Result<()> + Sync,
    ) -> PyResult<()> {
        let (m, n) = self.matrices.shape();
        let visit = |index: usize, out: &mut [U]| {
            let threshold = match &self.tolerances {
                Some(tolerances) => Threshold::explicit((self.cutoff)(
                    Rows::<f64>::to_matrix(&tolerances.member(index))?[0],
                )),
                None => self.default,
            };
            let a = self.matrices.member(index);
            if self.hermitian {
                work(range::from_lower_triangle::<T>(a)?.all().into(), threshold, out)
            } else {
                work(a, threshold, out)
            }
        };
        let entries = self.matrices.count().saturating_mul(m.max(1)).saturating_mul(n.max(1));
        run(py, entries, || for_each_member::<T, U>(&self.matrices, out, size, visit))
            .map_err(|error| stack_error(error, &self.shape))
    }
}

#[pyfunction]
pub fn matrix_rank<'py>(
    a: &Array<'py>,
    tolerances: Option<&Array<'py>>,
    absolute: bool,
    hermitian: bool,
) -> PyResult<Object<'py>> {
    let py = a.py();
    let a = Operand::matrices(a)?;
    let default = Threshold::for_rank(a.shape().0, a.shape().1, a.dtype().is_single());
    let mut members = MatrixStack::new(&a, tolerances, default, hermitian)?;
    if absolute {
        members.cutoff = Cutoff::Absolute;
    }
    let mut ranks = zeroed::<i64>(members.matrices.count(), 1)?;
    with_scalar!(T = a.dtype().is_complex(), {
        members.visit::<T, _>(py, (&mut ranks, 1), |a, threshold, out| {
            range::matrix_rank::<T>(a, threshold).map(|rank| out[0] = rank as i64)
        })?
    });
    if members.shape.is_empty() {
        scalar(py, ranks[0])
    } else {
        tabulated(py, &members.shape, |i| ranks[i])
    }
}

#[pyfunction]
pub fn pinv<'py>(
    a: &Array<'py>,
    tolerances: Option<&Array<'py>>,
    hermitian: bool,
) -> PyResult<Object<'py>> {
    let py = a.py();
    let a = Operand::matrices(a)?;
    let (m, n) = a.shape();
    let single = a.dtype().is_single();
    let members = MatrixStack::new(&a, tolerances, Threshold::for_pinv(m, n, single), hermitian)?;
    if members.shape != a.leading {
        return Err(PyValueError::new_err(format!(
            "the cut-offs do not broadcast to the stack's shape, {:?}",
            a.leading
        )));
    }
    with_scalar!(T = a.dtype().is_complex(), {
        let mut result = zeroed::<T>(members.matrices.count().saturating_mul(n), m)?;
        members.visit::<T, _>(py, (&mut result, m * n), |a, threshold, out| {
            range::pinv_transposed(a, threshold, ViewMut::from_slice(out, m, n)).map(drop)
        })?;
        ResultBuilder { py, single }.array(&[&a.leading[..], &[n, m]].concat(), result)
    })
}

/// Returns SciPy's `pinv` of one matrix, and its rank. `cutoff` is an absolute level and a ratio to
/// the largest singular value, whose cut-offs add up.
#[pyfunction]
pub fn pinv_and_rank<'py>(
    a: &Array<'py>,
    cutoff: Option<(f64, f64)>,
) -> PyResult<(Object<'py>, usize)> {
    let py = a.py();
    let a = Operand::matrices(a)?;
    let matrix = a.only()?;
    let (m, n) = a.shape();
    let single = a.dtype().is_single();
    let threshold = cutoff.map_or(Threshold::for_rank(m, n, single), |(level, ratio)| {
        Threshold::explicit(if level == 0.0 {
            Cutoff::Relative(ratio)
        } else {
            Cutoff::Sum(level, ratio)
        })
    });
    with_scalar!(T = a.dtype().is_complex(), {
        let mut result = zeroed::<T>(n, m)?;
        let work =
            || range::pinv_transposed(matrix, threshold, ViewMut::from_slice(&mut result, m, n));
        let rank = run(py, a.entries(), work)?;
        Ok((ResultBuilder { py, single }.array(&[n, m], result)?, rank))
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Subspace {
    Range,
    Null,
}

/// Returns an orthonormal basis of a subspace of each member. All the members must have the same
/// rank.
fn subspace<'py, T: Number>(
    results: ResultBuilder<'py>,
    members: &MatrixStack<'_>,
    which: Subspace,
) -> PyResult<Object<'py>> {
    let mut bases = Vec::new();
    check_room::<T>(members.matrices.count(), size_of::<Matrix<T>>())?;
    bases.resize(members.matrices.count(), Matrix::<T>::zeros(0, 0));
    members.visit::<T, _>(results.py, (&mut bases, 1), |a, threshold, out| {
        out[0] = match which {
            Subspace::Range => factorization::orth(a, threshold)?,
            Subspace::Null => RankRevealingFactors::new(a, threshold)?.null_space()?,
        };
        Ok(())
    })?;
    let Some((rows, columns)) = bases.first().map(Matrix::shape) else {
        return Err(PyValueError::new_err(
            "an empty stack has no rank, so the result has no shape",
        ));
    };
    if let Some(differing) = bases.iter().position(|basis| basis.ncols() != columns) {
        let member = position(differing, &members.shape);
        return Err(PyValueError::new_err(format!(
            "member {member} of the stack differs in rank from the first, so their bases do not stack"
        )));
    }
    if members.shape.is_empty() {
        return results.matrix(bases.remove(0), false);
    }
    let shape = [&members.shape[..], &[rows, columns]].concat();
    results.tabulate(&shape, |i| bases[i / (rows * columns)][(i / columns % rows, i % columns)])
}

fn basis_of<'py>(
    a: &Array<'py>,
    tolerances: Option<&Array<'py>>,
    which: Subspace,
) -> PyResult<Object<'py>> {
    let py = a.py();
    let a = Operand::matrices(a)?;
    let single = a.dtype().is_single();
    let members = MatrixStack::new(
        &a,
        tolerances,
        Threshold::for_rank(a.shape().0, a.shape().1, single),
        false,
    )?;
    with_scalar!(
        T = a.dtype().is_complex(),
        subspace::<T>(ResultBuilder { py, single }, &members, which)
    )
}

#[pyfunction]
pub fn null_space<'py>(a: &Array<'py>, tolerances: Option<&Array<'py>>) -> PyResult<Object<'py>> {
    basis_of(a, tolerances, Subspace::Null)
}

#[pyfunction]
pub fn orth<'py>(a: &Array<'py>, tolerances: Option<&Array<'py>>) -> PyResult<Object<'py>> {
    basis_of(a, tolerances, Subspace::Range)
}

#[pyfunction]
pub fn project<'py>(a: &Array<'py>, y: &Array<'py>) -> PyResult<Object<'py>> {
    let py = a.py();
    let a = Operand::matrices(a)?;
    let matrix = a.only()?;
    let y = Operand::right_of(&a, y)?;
    let right = y.only()?;
    let threshold = Threshold::for_rank(a.shape().0, a.shape().1, a.dtype().is_single());
    let results = ResultBuilder { py, single: a.dtype().is_single() && y.dtype().is_single() };
    with_scalar!(T = a.dtype().is_complex() || y.dtype().is_complex(), {
        let projection = run(py, a.entries().max(y.entries()), || {
            range::project::<T>(matrix, right, threshold)
        })?;
        results.matrix(projection, y.is_vector)
    })
}
