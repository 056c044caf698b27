"""The replacement for ``numpy.polyfit``."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._errors import warn_of_rank
from orthofit._input.arrays import Array, as_array, is_sparse
from orthofit._input.coordinates import check_coordinates
from orthofit._input.options import as_reals
from orthofit._terms.inputs import MAX_COLUMNS


def _checked(x: ArrayLike, y: ArrayLike, w: ArrayLike | None) -> tuple[Array, Array, Array | None]:
    """Return ``x``, ``y`` and ``w`` as arrays, and raise NumPy's errors for wrong shapes."""
    check_coordinates(x=x, y=y, w=w)
    x = as_array(x)
    y = as_array(y)
    w = None if w is None else as_array(w)
    if x.ndim != 1:
        raise TypeError("expected 1D vector for x")
    if x.size == 0:
        raise TypeError("expected non-empty vector for x")
    if y.ndim not in (1, 2):
        raise TypeError("expected 1D or 2D array for y")
    if len(x) != len(y):
        raise TypeError("expected x and y to have same length")
    if w is not None:
        if w.ndim != 1:
            raise TypeError("expected a 1-d array for weights")
        if len(w) != len(y):
            raise TypeError("expected w and y to have the same length")
        if w.dtype.kind == "c" and x.dtype.kind != "c":
            raise TypeError("complex weights need a complex x")
        if w.dtype == np.float16:
            w = w.astype(np.float32)
    if x.dtype == np.float16:
        x = x.astype(np.float32)
    return x, y, w


def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | Literal["unscaled"] = False,
) -> Any:
    """Fit a polynomial by least squares, as ``numpy.polyfit`` does.

    Parameters
    ----------
    x : (m,) array_like
        The points.
    y : (m,) or (m, k) array_like
        The values at those points. Each column is fitted separately.
    deg : int
        The degree of the polynomial.
    rcond : float, optional
        Singular values up to ``rcond`` times the largest count as zero, once the powers of ``x``
        are scaled to unit length. The default is ``len(x)`` times the machine epsilon of float64.
    full : bool
        Return ``(coef, residuals, rank, singular_values, rcond)``.
    w : (m,) array_like, optional
        Each residual is multiplied by this before it is squared, so it should be ``1 / sigma``.
    cov : bool or "unscaled"
        Return ``(coef, covariance)``, unless ``full`` is set. With True, the variance of the errors
        is estimated from the residuals. With "unscaled", ``w`` is taken to give it.

    Returns
    -------
    coef : (deg + 1,) or (deg + 1, k) ndarray
        The coefficients, with that of the highest power first.

    Warns
    -----
    numpy.exceptions.RankWarning
        If the rank is not full, unless ``full`` is set.
    """
    if any(map(is_sparse, (x, y, w))):
        raise TypeError("sparse matrices are unsupported; convert with toarray()")
    order = int(deg + 0) + 1
    if deg < 0:
        raise ValueError("expected deg >= 0")
    if order > MAX_COLUMNS:
        raise ValueError(
            f"degree {order - 1} has {order:,} columns, and the limit is {MAX_COLUMNS:,}"
        )
    real_type = np.result_type(as_array(x).real.dtype, 0.0) if rcond is None else None
    x, y, w = _checked(x, y, w)
    if real_type is not None:
        if x.dtype == object:
            raise ValueError("x must hold numbers, not objects")
        ratio = len(x) * float(np.finfo(np.float64).eps)
        rcond = np.promote_types(real_type, np.float32).type(ratio)
    else:
        ratio = as_reals(rcond or 0.0, "rcond").item()

    if order == 1 and x.dtype.kind in "fc":
        # A constant does not depend on x, so NumPy lets it hold NaN.
        x = np.broadcast_to(x.dtype.type(0), x.shape)
    wants_cov = bool(cov) and not full
    # The core computes no covariance if this is None.
    scaled = (cov != "unscaled") if wants_cov else None
    coef, rss, rank, singular_values, side_by_side = _orthofit.polyfit(
        x, y, w, order - 1, ratio, scaled
    )
    coef = np.ascontiguousarray(coef[::-1, 0] if y.ndim == 1 else coef[::-1])
    if full:
        residuals = rss if rank == order < len(x) else rss[:0]
        return coef, residuals, np.int32(rank), singular_values, rcond
    deficiency = f"the design has rank {rank} for {order} coefficients"
    if not wants_cov:
        if rank < order:
            warn_of_rank(f"Polyfit may be poorly conditioned: {deficiency}")
        return coef
    if cov != "unscaled" and len(x) <= order:
        raise ValueError(
            "the number of data points must exceed order to scale the covariance matrix"
        )
    if side_by_side is None:
        raise np.linalg.LinAlgError(f"there is no covariance: {deficiency}; lower the degree")
    if x.dtype.kind != "c":
        side_by_side = side_by_side.real
    # The core gives the targets' covariances side by side, with the powers ascending. NumPy has
    # the targets on the last axis, and the powers descending.
    covariance = side_by_side.reshape(order, -1, order).transpose(0, 2, 1)[::-1, ::-1].copy()
    return coef, covariance[:, :, 0] if y.ndim == 1 else covariance
