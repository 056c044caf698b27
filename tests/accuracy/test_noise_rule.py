"""Noise is not taken for data, nor data for noise, in any entry point."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
from orthofit.sklearn import Lasso, LinearRegression, Ridge
from support import exact_lstsq, noise, one
from support.messy import rational
from support.regression import Regression
from support.solvers import by_solve, by_stream, every_model, every_solver

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def shares_and_count(rng, dtype="float32"):
    shares = rng.dirichlet([2, 2, 2], 1000)
    frame = pd.DataFrame(shares.astype(dtype), columns=list("abc"))
    return frame.assign(n=rng.integers(9, size=1000)), shares @ [1, 2, 3] + rng.normal(0, 0.1, 1000)


class TestPrecision:
    @every_solver
    @pytest.mark.parametrize("dtype", ["float32", "float16"])
    def test_shares_beside_an_integer_column(self, solver, dtype, rng):
        x, y = shares_and_count(rng, dtype)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            coef, rank = solver(x, y)
        assert rank == 4
        assert solver is by_solve or "'a', 'b', 'c'" in str(caught[0].message)
        assert_allclose(np.diff(coef[1:4]), 1, atol=0.1)
        assert np.abs(coef).max() < 2.1

    @pytest.mark.parametrize("hold", [pd.DataFrame.convert_dtypes, pl.from_pandas])
    def test_only_the_shares_lose_their_errors(self, hold, rng):
        x, y = shares_and_count(rng)
        with pytest.warns(RankWarning):
            model = of.fit(hold(x), y)
        expected = Regression(rational(x[["a", "b", "n"]].to_numpy()), y).stderr()[-1]
        assert_allclose(model.stderr, [np.nan] * 4 + [expected], rtol=1e-5)

    @pytest.mark.parametrize("basis", [of.Polynomial(2), np.positive], ids=repr)
    def test_a_basis_passes_the_noise_on(self, basis, rng):
        x, y = shares_and_count(rng)
        with pytest.warns(RankWarning):
            model = of.fit(x, y, basis=basis)
        assert model.rank == (4 if basis is np.positive else 10)

    def test_a_function_that_returns_float32(self, rng):
        with pytest.warns(RankWarning):
            model = of.fit(rng.random(200), noise(200), basis=lambda t: np.float32([t, 1 - t]).T)
        assert model.rank == 2

    @pytest.mark.parametrize("loss", ["squared", "absolute"])
    def test_shares_that_the_lasso_leaves_free(self, loss, rng):
        x, y = shares_and_count(rng)
        assert np.abs(of.fit(x, y, l1=[0, 0, 0, 1], loss=loss).coef).max() < 4

    @every_solver
    def test_a_narrow_column_among_many(self, solver, rng):
        x = rng.normal(10, 1, (5000, 300)).astype(np.float32)
        x[:, 0] = rng.normal(40.75, 0.001, 5000)
        coef, rank = solver(x, 3000.0 * x[:, 0].astype(float) + rng.normal(size=5000))
        assert (rank, round(coef[1] / 3000, 1)) == (301, 1)

    def test_powers_of_one_float32_input_are_exact(self, rng):
        x = rng.random(100).astype(np.float32)
        assert of.fit(x, noise(100), basis=of.Polynomial(11), intercept=False).rank == 11

    def test_a_stream_weighs_each_chunks_precision(self, rng):
        x = 1e4 + 1e-3 * rng.normal(size=100_000)
        stream = of.Accumulator().add(np.float32([1e4]), [0.0]).add(x, 5 * (x - 1e4))
        assert stream.fit().coef[1] == pytest.approx(5)


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(1e-9), Lasso(1e-12)], ids=repr)
@pytest.mark.parametrize(("start", "span"), [(20240101, 28), (1.7e9, 3600)])
def test_a_float32_column_far_from_zero_is_not_constant(model, start, span, rng):
    x = np.float32(start + rng.integers(0, span, (1000, 1)))
    y = x[:, 0].astype(float) - start + rng.normal(size=1000)
    slope = exact_lstsq(one(x.astype(float)), y).x[1]
    assert_allclose([model.fit(x, y).coef_[0], by_stream(x, y).coef[1]], slope, rtol=1e-6)


def test_a_float32_total_of_shares_is_constant(rng):
    total = np.float32(rng.dirichlet([2] * 40, 1000)).cumsum(axis=1)[:, -1]
    with pytest.warns(RankWarning):
        assert of.fit(total, rng.normal(size=1000)).rank == 1


@every_model
class TestBases:
    @pytest.mark.parametrize(("start", "dtype"), [(0, "f8"), (1950, "f8"), (0, "f4")])
    def test_a_sine_at_the_sampling_limit(self, fit, start, dtype, rng):
        months, y = np.arange(732), rng.normal(size=732)
        with pytest.warns(RankWarning, match=r"^[^']*'sin 6'[^']*$"):
            model = fit((start + months / 12).astype(dtype), y, basis=of.Fourier(1, 6))
        columns = np.delete(one(of.Fourier(12, 6).matrix(months)), 11, axis=1)
        expected = np.insert(np.linalg.lstsq(columns, y)[0], 11, 0)
        assert_allclose(model.coef, expected, atol=1e-10 if dtype == "f8" else 1e-4)
        assert model.coef[11] == 0

    def test_columns_that_exclude_each_other(self, fit, rng):
        v, y = 100 * rng.normal(size=500), rng.normal(size=500)
        a, b = np.maximum(v, 0), np.maximum(-v, 0)
        with pytest.warns(RankWarning, match="rank 5"):
            model = fit(np.column_stack([a, b]), y, basis=of.Polynomial(2))
        assert_allclose(model.predict([[1, 1]]), exact_lstsq(one(a, b, a * a, b * b), y).x.sum())

    def test_powers_of_a_skewed_column(self, fit, rng):
        x, y = np.round(np.exp(2.5 * rng.normal(size=400)), 2), rng.normal(size=400)
        exact = Regression(np.column_stack([rational(x) ** k for k in range(1, 6)]), y)
        assert_allclose(fit(x, y, basis=of.Polynomial(5)).rss, exact.rss, rtol=1e-9)


def demeaned(rng, groups, size, scale=1.0, dtype=float):
    """A column that is constant in each group, less its group means; and the groups."""
    labels = np.repeat(np.arange(groups), size)
    values = (scale * rng.normal(size=groups)).astype(dtype)[labels].reshape(groups, size)
    return (values - values.cumsum(axis=1)[:, -1:] / size).ravel(), labels


class TestTinyColumns:
    @every_solver
    @pytest.mark.parametrize("shape", [(200, 7), (5, 2000), (40, 7, 5e4)], ids=str)
    def test_what_cancellation_leaves(self, solver, shape, rng):
        left, labels = demeaned(rng, *shape)
        z = rng.normal(size=len(left))
        y = 2 * z + rng.normal(size=shape[0])[labels] + rng.normal(size=len(left))
        with pytest.warns(RankWarning, match="rounding noise"):
            coef, rank = solver(pd.DataFrame({"z": z, "left": left}), y)
        assert (rank, coef[2]) == (2, 0)
        assert_allclose(coef[:2], np.linalg.lstsq(one(z), y)[0], rtol=1e-10)

    def test_it_has_no_error_or_test_and_may_be_the_only_column(self, rng):
        left, labels = demeaned(rng, 200, 7)
        with pytest.warns(RankWarning, match="'x'"):
            model = of.fit(left, rng.normal(size=200)[labels], intercept=False)
        assert_array_equal([*model.coef, *model.stderr, *model.pvalues], [0, np.nan, np.nan])

    @every_solver
    def test_a_sine_made_by_hand(self, solver, rng):
        t, y = np.arange(48), rng.normal(size=48)
        x = np.column_stack([t, np.cos(np.pi * t), np.sin(np.pi * t)])
        with pytest.warns(RankWarning, match="rounding noise"):
            coef, rank = solver(x, y)
        assert rank == 3
        assert_allclose(coef, [*np.linalg.lstsq(one(x[:, :2]), y)[0], 0], rtol=1e-12)

    @pytest.mark.parametrize(
        "options",
        [{"loss": "absolute"}, {"basis": of.Polynomial(2)}, {"l2": [1, 0]}, {"l1": [1, 0]}],
        ids=str,
    )
    def test_in_any_kind_of_fit(self, options, rng):
        warnings.simplefilter("ignore", RankWarning)
        t = np.arange(48)
        model = of.fit({"t": t, "sine": np.sin(np.pi * t)}, rng.normal(size=48), **options)
        assert not any(c for c, name in zip(model.coef, model.names, strict=True) if "sine" in name)

    def test_in_a_stack(self, rng):
        t, y = np.arange(48), rng.normal(size=48)
        with pytest.warns(RankWarning, match="column 2 of member 9"):
            found = of.solve([one(t, np.cos(t))] * 9 + [one(t, np.sin(np.pi * t))], y)
        assert found.rank.tolist() == [3] * 9 + [2]

    @every_solver
    @pytest.mark.parametrize("centre", [0, 3])
    def test_tiny_units_stay(self, solver, centre):
        x, y = (np.arange(1, 6) - centre) * 1.6e-19, np.array([4.4, 7.6, 8.6, 11.4, 13.1])
        coef, rank = solver(x[:, None], y)
        assert rank == 2
        assert_allclose(coef, exact_lstsq(one(x), y).x, rtol=1e-12)

    @every_solver
    def test_tiny_units_stay_without_explaining_the_target(self, solver, rng):
        x = np.column_stack([1.6e-19 * rng.random(60), 1e-16 * rng.normal(size=(60, 3))])
        y = 1e16 * x[:, 1] + rng.normal(size=60)
        assert_allclose(solver(x, y)[0], exact_lstsq(one(x), y).x, rtol=1e-10)


@every_solver
@pytest.mark.parametrize(
    ("level", "step", "unit"), [(1.1, 3e-5, 1), (1.1, 3e-5, 1e5), (45, 2e-5, 1e5)]
)
def test_differences_of_a_float32_series_stay(solver, level, step, unit, rng):
    ticks = np.diff(np.float32(level + np.cumsum(rng.normal(0, step, 1001))))[:, None]
    y = unit * (0.8 * ticks[:, 0] + rng.normal(0, 1e-5, 1000))
    assert_allclose(
        solver(ticks, y)[0][1], exact_lstsq(one(ticks.astype(float)), y).x[1], rtol=1e-6
    )


@every_solver
@pytest.mark.parametrize("turns", [0.5, 1])
def test_a_sine_goes_even_if_its_rounding_follows_the_target(solver, turns, rng):
    t = np.arange(144.0)
    x = np.column_stack([t, np.cos(np.pi * t), np.sin(2 * np.pi * turns * t)])
    y = (100 + 3 * t) * (1 + 0.1 * x[:, 1]) + t**2 / 100 + rng.normal(size=144)
    with pytest.warns(RankWarning):
        assert_allclose(solver(x, y)[0], [*exact_lstsq(one(x[:, :2]), y).x, 0], rtol=1e-10)


@every_model
def test_a_signal_in_the_last_two_digits_is_no_constant(fit, rng):
    x = rng.normal(size=1000)
    y = 1e9 + 1e-5 * (x + rng.normal(size=1000))
    assert_allclose(fit(x, y).coef[1], exact_lstsq(one(x), y).x[1], rtol=0.01)


def test_jitter_in_microsecond_stamps_is_a_residual(rng):
    i, jitter = np.arange(1000), rng.integers(-3, 4, 1000)
    rss = float(exact_lstsq(one(i), jitter).rss)
    assert_allclose(of.fit(i, 1_700_000_000_000_000 + 10_000 * i + jitter).rss, rss, rtol=1e-9)


def test_a_wide_fit_has_no_residual(rng):
    with pytest.warns(RankWarning):
        assert of.fit(rng.normal(size=(20, 30)), rng.normal(size=20)).rss == 0


@pytest.mark.parametrize("factor", [1e12, 1e16])
def test_a_huge_wide_row_with_zeros(factor, rng):
    a = np.array([[0, 0, 0, -1, 4, -1], [1, -1, 0, 4, -3, 1], [-1, 2, 2, -2, 2, 2.0]])
    b, sizes = rng.normal(size=3), np.array([factor, 1, 1])
    expected = np.linalg.pinv(a) @ b
    with pytest.warns(RankWarning):
        assert_allclose(of.fit(a, b, weights=sizes**2, intercept=False).coef, expected, atol=1e-12)
    assert_allclose(of.solve(a * sizes[:, None], b * sizes).x, expected, atol=1e-12)


@every_model
class TestExactFits:
    @pytest.mark.parametrize("rows", [10, 100_000])
    def test_a_constant(self, fit, rows):
        model = fit(np.arange(rows), np.full(rows, 0.7))
        assert (model.coef[1], model.rss) == (0, 0)
        assert model.coef[0] == pytest.approx(0.7, rel=1e-14)
        assert np.isnan([model.pvalues[1], model.r2, model.fvalue]).all()

    @pytest.mark.parametrize("offset", [0, 1.7e9])
    @pytest.mark.parametrize("rows", [30, 50_000])
    def test_a_column_that_plays_no_part(self, fit, rows, offset, rng):
        x = rng.normal(size=(rows, 3)) * [1, 1e3, 1] + [0, offset, 0]
        model = fit(x, 0.3 * x[:, 0] - 0.1 * x[:, 2])
        assert_allclose(model.coef, [0, 0.3, 0, -0.1], rtol=1e-13)
        assert_array_equal(model.pvalues, [np.nan, 0, np.nan, 0])

    def test_a_float32_target_is_data_like_any_other(self, fit, rng):
        x = rng.normal(size=(200, 2))
        y = np.float32(1 + 0.3 * x[:, 0])
        exact, model = Regression(rational(x), y.astype(float)), fit(x, y)
        assert_allclose([model.coef, model.stderr], [exact.coef, exact.stderr()], rtol=1e-6)

    def test_a_line_among_powers_of_years(self, fit):
        years = np.arange(1990, 2021)
        model = fit(years, 0.1 * years, basis=of.Polynomial(3))
        assert_allclose(model.coef, [0, 0.1, 0, 0], rtol=1e-13)


def test_a_small_residual_beside_a_large_target_is_not_an_exact_fit(rng):
    ticks = np.arange(1000.0)
    clock = 1.7e9 + ticks + rng.normal(0, 2e-5, 1000)
    assert of.fit(ticks, clock).rss == pytest.approx(float(exact_lstsq(one(ticks), clock).rss))


class TestTheTargetHasNoSay:
    @every_solver
    @pytest.mark.parametrize("effect", [0, 5e7, 1e10])
    def test_a_current_in_amperes_beside_a_pressure(self, solver, effect, rng):
        x = np.column_stack([101325 + 300 * rng.normal(size=2000), 1e-9 * rng.normal(size=2000)])
        y = 0.01 * x[:, 0] + effect * x[:, 1] + rng.normal(size=2000)
        assert_allclose(solver(x, y)[0], exact_lstsq(one(x), y).x, rtol=1e-9)

    @every_solver
    @pytest.mark.parametrize("effect", [0, 1e5])
    def test_float32_differences_of_which_a_third_are_zero(self, solver, effect, rng):
        steps = rng.normal(0, 6e-6, 1001) * (rng.random(1001) < 0.9)
        ticks = np.diff(np.float32(45 + np.cumsum(steps)))[:, None]
        y = effect * ticks[:, 0] + rng.normal(size=1000)
        assert 0.25 < np.mean(ticks == 0) < 0.45
        assert_allclose(solver(ticks, y)[0], exact_lstsq(one(ticks.astype(float)), y).x, rtol=1e-6)

    @every_model
    def test_a_float32_target_far_from_zero(self, fit, rng):
        x = np.linspace(-1, 1, 100)
        y = np.float32(6.4e6 + 0.7 * x + rng.normal(size=100))
        exact, model = Regression(rational(x[:, None]), y.astype(float)), fit(x, y)
        assert_allclose([model.coef, model.stderr], [exact.coef, exact.stderr()], rtol=1e-7)

    def test_that_target_in_many_fits_and_beside_effects(self, rng):
        x, g = np.linspace(-1, 1, 100), np.arange(100) % 2
        y = np.float32(6.4e6 + 0.7 * x + rng.normal(size=100))
        for fit in (
            lambda y: of.fit(x, y, absorb=g),
            lambda y: of.fit_by(x, y, by=g),
            lambda y: of.rolling(x, y, window=50),
        ):
            assert_array_equal(fit(y).coef, fit(y.astype(float)).coef)


@every_solver
def test_whole_numbers_in_float32_are_exact(solver, rng):
    start = rng.integers(4_000_000, 8_000_000, 300)
    x = np.column_stack([start, start + rng.integers(0, 3, 300)])
    y = x[:, 1] - x[:, 0] + rng.normal(size=300)
    coef, rank = solver(x.astype(np.float32), y)
    assert rank == 3
    assert_allclose(coef, exact_lstsq(one(x), y).x, rtol=1e-6)


def test_only_the_drop_in_drops_a_last_principal_component(rng):
    x = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 3))
    x -= x.mean(axis=0)
    scores, y = x @ np.linalg.svd(x)[2].T, rng.normal(size=200)
    with pytest.warns(RankWarning, match="rounding noise"):
        model = LinearRegression().fit(scores, y)
    assert_allclose(model.coef_, [*exact_lstsq(one(scores[:, :2]), y).x[1:], 0], rtol=1e-12)
    assert_allclose(of.fit(scores, y).coef, exact_lstsq(one(scores), y).x, rtol=1e-10)


def test_a_residue_is_found_in_the_one_group_that_has_it(rng):
    left, _ = demeaned(rng, 20, 7)
    x, y = np.append(left, 1e-9 * rng.normal(size=140)), rng.normal(size=280)
    with pytest.warns(RankWarning):
        fits = of.fit_by(x, y, by=np.arange(280) // 140)
    assert fits.rank.tolist() == [1, 2]
    assert_allclose(fits.coef[1], exact_lstsq(one(x[140:]), y[140:]).x, rtol=1e-12)


class TestDropIns:
    @pytest.mark.parametrize("transpose", [False, True])
    def test_pinv_keeps_what_numpy_keeps(self, transpose):
        v = np.vander(np.linspace(400e-9, 700e-9, 2000), 3)
        inverse = of.pinv(v.T).T if transpose else of.pinv(v)
        assert_allclose(inverse @ (v @ [1e13, 1e6, 1]), [1e13, 1e6, 1], rtol=1e-9)

    def test_pinv_keeps_it_in_single_precision(self):
        v = np.vander(np.linspace(4e-5, 7e-5, 200), 3).astype(np.float32)
        assert_allclose(of.pinv(v) @ (v @ [1e9, 1e4, 1]), [1e9, 1e4, 1], rtol=1e-3)

    @pytest.mark.parametrize("rows", [30, 3000, 1_000_000])
    @pytest.mark.parametrize("levels", [3, 10])
    def test_pinv_still_drops_a_full_set_of_dummies(self, rows, levels, rng):
        assert np.abs(of.pinv(one(np.eye(levels)[rng.permutation(rows) % levels]))).max() < 1

    def test_float32_rank_after_centring(self, rng):
        x = np.float32(20 + rng.normal(size=(32, 20000)))
        x -= x.mean(axis=0)
        assert of.matrix_rank(x) == of.orth(x).shape[1] == of.factor(x).rank == 31
        assert of.null_space(x.T).shape == (32, 1)
        assert of.solve(x, np.ones(32)).rank == 31
