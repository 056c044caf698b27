"""Replacements for the least-squares functions of ``scipy.linalg`` and ``scipy.optimize``.

SciPy itself is not needed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._input.arrays import Array, as_array
from orthofit._input.coordinates import check_coordinates
from orthofit._input.options import as_reals, per_member

__all__ = ["lstsq", "nnls", "null_space", "orth", "pinv"]


@contextmanager
def _value_errors() -> Iterator[None]:
    """Turn a `LinAlgError` into a plain `ValueError`, as SciPy raises for bad shapes and NaN."""
    try:
        yield
    except np.linalg.LinAlgError as error:
        raise ValueError(*error.args) from None


def _converted(given: ArrayLike) -> Array:
    """Apply SciPy's conversions, which accept more types than NumPy's."""
    with _value_errors():
        a = as_array(given)
    if a.dtype == object:
        raise ValueError("object arrays are unsupported")
    if a.dtype == np.float16:
        return a.astype(np.float32)
    if a.dtype.kind not in "biufc" or a.dtype.char in "gG":
        return a.astype(np.complex128 if a.dtype.kind == "c" else np.float64)
    return a


def lstsq(
    a: ArrayLike,
    b: ArrayLike,
    cond: float | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> tuple[Array, Any, Any, Array | None]:
    """Return the shortest ``x`` that minimises ``norm(a @ x - b)``, as ``scipy.linalg.lstsq`` does.

    Parameters
    ----------
    a : (..., m, n) array_like
    b : (m,) or (..., m, k) array_like
    cond : float, optional
        Singular values up to ``cond`` times the largest count as zero. The default keeps those that
        SciPy's default keeps, unless they are no more than rounding errors.
    overwrite_a, overwrite_b : bool
        These have no effect, since the arguments are never written to.
    check_finite : bool
        Whether to refuse NaN and inf in ``b``. They are always refused in ``a``.
    lapack_driver : {"gelsd", "gelsy", "gelss"}, optional
        All three use the same solver. As in SciPy, ``"gelsy"`` gives no residues and no ``s``.

    Returns
    -------
    x : (..., n) or (..., n, k) ndarray
    residues : float or (..., k) ndarray
        The residual sums of squares. This is empty unless ``rank == n < m``.
    rank : int or (...) ndarray
    s : (..., min(m, n)) ndarray or None
    """
    check_coordinates(a=a, b=b)
    a, b = _converted(a), _converted(b)
    if lapack_driver not in (None, "gelsd", "gelsy", "gelss"):
        raise ValueError(
            f'lapack_driver must be "gelsd", "gelsy" or "gelss", not {lapack_driver!r}'
        )
    if check_finite and not np.isfinite(b).all():
        raise ValueError("b must not contain infs or NaNs")
    if 1 < b.ndim == a.ndim - 1:
        # SciPy takes this b for one matrix, but the core would take it for a stack of vectors.
        b = b[np.newaxis]
    with _value_errors():
        ratio = None if cond is None else as_reals(cond, "cond").item()
        x, residues, rank, s = _orthofit.lstsq(a, b, ratio, True)
    m, n = a.shape[-2:]
    is_gelsy = lapack_driver == "gelsy" and a.size > 0
    if is_gelsy or m <= n or not np.any(rank == n):
        residues = np.empty((*rank.shape, 0), x.dtype if a.size else float)
    elif b.ndim == 1:
        residues = residues[..., 0][()]
    if not a.size and s.ndim == 1:
        s = np.empty(0)
    return x, residues, rank if rank.ndim else int(rank), None if is_gelsy else s


def pinv(
    a: ArrayLike,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    """Return the pseudo-inverse of a matrix or a stack, as ``scipy.linalg.pinv`` does.

    Parameters
    ----------
    a : (..., m, n) array_like
    atol, rtol : float, optional
        Singular values up to ``atol`` plus ``rtol`` times the largest count as zero. With neither,
        the rank is that of `orthofit.matrix_rank`. With ``atol`` alone, ``rtol`` is
        ``max(m, n) * eps``.
    return_rank : bool
        Return the rank too.
    check_finite : bool
        This has no effect, since ``a`` is always checked.

    Returns
    -------
    (..., n, m) ndarray, and the rank if it is asked for
    """
    a = _converted(a)
    if a.ndim < 2:
        raise ValueError(f"a must be a matrix or a stack of them, but it has shape {a.shape}")
    precision: Any = a.dtype if a.dtype.kind in "fc" else np.dtype(float)
    cutoff = None
    if atol is not None or rtol is not None:
        ratio = max(a.shape[-2:]) * np.finfo(precision).eps if rtol is None else rtol
        absolute = as_reals(atol or 0, "atol").item()
        relative = as_reals(ratio, "rtol").item()
        if not (absolute >= 0 and relative >= 0):
            raise ValueError("atol and rtol must not be negative or NaN")
        cutoff = absolute, relative
    with _value_errors():
        if a.ndim == 2:
            inverse, rank = _orthofit.pinv_and_rank(a, cutoff)
            return (inverse, np.int64(rank)) if return_rank else inverse
        inverses = np.empty(a.swapaxes(-1, -2).shape, precision)
        ranks = np.empty(a.shape[:-2], np.int64)
        for member in np.ndindex(ranks.shape):
            inverses[member], ranks[member] = _orthofit.pinv_and_rank(a[member], cutoff)
    return (inverses, ranks) if return_rank else inverses


def nnls(A: ArrayLike, b: ArrayLike, *, maxiter: int | None = None) -> tuple[Array, float]:
    """Minimise ``norm(A @ x - b)`` with ``x >= 0``, as ``scipy.optimize.nnls`` does.

    Parameters
    ----------
    A : (m, n) array_like
    b : (m,) or (m, 1) array_like
        For several right-hand sides, use ``orthofit.solve(A, B, bounds=(0, None))``.
    maxiter : int, optional
        This has no effect, since the solver always finishes.

    Returns
    -------
    x : (n,) ndarray
        If it is not unique, its positive entries belong to independent columns.
    rnorm : float
        The norm of the residual.
    """
    # A context manager would cost a small call as much as the solve does.
    try:
        if type(b) is not np.ndarray:
            check_coordinates(A=A, b=b)
        a, b = as_array(A), as_array(b)
        if a.ndim != 2 or b.shape not in (a.shape[:1], (len(a), 1)):
            raise ValueError(f"A must be (m, n) and b (m,), not {a.shape} and {b.shape}")
        if a.dtype.kind == "c" or b.dtype.kind == "c":
            raise ValueError("nnls is for real data, and this is complex")
        return _orthofit.nnls(a.astype(float, copy=False), b.astype(float, copy=False))
    except np.linalg.LinAlgError as error:
        raise ValueError(*error.args) from None


def null_space(
    A: ArrayLike,
    rcond: float | None = None,
    *,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Array:
    """Return an orthonormal basis of the null space, as ``scipy.linalg.null_space`` does.

    Parameters
    ----------
    A : (..., m, n) array_like
        A matrix, or a stack of matrices that all have the same rank.
    rcond : float, optional
        Singular values up to ``rcond`` times the largest count as zero. By default the rank is that
        of `orthofit.matrix_rank`.
    overwrite_a, check_finite, lapack_driver
        These have no effect. ``A`` is never written to, and is always checked.

    Returns
    -------
    (..., n, n - rank) ndarray
    """
    A = as_array(A)
    if A.size and not isinstance(lapack_driver, str):
        raise TypeError("lapack_driver must be a string")
    if A.size and lapack_driver not in ("gesdd", "gesvd"):
        raise ValueError(f'lapack_driver must be "gesdd" or "gesvd", not "{lapack_driver}"')
    with _value_errors():
        return _orthofit.null_space(_converted(A), per_member(rcond, "rcond"))


def orth(A: ArrayLike, rcond: float | None = None) -> Array:
    """Return an orthonormal basis of the range, as ``scipy.linalg.orth`` does.

    Parameters
    ----------
    A : (..., m, n) array_like
        A matrix, or a stack of matrices that all have the same rank.
    rcond : float, optional
        Singular values up to ``rcond`` times the largest count as zero. By default the rank is that
        of `orthofit.matrix_rank`.

    Returns
    -------
    (..., m, rank) ndarray
        The left singular vectors, in descending order of their singular values.
    """
    with _value_errors():
        return _orthofit.orth(_converted(A), per_member(rcond, "rcond"))
