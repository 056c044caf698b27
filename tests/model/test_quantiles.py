"""Quantile regression, with the standard errors that quantreg calls "nid"."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm as normal
from statsmodels.datasets import engel, stackloss

import orthofit as of
from support import one, seeded
from support.reweighting import quantile_covariance, quantile_fit

pytestmark = pytest.mark.filterwarnings("error")
ENGEL = engel.load_pandas().data

# From quantreg 6.1: summary(rq(foodexp ~ income, tau), se = "nid"). Each row has the two
# coefficients, their standard errors, and the p-value of the intercept.
RQ = {
    0.1: [110.1415742049484, 0.4017657593034805, 29.397678797, 0.0402401676685, 2.260152915e-4],
    0.25: [95.48353963455286, 0.4741032081933103, 21.392369751, 0.0290552734827, 1.256466129e-5],
    0.5: [81.48224741693622, 0.5601805512094196, 19.250660252, 0.0282772096838, 3.322875153e-5],
    0.75: [62.39658552896441, 0.64401413936869, 16.305376602, 0.0232391681319, 1.668393149e-4],
    0.9: [67.35087208012975, 0.6862994803719054, 22.395383145, 0.0284907223757, 2.924298819e-3],
}  # fmt: skip


def fanning(rng, rows, columns=2):
    x = rng.uniform(0, 2, (rows, columns))
    return x, x.sum(axis=1) + (1 + x[:, 0]) * rng.standard_normal(rows)


def test_engels_data_as_r_fits_them():
    model, expected = (
        of.fit("foodexp ~ income", data=ENGEL, quantile=list(RQ)),
        np.array([*RQ.values()]).T,
    )
    assert_allclose(model.coef, expected[:2], rtol=1e-13)
    assert_allclose(model.stderr, expected[2:4], rtol=1e-8)
    assert_allclose(model.pvalues[0], expected[4], rtol=1e-7)


def test_the_absolute_loss_has_the_errors_of_the_median():
    model = of.fit("STACKLOSS ~ .", data=stackloss.load_pandas().data, loss="absolute")
    expected = [7.141626786928356, 0.1269327153145926, 0.3417930015300568, 0.06041233134169375]
    assert_allclose(model.stderr, expected, rtol=1e-7)


@pytest.mark.parametrize("rows", [60, 700, 4000])
@pytest.mark.parametrize("quantile", [0.06, 0.5, 0.8])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_covariance_is_the_sandwich(rows, quantile, is_weighted):
    rng = seeded(rows, quantile)
    x, y = fanning(rng, rows)
    weights = rng.uniform(10, 50, rows) if is_weighted else np.ones(rows)
    model = of.fit(x, y, quantile=quantile, weights=weights if is_weighted else None)
    a, b = weights[:, None] * one(x), weights * y
    covariance = quantile_covariance(a, b, quantile)
    assert_allclose(model.coef, quantile_fit(a, b, quantile), rtol=1e-8)
    assert_allclose(model.cov, covariance, rtol=1e-6)
    wald = model.coef[1:] @ np.linalg.solve(covariance[1:, 1:], model.coef[1:]) / 2
    assert_allclose([model.fvalue, model.test("x0 = 0, x1 = 0").statistic], wald, rtol=1e-6)


@pytest.mark.parametrize(
    ("of_x", "of_y"), [(1.0, 1e-12), (1e150, 1e150), (1e-6, 1e9), (1.0, 1e-200)]
)
def test_errors_change_with_units_and_not_with_offsets(of_x, of_y):
    x, y = fanning(seeded(1), 150)
    model, scaled = (
        of.fit(x, y, quantile=0.3),
        of.fit((x + 50) * of_x, (y + 9) * of_y, quantile=0.3),
    )
    assert_allclose(scaled.coef[1:], model.coef[1:] * of_y / of_x, rtol=1e-9)
    assert_allclose(scaled.stderr[1:], model.stderr[1:] * of_y / of_x, rtol=1e-8)
    assert_allclose(of.fit(x, -y, quantile=0.7).stderr, model.stderr, rtol=1e-10)


def test_a_fill_value_is_only_a_high_row():
    x, y = fanning(seeded(2), 150)
    high, filled = (of.fit(x, np.r_[size, y[1:]], quantile=0.6) for size in (1e3, 1e30))
    assert_allclose([filled.coef, filled.stderr], [high.coef, high.stderr], rtol=1e-10)


def test_a_list_gives_a_last_axis():
    quantiles, formula = [0.9, 0.1, 0.5], "np.log(foodexp) ~ np.log(income)"
    model = pickle.loads(pickle.dumps(of.fit(formula, data=ENGEL, quantile=quantiles)))
    for j, quantile in enumerate(quantiles):
        alone = of.fit(formula, data=ENGEL, quantile=quantile)
        for result in (
            lambda m: m.coef,
            lambda m: m.cov,
            lambda m: m.conf_int(),
            lambda m: m.residuals(ENGEL),
            lambda m: m.predict_interval(ENGEL, kind="mean")[0],
            lambda m: m.test("np.log(income) = 1").pvalue,
        ):
            assert_array_equal(result(model)[..., j], result(alone))
    assert model.to_frame().target[0] == "np.log(foodexp), quantile 0.9"
    assert of.fit(ENGEL.income, ENGEL.foodexp, quantile=[0.5]).coef.shape == (2, 1)


def test_a_plot_has_a_curve_for_each_quantile_and_the_data_once():
    x, y = ENGEL.income, ENGEL.foodexp
    model = of.fit(x, y, quantile=[0.1, 0.5, 0.9])
    ax = model.plot(x, y)
    assert [line.get_linestyle() for line in ax.lines].count("-") == 3 and len(ax.lines) == 4
    assert ax.get_ylabel() == "foodexp" and len(ax.collections) == 3
    model.plot(x, y, against="income"), model.plot_diagnostics(x, y)
    plt.close("all")


@pytest.mark.parametrize("quantile", [0.5, 0.85])
def test_intervals_cover(quantile):
    rng = seeded("cover", quantile)
    x = rng.uniform(0, 2, 500)
    y = x[:, None] + (1 + x[:, None]) * rng.standard_normal((500, 600))
    lower, upper = of.fit(x, y, quantile=quantile).conf_int().transpose(1, 0, 2)
    truth = normal.ppf(quantile) + np.array([[0], [1]])
    assert 0.915 < np.mean((lower < truth) & (truth < upper)) < 0.975


class TestNoDensity:
    def test_a_quantile_too_extreme_spoils_no_other(self):
        x, y = fanning(seeded(3), 50)
        with pytest.warns(RuntimeWarning, match="quantile 0.9999.*too extreme for so few rows"):
            model = of.fit(x, y, quantile=[0.5, 0.9999])
        assert_allclose(model.coef[:, 1], quantile_fit(one(x), y, 0.9999), rtol=1e-8)
        assert np.isfinite(model.stderr[:, 0]).all() and np.isnan(model.stderr[:, 1]).all()

    @pytest.mark.parametrize("quantile", [0.1, 0.9])
    def test_errors_need_a_row_beyond_the_quantile_for_each_coefficient(self, quantile):
        x, y = fanning(seeded(5), 20, 1)
        assert np.isfinite(of.fit(x, y, quantile=quantile).stderr).all()
        with pytest.warns(RuntimeWarning, match="too extreme for so few rows"):
            assert np.isnan(of.fit(x[1:], y[1:], quantile=quantile).stderr).all()

    def test_a_level_of_one_row_spoils_only_its_own_coefficient(self):
        x, y = fanning(seeded(4), 200, 1)
        with pytest.warns(RuntimeWarning, match="standard error of 'x1' is NaN"):
            model = of.fit(np.column_stack([x, np.arange(200) == 0]), y, quantile=0.4)
        others = of.fit(x[1:], y[1:], quantile=0.4)
        assert_allclose(model.stderr, [*others.stderr, np.nan], rtol=0.02)

    def test_fits_that_differ_by_rounding_give_no_density(self):
        t = 0.1 * np.arange(90)
        y = 0.3 + 0.7 * t + np.where(np.arange(90) % 9 == 0, np.cos(9 * t), 0)
        with pytest.warns(RuntimeWarning, match="tied"):
            assert np.isnan(of.fit(t, y, quantile=0.5).stderr).all()

    def test_the_absolute_loss_warns_only_when_asked_for_errors(self):
        model = of.fit(np.arange(7), [1, 3, 5, 7, 9, 11, 13], loss="absolute")
        assert "nan: the rows are too few" in str(model.summary())
        with pytest.warns(RuntimeWarning, match="no density"):
            assert np.isnan(model.stderr).all()


def test_dependent_columns_leave_the_others_their_errors():
    x, y = fanning(seeded(5), 120)
    with pytest.warns(RankWarning):
        model = of.fit(np.column_stack([x, 2 * x[:, 1]]), y, quantile=0.7)
    assert_allclose(model.stderr, [*of.fit(x, y, quantile=0.7).stderr[:2], np.nan, np.nan], 1e-9)


def test_cross_validation_scores_twice_the_pinball_loss():
    x, y = fanning(seeded(6), 61)
    folds = np.arange(61) % 3
    found = of.cross_validate(x, y, l1=[0.0, 3.0], cv=folds, quantile=0.8)
    for l1, error in zip([0.0, 3.0], found.validation_error, strict=True):
        fits = [of.fit(x[folds != i], y[folds != i], l1=l1, quantile=0.8) for i in range(3)]
        r = np.concatenate([fit.residuals(x, y)[folds == i] for i, fit in enumerate(fits)])
        assert_allclose(error, 2 * np.maximum(0.8 * r, -0.2 * r).mean(), rtol=1e-10)
    with pytest.raises(ValueError, match="takes one quantile"):
        of.cross_validate(x, y, quantile=[0.1, 0.9])


@pytest.mark.parametrize(
    ("quantile", "message"),
    [
        *((bad, "between 0 and 1") for bad in (0, 1, -0.1, 90, np.nan, [0.5, 1.5])),
        (1e-300, "too extreme"),
        ([], "one or more"),
        ([[0.1, 0.2]], "a number, or a list"),
        ([0.5, 0.5], "twice"),
    ],
)
def test_bad_quantiles(quantile, message):
    with pytest.raises(ValueError, match=message):
        of.fit(ENGEL.income, ENGEL.foodexp, quantile=quantile)
