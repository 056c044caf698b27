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
from orthofit._formula import functions
from orthofit._formula.evaluation import Pass, Value, tested_in
from orthofit._formula.functions import Reach
from orthofit._formula.series import Kind, as_series, conformed, kind_of, widened
from orthofit._formula.syntax import Form, Part, parts_of
from orthofit._formula.values import length_of, unwrapped
from orthofit._input.arrays import Array
from orthofit._input.data import Data
from orthofit._input.labels import Coded, as_level
from orthofit._input.sample import as_matrix, read_columns
from orthofit._input.tables import Table, check_same_index, read_each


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
    """A hash of its values, if they are good for no other table."""
    kinds: tuple[Kind, ...] = field(default=(), compare=False)
    """What each of its ``columns`` held, once it has been learnt."""
    sums_booleans: bool = field(default=True, compare=False)
    """False if ``+`` of two booleans was their "or" when it was fitted."""

    @property
    def sources(self) -> list[str]:
        """The columns of the table that it reads."""
        return [self.name] if self.code is None else [column for _, column in self.columns]


def sources_of(variables: Iterable[Variable]) -> list[str]:
    """Return the columns of the table that any of them reads, each once."""
    return list(dict.fromkeys(name for each in variables for name in each.sources))


class Learnt(NamedTuple):
    """What the first evaluation of a variable found."""

    variable: Variable
    """As it applies from now on."""
    table: Table
    notes: Any = None
    """What formulaic says of the columns of one of its transforms."""
    reach: Reach = Reach.ROW
    context: Mapping[str, Any] = {}
    """What later evaluations need beside the columns: its plain parts, and the caller's
    functions."""
    outside: frozenset[str] = frozenset()
    """Those of them that have a value for each row, and so are not to be stored."""


@dataclass
class Evaluation:
    """Variables on one table."""

    data: Data
    context: Mapping[str, Any]
    is_stream: bool = False
    observed: Array | None = None
    """The rows that transforms learn from, if not all."""
    extends_splines: bool = False
    """See `Pass`."""

    def read(self, variable: Variable) -> Table:
        """Return the columns of a variable that has been learnt."""
        if variable.code is None:
            return _as_table(variable, self.data[variable.name], self.data.rows)
        if variable.digest is not None:
            _check_known(variable, parts_of(variable.code), self.context)
        table = self._evaluate(variable, self._columns(variable), is_learning=False)[0]
        if variable.digest is not None and variable.digest != _digest(table):
            raise _other_rows(variable)
        return table

    def learn(self, variable: Variable) -> Learnt:
        """Evaluate a variable for the first time, or for a new chunk of a stream."""
        if variable.code is None:
            table = self.read(variable)
            return Learnt(Variable(variable.name, is_labels=bool(table.levels)), table)

        columns = self._columns(variable)
        table, value, done = self._evaluate(variable, columns, is_learning=True)
        reach = value.reach if value.reads_rows else value.reach | Reach.OUTSIDE | Reach.THIS_TABLE
        needed = list(parts_of(variable.code).walk(lambda part: part.text in done.plain))
        context = _context_of(needed, done)
        outside = set()
        if reach & Reach.THIS_TABLE:
            outside = {text for text, own in context.items() if length_of(own) == self.data.rows}
        for text in context.keys() - outside:
            if text in done.plain:
                # A later change to the caller's list must not change the model.
                context[text] = copy.copy(context[text])

        used = {part.name for part in needed if part.form is Form.NAME}
        kinds = variable.kinds or tuple(map(kind_of, columns.values()))
        kept = [i for i, (name, _) in enumerate(variable.columns) if name in used]
        learnt = Variable(
            variable.name,
            variable.code,
            tuple(variable.columns[i] for i in kept),
            bool(table.levels),
            pack_state({text: own for text, own in done.state.items() if own}),
            _digest(table) if reach & Reach.THIS_TABLE else None,
            tuple(kinds[i] for i in kept),
            variable.sums_booleans,
        )
        notes = getattr(value.data, "__formulaic_metadata__", None)
        return Learnt(learnt, table, notes, reach, context, frozenset(outside))

    def constant(self, variable: Variable) -> tuple[Any, Reach]:
        """Return the value of code that gives no column, and whether it read the rows."""
        columns = {name: widened(each, False) for name, each in self._columns(variable).items()}
        value = self._run(variable, columns, is_learning=True)[0]
        return value.data, Reach.STATISTIC if columns else Reach.ROW

    def _columns(self, variable: Variable) -> dict[str, Any]:
        columns = {}
        for i, (name, source) in enumerate(variable.columns):
            column = self.data.numbers(source)
            if column is None or (variable.kinds and variable.kinds[i][0] != "numbers"):
                column = as_series(self.data[source], self.data.index)
                if variable.kinds:
                    column = conformed(column, source, variable.kinds[i])
            if len(column) != self.data.rows:
                raise ValueError(f"data column {source!r} must have {self.data.rows} rows")
            columns[name] = column
        return columns

    def _evaluate(
        self, variable: Variable, columns: dict[str, Any], is_learning: bool
    ) -> tuple[Table, Value, Pass]:
        """Integers are taken as floats, which cannot wrap around, unless only integers will do."""
        has_integers = any(each.dtype.kind in "iu" for each in columns.values())
        for as_floats in [True, False] if has_integers and not variable.is_labels else [False]:
            wide = {name: widened(each, as_floats) for name, each in columns.items()}
            try:
                value, done = self._run(variable, wide, is_learning)
            except ValueError as error:
                if as_floats and isinstance(error.__cause__, (TypeError, IndexError)):
                    continue
                raise
            table = self._as_table(variable, value)
            if not table.levels:
                break
        return _with_inherited_precision(table, columns.values()), value, done

    def _run(
        self, variable: Variable, columns: dict[str, Any], is_learning: bool
    ) -> tuple[Value, Pass]:
        tree, tested = _analysed(variable.code)
        done = Pass(
            columns,
            self.context,
            self.data.rows,
            self.data.index,
            unpack_state(variable.state),
            tested,
            is_learning,
            self.is_stream,
            self.observed,
            variable.sums_booleans,
            self.extends_splines,
        )
        try:
            with np.errstate(all="ignore"):
                return done.value(tree), done
        except MemoryError:
            raise
        except Exception as error:
            if variable.digest is not None:
                raise _other_rows(variable) from error
            raise ValueError(f"cannot evaluate {variable.name}: {error}") from error

    def _as_table(self, variable: Variable, value: Value) -> Table:
        data, notes = unwrapped(value.data), getattr(value.data, "__formulaic_metadata__", None)
        check_same_index(self.data.index, data, variable.name)
        if notes and notes.kind.value == "categorical":
            variable = dataclasses.replace(variable, is_labels=True)
        table = _as_table(variable, data, self.data.rows, notes)
        if value.lost is None:
            return table
        return table._replace(parts=[[_with_gaps(chunks, value.lost)] for chunks in table.parts])


@functools.lru_cache(maxsize=1024)
def _analysed(code: str) -> tuple[Part, frozenset[str]]:
    tree = parts_of(code)
    return tree, tested_in(tree)


def _context_of(needed: Iterable[Part], done: Pass) -> dict[str, Any]:
    context = {}
    for part in needed:
        if part.text in done.plain:
            context[part.text] = done.plain[part.text]
        elif part.name in done.context:
            given = done.context[part.name]
            is_called = part.form is Form.FUNCTION and (
                functions.overrides(given) or not functions.is_built_in(part.name)
            )
            if is_called or (part.form is Form.NAME and part.name not in done.columns):
                context[part.name] = given
    return context


def _check_known(variable: Variable, tree: Part, context: Mapping[str, Any]) -> None:
    """Refuse a variable that used one of the caller's arrays, which a stored model does
    not keep."""
    known = context.keys() | dict(variable.columns).keys()
    for part in tree.walk(lambda part: part.text in context):
        if (
            part.form is Form.NAME
            and part.name not in known
            and not functions.is_built_in(part.name)
        ):
            raise ValueError(
                f"{variable.name} uses {part.name!r}, which has a value for each row and is not "
                "stored with a model. Make it a column of the data, and fit again"
            )


def _other_rows(variable: Variable) -> ValueError:
    return ValueError(
        f"{variable.name} gives a row a value that depends on the other rows, or on an array "
        "that is not in the data, so it cannot be used on new ones. Make it a column first"
    )


def _as_table(variable: Variable, value: Any, rows: int, notes: Any = None) -> Table:
    if getattr(value, "ndim", 1) == 2:
        fields = getattr(value, "columns", None)
        if fields is None:
            fields = (notes and notes.column_names) or range(value.shape[1])
        value = dict(zip(fields, np.asarray(value).T, strict=True))
    if isinstance(value, dict) and variable.code is not None:
        names, columns = [f"{variable.name}[{key}]" for key in value], list(value.values())
    elif not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0 or isinstance(value, str):
        raise ValueError(f"{variable.name} is a single value, not a column")
    else:
        names, columns = [variable.name], [value]
    labelled = len(names) == 1 and ([0] if variable.is_labels else variable.is_labels is None)
    return read_each(columns, Table([], rows, len(names), False, names), "data", labelled)


def _with_inherited_precision(table: Table, columns: Iterable[Any]) -> Table:
    """What is made from float32 has its noise, although it is computed in float64."""
    narrow = [each for each in columns if each.dtype.kind == "f" and each.dtype.itemsize < 8]
    if not narrow or table.levels:
        return table
    precision = max(_orthofit.precisions(read_columns(each, "data"))[0] for each in narrow)
    return table._replace(inherited=[(part, precision) for part in range(len(table.parts))])


def _with_gaps(chunks: list[Any], gaps: Array) -> Any:
    (chunk,) = chunks if len(chunks) == 1 else [np.concatenate(chunks)]
    if isinstance(chunk, Coded):
        return Coded(np.where(gaps, np.int32(-1), chunk.codes), chunk.values)
    return np.where(gaps, np.nan, chunk)


def _digest(table: Table) -> str:
    found = hashlib.sha256(np.nan_to_num(as_matrix(table)).astype("<f8").tobytes())
    levels = [list(map(as_level, each.values)) for each in table.levels.values()]
    found.update(repr(levels).encode())
    return found.hexdigest()


def pack_state(state: Any) -> Any:
    """Return a transform's state in built-in types, where a tuple holds an array."""
    if isinstance(state, dict):
        return {key: pack_state(value) for key, value in state.items()}
    if isinstance(state, (list, tuple)):
        return list(map(pack_state, state))
    if isinstance(state, np.ndarray):
        return (state.tolist(),)
    return state.item() if isinstance(state, np.generic) else state


def unpack_state(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: unpack_state(value) for key, value in state.items()}
    if isinstance(state, list):
        return list(map(unpack_state, state))
    return np.array(state[0]) if isinstance(state, tuple) else state
