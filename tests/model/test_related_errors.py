"""Clustered, Newey-West and known errors, against statsmodels and simulation."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.signal import lfilter

import orthofit as of
from support import one, seeded

RNG = seeded("related")
ROWS = 240
X = RNG.normal(size=(ROWS, 3)) + np.array([0, 10, 1e3])
A, B, C = RNG.integers([12, 30, 9], size=(ROWS, 3)).T
Y = X @ [1, 0.1, 0] + RNG.normal(size=ROWS) + np.sin(A) + np.cos(B)
W = RNG.uniform(0.5, 2, ROWS)
COVARIANCE = 0.7 ** abs(np.subtract.outer(np.arange(ROWS), np.arange(ROWS))) * np.outer(W, W)


def sandwich(kernel, w=W):
    """With a weight for each pair of rows."""
    influence = np.linalg.pinv(one(X) * w[:, None] ** 0.5) * w**0.5
    scores = influence * (Y - one(X) @ influence @ Y)
    return scores @ kernel @ scores.T


@pytest.mark.parametrize(
    ("options", "cov_type", "keywords"),
    [
        ({"cluster": A}, "cluster", {"groups": A}),
        ({"cov_type": "HAC", "lags": 7}, "HAC", {"maxlags": 7}),
        ({"cov_type": "HAC", "lags": 0}, "HC0", {}),
        ({"cov_type": "HAC"}, "HAC", {"maxlags": 4}),
    ],
)
def test_statsmodels_agrees(options, cov_type, keywords):
    model = pickle.loads(pickle.dumps(of.fit(X, Y, weights=W, **options)))
    peer = sm.WLS(Y, one(X), W).fit("qr", cov_type, keywords, use_t=True)
    assert_allclose(model.cov, peer.cov_params(), rtol=1e-7)
    assert_allclose(model.pvalues, peer.pvalues, rtol=1e-6)
    assert_allclose(model.conf_int(), peer.conf_int(), rtol=1e-7)
    assert_allclose([model.fvalue, model.f_pvalue], [peer.fvalue, peer.f_pvalue], rtol=1e-6)


@pytest.mark.parametrize("ways", [[A, B], [A, B, C], [A, A // 3], [A, A], [A, np.arange(ROWS)]])
def test_rows_are_related_if_they_share_any_cluster(ways):
    model = pickle.loads(pickle.dumps(of.fit(X, Y, weights=W, cluster=ways)))
    fewest = min(len(set(own)) for own in ways)
    cov = sandwich(np.any([np.equal.outer(own, own) for own in ways], axis=0))
    cov *= (ROWS - 1) / (ROWS - 4) * fewest / (fewest - 1)
    assert_allclose(model.cov, cov, rtol=1e-8)
    assert_allclose(
        model.pvalues, 2 * stats.t.sf(abs(model.coef) / np.diag(cov) ** 0.5, fewest - 1), rtol=1e-7
    )
    expected = model.coef[1:3] @ np.linalg.solve(cov[1:3, 1:3], model.coef[1:3]) / 2
    assert model.test("x0 = x1 = 0").statistic == pytest.approx(expected, rel=1e-8)
    lower, upper = model.predict_interval(X[:1], kind="mean")
    assert_allclose(
        upper - lower,
        2 * stats.t.ppf(0.975, fewest - 1) * (one(X)[0] @ cov @ one(X)[0]) ** 0.5,
        rtol=1e-7,
    )


def test_a_negative_variance_is_warned_of():
    with pytest.warns(RuntimeWarning, match="variance is negative for 'intercept'"):
        model = of.fit(np.empty((4, 0)), [6, 4, 4, 6], cluster=[[0, 0, 1, 1], [0, 1, 0, 1]])
    assert np.isnan(model.stderr).all()


@pytest.mark.parametrize(
    "clock",
    [
        lambda t: t,
        lambda t: 1900.0 + 5 * t,
        lambda t: np.datetime64("2020-02-26") + 7 * t,
        lambda t: (np.datetime64("2019-11") + t).astype("M8[D]"),
        lambda t: pd.date_range("2019-11-30", periods=10, freq="QE")[t],
        lambda t: pd.date_range("2024-03-30 23:00", periods=10, freq="10ms", tz="UTC")[t],
        lambda t: 1_700_000_000 * 10**9 + 1000 * t,
        lambda t: pd.date_range("2020", periods=10, freq="BME")[t],
        lambda t: pd.date_range("2020", periods=10, freq="BQS", tz="Europe/Paris")[t],
        lambda t: pd.date_range("2020-03-06", periods=10, tz="America/New_York")[t],
        lambda t: np.datetime64("2020-01-03") + 7 * t - (t == 2),
        lambda t: pd.period_range("2019", periods=10, freq="Y")[t],
    ],
)
def test_lags_go_by_time_in_any_order(clock):
    for t in (np.array([1, 2, 3, 7, 8, 9]), np.array([8, 1, 9, 3, 7, 2])):
        model = of.fit(np.empty((6, 0)), t, cov_type="HAC", lags=1, time=clock(t))
        assert_allclose(model.cov, [[47 / 18]], rtol=1e-14)


@pytest.mark.parametrize("lags", [3, 40, 10**6])
def test_any_gaps_get_bartletts_weights(lags):
    time = seeded("gaps").choice(3 * ROWS, ROWS, replace=False)
    kernel = np.maximum(1 - abs(np.subtract.outer(time, time)) / (lags + 1), 0)
    assert_allclose(
        of.fit(X, Y, weights=W, cov_type="HAC", lags=lags, time=time).cov,
        sandwich(kernel),
        rtol=1e-7,
    )


@pytest.mark.parametrize("sigma", [W, COVARIANCE, 0.5], ids=["deviations", "covariance", "one"])
def test_known_errors_are_not_rescaled(sigma):
    y = np.column_stack([Y, np.where(A == 0, np.nan, Y)])
    model = pickle.loads(pickle.dumps(of.fit(X, y, sigma=sigma, missing="drop")))
    full = sigma if np.ndim(sigma) == 2 else np.eye(ROWS) * sigma**2
    for target, rows in enumerate(~np.isnan(y.T)):
        peer = sm.GLS(Y[rows], one(X)[rows], full[np.ix_(rows, rows)]).fit(
            "qr", "fixed scale", use_t=False
        )
        for name, expected in {
            "coef": peer.params,
            "stderr": peer.bse,
            "pvalues": peer.pvalues,
            "chi2": peer.ssr,
            "r2": peer.rsquared,
            "aic": peer.aic,
        }.items():
            assert_allclose(getattr(model, name)[..., target], expected, rtol=1e-7, err_msg=name)
        assert_allclose(model.f_pvalue[target], stats.chi2.sf(peer.ess, 3), rtol=1e-6)


def test_known_errors_need_no_spare_rows():
    model = of.fit([0, 1], [3, 3], sigma=[0.3, 0.4])
    assert_allclose([model.coef, model.stderr], [[3, 0], [0.3, 0.5]])


def coverage(simulate):
    rng = seeded(simulate.__name__)
    limits = np.array([[fit.conf_int()[-1] for fit in simulate(rng)] for _ in range(1500)])
    return ((limits[..., 0] < 1) & (limits[..., 1] > 1)).mean(axis=0)


def test_intervals_cover_under_clustered_errors():
    firm, year = np.divmod(np.arange(800), 10)

    def clustered(rng):
        x, errors = lfilter([1], [1, -0.9], rng.normal(size=(2, 80, 10))).reshape(2, -1)
        return [of.fit(x, x + errors, absorb=[firm, year], cluster=own) for own in (firm, None)]

    honest, classical = coverage(clustered)
    assert 0.93 < honest < 0.97 and classical < 0.87


def test_intervals_cover_under_serial_errors():
    def serial(rng):
        x, errors = lfilter([1], [1, -0.55], rng.normal(size=(2, 3000)))
        return [of.fit(x, x + errors, cov_type=own) for own in ("HAC", "classical")]

    honest, classical = coverage(serial)
    assert 0.93 < honest < 0.97 and classical < 0.88


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": A * 0}, "one cluster"),
        ({"cluster": A[1:]}, "240 rows, but cluster has 239"),
        ({"cluster": A, "cov_type": "HC1"}, "two kinds of standard errors"),
        ({"cluster": A, "sigma": W}, "two kinds of standard errors"),
        ({"cluster": A, "l2": 1}, "cluster is for standard errors"),
        ({"cov_type": "cluster"}, "pass cluster"),
        ({"lags": 3}, "for Newey-West"),
        ({"cov_type": "HAC", "lags": -1}, "at least 0"),
        ({"cov_type": "HAC", "time": np.arange(ROWS) % 200}, "rows 0 and 200 have the same time"),
        ({"cov_type": "HAC", "time": W}, "whole numbers or dates"),
        ({"cov_type": "HAC", "time": (W * 1e9).astype("M8[s]")}, "not on a regular step"),
        ({"cov_type": "HAC", "time": np.where(A, np.arange(ROWS), np.nan)}, "time has a missing"),
        ({"sigma": W, "weights": W}, "give one of the two"),
        ({"sigma": W - 1}, "above zero"),
        ({"sigma": np.where(A, W, np.nan)}, "sigma has a missing value"),
        ({"sigma": np.ones((ROWS, ROWS))}, "not positive definite"),
        ({"sigma": -COVARIANCE}, "not positive definite"),
        ({"sigma": np.tril(COVARIANCE)}, "not symmetric"),
        ({"sigma": COVARIANCE * np.nan}, "NaN or inf"),
        ({"sigma": X}, "not 240 x 3"),
        ({"sigma": W, "loss": "absolute"}, "absolute"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        of.fit(X, Y, **options)
