"""Means and slopes beside lags, varying slopes and the covariances of panels."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import orthofit as of
from support import seeded
from support.experiments import columns_of, experiment, grid_of

pytestmark = pytest.mark.filterwarnings("error")

TABLE = experiment(seeded("panel")).assign(unit=np.arange(150) // 10, year=np.arange(150) % 10)
TABLE = TABLE.sample(frac=1, random_state=0)
PANEL = {"panel": ("unit", "year")}


@pytest.mark.parametrize("table", [TABLE, TABLE.set_index(["unit", "year"])])
def test_a_panels_lags_add_up_and_do_not_move_with_its_time(table):
    formula = "y ~ year + x + lag(x) + lead(np.log(z)) + diff(w) | unit"
    model = of.fit(formula, data=table, cov_type="DK", **PANEL)
    found = model.slopes(["year", "x"], table)
    assert_allclose(found.conf_int(), model.estimate("year, x + lag(x)").conf_int())
    used = TABLE[TABLE.year >= 2]
    assert model.slopes("z", table).estimate == pytest.approx(model.coef[3] * np.mean(1 / used.z))
    assert model.slopes("w", table).estimate == pytest.approx(0, abs=1e-10)


def test_a_panels_time_may_be_the_factor_beside_a_lag():
    model = of.fit("y ~ C(year) + lag(x)", data=TABLE, **PANEL)
    # The first year has no lag, so it is no level of the model.
    means, slopes = model.means("year", TABLE), model.slopes("year", TABLE)
    assert_allclose(means.pairs().estimate[:8], -model.coef[1:9])
    assert_allclose(slopes.estimate, model.coef[1:9])


@pytest.mark.parametrize(
    ("effects", "dummies"), [("unit[year]", "C(unit) * year"), ("unit[[year]]", "C(unit):year")]
)
def test_varying_slopes_are_as_dummies_and_are_not_asked_about(effects, dummies):
    model = of.fit(f"y ~ a * x + z:year | {effects}", data=TABLE)
    expected = of.fit(f"y ~ a * x + z:year + {dummies}", data=TABLE)
    for ask in (lambda m: m.means("a", TABLE).pairs(), lambda m: m.slopes("x", TABLE)):
        assert_allclose(ask(model).conf_int(), ask(expected).conf_int())
    assert model.test("a").pvalue == pytest.approx(expected.test("a").pvalue)
    with pytest.raises(ValueError, match="'year' is part of the absorbed effects"):
        model.slopes("year", TABLE)


def test_each_pair_has_its_own_degrees_of_freedom_under_cr2():
    model = of.fit("y ~ a + x", data=TABLE, cluster="unit", cov_type="CR2")
    pairs = model.means("a", TABLE).pairs()
    assert_allclose(model.means("a", TABLE).pairs(None).pvalues[:2], model.pvalues[1:3])
    assert len(set(pairs.df)) == 3 and " df " in str(pairs).splitlines()[2]
    expected = stats.studentized_range.sf(2**0.5 * abs(pairs.tvalues), 3, pairs.df)
    assert_allclose(pairs.pvalues, expected, atol=1e-9)
    assert "on df" in str(model.anova())


@pytest.mark.parametrize("effects", [None, "unit", "year"])
def test_answers_under_cr3_are_those_of_refits_without_each_cluster(effects):
    formula = "y ~ a * c + a * x" + (f" | {effects}" if effects else "")
    model = of.fit(formula, data=TABLE, weights="w", cluster="unit", cov_type="CR3")
    model = pickle.loads(pickle.dumps(model))

    def columns(table):
        terms = ["a", "c", "x", "a:c", "a:x"]
        return np.hstack([columns_of(table, term, sum_coded=True) for term in terms])

    dummies = pd.get_dummies(TABLE[effects]) if effects else np.ones(len(TABLE))
    rows = np.column_stack([columns(TABLE), dummies, TABLE.y]) * np.sqrt(TABLE[["w"]].to_numpy())

    def refit(rows):
        return np.linalg.lstsq(rows[:, :-1], rows[:, -1], rcond=1e-10)[0][:8]

    coef = refit(rows)
    changes = np.array([refit(rows[TABLE.unit != unit]) - coef for unit in range(15)])
    cov = changes.T @ changes * 14 / 15

    means = columns(grid_of(TABLE, "ac", "x")).reshape(3, 2, -1).mean(axis=1)
    slope = np.mean(columns(TABLE.assign(x=1.0)) - columns(TABLE.assign(x=0.0)), axis=0)
    for found, weights in [
        (model.means("a", TABLE).pairs(), means[[0, 0, 1]] - means[[1, 2, 2]]),
        (model.slopes("x", TABLE), slope[np.newaxis]),
    ]:
        assert_allclose(found.estimate, weights @ coef)
        assert_allclose(found.stderr**2, np.diag(weights @ cov @ weights.T))
        assert_allclose(found.df, 14)

    table = model.anova(type=3)
    for i, own in enumerate([[0, 1], [2], [3], [4, 5], [6, 7]]):
        statistic = coef[own] @ np.linalg.solve(cov[np.ix_(own, own)], coef[own]) / len(own)
        assert_allclose(table.pvalue[i], stats.f.sf(statistic, len(own), 14))


@pytest.mark.parametrize("cov_type", ["CR2", "CR3"])
def test_a_level_in_one_cluster_has_no_error_even_as_the_reference(cov_type):
    table = TABLE.assign(a=TABLE.a.where(TABLE.unit != 3, "lone"))
    with pytest.warns(RuntimeWarning, match="without one of the clusters"):
        model, recoded = (
            of.fit(f"y ~ {factor} + x", data=table, cluster="unit", cov_type=cov_type)
            for factor in ("a", "C(a, ref='p')")
        )
    cause = "a level is in one cluster alone"
    with pytest.warns(UserWarning, match=cause):
        stderr = model.means("a", table).pairs().stderr
    assert np.isnan(stderr[:3]).all()
    assert_allclose(stderr[3:5], recoded.stderr[2:4], equal_nan=False)
    with pytest.warns(UserWarning, match=cause):
        assert np.isnan(model.anova().pvalue).tolist() == [True, False]
    with pytest.warns(UserWarning, match=cause):
        assert np.isnan(model.test("a").pvalue)
