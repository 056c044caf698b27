"""Fits that skip the triangle have all the results of those that make it, as a stream does."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import orthofit as of
from orthofit import _orthofit
from support import seeded

RESULTS = [
    "coef",
    "rank",
    "nobs",
    "edf",
    "df_resid",
    "rss",
    "sigma",
    "r2",
    "adj_r2",
    "fvalue",
    "aic",
    "bic",
]


def fit_and_warnings(work):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return work(), [str(warning.message) for warning in caught]


def compare_with_stream(x, y, weights=None, intercept=True, **penalties):
    """Assert that both give one fit and the same warnings.

    Return the fit and the routes it took.
    """
    outcomes = []

    def direct():
        return of.fit(x, y, weights=weights, intercept=intercept, **penalties)

    routes = _orthofit.trace(lambda: outcomes.append(fit_and_warnings(direct)))
    ((fit, messages),) = outcomes
    stream = of.Accumulator(intercept=intercept).add(x, y, weights)
    expected, expected_messages = fit_and_warnings(lambda: stream.fit(**penalties))
    assert messages == expected_messages
    stored = pickle.loads(pickle.dumps(fit))
    for name in RESULTS:
        assert_allclose(getattr(stored, name), getattr(expected, name), 1e-8, 1e-11, err_msg=name)
    return stored, routes


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("is_weighted", [True, False])
@pytest.mark.parametrize("targets", [1, 6])
@pytest.mark.parametrize(
    ("penalties", "route"),
    [
        ({}, "RowSpace"),
        ({"l2": 7.0}, "RowSpace"),
        ({"l1": 9.0}, "Rows"),
        ({"l1": 3.0, "l2": 20.0}, "Rows"),
        ({"l1": 9.0, "bounds": (0, None)}, "Rows"),
    ],
)
def test_every_result_is_that_of_the_triangle(penalties, route, targets, is_weighted, intercept):
    rng = seeded("wide", targets)
    x = rng.normal(size=(40, 200)) + rng.normal(size=200)
    x[:, 7], x[:, 9] = 3.0, 0.0
    y = 5 + x[:, :3] @ rng.normal(size=(3, targets)) + rng.normal(size=(40, targets))
    weights = rng.uniform(0.5, 4, 40) if is_weighted else None
    assert route in compare_with_stream(x, y, weights, intercept, **penalties)[1]


@pytest.mark.parametrize("penalties", [{}, {"l2": 1.0}, {"l1": 2.0}, {"l1": 2.0, "l2": 1.0}])
@pytest.mark.parametrize(
    "flaw", ["repeated row", "dummy of one row", "residue", "centred", "constant target"]
)
def test_special_columns_and_rows_get_the_same_answer(flaw, penalties):
    rng = seeded(flaw)
    x, y = rng.normal(size=(30, 150)), rng.normal(size=30)
    if flaw == "repeated row":
        x[5] = x[4]
    elif flaw == "dummy of one row":
        x[3] = 0.0
        x[3, 0], x[4] = 50.0, 0.0
    elif flaw == "residue":
        x[:, 2] = (0.3 + x[:, 1]) - x[:, 1] - 0.3
    elif flaw == "centred":
        x -= x.mean(axis=0)
    else:
        y[:] = 0.1
    compare_with_stream(x, y, **penalties)


@pytest.mark.parametrize("shape", [(140, 200), (200, 200), (201, 200), (300, 200), (560, 530)])
@pytest.mark.parametrize("is_repeated", [False, True])
def test_a_lasso_has_the_rank_of_its_design_in_any_units(shape, is_repeated):
    rng = seeded(shape)
    x = rng.normal(size=shape)
    x[:, 3] = 0.0
    if is_repeated:
        x[5] = x[4]
        x[:, 6] = x[:, 7]
    rank = np.linalg.matrix_rank(np.column_stack([np.ones(len(x)), x]))
    y = x[:, 0] + rng.normal(size=len(x))
    x[:, 10:] *= 10.0 ** rng.integers(-7, 1, shape[1] - 10)
    fit, routes = compare_with_stream(x, y, l1=40.0)
    assert fit.rank == rank
    assert ("Rows" in routes) != is_repeated


def test_an_interpolating_fit_has_unit_leverages_and_no_errors():
    rng = seeded("interpolates")
    x, y = rng.normal(size=(10, 30)), rng.normal(size=10)
    fit, _ = compare_with_stream(x, y)
    assert_allclose(fit.influence(x, y).leverage, 1)
    assert np.isnan(fit.stderr).all() and np.isnan(fit.cov).all() and np.isinf(fit.vif).all()
    assert np.isnan(fit.predict_interval(x)).all()


@pytest.mark.parametrize("l2", [1e-6, 1.0, 1e9])
@pytest.mark.parametrize("dtype", [float, complex])
def test_a_wide_ridge_of_solve_is_that_of_the_svd(l2, dtype):
    rng = seeded("ridge")
    a, b = (rng.normal(size=(30, 2 * width)).view(dtype)[:, :width] for width in (200, 2))
    weights, solutions = rng.uniform(0.5, 2, 30), []
    assert "RowSpace" in _orthofit.trace(
        lambda: solutions.append(of.solve(a, b, weights=weights, l2=l2))
    )
    expected = of.solve(a, b, weights=weights, l2=l2, method="svd")
    (solution,) = solutions
    assert np.linalg.norm(solution.x - expected.x) <= 1e-13 * np.linalg.norm(expected.x)
    assert_allclose(solution.rss, expected.rss, 1e-6)
    assert solution.rank == 200 and 0.25 < solution.cond / expected.cond < 4
