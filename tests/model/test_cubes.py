"""Targets with several axes, and `min_obs`."""

import pickle
import tracemalloc
import warnings

import dask.array as da
import numpy as np
import pytest
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
import orthofit.dask

RNG = np.random.default_rng(0)
ROWS, AXES = 40, (3, 2, 4)
X = RNG.normal(size=(ROWS, 2))
CUBE = RNG.normal(size=(ROWS, *AXES)) + X[:, 0, None, None, None]
GAPPY = np.where(RNG.random(CUBE.shape) < 0.3, np.nan, CUBE)
GROUP = np.arange(ROWS) % 4


def results(model, y):
    """Every result of a fit that belongs to each target."""
    names = "coef stderr cov tvalues pvalues vif nobs rank df_resid edf rss sigma r2 adj_r2 aic"
    found = {name: getattr(model, name) for name in [*names.split(), "fvalue", "f_pvalue"]}
    test = model.test("x0 = x1")
    return found | {
        "conf_int": model.conf_int(),
        "predict": model.predict(X),
        "upper": model.predict_interval(X)[1],
        "residuals": model.residuals(X, y),
        "mean_error": model.mean_error(X, y),
        "leverage": model.influence(X, y).leverage,
        "statistic": test.statistic,
        "df": test.df[1],
    }


def assert_same_at(place, whole, alone):
    for name, expected in alone.items():
        assert whole[name].shape == np.shape(expected) + AXES, name
        assert_allclose(whole[name][(..., *place)], expected, rtol=1e-9, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("cube", [CUBE, GAPPY], ids=["whole", "gappy"])
def test_every_result_keeps_the_axes_and_is_that_of_its_own_pixel(cube):
    model = pickle.loads(pickle.dumps(of.fit(X, cube, missing="drop")))
    whole = results(model, cube)
    for place in np.ndindex(AXES):
        y = cube[(slice(None), *place)]
        assert_same_at(place, whole, results(of.fit(X, y, missing="drop"), y))
        seen = ~np.isnan(y)
        expected = np.linalg.lstsq(np.c_[np.ones(ROWS), X][seen], y[seen])[0]
        assert_allclose(model.coef[(..., *place)], expected, rtol=1e-10)


WIDE = RNG.normal(size=(ROWS, 3, 2, 220))


@pytest.mark.parametrize(
    "cube",
    [
        np.asfortranarray(WIDE),
        WIDE[:, :, :, :110],
        WIDE[:, ::-1, :, ::2],
        WIDE[:, ::2],
        WIDE[:, :, :1],
        WIDE[:, :1, :1, :1],
        np.moveaxis(np.moveaxis(WIDE, 0, -1).copy(), -1, 0),
        np.broadcast_to(WIDE[:, :1], WIDE.shape),
        np.round(9 * WIDE).astype(">i2"),
        np.ma.masked_greater(WIDE, 2.5),
        CUBE.tolist(),
    ],
)
@pytest.mark.parametrize("gaps", [False, True])
def test_any_layout_gives_the_fit_of_a_clean_matrix(cube, gaps):
    clean = np.ma.filled(np.ma.array(cube, float), np.nan)
    weights = np.asfortranarray(1.0 + (clean > 0)) if gaps else None
    flat = clean.reshape(ROWS, -1).copy()
    expected = of.fit(X, flat, weights=1.0 + (flat > 0) if gaps else None, missing="drop").coef
    found = of.fit(X, cube, weights=weights, missing="drop").coef
    assert_allclose(found, expected.reshape(3, *clean.shape[1:]), rtol=1e-10, atol=1e-13)


def test_a_window_of_a_larger_cube_is_not_copied():
    window = np.ones((400, 20, 60))[:, 2:, 5:]
    tracemalloc.start()
    of.fit(np.arange(400.0), window)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < window.nbytes / 4


@pytest.mark.parametrize("role", ["weights", "sigma"])
def test_weights_and_sigma_may_have_the_shape_of_y_and_no_other(role):
    values = RNG.uniform(1, 2, CUBE.shape)
    model = of.fit(X, CUBE, **{role: values})
    alone = of.fit(X, CUBE[:, 2, 0, 1], **{role: values[:, 2, 0, 1]})
    assert_allclose(model.stderr[:, 2, 0, 1], alone.stderr, rtol=1e-10)
    for wrong in (values.swapaxes(1, 3), values.reshape(ROWS, -1), values[:, :1]):
        with pytest.raises(ValueError, match=r"the shape of y, \(40, 3, 2, 4\), not"):
            of.fit(X, CUBE, **{role: wrong})


def test_a_square_sigma_beside_a_cube_is_a_covariance():
    cube = RNG.normal(size=(ROWS, 5, 8))
    covariance = 0.5 ** abs(np.subtract.outer(range(ROWS), range(ROWS)))
    expected = of.fit(X, cube[:, 3, 1], sigma=covariance).coef
    assert_allclose(of.fit(X, cube, sigma=covariance).coef[:, 3, 1], expected, rtol=1e-10)


def test_the_other_ways_to_fit_keep_the_axes():
    y = CUBE[:, 1, 0, 3]
    halves = of.Accumulator().add(X[:9], CUBE[:9])
    halves = pickle.loads(pickle.dumps(halves)).merge(of.Accumulator().add(X[9:], CUBE[9:]))
    spread = orthofit.dask.fit(da.from_array(X, 7), da.from_array(CUBE, 2), scheduler="sync")
    for model in (halves.fit(), spread, of.cross_validate(X, CUBE).best):
        assert_allclose(model.coef[:, 1, 0, 3], of.fit(X, y).coef, rtol=1e-10)
    for many in (lambda y: of.rolling(X, y, 9), lambda y: of.fit_by(X, y, GROUP)):
        whole, alone = many(CUBE), many(y)
        for name in ("coef", "stderr", "pvalues", "r2", "nobs", "resid"):
            assert_allclose(getattr(whole, name)[..., 1, 0, 3], getattr(alone, name), rtol=1e-9)
        assert whole.to_frame()["target"].iloc[-1] == "y[2, 1, 3]"
    effects = of.fit(X, CUBE, absorb=GROUP).effects[0][2]
    assert_allclose(effects[1, 0, 3], of.fit(X, y, absorb=GROUP).effects[0][2])
    table = of.anova(of.fit(X[:, 0], CUBE), of.fit(X, CUBE))
    assert_allclose(table.pvalue[1, 1, 0, 3], of.fit(X, y).pvalues[2])


def test_messages_and_tables_name_a_target_by_its_place():
    cube = CUBE.copy()
    cube[7, 2, 0, 1] = np.inf
    with pytest.raises(ValueError, match=r"y\[:, 2, 0, 1\] has inf at row 7"):
        of.fit(X, cube)
    cube[:, 2, 0, 1] = np.nan
    with pytest.warns(RankWarning, match=r"no observations.*'y\[2, 0, 1\]'"):
        model = of.fit(X, cube, missing="drop")
    assert model.to_frame()["target"][3] == "y[0, 0, 1]"
    assert "y[2, 1, 3]: least squares" in str(model.summary())


def test_rows_of_another_shape_are_refused():
    stream = of.Accumulator().add(X, CUBE)
    for other in (CUBE.swapaxes(1, 3), CUBE.reshape(ROWS, -1)):
        with pytest.raises(ValueError, match=r"has the shape \(3, 2, 4\)"):
            stream.fit().residuals(X, other)
        with pytest.raises(ValueError, match=r"has the shape \(3, 2, 4\)"):
            stream.add(X, other)
        with pytest.raises(ValueError, match=r"has the shape \(3, 2, 4\)"):
            stream.merge(of.Accumulator().add(X, other))
    with pytest.raises(ValueError, match="y has no columns"):
        of.fit(X, np.empty((ROWS, 0, 3)))


def test_a_stored_model_whose_axes_do_not_match_is_damaged():
    state = of.fit(X, CUBE).__getstate__()
    state["design"]["targets"]["axes"] = (3, 2, 5)
    with pytest.raises(ValueError, match="damaged"):
        of.Fit.__new__(of.Fit).__setstate__(state)


def thinned():
    """A cube whose pixels have 0, 1, 2 and so on observations."""
    counts = np.arange(24).reshape(AXES)
    return np.where(np.arange(ROWS)[:, None, None, None] < counts, CUBE, np.nan), counts


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cov_type": "HC1"},
        {"cluster": np.arange(ROWS) // 3},
        {"cluster": [np.arange(ROWS) // 2, np.arange(ROWS) % 9]},
        {"weights": RNG.uniform(1, 2, CUBE.shape)},
        {"l2": 1.0},
        {"l1": 0.1},
        {"loss": "absolute"},
        {"loss": "huber"},
        {"quantile": 0.7},
        {"sigma": 1.0, "sigma_x": 0.1},
        {"absorb": GROUP},
        {"cluster": np.arange(ROWS) // 2, "cov_type": "CR2"},
        {"cluster": np.arange(ROWS) // 2, "cov_type": "CR3", "absorb": GROUP},
        {"panel": (GROUP, np.arange(ROWS) // 4), "cov_type": "DK"},
        {"panel": (GROUP, np.arange(ROWS) // 4), "cov_type": "HAC"},
    ],
    ids=lambda options: "".join(options),
)
def test_a_target_below_min_obs_is_nan_and_disturbs_no_other(options):
    cube, counts = thinned()
    with warnings.catch_warnings():
        warnings.simplefilter("error", RankWarning)
        warnings.simplefilter("ignore", RuntimeWarning)
        model = of.fit(X, cube, missing="drop", min_obs=12, **options)
        is_long = counts >= 12
        if "weights" in options:
            options = {"weights": options["weights"][:, is_long]}
        expected = of.fit(X, cube[:, is_long], missing="drop", **options)
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert_array_equal(each.nobs, counts)
        assert np.isnan(each.coef[:, ~is_long]).all() and np.isnan(each.rss[~is_long]).all()
        assert not each.rank[~is_long].any()
        assert_allclose(each.coef[:, is_long], expected.coef, rtol=1e-10)
        assert str(each.summary())
        if expected._method.has_inference:
            assert np.isnan(each.pvalues[:, ~is_long]).all()
            assert_allclose(each.conf_int()[..., is_long], expected.conf_int(), rtol=1e-9)
            assert_allclose(each.test("x0 = x1").pvalue[is_long], expected.test("x0 = x1").pvalue)


@pytest.mark.filterwarnings("error", "ignore:Mean of empty slice")
def test_every_question_gives_nan_for_a_target_below_min_obs():
    cube, counts = thinned()
    model = of.fit(X, cube, missing="drop", min_obs=12)
    whole = results(model, cube)
    assert_same_at(
        (2, 0, 0), whole, results(of.fit(X, cube[:, 2, 0, 0], missing="drop"), cube[:, 2, 0, 0])
    )
    for name in whole.keys() - {"nobs", "rank", "df_resid", "edf"}:
        assert np.isnan(whole[name][..., counts < 12]).all(), name
    table = of.anova(of.fit(X[:, 0], cube, missing="drop", min_obs=12), model)
    assert_allclose(table.pvalue[1], model.pvalues[2])


def test_singletons_do_not_count_towards_min_obs():
    labels = np.r_[np.zeros(10), 1 + np.arange(30)]
    with pytest.warns(RankWarning, match="no target has more than 10 observations"):
        model = of.fit(X, CUBE[:, 0, 0, 0], absorb=labels, min_obs=11)
    assert model.nobs == 10 and np.isnan(model.coef).all() and len(model.coef) == 2


def test_min_obs_hides_no_bad_entry_and_must_be_a_count():
    with pytest.raises(ValueError, match="has a missing value"):
        of.fit(X, GAPPY, min_obs=10**30)
    with pytest.raises(ValueError, match="min_obs must be at least 0"):
        of.fit(X, CUBE, min_obs=-1)
    with pytest.raises(TypeError, match="min_obs must be an integer"):
        of.fit(X, CUBE, min_obs=0.5)


def test_varying_slopes_take_min_obs():
    cube, counts = thinned()
    table = {"x": X[:, 0], "t": X[:, 1], "g": GROUP % 2}
    table |= {"short": cube[:, 0, 1, 3], "long": cube[:, 2, 1, 3]}
    model = of.fit("short + long ~ x | g[t]", data=table, missing="drop", min_obs=12)
    alone = of.fit("long ~ x | g[t]", data=table, missing="drop")
    assert model.nobs.tolist() == [counts[0, 1, 3], counts[2, 1, 3]]
    assert_allclose(model.predict(table), np.c_[np.full(ROWS, np.nan), alone.predict(table)])


@pytest.mark.filterwarnings("ignore")
def test_questions_and_instruments_keep_the_axes_and_spare_short_pixels():
    cube, counts = thinned()
    table = {"x": X[:, 0], "g": np.array(list("abc"))[np.arange(ROWS) % 3]}
    instruments = X + X[:, :1]

    def answers(y):
        model = of.fit(table, y, missing="drop", min_obs=12)
        options = {"endogenous": ["x"], "instruments": instruments}
        two_stage = of.fit(table, y, missing="drop", min_obs=12, **options)
        return {
            "anova": model.anova().pvalue,
            "sum_sq": model.anova().sum_sq,
            "term": model.test("g").statistic,
            "estimate": model.estimate("x + intercept").conf_int(),
            "pairs": model.means("g", table).pairs().pvalues,
            "slopes": model.slopes("x", table).stderr,
            "two stages": two_stage.stderr,
            "sargan": two_stage.sargan.statistic,
            "weak": two_stage.weak_instruments.statistic,
        }

    whole = answers(cube)
    assert_same_at((2, 1, 1), whole, answers(cube[:, 2, 1, 1]))
    for name, values in whole.items():
        assert np.isnan(values[..., counts < 12]).all(), name
