"""Seeded generators of arrays that are awkward to solve, to read, or both."""

import numpy as np

from support.layouts import LAYOUTS
from support.matrices import gaussian, low_rank_integers

EXTREMES = [0.0, -0.0, 5e-324, 1e-310, 1e-300, 1e-160, 1e160, 1e300, -1e300, 1.7e308]
ODD_DTYPES = ["f4", "c8", "c16", "i1", "u8", "i8", "?", "f2", "g", "O"]


def pick(rng, *options):
    return options[rng.integers(len(options))]


def laid_out(rng, values):
    """The same values, held in memory in any of the known ways."""
    if values.dtype.kind == "O" or values.ndim == 0:
        return values
    return pick(rng, *LAYOUTS.values())(values)


def route_shape(rng):
    """Shapes on both sides of the sizes at which the solvers change route."""
    few, some = int(rng.integers(1, 12)), int(rng.integers(12, 50))
    return pick(
        rng,
        (some, some),
        (some + few, some),
        (some, some + few),
        (few, some),
        (some, 5 * some),
        (few, 100 * some),
        (5 * some, some),
        (900 + few, some),
        (300 * some, few),
        (130 + few, 90 + some),
    )


def structured(rng, shape, dtype="float64"):
    """Entries near 1, with duplicates, constants, zeros or near-dependence among the columns."""
    a = gaussian(rng, shape, dtype)
    a = pick(rng, a, a, np.round(2 * a), (a.real > 0.5).astype(dtype), np.triu(a))
    m, n = shape
    for _ in range(pick(rng, 0, 0, 1, 2, 3) if a.size else 0):
        i, j = rng.integers(n, size=2)
        nudge = 10.0 ** -rng.integers(2, 17) * rng.standard_normal(m)
        a[:, i] = pick(rng, 0, 1, 0.1, a[:, j], -2 * a[:, j], a[:, j] + nudge, 1 + nudge)
        if rng.random() < 0.2:
            a[rng.integers(m)] = pick(rng, 0, a[0])
    return a


def rescaled(rng, a, reach):
    """`a` with the whole, its columns or its rows multiplied by up to about `2**±reach`."""
    shape = pick(rng, (), a.shape[-1:], a.shape[-1:], a.shape[:1] + (1,) * (a.ndim - 1))
    return a * np.ldexp(1.0, rng.integers(-reach, reach + 1, shape))


def finite(rng, shape, dtype="float64", reaches=(0, 0, 4, 30, 200, 990)):
    return rescaled(rng, structured(rng, shape, dtype), pick(rng, *reaches))


def anything(rng, shape):
    """Any magnitude, type and layout, now and then with NaN or inf."""
    a = finite(rng, (int(np.prod(shape[:-1])), shape[-1])).reshape(shape)
    for _ in range(pick(rng, 0, 0, 1, 4) if a.size else 0):
        a.flat[rng.integers(a.size)] = pick(rng, *EXTREMES, np.nan, np.inf)
    if rng.random() < 0.2:
        a = a.astype(pick(rng, *ODD_DTYPES))
    return laid_out(rng, a)


def multipliers(rng, count, reaches=(1, 10, 60, 900)):
    """Weights or penalties, some of them zero."""
    values = rescaled(rng, rng.uniform(0.5, 2, count), pick(rng, *reaches))
    return values * (rng.random(count) >= pick(rng, 0, 0, 0.3))


def planted(rng, shape, dtype="float64"):
    """Integers `a`, `b`, the exact shortest solution `x`, the exact residual, and the rank.

    `x` combines rows of `a`, so it is the shortest. The residual is opposite on two equal rows,
    so it is orthogonal to every column. All sums stay below `2**53`.
    """
    (m, n), most = shape, min(shape)
    rank = pick(rng, most, max(most - 1, 1), max(most - 3, 1), most // 2 + 1, 1, min(most, 3))
    a = low_rank_integers(rng, shape, rank, dtype)
    if rng.random() < 0.4:
        a = np.round(3 * gaussian(rng, shape, dtype))
        for _ in range(rng.integers(4)):
            lines = pick(rng, a, a.T)
            i, j, k = rng.integers(len(lines), size=3)
            lines[i] = lines[j] + pick(rng, 0, 1, -1) * lines[k]
    rows = a.copy()
    if m > 1 and rng.random() < 0.5:
        # Adding one row to the others keeps their span, and makes them nearly parallel.
        a[1:] += 2.0 ** rng.integers(4, 24) * a[0]
    residual = np.zeros(m, dtype)
    if rng.random() < 0.5:
        a = np.vstack([a, a[-1]])
        residual = np.append(residual, 2.0 ** rng.integers(20))
        residual[-2] = -residual[-1]
    x = rows[rng.integers(m, size=3)].conj().T @ np.array([1.0, -2.0, 4.0])
    if (np.abs(a) @ np.abs(x)).max() >= 2.0**51 or not x.any():
        return planted(rng, (m, n), dtype)
    return a, a @ x + residual, x, residual, np.linalg.matrix_rank(rows)
