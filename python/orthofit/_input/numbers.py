"""Turns a column of any type into numbers that the core reads, and says what they count."""

import datetime
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orthofit._errors import NotNumbersError

DATES = "dates with no time zone"
INSTANTS = "dates with a time zone"
DURATIONS = "durations"
ANY_TIME = "dates or durations"
"""What a model of stored format 1 knows of a column of times."""
TIMES = (DATES, INSTANTS, DURATIONS, ANY_TIME)

Numbers = tuple[NDArray[Any], str | None]
"""Values, and their unit: one of `TIMES`, a physical one, or None for plain numbers."""

MICROSECONDS_A_DAY = 86_400_000_000

NULLS = ("NoneType", "NAType", "NaTType")


def library_of(value: Any) -> str:
    return _library_of_type(type(value))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=256)
def _library_of_type(kind: type) -> str:
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return next(
        (name for name in ("pandas", "polars", "pyarrow", "astropy") if name in packages), ""
    )


def as_objects(values: Any) -> NDArray[Any]:
    """As ``numpy.asanyarray``, but numbers and NaNs in a list with text do not become text."""
    array = np.asanyarray(values)
    is_mixed = array.dtype.kind in "SU" and isinstance(values, (list, tuple))
    return np.array(values, object) if is_mixed else array


def is_duration(value: Any) -> bool:
    return isinstance(value, (datetime.timedelta, np.timedelta64))


def is_same_unit(a: str, b: str) -> bool:
    return a == b or (ANY_TIME in (a, b) and a in TIMES and b in TIMES)


def as_numbers(values: NDArray[Any], place: str) -> Numbers:
    """Times become days, dates since 1970-01-01. None, NaT and masked entries become NaN."""
    unit = getattr(values, "unit", None)
    if np.ma.is_masked(values):
        numbers = _with_gaps(np.asarray(values), np.ma.getmaskarray(values), place)
    else:
        numbers = _convert(np.asarray(values), place)
    return numbers if unit is None else (numbers[0], f"quantities in {str(unit) or 'no unit'}")


def _convert(values: NDArray[Any], place: str) -> Numbers:
    kind = values.dtype.kind
    if kind == "M":
        return (values - np.datetime64("1970-01-01")) / np.timedelta64(1, "D"), DATES
    if kind == "m":
        if np.datetime_data(values.dtype)[0] in ("Y", "M"):
            raise ValueError(f"{place} is in months or years, whose lengths vary; give it in days")
        return values / np.timedelta64(1, "D"), DURATIONS
    if kind == "O":
        return _from_objects(values, place)
    if kind not in "biufc":
        raise NotNumbersError(place, "text" if kind in "SUT" else f"values of type {values.dtype}")
    return (values.astype(np.float64) if values.dtype.char == "g" else values), None


def _with_gaps(values: NDArray[Any], missing: Any, place: str) -> Numbers:
    present, unit = _convert(values[~missing], place)
    result = np.full(values.shape, np.nan, present.dtype if present.dtype.kind in "fc" else float)
    result[~missing] = present
    return result, unit


def _from_objects(values: NDArray[Any], place: str) -> Numbers:
    kinds = set(map(type, values.flat))
    nulls = {kind for kind in kinds if kind.__name__ in NULLS}
    # A join fills the gaps of any column with the float NaN.
    floats = {kind for kind in kinds if issubclass(kind, float) and len(kinds) > 1}
    if nulls or floats:
        gaps = [
            type(each) in nulls or (type(each) in floats and each != each) for each in values.flat
        ]
        if any(gaps):
            return _with_gaps(values, np.reshape(gaps, values.shape), place)

    def all_are(*families: type) -> bool:
        return bool(kinds) and all(issubclass(kind, families) for kind in kinds)

    if any(issubclass(kind, (str, bytes)) for kind in kinds):
        raise NotNumbersError(place, "text")
    if all_are(datetime.date, np.datetime64):
        return _from_dates(values, place)
    if all_are(datetime.timedelta, np.timedelta64):
        return _convert(values.astype("m8[us]"), place)
    if kinds and all(hasattr(kind, "start_time") for kind in kinds):
        return _from_dates(np.vectorize(lambda period: period.start_time, [object])(values), place)
    names = ", ".join(sorted(kind.__name__ for kind in kinds))
    # NumPy would cast these: a time to its count of ticks, a complex number to its real part.
    if any(issubclass(kind, (np.datetime64, np.timedelta64, np.complexfloating)) for kind in kinds):
        raise NotNumbersError(place, f"values of type {names}")
    try:
        return values.astype(np.float32 if all_are(np.float32) else np.float64), None
    except (TypeError, ValueError, OverflowError) as error:
        raise NotNumbersError(place, f"values of type {names}") from error


def _from_dates(values: NDArray[Any], place: str) -> Numbers:
    zoned = {getattr(time, "tzinfo", None) is not None for time in values.flat}
    if len(zoned) > 1:
        raise ValueError(f"{place} holds both {INSTANTS} and {DATES}")
    if True in zoned:
        values = np.vectorize(_in_utc, [object])(values)
    return _convert(values.astype("M8[us]"), place)[0], INSTANTS if True in zoned else DATES


def _in_utc(time: datetime.datetime) -> datetime.datetime:
    return time.astimezone(datetime.timezone.utc).replace(tzinfo=None)


def refuse_quantities(value: Any, name: str) -> None:
    """A basis is made before it meets the unit of its input."""
    parts = value if isinstance(value, (list, tuple)) else [value]
    if any(library_of(own) == "astropy" and getattr(own, "unit", None) for own in parts):
        raise TypeError(f"{name} has a unit; give it as a plain number, in the unit of x")
