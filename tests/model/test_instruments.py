"""Two-stage least squares against R, the textbook's algebra and exact arithmetic."""

import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import orthofit as of
from support import one
from support.panels import dummies, random_panel, without_singletons
from support.two_stage import confounded, two_stage

T = pd.DataFrame(confounded())
MODEL = "y ~ w | x + v ~ z1 + z2 + z3"
Z = T[["z1", "z2", "z3"]].to_numpy()


def assert_tests_agree(model, truth, rtol=1e-9):
    for ours, (statistic, df, pvalue) in (
        (model.weak_instruments, truth.weak),
        (model.sargan, truth.sargan),
        (model.wu_hausman, truth.wu_hausman),
    ):
        assert_allclose(ours.statistic, statistic, rtol=rtol)
        assert ours.df == df
        assert_allclose(ours.pvalue, pvalue, rtol=1e3 * rtol)


def assert_agrees(model, truth, rtol=1e-10):
    assert_allclose(model.coef, truth.coef, rtol=rtol)
    assert_allclose(model.stderr, truth.stderr, rtol=rtol)
    assert_allclose(model.rss, truth.rss, rtol=rtol)
    first = model.first_stage
    assert_allclose(first.coef.reshape(len(first.names), -1), truth.first_coef, rtol=10 * rtol)
    assert_allclose(first.stderr.reshape(len(first.names), -1), truth.first_stderr, rtol=rtol)
    assert_tests_agree(model, truth, 10 * rtol)


@pytest.mark.filterwarnings("ignore:the instruments are weak")
@pytest.mark.parametrize(
    ("options", "stderr", "pvalues", "weak", "weak_df"),
    [
        (
            {},
            [0.03093468577183557, 0.04311584349125079],
            [1.111405545865468e-19, 6.71528332505531e-06],
            11.72163168159138,
            167,
        ),
        (
            {"cov_type": "HC1"},
            [0.0594335011424414, 0.08557020818483854],
            [2.496548168886428e-07, 0.02032618197250283],
            2.463950195906029,
            167,
        ),
        (
            {"cluster": "firm"},
            [0.03209340646174515, 0.03324536673348259],
            [1.650949789973734e-06, 0.0001270376839430239],
            105.4040215091897,
            10,
        ),
    ],
)
def test_grunfeld_agrees_with_fixest(options, stderr, pvalues, weak, weak_df):
    """The figures are those of fixest 0.14.2, but for its second df of a clustered F."""
    table = sm.datasets.grunfeld.load_pandas().data.sort_values(["firm", "year"])
    table["v1"], table["v2"] = (table.groupby("firm").value.shift(k) for k in (1, 2))
    formula = "invest ~ capital | firm + year | value ~ v1 + v2"
    model = of.fit(formula, data=table, missing="drop", **options)
    assert (model.names, model.nobs, model.df_resid) == (["capital", "value"], 198, 168)
    assert_allclose(model.coef, [0.3196093712081425, 0.2004494950145019], rtol=1e-11)
    assert_allclose(model.stderr, stderr, rtol=1e-10)
    assert_allclose(model.pvalues, pvalues, rtol=1e-9)
    assert_allclose(model.weak_instruments.statistic, [weak], rtol=1e-10)
    assert model.weak_instruments.df == (2, weak_df)
    assert_allclose(model.weak_instruments.pvalue, stats.f.sf(weak, 2, weak_df), rtol=1e-9)
    assert_allclose(model.sargan, [4.670941642667962, 1, 0.03067710322868121], rtol=1e-10)
    assert_allclose(model.wu_hausman[::2], [4.453945847400811, 0.03631023048628128], rtol=1e-10)
    assert model.wu_hausman.df == (1, 167)


ERRORS = [
    ({}, "classical"),
    ({"cov_type": "HC0"}, "HC0"),
    ({"cov_type": "HC1"}, "HC1"),
    ({"cluster": "firm"}, ("cluster", T.firm.to_numpy(), 0)),
    ({"cov_type": "HAC", "lags": 3}, ("HAC", np.arange(len(T)), 3)),
]


@pytest.mark.filterwarnings("ignore:the instruments are weak")
@pytest.mark.parametrize(("options", "errors"), ERRORS)
@pytest.mark.parametrize("weights", [None, "weight"])
@pytest.mark.parametrize("intercept", [True, False])
def test_every_covariance_is_the_textbooks(options, errors, weights, intercept):
    controls = one(T.w) if intercept else T.w
    given = weights and T.weight.to_numpy()
    truth = two_stage(controls, T[["x", "v"]], Z, T.y.to_numpy(), given, errors)
    options = options | {"weights": weights, "intercept": intercept, "data": T}
    for model in (
        of.fit(MODEL, **options),
        of.fit(["x", "w", "v"], "y", endogenous=["x", 2], instruments=Z, **options),
    ):
        assert model.names == ["intercept", "w", "x", "v"][1 - intercept :]
        assert_agrees(model, truth)
        assert_allclose(model.cov, truth.cov, rtol=1e-9)
        assert_allclose(model.residuals(T), truth.residuals, atol=1e-11)
        slopes, cov = truth.coef[-3:], truth.cov[-3:, -3:]
        assert_allclose(model.fvalue, slopes @ np.linalg.solve(cov, slopes) / 3, rtol=1e-9)
        centre = np.average(T.y, weights=given) if intercept else 0
        total = np.sum((1 if given is None else given) * (T.y - centre) ** 2)
        assert_allclose(model.r2, 1 - truth.rss / total, rtol=1e-11)
        assert np.isnan([model.aic, model.bic]).all()


def test_two_way_clusters_add_up_as_for_least_squares():
    year = np.arange(len(T)) % 20
    model = of.fit(MODEL, data=T, cluster=[T.firm, year])
    parts = []
    for labels in (T.firm.to_numpy(), year, T.firm.to_numpy() * 20 + year):
        cov = two_stage(
            one(T.w), T[["x", "v"]], Z, T.y.to_numpy(), None, ("cluster", labels, 0)
        ).cov
        groups = len(set(labels))
        parts.append(cov * (groups - 1) / groups * 20 / 19)
    assert_allclose(model.cov, parts[0] + parts[1] - parts[2], rtol=1e-9)


def test_known_errors_are_not_rescaled_but_the_first_stage_is():
    known = of.fit(MODEL, data=T, sigma=T.weight**-0.5)
    weighted = of.fit(MODEL, data=T, weights="weight")
    assert_allclose(known.stderr, weighted.stderr / weighted.sigma, rtol=1e-12)
    assert_allclose(known.first_stage.stderr, weighted.first_stage.stderr, rtol=1e-12)
    assert "Standard errors: classical" in str(known.first_stage.summary())


@pytest.mark.filterwarnings("ignore:the instruments are weak")
@pytest.mark.parametrize("seed", range(24))
def test_absorbed_effects_are_explicit_dummies(seed):
    rng = np.random.default_rng(seed)
    factors = random_panel(rng)[:2]
    while len(factors[0]) < 100:
        factors = random_panel(rng)[:2]
    table = pd.DataFrame(confounded(seed, len(factors[0])))
    table["x"] += factors[0] % 7
    table["y"] += factors[-1] % 5
    table.loc[rng.random(len(table)) < 0.05, "z2"] = np.nan
    weights = "weight" if seed % 2 else None
    options = [{}, {"cov_type": "HC1"}, {"cluster": "firm"}][seed % 3]
    model = of.fit(MODEL, data=table, absorb=factors, weights=weights, missing="drop", **options)

    kept = without_singletons(factors, table.z2.notna().to_numpy())
    rows = table[kept]
    errors = ["classical", "HC1", ("cluster", rows.firm.to_numpy(), 0)][seed % 3]
    levels = np.hstack([dummies(factor[kept]) for factor in factors])
    basis = np.linalg.svd(levels, full_matrices=False)[0][:, : np.linalg.matrix_rank(levels)]
    truth = two_stage(
        np.column_stack([basis, rows.w]),
        rows[["x", "v"]],
        rows[["z1", "z2", "z3"]],
        rows.y.to_numpy(),
        weights and rows.weight.to_numpy(),
        errors,
    )
    assert (model.nobs, model.df_resid) == (kept.sum(), truth.df_resid)
    assert_allclose(model.coef, truth.coef[-3:], rtol=1e-9)
    assert_allclose(model.stderr, truth.stderr[-3:], rtol=1e-9)
    assert_tests_agree(model, truth, 1e-8)
    absorb = [factor[kept] for factor in factors]
    assert_allclose(model.residuals(rows, absorb=absorb), truth.residuals, atol=1e-9)
    first = of.fit("x + v ~ w + z1 + z2 + z3", data=rows, absorb=absorb, weights=weights, **options)
    for name in ("coef", "stderr", "r2", "r2_within", "fvalue"):
        assert_allclose(getattr(model.first_stage, name), getattr(first, name), rtol=1e-9)
    assert_allclose(
        model.first_stage.residuals(rows, absorb=absorb),
        first.residuals(rows, absorb=absorb),
        atol=1e-9,
    )


@pytest.mark.filterwarnings("ignore:the instruments are weak")
@pytest.mark.parametrize("effects", ["", "firm |"])
@pytest.mark.parametrize(
    ("controls", "endogenous", "instruments"),
    [
        ("1", "x", "z1"),
        ("g + w", "x", "z1 + z2"),
        ("w", "x + x:w", "z1 + z1:w"),
        ("g", "x", "z1 + z1:g"),
        ("w + I(w**2) + w:z3 + z3", "x + I(x**2)", "z1 + I(z1**2) + z2"),
        ("I(w**2)", "x", "w + z1"),
        ("powers(w, 3)", "powers(x, 2)", "powers(z1, 2) + z2"),
        ("spline(w, 4)", "np.exp(v / 3)", "g + z3"),
        ("w", "C(x > 3)", "z1 + z2"),
    ],
)
def test_any_terms_may_have_any_role(controls, endogenous, instruments, effects):
    table = T.assign(w=T.w + 5, z1=T.z1 + 4)
    formula = f"y ~ {controls} | {effects} {endogenous} ~ {instruments}"
    model = of.fit(formula, data=table, cov_type="HC1")
    w, _, names = of.design_matrix(f"y ~ {controls}", table)

    def added(terms):
        columns, _, labels = of.design_matrix(f"y ~ {controls} + {terms}", table)
        new = [j for j, label in enumerate(labels) if label not in names]
        return columns[:, new], [labels[j] for j in new]

    (e, endogenous_names), (z, _) = added(endogenous), added(instruments)
    if effects:
        w = np.hstack([dummies(T.firm.to_numpy()), w[:, 1:]])
    truth = two_stage(w, e, z, T.y.to_numpy(), errors="HC1")
    assert model.names == names[bool(effects) :] + endogenous_names
    shown, first_shown = len(model.names), len(model.first_stage.names)
    for fit in (model, pickle.loads(pickle.dumps(model))):
        assert_allclose(fit.coef, truth.coef[-shown:], rtol=1e-7)
        assert_allclose(fit.stderr, truth.stderr[-shown:], rtol=1e-7)
        assert_allclose(fit.residuals(table), truth.residuals, atol=1e-7)
        assert_tests_agree(fit, truth, 1e-6)
        first = fit.first_stage
        assert_allclose(
            first.coef.reshape(first_shown, -1), truth.first_coef[-first_shown:], rtol=1e-7
        )
        predicted = first.predict(table).reshape(e.shape)
        assert_allclose(predicted, np.hstack([w, z]) @ truth.first_coef, atol=1e-7)


def test_arrays_keep_their_order_for_predict_and_take_a_basis():
    x = T[["x", "w"]].to_numpy()
    model = of.fit(x, T.y, endogenous=0, instruments=Z, basis={1: of.Polynomial(2)})
    truth = two_stage(one(T.w, T.w**2), T.x, Z, T.y.to_numpy())
    assert model.names == ["intercept", "x1", "x1^2", "x0"]
    assert model.first_stage.names == ["intercept", "x1", "x1^2", "z0", "z1", "z2"]
    assert_agrees(model, truth)
    assert_allclose(model.predict(x), T.y - truth.residuals, rtol=1e-10)
    assert_allclose(model.predict(T[["x", "w"]]), model.predict(x))
    lone = of.fit(T.x.to_numpy(), T.y, endogenous=0, instruments=T.z1.to_numpy())
    assert (lone.names, lone.first_stage.names) == (["intercept", "x"], ["intercept", "z"])
    assert_allclose(lone.coef[1], np.cov(T.z1, T.y)[0, 1] / np.cov(T.z1, T.x)[0, 1], rtol=1e-12)


@pytest.mark.filterwarnings("ignore:the instruments are weak")
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("formula", "x", "z"),
    [
        ("y ~ g + w | x ~ z1 + h", ["x", "g", "w"], ["z1", "h"]),
        ("y ~ w | h ~ g + z1", ["h", "w"], ["g", "z1"]),
    ],
)
def test_columns_of_text_are_levels_in_any_role(formula, x, z, intercept):
    table = T.assign(h=np.where(T.z2 + T.z1 > 0, "up", "down"))
    by_arrays = of.fit(x, "y", endogenous=0, instruments=z, data=table, intercept=intercept)
    by_formula = of.fit(formula, data=table, intercept=intercept)
    assert by_arrays.names == by_formula.names
    assert_allclose(by_arrays.coef, by_formula.coef, rtol=1e-10)
    assert_allclose(by_arrays.sargan, by_formula.sargan, rtol=1e-9)


def test_predictions_need_no_instruments_and_a_dot_leaves_them_out():
    model = of.fit("y ~ . | x ~ z1", data=T[["y", "x", "w", "z1"]])
    assert model.names == ["intercept", "w", "x"]
    row = {"w": [1.0], "x": [2.0]}
    assert_allclose(model.predict(row), [model.coef @ [1, 1, 2]])
    lower, upper = model.predict_interval(row, kind="mean")
    stderr = np.sqrt([1, 1, 2] @ model.cov @ [1, 1, 2])
    assert_allclose(upper - lower, 2 * stats.t.ppf(0.975, 197) * stderr, rtol=1e-10)
    assert_allclose(model.test("x = 2").statistic, ((model.coef[2] - 2) / model.stderr[2]) ** 2)


@pytest.mark.parametrize("effects", ["", "firm |"])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_each_target_is_fitted_as_if_alone(effects, has_gaps):
    table = T.assign(y2=T.y2.where(T.index % 7 > 0) if has_gaps else T.y2)
    right = f"~ w | {effects} x + v ~ z1 + z2 + z3"
    options = {"data": table, "missing": "drop", "cluster": "firm"}
    both = pickle.loads(pickle.dumps(of.fit(f"y + y2 {right}", **options)))
    for k, name in enumerate(["y", "y2"]):
        alone = of.fit(f"{name} {right}", **options)
        for result in ("coef", "stderr", "r2", "nobs"):
            assert_allclose(getattr(both, result)[..., k], getattr(alone, result), rtol=1e-10)
        for test in ("weak_instruments", "sargan", "wu_hausman"):
            ours, expected = getattr(both, test), getattr(alone, test)
            for field in range(3):
                assert_allclose(np.array(ours[field])[..., k], expected[field], rtol=1e-8)
    if has_gaps:
        with pytest.raises(ValueError, match="different gaps"):
            _ = both.first_stage
    else:
        assert_allclose(both.first_stage.coef, alone.first_stage.coef, rtol=1e-12)


def test_questions_use_the_covariance_of_both_stages():
    model = of.fit("y ~ g + w | x + x:w ~ z1 + z1:w", data=T, cov_type="HC1")
    table = model.anova(type=3)
    assert table.names == ["g", "w", "x", "x:w"]
    levels = model.coef[1:4] @ np.linalg.solve(model.cov[1:4, 1:4], model.coef[1:4]) / 3
    assert_allclose(table.statistic, [levels, *model.tvalues[4:] ** 2], rtol=1e-9)
    assert np.isnan(table.sum_sq).all()
    assert "x:w" in str(table)
    weights = np.array([0, 0, 0, 0, 0, 1, T.w.mean()])
    slope = model.slopes("x", T[["g", "w", "x"]])
    assert_allclose(slope.estimate, weights @ model.coef, rtol=1e-10)
    assert_allclose(slope.stderr**2, weights @ model.cov @ weights, rtol=1e-9)
    assert_allclose(model.means("g", T).pairs().estimate[0], -model.coef[1], rtol=1e-9)
    assert model.first_stage.anova().names == ["g", "w", "z1", "z1:w"]


@pytest.mark.parametrize("absorb", [None, T.firm])
def test_targets_keep_their_axes_and_short_ones_are_nan(absorb):
    cube = np.stack([T[["y", "y2", "v"]], T[["y2", "y", "y"]]], axis=1)
    cube[30:, 1, 2] = np.nan
    options = {"endogenous": 0, "instruments": Z, "absorb": absorb, "missing": "drop"}
    model = of.fit(T.x, cube, min_obs=50, **options)
    alone = of.fit(T.x, T.y, **options)
    assert model.weak_instruments.statistic.shape == (1, 2, 3)
    assert_allclose(model.coef[:, 1, 1], alone.coef, rtol=1e-11)
    assert_allclose(np.array(model.sargan)[:, 1, 1], alone.sargan, rtol=1e-9)
    assert np.isnan([model.coef[-1, 1, 2], model.sargan.statistic[1, 2]]).all()
    with pytest.warns(RankWarning, match="min_obs is 500"):
        assert np.isnan(of.fit(T.x, T.y, min_obs=500, **options).coef).all()


def test_intervals_cover_where_those_of_least_squares_do_not():
    rng = np.random.default_rng(5)
    covered = []
    for _ in range(600):
        z1, z2, cause, noise = rng.normal(size=(4, 300))
        x = z1 + 0.5 * z2 + cause
        y = 1 + 2 * x + cause + noise
        fits = [
            of.fit(x, y, endogenous=0, instruments=np.column_stack([z1, z2]), cov_type=kind)
            for kind in ("classical", "HC1")
        ]
        limits = [fit.conf_int()[1] for fit in (*fits, of.fit(x, y))]
        covered.append([*(low < 2 < high for low, high in limits), fits[0].sargan.pvalue > 0.05])
    classical, robust, ordinary, sargan_accepts = np.mean(covered, axis=0)
    assert_allclose([classical, robust, sargan_accepts], 0.95, atol=0.025)
    assert ordinary < 0.01


def exact_two_stage(x, z, y):
    """The coefficients of a just identified model, in rational arithmetic."""
    fractions = np.vectorize(Fraction, otypes=[object])
    system = fractions(z).T @ fractions(np.column_stack([x, y]))
    for j in range(len(system)):
        system[j] = system[j] / system[j, j]
        for i in set(range(len(system))) - {j}:
            system[i] = system[i] - system[i, j] * system[j]
    return system[:, -1].astype(float)


class TestNumbers:
    def test_offsets_cost_no_digits(self):
        w, x, z, y = T.w + 2e9, T.x - 3e8, T.z1 + 1e10, T.y + 1e11
        model = of.fit(np.column_stack([w, x]), y, endogenous=1, instruments=z)
        assert_allclose(model.coef, exact_two_stage(one(w, x), one(w, z), y), rtol=1e-13)

    def test_powers_of_years_cost_no_digits(self):
        year = 2000.0 + T.firm
        table = T.assign(year=year)
        model = of.fit("y ~ year + I(year**2) + I(year**3) | x ~ z1", data=table)
        powers = one(year, year**2, year**3)
        truth = exact_two_stage(np.c_[powers, T.x], np.c_[powers, T.z1], T.y)
        assert_allclose(model.coef, truth, rtol=1e-13)

    @pytest.mark.parametrize("absorb", [None, T.firm])
    @pytest.mark.parametrize("options", [{}, {"cov_type": "HC1"}])
    @pytest.mark.parametrize(
        "scales", [(600, 600, 600), (-600, -600, -600), (300, -300, 100), (-200, 0, 400)]
    )
    def test_any_units_give_the_same_fit(self, scales, options, absorb):
        of_x, of_z, of_y = 2.0 ** np.array(scales)
        options = options | {"endogenous": 0, "absorb": absorb}
        plain = of.fit(T.x, T.y, instruments=Z, **options)
        scaled = of.fit(T.x * of_x, T.y * of_y, instruments=Z * of_z, **options)
        assert_allclose(scaled.coef[-1] * (of_x / of_y), plain.coef[-1], rtol=1e-11)
        assert_allclose([*scaled.tvalues, scaled.r2], [*plain.tvalues, plain.r2], rtol=1e-10)
        for test in ("weak_instruments", "sargan", "wu_hausman"):
            assert_allclose(getattr(scaled, test)[0], getattr(plain, test)[0], rtol=1e-9)

    @pytest.mark.parametrize("effects", ["", "firm |"])
    def test_an_exact_fit_has_no_error_and_no_tests(self, effects):
        table = T.assign(y=2 * T.x + 1)
        model = of.fit(f"y ~ w | {effects} x ~ z1 + z2", data=table)
        assert_allclose(model.coef[-2:], [0, 2], rtol=1e-13)
        assert model.sigma == 0
        assert np.isnan([model.sargan.statistic, model.wu_hausman.statistic]).all()

    @pytest.mark.parametrize("cov_type", ["classical", "HC1"])
    def test_instruments_that_span_the_column_give_least_squares(self, cov_type):
        table = T.assign(x=T.z1 - 2 * T.z2 + T.w)
        model = of.fit("y ~ w | x ~ z1 + z2", data=table, cov_type=cov_type)
        ordinary = of.fit("y ~ w + x", data=table, cov_type=cov_type)
        assert_allclose([model.coef, model.stderr], [ordinary.coef, ordinary.stderr], rtol=1e-11)
        assert model.weak_instruments.statistic[0] == np.inf
        assert model.wu_hausman.df[0] == 0

    @pytest.mark.parametrize("heavy", [1e8, 1e13])
    def test_a_few_heavy_rows_leave_most_digits(self, heavy):
        weights = np.where(T.index % 100 == 7, 2.0 ** round(np.log2(heavy)), 1)
        model = of.fit("y ~ w | x ~ z1", data=T, weights=weights)
        truth = exact_two_stage(one(T.w, T.x), one(T.w, T.z1) * weights[:, None], T.y)
        assert_allclose(model.coef, truth, rtol=1e-8)

    def test_fill_values_in_one_target_spare_the_others(self):
        is_filled = T.index % 50 == 7
        table = T.assign(flag=is_filled, y2=T.y2.mask(is_filled, 1e20))
        with pytest.warns(RuntimeWarning, match="for instruments in 'y2'"):
            both = of.fit("y + y2 ~ flag | x ~ z1 + z2", data=table)
        alone = of.fit("y ~ flag | x ~ z1 + z2", data=table)
        assert_allclose(both.coef, np.outer(alone.coef, [1, np.nan]), rtol=1e-11)

    def test_huge_weights_are_refused(self):
        with pytest.raises(ValueError, match="too large beside the others for instruments"):
            of.fit(MODEL, data=T.assign(weight=np.where(T.index < 2, 1e30, 1)), weights="weight")

    def test_the_bits_do_not_depend_on_the_threads(self):
        table = confounded(rows=60_000)
        results = []
        for threads in (1, 3, of.get_num_threads()):
            of.set_num_threads(threads)
            model = of.fit("y ~ w | g + firm | x ~ z1 + z2", data=table, cluster="firm")
            results.append([*model.coef, *model.stderr, *model.weak_instruments.statistic])
        assert_array_equal(*results[:2])


def test_the_tables_show_the_instruments_and_their_tests():
    model = of.fit(MODEL, data=T, weights="weight")
    text = str(pickle.loads(pickle.dumps(model)).summary())
    assert "y: weighted two-stage least squares" in text
    assert "Instrumented: x, v; instruments: z1, z2, z3" in text
    assert f"Weak instruments for v: F(3, 195) {model.weak_instruments.statistic[1]:.6g}" in text
    assert f"Sargan: chi²(1) {model.sargan.statistic:.6g}" in text
    assert f"Wu-Hausman: F(2, 194) {model.wu_hausman.statistic:.6g}" in text
    assert "AIC" not in text
    ordinary = of.fit("y ~ w + x + v", data=T)
    lines = [line.split() for line in str(of.compare([ordinary, model])).splitlines()]
    assert ["Instrumented", "x,", "v"] in lines
    assert "weighted two-stage least squares" in str(of.compare([ordinary, model]))
    assert "Instrumented" not in str(of.compare([ordinary, model.first_stage]))
