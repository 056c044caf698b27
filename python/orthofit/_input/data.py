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
    """Return the error for a name that is not among the ``known`` columns."""
    folded = {each.casefold(): each for each in known}
    nearest = difflib.get_close_matches(name.casefold(), folded, 1, 0.5)
    hint = f"did you mean {folded[nearest[0]]!r}?" if nearest else f"its columns are {known[:20]}"
    words = re.findall(r"\w+", name)
    if set(words) & set(known) and re.search(r"[-+*/^(]", name):
        hint = "a name is not a formula: pass the values, or a list for several columns"
    elif nearest and folded[nearest[0]].startswith(f"{name}."):
        hint += " In an expression, put it in backticks"
    return ValueError(f"{owner} has no column {name!r}; {hint}")


class Data:
    """The columns of a table by name, as its library holds them.

    A named level of a pandas index serves as a column too, unless one has its name.
    """

    def __init__(self, table: Any) -> None:
        self.table, self.index = table, index_of(table)
        self._columns: dict[str, Any] = {}
        if self.index is not None and table.ndim == 2:
            # pandas makes a Series of each column that is asked for, which takes a while.
            self._keys = table.columns.tolist()
            self.names, self.rows = list(map(str, self._keys)), len(self.index)
        else:
            found = find_columns(table)
            if found is None or found.names is None or self.index is not None:
                hint = "; a single row must be 2-D, as in frame.iloc[[0]]"
                raise TypeError(
                    "data must be a pandas, Polars or Arrow table, or a dict of columns, "
                    f"not {type(table).__name__}{hint if self.index is not None else ''}"
                )
            check_aligned(data=table)
            self.names, self.rows = found.names, found.rows
            self._columns = dict(zip(self.names, found.columns, strict=True))
        self._places = {name: j for j, name in enumerate(self.names)}
        self._counts = Counter(self.names) if len(self._places) < len(self.names) else {}
        levels = [] if self.index is None else self.index.names
        self.index_levels = {str(name): i for i, name in enumerate(levels) if name is not None}

    def __contains__(self, name: str) -> bool:
        return name in self._places or name in self.index_levels

    def __getitem__(self, name: str) -> Any:
        if self._counts.get(name, 1) > 1:
            raise ValueError(f"data has {self._counts[name]} columns named {name!r}")
        if name not in self._columns:
            if name in self._places:
                self._columns[name] = self.table[self._keys[self._places[name]]]
            elif name in self.index_levels:
                values = self.index.get_level_values(self.index_levels[name])
                self._columns[name] = values.to_series(self.index)
            else:
                raise unknown_column(name, [*self.names, *self.index_levels])
        return self._columns[name]

    def numbers(self, name: str) -> Array | None:
        """Return a column as NumPy holds it, if it is plain numbers there."""
        column = self[name]
        if not (type(column) is np.ndarray or library_of(column) == "pandas"):
            return None
        dtype = column.dtype
        is_plain = isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.isnative
        return getattr(column, "values", column) if is_plain and column.ndim == 1 else None

    def rows_of(self, rows: Array, names: Sequence[str]) -> "Data":
        """Return some rows of some columns."""

        def taken(column: Any) -> Any:
            library = library_of(column)
            if library == "pandas":
                return column.take(rows.astype(np.intp))
            if library in ("polars", "pyarrow"):
                return column.gather(rows) if library == "polars" else column.take(rows)
            return column[rows] if hasattr(column, "shape") else [column[row] for row in rows]

        return Data({name: taken(self[name]) for name in names})

    def pick(self, value: Any) -> Any:
        """Return the column that ``value`` names, or else ``value``, which must have these rows."""
        check_aligned(data=self.table, **{"an argument with a value for each row": value})
        return self[value] if isinstance(value, str) else value

    def pick_all(self, value: Any) -> Any:
        """The same for a name or a list of names, which the columns keep."""
        if isinstance(value, str):
            return Named(value, self[value])
        if isinstance(value, (list, tuple)) and all(isinstance(each, str) for each in value):
            return {name: self[name] for name in value}
        return self.pick(value)
