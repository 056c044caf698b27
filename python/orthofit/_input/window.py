"""Reads the arguments of `rolling` that say which rows each fit has."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from orthofit._input.arrays import Array
from orthofit._input.numbers import DURATIONS, MICROSECONDS_A_DAY, as_objects, is_duration
from orthofit._input.options import as_count
from orthofit._input.sample import as_matrix, read_columns


def read_times(time: Any, rows: int) -> Array:
    """Return numbers, dates or durations, with all their digits.

    Dates with a time zone are in UTC.
    """
    table = read_columns(time, "time")
    if (table.rows, table.width) != (rows, 1):
        raise ValueError(
            f"time must be one column of {rows} rows, not {table.rows} x {table.width}"
        )
    values = as_matrix(table)[:, 0]
    if not (is_finite := np.isfinite(values)).all():
        raise ValueError(f"time has a missing or infinite value at row {is_finite.argmin()}")
    unit = getattr(getattr(time, "dtype", None), "unit", None)
    own = (
        np.asarray(time, f"M8[{unit}]")
        if unit and getattr(time.dtype, "tz", None)
        else as_objects(time)
    )
    if own.size == rows and own.dtype.kind in ("mM" if table.times else "iu"):
        # Months and years differ in length.
        is_uneven = own.dtype.kind == "M" and np.datetime_data(own.dtype)[0] in ("Y", "M")
        return np.asarray(own.astype("M8[D]") if is_uneven else own).reshape(-1)
    if not table.times:
        return np.asarray(values)
    ticks = np.round(values * MICROSECONDS_A_DAY).astype(np.int64)
    return np.asarray(ticks.view("m8[us]" if table.units[0] == DURATIONS else "M8[us]"))


class Window(NamedTuple):
    """With no length and no halflife, it expands.

    Both are in ticks of the ``times``, or else in rows.
    """

    length: float | None
    halflife: float | None
    times: Array | None

    @classmethod
    def read(cls, window: Any, halflife: Any, times: Array | None) -> "Window":
        if window is not None and halflife is not None:
            raise ValueError("give a window or a halflife, not both")
        name, given = ("window", window) if halflife is None else ("halflife", halflife)
        length = None if given is None else _in_ticks(given, name, times)
        if times is not None:
            is_whole = times.dtype.kind in "mMi" or (
                times.dtype.kind == "u" and times.max(initial=0) < 2**63
            )
            times = np.ascontiguousarray(
                times.astype(np.int64 if is_whole else np.float64, copy=False)
            )
        return cls(length, None, times) if halflife is None else cls(None, length, times)


def _in_ticks(given: Any, name: str, times: Array | None) -> float:
    if isinstance(given, str):
        raise TypeError(
            f"{name} must be a number or a timedelta, as from pandas.Timedelta, not {given!r}"
        )
    on_dates = times is not None and times.dtype.kind in "mM"
    if on_dates and times is not None and is_duration(given):
        duration = (
            given.to_timedelta64() if hasattr(given, "to_timedelta64") else np.timedelta64(given)
        )
        if np.datetime_data(duration.dtype)[0] in ("Y", "M"):
            raise ValueError(f"{name} is in months or years, whose lengths vary; give it in days")
        unit, count = np.datetime_data(times.dtype)
        # In the finer unit, a long duration would overflow.
        own = np.timedelta64(1, np.datetime_data(duration.dtype)[0])  # type: ignore[call-overload]
        tick = np.timedelta64(count, unit)  # type: ignore[call-overload]
        number = float(duration / own)
        length = float(number * (own / tick) if own >= tick else number / (tick / own))
    elif is_duration(given):
        raise TypeError(f"{name} is a duration, so it needs time, with the date of each row")
    elif on_dates:
        raise TypeError(
            f"time holds dates, so {name} must be a timedelta, not {given!r}; to count "
            "rows, leave time out"
        )
    elif times is None and name == "window":
        length = min(as_count(given, name, 1), 2**52)
    elif isinstance(given, numbers.Real):
        length = float(given)
    else:
        raise TypeError(f"{name} must be a number or a timedelta, not {given!r}")
    if not length > 0:
        raise ValueError(f"{name} must be above zero, not {given!r}")
    return length
