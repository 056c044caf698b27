"""Contests of varying slopes and of small-sample corrections, against our own plainer fits.

The panel is balanced, so its answers have closed forms to check against.
"""

from functools import cache, partial
from typing import Any

import numpy as np

from benches.contest import Case, Contest
from benches.problems import Array
from benches.timing import Answer

UNITS = 50_000
PERIODS = 20
CLUSTERS = 50
NUMBERS = ["x0", "x1", "x2", "x3"]
FORMULA = f"y ~ {' + '.join(NUMBERS)}"


@cache
def balanced_panel() -> Any:
    """Units with trends of their own in calendar years, in clusters of equal size."""
    import pandas as pd

    rng = np.random.default_rng(0)
    unit, period = np.divmod(np.arange(UNITS * PERIODS), PERIODS)
    trend = 0.1 * rng.standard_normal(UNITS)[unit] * period
    x = rng.standard_normal((len(NUMBERS), len(unit))) + trend
    y = np.arange(1, len(x) + 1) @ x + trend + rng.standard_normal(len(unit))
    labels = {"unit": unit, "t": 2000 + period, "state": unit * CLUSTERS // UNITS}
    return pd.DataFrame({**dict(zip(NUMBERS, x, strict=True)), **labels, "y": y})


def _within(degree: int) -> tuple[Array, Array]:
    """Returns x and y without the periods' means, and a polynomial in time for each unit."""
    columns = balanced_panel()[[*NUMBERS, "y"]].to_numpy().reshape(UNITS, PERIODS, -1)
    columns = columns - columns.mean(axis=0)
    basis = np.linalg.qr(np.vander(np.arange(PERIODS), degree + 1))[0]
    columns = (columns - basis @ (basis.T @ columns)).reshape(UNITS * PERIODS, -1)
    return columns[:, :-1], columns[:, -1]


def _fitted(table: Any, effects: str, **options: Any) -> Answer:
    from orthofit import fit

    model = fit(f"{FORMULA} | {effects}", data=table, **options)
    return model.coef, model.stderr, model.pvalues


def unit_trends() -> Contest:
    table = balanced_panel()
    return Contest(
        lambda: _fitted(table, "unit[t] + t")[:1],
        lambda: _fitted(table, "unit + t")[:1],
        reference=cache(lambda: [np.linalg.lstsq(*_within(1))[0]]),
    )


def _corrected_errors(power: float) -> Array:
    """Returns the standard errors from each cluster's residuals times ``(I - H_gg)**-power``."""
    x, y = _within(0)
    within_unit = np.linalg.svd(np.eye(PERIODS) - 1 / PERIODS)[0][:, :-1]
    q, r = np.linalg.qr(x)
    residuals = y - q @ (q.T @ y)
    of_periods = np.tile(within_unit, (UNITS // CLUSTERS, 1)) / np.sqrt(UNITS)
    scores = []
    for rows, errors in zip(np.split(q, CLUSTERS), np.split(residuals, CLUSTERS), strict=True):
        u, s, _ = np.linalg.svd(np.hstack([rows, of_periods]), full_matrices=False)
        scores.append(rows.T @ u @ (u.T @ errors * (1 - s**2) ** -power))
    factor = (CLUSTERS - 1) / CLUSTERS if power == 1 else 1
    return np.sqrt(factor) * np.linalg.norm(np.linalg.solve(r, np.transpose(scores)), axis=1)


def few_clusters(cov_type: str) -> Contest:
    table = balanced_panel()
    power = 0.5 if cov_type == "CR2" else 1
    return Contest(
        lambda: _fitted(table, "unit + t", cluster="state", cov_type=cov_type)[1:2],
        lambda: _fitted(table, "unit + t", cluster="state")[1:2],
        reference=cache(lambda: [_corrected_errors(power)]),
    )


CASES = [
    Case("unit[t] + t, 50,000 units x 20 periods", "our unit + t", unit_trends, 0.33, 0.7),
    *(
        Case(
            f"{cov_type}, 50,000 units x 20 periods in 50 clusters",
            "our clustered fit",
            partial(few_clusters, cov_type),
            0.2,
            0.5,
        )
        for cov_type in ("CR2", "CR3")
    ),
]
