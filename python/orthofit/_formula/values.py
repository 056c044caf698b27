"""What the value of a part may be: a column, plain data that can be stored, or something else."""

import datetime
import numbers
from typing import Any

import numpy as np

from orthofit._input.arrays import Array
from orthofit._input.numbers import library_of

LONGEST_LEARNT = 1_000
"""A longer list that is made from the rows is the data again, and is not stored."""

_SCALARS = (numbers.Number, str, bytes, np.generic, datetime.date, datetime.timedelta, type(None))


def unwrapped(value: Any) -> Any:
    """Return a result of formulaic's without the proxy that carries its notes."""
    return value.__wrapped__ if hasattr(value, "__formulaic_metadata__") else value


def is_column(value: Any, rows: int) -> bool:
    """Whether something that was made from the rows has an entry for each of them."""
    value = unwrapped(value)
    if isinstance(value, dict):
        return bool(value) and all(is_column(each, rows) for each in value.values())
    if isinstance(value, list):
        return len(value) == rows
    shape = getattr(value, "shape", None)
    return isinstance(shape, tuple) and shape[:1] == (rows,)


def length_of(value: Any) -> int | None:
    """Return the number of entries in a list, a dict or an array; None for anything else."""
    if isinstance(value, (list, tuple, set, frozenset, dict, range)):
        return len(value)
    if isinstance(value, np.ndarray):
        return len(value) if value.ndim else None
    kind = type(value).__name__
    is_array = kind.endswith(("Series", "Index", "Array", "Categorical"))
    return len(value) if is_array and library_of(value) else None


def is_scalar(value: Any) -> bool:
    is_pandas_scalar = type(value).__name__ in ("Period", "NAType", "Interval")
    is_array = isinstance(value, np.ndarray) and not value.ndim
    return isinstance(value, _SCALARS) or is_pandas_scalar or is_array


def is_float(column: Any) -> bool:
    dtype = getattr(column, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind == "f"


def is_boolean(column: Any) -> bool:
    return getattr(getattr(column, "dtype", None), "kind", None) == "b"


def as_array(column: Any) -> Array:
    """Return a column, or several side by side, as one array with a row for each."""
    column = unwrapped(column)
    if isinstance(column, dict):
        return np.column_stack(list(map(as_array, column.values())))
    return np.asarray(column)


def missing_in(column: Any) -> Array | None:
    """Return whether each row is missing, or None if none is."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "biu":
        return None
    if is_float(column):
        mask = np.isnan(np.asarray(column))
    else:
        import pandas as pd

        mask = np.asarray(pd.isna(column if hasattr(column, "isna") else as_array(column)))
    if not mask.any():
        return None
    return np.asarray(mask.reshape(len(mask), -1).any(axis=1))


def either(a: Array | None, b: Array | None) -> Array | None:
    """Return the union of two masks, where None marks no row."""
    if a is None:
        return b
    return a if b is None else a | b


def picked(column: Any, rows: Any) -> Any:
    """Return some rows of a column, in the same kind of container."""
    column = unwrapped(column)
    if isinstance(column, dict):
        return {key: picked(each, rows) for key, each in column.items()}
    if isinstance(column, list):
        return [column[row] for row in rows]
    if hasattr(column, "iloc"):
        return column.iloc[rows].reset_index(drop=True)
    return column[rows]
