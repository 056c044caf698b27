"""`autoregress` and `lag_matrix`."""

import math
from collections.abc import Sequence
from typing import Any, Literal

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


def _lagged(y: Any, lags: int | Sequence[int]) -> tuple[Array, list[int], Table, Table]:
    """Return the series, its lags, and views of it as the inputs and the target."""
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
        longest, count = max(chosen, default=0), len(chosen)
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
    return series, list(chosen), inputs, Table([[series[longest:]]], rows, 1, True, table.names)


def lag_matrix(y: Any, lags: int | Sequence[int]) -> tuple[Array, Array]:
    """Return ``(A, target)``, where row ``i`` of ``A`` holds the values before ``target[i]``.

    ``lags`` is a count or a list. The columns are in ascending order of lag, so lag 1 is first.
    """
    _, _, inputs, target = _lagged(y, lags)
    return as_matrix(inputs), as_matrix(target)[:, 0]


def autoregress(
    y: Any,
    lags: int | Sequence[int],
    *,
    intercept: bool = True,
    l2: ArrayLike = 0.0,
    select: Literal["aic", "bic"] | None = None,
) -> Fit:
    """Fit a series on its own past, as ``fit(*lag_matrix(y, lags))`` but with no matrix.

    The result's ``forecast(steps)`` continues the series.

    Parameters
    ----------
    y : (m,) array_like
        With no missing values.
    lags : int or list of int
        A count, for the lags from 1 up to it, or the lags themselves.
    intercept, l2
        As in `fit`.
    select : {"aic", "bic"}, optional
        The criterion that chooses how many of the lags to keep. All orders are judged on the same
        rows, and the best is then fitted to all that it can use. It takes no ``l2``.
    """
    series, chosen, inputs, target = _lagged(y, lags)
    if np.ndim(l2) and np.ndim(lags) and chosen != np.asarray(lags).tolist():
        raise ValueError("with a penalty for each lag, list the lags in ascending order")
    if not (finite := np.isfinite(series)).all():
        raise ValueError(
            f"y has a missing or infinite value at row {finite.argmin()}; fill it in, or use "
            'fit(*lag_matrix(y, lags), missing="drop")'
        )
    if select is not None:
        if select not in ("aic", "bic"):
            raise ValueError(f'select must be "aic" or "bic", not {select!r}')
        if np.any(l2):
            raise ValueError("select judges fits with no penalty, so it takes no l2")
        if inputs.rows <= len(chosen) + intercept:
            raise ValueError(
                f"the series has {len(series)} values, too few to choose among {len(chosen)} lags"
            )
        summaries = _orthofit.Summaries(
            linear_layout(inputs.width, bool(intercept)), Sample(inputs, target, None)
        )
        order = summaries.best_order(2.0 if select == "aic" else math.log(inputs.rows))
        series, chosen, inputs, target = _lagged(y, chosen[: max(order, not intercept)])
        l2 = 0.0
    model = fit(inputs, target, intercept=intercept, l2=l2)
    model._series = Series(chosen, series[inputs.rows :].astype(np.float64).tolist())
    return model
