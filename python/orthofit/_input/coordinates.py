"""Compares the labels that pandas and xarray put on axes, since entries are paired by position."""

import itertools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def is_data_array(value: Any) -> bool:
    """Whether ``value`` is a DataArray of xarray's."""
    kind = type(value)
    return hasattr(kind, "xindexes") and hasattr(kind, "ndim")


def have_same_labels(a: Any, b: Any) -> bool:
    """Whether two pandas indexes hold the same values.

    Their ``equals`` is too strict: it tells ``Int64`` from ``int64``, and one time zone from
    another.
    """
    if a.equals(b):
        return True
    if a.nlevels != b.nlevels:
        return False
    for level in range(a.nlevels):
        first, second = a.get_level_values(level), b.get_level_values(level)
        is_missing = first.isna()
        if not np.array_equal(is_missing, second.isna()):
            return False
        try:
            if list(first[~is_missing]) != list(second[~is_missing]):
                return False
        except TypeError:
            # Dates of two calendars cannot even be compared.
            return False
    return True


def _coordinate_of(array: Any, dim: Any) -> Any:
    """Return the coordinate of a DataArray's dimension as a pandas index, if it has one."""
    if dim not in array.coords:
        return None
    return array.indexes[dim] if dim in array.xindexes else array[dim].variable.to_index()


def check_coordinates(**given: Any) -> None:
    """Refuse two DataArrays that have different coordinates along a dimension of the same name."""
    if "xarray" not in sys.modules:
        return
    arrays = [(role, value) for role, value in given.items() if is_data_array(value)]
    for (first_role, first), (role, second) in itertools.combinations(arrays, 2):
        for dim in first.dims:
            if dim not in second.dims or first.sizes[dim] != second.sizes[dim]:
                continue
            ours, theirs = _coordinate_of(first, dim), _coordinate_of(second, dim)
            if ours is not None and theirs is not None and not have_same_labels(ours, theirs):
                raise ValueError(
                    f"the coordinates of {first_role} and {role} disagree along {dim!r}, so their "
                    "entries may not match; align them, or pass arrays to pair them by position"
                )


def check_data_arrays(arrays: Mapping[str, Any], indexes: Sequence[tuple[str, Any]]) -> None:
    """Refuse DataArrays, by their roles, whose first axes may not hold the same rows.

    ``indexes`` are those of pandas objects that have the same rows, each with its role. One that
    only counts its rows says nothing of a coordinate.
    """
    for (first_role, first), (role, second) in itertools.permutations(arrays.items(), 2):
        is_transposed = first.dims != second.dims and set(first.dims) == set(second.dims)
        if is_transposed or (first.dims and first.dims[0] in second.dims[1:]):
            raise ValueError(
                f"{first_role} has the dimensions {first.dims} and {role} has {second.dims}; "
                "transpose them to one order, with the rows first"
            )
    check_coordinates(**arrays)
    labelled = [(role, index) for role, index in indexes if type(index).__name__ != "RangeIndex"]
    for role, array in arrays.items():
        if array.dims and (coordinate := _coordinate_of(array, array.dims[0])) is not None:
            labelled.append((role, coordinate))
    for (first_role, first), (role, second) in itertools.pairwise(labelled):
        if len(first) == len(second) and not have_same_labels(first, second):
            raise ValueError(
                f"the coordinates of the rows of {first_role} and {role} disagree, so they may not "
                "match; align them, or pass arrays to pair the rows by position"
            )
