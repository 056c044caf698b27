"""Arrays with several axes after the rows, such as images over time, seen as plain columns."""

import math

import numpy as np

from orthofit._input.arrays import Array

_SMALLEST_BLOCK = 4096
"""Below this many entries to a block, copying a cube costs less than visiting its blocks."""


def blocks_of_columns(cube: Array) -> list[Array]:
    """Return matrices that, side by side, are ``cube.reshape(len(cube), -1)``.

    They are views, unless they would be tiny. There is only one if the layout in memory allows.
    """
    rows, *axes = cube.shape
    if not cube.size:
        return [cube.reshape(rows, math.prod(axes))]
    cube = cube.reshape(rows, *(length for length in axes if length > 1), 1)
    # The axes from `first` on merge into one, since their entries are evenly spaced.
    first = max(cube.ndim - 2, 1)
    while first > 1 and cube.strides[first - 1] == cube.strides[first] * cube.shape[first]:
        first -= 1
    if rows * math.prod(cube.shape[first:]) < _SMALLEST_BLOCK:
        return [cube.reshape(rows, -1)]
    return [
        cube[(slice(None), *place)].reshape(rows, -1) for place in np.ndindex(cube.shape[1:first])
    ]
