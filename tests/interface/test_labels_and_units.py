"""A label, a unit or a group that comes with the input is honoured, or refused."""

import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import orthofit as of
from support import seeded

TABLE = pd.DataFrame(seeded("labels").normal(size=(30, 3)), columns=[*"aby"])
TABLE["g"] = np.arange(30) % 3
ROWS = [{"b": 2}, pd.Series({"b": 2, "a": 0}), pd.DataFrame({"b": [2], "a": [0]})]


@pytest.mark.parametrize("row", ROWS, ids=["dict", "Series", "frame"])
def test_rows_are_matched_by_name(row):
    x, model = TABLE[["a", "b"]], of.fit("y ~ a + b", data=TABLE)
    assert of.solve(x, TABLE.y, equals=(row, 1)).x[1] == 0.5
    expected = np.linalg.solve(x.T @ x + np.diag([0, 12]), x.T @ TABLE.y)
    assert_allclose(of.solve(x, TABLE.y, penalty=row, l2=3).x, expected)
    assert model.test(row).statistic == pytest.approx(model.tvalues[2] ** 2)
    with pytest.raises(ValueError, match=r"equals names \[.*'b'\]"):
        of.solve(TABLE[["g", "y"]], TABLE.y, equals=(row, 1))


def test_a_hypothesis_may_spell_a_term_as_the_formula_did():
    model = of.fit("y ~ I(a**2)", data=TABLE)
    assert model.test("I(a**2) = 0").statistic == pytest.approx(model.tvalues[1] ** 2)


def test_a_pair_for_each_of_two_unknowns_is_not_misread():
    with pytest.raises(ValueError, match="a pair for each unknown"):
        of.solve(TABLE[["a", "b"]], TABLE.y, bounds=[(0, 1), (2, 3)])


@pytest.mark.parametrize("function", [of.fit_by, of.rolling])
@pytest.mark.parametrize("term", ["a.diff()", "I(a.shift())", "a.cumsum()"])
def test_a_lag_does_not_cross_groups(function, term):
    with pytest.raises(ValueError, match="other groups"):
        function(f"y ~ {term}", data=TABLE, by="g", missing="drop")


def test_a_lag_may_do_its_own_grouping():
    fits = of.fit_by("y ~ I(a.groupby(g).diff())", data=TABLE, by="g", missing="drop")
    group = TABLE[TABLE.g == 1]
    assert_allclose(fits.coef[1][::-1], np.polyfit(np.diff(group.a), group.y[1:], 1))


def test_sigma_has_the_unit_of_y():
    t, y = [1, 2, 3, 4] * u.s, [1.1, 2, 3.2, 3.9] * u.m
    assert of.fit(t, y, sigma=0.1 * u.m).stderr[1] == pytest.approx(0.1 / 5**0.5)
    with pytest.raises(ValueError, match="sigma holds quantities in cm"):
        of.fit(t, y, sigma=[10] * 4 * u.cm)


@pytest.mark.parametrize(
    "make",
    [
        lambda: of.Fourier(1 * u.day, 1),
        lambda: of.Gaussian([0], 1 * u.m),
        lambda: of.Spline(knots=[1, 2] * u.min),
        lambda: of.Smooth(domain=(0 * u.m, 1 * u.m)),
    ],
)
def test_a_basis_takes_no_quantities(make):
    with pytest.raises(TypeError, match="has a unit"):
        make()


def test_an_expression_is_not_taken_for_a_misspelt_name():
    with pytest.raises(ValueError, match="not a formula"):
        of.fit("y ~ a", data=TABLE, weights="1/b")
