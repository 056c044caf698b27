"""The rows of a fit that made no summary of them, kept for a later `partial_fit`."""

import weakref
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.sparse import issparse

from orthofit._input.arrays import Array
from orthofit.sklearn._rows import TrainingSet

LARGEST_COPY = 4 << 20
"""The most bytes of a tall ``X``, and of its ``y`` and its weights, that an estimator copies."""

Recall = Callable[[], Array]
"""Returns an array, or raises `ReferenceError` if it no longer exists."""


def _bytes_of_x(rows: TrainingSet) -> int:
    return sum(int(chunk.nbytes) for chunks in rows.x.parts for chunk in chunks)


def may_copy(rows: TrainingSet) -> bool:
    """Whether a copy of ``rows`` is small, or is no larger than their summary would be."""
    if issparse(rows.x) or rows.count <= rows.width + rows.intercept:
        return True
    return max(_bytes_of_x(rows), int(rows.y.nbytes)) <= LARGEST_COPY


def _copied(array: Array) -> Recall:
    copy = array.copy("K")
    return lambda: copy


def _borrowed(array: Array) -> Recall:
    """Refer to ``array`` without keeping it alive.

    A view such as ``X[:n]`` is gone when the call ends, so this refers to the array behind it.
    """
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if not owner.flags.forc:
        owner = array
    reference = weakref.ref(owner)
    is_whole = owner is array
    shape, dtype, strides = array.shape, array.dtype, array.strides
    offset = array.ctypes.data - owner.ctypes.data

    def recall() -> Array:
        memory = reference()
        if memory is None:
            raise ReferenceError
        if is_whole:
            return memory
        return np.ndarray(shape, dtype, memory.ravel("K").view(np.uint8).data, offset, strides)

    return recall


def _copied_if_small(array: Array) -> Recall:
    return _copied(array) if array.nbytes <= LARGEST_COPY else _borrowed(array)


class BorrowedRows:
    """Large dense rows, which last only as long as the user keeps their arrays.

    The user may also change those arrays. A fit always gives the same bits, so repeating it shows
    whether that has happened, at no cost to the first fit.
    """

    def __init__(self, rows: TrainingSet, gives_same_fit: Callable[[TrainingSet], bool]) -> None:
        keep = _copied if _bytes_of_x(rows) <= LARGEST_COPY else _borrowed
        self._x = [[keep(chunk) for chunk in chunks] for chunks in rows.x.parts]
        self._y = _copied_if_small(rows.y)
        self._weights = None if rows.weights is None else _copied_if_small(rows.weights)
        self._outline = replace(rows, x=rows.x._replace(parts=[]), y=np.empty(0), weights=None)
        self._gives_same_fit = gives_same_fit

    def recall(self) -> TrainingSet | None:
        """Return the rows, unless they have been freed or changed since the fit."""
        try:
            parts = [[chunk() for chunk in chunks] for chunks in self._x]
            weights = None if self._weights is None else self._weights()
            x = self._outline.x._replace(parts=parts)
            rows = replace(self._outline, x=x, y=self._y(), weights=weights)
            return rows if self._gives_same_fit(rows) else None
        except (ReferenceError, ValueError):
            # The arrays are gone, or now hold something that cannot be fitted, such as NaN.
            return None
