"""`factor` and `project`: known answers, operands, ownership and errors."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
from support import (
    LAYOUTS,
    exact_lstsq,
    gaussian,
    low_rank_integers,
    one,
    run_python,
    seeded,
    with_condition,
    with_spectrum,
)


def everything(f, y):
    bases = [f.range_basis(), f.null_space(), f.projection_matrix(), f.leverage(), f.pinv()]
    return [*bases, f.singular_values, f.solve(y).x, f.project(y), f.residual(y)]


def test_a_line_through_three_points():
    a, y = one(np.arange(3)), [6, 0, 0]
    f = of.factor(a)
    assert_allclose(f.solve(y).x, [5, -3])
    assert f.solve(y).rss == pytest.approx(6)
    assert_allclose(f.project(y), [5, 2, -1])
    assert_allclose(of.project(a, y), [5, 2, -1])
    assert_allclose(f.residual(y), [1, -2, 1])
    assert_allclose(6 * f.leverage(), [5, 2, 5])
    assert_allclose(6 * f.projection_matrix(), [[5, 2, -1], [2, 2, 2], [-1, 2, 5]])
    assert_allclose(6 * f.pinv(), [[5, 2, -1], [-3, 0, 3]], atol=1e-14)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("condition", [1, 1e4, 1e8, 1e12])
@pytest.mark.parametrize("residual", [0, 30])
def test_solve_is_refined_and_bounded(dtype, condition, residual):
    rng = seeded("factor refinement", dtype, condition, residual)
    a = with_condition(rng, (25, 4), condition, dtype)
    b = a @ gaussian(rng, 4, dtype) + residual * gaussian(rng, 25, dtype) / 5
    found, exact = of.factor(a).solve(b), exact_lstsq(a, b)
    error = exact.error_of(found.x, np.linalg.norm(a, axis=0))
    assert error <= found.error
    assert condition > 1e8 or error < 1e-13
    assert found.rss == pytest.approx(float(exact.rss), rel=1e-7, abs=1e-28)


@pytest.mark.parametrize("shape", [(12, 5), (5, 12)], ids=str)
@pytest.mark.parametrize(("rcond", "rank"), [(1e-9, 5), (1e-3, 3), (0.5, 1), (1, 0)])
def test_an_explicit_cut_off_truncates_the_svd(shape, rcond, rank):
    rng = seeded("factor cut-off", shape)
    a, y = with_spectrum(rng, shape, [1, 0.1, 0.01, 1e-4, 2e-4]), gaussian(rng, shape[0])
    f, inverse = of.factor(a, rcond=rcond), np.linalg.pinv(a, rcond)
    assert f.rank == f.solve(y).rank == rank
    assert_allclose(f.pinv(), inverse, atol=1e-10 * np.abs(inverse).max())
    assert_allclose(f.solve(y).x, inverse @ y, atol=1e-10 * np.abs(inverse).max())
    assert_allclose(f.projection_matrix(), a @ inverse, atol=1e-10)
    assert_allclose(f.null_space() @ f.null_space().T, np.eye(shape[1]) - inverse @ a, atol=1e-10)
    assert f.solve(y).rss == pytest.approx(np.sum((y - a @ inverse @ y) ** 2), abs=1e-10)


def test_a_cut_off_of_zero_on_a_singular_matrix_gives_numbers():
    f = of.factor([[-1, 0, -1], [1, 0, 1], [0, 0, 2]], rcond=0)
    assert np.isfinite(f.solve([-1, 2, 1]).x).all()


@pytest.mark.parametrize(
    ("of_a", "of_y"),
    [("f8", "c16"), ("c16", "f8"), ("f4", "c8"), ("f4", "f8"), ("f8", "f4"), ("i2", "f4")],
)
@pytest.mark.parametrize("targets", [(), (1,), (3,)], ids=str)
def test_mixed_types_follow_lstsq(of_a, of_y, targets):
    rng = seeded("factor types", of_a, of_y, targets)
    a, y = low_rank_integers(rng, (12, 4), 4, of_a), gaussian(rng, (12, *targets), of_y)
    x, rss, _, _ = np.linalg.lstsq(a, y)
    f, fit = of.factor(a), (a @ x).astype(x.dtype)
    close = {"atol": 1e3 * np.finfo(x.dtype).eps, "strict": True}
    assert_allclose(f.solve(y).x, x, **close)
    assert_allclose(f.solve(y).rss, rss.reshape(targets), **close)
    assert_allclose(f.project(y), fit, **close)
    assert_allclose(of.project(a, y), fit, **close)
    assert_allclose(f.residual(y), y - fit, **close)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(layout):
    rng = seeded("factor layout")
    a, y = gaussian(rng, (30, 4)), gaussian(rng, (30, 2))
    fit = a @ np.linalg.lstsq(a, y)[0]
    a, y = LAYOUTS[layout](a), LAYOUTS[layout](y)
    assert_allclose(of.factor(a).project(y), fit, atol=1e-14)
    assert_allclose(of.project(a, y), fit, atol=1e-14)


@pytest.mark.parametrize("condition", [2, 1e3])
def test_right_hand_sides_of_very_different_sizes(condition):
    rng = seeded("projection sizes", condition)
    a, y = with_condition(rng, (20, 3), condition), gaussian(rng, (20, 1))
    sizes = np.array([1e-300, 1, 1e300])
    f, fit = of.factor(a), np.tile(a @ np.linalg.lstsq(a, y)[0], 3)
    assert_allclose(f.project(y * sizes) / sizes, fit, atol=1e-11)
    assert_allclose(of.project(a, y * sizes) / sizes, fit, atol=1e-11)
    assert_allclose(f.residual(y * sizes) / sizes, y - fit, atol=1e-11)


def test_a_tiny_residual_is_still_orthogonal_to_the_range():
    rng = seeded("tiny residual")
    a = gaussian(rng, (50, 4))
    residual = of.factor(a).residual(a.sum(axis=1) + 1e-12 * gaussian(rng, 50))
    assert 1e-12 < np.linalg.norm(residual) < 1e-11
    assert np.abs(a.T @ residual).max() < 1e-14 * np.linalg.norm(residual)


@pytest.mark.parametrize(("m", "n"), [(0, 0), (0, 3), (3, 0), (4, 2), (2, 4)])
def test_zero_and_empty_matrices(m, n):
    a, y = np.zeros((m, n)), np.ones(m)
    f = of.factor(a)
    expected = [np.zeros((m, 0)), np.eye(n), np.zeros((m, m)), np.zeros(m), a.T]
    expected += [np.zeros(min(m, n)), np.zeros(n), np.zeros(m), y]
    for found, value in zip(everything(f, y), expected, strict=True):
        assert_array_equal(found, value, strict=True)
    assert (f.rank, f.solve(y).rss) == (0, m)
    assert_array_equal(of.project(a, y), np.zeros(m), strict=True)


def test_writes_to_the_matrix_or_to_results_change_nothing():
    rng = seeded("ownership")
    a, y = low_rank_integers(rng, (20, 5), 3), gaussian(rng, 20)
    expected, f = everything(of.factor(a.copy()), y), of.factor(a)
    a[:] = np.nan
    for _ in range(2):
        for found, value in zip(everything(f, y), expected, strict=True):
            assert_array_equal(found, value)
            found[...] = np.nan


def test_threads_share_a_factorization():
    rng = seeded("shared factorization")
    a, sides = with_condition(rng, (3000, 8), 1e3), gaussian(rng, (16, 3000))
    f = of.factor(a)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda y: (f.project(y), f.solve(y).x), sides))
    for y, (fit, x) in zip(sides, results, strict=True):
        assert_allclose(fit, a @ np.linalg.lstsq(a, y)[0], atol=1e-11)
        assert_array_equal(x, f.solve(y).x)


class TestBadInput:
    @pytest.mark.parametrize("call", [of.factor, lambda a: of.project(a, np.ones(4))])
    def test_the_matrix(self, call):
        with pytest.raises(LinAlgError, match="row 0, column 0"):
            call([[np.inf, 2, 5], [3, 1, 4], [2, 7, 1], [6, 2, 9]])
        with pytest.raises(ValueError, match="masked"):
            call(np.ma.masked_equal(np.eye(4), 1))
        for shape in [(4,), (2, 4, 3)]:
            with pytest.raises(LinAlgError):
                call(np.ones(shape))

    @pytest.mark.parametrize("name", ["solve", "project", "residual", "one-off"])
    def test_the_right_hand_side(self, name):
        a = one(np.arange(4))
        call = getattr(of.factor(a), name, lambda y: of.project(a, y))
        with pytest.raises(LinAlgError, match="row 2"):
            call([1, 2, np.nan, 4])
        for shape in [(), (5,), (2, 4, 1)]:
            with pytest.raises(LinAlgError):
                call(np.ones(shape))

    def test_the_cut_off(self):
        with pytest.raises(ValueError, match="NaN"):
            of.factor(np.eye(2), rcond=np.nan)
        with pytest.raises(TypeError, match="rcond"):
            of.factor(np.eye(2), rcond="small")


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
def test_nothing_of_size_rows_by_rows_is_built():
    code = """
        import numpy as np
        import orthofit as of

        def peak_mb():
            with open("/proc/self/status") as status:
                return next(int(line.split()[1]) for line in status if "VmHWM" in line) / 1024

        of.set_num_threads(2)
        t = np.arange(100_000.0) % 7
        a = np.column_stack([np.ones_like(t), t, t + 1])
        before = peak_mb()
        of.null_space(a)
        print(peak_mb() - before)
        f = of.factor(a)
        f.solve(t), f.project(t), f.residual(t), f.leverage(), f.range_basis(), f.pinv()
        of.project(a, t), of.orth(a), of.pinv(a), of.pinv(a.T), of.matrix_rank(a.T), of.orth(a.T)
        print(peak_mb() - before)
    """
    null_space_mb, all_mb = map(float, run_python(code).split())
    assert null_space_mb < 8
    assert all_mb < 64
