"""`solve` is accurate to 1e-13 up to condition 1e8, and `error` never understates."""

import numpy as np
import pytest
from numpy.linalg import norm

import orthofit as of
from support import exact_lstsq, gaussian, seeded, with_condition

TARGET = 1e-13
CONDITIONS = [1, 1e2, 1e4, 1e6, 1e8]


def hard_problem(rng, shape, condition, residual, dtype="float64"):
    """Columns in unequal units with scaled condition at most `condition`, and a right-hand
    side whose residual is `residual` times the fitted part."""
    nominal = condition
    while True:
        a = with_condition(rng, shape, nominal, dtype)
        a /= norm(a, axis=0)
        if np.linalg.cond(a) <= condition * (1 + 1e-6):
            break
        nominal = max(1, 0.8 * nominal)
    b = a @ gaussian(rng, shape[1], dtype)
    if shape[0] > shape[1]:
        q = np.linalg.qr(a)[0]
        outside = gaussian(rng, shape[0], dtype)
        for _ in range(2):
            outside -= q @ (q.conj().T @ outside)
        b += outside * (residual * norm(b) / norm(outside))
    return a * 10 ** rng.uniform(-6, 6, shape[1]), b


def true_error(found, a, b, weights=None, l2=0.0):
    """The error in the norm scaled by the columns of the weighted, penalised problem."""
    counts = np.ones(len(a)) if weights is None else weights
    scales = np.sqrt(counts @ np.abs(a) ** 2 + l2)
    return exact_lstsq(a, b, weights=weights, l2=l2).error_of(found.x, scales)


def assert_accurate_and_honest(a, b, method="auto", **options):
    found = of.solve(a, b, method=method, **options)
    error = true_error(found, a, b, **options)
    assert found.rank == a.shape[1]
    assert error < TARGET
    assert error <= found.error


@pytest.mark.parametrize("residual", [0, 1e-6, 1, 100])
@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize("shape", [(3, 2), (8, 8), (25, 4), (301, 11), (5003, 5)], ids=str)
def test_real_problems(shape, condition, residual):
    rng = seeded(shape, condition, residual)
    assert_accurate_and_honest(*hard_problem(rng, shape, condition, residual))


@pytest.mark.parametrize("residual", [0, 100])
@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize("shape", [(30, 5), (2503, 3)], ids=str)
class TestVariants:
    @pytest.mark.parametrize("method", ["qr", "svd"])
    def test_named_method(self, shape, condition, residual, method):
        rng = seeded(method, shape, condition, residual)
        assert_accurate_and_honest(*hard_problem(rng, shape, condition, residual), method)

    def test_complex(self, shape, condition, residual):
        rng = seeded("complex", shape, condition, residual)
        assert_accurate_and_honest(*hard_problem(rng, shape, condition, residual, "complex128"))

    @pytest.mark.parametrize("dtype", ["float64", "complex128"])
    def test_weights(self, shape, condition, residual, dtype):
        # The roots of these weights are inexact, so refinement has to use the weights themselves.
        rng = seeded("weights", shape, condition, residual)
        a, b = hard_problem(rng, shape, condition, residual, dtype)
        weights = 10 ** rng.uniform(-3, 3, len(a))
        root = np.sqrt(weights)
        assert_accurate_and_honest(a / root[:, None], b / root, weights=weights)

    def test_penalty(self, shape, condition, residual):
        rng = seeded("l2", shape, condition, residual)
        a, b = hard_problem(rng, shape, condition, residual)
        assert_accurate_and_honest(a, b, l2=3 * (norm(a, axis=0) / condition) ** 2)

    def test_error_covers_an_unrefined_answer(self, shape, condition, residual):
        rng = seeded("unrefined", shape, condition, residual)
        a, b = hard_problem(rng, shape, condition, residual)
        found = of.solve(a, b, refine=False)
        assert true_error(found, a, b) <= found.error


@pytest.mark.parametrize("condition", [1, 30, 1e3, 1e8])
def test_rows_enough_for_threads(condition):
    # Repeating the rows leaves the exact solution as it is.
    a, b = hard_problem(seeded("repeated", condition), (101, 8), condition, 100)
    found = of.solve(np.tile(a, (2000, 1)), np.tile(b, 2000))
    error = true_error(found, a, b)
    assert error < TARGET
    assert error <= found.error


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize("residual", [0, 1, 1e4])
@pytest.mark.parametrize("condition", [1e9, 1e10, 1e11, 1e12])
@pytest.mark.parametrize("shape", [(6, 6), (40, 5), (2001, 4)], ids=str)
def test_error_holds_beyond_the_promised_range(shape, condition, residual, refine):
    a, b = hard_problem(seeded(shape, condition, residual), shape, condition, residual)
    found = of.solve(a, b, refine=refine)
    assert found.rank == shape[1]
    assert true_error(found, a, b) <= found.error


@pytest.mark.parametrize("condition", [1, 1e2, 1e4])
def test_error_covers_rounding_to_single_precision(condition):
    a, b = hard_problem(seeded("single", condition), (50, 4), condition, 1)
    a, b = a.astype(np.float32), b.astype(np.float32)
    found = of.solve(a, b)
    assert true_error(found, a.astype(float), b) <= found.error


def test_each_right_hand_side_is_refined():
    rng = seeded("several")
    a, b = hard_problem(rng, (60, 5), 1e8, 100)
    columns = np.column_stack([a[:, 0], 1e-30 * b, 1e30 * gaussian(rng, 60), b])
    found = of.solve(a, columns)
    for x, column, estimate in zip(found.x.T, columns.T, found.error, strict=True):
        error = exact_lstsq(a, column).error_of(x, norm(a, axis=0))
        assert error < TARGET
        assert error <= estimate


def test_error_is_small_when_the_answer_is_good():
    assert of.solve(*hard_problem(seeded("useful"), (200, 6), 1e6, 1)).error < 1e-10


def test_nearly_equal_columns_are_both_used_at_a_million_rows():
    rng = seeded("nearly equal")
    first = rng.integers(-1000, 1000, 1_000_000) / 1024
    second = first + rng.integers(-1, 2, 1_000_000) * 2.0**-30
    a, b = np.column_stack([first, second]), 2 * first + 3 * second
    np.testing.assert_allclose(of.solve(a, b).x, [2, 3], rtol=1e-9)
    np.testing.assert_allclose(of.lstsq(a, b)[0], [2, 3], rtol=1e-4)
