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
"""The unit of every column of times in a model of stored format 1, which told no kinds apart."""
CALENDAR_DATES = {
    calendar: f"dates of the {calendar} calendar"
    for calendar in ("noleap", "all_leap", "360_day", "julian")
}
"""The unit of cftime's dates, for each calendar whose days are not those of NumPy's dates."""
TIMES = (DATES, INSTANTS, DURATIONS, ANY_TIME, *CALENDAR_DATES.values())

Numbers = tuple[NDArray[Any], str | None]
"""A column's values and their unit: one of `TIMES`, a physical unit, or None for plain numbers."""

MICROSECONDS_A_DAY = 86_400_000_000

NULLS = ("NoneType", "NAType", "NaTType")
"""The names of the types of None, and of pandas' NA and NaT."""


def library_of(value: Any) -> str:
    """Return "pandas", "polars", "pyarrow" or "astropy" for a value of that library, or else ""."""
    return _library_of_type(type(value))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=256)
def _library_of_type(kind: type) -> str:
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return next(
        (name for name in ("pandas", "polars", "pyarrow", "astropy") if name in packages), ""
    )


def as_objects(values: Any) -> NDArray[Any]:
    """Return ``numpy.asanyarray(values)``, but as an array of objects for a list that holds text.

    NumPy would turn the numbers and NaNs in such a list into text too.
    """
    array = np.asanyarray(values)
    is_mixed = array.dtype.kind in "SU" and isinstance(values, (list, tuple))
    return np.array(values, object) if is_mixed else array


def is_duration(value: Any) -> bool:
    return isinstance(value, (datetime.timedelta, np.timedelta64))


def is_same_unit(a: str, b: str) -> bool:
    """Whether two units agree. `ANY_TIME` agrees with every unit of time."""
    return a == b or (ANY_TIME in (a, b) and a in TIMES and b in TIMES)


def as_numbers(values: NDArray[Any], place: str) -> Numbers:
    """Return an array as numbers, with their unit. ``place`` names the array in messages.

    Durations become days, and dates become days since 1970-01-01. None, NaT and masked entries
    become NaN.
    """
    physical_unit = getattr(values, "unit", None)
    if np.ma.is_masked(values):
        numbers, unit = _convert_with_gaps(np.asarray(values), np.ma.getmaskarray(values), place)
    else:
        numbers, unit = _convert(np.asarray(values), place)
    if physical_unit is not None:
        unit = f"quantities in {str(physical_unit) or 'no unit'}"
    return numbers, unit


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
    is_long_double = values.dtype.char == "g"
    return (values.astype(np.float64) if is_long_double else values), None


def _convert_with_gaps(values: NDArray[Any], is_missing: Any, place: str) -> Numbers:
    """Convert the entries that are present, and put NaN wherever ``is_missing`` is set."""
    present, unit = _convert(values[~is_missing], place)
    result = np.full(values.shape, np.nan, present.dtype if present.dtype.kind in "fc" else float)
    result[~is_missing] = present
    return result, unit


def _from_objects(values: NDArray[Any], place: str) -> Numbers:
    """Convert an array of Python objects, by the types that it holds."""
    kinds = set(map(type, values.flat))
    null_kinds = {kind for kind in kinds if kind.__name__ in NULLS}
    # A join of tables fills the gaps in a column of any type with the float NaN.
    float_kinds = {kind for kind in kinds if issubclass(kind, float) and len(kinds) > 1}
    if null_kinds or float_kinds:
        is_missing = [
            type(entry) in null_kinds or (type(entry) in float_kinds and entry != entry)
            for entry in values.flat
        ]
        if any(is_missing):
            return _convert_with_gaps(values, np.reshape(is_missing, values.shape), place)

    def all_are(*families: type) -> bool:
        return bool(kinds) and all(issubclass(kind, families) for kind in kinds)

    if any(issubclass(kind, (str, bytes)) for kind in kinds):
        raise NotNumbersError(place, "text")
    if all_are(datetime.date, np.datetime64):
        return _from_dates(values, place)
    if all_are(datetime.timedelta, np.timedelta64):
        return _convert(values.astype("m8[us]"), place)
    if kinds and all(kind.__module__.startswith("cftime") for kind in kinds):
        return _from_cftime(values, place)
    if kinds and all(hasattr(kind, "start_time") for kind in kinds):
        return _from_dates(np.vectorize(lambda period: period.start_time, [object])(values), place)
    names = ", ".join(sorted(kind.__name__ for kind in kinds))
    # NumPy would silently cast a time to its count of ticks, and a complex number to its real part.
    if any(issubclass(kind, (np.datetime64, np.timedelta64, np.complexfloating)) for kind in kinds):
        raise NotNumbersError(place, f"values of type {names}")
    try:
        return values.astype(np.float32 if all_are(np.float32) else np.float64), None
    except (TypeError, ValueError, OverflowError) as error:
        raise NotNumbersError(place, f"values of type {names}") from error


def _from_dates(values: NDArray[Any], place: str) -> Numbers:
    """Convert an array of date objects, of which all or none must have a time zone."""
    has_zone = {getattr(time, "tzinfo", None) is not None for time in values.flat}
    if len(has_zone) > 1:
        raise ValueError(f"{place} holds both {INSTANTS} and {DATES}")
    unit = DATES
    if any(has_zone):
        values = np.vectorize(_in_utc, [object])(values)
        unit = INSTANTS
    days, _ = _convert(values.astype("M8[us]"), place)
    return days, unit


def _from_cftime(values: NDArray[Any], place: str) -> Numbers:
    """Convert an array of cftime's dates to days since 1970-01-01 of their own calendar."""
    import cftime

    calendars = sorted({date.calendar for date in values.flat})
    if len(calendars) > 1:
        raise ValueError(f"{place} holds dates of several calendars: {calendars}")
    days = cftime.date2num(values, "days since 1970-01-01", calendars[0])
    return np.asarray(days, np.float64), CALENDAR_DATES.get(calendars[0], DATES)


def _in_utc(time: datetime.datetime) -> datetime.datetime:
    return time.astimezone(datetime.timezone.utc).replace(tzinfo=None)


def refuse_quantities(value: Any, name: str) -> None:
    """Refuse a parameter of a basis that has an astropy unit.

    A basis is made before it meets its input, so it cannot convert to the input's unit.
    """
    parts = value if isinstance(value, (list, tuple)) else [value]
    if any(library_of(part) == "astropy" and getattr(part, "unit", None) for part in parts):
        raise TypeError(f"{name} has a unit; give it as a plain number, in the unit of x")
