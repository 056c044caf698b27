"""Turns what users pass into arrays that the core can read, without copying those that it can."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orthofit._tables import read_table

Array = NDArray[Any]


def as_array(value: Any) -> Array:
    """Return ``value`` as a plain ndarray. Masked entries are refused; nulls become NaN."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ndarray):
        if np.ma.is_masked(value):
            raise ValueError(
                "the array has masked entries; fill them, or leave their rows out with "
                'orthofit.fit(..., missing="drop")'
            )
        return np.asarray(value)
    if isinstance(value, (list, tuple)):
        if any(issubclass(row, np.ma.MaskedArray) for row in set(map(type, value))):
            value = [as_array(row) for row in value]
        return np.asarray(value)
    if hasattr(value, "toarray"):
        raise np.linalg.LinAlgError("sparse matrices are unsupported; convert with toarray()")
    array = np.asarray(value)
    if array.dtype == object and (table := read_table(value)) is not None:
        columns = [np.concatenate(chunks) for chunks in table.parts]
        return columns[0] if table.is_vector else np.column_stack(columns)
    return array


def as_reals(value: ArrayLike, name: str) -> NDArray[np.float64]:
    """Return an option that is a real number, or several, as float64."""
    array = as_array(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a real number or an array of them, not {value!r}")
    return array.astype(np.float64, copy=False)


def as_penalty(value: ArrayLike, count: int, name: str) -> list[float]:
    """Return one penalty for each of ``count`` coefficients, or an empty list if all are zero."""
    array = as_reals(value, name)
    if array.shape not in ((), (count,)):
        raise ValueError(
            f"{name} must be one number, or one for each of the {count} coefficients, "
            f"but it has shape {array.shape}"
        )
    valid = np.isfinite(array) & (array >= 0)
    if not valid.all():
        raise ValueError(f"{name} must be finite and not negative, not {array[~valid][0]}")
    return list(np.broadcast_to(array, count).tolist()) if array.any() else []
