"""What two-stage least squares refuses or warns of."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose

import orthofit as of
from support import one
from support.two_stage import confounded

T = pd.DataFrame(confounded())
MODEL = "y ~ w | x + v ~ z1 + z2 + z3"
Z = T[["z1", "z2", "z3"]].to_numpy()


class TestShortfalls:
    @pytest.mark.parametrize(
        ("formula", "message"),
        [
            ("y ~ w | x + v ~ z1", r"too few instruments: 1 \(z1\) for 2 endogenous \(x, v\)"),
            ("y ~ w | g ~ z1 + z2", "too few instruments: 2 .* for 3"),
            ("y ~ w | x ~ I(2 * w + 1)", r"cannot identify 'x': the controls .* span 'I\(2"),
            ("y ~ w | firm | x ~ I(firm % 3)", "cannot identify 'x': the fixed effects absorb"),
            ("y ~ w | x + v ~ z1 + I(z1 - w)", "cannot identify 'x', 'v'.* span"),
            ("y ~ 1 | x ~ unrelated", "do not predict each endogenous column"),
        ],
    )
    def test_a_model_that_is_not_identified_is_refused(self, formula, message):
        unrelated = of.fit(T.x, T.z1).residuals(T.x, T.z1)
        with pytest.raises(ValueError, match=message):
            of.fit(formula, data=T.assign(unrelated=unrelated))

    @pytest.mark.parametrize("options", [{}, {"cluster": "firm"}])
    @pytest.mark.parametrize(
        ("effects", "extra"), [("", "I(z1 + 3 * w)"), ("", "I(0 * z1)"), ("firm |", "I(firm % 3)")]
    )
    def test_a_redundant_instrument_is_named_and_not_counted(self, effects, extra, options):
        formula = f"y ~ w | {effects} x ~ z1 + z2"
        with pytest.warns(RankWarning, match=r"some instruments add nothing.*'I\("):
            model = of.fit(f"{formula} + {extra}", data=T, **options)
        expected = of.fit(formula, data=T, **options)
        assert_allclose([model.coef, model.stderr], [expected.coef, expected.stderr], rtol=1e-10)
        for test in ("weak_instruments", "sargan", "wu_hausman"):
            assert getattr(model, test).df == getattr(expected, test).df
            assert_allclose(getattr(model, test)[0], getattr(expected, test)[0], rtol=1e-9)

    @pytest.mark.parametrize("options", [{}, {"cov_type": "HC1"}])
    def test_dependent_controls_spoil_only_themselves(self, options):
        table = T.assign(w=T.w + 9, copy=T.w + 9)
        with pytest.warns(RankWarning, match="Dependent or zero: 'w', 'copy'"):
            model = of.fit("y ~ w + copy | x ~ z1 + z2", data=table, **options)
        expected = of.fit("y ~ w | x ~ z1 + z2", data=table, **options)
        assert_allclose(model.coef, expected.coef[[0, 1, 1, 2]] * [1, 0.5, 0.5, 1], rtol=1e-10)
        assert_allclose(model.stderr, expected.stderr[[0, 1, 1, 2]] * [1, np.nan, np.nan, 1])
        assert_allclose(model.weak_instruments[0], expected.weak_instruments[0], rtol=1e-9)

    @pytest.mark.parametrize("effects", ["", "firm |"])
    def test_a_target_that_its_gaps_leave_unidentified_is_nan(self, effects):
        table = T.assign(high=1.0 * (T.z1 > 0), y2=T.y2.where(T.z1 > 0), none=np.nan)
        with pytest.warns(RankWarning) as caught:
            model = of.fit(f"y + y2 + none ~ w | {effects} x ~ high", data=table, missing="drop")
        assert "cannot identify 'x' on the rows of 'y2'" in str(caught[0].message)
        assert "no observations" in str(caught[1].message)
        model = pickle.loads(pickle.dumps(model))
        pvalues = model.test("x = 0").pvalue
        for result in (model.coef, model.stderr, model.predict(table), [pvalues]):
            assert np.isfinite(result).all(axis=0).tolist() == [True, False, False]
        assert "y2: two-stage" in str(model.summary())

    @pytest.mark.parametrize(
        ("formula", "options", "is_nan"),
        [
            ("y ~ g | x + x:g ~ z1 + z1:g", {"cov_type": "HC1"}, [False, True, True, True]),
            ("y ~ 1 | x ~ z1 + z2", {"cluster": T.w > 0}, [True]),
        ],
    )
    def test_a_singular_first_stage_covariance_gets_a_warning(self, formula, options, is_nan):
        with pytest.warns(UserWarning, match="strength of the instruments is NaN for 'x"):
            model = of.fit(formula, data=T, **options)
        assert np.isnan(model.weak_instruments.statistic).tolist() == is_nan
        assert np.isfinite(model.stderr).all()

    def test_weak_instruments_get_a_warning(self):
        with pytest.warns(UserWarning, match="weak for 'v': the first stage's F is .* below 10"):
            of.fit("y ~ w | x + v ~ z1 + weight", data=T)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x ~ z1", "With instruments it must be"),
        ("y ~ w | x ~ z1 | firm", "With instruments it must be"),
        ("y ~ w | (x ~ z1)", "With instruments it must be"),
        ("y ~ w | x ~", "With instruments it must be"),
        ("y ~ w | ~ z1", "With instruments it must be"),
        ("y ~ w | x ~ z1 ~ z2", "With instruments it must be"),
        ("y ~ w | g | firm | x ~ z1", "too many parts"),
        ("y ~ w | x ~ .", "a dot may stand only for the controls"),
        ("y ~ w | x ~ 1", "must list terms"),
        ("y ~ w | x ~ z1 - 1", "intercept is kept or removed among the controls"),
        ("y ~ w | x ~ z1 - z2", r"write I\(z1 - z2\)"),
        ("y ~ w + x | x ~ z1", "x is endogenous, so x cannot be among the controls"),
        ("y ~ w:x | x ~ z1", "x is endogenous, so w:x cannot be among the controls"),
        ("y ~ w | x ~ z1 + x", "cannot be among the instruments"),
        ("y ~ w | x ~ z1 + w", "w is a control, and so is its own instrument"),
        ("y ~ w | x ~ y", "on both sides"),
        ("y ~ w | x ~ zed", "no column 'zed'"),
        ("y ~ smooth(w) | x ~ z1", "instruments cannot be combined with a smooth"),
    ],
)
def test_a_formula_that_misplaces_its_instruments_is_refused(formula, message):
    with pytest.raises(ValueError, match=message):
        of.fit(formula, data=T)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"instruments": None}, "go together"),
        ({"endogenous": None}, "go together"),
        ({"endogenous": []}, "lists no column"),
        ({"endogenous": T.x}, "by name or position"),
        ({"endogenous": [True, False]}, "by name or position"),
        ({"endogenous": ["x", 0]}, "twice"),
        ({"endogenous": 2}, "x has no column '2'"),
        ({"instruments": Z[1:]}, "instruments has 199"),
        ({"instruments": Z[:, :0]}, "instruments has no columns"),
        ({"instruments": "z1"}, "not its name"),
        ({"instruments": T[["w", "z1"]]}, "'w' is in both"),
        ({"instruments": T.z1[::-1]}, "indexes of x and instruments disagree"),
        ({"instruments": T.z1.where(T.index != 3)}, "'z1' has a missing value .* at row 3"),
        ({"basis": of.Polynomial(2)}, "mixes endogenous columns with others"),
        ({"l2": 1}, "plain least squares"),
        ({"l1": 1}, "plain least squares"),
        ({"bounds": (0, None)}, "plain least squares"),
        ({"loss": "absolute"}, "plain least squares"),
        ({"cov_type": "HC2"}, "HC2 needs leverages"),
        ({"cov_type": "HC3"}, "HC3 needs leverages"),
        ({"sigma": np.eye(200)}, "mixes the rows"),
    ],
)
def test_arguments_that_do_not_go_with_instruments_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        of.fit(T[["x", "w"]], T.y, **{"endogenous": "x", "instruments": Z} | options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: of.fit(MODEL, data=T, endogenous="x"), "lists its endogenous columns"),
        (lambda: of.fit(MODEL, data=T, instruments=Z), "lists its endogenous columns"),
        (lambda: of.cross_validate(MODEL, data=T), "cross-validation takes no instruments"),
        (lambda: of.rolling(MODEL, data=T, window=50), "take no instruments"),
        (lambda: of.fit_by(MODEL, data=T, by="g"), "take no instruments"),
        (lambda: of.design_matrix(MODEL, T), "two designs"),
        (lambda: of.anova(of.fit("y ~ w", data=T), of.fit(MODEL, data=T)), "does not minimise"),
        (lambda: of.fit(MODEL, data=T).influence(T), "no leverages"),
        (lambda: of.fit("y ~ x", data=T).sargan, "sargan needs a fit with instruments"),
    ],
)
def test_what_has_no_meaning_with_instruments_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ I(x**2) | x ~ z1",
        "y ~ np.exp(x):w | x ~ z1",
        "y ~ C(x > 0) | x ~ z1",
        "y ~ scale(x) | x ~ z1",
        "y ~ diff(x) | x ~ z1",
        "y ~ I(x * lag(w)) | x ~ z1",
        "y ~ x | np.exp(x) ~ z1",
        "y ~ I(x**2) | I(x - x.mean()) ~ z1",
        "y ~ I(x * w) | x:w ~ z1",
        "y ~ I(lag(x) ** 2) | lag(x) ~ z1",
        "y ~ w | x ~ I(x * z1)",
        "y ~ w | g[I(x**2)] | x ~ z1",
        "y ~ w | I(x > 0) | x ~ z1",
    ],
)
def test_no_function_of_an_endogenous_term_is_exogenous(formula):
    with pytest.raises(ValueError, match=r"is endogenous, so .* cannot be among the"):
        of.fit(formula, data=T, missing="drop")


@pytest.mark.filterwarnings("ignore:the instruments are weak")
@pytest.mark.parametrize(
    ("control", "endogenous", "instrument"),
    [
        (("lag(x)", T.x.shift()), ("x", T.x), ("z1", T.z1)),
        (("w", T.w), ("x", T.x), ("x.shift(2)", T.x.shift(2))),
        (("w", T.w), ("diff(x)", T.x.diff()), ("lag(x)", T.x.shift())),
        (("w", T.w), ("I(x * w)", T.x * T.w), ("I(z1 * w)", T.z1 * T.w)),
        (("I(w - x.mean())", T.w - T.x.mean()), ("x", T.x), ("z1", T.z1)),
    ],
)
def test_lags_and_means_of_an_endogenous_column_may_be_exogenous(control, endogenous, instrument):
    formula = f"y ~ {control[0]} | {endogenous[0]} ~ {instrument[0]}"
    w, x, z, y = (
        pd.concat([control[1], endogenous[1], instrument[1], T.y], axis=1).dropna().values.T
    )
    expected = np.linalg.solve(one(w, z).T @ one(w, x), one(w, z).T @ y)
    assert_allclose(of.fit(formula, data=T, missing="drop").coef, expected, rtol=1e-9)
