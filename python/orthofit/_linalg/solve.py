"""`solve` and its result."""

from typing import Any, Literal, NamedTuple

from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._input.arrays import Array, as_array, as_named_penalty, as_penalty, as_reals, gather


class Solution(NamedTuple):
    """The result of `solve`. For a stack, every field has the stack's axes first.

    Attributes
    ----------
    x : (n,) or (n, k) ndarray
        The shortest minimiser.
    rss : float or (k,) ndarray
        The weighted residual sum of squares, without the penalty.
    rank : numpy.int32
        With ``l2``, that of the penalised problem.
    cond : float
        An estimate of the condition number, with columns scaled to unit length and over the
        singular values that count towards the rank.
    error : float or (k,) ndarray
        An estimate from above of the relative error of ``x``, in the column-scaled 2-norm.
    """

    x: Array
    rss: Any
    rank: Any
    cond: Any
    error: Any


def solve(
    A: ArrayLike,
    b: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    l2: ArrayLike = 0.0,
    rcond: float | None = None,
    method: Literal["auto", "qr", "svd"] = "auto",
    refine: bool = True,
) -> Solution:
    """Minimise ``sum(weights * abs(A @ x - b)**2) + sum(l2 * abs(x)**2)``, with the shortest ``x``.

    Each column is judged against its own noise, so its unit changes neither the rank nor the fit.
    A column as small as the others' rounding errors is kept if it looks like data.

    Parameters
    ----------
    A : (..., m, n) array_like
        Of any shape and rank, real or complex. It is read in place, in any layout.
    b : (..., m) or (..., m, k) array_like
        Vectors if it is 1-D or has one axis fewer than ``A``. Leading axes broadcast.
    weights : (..., m) array_like, optional
        Not negative. A row of weight 0 may hold anything, NaN included.
    l2 : float or (n,) array_like
        Not negative.
    rcond : float, optional
        The cut-off for singular values, relative to the largest, on columns of unit length. The
        default allows each column ``2**-42`` of its norm, or ``8 * eps32`` for float32.
    method : {"auto", "qr", "svd"}
        ``"qr"`` raises if the rank is not full.
    refine : bool
        Improve the answer in extended precision whenever its error may be above 1e-13.

    Raises
    ------
    numpy.linalg.LinAlgError
        If the shapes do not agree, or any input holds NaN or inf.

    Warns
    -----
    numpy.exceptions.RankWarning
        If a column that is not zero is dropped as rounding noise.
    """
    matrix, table = gather(A) if hasattr(A, "columns") else (as_array(A), None)
    sources = table and [chunks[0] for chunks in table.parts]
    if type(l2) is float and l2 == 0:
        penalty = None
    elif hasattr(A, "columns"):
        penalty = as_named_penalty(l2, (table and table.names) or list(map(str, A.columns)), "l2")
    else:
        penalty = as_penalty(l2, matrix.shape[-1] if matrix.ndim else 0, "l2")
    row_weights = None if weights is None else as_array(weights)
    if row_weights is not None and row_weights.ndim == 0:
        raise ValueError("weights must have one entry for each row")
    if rcond is not None:
        rcond = as_reals(rcond, "rcond").item()
    return Solution._make(
        _orthofit.solve(
            matrix, as_array(b), row_weights, penalty, rcond, str(method), bool(refine), sources
        )
    )
