"""The quick routes trust a sample or a guard. Rows that mislead those may cost time, never digits.

Each check is a seeded round; see `support/rounds.py`.
"""

import copy
from fractions import Fraction

import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose

import orthofit as of
from orthofit import _orthofit
from orthofit import sklearn as estimators
from support import THRESHOLD, exact_lstsq, one, seeded, with_spectrum
from support.hostile import pick
from support.rounds import run_rounds

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")

EPS = np.finfo(float).eps
CHECKS = []


def check(function):
    CHECKS.append(function)
    return function


def column(rng, rows):
    """In a unit and at an offset of its own. A rare dummy may be all zeros."""
    values = pick(
        rng,
        rng.normal(size=rows),
        rng.lognormal(size=rows),
        rng.integers(0, 5, rows) * 0.1,
        np.arange(rows) % pick(rng, 2, 4, 7) * 0.3,
        np.linspace(0, 1, rows),
    )
    values = (values + pick(rng, 0, 0, 3, 50, 1e4)) * 10.0 ** rng.integers(-2, 4)
    return pick(rng, values, values, values, 1.0 * (rng.random(rows) < pick(rng, 0.3, 1e-3, 1e-4)))


def misleading(rng, x):
    """Sorted rows, one huge row, a change of regime, or two columns that seldom differ."""
    rows, kind = len(x), pick(rng, "plain", "sorted", "huge", "regime", "alike")
    if kind == "sorted":
        return x[np.lexsort(x.T)]
    if kind == "huge":
        x[rng.integers(rows)] *= pick(rng, 1e2, 1e4)
    elif kind == "regime":
        late = slice(rng.integers(rows), None)
        x[late] = x[late] * pick(rng, 0, 1, 30) + pick(rng, 0, 100)
    elif kind == "alike":
        x[:, 1] = x[:, 0] + (rng.random(rows) < pick(rng, 0.01, 0.5)) * pick(rng, 1, 0.1) * x[:, 1]
    return x


def table(rng, rows, columns):
    return misleading(rng, np.column_stack([column(rng, rows) for _ in range(columns)]))


def target(rng, a):
    signal = a @ (rng.normal(size=a.shape[1]) / np.maximum(a.std(axis=0), 1e-3 * abs(a[0]) + 1e-3))
    steps = np.arange(len(a))
    misfit = pick(rng, rng.normal(size=len(a)), 0.1 * (steps % 4), 0.7 * (steps > len(a) / 3))
    return pick(rng, 1, 1, 0) * signal + pick(rng, 1e-9, 0.01, 1, 10) * misfit + pick(rng, 0, 1e3)


def is_clear(a):
    """Whether the columns that are not zero are independent, and within the promise of accuracy."""
    present = a[:, a.any(axis=0)]
    return np.linalg.cond(present / norm(present, axis=0)) < 1e7


@check
def tall_tables_keep_their_promises(rng):
    x = table(rng, pick(rng, 9001, 12_000), int(rng.integers(3, 7)))
    a = pick(rng, one(x), one(x), one(x)[:, ::-1], x)
    a = pick(rng, a, a, a, a * np.exp(1j * rng.normal(size=a.shape[1])))
    b, weights = target(rng, a), pick(rng, None, None, rng.integers(0, 4, len(a)) * 0.3)
    weighted = a if weights is None else a * np.sqrt(weights)[:, None]
    if not is_clear(weighted):
        return
    exact, lengths = exact_lstsq(a, b, weights=weights), norm(weighted, axis=0)
    size, residual = norm(lengths * exact.x), float(exact.rss) ** 0.5
    for refine in (False, True):
        found = of.solve(a, b, weights=weights, refine=refine)
        assert found.rank == exact.rank
        assert found.error >= exact.error_of(found.x, lengths), f"the bound, with refine={refine}"
        assert abs(found.rss**0.5 - residual) < 100 * EPS * (norm(b) + size)
    if residual < 100 * norm(weighted @ exact.x):
        assert exact.error_of(found.x, lengths) < 1e-13
    if weights is None:
        x, _, rank, values = of.lstsq(a, b)
        expected = np.linalg.svd(a, compute_uv=False)
        assert_allclose(values, expected, rtol=1e-8, atol=2000 * EPS * expected[0])
        if expected[exact.rank - 1] > 1e-9 * expected[0] and residual < 100 * norm(a @ exact.x):
            assert rank == exact.rank and exact.error_of(x, lengths) < 1e-13


@check
def tall_models_are_exact(rng):
    x = table(rng, 9001, 4)
    a, y = one(x), target(rng, x)
    if not is_clear(a):
        return
    exact, lengths = exact_lstsq(a, y), norm(a, axis=0)
    if float(exact.rss) ** 0.5 < 100 * norm(a @ exact.x):
        linear = estimators.LinearRegression().fit(x, y)
        for coef in (of.fit(x, y).coef, np.append(linear.intercept_, linear.coef_)):
            # An exact fit moves within the rounding of the target, to make a coefficient zero.
            is_rounded = not coef.all() and norm(a @ (coef - exact.x)) < 8 * EPS * norm(
                lengths * coef
            )
            assert is_rounded or exact.error_of(coef, lengths) < 1e-13
    stream = of.Accumulator().add(x, y).fit()
    assert norm(a @ (stream.coef - exact.x)) < 1e-9 * norm(y)


@check
def many_targets_are_solved_as_one_is(rng):
    a = one(table(rng, pick(rng, 9, 120, 300), 3))
    b = rng.normal(size=(len(a), 2100)) + a @ rng.normal(size=(4, 2100))
    b = pick(rng, b, b * 1j + b[::-1])
    b[:, 1], b[:, 2], b[3, 3] = 0, b[:, 2] * pick(rng, 1, 1e200, 1e-200), np.nan
    if not is_clear(a) or np.linalg.cond(a) > 1e10:
        return
    x, rss, _, _ = of.lstsq(a, pick(rng, b, np.asfortranarray(b)))
    assert not x[:, 1].any() and np.isnan(x[:, 3]).all() and np.isfinite(x[:, 4:]).all()
    for j in (0, 2, 191, 192, 2099):
        unit = np.abs(b[:, j]).max()
        exact = exact_lstsq(a, b[:, j] / unit)
        limit = THRESHOLD * len(a) * EPS * (norm(b[:, j] / unit) + norm(abs(a) @ abs(exact.x)))
        assert norm(a @ (x[:, j] / unit - exact.x)) < limit * np.linalg.cond(a / norm(a, axis=0))
        assert j == 2 or abs(rss[j] ** 0.5 / unit - float(exact.rss) ** 0.5) < limit


@check
def a_falling_spectrum_is_cut_where_the_svd_cuts_it(rng):
    shape = pick(rng, (150, 150), (400, 130), (130, 200))
    s, t = (np.sort(rng.random(length)) for length in shape)
    blur = np.exp(-(np.subtract.outer(s, t) ** 2) / pick(rng, 0.005, 0.05))
    falling = np.geomspace(1, pick(rng, 1e-18, 1e-60), min(shape))
    a = pick(rng, blur, with_spectrum(rng, shape, falling, pick(rng, "float64", "complex128")))
    a[rng.integers(len(a))] *= pick(rng, 1, 1, 30)
    b, rcond = a @ rng.normal(size=shape[1]), pick(rng, None, 1e-10, 1e-5)
    x, _, rank, values = of.lstsq(a, b, rcond)
    expected, _, their_rank, their_values = np.linalg.lstsq(a, b, rcond)
    assert_allclose(values, their_values, rtol=0, atol=64 * EPS * values[0])
    assert abs(rank - their_rank) <= (rcond is None)
    assert norm(a @ (x - expected)) < THRESHOLD * max(shape) * EPS * values[0] * norm(x)
    assert norm(x - expected) < 1000 * EPS / (rcond or 1e-13) * norm(x)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(451, 451), (520, 464), (470, 467)])
@pytest.mark.parametrize("kind", ["plain", "huge row", "nearly repeated", "repeated"])
def test_a_square_of_integers_gives_its_planted_solution(kind, shape, dtype):
    rng = seeded(kind, shape)
    a, x = rng.integers(-9, 10, shape).astype(dtype), rng.integers(-9, 10, shape[1]).astype(dtype)
    if dtype == "complex128":
        a += 1j * rng.integers(-9, 10, shape)
    a[200] *= 2**14 if kind == "huge row" else 1
    if "repeated" in kind:
        a[:, -1], x[-1] = a[:, -2] + (kind != "repeated") * a[:, -1] / 2**16, x[-2]
    found, _, rank, values = of.lstsq(a, a @ x)
    assert rank == shape[1] - (kind == "repeated")
    assert norm(found - x) < (1e-11 if kind == "repeated" else 1e-13) * norm(x)
    assert_allclose(values, np.linalg.svd(a, compute_uv=False), atol=200 * EPS * values[0])
    assert kind != "plain" or "Square" in _orthofit.trace(lambda: of.lstsq(a, a @ x))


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
    for alpha, coef, own, fitted in solutions:
        own = own * np.ones(rows)
        slopes = centred.T @ (own * (y - fitted)) / own.sum()
        slack = 1e-12 * norm(centred, axis=0) * (norm(y) + norm(abs(x) @ abs(coef))) / rows
        assert (abs(slopes) <= alpha * (1 + 1e-9) + slack).all()
        assert (abs(slopes - alpha * np.sign(coef)) <= 1e-9 * alpha + slack)[coef != 0].all()


@pytest.mark.parametrize("function", CHECKS, ids=lambda function: function.__name__)
@pytest.mark.rounds
def test_misleading_rounds(function):
    run_rounds(function, 25)


@pytest.mark.parametrize("place", [0, 4])
@pytest.mark.parametrize("function", [of.lstsq, of.solve])
def test_offsets_units_and_a_zero_column_cost_no_second_pass(function, place):
    rng = seeded("offsets")
    x = (rng.normal(size=(50_000, 5)) + np.array([2, 10, 30, 0, 5])) * [1, 1e-2, 100, 0, 7]
    a = np.insert(x, place, 1, axis=1)
    b = a @ rng.normal(size=6) + rng.normal(size=len(a))
    routes = _orthofit.trace(lambda: function(a, b))
    assert "Gram" in routes and "Refinement" not in routes
    assert exact_lstsq(a, b).error_of(function(a, b)[0], norm(a, axis=0)) < 1e-13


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


def test_a_column_far_from_zero_keeps_its_digits_under_a_ridge_and_a_merge():
    rng = seeded("far")
    g = rng.normal(size=20_000)
    a, b = np.column_stack([np.ones_like(g), 1.7e9 + g]), 3 * g + 5 + rng.normal(size=len(g))
    found = of.solve(a, b, l2=1e6).x
    assert exact_lstsq(a, b, l2=1e6).error_of(found, norm(a, axis=0)) < 1e-13
    more = np.column_stack([np.ones_like(g), 1.7e9 * g])
    found = of.Accumulator(intercept=False).add(a, b).add(more, b).fit().coef
    assert_allclose(found, exact_lstsq(np.vstack([a, more]), np.tile(b, 2)).x, rtol=1e-13)


def test_a_column_far_from_zero_keeps_its_digits_below_the_cut_off():
    g = seeded("far").normal(size=20_000)
    a, b = np.column_stack([np.ones_like(g), 1.7e12 + 5 * g]), 3 * g + 5
    found, _, rank, _ = of.lstsq(a, b, rcond=1e-6)
    assert rank == 1
    assert found[1] == pytest.approx(exact_lstsq(a[:, 1:], b).x[0], rel=1e-13, abs=0)
