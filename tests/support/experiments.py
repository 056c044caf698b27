"""An unbalanced experiment, and answers about it from explicit matrices."""

import itertools

import numpy as np
import pandas as pd


def experiment(rng, rows=150):
    """Three factors with unequal cells, none of them empty, and two numbers."""
    cells = np.array(list(itertools.product(range(3), range(4), range(2))))
    chances = rng.dirichlet(np.full(len(cells), 3.0))
    a, b, c = np.vstack([cells, cells, rng.choice(cells, rows - 2 * len(cells), p=chances)]).T
    x, z = rng.normal(2, 1, rows) + a / 2, rng.lognormal(size=rows)
    y = a - b / 2 + a * b / 4 + c + x * (1 + a / 3) + np.log(z) + rng.normal(size=rows) * (1 + c)
    return pd.DataFrame(
        {
            "a": np.array(["p", "q", "r"])[a],
            "b": np.array(["s", "t", "u", "v"])[b],
            "c": np.array(["no", "yes"])[c],
            "x": x,
            "z": z,
            "y": y,
            "w": rng.uniform(0.5, 2, rows),
            "g": rng.integers(30, size=rows),
            "h": rng.integers(25, size=rows),
        }
    )


def columns_of(table, term, sum_coded=False):
    """A term such as "a:x", with a dummy for every level, or with sum-to-zero contrasts."""
    columns = np.ones((len(table), 1))
    for name in filter(None, term.split(":")):
        if name in "abc":
            factor = pd.get_dummies(table[name]).to_numpy(float)
            factor = factor[:, :-1] - factor[:, -1:] if sum_coded else factor
        else:
            factor = table[[name]].to_numpy(float)
        columns = (columns[:, :, None] * factor[:, None, :]).reshape(len(table), -1)
    return columns


def residual_sum(table, terms, sum_coded=False, weights=None):
    """The residual sum of squares and the rank of a model, whose intercept is the term ""."""
    roots = np.sqrt(np.ones(len(table)) if weights is None else np.asarray(weights))
    blocks = [np.zeros((len(table), 1)), *(columns_of(table, term, sum_coded) for term in terms)]
    design, y = np.hstack(blocks) * roots[:, None], table["y"].to_numpy() * roots
    coef, _, rank, _ = np.linalg.lstsq(design, y, rcond=1e-10)
    return np.sum((y - design @ coef) ** 2), rank


def extra_sums(table, terms, kind, intercept=True, weights=None):
    """Each term's sum of squares and degrees of freedom, from its two nested fits."""
    found = []
    for i, term in enumerate(terms):
        own = set(term.split(":"))
        others = {
            1: terms[:i],
            2: [other for other in terms if not own <= set(other.split(":"))],
            3: [other for other in terms if other != term],
        }[kind]
        smaller = [""] * intercept + others
        before, rank_before = residual_sum(table, smaller, kind == 3, weights)
        after, rank_after = residual_sum(table, [*smaller, term], kind == 3, weights)
        found.append((before - after, rank_after - rank_before))
    return np.array(found).T


def grid_of(table, factors, numbers):
    """Every combination of levels, with the numbers at their means."""
    cells = itertools.product(*(sorted(table[name].unique()) for name in factors))
    grid = pd.DataFrame(list(cells), columns=list(factors))
    return grid.assign(**{name: table[name].mean() for name in numbers})
