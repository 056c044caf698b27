"""Contests of questions to a fit. The fit itself is not timed."""

from functools import partial
from typing import Any

import numpy as np

from benches.contest import Case, Contest

FORMULA = "y ~ a * b + a * x + I(x**2) + np.log(z)"
LEVELS = 4


def experiment(rows: int) -> Any:
    import pandas as pd

    rng = np.random.default_rng(0)
    a, b = rng.integers(LEVELS, size=rows), rng.integers(3, size=rows)
    x, z = rng.normal(5, 2, rows), rng.lognormal(size=rows)
    y = a / 3 + x * (1 + a / 9) + np.log(z) + rng.standard_normal(rows)
    return pd.DataFrame({"a": pd.Categorical(a), "b": pd.Categorical(b), "x": x, "z": z, "y": y})


def terms() -> Contest:
    from statsmodels.formula.api import ols
    from statsmodels.stats.anova import anova_lm

    from orthofit import fit

    table = experiment(200)
    ours, theirs = fit(FORMULA, data=table), ols(FORMULA, table).fit()
    return Contest(
        lambda: [np.sort(ours.anova().statistic)],
        lambda: [np.sort(anova_lm(theirs, typ=2)["F"].to_numpy()[:-1])],
    )


def tukey() -> Contest:
    from scipy.stats import tukey_hsd

    from orthofit import fit

    table = experiment(200)
    model = fit("z ~ a", data=table)
    samples = [rows["z"].to_numpy() for _, rows in table.groupby("a")]
    return Contest(
        lambda: [model.means("a").pairs().pvalues],
        lambda: [tukey_hsd(*samples).pvalue[np.triu_indices(LEVELS, 1)]],
        1e-7,
    )


def slopes(name: str) -> Contest:
    """The peer differences two mean rows of the design, which a formula's library makes."""
    from formulaic import model_matrix

    from orthofit import fit

    table, step = experiment(1_000_000), 1e-7
    model = fit(FORMULA, data=table)
    spec = model_matrix(FORMULA.partition("~")[2], table[:1000], output="numpy").model_spec

    def peer() -> Any:
        above, below = (
            spec.get_model_matrix(table.assign(**{name: table[name] + shift}))
            for shift in (step, -step)
        )
        row = np.asarray(above - below).mean(axis=0) / (2 * step)
        return [[row @ model.coef], [np.sqrt(row @ model.cov @ row)]]

    def ours() -> Any:
        found = model.slopes(name, table)
        return [found.estimate, found.stderr]

    return Contest(ours, peer, 1e-6)


def pixels() -> Contest:
    """The peer is given the contrasts and the covariance's factor."""
    from scipy.special import stdtr

    from orthofit import fit

    table = experiment(100)[["a", "x"]]
    model = fit(table, np.random.default_rng(1).standard_normal((100, 100_000)))
    coef, sigma = model.coef, model.sigma
    levels = np.eye(LEVELS, len(coef)) - np.eye(1, len(coef)) * (np.arange(LEVELS) == 0)[:, None]
    earlier, later = np.triu_indices(LEVELS, 1)
    rows = levels[earlier] - levels[later]
    units = np.sqrt(np.diag(rows @ model.cov[:, :, 0] @ rows.T)) / sigma[0]

    def peer() -> Any:
        return [2 * stdtr(model.df_resid[0], -np.abs(rows @ coef / np.outer(units, sigma)))]

    return Contest(lambda: [model.means("a", table).pairs(None).pvalues], peer)


CASES = [
    Case("Fit.anova 200 rows, 7 terms", "statsmodels", terms),
    Case("Tukey's pairs of 4 means", "SciPy tukey_hsd", tukey),
    Case("slopes 1,000,000 rows, powers and products", "formulaic", partial(slopes, "x")),
    Case("slopes 1,000,000 rows, a logarithm", "formulaic", partial(slopes, "z")),
    Case("pairs of 4 means, 100,000 targets", "NumPy and SciPy", pixels),
]
