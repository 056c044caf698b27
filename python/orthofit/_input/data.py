"""The ``data`` argument: a table whose columns other arguments name."""

import difflib
import re
from collections import Counter
from typing import Any

from orthofit._input.tables import Named, check_aligned, find_columns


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
    """The columns of a table by name, as its library holds them."""

    def __init__(self, table: Any) -> None:
        found = find_columns(table)
        if found is None or found.names is None or (found.is_vector and hasattr(table, "iloc")):
            hint = "; a single row must be 2-D, as in frame.iloc[[0]]" * hasattr(table, "iloc")
            raise TypeError(
                "data must be a pandas, Polars or Arrow table, or a dict of columns, "
                f"not {type(table).__name__}{hint}"
            )
        check_aligned(data=table)
        self.names, self.rows = found.names, found.rows
        self.table, self._counts = table, Counter(self.names)
        self._columns = dict(zip(self.names, found.columns, strict=True))

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise unknown_column(name, self.names)
        if self._counts[name] > 1:
            raise ValueError(f"data has {self._counts[name]} columns named {name!r}")
        return self._columns[name]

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
