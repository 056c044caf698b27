"""Absorbed varying slopes, against fixest and explicit dummies."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import orth
from statsmodels.datasets import grunfeld

import orthofit as of
from support import seeded
from support.clusters import Textbook
from support.datasets import r_result
from support.panels import dummies, line_of_firms

FIRMS = grunfeld.load_pandas().data


@pytest.mark.parametrize(
    ("name", "formula", "cluster"),
    [
        ("iid", "invest ~ value + capital | firm[year] + year", None),
        ("firm", "invest ~ value + capital | firm[year] + year", "firm"),
        ("oneway", "invest ~ value + capital | firm[year]", "firm"),
        ("slope_only", "invest ~ value | year + firm[[capital]]", None),
    ],
)
def test_the_results_are_those_of_fixest(name, formula, cluster):
    expected = r_result(f"slopes_grunfeld_{name}")
    m = of.fit(formula, data=FIRMS, cluster=cluster)
    for found, key in ((m.coef, "coef"), (m.stderr, "se"), (m.pvalues, "p")):
        assert_allclose(found, list(expected[key].values()), rtol=1e-9)
    assert (m.nobs, m.df_test[0]) == (expected["nobs"], expected["df_t"])
    for factor, effects in expected.get("effects", {}).items():
        assert m.effects[factor] == pytest.approx(effects, rel=1e-9)


def panel(rng, units=24, periods=9):
    """An unbalanced panel in shuffled order."""
    unit, t = np.divmod(np.arange(units * periods), periods)
    table = pd.DataFrame({"unit": unit, "t": t, "state": unit % 6})
    table["trade"] = rng.integers(4, size=len(t))
    for name in "abuyz":
        table[name] = rng.normal(size=len(t)) + rng.normal(size=units)[unit] * t / 3
    table["w"] = rng.lognormal(size=len(t))
    is_kept = (rng.random(len(t)) < 0.6) | (t % 2 == 0)
    return table[is_kept].sample(frac=1, random_state=0).reset_index(drop=True)


def columns(table, terms):
    """The dummies of each term, such as "unit", or of "unit*t" times the variable."""
    blocks = []
    for term in terms.split():
        factor, _, variable = term.partition("*")
        labels = table.groupby(factor.split(":")).ngroup().to_numpy()
        blocks.append(
            dummies(labels) * (table.eval(variable).to_numpy()[:, None] if variable else 1)
        )
    return np.hstack(blocks)


def textbook(table, terms, weights=None):
    x = table[["a", "b"]].to_numpy()
    weights = None if weights is None else table[weights].to_numpy()
    return Textbook(x, columns(table, terms), table.y.to_numpy(), table.state.to_numpy(), weights)


def fitted_values(truth, table, weights):
    basis = orth(np.hstack([truth.x, truth.nuisance]), 1e-11)
    return basis @ (basis.T @ truth.y) / (np.sqrt(table[weights]) if weights else 1)


MODELS = {
    "unit[t]": "unit unit*t",
    "unit[t] + t": "unit unit*t t",
    "t + unit[t, u]": "unit unit*t unit*u t",
    "unit[t, t**2] + t + trade": "unit unit*t unit*t**2 t trade",
    "unit + unit[[u]]": "unit unit*u",
    "t + unit[[u]]": "t unit*u",
    "unit + t + state[[t]]": "unit t state*t",
    "unit[u] + trade[t]": "unit unit*u trade trade*t",
    "state:trade[u] + t": "state:trade state:trade*u t",
    "C(unit)[np.abs(u)] + trade[[t, u]]": "unit unit*abs(u) trade*t trade*u",
    "unit + state[u] + t": "unit state*u t",
}


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(("absorbed", "terms"), MODELS.items())
def test_they_agree_with_explicit_dummies(absorbed, terms, weights):
    table = panel(seeded("slopes", absorbed), units=36)
    truth = textbook(table, terms, weights)
    options = {"data": table, "weights": weights}
    m = pickle.loads(pickle.dumps(of.fit(f"y ~ a + b | {absorbed}", **options)))
    assert m.nobs == len(table)
    assert_allclose(m.coef, truth.coef, rtol=1e-10)
    fitted = fitted_values(truth, table, weights)
    assert_allclose(m.predict(table), fitted, atol=1e-9)
    squares = (table.y - fitted) ** 2 * (table.w if weights else 1)
    assert m.rss == pytest.approx(squares.sum(), rel=1e-10)
    assert m.edf >= 2 + np.linalg.matrix_rank(truth.nuisance)

    cr2, cr3 = (
        of.fit(f"y ~ a + b | {absorbed}", cluster="state", cov_type=name, **options)
        for name in ("CR2", "CR3")
    )
    assert_allclose(cr2.cov, truth.cr2(), rtol=1e-7)
    assert_allclose(cr2.df_test, truth.satterthwaite(), rtol=1e-7)
    assert_allclose(cr3.cov, truth.jackknife(), rtol=1e-7)


def test_the_effects_add_up_to_the_predictions():
    table = panel(seeded("adding"))
    m = of.fit("y ~ a | t + unit[t, u] + state[[b]]", data=table)
    effects = m.effects
    assert list(effects) == ["t", "unit", "unit[[t]]", "unit[[u]]", "state[[b]]"]
    assert effects["unit"][0] == 0
    total = m.coef[0] * table.a
    for name, by_level in effects.items():
        factor, _, variable = name.removesuffix("]]").partition("[[")
        total += table[factor].map(by_level) * (table[variable] if variable else 1)
    assert_allclose(m.predict(table), total, atol=1e-12)


def test_slopes_alone_keep_an_intercept():
    table = panel(seeded("alone"))
    m = of.fit("y ~ a | unit[[u]]", data=table)
    explicit = of.fit("y ~ a + C(unit):u", data=table)
    assert_allclose([m.coef[0], m.stderr[0]], [explicit.coef[1], explicit.stderr[1]])
    assert m.effects["intercept"] == {1: pytest.approx(explicit.coef[0])}
    assert_allclose(pickle.loads(pickle.dumps(m)).predict(table), explicit.predict(table))


TIMES = {
    "years": lambda t: 2000 + t,
    "seconds": lambda t: 1_700_000_000 + t,
    "nanoseconds": lambda t: 2**60 + 2**20 * t,
    "dates": lambda t: pd.Timestamp("2024-01-01") + pd.to_timedelta(45 * t, "min"),
    "tiny": lambda t: 2.0**-700 * (5 + t),
    "huge": lambda t: 2.0**700 * (5 + t),
}


@pytest.mark.parametrize("time", TIMES.values(), ids=TIMES)
@pytest.mark.parametrize("absorbed", ["unit[{}]", "unit[{}] + t", "t + unit + state[[{}]]"])
def test_the_origin_and_unit_of_time_cost_no_digits(absorbed, time):
    table = panel(seeded("origin"))
    table["when"] = time(table.t)
    far, near = (
        of.fit(f"y ~ a + b | {absorbed.format(name)}", data=table, weights="w")
        for name in ("when", "t")
    )
    assert_allclose([*far.coef, *far.stderr], [*near.coef, *near.stderr], rtol=1e-12)
    assert_allclose(far.predict(table), near.predict(table), atol=1e-11)


def test_squares_of_calendar_years():
    table = panel(seeded("squares")).eval("year = t + 2000")
    far, near = (of.fit(f"y ~ a | unit[{t}, {t}**2]", data=table) for t in ("year", "t"))
    assert_allclose(far.coef, near.coef, rtol=1e-10)
    assert_allclose(far.predict(table), near.predict(table), atol=1e-7)


@pytest.mark.parametrize("period", [10**7, 3600, 60])
@pytest.mark.parametrize("levels", ["t", "half:t"])
def test_slopes_of_timestamps_without_their_levels(levels, period):
    rng = seeded("no levels")
    table = panel(rng).eval("half = unit % 2")
    table = table[table.groupby(["half", "t"]).t.transform("size") > 1]
    table["since"] = period * table.t + rng.integers(period, size=len(table))
    table["when"] = 1_700_000_000 + table.since
    options = {"data": table, "cluster": "state", "cov_type": "CR2"}
    m = of.fit(f"y ~ a + b | {levels} + unit[[when]]", **options)
    # Within each part of the panel that the levels join, one unit's slope is traded for the sum of
    # them all, which beside the levels is as good as the centred time.
    parts = dummies(table.half.to_numpy()) if "half" in levels else np.ones((len(table), 1))
    slopes = columns(table, "unit*when")[:, parts.shape[1] :] / 1.7e9
    common = parts * table.since.to_numpy()[:, None] / period
    nuisance = np.hstack([slopes, common, columns(table, levels)])
    x = table[["a", "b"]].to_numpy()
    truth = Textbook(x, nuisance, table.y.to_numpy(), table.state.to_numpy())
    assert_allclose(m.coef, truth.coef, rtol=1e-9)
    assert_allclose(m.cov, truth.cr2(), rtol=1e-7)
    assert_allclose(m.predict(table), fitted_values(truth, table, None), atol=1e-7)
    assert m.edf == 2 + np.linalg.matrix_rank(nuisance)


def test_steep_trends_leave_the_small_residuals():
    table = panel(seeded("steep"))
    table["a"] = np.round(table.a * 1024) / 1024
    plain = of.fit("y ~ a | unit[t] + t", data=table)
    table["a"] += 2.0**16 * table.unit * table.t
    assert_allclose(of.fit("y ~ a | unit[t] + t", data=table).coef, plain.coef, rtol=1e-8)


def test_a_chain_of_firms_converges():
    rng = seeded("chain")
    worker, firm, t = line_of_firms(rng, 120, 40, 0.3)
    table = pd.DataFrame({"worker": worker, "firm": firm, "t": t, "state": 0})
    table[["a", "b", "y"]] = rng.normal(size=(len(t), 3))
    table = table[table.groupby("firm").t.transform("size") > 1]
    for absorbed, terms in (("worker[t] + firm", "worker*t"), ("worker + firm[t]", "firm*t")):
        m = of.fit(f"y ~ a + b | {absorbed}", data=table)
        assert_allclose(m.coef, textbook(table, f"worker firm {terms}").coef, rtol=1e-9)


def test_a_level_that_cannot_identify_its_slope():
    table = panel(seeded("constant"))
    table.loc[table.unit == 3, "u"] = 0.1
    table.loc[table.unit == 4, "u"] = 0.3 * table.t + 1
    m = pickle.loads(pickle.dumps(of.fit("y ~ a + b | unit[t, u]", data=table)))
    truth = textbook(table, "unit unit*t unit*u")
    assert m.edf == 2 + np.linalg.matrix_rank(truth.nuisance) == 2 + 3 * 24 - 2
    assert m.effects["unit[[u]]"][3] == m.effects["unit[[u]]"][4] == 0
    assert_allclose(m.predict(table), fitted_values(truth, table, None), atol=1e-10)
    new = {"a": [0] * 5, "b": [0] * 5, "unit": [3, 3, 4, 4, 5], "t": [20] * 5}
    predicted = m.predict(new | {"u": [0.1, 0.2, 7, 8, 9]})
    assert np.isnan(predicted).tolist() == [False, True, False, True, False]


def test_a_column_that_the_slopes_absorb_is_named():
    table = panel(seeded("absorbed")).eval("trend = (2000 + t) * state")
    with pytest.warns(np.exceptions.RankWarning, match="absorb.*trend"):
        m = of.fit("y ~ a + trend | unit[t]", data=table)
    assert_allclose(m.coef, [of.fit("y ~ a | unit[t]", data=table).coef[0], 0])


def test_missing_values_and_several_targets():
    table = panel(seeded("gaps"))
    table.loc[[3, 9], "u"] = np.nan
    table["z"] = table.z.mask(table.unit == 2)
    table["none"] = np.nan
    with pytest.raises(ValueError, match=r"'u' has a missing value .* at row 3"):
        of.fit("y ~ a | unit[u]", data=table)
    with pytest.warns(np.exceptions.RankWarning, match="no observations"):
        both = of.fit("y + z + none ~ a | unit[u] + t", data=pl.from_pandas(table), missing="drop")
    both = pickle.loads(pickle.dumps(both))
    for j, target in enumerate("yz"):
        rows = table.dropna(subset=["u", target])
        alone = of.fit(f"{target} ~ a | unit[u] + t", data=rows)
        assert_allclose(both.stderr[:, j], alone.stderr)
        assert_allclose(both.predict(rows)[:, j], alone.predict(rows), atol=1e-10)
    assert np.isnan(both.predict(table)[[3, 9]]).all()
    assert np.isnan(both.effects["unit[[u]]"][2]).tolist() == [False, True, True]


def test_they_go_with_absorb_a_penalty_a_dot_and_the_tables():
    table = panel(seeded("options"))
    m = of.fit("y ~ . | unit[u]", data=table[["y", "a", "unit", "u", "t"]], absorb="t")
    assert m.names == ["a"]
    assert_allclose(m.predict(table), of.fit("y ~ a | unit[u] + t", data=table).predict(table))
    assert "unit[[u]]" in str(m.summary()) and "unit[[u]]" in str(of.compare([m]))
    basis = orth(columns(table, "unit unit*u"))
    x = table.a - basis @ (basis.T @ table.a)
    ridge = of.fit("y ~ a | unit[u]", data=table, l2=9.0)
    assert_allclose(ridge.coef, x @ table.y / (x @ x + 9))


def test_new_rows_are_checked():
    table = panel(seeded("new rows"))
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(table.t, "D")
    m = of.fit("y ~ a | unit[day]", data=table)
    with pytest.warns(UserWarning, match="never saw") as caught:
        assert np.isnan(m.predict(table.assign(unit=99))).all()
    assert len(caught) == 1
    with pytest.raises(ValueError, match="day must hold dates"):
        m.predict(table.assign(day=1))


def test_other_brackets_are_still_python():
    table = panel(seeded("python"))
    table["code"] = table.state.astype(str) + "x"
    region_of = np.arange(24) % 6  # noqa: F841
    expected = of.fit("y ~ a | state", data=table).coef
    assert_allclose(of.fit("y ~ a | region_of[unit]", data=table).coef, expected)
    assert_allclose(of.fit("y ~ a | I(code.str[0])", data=table).coef, expected)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a | unit[name]", {}, "name"),
        ("y ~ a | unit[y]", {}, "both sides"),
        ("y ~ a | unit[nothing]", {}, "nothing"),
        ("y ~ a | unit[spline(t, 4)]", {}, "spline"),
        ("y ~ a | unit[poly(t, 2)]", {}, "several columns"),
        ("y ~ a | unit[t]:state[u]", {}, "two lists"),
        ("y ~ a | unit[endless]", {}, "'endless' has inf"),
        ("y ~ 0 + a | unit[[t]]", {}, "intercept"),
        ("y ~ a | unit[t]", {"cov_type": "HC3"}, "leverages"),
        ("y ~ a | unit[[t]]", {"loss": "absolute"}, "absorbed"),
    ],
)
def test_bad_input_is_refused(formula, options, message):
    table = panel(seeded("bad")).assign(name="text", endless=np.inf)
    with pytest.raises((ValueError, TypeError), match=message):
        of.fit(formula, data=table, **options)


def test_only_fit_absorbs_them():
    table = panel(seeded("elsewhere"))
    with pytest.raises(ValueError, match="only by fit"):
        of.Accumulator("y ~ a | unit[[t]]").add(data=table)
    with pytest.raises(ValueError, match="fixed effects"):
        of.fit_by("y ~ a | unit[[t]]", data=table, by="state")
