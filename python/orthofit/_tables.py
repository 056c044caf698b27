"""Reads pandas, Polars and Arrow tables and columns as NumPy columns, with no copy where it can."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Table(NamedTuple):
    """Columns of numbers, in which NaN stands for a missing value."""

    columns: list[NDArray[Any]]
    names: list[str] | None
    rows: int
    is_column: bool
    dates: frozenset[int] = frozenset()
    """The columns that held dates."""


def as_days(values: NDArray[Any]) -> NDArray[np.float64]:
    """Return datetimes as days since 1970-01-01, or timedeltas as days. NaT becomes NaN."""
    if np.datetime_data(values.dtype)[0] in ("Y", "M") and values.dtype.kind == "M":
        values = values.astype("datetime64[D]")
    elapsed = values - np.datetime64("1970-01-01") if values.dtype.kind == "M" else values
    return np.asarray(elapsed / np.timedelta64(1, "D"))


def read_table(value: Any) -> Table | None:
    """Return the columns of a data frame or a series, or None if ``value`` is neither."""
    import narwhals as nw

    library = type(value).__module__.partition(".")[0]
    if library == "pandas" and hasattr(value, "columns"):
        # By position, because pandas allows a name to repeat.
        natives = [column for _, column in value.items()]
        series = [nw.from_native(column, series_only=True) for column in natives]
        return _from_series(series, [str(name) for name in value.columns], len(value), False)
    if library == "pandas" and not hasattr(value, "index"):
        value = nw.dependencies.get_pandas().Series(value)
    elif library == "pyarrow":
        arrow = nw.dependencies.get_pyarrow()
        if isinstance(value, arrow.Array):
            value = arrow.chunked_array([value])
        elif isinstance(value, arrow.RecordBatch):
            value = arrow.Table.from_batches([value])

    data = nw.from_native(value, pass_through=True, allow_series=True)
    if isinstance(data, nw.Series):
        names = None if data.name in (None, "") else [str(data.name)]
        return _from_series([data], names, len(data), True)
    if isinstance(data, nw.DataFrame):
        return _from_series(list(data.iter_columns()), data.columns, len(data), False)
    if isinstance(data, nw.LazyFrame):
        raise TypeError(
            "a lazy frame must be collected first; for Dask, use orthofit.dask.fit instead"
        )
    return None


def _from_series(series: list[Any], names: list[str] | None, rows: int, is_column: bool) -> Table:
    import narwhals as nw

    columns, dates = [], set()
    for position, column in enumerate(series):
        dtype = column.dtype
        if dtype in (nw.Date, nw.Datetime, nw.Duration):
            if dtype == nw.Datetime and dtype.time_zone is not None:
                column = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
            unit = "timedelta64" if dtype == nw.Duration else "datetime64"
            columns.append(as_days(column.to_numpy().astype(unit, copy=False)))
            dates.add(position)
            continue
        values = column.to_numpy()
        if values.dtype.kind not in "biufc" or values.dtype == np.float16:
            values = _convert(column, values, repr(names[position]) if names else str(position))
        elif dtype in (nw.Categorical, nw.Enum):
            raise _not_numbers(repr(names[position]) if names else str(position), "categories")
        columns.append(values)
    return Table(columns, names, rows, is_column, frozenset(dates))


def _convert(column: Any, values: NDArray[Any], name: str) -> NDArray[np.float64]:
    """Convert decimals, booleans with nulls and other numbers that arrive as objects."""
    missing = column.is_null().to_numpy()
    present = values[~missing]
    if any(isinstance(entry, (str, bytes)) for entry in present):
        raise _not_numbers(name, "text")
    result = np.full(len(values), np.nan)
    try:
        result[~missing] = present.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise _not_numbers(name, f"values of type {type(present[0]).__name__}") from error
    return result


class NotNumbersError(TypeError, ValueError):
    """A column holds something else. NumPy raises either base for that, depending on the call."""


def _not_numbers(name: str, what: str) -> NotNumbersError:
    return NotNumbersError(f"column {name} holds {what}, not numbers; encode it or leave it out")
