"""`Fit.anova`, and `Fit.test` of whole terms."""

import pickle
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
from support import seeded
from support.experiments import experiment, extra_sums

pytestmark = pytest.mark.filterwarnings("error")

TABLE = experiment(seeded("terms"))
GAPPED = TABLE[~((TABLE.a == "p") & (TABLE.b == "s") | (TABLE.a == "r") & (TABLE.b == "u"))]
CODINGS = ["{}", "C({}, Sum)", "C({}, Helmert)", "C({}, Poly)", "C({}, Diff)", "C({}, ref={ref!r})"]


@pytest.mark.parametrize("kind", [1, 2, 3])
@pytest.mark.parametrize("formula", ["a * b + x", "a * b * c", "a * x + b:c + b + c", "x * z * a"])
def test_a_row_is_the_difference_of_two_nested_fits(formula, kind):
    model = of.fit(f"y ~ {formula}", data=TABLE, weights="w")
    table = model.anova(kind)
    sums, counts = extra_sums(TABLE, table.names, kind, weights=TABLE.w)
    assert_array_equal(table.df, counts)
    assert_allclose(table.sum_sq, sums, rtol=1e-9)
    assert_allclose(table.statistic, sums / counts / model.sigma**2, rtol=1e-9)


@pytest.mark.parametrize("kind", [1, 2])
@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("a:b", ["a:b"]),
        ("a / b", ["a", "a:b"]),
        ("a:x + b:x", ["a:x", "b:x"]),
        ("a:b + a:c", ["a:b", "a:c"]),
        ("0 + a + b", ["a", "b"]),
        ("0 + a + x", ["a", "x"]),
        ("0 + a:b + x", ["x", "a:b"]),
    ],
)
def test_terms_are_as_written_however_they_are_coded(formula, names, kind):
    table = of.fit(f"y ~ {formula}", data=TABLE).anova(kind)
    assert table.names == names
    sums, counts = extra_sums(TABLE, names, kind, intercept=not formula.startswith("0"))
    assert_array_equal(table.df, counts)
    assert_allclose(table.sum_sq, sums, rtol=1e-9)


@pytest.mark.parametrize("kind", [1, 2, 3])
@pytest.mark.parametrize("coding", CODINGS[:4])
def test_empty_cells_cost_degrees_of_freedom(coding, kind):
    a, b = coding.format("a"), coding.format("b")
    with pytest.warns(RankWarning):
        model = of.fit(f"y ~ {a} * {b} + x", data=GAPPED)
    sums, counts = extra_sums(GAPPED, ["a", "b", "x", "a:b"], kind)
    with nullcontext() if counts.all() else pytest.warns(UserWarning, match="identify nothing"):
        table = model.anova(kind)
    assert_array_equal(table.df, counts)
    assert_allclose(table.sum_sq, sums, rtol=1e-9, atol=1e-10)
    assert_array_equal(np.isnan(table.pvalue), counts == 0)


@pytest.mark.parametrize("seed", range(12))
def test_answers_do_not_depend_on_the_reference_the_coding_or_the_order(seed):
    rng = seeded("invariance", seed)
    table = experiment(rng, 200)
    options = [{}, {"cov_type": "HC3"}, {"cluster": "g"}, {"weights": "w"}][seed % 4]
    terms = ["a", "b", "c", "x", "a:b", "a:x", "b:c", "np.log(z)"]
    spelt = {
        name: rng.choice(CODINGS).format(name, ref=str(rng.choice(table[name]))) for name in "abc"
    }
    respelt = {
        term: ":".join(spelt.get(name, name) for name in rng.permutation(term.split(":")))
        for term in terms
    }
    plain = of.fit("y ~ " + " + ".join(terms), data=table, **options)
    formula = f"y ~ {rng.integers(2)} + " + " + ".join(rng.permutation(list(respelt.values())))
    other = pickle.loads(pickle.dumps(of.fit(formula, data=table, **options)))

    for kind in (2, 3):
        first, second = plain.anova(kind), other.anova(kind)
        order = [second.names.index(respelt[term]) for term in first.names]
        assert_array_equal(second.df[order], first.df)
        assert_allclose(second.sum_sq[order], first.sum_sq, rtol=1e-8)
        assert_allclose(second.statistic[order], first.statistic, rtol=1e-8)
    for ask in (
        lambda model: model.means("a", table, by="c"),
        lambda model: model.means("b", table).pairs(),
        lambda model: model.slopes(["x", "z"], table, by="a"),
    ):
        assert ask(other).names == ask(plain).names
        assert_allclose(ask(other).estimate, ask(plain).estimate, rtol=1e-9)
        assert_allclose(ask(other).stderr, ask(plain).stderr, rtol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_a_terms_test_is_anova_of_the_two_nested_fits(seed):
    table = experiment(seeded("nested", seed))
    whole = of.fit("y ~ a * b + c + spline(x, 4) + poly(z, 2)", data=table)
    for term, rest in {
        "b:a": "a + b + c + spline(x, 4) + poly(z, 2)",
        "c": "a * b + spline(x, 4) + poly(z, 2)",
        "spline(x,4)": "a * b + c + poly(z, 2)",
        "x": "a * b + c + poly(z, 2)",
        "poly(z, 2), c": "a * b + spline(x, 4)",
        "a, a:b": "b + c + spline(x, 4) + poly(z, 2)",
    }.items():
        found, expected = whole.test(term), of.anova(of.fit(f"y ~ {rest}", data=table), whole)
        assert found.df == (expected.df[1], whole.df_resid)
        assert found.statistic == pytest.approx(expected.statistic[1], rel=1e-9)
        assert found.pvalue == pytest.approx(expected.pvalue[1], rel=1e-8)
    assert whole.test("a").statistic == pytest.approx(whole.anova().statistic[0])


def test_a_coefficients_name_still_means_that_coefficient():
    model = of.fit("y ~ a * x", data=TABLE)
    assert model.test("x").statistic == pytest.approx(model.tvalues[model.names.index("x")] ** 2)


@pytest.mark.parametrize(
    "options", [{"cluster": "g"}, {"cluster": ["g", "h"]}, {"cov_type": "HAC"}]
)
def test_under_any_covariance_a_row_is_a_difference_of_wald_statistics(options):
    model = of.fit("y ~ a * c + x", data=TABLE, **options)

    def wald(columns):
        coef, cov = model.coef[columns], model.cov[np.ix_(columns, columns)]
        return coef @ np.linalg.solve(cov, coef)

    a, c, x, both = [1, 2], [3], [4], [5, 6]
    assert_allclose(
        model.anova(2).statistic,
        [(wald(a + both) - wald(both)) / 2, wald(c + both) - wald(both), wald(x), wald(both) / 2],
    )
    later = [wald(a + c + x + both), wald(c + x + both), wald(x + both), wald(both), 0]
    assert_allclose(model.anova(1).statistic, -np.diff(later) / [2, 1, 1, 2])


def test_too_few_clusters_leave_only_the_small_terms():
    model = of.fit("y ~ a * b + x", data=TABLE, cluster=TABLE.g % 5)
    with pytest.warns(UserWarning, match="'a', 'b', 'a:b' is NaN: the covariance"):
        assert np.isnan(model.anova().pvalue).tolist() == [True, True, False, True]


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_absorbed_effects_come_before_every_term(kind):
    table = TABLE.assign(constant=TABLE.g % 3, shifted=TABLE.x + TABLE.g)
    with pytest.warns(RankWarning):
        absorbed = of.fit("y ~ a * b + constant + x + shifted | g", data=table)
        dummies = of.fit("y ~ C(g) + a * b + constant + x + shifted", data=table)
    with pytest.warns(UserWarning, match="'constant'"):
        found, expected = pickle.loads(pickle.dumps(absorbed)).anova(kind), dummies.anova(kind)
    assert_array_equal(found.df, expected.df[1:])
    assert_allclose(found.statistic, expected.statistic[1:], rtol=1e-9)


def test_models_without_a_formula_have_terms_too():
    x = TABLE[["a", "x", "z"]]
    table = of.fit(x, TABLE.y, basis={"x": of.Polynomial(3), "z": of.Spline(4)}).anova()
    expected = of.fit("y ~ a + powers(x, 3) + spline(z, 4)", data=TABLE).anova()
    assert table.names == ["a", "x", "z"]
    assert_allclose(table.statistic, expected.statistic)
    model = of.fit(x[["x", "z"]].to_numpy(), TABLE.y)
    assert_allclose(model.anova(3).statistic, model.tvalues[1:] ** 2)
    curve = of.fit(TABLE.x.to_numpy(), TABLE.y, basis=of.Polynomial(2) + of.Fourier(3, 1))
    assert curve.anova().df.tolist() == [2, 2]
    assert of.fit("y ~ 1", data=TABLE).anova().names == []


def test_a_stream_has_the_same_table():
    stream = of.Accumulator("y ~ a * b + x")
    for _, part in TABLE.groupby("b"):
        stream.add(data=part)
    expected = of.fit("y ~ a * b + x", data=TABLE).anova(3)
    assert_allclose(stream.fit().anova(3).statistic, expected.statistic)


def test_an_exact_fit_tests_nothing_that_is_rounding():
    table = TABLE.assign(y=0.3 + 0.7 * TABLE.x)
    with pytest.warns(UserWarning, match="'a' is NaN: the target is constant or is fitted exactly"):
        assert_array_equal(of.fit("y ~ a + x", data=table).anova().pvalue, [np.nan, 0])


class TestSmooths:
    def test_a_curve_is_found_beside_one_that_is_not_there(self):
        rng = seeded("curves")
        table = {"x": rng.uniform(0, 6, 300), "z": rng.random(300)}
        table["y"] = np.sin(table["x"]) + rng.normal(0, 1, 300)
        model = of.fit("y ~ smooth(x) + smooth(z)", data=table)
        found = model.anova()
        assert found.pvalue[0] < 1e-15 and found.pvalue[1] > 0.01
        assert 4 <= found.df[0] <= 9
        assert model.test("smooth(x)").statistic == pytest.approx(found.statistic[0])

    def test_a_straight_smooth_has_the_test_of_a_line(self):
        x = np.linspace(0, 1, 40)
        y = x + (-1) ** np.arange(40)
        found = of.fit(x, y, basis=of.Smooth()).anova()
        assert found.df.tolist() == [1]
        assert found.pvalue == pytest.approx(of.fit(x, y).pvalues[1], rel=1e-3)

    def test_a_factor_beside_its_curves_is_the_mean_gap(self):
        model = of.fit("y ~ c + smooth(x):c", data=TABLE)
        assert model.test("c").statistic == pytest.approx(model.tvalues[1] ** 2)

    def test_noise_is_rejected_about_as_often_as_it_should_be(self):
        rng = seeded("size")
        model = of.fit(rng.random(100), rng.normal(size=(100, 400)), basis=of.Smooth(10))
        assert 0.02 < np.mean(model.anova().pvalue < 0.05) < 0.09


def test_the_table_prints_and_converts():
    table = of.fit("y ~ a * x", data=TABLE, cluster="g").anova(3)
    text = str(table)
    assert text.startswith("y: analysis of variance, type 3")
    assert "where that number is 0" in text and "clustered by g (30); F on 29 df" in text
    assert "a:x" in table.to_html() and "a:x" in table.to_latex() and "a:x" in table.to_markdown()
    frame = pickle.loads(pickle.dumps(table)).to_frame()
    pd.testing.assert_series_equal(frame["pvalue"], pd.Series(table.pvalue, name="pvalue"))


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda model: model.anova(4), "type must be 1, 2 or 3"),
        (lambda model: model.anova("II"), "type must be 1, 2 or 3"),
        (
            lambda model: model.test("C(colour)"),
            r"no term 'C\(colour\)'; did you mean 'C\(color\)'",
        ),
        (lambda model: model.test("C(color) = 0"), "no coefficient"),
    ],
)
def test_bad_questions_are_explained(ask, message):
    with pytest.raises(ValueError, match=message):
        ask(of.fit("y ~ C(color) + x", data=TABLE.assign(color=TABLE.a)))


def test_a_penalised_fit_is_refused_with_the_reason():
    model = of.fit("y ~ a + x", data=TABLE, l2=1.0)
    for ask in (model.anova, lambda: model.means("a", TABLE), lambda: model.slopes("x", TABLE)):
        with pytest.raises(ValueError, match="penalised"):
            ask()
