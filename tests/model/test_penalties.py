"""Ridge, lasso and elastic-net fits are the minimisers of their objectives."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
from support import exact_lstsq, noise, one, seeded
from support.messy import rational
from support.regression import generalised_inverse

SHAPES = [(200, 12), (25, 25), (15, 60)]


def problem(shape, correlation=1.0):
    rng = seeded(shape)
    x = rng.standard_normal(shape) + correlation * rng.standard_normal((shape[0], 1)) + 2
    return x, x[:, :3] @ [3, -2, 1] + rng.standard_normal(shape[0]), rng.uniform(0.2, 3, shape[0])


def assert_optimal(coef, x, y, weights=1.0, l1=0.0, l2=0.0, intercept=True):
    """The gradient of the smooth part is balanced by the l1 penalty, to rounding."""
    a = one(x) if intercept else x
    l1, l2 = (np.r_[[0] * intercept, np.broadcast_to(each, x.shape[1])] for each in (l1, l2))
    pull = 2 * a.T @ (weights * (y - a @ coef)) - 2 * l2 * coef
    rounding = 1e-13 * np.abs(a.T) @ (weights * (np.abs(y) + np.abs(a) @ np.abs(coef)))
    excess = np.where(coef == 0, np.abs(pull) - l1, np.abs(pull - l1 * np.sign(coef)))
    assert np.all(excess <= rounding)


@pytest.mark.parametrize("shape", [(40, 5), (4, 9)])
@pytest.mark.parametrize("per_coefficient", [False, True])
def test_ridge_is_exact_and_leaves_the_intercept_alone(shape, per_coefficient):
    x, y, w = problem(shape)
    l2 = np.arange(shape[1]) if per_coefficient else np.full(shape[1], 2.5)
    model = of.fit(x, y, weights=w, l2=l2 if per_coefficient else 2.5)
    exact = exact_lstsq(one(x), y, weights=w, l2=np.r_[0, l2])
    assert_allclose([*model.coef, model.rss], [*exact.x, float(exact.rss)], rtol=1e-12)


def test_a_penalty_on_a_polynomial_is_on_its_plain_powers():
    t, y = np.arange(20.0) + 30, noise(20)
    powers = np.column_stack([t, t**2, t**3])
    ridge = of.fit(t, y, basis=of.Polynomial(3), l2=0.5)
    assert_allclose(ridge.coef, exact_lstsq(one(powers), y, l2=[0, 0.5, 0.5, 0.5]).x, rtol=1e-12)
    assert_optimal(of.fit(t, y, basis=of.Polynomial(3), l1=0.5).coef, powers, y, l1=0.5)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")
def test_ridge_on_high_powers_of_years():
    years, y = np.arange(1990, 2021), noise(31)
    model = of.fit(years, y, basis=of.Polynomial(8), l2=1)
    with mpmath.workdps(120):
        a = mpmath.matrix([[year**k for k in range(9)] for year in years.tolist()])
        coef = mpmath.lu_solve(a.T * a + mpmath.diag([0] + [1] * 8), a.T * mpmath.matrix(y))
        expected = [float(value) for value in a * coef]
    assert_allclose(model.predict(years), expected, atol=1e-3)


def test_ridge_autoregression():
    y = noise(30)
    expected = exact_lstsq(one(y[1:-1], y[:-2]), y[2:], l2=[0, 9, 9]).x
    assert_allclose(of.autoregress(y, 2, l2=9).coef, expected, rtol=1e-13)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("correlation", [0, 100])
@pytest.mark.parametrize("l2", [0, 0.3])
@pytest.mark.parametrize("intercept", [True, False])
def test_the_optimality_conditions_hold_along_a_path(shape, correlation, l2, intercept):
    x, y, w = problem(shape, correlation)
    for l1 in (1e-6, 0.1, 10, 1e3):
        model = of.fit(x, y, weights=w, l1=l1, l2=l2, intercept=intercept)
        assert_optimal(model.coef, x, y, w, l1, l2, intercept)
        assert_allclose(model.rss, w @ model.residuals(x, y) ** 2, rtol=1e-8, atol=1e-15)


@pytest.mark.parametrize("shape", SHAPES)
def test_each_coefficient_and_target_is_treated_on_its_own(shape):
    x, y, _ = problem(shape)
    l1, l2 = np.arange(shape[1]) * 2.0, np.arange(shape[1]) % 2
    targets = np.column_stack([y, np.where(np.arange(len(y)) == 3, np.nan, -y)])
    model = of.fit(x, targets, l1=l1, l2=l2, missing="drop")
    for coef, target in zip(model.coef.T, targets.T, strict=True):
        rows = np.isfinite(target)
        assert_optimal(coef, x[rows], target[rows], l1=l1, l2=l2)


def test_orthogonal_columns_are_soft_thresholded_to_exact_zeros():
    model = of.fit(np.eye(4), [3, -2, 0.5, -0.25], intercept=False, l1=2)
    assert_allclose(model.coef, [2, -1, 0, 0], rtol=1e-15)


def test_a_large_penalty_leaves_the_mean():
    x, y, w = problem((50, 4))
    assert_allclose(of.fit(x, y, weights=w, l1=1e300).coef, [w @ y / w.sum(), 0, 0, 0, 0], 1e-14)


@pytest.mark.parametrize("shape", SHAPES)
def test_column_order_does_not_matter(shape):
    x, y, _ = problem(shape, 10)
    forward, backward = of.fit(x, y, l1=5).coef[1:], of.fit(x[:, ::-1], y, l1=5).coef[:0:-1]
    assert 0 < np.count_nonzero(forward) < shape[1]
    assert_array_equal(forward == 0, backward == 0)
    assert_allclose(forward, backward, rtol=1e-9)


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_the_right_one_of_two_near_equal_columns_is_chosen(order):
    x = np.column_stack([noise(12, 2), noise(12, 2) + noise(12, 5) / 256])
    model = of.fit(x[:, order], 3 * x[:, 1], intercept=False, l1=2 * 12 * 2.0**-10)
    assert_allclose(model.coef[order], [0, 2.9999347], rtol=2e-8)


def test_repeated_constant_and_zero_columns():
    x, y, _ = problem((30, 3))
    x = np.column_stack([x, x, -x[:, 0], np.ones(30), np.zeros(30)])
    model = of.fit(x, y, l1=1)
    assert_optimal(model.coef, x, y, l1=1)
    assert not model.coef[-2:].any()


@pytest.mark.parametrize(("of_x", "of_y"), [(450, 450), (-450, -450), (450, -450), (0, 900)])
def test_penalised_fits_scale_with_the_data(of_x, of_y):
    x, y, _ = problem((30, 6))
    factors = 2.0 ** np.array([of_y] + [of_y - of_x] * 6)
    for l1, l2 in ((20, 0), (0, 3), (20, 3)):
        penalties = {"l1": l1 * 2.0 ** (of_x + of_y), "l2": l2 * 4.0**of_x}
        model = of.fit(x * 2.0**of_x, y * 2.0**of_y, **penalties)
        assert_optimal(model.coef / factors, x, y, l1=l1, l2=l2)


@pytest.mark.parametrize("sizes", [[5e3], [1e12, 1e6, 1e3], np.geomspace(1, 1e6, 150)], ids=len)
@pytest.mark.parametrize("free", [[], [3, 90]], ids=str)
def test_wide_ridge_with_columns_of_any_size(sizes, free):
    rng = np.random.default_rng(0)
    x, y, l2 = rng.integers(2, size=(8, 150)).astype(float), rng.normal(size=8), np.ones(150)
    x[:, -len(sizes) :] = np.round(rng.normal(size=(8, len(sizes))) * sizes)
    l2[free] = 0
    for model in (of.fit(x, y, l2=l2), of.Accumulator().add(x, y).fit(l2=l2)):
        # The optimality conditions, as a small system in the residuals and the free coefficients.
        held, loose = rational(x[:, l2 > 0]), rational(one(x[:, l2 == 0]))
        system = np.block(
            [[held @ held.T + np.eye(8, dtype=int), loose], [loose.T, 0 * loose.T @ loose]]
        )
        residuals = generalised_inverse(system)[0][:8, :8] @ rational(y)
        scales = np.abs(x).max(axis=0)[l2 > 0]
        expected = (residuals @ held).astype(float)
        assert_allclose(model.coef[1:][l2 > 0] * scales, expected * scales, atol=1e-11)
