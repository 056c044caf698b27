"""The variables of a formula, which are columns or expressions of them, and their values."""

import copy
import dataclasses
import functools
import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from orthofit import _orthofit
from orthofit._formula import format4, functions
from orthofit._formula.evaluation import Pass
from orthofit._formula.functions import Reach
from orthofit._formula.gaps import tested_in
from orthofit._formula.series import Kind, as_operand, as_series, conformed, kind_of
from orthofit._formula.steps import Scene
from orthofit._formula.syntax import Form, Part, parts_of
from orthofit._formula.values import Value, either, rows_in, unwrapped
from orthofit._input.arrays import Array
from orthofit._input.data import Data
from orthofit._input.labels import Coded, as_level
from orthofit._input.panel import Panel, PanelKey
from orthofit._input.sample import as_matrix, read_columns
from orthofit._input.tables import Table, check_same_index, read_columns_into


@dataclass(frozen=True)
class Variable:
    """A column of the table, or an expression of columns."""

    name: str
    code: str | None = None
    """The Python expression, or None if ``name`` is that of a column."""
    columns: tuple[tuple[str, str], ...] = ()
    """Each name in the code that stands for a column, with that column's name."""
    is_labels: bool | None = None
    """Whether its values are levels, or None until they have shown that."""
    state: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """What its transforms have learnt, in built-in types."""
    digest: str | None = None
    """A hash of its values, if they are good for no other table."""
    kinds: tuple[tuple[str, Any], ...] = field(default=(), compare=False)
    """The `Kind` of each of its ``columns`` as a plain pair, once it has been learnt."""
    sums_booleans: bool = field(default=True, compare=False)
    """Whether ``+`` of two booleans is their sum. It was their "or" up to format 4."""
    panel: PanelKey | None = None
    """The panel that its lags follow, if it has any such."""

    @property
    def is_format_4(self) -> bool:
        """Whether it was fitted by the rules of that stored format, and so keeps to them."""
        return not self.sums_booleans

    @property
    def sources(self) -> list[str]:
        """The columns of the table that it reads."""
        if self.code is None:
            return [self.name]
        of_panel = [] if self.panel is None else [self.panel.unit, self.panel.time]
        return [*(column for _, column in self.columns), *of_panel]


class BoundFactor(NamedTuple):
    """A factor of a term, once its names have been bound."""

    label: str
    variable: Variable
    term: str | None = None
    """The name of one of `binding.OWN_TERMS`, which is applied to the variable."""
    arguments: Variable | None = None
    """The code that calls ``_term`` with that term's other arguments, if it has any."""


def sources_of(variables: Iterable[Variable]) -> list[str]:
    """Return the columns of the table that any of the variables reads, each once."""
    return list(dict.fromkeys(name for variable in variables for name in variable.sources))


class Learnt(NamedTuple):
    """What the first evaluation of a variable found."""

    variable: Variable
    """The variable as it applies from now on."""
    table: Table
    notes: Any = None
    """What formulaic says of the columns of one of its transforms."""
    reach: Reach = Reach.ROW
    context: Mapping[str, Any] = {}
    """The plain parts and the caller's functions, which later evaluations need."""
    outside: frozenset[str] = frozenset()
    """The entries of ``context`` that have a value for each row, and so are not to be stored."""
    left_out: Array | None = None
    """The rows that a gap in a panel's time leaves without a value."""


class Evaluated(NamedTuple):
    """One evaluation of a variable's code."""

    table: Table
    value: Value
    finished: Pass


@dataclass
class Evaluation:
    """Evaluates variables on one table."""

    data: Data
    context: Mapping[str, Any]
    is_stream: bool = False
    observed: Array | None = None
    """The rows that transforms learn from, or None for all."""
    extends_splines: bool = False
    """Whether ``bs`` goes on beyond its ends."""
    panel: Panel | None = None
    """The panel of the table. After the fit, it is read when a variable first needs it."""

    def read(self, variable: Variable) -> Table:
        """Return the columns of a variable that has been learnt."""
        if variable.code is None:
            return _as_table(variable, self.data[variable.name], self.data.rows)
        if variable.digest is not None:
            _check_known(variable, parts_of(variable.code), self.context)
        table = self._evaluate(variable, self._columns(variable), is_learning=False).table
        if variable.digest is not None and variable.digest != _digest(table):
            raise _other_rows(variable)
        return table

    def learn(self, variable: Variable) -> Learnt:
        """Evaluate a variable for the first time, or for a new chunk of a stream."""
        if variable.code is None:
            table = self.read(variable)
            return Learnt(Variable(variable.name, is_labels=bool(table.levels)), table)

        columns = self._columns(variable)
        table, value, finished = self._evaluate(variable, columns, is_learning=True)
        reach = value.reach
        if not value.reads_rows:
            reach |= Reach.OUTSIDE | Reach.THIS_TABLE

        def has_all_rows(data: Any) -> bool:
            return Reach.THIS_TABLE in reach and rows_in(data) == self.data.rows

        def is_kept(part: Part) -> bool:
            """A part as long as the table is computed again, if the table can give it."""
            if part.text not in finished.plain:
                return False
            return part.names.isdisjoint(columns) or not has_all_rows(finished.plain[part.text])

        needed = list(parts_of(variable.code).walk(is_kept))
        context = _callers_names(needed, finished)
        context |= {part.text: finished.plain[part.text] for part in needed if is_kept(part)}
        outside = frozenset(text for text, data in context.items() if has_all_rows(data))
        for text in (context.keys() & finished.plain.keys()) - outside:
            # A later change to the caller's list must not change the model.
            context[text] = copy.copy(context[text])

        used = {part.name for part in needed if part.form is Form.NAME}
        kinds = variable.kinds or [
            (kind.family, kind.detail) for kind in map(kind_of, columns.values())
        ]
        kept = [i for i, (name, _) in enumerate(variable.columns) if name in used]
        panel_key = None
        left_out = finished.rows_without_source([parts_of(variable.code)])
        if left_out is not None:
            panel_key = self.panel.key if self.panel else None
            if panel_key is None:
                raise ValueError(
                    f"{variable.name} must find the panel in new rows too, so give panel as the "
                    "names of two columns of data"
                )
            # The expression may have filled the gaps itself.
            left_out = left_out & table.missing().any(axis=1)
        learnt = Variable(
            variable.name,
            variable.code,
            tuple(variable.columns[i] for i in kept),
            bool(table.levels),
            _pack_state({text: state for text, state in finished.state.items() if state}),
            _digest(table) if Reach.THIS_TABLE in reach else None,
            tuple(kinds[i] for i in kept),
            variable.sums_booleans,
            panel_key,
        )
        notes = getattr(value.data, "__formulaic_metadata__", None)
        return Learnt(learnt, table, notes, reach, context, outside, left_out)

    def constant(self, variable: Variable) -> Any:
        """Return the value of code that gives no column."""
        unstarted = self._pass(variable, self._columns(variable), is_learning=True)
        return _result(variable, unstarted).data

    def steps(self, variable: Variable) -> dict[str, Value]:
        """Return every column that is computed on the way to a variable, by its text."""
        record: dict[str, Value] = {}
        self._evaluate(variable, self._columns(variable), is_learning=False, record=record)
        return record

    def _columns(self, variable: Variable) -> dict[str, Any]:
        columns = {}
        for i, (name, source) in enumerate(variable.columns):
            fitted = Kind(*variable.kinds[i]) if variable.kinds else None
            column = self.data.numbers(source)
            if column is None or (fitted is not None and fitted != kind_of(column)):
                column = as_series(self.data[source], self.data.index)
                if fitted is not None:
                    column = conformed(column, source, fitted)
            if len(column) != self.data.rows:
                raise ValueError(f"data column {source!r} must have {self.data.rows} rows")
            columns[name] = column
        return columns

    def _evaluate(
        self,
        variable: Variable,
        columns: dict[str, Any],
        is_learning: bool,
        record: dict[str, Value] | None = None,
    ) -> Evaluated:
        gaps = format4.Gaps(columns, lost=None, are_followed=True)
        if variable.is_format_4:
            gaps = format4.gaps_in(parts_of(variable.code), columns)

        def evaluated(as_floats: bool) -> Evaluated:
            finished = self._pass(variable, gaps.columns, is_learning, as_floats)
            finished.record = record
            if not gaps.are_followed:
                finished.scene = finished.scene._replace(tested=frozenset(columns))
            value = _result(variable, finished)
            if gaps.lost is not None:
                value = value._replace(lost=either(value.lost, gaps.lost))
            table = _with_inherited_precision(
                self._table_of_result(variable, value), columns.values()
            )
            return Evaluated(table, value, finished)

        if variable.is_format_4 and not variable.is_labels:
            # That format took integers as floats, unless only integers would do.
            try:
                return evaluated(as_floats=True)
            except ValueError as error:
                if not isinstance(error.__cause__, (TypeError, IndexError)):
                    raise
        return evaluated(as_floats=False)

    def _pass(
        self,
        variable: Variable,
        columns: dict[str, Any],
        is_learning: bool,
        as_floats: bool = False,
    ) -> Pass:
        sources = dict(variable.columns)
        tested = _tested_names(variable.code)
        if variable.panel is not None and self.panel is None:
            self.panel = Panel.of_key(variable.panel, self.data)
        return Pass(
            {name: as_operand(columns[name], sources[name], as_floats) for name in columns},
            self.context,
            Scene(self.data.rows, self.data.index, sources, tested, variable.is_format_4),
            _unpack_state(variable.state),
            is_learning,
            self.is_stream,
            self.observed,
            self.extends_splines,
            panel=self.panel,
        )

    def _table_of_result(self, variable: Variable, value: Value) -> Table:
        data = unwrapped(value.data)
        notes = getattr(value.data, "__formulaic_metadata__", None)
        check_same_index(self.data.index, data, variable.name)
        if notes and notes.kind.value == "categorical":
            variable = dataclasses.replace(variable, is_labels=True)
        table = _as_table(variable, data, self.data.rows, notes)
        if value.lost is None:
            return table
        return table._replace(parts=[[_with_gaps(chunks, value.lost)] for chunks in table.parts])


@functools.lru_cache(maxsize=1024)
def _tested_names(code: str) -> frozenset[str]:
    return tested_in(parts_of(code))


def _result(variable: Variable, unstarted: Pass) -> Value:
    """Make the pass over a variable's code, and name the variable in any error."""
    try:
        with np.errstate(all="ignore"):
            return unstarted.result(parts_of(variable.code))
    except MemoryError:
        raise
    except Exception as error:
        if variable.digest is not None:
            raise _other_rows(variable) from error
        raise ValueError(f"cannot evaluate {variable.name}: {error}") from error


def _callers_names(needed: Iterable[Part], finished: Pass) -> dict[str, Any]:
    """Return the functions and the other objects of the caller's that some parts use."""
    context = {}
    for part in needed:
        if part.name not in finished.context:
            continue
        meaning = finished.context[part.name]
        if part.form is Form.FUNCTION:
            is_used = functions.overrides(meaning) or not functions.is_built_in(part.name)
        else:
            is_used = part.form is Form.NAME and part.name not in finished.columns
        if is_used:
            context[part.name] = meaning
    return context


def _check_known(variable: Variable, tree: Part, context: Mapping[str, Any]) -> None:
    """Refuse a variable that used one of the caller's arrays, which a pickle leaves out."""
    columns = dict(variable.columns)

    def is_unknown(part: Part) -> bool:
        is_name = part.form in (Form.NAME, Form.FUNCTION) and part.name not in columns
        return is_name and part.name not in context and not functions.is_built_in(part.name)

    def is_stored(part: Part) -> bool:
        return part.text in context

    for part in tree.walk(is_stored):
        if part.name == "I" or not part.names.isdisjoint(columns):
            continue
        if any(map(is_unknown, part.walk(is_stored))):
            raise ValueError(
                f"{variable.name} uses {part.text!r}, which has a value for each row and is not "
                "stored with a model. Make it a column of the data, and fit again"
            )


def _other_rows(variable: Variable) -> ValueError:
    return ValueError(
        f"{variable.name} gives a row a value that depends on the other rows, or on an array "
        "that is not in the data, so it cannot be used on new ones. Make it a column first"
    )


def _as_table(variable: Variable, value: Any, rows: int, notes: Any = None) -> Table:
    if getattr(value, "ndim", 1) == 2:
        if variable.code is None:
            raise ValueError(
                f"data column {variable.name!r} has the shape {value.shape}, but a column must "
                "have one dimension"
            )
        if hasattr(value, "columns"):
            fields = value.columns
        elif notes and notes.column_names:
            fields = notes.column_names
        else:
            fields = range(value.shape[1])
        value = dict(zip(fields, np.asarray(value).T, strict=True))
    if isinstance(value, dict) and variable.code is not None:
        names = [f"{variable.name}[{key}]" for key in value]
        columns = list(value.values())
    elif not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0 or isinstance(value, str):
        raise ValueError(f"{variable.name} is a single value, not a column")
    else:
        names = [variable.name]
        columns = [value]
    labelled: bool | list[int] = False
    if len(names) == 1:
        labelled = [0] if variable.is_labels else variable.is_labels is None
    return read_columns_into(columns, Table([], rows, len(names), False, names), "data", labelled)


def _with_inherited_precision(table: Table, columns: Iterable[Any]) -> Table:
    """Give a table the noise of any float32 that it is made from, although it is in float64."""
    narrow = [
        column for column in columns if column.dtype.kind == "f" and column.dtype.itemsize < 8
    ]
    if not narrow or table.levels:
        return table
    precision = max(_orthofit.precisions(read_columns(column, "data"))[0] for column in narrow)
    return table._replace(inherited=[(part, precision) for part in range(len(table.parts))])


def _with_gaps(chunks: list[Any], gaps: Array) -> Any:
    chunk = chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
    if isinstance(chunk, Coded):
        return Coded(np.where(gaps, np.int32(-1), chunk.codes), chunk.values)
    return np.where(gaps, np.nan, chunk)


def _digest(table: Table) -> str:
    digest = hashlib.sha256(np.nan_to_num(as_matrix(table)).astype("<f8").tobytes())
    levels = [list(map(as_level, labels.values)) for labels in table.levels.values()]
    digest.update(repr(levels).encode())
    return digest.hexdigest()


def _pack_state(state: Any) -> Any:
    """Return a transform's state in built-in types, where a tuple holds an array."""
    if isinstance(state, dict):
        return {key: _pack_state(value) for key, value in state.items()}
    if isinstance(state, (list, tuple)):
        return list(map(_pack_state, state))
    if isinstance(state, np.ndarray):
        return (state.tolist(),)
    return state.item() if isinstance(state, np.generic) else state


def _unpack_state(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _unpack_state(value) for key, value in state.items()}
    if isinstance(state, list):
        return list(map(_unpack_state, state))
    return np.array(state[0]) if isinstance(state, tuple) else state
