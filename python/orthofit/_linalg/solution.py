"""The result of `solve`."""

from typing import Any, NamedTuple

from orthofit._input.arrays import Array


class _Fields(NamedTuple):
    x: Array
    rss: Any
    rank: Any
    cond: Any
    error: Any


class Solution(_Fields):
    """The result of `solve`. For a stack, every field has the stack's axes first.

    It unpacks as ``x, rss, rank, cond, error``.

    Attributes
    ----------
    x : (n,) or (n, k) ndarray
        The shortest minimiser.
    rss : float or (k,) ndarray
        The weighted residual sum of squares, without the penalty.
    rank : numpy.int32 or None
        The rank of the matrix with its penalty, whatever the constraints. It may be None if a
        sparse route has found only that the rank is not full.
    cond : float
        An estimate of the condition number, with columns scaled to unit length and over the
        singular values that count towards the rank.
    error : float or (k,) ndarray
        An estimate from above of the relative error of ``x``, in the column-scaled 2-norm.
    l2 : float or ndarray
        The weight of the penalty: as given, or as chosen for each right-hand side.
    """

    __module__ = "orthofit"

    l2: Any = 0.0
