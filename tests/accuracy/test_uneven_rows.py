"""Huge weights, fill values and rows in the wrong unit take nothing from the ordinary rows."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
from orthofit.sklearn import Lasso, LinearRegression, Ridge
from support import exact_lstsq, one
from support.hostile import pick
from support.messy import rational
from support.regression import Regression
from support.rounds import run_rounds
from support.solvers import SOLVERS, by_stream, every_model, every_solver

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")

NETCDF_FILL = 9.969209968386869e36
UNSCORED = {name: solver for name, solver in SOLVERS.items() if name != "validation"}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


class TestRowsFarApart:
    @pytest.mark.parametrize("shape", [(3, 6), (5, 5), (40, 4)])
    @pytest.mark.parametrize("factor", [1e14, 1e-14, 1e100, 1e-100])
    @pytest.mark.parametrize("row", [0, -1])
    @pytest.mark.parametrize("dtype", [float, complex])
    def test_one_row(self, shape, factor, row, dtype, rng):
        a = rng.normal(size=shape) * (1 if dtype is float else np.exp(1j * rng.random(shape)))
        b = rng.normal(size=shape[0])
        a[row] *= factor
        b[row] *= factor
        found, exact = of.solve(a, b), exact_lstsq(a, b)
        assert found.rank == min(shape)
        assert_allclose(found.x, exact.x, rtol=1e-10)
        assert (
            exact.error_of(found.x, np.linalg.norm(a / max(factor, 1), axis=0))
            <= found.error
            < 1e-9
        )

    @every_solver
    @pytest.mark.parametrize("weight", [1e18, 1e30, 1e120])
    @pytest.mark.parametrize("heavy", [[7], [7, 30], [5, 6, 31]], ids=str)
    def test_huge_weights(self, solver, weight, heavy, rng):
        x, y, weights = rng.normal(size=(40, 3)), rng.normal(size=40), np.ones(40)
        x[6], y[6], weights[heavy] = x[5], y[5], weight
        coef, rank = solver(x, y, weights)
        assert rank == 4
        assert_allclose(coef, exact_lstsq(one(x), y, weights=weights).x, rtol=1e-9)

    @pytest.mark.parametrize("point", [0, 2.5])
    def test_a_curve_forced_through_a_point_has_its_statistics(self, point, rng):
        x = np.append(rng.normal(size=299), point)
        y, weights = 1 + x + rng.normal(size=300), np.append(np.ones(299), 1e30)
        exact = Regression(np.column_stack([rational(x), rational(x) ** 2]), y, weights)
        for fit in (of.fit, by_stream):
            model = fit(x, y, weights=weights, basis=of.Polynomial(2))
            assert_allclose([*model.coef, model.rss], [*exact.coef, exact.rss], rtol=1e-9)
            assert_allclose(model.stderr[1:], exact.stderr()[1:], rtol=1e-9)

    @pytest.mark.parametrize("solver", UNSCORED.values(), ids=UNSCORED)
    def test_one_row_of_a_table_far_out(self, solver, rng):
        x, y = rng.normal(size=(40, 3)), rng.normal(size=40)
        x[11] *= 1e14
        assert_allclose(solver(x, y)[0], exact_lstsq(one(x), y).x, rtol=1e-9)

    def test_with_dependent_columns(self, rng):
        a = one(np.eye(3)[np.arange(30) % 3], rng.normal(size=30))
        b, weights = rng.normal(size=30), np.append(1e30, np.ones(29))
        found = of.solve(a, b, weights=weights)
        assert found.rank == 4
        assert_allclose(found.x, exact_lstsq(a, b, weights=weights).x, rtol=1e-10)

    @pytest.mark.parametrize("chunks", [2, 3, 5])
    @pytest.mark.parametrize("factor", [-2, -1, 4])
    @pytest.mark.parametrize("size", [1e13, 1e15, 1e18])
    def test_a_stream_finds_proportional_columns_beside_them(self, chunks, factor, size, rng):
        x, y = rng.normal(20, [30, 0.1, 5], (60, 3)), rng.normal(size=60)
        x[[17, 36], 1] *= size
        x = np.column_stack([x, factor * x[:, 1]])
        stream = of.Accumulator()
        for rows in np.split(np.arange(60), chunks):
            stream.add(x[rows], y[rows])
        model = stream.fit()
        assert model.rank == 4
        assert_allclose(model.coef, exact_lstsq(one(x), y).x, rtol=1e-9)

    @pytest.mark.parametrize("heavy", [[7], [7, 30]], ids=str)
    def test_with_penalties(self, heavy, rng):
        x, y, weights = rng.normal(size=(40, 3)), rng.normal(size=40), np.ones(40)
        weights[heavy] = 1e30
        ridge = Ridge(3).fit(x, y, weights)
        expected = exact_lstsq(one(x), y, weights=weights, l2=[0, 3, 3, 3]).x
        assert_allclose([ridge.intercept_, *ridge.coef_], expected, rtol=1e-9)
        # A weight of 1e9 holds its row to nine digits, and needs no care.
        mild = np.minimum(weights, 1e9)
        expected = Lasso(2 / mild.sum()).fit(x, y, mild).coef_
        assert_allclose(of.fit(x, y, weights=weights, l1=4).coef[1:], expected, atol=1e-6)

    def test_a_residual_above_rounding_is_kept_beside_nearly_parallel_columns(self, rng):
        a = np.column_stack([1 + 1e-13 * rng.normal(size=9), 1e9 * rng.normal(size=9), np.ones(9)])
        a[4, 1:] = 0
        assert of.solve(a, np.ones(9)).rss == pytest.approx(
            float(exact_lstsq(a, np.ones(9)).rss), rel=1e-6, abs=0
        )

    def test_zeros_in_a_huge_unit_are_not_taken_for_fill_values(self, rng):
        level, y = np.arange(15) % 3, 1e9 + rng.normal(size=15)
        x = 2.0**50 * np.eye(3)[level, 1:]
        medians = np.median(y.reshape(5, 3), axis=0)
        assert_allclose(of.fit(x, y, loss="absolute", l1=1).predict(x), medians[level], rtol=1e-15)
        y = y + np.array([0, -9, 9])[level]
        means = np.where(level < 2, y[level < 2].mean(), y[level == 2].mean())
        assert_allclose(of.fit(x, y, bounds=(0, None)).predict(x), means, rtol=1e-14)

    def test_a_row_of_rounding_noise_is_not_scaled_up(self):
        sines = np.sin(np.pi * np.outer(np.linspace(0, 1, 5), [1, 2, 3, 5, 6, 7]))
        assert of.solve(sines, [0, 1, 2, 1, 0.01]).rank == 3


class TestFillValues:
    @pytest.mark.parametrize("solver", UNSCORED.values(), ids=UNSCORED)
    @pytest.mark.parametrize("fill", [999999999999.0, -1e20, NETCDF_FILL])
    @pytest.mark.parametrize("rows", [1, 7, 45])
    def test_in_two_columns_of_the_same_rows(self, solver, fill, rows, rng):
        x, y = rng.normal(20, 3, (60, 3)), rng.normal(size=60)
        x[rng.choice(60, rows, replace=False), :2] = fill
        coef, rank = solver(x, y)
        assert rank == 4
        assert_allclose(coef, exact_lstsq(one(x), y).x, rtol=1e-9)

    @pytest.mark.parametrize("l2", [1.0, 1e20, 1e40, 1e45])
    def test_under_any_ridge(self, l2, rng):
        x, y = rng.normal(size=(30, 3)), 5 + rng.normal(size=30)
        x[4, :2], x[9, :2] = 1e20, 3e20
        expected = exact_lstsq(one(x), y, l2=[0, l2, l2, l2]).x
        for model in (of.fit(x, y, l2=l2), of.Accumulator().add(x, y).fit(l2=l2)):
            assert_allclose(model.coef, expected, rtol=1e-9)

    @pytest.mark.parametrize("fit", [of.fit, by_stream])
    def test_beside_a_huge_weight(self, fit, rng):
        x, y, weights = rng.normal(size=(40, 3)), rng.normal(size=40), np.ones(40)
        x[[3, 25], 1:], weights[14] = NETCDF_FILL, 1e20
        expected = exact_lstsq(one(x), y, weights=weights).x
        assert_allclose(fit(x, y, weights=weights).coef, expected, rtol=1e-9)

    @pytest.mark.parametrize("fit", [of.fit, by_stream])
    def test_a_constant_target_has_no_slopes(self, fit, rng):
        x = rng.normal(size=(30, 3))
        x[4, :2] = 1e20
        model = fit(x, np.full(30, 0.7))
        assert_allclose(model.coef, [0.7, 0, 0, 0], rtol=1e-14)
        assert np.isnan([model.r2, *model.pvalues[1:]]).all()

    def test_in_one_column_they_do_not_stop_the_lasso(self, rng):
        x, y = rng.normal(size=(50, 3)), rng.normal(size=50)
        x[:, 2], x[7, 0] = x[:, 1], 1e30
        # The first slope fits that row at no cost, and is too small to touch any other.
        others = np.arange(50) != 7
        expected = of.fit(x[others, 1], y[others], l1=2).predict(x[others, 1])
        assert_allclose(of.fit(x, y, l1=2).predict(x[others]), expected, atol=1e-12)

    @pytest.mark.parametrize(
        ("formula", "options", "task"),
        [
            ("y ~ a + b", {"cov_type": "HC1"}, "robust standard errors"),
            ("y ~ a + b", {"cluster": "g"}, "robust standard errors"),
            ("y ~ a + b | g", {}, "absorbed effects"),
            ("y ~ a + b", {"l1": 1e-9}, "the lasso"),
            ("y ~ a + b", {"loss": "absolute"}, "the absolute loss"),
            ("a ~ y + b | g", {}, "absorbed effects"),
            ("a ~ y + b", {"loss": "absolute", "l1": 1e-9}, "the absolute loss"),
        ],
    )
    @pytest.mark.parametrize("fill", [1e20, NETCDF_FILL])
    def test_what_they_would_spoil_is_refused(self, formula, options, task, fill, rng):
        table = dict(zip("aby", rng.normal(size=(3, 60)), strict=True)) | {"g": np.arange(60) % 6}
        table["a"][::25] = table["b"][::25] = fill
        with pytest.raises(np.linalg.LinAlgError, match=f"for {task}; drop rows that hold fill"):
            of.fit(formula, data=table, **options)

    @pytest.mark.parametrize("cv", [3, "loo"])
    def test_scores_that_would_be_noise_are_refused(self, cv, rng):
        x = rng.normal(size=(60, 2))
        x[::10] = 1e20
        with pytest.raises(np.linalg.LinAlgError, match="for cross-validation"):
            of.cross_validate(x, rng.normal(size=60), l2=[0, 1], cv=cv)

    def test_in_the_target_they_make_no_fit_exact(self, rng):
        x, g = rng.normal(size=(200, 2)), np.arange(200) % 10
        y = np.where(g == 3, 1e20, x @ [1, 2] + rng.normal(size=200))
        x = np.column_stack([x, g == 3])
        expected = exact_lstsq(one(x), y).x
        assert_allclose(of.fit(x, y).coef, expected, rtol=1e-9)
        assert_allclose(of.fit_by(x, y, by=np.zeros(200)).coef[0], expected, rtol=1e-9)
        # One pass cannot find these slopes, and must say so.
        for order in (np.arange(200), np.argsort(g != 3)):
            stream = of.Accumulator().add(x[order[:20]], y[order[:20]])
            model = stream.add(x[order[20:]], y[order[20:]]).fit()
            assert (abs(model.coef - expected) < model.stderr).all()
        with pytest.raises(np.linalg.LinAlgError, match="for absorbed effects"):
            of.fit(x[:, :2], y, absorb=g)

    @pytest.mark.parametrize("fill", [1e15, 1e18])
    def test_in_an_input_and_the_target_they_do_not_hide_a_slope_from_the_lasso(self, fill, rng):
        x = rng.normal(size=(200, 2))
        y = x @ [1, 2] + rng.normal(size=200)
        x[::70, 0] = y[::70] = fill
        assert_allclose(of.fit(x, y, l1=1e-6).coef, exact_lstsq(one(x), y).x, rtol=1e-5)

    def test_huge_rows_that_settle_every_slope_leave_the_lasso_its_intercept(self, rng):
        rows = rng.normal(size=(20, 4))
        rows[:3] *= 1e14
        x, y = rows[:, 1:], rows[:, 0]
        assert_allclose(of.fit(x, y, l1=1e-6).coef, exact_lstsq(one(x), y).x, rtol=1e-9)

    @pytest.mark.parametrize("options", [{"l1": 1e-3}, {"cov_type": "HC1"}, {"bounds": (0, None)}])
    def test_in_half_the_rows_they_are_refused_too(self, options, rng):
        x = rng.normal(size=(30, 3))
        y = x @ [1, 2, -3] + rng.normal(size=30)
        x[::2, 0] = y[::2] = 1e20
        with pytest.raises(np.linalg.LinAlgError, match="fill values"):
            of.fit(x, y, **options)

    @pytest.mark.parametrize("fill", [1e12, 1e20, NETCDF_FILL])
    @pytest.mark.parametrize("place", ["anywhere", "in an input too", "a level", "the reference"])
    def test_in_the_target_they_never_stop_the_absolute_loss(self, place, fill, rng):
        x, is_filled = rng.normal(size=(200, 3)), np.arange(200) % 10 == 3
        y = x @ [1, 2, 0] + rng.normal(size=200)

        def slopes(value):
            """A median ignores how far out a row is, so a mild value gives the same slopes."""
            last = {
                "anywhere": x[:, 2],
                "in an input too": np.where(is_filled, value, x[:, 2]),
                "a level": is_filled,
                "the reference": ~is_filled,
            }[place]
            target = np.where(is_filled, value, y)
            return of.fit(np.column_stack([x[:, :2], last]), target, loss="absolute").coef[1:3]

        assert_allclose(slopes(fill), slopes(1e7), rtol=1e-5)

    @pytest.mark.parametrize(
        "options",
        [{"l1": 1e-3}, {"bounds": (0, None)}, {"cov_type": "HC1"}, {"absorb": np.arange(200) % 10}],
        ids=lambda options: next(iter(options)),
    )
    def test_in_one_target_they_do_not_stop_another(self, options, rng):
        x, is_filled = rng.normal(size=(200, 2)), np.arange(200) % 10 == 3
        y = x @ [1, -2] + rng.normal(size=200)
        x = x if "absorb" in options else np.column_stack([x, is_filled])
        targets = {"filled": np.where(is_filled, 1e20, y), "plain": y}
        with pytest.warns(RuntimeWarning, match="in 'filled', whose results are NaN"):
            both = of.fit(x, targets, **options)
        assert np.isnan(both.coef[:, 0]).all()
        assert_allclose(both.coef[:, 1], of.fit(x, y, **options).coef, rtol=1e-12)
        with pytest.raises(np.linalg.LinAlgError, match="fill values"):
            of.fit(x, targets["filled"], **options)

    def test_in_one_target_they_do_not_stop_another_in_a_stream(self, rng):
        x, y = rng.normal(size=(60, 2)), rng.normal(size=60)
        x[::25, 0] = 1e30
        targets = np.column_stack([np.where(x[:, 0] > 9, 1e30, y), y])
        with pytest.warns(RuntimeWarning, match="the lasso"):
            streamed = of.Accumulator().add(x, targets).fit(l1=0.1).coef
        assert np.isnan(streamed[:, 0]).all()
        assert_allclose(streamed[:, 1], of.fit(x, y, l1=0.1).coef, rtol=1e-9)

    @pytest.mark.parametrize("fill", [999_999, 9_999_999, 99_999_999, 1e20])
    def test_in_single_precision(self, fill, rng):
        x, y = rng.normal(size=(200, 2)).astype(np.float32), rng.normal(size=200)
        x[::70] = fill
        assert_allclose(of.fit(x, y).coef, exact_lstsq(one(x.astype(float)), y).x, rtol=1e-7)

    @pytest.mark.parametrize("fill", [1e20, NETCDF_FILL])
    def test_in_a_large_sparse_matrix(self, fill, rng):
        u = rng.normal(size=(4000, 2))
        a = np.hstack([rng.normal(size=(4000, 600)) * (rng.random((4000, 600)) < 0.007), u])
        a[::997, -2:], b = fill, rng.normal(size=4000)
        assert_allclose(of.solve(scipy.sparse.csr_array(a), b).x, of.solve(a, b).x, rtol=1e-7)

    def test_influence_names_them_where_it_has_lost_their_residuals(self, rng):
        x, y = rng.normal(size=(40, 3)), rng.normal(size=40)
        x[[3, 9], :2] = NETCDF_FILL
        with pytest.raises(ValueError, match="fill values"):
            of.fit(x, y).influence(x, y)

    def test_error_does_not_vouch_for_what_a_last_digit_would_undo(self, rng):
        a, b = one(rng.normal(size=(20, 2))), rng.normal(size=20)
        a[:2, 1:] = [[1e20, 1e20], [1e20, np.nextafter(1e20, 0)]]
        found = of.solve(a, b)
        assert found.error >= exact_lstsq(a, b).error_of(found.x, np.linalg.norm(a, axis=0))


class TestFadingWeights:
    @pytest.fixture
    def eras(self, rng):
        """Six levels, one after another. The oldest is the reference."""
        g, z = np.arange(120) // 20, rng.normal(size=120)
        return np.column_stack([z, np.eye(6)[g][:, 1:]]), g + z + rng.normal(size=120)

    @pytest.mark.parametrize("decay", [0.6, 0.4, 0.2])
    def test_old_levels_keep_their_fit(self, eras, decay):
        (x, y), weights = eras, decay ** np.arange(120.0)[::-1]
        exact, model = Regression(rational(x), y, weights), of.fit(x, y, weights=weights)
        assert_allclose([model.coef, model.stderr], [exact.coef, exact.stderr()], rtol=1e-8)
        with pytest.raises(np.linalg.LinAlgError, match="for robust standard errors"):
            of.fit(x, y, weights=weights, cov_type="HC0")

    @pytest.mark.parametrize("decay", [0.6, 0.4])
    def test_in_a_stream_rounding_stays_far_below_the_errors(self, eras, decay):
        (x, y), weights, stream = eras, decay ** np.arange(120.0)[::-1], of.Accumulator()
        for rows in np.split(np.arange(120), 12):
            stream = pickle.loads(pickle.dumps(stream.add(x[rows], y[rows], weights[rows])))
        exact, model = Regression(rational(x), y, weights), stream.fit()
        assert model.rank == 7
        assert (abs(model.coef - exact.coef) < 1e-2 * exact.stderr()).all()

    @pytest.mark.parametrize("chunks", [1, 10])
    def test_many_columns_keep_their_rank(self, chunks, rng):
        x, slopes, stream = rng.normal(size=(250, 150)), rng.normal(size=150), of.Accumulator()
        for rows in np.split(np.arange(250), chunks):
            stream.add(x[rows], 1 + x[rows] @ slopes, 0.5 ** (250.0 - rows))
            stream = pickle.loads(pickle.dumps(stream))
        assert_allclose(stream.fit().coef, [1, *slopes], atol=1e-9)

    @every_model
    def test_a_forgotten_gap_in_the_times_costs_no_digits(self, fit, rng):
        x, y = (
            np.column_stack([1.7e12 + np.arange(200), rng.normal(size=200)]),
            rng.normal(size=200),
        )
        x[0, 0], weights = 0, 0.5 ** np.arange(200.0)[::-1]
        exact, model = Regression(rational(x), y, weights), fit(x, y, weights=weights)
        assert_allclose([*model.stderr, model.rss], [*exact.stderr(), exact.rss], rtol=1e-9)


def test_bounds_refuse_a_huge_weight_that_an_offset_takes_out_of_reach(rng):
    x, weights = rng.normal(size=(30, 2)), np.r_[1e18, np.ones(29)]
    y = x @ [2, -3] + rng.normal(size=30)
    slope = exact_lstsq(one(x[:, :1]), y, weights=weights).x[1]
    assert_allclose(of.fit(x, y, weights=weights, bounds=(0, None)).coef[1:], [slope, 0], rtol=1e-9)
    with pytest.raises(np.linalg.LinAlgError, match="huge weights"):
        of.fit(x, 1e9 + y, weights=weights, bounds=(0, None))
    targets, bounds = np.column_stack([1e9 + y, y]), ([-np.inf, 0, 0], None)
    both = of.solve(one(x), targets, weights=weights, bounds=bounds).x
    assert_allclose(both[1:], [[np.nan, slope], [np.nan, 0]], rtol=1e-9)


def test_a_median_without_an_intercept_takes_huge_equal_weights():
    model = of.fit(np.ones(3), [1, 2, 7], weights=[1e30] * 3, intercept=False, loss="absolute")
    assert_allclose(model.coef, [2], rtol=1e-15)


def test_hc3_does_not_take_a_huge_weight_for_certainty(rng):
    x, y, weights = rng.normal(size=(60, 2)), rng.normal(size=60), np.append(1e12, np.ones(59))
    assert np.isnan(of.fit(x, y, weights=weights, cov_type="HC3").stderr).all()


@pytest.mark.parametrize(
    "options", [{"l1": 0.1}, {"bounds": (-9, 9)}, {"cov_type": "HC1"}], ids=str
)
def test_times_with_zeros_for_gaps_are_ordinary(options, rng):
    start = 1.7e12 + rng.integers(0, 60_000, 300)
    x = np.column_stack([start, start + rng.integers(0, 50, 300), rng.normal(size=300)])
    x[[7, 90], :2], y = 0, x[:, 2] + rng.normal(size=300)
    expected = one(x) @ exact_lstsq(one(x), y).x
    assert_allclose(of.fit(x, y, **options).predict(x), expected, atol=1e-2)


def uneven_table(rng):
    """`x`, `y`, the weights, and the rows that are ordinary."""
    m = pick(rng, 25, 60, 60, 400)
    x = rng.normal(size=(m, 4)) * 10.0 ** rng.integers(-1, 3, 4) + pick(rng, 0, 0, 20)
    x[:, 3] = pick(rng, x[:, 3], np.arange(m) % 2)
    odd = rng.choice(m, pick(rng, 1, 1, 2, 3, m // 5, m * 3 // 5), replace=False)
    cells = np.ix_(odd, rng.choice(4, rng.integers(1, 5), replace=False))
    size = pick(rng, 1e9, 999999999999.0, 1e15, 1e20, -1e30, NETCDF_FILL)
    weights, kind = np.ones(m), pick(rng, "fill", "fill", "unit", "weight")
    if kind == "weight":
        weights[odd[:2]] = pick(rng, 1e12, 1e20, 1e30, 1e80)
    else:
        x[cells] = size * (x[cells] if kind == "unit" else 1)
    if rng.random() < 0.25:
        x = np.column_stack([x, -2 * x[:, rng.integers(4)]])
    plain, y = np.delete(np.arange(m), odd), rng.normal(size=m)
    y[plain] += x[plain] @ (rng.normal(size=x.shape[1]) / (abs(x[plain]).max(axis=0) + 0.1))
    exact = 2 * x[:, 3] if x[:, 3].max() == 1 and x[:, 3].min() == 0 else y
    return x, pick(rng, y, y, y, y + 100, np.full(m, 0.7), exact), weights, plain


def ordinary_rows_keep_their_fit(rng):
    x, y, weights, plain = uneven_table(rng)
    l2 = pick(rng, 0, 0, 0, 1.0, 10.0 ** rng.integers(-3, 45))
    exact, stream = Regression(rational(x), y, weights, l2), of.Accumulator()
    for rows in np.array_split(np.arange(len(y)), pick(rng, 2, 5)):
        stream = pickle.loads(pickle.dumps(stream.add(x[rows], y[rows], weights[rows])))
    models = {"fit": of.fit(x, y, weights=weights, l2=l2), "stream": stream.fit(l2=l2)}
    solved = of.solve(one(x), y, weights=weights, l2=[0] + [l2] * x.shape[1])
    estimator = (Ridge(l2) if l2 else LinearRegression()).fit(x, y, weights)
    coefs = {name: model.coef for name, model in models.items()}
    coefs |= {"solve": solved.x, "estimator": np.append(estimator.intercept_, estimator.coef_)}

    # Rows are kept apart once they would cost half the digits, and a stream cannot refine.
    expected, tolerance = exact.predict(rational(x[plain])), 1e-6
    for name, coef in coefs.items():
        gap = abs(one(x[plain]) @ coef - expected).max() / (abs(expected).max() + abs(y).max())
        assert gap < tolerance, f"{name}: {gap:.1e}"
    # What a ridge leaves of a huge row is a difference of huge numbers.
    slack = 1e-13 * (weights @ y**2) ** 0.5 if l2 else 1e-12
    for name, model in (models | {"solve": solved}).items():
        assert l2 or model.rank == exact.rank, f"{name}: rank"
        assert abs(model.rss**0.5 - exact.rss**0.5) <= tolerance * exact.rss**0.5 + slack, name
    for name, model in models.items() if not l2 else ():
        if exact.rss:
            assert_allclose(model.stderr[1:], exact.stderr()[1:], rtol=tolerance, err_msg=name)
            assert_allclose(model.r2, 1 - exact.rss / exact.tss, atol=tolerance, err_msg=name)
        else:
            assert_array_equal(model.coef == 0, exact.coef == 0, err_msg=name)
            assert np.isnan(model.r2) == (exact.tss == 0), name


@pytest.mark.rounds
def test_uneven_rounds():
    run_rounds(ordinary_rows_keep_their_fit, 60)
