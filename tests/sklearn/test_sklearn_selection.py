"""`RidgeCV` and `LassoCV` score each penalty as refitting every fold from scratch would."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.metrics import get_scorer, mean_absolute_error
from sklearn.model_selection import KFold, LeaveOneOut, ShuffleSplit, TimeSeriesSplit, check_cv

from orthofit.sklearn import LassoCV, RidgeCV
from support import noise, seeded

ALPHAS = [0.3, 100.0, 3.0, 10.0, 0.01]
SPLITTERS = [
    4,
    KFold(3, shuffle=True, random_state=0),
    ShuffleSplit(2, test_size=0.3, random_state=0),
    TimeSeriesSplit(2),
]


def problem(rows=23, columns=4, targets=()):
    rng = seeded(rows, columns, targets)
    x = rng.standard_normal((rows, columns)) + 1
    signal = x[:, :2] @ rng.standard_normal((2, *targets))
    spread = np.array([0.1, 4.0]) if targets == (2,) else 1.0
    return x, signal + spread * rng.standard_normal(signal.shape), rng.uniform(0.5, 2, rows)


def refitted(alpha, intercept, x, y, weights, train):
    return linear_model.Ridge(alpha, fit_intercept=intercept, solver="svd").fit(
        x[train], y[train], weights[train]
    )


def left_out_predictions(x, y, weights, intercept=True):
    predictions = [
        refitted(alpha, intercept, x, y, weights, train).predict(x[test])
        for alpha in ALPHAS
        for train, test in LeaveOneOut().split(x)
    ]
    return np.moveaxis(np.reshape(predictions, (len(ALPHAS), *y.shape)), 0, -1)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("columns", "targets"), [(4, ()), (4, (1,)), (4, (2,)), (20, ())])
def test_leave_one_out(columns, targets, intercept):
    x, y, weights = problem(12, columns, targets)
    model = RidgeCV(ALPHAS, fit_intercept=intercept, store_cv_results=True).fit(x, y, weights)
    errors = (weights * (left_out_predictions(x, y, weights, intercept) - y[..., None]).T ** 2).T
    means = errors.reshape(-1, len(ALPHAS)).mean(axis=0)
    assert_allclose(model.cv_results_, errors, rtol=1e-8, strict=True)
    assert model.alpha_ == ALPHAS[means.argmin()]
    assert model.best_score_ == pytest.approx(-means.min(), rel=1e-10)
    final = refitted(model.alpha_, intercept, x, y, weights, slice(None))
    assert_allclose(model.coef_, final.coef_, rtol=1e-9)


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_a_penalty_for_each_target(scoring):
    x, y, weights = problem(targets=(2,))
    model = RidgeCV(ALPHAS, scoring=scoring, alpha_per_target=True).fit(x, y, weights)
    alone = [RidgeCV(ALPHAS, scoring=scoring).fit(x, column, weights) for column in y.T]
    assert len(set(model.alpha_)) == 2
    for name in ("alpha_", "best_score_", "coef_", "intercept_"):
        assert_allclose(getattr(model, name), [getattr(each, name) for each in alone], rtol=1e-11)


@pytest.mark.parametrize("targets", [(), (2,)])
def test_a_scorer_judges_the_left_out_predictions(targets):
    x, y, weights = problem(12, targets=targets)
    weights[3] = 0
    model = RidgeCV(ALPHAS, scoring="neg_mean_absolute_error", store_cv_results=True)
    model.fit(x, y, weights)
    predictions = left_out_predictions(x, y, weights)
    errors = [mean_absolute_error(y, p.T, sample_weight=weights) for p in predictions.T]
    assert_allclose(model.cv_results_, predictions, rtol=1e-9)
    assert model.best_score_ == pytest.approx(-min(errors), rel=1e-10)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
@pytest.mark.parametrize("cv", SPLITTERS, ids=lambda cv: type(cv).__name__)
def test_ridge_by_folds(cv, scoring, intercept):
    x, y, weights = problem(targets=(2,))
    model = RidgeCV(ALPHAS, cv=cv, scoring=scoring, fit_intercept=intercept).fit(x, y, weights)

    def score(alpha, train, test):
        fitted = refitted(alpha, intercept, x, y, weights, train)
        return get_scorer(scoring or "r2")(fitted, x[test], y[test], sample_weight=weights[test])

    means = [np.mean([score(a, *fold) for fold in check_cv(cv).split(x)]) for a in ALPHAS]
    assert model.alpha_ == ALPHAS[np.argmax(means)]
    assert model.best_score_ == pytest.approx(max(means), rel=1e-10)


@pytest.mark.filterwarnings("error")
def test_a_scoring_function_gets_a_model_and_the_frame():
    x, y, weights = problem()

    def scoring(model, x, y):
        assert list(x.columns) == list(model.feature_names_in_) == list("abcd")
        return -abs(model.alpha - 3)

    frame = pd.DataFrame(x, columns=list("abcd"))
    assert RidgeCV(ALPHAS, cv=3, scoring=scoring).fit(frame, y, weights).alpha_ == 3


def test_leave_one_out_in_mixed_units():
    a, b, c = noise(12, 2), noise(12, 5), np.arange(12) % 4
    x, y = np.column_stack([a, b * 1e9 + a * 3e8, c]), 3 * a + b - 2 * c + noise(12, 9) / 8
    model = RidgeCV([2**-10, 1, 1024], store_cv_results=True).fit(x, y)
    assert_allclose(model.cv_results_.mean(axis=0), [0.2667366, 0.41404078, 90.946597], rtol=2e-7)
    assert model.alpha_ == 2**-10


@pytest.mark.parametrize(("weighted", "intercept"), [(False, True), (True, True), (True, False)])
@pytest.mark.parametrize("cv", SPLITTERS, ids=lambda cv: type(cv).__name__)
def test_lasso_by_folds(cv, weighted, intercept):
    x, y, weights = problem(43, 5)
    model, peer = (
        kind(cv=cv, fit_intercept=intercept, tol=1e-14, max_iter=10**6).fit(
            x, y, weights if weighted else None
        )
        for kind in (LassoCV, linear_model.LassoCV)
    )
    for name in ("alphas_", "mse_path_", "alpha_", "coef_", "intercept_"):
        assert_allclose(getattr(model, name), getattr(peer, name), rtol=1e-9, err_msg=name)


def test_a_constant_target_has_no_useful_penalty():
    model = LassoCV().fit(problem()[0], np.full(23, 0.1))
    assert_allclose(model.coef_, 0, atol=1e-15)
    assert model.intercept_ == pytest.approx(0.1, rel=1e-14)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (RidgeCV([]), "one number or more"),
        (RidgeCV([1, -1]), "not negative"),
        (RidgeCV(cv=24), "24 folds"),
        (RidgeCV(cv=3, store_cv_results=True), "cv must be None"),
        (RidgeCV(cv=3, alpha_per_target=True), "cv must be None"),
        (LassoCV(alphas=[]), "one number or more"),
        (LassoCV(alphas=[1, -1]), "not negative, not -1"),
        (LassoCV(cv=24), "24 folds"),
        (LassoCV(cv=[]), "no folds"),
    ],
    ids=str,
)
def test_impossible_choices_are_explained(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*problem())
