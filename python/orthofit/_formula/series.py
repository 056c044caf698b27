"""A column as an expression sees it: a pandas Series, of the type that it had in the fit."""

from typing import Any, NamedTuple

import numpy as np

from orthofit._input.arrays import Array
from orthofit._input.labels import as_level
from orthofit._input.numbers import as_objects, library_of


class Kind(NamedTuple):
    """What a column holds. It is stored as a plain pair."""

    family: str
    detail: Any = None
    """The type of numbers; a time zone; or the categories, and whether they are ordered."""


_OF_OBJECTS = {
    **dict.fromkeys(("floating", "mixed-integer-float", "decimal"), "Float64"),
    "integer": "Int64",
    "boolean": "boolean",
}
"""The type for a column of objects, by what pandas infers of them."""

_NULLABLE = {"bool": "boolean", "int64": "Int64", "uint64": "UInt64"}
_NUMBERS = {"b": "booleans", "i": "integers", "u": "integers", "f": "floats"}


def as_series(column: Any, index: Any = None) -> Any:
    """Return a column of any library as a Series, with the ``index`` if that has its length."""
    import pandas as pd

    library = library_of(column)
    if library == "pandas" and isinstance(column.dtype, pd.ArrowDtype):
        import pyarrow as pa

        column = _from_arrow(pa.array(getattr(column, "array", column)))
    elif library == "pyarrow":
        column = _from_arrow(column)
    elif library == "polars":
        column = _from_polars(column)
    elif library != "pandas":
        column = as_objects(column)
        column = column.astype(column.dtype.newbyteorder("="), copy=False)
    series = pd.Series(column, copy=False).reset_index(drop=True)
    if index is not None and len(index) == len(series):
        series.index = index
    if series.dtype != object:
        return series
    inferred = pd.api.types.infer_dtype(series)
    if inferred in ("date", "datetime"):
        return pd.to_datetime(series)
    return series.astype(_OF_OBJECTS[inferred]) if inferred in _OF_OBJECTS else series


def _from_arrow(column: Any) -> Any:
    import pandas as pd

    if column.null_count and "int" in str(column.type).partition("<")[0]:
        # Integers with a null would otherwise become floats.
        return column.to_pandas(types_mapper=pd.ArrowDtype)
    return column.to_pandas()


def _from_polars(column: Any) -> Any:
    import pandas as pd

    dtype = column.dtype
    series = pd.Series(column.to_numpy(), copy=False)
    if hasattr(dtype, "categories") and str(dtype).startswith("Enum"):
        return pd.Categorical(series, dtype.categories.to_list(), ordered=True)
    if getattr(dtype, "time_zone", None):
        return series.dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    if dtype.is_integer() and series.dtype.kind == "f":
        # Floats cannot hold every integer of 64 bits.
        whole = pd.Series(column.fill_null(0).to_numpy())
        return as_nullable(whole).mask(series.isna())
    return series


def with_inferred_type(data: Any, index: Any) -> Any:
    """Return a column of objects that are all numbers or all booleans in a type for those.

    A NumPy array then becomes a Series with this ``index``.
    """
    if getattr(data, "ndim", None) != 1 or data.dtype != object:
        return data
    import pandas as pd

    inferred = pd.api.types.infer_dtype(data)
    if inferred in ("mixed", "mixed-integer"):
        is_number = (isinstance(entry, (int, float, np.bool_)) for entry in data[~pd.isna(data)])
        inferred = "floating" if all(is_number) else inferred
    if inferred not in _OF_OBJECTS:
        return data
    series = data if hasattr(data, "iloc") else pd.Series(data, index)
    if _OF_OBJECTS[inferred] == "Float64":
        return series.mask(series.isna(), np.nan).astype(float)
    return widened(series.astype(_OF_OBJECTS[inferred]))


def kind_of(series: Any) -> Kind:
    letter = series.dtype.kind
    if letter in _NUMBERS:
        return Kind("numbers", _NUMBERS[letter])
    if series.dtype.name == "category":
        return Kind("categories", (list(map(as_level, series.cat.categories)), series.cat.ordered))
    if letter == "M":
        zone = series.dt.tz
        return Kind("dates") if zone is None else Kind("dates with a time zone", str(zone))
    return Kind("durations" if letter == "m" else "text")


def conformed(series: Any, name: str, fitted: Kind) -> Any:
    """Return a column of new rows as the kind that was ``fitted``, or refuse it."""
    import pandas as pd

    present = kind_of(series)
    if present == fitted:
        return series
    if fitted.family == "categories":
        known, is_ordered = fitted.detail
        values = series.astype(object).map(as_level)
        categories = list(dict.fromkeys([*known, *values.dropna().unique()]))
        return values.astype(pd.CategoricalDtype(categories, is_ordered))
    if present.family == fitted.family == "numbers":
        return _as_numbers(series, fitted.detail)
    if series.isna().all():
        nulls = {"numbers": np.nan, "text": None, "durations": np.timedelta64("NaT", "us")}
        values = np.full(len(series), nulls.get(fitted.family, np.datetime64("NaT", "us")))
        blank = pd.Series(values, series.index)
        if fitted.family == "numbers":
            return _as_numbers(blank, fitted.detail)
        return blank if fitted.detail is None else blank.dt.tz_localize(fitted.detail)
    if present.family == "categories":
        return conformed(as_series(np.asarray(series, object), series.index), name, fitted)
    if present.family != fitted.family:
        raise ValueError(
            f"data column {name!r} holds {present.family}, but the model has {fitted.family} there"
        )
    return series.dt.tz_convert(fitted.detail)


def _as_numbers(series: Any, wanted: str | None) -> Any:
    """Return numbers as the ``wanted`` type, if that holds them exactly.

    A null among integers makes them floats in pandas, and their text would then end in ".0".
    """
    if wanted is None:
        return series
    values = series.to_numpy(np.float64, na_value=np.nan)
    present = values[~np.isnan(values)]
    if wanted == "floats":
        return series.astype(np.float64)
    if wanted == "booleans" and np.isin(present, (0, 1)).all():
        return series.astype(np.float64).astype("boolean")
    if wanted == "integers" and (present == present.round()).all() and (abs(present) < 2**53).all():
        return series.astype(np.float64).astype("Int64")
    return series


def widened(column: Any) -> Any:
    """Return integers in a type of 64 bits. They and booleans are nullable only if need be."""
    letter = column.dtype.kind
    if letter not in "biu":
        return column
    if letter == "b":
        dtype = "bool"
    elif letter == "u" and column.dtype.itemsize == 8:
        dtype = "uint64"
    else:
        dtype = "int64"
    return column.astype(_NULLABLE[dtype] if getattr(column, "hasnans", False) else dtype)


def as_operand(column: Any, name: str, as_floats: bool = False) -> Any:
    """Return a column as the pass takes it: numbers as a read-only NumPy array of 64 bits.

    Anything else is a Series of this ``name``, as are integers and booleans with a null, unless the
    integers are wanted ``as_floats``.
    """
    letter = column.dtype.kind
    if letter == "f" or (letter in "iu" and as_floats):
        if isinstance(column, np.ndarray):
            values = column.astype(np.float64, copy=False).view()
        else:
            values = column.to_numpy(np.float64, na_value=np.nan).view()
    else:
        column = widened(column)
        if letter not in "biu" or not isinstance(column.dtype, np.dtype):
            return column.rename(name)
        values = np.asarray(column).view()
    values.flags.writeable = False
    return values


def as_nullable(series: Any) -> Any:
    """Return integers and booleans in the type that stays what it is beside a null."""
    if series.dtype.kind not in "biu":
        return series
    series = widened(series)
    return series.convert_dtypes() if isinstance(series.dtype, np.dtype) else series


def with_nan(column: Any) -> Any:
    """Return a Series of a nullable type with NaN for its nulls, as NumPy would have them."""
    if not getattr(column, "hasnans", False) or isinstance(column.dtype, np.dtype):
        return column
    if column.dtype.kind in "biuf":
        return column.astype(np.float64)
    if column.dtype.name == "string":
        return column.astype(object).mask(column.isna(), np.nan)
    return column


def with_stand_ins(series: Any, gaps: Array) -> Any:
    """Return a Series with one of its values in its ``gaps``, or with False if it is booleans."""
    letter = series.dtype.kind
    if letter == "b":
        return series.mask(gaps, False).astype(bool)
    if not gaps.all():
        rows = np.where(gaps, gaps.argmin(), np.arange(len(gaps)))
        filled = series.iloc[rows].set_axis(series.index)
        return widened(filled.infer_objects() if filled.dtype == object else filled)
    if letter in "iu":
        return widened(series.fillna(0))
    is_text = series.dtype.name in ("object", "string", "str")
    return series.fillna("") if is_text else series
