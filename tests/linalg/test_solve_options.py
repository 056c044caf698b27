"""The fields of a solution, and what each option of `solve` means."""

import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
from support import DTYPES, LAYOUTS, gaussian, relative_error, seeded, with_condition

SHAPES = [(12, 4), (6, 6), (4, 12), (5003, 7), (150, 131), (20, 700)]


def problem(shape, dtype="float64", sides=()):
    rng = seeded(shape, dtype)
    return rng, with_condition(rng, shape, 10, dtype), gaussian(rng, (shape[0], *sides), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("sides", [(), (1,), (3,)])
@pytest.mark.parametrize("shape", SHAPES[:3])
def test_every_field_is_present(shape, sides, dtype):
    _, a, b = problem(shape, dtype, sides)
    found = of.solve(a, b)
    assert (found.x.shape, found.x.dtype) == ((shape[1], *sides), dtype)
    assert (found.rss.shape, found.rss.dtype) == (sides, np.finfo(dtype).dtype)
    assert np.shape(found.error) == sides
    assert found.rank == min(shape)
    assert found.cond >= 1
    assert np.all(found.error >= 0)


def test_empty_problems():
    no_rows = of.solve(np.zeros((0, 3)), np.zeros(0))
    assert (no_rows.x.tolist(), no_rows.rss, no_rows.rank) == ([0, 0, 0], 0, 0)
    no_columns = of.solve(np.zeros((2, 0)), [3.0, 4.0])
    assert (no_columns.x.shape, no_columns.rank) == ((0,), 0)
    assert no_columns.rss == pytest.approx(25)
    no_sides = of.solve(np.eye(3), np.zeros((3, 0)))
    assert (no_sides.x.shape, no_sides.rss.shape, no_sides.rank) == ((3, 0), (0,), 3)


def test_zero_matrix():
    found = of.solve(np.zeros((2, 3)), [3.0, 4.0])
    assert (found.x.tolist(), found.rank) == ([0, 0, 0], 0)
    assert found.rss == pytest.approx(25)


@pytest.mark.parametrize("condition", [1, 1e3, 1e10])
@pytest.mark.parametrize("shape", [(40, 6), (5003, 7), (90, 90)])
def test_cond_is_that_of_the_scaled_columns(shape, condition):
    rng = seeded(shape, condition)
    a = with_condition(rng, shape, condition)
    expected = np.linalg.cond(a / norm(a, axis=0))
    found = of.solve(a * 10 ** rng.uniform(-9, 9, shape[1]), np.ones(shape[0]))
    # An estimate in another norm may be off by the number of columns.
    assert expected / shape[1] <= found.cond <= expected * shape[1] * 1.001


@pytest.mark.parametrize("method", ["auto", "qr", "svd"])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("l2", [0.0, 0.05])
@pytest.mark.parametrize("shape", SHAPES)
def test_weights_and_penalty_are_scaled_and_extra_rows(shape, l2, dtype, method):
    rng, a, b = problem(shape, dtype, (2,))
    weights = rng.uniform(0.2, 5, len(a))
    root = np.sqrt(weights)[:, None]
    if shape[0] < shape[1]:
        rows = root * a
        x = rows.conj().T @ np.linalg.solve(rows @ rows.conj().T + l2 * np.eye(len(a)), root * b)
    else:
        rows = np.vstack([root * a, np.sqrt(l2) * np.eye(shape[1])])
        x = np.linalg.lstsq(rows, np.vstack([root * b, np.zeros((shape[1], 2))]))[0]
    found = of.solve(a, b, weights=weights, l2=l2, method=method)
    assert relative_error(found.x, x) < 1e-12
    assert_allclose(found.rss, weights @ np.abs(a @ x - b) ** 2, rtol=1e-10, atol=1e-20)
    assert found.rank == (shape[1] if l2 else min(shape))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["int64", "float32", "float64"])
def test_whole_weights_repeat_rows(dtype, layout):
    rng, a, b = problem((300, 4))
    counts = rng.integers(0, 4, 300)
    x, rss, _, _ = np.linalg.lstsq(np.repeat(a, counts, axis=0), np.repeat(b, counts))
    found = of.solve(a, b, weights=LAYOUTS[layout](counts.astype(dtype)))
    assert relative_error(found.x, x) < 1e-13
    assert found.rss == pytest.approx(rss[0], rel=1e-13)


def test_all_weights_zero_leaves_nothing_to_fit():
    _, a, b = problem((12, 4))
    found = of.solve(a, b, weights=np.zeros(12))
    assert_array_equal(found.x, 0)
    assert (found.rank, found.rss) == (0, 0)


def test_a_penalty_restores_rank_and_condition():
    found = of.solve(np.ones((4, 2)), np.ones(4), l2=1.0, method="qr")
    assert found.rank == 2
    assert_allclose(found.x, [4 / 9, 4 / 9], rtol=1e-14)
    assert found.rss == pytest.approx(4 / 81, rel=1e-12)
    assert 1.5 <= found.cond <= 6  # the penalised matrix has singular values 3 and 1
