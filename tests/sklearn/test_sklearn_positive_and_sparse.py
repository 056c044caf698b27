"""`positive=True` and wide sparse input, which the core solves."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn import clone, linear_model

from orthofit import sklearn as ours
from support import seeded
from support.optimality import certify

TIGHT = {"tol": 1e-14, "max_iter": 10**6}


def problem(m, n):
    rng = seeded(m, n)
    x = rng.normal(size=(m, n)) + rng.normal(size=(m, 1)) + 3
    return x, x[:, :5] @ [2, -3, 1, -1, 0.5] + rng.normal(size=m), rng.integers(1, 4, m)


@pytest.mark.parametrize("shape", [(60, 8), (20, 300)])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Lasso", {"alpha": 0.1}),
        ("ElasticNet", {"alpha": 0.1}),
        ("ElasticNet", {"alpha": 0.1, "l1_ratio": 0}),
        ("LassoCV", {"eps": 0.02}),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:Linear reg")
def test_a_positive_lasso(name, options, shape):
    model = getattr(ours, name)(positive=True, max_iter=1, **options).fit(*problem(*shape))
    limits = {"tol": 1e-13, "max_iter": 20_000}
    peer = getattr(linear_model, name)(positive=True, **limits, **options)
    if name == "LassoCV":
        peer.set_params(alphas=model.alphas_)
    peer.fit(*problem(*shape))
    assert_allclose(model.coef_, peer.coef_, atol=1e-7)
    assert_allclose(model.intercept_, peer.intercept_, atol=1e-6)
    assert (model.coef_ >= 0).all() and model.dual_gap_ < 1e-11


def test_a_positive_path_starts_where_the_first_coefficient_enters():
    x, y, _ = problem(60, 8)
    x, y = x - x.mean(axis=0), y - y.mean()
    alphas, coefs, _ = ours.LassoCV.path(x, y, positive=True)
    assert alphas[0] == pytest.approx((x.T @ y).max() / 60)
    expected = linear_model.lasso_path(x, y, alphas=alphas, positive=True, **TIGHT)[1]
    assert_allclose(coefs, expected, atol=1e-9)


@pytest.mark.parametrize("shape", [(60, 8), (20, 50)])
@pytest.mark.parametrize("alpha", [None, 3.0])
def test_positive_least_squares(shape, alpha):
    x, y, weights = problem(*shape)
    model = ours.Ridge(alpha, positive=True) if alpha else ours.LinearRegression(positive=True)
    whole = clone(model).fit(x, y, weights)
    parts = model.fit(x[:9], y[:9], weights[:9]).partial_fit(x[9:], y[9:], weights[9:])
    roots, n = np.sqrt(weights), shape[1]
    rows = np.vstack([np.c_[roots, roots[:, None] * x], (alpha or 0) ** 0.5 * np.eye(n, n + 1, 1)])
    for model in (whole, parts):
        bounds = (np.r_[-np.inf, np.zeros(n)], np.inf)
        certify(rows, np.r_[roots * y, np.zeros(n)], np.r_[model.intercept_, model.coef_], bounds)
        assert alpha or model.rank_ == min(shape[0] - 1, n) <= len(model.singular_)


def sparse_problem(kind, m, n):
    rng = seeded(kind, m, n)
    if kind == "dummies":
        x = sp.hstack(
            [sp.eye(k, format="csr")[rng.integers(k, size=m)] for k in (n - 40, 40)], "csr"
        )
    else:
        x = sp.random(m, n, 6 / n, "csr", random_state=rng)
    return x, 50 + x @ rng.normal(size=(n, 2)) + rng.normal(size=(m, 2)), rng.integers(0, 4, m)


@pytest.mark.parametrize(
    "data", [("random", 3000, 400), ("dummies", 3000, 400), ("random", 300, 2500)]
)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("alpha", [None, np.array([0.1, 20])])
def test_sparse_rows_give_the_dense_fit(data, intercept, alpha):
    x, y, weights = sparse_problem(*data)
    model = ours.LinearRegression() if alpha is None else ours.Ridge(alpha)
    dense = pickle.loads(pickle.dumps(model.set_params(fit_intercept=intercept)))
    dense.fit(x.toarray(), y, weights), model.fit(x, y, weights)
    assert_allclose(model.coef_, dense.coef_, atol=1e-10)
    assert_allclose(model.intercept_, dense.intercept_, atol=1e-10)


def test_a_sparse_fit_still_has_its_rank_and_goes_on():
    x, y, _ = sparse_problem("dummies", 3000, 400)
    held = x[:2500].copy()
    model, dense = (ours.LinearRegression().fit(own, y[:2500]) for own in (held, held.toarray()))
    held.data[:] = 7
    assert model.rank_ == pickle.loads(pickle.dumps(model)).rank_ == dense.rank_
    assert_allclose(model.singular_, dense.singular_, atol=1e-10)
    whole = ours.LinearRegression().fit(x.toarray(), y)
    assert_allclose(model.partial_fit(x[2500:], y[2500:]).coef_, whole.coef_, atol=1e-10)


def test_any_width_is_solved_to_rounding():
    x, y, _ = sparse_problem("random", 2000, 500_000)
    model = ours.Ridge(0.5).fit(x, y)
    residuals = y - model.predict(x)
    assert_allclose(x.T @ residuals, 0.5 * model.coef_.T, atol=1e-12)
    assert_allclose(residuals.mean(axis=0), 0, atol=1e-12)


@pytest.mark.parametrize("origin", [1.7e9, 1.7e12])
def test_times_beside_many_dummies(origin):
    x, y, _ = sparse_problem("dummies", 30_000, 12_000)
    times = seeded("times").integers(3600, size=(30_000, 1))
    plain, moved = (
        ours.LinearRegression().fit(sp.hstack([x, times + own]), y) for own in (0, origin)
    )
    assert_allclose(moved.coef_, plain.coef_, atol=1e-10)
    assert_allclose(moved.intercept_, plain.intercept_ - origin * plain.coef_[:, -1], rtol=1e-9)


@pytest.mark.parametrize("unit", [2.0**12, 2.0**20, 2.0**28])
def test_an_offset_target_keeps_the_slopes_of_columns_that_repeat_in_another_unit(unit):
    x, y, _ = sparse_problem("random", 900, 300)
    x, y = sp.hstack([x, x[:, :4], unit * x[:, [4]]]), 1e6 + y[:, 0]
    x = x @ sp.diags(np.where(np.arange(305) % 10, 1, unit))
    found, dense = (ours.LinearRegression().fit(own, y) for own in (x, x.toarray()))
    assert_allclose(found.predict(x), dense.predict(x), rtol=0, atol=1e-7)
