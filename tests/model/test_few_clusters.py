"""CR2 and CR3, against R, their definitions and simulation."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from statsmodels.datasets import grunfeld

import orthofit as of
from support import one, seeded
from support.clusters import Textbook
from support.datasets import r_result
from support.panels import dummies

FIRMS = grunfeld.load_pandas().data
POOLED = "invest ~ value + capital"
TWO_WAY = f"{POOLED} | firm + year"


@pytest.mark.parametrize(
    ("name", "formula", "weights"),
    [("pooled", POOLED, None), ("twoway_fe", TWO_WAY, None), ("weighted", POOLED, 1 / FIRMS.value)],
)
def test_cr2_is_that_of_club_sandwich(name, formula, weights):
    expected = pd.DataFrame(r_result(f"CR2_grunfeld_{name}"))
    m = of.fit(formula, data=FIRMS, weights=weights, cluster="firm", cov_type="CR2")
    found = np.column_stack([m.coef, m.stderr, m.df_test, m.pvalues])
    assert_allclose(found, expected[["beta", "SE", "df_Satt", "p_Satt"]], rtol=1e-9)


def test_a_joint_test_is_that_of_club_sandwich():
    (expected,) = r_result("CR2_grunfeld_HTZ")
    m = of.fit(TWO_WAY, data=FIRMS, cluster="firm", cov_type="CR2")
    statistic, df, pvalue = m.test("value = 0, capital = 0")
    wanted = [expected[key] for key in ("Fstat", "df_num", "df_denom", "p_val")]
    assert_allclose([statistic, *df, pvalue], wanted, rtol=1e-9)
    assert_allclose([m.fvalue, m.f_pvalue], [statistic, pvalue], rtol=1e-9)


def test_cr3_is_the_jackknife_of_r():
    expected = r_result("CR3_grunfeld_jackknife")
    m = of.fit(POOLED, data=FIRMS, cluster="firm", cov_type="CR3")
    assert_allclose(m.stderr, list(expected["se"].values()), rtol=1e-9)
    assert_allclose(m.pvalues, list(expected["p"].values()), rtol=1e-9)
    m = of.fit(TWO_WAY, data=FIRMS, cluster="firm", cov_type="CR3")
    expected = r_result("CR3_grunfeld_twoway_fe_jackknife")
    assert_allclose(m.stderr, list(expected.values()), rtol=1e-9)


def panel(rng, states, units, periods=6):
    """An unbalanced panel in shuffled order, whose units lie in states of unequal sizes."""
    unit, year = np.divmod(np.arange(units * periods), periods)
    state = np.append(np.arange(states), rng.geometric(2 / states, units - states) % states)[unit]
    table = pd.DataFrame({"unit": unit, "year": year, "state": state})
    table["trade"] = rng.integers(4, size=len(unit))
    table["plant"] = 2 * state + year % 2
    for name in "abcyz":
        table[name] = rng.normal(size=len(unit)) + rng.normal(size=states)[state] + 0.1 * year
    table["w"] = rng.lognormal(size=len(unit))
    is_kept = (rng.random(len(unit)) < 0.7) | (year < 4)
    return table[is_kept].sample(frac=1, random_state=0).reset_index(drop=True)


def textbook(table, effects=(), weights=None):
    x = table[["a", "b", "c"]].to_numpy()
    nuisance = np.hstack([x[:, :0], *(dummies(table[name].to_numpy()) for name in effects)])
    weights = None if weights is None else table[weights].to_numpy()
    return Textbook(
        x if effects else one(x), nuisance, table.y.to_numpy(), table.state.to_numpy(), weights
    )


EFFECTS = ["", "unit", "year", "unit year", "year trade", "unit plant", "unit plant year trade"]


@pytest.mark.parametrize("effects", EFFECTS)
@pytest.mark.parametrize(
    ("states", "units", "weights"), [(7, 25, None), (7, 25, "w"), (45, 50, "w")]
)
def test_both_agree_with_dummies_and_refits(effects, states, units, weights):
    effects = effects.split()
    table = panel(seeded("few", states, *effects), states, units)
    truth = textbook(table, effects, weights)
    options = {"data": table, "absorb": effects or None, "weights": weights, "cluster": "state"}
    cr3 = of.fit("y ~ a + b + c", cov_type="CR3", **options)
    assert_allclose(cr3.cov, truth.jackknife(), rtol=1e-8, atol=1e-12)
    assert_array_equal(cr3.df_test, states - 1)
    cr2 = pickle.loads(pickle.dumps(of.fit("y ~ a + b + c", cov_type="CR2", **options)))
    assert_allclose(cr2.cov, truth.cr2(), rtol=1e-8, atol=1e-12)
    df = truth.satterthwaite()
    assert_allclose(cr2.df_test, df, rtol=1e-8)
    assert_allclose(cr2.conf_int(0.9)[:, 1], cr2.coef + stats.t.ppf(0.95, df) * cr2.stderr)
    for r in np.split(seeded("restrictions").normal(size=(3, len(df))), [1]):
        statistic, (_, denominator), _ = cr2.test(r)
        assert_allclose([statistic, denominator], truth.hotelling(r), rtol=1e-8)


def test_many_clusters_are_pooled_beside_one_of_high_leverage():
    rng = seeded("pooled")
    x = rng.normal(size=(900, 1))
    x[0] = 3e4
    y = rng.normal(size=900)
    clusters = np.arange(900) // 2
    m = of.fit(x, y, cluster=clusters, cov_type="CR2")
    truth = Textbook(one(x), x[:, :0], y, clusters)
    assert_allclose(m.cov, truth.cr2(), rtol=1e-7)
    assert_allclose(m.df_test, truth.satterthwaite(), rtol=1e-7)
    assert len(pickle.dumps(m)) < 5000


def test_clusters_of_one_row_give_hc2_and_hc3():
    rng = seeded("alone")
    x = rng.normal(size=(5000, 2))
    y = rng.normal(size=5000) * x[:, 0]
    for number, factor in ((2, 1), (3, 1 - 1 / 5000)):
        m = of.fit(x, y, cluster=rng.permutation(5000), cov_type=f"CR{number}")
        assert_allclose(m.cov, factor * of.fit(x, y, cov_type=f"HC{number}").cov, rtol=1e-9)


@pytest.mark.parametrize("cov_type", ["CR2", "CR3"])
def test_each_target_has_its_own_rows(cov_type):
    table = panel(seeded("targets"), 8, 30)
    table["v"] = table.z.mask(table.state == 2)
    table.loc[5, "a"] = np.nan
    options = {"cluster": "state", "cov_type": cov_type, "missing": "drop", "weights": "w"}
    both = of.fit("y + v + z ~ a + b | unit + year", data=table, **options)
    for j, target in enumerate("yvz"):
        rows = table.dropna(subset=[target, "a"])
        alone = of.fit(f"{target} ~ a + b | unit + year", data=rows, **options)
        for name in ("stderr", "df_test", "pvalues", "fvalue", "f_pvalue"):
            assert_allclose(getattr(both, name)[..., j], getattr(alone, name), rtol=1e-9)
        assert_allclose(both.test("a = b").pvalue[j], alone.test("a = b").pvalue, rtol=1e-9)


def test_an_interval_for_the_mean_has_its_own_degrees_of_freedom():
    table = panel(seeded("mean"), 7, 25)
    m = of.fit("y ~ a + b + c", data=table, cluster="state", cov_type="CR2")
    truth = textbook(table)
    rows = one(table[["a", "b", "c"]].to_numpy()[:3])
    df = [truth.hotelling(row[None])[1] for row in rows]
    margin = stats.t.ppf(0.975, df) * np.sqrt((rows @ truth.cr2() @ rows.T).diagonal())
    assert_allclose(m.predict_interval(table[:3], kind="mean")[1], rows @ truth.coef + margin)


def test_estimates_and_terms_have_their_own_degrees_of_freedom():
    table = panel(seeded("questions"), 12, 40)
    options = {"data": table, "cluster": "state", "cov_type": "CR2"}
    m = pickle.loads(pickle.dumps(of.fit("y ~ a + C(trade) | unit + year", **options)))
    x = np.column_stack([table.a, dummies(table.trade.to_numpy())[:, 1:]])
    nuisance = np.hstack([dummies(table[name].to_numpy()) for name in ("unit", "year")])
    truth = Textbook(x, nuisance, table.y.to_numpy(), table.state.to_numpy())
    contrast = np.array([[0, 1, -1, 0]])
    statistic, df = truth.hotelling(contrast)
    assert_allclose(m.estimate(contrast).pvalues, stats.f.sf(statistic, 1, df), rtol=1e-8)
    terms = m.anova()
    assert_allclose([terms.statistic[1], terms.df_denom[1]], truth.hotelling(np.eye(4)[1:]))


def test_powers_of_years_have_the_errors_of_centred_ones():
    table = panel(seeded("powers"), 9, 30).eval("t = 2000 + year + 0.1 * a").eval("s = t - 2000")
    far, near = (
        of.fit(f"y ~ {t} + I({t}**2) | unit", data=table, cluster="state", cov_type="CR2")
        for t in "ts"
    )
    assert_allclose([far.stderr[1], far.df_test[1]], [near.stderr[1], near.df_test[1]], rtol=1e-9)


@pytest.mark.parametrize("cov_type", ["CR2", "CR3"])
@pytest.mark.parametrize("effects", ["", " | unit + year"])
def test_one_treated_cluster_has_no_standard_error(cov_type, effects):
    table = panel(seeded("treated"), 8, 30).eval("treated = (state == 0) & (year > 2)")
    with pytest.warns(RuntimeWarning, match="the others cannot identify.*treated"):
        m = of.fit(f"y ~ a + treated{effects}", data=table, cluster="state", cov_type=cov_type)
    assert np.isnan(m.stderr[-1]) and np.isnan(m.pvalues[-1]) and np.isfinite(m.pvalues[:-1]).all()


@pytest.mark.parametrize("cov_type", ["CR2", "CR3"])
def test_dummies_for_the_clusters_leave_the_slopes_their_errors(cov_type):
    options = {"data": FIRMS, "cluster": "firm", "cov_type": cov_type}
    with pytest.warns(RuntimeWarning, match="cannot identify"):
        explicit = of.fit(f"{POOLED} + C(firm) + C(year)", **options)
    absorbed = of.fit(TWO_WAY, **options)
    assert_allclose(explicit.pvalues[1:3], absorbed.pvalues, rtol=1e-8)


def test_a_dependent_column_changes_no_other_error():
    options = {"data": FIRMS.eval("twice = 2 * capital"), "cluster": "firm", "cov_type": "CR2"}
    with pytest.warns(np.exceptions.RankWarning):
        deficient = of.fit(f"{POOLED} + twice | firm + year", **options)
    assert_allclose(deficient.pvalues, [of.fit(TWO_WAY, **options).pvalues[0], np.nan, np.nan])


def test_too_many_restrictions_for_the_clusters_give_nan():
    table = panel(seeded("too many"), 3, 12)
    m = of.fit("y ~ a + b + c", data=table, cluster="state", cov_type="CR2")
    with pytest.warns(UserWarning, match="clusters"):
        assert np.isnan(m.test(np.eye(4)).pvalue)


def test_intervals_cover_with_eight_unequal_clusters():
    rng = seeded("coverage")
    clusters = np.repeat(np.arange(8), [5, 8, 10, 15, 20, 30, 45, 70])
    covers = {"CR2": [], "classical": []}
    for _ in range(40):
        x = rng.normal(size=8)[clusters] + rng.normal(size=len(clusters))
        y = 0.3 * rng.normal(size=(8, 100))[clusters] + rng.normal(size=(len(clusters), 100))
        for cov_type, hits in covers.items():
            lower, upper = of.fit(x, y, cluster=clusters, cov_type=cov_type).conf_int()[1]
            hits.extend((lower < 0) & (upper > 0))
    assert 0.935 < np.mean(covers["CR2"]) < 0.965
    # With no cov_type, the errors are the plain clustered ones.
    assert np.mean(covers["classical"]) < 0.925


def test_the_tables_name_the_correction():
    m = of.fit(TWO_WAY, data=FIRMS, cluster="firm", cov_type="CR2")
    assert "CR2, clustered by firm (11)" in str(m.summary()) and " 1.895 " in str(m.summary())
    assert "CR2" in str(of.compare([m, of.fit(TWO_WAY, data=FIRMS)]))


def test_the_bits_do_not_depend_on_the_threads():
    table = panel(seeded("threads"), 300, 4000)

    def fitted(threads):
        before = of.get_num_threads()
        of.set_num_threads(threads)
        try:
            m = of.fit("y ~ a + b | unit + year", data=table, cluster="state", cov_type="CR2")
            return m.pvalues
        finally:
            of.set_num_threads(before)

    assert_array_equal(fitted(1), fitted(3))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (POOLED, {"cluster": None}, "pass cluster"),
        (POOLED, {"cluster": ["firm", "year"]}, "one clustering"),
        (POOLED, {"cluster": np.zeros(220)}, "one cluster"),
        (POOLED, {"l2": 1.0}, "penalty"),
        (POOLED, {"sigma": 1.0}, "two kinds"),
        ("invest ~ smooth(value)", {}, "smooth"),
        ("invest ~ 1 | value ~ capital", {}, "instruments"),
    ],
)
def test_what_does_not_go_with_them_is_refused(formula, options, message):
    with pytest.raises(ValueError, match=message):
        of.fit(formula, data=FIRMS, **{"cluster": "firm", "cov_type": "CR2"} | options)


def test_sizes_past_the_limits_are_refused():
    rng = seeded("limits")
    x, y = rng.normal(size=(2, 4002))
    rows = np.arange(4002)
    with pytest.raises(ValueError, match=r"at most 2000 absorbed levels .* there are 2001"):
        of.fit(x, y, absorb=rows // 2, cluster=rows % 5, cov_type="CR3")
    x = rng.normal(size=(20_000, 5))
    rows = np.arange(20_000)
    with pytest.raises(ValueError, match="or use CR3"):
        of.fit(x, rng.normal(size=20_000), absorb=rows % 2000, cluster=rows, cov_type="CR2")
