"""Contests of many small fits.

Each side's error is against a few fits that are found accurately.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from benches.contest import Contest
from benches.problems import Array
from benches.reference import accurate_solution
from benches.tables import NUMBERS, ROWS

CHECKED = 25


def walks(rows: int) -> tuple[Array, Array]:
    """Five prices that wander near 1,000, and one that follows them."""
    rng = np.random.default_rng(0)
    x = 1000 + 0.1 * rng.standard_normal((rows, len(NUMBERS))).cumsum(axis=0)
    return x, x @ np.linspace(0.1, 0.3, len(NUMBERS)) + 0.1 * rng.standard_normal(rows)


def _table(x: Array, y: Array, **columns: Array) -> Any:
    import polars as pl

    return pl.DataFrame({**dict(zip(NUMBERS, x.T, strict=True)), "y": y, **columns})


def _contest(
    ours: Callable[[], Any],
    peer: Callable[[], Any],
    x: Array,
    y: Callable[[int], Array],
    count: int,
    rows_of: Callable[[int], Any],
) -> Contest:
    """Both sides give a row of coefficients for each of ``count`` fits, the intercept first."""
    chosen = np.linspace(count // 10, count - 1, CHECKED).astype(int)
    exact: Any = np.zeros((count, 1 + x.shape[1]))
    for i in chosen:
        exact[i] = accurate_solution(np.insert(x[rows_of(i)], 0, 1, axis=1), y(i)[rows_of(i)])
    return Contest(
        ours,
        peer,
        1e-10,
        lambda found: list(np.asarray(found)[chosen]),
        lambda: exact,
        shows_errors=True,
    )


class Later:
    """polars-ds's coefficients, which are put in our order only when checked, outside the
    timing."""

    def __init__(self, coefficients: Any) -> None:
        self.coefficients = coefficients

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        count = len(NUMBERS) + 1
        filled = self.coefficients.fill_null([np.nan] * count).list.to_array(count)
        return np.roll(filled.to_numpy(), 1, axis=1)


def rolling(window: int = 252) -> Contest:
    import polars_ds

    from orthofit import rolling

    x, y = walks(ROWS)
    table = _table(x, y)
    fits = polars_ds.rolling_lin_reg(*NUMBERS, target="y", window_size=window, add_bias=True)
    return _contest(
        lambda: rolling(NUMBERS, "y", window, data=table).coef,
        lambda: Later(table.select(fits).to_series().struct["coeffs"]),
        x,
        lambda _: y,
        ROWS,
        lambda i: slice(i + 1 - window, i + 1),
    )


def long_window() -> Contest:
    long, short = rolling(20_000), rolling(20)
    return replace(long, peer=short.ours, shows_errors=False)


def groups(count: int = 10_000) -> Contest:
    import polars_ds

    from orthofit import fit_by

    (x, y), order = walks(ROWS), np.random.default_rng(1).permutation(ROWS)
    x, y, key = x[order], y[order], order // (ROWS // count)
    table = _table(x, y, key=key)
    fits = polars_ds.lin_reg(*NUMBERS, target="y", add_bias=True).alias("fits")
    return _contest(
        lambda: fit_by(NUMBERS, "y", by="key", data=table).coef,
        lambda: Later(table.group_by("key").agg(fits).sort("key")["fits"]),
        x,
        lambda _: y,
        count,
        lambda i: key == i,
    )


def pixels(count: int = 100_000) -> Contest:
    from orthofit import fit

    rng = np.random.default_rng(0)
    x = rng.standard_normal((100, 4))
    a = np.insert(x, 0, 1, axis=1)
    y = a @ rng.standard_normal((5, count)) + rng.standard_normal((100, count))
    y[rng.random(y.shape) < 0.05] = np.nan

    def peer() -> list[Array]:
        return [
            np.linalg.lstsq(a[kept], own[kept])[0]
            for own, kept in zip(y.T, ~np.isnan(y.T), strict=True)
        ]

    return _contest(
        lambda: fit(x, y, missing="drop").coef.T,
        peer,
        x,
        lambda i: y[:, i],
        count,
        lambda i: ~np.isnan(y[:, i]),
    )
