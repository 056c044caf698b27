"""Designs with many dummies, beside absorbed factors and under clusters, against dense algebra."""

import itertools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
from orthofit import _orthofit
from support.panels import dummies

ROWS, LEVELS = 2400, 80


def make_table(seed=0):
    rng = np.random.default_rng(seed)
    table = {
        "g": rng.integers(LEVELS, size=ROWS),
        "firm": rng.permutation(ROWS) // 8,
        "plant": rng.integers(6, size=ROWS),
        "year": rng.integers(12, size=ROWS),
        "state": rng.integers(30, size=ROWS),
        "x": rng.standard_normal(ROWS) + 1000,
        "w": rng.uniform(0.01, 10, ROWS),
    }
    table["industry"] = table["firm"] // 10
    table["y"] = np.sin(table["g"]) + table["x"] + table["firm"] + rng.standard_normal(ROWS)
    return table


def traced_fit(*arguments, **options):
    fits = []
    steps = _orthofit.trace(lambda: fits.append(of.fit(*arguments, **options)))
    return fits[0], set(steps)


def within(table, absorbed, columns, roots):
    """The weighted columns, less their projection on all the absorbed dummies."""
    columns = roots[:, None] * columns
    if not absorbed:
        return columns
    effects = roots[:, None] * np.hstack([dummies(table[name]) for name in absorbed])
    return columns - effects @ np.linalg.lstsq(effects, columns, rcond=1e-10)[0]


def dense_fit(table, absorbed, weights=None):
    """The coefficients of `x` and `C(g)`, the inverse of their Gram matrix, and their scores."""
    columns = np.column_stack([table["x"] - 1000, dummies(table["g"])[:, 1:], table["y"]])
    if not absorbed:
        columns = np.column_stack([np.ones(ROWS), columns])
    both = within(table, absorbed, columns, np.sqrt(np.ones(ROWS) if weights is None else weights))
    a, y = both[:, :-1], both[:, -1]
    coef = np.linalg.lstsq(a, y, rcond=None)[0]
    residuals = y - a @ coef
    return coef, np.linalg.inv(a.T @ a), a * residuals[:, None], residuals @ residuals


def clustered_middle(scores, clusterings):
    middle = 0
    for size in range(1, len(clusterings) + 1):
        for subset in itertools.combinations(clusterings, size):
            codes = np.unique(np.column_stack(subset), axis=0, return_inverse=True)[1].ravel()
            sums = np.zeros((codes.max() + 1, scores.shape[1]))
            np.add.at(sums, codes, scores)
            middle = middle - (-1) ** size * sums.T @ sums
    return middle


def assert_proportional(cov, expected):
    """Equal but for the correction for small samples, which other tests check."""
    # A variance that several clusterings make negative is NaN.
    kept = np.diag(expected) > 0
    assert_array_equal(np.isfinite(np.diag(cov)), kept)
    cov, expected = cov[np.ix_(kept, kept)], expected[np.ix_(kept, kept)]
    factor = np.trace(cov) / np.trace(expected)
    assert 0.99 < factor < 1.5
    assert_allclose(cov, factor * expected, rtol=0, atol=1e-10 * np.abs(cov).max())


ABSORBED = [["firm"], ["year", "firm"], ["plant", "firm", "year"], ["industry", "firm"], ["plant"]]


@pytest.mark.parametrize("absorbed", ABSORBED, ids="+".join)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_dummies_beside_absorbed_factors(absorbed, is_weighted):
    table = make_table()
    weights = table["w"] if is_weighted else None
    fit, steps = traced_fit(f"y ~ x + C(g) | {'+'.join(absorbed)}", data=table, weights=weights)
    assert "Elimination" in steps
    coef, inverse, _, rss = dense_fit(table, absorbed, weights)
    assert_allclose(fit.coef, coef, rtol=0, atol=1e-10)
    assert_allclose(fit.rss, rss, rtol=1e-11)
    assert_allclose(fit.stderr, np.sqrt(np.diag(inverse) * rss / fit.df_resid), rtol=1e-11)
    residuals = table["y"] - fit.predict(table)
    assert_allclose(
        np.average(residuals**2, weights=weights),
        rss / np.sum(weights if is_weighted else ROWS),
        rtol=1e-10,
    )


@pytest.mark.parametrize("absorbed", [[], *ABSORBED], ids="+".join)
@pytest.mark.parametrize(
    "cluster", [["firm"], ["state"], ["firm", "year"], ["state", "year", "industry"]], ids="+".join
)
def test_clustered_errors_of_many_dummies(absorbed, cluster):
    table = make_table(1)
    formula = " | ".join(["y ~ x + C(g)", "+".join(absorbed)][: 1 + bool(absorbed)])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit, steps = traced_fit(formula, data=table, weights="w", cluster=cluster)
    assert steps & {"ProductsByLevel", "ProductsByCluster", "DenseSums"}
    _, inverse, scores, _ = dense_fit(table, absorbed, table["w"])
    expected = inverse @ clustered_middle(scores, [table[name] for name in cluster]) @ inverse
    assert_proportional(np.asarray(fit.cov)[-LEVELS:, -LEVELS:], expected[-LEVELS:, -LEVELS:])


@pytest.mark.parametrize("absorbed", ABSORBED, ids="+".join)
def test_robust_errors_of_many_dummies(absorbed):
    table = make_table(2)
    formula = f"y ~ x + C(g) | {'+'.join(absorbed)}"
    _, inverse, scores, _ = dense_fit(table, absorbed, table["w"])
    white, steps = traced_fit(formula, data=table, weights="w", cov_type="HC0")
    assert "ProductsByLevel" in steps
    assert_allclose(white.stderr**2, np.diag(inverse @ scores.T @ scores @ inverse), rtol=1e-10)
    # Newey and West's errors read the projected rows themselves.
    series = of.fit(formula, data=table, weights="w", cov_type="HAC", time=np.arange(ROWS), lags=1)
    lagged = scores[1:].T @ scores[:-1]
    middle = scores.T @ scores + (lagged + lagged.T) / 2
    assert_allclose(series.stderr**2, np.diag(inverse @ middle @ inverse), rtol=1e-10)


@pytest.mark.parametrize("seed", range(8))
def test_absorbed_and_dependent_columns_are_those_of_the_dense_design(seed):
    table = make_table(seed)
    rng = np.random.default_rng(seed)
    # Some levels hold whole firms, one column is a firm's constant, and one is a sum of dummies.
    table["g"] = np.where(table["firm"] < 30, LEVELS + table["firm"] // 10, table["g"])
    table["size"] = rng.random(ROWS)[table["firm"]] * 10.0 ** rng.integers(-30, 30)
    table["low"] = 0.1 * (table["g"] < 9)
    table["z"] = table["year"] / 7 + np.sqrt(table["firm"])
    options = {"weights": table["w"] ** (seed % 3), "cluster": table["state"] if seed % 2 else None}
    terms = "x + size + low + z + C(g)"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit, steps = traced_fit(f"y ~ {terms} | firm + year", data=table, **options)
        plain = [table[name] for name in ("x", "size", "low", "z")]
        design = np.column_stack([*plain, dummies(table["g"])[:, 1:]])
        dense = of.fit(design, table["y"], absorb=[table["firm"], table["year"]], **options)
    assert "Elimination" in steps
    assert (fit.rank, fit.df_resid) == (dense.rank, dense.df_resid)
    assert_allclose(fit.coef, dense.coef, rtol=0, atol=1e-9)
    assert_allclose(fit.stderr, dense.stderr, rtol=1e-9)


def test_an_exact_fit_and_an_absorbed_target_beside_another():
    table = make_table()
    table["exact"] = table["g"] % 2 + 0.5 * table["firm"] + table["year"]
    table["flat"] = table["firm"] / 3
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit, steps = traced_fit("exact + flat + y ~ C(g) | firm + year", data=table)
    assert "Elimination" in steps
    coef = np.asarray(fit.coef).reshape(LEVELS - 1, 3)
    assert_allclose(coef[:, 0], np.arange(1, LEVELS) % 2, rtol=1e-14)
    assert_array_equal(coef[:, 1], 0)
    assert_array_equal(np.asarray(fit.rss)[:2], 0)
    assert_allclose(coef[:, 2], of.fit("y ~ C(g) | firm + year", data=table).coef, rtol=1e-12)


@pytest.mark.parametrize("change", [lambda t: t["y"] + 1e9 * t["firm"], lambda t: t["y"] * 1e200])
def test_an_elimination_declines_what_it_would_spoil(change):
    table = make_table()
    table["y"] = np.round(table["y"] * 16) / 16
    expected = of.fit("y ~ C(g) | firm", data=table).tvalues
    fit, steps = traced_fit("y ~ C(g) | firm", data=table | {"y": change(table)})
    assert "Elimination" not in steps
    assert_allclose(fit.tvalues, expected, rtol=1e-11)


def test_slopes_by_level_and_a_ridge_beside_an_absorbed_factor():
    table = make_table()
    table["x"] = table["x"] - 999
    fit, steps = traced_fit("y ~ x:C(g) | firm", data=table, l2=3.0)
    assert "Elimination" in steps
    slopes = table["x"][:, None] * dummies(table["g"])
    both = within(table, ["firm"], np.column_stack([slopes, table["y"]]), np.ones(ROWS))
    a, y = both[:, :-1], both[:, -1]
    assert_allclose(fit.coef, np.linalg.solve(a.T @ a + 3 * np.eye(LEVELS), a.T @ y), atol=1e-10)


def test_dense_scores_under_many_small_clusters_are_summed_in_batches():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((60_000, 60)), rng.standard_normal(60_000)
    clusterings = [rng.integers(250, size=60_000), rng.integers(150, size=60_000)]
    fit = of.fit(x, y, intercept=False, cluster=clusterings)
    inverse = np.linalg.inv(x.T @ x)
    scores = x * (y - x @ (inverse @ (x.T @ y)))[:, None]
    assert_proportional(fit.cov, inverse @ clustered_middle(scores, clusterings) @ inverse)


@pytest.mark.parametrize("orders", [3, 6, 8])
@pytest.mark.parametrize("count", [3, 4])
def test_small_levels_of_several_factors_under_uneven_weights(orders, count):
    rng = np.random.default_rng(orders)
    table = {name: rng.permutation(600) // (count + 1) for name in range(count)}
    x, y = rng.standard_normal((2, 600))
    weights = 10 ** rng.uniform(0, orders, 600)
    fit, steps = traced_fit(x, y, absorb=list(table.values()), weights=weights)
    assert "Peeling" in steps
    assert "Laplacians" not in steps
    a, b = within(table, list(table), np.column_stack([x, y]), np.sqrt(weights)).T
    slope = a @ b / (a @ a)
    assert_allclose([fit.coef[0], fit.rss], [slope, np.sum((b - slope * a) ** 2)], rtol=1e-9)


def test_a_weighted_chain_of_three_factors_goes_on_to_its_laplacians():
    rng = np.random.default_rng(0)
    position = np.arange(12_000)
    factors = [(position + shift) // 6 for shift in (0, 2, 4)]
    x, weights = rng.standard_normal(12_000), 10 ** rng.uniform(0, 2, 12_000)
    y = 2 * x + sum(rng.standard_normal(2001).cumsum()[factor] for factor in factors)
    fit, steps = traced_fit(x, y, absorb=factors, weights=weights)
    assert {"Peeling", "Laplacians"} <= steps
    assert_allclose(fit.coef, [2], rtol=1e-11)
