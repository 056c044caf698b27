"""The rows of a fit that made no summary of them, kept for `partial_fit` and ``singular_``."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import issparse

from orthofit._input.arrays import Array
from orthofit.sklearn._rows import TrainingSet

LARGEST_COPY = 16 << 20
"""The most bytes of tall, dense rows that an estimator copies."""


def may_copy(rows: TrainingSet) -> bool:
    """Whether a copy of ``rows`` is small, or is no larger than their summary would be."""
    if issparse(rows.x) or rows.count <= rows.width + rows.intercept:
        return True
    chunks = [chunk for chunks in rows.x.parts for chunk in chunks]
    return sum(chunk.nbytes for chunk in chunks) + int(rows.y.nbytes) <= LARGEST_COPY


class KeptRows:
    """A copy of some rows or, if that would be large, the user's own arrays.

    The user may go on to change those arrays. A fit always gives the same bits, so repeating it
    shows whether that has happened, at no cost to the fit itself.
    """

    def __init__(self, rows: TrainingSet, coef: Array, refit: Callable[[], Array]) -> None:
        self._rows = rows.copy() if may_copy(rows) else rows
        self._check = None if may_copy(rows) else (coef, refit)

    def unchanged(self) -> TrainingSet | None:
        """Return the rows, unless they have changed since the fit."""
        if self._check is None:
            return self._rows
        coef, refit = self._check
        try:
            return self._rows if np.array_equal(refit(), coef, equal_nan=True) else None
        except ValueError:
            # The arrays now hold something that cannot be fitted, such as NaN.
            return None
