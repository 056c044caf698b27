"""Each member of a stack gets the answer that it has on its own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
from support import (
    DTYPES,
    Reference,
    exact_lstsq,
    gaussian,
    low_rank_integers,
    one,
    relative_error,
    seeded,
    with_condition,
)

# Members of up to 12 columns and 2,048 entries, if not wide, are solved eight at a time.
SIDE_BY_SIDE = [(1, 1), (4, 4), (30, 4), (20, 12)]
ONE_BY_ONE = [(20, 13), (600, 4), (3, 7)]
SHAPES = SIDE_BY_SIDE + ONE_BY_ONE
# One full group of eight, and part of another.
COUNT = 11


def mixed_ranks(rng, shape, dtype, count=COUNT):
    """A stack in which every other member has full rank, and the rank of each."""
    full = min(shape)
    ranks = [int(rng.integers(1, full + 1)) if i % 2 else full for i in range(count)]
    return np.array([low_rank_integers(rng, shape, rank, dtype) for rank in ranks]), ranks


def assert_same_bits(first, second):
    for left, right in zip(first, second, strict=True):
        assert left.tobytes() == right.tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
class TestMixedRanks:
    def test_lstsq(self, shape, dtype):
        rng = seeded("stacked lstsq", shape, dtype)
        a, ranks = mixed_ranks(rng, shape, dtype)
        b = gaussian(rng, (COUNT, shape[0], 2), dtype)
        x, residuals, rank, s = of.lstsq(a, b)
        assert rank.tolist() == ranks
        assert (x.dtype, rank.dtype) == (a.dtype, np.int32)
        assert residuals.dtype == s.dtype == a.real.dtype
        for i in range(COUNT):
            Reference(a[i], b[i], ranks[i]).check(x[i], s=s[i], rss=residuals[i], label=i)

    @pytest.mark.parametrize("method", ["auto", "svd"])
    def test_solve(self, shape, dtype, method):
        rng = seeded("stacked solve", shape, dtype)
        a, ranks = mixed_ranks(rng, shape, dtype)
        b = gaussian(rng, (COUNT, shape[0]), dtype)
        found = of.solve(a, b, method=method)
        assert found.rank.tolist() == ranks
        assert found.x.dtype == a.dtype
        assert found.rss.dtype == found.cond.dtype == found.error.dtype == a.real.dtype
        for i in range(COUNT):
            Reference(a[i], b[i], ranks[i]).check(found.x[i], rss=found.rss[i], label=i)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(9, 3), (520, 3), (2, 4)], ids=str)
@pytest.mark.parametrize("penalty", ["none", "all", "some"])
def test_weights_and_penalties_against_exact_answers(shape, dtype, penalty):
    rng = seeded("stacked weights", shape, dtype, penalty)
    a, _ = mixed_ranks(rng, shape, dtype, count=9)
    b, weights = gaussian(rng, (9, shape[0]), dtype), rng.integers(0, 5, (9, shape[0])) / 3
    weights[:, 0] = 1
    l2 = {"none": 0.0, "all": 2.5, "some": np.arange(shape[1]) % 2 * 1.5}[penalty]
    found = of.solve(a, b, weights=weights, l2=l2)
    for i in range(9):
        exact = exact_lstsq(a[i], b[i], weights=weights[i], l2=l2)
        assert found.rank[i] == exact.rank
        assert_allclose(found.x[i], exact.x, rtol=0, atol=1e-12 * max(np.abs(exact.x).max(), 1))
        assert found.rss[i] == pytest.approx(float(exact.rss), rel=1e-10, abs=1e-20)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(12, 3), (520, 3)], ids=str)
@pytest.mark.parametrize("residual", [0, 1, 100])
@pytest.mark.parametrize("weighted", [False, True])
def test_ill_conditioned_members_are_refined_and_bounded(shape, dtype, residual, weighted):
    rng = seeded("stacked refinement", shape, dtype, residual, weighted)
    conditions = [1, 1e8, 1e2, 1e12, 1e4, 1e10, 1e6, 1e11, 1e7]
    a = np.array([with_condition(rng, shape, condition, dtype) for condition in conditions])
    b = a @ gaussian(rng, shape[1], dtype)
    b += residual * np.abs(b).mean() * gaussian(rng, b.shape, dtype) / 2
    weights = rng.uniform(0.5, 2, b.shape) if weighted else np.ones(b.shape)
    options = {"weights": weights} if weighted else {}
    refined, plain = of.solve(a, b, **options), of.solve(a, b, refine=False, **options)
    for i, condition in enumerate(conditions):
        exact = exact_lstsq(a[i], b[i], weights=weights[i])
        scales = np.sqrt(weights[i] @ np.abs(a[i]) ** 2)
        error = exact.error_of(refined.x[i], scales)
        assert error <= refined.error[i]
        assert exact.error_of(plain.x[i], scales) <= plain.error[i]
        assert condition > 1e8 or error < 1e-13
        scaled = np.sqrt(weights[i])[:, None] * a[i] / scales
        assert 0.25 < refined.cond[i] / np.linalg.cond(scaled) < 4


@pytest.mark.parametrize("shape", [(12, 3), (520, 3)], ids=str)
def test_error_covers_the_rounding_to_single_precision(shape):
    rng = seeded("stacked single", shape)
    a = np.array([with_condition(rng, shape, 10**power, "float32") for power in range(6)])
    b = gaussian(rng, (6, shape[0]), "float32")
    found = of.solve(a, b)
    for i in range(6):
        error = exact_lstsq(a[i], b[i]).error_of(found.x[i], np.linalg.norm(a[i], axis=0))
        assert error <= found.error[i] < 2 * np.finfo("float32").eps


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_members_of_very_different_sizes(shape):
    rng = seeded("stacked sizes", shape)
    a, b = with_condition(rng, shape, 10), gaussian(rng, shape[0])
    sizes = np.array([1e-300, 1, 1e300, 1e-160, 1e160, 1e-150, 1e150, 1e-75, 1e75, 1e-100, 1e100])
    stack, sides = sizes[:, None, None] * a, sizes[:, None] * b
    x, _, rank, s = of.lstsq(stack, sides)
    solved, reference = of.solve(stack, sides), Reference(a, b, min(shape))
    assert rank.tolist() == solved.rank.tolist() == [min(shape)] * len(sizes)
    for i, size in enumerate(sizes):
        reference.check(x[i], s=s[i] / size, label=size)
        reference.check(solved.x[i], label=size)


def test_the_rank_rules_apply_to_each_member():
    t = np.arange(10)
    a = np.array([one(t), one(1.7e12 + 86_400_000 * t), one(1e-19 * (t + 1)), np.zeros((10, 2))])
    y = 10.0 + 2 * t
    expected = np.array([[10, 2], [-39341.85185185185, 2 / 86_400_000], [8, 2e19], [0, 0]])
    found = of.solve(a, y)
    assert found.rank.tolist() == [2, 2, 2, 0]
    assert_allclose(found.x, expected, rtol=1e-13)

    with pytest.warns(np.exceptions.RankWarning, match="column 1 of member 2"):
        x, residuals, rank, _ = of.lstsq(a, y)
    assert rank.tolist() == [2, 2, 1, 0]
    assert_allclose(x[:2], expected[:2], rtol=1e-13)
    assert_allclose(x[2:], [[19, 0], [0, 0]], atol=1e-13)
    assert_allclose(residuals[:, 0], [0, 0, 330, y @ y], rtol=1e-13, atol=1e-18)


@pytest.mark.parametrize("shape", [(30, 4), (20, 13), (3, 7)], ids=str)
def test_an_explicit_cut_off_is_numpys(shape):
    rng = seeded("stacked cut-off", shape)
    a = np.array([with_condition(rng, shape, 3.0**power) for power in range(COUNT)])
    b = gaussian(rng, (COUNT, shape[0]))
    x, _, rank, _ = of.lstsq(a, b, rcond=0.01)
    for i in range(COUNT):
        expected, _, expected_rank, _ = np.linalg.lstsq(a[i], b[i], rcond=0.01)
        assert rank[i] == expected_rank
        assert relative_error(x[i], expected) < 1e-12


def hostile_stack(rng, shape, dtype):
    """Members that are easy, refined, deficient, out of range and zero, in turn."""
    kinds = [
        lambda: gaussian(rng, shape, dtype),
        lambda: with_condition(rng, shape, 1e9, dtype),
        lambda: low_rank_integers(rng, shape, 1, dtype),
        lambda: with_condition(rng, shape, 1e4, dtype),
        lambda: 1e200 * gaussian(rng, shape, dtype),
        lambda: np.zeros(shape, dtype),
    ]
    a = np.array([kinds[i % len(kinds)]() for i in range(19)])
    return a, gaussian(rng, (19, shape[0], 2), dtype)


@pytest.mark.parametrize("solver", [of.lstsq, of.solve])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(30, 4), (20, 12), (20, 13), (3, 7)], ids=str)
class TestSameBits:
    def test_whatever_the_neighbours(self, shape, dtype, solver):
        rng = seeded("neighbours", shape, dtype)
        a, b = hostile_stack(rng, shape, dtype)
        whole, order = solver(a, b), rng.permutation(len(a))
        assert_same_bits(solver(a[order], b[order]), [field[order] for field in whole])
        for i in range(len(a)):
            assert_same_bits(solver(a[i, None], b[i, None]), [field[i, None] for field in whole])

    def test_whatever_the_threads(self, shape, dtype, solver):
        a, b = hostile_stack(seeded("stack threads", shape, dtype), shape, dtype)
        a, b = np.tile(a, (40, 1, 1)), np.tile(b, (40, 1, 1))
        before, results = of.get_num_threads(), []
        try:
            for threads in (1, 2, 3):
                of.set_num_threads(threads)
                results.append(solver(a, b))
        finally:
            of.set_num_threads(before)
        for result in results[1:]:
            assert_same_bits(result, results[0])
        assert_array_equal(results[0][0][-19:], results[0][0][:19])
