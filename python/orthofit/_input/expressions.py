"""The variables of a formula: columns, and Python expressions of them, which formulaic evaluates.

An expression sees pandas columns, whatever the table is, so that it gives the same on all of them.
"""

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from orthofit import _orthofit
from orthofit._input.arrays import Array
from orthofit._input.data import Data
from orthofit._input.labels import Coded, as_level
from orthofit._input.sample import as_matrix, read_columns
from orthofit._input.series import (
    Kind,
    as_series,
    conformed,
    kind_of,
    widened,
    with_neighbour,
    without_nulls,
)
from orthofit._input.syntax import BY_POSITION, Syntax
from orthofit._input.tables import Table, check_aligned, index_of, read_each
from orthofit._input.transforms import Careful, evaluate, pack_state, unpack_state


@dataclass(frozen=True)
class Variable:
    name: str
    code: str | None = None
    """None if ``name`` is that of a column."""
    columns: tuple[tuple[str, str], ...] = ()
    """Each name in the code that stands for a column, with that column's name."""
    is_labels: bool | None = None
    """None until its values have shown that."""
    state: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """What its transforms have learnt, in built-in types."""
    digest: str | None = None
    """Of its values, if a row's depends on the others. It is then good for no other table."""

    kinds: tuple[Kind, ...] = field(default=(), compare=False)
    """Of its ``columns``, once it has been learnt."""

    @property
    def syntax(self) -> Syntax:
        return Syntax(self.code or "0", [name for name, _ in self.columns])

    @property
    def sources(self) -> list[str]:
        """The columns of the table that it reads."""
        return [self.name] if self.code is None else [column for _, column in self.columns]


def sources_of(variables: Iterable[Variable]) -> list[str]:
    """Return the columns of the table that any of them reads, each once."""
    return list(dict.fromkeys(name for each in variables for name in each.sources))


@dataclass
class Evaluation:
    """Variables on one table."""

    data: Data
    context: Mapping[str, Any]
    """The user's own functions and constants."""
    observed: Array | None = None
    """The rows that transforms learn from, if not all."""
    is_stream: bool = False

    def read(self, variable: Variable) -> Table:
        """Return the columns of a variable that has been learnt."""
        table = self._values(variable)[0]
        if variable.digest is not None and variable.digest != _digest(table):
            raise ValueError(
                f"{variable.name} gives a row a value that depends on the other rows, so it "
                "cannot be used on new ones. Use center(), scale() or spline(), which remember "
                "what they learn, or make it a column first"
            )
        return table

    def learn(self, variable: Variable) -> tuple[Variable, Table, Any]:
        """Return the variable as it applies from now on, its columns, and formulaic's notes."""
        table, state, notes = self._values(variable)
        variable = dataclasses.replace(variable, is_labels=bool(table.levels), state=state)
        if variable.code is None:
            return variable, table, notes
        syntax, kinds = variable.syntax, tuple(map(kind_of, self._series(variable).values()))
        variable = dataclasses.replace(variable, kinds=variable.kinds or kinds)
        by_position = syntax.calls_any(BY_POSITION) and not syntax.summarises
        is_rowwise = not (by_position or syntax.summarises) and self._is_rowwise(variable, table)
        if self.is_stream and not is_rowwise:
            raise ValueError(
                f"{variable.name} looks at other rows, which a stream does not have at hand. "
                "Give any mean, scale or cut points as numbers"
            )
        digest = None if is_rowwise or by_position else _digest(table)
        return dataclasses.replace(variable, digest=digest), table, notes

    def _values(self, variable: Variable) -> tuple[Table, dict[str, Any], Any]:
        if variable.code is None:
            return _as_table(variable, self.data[variable.name], self.data.rows), {}, None
        return self._evaluate(variable, self._series(variable), self.observed)

    def _series(self, variable: Variable) -> dict[str, Any]:
        index = index_of(self.data.table)
        series = {name: as_series(self.data[column], index) for name, column in variable.columns}
        for (name, column), kind in zip(variable.columns, variable.kinds, strict=False):
            series[name] = conformed(series[name], column, kind)
        for name, column in variable.columns:
            if len(series[name]) != self.data.rows:
                raise ValueError(f"data column {column!r} must have {self.data.rows} rows")
        return series

    def _evaluate(
        self, variable: Variable, series: dict[str, Any], observed: Array | None
    ) -> tuple[Table, dict[str, Any], Any]:
        """Integers are taken as floats, which cannot wrap around, unless only integers will do."""
        gaps = np.zeros(len(next(iter(series.values()))) if series else self.data.rows, bool)
        for name in series.keys() - variable.syntax.seen_by():
            gaps |= series[name].isna().to_numpy()
            series = series | {name: without_nulls(series[name])}
        if not variable.is_labels:
            floats = {name: widened(each, True) for name, each in series.items()}
            try:
                table, state, notes = self._run(variable, floats, gaps, observed)
                if not table.levels:
                    table = self._with_inherited_precision(table, series)
                    return table, state, notes
            except ValueError as error:
                if not isinstance(error.__cause__, (TypeError, IndexError)):
                    raise
        whole = {name: widened(each, False) for name, each in series.items()}
        return self._run(variable, whole, gaps, observed)

    @staticmethod
    def _with_inherited_precision(table: Table, series: dict[str, Any]) -> Table:
        """What is made from float32 has its noise, although it is computed in float64."""
        narrow = [
            read_columns(each, "data")
            for each in series.values()
            if each.dtype.kind == "f" and each.dtype.itemsize < 8
        ]
        if not narrow:
            return table
        precision = max(_orthofit.precisions(each)[0] for each in narrow)
        return table._replace(inherited=[(part, precision) for part in range(len(table.parts))])

    def _run(
        self, variable: Variable, series: dict[str, Any], gaps: Array, observed: Array | None
    ) -> tuple[Table, dict[str, Any], Any]:
        rows, gaps, state = len(gaps), gaps.copy(), unpack_state(variable.state)
        careful, syntax = Careful(gaps, observed, self.is_stream), variable.syntax

        def value_of(code: str) -> Any:
            return evaluate(code, variable.name, series, self.context, state, careful.wrap)

        value, like = value_of(variable.code or ""), next(iter(series.values()), self.data.table)
        check_aligned(data=like, **{variable.name: getattr(value, "__wrapped__", value)})
        if syntax.calls_any(BY_POSITION) or any(series[name].hasnans for name in syntax.seen_by()):
            gaps |= syntax.lost(value_of, rows)
        notes = getattr(value, "__formulaic_metadata__", None)
        if notes and notes.kind.value == "categorical":
            variable = dataclasses.replace(variable, is_labels=True)
        table = _as_table(variable, getattr(value, "__wrapped__", value), rows, notes)
        if gaps.any():
            table = table._replace(parts=[[_with_gaps(chunks, gaps)] for chunks in table.parts])
        return table, pack_state({name: own for name, own in state.items() if own}), notes

    def _is_rowwise(self, variable: Variable, table: Table) -> bool:
        """Whether a few rows, the extremes among them, get the same values on their own."""
        first = np.asarray(table.parts[0][0]) if table.width else None
        series = self._series(variable)
        if first is None or not series:
            return first is None
        first = first if self.observed is None else first[self.observed]
        ends = (np.fmin.reduce(first), np.fmax.reduce(first)) if len(first) else ()
        rows = {int(np.argmax(first == end)) for end in ends if np.isfinite(end)}
        rows = rows if self.observed is None else set(self.observed[list(rows)])
        # What fills a gap may come from the other rows.
        gappy = (series[name].isna() for name in variable.syntax.seen_by())
        for row in rows | {int(each.argmax()) for each in gappy if each.any()}:
            twice = {
                name: each.iloc[[row, row]].reset_index(drop=True) for name, each in series.items()
            }
            try:
                if not _agree(self._evaluate(variable, twice, None)[0], table, row):
                    return False
            except ValueError:
                return False
            # All the rows of one chunk may be the same, so it gets a made-up neighbour too.
            try:
                moved = {name: with_neighbour(each) for name, each in twice.items()}
                if self.is_stream and not _agree(
                    self._evaluate(variable, moved, None)[0], table, row
                ):
                    return False
            except ValueError:
                continue
        return True


def _as_table(variable: Variable, value: Any, rows: int, notes: Any = None) -> Table:
    if getattr(value, "ndim", 1) == 2:
        fields = getattr(value, "columns", None)
        fields = (
            (notes and notes.column_names) or range(value.shape[1]) if fields is None else fields
        )
        value = dict(zip(fields, np.asarray(value).T, strict=True))
    if isinstance(value, dict) and variable.code is not None:
        names, columns = [f"{variable.name}[{key}]" for key in value], list(value.values())
    elif not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0 or isinstance(value, str):
        raise ValueError(f"{variable.name} is a single value, not a column")
    else:
        names, columns = [variable.name], [value]
    labelled = len(names) == 1 and ([0] if variable.is_labels else variable.is_labels is None)
    return read_each(columns, Table([], rows, len(names), False, names), "data", labelled)


def _with_gaps(chunks: list[Any], gaps: Array) -> Any:
    (chunk,) = chunks if len(chunks) == 1 else [np.concatenate(chunks)]
    if isinstance(chunk, Coded):
        return Coded(np.where(gaps, np.int32(-1), chunk.codes), chunk.values)
    return np.where(gaps, np.nan, chunk)


def _row(table: Table, row: int) -> list[Any]:
    chunks = [part[0] for part in table.parts]
    if table.levels:
        code = chunks[0].codes[row]
        return [as_level(table.levels[0].values[code]) if code >= 0 else None]
    return [float(chunk[row]) for chunk in chunks]


def _agree(alone: Table, whole: Table, row: int) -> bool:
    a, b = _row(alone, 0), _row(whole, row)
    if whole.levels or len(a) != len(b):
        return a == b
    return bool(
        np.allclose(a, b, rtol=1e-9, atol=1e-12 * np.abs(np.nan_to_num(b)).max(), equal_nan=True)
    )


def _digest(table: Table) -> str:
    found = hashlib.sha256(np.nan_to_num(as_matrix(table)).astype("<f8").tobytes())
    found.update(
        repr([list(map(as_level, each.values)) for each in table.levels.values()]).encode()
    )
    return found.hexdigest()
