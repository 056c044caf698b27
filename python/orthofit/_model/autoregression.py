"""`autoregress` and `lag_matrix`."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._input.arrays import Array
from orthofit._input.options import as_count
from orthofit._input.sample import Sample, as_matrix, linear_layout, read_columns
from orthofit._input.tables import Table
from orthofit._model.fit import Fit, Series
from orthofit._model.regression import fit
from orthofit._terms.inputs import MAX_COLUMNS


class _Lagged(NamedTuple):
    """A series, set out for a regression on its own past."""

    series: Array
    lags: list[int]
    """The lags, in ascending order."""
    inputs: Table
    """A view of the series for each lag."""
    target: Table
    """A view of the values that come late enough to have every lag."""


def _lagged(y: Any, lags: int | Sequence[int]) -> _Lagged:
    """Read the series ``y``, and set it out for ``lags``, which is a count or a list."""
    table = read_columns(y, "y")
    if table.width != 1:
        raise ValueError(f"y must be one series, but it has {table.width} columns")
    chunks = table.parts[0]
    series = (chunks[0] if len(chunks) == 1 else np.concatenate(chunks)).reshape(-1)
    chosen: Sequence[int]
    if np.ndim(lags) == 0:
        longest = count = as_count(lags, "lags", 0)
        chosen = range(1, longest + 1)
    else:
        chosen = sorted(as_count(lag, "each lag", 1) for lag in np.asarray(lags).tolist())
        longest = max(chosen, default=0)
        count = len(chosen)
        if len(set(chosen)) != count:
            raise ValueError(f"lags must not repeat: {chosen}")
    if longest >= len(series):
        raise ValueError(
            f"the series has {len(series)} values, so it is too short for lag {longest}"
        )
    if count > MAX_COLUMNS:
        raise ValueError(f"there are {count:,} lags, and the limit is {MAX_COLUMNS:,}")
    rows = len(series) - longest
    parts = [[series[longest - lag :][:rows]] for lag in chosen]
    inputs = Table(parts, rows, count, False, [f"lag {lag}" for lag in chosen])
    target = Table([[series[longest:]]], rows, 1, True, table.names)
    return _Lagged(series, list(chosen), inputs, target)


def _best_lags(lagged: _Lagged, criterion: str, intercept: bool) -> list[int]:
    """Return as many of the shortest lags as give the least "aic" or "bic"."""
    inputs = lagged.inputs
    if inputs.rows <= len(lagged.lags) + intercept:
        raise ValueError(
            f"the series has {len(lagged.series)} values, too few to choose among "
            f"{len(lagged.lags)} lags"
        )
    layout = linear_layout(inputs.width, bool(intercept))
    summaries = _orthofit.Summaries(layout, Sample(inputs, lagged.target, None))
    price_per_lag = 2.0 if criterion == "aic" else math.log(inputs.rows)
    order = summaries.best_order(price_per_lag)
    if not intercept:
        # A model needs at least one column.
        order = max(order, 1)
    return lagged.lags[:order]


def lag_matrix(y: Any, lags: int | Sequence[int]) -> tuple[Array, Array]:
    """Return ``(A, target)``, the matrix and the right side of an autoregression of ``y``.

    ``target`` is the series without its first values, which lack some lag. Row ``i`` of ``A`` holds
    the lagged values of ``target[i]``, in ascending order of lag. ``A`` has no constant column.
    ``lags`` is a list of lags, or a count, which means every lag from 1 up to it.
    """
    lagged = _lagged(y, lags)
    return as_matrix(lagged.inputs), as_matrix(lagged.target)[:, 0]


def autoregress(
    y: Any,
    lags: int | Sequence[int],
    *,
    intercept: bool = True,
    l2: ArrayLike = 0.0,
    select: Literal["aic", "bic"] | None = None,
) -> Fit:
    """Fit a series to its own past values, and return a `Fit` that can `Fit.forecast` it.

    The result is that of ``fit(*lag_matrix(y, lags))``, but the matrix is never built.

    Parameters
    ----------
    y : (m,) array_like
        The series, which must have no missing values.
    lags : int or list of int
        The lags, or a count, which means every lag from 1 up to it.
    intercept, l2
        As in `fit`.
    select : {"aic", "bic"}, optional
        The criterion that chooses how many of the lags to keep. All the orders are compared on the
        same rows, and the best is then refitted on every row that it can use. This cannot be
        combined with ``l2``.
    """
    lagged = _lagged(y, lags)
    if np.ndim(l2) and np.ndim(lags) and lagged.lags != np.asarray(lags).tolist():
        raise ValueError("with a penalty for each lag, list the lags in ascending order")
    is_finite = np.isfinite(lagged.series)
    if not is_finite.all():
        raise ValueError(
            f"y has a missing or infinite value at row {is_finite.argmin()}; fill it in, or use "
            'fit(*lag_matrix(y, lags), missing="drop")'
        )
    if select is not None:
        if select not in ("aic", "bic"):
            raise ValueError(f'select must be "aic" or "bic", not {select!r}')
        if np.any(l2):
            raise ValueError("select judges fits with no penalty, so it takes no l2")
        lagged = _lagged(y, _best_lags(lagged, select, intercept))
        l2 = 0.0
    model = fit(lagged.inputs, lagged.target, intercept=intercept, l2=l2)
    recent = lagged.series[lagged.inputs.rows :]
    model._series = Series(lagged.lags, recent.astype(np.float64).tolist())
    return model
