"""``lag``, ``lead`` and ``diff``: by the order of the rows, or by the unit and time of a panel."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from orthofit._formula.series import as_nullable
from orthofit._input.arrays import Array
from orthofit._input.options import as_count
from orthofit._input.panel import Panel

LONGEST_SHIFT = 2**52
"""A shift by more steps than this is refused, since float64 would round it."""


def _as_series(column: Any) -> Any:
    import pandas as pd

    return column if isinstance(column, pd.Series) else pd.Series(column)


def _subtractable(series: Any) -> Any:
    """Return booleans and unsigned integers as floats, since a difference may be negative."""
    return series.astype(float) if series.dtype.kind in "bu" else series


def lag(column: Any, k: int = 1, *, offset: int | None = None) -> Any:
    """Return the value that is ``k`` rows earlier. Stored models may call that ``offset``."""
    return _as_series(column).shift(k if offset is None else offset)


def lead(column: Any, k: int = 1) -> Any:
    """Return the value that is ``k`` rows later."""
    return lag(column, -k)


def diff(column: Any, k: int = 1) -> Any:
    """Return the value less that of ``k`` rows earlier."""
    series = _subtractable(_as_series(column))
    return series - lag(series, k)


FUNCTIONS = {"lag": lag, "lead": lead, "diff": diff}


def is_shift(function: Any) -> bool:
    """Return whether a function is one of these three, and not the caller's of the same name."""
    return any(function is shift for shift in FUNCTIONS.values())


class Shifted(NamedTuple):
    """The result of one of the functions in a panel."""

    data: Any
    without_source: Array
    """The rows that need a row which the panel does not have."""
    looks_ahead: bool


def in_panel(
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    panel: Panel,
    without_source: Array | None,
) -> Shifted:
    """Call one of the functions by unit and time.

    Its column lacks the rows that ``without_source`` marks, if that has itself been shifted.
    """
    import pandas as pd

    arguments = inspect.signature(function).bind(*args, **kwargs).arguments
    steps = as_count(arguments.get("offset", arguments.get("k", 1)), "k", -LONGEST_SHIFT)
    if steps > LONGEST_SHIFT:
        raise ValueError(f"k must be at most {LONGEST_SHIFT}, not {steps}")
    if function is lead:
        steps = -steps
    series = _as_series(arguments["column"])
    series = as_nullable(_subtractable(series) if function is diff else series)
    sources = panel.earlier(steps)
    data = pd.Series(series.array.take(sources, allow_fill=True), series.index, name=series.name)
    lacks_source = sources < 0
    if without_source is not None:
        lacks_source |= without_source[sources]
        if function is diff:
            lacks_source |= without_source
    if function is diff:
        data = series - data
    return Shifted(data, np.asarray(lacks_source), steps < 0)
