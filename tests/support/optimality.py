"""Certificates that a point solves a constrained least-squares problem."""

import numpy as np
from numpy.linalg import norm
from scipy.optimize import lsq_linear


def _distance(vector, free, signed):
    """From `vector` to the sums of any multiples of `free` rows and positive ones of `signed`."""
    rows = np.vstack([free, signed])
    lower = np.r_[np.full(len(free), -np.inf), np.zeros(len(signed))]
    lengths = norm(rows, axis=1)
    rows, lower = rows[lengths > 0] / lengths[lengths > 0, None], lower[lengths > 0]
    if not len(rows) or norm(vector) == 0:
        return norm(vector)
    unit = vector / norm(vector)
    found = lsq_linear(rows.T, unit, (lower, np.inf), "bvls", 1e-15, max_iter=1000)
    return norm(rows.T @ found.x - unit) * norm(vector)


def certify(a, b, x, bounds=(-np.inf, np.inf), equals=None, tolerance=1e-12, shortest=False):
    """Check the conditions of Karush, Kuhn and Tucker, on columns of unit length."""
    n = a.shape[1]
    lower, upper = (np.broadcast_to(side, n) for side in bounds)
    c, d = equals or (np.empty((0, n)), np.empty(0))
    assert ((lower <= x) & (x <= upper)).all(), "a bound is broken"
    lengths = np.where(a.any(axis=0), norm(a, axis=0), 1)
    size = norm(b) + lengths @ np.abs(x)
    reach = np.abs(c) @ np.abs(x) + np.abs(d) + 1e-3 * np.abs(c / lengths).max(initial=0) * size
    assert (np.abs(c @ x - d) <= tolerance * reach).all(), "an equality is broken"
    inward = np.vstack([np.eye(n)[x == lower], -np.eye(n)[x == upper]])
    gap = _distance(a.T @ (a @ x - b) / lengths, c / lengths, inward)
    assert gap <= tolerance * size, f"not optimal, by {gap / size:.1e}"
    if shortest:
        gap = _distance(x, np.vstack([a, c]), inward)
        assert gap <= 1e-9 * norm(x), f"not the shortest, by {gap / norm(x):.1e}"
