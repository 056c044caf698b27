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
"""A label as a built-in value, which does not depend on the library that held it."""

_DIRECT_CODE_LIMIT = 1 << 16
"""Integer labels from zero up to this limit serve as their own codes."""

_MOST_ROWS_FOR_DICT = 500
"""Up to this many rows, a dict codes a column of text in less than pandas' start-up time."""


class Coded:
    """A chunk of a column whose entries are ``values[code]``, for each of ``codes``.

    A code that is no index of ``values``, such as -1, stands for a missing value.
    """

    ndim = 1
    dtype = np.dtype(np.float64)

    def __init__(self, codes: NDArray[Any], values: NDArray[np.float64]) -> None:
        self.codes = codes
        self.values = values

    def __len__(self) -> int:
        return len(self.codes)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[np.float64]:
        is_known = (self.codes >= 0) & (self.codes < len(self.values))
        # The position -1 picks the NaN that is appended to the values.
        positions = np.where(is_known, self.codes, np.intp(-1)).astype(np.intp)
        return np.append(self.values, np.nan)[positions]

    def mapped(self, table: Sequence[float] | NDArray[np.float64]) -> "Coded":
        """Return the chunk in which each value ``v`` has become ``table[v]``."""
        return Coded(self.codes, np.asarray(Coded(self.values, np.array(table, np.float64))))


class Labels(NamedTuple):
    """What the numbers of a coded column stand for."""

    values: Sequence[Any]
    """The label that each number stands for."""
    order: Sequence[Any] | None = None
    """The categories in their declared order, or None if the labels are ordered by value."""
    is_text: bool = False
    """Whether the column is taken for labels only because it holds text."""


_CodedColumn = tuple[list[NDArray[Any]], Labels]
"""The codes of each chunk of a column, and the labels that those codes stand for."""


def as_level(value: Any) -> Level | None:
    """Return a label as a built-in value that is the same from any library, or None for a null."""
    if isinstance(value, (np.datetime64, np.timedelta64)):
        in_microseconds = value.astype(f"{value.dtype.char}8[us]")
        if in_microseconds != value and not np.isnat(value):
            # Python's own types for times could not hold this one exactly.
            return str(value).replace("T", " ")
        value = in_microseconds
    if isinstance(value, np.generic):
        value = value.item()
    if type(value).__name__ in NULLS or value is np.ma.masked or value != value:
        return None
    if type(value) in (str, int, float, bool, bytes):
        return value  # type: ignore[no-any-return]
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, decimal.Decimal):
        is_whole = value == value.to_integral_value() and value.is_finite()
        return int(value) if is_whole else float(value)
    if isinstance(value, datetime.timedelta) and not getattr(value, "nanoseconds", 0):
        value = datetime.timedelta(value.days, value.seconds, value.microseconds)
    if type(value) is datetime.date:
        value = datetime.datetime(value.year, value.month, value.day)
    return str(value)


def holds_labels(column: Any) -> bool:
    """Whether a column's type is one for text or categories.

    A column of Python objects gives False, although it may hold text.
    """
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
    """Read a column of any type as coded chunks, and the labels that the codes stand for.

    The labels may include some that no row holds. ``place`` names the column in messages.
    """
    coders = {"pandas": _code_pandas, "polars": _code_polars, "pyarrow": _code_arrow}
    code_column = coders.get(library_of(column), _code_array)
    try:
        chunks, labels = code_column(column)
    except (TypeError, NotImplementedError) as error:
        raise TypeError(f"{place} holds values that cannot be levels: {error}") from error
    if any(codes.ndim != 1 for codes in chunks):
        raise ValueError(f"{place} must be one column")
    # Each code reads as itself, or as NaN if its label is a null.
    values = np.arange(len(labels.values), dtype=np.float64)
    if labels.values and _may_hold_nulls(labels.values):
        if set(map(type, labels.values)) == {float}:
            values[np.isnan(labels.values)] = np.nan
        else:
            values[[as_level(label) is None for label in labels.values]] = np.nan
    return [Coded(codes, values) for codes in chunks], labels


def _may_hold_nulls(values: Sequence[Any]) -> bool:
    return not isinstance(values, range) and not set(map(type, values)) <= {str, int}


def _code_integers(values: NDArray[Any]) -> _CodedColumn | None:
    """Code integers in a narrow range by themselves, or by their distance from the least.

    That needs no sorting or hashing. Any other array gives None.
    """
    if values.dtype.kind not in "iu" or not values.size:
        return None
    low, high = int(values.min()), int(values.max())
    if low >= 0 and high < _DIRECT_CODE_LIMIT:
        return [values], Labels(range(high + 1))
    widest_span = min(max(_DIRECT_CODE_LIMIT, len(values)), np.iinfo(values.dtype).max)
    if high - low < widest_span:
        return [values - low], Labels(range(low, high + 1))
    return None


def _code_array(column: Any) -> _CodedColumn:
    array = as_objects(column)
    if np.ma.is_masked(array):
        array = np.where(np.ma.getmaskarray(array), np.array(None), np.asarray(array, object))
    if array.ndim != 1:
        # `read_labels` refuses this shape, by the name of the column.
        return [array], Labels([])
    if array.dtype.kind in "OSUT":
        return _code_list(array.tolist())
    if coded := _code_integers(np.asarray(array)):
        return coded
    distinct, codes = np.unique(np.asarray(array), return_inverse=True)
    return [codes], Labels(distinct.tolist() if array.dtype.kind in "biuf" else list(distinct))


def _code_list(entries: list[Any]) -> _CodedColumn:
    code_of = {value: code for code, value in enumerate(dict.fromkeys(entries))}
    codes = np.fromiter(map(code_of.__getitem__, entries), np.int32, len(entries))
    return [codes], Labels(list(code_of), is_text=True)


def _code_pandas(column: Any) -> _CodedColumn:
    import pandas as pd

    if isinstance(column.dtype, pd.CategoricalDtype):
        array = pd.array(column, copy=False)
        categories = array.categories.tolist()
        return [array.codes], Labels(categories, order=categories)
    if isinstance(column.dtype, np.dtype) and (coded := _code_integers(np.asarray(column))):
        return coded
    if len(column) <= _MOST_ROWS_FOR_DICT and isinstance(column.dtype, pd.StringDtype):
        return _code_list(np.asarray(getattr(column, "array", column)).tolist())
    # With no hint, pandas would make room for every row to have a different label.
    codes, distinct = pd.factorize(column, size_hint=1024)
    return [codes], Labels(distinct.tolist(), is_text=True)


def _code_polars(column: Any) -> _CodedColumn:
    import polars as pl

    if column.dtype.is_integer() and column.dtype != pl.Int128 and not column.null_count():
        return _code_array(column.to_numpy())
    is_text = column.dtype == pl.String
    if is_text:
        column = column.cast(pl.Enum(column.unique().drop_nulls()))
    codes = column.to_physical()
    if column.dtype == pl.Enum:
        categories = column.dtype.categories.to_list()
        if codes.null_count():
            codes = codes.cast(pl.Int32).fill_null(-1)
        order = None if is_text else categories
        return [codes.to_numpy()], Labels(categories, order, is_text)
    if not codes.dtype.is_integer() or codes.dtype == pl.Int128:
        return _code_array(column.to_numpy() if column.dtype.is_float() else column.to_list())

    # Polars stores the remaining types, such as dates and categoricals, as integers.
    distinct = column.unique().drop_nulls()
    stored = distinct.to_physical().to_numpy()
    if not codes.null_count() and (coded := _code_integers(codes.to_numpy())):
        chunks, integers = coded
        label_of = dict(zip(stored.tolist(), distinct.to_list(), strict=True))
        return chunks, Labels([label_of.get(integer) for integer in integers.values])
    codes = codes.replace_strict(stored, np.arange(len(stored), dtype=np.int32), default=-1)
    return [codes.to_numpy()], Labels(distinct.to_list())


def _code_arrow(column: Any) -> _CodedColumn:
    import pyarrow as pa

    if pa.types.is_integer(column.type) and not column.null_count:
        return _code_array(column.to_numpy())
    is_declared = pa.types.is_dictionary(column.type)
    encoded = column if is_declared else column.dictionary_encode()
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    codes = encoded.indices
    if codes.null_count:
        codes = codes.cast(pa.int32()).fill_null(-1)
    values = encoded.dictionary.to_pylist()
    order = values if is_declared else None
    return [codes.to_numpy()], Labels(values, order, is_text=not is_declared)
