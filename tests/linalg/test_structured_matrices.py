"""Constant, small-integer and sparse 0/1 matrices, on which library SVDs go silently wrong."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import orthofit as of
from support import THRESHOLD, Reference, gaussian, noise, seeded

EPS = np.finfo(float).eps


def check_against_lapack(a, rank=None):
    a = np.asarray(a)
    b = noise(len(a)) + 0.25
    if rank is None:
        # These spectra have a wide gap between the smallest true value and rounding noise.
        rank = np.linalg.matrix_rank(a.astype(np.result_type(a, float)), tol=1e-9)
    reference = Reference(a, b, rank)
    x, _, found_rank, s = of.lstsq(a, b)
    assert found_rank == rank, a
    reference.check(x, s=s, label=f"lstsq {a}")
    for method in ("auto", "svd"):
        found = of.solve(a, b, method=method)
        assert found.rank == rank, a
        reference.check(found.x, rss=found.rss, label=f"{method} {a}")


@pytest.mark.parametrize("value", [1.0, -0.1, 3 + 4j, 1e-170, 1e160])
@pytest.mark.parametrize(
    "shape",
    [*itertools.product([1, 2, 3, 5, 8, 17], repeat=2), (200, 200), (130, 260), (20_000, 7)],
    ids=str,
)
def test_constant_matrix(shape, value):
    m, n = shape
    a, b = np.full(shape, value), np.arange(1.0, m + 1)
    tolerance = THRESHOLD * max(shape) * EPS
    expected_x = np.full(n, b.mean() / (n * value))
    expected_s = np.zeros(min(shape))
    expected_s[0] = np.sqrt(m * n)

    x, _, rank, s = of.lstsq(a, b)
    assert rank == 1
    assert_allclose(s / abs(value), expected_s, rtol=0, atol=tolerance * expected_s[0])
    assert_allclose(x, expected_x, rtol=tolerance)
    for method in ("auto", "svd"):
        found = of.solve(a, b, method=method)
        assert found.rank == 1
        assert_allclose(found.x, expected_x, rtol=tolerance)


@pytest.mark.parametrize("shape", [(2, 2), (2, 3), (3, 2), (3, 3)])
def test_every_small_binary_matrix(shape):
    for entries in itertools.product([0.0, 1.0], repeat=shape[0] * shape[1]):
        if any(entries):
            check_against_lapack(np.reshape(entries, shape))


@pytest.mark.parametrize("seed", range(20))
def test_small_integer_matrices(seed):
    rng = seeded("small integers", seed)
    for _ in range(40):
        m, n = rng.integers(2, 13, 2)
        a = rng.integers(-2, 3, (m, n)) * (rng.random((m, n)) < rng.uniform(0.2, 1))
        a[0, 0] = 1
        if rng.random() < 0.5:
            a = a[:, np.append(0, rng.integers(n, size=n - 1))]
        check_against_lapack(a)


def test_sparse_matrix_that_defeats_divide_and_conquer():
    check_against_lapack(np.random.default_rng(5).random((400, 400)) < 1 / 400, rank=209)


@pytest.mark.parametrize("shape", [(60, 60), (128, 128), (150, 150), (260, 170), (140, 300)])
@pytest.mark.parametrize("seed", range(6))
def test_sparse_binary_matrices(shape, seed):
    check_against_lapack(seeded(shape, seed).random(shape) < (1 + seed % 2) / max(shape))


@pytest.mark.parametrize("n", [4, 9, 33, 140])
@pytest.mark.parametrize(
    "build",
    [
        pytest.param(np.eye, id="identity"),
        pytest.param(lambda n: np.eye(n)[::-1], id="reversal"),
        pytest.param(lambda n: np.eye(n, k=1), id="shift"),
        pytest.param(np.tri, id="triangle of ones"),
        pytest.param(lambda n: n * np.eye(n) - 1, id="centring"),
        pytest.param(lambda n: np.diff(np.eye(n), axis=0), id="differences"),
        pytest.param(lambda n: np.indices((n, n + 2)).sum(axis=0) % 2, id="chequerboard"),
        pytest.param(lambda n: np.arange(n * n).reshape(n, n) % 7, id="periodic"),
        pytest.param(lambda n: np.kron(np.eye(n // 2), np.ones((3, 2))), id="blocks of ones"),
        pytest.param(lambda n: np.fft.fft(np.eye(n)), id="Fourier"),
    ],
)
def test_patterns(build, n):
    check_against_lapack(build(n))


def test_columns_that_are_zero_in_whole_blocks_of_rows():
    a = np.kron(np.eye(5), np.ones((7001, 1))) * gaussian(seeded("blocks"), (35_005, 1))
    check_against_lapack(a, rank=5)
