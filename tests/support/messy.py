"""Seeded tables as people hold them, each with the exact numbers that it stands for."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from support.hostile import pick

rational = np.frompyfunc(lambda value: Fraction(float(value)), 1, 1)

COLUMNS = []
"""Each takes a generator, a count of rows and the ideal columns so far. It yields columns as they
are held, each beside its ideal if rounding has hidden a dependency."""


def column(maker):
    COLUMNS.append(maker)
    return maker


@column
def measurement(rng, m, _):
    offset, unit = pick(rng, 0, 0, 3, 100), pick(rng, 1, 1, 1e-4, 1e5)
    yield ((offset + rng.normal(size=m)) * unit).astype(pick(rng, "f8", "f8", "f4")), None


@column
def skewed(rng, m, _):
    yield np.round(np.exp(10 + 1.5 * rng.normal(size=m)), 2), None


@column
def count(rng, m, _):
    yield rng.poisson(pick(rng, 0.3, 2, 40), m).astype(pick(rng, "i8", "i2", "u1", "f4")), None


@column
def year(rng, m, _):
    yield np.sort(rng.integers(1990, 1990 + pick(rng, 3, 30), m)), None


@column
def timestamp(rng, m, _):
    step = pick(rng, 60, 86_400)
    yield (1_700_000_000 + step * np.cumsum(rng.integers(0, 4, m))) * pick(rng, 1, 10**3), None


@column
def dummies(rng, m, _):
    levels = int(rng.integers(2, 5))
    codes = pick(rng, np.sort, np.asarray)(rng.integers(levels, size=m))
    for level in range(pick(rng, 0, 1), levels):
        yield (codes == level).astype(pick(rng, bool, "i1", "f8")), None


@column
def rare(rng, m, _):
    yield (np.arange(m) == rng.integers(m)).astype(int), None


@column
def exclusive(rng, m, _):
    values = 100 * rng.normal(size=m)
    yield np.maximum(values, 0), None
    yield np.maximum(-values, 0), None


@column
def constant(rng, m, _):
    yield np.full(m, pick(rng, 0, 1, 0.1, 2024)), None


@column
def shares(rng, m, _):
    held = rng.dirichlet([2, 2, 2], m).astype(pick(rng, "f4", "f8"))
    yield held[:, 0], None
    yield held[:, 1], None
    yield held[:, 2], 1 - rational(held[:, 0]) - rational(held[:, 1])


@column
def total(rng, m, earlier):
    """Of two columns of like size: the smaller of two far apart would be lost in the rounding."""
    if earlier:
        first = pick(rng, *earlier)
        spread = first.astype(float).std() or 1.0
        second = spread * rng.normal(size=m)
        yield second, None
        yield first.astype(float) + second, first + rational(second)


@dataclass(frozen=True)
class Table:
    """`x` and `y` have NaN for gaps. `ideal` holds fractions, for the complete rows too."""

    x: dict
    y: np.ndarray
    weights: np.ndarray | None
    ideal: np.ndarray
    target: str

    @property
    def rows(self):
        return len(self.y)

    @property
    def array(self):
        return np.column_stack([values.astype(float) for values in self.x.values()])

    @property
    def is_complete(self):
        return ~(np.isnan(self.array).any(axis=1) | np.isnan(self.y))

    def take(self, rows):
        x = {name: values[rows] for name, values in self.x.items()}
        weights = None if self.weights is None else self.weights[rows]
        return Table(x, self.y[rows], weights, self.ideal[rows], self.target)

    def complete(self):
        return self.take(self.is_complete)

    def observed(self):
        return self.take(self.is_complete & (True if self.weights is None else self.weights > 0))

    def held(self, rng):
        """The inputs in one of the containers that keep each column's type."""
        return pick(
            rng,
            dict,
            pd.DataFrame,
            lambda x: pd.DataFrame(x).convert_dtypes(),
            lambda x: pl.DataFrame(x, nan_to_null=True),
            lambda x: pa.table({name: pa.array(v, from_pandas=True) for name, v in x.items()}),
        )(self.x)


def table(rng, *, makers=(1, 5), rows=(12, 25, 60), gaps=True, only=COLUMNS):
    m, held, ideal = pick(rng, *rows), [], []
    while not held:
        for _ in range(rng.integers(*makers)):
            for values, exact in list(pick(rng, *only)(rng, m, ideal)):
                held.append(values)
                ideal.append(rational(values) if exact is None else exact)
    order = rng.permutation(len(held))
    x, ideal = {f"c{j}": held[j] for j in order}, np.column_stack(ideal)[:, order]

    numbers = ideal.astype(float)
    spread = numbers.std(axis=0)
    used = (rng.random(len(order)) < 0.6) & (spread > 1e-9 * np.abs(numbers).max(axis=0))
    slopes = np.where(used, rng.normal(size=len(order)) / np.where(used, spread, 1), 0)
    signal = (numbers - numbers.mean(axis=0)) @ slopes
    target = pick(rng, "noisy", "noisy", "noisy", "offset", "ties", "exact", "constant")
    y = {
        "noisy": signal + rng.normal(size=m),
        "offset": 1e6 + signal + rng.normal(size=m),
        "ties": np.round(signal + rng.normal(size=m)),
        "exact": 0.7 + 0.1 * numbers[:, np.argmin(np.abs(numbers).max(axis=0))],
        "constant": np.full(m, 0.7),
    }[target]

    weights = pick(rng, None, None, rng.integers(0, 4, m), rng.lognormal(size=m))
    if weights is not None:
        weights[:4] += 1
    if gaps and rng.random() < 0.4:
        for values in (y, *(values for values in x.values() if values.dtype.kind == "f")):
            values[4:][rng.random(m - 4) < 0.05] = np.nan
    return Table(x, y, weights, ideal, target)
