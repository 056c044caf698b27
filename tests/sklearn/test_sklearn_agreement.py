"""The estimators give what scikit-learn's give when those run to a tight tolerance."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import kernel_ridge, linear_model
from sklearn.metrics import mean_pinball_loss

import orthofit.sklearn as ours
from support import seeded

TIGHT = {"tol": 1e-14, "max_iter": 10**6}
SHAPES = {"tall": (50, 6), "wide": (12, 20)}


def problem(shape, targets=(), weighted=False):
    rng = seeded(shape, targets)
    x = rng.standard_normal(shape) + 0.5
    y = x[:, :3] @ rng.standard_normal((3, *targets)) + rng.standard_normal((len(x), *targets))
    return x, y + 2, rng.uniform(0.2, 3, len(x)) if weighted else None


def assert_same(model, peer, names, tolerance=1e-9):
    for name in names:
        found, expected = getattr(model, name), getattr(peer, name)
        assert np.shape(found) == np.shape(expected), name
        assert_allclose(found, expected, rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("targets", [(), (1,), (3,)])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("name", "parameters", "attributes"),
    [
        ("LinearRegression", {}, ["singular_"]),
        ("Ridge", {"alpha": 2.5}, []),
        ("Lasso", {"alpha": 0.1, **TIGHT}, ["dual_gap_"]),
        ("ElasticNet", {"alpha": 0.2, "l1_ratio": 0.3, **TIGHT}, ["dual_gap_"]),
    ],
)
def test_squared_loss(name, parameters, attributes, shape, targets, intercept, weighted):
    x, y, weights = problem(SHAPES[shape], targets, weighted)
    model, peer = (
        getattr(module, name)(fit_intercept=intercept, **parameters).fit(x, y, weights)
        for module in (ours, linear_model)
    )
    assert_same(model, peer, ["coef_", "intercept_", *attributes])
    assert_array_equal(model.coef_ == 0, peer.coef_ == 0)
    assert_allclose(model.predict(x), peer.predict(x), atol=1e-8, strict=True)


def test_a_ridge_penalty_for_each_target():
    x, y, weights = problem((40, 5), (3,), weighted=True)
    alpha = np.array([3.0, 0.0, 3.0])
    model, peer = (module.Ridge(alpha).fit(x, y, weights) for module in (ours, linear_model))
    assert_same(model, peer, ["coef_", "intercept_"])
    with pytest.raises(ValueError, match="each of the 3 targets"):
        ours.Ridge(alpha[:2]).fit(x, y)


def test_the_ends_of_the_elastic_net():
    x, y, _ = problem((40, 5))
    ridge = ours.ElasticNet(0.1, l1_ratio=0).fit(x, y)
    assert_same(ridge, linear_model.Ridge(4.0).fit(x, y), ["coef_", "intercept_"])
    assert ridge.dual_gap_ < 1e-20
    assert_same(ours.Lasso(0).fit(x, y), linear_model.LinearRegression().fit(x, y), ["coef_"])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("name", "options"),
    [("LassoCV", {}), ("ElasticNet", {"l1_ratio": 0.7}), ("Lasso", {"alphas": [0.1, 1, 0.01]})],
)
def test_path(name, options, shape):
    x, y, _ = problem(SHAPES[shape])
    options = {"eps": 0.01, "return_n_iter": True, **options, **TIGHT}
    alphas, coefs, gaps, iterations = getattr(ours, name).path(x, y, **options)
    expected = getattr(linear_model, name).path(x, y, **options)
    assert_allclose(alphas, expected[0], rtol=1e-13)
    assert_allclose(coefs, expected[1], atol=1e-9)
    assert gaps.shape == alphas.shape == np.shape(iterations)
    assert gaps.max() < 1e-12
    assert "alphas" in options or not coefs[:, 0].any()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("alpha", [0, 0.03])
@pytest.mark.parametrize("quantile", [0.07, 0.5, 0.83])
def test_quantiles(quantile, alpha, intercept, weighted):
    x, y, weights = problem((81, 4), weighted=weighted)
    parameters = {"quantile": quantile, "alpha": alpha, "fit_intercept": intercept}
    model, peer = (
        module.QuantileRegressor(**parameters).fit(x, y, weights) for module in (ours, linear_model)
    )
    assert_same(model, peer, ["coef_", "intercept_"])


def test_a_quantile_with_ties_reaches_the_optimum():
    x, y = np.round(problem((80, 3))[0]), np.arange(80) % 4

    def objective(module):
        model = module.QuantileRegressor(quantile=0.25, alpha=0.01).fit(x, y)
        return mean_pinball_loss(y, model.predict(x), alpha=0.25) + 0.01 * abs(model.coef_).sum()

    assert objective(ours) == pytest.approx(objective(linear_model), rel=1e-12)


def intersection(a, b, scale):
    return scale * np.minimum(a, b).sum()


@pytest.mark.parametrize("targets", [(), (1,), (2,)])
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"kernel": "poly", "degree": 2, "coef0": 0.5},
        {"kernel": "rbf"},
        {"kernel": "laplacian", "gamma": 0.3},
        {"kernel": "sigmoid", "gamma": 0.01, "coef0": 0},
        {"kernel": "cosine"},
        {"kernel": "chi2", "gamma": 0.5},
        {"kernel": intersection, "kernel_params": {"scale": 2}},
        {"kernel": "precomputed"},
    ],
    ids=lambda parameters: str(parameters.get("kernel"))[:12],
)
def test_kernels(parameters, targets):
    x, y, weights = problem((30, 4), targets, weighted=True)
    x, new = abs(x), abs(problem((7, 4))[0])
    if parameters.get("kernel") == "precomputed":
        x, new = x @ x.T, new @ x.T
    alpha = np.array([0.5, 2.0]) if targets == (2,) else 0.5
    model, peer = (
        module.KernelRidge(alpha, **parameters).fit(x, y, weights)
        for module in (ours, kernel_ridge)
    )
    assert_same(model, peer, ["dual_coef_", "X_fit_"])
    assert_allclose(model.predict(new), peer.predict(new), atol=1e-9, strict=True)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("Ridge", {"solver": "lsqr"}),
        ("Ridge", {"solver": "lbfgs", "positive": True}),
        ("QuantileRegressor", {"solver": "highs-ipm", "alpha": 0.01}),
    ],
)
def test_parameters_that_go_to_scikit_learn(name, parameters):
    x, y, weights = problem((40, 5), weighted=True)
    model, peer = (
        getattr(module, name)(**parameters).fit(x, y, weights) for module in (ours, linear_model)
    )
    assert_array_equal(model.coef_, peer.coef_)
    assert not hasattr(model, "partial_fit")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "name", sorted({*ours.__all__} - {"LinearRegression", "Ridge", "RidgeClassifier"})
)
def test_wide_sparse_rows_go_to_scikit_learn(name):
    x = sparse.random(20, 2001, density=0.02, format="csr", random_state=0)
    y = problem((20, 3))[1]
    parameters = {"alphas": [0.1, 0.01]} if name.endswith("CV") else {}
    model, peer = (
        getattr(module, name)(**parameters).fit(x, y)
        for module in (ours, kernel_ridge if name == "KernelRidge" else linear_model)
    )
    assert_allclose(model.predict(x), peer.predict(x), atol=1e-12)
