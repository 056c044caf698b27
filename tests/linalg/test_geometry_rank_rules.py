"""`factor`, `project` and the drop-ins share `lstsq`'s rank, on the inputs that test it hardest."""

import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose

import orthofit as of
from support import exact_lstsq, noise, one, relative_error


def dummies(rows, *more):
    group = np.arange(rows) % 3
    return one(group == 0, group == 1, group == 2, *more)


def assert_rank(a, rank):
    n = a.shape[1]
    assert of.matrix_rank(a) == of.factor(a).rank == rank
    assert (of.orth(a).shape, of.null_space(a).shape) == ((len(a), rank), (n, n - rank))


def assert_null_space(a, vectors):
    expected = np.linalg.qr(np.array(vectors, float).T)[0]
    for basis in (of.null_space(a), of.factor(a).null_space()):
        assert_allclose(basis @ basis.T, expected @ expected.T, rtol=0, atol=1e-10)


DAYS = 1.7e12 + 8.64e7 * np.arange(30)
TREND = 3.0 * (np.arange(30) % 3) + 2 * np.arange(30)
AGE = np.array([1, 2, 4, 7, 8, 11, 13])
PROBLEMS = {
    "large column": (one(DAYS[:10]), 10.0 + 2 * np.arange(10)),
    "mixed units": (
        one(np.array([3, 9, 4, 7, 1, 8, 2, 6]) * 1e6, np.array([2, 1, 7, 5, 3, 8, 6, 4]) / 64),
        noise(8),
    ),
    "dummy trap": (dummies(3000), 1 + 3 * (np.arange(3000) % 3) + noise(3000)),
    "dummy trap and a large column": (dummies(30, DAYS), TREND),
    "two dependencies": (dummies(30, DAYS, DAYS), TREND),
    "wide with a large column": (
        np.array([[1, 0, 2, 1.7e18], [0, 1, 1, 1.8e18], [1, 1, 0, 1.9e18]]),
        np.array([1.0, 2, 3]),
    ),
    "shifted copy": (one(AGE, AGE + 1990), 2 * AGE + noise(7)),
    "proportional columns": (np.outer([1.0, 2, 3, 4], [1, 2]), np.array([1.0, 3, 2, 5])),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_exact_answers(name):
    a, y = PROBLEMS[name]
    exact, f = exact_lstsq(a, y), of.factor(a)
    assert_rank(a, exact.rank)
    for x in (f.solve(y).x, f.pinv() @ y, of.pinv(a) @ y):
        assert_allclose(x, exact.x, rtol=1e-9)
    assert f.solve(y).rss == pytest.approx(float(exact.rss), rel=1e-12, abs=1e-15)
    basis = of.orth(a)
    for fit in (f.project(y), of.project(a, y), y - f.residual(y), basis @ (basis.T @ y)):
        assert relative_error(fit, a @ exact.x) < 1e-11


@pytest.mark.parametrize("rows", [48, 1_000_000])
def test_a_column_of_rounding_noise_is_dropped(rows):
    t = np.arange(rows)
    a, y = one(t, np.cos(np.pi * t), np.sin(np.pi * t)), noise(rows)
    x = np.append(np.linalg.lstsq(a[:, :3], y)[0], 0)
    assert_rank(a, 3)
    assert_allclose(of.factor(a).solve(y).x, x, atol=1e-9)
    assert_allclose(of.pinv(a) @ y, x, atol=1e-9)
    assert_allclose(of.project(a, y), a @ x, atol=1e-9)


@pytest.mark.parametrize("size", [1, 100])
def test_cancellation_is_not_taken_for_rank(size):
    a = size * (np.array([[0.9999, 0.0001], [0.3, 0.7]]).T - np.eye(2))
    assert_rank(a, 1)
    assert_null_space(a, [[3000, 1]])
    assert relative_error(of.pinv(a), a.T / norm(a) ** 2) < 1e-12


def test_a_tiny_column_is_dropped_as_numpy_does():
    a = one(np.arange(1, 11) * 1e-19)
    assert_rank(a, 1)
    assert_allclose(of.project(a, 3 + 2 * np.arange(1, 11)), np.full(10, 14.0))


def test_an_explicit_cut_off_takes_no_second_look():
    a = one(DAYS[:10])
    assert of.matrix_rank(a, rtol=1e-14) == np.linalg.matrix_rank(a, tol=1e-14 * norm(a, 2)) == 1
    assert of.factor(a, rcond=1e-14).rank == of.orth(a, 1e-14).shape[1] == 1
    assert relative_error(of.pinv(a, 1e-14), np.linalg.pinv(a, 1e-14)) < 1e-14


def test_single_precision_rank_does_not_fall_with_the_rows():
    a = np.tile(np.float32([[1, 10], [1, 12]]), (50_000, 1))
    assert_rank(a, 2)
    assert_allclose(of.pinv(a)[:, :2] * 50_000, [[6, -5], [-0.5, 0.5]], rtol=1e-6)
    assert of.matrix_rank(np.broadcast_to(np.float32(1), (2**23, 1))) == 1


def test_the_null_space_of_a_tall_matrix():
    t = np.arange(100_000) % 7
    assert_null_space(one(t, t + 1), [[1, 1, -1]])


@pytest.mark.parametrize("unit", [1e-3, 1, 1e6], ids=["s", "ms", "ns"])
class TestNullSpaceBesideTimestamps:
    def test_the_small_columns_depend(self, unit):
        assert_null_space(dummies(30, unit * DAYS), [[-1, 1, 1, 1, 0]])

    def test_the_large_columns_depend(self, unit):
        assert_null_space(one(noise(30), unit * DAYS, 2 * unit * DAYS), [[0, 0, 2, -1]])

    def test_both_depend(self, unit):
        a = dummies(30, unit * DAYS, unit * DAYS)
        assert_null_space(a, [[-1, 1, 1, 1, 0, 0], [0, 0, 0, 0, 1, -1]])


def test_the_null_space_when_columns_span_the_whole_range():
    a = np.array([[0, -1e300, 1e300, 1e-300], [2e-300, 0, 1e-300, -1]])
    assert_null_space(a, [[1, 0, 0, 0], [0, 1, 1, 0]])
