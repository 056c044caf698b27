"""What a model remembers of the columns of ``x`` or ``y``."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from orthofit._input.arrays import Array
from orthofit._input.data import unknown_column
from orthofit._input.labels import Labels
from orthofit._input.numbers import TIMES
from orthofit._input.tables import Table

MAX_COLUMNS = 20_000
"""The most columns that a basis may make. Their triangle alone takes 3.2 GB."""
ADVICE_TO_ABSORB = ". A factor with so many levels is a fixed effect: absorb it, as in y ~ x | g"
"""The advice that ends an error about too many levels."""


@dataclass(frozen=True)
class Inputs:
    """What the columns of ``x`` or of ``y`` are, without their rows."""

    width: int
    is_vector: bool
    names: tuple[str, ...] | None
    units: Mapping[int, str]
    levels: Mapping[int, Labels] = field(default_factory=dict)
    is_open: bool = False
    """Whether more levels may come, so that each has a column and none is the reference."""
    axes: tuple[int, ...] = ()
    """The lengths of the axes after the rows, if there were several, as only ``y`` may have."""

    def __hash__(self) -> int:
        return hash((self.width, self.names))

    @classmethod
    def of(cls, table: Table, is_open: bool = False) -> "Inputs":
        names = None if table.names is None else tuple(table.names)
        return cls(
            table.width, table.is_vector, names, table.units, table.levels, is_open, table.axes
        )

    def part(self, columns: Sequence[int], is_vector: bool) -> "Inputs":
        """Return some of the columns, with the names that they have among all."""
        names = tuple(self.label("x", j) for j in columns)
        units = {i: self.units[j] for i, j in enumerate(columns) if j in self.units}
        levels = {i: self.levels[j] for i, j in enumerate(columns) if j in self.levels}
        return Inputs(len(columns), is_vector, names, units, levels, self.is_open)

    @property
    def times(self) -> set[int]:
        """The columns that held dates or durations."""
        return {j for j, unit in self.units.items() if unit in TIMES}

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row as it was given."""
        return () if self.is_vector else self.axes or (self.width,)

    def shaped(self, values: Array) -> Any:
        """Replace the last axis of ``values``, which runs over these columns, by their `shape`."""
        if self.is_vector:
            return values[..., 0][()]
        return values.reshape(*values.shape[:-1], *self.axes) if self.axes else values

    def label(self, stem: str, column: int) -> str:
        """Return a column's name, or make one up."""
        if self.names is not None:
            return self.names[column]
        if self.axes:
            return f"{stem}{list(map(int, np.unravel_index(column, self.axes)))}"
        return stem if self.is_vector else f"{stem}{column}"

    def position(self, key: Any) -> int:
        """Return the column of ``x`` that has this name, or else this position."""
        names = self.labels("x")
        if str(key) in names:
            return names.index(str(key))
        if isinstance(key, Integral) and -self.width <= int(key) < self.width:
            return int(key) % self.width
        raise unknown_column(str(key), names, "x")

    def labels(self, stem: str) -> list[str]:
        if self.axes:
            return [f"{stem}{list(place)}" for place in itertools.product(*map(range, self.axes))]
        return [self.label(stem, j) for j in range(self.width)]
