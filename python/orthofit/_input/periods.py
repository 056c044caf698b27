"""Numbers the periods of a column of times, which are whole numbers or dates."""

from typing import NamedTuple

import numpy as np

from orthofit._input.arrays import Array
from orthofit._input.numbers import MICROSECONDS_A_DAY
from orthofit._input.sample import as_matrix
from orthofit._input.tables import Table

_MICROSECONDS_A_WEEK = 7 * MICROSECONDS_A_DAY
_MICROSECONDS_A_MONTH = 30.436875 * MICROSECONDS_A_DAY
"""The length of the mean Gregorian month."""

_FIRST_TIMES = 1024


class TimeStep(NamedTuple):
    """The time from one period to the next."""

    length: float
    """For dates, this is in microseconds."""
    of_dates: bool


def steps_of(time: Table, step: TimeStep | None = None) -> tuple[Table, TimeStep]:
    """Return times as whole steps since the first, and the step.

    If no ``step`` is given, it is the longest that suits all the times.
    """
    if time.width != 1:
        raise ValueError(f"time must be one column, not {time.width}")
    values = as_matrix(time)[:, 0]
    is_known = np.isfinite(values)
    known = values[is_known]
    if step is not None and len(known) and step.of_dates != bool(time.times):
        raise ValueError(f"time must be {'dates' if step.of_dates else 'numbers'}, as in the fit")
    length = None if step is None else step.length
    if time.times:
        ticks, length = _periods_of(known, length)
    else:
        is_invalid = (known % 1 != 0) | (abs(known) > 2**62)
        if is_invalid.any():
            raise ValueError(
                f"time must be whole numbers or dates, but it holds {known[is_invalid.argmax()]:g}"
            )
        # Integers are taken from the column itself, since float64 may have rounded them.
        chunks = time.parts[0]
        are_integers = all(chunk.dtype.kind in "iu" for chunk in chunks)
        ticks = (np.concatenate(chunks).ravel() if are_integers else known).astype(np.int64)
        if len(ticks):
            ticks -= ticks.min()
        # A few rows nearly always show that the step is 1, which spares dividing them all.
        divisor = 1 if np.gcd.reduce(ticks[:_FIRST_TIMES]) == 1 else int(np.gcd.reduce(ticks))
        if length is None:
            length = divisor or 1
        elif divisor % length:
            raise ValueError(f"time must be on the fit's step, which is {length}")
        if length != 1:
            ticks //= int(length)
    values[is_known] = ticks
    return time._replace(parts=[[values]], units={}), TimeStep(length, bool(time.times))


def _periods_of(days: Array, step: float | None) -> tuple[Array, float]:
    """Return the number of each date's period, counted from the first date, and the step."""
    ticks = np.round(days * MICROSECONDS_A_DAY).astype(np.int64)
    distinct, positions = np.unique(ticks, return_inverse=True)
    gaps = np.diff(distinct)
    if not len(gaps):
        return positions, step or float(MICROSECONDS_A_DAY)
    if step is None:
        step = _usual_step(gaps)
    periods = np.round(gaps / step)
    if (abs(gaps / step - periods) > 0.3).any() or not periods.all():
        raise ValueError(
            "time is not on a regular step; round it, or give the number of each period"
        )
    return np.append(0, periods.cumsum()).astype(np.int64)[positions], step


def _usual_step(gaps: Array) -> float:
    """Return the length of a period, from the gaps between distinct dates in microseconds.

    Holidays, summer time and the lengths of months may make those gaps uneven.
    """
    step = float(gaps.min())
    if step != np.gcd.reduce(gaps):
        step = gaps[gaps < 1.5 * step].mean()
        # A step that is near a multiple of a calendar unit is rounded to that multiple, so that
        # a long gap comes out as a whole number of steps too.
        for unit in (_MICROSECONDS_A_MONTH / 2, _MICROSECONDS_A_WEEK, MICROSECONDS_A_DAY):
            count = round(step / unit)
            if abs(step / unit - count) < 0.05 * min(count, 4):
                step = count * unit
                break
    return float(step)
