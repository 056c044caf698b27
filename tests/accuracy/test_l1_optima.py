"""Fits with an l1 penalty reach their optimum, on dummies and on raw powers, or are refused."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import orthofit as of
from orthofit.sklearn import QuantileRegressor
from support import noise, one
from support.messy import rational
from support.regression import generalised_inverse

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


class TestAbsoluteLoss:
    def test_three_dummies(self):
        x, y = np.eye(3)[[0, 0, 2, 2, 2, 1]], [5, 21, -19, -3, -20, 6]
        model = of.fit(x, y, loss="absolute", l1=1)
        assert np.abs(model.residuals(x, y)).sum() + np.abs(model.coef[1:]).sum() == pytest.approx(
            58
        )

    def test_many_designs_of_dummies(self, rng):
        for _ in range(500):
            m, n = rng.integers(4, 12), rng.integers(2, 5)
            x, y = np.eye(n)[rng.integers(n, size=m)], rng.integers(-25, 25, m)
            costs = np.concatenate([[0], np.ones(n), [0], np.ones(n + 2 * m)])
            best = linprog(costs, A_eq=np.hstack([one(x), -one(x), np.eye(m), -np.eye(m)]), b_eq=y)
            model = QuantileRegressor(alpha=0.5 / m).fit(x, y)
            cost = np.abs(model.predict(x) - y).sum() + np.abs(model.coef_).sum()
            assert cost == pytest.approx(best.fun, abs=1e-9)


def exact_lasso_cost(x, y, l1, signs):
    """The least cost on the face with these signs, which must then be the optimum."""
    x, y, used = x - x.mean(axis=0), rational(y) - rational(y).mean(), signs != 0
    pull = rational(signs) * Fraction(l1) / 2
    coef = generalised_inverse(x[:, used].T @ x[:, used])[0] @ (x[:, used].T @ y - pull[used])
    residuals = y - x[:, used] @ coef
    assert all(coef * pull[used] > 0) and all(np.abs(x.T @ residuals) <= Fraction(l1) / 2)
    return float(residuals @ residuals + Fraction(l1) * np.abs(coef).sum())


class TestRawPowers:
    years = np.arange(1990, 2022)

    @pytest.mark.parametrize("l1", [1e-3, 10.0])
    @pytest.mark.parametrize("degree", [3, 5, 7, 9])
    def test_the_lasso_reaches_the_optimum(self, degree, l1, rng):
        y, basis = np.sin(self.years / 3) + rng.normal(0, 0.1, 32), of.Polynomial(degree)
        powers = np.column_stack([rational(self.years) ** k for k in range(1, degree + 1)])
        stream = of.Accumulator(basis=basis).add(self.years[:9], y[:9]).add(self.years[9:], y[9:])
        for model in (of.fit(self.years, y, basis=basis, l1=l1), stream.fit(l1=l1)):
            cost = np.sum(model.residuals(self.years, y) ** 2) + l1 * np.abs(model.coef[1:]).sum()
            assert cost == pytest.approx(
                exact_lasso_cost(powers, y, l1, np.sign(model.coef[1:])), 1e-9
            )
            assert model.edf == 1 + np.count_nonzero(model.coef[1:])

    def test_folds_are_scored_at_their_optima(self, rng):
        y, labels = np.sin(self.years / 3) + rng.normal(0, 0.1, 32), np.arange(32) % 4
        options, errors = {"basis": of.Polynomial(7), "l1": 1e-3}, []
        for test in labels == np.arange(4)[:, None]:
            model = of.fit(self.years[~test], y[~test], **options)
            errors.append(model.mean_error(self.years[test], y[test]))
        found = of.cross_validate(self.years, y, cv=labels, **options)
        assert_allclose(found.validation_error, np.mean(errors), rtol=1e-8)

    @pytest.mark.parametrize("options", [{"loss": "absolute"}, {"intercept": False}], ids=str)
    def test_what_cannot_be_minimised_is_refused(self, options):
        with pytest.raises(ValueError, match="centre x"):
            of.fit(self.years, noise(32), basis=of.Polynomial(7), l1=1e-3, **options)
