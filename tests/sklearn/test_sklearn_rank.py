"""Columns in awkward units, dependent columns, and columns of rounding noise."""

import numpy as np
import pandas as pd
import pytest
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose
from scipy import sparse

from orthofit.sklearn import Lasso, LinearRegression
from support import correct_digits, exact_lstsq, nist, noise, one

pytestmark = pytest.mark.filterwarnings("error")


def test_a_large_column():
    t = np.arange(10)
    model = LinearRegression().fit((1.7e12 + 86_400_000 * t)[:, None], 10 + 2 * t)
    assert_allclose([model.intercept_, *model.coef_], [-39341.85185185185, 2 / 86_400_000], 1e-14)


def test_mixed_units():
    x = np.array([[3, 9, 4, 7, 1, 8, 2, 6], [2, 1, 7, 5, 3, 8, 6, 4]]).T * [1e6, 1 / 64]
    model = LinearRegression().fit(x, 5 + x @ [2**-20, 640])
    assert_allclose([model.intercept_, *model.coef_], [5, 2**-20, 640], rtol=1e-13)
    assert model.rank_ == 2


@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-8), ("float32", 1e-7)])
def test_dependence_hidden_by_centring(dtype, rtol):
    age = np.array([1, 2, 4, 7, 8, 11, 13], dtype)
    model = LinearRegression().fit(np.column_stack([age, age + 1990]), 2 * age + noise(7))
    assert_allclose(model.coef_, 1.04284038, rtol=rtol)
    assert model.rank_ == 1


def test_the_dummy_trap():
    g = np.arange(3000) % 3
    model = LinearRegression(fit_intercept=False)
    model.fit(one(g == 0, g == 1, g == 2), 1 + 3 * g + noise(3000))
    assert_allclose(model.coef_, [2.2495, -2.2555, 0.7545, 3.7505], rtol=1e-12)
    assert model.rank_ == 3


def test_a_large_column_twice_beside_dummies():
    t = np.arange(30)
    g, time = t % 3, 1.7e12 + 8.64e7 * t
    x, y = one(g == 0, g == 1, g == 2, time, time), 3 * g + 2 * t
    model = LinearRegression(fit_intercept=False).fit(x, y)
    assert_allclose(model.coef_[-2:], 1.1574074e-8, rtol=1e-7)
    assert model.rank_ == 4


def test_a_large_column_in_wide_data():
    x = [[1, 0, 2, 1.7e18], [0, 1, 1, 1.8e18], [1, 1, 0, 1.9e18]]
    model = LinearRegression(fit_intercept=False).fit(x, [1, 2, 3])
    assert_allclose(model.coef_, [0.12421155, 0.2484231, -0.73750607, 1.3828239e-18], rtol=1e-7)


def test_longley():
    data = nist("Longley")
    model = LinearRegression().fit(data.x, data.y)
    assert correct_digits([model.intercept_, *model.coef_], data.coef) >= 13


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("rows", [48, 1_000_000])
def test_a_column_of_noise_counts_as_zero(rows, container):
    t = np.arange(rows)
    x, y = np.column_stack([t, np.cos(np.pi * t), np.sin(np.pi * t)]), noise(rows)
    with pytest.warns(RankWarning, match="count as zero: 2") as caught:
        model = LinearRegression().fit(container(x), y)
    assert caught[0].filename == __file__
    assert (model.rank_, model.coef_[2]) == (2, 0)
    expected = np.linalg.lstsq(one(t / rows, x[:, 1]), y, rcond=None)[0]
    assert_allclose([model.intercept_, *model.coef_[:2] * [rows, 1]], expected, atol=1e-12)


def test_the_warning_names_the_column():
    frame = pd.DataFrame({"size": noise(9), "dust": 1e-17 * noise(9, 2)})
    with pytest.warns(RankWarning, match="'dust'"):
        LinearRegression().fit(frame, noise(9, 5))


@pytest.mark.parametrize(
    "scales", [(1, 1e-12), (1e12, 1e-8), (1e-30, 1e-30)], ids=["above cut-off", "1e-8", "all tiny"]
)
def test_a_small_column_that_passes_either_test_is_data(scales):
    x, y = np.column_stack([noise(40), np.arange(40) == 3]) * scales, noise(40, 2)
    model = LinearRegression(fit_intercept=False).fit(x, y)
    assert_allclose(model.coef_ * scales, np.linalg.lstsq(x / scales, y, rcond=None)[0], 1e-12)


@pytest.mark.parametrize("intercept", [True, False])
def test_zero_columns_need_no_warning(intercept):
    x, y = np.column_stack([np.zeros(9), noise(9)]), noise(9, 2)
    model = LinearRegression(fit_intercept=intercept).fit(x, y)
    assert (model.rank_, model.coef_[0]) == (1, 0)
    model.fit(0 * x, y)
    assert (model.rank_, *model.coef_) == (0, 0, 0)
    assert model.intercept_ == pytest.approx(y.mean() * intercept)


def test_rows_of_no_weight_do_not_make_noise_data():
    x = np.column_stack([np.arange(8), [0, 1e-17, 0, 0, -1e-17, 1, 2, 3]])
    with pytest.warns(RankWarning):
        model = LinearRegression().fit(x, 2 * x[:, 0] + noise(8), [1] * 5 + [0] * 3)
    assert_allclose([model.intercept_, *model.coef_], [-1.4, 2.2, 0], rtol=1e-14)


def test_later_rows_can_make_noise_data():
    x, y = np.column_stack([noise(20), noise(20, 2)]), noise(20, 5)
    x[:10, 1] = 2.0**-55 * (np.arange(10) % 3 - 1)
    model = LinearRegression()
    with pytest.warns(RankWarning):
        model.partial_fit(x[:5], y[:5])
    model.partial_fit(x[10:], y[10:]).partial_fit(x[5:10], y[5:10])
    assert_allclose([model.intercept_, *model.coef_], exact_lstsq(one(*x.T), y).x, rtol=1e-12)


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_the_lasso_tells_near_equal_columns_apart(order):
    u = noise(12, 2)
    x = np.column_stack([u, u + noise(12, 5) / 256])
    model = Lasso(2**-10, fit_intercept=False).fit(x[:, order], 3 * x[:, 1])
    assert_allclose(model.coef_[order], [0, 2.9999347], rtol=2e-8)
