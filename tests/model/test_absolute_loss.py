"""The absolute loss reaches the optimum of its linear program."""

import numpy as np
import pytest
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import orthofit as of
from support import noise, one, seeded


def assert_optimal(coef, a, y, weights=1.0, l1=0.0):
    """Compare with the dual program, in which a penalty is one more row."""
    rows, columns = a.shape
    costs = np.r_[np.broadcast_to(weights, rows), np.broadcast_to(l1, columns)]
    a, y = np.vstack([a, np.eye(columns)]), np.r_[y, np.zeros(columns)]
    dual = linprog(-y, A_eq=a.T, b_eq=np.zeros(columns), bounds=np.c_[-costs, costs])
    assert dual.success
    assert_allclose(costs @ np.abs(y - a @ coef), -dual.fun, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("shape", [(9, 2), (300, 8), (6000, 3)])
@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("l1", [0, 3])
def test_tall_problems(shape, ties, weighted, l1):
    rng = seeded(shape, ties)
    x = rng.standard_normal(shape)
    y = x.sum(axis=1) + rng.standard_t(2, shape[0])
    x, y = (x.round(), y.round()) if ties else (x, y)
    weights = np.arange(shape[0]) % 4.0 if weighted else np.ones(shape[0])
    model = of.fit(x, y, weights=weights if weighted else None, l1=l1, loss="absolute")
    assert_optimal(model.coef, one(x), y, weights, [0] + [l1] * shape[1])
    assert_allclose(model.rss, weights @ (y - one(x) @ model.coef) ** 2, rtol=1e-10)


def test_wide_data_with_a_penalty_for_each_coefficient():
    x, l1 = seeded(0).standard_normal((12, 40)), np.arange(40) / 10
    model = of.fit(x, noise(12), l1=l1, loss="absolute", intercept=False)
    assert_optimal(model.coef, x, noise(12), l1=l1)
    assert np.count_nonzero(model.coef) <= 12


def test_a_basis_and_targets_with_gaps():
    t = np.linspace(-1, 2, 50)
    y = np.column_stack([noise(50), np.where(t > 1.5, np.nan, noise(50, 2))])
    model = of.fit(t, y, basis=of.Polynomial(4), loss="absolute", missing="drop")
    for coef, target in zip(model.coef.T, y.T, strict=True):
        rows = np.isfinite(target)
        assert_optimal(coef, np.vander(t[rows], 5, increasing=True), target[rows])


def test_no_inputs_give_the_median():
    assert of.fit(np.empty((5, 0)), [9, 1, 1e9, 4, 2], loss="absolute").coef.tolist() == [4]


@pytest.mark.parametrize("size", [1e3, 1e15, 1e100])
def test_outliers_of_any_size_do_not_move_the_line(size):
    t = np.arange(50.0)
    y = np.where(t % 10 == 3, size, 1 + 2 * t)
    assert_allclose(of.fit(t, y, loss="absolute").coef, [1, 2], rtol=1e-13)


def test_dependent_columns_share_their_coefficient():
    t = np.arange(21.0)
    x, y = np.column_stack([t, 2 * t]), t + noise(21)
    with pytest.warns(RankWarning):
        model = of.fit(x, y, loss="absolute")
    assert_optimal(model.coef, one(x), y)
    assert_allclose(model.coef[2], 2 * model.coef[1], rtol=1e-12)


@pytest.mark.parametrize(("of_x", "of_y"), [(900, 900), (-900, -900), (450, -450), (0, 900)])
def test_the_fit_scales_with_the_data(of_x, of_y):
    x, y = seeded(1).standard_normal((40, 2)), noise(40)
    model = of.fit(x * 2.0**of_x, y * 2.0**of_y, loss="absolute", l1=2.0**of_x)
    factors = 2.0 ** np.array([of_y, of_y - of_x, of_y - of_x])
    assert_optimal(model.coef / factors, one(x), y, l1=[0, 1, 1])


def test_targets_with_the_same_deficiency_give_one_warning():
    x = np.arange(6.0)
    with pytest.warns(np.exceptions.RankWarning) as caught:
        of.fit(np.column_stack([x, x]), np.column_stack([x**2, x**3]), loss="absolute")
    assert len(caught) == 1
