"""`fit` against certified values and exact arithmetic, on the inputs that trip other tools."""

import numpy as np
import pytest
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
from support import LAYOUTS, NIST_SETS, correct_digits, exact_lstsq, nist, noise, one, seeded

pytestmark = pytest.mark.filterwarnings("error")


def fit_certified(data, repeats=1):
    x, y = np.tile(data.x, (repeats, 1)), np.tile(data.y, repeats)
    return of.fit(x, y, basis=data.degree and of.Polynomial(data.degree), intercept=data.intercept)


@pytest.mark.parametrize("name", NIST_SETS)
def test_certified_digits(name):
    data = nist(name)
    model = fit_certified(data)
    assert correct_digits(model.coef, data.coef) >= 13
    assert correct_digits([model.r2], [data.r_squared]) >= 12.5
    if data.residual_sd:
        assert (
            correct_digits([*model.stderr, model.sigma], [*data.stderr, data.residual_sd]) >= 12.5
        )
    else:
        # NIST counts absolute digits where the certified value is zero.
        assert max(*model.stderr, model.sigma) < 10**-12.5


def test_repeating_filips_rows_changes_neither_rank_nor_coefficients():
    data = nist("Filip")
    model = fit_certified(data, 10_000)
    assert model.rank == 11
    assert correct_digits(model.coef, data.coef) >= 13


STEPS, AGES = np.arange(10), np.array([1, 2, 4, 7, 8, 11, 13])
MIXED = np.array([[3, 9, 4, 7, 1, 8, 2, 6], [2, 1, 7, 5, 3, 8, 6, 4]]).T * [1e6, 1 / 64]


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        (1.7e12 + 86_400_000 * STEPS, 10 + 2 * STEPS, [-39341.85185185185, 2 / 86_400_000]),
        (MIXED, 5 + MIXED @ [2.0**-20, 640], [5, 2.0**-20, 640]),
        ((STEPS + 1) * 1e-19, 5 + 2 * STEPS, [3, 2e19]),
    ],
    ids=["large column", "mixed units", "tiny units"],
)
def test_units_do_not_cost_a_column(x, y, expected):
    model = of.fit(x, y)
    assert model.rank == len(expected)
    assert_allclose(model.coef, expected, rtol=1e-13)


@pytest.mark.parametrize("rows", [48, 1_000_000])
def test_a_column_of_rounding_noise_is_dropped(rows):
    t = np.arange(rows)
    with pytest.warns(RankWarning, match="rounding noise.*'x2'"):
        model = of.fit(np.column_stack([t, np.cos(np.pi * t), np.sin(np.pi * t)]), noise(rows))
    assert (model.rank, model.coef[3]) == (3, 0)


def test_the_dummy_trap_is_named_and_the_intercept_is_not_shortened():
    group = np.arange(3000) % 3
    y = 1 + 3 * group + noise(3000)
    x = {"a": group == 0, "b": group == 1, "c": group == 2, "free": np.arange(3000) % 2}
    with pytest.warns(RankWarning, match="'intercept', 'a', 'b', 'c'\\.") as caught:
        model = of.fit(x, y)
    assert caught[0].filename == __file__
    assert model.rank == 4
    reduced = exact_lstsq(np.column_stack(list(x.values())), y).x
    means = reduced[:3]
    assert_allclose(model.coef, [means.mean(), *(means - means.mean()), reduced[3]], rtol=1e-10)
    assert np.isnan(model.stderr).tolist() == [True] * 4 + [False]
    assert np.isfinite(model.cov).sum() == 1


@pytest.mark.parametrize("copies", [1, 2])
def test_dependence_beside_a_large_column(copies):
    t = np.arange(30)
    a = one(t % 3 == 0, t % 3 == 1, t % 3 == 2, *[1.7e12 + 8.64e7 * t] * copies)
    y = 3 * (t % 3) + 2 * t
    with pytest.warns(RankWarning):
        bare, usual = of.fit(a, y, intercept=False), of.fit(a[:, 1:], y)
    assert bare.rank == usual.rank == 4
    assert_allclose(bare.coef, exact_lstsq(a, y).x, rtol=1e-10)
    assert_allclose(usual.coef[1:4], [-3, 0, 3], atol=1e-10)
    assert_allclose(usual.coef[4:], 2 / 8.64e7 / copies, rtol=1e-10)


def test_wide_data_with_a_large_column():
    a = [[1, 0, 2, 1.7e18], [0, 1, 1, 1.8e18], [1, 1, 0, 1.9e18]]
    with pytest.warns(RankWarning):
        model = of.fit(a, [1, 2, 3], intercept=False)
    assert (model.rank, model.df_resid) == (3, 0)
    assert_allclose(model.coef, exact_lstsq(a, [1, 2, 3]).x, rtol=1e-12)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_centring_does_not_hide_a_dependence(dtype):
    x = np.column_stack([AGES, AGES + 1990]).astype(dtype)
    with pytest.warns(RankWarning):
        model = of.fit(x, (2 * AGES + noise(7)).astype(dtype))
    assert_allclose(model.coef[1:], 1.04284038, rtol=1e-8)


def test_single_precision_rank_does_not_fall_with_the_rows():
    x = np.tile(np.float32([[1, 10], [1, 12]]), (50_000, 1))
    assert_allclose(of.fit(x, x @ [3, 2], intercept=False).coef, [3, 2], rtol=1e-12)


def test_a_deficient_fit_has_a_residual():
    with pytest.warns(RankWarning):
        model = of.fit([[1, 2], [2, 4], [3, 6], [4, 8]], [1, 3, 2, 5], intercept=False)
    assert_allclose([*model.coef, model.rss, model.rank], [0.22, 0.44, 2.7, 1], rtol=1e-13)


def test_rows_of_weight_zero_are_not_observations():
    x = np.arange(8)
    model = of.fit(x, 2 * x + noise(8), weights=[1] * 5 + [0] * 3)
    assert_allclose(model.coef, [-1.4, 2.2], rtol=1e-13)
    assert (model.nobs, model.df_resid, round(model.stderr[1], 3)) == (5, 3, 1.479)


def test_a_masked_entry_is_missing():
    y = np.ma.masked_equal([1, 3, -999, 7, 9], -999)
    with pytest.raises(ValueError, match=r"y has a missing value.*row 2"):
        of.fit(np.arange(5), y)
    assert_allclose(of.fit(np.arange(5), y, missing="drop").coef, [1, 2], rtol=1e-14)
    rows = [np.array([1.0]), np.array([3.0]), np.ma.masked_equal([-999.0], -999), np.array([7.0])]
    assert_allclose(of.fit(np.arange(4), rows, missing="drop").coef[:, 0], [1, 2], rtol=1e-14)


def test_a_gap_in_one_target_leaves_the_others_whole():
    y = np.array([[0, 1, 2, 3, 14], [1, 2, 3, 4, np.nan], [0, 2, 4, 6, 28]]).T
    model = of.fit(np.arange(5), y, missing="drop")
    assert_allclose(model.coef.T, [[-2, 3], [1, 1], [-4, 6]], rtol=1e-14)
    assert model.nobs.tolist() == [5, 4, 5]


def test_no_columns_fit_the_mean():
    model = of.fit(np.empty((4, 0)), [1, 2, 3, 6])
    assert_allclose([*model.coef, *model.stderr], [3, (14 / 3 / 4) ** 0.5], rtol=1e-14)


def test_high_powers_of_years_keep_their_rank_and_predict_accurately():
    years = np.arange(1990.0, 2021)
    model = of.fit(years, noise(31), basis=of.Polynomial(9))
    assert model.rank == 10
    expected = np.polynomial.Chebyshev.fit(years, noise(31), 9)(years)
    assert_allclose(model.predict(years), expected, atol=1e-12)


@pytest.mark.parametrize(
    "x", [np.r_[np.linspace(0, 1, 23), 1000], np.arange(1990.0, 1995)], ids=["outlier", "few years"]
)
def test_a_deficient_polynomial_predicts_what_it_claims_to_have_fitted(x):
    y = noise(len(x))
    with pytest.warns(RankWarning):
        model = of.fit(x, y, basis=of.Polynomial(6))
    assert_allclose(np.sum(model.residuals(x, y) ** 2), model.rss, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_does_not_change_the_bits(layout):
    x, y, w = noise(60).reshape(20, 3) + np.eye(20, 3), noise(20, 2), noise(20, 5) + 6
    arrange = LAYOUTS[layout]
    model = of.fit(arrange(x), arrange(y), weights=arrange(w))
    assert_array_equal(model.coef, of.fit(x, y, weights=w).coef)
    assert_allclose(model.coef, exact_lstsq(one(x), y, weights=w).x, rtol=1e-13)


@pytest.mark.parametrize("cov_type", ["classical", "HC3"])
@pytest.mark.parametrize(
    ("of_x", "of_y", "of_w"),
    [
        (990, 990, 0),
        (-990, -990, 0),
        (600, 0, 0),
        (-600, 0, 0),
        (0, 900, 0),
        (0, -900, 0),
        (0, 0, 1000),
        (0, 0, -1000),
    ],
)
def test_results_scale_with_the_data(of_x, of_y, of_w, cov_type):
    x, y, w = seeded(1).standard_normal((30, 2)), noise(30), noise(30, 2) + 6
    unit = of.fit(x, y, weights=w, cov_type=cov_type)
    model = of.fit(x * 2.0**of_x, y * 2.0**of_y, weights=w * 2.0**of_w, cov_type=cov_type)
    factors = 2.0 ** np.array([of_y, of_y - of_x, of_y - of_x])
    assert_allclose(model.coef, exact_lstsq(one(x), y, weights=w).x * factors, rtol=1e-13)
    assert_allclose(model.stderr, unit.stderr * factors, rtol=1e-12)
    assert_allclose([model.r2, model.fvalue], [unit.r2, unit.fvalue], rtol=1e-12)
    assert_allclose(
        model.predict_interval(x * 2.0**of_x, kind="mean"),
        np.multiply(unit.predict_interval(x, kind="mean"), 2.0**of_y),
        rtol=1e-10,
    )


@pytest.mark.parametrize("power", [-100, 100])
def test_polynomials_of_extreme_inputs(power):
    t, unit = np.arange(12.0), 2.0 ** (3 * power)
    model = of.fit(t * unit, noise(12), basis=of.Polynomial(3))
    expected = exact_lstsq(one(t, t**2, t**3), noise(12)).x / unit ** np.arange(4)
    assert_allclose(model.coef, expected, rtol=1e-13)
