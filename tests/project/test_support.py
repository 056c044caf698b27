"""The yardsticks themselves: they give known answers, and they reject wrong ones."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support import (
    LAYOUTS,
    THRESHOLD,
    Reference,
    correct_digits,
    exact_lstsq,
    gaussian,
    low_rank_integers,
    nist,
    seeded,
    with_condition,
)


def test_exact_solver_gives_a_known_shortest_solution():
    exact = exact_lstsq([[1, 2], [2, 4], [3, 6], [4, 8]], [1, 3, 2, 5])
    assert exact.parts == [Fraction(11, 50), Fraction(22, 50)]
    assert (exact.rank, exact.rss) == (1, Fraction(27, 10))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("l2", [0.0, 0.3])
def test_exact_solver_agrees_with_numpy_on_the_augmented_problem(dtype, l2):
    rng = seeded(dtype)
    a, b = low_rank_integers(rng, (9, 4), 3, dtype), gaussian(rng, 9, dtype)
    weights = rng.uniform(0.5, 2, 9)
    rows = np.vstack([a * np.sqrt(weights)[:, None], np.sqrt(l2) * np.eye(4)])
    x, _, rank, _ = np.linalg.lstsq(rows, np.append(b * np.sqrt(weights), np.zeros(4)))
    exact = exact_lstsq(a, b, weights=weights, l2=l2)
    assert exact.rank == rank
    assert exact.error_of(x) < 1e-12
    assert exact.error_of(1.001 * x) == pytest.approx(1e-3)
    assert_allclose(float(exact.rss), weights @ np.abs(a @ x - b) ** 2)


@pytest.mark.parametrize(("name", "ceiling"), [("Filip", 7.9), ("Longley", 14.6), ("Wampler5", 15)])
def test_exact_solver_reaches_the_digits_that_rounded_data_allow(name, ceiling):
    data = nist(name)
    digits = correct_digits(exact_lstsq(data.design, data.y).x, data.coef)
    assert digits == pytest.approx(ceiling, abs=0.1)


def test_ratios_reject_the_normal_equations():
    a = with_condition(seeded("normal"), (40, 6), 1e7)
    b = a @ np.ones(6)
    ratios = Reference(a, b, 6).ratios(np.linalg.solve(a.T @ a, a.T @ b))
    assert max(ratios.values()) > THRESHOLD


def test_ratios_reject_a_minimiser_that_is_not_the_shortest():
    ratios = Reference(np.ones((3, 2)), np.ones(3), 1).ratios(np.array([1.0, 0.0]))
    assert ratios["optimality"] < THRESHOLD < ratios["distance from the shortest solution"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_keep_the_values(layout):
    values = gaussian(seeded(layout), (5, 3))
    assert_array_equal(LAYOUTS[layout](values), values)
