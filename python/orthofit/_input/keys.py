"""Reads ``by``: the groups of rows that are fitted apart, in the order of their keys."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from orthofit._input.arrays import Array
from orthofit._input.data import Data
from orthofit._input.factors import Factor, Pairs, columns_of, crossed, read_column
from orthofit._input.labels import Labels


class Keys(NamedTuple):
    factor: Factor
    """Its codes are in the order of the keys."""
    names: list[str]

    @classmethod
    def read(cls, by: Any, rows: int, data: Data | None, **beside: Any) -> "Keys":
        columns = [pair for group in columns_of(by, "by", data) for pair in group]
        if not columns:
            raise ValueError("by has no columns")
        factors = [
            _sorted(*read_column(i, *pair, "by", rows, beside)) for i, pair in enumerate(columns)
        ]
        names = [
            name or ("key" if len(columns) == 1 else f"key{i}")
            for i, (name, _) in enumerate(columns)
        ]
        return cls(crossed(factors), names)

    def at(self, codes: Array) -> list[Array]:
        """Return a column of keys for each of ``by``."""
        values: Any = self.factor.values
        later: list[Array] = []
        while isinstance(values, Pairs):
            codes, own = np.divmod(_picked(values.keys, codes), len(values.second))
            later.insert(0, _picked(values.second, own))
            values = values.first
        return [_picked(values, codes), *later]


def _picked(values: Any, codes: Array) -> Array:
    if isinstance(values, range):
        return codes.astype(np.uint64 if values.stop > 2**63 else np.int64) + values.start
    return np.asarray(np.asarray(values)[codes])


def _sorted(factor: Factor, labels: Labels) -> Factor:
    """Number the levels in their declared order, or else by value."""
    if isinstance(labels.values, range):
        return factor
    known = np.flatnonzero(~np.isnan(factor.chunks[0].values))
    values = (
        [labels.values[code] for code in known.tolist()]
        if len(known) < len(labels.values)
        else labels.values
    )
    kinds = set(map(type, values))
    is_plain = len(kinds) == 1 and issubclass(
        next(iter(kinds)), (int, float, np.number, np.datetime64, np.timedelta64)
    )
    array: Any = np.array(values) if is_plain else np.fromiter(values, object, len(values))
    if labels.order is not None:
        order = np.arange(len(array))
    elif len(kinds) > 1:
        # Numbers come first, and then each other type.
        keys = [
            ("" if isinstance(own, numbers.Real) else type(own).__name__, own) for own in values
        ]
        order = np.array(sorted(range(len(keys)), key=keys.__getitem__))
    else:
        order = np.argsort(array, kind="stable")
    ranks = np.full(len(labels.values), np.nan)
    ranks[known[order]] = np.arange(len(order))
    return factor._replace(
        chunks=[chunk.through(ranks) for chunk in factor.chunks], values=array[order]
    )
