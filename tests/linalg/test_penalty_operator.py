"""`solve` with a penalty operator, whose weight is given or chosen."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import orthofit as of
from support import exact_lstsq, seeded
from support.hostile import pick
from support.rounds import run_rounds


def differences(n, order):
    return np.diff(np.eye(n), order, axis=0)


def blurred(rng, m, n, noise=0.01):
    s, t = np.linspace(0, 1, m)[:, None], np.linspace(0, 1, n)
    kernel = np.exp(-(((s - t) / 0.1) ** 2)) / n
    return kernel, kernel @ np.sin(5 * t) + noise * rng.normal(size=m)


def gcv(a, b, operator, l2, weights=None):
    """The score, and the share of the degrees of freedom that is left."""
    kept = np.ones(len(a)) if weights is None else np.sqrt(weights)
    a, b = (a * kept[:, None])[kept > 0], (b * kept)[kept > 0]
    u, s, _ = np.linalg.svd(np.vstack([a, l2**0.5 * operator]), full_matrices=False)
    top = u[: len(a), s > 1e-13 * s[0]]
    left = len(a) - np.sum(abs(top) ** 2)
    return np.sum(abs(b - top @ (top.conj().T @ b)) ** 2) / left**2, left / len(a)


def a_given_weight_is_exact(rng):
    m, n = pick(rng, 2, 8, 30), pick(rng, 3, 7)
    a, b = rng.integers(-3, 4, (m, n)), rng.normal(size=m) + pick(rng, 0, 0, 1j)
    operator = pick(rng, differences(n, 1), differences(n, 2), rng.integers(-1, 2, (9, n)))
    l2 = pick(rng, 1e-12, 1e-3, 1.0, 1e9, 1e20, rng.integers(0, 3, len(operator)))
    weights, held = rng.integers(1, 4, m), pick(rng, np.asarray, scipy.sparse.csr_array)
    given = pick(rng, np.asarray, scipy.sparse.dia_array)(operator)
    found = of.solve(held(a), b, weights=weights, penalty=given, l2=l2)
    exact = exact_lstsq(
        np.vstack([a, operator]),
        np.r_[b, np.zeros(len(operator))],
        weights=np.r_[weights, np.broadcast_to(l2, len(operator))],
    )
    assert found.rank == exact.rank
    assert_allclose(found.x, exact.x, atol=1e-11 * np.abs(exact.x).max() + 1e-30)
    assert_allclose(found.rss, weights @ abs(a @ exact.x - b) ** 2, rtol=1e-9, atol=1e-20)


def the_chosen_weight_has_the_least_score(rng):
    m, n = pick(rng, (40, 40), (90, 25), (30, 50))
    a, b = blurred(rng, m, n, pick(rng, 1e-4, 1e-2))
    order, weights = rng.integers(3), pick(rng, None, rng.integers(0, 4, m))
    operator, b = differences(n, order), b * pick(rng, 1, 1, 1 + 2j)
    given = {"weights": weights, "penalty": operator if order else None}
    found = of.solve(a, b, l2="gcv", **given)
    others = [*np.geomspace(1e-10, 1e4, 40), found.l2 * 1.01, found.l2 / 1.01]
    scores = [gcv(a, b, operator, l2, weights) for l2 in others]
    least = min(score for score, left in scores if left > 0.26)
    assert gcv(a, b, operator, found.l2, weights)[0] <= least * (1 + 1e-6), found.l2
    assert_allclose(found.x, of.solve(a, b, l2=found.l2, **given).x, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("check", [a_given_weight_is_exact, the_chosen_weight_has_the_least_score])
@pytest.mark.rounds
def test_rounds(check):
    run_rounds(check, 40)


K, Y = blurred(seeded("blur"), 40, 20)
D = differences(20, 2)


def test_each_target_and_each_member_has_its_own_weight():
    ys = np.column_stack([Y, blurred(seeded("louder"), 40, 20, 0.1)[1]])
    alone = [of.solve(K, y, penalty=D, l2="gcv") for y in ys.T]
    together, stacked = (of.solve(a, b, penalty=D, l2="gcv") for a, b in ((K, ys), ([K, K], ys.T)))
    for found, x in ((together, together.x.T), (stacked, stacked.x)):
        assert_allclose(found.l2, [own.l2 for own in alone], rtol=1e-5)
        assert_allclose(x, [own.x for own in alone], atol=1e-6)


def test_the_weight_is_chosen_before_the_bounds_apply():
    free, bounded = (of.solve(K, Y, penalty=D, l2="gcv", bounds=own) for own in (None, (0, None)))
    assert bounded.l2 == free.l2
    assert_allclose(bounded.x, of.solve(K, Y, penalty=D, l2=free.l2, bounds=(0, None)).x)


def test_the_smoothest_directions_of_a_long_signal_can_be_shrunk():
    n, operator = 800, differences(800, 5)
    y = np.sin(np.linspace(0, 5, n)) + 0.3 * seeded("long").normal(size=n)
    _, s, directions = np.linalg.svd(operator, full_matrices=False)

    def score(l2):
        left = 1 - 1 / (1 + l2 * s**2)
        return np.sum((left * (directions @ y)) ** 2) / left.sum() ** 2

    chosen = of.solve(np.eye(n), y, penalty=operator, l2="gcv").l2
    assert score(chosen) <= min(map(score, np.geomspace(1e8, 1e24, 99))) * (1 + 1e-6)


def test_the_weight_follows_the_units():
    plain = of.solve(K, Y, penalty=D, l2="gcv")
    scaled = of.solve(1e30 * K, 1e-50 * Y, penalty=1e-20 * D, l2="gcv")
    assert scaled.l2 == pytest.approx(1e100 * plain.l2, rel=1e-5)


def test_a_solution_unpacks_as_five_and_keeps_its_weight():
    found = pickle.loads(pickle.dumps(of.solve(K, Y, penalty=D, l2=0.5)))
    assert (len(found), found.l2, of.solve(K, Y).l2) == (5, 0.5, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": D}, "needs a weight"),
        ({"penalty": D.T, "l2": 1}, "20 columns"),
        ({"penalty": D[0], "l2": 1}, "use l2"),
        ({"penalty": D * np.nan, "l2": 1}, "NaN"),
        ({"penalty": D * 1j, "l2": 1}, "real matrix"),
        ({"penalty": D, "l2": np.ones(20)}, "18 rows of penalty"),
        ({"penalty": D, "l2": -1}, "not negative"),
        ({"l2": "auto"}, "gcv"),
    ],
)
def test_bad_penalties(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        of.solve(K, Y, **options)
