"""Questions keep their digits on years, high powers and large means."""

import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose

import orthofit as of
from support import seeded
from support.messy import rational
from support.regression import Regression

pytestmark = pytest.mark.filterwarnings("error")


def trend(origin, offset=0.0):
    rng = seeded("trend")
    t, g = rng.integers(0, 31, 90), rng.integers(2, size=90)
    y = offset + np.sin(t / 6) * (1 + g) + rng.normal(size=90) / 10
    return pd.DataFrame({"t": origin + t, "g": np.array(["a", "b"])[g], "y": y})


def columns(t, is_b):
    """Those of ``g * powers(t, 4)``, as fractions."""
    powers = np.column_stack([t**k for k in range(1, 5)])
    return np.column_stack([is_b, powers, powers * is_b[:, None]])


def check(found, rows, exact):
    """`rows` begin with the intercept's weight."""
    variances = (rows @ exact.influence) ** 2 @ np.full(
        len(exact.y), Fraction(exact.rss) / exact.df
    )
    assert_allclose(found.estimate, (rows @ exact.exact_coef).astype(float), rtol=2e-12)
    assert_allclose(found.stderr, np.sqrt(variances.astype(float)), rtol=2e-12)


@pytest.mark.parametrize("origin", [1990, 1_000_000])
def test_a_quartic_for_each_group(origin):
    table = trend(origin)
    t, is_b = rational(table.t.to_numpy()), rational(table.g.to_numpy() == "b")
    x = columns(t, is_b)
    exact = Regression(x, table.y.to_numpy())
    model = of.fit("y ~ g * powers(t, 4)", data=table)

    at_mean = columns(np.full(2, Fraction(table.t.mean())), rational(np.arange(2)))
    means = model.means("g", table)
    check(means, np.column_stack([[1, 1], at_mean]), exact)
    check(means.pairs(), np.append(0, at_mean[0] - at_mean[1])[None], exact)
    rates = np.column_stack([k * t ** (k - 1) for k in range(1, 5)])
    row = np.concatenate([[0, 0], rates.mean(axis=0), (rates * is_b[:, None]).mean(axis=0)])
    check(model.slopes("t", table), row[None], exact)

    def rss(kept):
        return Regression(x[:, kept], table.y.to_numpy()).rss

    g, powers = [0], [1, 2, 3, 4]
    both = rss(g + powers)
    expected = [rss(powers) - both, rss(g) - both, both - exact.rss]
    assert_allclose(model.anova(2).sum_sq, expected, rtol=1e-11)
    products = model.test(np.eye(10)[6:])
    assert products.statistic == pytest.approx(expected[2] / 4 / model.sigma**2, rel=1e-11)


@pytest.mark.parametrize("kind", [1, 2])
@pytest.mark.parametrize("options", [{}, {"absorb": "g"}])
def test_plain_powers_of_years_as_terms_of_their_own(kind, options):
    table = trend(1990)
    x = columns(rational(table.t.to_numpy()), rational(table.g.to_numpy() == "b"))
    first = "" if options else "g + "
    model = of.fit(f"y ~ {first}t + I(t**2) + I(t**3) + I(t**4)", data=table, **options)

    def gain(j):
        smaller = [i for i in range(5) if i < j or (kind == 2 and i != j)]
        return (
            Regression(x[:, smaller], table.y.to_numpy()).rss
            - Regression(x[:, [*smaller, j]], table.y.to_numpy()).rss
        )

    assert_allclose(model.anova(kind).sum_sq[-4:], [gain(j) for j in range(1, 5)], rtol=1e-9)


def test_a_sum_of_plain_coefficients_that_cancels():
    table = trend(1990)
    exact = Regression(
        columns(rational(table.t.to_numpy()), rational(table.g.to_numpy() == "b"))[:, 1:5],
        table.y.to_numpy(),
    )
    row = np.array([[Fraction(2001) ** k for k in range(5)]])
    check(of.fit("y ~ powers(t, 4)", data=table).estimate(row.astype(float)), row, exact)


def test_differences_beside_a_large_mean():
    table = trend(1_700_000_000, offset=1e10)
    exact = Regression(
        np.column_stack([rational(table.g.to_numpy() == "b"), rational(table.t.to_numpy())]),
        table.y.to_numpy(),
    )
    pairs = of.fit("y ~ g + t", data=table).means("g", table).pairs()
    check(pairs, np.array([[0, -1, 0]]), exact)


@pytest.mark.parametrize("effects", ["", " | g"])
def test_an_empty_cell_beside_powers_of_years(effects):
    table = trend(0).assign(a=np.arange(90) % 3, b=np.arange(90) % 2).query("a + b > 0")
    with pytest.warns(RankWarning):
        near, far = (
            of.fit(
                f"y ~ C(a) * C(b) + powers(t, 4){effects}", data=table.assign(t=table.t + origin)
            )
            for origin in (-15, 1990)
        )
    levels = [j for j, name in enumerate(far.names) if name.startswith("C(")]
    assert_allclose(far.coef[levels], near.coef[levels], rtol=1e-11)
    found = far.slopes("t", table.assign(t=table.t + 1990))
    expected = near.slopes("t", table.assign(t=table.t - 15))
    assert_allclose(found.conf_int(), expected.conf_int(), rtol=1e-12)
    assert_allclose(far.anova().statistic, near.anova().statistic, rtol=1e-11)


@pytest.mark.parametrize("own", ["gaps", "weights"])
def test_a_cubic_in_years_for_targets_with_their_own_rows(own):
    rng, t = seeded("own rows"), np.arange(1990.0, 2021)
    y = np.sin(t / 6)[:, None] + rng.normal(size=(31, 40)) / 10
    weights = rng.uniform(1, 2, y.shape) if own == "weights" else 1.0 * (rng.random(y.shape) < 0.8)
    options = {"weights": weights} if own == "weights" else {"missing": "drop"}
    model = of.fit(t, np.where(weights > 0, y, np.nan), basis=of.Polynomial(3), **options)
    x = np.column_stack([rational(t) ** k for k in range(4)])
    rates = np.array([0, *(k * x[:, k - 1].mean() for k in (1, 2, 3))])
    for j in (0, 39):
        kept = weights[:, j] > 0
        exact = Regression(x[kept, 1:], y[kept, j], weights[kept, j]).exact_coef
        for fit in (model, pickle.loads(pickle.dumps(model))):
            assert_allclose(fit.coef[:, j], exact.astype(float), rtol=1e-11)
            assert_allclose(fit.predict(t)[:, j], (x @ exact).astype(float), rtol=0, atol=1e-13)
            assert fit.slopes(0, t).estimate[0, j] == pytest.approx(float(rates @ exact), rel=1e-12)
        alone = of.fit(t, y[:, j], basis=of.Polynomial(3), weights=weights[:, j])
        assert_allclose(model.cov[..., j], alone.cov, rtol=1e-7)
