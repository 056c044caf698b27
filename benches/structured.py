"""Contests with bounds, and with sparse matrices."""

from typing import Any

import numpy as np

from benches.contest import Contest


def non_negative(m: int, n: int, targets: int = 1) -> Contest:
    """Uniform entries, and noisy mixtures of about half of the columns."""
    from scipy.optimize import nnls

    from orthofit import solve

    rng = np.random.default_rng(0)
    a = rng.random((m, n))
    mixtures = rng.random((targets, n)) * (rng.random((targets, n)) < 0.5)
    b = mixtures @ a.T + 0.1 * rng.standard_normal((targets, m))
    return Contest(
        lambda: [solve(a, b.T, bounds=(0, None)).x.T],
        lambda: [np.array([nnls(a, own, maxiter=30 * n)[0] for own in b])],
        1e-8,
    )


def scattered_matrix(m: int, n: int, each: int) -> Any:
    from scipy import sparse

    rng = np.random.default_rng(0)
    places = np.repeat(np.arange(m), each), rng.integers(n, size=m * each)
    return sparse.csr_array((rng.standard_normal(m * each), np.int32(places)), (m, n))


def _against_lsqr(a: Any) -> Contest:
    from scipy.sparse.linalg import lsqr

    from orthofit import solve

    b = np.random.default_rng(1).standard_normal(a.shape[0])
    return Contest(lambda: [solve(a, b).x], lambda: [lsqr(a, b, atol=1e-14, btol=1e-14)[0]], 1e-8)


def scattered() -> Contest:
    return _against_lsqr(scattered_matrix(200_000, 20_000, 10))


def differences_on_grid(side: int) -> Any:
    from scipy import sparse

    step, same = sparse.eye(side - 1, side, 1) - sparse.eye(side - 1, side), sparse.eye(side)
    return sparse.vstack([sparse.kron(step, same), sparse.kron(same, step)], "csr")


def grid() -> Contest:
    """A surface from its slopes, which fix it but for a constant."""
    return _against_lsqr(differences_on_grid(300))


def sparse_regression() -> Contest:
    from sklearn import linear_model

    from orthofit.sklearn import LinearRegression

    x, rng = scattered_matrix(20_000, 2_000, 8), np.random.default_rng(1)
    y = x @ rng.standard_normal(2_000) + rng.standard_normal(20_000)
    return Contest(
        lambda: [LinearRegression().fit(x, y).coef_],
        lambda: [linear_model.LinearRegression().fit(x, y).coef_],
        1e-4,
    )
