"""Reads the ``panel`` argument, which gives each row a unit and a time."""

from typing import Any, NamedTuple

import numpy as np

from orthofit import _orthofit
from orthofit._input.arrays import Array
from orthofit._input.data import Data
from orthofit._input.factors import Factor, as_codes, levels_at, read_factors
from orthofit._input.periods import TimeStep, steps_of
from orthofit._input.sample import as_matrix, read_columns
from orthofit._input.tables import Table, check_aligned, index_of


class PanelKey(NamedTuple):
    """All that a fitted formula needs in order to take lags in another table."""

    unit: str
    time: str
    step: TimeStep


class Panel:
    """The unit and the time of each row. A row that lacks either is in no unit's series."""

    def __init__(self, unit: Factor, time: Table, key: PanelKey | None) -> None:
        codes = as_codes([unit], time.rows)
        assert codes is not None
        self.unit: Table = codes
        self.time = time
        self.key = key
        """This is None unless both columns were given by name."""
        self._earlier: dict[int, Array] = {}
        unit_codes = unit.codes
        steps = as_matrix(time)[:, 0]
        is_known = np.isfinite(unit_codes + steps)
        self._known = None if is_known.all() else np.flatnonzero(is_known)
        known = slice(None) if self._known is None else self._known
        self._order = _orthofit.PanelOrder(
            read_columns(unit_codes[known], "panel"), read_columns(steps[known], "panel")
        )
        if pair := self._order.repeated():
            first, second = pair if self._known is None else self._known[pair]
            (level,) = levels_at(unit.values, [int(unit_codes[first])])
            raise ValueError(
                f"rows {first} and {second} have the same unit, {level!r}, and the same time, but "
                "a panel has at most one row for each pair"
            )

    @classmethod
    def read(
        cls, given: Any, rows: int, data: Data | None, step: TimeStep | None = None, **beside: Any
    ) -> "Panel":
        """Read the argument as the user gave it. The ``step`` of time is inferred if it is None.

        ``beside`` holds the user's other arguments that have the same rows, by name.
        """
        if getattr(given, "nlevels", None) == 2:
            given = [given.get_level_values(j) for j in range(2)]
        if not isinstance(given, (tuple, list)) or len(given) != 2:
            raise TypeError("panel must be a pair (unit, time), of names or of columns")
        unit, time = given
        are_names = isinstance(unit, str) and isinstance(time, str)
        if are_names and unit == time:
            raise ValueError(f"panel needs a unit and a time, but it names {unit!r} twice")
        names = {"unit": unit, "time": time} if are_names else None
        if data is None:
            unit, time = (_from_index(entry, beside.get("x")) for entry in given)
        factors = read_factors(unit, "panel", rows, data, **beside)
        if len(factors) != 1:
            raise ValueError(f"the unit of panel must be one column, not {len(factors)}")
        if data is not None:
            time = data.pick(time)
        check_aligned(**beside, panel=time)
        table = read_columns(time, "the time of panel")
        if table.rows != rows:
            raise ValueError(f"x has {rows} rows, but the time of panel has {table.rows}")
        table, step = steps_of(table, step)
        key = None if names is None else PanelKey(step=step, **names)
        return cls(factors[0], table, key)

    @classmethod
    def of_key(cls, key: PanelKey, data: Data) -> "Panel":
        """Read new rows as a fit read its own."""
        return cls.read((key.unit, key.time), data.rows, data, key.step)

    @property
    def is_complete(self) -> bool:
        """Whether every row has a unit and a time."""
        return self._known is None

    def earlier(self, steps: int) -> Array:
        """Return, for each row, the row of its unit that is ``steps`` earlier, or -1 for none."""
        if steps not in self._earlier:
            sources = self._order.earlier(steps)
            if self._known is not None:
                among_known = sources
                sources = np.full(self.time.rows, -1)
                sources[self._known] = np.where(among_known < 0, -1, self._known[among_known])
            self._earlier[steps] = sources
        return self._earlier[steps]


def _from_index(entry: Any, x: Any) -> Any:
    """Return the level of the pandas index of ``x`` that ``entry`` names, or else ``entry``."""
    index = index_of(x)
    if isinstance(entry, str) and index is not None and entry in index.names:
        return index.get_level_values(entry)
    return entry
