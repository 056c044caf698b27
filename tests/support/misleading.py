"""Seeded tables of which a sample of the rows gives a false picture, and targets for them."""

import numpy as np

from support.hostile import pick


def column(rng, rows):
    """In a unit and at an offset of its own. A rare dummy may be all zeros."""
    values = pick(
        rng,
        rng.normal(size=rows),
        rng.lognormal(size=rows),
        rng.integers(0, 5, rows) * 0.1,
        np.arange(rows) % pick(rng, 2, 4, 7) * 0.3,
        np.linspace(0, 1, rows),
    )
    values = (values + pick(rng, 0, 0, 3, 50, 1e4)) * 10.0 ** rng.integers(-2, 4)
    return pick(rng, values, values, values, 1.0 * (rng.random(rows) < pick(rng, 0.3, 1e-3, 1e-4)))


def misleading(rng, x):
    """Sorted rows, one huge row, a change of regime, or two columns that seldom differ."""
    rows, kind = len(x), pick(rng, "plain", "sorted", "huge", "regime", "alike")
    if kind == "sorted":
        return x[np.lexsort(x.T)]
    if kind == "huge":
        x[rng.integers(rows)] *= pick(rng, 1e2, 1e4)
    elif kind == "regime":
        late = slice(rng.integers(rows), None)
        x[late] = x[late] * pick(rng, 0, 1, 30) + pick(rng, 0, 100)
    elif kind == "alike":
        x[:, 1] = x[:, 0] + (rng.random(rows) < pick(rng, 0.01, 0.5)) * pick(rng, 1, 0.1) * x[:, 1]
    return x


def table(rng, rows, columns):
    return misleading(rng, np.column_stack([column(rng, rows) for _ in range(columns)]))


def target(rng, a):
    signal = a @ (rng.normal(size=a.shape[1]) / np.maximum(a.std(axis=0), 1e-3 * abs(a[0]) + 1e-3))
    steps = np.arange(len(a))
    misfit = pick(rng, rng.normal(size=len(a)), 0.1 * (steps % 4), 0.7 * (steps > len(a) / 3))
    return pick(rng, 1, 1, 0) * signal + pick(rng, 1e-9, 0.01, 1, 10) * misfit + pick(rng, 0, 1e3)
