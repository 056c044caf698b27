"""Tries an expression that has unknown steps on other rows, to see which rows it looks at."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from orthofit._formula.functions import Reach
from orthofit._formula.steps import Scene
from orthofit._formula.syntax import Form, Part
from orthofit._formula.values import (
    Value,
    agree,
    as_array,
    dtype_kind,
    magnitude,
    picked,
    rows_in,
)
from orthofit._input.arrays import Array

_ROW_WISE_TOLERANCE = 1e-6
"""A row's values may vary with the other rows by this share, as sums in float32 do."""

SHUFFLED_ROWS = 1_000
"""A longer table is sampled before it is shuffled."""

SHUFFLES = 2
"""One shuffle might leave the only row of a small group in its place."""

Rerun = Callable[[dict[str, Value], dict[str, Any], Scene], Value]
"""Evaluates the expression again, from other columns and another context."""


class Ingredients(NamedTuple):
    """What an expression is computed from, by the text of each part."""

    columns: Mapping[str, Value]
    """The columns that it starts from."""
    context: Mapping[str, Any]
    """Its plain parts, and the caller's objects."""
    arrays: Mapping[str, Any]
    """The entries of the context that have as many rows as the table."""
    derived: frozenset[str]
    """The ``arrays`` that the expression itself makes from other ones."""

    @classmethod
    def of(
        cls,
        tree: Part,
        settled: Mapping[str, Value],
        plain: Mapping[str, Any],
        names: Mapping[str, Any],
        rows: int,
    ) -> "Ingredients":
        """Select what a tree uses of a pass's columns and parts, and of the caller's ``names``."""
        needed = tree.walk(lambda part: part.text in settled or part.text in plain)
        columns = {part.text: settled[part.text] for part in needed if part.text in settled}
        parts = list(tree.walk(lambda part: part.text in settled))
        context = {}
        for part in parts:
            is_column = part.form is not Form.FUNCTION and part.text in settled
            if part.text in plain:
                context[part.text] = plain[part.text]
            elif part.text in names and not part.children and not is_column:
                context[part.text] = names[part.text]
        arrays = {text: data for text, data in context.items() if rows_in(data) == rows}
        derived = frozenset(
            part.text
            for part in parts
            if part.text in arrays
            and any(inner.text in arrays for inner in part.walk() if inner is not part)
        )
        return cls(columns, context, arrays, derived)


@dataclass
class Probe:
    """The trials of one expression."""

    whole: Value
    """The value on all the rows."""
    ingredients: Ingredients
    scene: Scene
    rerun: Rerun
    is_stream: bool

    def reach(self) -> Reach:
        """Return what a row's value depends on, as far as the trials show."""
        if not self.scene.rows:
            return Reach.ROW
        if not self.whole.reach & Reach.OUTSIDE and self._treats_rows_apart(pairs_arrays=False):
            return Reach.ROW
        if self.ingredients.arrays and self._treats_rows_apart(pairs_arrays=True):
            reach = Reach.OUTSIDE | Reach.THIS_TABLE
            if not self.ingredients.derived:
                return reach
        else:
            reach = Reach.UNKNOWN
        if self._depends_on_order():
            reach |= Reach.ORDER | Reach.UNGROUPED
        return reach

    def _scene_of(self, rows: int, index: Any = None) -> Scene:
        return self.scene._replace(rows=rows, index=index)

    def _columns_at(self, rows: Any, index: Any = None) -> dict[str, Value]:
        return {
            text: column._replace(
                data=_labelled(picked(column.data, rows), index),
                lost=None if column.lost is None else column.lost[rows],
            )
            for text, column in self.ingredients.columns.items()
        }

    def _context_at(self, rows: Any, index: Any = None) -> dict[str, Any]:
        arrays = {
            text: _labelled(picked(array, rows), index)
            for text, array in self.ingredients.arrays.items()
        }
        return {**self.ingredients.context, **arrays}

    def _telling_rows(self) -> list[int]:
        """Return the first, middle and last rows, and the extremes and first gap of each column."""
        rows = {0, self.scene.rows // 2, self.scene.rows - 1}
        for column in [*self.ingredients.columns.values(), self.whole]:
            values = as_array(column.data).reshape(self.scene.rows, -1)
            if values.size and values.dtype.kind in "biufmM":
                for end in (np.fmin.reduce(values[:, 0]), np.fmax.reduce(values[:, 0])):
                    rows.add(int(np.argmax(values[:, 0] == end)))
            if (gaps := column.missing()) is not None:
                rows.update((int(gaps.argmax()), int(gaps.argmin())))
        return sorted(rows)

    def _treats_rows_apart(self, pairs_arrays: bool) -> bool:
        """Return whether a few rows get the same values on their own as among all."""
        expected = _Result.of(self.whole)
        scale = magnitude(expected.values)
        rows = self._telling_rows()
        for chosen in [rows[::-1], *([row, row] for row in rows)]:
            try:
                context = (
                    self._context_at(chosen) if pairs_arrays else dict(self.ingredients.context)
                )
                value = self.rerun(self._columns_at(chosen), context, self._scene_of(len(chosen)))
                if not _Result.of(value).equals(expected.at(chosen), scale):
                    return False
            except Exception:
                return False
        if pairs_arrays or not self.is_stream:
            return True
        # All the rows of one chunk may be the same, so one gets made-up neighbours too.
        row = int(expected.is_missing.argmin())
        for neighbour in (0, 1):
            try:
                columns = {
                    text: column._replace(data=_with_neighbour(column.data, neighbour))
                    for text, column in self._columns_at([row, row]).items()
                }
                result = _Result.of(
                    self.rerun(columns, dict(self.ingredients.context), self._scene_of(2))
                )
            except Exception:
                continue
            if not result.at([1 - neighbour]).equals(expected.at([row]), scale):
                return False
        return True

    def _depends_on_order(self) -> bool:
        """Return whether the rows' values depend on their order, and not only within groups.

        The groups of each input in turn are mixed anew, and each group keeps its order. A lag that
        is grouped by that input then gives each row what it did before.
        """
        rng = np.random.default_rng(0)
        rows = np.arange(self.scene.rows)
        if self.scene.rows > SHUFFLED_ROWS:
            rows = np.union1d(
                rng.integers(self.scene.rows, size=SHUFFLED_ROWS), self._telling_rows()
            )
        has_groups = False
        try:
            expected = self._in_order(rows)
            scale = magnitude(expected.values)
            for codes in self._groupings(rows):
                has_groups = True
                orders = (_interleaved(codes, rng) for _ in range(SHUFFLES))
                if all(
                    self._in_order(rows[order]).equals(expected.at(order), scale)
                    for order in orders
                ):
                    return False
        except Exception:
            # Code that needs the table as it is has shown nothing.
            return False
        return has_groups

    def _in_order(self, rows: Array) -> "_Result":
        """Evaluate the expression on some rows of the table, and of the caller's arrays."""
        import pandas as pd

        has_names = self.scene.index is not None and any(
            name is not None for name in self.scene.index.names
        )
        index = self.scene.index[rows] if has_names else pd.RangeIndex(len(rows))
        context = self._context_at(rows, index)
        for text in self.ingredients.derived:
            del context[text]
        value = self.rerun(self._columns_at(rows, index), context, self._scene_of(len(rows), index))
        if len(as_array(value.data)) != len(rows):
            raise ValueError("the expression has the same length on any rows")
        if hasattr(value.data, "iloc") and not value.data.index.equals(index):
            value = value._replace(data=value.data.reindex(index))
        return _Result.of(value)

    def _groupings(self, rows: Array) -> Iterator[Array]:
        """Yield the rows' groups by each input that has more than one value."""
        import pandas as pd

        inputs = [column.data for column in self.ingredients.columns.values()]
        inputs += [
            array
            for text, array in self.ingredients.arrays.items()
            if text not in self.ingredients.derived
        ]
        if self.scene.index is not None:
            inputs.append(self.scene.index.to_frame())
        for data in inputs:
            for values in as_array(picked(data, rows)).reshape(len(rows), -1).T:
                codes = pd.factorize(values.astype(str))[0]
                if codes.any():
                    yield codes


@dataclass
class _Result:
    """The values of an expression, and whether each row is missing."""

    values: Array
    is_missing: Array

    @classmethod
    def of(cls, value: Value) -> "_Result":
        values = as_array(value.data)
        gaps = value.missing()
        return cls(values, np.zeros(len(values), bool) if gaps is None else gaps)

    def at(self, rows: Any) -> "_Result":
        return _Result(self.values[rows], self.is_missing[rows])

    def equals(self, other: "_Result", scale: float) -> bool:
        if not np.array_equal(self.is_missing, other.is_missing):
            return False
        is_present = ~self.is_missing
        if not is_present.any():
            return True
        return agree(self.values[is_present], other.values[is_present], _ROW_WISE_TOLERANCE, scale)


def _labelled(data: Any, index: Any) -> Any:
    """Give a pandas object an index, or number its rows from 0."""
    if not hasattr(data, "iloc"):
        return data
    return data.reset_index(drop=True) if index is None else data.set_axis(index)


def _interleaved(codes: Array, rng: np.random.Generator) -> Array:
    """Return a random order of the rows in which those with the same code keep theirs."""
    order = np.empty(len(codes), np.intp)
    order[np.argsort(rng.permutation(codes), kind="stable")] = np.argsort(codes, kind="stable")
    return order


def _with_neighbour(twice: Any, neighbour: int) -> Any:
    """Return two equal rows with the first made smaller, or with the second made larger."""
    signs = np.array([-1, 0] if neighbour == 0 else [0, 1])
    kind = dtype_kind(twice)
    if getattr(twice, "ndim", None) != 1:
        return twice
    if kind in ("i", "u", "f"):
        return twice + signs * (1 + abs(np.asarray(twice)[0]))
    if kind in ("m", "M"):
        return twice + (400 * signs).astype("m8[D]")
    if kind == "b":
        return twice ^ (signs != 0)
    text = np.asarray(twice)[0]
    if isinstance(text, str) and hasattr(twice, "iloc") and twice.dtype.name != "category":
        return twice.mask(signs != 0, f" {text}" if neighbour == 0 else f"{text}~")
    return twice
