"""Seeded panels: the level of each row in a few factors."""

import numpy as np

from support.hostile import pick


def dummies(labels):
    return np.equal.outer(labels, np.unique(labels)).astype(float)


def random_panel(rng):
    """Up to four factors, in up to four parts that may share no level."""
    rows = pick(rng, 30, 120, 400)
    part = rng.integers(pick(rng, 1, 1, 2, 4), size=rows)
    return [
        rng.integers(pick(rng, 2, 5, rows // 10), size=rows) + pick(rng, 0, 100, 100, 10**9) * part
        for _ in range(pick(rng, 1, 2, 2, 2, 3, 4))
    ]


def line_of_firms(rng, workers, firms, moving):
    """Ten years, in each of which some workers move next door."""
    steps = rng.choice([-1, 0, 1], (workers, 10), p=[moving / 2, 1 - moving, moving / 2])
    firm = np.clip(rng.integers(firms, size=(workers, 1)) + steps.cumsum(axis=1), 0, firms - 1)
    worker, year = np.divmod(np.arange(firm.size), 10)
    return worker, firm.ravel(), year


def without_singletons(factors, kept):
    while True:
        sizes = [np.equal.outer(own, own[kept]).sum(axis=1) for own in factors]
        if not (alone := kept & (np.min(sizes, axis=0) == 1)).any():
            return kept
        kept = kept & ~alone
