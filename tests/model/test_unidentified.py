"""What the data cannot give is NaN, with one warning that names the true cause."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def states(rng):
    table = pd.DataFrame({"state": np.arange(400) % 2, "post": np.arange(400) // 200})
    return table.assign(g=np.arange(400) % 5, x=rng.normal(size=400), y=rng.normal(size=400))


class TestZeroVariance:
    @pytest.mark.parametrize("offset", [0, 1e6])
    @pytest.mark.parametrize(
        ("formula", "cluster"),
        [
            ("y ~ state * post", "state"),
            ("y ~ C(g)", "g"),
            ("y ~ 0 + C(g)", "g"),
            ("y ~ state:post | state + post", "state"),
            ("y ~ x:C(state) | state", "state"),
        ],
    )
    def test_a_coefficient_for_each_cluster(self, formula, cluster, offset, states):
        table = states.assign(y=states.y + offset)
        with pytest.warns(RuntimeWarning, match="identically 0 .* sum to zero in every cluster"):
            model = of.fit(formula, data=table, cluster=cluster)
        assert np.isnan([*model.stderr, *model.pvalues, model.fvalue]).all()
        assert_allclose(model.coef, of.fit(formula, data=table).coef)

    def test_other_coefficients_keep_their_errors(self, states):
        table = states.assign(x=states.x - states.groupby("g").x.transform("mean"))
        with pytest.warns(RuntimeWarning, match=r"identically 0 for 'intercept', 'C\(g\)"):
            model = of.fit("y ~ x + C(g)", data=table, cluster="g")
        sums = (table.x * model.residuals(table)).groupby(table.g).sum()
        variance = (sums**2).sum() / (table.x**2).sum() ** 2 * 399 / 394 * 5 / 4
        assert_allclose(model.stderr, [np.nan, variance**0.5, *[np.nan] * 4], rtol=1e-10)

    def test_a_combination_has_no_test_and_no_interval(self, states):
        table = states.assign(x=states.x - states.groupby("g").x.transform("mean") + 1)
        model = pickle.loads(pickle.dumps(of.fit("y ~ 0 + x + C(g)", data=table, cluster="g")))
        with pytest.warns(UserWarning, match="not positive definite"):
            assert np.isnan(model.test([[1, 1, 0, 0, 0, 0]]).pvalue)
        low, _ = model.predict_interval({"x": [1, 2], "g": [0, 0]}, kind="mean")
        assert np.isnan(low).tolist() == [True, False]

    def test_a_quiet_level_beside_a_loud_one_keeps_its_error(self, states):
        table = states.assign(y=np.where(states.state, 1e10 * (5 + states.y), 3 + states.y))
        expected = table.y[table.state == 0].std(ddof=0) / 200**0.5
        assert_allclose(of.fit("y ~ state", data=table, cov_type="HC0").stderr[0], expected, 1e-4)

    def test_a_level_of_one_row_under_whites_errors(self, states):
        table = states.assign(g=np.minimum(np.arange(400), 1))
        with pytest.warns(RuntimeWarning, match="identically 0 for 'intercept',"):
            model = of.fit("y ~ g", data=table, cov_type="HC1")
        assert np.isnan(model.stderr).tolist() == [True, False]


@pytest.mark.parametrize("options", [{}, {"lags": 3}])
def test_newey_west_beside_effects_needs_a_time(options, states):
    with pytest.raises(ValueError, match="pass time"):
        of.fit("y ~ x | g", data=states, cov_type="HAC", **options)
    timed = states.assign(t=np.arange(400))
    stderr = [
        of.fit("y ~ x | g", data=table, cov_type="HAC", time="t", **options).stderr
        for table in (timed, timed.sample(frac=1, random_state=0))
    ]
    assert_allclose(*stderr, rtol=1e-10)


class TestTargetsWithGaps:
    @pytest.mark.parametrize("targets", [3, 200])
    @pytest.mark.parametrize("by_weights", [False, True])
    def test_one_seen_once_is_nan_as_in_fit_by(self, targets, by_weights, rng):
        t, y = np.arange(1.0, 21), rng.normal(size=(20, targets))
        is_gap = rng.random(y.shape) < 0.1
        is_gap[:, [1, 2]] = (np.arange(20) != 7)[:, None]
        given = (y, 1.0 * ~is_gap) if by_weights else (np.where(is_gap, np.nan, y), None)
        with pytest.warns(RankWarning, match=f"2 of {targets} targets .* first is 'y1'") as caught:
            model = of.fit(t, given[0], weights=given[1], missing="drop")
        assert len(caught) == 1
        assert_array_equal(np.isnan(model.coef).all(axis=0), np.isin(range(targets), [1, 2]))
        predicted = pickle.loads(pickle.dumps(model)).predict([8, 9])[:, 1]
        assert_allclose(predicted, [y[7, 1], np.nan])
        with pytest.warns(UserWarning, match="cannot identify these coefficients"):
            assert_allclose(model.test("x = 0").pvalue[:2], [model.pvalues[1, 0], np.nan])

    def test_in_a_stream_too(self, rng):
        t, y = np.arange(20.0), rng.normal(size=(20, 2))
        y[np.arange(20) != 7, 1] = np.nan
        stream = (
            of.Accumulator().add(t[:9], y[:9], missing="drop").add(t[9:], y[9:], missing="drop")
        )
        with pytest.warns(RankWarning, match="1 of 2 targets"):
            model = stream.fit()
        assert np.isnan(model.coef).all(axis=0).tolist() == [False, True]
        assert_allclose(model.predict([7, 8])[:, 1], [y[7, 1], np.nan])

    def test_what_its_rows_do_identify_stays(self, rng):
        x = np.column_stack([rng.normal(size=30), np.arange(30) < 5])
        y = rng.normal(size=(30, 2))
        y[:5, 1] = np.nan
        with pytest.warns(RankWarning, match="1 of 2 targets"):
            model = of.fit(x, y, missing="drop")
        assert_allclose(model.coef[:, 1], [*of.fit(x[5:, 0], y[5:, 1]).coef, np.nan])

    def test_a_design_that_is_itself_dependent_keeps_the_shortest_solution(self, rng):
        x, y = rng.normal(size=(30, 1)) * [1, 1], rng.normal(size=(30, 2))
        y[3, 1] = np.nan
        with pytest.warns(RankWarning, match="the design has rank 2"):
            model = of.fit(x, y, missing="drop")
        assert_allclose(model.coef[1], model.coef[2], equal_nan=False)


def test_the_test_of_a_constant_target_names_that_cause(rng):
    x, y = rng.normal(size=(30, 2)), rng.normal(size=(30, 40))
    y[:, 11] = 5
    with pytest.warns(UserWarning, match=r"^the target is constant .* for 'y11'$") as caught:
        found = of.fit(x, y).test("x0 = x1")
    assert len(caught) == 1
    assert np.flatnonzero(np.isnan(found.pvalue)).tolist() == [11]
