"""A column as an expression sees it: a pandas Series, of the type that it had in the fit."""

from typing import Any

import numpy as np

from orthofit._input.arrays import Array
from orthofit._input.labels import as_level
from orthofit._input.numbers import as_objects, library_of

Kind = tuple[str, Any]
"""What a column holds, and its time zone or its categories and whether they are ordered."""

_OF_OBJECTS = {
    **dict.fromkeys(("floating", "mixed-integer-float", "decimal"), "Float64"),
    "integer": "Int64",
    "boolean": "boolean",
}


def as_series(column: Any, index: Any = None) -> Any:
    import pandas as pd

    library = library_of(column)
    if library == "pandas" and isinstance(column.dtype, pd.ArrowDtype):
        import pyarrow as pa

        column, library = pa.array(column.array), "pyarrow"
    if library == "pyarrow":
        is_whole = column.null_count and "int" in str(column.type).partition("<")[0]
        column = column.to_pandas(types_mapper=pd.ArrowDtype if is_whole else None)
    elif library == "polars":
        kind, column = column.dtype, pd.Series(column.to_numpy(), copy=False)
        if hasattr(kind, "categories") and str(kind).startswith("Enum"):
            column = pd.Categorical(column, kind.categories.to_list(), ordered=True)
        elif getattr(kind, "time_zone", None):
            column = column.dt.tz_localize("UTC").dt.tz_convert(kind.time_zone)
        elif kind.is_integer() and column.dtype.kind == "f":
            column = column.astype("Int64")
    elif library != "pandas":
        column = as_objects(column)
        column = column.astype(column.dtype.newbyteorder("="), copy=False)
    series = pd.Series(column, copy=False).reset_index(drop=True)
    if index is not None and len(index) == len(series):
        series.index = index
    if series.dtype != object:
        return series
    kind = pd.api.types.infer_dtype(series)
    if kind in ("date", "datetime"):
        return pd.to_datetime(series)
    return series.astype(_OF_OBJECTS[kind]) if kind in _OF_OBJECTS else series


def kind_of(series: Any) -> Kind:
    if series.dtype.name == "category":
        return "categories", (list(map(as_level, series.cat.categories)), series.cat.ordered)
    if series.dtype.kind == "M":
        zone = series.dt.tz
        return ("dates", None) if zone is None else ("dates with a time zone", str(zone))
    if series.dtype.kind == "m":
        return "durations", None
    return "numbers" if series.dtype.kind in "biuf" else "text", None


def conformed(series: Any, name: str, kind: Kind) -> Any:
    """Return a column of new rows as the ``kind`` that the fit saw, or refuse it."""
    import pandas as pd

    (what, detail), own = kind, kind_of(series)
    if own == (what, detail):
        return series
    if what == "categories":
        values = series.astype(object).map(as_level)
        categories = list(dict.fromkeys([*detail[0], *values.dropna().unique()]))
        return values.astype(pd.CategoricalDtype(categories, detail[1]))
    if series.isna().all():
        blank = {"numbers": np.nan, "text": None, "durations": np.timedelta64("NaT", "us")}
        values = np.full(len(series), blank.get(what, np.datetime64("NaT", "us")))
        series = pd.Series(values, series.index)
        return series if detail is None else series.dt.tz_localize(detail)
    if own[0] == "categories":
        return conformed(as_series(np.asarray(series, object), series.index), name, kind)
    if own[0] != what:
        raise ValueError(f"data column {name!r} holds {own[0]}, but the model has {what} there")
    return series.dt.tz_convert(detail)


def widened(series: Any, as_floats: bool) -> Any:
    """Return a column in a type of 64 bits, if it holds numbers. Floats come as a NumPy array."""
    kind = series.dtype.kind
    if kind == "f" or (kind in "iu" and as_floats):
        if isinstance(series, np.ndarray):
            return series.astype(np.float64, copy=False)
        return series.to_numpy(np.float64, na_value=np.nan)
    if kind in "biu":
        is_unsigned = kind == "u" and series.dtype.itemsize == 8
        name = "bool" if kind == "b" else "uint64" if is_unsigned else "int64"
        nullable = {"bool": "boolean", "int64": "Int64", "uint64": "UInt64"}
        return series.astype(nullable[name] if getattr(series, "hasnans", False) else name)
    return series


def without_nulls(series: Any, gaps: Array) -> Any:
    """Put a value of the column in place of its ``gaps``."""
    if not hasattr(series, "iloc") or series.ndim != 1:
        return series
    if gaps.all():
        return series.fillna("") if series.dtype == object else series
    filled = series.mask(gaps, series.iloc[gaps.argmin()])
    return filled.infer_objects() if filled.dtype == object else filled
