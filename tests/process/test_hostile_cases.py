"""Small cases, reduced from faults that the seeded hostile run has found."""

import numpy as np
import pytest
from numpy.linalg import norm

import orthofit as of
from support import exact_lstsq, hostile, seeded

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")

SOLVERS = {
    "auto": of.solve,
    "svd": lambda a, b: of.solve(a, b, method="svd"),
    "factor": lambda a, b: of.factor(a).solve(b),
}


def assert_error_is_covered(found, a, b, weights=None):
    exact = exact_lstsq(a, b, weights=weights)
    lengths = np.sqrt((np.ones(len(a)) if weights is None else weights) @ a**2)
    assert found.rank == exact.rank
    assert found.error >= exact.error_of(found.x, lengths)


def test_an_absolute_fit_beside_a_nearly_constant_column_is_as_good_as_the_median():
    x = 1 + 1e-13 * np.array([2.343, -1.887, 3.553, -6.959])
    y = np.array([0.0, 0.0, 0.0, 1.0])
    model = of.fit(x, y, loss="absolute")
    assert np.abs(model.residuals(x, y)).sum() <= 1 + 1e-9


@pytest.mark.parametrize("gap", [1e-9, 1e-12])
def test_an_absolute_fit_with_more_columns_than_rows_interpolates(gap):
    x = np.array([[-2, 1 + 3 * gap, -0.6], [0, 1, -0.7], [0, 1 + 10 * gap, 0]])
    y = np.array([1.0, 2.0, 4.0])
    assert np.abs(of.fit(x, y, loss="absolute").residuals(x, y)).max() < 1e-12


@pytest.mark.parametrize("solver", SOLVERS)
def test_error_covers_a_wide_system_of_nearly_parallel_rows(solver):
    a = np.array([[-2.0, 4, 0, -2, 0], [-524286, 1048574, 2, -524287, 0]])
    b = a @ -a[0]
    assert_error_is_covered(SOLVERS[solver](a, b), a, b)


def test_error_covers_a_weighted_wide_system_with_nearly_equal_columns():
    a = np.array([[2 - 1e-13, 2, 4e-7], [2 + 1e-13, 2, -6e-8]])
    b, weights = np.array([-3.0, 5.0]), np.array([1e10, 1.0])
    assert_error_is_covered(of.solve(a, b, weights=weights), a, b, weights)


def test_error_covers_a_wide_system_with_one_very_light_row():
    a, b = np.array([[2, 4, 4.5, 4, 10], [0, 1, 2, 2, 2]]), np.ones(2)
    weights = np.array([1e-32, 1.0])
    assert_error_is_covered(of.solve(a, b, weights=weights), a, b, weights)


def test_error_covers_a_wide_system_with_one_very_small_row():
    a, b = np.array([[1, 1, 0], [0, 1e-100, 1e-100]]), np.ones(2)
    assert_error_is_covered(of.solve(a, b), a, b)


def test_error_covers_the_svd_of_a_well_conditioned_complex_matrix():
    rng = seeded("planted_solutions_are_found", 2, 279)
    dtype = hostile.pick(rng, "float64", "float64", "complex128")
    a, b, x, _, _ = hostile.planted(rng, hostile.route_shape(rng), dtype)
    found, lengths = of.solve(a * 2.0**-540, b * 2.0**-540, method="svd"), norm(a, axis=0)
    assert found.error >= norm(lengths * (found.x - x)) / norm(lengths * x)


@pytest.mark.parametrize("l2", [0.0, 1.0])
@pytest.mark.parametrize("ignored", [1e170, 1e250])
def test_a_huge_row_of_weight_zero_does_not_change_the_rss(ignored, l2):
    a = np.array([[1e-3, 1e-3], [ignored, -2 * ignored], [1e3, 1001], [2e3, 2e3]])
    b, weights = np.array([4.0, 1.0, 3.0, -2.0]), np.array([2.0, 0.0, 1.0, 3.0])
    exact = exact_lstsq(a, b, weights=weights, l2=l2)
    assert of.solve(a, b, weights=weights, l2=l2).rss == pytest.approx(float(exact.rss))


def test_a_small_column_on_a_light_row_keeps_its_rank():
    a, b = np.diag([1e-200, 1.0]), np.ones(2)
    found = of.solve(a, b, weights=[1e-150, 1e150])
    assert found.rank == 2
    assert found.x == pytest.approx([1e200, 1.0])


def test_error_covers_a_wide_system_with_a_light_row_and_an_ignored_one():
    a, b = np.array([[-3.0, -4, 6, -2], [0, -9, -9, 1], [0, 0, 1, -5]]), np.ones(3)
    weights = np.array([1e-6, 1e144, 0])
    assert_error_is_covered(of.solve(a, b, weights=weights), a, b, weights)


def test_leaving_out_rows_that_an_ill_conditioned_fit_interpolates():
    rng = np.random.default_rng(3)
    x, y = rng.normal(size=(9, 8)), rng.normal(size=9)
    x[:, 7] = x[:, 6] + 3e-11 * (np.arange(9) == 4)
    others = [np.arange(9) != row for row in range(9)]
    misses = [y[~own] - of.fit(x[own], y[own]).predict(x[~own]) for own in others]
    found = of.cross_validate(x, y, l2=[0.0], cv="loo").validation_error
    assert found[0] == pytest.approx(np.mean(np.square(misses)), rel=1e-9)
