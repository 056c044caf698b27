"""Contests of models on data frames.

Our times include reading the table and the standard errors.
"""

from functools import cache, partial
from typing import Any

import numpy as np

from benches.contest import Contest
from benches.habits import accurate_ridge
from benches.reference import two_way_fit

ROWS = 1_000_000
NUMBERS = [f"x{j}" for j in range(5)]
FORMULA = f"y ~ {' + '.join(NUMBERS)} + a + b"


def with_numbers(rng: np.random.Generator, signal: Any, **columns: Any) -> Any:
    """A pandas table of five numbers, ``columns``, and a target that holds ``signal`` too."""
    import pandas as pd

    x = rng.standard_normal((len(NUMBERS), len(signal)))
    y = np.arange(1, len(x) + 1) @ x + signal + rng.standard_normal(len(signal))
    return pd.DataFrame({**dict(zip(NUMBERS, x, strict=True)), **columns, "y": y})


def categories(rows: int = ROWS) -> Any:
    from pandas import Categorical

    rng = np.random.default_rng(0)
    a, b = rng.integers(50, size=rows), rng.integers(200, size=rows)
    return with_numbers(rng, np.sin(a) + np.cos(b), a=Categorical(a), b=Categorical(b))


def formula() -> Contest:
    """glum finds no standard errors, and is spared the formula."""
    from glum import GeneralizedLinearRegressor

    from orthofit import fit

    table = categories()
    x, y = table.drop(columns="y"), table["y"].to_numpy()

    def peer() -> Any:
        model = GeneralizedLinearRegressor(alpha=0, drop_first=True).fit(x, y)
        return [np.append(model.intercept_, model.coef_)]

    return Contest(lambda: [fit(FORMULA, data=table).coef], peer)


def small_formula() -> Contest:
    """One of the many fits of a bootstrap or a simulation."""
    import pandas as pd
    from statsmodels.formula.api import ols

    from orthofit import fit

    rng, text = np.random.default_rng(0), "y ~ x * g + np.log(z)"
    table = pd.DataFrame(rng.lognormal(size=(200, 3)), columns=["x", "z", "y"])
    table["g"] = rng.choice(["a", "b", "c"], 200)

    def reference() -> list[Any]:
        """The standard errors, from the residuals of `y` and of each column on the others."""
        design = ols(text, table).exog

        def rss(columns: Any, target: Any) -> Any:
            slopes = accurate_ridge(columns, target, 0.0, intercept=False)[:, 0]
            return ((target - columns.astype(np.longdouble) @ slopes) ** 2).sum()

        variance = rss(design, table["y"].to_numpy()) / (len(design) - design.shape[1])
        own = [rss(np.delete(design, j, axis=1), column) for j, column in enumerate(design.T)]
        return [np.sort(np.sqrt(variance / np.array(own)))]

    # The two order their terms differently.
    return Contest(
        lambda: [np.sort(fit(text, data=table).stderr)],
        lambda: [np.sort(ols(text, table).fit().bse)],
        reference=reference,
        shows_errors=True,
    )


def smooth() -> Contest:
    """SciPy needs sorted points and has no penalty, so the curves agree only within the noise."""
    from scipy.interpolate import make_lsq_spline

    from orthofit import Smooth, fit

    rng = np.random.default_rng(0)
    x, grid = rng.random(ROWS), np.linspace(0.01, 0.99, 99)
    y = np.sin(12 * x) + 0.3 * rng.standard_normal(ROWS)

    def peer() -> Any:
        order = np.argsort(x)
        knots = np.pad(np.linspace(x[order[0]], x[order[-1]], 50), 3, mode="edge")
        return [make_lsq_spline(x[order], y[order], knots)(grid)]

    return Contest(lambda: [fit(x, y, basis=Smooth(50)).predict(grid)], peer, 1e-2)


def panel(kind: str, rows: int = ROWS) -> Any:
    """Ten rows to a worker and a thousand to a firm: at random, or with 2% a year moving next
    door."""
    rng, workers, firms = np.random.default_rng(0), rows // 10, rows // 1000
    if kind == "random":
        worker, firm = rng.integers(workers, size=rows), rng.integers(firms, size=rows)
    else:
        steps = rng.choice([-1, 0, 1], (workers, 10), p=[0.01, 0.98, 0.01]).cumsum(axis=1)
        firm = np.clip(rng.integers(firms, size=(workers, 1)) + steps, 0, firms - 1).ravel()
        worker = np.arange(rows) // 10
    effects = rng.standard_normal(workers)[worker] + rng.standard_normal(firms)[firm]
    table = with_numbers(rng, effects, worker=worker, firm=firm)
    return table.assign(x0=table["x0"] + effects)


def fixed_effects(kind: str) -> Contest:
    """pyfixest stops at a tolerance, so our answer is held against a direct solve."""
    import pyfixest

    from orthofit import fit

    table, formula = panel(kind), f"y ~ {' + '.join(NUMBERS)} | worker + firm"
    options = {} if kind == "random" else {"demeaner": pyfixest.LsmrDemeaner()}

    def ours() -> Any:
        model = fit(formula, data=table, cluster="firm")
        return model.coef, model.stderr

    def peer() -> Any:
        model = pyfixest.feols(formula, table, vcov={"CRV1": "firm"}, **options)
        return model.coef().to_numpy(), model.se().to_numpy()

    return Contest(
        ours, peer, 1e-10, reference=cache(partial(two_way_fit, table, NUMBERS)), shows_errors=True
    )
