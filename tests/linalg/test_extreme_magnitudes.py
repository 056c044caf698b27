"""Entries from 1e-300 to 1e300, and a little beyond, where squares leave the range."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import orthofit as of
from support import exact_lstsq, gaussian, noise, one, relative_error, seeded, with_condition

pytestmark = pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning")

SHAPES = [(9, 3), (4, 4), (3, 9), (5003, 4)]


def problem(shape, dtype="float64"):
    rng = seeded(shape, dtype)
    a = with_condition(rng, shape, 4, dtype)
    return a, a @ gaussian(rng, shape[1], dtype) + gaussian(rng, shape[0], dtype) / shape[0]


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("a_scale", "b_scale"),
    [
        *[(scale, scale) for scale in (1e-300, 1e-170, 1e-155, 1e155, 1e160, 1e300)],
        *[(scale, 1.0) for scale in (1e-300, 1e300)],
        *[(1.0, scale) for scale in (1e-300, 1e300)],
        (1e-150, 1e150),
        (1e150, 1e-150),
    ],
)
def test_scaling_the_problem_scales_the_answer(a_scale, b_scale, shape, dtype):
    a, b = problem(shape, dtype)
    expected, _, _, expected_s = np.linalg.lstsq(a, b)
    x, _, rank, s = of.lstsq(a * a_scale, b * b_scale)
    found = of.solve(a * a_scale, b * b_scale)
    assert rank == found.rank == min(shape)
    assert_allclose(s / a_scale, expected_s, rtol=1e-13)
    assert relative_error(x * (a_scale / b_scale), expected) < 1e-13
    assert relative_error(found.x * (a_scale / b_scale), expected) < 1e-13
    assert found.error < 1e-8


@pytest.mark.parametrize("exponent", [-960, -520, 520, 990])
def test_refinement_works_at_any_scale(exponent):
    rng = seeded("refined")
    a, b = with_condition(rng, (30, 4), 1e7), gaussian(rng, 30)
    found = of.solve(np.ldexp(a, exponent), np.ldexp(b, exponent))
    error = exact_lstsq(a, b).error_of(found.x, np.linalg.norm(a, axis=0))
    assert error < 1e-13
    assert error <= found.error


@pytest.mark.parametrize("shape", [(9, 3), (5003, 3)])
def test_columns_at_opposite_ends_of_the_range(shape):
    a, b = problem(shape)
    units = np.array([1e-300, 1, 1e300])
    found = of.solve(a * units, b)
    assert found.rank == 3
    assert relative_error(found.x * units, np.linalg.lstsq(a, b)[0]) < 1e-13


@pytest.mark.parametrize("shape", [(9, 3), (5003, 4)])
def test_right_hand_sides_do_not_disturb_each_other(shape):
    a, b = problem(shape)
    expected, rss, _, _ = np.linalg.lstsq(a, b)
    units = np.array([1e300, 1, 1e-300])
    found = of.solve(a, np.outer(b, units))
    for x, residuals in [of.lstsq(a, np.outer(b, units))[:2], (found.x, found.rss)]:
        assert relative_error(x / units, np.outer(expected, np.ones(3))) < 1e-13
        assert_allclose(residuals, [np.inf, rss[0], 0], rtol=1e-12)


@pytest.mark.parametrize("start", [0, 30_000, 59_990])
def test_a_few_huge_rows_among_tiny_ones(start):
    rng = seeded("rows")
    a, b = 1e-290 * gaussian(rng, (60_000, 3)), 1e-290 * gaussian(rng, 60_000)
    block, side = problem((10, 3))
    a[start : start + 10], b[start : start + 10] = 1e290 * block, 1e290 * side
    expected = np.linalg.lstsq(block, side)[0]
    assert relative_error(of.lstsq(a, b)[0], expected) < 1e-13
    assert relative_error(of.solve(a, b).x, expected) < 1e-13


@pytest.mark.parametrize(("data", "weight"), [(1e-300, 1e300), (1e300, 1e-300), (1e200, 1e300)])
def test_extreme_weights(data, weight):
    a, b = problem((9, 3))
    found = of.solve(a * data, b * data, weights=np.full(9, weight))
    assert relative_error(found.x, np.linalg.lstsq(a, b)[0]) < 1e-13


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_extreme_penalty(scale):
    a, b = problem((9, 3))
    found = of.solve(a * scale, b * scale, l2=scale**2)
    assert exact_lstsq(a, b, l2=1.0).error_of(found.x) < 1e-13


@pytest.mark.parametrize("unit", [5e-324, 2.0**1020], ids=["subnormal", "norm overflows"])
def test_ends_of_the_floating_point_range(unit):
    a = one(noise(400))
    b = a @ [2.0, 1.0]
    x, _, rank, _ = of.lstsq(a * unit, b * unit)
    found = of.solve(a * unit, b * unit)
    assert rank == found.rank == 2
    assert_allclose(x, [2, 1], rtol=1e-13)
    assert_allclose(found.x, [2, 1], rtol=1e-13)


def test_a_wide_matrix_whose_weighted_transpose_must_be_rescaled():
    a = np.triu(seeded("transpose").normal(size=(4, 5))) * [[1e-46], [1e58], [1e-46], [1e-46]]
    expected = exact_lstsq(a, np.ones(4)).x
    assert np.linalg.norm(of.solve(a, np.ones(4)).x - expected) <= 1e-12 * np.linalg.norm(expected)
