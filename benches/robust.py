"""Contests with outliers, quantiles and errors in x. Both sides give standard errors too."""

import warnings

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


def errors_in_x(rows: int, columns: int, noise: float = 0.2) -> Contest:
    """Each entry has an error of its own, whose typical size is `noise` times the spread of x."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        from scipy import odr

    import orthofit as of

    rng = np.random.default_rng(0)
    truth = rng.standard_normal((rows, columns))
    sx, sy = noise * rng.uniform(0.5, 1.5, truth.shape), noise * rng.uniform(0.5, 1.5, rows)
    x = truth + sx * rng.standard_normal(truth.shape)
    y = 1 + truth @ rng.uniform(1, 2, columns) + sy * rng.standard_normal(rows)

    def ours() -> list[np.ndarray]:
        model = of.fit(x, y, sigma=sy, sigma_x=sx)
        return [model.coef, model.stderr]

    def peer() -> list[np.ndarray]:
        data = odr.RealData(x.T.squeeze(), y, sx=sx.T.squeeze(), sy=sy)
        problem = odr.ODR(data, odr.multilinear)
        problem.set_job(deriv=3)  # The model's own derivatives are used, without a check.
        result = problem.run()
        return [result.beta, np.sqrt(np.diag(result.cov_beta))]

    # ODRPACK stops at a tolerance of its own.
    return Contest(ours, peer, 1e-3)


CASES = [
    Case("Huber 1,000,000 x 10, 5% outliers", "statsmodels", lambda: huber(10**6, 10), 40, 120),
    Case("Huber 200 x 3", "statsmodels", lambda: huber(200, 3)),
    Case(
        "quantile 0.9, 100,000 x 10, with stderr", "statsmodels", lambda: quantile(10**5, 10), 6, 20
    ),
    Case("quantile 0.9, 200 x 3, with stderr", "statsmodels", lambda: quantile(200, 3)),
    Case("sigma_x, a line through 100 points", "scipy.odr", lambda: errors_in_x(100, 1)),
    Case("sigma_x 100,000 x 5", "scipy.odr", lambda: errors_in_x(10**5, 5)),
]
