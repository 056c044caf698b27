"""Which route a problem takes. `docs/architecture.md` has the table."""

import numpy as np
import pytest

import orthofit as of
from orthofit import _orthofit
from orthofit import sklearn as estimators
from support import seeded

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning", "ignore:the best l")

YEARS = np.arange(1950.0, 2020.0)


def gaussian(*shape):
    rng = seeded(shape)
    return rng.normal(size=shape), rng.normal(size=shape[:-1])


def repeated(rows, columns, copies):
    a, b = gaussian(rows, columns)
    return np.column_stack([a, a[:, :copies]]), b


def taken(function, *arguments, **options):
    work = lambda: _orthofit.serially(lambda: function(*arguments, **options))  # noqa: E731
    return set(_orthofit.trace(work)) - {"Refinement", "LeastSquares"}


@pytest.mark.parametrize("function", [of.lstsq, of.solve])
@pytest.mark.parametrize(
    ("problem", "routes"),
    [
        (gaussian(20, 3), {"Householder", "Triangle"}),
        (gaussian(20_000, 10), {"Gram", "Triangle"}),
        (gaussian(5, 40), {"Householder", "RowSpace"}),
        (gaussian(64, 30, 4), {"Batch"}),
        (gaussian(4, 100, 20), {"Householder", "Triangle"}),
        (repeated(100, 20, 1), {"Householder", "SetAside", "Triangle"}),
        (repeated(100, 10, 10), {"Householder", "Pivoted", "Triangle"}),
    ],
)
def test_a_matrix_goes_by_its_shape_and_rank(function, problem, routes):
    assert taken(function, *problem) == routes


def test_many_targets_go_by_an_operator_unless_the_rank_is_short():
    b = gaussian(50, 500)[0]
    assert taken(of.solve, gaussian(50, 3)[0], b) == {"Operator"}
    assert taken(of.solve, repeated(50, 3, 1)[0], b) == {"Projection", "SetAside", "Triangle"}


def test_targets_that_the_operator_cannot_vouch_for_are_solved_only_once():
    powers = np.vander(np.linspace(0, 1, 200), 6)
    assert "Operator" not in taken(of.lstsq, powers, gaussian(200, 3000)[0])


def test_a_method_is_obeyed():
    assert taken(of.solve, *gaussian(20_000, 10), method="qr") == {"Householder", "Triangle"}
    assert taken(of.solve, *gaussian(5, 40), method="svd") == {"Householder", "Svd", "Triangle"}


def test_the_gram_matrix_declines_nearly_dependent_columns():
    a, b = gaussian(20_000, 10)
    a[:, 1] = a[:, 0] + 1e-6 * a[:, 1]
    assert taken(of.lstsq, a, b) == {"Householder", "Triangle"}


@pytest.mark.parametrize(
    ("shape", "l2", "routes"),
    [
        ((200, 10), 0, {"Householder", "Triangle"}),
        ((200, 10), 1, {"Householder", "Triangle", "RidgeRows"}),
        ((5, 40), 0, {"Householder", "RowSpace"}),
        ((20, 300), 0, {"Householder", "RowSpace"}),
        ((20, 300), 1, {"Householder", "RowSpace"}),
        ((50, 2000), 1, {"Gram", "RowSpace"}),
    ],
)
def test_one_problem_takes_one_route_from_every_entry_point(shape, l2, routes):
    x, y = gaussian(*shape)
    estimator = estimators.Ridge(l2) if l2 else estimators.LinearRegression()
    assert taken(of.solve, x, y, l2=l2) == routes
    for intercept in (False, True):
        assert taken(of.fit, x, y, l2=l2, intercept=intercept) == routes
        assert taken(estimator.set_params(fit_intercept=intercept).fit, x, y) == routes


def test_a_lasso_on_many_columns_takes_one_route_from_fit_and_its_estimator():
    x, y = gaussian(200, 300)
    assert taken(of.fit, x, y, l1=40.0) == taken(estimators.Lasso(0.1).fit, x, y) == {"Rows"}


@pytest.mark.parametrize(("shape", "solver"), [((200, 10), "RidgeRows"), ((20, 300), "RidgeDual")])
def test_a_stream_solves_a_ridge_on_its_triangle(shape, solver):
    x, y = gaussian(*shape)
    assert solver in taken(of.Accumulator().add(x, y).fit, l2=1)
    assert solver in taken(estimators.Ridge().fit(x, y).partial_fit, x, y)


@pytest.mark.parametrize(
    ("options", "estimator", "route"),
    [
        ({}, estimators.LinearRegression(), "Triangle"),
        ({"l1": 1.0}, estimators.Lasso(), "ActiveSet"),
        ({"l1": 1.0, "l2": 1.0}, estimators.LassoCV(), "ActiveSet"),
        ({"loss": "absolute"}, estimators.QuantileRegressor(), "Simplex"),
    ],
)
def test_a_model_and_its_estimator_go_by_the_objective(options, estimator, route):
    x, y = gaussian(200, 10)
    assert route in taken(of.fit, x, y, **options)
    assert route in taken(estimator.fit, x, y)


@pytest.mark.parametrize("options", [{"loss": "huber"}, {"sigma": 1, "sigma_x": 0.1}])
def test_one_loop_serves_outliers_and_errors_in_x(options):
    assert "Reweighting" in taken(of.fit, *gaussian(200, 10), **options)


@pytest.mark.parametrize("cv", [5, "loo"])
def test_enough_ridges_share_one_svd(cv):
    x, y = gaussian(200, 10)
    assert "RidgePath" in taken(of.cross_validate, x, y, l2=[1, 2, 3, 4], cv=cv)
    assert "RidgePath" not in taken(of.cross_validate, x, y, l2=[1], cv=cv)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_only_collapsing_powers_need_double_double(penalty):
    options = {"basis": of.Polynomial(6), penalty: 1e-3}
    assert "Extended" in taken(of.fit, YEARS, np.sin(YEARS / 9), **options)
    assert "Extended" not in taken(of.fit, (YEARS - 1985) / 35, np.sin(YEARS / 9), **options)


def test_many_levels_and_knots_are_summed_by_cell():
    x, y = gaussian(5000, 2)
    table = {"x": x[:, 0], "g": (np.arange(len(y)) % 60).astype(str), "y": y}
    assert "Sparse" in taken(of.fit, "y ~ x + g", data=table)
    assert "Sparse" in taken(of.fit, "y ~ smooth(x, 40)", data=table)
    assert "Sparse" not in taken(of.fit, "y ~ x + I(x**2)", data=table)
