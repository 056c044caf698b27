"""Reads the arguments of `rolling` that say which rows each fit has."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from orthofit._input.arrays import Array
from orthofit._input.numbers import DURATIONS, MICROSECONDS_A_DAY, as_objects, is_duration
from orthofit._input.options import as_count
from orthofit._input.sample import as_matrix, read_columns


def read_times(time: Any, rows: int) -> Array:
    """Return the time of each row as numbers, dates or durations, with all their digits.

    Dates with a time zone are returned in UTC.
    """
    table = read_columns(time, "time")
    if (table.rows, table.width) != (rows, 1):
        raise ValueError(
            f"time must be one column of {rows} rows, not {table.rows} x {table.width}"
        )
    values = as_matrix(table)[:, 0]
    is_finite = np.isfinite(values)
    if not is_finite.all():
        raise ValueError(f"time has a missing or infinite value at row {is_finite.argmin()}")
    # The table is float64, which may have rounded the times, so the user's own type is preferred.
    unit = getattr(getattr(time, "dtype", None), "unit", None)
    if unit and getattr(time.dtype, "tz", None):
        exact = np.asarray(time, f"M8[{unit}]")
    else:
        exact = as_objects(time)
    if exact.size == rows and exact.dtype.kind in ("mM" if table.times else "iu"):
        if exact.dtype.kind == "M" and np.datetime_data(exact.dtype)[0] in ("Y", "M"):
            # Months and years differ in length, so such dates are counted in days.
            exact = exact.astype("M8[D]")
        return np.asarray(exact).reshape(-1)
    if not table.times:
        return np.asarray(values)
    ticks = np.round(values * MICROSECONDS_A_DAY).astype(np.int64)
    return np.asarray(ticks.view("m8[us]" if table.units[0] == DURATIONS else "M8[us]"))


class Window(NamedTuple):
    """The rows that each fit of `rolling` takes.

    ``length`` and ``halflife`` are in ticks of the ``times``, or in rows if there are no times. A
    window that has neither expands: it takes every row so far.
    """

    length: float | None
    halflife: float | None
    times: Array | None

    @classmethod
    def read(cls, window: Any, halflife: Any, times: Array | None) -> "Window":
        """Read the arguments of `rolling`. ``times`` is the result of `read_times`, or None."""
        if window is not None and halflife is not None:
            raise ValueError("give a window or a halflife, not both")
        length = None if window is None else _in_ticks(window, "window", times)
        half_weight_age = None if halflife is None else _in_ticks(halflife, "halflife", times)
        if times is not None:
            fits_int64 = times.dtype.kind in "mMi" or (
                times.dtype.kind == "u" and times.max(initial=0) < 2**63
            )
            times = np.ascontiguousarray(
                times.astype(np.int64 if fits_int64 else np.float64, copy=False)
            )
        return cls(length, half_weight_age, times)


def _duration_in_ticks(given: Any, name: str, times: Array) -> float:
    """Return a duration in the unit of ``times``, which are dates or durations."""
    duration = given.to_timedelta64() if hasattr(given, "to_timedelta64") else np.timedelta64(given)
    duration_unit, _ = np.datetime_data(duration.dtype)
    if duration_unit in ("Y", "M"):
        raise ValueError(f"{name} is in months or years, whose lengths vary; give it in days")
    time_unit, units_per_tick = np.datetime_data(times.dtype)
    # The duration is counted in its own unit first, since in a finer one it might overflow.
    duration_tick = np.timedelta64(1, duration_unit)  # type: ignore[call-overload]
    time_tick = np.timedelta64(units_per_tick, time_unit)  # type: ignore[call-overload]
    count = float(duration / duration_tick)
    if duration_tick >= time_tick:
        return float(count * (duration_tick / time_tick))
    return float(count / (time_tick / duration_tick))


def _in_ticks(given: Any, name: str, times: Array | None) -> float:
    """Return a window or a halflife in ticks of ``times``, or in rows if there are no times."""
    if isinstance(given, str):
        raise TypeError(
            f"{name} must be a number or a timedelta, as from pandas.Timedelta, not {given!r}"
        )
    if times is not None and times.dtype.kind in "mM":
        if not is_duration(given):
            raise TypeError(
                f"time holds dates, so {name} must be a timedelta, not {given!r}; to count "
                "rows, leave time out"
            )
        length = _duration_in_ticks(given, name, times)
    elif is_duration(given):
        raise TypeError(f"{name} is a duration, so it needs time, with the date of each row")
    elif times is None and name == "window":
        length = min(as_count(given, name, 1), 2**52)
    elif isinstance(given, numbers.Real):
        length = float(given)
    else:
        raise TypeError(f"{name} must be a number or a timedelta, not {given!r}")
    if not length > 0:
        raise ValueError(f"{name} must be above zero, not {given!r}")
    return length
