"""The fast routes for tall matrices and for many targets are as accurate as the plain ones.

Rows that mislead a route's sample or guard may cost time, but never digits. Each check is a seeded
round; see `support.rounds`.
"""

import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose

import orthofit as of
from orthofit import _orthofit
from orthofit import sklearn as estimators
from support import THRESHOLD, exact_lstsq, one, seeded
from support.hostile import pick
from support.misleading import table, target
from support.rounds import Checks, run_rounds

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")
EPS = np.finfo(float).eps
check = Checks()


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
    if size == 0:
        # A solution of zero has no relative error.
        return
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


@check.each
@pytest.mark.rounds
def test_tall_route_rounds(function):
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
