"""Shapes, broadcasting, layouts and bad members in stacks."""

import numpy as np
import pytest
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
from support import LAYOUTS, gaussian, seeded

# Small tall members are solved eight at a time, and the others one by one.
each_route = pytest.mark.parametrize(("m", "n"), [(6, 3), (16, 13), (3, 6)])
each_solver = pytest.mark.parametrize("solver", [of.lstsq, of.solve])


@each_route
@pytest.mark.parametrize(
    ("of_a", "of_b", "targets"),
    [
        ((5,), (5,), ()),
        ((5,), (), ()),
        ((5,), (1,), ()),
        ((1,), (5,), ()),
        ((2, 5), (), ()),
        ((2, 1), (1, 5), ()),
        ((5,), (5,), (2,)),
        ((), (5,), (2,)),
        ((5,), (4, 1), (1,)),
        ((2, 1, 3), (1, 4, 1), (2,)),
    ],
    ids=str,
)
def test_leading_axes_broadcast(m, n, of_a, of_b, targets):
    rng = seeded("broadcast", m, n, of_a, of_b, targets)
    a, b = gaussian(rng, (*of_a, m, n)), gaussian(rng, (*of_b, m, *targets))
    leading, columns = np.broadcast_shapes(of_a, of_b), b if targets else b[..., None]
    expected = np.linalg.pinv(a) @ columns
    rss = ((columns - a @ expected) ** 2).sum(axis=-2)

    x, residuals, rank, s = of.lstsq(a, b)
    assert_allclose(x, expected.reshape(*leading, n, *targets), atol=1e-11, strict=True)
    assert_allclose(residuals, rss, atol=1e-11, strict=True)
    assert_array_equal(rank, np.full(leading, min(m, n), np.int32), strict=True)
    values = np.broadcast_to(np.linalg.svd(a, compute_uv=False), (*leading, min(m, n)))
    assert_allclose(s, values, atol=1e-13, strict=True)

    found = of.solve(a, b)
    assert_allclose(found.x, expected.reshape(x.shape), atol=1e-11, strict=True)
    assert_allclose(found.rss, rss.reshape(*leading, *targets), atol=1e-11, strict=True)
    assert found.rank.shape == found.cond.shape == leading
    assert found.error.shape == (*leading, *targets)


@each_solver
def test_b_with_one_axis_fewer_is_vectors_even_if_square(solver):
    rng = seeded("ambiguous")
    a, b = gaussian(rng, (4, 4, 2)), gaussian(rng, (4, 4))
    expected = (np.linalg.pinv(a) @ b[..., None])[..., 0]
    assert_allclose(solver(a, b)[0], expected, atol=1e-12, strict=True)


@each_route
@pytest.mark.parametrize("of_weights", [(), (5,), (2, 1), (2, 5)], ids=str)
def test_weights_broadcast(m, n, of_weights):
    rng = seeded("broadcast weights", m, n, of_weights)
    a, b = gaussian(rng, (2, 5, m, n)), gaussian(rng, (2, 5, m, 2))
    weights = rng.integers(1, 9, (*of_weights, m))
    root = np.sqrt(weights)[..., None]
    expected = np.linalg.pinv(root * a) @ (root * b)
    assert_allclose(of.solve(a, b, weights=weights).x, expected, atol=1e-11)


@each_solver
@each_route
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(solver, m, n, layout):
    rng = seeded("stack layout", m, n)
    a, b = gaussian(rng, (3, 4, m, n)), gaussian(rng, (3, 4, m, 2))
    x = solver(LAYOUTS[layout](a), LAYOUTS[layout](b))[0]
    assert_allclose(x, np.linalg.pinv(a) @ b, atol=1e-11)


@each_solver
@each_route
@pytest.mark.parametrize(
    ("of_a", "of_b"),
    [("i2", "f4"), ("f4", "f8"), ("f4", "c8"), ("c8", "f8"), ("f8", "c16"), ("i8", "?")],
)
def test_mixed_types_follow_numpy(solver, m, n, of_a, of_b):
    rng = seeded("stack types", m, n, of_a, of_b)
    a, b = gaussian(rng, (9, m, n), of_a), gaussian(rng, (9, m), of_b)
    expected = np.array([np.linalg.lstsq(*pair)[0] for pair in zip(a, b, strict=True)])
    assert_allclose(solver(a, b)[0], expected, atol=1e4 * np.finfo(expected.dtype).eps, strict=True)


@pytest.mark.parametrize("leading", [(0,), (2, 0), (3,)], ids=str)
@pytest.mark.parametrize(("m", "n", "k"), [(4, 2, 1), (0, 2, 1), (4, 0, 2), (0, 0, 1), (4, 2, 0)])
def test_empty_stacks_and_empty_members(leading, m, n, k):
    a, b = np.broadcast_to(np.eye(m, n), (*leading, m, n)), np.ones((*leading, m, k))
    rank = min(m, n)
    x, rss = np.full((*leading, n, k), float(rank > 0)), np.full((*leading, k), float(m - rank))
    expected = x, rss, np.full(leading, rank, np.int32), np.ones((*leading, rank))
    for field, value in zip(of.lstsq(a, b), expected, strict=True):
        assert_allclose(field, value, strict=True)
    for field, value in zip(of.solve(a, b)[:3], expected[:3], strict=True):
        assert_allclose(field, value, strict=True)


@each_solver
def test_shapes_that_disagree(solver):
    with pytest.raises(LinAlgError, match="Incompatible dimensions"):
        solver(np.ones((5, 6, 3)), np.ones((5, 7)))
    with pytest.raises(ValueError, match="broadcast"):
        solver(np.ones((5, 6, 3)), np.ones((4, 6)))


@each_solver
def test_a_result_too_large_for_memory(solver):
    with pytest.raises(MemoryError):
        solver(np.broadcast_to(1.0, (2**48, 3, 2)), np.ones(3))


@each_route
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
class TestBadMembers:
    @pytest.fixture
    def problem(self, m, n):
        rng = seeded("bad member", m, n)
        return gaussian(rng, (3, 7, m, n)), gaussian(rng, (3, 7, m, 2))

    @each_solver
    def test_in_the_matrix(self, problem, bad, solver):
        a, b = problem
        a[1, 4, 2, 1] = bad
        with pytest.raises(LinAlgError, match=r"member \(1, 4\).*row 2, column 1"):
            solver(a, b)
        with pytest.raises(LinAlgError, match=r"member 4 .*row 2, column 1"):
            solver(a[1], b[1])

    def test_solve_names_a_right_hand_side(self, problem, bad):
        a, b = problem
        b[2, 6, 1, 0] = bad
        with pytest.raises(LinAlgError, match=r"member \(2, 6\).*row 1"):
            of.solve(a, b)

    def test_lstsq_spoils_only_that_right_hand_side(self, problem, bad):
        a, b = problem
        expected = np.linalg.pinv(a) @ b
        b[1, 2, 1, 0], expected[1, 2, :, 0] = bad, np.nan
        x, residuals, _, _ = of.lstsq(a, b)
        assert_allclose(x, expected, atol=1e-11)
        assert np.argwhere(np.isnan(residuals)).tolist() == [[1, 2, 0]]

    def test_in_the_weights(self, problem, bad):
        a, b = problem
        weights = np.ones(a.shape[:-1])
        weights[2, 0, 1] = bad
        with pytest.raises(LinAlgError, match=r"member \(2, 0\).*weights"):
            of.solve(a, b, weights=weights)


@each_route
def test_a_negative_weight_is_named(m, n):
    a, weights = gaussian(seeded("negative", m, n), (12, m, n)), np.ones((12, m))
    weights[9, 1] = -1e-3
    with pytest.raises(ValueError, match=r"member 9 .*negative"):
        of.solve(a, np.ones(m), weights=weights)


@each_route
def test_qr_names_the_deficient_member(m, n):
    a = gaussian(seeded("stacked qr", m, n), (12, m, n))
    a[10] = 1
    with pytest.raises(LinAlgError, match=r"member 10 .*svd"):
        of.solve(a, np.ones(m), method="qr")


@each_solver
def test_the_first_bad_member_is_named_whichever_thread_meets_it(solver):
    a = gaussian(seeded("first bad"), (20_000, 6, 3))
    a[9_999:, 0, 0] = np.nan
    for _ in range(5):
        with pytest.raises(LinAlgError, match="member 9999 "):
            solver(a, np.ones(6))
