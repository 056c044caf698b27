"""`factor` and `project`: the geometry of least squares."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._input.arrays import Array, as_array
from orthofit._input.coordinates import check_coordinates
from orthofit._input.options import as_reals
from orthofit._linalg.solution import Solution


class Factorization:
    """A matrix ``A`` of shape ``(m, n)``, factored once for many uses. Make one with `factor`.

    It keeps its own copy of ``A``, so a later change to ``A`` does not affect it. Threads may share
    it. Below, ``P`` is the orthogonal projection on the range of ``A``. The arguments ``b`` and
    ``y`` have the shape ``(m,)``, or ``(m, k)`` for ``k`` vectors at once.
    """

    def __init__(self, A: ArrayLike, *, rcond: float | None = None) -> None:
        A = as_array(A)
        ratio = None if rcond is None else as_reals(rcond, "rcond").item()
        self._core = _orthofit.Factorization(A, ratio)
        self._is_real = A.dtype.kind != "c"

    def __repr__(self) -> str:
        return f"Factorization(shape={self._core.shape()}, rank={self.rank})"

    @property
    def rank(self) -> int:
        """The rank, as `matrix_rank` judges it."""
        return self._core.rank()

    @property
    def singular_values(self) -> Array:
        """All ``min(m, n)`` singular values, in descending order."""
        return self._core.singular_values()

    def solve(self, b: ArrayLike) -> Solution:
        """Return the ``x`` of least norm that minimises ``norm(A @ x - b)``, as a `Solution`.

        It uses this factorisation's `rank`, and the iterative refinement of `orthofit.solve`.
        """
        b = as_array(b)
        if not (self._is_real and b.dtype.kind == "c"):
            return Solution._make(self._core.solve(b))
        real, imaginary = self.solve(b.real), self.solve(b.imag)
        return real._replace(
            x=real.x + 1j * imaginary.x,
            rss=real.rss + imaginary.rss,
            error=np.maximum(real.error, imaginary.error),
        )

    def project(self, y: ArrayLike) -> Array:
        """Return ``P @ y``, without forming ``P``."""
        return self._apply(self._core.project, y)

    def residual(self, y: ArrayLike) -> Array:
        """Return ``y - P @ y``, without forming ``P``."""
        return self._apply(self._core.residual, y)

    def leverage(self) -> Array:
        """Return the diagonal of ``P``, which sums to the rank."""
        return self._core.leverage()

    def projection_matrix(self) -> Array:
        """Return ``P`` itself, of shape ``(m, m)``."""
        return self._core.projection_matrix()

    def range_basis(self) -> Array:
        """Return an orthonormal basis of the range, of shape ``(m, rank)``."""
        return self._core.range_basis()

    def null_space(self) -> Array:
        """Return an orthonormal basis of the null space, of shape ``(n, n - rank)``."""
        return self._core.null_space()

    def pinv(self) -> Array:
        """Return the pseudo-inverse, of shape ``(n, m)``, for this factorisation's `rank`."""
        return self._core.pinv()

    def _apply(self, operator: Callable[[Array], Any], y: ArrayLike) -> Array:
        """Return ``operator(y)``. A real matrix takes the two parts of a complex ``y`` in turn."""
        y = as_array(y)
        if self._is_real and y.dtype.kind == "c":
            return np.asarray(operator(y.real) + 1j * operator(y.imag))
        return np.asarray(operator(y))


def factor(A: ArrayLike, *, rcond: float | None = None) -> Factorization:
    """Factor an ``(m, n)`` matrix of any rank, real or complex, for many solves and projections.

    Singular values up to ``rcond`` times the largest count as zero. By default the rank is that of
    `matrix_rank`.
    """
    return Factorization(A, rcond=rcond)


def project(A: ArrayLike, y: ArrayLike) -> Array:
    """Return the orthogonal projection of ``y`` on the range of the ``(m, n)`` matrix ``A``.

    ``y`` has the shape ``(m,)`` or ``(m, k)``. The result is that of ``factor(A).project(y)``, but
    ``A`` is read in place and never copied.
    """
    check_coordinates(A=A, y=y)
    return _orthofit.project(as_array(A), as_array(y))
