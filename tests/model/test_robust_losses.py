"""Huber's loss and the bisquare give the M-estimates of R's `rlm`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.exceptions import RankWarning
from numpy.linalg import LinAlgError, norm
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.datasets import stackloss

import orthofit as of
from support import one, seeded
from support.reweighting import m_covariance, m_estimate, robust_weight, scale_of

pytestmark = pytest.mark.filterwarnings("error")
both_losses = pytest.mark.parametrize("loss", ["huber", "bisquare"])

# From MASS 7.3.66: rlm(STACKLOSS ~ ., acc = 1e-14, maxit = 1000), on Brownlee's data.
RLM = {
    "huber": {
        "coef": [-41.02648537329507, 0.8293857702538547, 0.9260594155486083, -0.1278463179654157],
        "stderr": [9.80687229435312, 0.1111749623199264, 0.3033934033495545, 0.1288463456868117],
        "scale": 2.44048904599282,
        "weights": [1, 0.7857966125298488, 0.5048559248976036, 0.3680837817776583],
    },
    "bisquare": {
        "coef": [-42.28532153649117, 0.9275589928024208, 0.6507111983902115, -0.1123331230356587],
        "stderr": [9.531385661489557, 0.1080519262377816, 0.294870724088205, 0.1252268995612133],
        "scale": 2.281853314566931,
        "weights": [
            0.8928667907762047,
            0.7904444275792604,
            0.3357879778797297,
            0.002217855316536412,
        ],
    },
}


def spoilt(rng, rows, columns=3, share=0.1):
    x = rng.standard_normal((rows, columns))
    outliers = 20.0 * (np.arange(rows) % round(1 / share) == 3)
    return x, 1 + x.sum(axis=1) + rng.standard_normal(rows) + outliers


@both_losses
def test_stack_loss_as_r_fits_it(loss):
    table, expected = stackloss.load_pandas().data, RLM[loss]
    model = of.fit("STACKLOSS ~ .", data=table, loss=loss)
    for name in ("coef", "stderr", "scale"):
        assert_allclose(getattr(model, name), expected[name], rtol=1e-11)
    assert_allclose(model.robust_weights(table)[[0, 2, 3, 20]], expected["weights"], rtol=1e-10)
    text = str(model.summary())
    assert "M-estimate" in text and f"Scale {expected['scale']:.6g}" in text and "AIC" not in text


@both_losses
@pytest.mark.parametrize("shape", [(15, 1), (40, 6), (300, 3), (9001, 4)])
@pytest.mark.parametrize("option", ["plain", "weights", "l2", "tuning", "no intercept"])
def test_it_is_what_plain_reweighting_reaches(loss, shape, option):
    rng = seeded(shape, option)
    x, y = spoilt(rng, *shape)
    weights = rng.uniform(0.2, 3, len(y)) if option == "weights" else None
    l2, tuning = 7.0 * (option == "l2"), 3.0 if option == "tuning" else None
    intercept = option != "no intercept"
    model = of.fit(x, y, loss=loss, weights=weights, l2=l2, tuning=tuning, intercept=intercept)
    roots = np.ones(len(y)) if weights is None else np.sqrt(weights)
    a, b = roots[:, None] * (one(x) if intercept else x), roots * y
    coef = m_estimate(a, b, loss, tuning, l2 * (np.arange(a.shape[1]) > 0))
    assert_allclose(model.coef, coef, rtol=1e-8, atol=1e-9)
    assert_allclose(model.rss, norm(b - a @ coef) ** 2, rtol=1e-8)
    expected = robust_weight((b - a @ coef) / scale_of(b - a @ coef), loss, tuning)
    assert_allclose(model.robust_weights(x, y, weights), expected, atol=1e-8)
    if not l2:
        covariance = m_covariance(a, b, coef, loss, tuning)
        assert_allclose(model.cov, covariance, rtol=1e-7, atol=1e-12)
        slopes = slice(int(intercept), None)
        wald = coef[slopes] @ np.linalg.solve(covariance[slopes, slopes], coef[slopes])
        assert_allclose(model.fvalue, wald / shape[1], rtol=1e-7)
        assert_allclose(model.test(np.eye(len(coef))[slopes]).statistic, model.fvalue, rtol=1e-10)


@both_losses
@pytest.mark.parametrize("seed", range(30))
def test_the_estimating_equations_hold(loss, seed):
    rng = seeded("equations", seed)
    rows = int(rng.choice([12, 25, 70, 400, 5000]))
    x = rng.standard_t(3, (rows, rng.integers(1, 4))) + rng.choice([0, 100])
    y = x.sum(axis=1) + rng.standard_t(rng.choice([1, 2, 9]), rows)
    model = of.fit(x, y, loss=loss)
    residuals = model.residuals(x, y)
    assert_allclose(model.scale, scale_of(residuals), rtol=1e-11)
    psi = residuals / model.scale * robust_weight(residuals / model.scale, loss)
    assert norm(np.linalg.qr(one(x))[0].T @ psi) < 1e-11 * rows**0.5


@both_losses
@pytest.mark.parametrize(
    ("of_x", "of_y"), [(1e-7, 3.0), (1e200, 1e200), (1.0, -1e-250), (1e-100, 1e100)]
)
def test_it_changes_with_units_as_it_should(loss, of_x, of_y):
    x, y = spoilt(seeded(1), 80)
    model, scaled = of.fit(x, y, loss=loss), of.fit(x * of_x, y * of_y, loss=loss)
    factors = np.array([of_y, *[of_y / of_x] * 3])
    assert_allclose(scaled.coef, model.coef * factors, rtol=1e-11)
    assert_allclose(scaled.stderr, model.stderr * abs(factors), rtol=1e-11)
    assert_allclose([scaled.scale / abs(of_y), scaled.fvalue], [model.scale, model.fvalue], 1e-11)


@both_losses
@pytest.mark.parametrize("l2", [0.0, 2.0])
def test_offsets_change_only_the_intercept(loss, l2):
    x, y = (np.round(each * 1024) / 1024 for each in spoilt(seeded(2), 200))
    model = of.fit(x, y, loss=loss, l2=l2)
    assert_allclose(of.fit(x + 2.0**31, y, loss=loss, l2=l2).coef[1:], model.coef[1:], rtol=1e-10)
    assert_allclose(of.fit(x, y + 2.0**20, loss=loss, l2=l2).coef[1:], model.coef[1:], rtol=1e-8)


@both_losses
@pytest.mark.parametrize("rows", [30, 3000])
@pytest.mark.parametrize("size", [1e4, 1e12, 9.97e36, 1e300])
def test_moving_an_outlier_further_out_changes_nothing(loss, rows, size):
    x, y = spoilt(seeded(3), rows)
    model = of.fit(x, y, loss=loss)
    further = of.fit(x, np.where(np.arange(rows) % 10 == 3, size, y), loss=loss)
    for name in ("coef", "stderr", "scale"):
        assert_allclose(getattr(further, name), getattr(model, name), rtol=1e-10)


@both_losses
@pytest.mark.parametrize("level", ["a", "c"])
@pytest.mark.parametrize("size", [1e9, 1e15, 1e20, 1e40])
def test_an_outlier_in_a_small_level(loss, level, size):
    rng = seeded(4)
    levels = np.array([level] * 3 + ["b"] * 200)
    y = 5 + rng.standard_normal(203)

    def fit(outlier):
        return of.fit("y ~ g", data={"g": levels, "y": np.r_[outlier, y[1:]]}, loss=loss)

    assert_allclose(fit(size).coef, fit(100).coef, rtol=1e-9)


@both_losses
def test_levels_splines_and_powers_are_fitted_as_their_columns(loss):
    rng = seeded(5)
    table = pd.DataFrame({"t": rng.uniform(0, 9, 3000), "u": rng.normal(3, 1, 3000)})
    table = table.assign(g=rng.integers(40, size=3000), y=np.sin(table.t) + rng.standard_t(2, 3000))
    formula = "y ~ C(g) + spline(t, 12) + u + I(u**2)"
    a, y, _ = of.design_matrix(formula, table)
    model, coef = of.fit(formula, data=table, loss=loss), m_estimate(a, y, loss)
    assert_allclose(model.coef, coef, atol=1e-8)
    assert_allclose(model.stderr, m_covariance(a, y, coef, loss).diagonal() ** 0.5, rtol=1e-8)


@both_losses
def test_each_target_is_fitted_on_its_own_rows(loss):
    x, y = spoilt(seeded(6), 50)
    targets = np.column_stack([y, y[::-1], np.where(x[:, 0] > 1, np.nan, y), np.full(50, 2.0)])
    model = pickle.loads(pickle.dumps(of.fit(x, targets, loss=loss, missing="drop")))
    for j, target in enumerate(targets.T):
        alone = of.fit(x, target, loss=loss, missing="drop")
        for name in ("coef", "stderr", "scale"):
            assert_array_equal(getattr(model, name)[..., j], getattr(alone, name))
        assert_allclose(model.robust_weights(x, targets)[:, j], alone.robust_weights(x, target))


@both_losses
def test_dependent_columns_share_their_coefficient(loss):
    x, y = spoilt(seeded(7), 60, 2)
    with pytest.warns(RankWarning):
        model = of.fit(np.column_stack([x, x[:, 1]]), y, loss=loss)
    plain = of.fit(x, y, loss=loss)
    assert_allclose(model.coef, plain.coef[[0, 1, 2, 2]] / [1, 1, 2, 2], rtol=1e-11)
    assert_allclose(model.stderr, [*plain.stderr[:2], np.nan, np.nan], rtol=1e-11)


@both_losses
class TestZeroScale:
    @pytest.mark.parametrize("rows", [11, 500])
    @pytest.mark.parametrize("line", [(0.0, 0.0), (1.0, 2.0), (0.3, 0.1)])
    def test_the_fit_passes_through_the_majority(self, loss, rows, line):
        t = np.arange(rows)
        is_outlier = t % 7 == 3
        y = line[0] + line[1] * t + is_outlier * (5.0 + t % 3)
        with pytest.warns(RuntimeWarning, match="more than half of the residuals are zero"):
            model = of.fit(t, y, loss=loss)
        assert_allclose(model.coef, line, rtol=1e-13, atol=1e-15)
        assert model.scale == 0 and np.isnan(model.stderr).all()
        assert_array_equal(model.robust_weights(t, y), ~is_outlier)

    def test_an_exact_fit_is_as_under_least_squares(self, loss):
        model = of.fit(np.arange(9), 1 + 2 * np.arange(9), loss=loss)
        assert (model.coef.tolist(), model.stderr.tolist(), model.scale) == ([1, 2], [0, 0], 0)

    def test_a_bare_majority_of_zeros_leaves_a_scale(self, loss):
        y = np.r_[np.zeros(22), np.arange(1, 19.0)]
        model = of.fit(np.empty((40, 0)), y, loss="huber")
        assert_allclose(model.coef, m_estimate(np.ones((40, 1)), y, "huber"), rtol=1e-9)


@both_losses
def test_intervals_cover(loss):
    rng = seeded("cover", loss)
    x = rng.standard_normal((100, 2))
    model = of.fit(x, x.sum(axis=1)[:, None] + rng.standard_t(2, (100, 1500)), loss=loss)
    lower, upper = model.conf_int().transpose(1, 0, 2)
    truth = np.array([[0], [1], [1]])
    assert 0.935 < np.mean((lower < truth) & (truth < upper)) < 0.965


@both_losses
def test_cross_validation_scores_absolute_errors(loss):
    x, y = spoilt(seeded(8), 60)
    folds, ridges = np.arange(60) % 4, [0.0, 30.0]
    found = of.cross_validate(x, y, l2=ridges, cv=folds, loss=loss, tuning=2.5)
    for l2, error in zip(ridges, found.validation_error, strict=True):
        fits = [
            of.fit(x[folds != i], y[folds != i], l2=l2, loss=loss, tuning=2.5) for i in range(4)
        ]
        errors = [
            fit.mean_error(x[folds == i], y[folds == i], "absolute") for i, fit in enumerate(fits)
        ]
        assert_allclose(error, np.mean(errors), rtol=1e-10)
    assert_array_equal(found.best.coef, of.fit(x, y, loss=loss, tuning=2.5).coef)
    with pytest.raises(ValueError, match="differ only by rounding"):
        of.cross_validate(x, np.where(y > 15, 1e30, y), l2=ridges, loss=loss)


def test_rows_too_far_apart_are_refused():
    x, y = spoilt(seeded(9), 40)
    x[5] = 1e20
    with pytest.raises(LinAlgError, match="too large beside the others for a robust loss"):
        of.fit(x, y, loss="huber")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "tukey"}, '"huber" or "bisquare", not'),
        ({"tuning": 2}, "tuning is the constant of"),
        ({"loss": "absolute", "tuning": 2}, "tuning is the constant of"),
        *(({"loss": "huber", "tuning": bad}, "above 0") for bad in (0, -1, np.nan, np.inf, [1, 2])),
        ({"loss": "huber", "quantile": 0.5}, "quantile implies the absolute loss"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        of.fit(*spoilt(seeded(0), 20), **options)


def test_results_that_belong_to_another_loss_are_refused():
    x, y = spoilt(seeded(0), 20)
    plain, robust = of.fit(x, y), of.fit(x, y, loss="huber")
    for call, message in [
        (lambda: plain.scale, "scale belongs to"),
        (lambda: plain.robust_weights(x, y), "robust_weights belongs to"),
        (lambda: robust.robust_weights(x, y, -np.ones(20)), "must not be negative"),
        (lambda: robust.predict_interval(x), 'pass kind="mean"'),
        (lambda: robust.influence(x, y), "for least squares"),
        (lambda: of.anova(plain, robust), "for least squares"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
