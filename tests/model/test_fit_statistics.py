"""Statistics, intervals and forecasts agree with statsmodels on real data."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.datasets import load_digits
from statsmodels.tsa.ar_model import AutoReg

import orthofit as of
from support import noise, one, seeded

THEIR_NAMES = {
    **{"coef": "params", "stderr": "bse", "rss": "ssr", "r2": "rsquared", "adj_r2": "rsquared_adj"},
    **{name: name for name in ("nobs", "df_resid", "fvalue", "aic", "bic", "tvalues", "pvalues")},
}
COV_TYPES = ["classical", "HC0", "HC1", "HC2", "HC3"]


def reference(a, y, weights=None, cov_type="classical"):
    model = sm.WLS(np.asarray(y), a, 1.0 if weights is None else weights)
    return model.fit(cov_type=cov_type.replace("classical", "nonrobust"), use_t=True)


def assert_agrees(ours, theirs):
    for name, their_name in THEIR_NAMES.items():
        tolerance = 1e-7 if name == "pvalues" else 1e-9
        expected = getattr(theirs, their_name)
        assert_allclose(getattr(ours, name), expected, tolerance, 1e-300, err_msg=name)
    assert_allclose(ours.sigma**2, theirs.scale, rtol=1e-9)
    sizes = np.outer(theirs.bse, theirs.bse)
    assert_allclose(ours.cov / sizes, theirs.cov_params() / sizes, atol=1e-9)
    assert_allclose(ours.conf_int(0.9), theirs.conf_int(0.1), rtol=1e-8)


@pytest.fixture(scope="module")
def visits():
    data = sm.datasets.randhie.load_pandas()
    return data.exog, data.endog


@pytest.mark.parametrize("cov_type", COV_TYPES)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
def test_regression(visits, intercept, weighted, cov_type):
    x, y = visits
    weights = noise(len(y)) + 5.5 if weighted else None
    a = one(x) if intercept else x.to_numpy()
    ours = of.fit(x, y, intercept=intercept, weights=weights, cov_type=cov_type)
    theirs = reference(a, y, weights, cov_type)
    assert_agrees(ours, theirs)
    prediction = theirs.get_prediction(a[::500], weights=1.0)
    assert_allclose(ours.predict(x[::500]), prediction.predicted_mean, rtol=1e-10)
    for kind in ("observation", "mean"):
        expected = prediction.conf_int(obs=kind == "observation", alpha=0.2)
        assert_allclose(ours.predict_interval(x[::500], 0.8, kind), expected.T, rtol=1e-8)


@pytest.mark.parametrize("kind", ["column", "dummies"])
def test_a_constant_is_found_without_an_intercept(visits, kind):
    x, y = visits
    constant = [np.full(len(y), 7.0)] if kind == "column" else [x["idp"], 1 - x["idp"]]
    a = np.column_stack([x["lpi"], *constant, x["disea"]])
    assert_agrees(of.fit(a, y, intercept=False), reference(a, y))


def test_trend_and_season_with_gaps():
    record = sm.datasets.co2.load_pandas().data["co2"]
    basis = of.Polynomial(2) + of.Fourier(365.25, 2)
    ours = of.fit(record.index, record, basis=basis, missing="drop", cov_type="HC1")
    present = record.dropna()
    days = present.index.to_numpy().astype("M8[D]").astype(float)
    waves = [wave(2 * np.pi * k * days / 365.25) for k in (1, 2) for wave in (np.sin, np.cos)]
    theirs = reference(one(days / 1e4, (days / 1e4) ** 2, *waves), present, cov_type="HC1")
    assert ours.nobs == 2284 - 59
    assert_allclose(ours.tvalues, theirs.tvalues, rtol=1e-9)
    assert_allclose(ours.residuals(present.index, present), theirs.resid, atol=1e-10)
    assert_allclose(ours.mean_error(record.index, record), np.mean(theirs.resid**2), rtol=1e-10)
    absolute = ours.mean_error(record.index, record, "absolute")
    assert_allclose(absolute, np.mean(np.abs(theirs.resid)), rtol=1e-10)


def test_blank_pixels_are_unidentified_and_the_rest_are_unaffected():
    x, y = load_digits(return_X_y=True)
    used = np.r_[True, x.any(axis=0)]
    with pytest.warns(RankWarning, match="'x0', 'x32', 'x39'"):
        ours = of.fit(x, y)
    theirs = reference(one(x)[:, used], y)
    assert ours.rank == 62
    assert np.isnan(ours.stderr[~used]).all() and not ours.coef[~used].any()
    assert_allclose(ours.tvalues[used], theirs.tvalues, rtol=1e-8)
    assert_allclose([ours.fvalue, ours.aic], [theirs.fvalue, theirs.aic], rtol=1e-10)


@pytest.mark.parametrize("cov_type", ["classical", "HC2"])
def test_each_target_has_its_own_statistics_on_the_last_axis(cov_type):
    rng = seeded(cov_type)
    x, y = rng.standard_normal((40, 2)), rng.standard_normal((40, 4))
    y[:3, 1] = y[7, 2] = np.nan
    ours = of.fit(x, y, missing="drop", cov_type=cov_type)
    for k, rows in enumerate(np.isfinite(y.T)):
        theirs = reference(one(x[rows]), y[rows, k], cov_type=cov_type)
        for name, their_name in THEIR_NAMES.items():
            assert_allclose(getattr(ours, name)[..., k], getattr(theirs, their_name), rtol=1e-9)
        assert_allclose(ours.cov[..., k], theirs.cov_params(), rtol=1e-9)
        assert_allclose(ours.conf_int()[..., k], theirs.conf_int(), rtol=1e-9)
        expected = theirs.get_prediction(one(x)).conf_int(obs=True).T
        assert_allclose(np.array(ours.predict_interval(x))[..., k], expected, rtol=1e-9)


@pytest.mark.parametrize("cov_type", ["HC2", "HC3"])
def test_a_row_of_full_leverage_adds_nothing_to_the_covariance(cov_type):
    t, y = np.arange(20.0), noise(20)
    ours = of.fit(np.column_stack([t, t == 0]), y, cov_type=cov_type)
    assert_allclose(ours.stderr[:2], reference(one(t[1:]), y[1:], None, cov_type).bse, rtol=1e-10)


def test_an_interpolating_fit_claims_no_precision():
    model = of.fit([0, 1], [1, 3], cov_type="HC1")
    assert model.df_resid == 0
    assert np.isnan([*model.stderr, *model.pvalues, model.sigma]).all()
    assert np.isnan(model.predict_interval([2])).all()


@pytest.mark.parametrize("cov_type", ["classical", "HC1"])
def test_a_perfect_fit_has_a_huge_f_statistic(cov_type):
    assert of.fit(np.arange(9), 2 * np.arange(9), cov_type=cov_type).fvalue > 1e20


def test_an_interval_does_not_depend_on_the_other_rows_asked_for():
    model = of.fit(np.arange(20), noise(20))
    expected = reference(one(np.arange(20)), noise(20)).get_prediction([1, 3]).conf_int()[0]
    assert_allclose(np.array(model.predict_interval([3, 1e200], kind="mean"))[:, 0], expected)


@pytest.mark.parametrize("rows", [3, 4, 30, 3001, 3003, 200_000])
def test_students_distribution(rows):
    model = of.fit(np.arange(rows), noise(rows) + 20 * np.arange(rows) / rows**1.5)
    t = stats.t(rows - 2)
    assert_allclose(model.pvalues, 2 * t.sf(np.abs(model.tvalues)), rtol=1e-9, atol=1e-300)
    for level in (0.11, 0.95, 0.999999):
        width = np.diff(model.conf_int(level))[:, 0]
        assert_allclose(width, 2 * t.isf((1 - level) / 2) * model.stderr, rtol=1e-9)


@pytest.mark.parametrize("lags", [1, 9, [1, 2, 11]])
@pytest.mark.parametrize("intercept", [True, False])
def test_autoregression(lags, intercept):
    series = sm.datasets.sunspots.load_pandas().data["SUNACTIVITY"].to_numpy()
    ours = of.autoregress(series, lags, intercept=intercept)
    theirs = AutoReg(series, lags, trend="c" if intercept else "n").fit()
    assert_allclose(ours.coef, theirs.params, rtol=1e-9)
    assert_allclose(ours.forecast(30), theirs.forecast(30), rtol=1e-9)
    assert_agrees(ours, reference(theirs.model._x, series[-int(theirs.nobs) :]))


def test_a_forecast_does_not_see_later_writes_to_the_series():
    series = np.array([1.0, 1, 2, 3, 5, 8, 13])
    model = of.autoregress(series, 2, intercept=False)
    series[:] = 0
    assert_allclose(model.forecast(3), [21, 34, 55], rtol=1e-13)
    assert model.forecast(0).shape == (0,)
