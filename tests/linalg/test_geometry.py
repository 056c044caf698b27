"""The identities of projections, bases and pseudo-inverses, for every kind of matrix."""

from functools import cache

import numpy as np
import pytest
from numpy.linalg import norm

import orthofit as of
from support import DTYPES, THRESHOLD, Reference, gaussian, seeded, with_spectrum

# Rows, columns and rank. The last is large enough to be reduced through its Gram matrix.
FORMS = [(1, 1, 1), (40, 6, 6), (9, 9, 9), (6, 40, 6), (40, 9, 4), (9, 9, 5), (9, 40, 4)]
FORMS += [(70, 50, 33), (420, 40, 40)]
CASES = [
    (form, dtype, condition, 1.0)
    for form in FORMS
    for dtype in DTYPES
    for condition in ([3, 25, 1e6, 1e12] if dtype in ("float64", "complex128") else [1e3])
]
CASES += [
    (form, dtype, 1e4, size)
    for form in [(40, 6, 6), (6, 40, 6), (40, 9, 4), (9, 40, 4)]
    for dtype in ("float64", "complex128")
    for size in (1e-300, 1e300)
]


def adjoint(matrix):
    return matrix.conj().T


class Case:
    """`given` is what orthofit sees; `a` is the same in double precision and of norm 1."""

    def __init__(self, form, dtype, condition, size):
        rng = seeded("geometry", form, dtype, condition)
        self.m, self.n, self.rank = form
        spectrum = np.geomspace(1, 1 / condition, self.rank)
        self.a = with_spectrum(rng, form[:2], spectrum, dtype)
        self.given, self.size = self.a * size, size
        self.a = self.a.astype(np.result_type(dtype, float))
        self.y = gaussian(rng, (self.m, 3), dtype)
        self.condition = 1 / spectrum[-1]
        # Rounding level does not grow with the size here, which is stricter than LAPACK's test.
        self.rounding = 2 * THRESHOLD * np.finfo(dtype).eps
        self.f = of.factor(self.given)

    def assert_small(self, difference, scale=1.0):
        assert np.abs(difference).max(initial=0) <= self.rounding * scale

    def assert_orthonormal(self, basis, shape):
        assert (basis.shape, basis.dtype) == (shape, self.given.dtype)
        self.assert_small(adjoint(basis) @ basis - np.eye(shape[1]))


build = cache(Case)


@pytest.fixture(params=CASES, ids=lambda case: "-".join(map(str, case)).replace(" ", ""))
def case(request):
    return build(*request.param)


def test_rank_and_singular_values(case):
    assert case.f.rank == of.matrix_rank(case.given) == case.rank
    assert case.f.singular_values.dtype == case.given.real.dtype
    case.assert_small(case.f.singular_values / case.size - np.linalg.svd(case.a, compute_uv=False))


def test_the_projection_matrix_and_its_diagonal(case):
    p, leverage = case.f.projection_matrix(), case.f.leverage()
    assert (p.dtype, leverage.dtype) == (case.given.dtype, case.given.real.dtype)
    case.assert_small(p @ p - p)
    case.assert_small(p - adjoint(p))
    case.assert_small(p @ case.a - case.a)
    case.assert_small(leverage - np.diag(p))
    case.assert_small(leverage.sum() - case.rank, case.rank)
    assert 0 <= leverage.min() <= leverage.max() <= 1


def test_projection_and_residual_split_a_vector(case):
    fit, residual, length = case.f.project(case.y), case.f.residual(case.y), norm(case.y, 2)
    case.assert_small(fit + residual - case.y, length)
    case.assert_small(fit - case.f.projection_matrix() @ case.y, length)
    case.assert_small(adjoint(case.a) @ residual, length)
    case.assert_small(case.f.project(residual), length)


def test_the_one_off_projection(case):
    fit, length = of.project(case.given, case.y), norm(case.y, 2)
    assert (fit.shape, fit.dtype) == (case.y.shape, case.y.dtype)
    case.assert_small(adjoint(case.a) @ (case.y - fit), length)
    case.assert_small(adjoint(fit) @ (case.y - fit), length**2)
    case.assert_small(fit - case.f.project(case.y), length * case.condition)


def test_range_bases(case):
    for basis in (case.f.range_basis(), of.orth(case.given)):
        case.assert_orthonormal(basis, (case.m, case.rank))
        case.assert_small(basis @ (adjoint(basis) @ case.a) - case.a)


def test_null_bases(case):
    x = case.f.solve(case.y * case.size).x
    for basis in (case.f.null_space(), of.null_space(case.given)):
        case.assert_orthonormal(basis, (case.n, case.n - case.rank))
        case.assert_small(case.a @ basis)
        case.assert_small(adjoint(basis) @ x / norm(x, axis=0))
        moved = x[:, 0] + norm(x[:, 0]) * basis.sum(axis=1) / np.sqrt(case.n)
        case.assert_small(case.a @ moved - case.a @ x[:, 0], norm(x[:, 0]))


def test_solve(case):
    found = case.f.solve(case.y * case.size)
    assert (found.rank, found.x.dtype) == (case.rank, case.given.dtype)
    rss = found.rss if case.size == 1 else None
    Reference(case.a.astype(case.given.dtype), case.y, case.rank).check(found.x, rss=rss)


def test_penrose_conditions(case):
    a, condition = case.a, case.condition
    for inverse in (case.f.pinv(), of.pinv(case.given)):
        assert (inverse.shape, inverse.dtype) == ((case.n, case.m), case.given.dtype)
        x = inverse * case.size
        case.assert_small(a @ x @ a - a, condition)
        case.assert_small(x @ a @ x - x, condition**2)
        case.assert_small(a @ x - adjoint(a @ x), condition)
        case.assert_small(x @ a - adjoint(x @ a), condition)
