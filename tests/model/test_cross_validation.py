"""Cross-validation gives the errors of refitting every fold from scratch."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold, LeaveOneOut, RepeatedKFold, ShuffleSplit, TimeSeriesSplit

import orthofit as of
from support import exact_lstsq, noise, one, seeded

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning", "ignore:the best l")

RIDGES = [0, 1e-3, 0.1, 1, 10, 1e3]
GRIDS = {
    "plain": {},
    "two ridges": {"l2": [5, 0.1]},
    "ridge path": {"l2": RIDGES},
    "lasso path": {"l1": [0.5, 0, 30, 4, 1e4]},
    "elastic net": {"l1": [0, 0.5, 8], "l2": [0, 2]},
    "absolute": {"l1": [0, 0.7], "loss": "absolute"},
}


def problem(rows=24, columns=3, targets=()):
    rng = seeded(rows, columns)
    x = rng.standard_normal((rows, columns)) + 1
    y = x[:, :2] @ rng.standard_normal((2, *targets)) + rng.standard_normal((rows, *targets))
    return x, y


def splits_of(cv, x):
    if hasattr(cv, "get_n_splits"):
        return list(cv.split(x))
    labels = np.arange(len(x)) if isinstance(cv, str) else np.asarray(cv)
    return [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in np.unique(labels)]


def refitted(x, y, splits, weights=None, **options):
    """The weighted mean loss of the test rows, averaged over the targets."""
    y, w = y.reshape(len(y), -1), np.ones(len(y)) if weights is None else weights
    total = weight = 0
    for train, test in splits:
        model = of.fit(x[train], y[train], weights=w[train], **options)
        losses = np.abs(y[test] - model.predict(x[test]))
        losses = losses if options.get("loss") == "absolute" else losses**2
        total = total + w[test] @ np.nan_to_num(losses)
        weight = weight + w[test] @ np.isfinite(losses)
    return np.mean(total / weight)


def assert_matches_refitting(x, y, cv, **options):
    selection = of.cross_validate(x, y, cv=cv, **options)
    every = np.arange(len(y))
    for errors, splits in (
        (selection.validation_error, splits_of(cv, x)),
        (selection.train_error, [(every, every)]),
    ):
        expected = [refitted(x, y, splits, **options | each) for each in selection.candidates]
        assert_allclose(errors, expected, rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize(
    "cv",
    [
        "loo",
        list("abc" * 7 + "ddd"),
        KFold(5),
        LeaveOneOut(),
        TimeSeriesSplit(3),
        ShuffleSplit(3, test_size=5, train_size=12, random_state=0),
        RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_every_kind_of_fold(cv, grid):
    assert_matches_refitting(*problem(), cv, **GRIDS[grid])


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("cv", ["loo", KFold(4), TimeSeriesSplit(2)], ids=["loo", "folds", "time"])
@pytest.mark.parametrize("intercept", [True, False])
def test_weights_gaps_and_several_targets(intercept, cv, grid):
    x, y = problem(targets=(3,))
    x[2, 1] = y[5, 1] = y[20, 1] = np.nan
    weights = seeded(2).uniform(0.5, 40, 24) * (np.arange(24) % 9 != 8)
    options = {"weights": weights, "missing": "drop", "intercept": intercept}
    assert_matches_refitting(x, y, cv, **options, **GRIDS[grid])


@pytest.mark.parametrize("grid", [grid for grid in GRIDS if grid != "absolute"])
@pytest.mark.parametrize("cv", ["loo", KFold(4)], ids=["loo", "folds"])
@pytest.mark.parametrize("columns", [10, 11, 30])
def test_square_and_wide_data(columns, cv, grid):
    assert_matches_refitting(*problem(12, columns), cv, **GRIDS[grid])


@pytest.mark.parametrize("l2", [0, [1e-12, 1], [0, 1e-12, 1e-9, 1e-6, 1e-3, 1]])
@pytest.mark.parametrize("cv", ["loo", KFold(4)], ids=["loo", "folds"])
def test_a_row_of_leverage_one_and_a_repeated_column(cv, l2):
    x, y = problem()
    assert_matches_refitting(np.column_stack([x, np.arange(24) == 7]), y, cv, l2=l2)
    assert_matches_refitting(np.column_stack([x, x[:, 0]]), y, cv, l2=l2)


@pytest.mark.parametrize("cv", ["loo", KFold(4)], ids=["loo", "folds"])
@pytest.mark.parametrize("start", [-1, 20])
def test_bases_with_a_ridge_path(start, cv):
    t = start + np.linspace(0, 2, 24)
    bases = [None, of.Polynomial(5), of.Polynomial(1) + of.Fourier(1, 2), np.tanh]
    assert_matches_refitting(t, noise(24), cv, basis=bases, l2=RIDGES)


def test_a_far_input_in_one_fold_does_not_spoil_the_fit_of_the_others():
    t, labels = np.r_[np.linspace(0, 1, 23), 100], np.arange(24) % 4
    basis = of.Polynomial(6)
    selection = of.cross_validate(t, noise(24), basis=basis, cv=labels)
    expected = refitted(t, noise(24), splits_of(labels, t), basis=basis)
    assert_allclose(selection.validation_error, [expected], rtol=1e-9)


@pytest.mark.parametrize("more", [[], [2.0, 3.0]], ids=["singly", "as a path"])
def test_leave_one_out_with_mixed_units(more):
    a, b, c = noise(12, 2), noise(12, 5), np.arange(12) % 4
    x, y = np.column_stack([a, b * 1e9 + a * 3e8, c]), 3 * a + b - 2 * c + noise(12, 9) / 8
    selection = of.cross_validate(x, y, l2=[2.0**-10, 1, 1024, *more], cv="loo")
    assert_allclose(selection.validation_error[:3], [0.2667366, 0.41404078, 90.946597], rtol=1e-7)
    assert selection.best_params == {"basis": None, "l2": 2.0**-10, "l1": 0}


def test_folds_against_exact_arithmetic():
    (x, y), labels = problem(), np.arange(24) % 3
    errors = [
        y[test] - one(x[test]) @ exact_lstsq(one(x[train]), y[train], l2=[0, 2, 2, 2]).x
        for train, test in splits_of(labels, x)
    ]
    selection = of.cross_validate(x, y, l2=2, cv=labels)
    assert_allclose(selection.validation_error, [np.mean(np.square(errors))], rtol=1e-13)


def test_a_number_of_folds_is_an_even_shuffle_that_the_seed_fixes():
    x, y = problem(7, 2)
    partitions = [np.isin(np.arange(7), test) for test in itertools.combinations(range(7), 3)]
    possible = np.array([refitted(x, y, splits_of(labels, x), l2=1) for labels in partitions])
    found = [of.cross_validate(x, y, l2=1, cv=2, seed=s).validation_error[0] for s in (0, 1, 2, 0)]
    assert found[0] == found[3] and len(set(found)) > 1
    assert all(np.isclose(possible, error, rtol=1e-11).any() for error in found)


def test_the_best_of_every_combination_is_refitted_on_all_rows():
    t = np.linspace(-1, 1, 60)
    y, bases = t**3 - t + noise(60) / 200, [of.Polynomial(degree) for degree in (1, 3, 25)]
    selection = of.cross_validate(t, y, basis=bases, l2=[0, 10], l1=[5, 0], cov_type="HC1")
    combinations = list(itertools.product(bases, [0, 10], [5, 0]))
    assert [(c["basis"], c["l2"], c["l1"]) for c in selection.candidates] == combinations
    assert selection.best_params == {"basis": of.Polynomial(3), "l2": 0, "l1": 0}
    assert_allclose(selection.best.coef, np.polyfit(t, y, 3)[::-1], rtol=1e-10)
    assert_array_equal(selection.best.stderr, of.fit(t, y, basis=bases[1], cov_type="HC1").stderr)


@pytest.mark.parametrize("cv", ["loo", 4])
@pytest.mark.parametrize(("of_x", "of_y"), [(480, 0), (-480, 0), (0, 480), (0, -480)])
def test_errors_scale_with_the_data(of_x, of_y, cv):
    x, y = problem()
    scaled = of.cross_validate(x * 2.0**of_x, y * 2.0**of_y, l2=np.ldexp(RIDGES, 2 * of_x), cv=cv)
    unit = of.cross_validate(x, y, l2=RIDGES, cv=cv)
    assert_allclose(scaled.validation_error, unit.validation_error * 4.0**of_y, rtol=1e-11)


def test_a_dict_of_columns_and_ready_splits_give_the_splitter_s_folds():
    x, y = np.column_stack([noise(30, k) for k in (2, 3, 4, 5)]), noise(30) + np.arange(30)
    splitter = TimeSeriesSplit(3)
    squares = [of.fit(x[a], y[a]).residuals(x[b], y[b]) ** 2 for a, b in splitter.split(x)]
    for cv in (splitter, splitter.split(x), list(splitter.split(x))):
        found = of.cross_validate(dict(zip("abcd", x.T, strict=True)), y, cv=cv)
        np.testing.assert_allclose(found.validation_error, np.concatenate(squares).mean(), 1e-10)
