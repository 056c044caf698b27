"""A product loses its reference level where the effects absorb its sum; and `plot_coef`."""

import pickle

import matplotlib
import numpy as np
import pandas as pd
import pytest
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose

import orthofit as of

matplotlib.use("Agg")
from matplotlib import pyplot

STUDY = "y ~ C(t, ref=-1):treated | unit + year"
PERIODS = [-3, -2, 0, 1, 2]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def panel(seed=0):
    """An unbalanced panel in shuffled order, in which every third unit is treated from 2003."""
    rng = np.random.default_rng(seed)
    unit, year = np.divmod(rng.permutation(360)[:320], 6)
    table = pd.DataFrame({"unit": unit, "year": 2000 + year, "t": year - 3})
    table["treated"] = (unit % 3 == 0).astype(int)
    table["x"], table["z"], table["y2"] = rng.normal(size=(3, 320))
    table["y"] = unit % 5 + year + table.treated * (table.t >= 0) + rng.normal(size=320)
    table["weight"] = rng.uniform(1, 2, 320)
    return table


def by_dummies(table, **options):
    columns = {str(t): table.treated * (table.t == t) for t in PERIODS}
    return of.fit(columns, table.y, absorb=[table.unit, table.year], **options)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("formula", "kind"),
    [
        (STUDY, int),
        (STUDY, bool),
        (STUDY, np.float32),
        (STUDY, str),
        ("y ~ treated:C(t, ref=-1) | year + unit", int),
        ("y ~ C(t, ref=-1):C(treated) | unit + year", int),
    ],
)
def test_the_reference_is_the_level_left_out(formula, kind, seed):
    table = panel(seed)
    expected = by_dummies(table, cluster=table.unit, weights=table.weight)
    given = table.astype({"treated": kind})
    model = of.fit(formula, data=given, cluster="unit", weights="weight")
    assert all(f"[T.{t}]" in name for t, name in zip(PERIODS, model.names, strict=True))
    assert_allclose([model.coef, model.stderr], [expected.coef, expected.stderr], rtol=1e-9)
    residuals = pickle.loads(pickle.dumps(model)).residuals(given)
    assert_allclose(residuals**2 @ table.weight, expected.rss, rtol=1e-10)


def test_the_whole_study_is_tested_by_its_name():
    model = of.fit(STUDY, data=panel(), cluster="unit")
    assert_allclose(model.test("t:treated").statistic, model.fvalue, rtol=1e-9)
    assert_allclose(model.anova().statistic, [model.fvalue], rtol=1e-9)


def test_every_level_stays_where_the_sum_is_not_absorbed():
    table = panel()
    assert of.fit("y ~ C(t, ref=-1):x | unit + year", data=table).rank == 6
    assert of.fit("y ~ C(t, ref=-1):treated | year", data=table).rank == 6
    table.loc[0, "treated"] = 1 - table.treated[0]
    assert of.fit(STUDY, data=table).rank == 6


def test_only_the_observations_decide_whether_the_sum_is_absorbed():
    table = panel()
    table.loc[0, ["treated", "y"]] = 1 - table.treated[0], np.nan
    model = of.fit(STUDY, data=table, missing="drop")
    assert_allclose(model.coef, by_dummies(table[1:]).coef, rtol=1e-9)


def test_a_term_that_is_written_and_absorbed_still_gets_its_warning():
    with pytest.warns(RankWarning, match="absorb 'treated'"):
        model = of.fit("y ~ treated + C(t, ref=-1):treated | unit + year", data=panel())
    assert_allclose(model.coef[1:], by_dummies(panel()).coef, rtol=1e-9)


def test_an_instrument_loses_its_reference_too():
    table = panel()
    table["x"] += 3 * table.treated * (table.t >= 0)
    model = of.fit("y ~ 1 | unit + year | x ~ C(t, ref=-1):treated", data=table)
    assert model.weak_instruments.df[0] == 5


def intervals(ax, axis, series=0):
    return [segment[:, axis] for segment in ax.collections[series].get_segments() if len(segment)]


@pytest.mark.parametrize(
    "term", ["t", "treated", "t:treated", "C(t,ref=-1):treated", "treated:C(t, ref=-1)"]
)
def test_levels_are_drawn_in_order_with_the_reference_at_zero(term):
    model = of.fit("y ~ x + C(t, ref=-1):treated | unit + year", data=panel())
    ax = model.plot_coef(term, level=0.9)
    assert_allclose(ax.lines[0].get_xydata().T, [range(-3, 3), np.insert(model.coef[1:], 2, 0)])
    assert_allclose(intervals(ax, 1), model.conf_int(0.9)[1:])
    assert ax.get_xlabel() == "t"
    assert "90% interval" in ax.get_ylabel()


def test_a_coefficient_that_is_not_identified_is_not_drawn():
    table = panel()
    expected = of.fit(STUDY, data=table).plot_coef().lines[0].get_xydata()
    with pytest.warns(RankWarning):
        coded = of.fit(STUDY, data=table.assign(t=table.t.where(table.treated == 1, -1000)))
    assert_allclose(coded.plot_coef().lines[0].get_xydata(), expected)
    with pytest.warns(RankWarning):
        listed = of.fit("y ~ x + treated | unit", data=table)
    assert_allclose(listed.plot_coef().lines[0].get_xdata(), [listed.coef[0], np.nan])


@pytest.mark.parametrize("options", [{"l2": 1}, {"l1": 1}, {"quantile": [0.3, 0.7]}])
def test_penalised_coefficients_and_each_quantile_are_drawn(options):
    model = of.fit("y ~ x + z", data=panel(), **options)
    drawn = [line.get_xdata() for line in model.plot_coef().lines[:-1]]
    assert_allclose(np.squeeze(drawn).T, model.coef[1:])


def test_a_lone_term_needs_no_name_and_text_keeps_its_declared_order():
    table = panel()
    stages = pd.Categorical.from_codes(table.t + 3, ["$f$", "e", "d", "c", "b", "a"])
    model = of.fit("y ~ C(stage, ref='d')", data=table.assign(stage=stages))
    _, given = pyplot.subplots()
    assert model.plot_coef(ax=given) is given
    assert [label.get_text() for label in given.get_xticklabels()] == list(stages.categories)
    assert_allclose(given.lines[0].get_ydata(), np.insert(model.coef[1:], 2, 0))


def test_several_terms_are_listed_by_name_for_each_target():
    model = of.fit("y + y2 ~ x + z + C(treated) + powers(t, 2)", data=panel())
    ax = model.plot_coef()
    assert [label.get_text() for label in ax.get_yticklabels()] == model.names[1:]
    for k in range(2):
        assert_allclose(ax.lines[k].get_xdata(), model.coef[1:, k])
        assert_allclose(intervals(ax, 0, k), model.conf_int()[1:, :, k])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["y", "y2"]
    assert_allclose(model.plot_coef("z").lines[0].get_xdata(), model.coef[2, 0])


def test_a_fit_with_no_errors_has_only_points():
    table = panel()
    model = of.fit(table[["x", "z"]].to_numpy(), table.y, l2=1)
    ax = model.plot_coef()
    assert_allclose(ax.lines[0].get_xdata(), model.coef[1:])
    assert intervals(ax, 0) == []


def test_a_fit_with_instruments_has_every_plot():
    table = panel().eval("x = x + 2 * z")
    model = of.fit("y ~ treated | x ~ z", data=table)
    assert_allclose(model.plot_coef().lines[0].get_xdata(), model.coef[1:])
    assert model.plot(table, against="x").get_xlabel() == "x"
    assert model.plot(table).figure.axes[-1].get_xlabel() == "fitted value"
    assert len(model.plot_diagnostics(table)) == 2
    assert len(model.first_stage.plot_diagnostics(table)) == 3


def test_a_term_that_is_unknown_or_ambiguous_is_refused():
    model = of.fit("y ~ C(t):x + C(t):z", data=panel())
    with pytest.raises(ValueError, match="no term 'year'"):
        model.plot_coef("year")
    with pytest.raises(ValueError, match="several terms use 't'"):
        model.plot_coef("t")
    with pytest.raises(ValueError, match="nothing to plot"):
        of.fit("y ~ 1", data=panel()).plot_coef()
