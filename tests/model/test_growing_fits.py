"""Wide groups, faded windows and many smooths take their own ways, and give the plain answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
from orthofit import _orthofit
from support.exact import exact_lstsq

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")


def traced(function, *arguments, **options):
    results = []
    work = lambda: results.append(function(*arguments, **options))  # noqa: E731
    steps = _orthofit.trace(lambda: _orthofit.serially(work))
    return results[0], steps


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("columns", [30, 130])
def test_wide_groups_are_fitted_apart(columns, is_sorted):
    rng = np.random.default_rng(columns)
    x, y = rng.standard_normal((1500, columns)) + 3, rng.standard_normal((1500, 2))
    by = np.sort(rng.integers(3, size=1500)) if is_sorted else rng.integers(3, size=1500)
    fits, steps = traced(of.fit_by, x, y, by)
    assert "Apart" in steps
    for key in range(3):
        a = np.column_stack([np.ones(1500), x])[by == key]
        coef, rss, *_ = np.linalg.lstsq(a, y[by == key], rcond=None)
        variances = np.outer(np.diag(np.linalg.inv(a.T @ a)), rss / (len(a) - columns - 1))
        assert_allclose(fits.coef[key], coef, atol=1e-11)
        assert_allclose(fits.stderr[key], np.sqrt(variances), rtol=1e-9)
        assert_allclose(fits.resid[by == key], y[by == key] - a @ coef, atol=1e-11)


@pytest.mark.parametrize("l2", [0, 2.0])
def test_wide_groups_with_gaps_weights_and_too_few_rows(l2):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((1510, 30)), rng.standard_normal((1510, 2))
    by = np.r_[np.arange(1500) % 3, np.full(10, 3)].astype(float)
    weights = rng.uniform(1, 2, 1510)
    x[by == 2, 5] = 0
    x[0, 3] = y[3, 0] = y[2, 1] = by[6] = weights[12] = np.nan
    weights[9] = 0
    options = {"weights": weights, "missing": "drop", "l2": l2}
    fits, steps = traced(of.fit_by, x, y, by, **options)
    assert "Apart" in steps
    # Many more small groups send the same rows through their sums.
    small = np.arange(600)
    padded = [np.concatenate(pair) for pair in [(x, x[small]), (y, y[small]), (by, small + 9)]]
    summed, steps = traced(of.fit_by, *padded, **options | {"weights": np.r_[weights, small + 1]})
    assert "Apart" not in steps
    for name in ["coef", "nobs", "rank", "rss", "sigma", "r2"] + ["stderr"] * (l2 == 0):
        assert_allclose(getattr(fits, name), getattr(summed, name)[:4], rtol=1e-10, atol=1e-13)
    for name in ("fitted", "resid"):
        assert_allclose(getattr(fits, name), getattr(summed, name)[:1510], atol=1e-12)
    with pytest.raises(ValueError, match="row 0"):
        of.fit_by(x, y, np.arange(1510) % 3)


@pytest.mark.parametrize("columns", [30, 100])
def test_scattered_groups_are_the_same_in_any_layout(columns):
    rng = np.random.default_rng(0)
    x, y, by = rng.standard_normal((900, columns)), rng.standard_normal(900), np.arange(900) % 2
    fits, steps = traced(of.fit_by, x, y, by)
    assert "Apart" in steps
    for other in (np.asfortranarray(x), x.astype(">f8"), np.repeat(x, 2, axis=1)[:, ::2]):
        assert_array_equal(of.fit_by(other, y, by).resid, fits.resid)
    assert_array_equal(fits.coef[1], of.fit(x[1::2], y[1::2]).coef)


def test_scattered_groups_keep_the_precision_of_each_column():
    rng = np.random.default_rng(0)
    x, y, by = rng.standard_normal((900, 30)), rng.standard_normal(900), np.arange(900) % 2
    table = {f"x{j}": x[:, j] for j in range(30)}
    # The same small difference is rounding in single precision, and a column in double.
    table["single"] = (x[:, 0] + x[:, 1]).astype(np.float32)
    table["double"] = (x[:, 2] + x[:, 3]).astype(np.float32).astype(float)
    formula = "y ~ " + " + ".join(table)
    fits, steps = traced(of.fit_by, formula, data=table | {"y": y}, by=by)
    assert "Apart" in steps
    assert_array_equal(fits.rank, [32, 32])


@pytest.mark.parametrize("row", [701, 903])
def test_a_gap_in_a_wide_group_is_named_by_its_row(row):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((905, 40)), rng.standard_normal(905)
    x[row, 7] = np.nan
    with pytest.raises(ValueError, match=f"row {row}"):
        of.fit_by(x, y, np.r_[np.arange(900) % 2, np.full(5, 2)])


def faded_columns(kind, t, rng):
    x = rng.standard_normal(len(t))
    return np.column_stack(
        {
            "step up": [x, t >= 20],
            "step down": [t < 20, x],
            "stuck": [np.where(t < 20, x[::-1], 3.7), x + 100],
            "slope after": [x, t >= 20, x * (t >= 20)],
            "regimes": [(t >= 20) & (t < 200), (t >= 200) & (t < 400), t >= 400, x],
            "switch": [x, t // 250 % 2],
        }[kind]
    )


@pytest.mark.parametrize(
    "kind", ["step up", "step down", "stuck", "slope after", "regimes", "switch"]
)
def test_columns_that_only_faded_rows_identify(kind):
    rng = np.random.default_rng(0)
    t = np.arange(800)
    x, y = faded_columns(kind, t, rng), rng.standard_normal(800)
    fits, steps = traced(of.rolling, x, y, halflife=1)
    # A fit that is made again from its rows solves a triangle.
    assert steps.count("LeastSquares") <= 40
    a = np.column_stack([np.ones(800), x])
    for end in (450, 700, 800):
        decays = 0.5 ** (end - 1.0 - t[:end])
        truth = exact_lstsq(a[:end], y[:end], weights=decays)
        assert_allclose(fits.coef[end - 1], truth.x, rtol=1e-9)
        assert_allclose(fits.rss[end - 1], float(truth.rss), rtol=1e-9)
        assert_allclose(fits.fitted[end - 1], a[end - 1] @ truth.x, rtol=1e-8)


@pytest.mark.parametrize("kind", ["step up", "slope after"])
def test_the_errors_of_faded_columns_are_those_of_a_weighted_fit(kind):
    rng = np.random.default_rng(1)
    t = np.arange(1000)
    x, y, weights = faded_columns(kind, t, rng), rng.standard_normal(1000), rng.uniform(1, 2, 1000)
    y[::7] = np.nan
    fits = of.rolling(x, y, halflife=4, weights=weights, missing="drop")
    for end in (400, 995, 1000):
        decays = 0.5 ** ((end - 1.0 - t[:end]) / 4)
        fit = of.fit(x[:end], y[:end], weights=decays * weights[:end], missing="drop")
        decays = decays[~np.isnan(y[:end])]
        df = decays.sum() ** 2 / (decays @ decays) - fit.rank
        assert_allclose(fits.stderr[end - 1], fit.stderr * np.sqrt(fit.df_resid / df), rtol=1e-8)
        assert_allclose(fits.fitted[end - 1], fit.predict(x[end - 1 : end])[0], rtol=1e-8)
        assert_allclose(fits.r2[end - 1], fit.r2, rtol=1e-8)


def test_a_step_whose_rows_have_no_weight_left_is_not_identified():
    rng = np.random.default_rng(2)
    t = np.arange(1200)
    x, y = faded_columns("step up", t, rng), rng.standard_normal(1200)
    fits = of.rolling(x, y, halflife=1)
    assert_array_equal(np.isnan(fits.coef[-1]), [True, False, True])
    assert fits.rank[-1] == 2
    assert_allclose(fits.coef[-1, 1], of.rolling(x[:, 0], y, halflife=1).coef[-1, 1], rtol=1e-12)


def reml(blocks, y, log_weights, constant=1.0):
    """The criterion and the fitted values, for B-splines with penalties on second differences."""
    free, penalised = [constant * np.ones(len(y))], []
    for block, log_weight in zip(blocks, log_weights, strict=True):
        free.append(block @ np.arange(block.shape[1]))
        differences = np.diff(np.eye(block.shape[1]), 2, axis=0)
        penalised.append(block @ np.linalg.pinv(differences) * np.exp(-log_weight / 2))
    q = np.linalg.qr(np.column_stack(free))[0]
    r, z = (part - q @ (q.T @ part) for part in (np.hstack(penalised), y))
    gram = r.T @ r + np.eye(r.shape[1])
    residuals = z - r @ np.linalg.solve(gram, r.T @ z)
    criterion = (len(y) - len(free)) * np.log(z @ residuals) + np.linalg.slogdet(gram)[1]
    return criterion, y - residuals


def test_seven_smooths_reach_the_optimum_of_reml():
    interpolate = pytest.importorskip("scipy.interpolate")
    optimize = pytest.importorskip("scipy.optimize")
    rng = np.random.default_rng(0)
    x = rng.random((300, 7))
    x[:2] = [[0], [1]]
    y = np.sin(x * np.linspace(4, 9, 7)).sum(axis=1) + 0.3 * rng.standard_normal(300)
    fit = of.fit(x, y, basis={j: of.Smooth(6) for j in range(7)})
    size = (len(fit.coef) - 1) // 7 + 1
    knots = np.arange(-3, size + 1) / (size - 3)
    blocks = [interpolate.BSpline.design_matrix(column, knots, 3).toarray() for column in x.T]
    best = optimize.minimize(lambda logs: reml(blocks, y, logs)[0], np.zeros(7))
    assert_allclose(fit.predict(x), reml(blocks, y, best.x)[1], atol=1e-3)


def test_a_slight_curve_beside_other_smooths_is_not_left_straight():
    interpolate = pytest.importorskip("scipy.interpolate")
    optimize = pytest.importorskip("scipy.optimize")
    rng = np.random.default_rng(1)
    x = rng.random((400, 4))
    y = np.sin(x * np.linspace(0, 8, 4)).sum(axis=1) + 0.3 * rng.standard_normal((400, 2))[:, 0]
    kept = np.arange(400) % 9 > 0
    x, y, weights = x[kept], y[kept], rng.uniform(0.1, 3, 400)[kept]
    fit = of.fit(x, y, basis={j: of.Smooth(6) for j in range(4)}, weights=weights)
    size = (len(fit.coef) - 1) // 4 + 1
    knots = np.arange(-3, size + 1) / (size - 3)
    roots = np.sqrt(weights)
    blocks = [
        roots[:, None] * interpolate.BSpline.design_matrix(column, knots, 3).toarray()
        for column in ((x - x.min(axis=0)) / np.ptp(x, axis=0)).T
    ]
    best = optimize.minimize(lambda logs: reml(blocks, roots * y, logs, roots)[0], np.zeros(4))
    assert_allclose(roots * fit.predict(x), reml(blocks, roots * y, best.x, roots)[1], atol=1e-4)


def test_a_ridge_on_more_columns_than_one_strip_of_its_triangle():
    rng = np.random.default_rng(0)
    x, y, l2 = rng.standard_normal((310, 300)), rng.standard_normal(310), rng.uniform(1, 9, 300)
    expected = np.linalg.solve(x.T @ x + np.diag(l2), x.T @ y)
    assert_allclose(of.solve(x, y, l2=l2, method="qr").x, expected, atol=1e-12)
