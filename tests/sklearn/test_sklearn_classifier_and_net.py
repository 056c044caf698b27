"""`RidgeClassifier` and `ElasticNetCV` agree with their namesakes."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.model_selection import TimeSeriesSplit

import orthofit.sklearn as ours
from support import seeded

RNG = seeded("classifier and net")
X = RNG.standard_normal((90, 6)) + 2
SCORES = X @ RNG.standard_normal((6, 3)) + RNG.standard_normal((90, 3))
SCORES -= SCORES.mean(axis=0)
WEIGHTS = RNG.uniform(0.2, 3, 90)
LABELS = {
    "two classes": SCORES[:, 0] > 1,
    "text": np.array(["ash", "elm", "oak"])[SCORES.argmax(axis=1)],
    "categories": pd.Series(SCORES.argmax(axis=1) * 10, dtype="category"),
    "several labels": (SCORES > 0).astype(int),
}


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    "options",
    [{}, {"alpha": 30.0, "class_weight": "balanced"}, {"fit_intercept": False}, {"solver": "lsqr"}],
    ids=lambda options: " ".join(options),
)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["", "weighted"])
def test_the_classifier_agrees(labels, options, weights):
    found, expected = (
        module.RidgeClassifier(**options).fit(X, LABELS[labels], weights)
        for module in (ours, linear_model)
    )
    for name in ("coef_", "intercept_"):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-9, strict=True)
    assert_array_equal(found.classes_, expected.classes_)
    assert_allclose(found.decision_function(X), expected.decision_function(X), atol=1e-9)
    assert_array_equal(found.predict(X), expected.predict(X))


@pytest.mark.parametrize("holder", [scipy.sparse.csr_array, pd.DataFrame, np.float32])
def test_the_classifier_takes_any_holder(holder):
    options = {"class_weight": {"ash": 3.0, "elm": 1.0, "oak": 0.5}}
    expected = linear_model.RidgeClassifier(**options).fit(X, LABELS["text"])
    found = ours.RidgeClassifier(**options).fit(holder(X), list(LABELS["text"]))
    assert_allclose(found.decision_function(holder(X)), expected.decision_function(X), atol=1e-4)


def test_the_classifier_refuses_masks_and_negative_weights():
    model, labels = ours.RidgeClassifier(), SCORES.argmax(axis=1)
    with pytest.raises(ValueError, match="masked"):
        model.fit(X, np.ma.masked_equal(labels, 2))
    with pytest.raises(ValueError, match="negative"):
        model.fit(X, labels, WEIGHTS - 1)


def test_a_failed_fit_leaves_the_classifier_as_it_was():
    model = ours.RidgeClassifier().fit(X, LABELS["text"])
    before = model.predict(X)
    with pytest.raises(ValueError, match="X column 0 contains NaN"):
        model.fit(X[:, :2] * np.nan, LABELS["two classes"])
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": [0.1, 0.7, 1.0]},
        {"l1_ratio": [0.2, 0.9], "alphas": [0.01, 1.0, 0.1], "cv": TimeSeriesSplit(3)},
        {"alphas": [0.5], "fit_intercept": False, "cv": 3},
        {"alphas": [0.01, 1.0, 0.1], "positive": True},
    ],
    ids=lambda options: " ".join(options),
)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["", "weighted"])
def test_the_elastic_net_agrees(options, weights):
    found, expected = (
        module.ElasticNetCV(tol=1e-14, max_iter=10**6, **options).fit(X, SCORES[:, 0], weights)
        for module in (ours, linear_model)
    )
    for name in ("alphas_", "mse_path_", "alpha_", "l1_ratio_", "coef_", "intercept_"):
        assert np.shape(getattr(found, name)) == np.shape(getattr(expected, name)), name
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-7, err_msg=name)


@pytest.mark.parametrize("l1_ratio", [[], [0.5, 2.0], [np.nan], [[0.5]], 0.0])
def test_a_bad_ratio_is_refused(l1_ratio):
    with pytest.raises(ValueError, match="l1_ratio"):
        ours.ElasticNetCV(l1_ratio=l1_ratio).fit(X, SCORES[:, 0])


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize(("rows", "shared"), [(400, 0.0), (400, 5.0), (90, 1.0)])
def test_a_long_path_of_nets_is_optimal_and_agrees_with_each_net_alone(rows, shared, positive):
    rng = np.random.default_rng(rows)
    x = rng.standard_normal((rows, 120)) + shared * rng.standard_normal((rows, 1))
    x[:, 1], x[:, 2] = x[:, 0], 0.0
    y = x @ rng.uniform(-0.2, 1, 120) + rng.standard_normal(rows)
    alphas, coefs, _ = ours.ElasticNet.path(x, y, alphas=30, eps=1e-5, positive=positive)
    assert np.count_nonzero(coefs[:, -2]) > 60
    for alpha, coef in zip(alphas, coefs.T, strict=True):
        pull = x.T @ (y - x @ coef) / rows - alpha / 2 * coef
        slack = pull if positive else np.abs(pull)
        miss = np.where(coef != 0, np.abs(pull - alpha / 2 * np.sign(coef)), slack - alpha / 2)
        assert miss.max() < 1e-13 * alphas[0]
        alone = ours.ElasticNet(alpha, fit_intercept=False, positive=positive).fit(x, y)
        assert_allclose(coef, alone.coef_, rtol=0, atol=1e-10)
