"""Reads ``by``: the groups of rows that are fitted apart, in the order of their keys."""

from typing import Any, NamedTuple

import numpy as np

from orthofit._input.arrays import Array
from orthofit._input.data import Data
from orthofit._input.factors import Factor, Pairs, columns_of, crossed, read_column


class Keys(NamedTuple):
    factor: Factor
    """Its codes are in the order of the keys."""
    names: list[str]

    @classmethod
    def read(cls, by: Any, rows: int, data: Data | None, **beside: Any) -> "Keys":
        columns = [pair for group in columns_of(by, "by", data) for pair in group]
        if not columns:
            raise ValueError("by has no columns")
        factors = [read_column(i, *pair, "by", rows, beside) for i, pair in enumerate(columns)]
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
