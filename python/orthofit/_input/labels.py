"""Reads a column of text or categories as integer codes, in place where its library keeps them."""

import datetime
import decimal
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from orthofit._input.numbers import NULLS, as_objects, library_of

Level = str | int | float | bool | bytes

_MOST_DIRECT = 1 << 16
"""Integers from zero up to this serve as their own codes."""


_LONGEST_LISTED = 500
"""Up to this many rows, a dict numbers text sooner than pandas can begin to."""


class Coded:
    """A chunk of a column that holds ``values[code]``. Any other code is a missing value."""

    ndim, dtype = 1, np.dtype(np.float64)

    def __init__(self, codes: NDArray[Any], values: NDArray[np.float64]) -> None:
        self.codes, self.values = codes, values

    def __len__(self) -> int:
        return len(self.codes)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[np.float64]:
        known = (self.codes >= 0) & (self.codes < len(self.values))
        return np.append(self.values, np.nan)[
            np.where(known, self.codes, np.intp(-1)).astype(np.intp)
        ]

    def through(self, table: Sequence[float] | NDArray[np.float64]) -> "Coded":
        """Return the chunk in which each value ``v`` has become ``table[v]``."""
        return Coded(self.codes, np.asarray(Coded(self.values, np.array(table, np.float64))))


class Labels(NamedTuple):
    """What the numbers of a coded column stand for."""

    values: Sequence[Any]
    order: Sequence[Any] | None = None
    """The declared categories, unless they go by value."""
    is_text: bool = False
    """Whether nothing but their being text says that they are labels."""


def as_level(value: Any) -> Level | None:
    """Return a label as a built-in value that is the same from any library, or None for a null."""
    if isinstance(value, (np.datetime64, np.timedelta64)):
        exact, value = value, value.astype(f"{value.dtype.char}8[us]")
        if value != exact and not np.isnat(exact):
            return str(exact).replace("T", " ")
    value = value.item() if isinstance(value, np.generic) else value
    if type(value).__name__ in NULLS or value is np.ma.masked or value != value:
        return None
    if type(value) in (str, int, float, bool, bytes):
        return value  # type: ignore[no-any-return]
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, decimal.Decimal):
        return (
            int(value) if value == value.to_integral_value() and value.is_finite() else float(value)
        )
    if isinstance(value, datetime.timedelta) and not getattr(value, "nanoseconds", 0):
        value = datetime.timedelta(value.days, value.seconds, value.microseconds)
    if type(value) is datetime.date:
        value = datetime.datetime(value.year, value.month, value.day)
    return str(value)


def holds_labels(column: Any) -> bool:
    """Whether the type of a column is one of text or categories. Objects may hold text too."""
    library = library_of(column)
    if library == "pyarrow":
        return any(word in str(column.type) for word in ("string", "dictionary"))
    if library == "polars":
        return str(column.dtype).startswith(("String", "Categorical", "Enum"))
    dtype = getattr(column, "dtype", None)
    if library == "pandas" and not isinstance(dtype, np.dtype):
        return any(word in str(dtype) for word in ("str", "category", "dictionary"))
    return getattr(dtype, "kind", "O") in "SUT"


def read_labels(column: Any, place: str) -> tuple[list[Coded], Labels]:
    """Read a column of any type. The labels may include some that no row holds."""
    read = {"pandas": _of_pandas, "polars": _of_polars, "pyarrow": _of_arrow}
    try:
        chunks, labels = read.get(library_of(column), _of_array)(column)
    except (TypeError, NotImplementedError) as error:
        raise TypeError(f"{place} holds values that cannot be levels: {error}") from error
    if any(codes.ndim != 1 for codes in chunks):
        raise ValueError(f"{place} must be one column")
    values = np.arange(len(labels.values), dtype=np.float64)
    if labels.values and _may_be_null(labels.values):
        are_floats = set(map(type, labels.values)) == {float}
        nulls = (
            np.isnan(labels.values)
            if are_floats
            else [as_level(each) is None for each in labels.values]
        )
        values[nulls] = np.nan
    return [Coded(codes, values) for codes in chunks], labels


def _may_be_null(values: Sequence[Any]) -> bool:
    return not isinstance(values, range) and not set(map(type, values)) <= {str, int}


def _of_integers(values: NDArray[Any]) -> tuple[list[NDArray[Any]], Labels] | None:
    if values.dtype.kind not in "iu" or not values.size:
        return None
    low, high = int(values.min()), int(values.max())
    if low >= 0 and high < _MOST_DIRECT:
        return [values], Labels(range(high + 1))
    is_close = high - low < min(max(_MOST_DIRECT, len(values)), np.iinfo(values.dtype).max)
    return ([values - low], Labels(range(low, high + 1))) if is_close else None


def _of_array(column: Any) -> tuple[list[NDArray[Any]], Labels]:
    array = as_objects(column)
    if np.ma.is_masked(array):
        array = np.where(np.ma.getmaskarray(array), np.array(None), np.asarray(array, object))
    if array.ndim != 1:
        return [array], Labels([])
    if array.dtype.kind not in "OSUT":
        if found := _of_integers(np.asarray(array)):
            return found
        distinct, codes = np.unique(np.asarray(array), return_inverse=True)
        return [codes], Labels(distinct.tolist() if array.dtype.kind in "biuf" else list(distinct))
    return _of_list(array.tolist())


def _of_list(entries: list[Any]) -> tuple[list[NDArray[Any]], Labels]:
    code_of = {value: code for code, value in enumerate(dict.fromkeys(entries))}
    codes = np.fromiter(map(code_of.__getitem__, entries), np.int32, len(entries))
    return [codes], Labels(list(code_of), is_text=True)


def _of_pandas(column: Any) -> tuple[list[NDArray[Any]], Labels]:
    import pandas as pd

    if isinstance(column.dtype, pd.CategoricalDtype):
        array = pd.array(column, copy=False)
        categories = array.categories.tolist()
        return [array.codes], Labels(categories, categories)
    if isinstance(column.dtype, np.dtype) and (found := _of_integers(np.asarray(column))):
        return found
    if len(column) <= _LONGEST_LISTED and isinstance(column.dtype, pd.StringDtype):
        return _of_list(np.asarray(column.array).tolist())
    # Left to itself, pandas makes room for every row to differ.
    codes, distinct = pd.factorize(column, size_hint=1024)
    return [codes], Labels(distinct.tolist(), is_text=True)


def _of_polars(column: Any) -> tuple[list[NDArray[Any]], Labels]:
    import polars as pl

    if column.dtype.is_integer() and column.dtype != pl.Int128 and not column.null_count():
        return _of_array(column.to_numpy())
    is_text = column.dtype == pl.String
    if is_text:
        column = column.cast(pl.Enum(column.unique().drop_nulls()))
    if column.dtype == pl.Enum:
        values = column.dtype.categories.to_list()
        codes = column.to_physical()
        codes = codes.cast(pl.Int32).fill_null(-1) if codes.null_count() else codes
        return [codes.to_numpy()], Labels(values, None if is_text else values, is_text)
    codes = column.to_physical()
    if not codes.dtype.is_integer() or codes.dtype == pl.Int128:
        return _of_array(column.to_numpy() if column.dtype.is_float() else column.to_list())
    distinct = column.unique().drop_nulls()
    own = distinct.to_physical().to_numpy()
    if not codes.null_count() and (found := _of_integers(codes.to_numpy())):
        named = dict(zip(own.tolist(), distinct.to_list(), strict=True))
        return found[0], Labels([named.get(code) for code in found[1].values])
    codes = codes.replace_strict(own, np.arange(len(own), dtype=np.int32), default=-1)
    return [codes.to_numpy()], Labels(distinct.to_list())


def _of_arrow(column: Any) -> tuple[list[NDArray[Any]], Labels]:
    import pyarrow as pa

    if pa.types.is_integer(column.type) and not column.null_count:
        return _of_array(column.to_numpy())
    is_declared = pa.types.is_dictionary(column.type)
    coded = column if is_declared else column.dictionary_encode()
    whole = coded.combine_chunks() if isinstance(coded, pa.ChunkedArray) else coded
    codes, values = whole.indices, whole.dictionary.to_pylist()
    codes = codes.cast(pa.int32()).fill_null(-1) if codes.null_count else codes
    return [codes.to_numpy()], Labels(values, values if is_declared else None, not is_declared)
