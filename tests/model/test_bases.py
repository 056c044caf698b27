"""The columns that each basis makes."""

import datetime

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.preprocessing import PolynomialFeatures

import orthofit as of
from support import LAYOUTS, exact_lstsq, noise, one, seeded


@pytest.mark.parametrize(("inputs", "degree"), [(1, 1), (1, 7), (2, 4), (5, 3)])
def test_monomials_and_their_names_are_in_scikit_learns_order(inputs, degree):
    x = seeded(inputs, degree).integers(-9, 9, (700, inputs)).astype(float)
    peer = PolynomialFeatures(degree, include_bias=False).fit(x)
    assert_array_equal(of.Polynomial(degree).matrix(x), peer.transform(x))
    model = of.fit(x, noise(700), basis=of.Polynomial(degree))
    assert model.names == ["intercept", *peer.get_feature_names_out()]


def test_integer_powers_do_not_wrap():
    assert of.Polynomial(4).matrix(np.int64([60_000]))[0, -1] == 1.296e19


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layout_of_the_input_does_not_matter(layout):
    a, b = noise(40, 2), noise(40, 5)
    matrix = of.Polynomial(2).matrix(LAYOUTS[layout](np.float32([a, b]).T))
    assert matrix.dtype == np.float64
    assert_array_equal(matrix, np.column_stack([a, b, a * a, a * b, b * b]))


def test_coefficients_are_those_of_plain_powers():
    x, y = np.arange(20.0) + 50, noise(20)
    model = of.fit(x, y, basis=of.Polynomial(3))
    assert_allclose(model.coef, exact_lstsq(one(x, x**2, x**3), y).x, rtol=1e-13)


@pytest.mark.parametrize("size", [1.0, 1e6, 1e15, 1e200])
def test_waves_are_accurate_however_many_periods_have_passed(size):
    x, period = size * seeded(size).uniform(-1, 1, 30), 0.7
    with mpmath.workdps(260):
        turns = [[2 * k * mpmath.mpf(value) / period for k in (1, 2, 3)] for value in x]
        waves = (mpmath.sinpi, mpmath.cospi)
        expected = np.array([[float(wave(t)) for t in row for wave in waves] for row in turns])
    assert_allclose(of.Fourier(period, 3).matrix(x), expected, rtol=0, atol=5e-16)
    assert_allclose(of.Fourier(period, 3, cos=False).matrix(x), expected[:, ::2], 0, 5e-16)


@pytest.mark.parametrize("period", [datetime.timedelta(1), np.timedelta64(24, "h"), 1])
def test_a_sine_that_vanishes_at_every_hour_is_exactly_zero(period):
    hours = np.datetime64("2024-03-01T00") + np.arange(500)
    matrix = of.Fourier(period, 12).matrix(hours)
    assert not matrix[:, -2].any()
    assert_array_equal(matrix[:, -1], (-1.0) ** np.arange(500))


def test_a_vanishing_sine_is_named_and_gets_no_weight():
    with pytest.warns(np.exceptions.RankWarning, match="'sin 6'"):
        model = of.fit(np.arange(48), noise(48), basis=of.Fourier(12, 6))
    assert (model.rank, model.coef[model.names.index("sin 6")]) == (12, 0)


@pytest.mark.parametrize("inputs", [1, 3])
def test_gaussians_fall_with_the_distance_from_each_centre(inputs):
    x, centres = np.split(seeded(inputs).standard_normal((55, inputs)), [50])
    expected = np.exp(-cdist(x, centres, "sqeuclidean") / (2 * 0.8**2))
    assert_allclose(of.Gaussian(centres.squeeze(), 0.8).matrix(x), expected, rtol=1e-13)


def test_gaussians_take_dates():
    days = pd.date_range("2020-01-01", periods=3)
    matrix = of.Gaussian(days[:1], pd.Timedelta(hours=12)).matrix(days)
    assert_allclose(matrix[:, 0], np.exp([0, -2, -8]), rtol=1e-15)


def test_a_sum_keeps_the_order_of_its_terms():
    x = np.arange(1.0, 5)
    matrix = (np.sqrt + of.Fourier(4, 1) + of.Polynomial(2) + np.log).matrix(x)
    assert_allclose(matrix.T, [x**0.5, [1, 0, -1, 0], [0, -1, 0, 1], x, x * x, np.log(x)], 1e-15)


def test_a_function_sees_blocks_and_never_the_whole():
    heights = []

    def kinked(block):
        heights.append(len(block))
        return np.column_stack([block, np.abs(block)])

    x = np.linspace(-1, 1, 100_001)
    model = of.fit(x, 1 + 2 * x + 3 * np.abs(x), basis=kinked)
    assert_allclose(model.coef, [1, 2, 3], rtol=1e-13)
    assert model.names == ["intercept", "kinked 0", "kinked 1"]
    assert max(heights) < 10_000


def test_a_function_that_writes_to_its_block_leaves_the_data_alone():
    x = np.arange(9.0)
    model = of.fit(x, x * x + x, basis=(lambda b: np.square(b, out=b)) + of.Polynomial(1))
    assert_allclose(model.coef, [0, 1, 1], atol=1e-13)
    assert_array_equal(x, np.arange(9))


def test_a_function_cannot_turn_a_missing_input_into_a_prediction():
    model = of.fit([-2, -1, 1, 2], [0, 0, 5, 5], basis=lambda block: block > 0)
    assert_allclose(model.predict([np.nan, 1]), [np.nan, 5])


def test_an_exception_in_a_function_reaches_the_caller():
    def fragile(block):
        if block.max() > 90_000:
            raise KeyError("too far")
        return block

    with pytest.raises(KeyError, match="too far"):
        of.fit(np.arange(100_000), noise(100_000), basis=fragile)


def test_lag_one_comes_first():
    a, target = of.lag_matrix([1, 2, 3, 4, 5], 2)
    assert (a.tolist(), target.tolist()) == ([[2, 1], [3, 2], [4, 3]], [3, 4, 5])
    a, target = of.lag_matrix([1, 2, 3, 4, 5], [3, 1])
    assert (a.tolist(), target.tolist()) == ([[3, 1], [4, 2]], [4, 5])
