"""The ``data`` argument: a table whose columns other arguments name."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from orthofit._input.arrays import Array
from orthofit._input.numbers import library_of
from orthofit._input.tables import Named, check_aligned, find_columns, index_of


def unknown_column(name: str, known: list[str], owner: str = "data") -> ValueError:
    """Return the error for a name that is not among the ``known`` columns, with a hint."""
    by_folded_name = {column.casefold(): column for column in known}
    matches = difflib.get_close_matches(name.casefold(), by_folded_name, n=1, cutoff=0.5)
    words = re.findall(r"\w+", name)
    if set(words) & set(known) and re.search(r"[-+*/^(]", name):
        hint = "a name is not a formula: pass the values, or a list for several columns"
    elif matches:
        nearest = by_folded_name[matches[0]]
        hint = f"did you mean {nearest!r}?"
        if nearest.startswith(f"{name}."):
            hint += " In an expression, put it in backticks"
    else:
        hint = f"its columns are {known[:20]}"
    return ValueError(f"{owner} has no column {name!r}; {hint}")


class Data:
    """The columns of a table by name, as its library holds them.

    A named level of a pandas index serves as a column too, unless a real column has the same name.
    """

    def __init__(self, table: Any) -> None:
        self.table = table
        self.index = index_of(table)
        self._columns: dict[str, Any] = {}
        if self.index is not None and table.ndim == 2:
            # pandas takes a while to make a Series of a column, so each is fetched on demand.
            self._keys = table.columns.tolist()
            self.names = list(map(str, self._keys))
            self.rows = len(self.index)
        else:
            unread = find_columns(table)
            if unread is None or unread.names is None or self.index is not None:
                hint = "; a single row must be 2-D, as in frame.iloc[[0]]"
                raise TypeError(
                    "data must be a pandas, Polars or Arrow table, or a dict of columns, "
                    f"not {type(table).__name__}{hint if self.index is not None else ''}"
                )
            check_aligned(data=table)
            self.names = unread.names
            self.rows = unread.rows
            self._columns = dict(zip(self.names, unread.columns, strict=True))
        self._positions = {name: j for j, name in enumerate(self.names)}
        has_repeated_names = len(self._positions) < len(self.names)
        self._name_counts = Counter(self.names) if has_repeated_names else {}
        levels = [] if self.index is None else self.index.names
        self.index_levels = {str(name): i for i, name in enumerate(levels) if name is not None}

    def __contains__(self, name: str) -> bool:
        return name in self._positions or name in self.index_levels

    def __getitem__(self, name: str) -> Any:
        if self._name_counts.get(name, 1) > 1:
            raise ValueError(f"data has {self._name_counts[name]} columns named {name!r}")
        if name not in self._columns:
            if name in self._positions:
                self._columns[name] = self.table[self._keys[self._positions[name]]]
            elif name in self.index_levels:
                values = self.index.get_level_values(self.index_levels[name])
                self._columns[name] = values.to_series(self.index)
            else:
                raise unknown_column(name, [*self.names, *self.index_levels])
        return self._columns[name]

    def numbers(self, name: str) -> Array | None:
        """Return a column as a NumPy array, if NumPy or pandas holds it as plain real numbers.

        Any other column gives None.
        """
        column = self[name]
        if not (type(column) is np.ndarray or library_of(column) == "pandas"):
            return None
        dtype = column.dtype
        is_plain = isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.isnative
        return getattr(column, "values", column) if is_plain and column.ndim == 1 else None

    def rows_of(self, rows: Array, names: Sequence[str]) -> "Data":
        """Return the given ``rows`` of the columns that have these ``names``."""

        def take_rows(column: Any) -> Any:
            library = library_of(column)
            if library == "pandas":
                return column.take(rows.astype(np.intp))
            if library == "polars":
                return column.gather(rows)
            if library == "pyarrow":
                return column.take(rows)
            if hasattr(column, "shape"):
                return column[rows]
            return [column[row] for row in rows]

        return Data({name: take_rows(self[name]) for name in names})

    def pick(self, value: Any) -> Any:
        """Return the column that ``value`` names, or ``value`` itself if it is not a name.

        A pandas ``value`` is refused if its index disagrees with the table's.
        """
        check_aligned(data=self.table, **{"an argument with a value for each row": value})
        return self[value] if isinstance(value, str) else value

    def pick_all(self, value: Any) -> Any:
        """Look up a name or a list of names, and return the columns with their names attached.

        Any other ``value`` is treated as `pick` treats it.
        """
        if isinstance(value, str):
            return Named(value, self[value])
        if isinstance(value, (list, tuple)) and all(isinstance(entry, str) for entry in value):
            return {name: self[name] for name in value}
        return self.pick(value)
