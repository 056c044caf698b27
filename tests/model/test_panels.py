"""`panel`: lags by unit and time, Newey-West within units, and Driscoll-Kraay."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.datasets import grunfeld

import orthofit as of
from support import seeded
from support.datasets import r_result
from support.panels import dummies

FIRMS = grunfeld.load_pandas().data
KEY = ("unit", "t")


@pytest.mark.parametrize(
    "name",
    ["DK lag0", "DK lag2", "DK lag4", "NW lag2", "NW lag4", "DK unbalanced", "NW unbalanced"],
)
def test_the_covariances_are_those_of_fixest(name):
    kind, case = name.split()
    expected = r_result(f"{kind}_grunfeld_{case}_raw")
    table, formula, lags = FIRMS, "invest ~ value + capital | firm", case[-1]
    if case == "unbalanced":
        table, formula, lags = FIRMS[np.arange(1, 221) % 7 != 0], f"{formula} + year", 2
    m = of.fit(
        formula,
        data=table.sample(frac=1, random_state=1),
        panel=("firm", "year"),
        cov_type="HAC" if kind == "NW" else "DK",
        lags=int(lags),
    )
    for found, key in ((m.coef, "coef"), (m.stderr, "se"), (m.pvalues, "p")):
        assert_allclose(found, list(expected[key].values()), rtol=1e-9)


def panel(rng, units=12, periods=14):
    """An unbalanced panel in shuffled order, in which no unit has period 6."""
    unit, t = np.divmod(np.arange(units * periods), periods)
    table = pd.DataFrame({"unit": unit, "t": t, "w": rng.lognormal(size=len(t))})
    table[["x", "z", "y", "v"]] = rng.normal(size=(len(t), 4)) + np.sin(t)[:, None]
    table = table[(rng.random(len(t)) < 0.85) & (t != 6)]
    return table.sample(frac=1, random_state=0).reset_index(drop=True)


def earlier(table, values, k=1):
    """The values of `k` periods before, looked up row by row."""
    by_key = dict(zip(zip(table.unit, table.t, strict=True), values, strict=True))
    return np.array([by_key.get((unit, t - k), np.nan) for unit, t in by_key])


@pytest.mark.parametrize("lags", [None, 0, 3, 1000])
@pytest.mark.parametrize("cov_type", ["HAC", "DK"])
@pytest.mark.parametrize("stretch", [0, 10**6])
def test_the_covariances_weigh_each_pair_of_rows(cov_type, lags, stretch):
    table = panel(seeded("pairs"))
    table["t"] += stretch * (table.t > 9)
    table["v"] = table.v.mask((table.t == 2) | (table.unit == 5))
    options = {"panel": KEY, "cov_type": cov_type, "lags": lags, "weights": "w", "missing": "drop"}
    m = pickle.loads(pickle.dumps(of.fit("y + v ~ x + z | unit", data=table, **options)))
    for j, target in enumerate("yv"):
        rows = table.dropna(subset=target)
        unit, t, roots = rows.unit.to_numpy(), rows.t.to_numpy(), np.sqrt(rows.w.to_numpy())
        a = np.column_stack([rows.x, rows.z, dummies(unit)]) * roots[:, None]
        b = rows[target].to_numpy() * roots
        scores = np.linalg.pinv(a)[:2] * (b - a @ np.linalg.lstsq(a, b)[0])
        kernel = np.maximum(1 - abs(t - t[:, None]) / (1 + (2 if lags is None else lags)), 0)
        kernel *= (unit == unit[:, None]) | (cov_type == "DK")
        assert_allclose(m.cov[..., j], scores @ kernel @ scores.T, rtol=1e-9)
        assert_array_equal(m.df_test[:, j], len(set(t)) - 1)
    name = "Newey-West within units" if cov_type == "HAC" else "Driscoll-Kraay"
    assert name in str(m.summary()) and name in str(of.compare([m]))


def test_arrays_take_columns_or_the_levels_of_an_index():
    table = panel(seeded("arrays"))
    expected = of.fit("y ~ x", data=table, panel=KEY, cov_type="DK").stderr
    indexed = table.set_index(["unit", "t"])
    for x, y, options in [
        (table.x.to_numpy(), table.y, {"panel": (table.unit.astype(str), list(table.t))}),
        ("x", "y", {"data": table, "panel": list(KEY)}),
        (indexed[["x"]], indexed.y, {"panel": KEY}),
        (indexed.x, indexed.y, {"panel": indexed.index}),
    ]:
        assert_allclose(of.fit(x, y, cov_type="DK", **options).stderr, expected)


SHIFTS = {
    "lag(x)": lambda d: earlier(d, d.x),
    "lag(x, 2)": lambda d: earlier(d, d.x, 2),
    "lag(x, k=-1)": lambda d: earlier(d, d.x, -1),
    "lag(x, 0)": lambda d: d.x,
    "lead(x, k=3)": lambda d: earlier(d, d.x, -3),
    "diff(x)": lambda d: d.x - earlier(d, d.x),
    "diff(x, 2)": lambda d: d.x - earlier(d, d.x, 2),
    "lag(y)": lambda d: earlier(d, d.y),
    "lag(diff(x), 2)": lambda d: earlier(d, d.x - earlier(d, d.x), 2),
    "diff(lag(x))": lambda d: earlier(d, d.x) - earlier(d, d.x, 2),
    "diff(np.log(w))": lambda d: np.log(d.w / earlier(d, d.w)),
    "diff(x > 0)": lambda d: (d.x > 0) - earlier(d, 1.0 * (d.x > 0)),
    "lag(x > 0)": lambda d: earlier(d, 1.0 * (d.x > 0)),
    "I(x * lag(x) + 1)": lambda d: d.x * earlier(d, d.x) + 1,
    "lag(x).fillna(0)": lambda d: np.nan_to_num(earlier(d, d.x)),
    "lag(x):v": lambda d: earlier(d, d.x) * d.v,
}


@pytest.mark.filterwarnings("ignore:.*dropped as singletons")
@pytest.mark.parametrize(("term", "values"), SHIFTS.items(), ids=SHIFTS)
def test_shifts_go_by_unit_and_time(term, values):
    table = panel(seeded("shifts"))
    m = of.fit(f"y ~ z + {term} | unit", data=table, panel=KEY, weights="w", cluster="unit")
    made = table.assign(made=values(table))
    expected = of.fit("y ~ z + made | unit", data=made, weights="w", cluster="unit", missing="drop")
    assert m.nobs == expected.nobs
    assert_allclose([m.coef, m.stderr], [expected.coef, expected.stderr], rtol=1e-10)
    assert_allclose(pickle.loads(pickle.dumps(m)).predict(table), expected.predict(made))


@pytest.mark.parametrize("key", [KEY, None])
@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize(
    "inner", ["np.where(x > 0, x, 0)", "x.clip(0).values", "center(x.clip(0))"]
)
def test_a_shifted_array_keeps_its_rows_under_any_index(inner, offset, key):
    table = panel(seeded("index")).sample(frac=1, random_state=1)
    table.index += offset
    values = table.x.clip(0).to_numpy()
    change = values - (earlier(table, values) if key else np.append(np.nan, values[:-1]))
    m = of.fit(f"y ~ diff({inner}) + I(z * diff({inner}))", data=table, panel=key, missing="drop")
    made = table.assign(change=change)
    expected = of.fit("y ~ change + change:z", data=made, missing="drop")
    assert_allclose(m.coef, expected.coef)
    assert_allclose(m.predict(table), expected.predict(made))


@pytest.mark.parametrize(
    "term", ["lag(scale(x))", "scale(x).groupby(unit).shift()", "lag(bs(x, degree=1)[1])"]
)
def test_a_row_that_is_left_out_supplies_its_own_transformed_value(term):
    table = panel(seeded("left out"))
    table = table.assign(t=table.groupby("unit").cumcount(), y=table.y.mask(abs(table.x) > 1.5))
    m = of.fit(f"y ~ {term}", data=table, panel=KEY, missing="drop")
    # Each transform is a line in x, which changes no fitted value.
    made = table.assign(made=earlier(table, table.x))
    expected = of.fit("y ~ made", data=made, missing="drop")
    assert_allclose([m.rss, m.tvalues[1]], [expected.rss, expected.tvalues[1]])


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        ("lag(C(t))", r"levels of C\(t\) for numbers.*C\(lag\(x\)\)"),
        ("diff(poly(x, 2))", "diff takes one column"),
        ("lag(outside)", "must read a column of the data"),
    ],
)
def test_what_cannot_be_shifted_is_refused(term, cause):
    table = panel(seeded("refused"))
    outside = table.x.to_numpy()  # noqa: F841
    with pytest.raises(ValueError, match=cause):
        of.fit(f"y ~ {term}", data=table, panel=KEY)


def test_targets_levels_transforms_and_slopes_may_be_shifted():
    table = panel(seeded("anywhere"))
    table["g"] = np.where(table.x > 0, "up", "down")
    formula = "diff(y) + v ~ lag(g) + scale(lag(z)) + C(t) | unit[lag(w)]"
    m = of.fit(formula, data=table, panel=KEY)
    made = table.assign(
        dy=table.y - earlier(table, table.y), up=earlier(table, 1.0 * (table.x > 0))
    )
    made = made.assign(z=earlier(table, table.z), w=earlier(table, table.w)).dropna()
    assert_allclose(m.coef, of.fit("dy + v ~ up + scale(z) + C(t) | unit[w]", data=made).coef)


HELD = {
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "dict": lambda d: d.to_dict("list"),
    "index": lambda d: d.set_index(["unit", "t"]),
    "nullable": lambda d: d.convert_dtypes(),
    "text": lambda d: d.assign(unit=d.unit.astype(str)),
    "every fifth year": lambda d: d.assign(t=1950 + 5 * d.t),
    "nanoseconds": lambda d: d.assign(t=2**60 + 7 * d.t),
    "months": lambda d: d.assign(t=pd.date_range("2020", periods=14, freq="ME")[d.t]),
    "periods": lambda d: d.assign(t=pd.period_range("2020", periods=14, freq="Q")[d.t]),
}


@pytest.mark.parametrize("held", HELD.values(), ids=HELD)
def test_tables_as_people_hold_them(held):
    table = panel(seeded("held"))
    expected, m = (
        of.fit("y ~ lag(x) + diff(z)", data=data, panel=KEY, cov_type="HAC")
        for data in (table, held(table))
    )
    assert_allclose([m.coef, m.stderr], [expected.coef, expected.stderr], rtol=1e-12)
    m = pickle.loads(pickle.dumps(m))
    assert_allclose(m.predict(held(table)), expected.predict(table), rtol=1e-10)
    # New rows keep the fit's step, though theirs seems twice as long.
    assert np.isnan(m.predict(held(table[table.t % 2 == 0]))).all()


def test_only_gaps_in_time_are_left_out_unasked():
    table = panel(seeded("missing"))
    has_lag = ~np.isnan(earlier(table, table.x))
    options = {"panel": KEY, "cov_type": "DK"}
    whole = of.fit("y ~ lag(x)", data=table, **options)
    assert (
        of.fit("y ~ lag(x)", data=table.assign(y=table.y.where(has_lag)), **options).rss
        == whole.rss
    )
    row = np.flatnonzero(has_lag & ~np.isnan(earlier(table, table.x, -1)))[0]
    for name, shown in (("x", r"'lag\(x\)'"), ("y", "'y'"), ("unit", "unit"), ("t", "time")):
        gappy = table.assign(**{name: table[name].mask(table.index == row)})
        with pytest.raises(ValueError, match=f"{shown}.* has a missing value"):
            of.fit("y ~ lag(x)", data=gappy, **options)
        lost = whole.nobs - of.fit("y ~ lag(x)", data=gappy, missing="drop", **options).nobs
        assert lost == (1 if name in "xy" else 2)


def test_without_a_panel_they_go_by_row():
    table = panel(seeded("rows"))
    m = of.fit("y ~ lead(x) + diff(z, k=2) + lag(v, offset=2)", data=table, missing="drop")
    x = np.column_stack([table.x.shift(-1), table.z.diff(2), table.v.shift(2)])
    assert_allclose(m.coef, of.fit(x, table.y, missing="drop").coef)
    with pytest.raises(ValueError, match="later rows"):
        of.rolling("y ~ lead(x)", data=table, window=9, missing="drop")


TABLE = panel(seeded("bad"))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (
            "y ~ x",
            {"panel": KEY, "data": TABLE.iloc[[0, 1, 2, 1]]},
            "rows 1 and 3 have the same unit",
        ),
        ("y ~ x", {"panel": "unit"}, "a pair"),
        ("y ~ x", {"panel": ("unit", "unit")}, "twice"),
        ("y ~ x", {"panel": ("unit", "year")}, "no column 'year'"),
        ("y ~ x", {"panel": ("unit", "w")}, "whole numbers or dates"),
        ("y ~ x", {"panel": ("unit", [1, 2])}, "rows"),
        ("y ~ x", {"panel": KEY, "time": "t", "cov_type": "HAC"}, "leave out time"),
        ("y ~ x", {"panel": KEY, "cov_type": "DK", "cluster": "unit"}, "two kinds"),
        ("y ~ x", {"panel": KEY, "cov_type": "DK", "l2": 1.0}, "penalty"),
        ("y ~ x", {"panel": KEY, "lags": 2}, "HAC"),
        ("y ~ x", {"panel": KEY, "cov_type": "DK", "data": TABLE[TABLE.t == 1]}, "one period"),
        ("y ~ x", {"panel": KEY, "data": pl.from_pandas(TABLE).lazy()}, "panel"),
        ("y ~ x | unit[[t]]", {"data": pl.from_pandas(TABLE).lazy()}, "absorbing"),
        ("y ~ x", {"cov_type": "DK"}, "needs panel"),
        ("y ~ x", {"cov_type": "HAC", "time": "t"}, r"panel=\(unit, time\)"),
        ("y ~ x | unit", {"cov_type": "HAC"}, r"panel=\(unit, time\)"),
        ("y ~ lag(x) | unit", {}, r"panel=\(unit, time\)"),
        ("y ~ diff(x)", {"cluster": "unit"}, r"panel=\(unit, time\)"),
        ("y ~ x.shift()", {"panel": KEY}, r"lag\(x\)"),
        ("y ~ lag(x, 0.5)", {"panel": KEY}, "k must be an integer"),
        ("y ~ lag(x, 10**30)", {"panel": KEY}, "k must be at most"),
        ("y ~ lag(x, 99)", {"panel": KEY}, r"lag\(x, 99\)' has only missing"),
        ("y ~ lag(x)", {"panel": (TABLE.unit, TABLE.t)}, "names of two columns"),
    ],
)
def test_bad_input_is_refused(formula, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        of.fit(formula, **{"data": TABLE} | options)


def test_new_rows_must_be_a_panel_like_the_fitted_one():
    table = TABLE.assign(t=2 * TABLE.t)
    m = of.fit("y ~ lag(x)", data=table, panel=KEY)
    for new, message in [
        (table.drop(columns="t"), "no column 't'"),
        (TABLE, "the fit's step, which is 2"),
        (table.assign(t=pd.to_datetime(table.t, unit="D")), "must be numbers"),
        (pd.concat([table, table], ignore_index=True), "same unit"),
    ]:
        with pytest.raises(ValueError, match=message):
            m.predict(new)
    with pytest.raises(ValueError, match="other rows of the panel"):
        m.plot(table, against="x")
    assert of.fit("y ~ x", data=table, panel=KEY).predict({"x": [1.0]}).shape == (1,)


def test_lags_serve_as_instruments():
    expected = r_result("iv_grunfeld_fe_iid")
    formula = "invest ~ capital | firm + year | value ~ lag(value) + lag(value, 2)"
    m = of.fit(formula, data=FIRMS[::-1], panel=("firm", "year"))
    assert_allclose(m.stderr[::-1], list(expected["se"].values()), rtol=1e-9)


@pytest.mark.parametrize("cov_type", ["HAC", "DK"])
def test_instruments_go_with_slopes_and_both_covariances(cov_type):
    table = TABLE.eval("x = x + 3 * z")
    absorbed, explicit = (
        pickle.loads(pickle.dumps(of.fit(formula, data=table, panel=KEY, cov_type=cov_type)))
        for formula in ("y ~ lag(v) | unit[t] | x ~ z", "y ~ lag(v) + C(unit) * t | x ~ z")
    )
    assert_allclose(absorbed.stderr, explicit.stderr[[1, -1]], rtol=1e-9)
    assert_allclose(absorbed.predict(table), explicit.predict(table), atol=1e-9)
    assert_allclose(absorbed.first_stage.predict(table), explicit.first_stage.predict(table))


@pytest.mark.parametrize(
    "options",
    [{"loss": "huber"}, {"quantile": 0.3}, {"l1": 2.0}, {"bounds": (0, None)}, {"sigma": "w"}],
    ids=str,
)
def test_other_estimators_take_lags_but_not_the_covariances(options):
    made = TABLE.assign(made=earlier(TABLE, TABLE.x))
    expected = of.fit("y ~ z + made", data=made, missing="drop", **options)
    assert_allclose(of.fit("y ~ z + lag(x)", data=TABLE, panel=KEY, **options).coef, expected.coef)
    for errors in ({"cov_type": "DK"}, {"cov_type": "CR2", "cluster": "unit"}):
        with pytest.raises(ValueError, match=r"cov_type|cluster"):
            of.fit("y ~ z", data=TABLE, panel=KEY, **options, **errors)


@pytest.mark.filterwarnings("error")
def test_a_period_that_its_lag_leaves_out_is_no_unseen_level():
    rng, row = np.random.default_rng(0), np.arange(40)
    table = pd.DataFrame({"u": row // 5, "t": row % 5, "x": rng.random(40), "y": rng.random(40)})
    model = of.fit("y ~ lag(x) + C(t)", data=table, panel=("u", "t"))
    a = np.column_stack([np.roll(table.x, 1), np.eye(5)[table.t, 1:]])[table.t > 0]
    assert_allclose(
        model.predict(table)[table.t > 0], a @ np.linalg.lstsq(a, table.y[table.t > 0])[0]
    )
    assert np.isnan(model.residuals(table)[table.t == 0]).all()
    with pytest.warns(UserWarning, match="never saw.*: 5$"):
        model.predict(table.assign(t=table.t + 1))


@pytest.mark.parametrize("term", ["lag(C(k, ref=1))", "I(C(k, ref=1))"])
def test_a_reference_level_belongs_outermost(term):
    with pytest.raises(ValueError, match=r"put it outermost, as in C\(lag\(g\), ref"):
        of.fit(f"y ~ {term}", data={"y": [1, 2, 3], "k": [0, 1, 1]})
