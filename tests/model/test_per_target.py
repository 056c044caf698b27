"""A penalty for each target, and the scoring of many targets on folds."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit

import orthofit as of
from orthofit import _orthofit
from support import seeded

pytestmark = pytest.mark.filterwarnings("ignore:.*at the edge of its grid")
GRID = [1e-3, 0.1, 3.0, 50.0, 1e3, 1e6]


def problem(m, n, k):
    rng = seeded("per target", m, n, k)
    x = rng.standard_normal((m, n))
    strengths = 10 ** rng.uniform(-2, 1, k)
    return x, x @ (rng.standard_normal((n, k)) * strengths) + rng.standard_normal((m, k))


def splits_of(cv, m):
    if isinstance(cv, np.ndarray):
        return [(np.flatnonzero(cv != fold), np.flatnonzero(cv == fold)) for fold in set(cv)]
    return list(cv.split(np.empty((m, 0)))) if cv != "loo" else splits_of(np.arange(m), m)


def by_numpy(x, y, splits, weights=None, intercept=True):
    """The mean squared error of each ridge of `GRID` for each target, from explicit residuals."""
    weights = np.ones(len(x)) if weights is None else weights
    losses = np.zeros((len(GRID), y.shape[1]))
    for train, test in splits:
        x0, y0 = (np.average(own[train], 0, weights[train]) * intercept for own in (x, y))
        roots = np.sqrt(weights[train])[:, None]
        u, s, vh = np.linalg.svd(roots * (x[train] - x0), full_matrices=False)
        rotated = u.T @ (roots * (y[train] - y0))
        for i, l2 in enumerate(GRID):
            coef = vh.T @ ((s / (s * s + l2))[:, None] * rotated)
            losses[i] += weights[test] @ (y[test] - y0 - (x[test] - x0) @ coef) ** 2
    return losses / sum(weights[test].sum() for _, test in splits)


def traced(*arguments, **options):
    results = []
    steps = _orthofit.trace(lambda: results.append(of.cross_validate(*arguments, **options)))
    return results[0], steps


@pytest.mark.parametrize("shape", [(60, 8, 5), (60, 8, 200), (30, 70, 100)], ids=str)
@pytest.mark.parametrize("kind", ["labels", "loo", "series", "shuffled"])
@pytest.mark.parametrize("is_plain", [True, False], ids=["plain", "weighted, through zero"])
def test_each_target_gets_its_own_best_ridge(shape, kind, is_plain):
    x, y = problem(*shape)
    m = len(x)
    cv = {
        "labels": np.arange(m) % 4,
        "loo": "loo",
        "series": TimeSeriesSplit(3),
        "shuffled": ShuffleSplit(3, test_size=0.3, random_state=0),
    }[kind]
    options = {} if is_plain else {"weights": np.arange(m) % 7 / 3, "intercept": False}
    selection, steps = traced(x, y, l2=GRID, cv=cv, per_target=True, **options)
    assert ("Directions" in steps) == (shape[2] > 5 and kind != "loo")
    expected = by_numpy(x, y, splits_of(cv, m), **options)
    assert_allclose(selection.validation_error, expected, rtol=1e-9)
    everything = [(np.arange(m), np.arange(m))]
    assert_allclose(selection.train_error, by_numpy(x, y, everything, **options), rtol=1e-7)
    chosen = selection.best_params["l2"]
    assert_array_equal(chosen, np.array(GRID)[expected.argmin(axis=0)])
    assert len(set(chosen)) > 1
    best = pickle.loads(pickle.dumps(selection.best))
    for target in range(0, shape[2], shape[2] // 5):
        alone = of.fit(x, y[:, target], l2=chosen[target], **options)
        for name in ("coef", "edf", "rss", "r2"):
            assert_allclose(getattr(best, name)[..., target], getattr(alone, name), rtol=1e-7)
        assert_allclose(best.predict(x)[:, target], alone.predict(x), atol=1e-9)


def awkward(name):
    x, y = problem(96, 40, 70)
    rng = seeded(name)
    if name == "fitted almost exactly":
        y = x @ rng.standard_normal((40, 70)) + 1e-4 * y / y.std(axis=0)
    elif name == "far from zero":
        x, y = x + 1e3, y + 1e6
    elif name == "tied singular values":
        x = np.tile(np.eye(48), (4, 1))
        y = rng.standard_normal((192, 70))
    elif name == "nearly tied singular values":
        x = np.tile(np.diag(1 + np.arange(24) * 1.3e-4), (4, 1))
    elif name == "ill conditioned":
        x = x * np.geomspace(1, 1e-4, 40) @ np.linalg.qr(rng.standard_normal((40, 40)))[0]
    elif name == "dependent":
        x = np.c_[x, x[:, :3], np.ones(96)]
    elif name == "single precision":
        x, y = x.astype("f4"), y.astype("f4")
    return x, y


@pytest.mark.parametrize(
    "name",
    [
        "fitted almost exactly",
        "far from zero",
        "tied singular values",
        "nearly tied singular values",
        "ill conditioned",
        "dependent",
        "single precision",
    ],
)
def test_the_losses_of_many_targets_keep_their_digits(name):
    x, y = awkward(name)
    cv = np.arange(len(x)) * 4 // len(x)
    selection, steps = traced(x, y, l2=GRID, cv=cv, per_target=True)
    assert "Directions" in steps
    expected = by_numpy(x.astype(float), y.astype(float), splits_of(cv, len(x)))
    assert_allclose(selection.validation_error, expected, rtol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
def test_each_fold_of_many_targets_is_standardised_on_its_own_rows(intercept):
    x, y = problem(60, 6, 70)
    x = (x + 1) * [1e-6, 1, 1, 30, 1e5, 1]
    cv = np.arange(60) % 3
    options = {"l2": GRID, "cv": cv, "standardize": True, "intercept": intercept}
    selection, steps = traced(x, y, per_target=True, **options)
    assert "Directions" in steps
    by_fold = [
        by_numpy(x / x[train].std(axis=0), y, [(train, test)], intercept=intercept)
        for train, test in splits_of(cv, 60)
    ]
    assert_allclose(selection.validation_error, np.mean(by_fold, axis=0), rtol=1e-9)


def test_many_targets_give_the_same_bits_on_any_number_of_threads():
    x, y = problem(400, 100, 500)
    before = of.get_num_threads()
    errors = []
    try:
        for count in (1, 3):
            of.set_num_threads(count)
            errors.append(of.cross_validate(x, y, l2=GRID, per_target=True).validation_error)
    finally:
        of.set_num_threads(before)
    assert_array_equal(*errors)


def test_a_cube_with_gaps_keeps_its_axes_and_an_empty_pixel_disturbs_no_other():
    x, y = problem(50, 4, 120)
    y[::7, :80] = np.nan
    y[:, 100] = np.nan
    y[:, 101] = 0
    x[3, 1] = np.nan
    cv, cube = np.arange(50) % 3, y.reshape(50, 6, 20)
    with pytest.warns(np.exceptions.RankWarning, match=r"no observations.*y\[5, 0\]"):
        selection = of.cross_validate(x, cube, l2=GRID, cv=cv, missing="drop", per_target=True)
    assert selection.best_params["l2"].shape == (6, 20)
    assert np.isnan(selection.validation_error[:, 5, 0]).all()
    assert np.isnan(selection.best.coef[:, 5, 0]).all()
    for i, j in [(0, 0), (3, 19), (4, 2), (5, 1)]:
        alone = of.cross_validate(x, cube[:, i, j], l2=GRID, cv=cv, missing="drop")
        assert_allclose(selection.validation_error[:, i, j], alone.validation_error, rtol=1e-10)
        assert selection.best_params["l2"][i, j] == alone.best_params["l2"]
        assert_allclose(selection.best.coef[:, i, j], alone.best.coef, rtol=1e-10)
    with pytest.raises(ValueError, match=r"y\[:, 0, 0\] has a missing value.*row 0"):
        of.cross_validate(np.nan_to_num(x), cube, l2=GRID, per_target=True)


@pytest.mark.parametrize(
    "options",
    [
        {"l1": [0.1, 5.0, 80.0], "l2": [0.0, 10.0]},
        {"l2": [0.0, 30.0]},
        {"l2": GRID, "standardize": True},
        {"l2": GRID, "bounds": (0, None)},
        {"l1": [0.0, 9.0], "loss": "absolute"},
        {"l2": [{"x0": 1e3, "x1": 0, "x2": 0}, 1.0]},
    ],
    ids=lambda options: " ".join(options),
)
def test_any_kind_of_candidate_is_chosen_as_for_the_target_alone(options):
    x, y = problem(41, 3, 8)
    selection = of.cross_validate(x, y, per_target=True, **options)
    best = pickle.loads(pickle.dumps(selection.best))
    assert "penalised" in str(best.summary())
    for target in range(8):
        alone = of.cross_validate(x, y[:, target], **options)
        for name in ("l2", "l1"):
            assert selection.best_params[name][target] == alone.best_params[name]
            ends = selection.at_edge.get(name, [""] * 8)
            assert ends[target] == alone.at_edge.get(name, "")
        assert_allclose(best.coef[:, target], alone.best.coef, rtol=1e-9, atol=1e-12)


def test_winners_with_no_penalty_keep_their_standard_errors():
    x, y = problem(41, 3, 8)
    y = y[:, :3] + 100 * x
    selection = of.cross_validate(x, y[:, :3], l2=[0, 1e6], cov_type="HC1", per_target=True)
    assert_array_equal(selection.best.stderr, of.fit(x, y[:, :3], cov_type="HC1").stderr)


def test_one_target_has_numbers_and_the_plot_has_means():
    x, y = problem(41, 3, 8)
    one = of.cross_validate(x, y[:, 0], l2=GRID, per_target=True)
    assert one.best_params == of.cross_validate(x, y[:, 0], l2=GRID).best_params
    ax = of.cross_validate(x, y, l2=GRID, per_target=True).plot()
    assert_allclose(ax.lines[1].get_ydata(), of.cross_validate(x, y, l2=GRID).validation_error)
    ax.figure.clear()


def test_one_warning_counts_the_targets_at_an_edge_and_several_bases_are_refused():
    x, y = problem(41, 3, 8)
    with pytest.warns(UserWarning, match="of 8 targets, the best l2 is the least tried for"):
        of.cross_validate(x, y, l2=[1e3, 1e4, 1e5], per_target=True)
    with pytest.raises(ValueError, match="takes one basis"):
        of.cross_validate(x, y, basis=[None, of.Polynomial(2)], per_target=True)
