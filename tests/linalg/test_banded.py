"""`solve` on banded problems, against exact arithmetic and against the dense routes."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline
from threadpoolctl import threadpool_limits

import orthofit as of
from orthofit import _orthofit
from support import seeded
from support.exact import exact_lstsq
from support.hostile import pick
from support.rounds import run_rounds


def differences(n, order):
    matrix = sp.eye(n, format="csr")
    for _ in range(order):
        matrix = matrix[1:] - matrix[:-1]
    return sp.csr_array(matrix)


def splines(points, count):
    knots = np.r_[[0] * 3, np.linspace(0, 1, count - 2), [1] * 3]
    return BSpline.design_matrix(points, knots, 3)


def by_band(*arguments, **options):
    found = []
    routes = _orthofit.trace(lambda: found.append(of.solve(*arguments, **options)))
    assert routes == ["Banded"], routes
    return found[0]


def signal(rng, n, noise=0.3):
    return np.sin(np.linspace(0, 9, n)) + noise * rng.normal(size=n)


def is_exact_at_any_weight(rng):
    n = pick(rng, 16, 19)
    a = pick(rng, sp.eye(n, format="csr"), splines(rng.permutation(np.linspace(0, 1, 50)), n))
    m, operator = a.shape[0], differences(n, rng.integers(1, 4))
    b = pick(rng, 0, 0, 1e6) + rng.normal(size=m)
    weights = pick(
        rng, np.ones(m), rng.lognormal(size=m), np.r_[1, 2, 3, rng.integers(0, 3, m - 3)]
    )
    weights = weights.astype(float)
    l2 = pick(rng, 1e-9, 1.0, 1e6, 1e13, 1e17, 1e19, rng.lognormal(size=operator.shape[0]))
    found = by_band(
        a.asformat(pick(rng, "csr", "csc")), b, weights=weights, penalty=operator, l2=l2
    )
    rows = sp.vstack([a, operator]).toarray()
    all_weights = np.r_[weights, np.broadcast_to(l2, operator.shape[0])]
    exact = exact_lstsq(rows, np.r_[b, np.zeros(operator.shape[0])], weights=all_weights)
    error = exact.error_of(found.x, np.sqrt(all_weights @ rows**2))
    assert error <= found.error <= 2e-13, (error, found.error)
    fitted = [
        sum(Fraction(v) * x for v, x in zip(row, exact.parts, strict=True)) for row in rows[:m]
    ]
    rss = sum(
        Fraction(w) * (Fraction(y) - f) ** 2 for w, y, f in zip(weights, b, fitted, strict=True)
    )
    assert found.rank == n
    assert found.rss == pytest.approx(float(rss), rel=1e-6, abs=1e-30)


def chooses_as_the_dense_route_does(rng):
    n = pick(rng, 20, 45, 70)
    points = rng.random(3 * n)
    a, t = pick(rng, (sp.eye(n, format="csr"), np.linspace(0, 1, n)), (splines(points, n), points))
    b = pick(rng, 0, 1e4) + np.sin(7 * t) + pick(rng, 0.05, 0.3) * rng.normal(size=len(t))
    options = {"l2": "gcv", "penalty": differences(n, rng.integers(1, 4))}
    options["weights"] = pick(rng, None, rng.integers(0, 5, len(t)))
    found, dense = by_band(a, b, **options), of.solve(a.toarray(), b, **options)
    assert_allclose(found.x, dense.x, rtol=0, atol=1e-5)
    # Beyond these weights the score is so flat that rounding moves its minimum.
    if 1e-3 < dense.l2 < 1e6:
        assert found.l2 == pytest.approx(dense.l2, rel=1e-4)
    assert_allclose(found.x, by_band(a, b, **options | {"l2": found.l2}).x, rtol=1e-14, atol=1e-14)


@pytest.mark.rounds
@pytest.mark.parametrize("check", [is_exact_at_any_weight, chooses_as_the_dense_route_does])
def test_rounds(check):
    run_rounds(check, 40)


@pytest.mark.parametrize("l2", [2.0**20, 2.0**46, 2.0**60, 2.0**76])
def test_a_long_smoother_returns_the_curve_that_its_data_were_made_from(l2):
    # For whole numbers `x` and a power of two, `y = x + l2 Dᵀ D x` holds exactly in two parts.
    n, operator = 20_000, differences(20_000, 2)
    x = 3.0 * np.arange(n) - 7 + np.maximum(np.arange(n) - 9000, 0)
    kink = operator.T @ (operator @ x)
    doubled = sp.vstack([sp.eye(n), sp.eye(n)], "csr")
    found = by_band(doubled, np.r_[2 * x, l2 * kink], penalty=operator, l2=l2)
    # The large entries of the data are cancelled by the penalty, which the error allows for.
    assert norm(found.x - x) <= max(found.error, 1e-15) * norm(x)
    assert norm(found.x - x) <= 1e-13 * norm(x)


def test_gcv_on_a_long_signal_has_the_least_score():
    # First differences are diagonal in the cosine basis.
    from scipy.fft import dct

    n = 30_000
    y = signal(seeded("long"), n)
    eigenvalues, squares = (
        4 * np.sin(np.pi * np.arange(n) / (2 * n)) ** 2,
        dct(y, norm="ortho") ** 2,
    )

    def score(l2):
        left = l2 * eigenvalues / (1 + l2 * eigenvalues)
        return left**2 @ squares / left.sum() ** 2

    chosen = by_band(sp.eye(n), y, penalty=differences(n, 1), l2="gcv").l2
    assert score(chosen) <= min(
        map(score, [*np.geomspace(1, 1e12, 99), chosen * 1.001, chosen / 1.001])
    )


@pytest.mark.parametrize("order", [2, 3, 4])
def test_what_the_penalty_does_not_see_does_not_move_the_chosen_weight(order):
    y = np.round(2**16 * signal(seeded("offset"), 3000, 0.1)) / 2**16
    options = {"penalty": differences(3000, order), "l2": "gcv"}
    plain = by_band(sp.eye(3000), y, **options)
    moved = by_band(sp.eye(3000), y + 1e8 + 1e3 * np.arange(3000), **options)
    assert moved.l2 == pytest.approx(plain.l2, rel=1e-3)


@pytest.mark.parametrize("l2", [1e4, "gcv"])
def test_a_long_gap_at_the_end_leaves_the_rest_as_it_is(l2):
    y, is_seen = signal(seeded("end"), 3000), np.arange(3000) < 1000
    whole = by_band(sp.eye(3000), y, weights=is_seen, penalty=differences(3000, 4), l2=l2)
    seen = by_band(sp.eye(1000), y[:1000], penalty=differences(1000, 4), l2=l2)
    assert_allclose(whole.x[:1000], seen.x, rtol=0, atol=1e-5 if l2 == "gcv" else 1e-12)


@pytest.mark.parametrize("l2", [30.0, 1e18, "gcv"])
@pytest.mark.parametrize("count", [3, 4, 19])
def test_each_target_has_the_answer_that_it_has_alone(l2, count):
    rng = seeded("targets")
    b = np.column_stack([10.0**j * signal(rng, 90, 0.05 * (j + 1)) for j in range(count)])
    b[:, 1] = 0
    options = {"penalty": differences(90, 2), "l2": l2, "weights": rng.integers(0, 3, 90)}
    together = by_band(sp.eye(90), b, **options)
    for j in range(count):
        alone = by_band(sp.eye(90), b[:, j], **options)
        assert_allclose(together.x[:, j], alone.x, rtol=0, atol=1e-14 * abs(alone.x).max())
        assert together.rss[j] == pytest.approx(alone.rss, rel=1e-12)
        assert np.broadcast_to(together.l2, count)[j] == alone.l2
    assert not together.x[:, 1].any()


@pytest.mark.parametrize("l2", [1e4, "gcv"])
def test_gaps_are_rows_of_no_weight(l2):
    y, is_seen = signal(seeded("gaps"), 600), np.arange(600) % 200 < 150
    options = {"penalty": differences(600, 2), "l2": l2}
    weighted = by_band(sp.eye(600), np.where(is_seen, y, np.nan), weights=is_seen, **options)
    selected = by_band(sp.eye(600, format="csr")[is_seen], y[is_seen], **options)
    assert_allclose(weighted.x, selected.x, rtol=0, atol=1e-7)
    with pytest.raises(np.linalg.LinAlgError, match="row 150"):
        of.solve(sp.eye(600), np.where(is_seen, y, np.nan), **options)


@pytest.mark.parametrize("l2", [50.0, "gcv"])
def test_a_complex_signal_stays_banded(l2):
    rng = seeded("complex")
    y, operator = signal(rng, 80) + 2j * signal(rng, 80), differences(80, 2)
    dense = of.solve(np.eye(80), y, penalty=operator, l2=l2)
    assert_allclose(by_band(sp.eye(80), y, penalty=operator, l2=l2).x, dense.x, atol=1e-6)


@pytest.mark.parametrize("l2", [None, 0.01, "gcv"])
def test_a_ridge_on_splines(l2):
    points = (rng := seeded("ridge")).random(500)
    a, b = splines(points, 40), np.sin(7 * points) + rng.normal(size=500)
    assert_allclose(by_band(a, b, l2=l2).x, of.solve(a.toarray(), b, l2=l2).x, atol=1e-6)


def test_repeated_and_unsorted_entries_add_up():
    a = splines((rng := seeded("repeated")).random(200), 20)
    halves = (np.tile(a.data.reshape(-1, 4) / 2, 2), np.tile(a.indices.reshape(-1, 4), 2))
    held = sp.csr_array((*(part[:, ::-1].ravel() for part in halves), 2 * a.indptr), a.shape)
    b = rng.normal(size=200)
    assert_allclose(by_band(held, b).x, of.solve(a.toarray(), b).x, rtol=0, atol=1e-13)


def test_splines_with_no_data_get_zero():
    points = np.r_[np.linspace(0, 0.3, 200), np.linspace(0.7, 1, 200)]
    a, b = splines(points, 33), np.sin(7 * points)
    found, dense = by_band(a, b), of.solve(a.toarray(), b)
    assert found.rank == dense.rank < 33
    assert_allclose(a @ found.x, a @ dense.x, rtol=0, atol=1e-13)
    assert not found.x[a.sum(axis=0) == 0].any()


@pytest.mark.parametrize("l2", [1.0, 1e12, "gcv"])
def test_a_smoother_with_one_observation_has_the_shortest_answer(l2):
    options = {"penalty": differences(40, 2), "l2": l2, "weights": np.arange(40) == 7}
    found = of.solve(sp.eye(40), np.ones(40), **options)
    lines = np.column_stack([np.ones(40), np.arange(40)])
    projector = lines @ np.linalg.pinv(lines)
    assert_allclose(found.x, projector[7] / projector[7, 7], atol=1e-9)


@pytest.mark.parametrize("l2", [1e30, 1e200])
def test_a_weight_beyond_the_band_gives_the_line(l2):
    y = signal(seeded("line"), 60)
    found = of.solve(sp.eye(60), y, penalty=differences(60, 2), l2=l2)
    assert_allclose(found.x, np.polyval(np.polyfit(range(60), y, 1), range(60)), atol=1e-11)


@pytest.mark.parametrize("y", [np.full(300, 7.0), 2.0 * np.arange(300) - 5])
def test_gcv_leaves_a_line_as_it_is(y):
    assert_allclose(by_band(sp.eye(300), y, penalty=differences(300, 2), l2="gcv").x, y, atol=1e-12)


def test_the_bits_do_not_depend_on_the_threads():
    points = (rng := seeded("threads")).random(40_000)
    a, b = splines(points, 60), np.sin(7 * points)[:, None] + rng.normal(size=(40_000, 9))
    answers = []
    for threads in (1, 3):
        with threadpool_limits(threads):
            answers.append(by_band(a, b, penalty=differences(60, 2), l2="gcv").x)
    assert_array_equal(*answers)
