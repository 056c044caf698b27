"""Contests with outliers and quantiles. Both sides give standard errors too."""

import numpy as np

from benches.contest import Case, Contest


def _with_outliers(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Normal rows, of which 5% have a target that is far too high."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, columns))
    y = 1 + x @ rng.uniform(1, 2, columns) + rng.standard_normal(rows)
    return x, y + (rng.random(rows) < 0.05) * rng.uniform(10, 50, rows)


def huber(rows: int, columns: int) -> Contest:
    import statsmodels.api as sm

    import orthofit as of

    x, y = _with_outliers(rows, columns)
    with_ones = sm.add_constant(x)

    def ours() -> list[np.ndarray]:
        model = of.fit(x, y, loss="huber")
        return [model.coef, model.stderr]

    def peer() -> list[np.ndarray]:
        model = sm.RLM(y, with_ones).fit()
        return [model.params, model.bse]

    # statsmodels does not round the constant of the scale, and stops at a tolerance of its own.
    return Contest(ours, peer, 1e-3)


def quantile(rows: int, columns: int) -> Contest:
    import statsmodels.api as sm

    import orthofit as of

    x, y = _with_outliers(rows, columns)
    with_ones = sm.add_constant(x)

    def ours() -> list[np.ndarray]:
        model = of.fit(x, y, quantile=0.9)
        return [model.coef, model.stderr]

    def peer() -> list[np.ndarray]:
        model = sm.QuantReg(y, with_ones).fit(0.9)
        return [model.params, model.bse]

    # statsmodels only nears the vertex. Its errors use a kernel, so they are not compared.
    return Contest(ours, peer, 1e-3, read=lambda results: results[:1])


CASES = [
    Case("Huber 1,000,000 x 10, 5% outliers", "statsmodels", lambda: huber(10**6, 10), 40, 120),
    Case("Huber 200 x 3", "statsmodels", lambda: huber(200, 3)),
    Case(
        "quantile 0.9, 100,000 x 10, with stderr", "statsmodels", lambda: quantile(10**5, 10), 6, 20
    ),
    Case("quantile 0.9, 200 x 3, with stderr", "statsmodels", lambda: quantile(200, 3)),
]
