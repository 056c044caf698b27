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
        The solution. If several fit equally well, it is the one of least norm.
    rss : float or (k,) ndarray
        The weighted residual sum of squares, without the penalty.
    rank : numpy.int32 or None
        The numerical rank of the matrix together with any penalty. Constraints do not change it.
        For a sparse matrix it may be None, which means only that the rank is not full.
    cond : float
        An estimate of the condition number, after the columns are scaled to unit length. It leaves
        out the singular values that count as zero.
    error : float or (k,) ndarray
        An estimated upper bound on the relative error of ``x``. The error is measured in the
        2-norm, after the columns are scaled to unit length.
    l2 : float or ndarray
        The argument ``l2``, or the value that ``l2="gcv"`` chose for each right-hand side. This is
        not one of the five fields that unpack.
    """

    __module__ = "orthofit"

    l2: Any = 0.0
