"""A formula means what a statistician reads, or is refused with the spelling that does."""

import math
import pickle
import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold, TimeSeriesSplit

import orthofit as of
import orthofit.dask
from support import seeded

pytestmark = pytest.mark.filterwarnings("error")


def make_table(rows=60):
    rng = seeded("meaning")
    table = pd.DataFrame(rng.normal(3, 1, (rows, 4)) ** 2, columns=["x", "z", "w", "y"])
    return table.assign(
        age=rng.integers(20, 60, rows),
        firm=np.arange(rows) * 4 // rows,
        g=rng.choice(list("abc"), rows),
        p=rng.random(rows) < 0.5,
        q=rng.random(rows) < 0.5,
    )


T = make_table()


class TestOperators:
    @pytest.mark.parametrize(
        ("terms", "expected"),
        [
            ("age + age**2", [T.age, T.age**2]),
            ("age + age^2", [T.age, T.age**2]),
            ("I(age^2)", [T.age**2]),
            ("I(2 * age^2 + 1)", [2 * T.age**2 + 1]),
            ("I(-x^2)", [-(T.x**2)]),
            ("I((age - 40)^2)", [(T.age - 40) ** 2]),
            ("x^0.5 + z**-1", [T.x**0.5, 1 / T.z]),
            ("np.log(x)^2:z", [np.log(T.x) ** 2 * T.z]),
            ("(x + z)**2", [T.x, T.z, T.x * T.z]),
            ("(x + z)^2 - x:z", [T.x, T.z]),
            ("I(p + q)", [1 * T.p + T.q]),
            ("I((x > 9) + (x > 4) - q)", [1 * (T.x > 9) + (T.x > 4) - T.q]),
            ("I(p & q) + I(p | q) + I(~p)", [T.p & T.q, T.p | T.q, ~T.p]),
            ("sqrt(x) + exp10(z / 9)", [T.x**0.5, 10 ** (T.z / 9)]),
            ("x.clip(2, 9).round()", [T.x.clip(2, 9).round()]),
            ("I(g == '^')", [0 * T.x]),
        ],
        ids=lambda each: each if isinstance(each, str) else "",
    )
    def test_what_they_make(self, terms, expected):
        found = of.design_matrix(f"y ~ {terms}", T)[0][:, 1:]
        assert_allclose(found, np.column_stack(expected).astype(float), rtol=1e-14)

    def test_a_power_of_the_target(self):
        assert_allclose(of.design_matrix("y^2 ~ x", T)[1], T.y**2)

    @pytest.mark.parametrize(
        ("formula", "spelling"),
        [
            ("y ~ age + (age - 40)**2", "I((age - 40) ** 2)"),
            ("y ~ (x - z)^2", "I((x - z) ** 2)"),
            ("y ~ (age)**2", "I(age ** 2)"),
            ("y ~ age:age", "I(age * age)"),
            ("y ~ age*age", "I(age * age)"),
            ("y ~ age * x * age", "I(age * x * age)"),
            ("y ~ 1/x", "I(1 / x)"),
            ("y ~ x/2", "I(x / 2)"),
            ("y ~ 2*x", "I(2 * x)"),
            ("y ~ z + age - 40", "I(age - 40)"),
            ("y ~ x - w", "I(x - w)"),
            ("y - w ~ x", "I(y - w)"),
            ("y / w ~ x", "I(y / w)"),
            ("y - 1 ~ x", "I(y - 1)"),
            ("y ~ y + x", "lag(y)"),
            ("y + z ~ x:z", "lag(z)"),
            ("y ~ I(age^firm)", "**"),
            ("y ~ I(p^1)", "!="),
        ],
    )
    def test_what_would_mean_something_else_is_refused(self, formula, spelling):
        with pytest.raises(ValueError, match=re.escape(spelling)):
            of.fit(formula, data=T)


class TestNames:
    def test_a_dot_keeps_columns_that_are_named_by_numbers(self):
        x = T[["x", "z", "w"]].to_numpy()
        model = of.fit("y ~ .", data=pd.DataFrame(x).assign(y=T.y))
        assert model.names == ["intercept", "0", "1", "2"]
        assert_allclose(model.coef, of.fit(x, T.y).coef)

    @pytest.mark.parametrize("target", ["scale(y)", "np.log(y / w)", "I(y - w.mean())"])
    def test_a_dot_leaves_out_what_a_target_uses(self, target):
        names = of.fit(f"{target} ~ .", data=T[["x", "y", "w"]]).names
        assert names == ["intercept", "x", *["w"] * ("w" not in target)]

    def test_a_keyword_in_backticks(self):
        table = {"yield": T.x, "in": T.z, "y": T.y}
        model = of.fit("y ~ np.log2(`yield`) + `in`^2", data=table)
        assert model.names == ["intercept", "np.log2(`yield`)", "I(`in` ** 2)"]
        assert_allclose(model.coef, of.fit("y ~ np.log2(x) + I(z**2)", data=T).coef)

    def test_the_callers_functions_win(self):
        def log(v):
            return v + 1

        def scale(v):
            return v * 2

        standardize = lag = smooth = np.sqrt  # noqa: F841
        found = of.design_matrix("y ~ log(x) + scale(z) + standardize(w) + lag(age) + smooth(x)", T)
        expected = [log(T.x), scale(T.z), T.w**0.5, T.age**0.5, T.x**0.5]
        assert_allclose(found[0][:, 1:], np.column_stack(expected))

    def test_nothing_else_of_the_callers_does(self):
        C, scale, log, atan = 1.0, 3, math.log, math.atan  # noqa: F841
        found = of.design_matrix("y ~ C(firm) + I(scale * scale(x)) + log(z) + atan(w)", T)[0]
        expected = [3 * (T.x - T.x.mean()) / T.x.std(), np.log(T.z), np.arctan(T.w)]
        assert_allclose(found[:, 4:], np.column_stack(expected))

    def test_a_level_of_the_index(self):
        indexed = T.assign(t=np.arange(60)).set_index(["firm", "t"])
        model = of.fit("y ~ x + np.log1p(t) | firm", data=indexed, cluster="firm")
        plain = of.fit("y ~ x + np.log1p(t) | firm", data=indexed.reset_index(), cluster="firm")
        assert_array_equal([model.coef, model.stderr], [plain.coef, plain.stderr])
        assert_array_equal(model.predict(indexed), plain.predict(indexed.reset_index()))
        assert "firm" not in of.fit("y ~ .", data=indexed).names

    def test_the_index_of_a_dask_frame(self):
        frame = dd.from_pandas(T.set_index("firm"), npartitions=2)
        model = orthofit.dask.fit("y ~ x + C(firm)", data=frame, scheduler="sync")
        assert_allclose(model.coef, of.fit("y ~ x + C(firm)", data=T).coef)

    def test_a_name_in_the_data_is_never_run(self):
        table = {"1/0": T.x, "v0": T.z, "y) + (1/0": T.w, "y": T.y}
        assert_allclose(of.fit("y ~ .", data=table).coef, of.fit("y ~ x + z + w", data=T).coef)


class TestStoredParts:
    @pytest.mark.parametrize(
        "term",
        [
            "I(x - x.mean())",
            "x.clip(upper=x.quantile(0.9))",
            "I(x / np.max(z))",
            "I(x - x.iloc[0])",
            "C(np.digitize(x, x.quantile([0.3, 0.6])))",
            "g.map(z.groupby(g).mean())",
            "spline(x, knots=x.quantile([0.3, 0.6]))",
            "I((t - t.min()) / (t.max() - t.min()))",
        ],
    )
    def test_what_is_learnt_serves_any_rows(self, term):
        table = T.assign(t=pd.date_range("2020-01-01", periods=60, tz="Europe/Paris"))
        model = of.fit(f"y ~ {term}", data=table)
        stored = pickle.dumps(model)
        assert b"pandas" not in stored and b"numpy" not in stored
        assert_allclose(pickle.loads(stored).predict(table[7:9]), model.predict(table)[7:9])

    def test_a_part_of_the_callers_table_is_one_number(self):
        sizes = []
        for rows in (100, 30_000):
            df = make_table(rows)
            formula = "y ~ I(z - df.z.mean())"
            waiting = pickle.dumps(of.Accumulator(formula))
            model, stream = of.fit(formula, data=df), pickle.loads(waiting).add(df)
            assert_allclose([model.coef[0], stream.fit().coef[0]], df.y.mean())
            sizes.append([len(waiting), len(pickle.dumps(model)), len(pickle.dumps(stream))])
        assert np.abs(np.subtract(*sizes)).max() < 20

    def test_the_callers_column_is_not_stored(self):
        df = make_table(5000)
        model = of.fit("y ~ I(x * df.z)", data=df)
        assert_allclose(model.predict(df), of.fit("y ~ x:z", data=df).predict(df))
        assert len(pickle.dumps(model)) < 3000
        with pytest.raises(ValueError, match=r"'df\.z', which has a value for each row"):
            pickle.loads(pickle.dumps(model)).predict(df)

    @pytest.mark.parametrize(
        "term",
        ["x.rank()", "x.cumsum()", "pd.qcut(x, 3)", "np.sort(x)", "demean(x)", "I(x[::-1].values)"],
    )
    def test_anything_else_is_refused_on_other_rows(self, term):
        def demean(v):
            return v - v.mean()

        table = T.sort_values("x", ignore_index=True)
        model = of.fit(f"y ~ {term}", data=table)
        assert np.isfinite(model.predict(table)).all()
        with pytest.raises(ValueError, match="depends on the other rows"):
            model.predict(table[10:30])


class TestMissingValues:
    @pytest.mark.parametrize(
        "hold", [pl.DataFrame, pa.table, lambda t: pd.DataFrame(t).convert_dtypes()]
    )
    def test_integers_are_filled(self, hold):
        table = hold({"k": [1, None, 3, 5], "y": [2.0, 1, 4, 6]})
        assert_allclose(of.fit("y ~ I(k.fillna(0))", data=table).coef, [1, 1])

    def test_a_function_may_fill_gaps_but_not_hide_them(self):
        def impute(v):
            return v.fillna(0)

        def is_large(v):
            return v > 9

        def is_absent(v):
            return v.isna()

        table = T.assign(x=T.x.where(T.index % 6 > 0))
        counts = []
        for term in ("impute(x)", "is_absent(x)", "is_large(x)", "np.digitize(x, [9])"):
            counts.append(of.fit(f"y ~ {term}", data=table, missing="drop").nobs)
        assert counts == [60, 60, 50, 50]

    def test_a_factor_left_with_one_level_is_named(self):
        table = T.assign(x=T.x.where(T.g == "a"))
        with pytest.warns(RankWarning, match="'g' has only the level 'a'"):
            of.fit("y ~ x + g", data=table, missing="drop")

    def test_the_emptiest_column_is_named(self):
        table = T.assign(x=T.x.where(T.index < 20), z=T.z.where(T.index >= 20))
        with pytest.raises(ValueError, match="emptiest is x column 'x', which lacks 40 of 60"):
            of.fit("y ~ .", data=table, missing="drop")

    def test_the_summary_counts_the_rows_dropped(self):
        table = T.assign(x=T.x.where(T.index >= 25))
        stream = of.Accumulator("y ~ x")
        for start in (0, 20, 40):
            stream = pickle.loads(
                pickle.dumps(stream.add(table[start : start + 20], missing="drop"))
            )
        frame = dd.from_pandas(table, npartitions=3)
        for model in (
            of.fit("y ~ x", data=table, missing="drop"),
            stream.fit(),
            orthofit.dask.fit("y ~ x", data=frame, missing="drop", scheduler="sync"),
        ):
            assert "Rows dropped for a missing value: 25" in str(model.summary())
        assert "dropped" not in str(of.fit("y ~ x", data=T).summary())


class TestText:
    @pytest.mark.parametrize(
        "form",
        [
            "${}",
            "1,{}00",
            "{}%",
            "0,{}",
            "1/2{}/2020",
            "2{}.01.2020",
            "2020/01/2{}",
            "Jan 2{}, 2020",
            "{} 500",
            "({})",
        ],
    )
    def test_numbers_and_dates_as_text_are_refused(self, form):
        table = {"g": [form.format(i % 5 + 1) for i in range(60)], "y": T.y.to_numpy()}
        with pytest.raises(ValueError, match="is text that holds"):
            of.fit("y ~ g", data=table)
        assert of.fit("y ~ C(g)", data=table).rank == 5

    @pytest.mark.parametrize("form", ["0{}", "A{}", "{}-5", "1.2.{}", "202{}-01"])
    def test_codes_are_levels(self, form):
        table = {"g": [form.format(i % 5) for i in range(60)], "y": T.y.to_numpy()}
        assert of.fit("y ~ g", data=table).rank == 5

    def test_a_target_that_was_read_as_text(self):
        table = pl.read_csv(b"x,y\n1,2.5\n2,NA\n3,4\n4,5.5\n")
        for call in (lambda: of.fit("y ~ x", data=table), lambda: of.fit("x", "y", data=table)):
            with pytest.raises(ValueError, match="holds numbers but 'NA'"):
                call()

    def test_arrow_backed_columns_in_an_expression(self):
        plain = T.assign(t=pd.date_range("2020-01-01", periods=60))
        backed = plain.astype({"t": "date32[pyarrow]", "g": pd.ArrowDtype(pa.string())})
        formula = (
            "y ~ I(t.dt.day_of_week) + I(t > '2020-02-01') + I(g == 'a') + g.str.contains('b')"
        )
        assert_array_equal(of.fit(formula, data=backed).coef, of.fit(formula, data=plain).coef)


class TestOtherRows:
    @pytest.mark.parametrize(
        "term", ["lag(x)", "x.shift()", "x.diff()", "x.rolling(2).mean()", "np.cumsum(x)"]
    )
    def test_a_lag_does_not_run_from_one_firm_into_the_next(self, term):
        for call in (
            lambda: of.fit(f"y ~ {term} | firm", data=T, missing="drop"),
            lambda: of.fit(f"y ~ {term}", data=T, absorb="firm", missing="drop"),
            lambda: of.fit(f"y ~ {term}", data=T, cluster="firm", missing="drop"),
            lambda: of.fit_by(f"y ~ {term}", data=T, by="firm", missing="drop"),
        ):
            with pytest.raises(ValueError, match=r"groupby.* make the column first"):
                call()

    def test_a_grouped_one_is_fitted(self):
        model = of.fit("y ~ x.groupby(firm).shift() | firm", data=T, missing="drop")
        table = T.assign(x=T.x.groupby(T.firm).shift())
        assert_allclose(model.coef, of.fit("y ~ x | firm", data=table, missing="drop").coef)

    @pytest.mark.parametrize(
        "term",
        [
            "scale(x)",
            "center(x)",
            "poly(x, 2)",
            "spline(x, 4)",
            "bs(x, df=4)",
            "I(x / x.max())",
            "x.shift(-1)",
            "x.rank()",
        ],
    )
    def test_a_window_does_not_look_ahead(self, term):
        with pytest.raises(ValueError, match="change an earlier window"):
            of.rolling(f"y ~ {term}", data=T, window=20, missing="drop")

    def test_nor_does_a_basis(self):
        with pytest.raises(ValueError, match="change an earlier window"):
            of.rolling(T.x, T.y, 20, basis=of.Spline(4))

    @pytest.mark.parametrize("term", ["scale(x)", "I(x - x.mean())", "poly(x, 2)"])
    def test_a_group_does_not_learn_from_the_others(self, term):
        with pytest.raises(ValueError, match="all the groups"):
            of.fit_by(f"y ~ {term}", data=T, by="firm")

    @pytest.mark.parametrize("term", ["spline(x, 3)", "bs(x, df=3)"])
    def test_but_groups_share_knots(self, term):
        columns = of.design_matrix(f"y ~ {term}", T)[0][:, 1:]
        expected = of.fit_by(columns, T.y, by=T.firm).coef
        assert_allclose(of.fit_by(f"y ~ {term}", data=T, by="firm").coef, expected, rtol=1e-8)

    def test_a_fold_learns_its_knots_from_its_training_rows(self):
        t = np.arange(301.0)
        y, basis, cv = np.log1p(t / 10), of.Spline(6, natural=True), TimeSeriesSplit(4)
        errors = [
            (of.fit(t[a], y[a], basis=basis).predict(t[b]) - y[b]) ** 2 for a, b in cv.split(t)
        ]
        found = of.cross_validate(t, y, basis=[None, basis], cv=cv)
        assert found.validation_error[1] == pytest.approx(np.mean(errors), rel=1e-8)
        assert found.best_params["basis"] == basis
        assert found.train_error[1] == pytest.approx(found.best.rss / 301)

    def test_a_fold_may_hold_the_ends_of_formulaics_splines(self):
        scores = [
            of.cross_validate(f"y ~ bs(x, df=4{more})", data=T, cv=KFold(3)).validation_error
            for more in ("", ", extrapolation='extend'")
        ]
        assert_allclose(*scores)

    def test_a_fold_refuses_what_it_could_not_predict(self):
        with pytest.raises(ValueError, match="leak"):
            of.cross_validate("y ~ y.groupby(g).transform('mean')", data=T)


def test_the_summary_names_a_product_with_a_smooth():
    assert "smooth(x):z: " in str(of.fit("y ~ smooth(x):z", data=T).summary())


@pytest.mark.parametrize("backend", ["pyarrow", "polars"])
def test_fits_by_period_become_a_table(backend):
    month = pd.period_range("2020-01", periods=4, freq="M")[T.firm]
    frame = of.fit_by("y ~ x", data=T.assign(month=month), by="month").to_frame(backend)
    assert pl.DataFrame(frame)["month"].to_list() == ["2020-01", "2020-02", "2020-03", "2020-04"]


@pytest.mark.parametrize("formula", ["y ~ x", "x ~ y"])
def test_a_matrix_in_a_dict_is_refused_with_its_shape(formula):
    with pytest.raises(ValueError, match=r"'y' has the shape \(5, 1\)"):
        of.fit(formula, data={"x": np.arange(5.0), "y": np.ones((5, 1))})
