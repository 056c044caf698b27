"""Rolling and grouped fits, and targets with rows of their own.

Each must equal `fit` on its rows.
"""

import datetime
import enum
import pickle
from fractions import Fraction

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
from orthofit import _orthofit
from support import exact_lstsq, one, seeded
from support.hostile import pick
from support.rounds import run_rounds

RNG = seeded("many")
X = RNG.normal(size=(60, 2))
Y = X @ [1, -1] + RNG.normal(size=60)
KEY = RNG.integers(4, size=60)


def assert_is_fit(fits, index, model, rtol=1e-9, without=()):
    for name in ("nobs", "rank", "coef", "rss", "sigma", "r2", "stderr", "pvalues"):
        if name in without:
            continue
        if name not in ("stderr", "pvalues") or not model._method.penalised:
            assert_allclose(
                getattr(fits, name)[index], getattr(model, name), rtol, 1e-12, err_msg=name
            )


def windows_equal_fit(rng):
    """Long enough for several tasks, and for windows of many tiles."""
    rows = pick(rng, 50, 700, 20_000)
    x = rng.normal(size=(rows, 2)).cumsum(axis=0) / rows**0.5 + rng.normal(size=(rows, 2)) + 5
    y = x @ rng.normal(size=(2, 2)) + rng.normal(size=(rows, 2))
    for own in (x, y):
        own[rng.random(own.shape) < pick(rng, 0, 0.03)] = np.nan
    by = pick(rng, None, rng.integers(3, size=rows), np.arange(rows) // 333)
    weights = pick(rng, None, rng.integers(0, 4, rows), rng.lognormal(size=(rows, 2)))
    time = pick(rng, None, rng.integers(0, 3, rows).cumsum(), rng.exponential(size=rows).cumsum())
    kind, length = (
        pick(rng, "window", "window", "halflife", None),
        pick(rng, 20, 256, 300, 3000, 9000),
    )
    options = {
        "basis": pick(rng, None, None, of.Polynomial(2), np.sin),
        "intercept": pick(rng, True, True, False),
        "l2": pick(rng, 0, 0, 2),
        "missing": "drop",
    }
    fits = of.rolling(
        x,
        y,
        by=by,
        time=time,
        weights=weights,
        min_obs=9,
        **options,
        **({kind: length} if kind else {}),
    )
    w = (
        np.ones((rows, 2))
        if weights is None
        else np.broadcast_to(weights.reshape(rows, -1), (rows, 2))
    )
    for row in {rows - 1, 8192 % rows, *rng.integers(rows, size=6)}:
        own = np.flatnonzero((np.arange(rows) <= row) & (True if by is None else by == by[row]))
        age = np.arange(len(own))[::-1] if time is None else time[row] - time[own]
        factors = {"window": age < length, "halflife": 0.5 ** (age / length), None: age >= 0}[kind]
        counted = w[own] * factors[:, None] * ~np.isnan(y[own] + x[own].sum(axis=1, keepdims=True))
        if (counted > 0).sum(axis=0).min() < 9:
            assert np.isnan(fits.coef[row]).all(axis=0).any()
            continue
        model = of.fit(x[own], y[own], weights=counted, **options)
        if kind == "halflife":
            assert_is_fit(fits, row, model, 1e-8, ["sigma", "stderr", "pvalues"])
            decays = factors[:, None] * (counted > 0)
            first, second = decays.sum(axis=0), (decays**2).sum(axis=0)
            df = first**2 / second - (model.nobs - model.df_resid)
            assert_allclose(fits.sigma[row] ** 2, model.rss / df * first / second, 1e-8)
        else:
            assert_is_fit(fits, row, model, 1e-8)
        assert_allclose(fits.fitted[row], model.predict(x[[row]])[0], atol=1e-9)
        assert_allclose(fits.resid[row], y[row] - fits.fitted[row], atol=1e-9)


def groups_equal_fit(rng):
    rows = pick(rng, 100, 3000, 30_000)
    by = (pick(rng, 3, rows // 8) * rng.random(rows) ** pick(rng, 1, 8)).astype(int)
    x, y, w = (
        rng.normal(size=(rows, 2)),
        rng.normal(size=(rows, 2)),
        pick(rng, np.ones(rows), rng.random(rows)),
    )
    y[rng.random(y.shape) < 0.02] = np.nan
    fits = of.fit_by(x, y, by, weights=w, missing="drop")
    assert_array_equal(fits.keys, np.unique(by))
    for index in {0, len(fits) - 1, *rng.integers(len(fits), size=8)}:
        if fits.nobs[index].min() >= 3:
            own = by == fits.keys[index]
            model = of.fit(x[own], y[own], weights=w[own], missing="drop")
            assert_is_fit(fits, index, model)
            assert_allclose(fits.fitted[own], model.predict(x[own]), atol=1e-9)


def pixels_equal_fit(rng):
    x, y = 3 + rng.normal(size=(12, 2)), rng.normal(size=(12, 150))
    y[rng.random(y.shape) < rng.random(150) ** 4] = x[0, 0] = np.nan
    y[:, 5], y[:, 6] = 0.7 + 0 * y[:, 5], x @ [2, 0] + 0 * y[:, 6]
    name, own = pick(
        rng,
        ("weights", None),
        ("weights", rng.random(12)),
        ("weights", rng.integers(0, 9, y.shape)),
        ("sigma", 1 + rng.random(y.shape)),
    )
    options = {
        "l2": pick(rng, 0, 0, 1),
        "intercept": pick(rng, True, False),
        "basis": pick(rng, None, of.Polynomial(2)),
        "missing": "drop",
    }
    models = []
    routes = _orthofit.trace(
        lambda: models.append(
            of.fit(x, pick(rng, y, np.asfortranarray(y)), **{name: own}, **options)
        )
    )
    assert "Moments" in routes
    whole = pickle.loads(pickle.dumps(models[0]))
    fields = ["nobs", "rank", "coef", "rss", "r2", "adj_r2", "aic", "edf", "fvalue"] + [
        "stderr",
        "cov",
        "pvalues",
        "vif",
        "f_pvalue",
    ] * (not options["l2"])
    for target in {5, 6, *rng.integers(150, size=6)} - set(np.flatnonzero(whole.nobs == 0)):
        alone = of.fit(
            x, y[:, target], **{name: own[:, target] if np.ndim(own) == 2 else own}, **options
        )
        expected = {field: getattr(alone, field) for field in fields}
        rows = slice(None)
        if alone.rank < whole.rank.max():
            # What its gaps leave unidentified is NaN, where a lone fit gives the shortest solution.
            is_lost = np.isnan(whole.coef[:, target])
            assert is_lost.sum() >= len(alone.coef) - alone.rank
            expected["coef"] = np.where(is_lost, np.nan, alone.coef)
            rows = ~np.isnan(whole.predict(x)[:, target])
            assert rows.sum() >= alone.nobs
        for field, value in expected.items():
            assert_allclose(getattr(whole, field)[..., target], value, 1e-7, 1e-9, err_msg=field)
        assert_allclose(whole.predict(x)[rows, target], alone.predict(x)[rows], atol=1e-9)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("check", [windows_equal_fit, groups_equal_fit, pixels_equal_fit])
@pytest.mark.rounds
def test_seeded_rounds(check):
    run_rounds(check, 60)


def test_one_singular_window_disturbs_no_other():
    with pytest.warns(RankWarning, match="of 7 windows, 1 cannot identify") as caught:
        fits = of.rolling([1, 2, 4, 4, 4, 5, 7], [1, 3, 4, 6, 5, 9, 10], window=3)
    assert len(caught) == 1
    assert_allclose(fits.coef[:, 1], [np.nan, np.nan, 13 / 14, 1, np.nan, 7 / 2, 3 / 2], rtol=1e-15)
    assert (fits.rank[4], fits.fitted[4], fits.rss[4]) == (1, 5, 2)


@pytest.mark.parametrize("size", [1e6, 1e20, 1e200])
def test_a_spike_leaves_no_trace(size):
    x, y = X.copy(), Y.copy()
    x[20], y[20] = x[20] * size, y[20] * size
    clean, spiked = of.rolling(X, Y, 10), of.rolling(x, y, 10)
    for name in ("coef", "stderr", "resid"):
        assert_array_equal(getattr(spiked, name)[30:], getattr(clean, name)[30:])
    assert_allclose(spiked.coef[25], exact_lstsq(one(x)[16:26], y[16:26]).x, rtol=1e-11)


@pytest.mark.parametrize("window", [20, 5000, None])
def test_prices_near_a_thousand_and_timestamps_are_exact(window):
    rng = seeded("prices")
    x = np.column_stack(
        [1000 + 0.01 * rng.normal(size=(20_000, 3)).cumsum(axis=0), 1.7e9 + 60 * np.arange(20_000)]
    )
    y = x[:, :3].sum(axis=1) + 0.01 * rng.normal(size=len(x))
    fits = of.rolling(x, y, window)
    for end in (6000, 16_385, 20_000):
        own = slice(end - (window or end), end)
        truth = exact_lstsq(one(x[own]), y[own])
        assert_allclose(fits.coef[end - 1], truth.x, rtol=1e-13)
        assert_allclose(fits.rss[end - 1], float(truth.rss), rtol=1e-13)
        assert_allclose(
            fits.resid[end - 1],
            float(
                Fraction(y[end - 1])
                - sum(Fraction(a) * b for a, b in zip(one(x)[end - 1], truth.parts, strict=True))
            ),
            atol=1e-15,
        )


def test_high_powers_far_from_zero_keep_their_rank():
    t = 1e5 + np.arange(60)
    fits = of.rolling(t, Y, 12, basis=of.Polynomial(5))
    assert_is_fit(fits, 40, of.fit(t[29:41], Y[29:41], basis=of.Polynomial(5)))


def test_what_cancellation_left_in_one_group_is_not_data():
    x = np.where(KEY == 2, (0.1 + X[:, 0]) - X[:, 0] - 0.1, X[:, 1])
    with pytest.warns(RankWarning):
        assert np.isnan(of.fit_by(x, Y, KEY).coef[:, 1]).tolist() == [False, False, True, False]


@pytest.mark.parametrize("hold", [pd.Series, pl.Series, pa.array, list])
@pytest.mark.parametrize(("unit", "zone"), [("ns", None), ("ms", "Europe/Paris"), ("s", None)])
def test_a_window_of_time_is_pandas(hold, unit, zone):
    steps = seeded("steps").integers(0, 3, 60).cumsum()
    step = pd.Timedelta(1, "us" if hold is list and unit == "ns" else unit)
    time = pd.Timestamp("2024-03-31", tz=zone) + pd.Series(steps) * step
    expected = pd.Series(Y, time).rolling(5 * step).mean()
    assert_allclose(of.rolling({}, Y, 5 * step, time=hold(time)).coef[:, 0], expected, atol=1e-14)


def test_a_pandas_index_of_dates_is_the_time_and_stays_in_the_table():
    y = pd.Series(Y, pd.bdate_range("2024-01-01", periods=60), name="y")
    fits = of.rolling("y ~ 1", data=y.to_frame(), halflife=datetime.timedelta(days=3))
    pd.testing.assert_series_equal(
        fits.to_frame()["intercept"], y.ewm(halflife="3D", times=y.index).mean(), check_names=False
    )
    assert fits.to_frame("polars")["index"].to_list() == list(y.index)


def test_decayed_errors_do_not_shrink_as_the_series_grows():
    x, y = seeded("decayed errors").normal(size=(2, 100_000))
    fits = of.rolling(x, y, halflife=20)
    assert 0.04 < np.mean(fits.pvalues[200:, 1] < 0.05) < 0.06
    assert_allclose(np.mean(fits.sigma[200:] ** 2), 1, 0.02)


def _doubtful_series():
    """Return inputs that sums of products cannot settle, with the options of each."""
    rng, t = seeded("doubtful"), np.arange(2600)
    x, y = rng.normal(size=(2600, 2)), rng.normal(size=2600)
    return {
        "timestamps": (1.7e9 + t, y, {"basis": of.Polynomial(2)}),
        "julian days": (2460000 + t / 24, y, {"basis": of.Polynomial(3)}),
        "heavy row": (x, y, {"weights": np.where(t == 700, 1e30, 1)}),
        "huge row": (x * np.where(t == 2300, 1e15, 1)[:, None], y, {}),
        "tiny x": (x * 1e-170, y, {}),
        "tiny y": (x, y * 1e-170, {}),
        "huge y": (x, y * 1e170, {}),
    }


@pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")
@pytest.mark.parametrize("window", [{}, {"window": 2200}, {"halflife": 20}])
@pytest.mark.parametrize("name", list(_doubtful_series()))
def test_long_windows_in_doubt_equal_fit(name, window):
    x, y, options = _doubtful_series()[name]
    fits = of.rolling(x, y, **window, **options)
    for row in (2250, 2400, 2599):
        age = row - np.arange(len(y))
        factors = (age >= 0) * (age < window.get("window", np.inf))
        factors = factors * 0.5 ** (np.abs(age) / window.get("halflife", np.inf))
        model = of.fit(x, y, **options | {"weights": options.get("weights", 1) * factors})
        assert fits.rank[row] == model.rank
        assert_allclose(fits.coef[row], model.coef, 1e-6)
        if "halflife" not in window:
            assert_allclose(fits.stderr[row], model.stderr, 1e-6)


def test_a_decay_over_a_long_gap_keeps_the_rank():
    time = np.r_[np.arange(30), 1440 + np.arange(30)]
    fits = of.rolling(X, Y, halflife=5, time=time)
    for row in (30, 31, 32):
        weights = 0.5 ** ((time[row] - time[: row + 1]) / 5)
        assert_allclose(fits.coef[row], of.fit(X[: row + 1], Y[: row + 1], weights=weights).coef)
    assert np.isnan(fits.stderr[30:33]).all()


@pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")
def test_a_spike_elsewhere_adds_no_noise_to_a_season():
    table = {"t": np.arange(60, dtype="f4") + 0.5, "a": np.r_[1e6, X[1:, 0]], "y": Y}
    last = of.fit("y ~ a:fourier(t, 12, 1)", data={name: own[30:] for name, own in table.items()})
    assert_is_fit(of.rolling("y ~ a:fourier(t, 12, 1)", data=table, window=30), -1, last)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")
def test_single_shares_beside_times_leave_the_intercept_unknown():
    rng = np.random.default_rng(0)
    shares = rng.dirichlet([1, 1, 1], 60).astype(np.float32)
    x = {"t": 1.7e12 + 1e4 * np.arange(60), **dict(zip("abc", shares.T, strict=True))}
    assert (np.isnan(of.rolling(x, Y, 12).coef[11:]) == [True, False, True, True, True]).all()


def test_keys_that_have_no_order():
    kind = enum.Enum("kind", "b a")
    assert of.fit_by(X, Y, [kind.b, kind.a] * 30).keys.tolist() == [kind.b, kind.a]


def test_weights_in_another_order_than_their_targets_are_refused():
    y = pd.DataFrame({"a": Y, "b": -Y})
    for role in ("weights", "sigma"):
        with pytest.raises(ValueError, match="another order"):
            of.fit(X, y, **{role: y[["b", "a"]].abs()})


def test_a_long_decay_neither_underflows_nor_forgets_early():
    x = np.column_stack([np.tile(X[:, 0], 100), np.arange(6000) == 5])
    with pytest.warns(RankWarning):
        fits = of.rolling(x, np.tile(Y, 100), halflife=2)
    assert np.isfinite(fits.coef[10:1000]).all() and np.isnan(fits.coef[3000:, 2]).all()
    assert_allclose(fits.coef[-1, :2], fits.coef[599, :2], rtol=1e-12)


@pytest.mark.parametrize("hold", [pd.Series, pl.Series, pa.array, list])
@pytest.mark.parametrize(
    "keys",
    [
        ["b", "a", "d", "c"],
        [10**15, -3, 7, 0],
        [70_003, 70_001, 70_000, 70_009],
        [0.5, -1.5, 2.0, 0.25],
        [datetime.date(2020, 1, day) for day in (9, 1, 3, 2)],
    ],
)
def test_keys_of_any_type_are_sorted_and_a_missing_one_is_no_group(hold, keys):
    by = [keys[own] for own in KEY]
    fits, expected = of.fit_by(X, Y, hold(by)), of.fit_by(X, Y, KEY)
    assert fits.keys.tolist() == sorted(keys) == fits.to_frame("polars")["key"].to_list()
    assert_array_equal(fits.coef, expected.coef[np.argsort(keys)])
    with pytest.raises(ValueError, match=r"by has a missing value .* row 59"):
        of.fit_by(X, Y, hold([*by[:-1], None]))
    for call in (of.fit_by, of.rolling):
        gappy = call(X, Y, by=hold([*by[:-1], None]), missing="drop")
        assert_array_equal(gappy.fitted, [*call(X[:-1], Y[:-1], by=KEY[:-1]).fitted, np.nan])


def test_several_keys_a_formula_and_short_groups():
    table = pd.DataFrame({"x": X[:, 0], "y": Y, "k": KEY, "g": ["z"] + ["b", "a"] * 29 + ["a"]})
    with pytest.warns(RankWarning, match="of 9 groups, 1 have fewer than min_obs=2"):
        fits = pickle.loads(pickle.dumps(of.fit_by("y ~ x", data=table, by=["g", "k"])))
    groups, frame = table.groupby(["g", "k"]), fits.to_frame().set_index(["g", "k"])
    assert list(fits.keys) == list(groups.groups) == list(frame.index)
    assert frame.columns.tolist() == [
        "intercept",
        "x",
        "stderr(intercept)",
        "stderr(x)",
        "nobs",
        "rank",
        "rss",
        "sigma",
        "r2",
    ]
    assert_allclose(frame.loc[("b", 2)][:2], of.fit("y ~ x", groups.get_group(("b", 2))).coef)
    assert np.isnan(fits.coef[-1]).all() and fits.nobs[-1] == 1


def test_a_plot_has_each_path_with_its_band():
    fits = of.rolling(X, Y, 20)
    axes = fits.plot()
    assert [ax.get_ylabel() for ax in axes] == fits.names
    assert_array_equal(axes[1].lines[0].get_ydata(), fits.coef[:, 1])
    band = axes[1].collections[0].get_paths()[0].vertices
    assert_allclose(np.unique(band[band[:, 0] == 59, 1]), of.fit(X[40:], Y[40:]).conf_int()[1])
    assert len(of.rolling(X, Y, 5, by=KEY).plot("x0")[0].lines) == 4
    assert [own.get_text() for own in of.fit_by(X, Y, KEY).plot()[-1].get_xticklabels()] == list(
        "0123"
    )
    plt.close("all")


def test_no_rows_give_no_fits():
    for fits in (of.rolling(X[:0], Y[:0], 5), of.fit_by(X[:0], Y[:0], KEY[:0])):
        assert fits.coef.shape == fits.pvalues.shape == (0, 3) and not len(fits.to_frame())


def test_the_bits_do_not_depend_on_the_threads(capsys):
    rng, found, before = seeded("threads"), [], of.get_num_threads()
    x, by = rng.normal(size=(50_000, 3)), rng.integers(7, size=50_000)
    try:
        for threads in (1, 3):
            of.set_num_threads(threads)
            found.append(
                [
                    of.rolling(x[:, 1:], x[:, 0], 2000, by=by, progress=True).resid,
                    of.fit_by(x[:, 1:], x[:, 0], by).resid,
                ]
            )
    finally:
        of.set_num_threads(before)
    assert_array_equal(*found)
    assert "100%" in capsys.readouterr().err


DAYS = np.arange(60).astype("M8[D]")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 0}, "at least 1"),
        ({"window": 2.5}, "must be an integer"),
        ({"halflife": -1}, "above zero"),
        ({"window": 5, "halflife": 5}, "not both"),
        ({"window": 5, "min_obs": 6}, "only 5 rows"),
        ({"window": datetime.timedelta(3)}, "needs time"),
        ({"window": datetime.timedelta(0), "time": DAYS}, "above zero"),
        ({"window": 3, "time": DAYS}, "must be a timedelta"),
        ({"time": DAYS[::-1]}, "row 1 is earlier than row 0"),
        ({"time": DAYS[1:]}, "60 rows"),
        ({"time": np.where(KEY, 1, np.nan)}, "time has a missing"),
        ({"by": KEY[1:]}, "60 rows, but by has 59"),
        ({"weights": Y}, "must not be negative"),
        ({"y": np.where(np.arange(60) == 7, np.nan, Y)}, "y has a missing value .* row 7"),
        ({"y": np.where(np.arange(60) == 7, np.inf, Y), "missing": "drop"}, "inf at row 7"),
        ({"basis": lambda x: np.where(x > 1, np.nan, x)}, "the basis gives NaN"),
        ({"basis": {0: of.Smooth()}}, "no smooth"),
        ({"basis": of.Polynomial(30)}, "limit for many fits is 256"),
    ],
)
def test_bad_windows_are_explained(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        of.rolling(**{"x": X, "y": Y} | options)
