"""What each step of an expression sees: gaps, integers, other rows and the caller's objects.

The expected columns are computed in pandas.
"""

import functools
import pickle
import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
import orthofit.dask
from support import seeded

# pandas 2 gives the second warning for `replace` on any booleans, in a formula or not.
pytestmark = pytest.mark.filterwarnings("error", "ignore:Downcasting behavior in `replace`")


def make_table(rows=60):
    rng = seeded("steps")
    return pd.DataFrame(
        {
            "x": rng.normal(size=rows),
            "z": rng.uniform(1, 9, rows),
            "k": rng.integers(0, 6, rows),
            "big": rng.integers(2**58, 2**59, rows),
            "ymd": 20190000 + rng.integers(1, 13, rows) * 100 + rng.integers(1, 28, rows),
            "b": rng.random(rows) < 0.5,
            "s": rng.choice(["ab", "bd", "c e", "dd"], rows),
            "g": rng.choice(list("uvw"), rows),
            "t": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(rows) * 5, "D"),
            "y": rng.normal(size=rows),
        }
    )


def with_gaps(table):
    gappy = table.astype({"k": "Int64", "big": "Int64", "b": "boolean"})
    for row, name in enumerate(["x", "z", "k", "big", "b", "s", "t", "x", "s"]):
        gappy.loc[2 * row + 1, name] = None
    return gappy


T = make_table()
GAPPY = with_gaps(T)
HOLDERS = {
    "pandas": lambda table: table.set_axis(table.index[::-1] * 3),
    "nullable": lambda table: table.convert_dtypes(),
    "Polars": pl.from_pandas,
    "Arrow": lambda table: pa.Table.from_pandas(table, preserve_index=False),
}

ARRAY = np.array([1.0, 5, 2, 8, 3, 4])
SERIES = pd.Series({"ab": 1.0, "bd": 2.5, "c e": 7, "dd": 3})
LOOKUP = pd.DataFrame({"v": SERIES})
WEIGHTS = np.array([0.3, 0.7])


def pick(condition, v):
    return np.where(condition, v, 0)


def label(v):
    return np.where(v > 0, "high", "low")


def step_up(v):
    return (v > 0).astype(int)


def impute(v):
    return v.fillna(0)


def doubled_imputed(v):
    return 2 * impute(v)


def pick_imputed(condition, v):
    return np.where(condition, v.fillna(1), 0)


def square(v):
    return v * v


def log_square(v):
    return np.log(v * v)


def last_digits(v):
    return v.astype(str).str[-4:].astype(float)


def odd(v):
    return v % 2


def clipped_in_place(v):
    v[v < 0] = 0
    return v


def by_name(v):
    return v * {"x": 2, "k": 3}[v.name]


def demean(v):
    return v - v.mean()


def shifted(v):
    return v.shift()


def shifted_within(v, groups):
    return v.groupby(groups).shift()


def known(values, *names):
    """Return values that were computed on the complete table, less the rows with these gaps."""
    return pd.Series(np.asarray(values, float)).mask(GAPPY[list(names)].isna().any(axis=1))


ROW_WISE = {
    "(x > 0).replace({True: 5, False: 2})": known(np.where(T.x > 0, 5, 2), "x"),
    "(x > 0).fillna(0.5)": known(T.x > 0, "x").fillna(0.5),
    "b.replace({True: 5, False: 2})": known(np.where(T.b, 5, 2), "b"),
    "pick(x > 0, z)": known(pick(T.x > 0, T.z), "x", "z"),
    "pick_imputed(x > 0, z)": known(pick(T.x > 0, GAPPY.z.fillna(1)), "x"),
    "np.select([x < 0, x < 1], [0, 1], 2)": known(np.digitize(T.x, [0, 1]), "x"),
    "np.select([k.isna(), k > 2], [5, 1], 0)": known(T.k > 2, "k").fillna(5),
    "np.piecewise(x.values, [x.values < 0], [0, 1])": known(T.x >= 0, "x"),
    "np.where(s == 'ab', 1, 0)": known(T.s == "ab", "s"),
    "np.where(k.isna(), 9, ARRAY[k])": known(ARRAY[T.k], "k").fillna(9),
    "np.isin(s, ['ab'])": known(T.s == "ab", "s"),
    "label(x) == 'high'": known(T.x > 0, "x"),
    "step_up(x)": known(T.x > 0, "x"),
    "doubled_imputed(x)": 2 * GAPPY.x.fillna(0),
    "x.pipe(impute)": GAPPY.x.fillna(0),
    "x.map(lambda v: 0 if pd.isna(v) else v)": GAPPY.x.fillna(0),
    "k.fillna(2.5)": known(T.k, "k").fillna(2.5),
    "k.to_numpy(float)": known(T.k, "k"),
    "np.isnan(k)": GAPPY.k.isna(),
    "np.nanmax([x, z], axis=0)": GAPPY[["x", "z"]].max(axis=1),
    "ARRAY[k]": known(ARRAY[T.k], "k"),
    "ARRAY[5 - k] * big * big": known(ARRAY[5 - T.k] * T.big.astype(float) ** 2, "k", "big"),
    "np.take(ARRAY, k)": known(ARRAY[T.k], "k"),
    "SERIES[s].values": known(T.s.map(SERIES), "s"),
    "s.map(LOOKUP.v)": known(T.s.map(SERIES), "s"),
    "LOOKUP.loc[s, 'v'].values": known(T.s.map(SERIES), "s"),
    "s.str.split(' ', expand=True)[0].str.len()": known(np.where(T.s == "c e", 1, 2), "s"),
    "s.str.extract('(.)(d)?').astype(object)[0] == 'a'": known(T.s == "ab", "s"),
    "s.str.extract('(d+)')[0].fillna('').str.len()": known(T.s.str.count("d"), "s").fillna(0),
    "t.dt.isocalendar().week": known(T.t.dt.isocalendar().week, "t"),
    "pd.concat([x, z], axis=1).max(axis=1)": GAPPY[["x", "z"]].max(axis=1),
    "pd.concat([x, z], axis=1)['z']": GAPPY.z,
    "np.c_[x, z].sum(axis=1)": GAPPY.x + GAPPY.z,
    "(np.c_[x, z] * WEIGHTS).sum(axis=1)": 0.3 * GAPPY.x + 0.7 * GAPPY.z,
    "x.transform(square)": GAPPY.x**2,
    "x.case_when([(z > 5, 1)])": known(np.where(T.z > 5, 1, T.x), "x", "z"),
    "list(map(square, x))": GAPPY.x**2,
    "[2 * x for x in x]": 2 * GAPPY.x,
    "x.between(*[-1, 1])": known(T.x.abs() <= 1, "x"),
    "round(z)": GAPPY.z.round(),
    "clipped_in_place(x) + x": GAPPY.x.clip(lower=0) + GAPPY.x,
    "by_name(x) + by_name(k)": known(2 * T.x + 3 * T.k, "x", "k"),
    "ymd.astype(str).str[-4:].astype(float)": T.ymd % 10_000,
    "last_digits(ymd)": T.ymd % 10_000,
    "np.log(z) * ((k + 1).astype(str) == '2')": known(np.log(T.z) * (T.k == 1), "z", "k"),
    "big % 10": known(T.big % 10, "big"),
    "odd(big)": known(T.big % 2, "big"),
    "square(big)": known(T.big.astype(float) ** 2, "big"),
    "log_square(big)": known(2 * np.log(T.big.astype(float)), "big"),
    "big.mul(100)": known(100.0 * T.big, "big"),
    "ymd ** 3 + ymd ** -1": T.ymd.astype(float) ** 3,
    "t.dt.year ** 4 + t.dt.day * 10 ** 9": known(2020.0**4 + 1e9 * T.t.dt.day, "t"),
}

LEARNT = {
    "z - z[s == 'ab'].mean()": GAPPY.z - GAPPY.z[GAPPY.s == "ab"].mean(),
    "z - z[s != 'ab'].mean()": GAPPY.z - GAPPY.z[GAPPY.s.isin(["bd", "c e", "dd"])].mean(),
    "z - np.nanmean(z.values[x > 0])": GAPPY.z - GAPPY.z[GAPPY.x > 0].mean(),
    "z - (x > 0).mean()": GAPPY.z - (GAPPY.x.dropna() > 0).mean(),
    "z - np.nanmean(x > 0)": GAPPY.z - (GAPPY.x.dropna() > 0).mean(),
    "z - ARRAY[k].mean()": GAPPY.z - ARRAY[GAPPY.k.dropna().astype(int)].mean(),
    "z - np.median(k.dropna())": GAPPY.z - GAPPY.k.median(),
    "z / y.values.std()": GAPPY.z / T.y.std(ddof=0),
    "z / big.sum()": GAPPY.z / GAPPY.big.astype(float).sum(),
    "z / (big.max() * big.max())": GAPPY.z / float(GAPPY.big.max()) ** 2,
    "x.apply(lambda v: v - x.mean())": GAPPY.x - GAPPY.x.mean(),
}


def column_of(term, table):
    """Return a term's values on all the rows, with NaN where it is missing."""
    design, rows, _ = of.design_matrix(f"y ~ 0 + I({term})", table, missing="drop")
    return pd.Series(design[:, 0], rows).reindex(T.y).to_numpy()


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize("term", ROW_WISE | LEARNT)
def test_each_row_has_its_value_among_all_and_alone(term, hold):
    expected = np.asarray((ROW_WISE | LEARNT)[term], float)
    assert_allclose(column_of(term, hold(GAPPY)), expected, rtol=1e-12)
    model = pickle.loads(
        pickle.dumps(of.fit(f"y ~ 0 + I({term})", data=hold(GAPPY), missing="drop"))
    )
    for rows in [[0], [1], [3], [5], [7], [9], [11], [13], [11, 5, 1], [3, 1, 20]]:
        predicted = model.predict(hold(GAPPY.iloc[rows]))
        assert_allclose(predicted, model.coef[0] * expected[rows], rtol=1e-9, err_msg=str(rows))


@pytest.mark.parametrize("term", ROW_WISE)
def test_a_row_wise_term_streams(term):
    formula = f"y ~ 0 + I({term})"
    stream = of.Accumulator(formula)
    for start, stop in [(0, 1), (1, 2), (2, 4), (4, 30), (30, 60)]:
        stream = pickle.loads(pickle.dumps(stream)).add(GAPPY[start:stop], missing="drop")
    expected = of.fit(np.asarray(ROW_WISE[term], float), T.y, intercept=False, missing="drop")
    assert_allclose(stream.fit().coef, expected.coef, rtol=1e-9)


class TestGaps:
    @pytest.mark.parametrize(
        ("term", "expected"),
        [
            ("s.str.get_dummies()['ab']", known(T.s == "ab", "s")),
            ("demean(k)", known(T.k - GAPPY.k.mean(), "k")),
            ("shifted(x > 0)", known(known(T.x > 0, "x").shift(), "x")),
            ("pd.factorize(s)[0]", known(pd.factorize(GAPPY.s)[0], "s")),
            (
                "z * (y.groupby(g).rolling(2).mean().droplevel(0) > 0)",
                (GAPPY.z * (T.y.groupby(T.g).rolling(2).mean().droplevel(0) > 0)).mask(
                    ~T.g.duplicated()
                ),
            ),
            (
                "y.groupby(g).rolling(2).mean().droplevel(0).sort_index()",
                (T.y + T.y.groupby(T.g).shift()) / 2,
            ),
        ],
    )
    def test_no_stand_in_reaches_another_row(self, term, expected):
        assert_allclose(column_of(term, GAPPY), expected)

    def test_a_lookup_that_would_need_one_is_refused(self):
        def centred_lookup(keys):
            return ARRAY[keys] - ARRAY[keys].mean()

        with pytest.raises(ValueError, match="cannot evaluate"):
            of.fit("y ~ centred_lookup(k)", data=GAPPY, missing="drop")

    def test_labels_do_not_hide_a_gap(self):
        model = of.fit("y ~ label(x)", data=T)
        means = T.y.groupby(T.x > 0).mean()
        assert_allclose(model.predict({"x": [np.nan, -1, 1]}), [np.nan, *means])


class TestIntegers:
    def test_new_rows_have_the_type_of_the_fit(self):
        means = T.y.groupby(T.k == 1).mean()
        model = of.fit("y ~ I(k.astype(str) == '1')", data=T)
        assert_allclose(model.predict({"k": [0.0, 1.0, np.nan]}), [*means, np.nan])
        model = of.fit("y ~ I(k.astype(str) == '1.0')", data=T.astype({"k": float}))
        assert_allclose(model.predict({"k": [0, 1]}), means)

    @pytest.mark.parametrize("term", ["k // (k - 1)", "k % (k - 1)"])
    def test_a_division_by_zero_is_no_number(self, term):
        with pytest.raises(ValueError, match=r"inf|NaN"):
            of.fit(f"y ~ I({term})", data=T)

    def test_unsigned_ones_go_below_zero(self):
        assert_array_equal(column_of("k - 3", T.astype({"k": np.uint64})), T.k - 3)


class TestOtherRows:
    @pytest.mark.parametrize(
        "term",
        [
            "s.astype('category').cat.codes",
            "k.astype('category').cat.codes",
            "pd.Categorical(s).codes",
            "pd.factorize(s)[0]",
            "x.pipe(demean)",
            "x.where(lambda v: v > v.mean(), 0)",
        ],
    )
    def test_what_depends_on_them_serves_only_its_table(self, term):
        formula = f"y ~ I({term})"
        model = pickle.loads(pickle.dumps(of.fit(formula, data=T)))
        assert_allclose(model.predict(T), model.coef[0] + model.coef[1] * column_of(term, T))
        with pytest.raises(ValueError, match="depends on the other rows"):
            model.predict(T[30:31])
        for chunk in (T, T.iloc[[7, 7]]):
            with pytest.raises(ValueError, match="stream"):
                of.Accumulator(formula).add(chunk)

    @pytest.mark.parametrize("rows", [60, 3000])
    @pytest.mark.parametrize(
        "term",
        [
            "shifted(x)",
            "shifted(b)",
            "shifted(x).groupby(g).cumsum()",
            "np.diff(x, prepend=0)",
            "np.roll(x, 1)",
            "np.convolve(x, [1, 1, 1], 'same')",
            "x.apply('shift')",
            "df.x.shift()",
            "z * shifted(df['x'])",
        ],
    )
    def test_no_lag_runs_from_one_group_into_the_next(self, term, rows):
        df = make_table(rows)
        with pytest.raises(ValueError, match="into the next"):
            of.fit(f"y ~ I({term}) | g", data=df, missing="drop")
        with pytest.raises(ValueError, match="other groups"):
            of.fit_by(f"y ~ I({term})", data=df, by="g", missing="drop")

    @pytest.mark.parametrize("rows", [60, 3000])
    @pytest.mark.parametrize(
        "term",
        [
            "shifted_within(x, g)",
            "df.groupby('g').x.shift()",
            "df.groupby(g).x.shift()",
            "x.rank()",
            "k.rank(method='first')",
            "demean(x)",
            "np.log(df.z) * x",
            "square(df.x.values)",
        ],
    )
    def test_what_is_grouped_or_has_no_order_is_fitted(self, term, rows):
        df = make_table(rows)
        made = df.assign(v=eval(term, globals() | {"df": df} | dict(df.items())))
        expected = of.fit("y ~ v | g", data=made, missing="drop").coef
        assert_allclose(of.fit(f"y ~ I({term}) | g", data=df, missing="drop").coef, expected)

    @pytest.mark.parametrize(
        "term",
        [
            "x.groupby(g).cumcount(ascending=False)",
            "x.groupby(g).cumcount(False)",
            "x.rolling(3, None, True).mean()",
            "x.rolling(pd.api.indexers.FixedForwardWindowIndexer(window_size=2)).mean()",
        ],
    )
    def test_a_window_does_not_look_ahead(self, term):
        with pytest.raises(ValueError, match="earlier window"):
            of.rolling(f"y ~ {term}", data=T, window=20, missing="drop")


class TestTheCallersObjects:
    def test_anything_that_can_be_called_replaces_a_built_in(self):
        class Hundredfold:
            def __call__(self, v):
                return 100 * v

        scale = Hundredfold()  # noqa: F841
        log = functools.cache(abs)  # noqa: F841
        design = of.design_matrix("y ~ scale(x) + I(z * log(-2))", T)[0]
        assert_allclose(design[:, 1:], np.column_stack([100 * T.x, 2 * T.z]))

    def test_patsys_names_mean_the_built_ins(self):
        expected = of.fit("y ~ C(g, Sum) + center(x)", data=T).predict(T[:3])

        def with_patsy():
            from patsy.builtins import C, Sum, center  # noqa: F401

            return of.fit("y ~ C(g, Sum) + center(x)", data=T).predict(T[:3])

        pytest.importorskip("patsy")
        assert_allclose(with_patsy(), expected)

    def test_other_contrasts_are_explained(self):
        with pytest.raises(ValueError, match=r"C\(g, ref="):
            of.fit("y ~ C(g, 'v')", data=T)

    @pytest.mark.parametrize("term", ["clipped_in_place(x)", "x.values.sort() or z"])
    def test_the_data_are_never_written(self, term):
        table = {name: GAPPY[name].to_numpy(copy=True) for name in "xzy"}
        of.fit(f"y ~ I({term})", data=table, missing="drop")
        with pytest.raises(ValueError, match="read-only"):
            of.fit("y ~ np.log(z, x)", data=table, missing="drop")
        assert_array_equal(table["x"], GAPPY.x)

    def test_a_lambda_draws_a_number_for_each_row(self):
        draws = iter(range(10**6))  # noqa: F841
        design = of.design_matrix("y ~ x.map(lambda v: next(draws))", T)[0]
        assert_array_equal(design[:, 1], np.arange(60))

    @pytest.mark.parametrize(
        "term",
        [
            "x.apply(lambda v: v - df.x.mean())",
            "[v - np.mean(df.x) for v in x]",
            "df.groupby(g).x.shift()",
            "pd.factorize(s)[0]",
            "np.array([x, z]).sum(axis=0)",
        ],
    )
    def test_a_pickle_holds_no_table(self, term):
        sizes = []
        for rows in (100, 900):
            df = make_table(rows)
            sizes.append(len(pickle.dumps(of.fit(f"y ~ I({term})", data=df, missing="drop"))))
        assert sizes[1] < sizes[0] + 20

    @pytest.mark.parametrize("term", ["s.map(LOOKUP.v)", "LOOKUP.loc[s, 'v'].values"])
    def test_dask_looks_rows_up_in_a_table(self, term):
        x = np.zeros(10**6)  # noqa: F841
        frame = dd.from_pandas(T, npartitions=3)
        model = orthofit.dask.fit(f"y ~ I({term}) + np.sin(x)", data=frame, scheduler="sync")
        expected = of.fit(np.column_stack([T.s.map(SERIES), np.sin(T.x)]), T.y)
        assert_allclose(model.coef, expected.coef)


@pytest.mark.parametrize(
    ("terms", "spelling"),
    [
        ("(x / z)^2", "I((x / z) ** 2)"),
        ("(x * z)^2", "I((x * z) ** 2)"),
        ("(x:z)^2", "I((x * z) ** 2)"),
        ("x * (1 - b)", "I(1 - b)"),
        ("g + x - z - k", "I(x - z - k)"),
        ("(x - z) / k", "I((x - z) / k)"),
        ("1 / x / z", "I(1 / x / z)"),
        ("1 / (x * z)", "I(1 / (x * z))"),
        ("1 / x:z", "I(1 / (x * z))"),
        ("-x", "I(- x)"),
        ("factor(g)", "C(g)"),
        ("ifelse(x > 0, 1, 0)", "np.where(condition, a, b)"),
    ],
)
def test_a_refusal_spells_what_was_meant(terms, spelling):
    with pytest.raises(ValueError, match=f"write {re.escape(spelling)}$"):
        of.fit(f"y ~ {terms}", data=T)
