"""Terms, means and slopes against R's stats, car, emmeans and sandwich, and against SciPy."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.datasets import anes96, grunfeld

import orthofit as of
from orthofit import _orthofit
from support import seeded
from support.datasets import r_result

pytestmark = pytest.mark.filterwarnings("error")

VOTERS = anes96.load_pandas().data
VOTERS = VOTERS.assign(
    party=pd.Categorical(np.sign(VOTERS.PID - 3).astype(int)),
    school=pd.Categorical(VOTERS.educ.clip(3, 6).astype(int)),
)
FORMULA = "selfLR ~ party * school + age"
MODEL = of.fit(FORMULA, data=VOTERS)


def from_r(name):
    return pd.DataFrame(r_result(name))


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_tables_of_terms(kind):
    table = MODEL.anova(type=kind)
    expected = from_r(f"anova{kind}_anes96").set_index("row").loc[table.names]
    assert table.names == ["party", "school", "age", "party:school"]
    assert table.df.tolist() == expected["Df"].tolist()
    assert_allclose(table.sum_sq, expected["Sum Sq"], rtol=1e-11)
    assert_allclose(table.statistic, expected["F value"], rtol=1e-11)
    assert_allclose(table.pvalue, expected["Pr(>F)"], rtol=1e-9)


def test_a_table_under_a_robust_covariance():
    table = of.fit(FORMULA, data=VOTERS, cov_type="HC3").anova()
    expected = from_r("anova2_HC3_anes96").set_index("row").loc[table.names]
    assert_allclose(table.statistic, expected["F"], rtol=1e-11)
    assert_allclose(table.pvalue, expected["Pr(>F)"], rtol=1e-9)
    assert_allclose(table.sum_sq, MODEL.anova().sum_sq, rtol=1e-11)


@pytest.mark.parametrize(
    ("formula", "factor"),
    [
        (FORMULA, "school"),
        ("selfLR ~ C(np.sign(PID - 3)) * C(educ.clip(3, 6)) + age", "C(educ.clip(3, 6))"),
    ],
)
def test_means(formula, factor):
    means, expected = of.fit(formula, data=VOTERS).means(factor, VOTERS), from_r("emm_anes96")
    assert_allclose(means.estimate, expected["emmean"], rtol=1e-13)
    assert_allclose(means.stderr, expected["SE"], rtol=1e-12)
    assert_allclose(means.conf_int(), expected[["lower.CL", "upper.CL"]], rtol=1e-12)


@pytest.mark.parametrize(("name", "by"), [("tukey_anes96", None), ("tukey_by_anes96", "party")])
def test_tukeys_pairs(name, by):
    pairs, expected = MODEL.means("school", VOTERS, by=by).pairs(), from_r(name)
    assert_allclose(pairs.estimate, expected["estimate"], rtol=1e-10)
    assert_allclose(pairs.stderr, expected["SE"], rtol=1e-12)
    assert_allclose(pairs.tvalues, expected["t.ratio"], rtol=1e-10)
    # R's own distribution has about eight digits, and its quantile four.
    assert_allclose(pairs.pvalues, expected["p.value"], atol=1e-8)
    assert_allclose(pairs.conf_int(), expected[["lower.CL", "upper.CL"]], atol=1e-4)


def test_holms_pairs():
    pairs = MODEL.means("school", VOTERS).pairs("holm")
    assert_allclose(pairs.pvalues, from_r("holm_anes96")["p.value"], rtol=1e-11)


def test_average_slopes_with_clusters():
    firms = grunfeld.load_pandas().data
    model = of.fit("invest ~ value * capital + I(value^2)", data=firms, cluster="firm")
    slopes, expected = (
        model.slopes(["value", "capital"], firms),
        from_r("avg_slopes_grunfeld_cluster"),
    )
    assert_allclose(slopes.estimate, expected["estimate"], rtol=1e-11)
    assert_allclose(slopes.stderr, expected["se"], rtol=1e-10)
    assert slopes.df.tolist() == [10, 10]


def test_tukeys_method_is_scipys():
    rng = seeded("tukey")
    samples = [rng.normal(shift, 1, size) for shift, size in [(0, 4), (1, 7), (0.5, 3), (3, 5)]]
    labels = np.repeat(list("abcd"), list(map(len, samples)))
    pairs = of.fit({"g": labels}, np.concatenate(samples)).means("g").pairs()
    expected, upper = stats.tukey_hsd(*samples), np.triu_indices(4, 1)
    limits = expected.confidence_interval(0.9)
    assert_allclose(pairs.estimate, expected.statistic[upper])
    assert_allclose(pairs.pvalues, expected.pvalue[upper], rtol=1e-7)
    assert_allclose(pairs.conf_int(0.9).T, [limits.low[upper], limits.high[upper]], rtol=1e-7)


def range_tail(q, members, df):
    t = np.full((members * (members - 1) // 2, 1), q / np.sqrt(2))
    return _orthofit.judge_t_values(t, np.full_like(t, df), "tukey", members)[0, 0]


@pytest.mark.parametrize("members", [3, 12, 200])
@pytest.mark.parametrize("df", [1, 4.5, 60, 5000, np.inf])
def test_the_studentized_range_is_scipys(members, df):
    for q in (0.5, 3.3, 6.1):
        expected = stats.studentized_range.sf(q, members, df)
        assert range_tail(q, members, df) == pytest.approx(expected, rel=1e-8, abs=1e-10)


@pytest.mark.parametrize(("q", "members"), [(7.0, 1000), (15.0, 5), (23.9, 40), (45.0, 3)])
def test_far_tails_keep_their_digits(q, members):
    def density(z):
        below, far_below = mpmath.ncdf(z), mpmath.ncdf(z - q)
        some = -mpmath.expm1((members - 1) * mpmath.log1p(-far_below / below))
        return members * mpmath.npdf(z) * below ** (members - 1) * some

    with mpmath.workdps(20):
        scale = mpmath.erfc(q / 2)
        expected = scale * mpmath.quad(lambda z: density(z) / scale, q / 2 + np.arange(-8.0, 9))
    assert range_tail(q, members, np.inf) == pytest.approx(float(expected), rel=1e-10, abs=0)
