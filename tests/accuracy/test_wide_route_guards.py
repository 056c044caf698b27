"""The estimators' fast routes for many columns give the exact or optimal answer.

Rows that mislead a route's sample or guard may cost time, but never digits. Each check is a seeded
round; see `support.rounds`.
"""

import copy
from fractions import Fraction

import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose

from orthofit import _orthofit
from orthofit import sklearn as estimators
from support import seeded
from support.hostile import pick
from support.misleading import table, target
from support.rounds import Checks, run_rounds

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")
EPS = np.finfo(float).eps
check = Checks()


def exact_dual(x, y, weights, alpha, intercept):
    """The ridge coefficients, from the equations on the rows in rational arithmetic."""
    x, y, weights = (np.vectorize(Fraction, [object])(each) for each in (x, y, weights))
    rows = np.column_stack([x @ x.T + np.diag(Fraction(alpha) / weights), y])
    if intercept:
        rows = np.vstack([np.insert(rows, -1, 1, axis=1), [1] * len(x) + [0, 0]]) * Fraction(1)
    for i in range(len(rows)):
        pivot = i + np.flatnonzero(rows[i:, i])[0]
        rows[[i, pivot]] = rows[[pivot, i]]
        rows[i] /= rows[i, i]
        rows -= np.outer(rows[:, i] * (np.arange(len(rows)) != i), rows[i])
    return (x.T @ rows[: len(x), -1]).astype(float), float(rows[-1, -1]) * intercept


def wide_problem(rng):
    rows = int(rng.integers(3, 8))
    # The features mislead here, as the rows do above: they are what is sampled.
    x = table(rng, pick(rng, 140, 140, 1500), rows).T + rng.normal(size=(rows, 1))
    x = x + rng.normal(size=x.shape) + pick(rng, 0, 1e3) * rng.random(x.shape[1])
    weights = pick(rng, np.ones(rows), rng.uniform(0.01, 9, rows))
    return pick(rng, x, np.asfortranarray(x)), rng.normal(size=rows) + pick(rng, 0, 1e3), weights


@check
def wide_estimators_are_exact(rng):
    (x, y, weights), intercept = wide_problem(rng), pick(rng, True, True, False)
    alpha, copies = pick(rng, 0.0, 1e-3, 1.0, 1e6), pick(rng, 1, 1, 6)
    model = estimators.Ridge(alpha) if alpha else estimators.LinearRegression()
    model.set_params(fit_intercept=intercept).fit(x, np.tile(y[:, None], copies), weights)
    slopes, constant = exact_dual(x, y, weights, alpha, intercept)
    centred = x - intercept * x.mean(axis=0)
    values = np.linalg.svd(centred, compute_uv=False)[: len(x) - intercept]
    tolerance = 1e-13 + 100 * EPS * values[0] / values[-1]
    assert norm(np.atleast_2d(model.coef_)[0] - slopes) <= tolerance * norm(slopes)
    scale = abs(constant) + norm(x[0]) * norm(slopes)
    assert abs(np.ravel(model.intercept_)[0] - constant) <= tolerance * scale


@check
def wide_leave_one_out_is_refitting(rng):
    (x, y, weights), intercept = wide_problem(rng), pick(rng, True, True, False)
    x, alphas = x[:, :140], [0.1, 30.0]
    model = estimators.RidgeCV(alphas, fit_intercept=intercept, store_cv_results=True)
    model.fit(x, y, weights)
    row = rng.integers(len(x))
    others = np.arange(len(x)) != row
    for alpha, found in zip(alphas, model.cv_results_[row], strict=True):
        slopes, constant = exact_dual(x[others], y[others], weights[others], alpha, intercept)
        expected = abs(y[row] - x[row] @ slopes - constant)
        values = np.linalg.svd(x - intercept * x.mean(axis=0), compute_uv=False)
        tolerance = 1e-12 + 1000 * EPS * values[0] / values[-1 - intercept]
        assert abs((found / weights[row]) ** 0.5 - expected) < tolerance * (expected + np.ptp(y))
    slopes, _ = exact_dual(x, y, weights, model.alpha_, intercept)
    assert norm(model.coef_ - slopes) < 1e-9 * norm(slopes)


@check
def a_screened_lasso_is_optimal(rng):
    rows, columns = pick(rng, (40, 1500), (150, 300), (400, 150))
    x = table(rng, rows, columns) + pick(rng, 0, 1) * rng.normal(size=(rows, 1))
    x[:, 7], x[:, 8] = x[:, 6], 2.5
    y, weights = target(rng, x[:, :5]), pick(rng, np.ones(rows), rng.uniform(0.1, 9, rows))
    centred = x - np.average(x, axis=0, weights=weights)
    alpha = pick(rng, 0.5, 1e-2, 1e-4) * abs(centred.T @ (weights * y)).max() / weights.sum()
    model = estimators.Lasso(alpha).fit(x, y, weights)
    alphas, path, _ = estimators.Lasso.path(centred, y - y.mean(), l1_ratio=1, alphas=20)
    solutions = [(alpha, model.coef_, weights, model.intercept_ + x @ model.coef_)]
    solutions += [(a, w, 1.0, y.mean() + centred @ w) for a, w in zip(alphas, path.T, strict=True)]
    for alpha, coef, row_weights, fitted in solutions:
        row_weights = row_weights * np.ones(rows)
        slopes = centred.T @ (row_weights * (y - fitted)) / row_weights.sum()
        slack = 1e-12 * norm(centred, axis=0) * (norm(y) + norm(abs(x) @ abs(coef))) / rows
        assert (abs(slopes) <= alpha * (1 + 1e-9) + slack).all()
        assert (abs(slopes - alpha * np.sign(coef)) <= 1e-9 * alpha + slack)[coef != 0].all()


@check.each
@pytest.mark.rounds
def test_wide_route_rounds(function):
    run_rounds(function, 25)


def test_a_wide_fit_goes_on_after_its_rows_change_and_a_copy():
    rng = seeded("wide")
    x, y = rng.normal(size=(9, 140)), rng.normal(size=9)
    first = x[:5].copy()
    model = estimators.Ridge()
    assert "RowSpace" in _orthofit.trace(lambda: model.fit(first, y[:5]))
    first[:] = 0
    for each in (copy.deepcopy(model), model):
        slopes, _ = exact_dual(x, y, np.ones(9), 1.0, True)
        assert_allclose(each.partial_fit(x[5:], y[5:]).coef_, slopes, atol=1e-13)
