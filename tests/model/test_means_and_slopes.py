"""`Fit.estimate`, `Fit.means` and `Fit.slopes`."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.interpolate import make_lsq_spline
from statsmodels.stats.multitest import multipletests

import orthofit as of
from support import seeded
from support.experiments import experiment, grid_of

pytestmark = pytest.mark.filterwarnings("error")

TABLE = experiment(seeded("means"))
TABLE["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(len(TABLE)) * 3, "D")
TABLE["flag"] = TABLE.h % 2 == 0
MODEL = of.fit("y ~ a * b + a * x + c", data=TABLE, cluster="g")


def check(found, rows, model=MODEL):
    assert_allclose(found.estimate, rows @ model.coef, rtol=1e-10)
    assert_allclose(found.stderr, np.sqrt(np.diag(rows @ model.cov @ rows.T)), rtol=1e-10)


def design_of(table):
    """The columns of `MODEL`, by hand."""
    single = {f"{f}[T.{level}]": table[f] == level for f in "abc" for level in TABLE[f].unique()}
    single |= {"intercept": np.ones(len(table)), "x": table.x}
    columns = [np.prod([single[part] for part in name.split(":")], 0) for name in MODEL.names]
    return pd.DataFrame(np.column_stack(columns).astype(float), table.index)


class TestEstimate:
    def test_text_matrices_and_names_agree(self):
        row = np.zeros((1, len(MODEL.names)))
        row[0, [MODEL.names.index("x"), MODEL.names.index("a[T.q]:x")]] = 1, 12
        for given in ("x + 12 * a[T.q]:x", row, row[0], {"x": 1, "a[T.q]:x": 12}):
            found = MODEL.estimate(given)
            check(found, row)
            assert found.names == ["x + 12 * a[T.q]:x"]
        assert found.pvalues[0] == pytest.approx(MODEL.test(row).pvalue)

    def test_coefficients_are_themselves(self):
        found = MODEL.estimate(MODEL.names)
        assert found.names == MODEL.names
        assert_array_equal(found.estimate, MODEL.coef)
        assert_allclose(found.pvalues, MODEL.pvalues, rtol=1e-10)
        assert_allclose(found.conf_int(0.8), MODEL.conf_int(0.8), rtol=1e-10)

    def test_constants_shift_the_estimate(self):
        found = MODEL.estimate("x + 3, x = 1")
        assert found.names == ["x + 3", "x - 1"]
        assert_allclose(found.estimate, MODEL.estimate("x").estimate + np.array([3, -1]))

    @pytest.mark.parametrize("effects", ["", " | g"])
    def test_below_full_rank_only_what_is_identified(self, effects):
        table = TABLE.assign(total=TABLE.x + TABLE.z)
        with pytest.warns(RankWarning):
            model = of.fit(f"y ~ x + z + total{effects}", data=table, weights=1e12 * table.w)
        with pytest.warns(UserWarning, match=r"cannot identify 'x', 'x \+ 0.9999 \* total', so"):
            found = model.estimate(["x + total", "x - z", "x", "x + 0.9999 * total"])
        expected = of.fit(f"y ~ x + z{effects}", data=table, weights="w").estimate("x, x - z")
        assert_allclose(found.estimate, [*expected.estimate, np.nan, np.nan])
        assert_allclose(found.stderr, [*expected.stderr, np.nan, np.nan])

    def test_a_variance_that_is_not_known_is_nan(self):
        table = TABLE.assign(lone=np.arange(len(TABLE)) == 0)
        model = of.fit("y ~ x + lone", data=table, cov_type="HC3")
        with pytest.warns(UserWarning, match=r"no variance for 'x \+ lone'"):
            assert np.isnan(model.estimate("x, x + lone").stderr).tolist() == [False, True]

    def test_known_errors_use_the_normal(self):
        found = of.fit("y ~ x + z", data=TABLE, sigma="w").estimate("x - 9 * z")
        assert found.pvalues == pytest.approx(2 * stats.norm.sf(abs(found.tvalues)))
        assert " z " in str(found).splitlines()[2]


class TestMeans:
    def test_they_average_the_grid(self):
        grid = grid_of(TABLE, "abc", "x")
        check(MODEL.means("b", TABLE), design_of(grid).groupby(grid.b).mean().to_numpy())
        by_both = design_of(grid).groupby([grid.c, grid.a]).mean().to_numpy()
        check(MODEL.means("a", TABLE, by="c"), by_both)
        check(MODEL.means(["a", "c"], TABLE), by_both)
        check(MODEL.means("a:c", TABLE), by_both)
        assert MODEL.means("a", TABLE, by="c").names[:2] == ["a=p | c=no", "a=q | c=no"]

    @pytest.mark.parametrize(
        ("formula", "factors", "numbers"),
        [
            ("a * np.log(z) + b + I(x**2) + x", "ab", "xz"),
            ("a + I(b == 't'):x + poly(z, 2)", "ab", "xz"),
            ("a * spline(x, 4) + smooth(z)", "a", "xz"),
            ("a + b + I(np.where(b == 's', x, 0)) + C(a.isin(['p'])):z", "ab", "xz"),
            (
                "a + I((date - date.min()).dt.total_seconds()) + fourier(date, 365, 1)",
                "a",
                ["date"],
            ),
            ("a + I(~flag * x)", ["a", "flag"], "x"),
            ("a * flag", "a", ["flag"]),
            ("0 + a:C(h % 2)", "a", ""),
        ],
    )
    def test_expressions_are_taken_at_the_means_of_their_columns(self, formula, factors, numbers):
        model = of.fit(f"y ~ {formula}", data=TABLE)
        grid = grid_of(TABLE, factors, numbers).merge(pd.DataFrame({"h": [0, 1]}), how="cross")
        expected = pd.Series(model.predict(grid)).groupby(grid.a).mean()
        assert_allclose(model.means("a", TABLE).estimate, expected, rtol=1e-9)

    def test_a_lag_is_held_at_its_own_mean(self):
        model = of.fit("y ~ a + lag(x)", data=TABLE, missing="drop")
        table = TABLE.assign(x=TABLE.x.shift())
        expected = of.fit("y ~ a + x", data=table, missing="drop").means("a", table)
        assert_allclose(model.means("a", TABLE).estimate, expected.estimate)

    def test_a_number_that_is_asked_about_takes_its_own_values(self):
        table = TABLE.assign(dose=TABLE.h % 3)
        model = of.fit("y ~ a * dose + I(dose**2)", data=table)
        grid = grid_of(table, ["dose", "a"], [])
        found = model.means("a", table, by="dose")
        assert_allclose(found.estimate, model.predict(grid))
        assert found.to_frame()[["dose", "a"]].to_numpy().tolist() == grid.to_numpy().tolist()

    def test_levels_are_the_models_in_its_order(self):
        model = of.fit("y ~ C(a, levels=['r', 'p', 'q']) + b", data=TABLE)
        found = model.means("a", TABLE[TABLE.b == "s"])
        assert found.names == ["a=r", "a=p", "a=q"]
        assert_allclose(found.estimate[[1, 2, 0]], of.fit("y ~ a + b", TABLE).means("a").estimate)

    def test_many_factors_need_no_whole_grid(self):
        rng = seeded("factors")
        table = pd.DataFrame({f"f{i}": rng.choice(list("abcde"), 400) for i in range(30)})
        model = of.fit(table, rng.normal(size=400))
        effects = np.column_stack([np.zeros(30), model.coef[1:].reshape(30, 4)])
        expected = model.coef[0] + effects[0] + effects[1:].mean(axis=1).sum()
        assert_allclose(model.means("f0").estimate, expected)
        with pytest.raises(ValueError, match="has over 1e18 cells, and the limit"):
            model.means("f0", by=list(table)[1:])

    @pytest.mark.parametrize("coding", ["a * b", "C(a, Sum) * C(b, Poly)", "0 + a:b"])
    def test_an_empty_cell_is_nan_and_leaves_its_family(self, coding):
        table = TABLE[(TABLE.a != "p") | (TABLE.b != "s")]
        with pytest.warns(RankWarning):
            model = of.fit(f"y ~ {coding}", data=table)
        with pytest.warns(UserWarning, match="cannot identify 'b=s', so the estimate is NaN"):
            means = model.means("b")
        cells = table.groupby(["b", "a"]).y.mean().unstack()
        assert_allclose(means.estimate, cells.mean(axis=1, skipna=False))
        with pytest.warns(UserWarning, match="cannot identify 's - t', 's - u', 's - v'"):
            pairs = means.pairs()
        expected = stats.studentized_range.sf(abs(pairs.tvalues[3]) * 2**0.5, 3, model.df_resid)
        assert pairs.pvalues[3] == pytest.approx(expected, rel=1e-7)
        assert np.isnan(pairs.conf_int()[:3]).all() and "nan: the data" in str(pairs)

    def test_the_pairs_of_many_levels(self):
        table = TABLE.assign(k=np.arange(len(TABLE)) % 60)
        model = of.fit("y ~ C(k)", data=table)
        cells = table.groupby("k").y.agg(["mean", "size"]).to_numpy()
        earlier, later = (cells[side] for side in np.triu_indices(60, 1))
        pairs = model.means("k").pairs()
        assert_allclose(pairs.estimate, earlier[:, 0] - later[:, 0])
        assert_allclose(pairs.stderr, model.sigma * np.sqrt(1 / earlier[:, 1] + 1 / later[:, 1]))

    def test_holms_method_is_that_of_statsmodels(self):
        means = MODEL.means("b", TABLE, by="a")
        plain, holm = means.pairs(None), means.pairs("holm")
        assert_allclose(plain.pvalues, 2 * stats.t.sf(abs(plain.tvalues), 29))
        expected = [multipletests(p, method="holm")[1] for p in plain.pvalues.reshape(3, 6)]
        assert_allclose(holm.pvalues, np.ravel(expected))
        assert_allclose(holm.conf_int(0.94), plain.conf_int(0.99))
        assert plain.names[:2] == ["s - t | a=p", "s - u | a=p"]

    def test_beside_absorbed_effects_only_differences_have_errors(self):
        means = of.fit("y ~ a * c + x | b", data=TABLE).means("a", TABLE)
        model = of.fit("y ~ a * c + x + b", data=TABLE)
        expected = model.means("a", TABLE).pairs()
        assert_allclose(means.pairs().conf_int(), expected.conf_int())
        assert np.isnan(means.stderr).all() and "only differences have" in str(means)
        grid = grid_of(TABLE, "ac", "x").merge(TABLE.b, how="cross")
        assert_allclose(means.estimate, pd.Series(model.predict(grid)).groupby(grid.a).mean())


class TestSlopes:
    def test_a_number_through_its_products(self):
        change = design_of(TABLE.assign(x=1)) - design_of(TABLE.assign(x=0))
        check(MODEL.slopes("x", TABLE), change.mean().to_numpy()[None])
        check(MODEL.slopes("x", TABLE, by="flag"), change.groupby(TABLE.flag).mean().to_numpy())
        rows = change.groupby([TABLE.c, TABLE.flag]).mean().to_numpy()
        check(MODEL.slopes("x", TABLE, by=["flag", "c"]), rows)
        by_level = change.groupby(TABLE.a).mean().to_numpy()
        check(MODEL.slopes("x", TABLE, by="a").pairs(), by_level[[0, 0, 1]] - by_level[[1, 2, 2]])

    def test_a_factor_against_its_reference(self):
        changes = [design_of(TABLE.assign(a=a)) - design_of(TABLE.assign(a="p")) for a in "qr"]
        found = MODEL.slopes("a", TABLE, by="c")
        rows = np.stack([change.groupby(TABLE.c).mean() for change in changes], axis=1)
        check(found, rows.reshape(4, -1))
        assert found.names[:2] == ["a: q - p | c=no", "a: r - p | c=no"]

    @pytest.mark.parametrize(
        "formula",
        ["b * C(a, ref='q') * x", "C(a, ref='q') + I(a == 'r'):x", "spline(x, 4) * C(a, ref='q')"],
    )
    def test_a_factor_through_every_term(self, formula):
        model = of.fit(f"y ~ {formula}", data=TABLE)
        p, q, r = (model.predict(TABLE.assign(a=level)).mean() for level in "pqr")
        assert_allclose(model.slopes("a", TABLE).estimate, [p - q, r - q])

    @pytest.mark.parametrize(
        ("term", "derivatives"),
        [
            ("np.log(z)", lambda z: [1 / z]),
            ("np.log(z + 1e-9) + sqrt(z)", lambda z: [1 / (z + 1e-9), 0.5 / np.sqrt(z)]),
            ("I(z**3)", lambda z: [3 * z**2]),
            ("z + I(z**2)", lambda z: [z**0, 2 * z]),
            ("powers(z, 3)", lambda z: [z**0, 2 * z, 3 * z**2]),
            ("powers(np.log(z), 2)", lambda z: [1 / z, 2 * np.log(z) / z]),
            ("poly(z, 2, raw=True)", lambda z: [z**0, 2 * z]),
            ("scale(z)", lambda z: [z**0 / z.std()]),
            ("np.maximum(z - 1, 0)", lambda z: [z > 1]),
            ("z + I(z > 1)", lambda z: [z**0, 0 * z]),
            ("np.sin(2 * np.pi * z)", lambda z: [2 * np.pi * np.cos(2 * np.pi * z)]),
            ("fourier(z, 2 * np.pi, 1)", lambda z: [np.cos(z), -np.sin(z)]),
            ("fourier(z, 2 * np.pi, 2, cos=False)", lambda z: [np.cos(z), 2 * np.cos(2 * z)]),
            ("np.log(z):x", lambda z: [TABLE.x / z]),
        ],
    )
    def test_derivatives_of_expressions_and_bases(self, term, derivatives):
        table = TABLE.assign(z=TABLE.z**3 / 8)
        model = of.fit(f"y ~ {term}", data=table)
        row = np.append(0, np.mean(derivatives(table.z), axis=1))
        check(model.slopes("z", table), row[None], model)

    @pytest.mark.parametrize("degree", [1, 2, 3, 5])
    def test_a_splines_derivative_is_scipys(self, degree):
        x = np.sort(TABLE.x.to_numpy())
        y, inner = np.sin(x) + TABLE.w.to_numpy(), [2.0, 3.0]
        knots = np.r_[[x[0]] * (degree + 1), inner, [x[-1]] * (degree + 1)]
        derivative = make_lsq_spline(x, y, knots, degree).derivative()
        model = of.fit(x, y, basis=of.Spline(knots=inner, degree=degree))
        new = np.append(x, [-5, 9, 11])
        assert_allclose(model.slopes(0, new).estimate, derivative(new.clip(x[0], x[-1])).mean())

    def test_bases_of_several_inputs_and_functions(self):
        x = TABLE[["x", "w"]].to_numpy()
        for basis in (
            of.Polynomial(3),
            of.Gaussian(x[:4], 1.5),
            lambda v: np.exp(v / v[:, ::-1] / 9),
        ):
            model = (
                of.fit(x + 3, TABLE.y, basis=basis)
                if callable(basis)
                else of.fit(x, TABLE.y, basis=basis)
            )
            at, step = x + 3 * callable(basis), np.array([0, 1e-5])
            expected = np.mean(model.predict(at + step) - model.predict(at - step)) / 2e-5
            assert model.slopes(1, at).estimate == pytest.approx(expected, rel=1e-7)

    def test_lags_add_up_and_dates_go_by_the_day(self):
        model = of.fit("y ~ x + lag(x) + x.diff(2) + fourier(date, 70, 1)", TABLE, missing="drop")
        assert model.slopes("x", TABLE).estimate == pytest.approx(model.coef[1] + model.coef[2])
        phase = 2 * np.pi / 70 * (TABLE.date[2:] - pd.Timestamp(0)).dt.days
        expected = 2 * np.pi / 70 * model.coef[4:] @ [np.cos(phase).mean(), -np.sin(phase).mean()]
        assert model.slopes("date", TABLE).estimate == pytest.approx(expected)

    def test_absorbed_effects_are_as_dummies(self):
        found = of.fit("y ~ a * x + I(x**2) | b", data=TABLE).slopes(["a", "x"], TABLE)
        expected = of.fit("y ~ a * x + I(x**2) + b", data=TABLE).slopes(["a", "x"], TABLE)
        assert_allclose(found.conf_int(), expected.conf_int())


def ask_all(model, table):
    answers = [
        model.estimate("x - 2 * np.log(z)"),
        model.means("a", table, by="c"),
        model.means("a", table).pairs(),
        model.slopes(["a", "z"], table, by="c"),
    ]
    rows = [field for each in answers for field in (each.estimate, each.stderr, each.pvalues)]
    return np.concatenate([*rows, model.anova().pvalue, [model.test("a").pvalue]])


@pytest.mark.parametrize(
    "hold", [lambda t: t.convert_dtypes(), pl.from_pandas, pa.table, lambda t: t.to_dict("list")]
)
def test_any_table_gives_the_same_answers_and_gaps_are_left_out(hold):
    table = TABLE[[*"acxzy"]].assign(x=TABLE.x.mask(TABLE.g == 3), a=TABLE.a.mask(TABLE.g == 4))
    model = of.fit("y ~ a * x + c + np.log(z)", data=table, missing="drop")
    found = ask_all(pickle.loads(pickle.dumps(model)), hold(table))
    assert_allclose(found, ask_all(model, table.dropna()), rtol=1e-9)


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC1"}])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_each_of_many_targets_has_the_answers_that_it_has_alone(options, has_gaps):
    rng = seeded("targets")
    y = TABLE.y.to_numpy()[:, None] + rng.normal(size=(len(TABLE), 20))
    y[rng.random(y.shape) < 0.05 * has_gaps] = np.nan
    table = TABLE.join(pd.DataFrame(y).add_prefix("y"))

    def fit(left):
        return of.fit(f"{left} ~ a * x + c + np.log(z)", data=table, missing="drop", **options)

    found = ask_all(fit(" + ".join(f"y{i}" for i in range(20))), table)
    for i in (0, 7, 19):
        assert_allclose(found[:, i], ask_all(fit(f"y{i}"), table), rtol=1e-8)


def test_a_cube_keeps_its_axes_and_a_target_without_rows_is_nan():
    cube = seeded("cube").normal(size=(len(TABLE), 5, 7))
    cube[:, 1, 2] = np.nan
    with pytest.warns(RankWarning):
        model = of.fit(TABLE[["a", "x"]], cube, missing="drop")
    pairs = model.means("a", TABLE).pairs()
    assert pairs.conf_int().shape == (3, 2, 5, 7) and model.anova().pvalue.shape == (2, 5, 7)
    assert np.argwhere(np.isnan(pairs.pvalues[0])).tolist() == [[1, 2]]
    assert len(pairs.to_frame("polars")) == 3 * 35


def test_estimates_print_and_pickle():
    means = pickle.loads(pickle.dumps(MODEL.means("b", TABLE, by="c")))
    assert isinstance(means, of.Estimates)
    lines = repr(means).splitlines()
    assert lines[0] == "y: means by b"
    assert lines[-3:] == [
        "Averaged with equal weights over a.",
        f"Held at the mean: x = {TABLE.x.mean():.6g}.",
        "Standard errors: clustered by g (30); t on 29 df",
    ]
    assert list(means.to_frame("pyarrow").column_names[:4]) == ["name", "b", "c", "estimate"]
    assert "Tukey's, in each family" in means.pairs().to_markdown()
    marked_up = of.fit({"<b>": TABLE.a}, TABLE.y).means("<b>")
    assert "<b>" not in marked_up._repr_html_()


@pytest.mark.parametrize(
    ("formula", "ask", "message"),
    [
        ("a + date", lambda m: m.means("data", TABLE), "no input 'data'; did you mean 'date'"),
        ("a + np.log(z)", lambda m: m.slopes("Z", TABLE), "no input 'Z'; did you mean 'z'"),
        ("a + x", lambda m: m.slopes("x", TABLE, by="flog"), "did you mean 'flag'"),
        ("a + x", lambda m: m.means("a", TABLE, by="b"), "no input 'b'"),
        ("a + x", lambda m: m.means("a", TABLE, by="a"), "named twice"),
        ("a + x", lambda m: m.means("a"), "needs data"),
        ("a + x", lambda m: m.means(TABLE, "a"), "must be a column's name"),
        ("a + x", lambda m: m.means("a", TABLE[:0]), "no row of data"),
        ("a + x", lambda m: m.slopes("x", TABLE[:0]), "no row of data"),
        ("a + x", lambda m: m.slopes("a", TABLE.assign(x=np.nan)), "no row of data"),
        ("a + x", lambda m: m.means("a", TABLE.assign(x=np.inf)), "NaN or inf"),
        ("a + x", lambda m: m.slopes("x", TABLE.assign(x=np.inf)), "holds inf"),
        ("a + x", lambda m: m.means("a", TABLE).pairs("sidak"), "adjust must be"),
        ("a + x", lambda m: m.means("a", TABLE).pairs().pairs(), "pairs compares means"),
        ("a + x", lambda m: m.means("a", TABLE).conf_int(0.05), "too low"),
        ("a + x", lambda m: m.estimate("x * x"), "must be linear"),
        ("x | a", lambda m: m.means("a", TABLE), "absorbed effects"),
        ("I(x > 2)", lambda m: m.slopes("x", TABLE), "only by jumps"),
        ("np.floor(x)", lambda m: m.slopes("x", TABLE), "only by jumps"),
        ("I((h >= 9) * h)", lambda m: m.slopes("h", TABLE), "a jump or a pole"),
        ("sqrt(h)", lambda m: m.slopes("h", TABLE), "a jump or a pole"),
        ("I(date.dt.month)", lambda m: m.slopes("date", TABLE), "no derivative in the times"),
    ],
)
def test_bad_questions_are_explained(formula, ask, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ask(of.fit(f"y ~ {formula}", data=TABLE))


def test_too_many_pairs_are_refused():
    table = {"x": np.arange(2000.0), "y": seeded("pairs").normal(size=2000)}
    with pytest.raises(ValueError, match="1,999,000 pairs, and the limit"):
        of.fit("y ~ x", data=table).means("x", table).pairs()


@pytest.mark.parametrize(
    "options",
    [{"loss": "huber"}, {"loss": "bisquare"}, {"loss": "absolute"}, {"quantile": [0.3, 0.6]}],
)
def test_other_losses_answer_under_their_own_covariance(options):
    model = of.fit("y ~ a + x + I(x**2)", data=TABLE, **options)
    rows = np.array([[0, -1, 0, 0, 0], [0, 0, -1, 0, 0], [0, 1, -1, 0, 0]])
    slope = np.array([[0, 0, 0, 1, 2 * TABLE.x.mean()]])
    for found, r in ((model.means("a", TABLE).pairs(), rows), (model.slopes("x", TABLE), slope)):
        assert_allclose(found.estimate, r @ model.coef)
        assert_allclose(found.stderr**2, np.einsum("ij,jk...,ik->i...", r, model.cov, r))
    table = model.anova()
    assert_allclose(table.statistic[1:], model.tvalues[3:] ** 2)
    assert np.isnan(table.sum_sq).all() and "sum sq" not in str(table)


@pytest.mark.parametrize("factor", ["C(flag)", "C(a, ref='q')", "C(z > 1)"])
def test_slopes_go_by_a_factor_as_its_term_spells_it(factor):
    model = of.fit(f"y ~ {factor} * x", data=TABLE)
    spelling = model.anova().names[0]
    column = TABLE.z > 1 if "z" in factor else TABLE.flag if "flag" in factor else TABLE.a
    expected = [np.polyfit(rows.x, rows.y, 1)[0] for _, rows in TABLE.groupby(column)]
    assert_allclose(model.slopes("x", TABLE, by=spelling).estimate, expected)


def test_the_slope_at_a_corner_of_an_expression_is_the_mean_of_its_sides():
    model = of.fit("y ~ np.maximum(h - 12, 0)", data=TABLE)
    expected = model.coef[1] * np.mean((TABLE.h > 12) + (TABLE.h == 12) / 2)
    assert (TABLE.h == 12).any()
    assert_allclose(model.slopes("h", TABLE).estimate, expected)
