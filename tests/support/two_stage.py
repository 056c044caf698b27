"""Two-stage least squares as the textbook writes it, with every projection formed in full."""

from types import SimpleNamespace

import numpy as np
from numpy.linalg import matrix_rank, pinv
from scipy import stats


def sandwich(design, residuals, df, errors):
    """The covariance and the degrees of freedom of its tests.

    ``errors`` is a cov_type, or ("cluster", labels, df to add back), or ("HAC", time, lags).
    """
    bread, rows = pinv(design), len(design)
    if errors == "classical":
        return bread @ bread.T * (residuals @ residuals) / df, df
    scores = bread * residuals
    if errors in ("HC0", "HC1"):
        return scores @ scores.T * (rows / df if errors == "HC1" else 1), df
    kind, labels, count = errors
    if kind == "HAC":
        kernel = np.maximum(1 - abs(np.subtract.outer(labels, labels)) / (count + 1), 0)
        return scores @ kernel @ scores.T, df
    groups = len(np.unique(labels))
    factor = groups / (groups - 1) * (rows - 1) / (df + count)
    return scores @ np.equal.outer(labels, labels) @ scores.T * factor, groups - 1


def two_stage(controls, endogenous, instruments, y, weights=None, errors="classical"):
    """Every result of a fit. The coefficients are those of the controls and then the endogenous."""
    roots = np.ones(len(y)) if weights is None else np.sqrt(weights)
    w, e, z = (
        np.column_stack([part]) * roots[:, None] for part in (controls, endogenous, instruments)
    )
    y = y * roots
    x, exogenous = np.hstack([w, e]), np.hstack([w, z])
    project = exogenous @ pinv(exogenous, 1e-11)
    fitted = project @ x
    coef = pinv(fitted, 1e-11) @ y
    residuals = y - x @ coef
    df = len(y) - matrix_rank(x)
    cov, test_df = sandwich(fitted, residuals, df, errors)

    first_coef = pinv(exogenous, 1e-11) @ e
    first_df = len(y) - matrix_rank(exogenous)
    excluded = slice(w.shape[1], None)
    first_stderr, weak = [], []
    for column, slopes in zip(e.T, first_coef.T, strict=True):
        first_cov, weak_df = sandwich(exogenous, column - exogenous @ slopes, first_df, errors)
        first_stderr.append(np.sqrt(np.diag(first_cov)))
        tested = slopes[excluded]
        weak.append(tested @ np.linalg.solve(first_cov[excluded, excluded], tested) / len(tested))

    def rss(design):
        return np.sum((y - design @ (pinv(design, 1e-11) @ y)) ** 2)

    augmented = rss(np.hstack([x, e - project @ e]))
    suspects, restrictions = e.shape[1], z.shape[1] - e.shape[1]
    wu_hausman = (rss(x) - augmented) / suspects / (augmented / (df - suspects))
    sargan = len(y) * (residuals @ project @ residuals) / (residuals @ residuals)
    return SimpleNamespace(
        coef=coef,
        cov=cov,
        stderr=np.sqrt(np.diag(cov)),
        residuals=residuals / roots,
        rss=residuals @ residuals,
        df_resid=df,
        test_df=test_df,
        first_coef=first_coef,
        first_stderr=np.transpose(first_stderr),
        weak=(weak, (z.shape[1], weak_df), stats.f.sf(weak, z.shape[1], weak_df)),
        sargan=(sargan, restrictions, stats.chi2.sf(sargan, restrictions))
        if restrictions
        else (np.nan, 0, np.nan),
        wu_hausman=(
            wu_hausman,
            (suspects, df - suspects),
            stats.f.sf(wu_hausman, suspects, df - suspects),
        ),
    )


def confounded(seed=0, rows=200):
    """A table in which x and v share a cause with y's error, and z1 to z3 do not."""
    rng = np.random.default_rng(seed)
    w, z1, z2, z3, cause = rng.normal(size=(5, rows))
    x = 3 + w + z1 + 0.7 * z2 + cause + 0.5 * rng.normal(size=rows)
    v = z3 - z2 + 0.5 * cause + 0.5 * rng.normal(size=rows)
    y = 1 + w + 2 * x - v + cause + rng.normal(size=rows) * (1 + abs(w))
    table = {"w": w, "z1": z1, "z2": z2, "z3": z3, "x": x, "v": v, "y": y}
    table["y2"] = x - w + cause + rng.normal(size=rows)
    table["weight"] = rng.uniform(0.5, 3, rows)
    table["g"] = np.array(list("abcd"))[rng.integers(4, size=rows)]
    table["firm"] = rng.integers(20, size=rows)
    return table
