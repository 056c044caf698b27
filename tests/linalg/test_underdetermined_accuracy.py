"""`x`, `rss` and `error` where the data alone do not fix the solution."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.linalg import norm

import orthofit as of
from support import exact_lstsq, gaussian, seeded

rational = np.vectorize(Fraction, otypes=[object])


def exact_wide_ridge(a, b, l2):
    """Aᵀ (A Aᵀ + l2 I)⁻¹ b in rational arithmetic, correctly rounded."""
    a = rational(a)
    rows = np.column_stack([a @ a.T + np.diag([Fraction(l2)] * len(a)), rational(b)])
    for i in range(len(rows)):
        pivot = rows[i] / rows[i, i]
        rows -= np.outer(rows[:, i], pivot)
        rows[i] = pivot
    return (a.T @ rows[:, -1]).astype(float)


def ridge_error(x, a, b, l2):
    scales, exact = np.sqrt((a * a).sum(axis=0) + l2), exact_wide_ridge(a, b, l2)
    return norm(scales * (x - exact)) / norm(scales * exact)


# From 128 columns, a wide ridge problem is solved in the space of its rows.
@pytest.mark.parametrize("columns", [127, 128])
class TestWideRidge:
    @pytest.fixture
    def problem(self, columns):
        return seeded("wide ridge").integers(-9, 10, (5, columns)).astype(float), np.arange(1.0, 6)

    @pytest.mark.parametrize("size", [1, 1e3, 1e6])
    def test_a_repeated_row(self, problem, size):
        a, b = problem
        a[-1] = a[0]
        found = of.solve(size * a, b, l2=1.0)
        error = ridge_error(found.x, size * a, b, 1.0)
        assert error <= found.error
        assert error < 1e-13

    @pytest.mark.parametrize("refine", [True, False])
    @pytest.mark.parametrize("size", [1e6, 1.7e12])
    def test_two_large_columns(self, problem, size, refine):
        a, b = problem
        a[:, 7:9] *= size
        found = of.solve(a, b, l2=1.0, refine=refine)
        error = ridge_error(found.x, a, b, 1.0)
        assert error <= found.error
        assert not refine or error < 1e-13


@pytest.mark.parametrize("method", ["auto", "svd"])
@pytest.mark.parametrize("weight", [1e4, 1e8, 1e12])
def test_error_covers_a_wide_problem_with_unequal_weights(weight, method):
    a, b, weights = np.array([[0.0, 1, -1], [1, -2, 0]]), np.array([6.0, 6]), np.array([1, weight])
    found = of.solve(a, b, weights=weights, method=method)
    assert exact_lstsq(a, b).error_of(found.x, np.sqrt(weights @ a**2)) <= found.error


@pytest.mark.parametrize("shape", [(9, 5), (5, 9)], ids=str)
def test_rss_is_that_of_the_returned_x_under_an_explicit_cut_off(shape):
    rng = seeded("truncated rss", shape)
    a, b = gaussian(rng, shape) * 10.0 ** np.arange(shape[1]), gaussian(rng, shape[0])
    found = of.solve(a, b, rcond=0.6)
    assert found.rank < min(shape)
    assert found.rss == pytest.approx(norm(a @ found.x - b) ** 2, rel=1e-10)


@pytest.mark.parametrize("spread", [4, 30, 60])
@pytest.mark.parametrize("seed", range(25))
def test_interlocking_dependencies_among_unequal_columns(seed, spread):
    rng = seeded("interlocking", seed, spread)
    basis = rng.integers(-4, 5, (rng.integers(3, 9), 3))
    a = np.hstack([basis, basis @ rng.integers(-1, 2, (3, 3))]) * 2.0 ** rng.integers(0, spread, 6)
    b = gaussian(rng, len(a))
    found, exact = of.solve(a, b), exact_lstsq(a, b)
    assert found.rank == exact.rank
    assert exact.error_of(found.x) < 1e-10
    assert exact.error_of(found.x, norm(a, axis=0)) <= found.error
    assert found.rss == pytest.approx(float(exact.rss), rel=1e-11, abs=1e-20)


SOLVERS = {
    "lstsq": lambda a, b: of.lstsq(a, b)[0],
    "solve": lambda a, b: of.solve(a, b).x,
    "factor": lambda a, b: of.factor(a).solve(b).x,
}


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("size", [1e6, 1e9, 1e11, 1e14, 1e18])
def test_a_wide_system_with_one_large_column_is_solved(solver, size):
    a, b = np.array([[4, 4, 5 * size], [3, 5, 3 * size]]), np.array([1.0, 2])
    x, exact = SOLVERS[solver](a, b), exact_lstsq(a, b)
    assert norm(a @ x - b) < 1e-12
    assert exact.error_of(x) < 1e-12
