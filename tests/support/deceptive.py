"""Seeded columns, targets and weights that deceive the normal equations, each kind by its name."""

import numpy as np

from support import misleading
from support.hostile import pick
from support.matrices import orthonormal


def _falling(rng, m, n, condition):
    spectrum = np.geomspace(1, 1 / condition, n)
    return rng.normal(size=(m, n)) * spectrum @ orthonormal(rng, n, n)


def _one_hot(rng, m, n):
    """All but one of the dummies of a factor, some of whose levels are rare."""
    levels = np.append(np.arange(n + 1), rng.zipf(1.5, m - n - 1) % (n + 1))
    return 1.0 * (rng.permutation(levels)[:, None] == np.arange(n))


def _tiled(rng, m, n):
    """A few rows many times over, so that the rounding errors of their sums have one sign."""
    rows = rng.normal(size=(n + n // 4 + 2, n)) + 0.3
    return pick(rng, np.tile(rows, (m, 1))[:m], rows[np.arange(m) * len(rows) // m])


def _smooth(rng, m, n):
    return np.cos(np.outer(np.linspace(0, np.pi, m), np.arange(1, n + 1))) + pick(rng, 0, 0.7)


def _with_entry(rng, m, n, value):
    a = rng.normal(size=(m, n))
    a[rng.integers(m), pick(rng, 0, slice(2), slice(None))] = value
    return a


def _nearly_repeated(rng, m, n):
    a = rng.normal(size=(m, n))
    a[:, -1] = a[:, 0] + pick(rng, 1e-2, 1e-3, 1e-4) * a[:, -1]
    return a


COLUMNS = {
    "plain": lambda rng, m, n: rng.normal(size=(m, n)),
    "large means": lambda rng, m, n: rng.normal(size=(m, n)) + 10.0 ** rng.integers(0, 4, n),
    "one far column": lambda rng, m, n: rng.normal(size=(m, n)) + 1e4 * (np.arange(n) == 1),
    "shared factor": lambda rng, m, n: rng.normal(size=(m, n)) + 5 * rng.normal(size=(m, 1)),
    "gentle spectrum": lambda rng, m, n: _falling(rng, m, n, pick(rng, 10, 100)),
    "steep spectrum": lambda rng, m, n: _falling(rng, m, n, pick(rng, 1e3, 1e4, 1e5, 1e7)),
    "nearly repeated": _nearly_repeated,
    "one-hot": _one_hot,
    "tiled": _tiled,
    "smooth": _smooth,
    "random walks": lambda rng, m, n: rng.normal(size=(m, n)).cumsum(axis=0),
    "counts": lambda rng, m, n: 1.0 * rng.poisson(pick(rng, 0.3, 20), (m, n)),
    "heavy tails": lambda rng, m, n: rng.lognormal(0, 3, (m, n)),
    "units": lambda rng, m, n: rng.normal(size=(m, n)) * 10.0 ** rng.integers(-6, 22, n),
    "beyond float32": lambda rng, m, n: rng.normal(size=(m, n)) * pick(rng, 1e-42, 1e40, 1e-140),
    "outlier": lambda rng, m, n: _with_entry(rng, m, n, pick(rng, 1e3, -9999, 1e7)),
    "fill value": lambda rng, m, n: _with_entry(rng, m, n, pick(rng, 1e11, 1e20, 9.97e36)),
    "table": misleading.table,
}


def _spiked(rng, values, value):
    values[rng.integers(len(values), size=pick(rng, 1, 3))] = value
    return values


def _orthogonal(rng, a):
    """Noise that the columns and a constant explain next to nothing of."""
    noise = rng.normal(size=len(a))
    q = np.linalg.qr(np.column_stack([np.ones(len(a)), a]))[0]
    return noise - pick(rng, 0.9, 0.999) * q @ (q.T @ noise)


def _late(rng, values):
    """Zeros, but for a few rows that a sample is likely to miss."""
    return values * (np.arange(len(values)) >= len(values) - 3) * pick(rng, 1, 1e-9, 1e-25, 1e-60)


TARGETS = {
    "plain": lambda rng, a, signal, noise: signal + noise,
    "large mean": lambda rng, a, signal, noise: signal + noise + pick(rng, 100, 1e4),
    "noise": lambda rng, a, signal, noise: noise,
    "orthogonal": lambda rng, a, signal, noise: _orthogonal(rng, a),
    "nearly exact": lambda rng, a, signal, noise: signal + pick(rng, 1e-3, 1e-6, 1e-10) * noise,
    "exact": lambda rng, a, signal, noise: signal,
    "one column": lambda rng, a, signal, noise: a[:, 0] / np.ptp(a[:, 0]).clip(1e-300) + noise / 99,
    "trend": lambda rng, a, signal, noise: np.linspace(0.1, 1, len(a)) ** pick(rng, 1, 2),
    "step": lambda rng, a, signal, noise: 0.7 * (np.arange(len(a)) > len(a) / 3),
    "constant": lambda rng, a, signal, noise: np.full(len(a), pick(rng, 0, 0.1, 1e4)),
    "scaled": lambda rng, a, signal, noise: (signal + noise) * pick(rng, 1e-30, 1e30, 1e-45, 1e60),
    "outlier": lambda rng, a, signal, noise: _spiked(rng, signal + noise, pick(rng, 1e3, -9999)),
    "fill value": lambda rng, a, signal, noise: _spiked(rng, signal + noise, pick(rng, 1e9, 1e20)),
    "late": lambda rng, a, signal, noise: _late(rng, noise),
}


def target(rng, a, kind):
    spreads = np.ptp(a, axis=0) + 1e-3 * np.abs(a[0]) + ~a.any(axis=0)
    signal = a @ (5 * rng.normal(size=a.shape[1]) / spreads) / a.shape[1] ** 0.5
    return TARGETS[kind](rng, a, signal, rng.normal(size=len(a)))


WEIGHTS = {
    "none": lambda rng, m: None,
    "even": lambda rng, m: rng.uniform(0.5, 2, m) * pick(rng, 1, 1e-200, 1e200),
    "zeros": lambda rng, m: 0.3 * rng.integers(0, 20, m),
    "wide": lambda rng, m: 10 ** rng.uniform(0, pick(rng, 4, 7.9), m),
    "one heavy": lambda rng, m: _spiked(rng, np.ones(m), pick(rng, 1e4, 9e7, 1e12)),
}
