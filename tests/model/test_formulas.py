"""Formulas, against statsmodels and formulaic, and on the tables that trip other libraries."""

import pickle
import sys

import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels import datasets

import orthofit as of
import orthofit.dask
from support import seeded
from support.hostile import pick
from support.rounds import run_rounds

HOLDERS = [pd.DataFrame, pl.DataFrame, pa.table, dict]


@pytest.fixture(params=HOLDERS, ids=["pandas", "Polars", "Arrow", "dict"])
def hold(request):
    return request.param


def random_table(rng, rows=300):
    table = pd.DataFrame(
        {
            "x": rng.normal(3, 1, rows),
            "z": rng.lognormal(size=rows),
            "a": rng.choice(["p", "q", "r"], rows),
            "b": rng.choice(["u", "v"], rows),
            "year": rng.integers(2007, 2010, rows),
            "w": rng.uniform(0.5, 2, rows),
        }
    )
    return table.assign(y=table.x * (table.a == "q") + np.sin(table.z) + rng.normal(size=rows))


TABLE = random_table(seeded("table"))


@pytest.mark.parametrize("cov_type", ["classical", "HC1", "HC3"])
@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("grunfeld", "invest ~ value * capital + firm + C(year)"),
        ("grunfeld", "np.log(invest) ~ firm:np.log(value) + C(firm, Sum)"),
        ("fair", "affairs ~ C(rate_marriage) * C(religious) + age + I(age**2)"),
        ("anes96", "TVnews ~ 0 + C(PID) + C(vote):income + np.log1p(popul)"),
    ],
)
def test_real_tables_agree_with_statsmodels(name, formula, cov_type):
    table = getattr(datasets, name).load_pandas().data
    ours = of.fit(formula, data=table, cov_type=cov_type)
    peer = smf.ols(formula, table).fit("qr")
    peer = peer if cov_type == "classical" else peer.get_robustcov_results(cov_type)
    # The two order their terms differently.
    mine, theirs = np.argsort(ours.coef), np.argsort(np.asarray(peer.params))
    assert_allclose(ours.coef[mine], np.asarray(peer.params)[theirs], rtol=1e-8)
    assert_allclose(ours.stderr[mine], np.asarray(peer.bse)[theirs], rtol=1e-7)
    assert_allclose(ours.predict(table), peer.fittedvalues, atol=1e-9)
    assert_allclose([ours.r2, ours.aic], [peer.rsquared, peer.aic], rtol=1e-10)


def random_formulas_agree(rng):
    table = random_table(rng)
    factors = [
        pick(rng, "x", "center(x)", "poly(x, 2)", "I(x > 3)"),
        pick(rng, "z", "np.log(z)", "scale(z)"),
        pick(rng, "a", "C(a, Sum)", "C(a, Helmert)", "C(a, Treatment('q'))"),
        "b",
        "C(year)",
    ]
    terms = [
        pick(rng, ":", ":", "*", "/").join(rng.choice(factors, rng.integers(1, 3), replace=False))
        for _ in range(rng.integers(1, 4))
    ]
    formula = f"y ~ {' + '.join(terms)}{pick(rng, '', '', ' - 1')}"
    expected = formulaic.model_matrix(formula, table, context={"np": np}).rhs
    held = pick(rng, *HOLDERS)(table.to_dict("list"))
    a, y, names = of.design_matrix(formula, held)
    assert names == [name.replace("Intercept", "intercept") for name in expected.columns], formula
    assert_allclose(a, expected.to_numpy(float), atol=1e-12, err_msg=formula)
    model = pickle.loads(pickle.dumps(of.fit(formula, data=held, weights="w")))
    peer = smf.wls("y ~ 0 + a", {"y": y, "a": expected.to_numpy(float)}, weights=table.w).fit()
    assert_allclose(model.predict(table[:7]), peer.fittedvalues[:7], atol=1e-9, err_msg=formula)
    if model.rank == len(names):
        assert_allclose(model.stderr, peer.bse, rtol=1e-8, err_msg=formula)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.rounds
def test_random_formulas_agree_with_formulaic_and_statsmodels():
    run_rounds(random_formulas_agree, 60)


@pytest.mark.parametrize(
    "options", [{"l2": 3.0}, {"l1": 3.0}, {"loss": "absolute"}, {"cov_type": "HC2"}]
)
def test_options_act_as_on_the_matrix(options):
    table = TABLE.assign(v=TABLE.z.where(TABLE.x < 4), a=TABLE.a.where(TABLE.x > 1))
    ours = of.fit("y + v ~ a * x", data=table, weights="w", missing="drop", **options)
    x = formulaic.model_matrix("a * x", table).iloc[:, 1:]
    kept = table.loc[x.index]
    plain = of.fit(x, kept[["y", "v"]], weights=kept.w, missing="drop", **options)
    assert_allclose(ours.coef, plain.coef, rtol=1e-10, atol=1e-12)
    if "cov_type" in options:
        assert_allclose(ours.predict_interval(kept), plain.predict_interval(x), rtol=1e-10)


class TestLevels:
    def test_an_unseen_level_is_named_and_gives_nan(self, hold):
        model = of.fit("y ~ g", data=hold({"g": list("aabb"), "y": [1, 3, 6, 8]}))
        with pytest.warns(UserWarning, match="'z'"):
            assert_allclose(model.predict(hold({"g": list("azb")})), [2, np.nan, 7])

    def test_a_null_is_missing_and_no_level(self, hold):
        table = hold({"g": ["a", "a", None, "b", "b"], "y": [1, 3, 100, 6, 8]})
        with pytest.raises(ValueError, match=r"'g' has a missing value .* row 2"):
            of.fit("y ~ g", data=table)
        assert_allclose(of.fit("y ~ g", data=table, missing="drop").coef, [2, 5])

    def test_numbers_read_as_text_are_quoted(self, hold):
        table = hold({"x": ["1.5", "2.25", "***", "3"], "y": [1, 2, 3, 4]})
        with pytest.raises(ValueError, match=r"'\*\*\*'"):
            of.fit("y ~ x", data=table)
        assert of.fit("y ~ C(x)", data=table).rank == 4

    def test_an_empty_cell_is_predicted_as_nan(self, hold):
        table = hold({"a": list("ppppqq"), "b": list("uuvvuu"), "y": [1, 3, 4, 6, 7, 11]})
        with pytest.warns(RankWarning):
            model = of.fit("y ~ a * b", data=table)
        assert (model.rank, model.rss) == (3, pytest.approx(12))
        assert_allclose(model.predict({"a": list("qqp"), "b": list("uvv")}), [9, np.nan, 5])

    def test_the_reference_is_the_first_declared_that_occurs_or_as_given(self):
        g = pd.Categorical(list("aabbcc"), categories=list("zcab"))
        table = {"g": g, "y": [1, 3, 6, 8, 0, 2]}
        assert of.fit("y ~ g", data=table).names == ["intercept", "g[T.a]", "g[T.b]"]
        assert_allclose(of.fit("y ~ C(g, ref='b')", data=table).coef, [7, -6, -5])

    def test_a_name_or_a_level_is_never_code(self, hold):
        table = hold({"1/0": ["2/0", "2/0", "3/0", "3/0"], "y": [1, 3, 6, 8]})
        for formula in ("y ~ `1/0`", "y ~ C(`1/0`)", "y ~ ."):
            assert_allclose(of.fit(formula, data=table).coef, [2, 5])

    def test_too_many_point_to_fixed_effects(self):
        with pytest.raises(ValueError, match=r"30,000 levels.*fixed effect"):
            of.fit("y ~ C(g)", data={"g": np.arange(30_000), "y": np.zeros(30_000)})


class TestTransforms:
    def test_state_is_used_again_in_any_batch(self, hold):
        model = of.fit("y ~ poly(x, 2)", data=hold({"x": [1, 2, 3, 4, 5], "y": [1, 4, 9, 16, 25]}))
        for each in (model, pickle.loads(pickle.dumps(model))):
            assert_allclose(each.predict(hold({"x": [7]})), [49])
            assert_allclose(each.predict(hold({"x": [7, -2, 100]})), [49, 4, 1e4])

    def test_one_that_looks_at_other_rows_predicts_no_others(self):
        model = of.fit("y ~ x.rank()", data=TABLE)
        assert_allclose(model.predict(TABLE).mean(), TABLE.y.mean())
        with pytest.raises(ValueError, match="depends on the other rows"):
            model.predict(TABLE[:5])

    def test_the_callers_names_are_captured_when_it_is_fitted(self):
        cut = 3
        model = of.fit("y ~ I(x > cut)", data=TABLE)
        cut = 100
        assert_allclose(model.predict({"x": [cut / 2]}), TABLE.y[TABLE.x > 3].mean())


GAPPY = TABLE.assign(x=TABLE.x.where(TABLE.index % 7 > 0), shift=TABLE.a.where(TABLE.index % 5 > 0))


class TestExpressions:
    @pytest.mark.parametrize(
        ("term", "expected"),
        [
            ("I(x > 3)", (GAPPY.x > 3).where(GAPPY.x.notna())),
            ("I(shift == 'p')", (GAPPY.a == "p").where(GAPPY["shift"].notna())),
            ("I(z.diff() > 0)", (GAPPY.z.diff() > 0).where(GAPPY.index > 0)),
            (
                "I(x.fillna(0) * (shift == 'p'))",
                (GAPPY.x.fillna(0) * (GAPPY.a == "p")).where(GAPPY["shift"].notna()),
            ),
            ("np.where(b == 'u', 0, np.log(x))", np.log(GAPPY.x).where(GAPPY.b == "v", 0)),
            ("np.where(x > 3, 1, z)", GAPPY.z.where(GAPPY.x <= 3, 1).where(GAPPY.x.notna())),
            ("I(x.isna() | (x > 3))", ~(GAPPY.x <= 3)),
            ("x.fillna(x.mean())", GAPPY.x.fillna(GAPPY.x.mean())),
        ],
    )
    def test_a_row_is_missing_unless_a_call_deals_with_it(self, term, expected):
        a, _, _ = of.design_matrix(f"y ~ {term}", GAPPY, missing="drop")
        assert_allclose(a[:, 1], expected.dropna().astype(float))

    @pytest.mark.filterwarnings("ignore:Mean of empty slice")
    @pytest.mark.parametrize(
        "term", ["x.fillna(x.mean())", "x.fillna(np.nanmean(x))", "I(z.diff() / z.std())"]
    )
    def test_a_summary_is_not_made_again_from_other_rows(self, term):
        model = of.fit(f"y ~ {term}", GAPPY, missing="drop")
        assert_array_equal(model.predict(GAPPY[:50]), model.predict(GAPPY)[:50])

    def test_a_null_changes_no_other_row(self, hold):
        table = {
            "p": [True, False, None, True, False],
            "k": [4, 5, 5, None, 4],
            "y": [1, 2, 3, 4, 6],
        }
        table = hold(table).convert_dtypes() if hold is pd.DataFrame else hold(table)
        a, _, names = of.design_matrix(
            "y ~ I(~p) + I(p + p) + k.astype(str)", table, missing="drop"
        )
        assert names[-1] == "k.astype(str)[T.5]"
        assert_array_equal(a[:, 1:], [[0, 2, 0], [1, 0, 1], [1, 0, 0]])
        assert_array_equal(of.design_matrix("y ~ p.fillna(False)", table)[0][:, 1], [1, 0, 0, 1, 0])

    def test_the_callers_series_go_by_their_index(self):
        shuffled, v = TABLE.sample(frac=1, random_state=0), TABLE.x  # noqa: F841
        assert_allclose(
            of.fit("y ~ I(z * shuffled.x)", shuffled).coef, of.fit("y ~ z:x", TABLE).coef
        )
        with pytest.raises(ValueError, match="indexes"):
            of.fit("y ~ np.sin(v)", shuffled)

    def test_new_rows_get_the_order_and_the_zone_of_the_fit(self):
        times = pd.date_range("2020-01-01", periods=len(TABLE), freq="h", tz="America/New_York")
        table = TABLE.assign(a=pd.Categorical(TABLE.a, list("rpq"), ordered=True), t=times)
        model = pickle.loads(pickle.dumps(of.fit("y ~ I(a >= 'p') + I(t.dt.hour)", table)))
        assert_allclose(
            model.predict(TABLE.assign(t=times.tz_convert("UTC"))), model.predict(table)
        )
        with pytest.raises(ValueError, match="has dates with a time zone there"):
            model.predict(table.assign(t=times.tz_localize(None)))

    def test_what_multiplies_a_smooth_is_a_term_too(self):
        assert of.fit("y ~ x:smooth(z)", TABLE).names == of.fit("y ~ x + x:smooth(z)", TABLE).names

    @pytest.mark.parametrize(
        "texts", [["1.5", "2.25", "***", "n/a"], ["$1.50", "$2.00"], ["2020-01-06", "2020-01-07"]]
    )
    def test_text_that_was_not_converted_is_refused(self, texts):
        with pytest.raises(ValueError, match="is text that holds"):
            of.fit("y ~ g", {"g": texts * 3, "y": np.arange(3 * len(texts))})


class TestStreams:
    FORMULA = "y ~ C(a, Sum) * x + b + spline(z, knots=[1, 2], domain=(0, 30))"
    SORTED = TABLE.sort_values(["a", "b"], ascending=False, ignore_index=True)

    def test_a_level_may_first_come_in_any_chunk(self, hold):
        parts = [of.Accumulator(self.FORMULA) for _ in range(2)]
        for i, start in enumerate(range(0, len(TABLE), 40)):
            chunk = hold(self.SORTED[start : start + 40].to_dict("list"))
            parts[i % 2] = pickle.loads(pickle.dumps(parts[i % 2].add(data=chunk, weights="w")))
        model, whole = parts[0].merge(parts[1]).fit(), of.fit(self.FORMULA, TABLE, weights="w")
        assert model.names == whole.names
        assert_allclose([model.coef, model.stderr], [whole.coef, whole.stderr], rtol=1e-10)

    def test_dask(self):
        frame = dd.from_pandas(self.SORTED, npartitions=5)
        model = orthofit.dask.fit(self.FORMULA, data=frame, weights="w")
        assert_allclose(model.coef, of.fit(self.FORMULA, TABLE, weights="w").coef, rtol=1e-10)

    @pytest.mark.parametrize(
        "term", ["center(x)", "spline(x, 5)", "smooth(x)", "I(x / x.max())", "x.ffill()"]
    )
    def test_a_term_that_learns_from_all_rows_is_refused(self, term):
        with pytest.raises(ValueError, match="stream"):
            of.Accumulator(f"y ~ {term}").add(data=TABLE)


def test_cross_validation_is_that_of_the_matrix():
    a, y, _ = of.design_matrix("y ~ a * x", TABLE)
    ours = of.cross_validate("y ~ a * x", data=TABLE, l2=[0, 10], cv="year")
    plain = of.cross_validate(a[:, 1:], y, l2=[0, 10], cv=TABLE.year)
    assert_allclose(ours.validation_error, plain.validation_error, rtol=1e-12)


def test_the_bits_do_not_depend_on_the_threads():
    table, found = random_table(seeded("threads"), 100_000), []
    before = of.get_num_threads()
    try:
        for threads in (1, 3):
            of.set_num_threads(threads)
            found.append(of.fit("y ~ a * b * C(year) + smooth(x)", table, cov_type="HC1").stderr)
    finally:
        of.set_num_threads(before)
    assert_array_equal(*found)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ yaer", "no column 'yaer'; did you mean 'year'"),
        ("y ~ np.log(yaer)", "did you mean 'year'"),
        ("y ~ . - yaer", "did you mean 'year'"),
        ("y ~ smooth(x, domain=(50, 60))", "outside the spline's domain"),
        ("y ~ x +", "malformed"),
        ("y ~ (x", "malformed"),
        ("x + z", "no target"),
        ("y ~ wiggle(x)", "'wiggle', which is not defined"),
        ("y ~ C(a, ref='s')", "'s' is not among the observed levels"),
        ("y ~ np.log(x - x)", "inf at row 0"),
    ],
)
def test_a_bad_formula_is_explained(formula, message):
    with pytest.raises(ValueError, match=message):
        of.fit(formula, data=TABLE)


def test_without_formulaic_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "formulaic", None)
    with pytest.raises(ImportError, match=r"orthofit\[formula\]"):
        of.fit("y ~ x", data=TABLE)
    assert of.fit(["a", "x"], "y", data=TABLE).names == ["intercept", "a[T.q]", "a[T.r]", "x"]
