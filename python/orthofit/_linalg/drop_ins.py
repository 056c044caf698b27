"""Replacements for functions of ``numpy.linalg``."""

from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._input.arrays import Array, as_array
from orthofit._input.coordinates import check_coordinates
from orthofit._input.options import as_reals, per_member

_UNSET: Any = object()


def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None
) -> tuple[Array, Array, Any, Array]:
    """Return the shortest ``x`` that minimises ``norm(a @ x - b)``, as ``numpy.linalg.lstsq`` does.

    Parameters
    ----------
    a : (..., m, n) array_like
        A matrix, or a stack of them. It is read in place, in any layout.
    b : (..., m) or (..., m, k) array_like
        The right-hand sides. There is one for each matrix if ``b`` is 1-D or has one axis fewer
        than ``a``. The leading axes broadcast.
    rcond : float, optional
        Singular values up to ``rcond`` times the largest count as zero. The default is
        ``max(m, n) * eps``, but a column is not dropped merely for being beside a large one.

    Returns
    -------
    x : (..., n) or (..., n, k) ndarray
    residuals : (..., 1) or (..., k) ndarray
        The residual sums of squares. For a single matrix, this is empty unless ``rank == n < m``.
    rank : numpy.int32 or (...) ndarray
    s : (..., min(m, n)) ndarray
        The singular values of ``a``, in descending order.

    Raises
    ------
    numpy.linalg.LinAlgError
        If the shapes do not agree, or ``a`` holds NaN or inf.
    """
    # Plain arrays skip `as_array`, since on a tiny problem even that call takes noticeable time.
    if type(a) is not ndarray or type(b) is not ndarray:
        check_coordinates(a=a, b=b)
        x, residuals, rank, s = lstsq(as_array(a), as_array(b), rcond)
        if _has_unit(a) or _has_unit(b):
            a_unit, b_unit = _unit(a), _unit(b)
            return x * (b_unit / a_unit), residuals * b_unit**2, rank, s * a_unit
        return _with_class_of(b, x), _with_class_of(b, residuals), rank, s
    if rcond is not None:
        rcond = as_reals(rcond, "rcond").item()
    return _orthofit.lstsq(a, b, rcond)


def _has_unit(given: object) -> bool:
    """Whether ``given`` is an array of quantities, such as astropy's, to which NumPy defers."""
    return (
        isinstance(given, ndarray)
        and type(given).__array_function__ is not ndarray.__array_function__
    )


def _unit(given: Any) -> Any:
    """Return 1 in the unit of ``given``."""
    return np.ones_like(given, shape=()) if _has_unit(given) else 1


def _with_class_of(given: object, result: Array) -> Array:
    """Give ``result`` the class of an ndarray subclass such as ``numpy.matrix``, as NumPy does."""
    if isinstance(given, ndarray) and not isinstance(given, np.ma.MaskedArray):
        return given.__array_wrap__(result)
    return result


def pinv(
    a: ArrayLike,
    rcond: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rtol: ArrayLike | None = _UNSET,
) -> Array:
    """Return the pseudo-inverse of a matrix or a stack, as ``numpy.linalg.pinv`` does.

    Parameters
    ----------
    a : (..., m, n) array_like
    rcond, rtol : float or (...) array_like, optional
        Singular values up to this times the largest count as zero. The two are names for the same
        thing, so give only one. The default keeps the singular values that NumPy's default keeps,
        unless they are no more than rounding errors.
    hermitian : bool
        Read only the lower triangle, and take the matrix to be Hermitian.

    Returns
    -------
    (..., n, m) ndarray
    """
    if rtol is not _UNSET:
        if rcond is not None:
            raise ValueError("`rtol` and `rcond` can't be both set.")
        rcond = rtol
    matrix = as_array(a)
    if matrix.ndim >= 2 and 0 in matrix.shape[-2:]:
        result = np.empty_like(matrix.swapaxes(-1, -2))
    else:
        result = _orthofit.pinv(matrix, per_member(rcond, "rcond"), bool(hermitian))
    return result / _unit(a) if _has_unit(a) else _with_class_of(a, result)


def matrix_rank(
    A: ArrayLike,
    tol: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rtol: ArrayLike | None = None,
) -> Any:
    """Return the rank of a matrix or a stack, as ``numpy.linalg.matrix_rank`` does.

    Parameters
    ----------
    A : (..., m, n) array_like
    tol, rtol : float or array_like, optional
        Singular values up to ``tol``, or up to ``rtol`` times the largest, count as zero. Give only
        one of the two, which broadcasts with the stack. The default is that of `lstsq`. For float32
        it is ``max(m, n)`` machine epsilons, but at most ``max(1024, min(m, n))`` of them.
    hermitian : bool
        Read only the lower triangle, and take the matrix to be Hermitian.

    Returns
    -------
    numpy.int64 or (...) ndarray
    """
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    matrix = as_array(A)
    if matrix.ndim < 2:
        return int(not np.all(matrix == 0))
    if _has_unit(tol):
        # This converts the tolerance to the unit of A, as a sum takes the unit of its first term.
        tol = 0 * _unit(A) + tol
    cutoff = per_member(rtol, "rtol") if tol is None else per_member(tol, "tol")
    return _orthofit.matrix_rank(matrix, cutoff, tol is not None, bool(hermitian))
