"""Published problems: NIST's certified regressions and the Harwell-Boeing surveys."""

import numpy as np
import pytest

import orthofit as of
from support import (
    HARWELL_BOEING_SETS,
    NIST_SETS,
    Reference,
    correct_digits,
    exact_lstsq,
    harwell_boeing,
    nist,
)


def required_digits(name):
    # Rounding Filip's powers to float64 leaves 7.9 digits for any solver.
    return 7.5 if name == "Filip" else 13


@pytest.mark.parametrize("name", NIST_SETS)
def test_lstsq_has_the_certified_digits(name):
    data = nist(name)
    x, _, rank, _ = of.lstsq(data.design, data.y)
    assert rank == len(data.coef)
    assert correct_digits(x, data.coef) >= required_digits(name)


@pytest.mark.parametrize("method", ["auto", "qr", "svd"])
@pytest.mark.parametrize("name", NIST_SETS)
def test_solve_has_the_certified_digits(name, method):
    data = nist(name)
    a = data.design
    found = of.solve(a, data.y, method=method)
    assert found.rank == len(data.coef)
    assert correct_digits(found.x, data.coef) >= required_digits(name)
    assert found.error >= exact_lstsq(a, data.y).error_of(found.x, np.linalg.norm(a, axis=0))


@pytest.mark.parametrize("name", ["Filip", "Longley", "Wampler5"])
def test_repeating_the_rows_keeps_the_digits(name):
    data = nist(name)
    found = of.solve(np.tile(data.design, (2000, 1)), np.tile(data.y, 2000))
    assert found.rank == len(data.coef)
    assert correct_digits(found.x, data.coef) >= required_digits(name)


@pytest.mark.parametrize("name", HARWELL_BOEING_SETS)
def test_surveying_problems(name):
    a, b = harwell_boeing(name)
    reference = Reference(a, b, a.shape[1])
    x, residuals, rank, s = of.lstsq(a, b)
    assert rank == a.shape[1]
    reference.check(x, s=s, rss=residuals)
    found = of.solve(a, b)
    assert found.rank == a.shape[1]
    reference.check(found.x, rss=found.rss)


def test_transposed_surveying_problem_gets_the_shortest_solution():
    a = harwell_boeing("illc1033")[0].T
    b = a @ np.ones(a.shape[1])
    reference = Reference(a, b, len(a))
    x, _, rank, s = of.lstsq(a, b)
    assert rank == len(a)
    reference.check(x, s=s)
    reference.check(of.solve(a, b).x)


def test_digit_images_with_blank_pixels():
    images = pytest.importorskip("sklearn.datasets").load_digits()
    reference = Reference(images.data, images.target, 61)
    x, _, rank, s = of.lstsq(images.data, images.target)
    found = of.solve(images.data, images.target)
    assert rank == found.rank == 61
    reference.check(x, s=s)
    reference.check(found.x, rss=found.rss)
