"""Tries a function of which nothing is known on a few rows, to see whether it looks at
the others."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from orthofit._formula.values import as_array, missing_in, picked

TOLERANCE = 1e-6
"""A row's values may vary with the other rows by this share, as sums in float32 do."""

Trial = Callable[[Callable[[Any], Any]], Any]
"""Calls the function again, with each of its columns passed through the given change."""


def treats_rows_apart(trial: Trial, columns: Sequence[Any], result: Any, is_stream: bool) -> bool:
    """Whether a few rows, the extremes among them, get their values in ``result`` on their own."""
    whole = as_array(result)
    rows = _telling_rows(columns, len(whole))
    for chosen in [rows[::-1], *([row, row] for row in rows)] if rows else []:
        try:
            found = as_array(trial(lambda column: picked(column, chosen)))  # noqa: B023
        except Exception:
            return False
        if not _agree(found, whole[chosen]):
            return False
    if is_stream and rows:
        # All the rows of one chunk may be the same, so one gets a made-up neighbour too.
        try:
            found = as_array(trial(lambda column: _with_neighbour(picked(column, rows[:1] * 2))))
        except Exception:
            return True
        return _agree(found[:1], whole[rows[:1]])
    return True


def _telling_rows(columns: Sequence[Any], count: int) -> list[int]:
    """Return the first, middle and last rows, and each column's extremes and first gap."""
    if not count:
        return []
    rows = {0, count // 2, count - 1}
    for column in columns:
        values = as_array(column).reshape(count, -1)[:, 0]
        if values.dtype.kind in "biufmM":
            ends = np.fmin.reduce(values), np.fmax.reduce(values)
            rows |= {int(np.argmax(values == end)) for end in ends}
        if (gaps := missing_in(column)) is not None:
            rows.add(int(gaps.argmax()))
    return sorted(rows)


def _with_neighbour(twice: Any) -> Any:
    kind = getattr(getattr(twice, "dtype", None), "kind", None)
    if kind in ("i", "u", "f") and twice.ndim == 1:
        return twice.astype(np.float64) + np.array([0, 1 + abs(np.asarray(twice, float)[0])])
    return twice + np.array([0, 400], "m8[D]") if kind in ("m", "M") else twice


def _agree(a: Any, b: Any) -> bool:
    import pandas as pd

    is_missing = np.asarray(pd.isna(b))
    if a.shape != b.shape or (np.asarray(pd.isna(a)) != is_missing).any():
        return False
    a, b = a[~is_missing], b[~is_missing]
    if a.dtype.kind in "biuf" and b.dtype.kind in "biuf":
        return bool(np.allclose(a, b, TOLERANCE, 1e-12))
    return bool((a == b).all())
