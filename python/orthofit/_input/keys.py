"""Reads ``by``: the groups of rows that are fitted apart, in the order of their keys."""

from typing import Any, NamedTuple

import numpy as np

from orthofit._input.arrays import Array
from orthofit._input.data import Data
from orthofit._input.factors import CrossedLevels, Factor, columns_of, crossed, read_factor


class Keys(NamedTuple):
    """The group of each row. A group's key is its label in each column of ``by``."""

    factor: Factor
    """The product of the columns of ``by``. Its codes number the groups in the order of keys."""
    names: list[str]
    """The name of each column of ``by``, which is made up if the column has none."""

    @classmethod
    def read(cls, by: Any, rows: int, data: Data | None, **beside: Any) -> "Keys":
        """Read ``by``. Pandas indexes must agree with those of the arguments in ``beside``."""
        columns = [column for product in columns_of(by, "by", data) for column in product]
        if not columns:
            raise ValueError("by has no columns")
        factors = [read_factor(column, i, "by", rows, beside) for i, column in enumerate(columns)]
        names = [
            column.name or ("key" if len(columns) == 1 else f"key{i}")
            for i, column in enumerate(columns)
        ]
        return cls(crossed(factors), names)

    def at(self, codes: Array) -> list[Array]:
        """Return the keys of the groups with these codes, as an array for each column of ``by``."""
        levels: Any = self.factor.values
        later_columns: list[Array] = []
        # Each step splits the last column off the product.
        while isinstance(levels, CrossedLevels):
            codes, last_codes = np.divmod(_take(levels.keys, codes), len(levels.second))
            later_columns.insert(0, _take(levels.second, last_codes))
            levels = levels.first
        return [_take(levels, codes), *later_columns]


def _take(values: Any, codes: Array) -> Array:
    """Return ``values[codes]`` as an array. If ``values`` is a range, it is never expanded."""
    if isinstance(values, range):
        return codes.astype(np.uint64 if values.stop > 2**63 else np.int64) + values.start
    return np.asarray(np.asarray(values)[codes])
