"""`fit` and `autoregress`."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._arrays import Array
from orthofit._basis import MAX_COLUMNS, BasisLike
from orthofit._design import Design
from orthofit._fit import Fit, Group, Loss, Method, Series, quantile_of
from orthofit._inputs import Sample, as_count, as_matrix, read_columns
from orthofit._progress import progress_bar
from orthofit._tables import Table

CovType = Literal["classical", "HC0", "HC1", "HC2", "HC3"]
Missing = Literal["raise", "drop"]


def check_loss(loss: str, has_l2: bool) -> float | None:
    """Return the quantile of a loss, and refuse a penalty that does not go with it."""
    quantile = quantile_of(loss)
    if quantile is not None and has_l2:
        raise ValueError('loss="absolute" cannot be combined with l2; use l1, or the squared loss')
    return quantile


def fit(
    x: Any,
    y: Any,
    *,
    basis: BasisLike | None = None,
    intercept: bool = True,
    weights: Any = None,
    l2: ArrayLike = 0.0,
    l1: ArrayLike = 0.0,
    loss: Loss = "squared",
    cov_type: CovType = "classical",
    missing: Missing = "raise",
    progress: bool = False,
) -> Fit:
    """Minimise ``sum(weights * loss(residual)) + sum(l2 * w**2) + sum(l1 * abs(w))``.

    Parameters
    ----------
    x : (m,) or (m, d) array, list, or pandas, Polars or Arrow table or column
        Dates count as days since 1970-01-01. With no columns, the fit is the mean.
    y : (m,) or (m, k) of the same kinds
    basis : Polynomial, Fourier, Gaussian, a sum of them, or a function of a block of rows
        The columns to make from ``x``. By default they are the columns of ``x``.
    intercept : bool
        It is never penalised.
    weights : (m,) array_like, optional
        Not negative. A row of weight 0 is not an observation.
    l2, l1 : float, or one for each coefficient after the intercept
    loss : {"squared", "absolute"}
        The absolute loss does not go with ``l2``.
    cov_type : {"classical", "HC0", "HC1", "HC2", "HC3"}
    missing : {"raise", "drop"}
        What NaN, null and masked entries do. Rows are dropped for each target on its own.
    progress : bool
        Draw a bar, with tqdm.

    Warns
    -----
    numpy.exceptions.RankWarning
        If columns are dependent. The coefficients after the intercept are then the shortest.
    """
    sample = Sample.read(x, y, weights, missing)
    design = Design.of(sample, basis, intercept)
    ridge, lasso = design.penalties(l2, l1)
    quantile = check_loss(loss, bool(ridge))
    with progress_bar(progress, sample.x.rows, "row") as move, sample.naming_faults():
        groups = _orthofit.fit(
            design.layout, sample.data, ridge, lasso, quantile, str(cov_type), move
        )
    if not any(fields["nobs"] for fields in groups):
        raise ValueError(f"there are no observations: {sample.why_empty()}")
    method = Method(loss, bool(ridge or lasso), weights is not None, cov_type)
    return Fit(design, [Group(**fields) for fields in groups], method)._warn()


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
    y: Any, lags: int | Sequence[int], *, intercept: bool = True, l2: ArrayLike = 0.0
) -> Fit:
    """Fit a series on its own past, as ``fit(*lag_matrix(y, lags))`` but with no matrix.

    The result's ``forecast(steps)`` continues the series.
    """
    series, chosen, inputs, target = _lagged(y, lags)
    if np.ndim(l2) and np.ndim(lags) and chosen != np.asarray(lags).tolist():
        raise ValueError("with a penalty for each lag, list the lags in ascending order")
    if not (finite := np.isfinite(series)).all():
        raise ValueError(
            f"y has a missing or infinite value at row {finite.argmin()}; fill it in, or use "
            'fit(*lag_matrix(y, lags), missing="drop")'
        )
    model = fit(inputs, target, intercept=intercept, l2=l2)
    model._series = Series(chosen, series[inputs.rows :].astype(np.float64).tolist())
    return model
