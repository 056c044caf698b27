"""Which columns count: `lstsq` never scales a column up, and `solve` judges each by its noise."""

import numpy as np
import pytest
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose

import orthofit as of
from support import THRESHOLD, exact_lstsq, gaussian, noise, one, relative_error, seeded

pytestmark = pytest.mark.filterwarnings("error::numpy.exceptions.RankWarning")


def by_lstsq(a, b):
    x, _, rank, _ = of.lstsq(a, b)
    return x, rank


def by_solve(a, b):
    found = of.solve(a, b)
    return found.x, found.rank


def groups_and_time(copies):
    g, day = np.arange(30) % 3, np.arange(30)
    return one(g == 0, g == 1, g == 2, *[1.7e12 + 8.64e7 * day] * copies), 3.0 * g + 2 * day


def timestamps():
    return one(1.7e12 + 86_400_000 * np.arange(10)), 10.0 + 2 * np.arange(10)


@pytest.mark.parametrize("solver", [by_lstsq, by_solve])
class TestBothSolvers:
    def test_large_column(self, solver):
        x, rank = solver(*timestamps())
        assert rank == 2
        assert_allclose(x, [-39341.85185185185, 2 / 86_400_000], rtol=1e-11)

    def test_mixed_units(self, solver):
        large = np.array([3, 9, 4, 7, 1, 8, 2, 6]) * 1e6
        small = np.array([2, 1, 7, 5, 3, 8, 6, 4]) / 64
        x, rank = solver(one(large, small), 5 + large / 2**20 + 640 * small)
        assert rank == 3
        assert_allclose(x, [5, 2.0**-20, 640], rtol=1e-12)

    def test_dummy_trap(self, solver):
        g = np.arange(3000) % 3
        a, y = one(g == 0, g == 1, g == 2), 1 + 3 * g + noise(3000)
        x, rank = solver(a, y)
        assert rank == 3
        assert_allclose(x, [2.2495, -2.2555, 0.7545, 3.7505], rtol=1e-11)

    @pytest.mark.parametrize("copies", [1, 2])
    def test_dummy_trap_beside_large_columns(self, solver, copies):
        a, y = groups_and_time(copies)
        x, rank = solver(a, y)
        assert rank == 4
        assert_allclose(x, exact_lstsq(a, y).x, rtol=1e-9)
        assert_allclose(x[4:], 2.3148148e-8 / copies, rtol=1e-7)

    def test_wide_with_a_large_column(self, solver):
        a = np.array([[1, 0, 2, 1.7e18], [0, 1, 1, 1.8e18], [1, 1, 0, 1.9e18]])
        x, rank = solver(a, [1, 2, 3])
        assert rank == 3
        assert_allclose(x, [0.12421155, 0.2484231, -0.73750607, 1.3828239e-18], rtol=1e-7)
        assert_allclose(x, exact_lstsq(a, [1, 2, 3]).x, rtol=1e-12)

    @pytest.mark.parametrize("dtype", ["float64", "float32"])
    def test_age_and_year(self, solver, dtype):
        age = np.array([1, 2, 4, 7, 8, 11, 13])
        a, y = one(age, age + 1990).astype(dtype), (2 * age + noise(7)).astype(dtype)
        x, rank = solver(a, y)
        assert rank == 2
        assert exact_lstsq(a, y).error_of(x) < (1e-9 if dtype == "float64" else 1e-6)

    def test_single_precision_rank_does_not_fall_with_the_rows(self, solver):
        a = np.tile(np.float32([[1, 10], [1, 12]]), (50_000, 1))
        x, rank = solver(a, a @ np.float32([3, 2]))
        assert rank == 2
        assert_allclose(x, [3, 2], rtol=1e-6)

    def test_proportional_columns(self, solver):
        x, rank = solver([[1, 2], [2, 4], [3, 6], [4, 8]], [1, 3, 2, 5])
        assert rank == 1
        assert_allclose(x, [0.22, 0.44], rtol=1e-14)

    def test_dependence_is_found_at_a_million_rows(self, solver):
        t = np.arange(1_000_000) % 7
        x, rank = solver(one(t, t + 1), 3.0 * t + 3)
        assert rank == 2
        assert_allclose(x, [1, 1, 2], rtol=1e-10)


class TestLstsq:
    def test_singular_values_are_those_of_the_unscaled_matrix(self):
        a, y = timestamps()
        _, residuals, _, s = of.lstsq(a, y)
        expected = np.linalg.svd(a, compute_uv=False)
        assert_allclose(s, expected, rtol=0, atol=THRESHOLD * 10 * 2.0**-52 * expected[0])
        assert residuals.shape == (1,)
        assert residuals[0] < 1e-18

    @pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")
    def test_an_explicit_cut_off_follows_numpy(self):
        a, y = timestamps()
        x, _, rank, _ = of.lstsq(a, y, rcond=1e-14)
        assert rank == 1
        assert relative_error(x, np.linalg.lstsq(a, y, rcond=1e-14)[0]) < 1e-13

    def test_a_tiny_column_is_dropped_with_a_warning(self):
        steps = np.arange(1, 11)
        with pytest.warns(RankWarning, match=r"(?is)columns? \[?1\b.*solve") as caught:
            x, _, rank, _ = of.lstsq(one(steps * 1e-19), 3 + 2 * steps)
        assert rank == 1
        assert_allclose(x, [14, 0], atol=1e-13)
        assert caught[0].filename == __file__

    def test_a_zero_column_gets_no_warning(self):
        x, rank = by_lstsq(one(np.zeros(4)), [1, 2, 3, 6])
        assert rank == 1
        assert_allclose(x, [3, 0], atol=1e-14)

    @pytest.mark.parametrize("rows", [48, 1_000_000])
    def test_a_column_of_rounding_noise_is_dropped(self, rows):
        t = np.arange(rows)
        a, y = one(t, np.cos(np.pi * t), np.sin(np.pi * t)), noise(rows)
        with pytest.warns(RankWarning, match=r"(?i)columns? \[?3\b"):
            x, rank = by_lstsq(a, y)
        assert rank == 3
        assert_allclose(x, [*np.linalg.lstsq(a[:, :3], y)[0], 0], atol=1e-9)

    @pytest.mark.parametrize("factor", [1, 100])
    def test_cancellation_is_not_taken_for_rank(self, factor):
        a = factor * (np.array([[0.9999, 0.0001], [0.3, 0.7]]).T - np.eye(2))
        x, rank = by_lstsq(a, [1.0, -1.0])
        assert rank == 1
        assert abs(x @ [3000, 1]) < 1e-9 * np.linalg.norm(x)


class TestSolve:
    def test_a_tiny_column_is_kept(self):
        steps = np.arange(1, 11)
        x, rank = by_solve(one(steps * 1e-19), 3 + 2 * steps)
        assert rank == 2
        assert_allclose(x, [3, 2e19], rtol=1e-13)

    @pytest.mark.parametrize("rows", [48, 1_000_000])
    def test_a_column_of_rounding_noise_is_dropped_unless_there_is_a_cut_off(self, rows):
        t = np.arange(rows)
        a = one(t, np.cos(np.pi * t), np.sin(np.pi * t))
        with pytest.warns(RankWarning, match="column 3"):
            assert of.solve(a, noise(rows)).rank == 3
        assert of.solve(a, noise(rows), rcond=1e-13).rank == 4

    def test_rss_is_given_at_deficient_rank(self):
        found = of.solve([[1, 2], [2, 4], [3, 6], [4, 8]], [1, 3, 2, 5])
        assert found.rss == pytest.approx(2.7, rel=1e-14)

    def test_rows_of_zero_weight_do_not_count(self):
        x = np.arange(8)
        found = of.solve(one(x), 2 * x + noise(8), weights=[1] * 5 + [0] * 3)
        assert_allclose(found.x, [-1.4, 2.2], rtol=1e-14)

    @pytest.mark.parametrize("rows", [9, 5000])
    def test_units_change_neither_rank_nor_fit(self, rows):
        rng = seeded("units", rows)
        a, b = gaussian(rng, (rows, 5)), gaussian(rng, rows)
        units = np.array([1e-120, 3e-9, 1, 7e15, 1e130])
        x, rank = by_solve(a * units, b)
        assert rank == 5
        assert relative_error(x * units, np.linalg.lstsq(a, b)[0]) < 1e-13

    @pytest.mark.parametrize("repeats", [1, 100_000])
    @pytest.mark.parametrize(
        ("dtype", "ratio", "rcond", "rank"),
        [
            ("float64", 2.0**-41, None, 2),
            ("float64", 2.0**-43, None, 1),
            ("float32", 2.0**-20, None, 2),
            ("float32", 2.0**-21, None, 1),
            ("float64", 1e-3, 0.9e-3, 2),
            ("float64", 1e-3, 1.1e-3, 1),
        ],
    )
    def test_cut_off_on_unit_columns(self, dtype, ratio, rcond, rank, repeats):
        # With unit columns, the singular values of this matrix are in the given ratio.
        a = np.tile(np.array([[1 + ratio, 1 - ratio], [1 - ratio, 1 + ratio]], dtype), (repeats, 1))
        a[:, 1] *= 4096
        assert of.solve(a, a[:, 0], rcond=rcond).rank == rank
