"""Reads pandas, Polars and Arrow tables and columns as NumPy arrays, with no copy where it can."""

import datetime
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from orthofit._errors import NotNumbersError

Chunks = list[NDArray[Any]]

_DATES = (datetime.date, np.datetime64)
_DURATIONS = (datetime.timedelta, np.timedelta64)


class Table(NamedTuple):
    """Columns of numbers, in which NaN stands for a missing value."""

    parts: list[Chunks]
    """Side by side. Each is a list of 1-D or 2-D arrays that lie one below another."""
    rows: int
    width: int
    is_vector: bool
    names: list[str] | None = None
    dates: frozenset[int] = frozenset()
    """The columns that held dates or durations."""
    unused: tuple[str, ...] = ()
    """The names of columns that were there but not wanted."""

    def place(self, role: str, column: int) -> str:
        """Name a column for a message."""
        if self.names is not None:
            return f"{role} column {self.names[column]!r}"
        return role if self.is_vector else f"{role} column {column}"


def as_numbers(values: NDArray[Any], place: str) -> tuple[NDArray[Any], bool]:
    """Return ``values`` in a type that the core reads, and whether they were dates or durations.

    Those become days, dates since 1970-01-01. None, NaT and masked entries become NaN.
    """
    if np.ma.is_masked(values):
        missing = np.ma.getmaskarray(values)
        return _with_gaps(np.ma.getdata(values), missing, place)
    values = np.asarray(values)
    kind = values.dtype.kind
    if kind == "M":
        return (values - np.datetime64("1970-01-01")) / np.timedelta64(1, "D"), True
    if kind == "m":
        if np.datetime_data(values.dtype)[0] in ("Y", "M"):
            raise ValueError(f"{place} is in months or years, whose lengths vary; give it in days")
        return values / np.timedelta64(1, "D"), True
    if kind == "O":
        return _from_objects(values, place)
    if kind not in "biufc":
        raise NotNumbersError(place, "text" if kind in "SUT" else f"values of type {values.dtype}")
    return (values.astype(np.float64) if values.dtype.char in "eg" else values), False


def _with_gaps(values: NDArray[Any], missing: Any, place: str) -> tuple[NDArray[Any], bool]:
    present, dates = as_numbers(values[~missing], place)
    result = np.full(values.shape, np.nan, present.dtype if present.dtype.kind in "fc" else float)
    result[~missing] = present
    return result, dates


def _from_objects(values: NDArray[Any], place: str) -> tuple[NDArray[Any], bool]:
    kinds = set(map(type, values.flat))
    nulls = {kind for kind in kinds if kind.__name__ in ("NoneType", "NAType", "NaTType")}
    if nulls:
        missing = np.reshape([type(entry) in nulls for entry in values.flat], values.shape)
        return _with_gaps(values, missing, place)
    if any(issubclass(kind, (str, bytes)) for kind in kinds):
        raise NotNumbersError(place, "text")
    for family, dtype in ((_DATES, "M8[us]"), (_DURATIONS, "m8[us]")):
        if kinds and all(issubclass(kind, family) for kind in kinds):
            return as_numbers(np.vectorize(_in_utc, [object])(values).astype(dtype), place)
    names = ", ".join(sorted(kind.__name__ for kind in kinds))
    # NumPy would cast these: a time to its count of ticks, a complex number to its real part.
    if any(issubclass(kind, (np.datetime64, np.timedelta64, np.complexfloating)) for kind in kinds):
        raise NotNumbersError(place, f"values of type {names}")
    try:
        return values.astype(np.float64), False
    except (TypeError, ValueError, OverflowError) as error:
        raise NotNumbersError(place, f"values of type {names}") from error


def _in_utc(time: Any) -> Any:
    if getattr(time, "tzinfo", None) is None:
        return time
    return time.astimezone(datetime.timezone.utc).replace(tzinfo=None)


def read_table(value: Any, role: str = "the", wanted: Sequence[str] | None = None) -> Table | None:
    """Return the columns of a data frame, a series or a dict of them; None for anything else.

    If the columns have names and some are ``wanted``, only those are read, in that order.
    """
    found = _find_columns(value)
    if found is None:
        return None
    columns, names, rows, is_vector = found
    unused: tuple[str, ...] = ()
    if wanted is not None and names is not None and names != list(wanted):
        if is_vector and len(wanted) > 1:
            raise ValueError(
                f"{role} is one column, but the model has {len(wanted)}; "
                "a single row must be 2-D, as in frame.iloc[[0]]"
            )
        unused = tuple(sorted(set(names) - set(wanted)))
        if unusable := [name for name in wanted if names.count(name) != 1]:
            raise ValueError(
                f"{role} must have each of the model's columns once, but lacks or repeats "
                f"{unusable}; its columns are {names}"
            )
        columns, names = [columns[names.index(name)] for name in wanted], list(wanted)
    table = Table([], rows, len(columns), is_vector, names, unused=unused)
    read = [_read_column(column, table.place(role, j)) for j, column in enumerate(columns)]
    for j, (chunks, _) in enumerate(read):
        if any(chunk.ndim != 1 for chunk in chunks) or sum(map(len, chunks)) != rows:
            raise ValueError(f"{table.place(role, j)} must be one column of {rows} rows")
    dates = frozenset(j for j, (_, is_date) in enumerate(read) if is_date)
    return table._replace(parts=[chunks for chunks, _ in read], dates=dates)


def holds_durations(value: Any, wanted: Sequence[str] | None) -> bool:
    """Return whether a model's one input is durations, which a `Table` does not tell from dates."""
    if found := _find_columns(value):
        columns, names, _, _ = found
        value = columns[names.index(wanted[0]) if names and wanted else 0]
    values = np.asarray(value)
    if values.dtype == object:
        return any(isinstance(entry, _DURATIONS) for entry in values.flat)
    return values.dtype.kind == "m"


def check_aligned(**given: Any) -> None:
    """Refuse pandas objects whose indexes differ, since rows are paired by position."""
    indexed = []
    for role, value in given.items():
        columns = value.items() if isinstance(value, dict) else [(None, value)]
        for name, column in columns:
            if hasattr(column, "iloc"):
                indexed.append((role if name is None else f"{role} column {name!r}", column.index))
    for role, index in indexed[1:]:
        if len(index) == len(indexed[0][1]) and not index.equals(indexed[0][1]):
            raise ValueError(
                f"the pandas indexes of {indexed[0][0]} and {role} disagree, so their rows may "
                "not match; align them, or pass arrays to pair the rows by position"
            )


def _library(value: Any) -> str:
    packages = {base.__module__.partition(".")[0] for base in type(value).__mro__}
    return next((name for name in ("pandas", "polars", "pyarrow") if name in packages), "")


def _find_columns(value: Any) -> tuple[list[Any], list[str] | None, int, bool] | None:
    """Return the columns as they are, their names, their length, and whether it is a lone one."""
    if isinstance(value, np.ndarray):
        if value.dtype.names is None:
            return None
        return [value[name] for name in value.dtype.names], [*value.dtype.names], len(value), False
    library = _library(value)
    if isinstance(value, dict) or (library == "pandas" and getattr(value, "ndim", 1) == 2):
        # By position, because pandas allows a name to repeat.
        pairs = list(value.items())
        if lone := [name for name, column in pairs if not hasattr(column, "__len__")]:
            raise ValueError(f"column {lone[0]!r} is a single value; put it in a list")
        rows = len(pairs[0][1]) if pairs else len(value)
        return [column for _, column in pairs], [str(name) for name, _ in pairs], rows, False

    if hasattr(type(value), "map_partitions"):
        raise TypeError(
            "a Dask frame is lazy: fit it with orthofit.dask.fit, "
            "and predict with its map_partitions"
        )

    import narwhals as nw

    if library == "pyarrow" and isinstance(value, nw.dependencies.get_pyarrow().RecordBatch):
        return list(value.columns), value.schema.names, len(value), False
    frame = nw.from_native(value, pass_through=True, allow_series=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("a lazy frame must be collected first")
    if isinstance(frame, nw.DataFrame):
        columns = [column.to_native() for column in frame.iter_columns()]
        return columns, frame.columns, len(frame), False
    if not library or not hasattr(value, "__len__"):
        return None
    name = getattr(value, "name", None)
    return [value], None if name in (None, "") else [str(name)], len(value), True


def _read_column(column: Any, place: str) -> tuple[Chunks, bool]:
    library = _library(column)
    if not library or (library == "pandas" and isinstance(column.dtype, np.dtype)):
        values, dates = as_numbers(np.asanyarray(column), place)
        return [values], dates

    import narwhals as nw

    if library == "pandas":
        pieces = [nw.dependencies.get_pandas().Series(column, copy=False)]
    elif library == "polars":
        pieces = column.get_chunks() or [column]
    else:
        arrow = nw.dependencies.get_pyarrow()
        chunks = getattr(column, "chunks", [column]) or [column.combine_chunks()]
        pieces = [arrow.chunked_array([chunk]) for chunk in chunks]
    read = [_read_series(nw.from_native(piece, series_only=True), place) for piece in pieces]
    return [values for values, _ in read], any(dates for _, dates in read)


def _read_series(series: Any, place: str) -> tuple[NDArray[Any], bool]:
    import narwhals as nw

    dtype = series.dtype
    if dtype in (nw.Categorical, nw.Enum):
        raise NotNumbersError(place, "categories")
    if dtype == nw.Datetime and dtype.time_zone is not None:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    return as_numbers(series.to_numpy(), place)
