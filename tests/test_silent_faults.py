"""Inputs on which a plausible number would be a wrong one."""

import itertools
import threading
from fractions import Fraction

import astropy.units as u
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

import orthofit as of
import orthofit.dask
from orthofit.sklearn import QuantileRegressor
from support import noise, one
from support.messy import rational
from support.regression import Regression, generalised_inverse

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


class TestAbsoluteLoss:
    def test_three_dummies(self):
        x, y = np.eye(3)[[0, 0, 2, 2, 2, 1]], [5, 21, -19, -3, -20, 6]
        model = of.fit(x, y, loss="absolute", l1=1)
        assert np.abs(model.residuals(x, y)).sum() + np.abs(model.coef[1:]).sum() == pytest.approx(
            58
        )

    def test_many_designs_of_dummies(self, rng):
        for _ in range(500):
            m, n = rng.integers(4, 12), rng.integers(2, 5)
            x, y = np.eye(n)[rng.integers(n, size=m)], rng.integers(-25, 25, m)
            costs = np.concatenate([[0], np.ones(n), [0], np.ones(n + 2 * m)])
            best = linprog(costs, A_eq=np.hstack([one(x), -one(x), np.eye(m), -np.eye(m)]), b_eq=y)
            model = QuantileRegressor(alpha=0.5 / m).fit(x, y)
            cost = np.abs(model.predict(x) - y).sum() + np.abs(model.coef_).sum()
            assert cost == pytest.approx(best.fun, abs=1e-9)


def exact_lasso_cost(x, y, l1, signs):
    """The least cost on the face with these signs, which must then be the optimum."""
    x, y, used = x - x.mean(axis=0), rational(y) - rational(y).mean(), signs != 0
    pull = rational(signs) * Fraction(l1) / 2
    coef = generalised_inverse(x[:, used].T @ x[:, used])[0] @ (x[:, used].T @ y - pull[used])
    residuals = y - x[:, used] @ coef
    assert all(coef * pull[used] > 0) and all(np.abs(x.T @ residuals) <= Fraction(l1) / 2)
    return float(residuals @ residuals + Fraction(l1) * np.abs(coef).sum())


class TestRawPowers:
    years = np.arange(1990, 2022)

    @pytest.mark.parametrize("l1", [1e-3, 10.0])
    @pytest.mark.parametrize("degree", [3, 5, 7, 9])
    def test_the_lasso_reaches_the_optimum(self, degree, l1, rng):
        y, basis = np.sin(self.years / 3) + rng.normal(0, 0.1, 32), of.Polynomial(degree)
        powers = np.column_stack([rational(self.years) ** k for k in range(1, degree + 1)])
        stream = of.Accumulator(basis=basis).add(self.years[:9], y[:9]).add(self.years[9:], y[9:])
        for model in (of.fit(self.years, y, basis=basis, l1=l1), stream.fit(l1=l1)):
            cost = np.sum(model.residuals(self.years, y) ** 2) + l1 * np.abs(model.coef[1:]).sum()
            assert cost == pytest.approx(
                exact_lasso_cost(powers, y, l1, np.sign(model.coef[1:])), 1e-9
            )
            assert model.edf == 1 + np.count_nonzero(model.coef[1:])

    def test_folds_are_scored_at_their_optima(self, rng):
        y, labels = np.sin(self.years / 3) + rng.normal(0, 0.1, 32), np.arange(32) % 4
        options, errors = {"basis": of.Polynomial(7), "l1": 1e-3}, []
        for test in labels == np.arange(4)[:, None]:
            model = of.fit(self.years[~test], y[~test], **options)
            errors.append(model.mean_error(self.years[test], y[test]))
        found = of.cross_validate(self.years, y, cv=labels, **options)
        assert_allclose(found.validation_error, np.mean(errors), rtol=1e-8)

    @pytest.mark.parametrize("options", [{"loss": "absolute"}, {"intercept": False}], ids=str)
    def test_what_cannot_be_minimised_is_refused(self, options):
        with pytest.raises(ValueError, match="centre x"):
            of.fit(self.years, noise(32), basis=of.Polynomial(7), l1=1e-3, **options)


LOOKS_AT_OTHER_ROWS = {
    "mean": lambda x: x - x.mean(),
    "ratio": lambda x: x / x.max(),
    "median": lambda x: x > np.median(x),
    "differences": lambda x: np.diff(x, prepend=x[0]),
}


@pytest.mark.parametrize("function", LOOKS_AT_OTHER_ROWS.values(), ids=LOOKS_AT_OTHER_ROWS)
class TestFunctionsOfOtherRows:
    years = np.repeat(np.arange(1990.0, 2020), 200)

    @pytest.mark.parametrize(
        "x",
        [years, years[::-1], 1.7e9 + years, np.arange(6000) == 4321],
        ids=["up", "down", "far", "rare"],
    )
    def test_in_any_order(self, function, x):
        with pytest.raises(ValueError, match="each row on its own"):
            of.fit(x, noise(6000), basis=function)

    def test_when_each_chunk_is_constant(self, function):
        stream = of.Accumulator(basis=function).add(self.years[:200], noise(200))
        with pytest.raises(ValueError, match="each row on its own"):
            stream.add(self.years[200:400], noise(200))
        chunked = dd.from_pandas(pd.Series(self.years), npartitions=30)
        with pytest.raises(ValueError, match="each row on its own"):
            orthofit.dask.fit(chunked, noise(6000), basis=function)


DAYS = pd.date_range("2024-01-01", periods=5)
KINDS = {"naive": DAYS, "Tokyo": DAYS.tz_localize("Asia/Tokyo"), "durations": DAYS - DAYS[0]}
HOLDERS = [pd.DataFrame, lambda x: pl.from_pandas(pd.DataFrame(x)), pa.table]


class TestTimes:
    @pytest.mark.parametrize("hold", HOLDERS, ids=["pandas", "Polars", "Arrow"])
    @pytest.mark.parametrize("days", [*KINDS.values(), list(DAYS.date)], ids=[*KINDS, "dates"])
    def test_the_solvers_count_days(self, hold, days):
        a, y = hold({"one": np.ones(5), "day": days}), 2 * np.arange(5)
        for x in (
            of.solve(a, y).x,
            of.lstsq(a, y)[0],
            of.pinv(a) @ y,
            of.polyfit(a["day"], y, 1)[::-1],
        ):
            assert x[1] == pytest.approx(2)

    @pytest.mark.parametrize("hold", [*HOLDERS, lambda x: {"t": list(x["t"])}])
    @pytest.mark.parametrize(("first", "second"), list(itertools.permutations(KINDS, 2)))
    def test_kinds_do_not_mix(self, hold, first, second):
        a, b, y = hold({"t": KINDS[first]}), hold({"t": KINDS[second]}), noise(5)
        for mix in (
            lambda: of.fit(a, y).predict(b),
            lambda: of.Accumulator().add(a, y).add(b, y),
            lambda: of.Accumulator().add(a, y).merge(of.Accumulator().add(b, y)),
            lambda: of.fit(y, a).residuals(y, b),
            lambda: of.fit(a, y, basis=of.Gaussian(b, 1)),
            lambda: of.fit({"t": [KINDS[first][0], KINDS[second][1]]}, [1, 2]),
        ):
            with pytest.raises(ValueError, match="column 't' holds"):
                mix()

    def test_zones_do_mix(self):
        model = of.fit(KINDS["Tokyo"], np.arange(5))
        assert_allclose(model.predict(KINDS["Tokyo"].tz_convert("UTC")), np.arange(5), atol=1e-9)


class TestUnits:
    a, y = one(np.arange(5.0)) * u.s, noise(5) * u.m

    @pytest.mark.parametrize("plain", [None, 0, 1])
    def test_lstsq_gives_what_numpy_gives(self, plain):
        given = [each.value if j == plain else each for j, each in enumerate((self.a, self.y))]
        for ours, theirs in zip(of.lstsq(*given), np.linalg.lstsq(*given), strict=True):
            assert u.allclose(ours, theirs) and u.Quantity(ours).unit == u.Quantity(theirs).unit

    def test_pinv_and_a_tolerance(self):
        assert of.pinv(self.a).unit == 1 / u.s
        assert u.allclose(of.pinv(self.a), np.linalg.pinv(self.a), atol=1e-15 / u.s)
        assert (
            of.matrix_rank(self.a, 2000 * u.ms) == np.linalg.matrix_rank(self.a, 2000 * u.ms) == 1
        )

    def test_a_model_refuses_another_unit(self):
        with pytest.raises(ValueError, match="'t' holds quantities in ms"):
            of.fit({"t": self.a[:, 1]}, self.y).predict({"t": self.a[:, 1].to(u.ms)})


class TestWhatCannotBeEstimated:
    @pytest.mark.parametrize("cov_type", ["HC2", "HC3"])
    def test_coefficients_that_rest_on_one_row(self, cov_type, rng):
        x = np.column_stack([rng.normal(size=30), np.arange(30) == 4])
        y = rng.normal(size=30)
        model = of.fit(x, y, cov_type=cov_type)
        others = of.fit(np.delete(x[:, 0], 4), np.delete(y, 4), cov_type=cov_type)
        assert_allclose(model.stderr, [*others.stderr, np.nan])
        assert np.isnan([*model.cov[2], model.pvalues[2], model.fvalue]).all()
        assert np.isinf(model.predict_interval([[0, 0], [0, 1]])[1]).tolist() == [False, True]

    @pytest.mark.parametrize("cov_type", ["classical", "HC1"])
    @pytest.mark.parametrize("kind", ["mean", "observation"])
    def test_rows_that_break_a_dependency(self, cov_type, kind, rng):
        z = rng.normal(size=30)
        x = np.column_stack([np.zeros(30), np.eye(2)[np.arange(30) % 2], z, 3 * z])
        rows = [[0, 1, 0, 500, 1500], [1000, 1, 0, 0, 0], [0, 1, 1, 0, 0], [0, 0, 1, 1, 3.001]]
        lower, upper = of.fit(x, noise(30), cov_type=cov_type).predict_interval(rows, kind=kind)
        assert np.isfinite([lower[0], upper[0]]).all()
        assert_array_equal([lower[1:], upper[1:]], [[-np.inf] * 3, [np.inf] * 3])


class TestPenalisedStatistics:
    @pytest.mark.parametrize("shape", [(40, 100), (40, 400), (200, 10)])
    def test_ridge_uses_the_trace_of_the_hat_matrix(self, shape, rng):
        x, y = rng.normal(size=shape), rng.normal(size=shape[0])
        s = np.linalg.svd(x - x.mean(axis=0), compute_uv=False)
        edf = 1 + np.sum(s**2 / (s**2 + 20))
        for model in (of.fit(x, y, l2=20), of.Accumulator().add(x, y).fit(l2=20)):
            assert_allclose([model.edf, model.df_resid], [edf, shape[0] - edf], rtol=1e-10)
            assert model.sigma == pytest.approx((model.rss / (shape[0] - edf)) ** 0.5)

    @pytest.mark.parametrize(("l2", "loss"), [(0, "squared"), (5, "squared"), (0, "absolute")])
    def test_the_lasso_counts_the_columns_in_use(self, l2, loss, rng):
        x = rng.normal(size=(100, 50))
        y = x[:, :6].sum(axis=1) + rng.normal(size=100)
        model = of.fit(x, y, l1=40 if loss == "squared" else 20, l2=l2, loss=loss)
        edf = Regression(rational(x[:, model.coef[1:] != 0]), y, l2=l2).edf
        assert 2 < edf < 20
        deviance = 100 * (np.log(2 * np.pi * model.rss / 100) + 1)
        assert_allclose([model.df_resid, model.aic], [100 - edf, deviance + 2 * edf])


class TestPenaltiesByName:
    @pytest.fixture
    def data(self, rng):
        x = pd.DataFrame(rng.normal(size=(90, 3)) * [1, 10, 100], columns=list("abc"))
        return x, x.a + x.b / 10 + rng.normal(size=90)

    @pytest.mark.parametrize("name", ["l1", "l2"])
    @pytest.mark.parametrize("hold", [lambda series: series[::-1], dict])
    @pytest.mark.parametrize("cv", [np.arange(90) % 3, "loo"], ids=["folds", "loo"])
    def test_a_labelled_penalty_is_one_candidate(self, data, name, hold, cv):
        (x, y), power = data, int(name[1])
        found = of.cross_validate(x, y, cv=cv, **{name: hold(30 * x.std() ** power)})
        scaled = of.cross_validate(x / x.std(), y, cv=cv, **{name: 30})
        assert len(found.candidates) == 1
        assert_allclose(found.validation_error, scaled.validation_error, rtol=1e-10)
        assert_allclose(found.best.coef[1:] * x.std(), scaled.best.coef[1:], atol=1e-12)

    def test_several_are_several_candidates(self, data):
        x, y = data
        assert len(of.cross_validate(x, y, l1=[0, x.std(), dict(9 * x.std())]).candidates) == 3

    def test_solve_and_dask_match_names_too(self, data):
        (x, y), l2 = data, {"c": 9e4, "a": 1, "b": 500}
        assert_array_equal(of.solve(x, y, l2=pd.Series(l2)).x, of.solve(x, y, l2=[1, 500, 9e4]).x)
        model = orthofit.dask.fit(dd.from_pandas(x, npartitions=2), y, l2=l2)
        assert_allclose(model.coef, of.fit(x, y, l2=[1, 500, 9e4]).coef)


@pytest.mark.parametrize("level", [0.05, 0.1])
def test_a_significance_level_is_not_taken_for_a_confidence_level(level):
    model = of.fit(np.arange(9), noise(9))
    for call in (model.conf_int, lambda level: model.predict_interval([1], level)):
        with pytest.raises(ValueError, match=f"1 - level, here {1 - level}"):
            call(level)


@pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning")
def test_another_thread_may_reshape_the_array_during_a_call(rng):
    a = rng.normal(size=(60, 50, 20, 10))
    expected, done = np.linalg.pinv(a).ravel(), threading.Event()

    def reshape():
        for shape in itertools.cycle([(3000, 20, 10), (2, 30, 5, 10, 20, 10), (60, 50, 20, 10)]):
            a.shape = shape
            if done.wait(1e-4):
                return

    thread = threading.Thread(target=reshape)
    thread.start()
    try:
        for _ in range(10):
            assert_allclose(of.pinv(a).ravel(), expected, atol=1e-12)
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_polyfit_has_a_covariance_at_any_scale(scale):
    x, y = np.arange(9.0), noise(9)
    expected = np.polyfit(x, y, 1, cov=True)[1][0, 0]
    assert of.polyfit(x * scale, y * scale, 1, cov=True)[1][0, 0] == pytest.approx(expected)
