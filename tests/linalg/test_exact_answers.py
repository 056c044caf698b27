"""Small problems against rational arithmetic."""

import numpy as np
import pytest

import orthofit as of
from support import Reference, exact_lstsq, gaussian, low_rank_integers, seeded


def integer_problem(seed, dtype):
    rng = seeded("exact", seed, dtype)
    m, n = rng.integers(1, 10), rng.integers(1, 6)
    a = low_rank_integers(rng, (m, n), rng.integers(1, min(m, n) + 1), dtype)
    return rng, a, np.round(8 * gaussian(rng, m, dtype)) + 0.5


def assert_exact(x, rank, exact):
    assert rank == exact.rank
    assert np.linalg.norm(x - exact.x) <= 1e-12 * max(np.linalg.norm(exact.x), 1)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("seed", range(40))
class TestIntegerProblems:
    def test_lstsq(self, seed, dtype):
        _, a, b = integer_problem(seed, dtype)
        x, _, rank, s = of.lstsq(a, b)
        assert_exact(x, rank, exact_lstsq(a, b))
        Reference(a, b, rank).check(x, s=s)

    @pytest.mark.parametrize("method", ["auto", "svd"])
    def test_solve(self, seed, dtype, method):
        _, a, b = integer_problem(seed, dtype)
        found, exact = of.solve(a, b, method=method), exact_lstsq(a, b)
        assert_exact(found.x, found.rank, exact)
        assert found.rss == pytest.approx(float(exact.rss), rel=1e-12, abs=1e-20)

    def test_weights_some_of_them_zero(self, seed, dtype):
        rng, a, b = integer_problem(seed, dtype)
        weights = rng.integers(0, 5, len(a)) / 3
        found, exact = of.solve(a, b, weights=weights), exact_lstsq(a, b, weights=weights)
        assert_exact(found.x, found.rank, exact)
        assert found.rss == pytest.approx(float(exact.rss), rel=1e-12, abs=1e-20)

    def test_weights_and_a_penalty(self, seed, dtype):
        rng, a, b = integer_problem(seed, dtype)
        options = {"weights": rng.uniform(0.1, 3, len(a)), "l2": rng.uniform(0.5, 20)}
        found, exact = of.solve(a, b, **options), exact_lstsq(a, b, **options)
        assert_exact(found.x, found.rank, exact)
        assert found.rss == pytest.approx(float(exact.rss), rel=1e-10, abs=1e-20)

    def test_a_penalty_on_some_coefficients(self, seed, dtype):
        rng, a, b = integer_problem(seed, dtype)
        l2 = rng.integers(0, 3, a.shape[1]) * 1.5
        found = of.solve(a, b, l2=l2)
        assert_exact(found.x, found.rank, exact_lstsq(a, b, l2=l2))
