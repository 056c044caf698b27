"""What the value of a part may be: a column, plain data that can be stored, or something else."""

import datetime
import numbers
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from orthofit._formula.functions import Reach
from orthofit._formula.syntax import Part
from orthofit._input.arrays import Array
from orthofit._input.numbers import library_of

LONGEST_LEARNT = 1_000
"""A longer list that is made from the rows is the data again, and is not stored."""

_SCALARS = (numbers.Number, str, bytes, np.generic, datetime.date, datetime.timedelta, type(None))


class Value(NamedTuple):
    """The value of a part, and what the pass knows of it."""

    data: Any
    part: Part
    is_column: bool = False
    reads_rows: bool = False
    """Whether it is a column, or something like ``t.dt`` that is made from one."""
    lost: Array | None = None
    """The rows that are missing, whatever ``data`` holds there."""
    reach: Reach = Reach.ROW
    members: tuple["Value", ...] = ()
    """The operands from which a list of columns or an accessor can be built again."""
    is_bare: bool = False
    """Whether ``data`` is a NumPy array that stands for a Series, which would be slower."""

    def columns(self) -> Iterator["Value"]:
        """Yield this column, or the columns that this value is built from."""
        if self.is_column:
            yield self
        for member in self.members:
            yield from member.columns()

    def missing(self) -> Array | None:
        """Return whether each row is lost or null, or None if no row is."""
        return either(self.lost, missing_in(self.data))


def unwrapped(data: Any) -> Any:
    """Return a result of formulaic's without the proxy that carries its notes."""
    return data.__wrapped__ if hasattr(data, "__formulaic_metadata__") else data


def is_column(data: Any, rows: int) -> bool:
    """Return whether something that was made from the rows has an entry for each of them."""
    data = unwrapped(data)
    if isinstance(data, dict):
        return bool(data) and all(is_column(entry, rows) for entry in data.values())
    if isinstance(data, list):
        return len(data) == rows
    shape = getattr(data, "shape", None)
    return isinstance(shape, tuple) and shape[:1] == (rows,)


def holds_columns(data: Any, rows: int) -> bool:
    """Return whether some entry of a list, a tuple or an array is a whole column."""
    if isinstance(data, (list, tuple)):
        return any(is_column(entry, rows) for entry in data)
    return isinstance(data, np.ndarray) and rows in data.shape[1:]


def length_of(data: Any) -> int | None:
    """Return the number of entries in a list, a dict or an array, and None for anything else."""
    if isinstance(data, (list, tuple, set, frozenset, dict, range)):
        return len(data)
    if isinstance(data, np.ndarray):
        return len(data) if data.ndim else None
    kind = type(data).__name__
    is_array = kind.endswith(("Series", "Index", "Array", "Categorical"))
    return len(data) if is_array and library_of(data) else None


def rows_in(data: Any) -> int | None:
    """Return the number of rows in a table, or else the `length_of` something."""
    if library_of(data) and type(data).__name__ in ("DataFrame", "Table"):
        return len(data)
    return length_of(data)


def is_table(data: Any) -> bool:
    """Return whether something of the caller's is a table, or an array that is too long to keep."""
    return hasattr(data, "columns") or (length_of(data) or 0) > LONGEST_LEARNT


def is_scalar(data: Any) -> bool:
    is_pandas_scalar = type(data).__name__ in ("Period", "NAType", "Interval")
    is_array = isinstance(data, np.ndarray) and not data.ndim
    return isinstance(data, _SCALARS) or is_pandas_scalar or is_array


def is_float(column: Any) -> bool:
    """Return whether a column holds NumPy's floats, in which NaN marks a gap."""
    dtype = getattr(column, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind == "f"


def dtype_kind(column: Any) -> str | None:
    """Return NumPy's letter for what a column holds, or None if it has no single type."""
    return getattr(getattr(column, "dtype", None), "kind", None)


def is_boolean(column: Any) -> bool:
    return dtype_kind(column) == "b"


def is_wide(column: Any) -> bool:
    """Return whether a column is several side by side."""
    return isinstance(unwrapped(column), dict) or getattr(column, "ndim", 1) > 1


def as_array(column: Any) -> Array:
    """Return a column, or several side by side, as one array with a row for each."""
    column = unwrapped(column)
    if isinstance(column, dict):
        return np.column_stack(list(map(as_array, column.values())))
    return np.asarray(column)


def missing_in(column: Any) -> Array | None:
    """Return whether each row has a null, or None if no row has."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "biu":
        return None
    if is_float(column):
        mask = np.isnan(np.asarray(column))
    else:
        import pandas as pd

        if isinstance(column, list):
            column = pd.Series(column, dtype=object)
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
    """Return the rows of a column or a table at some positions, in the same kind of container."""
    column = unwrapped(column)
    if isinstance(column, dict):
        return {key: picked(entry, rows) for key, entry in column.items()}
    if isinstance(column, (list, tuple, range)):
        return [column[row] for row in rows]
    if hasattr(column, "iloc"):
        return column.iloc[rows]
    return column[rows]


def agree(first: Any, second: Any, tolerance: float, scale: float | None = None) -> bool:
    """Return whether two results have the same nulls, and the same values to a ``tolerance``.

    Numbers may also differ by the rounding of ``scale``, which by default is the largest of them.
    """
    import pandas as pd

    first = as_array(first)
    second = as_array(second)
    is_null = np.asarray(pd.isna(second))
    if first.shape != second.shape or (np.asarray(pd.isna(first)) != is_null).any():
        return False
    first = first[~is_null]
    second = second[~is_null]
    if not (_holds_numbers(first) and _holds_numbers(second)):
        return bool(np.all(first == second))
    if scale is None:
        scale = magnitude(second)
    return bool(np.allclose(first.astype(float), second.astype(float), tolerance, 1e-12 * scale))


def _holds_numbers(values: Array) -> bool:
    if values.dtype == object:
        return all(isinstance(entry, (numbers.Real, np.bool_)) for entry in values.flat)
    return values.dtype.kind in "biuf"


def magnitude(values: Array) -> float:
    """Return the size of the largest finite number in an array, or 0 if it holds none."""
    if not _holds_numbers(values):
        return 0.0
    sizes = np.abs(values.astype(float))
    return float(sizes.max(initial=0.0, where=np.isfinite(sizes)))
