"""Tests of hypotheses, influence and autoregressions' intervals, against statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.outliers_influence import variance_inflation_factor
from statsmodels.tsa.ar_model import AutoReg, ar_select_order

import orthofit as of
from support import one, seeded

FIRMS = sm.datasets.grunfeld.load_pandas().data
SUNSPOTS = sm.datasets.sunspots.load_pandas().data["SUNACTIVITY"].to_numpy()
FORMULA = "invest ~ firm + value + np.log(capital)"
MODEL = of.fit(FORMULA, data=FIRMS)


@pytest.mark.parametrize("cov_type", ["classical", "HC1"])
@pytest.mark.parametrize(
    "hypothesis",
    [
        "value = 0.2",
        "firm[T.US Steel] = firm[T.IBM], np.log(capital) = 1",
        "2 * value - np.log(capital) / 100 = -1, firm[T.IBM]",
        "firm[T.IBM] = firm[T.Chrysler] = firm[T.Goodyear]",
    ],
)
def test_walds_test(hypothesis, cov_type):
    peer = smf.ols(FORMULA, FIRMS).fit(cov_type=cov_type.replace("classical", "nonrobust"))
    expected = peer.f_test(hypothesis)
    statistic, df, pvalue = of.fit(FORMULA, FIRMS, cov_type=cov_type).test(hypothesis)
    assert df == (expected.df_num, expected.df_denom)
    assert_allclose([statistic, pvalue], [expected.fvalue, expected.pvalue], rtol=1e-8)


def test_a_matrix_with_repeated_rows_and_several_targets():
    model = of.fit("invest + capital ~ value + year", data=FIRMS)
    found = model.test([[0, 1, 0], [0, 0, 1], [0, 1, 1]])
    assert found.df[0] == 2
    assert_allclose([found.statistic, found.pvalue], [model.fvalue, model.f_pvalue], rtol=1e-10)
    assert_allclose(model.f_pvalue, stats.f.sf(model.fvalue, 2, 217), rtol=1e-10)
    assert_allclose(
        model.test([0, 2, 0], 1).statistic, ((model.coef[1] - 0.5) / model.stderr[1]) ** 2
    )


def test_names_may_be_any_text():
    x = dict(zip(["a", "a b", "a=1,", "2"], seeded("names").normal(size=(4, 30)), strict=True))
    model = of.fit(x, np.arange(30))
    for j, text in enumerate(["a", "a b = 0", "a=1, = 0", "2 * `2` = 0"], 1):
        assert model.test(text).statistic == pytest.approx(model.tvalues[j] ** 2)


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("valeu = 0", "no coefficient 'valeu'; did you mean 'value'"),
        ("firm[T.Ford] = 0", r"no coefficient 'firm\[T.Ford\]'"),
        ("value * value = 0", "linear equations"),
        ("value > 0", "linear equations"),
        ("", "linear equations"),
        ("value = 0, value = 1", "contradicts itself"),
        ("value = value", "says nothing"),
        (np.eye(3), "each of the 13 coefficients"),
    ],
)
def test_a_bad_hypothesis_is_explained(hypothesis, message):
    with pytest.raises(ValueError, match=message):
        MODEL.test(hypothesis)


def test_what_the_data_cannot_tell_is_not_tested():
    with pytest.warns(RankWarning):
        model = of.fit("invest ~ value + I(2 * value) + capital", data=FIRMS)
    with pytest.warns(UserWarning, match="cannot identify"):
        assert np.isnan(model.test("value = capital").pvalue)
    assert model.test("value + 2 * I(2 * value) = capital").statistic == pytest.approx(
        of.fit("invest ~ value + capital", data=FIRMS).test("value = capital").statistic, rel=1e-9
    )
    assert np.isinf(model.vif).tolist() == [True, True, False]
    model = of.fit("invest ~ value + capital + year", FIRMS, cluster=FIRMS.year // 10)
    with pytest.warns(UserWarning, match="outnumber the clusters"):
        assert np.isnan([model.test(np.eye(4)[1:]).pvalue, model.fvalue]).all()


def test_anova():
    formulas = ["invest ~ value", "invest ~ value + capital", "invest ~ value + capital + firm"]
    expected = sm.stats.anova_lm(*(smf.ols(each, FIRMS).fit() for each in formulas))
    for last in (formulas[2], "invest ~ value + capital | firm"):
        table = of.anova(*(of.fit(each, FIRMS) for each in (formulas[1], formulas[0], last)))
        assert_allclose([table.rss, table.df_resid], [expected.ssr, expected.df_resid], rtol=1e-12)
        assert_allclose(table.statistic, expected.F, rtol=1e-10)
        assert_allclose(table.pvalue[1:], stats.f.sf(table.statistic[1:], [1, 10], 207), rtol=1e-9)


@pytest.mark.parametrize(
    ("small", "large", "message"),
    [
        (of.fit("invest ~ value", FIRMS[1:]), MODEL, "different rows"),
        (of.fit("invest ~ value", FIRMS[1:]), of.fit(FORMULA, FIRMS[:-1]), "different rows"),
        (of.fit("capital ~ value", FIRMS), MODEL, "different rows, targets"),
        (MODEL, MODEL, "not nested"),
        (of.fit("invest ~ value", FIRMS, cluster="firm"), MODEL, "classical"),
    ],
)
def test_anova_refuses_what_it_cannot_compare(small, large, message):
    with pytest.raises(ValueError, match=message):
        of.anova(small, large)


@pytest.mark.parametrize(
    "options", [{}, {"cov_type": "HC3"}, {"weights": "capital", "cluster": "year"}]
)
def test_influence_and_variance_inflation(options):
    model, (a, y, _) = of.fit(FORMULA, FIRMS, **options), of.design_matrix(FORMULA, FIRMS)
    roots = FIRMS.capital.to_numpy() ** (0.5 * ("weights" in options))
    peer = sm.OLS(y * roots, a * roots[:, None]).fit().get_influence()
    expected = [peer.hat_matrix_diag, peer.resid_studentized_external, peer.cooks_distance[0]]
    assert_allclose(model.influence(FIRMS), expected, rtol=1e-7)
    if "weights" not in options:
        assert_allclose(
            model.vif, [variance_inflation_factor(a, j) for j in range(1, 13)], rtol=1e-9
        )
    with pytest.raises(ValueError, match="rows that were fitted"):
        model.influence(FIRMS.assign(invest=FIRMS.value))


def test_anova_notes_a_column_that_only_the_smaller_fit_uses():
    table = of.anova(
        of.fit("invest ~ year", FIRMS), of.fit("invest ~ 1 | t", FIRMS.assign(t=FIRMS.year))
    )
    assert table.df[1] == 18 and "Only a smaller fit uses 'year'" in table


def test_the_inflation_of_plain_powers():
    x = np.linspace(1, 3, 50)
    expected = [variance_inflation_factor(one(x, x**2, x**3), j) for j in (1, 2, 3)]
    assert_allclose(of.fit(x, np.sin(x), basis=of.Polynomial(3)).vif, expected, rtol=1e-8)


@pytest.mark.parametrize("select", ["aic", "bic"])
@pytest.mark.parametrize("series", [SUNSPOTS, SUNSPOTS[:70], seeded("white").normal(size=200)])
def test_the_order_is_chosen_on_one_sample(series, select):
    lags = ar_select_order(series, 20, ic=select).ar_lags or []
    model = of.autoregress(series, 20, select=select)
    assert_allclose(model.coef, AutoReg(series, len(lags)).fit().params, rtol=1e-9)


def test_an_exact_series_gets_its_own_order():
    assert len(of.autoregress(np.sin(np.arange(100)), 10, select="aic").coef) == 3


def test_forecast_intervals():
    model, peer = of.autoregress(SUNSPOTS, [1, 2, 9]), AutoReg(SUNSPOTS, [1, 2, 9]).fit()
    expected = peer.get_prediction(len(SUNSPOTS), len(SUNSPOTS) + 29)
    # statsmodels divides the residual sum of squares by the rows, and takes a normal quantile.
    margins = (
        stats.t.ppf(0.95, model.df_resid) * expected.se_mean * (model.nobs / model.df_resid) ** 0.5
    )
    assert_allclose(
        model.forecast_interval(30, 0.9),
        expected.predicted_mean + np.outer([-1, 1], margins),
        rtol=1e-9,
    )
