"""The one pass over an expression, from its leaves up.

Beside each part's value, the pass finds which rows are missing, which other rows the value depends
on, and whether it is plain data. Such a part is computed only once, when the model is fitted.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from orthofit._formula import functions, shifts
from orthofit._formula.functions import Reach
from orthofit._formula.gaps import may_fill_gaps, tested_or_filled
from orthofit._formula.probing import Ingredients, Probe
from orthofit._formula.series import with_nan
from orthofit._formula.steps import Outcome, Scene, Step, applied, computed
from orthofit._formula.syntax import Deferred, Form, Part
from orthofit._formula.transforms import on_observations
from orthofit._formula.values import (
    LONGEST_LEARNT,
    Value,
    dtype_kind,
    either,
    holds_columns,
    is_boolean,
    is_column,
    is_scalar,
    is_table,
    is_wide,
    length_of,
    rows_in,
)
from orthofit._input.arrays import Array
from orthofit._input.panel import Panel
from orthofit._input.tables import check_same_index

_ARITHMETIC = ("Add", "Sub", "USub", "Div", "FloorDiv", "Pow")
"""The operators that take booleans as 0 and 1."""

_LONGEST_BY_CHANCE = 10
"""A list of the caller's that is this short may be as long as the table by chance."""

_FILL_ARGUMENTS = re.compile(r"\b(limit|method)=")
"""The arguments that make a fill look at other rows."""


@dataclass
class Pass:
    """One evaluation of an expression on one table."""

    columns: Mapping[str, Any]
    """A NumPy array of numbers or a pandas Series, for each name that means a column."""
    context: Mapping[str, Any]
    """The caller's names, and the parts that have been computed already, by their text."""
    scene: Scene
    state: dict[str, Any] = field(default_factory=dict)
    """What formulaic's transforms have learnt, by their text."""
    is_learning: bool = False
    is_stream: bool = False
    observed: Array | None = None
    """The rows that transforms learn from, or None for all."""
    extends_splines: bool = False
    """Whether ``bs`` goes on beyond its ends, as it must for the rows that a fold leaves out."""
    plain: dict[str, Any] = field(default_factory=dict)
    """The parts that were found to be plain data, by their text."""
    settled: dict[str, Value] = field(default_factory=dict)
    """The columns that a probe starts from, by their text: inputs, lags and transforms."""
    record: dict[str, Value] | None = None
    """Receives every column that is computed, by its text."""
    panel: Panel | None = None
    without_source: dict[str, Array] = field(default_factory=dict)
    """For each shift in the panel, by its text, the rows that a gap in time gives no value."""

    @classmethod
    def without_table(cls, context: Mapping[str, Any]) -> "Pass":
        """Return a pass that can compute the parts that read no column."""
        return cls({}, context, Scene(0, None, {}, frozenset(), is_format_4=False))

    def result(self, tree: Part) -> Value:
        """Return the value of a whole expression."""
        return self._probed(self.value(tree))

    def value(self, part: Part) -> Value:
        if part.form is Form.LITERAL:
            return Value(part.build(), part)
        if part.form is Form.FUNCTION:
            return Value(functions.function_named(part.name, self.context), part)
        if part.text in self.settled:
            return self.settled[part.text]
        if part.form is Form.NAME and part.name in self.columns:
            column = self.columns[part.name]
            is_bare = type(column) is np.ndarray
            value = Value(column, part, is_column=True, reads_rows=True, is_bare=is_bare)
            self.settled[part.text] = value
            return value

        reads_columns = not part.names.isdisjoint(self.columns)
        if part.text in self.context and not (self.is_learning and reads_columns):
            value = Value(self.context[part.text], part)
        elif part.form is Form.NAME:
            return Value(functions.built_in(part.name), part)
        elif part.form is Form.OTHER:
            value = self._computed(part, list(map(self._inside_closure, part.children)))
        else:
            value = self._computed(part, list(map(self.value, part.children)))

        if value.is_column:
            if self.record is not None:
                self.record[part.text] = value
            return value
        if not self._is_plain(value):
            return value
        self.plain[part.text] = value.data
        reach = Reach.STATISTIC if reads_columns else Reach.ROW
        if not value.reads_rows and length_of(value.data) == self.scene.rows:
            reach |= value.reach & Reach.UNTESTED
        return Value(value.data, part, reach=reach)

    def _is_plain(self, value: Value) -> bool:
        if not (value.part.names or value.part.functions):
            return False
        if (length := length_of(value.data)) is None:
            return is_scalar(value.data)
        if not value.reads_rows:
            return True
        if value.part.form is Form.CONTAINER or length > LONGEST_LEARNT:
            return False
        return not holds_columns(value.data, self.scene.rows)

    def _inside_closure(self, part: Part) -> Value:
        """Return an operand of a lambda or a comprehension.

        What it takes from a column or a table is computed once. Any other call is made each time
        that it is reached, since it may draw a random number.
        """
        if not part.has_call or not part.names.isdisjoint(self.columns):
            return self.value(part)
        for inner in part.walk():
            data = self.context.get(inner.text)
            is_stored = bool(inner.children) and inner.text in self.context
            if is_stored or is_table(data) or length_of(data) == self.scene.rows:
                return self.value(part)
        leaves = (leaf for leaf in part.walk() if leaf.form in (Form.NAME, Form.FUNCTION))
        return Value(Deferred(part, {leaf.name: self.value(leaf).data for leaf in leaves}), part)

    def _computed(self, part: Part, operands: list[Value]) -> Value:
        if not any(operand.reads_rows for operand in operands):
            return self._without_rows(part, operands)
        if part.form is Form.METHOD and _lacks_method(operands[0], part.name):
            operands[0] = operands[0]._replace(is_bare=True)
        step = Step(part, operands, self.scene)
        try:
            return self._dispatched(step)
        except Exception:
            if not step.has_no_complete_row():
                raise
        rows = self.scene.rows
        blank = Outcome(np.full(rows, np.nan), np.ones(rows, bool))
        return self._value_of(step, blank, _reach_of(operands))._replace(is_bare=True)

    def _without_rows(self, part: Part, operands: list[Value]) -> Value:
        """Evaluate a part of which no operand is a column of the table."""
        arguments = [operand.data for operand in operands]
        reach = _reach_of(operands)
        if part.form is Form.OPERATOR:
            return Value(computed(part, arguments, self.scene), part, reach=reach)
        if self.panel is not None and part.form is Form.CALL and shifts.is_shift(arguments[0]):
            raise ValueError(
                f"in a panel, {part.text} must read a column of the data; add its values to the "
                "table first"
            )
        if part.has_call and any(rows_in(data) == self.scene.rows for data in arguments):
            # This may be a lag of one of the caller's arrays.
            reach |= Reach.UNTESTED
        return Value(applied(part, arguments), part, reach=reach)

    def _dispatched(self, step: Step) -> Value:
        part = step.part
        first = step.operands[0]
        if part.form is Form.CONTAINER:
            data = part.build(*(operand.data for operand in step.operands))
            reach = _reach_of(step.operands)
            return Value(data, part, reads_rows=True, reach=reach, members=tuple(step.operands))
        if part.form is Form.OPERATOR and part.name != "MatMult" and _are_paired(step.operands):
            return self._operator(step)
        if part.form is Form.CALL and not first.reads_rows:
            return self._call(first.data, step)
        if part.form is Form.METHOD and not first.reads_rows:
            return self._call(getattr(first.data, part.name), step)
        if part.form in (Form.METHOD, Form.ATTRIBUTE) and first.is_column:
            return self._member(step)
        if part.form in (Form.METHOD, Form.ATTRIBUTE, Form.SUBSCRIPT) and first.members:
            return self._of_accessor(step)
        return self._unknown(step)

    def _value_of(self, step: Step, outcome: Outcome, reach: Reach) -> Value:
        if is_column(outcome.data, self.scene.rows):
            return Value(outcome.data, step.part, True, True, outcome.lost, reach)
        members = tuple(step.operands)
        return Value(outcome.data, step.part, reads_rows=True, reach=reach, members=members)

    def _reach_of_paired(self, operands: Sequence[Value]) -> Reach:
        """Return the reach of operands that are paired row by row. Some may be the caller's."""
        reach = _reach_of(operands)
        for operand in operands:
            if operand.is_column or operand.part.form is Form.LITERAL:
                continue
            if operand.reads_rows or callable(operand.data):
                reach |= Reach.UNTESTED
            elif (length := rows_in(operand.data) or 0) > 1:
                check_same_index(self.scene.index, operand.data, operand.part.text)
                is_long = length == self.scene.rows and length > _LONGEST_BY_CHANCE
                if is_long or (length == self.scene.rows and hasattr(operand.data, "iloc")):
                    reach |= Reach.OUTSIDE | Reach.THIS_TABLE
                else:
                    reach |= Reach.UNTESTED
        return reach

    def _operator(self, step: Step) -> Value:
        operands = step.operands
        takes_numbers = step.part.name in _ARITHMETIC and not self.scene.is_format_4
        if takes_numbers and any(is_boolean(operand.data) for operand in operands):
            step = Step(step.part, list(map(_as_number, operands)), self.scene)
        return self._elementwise(step, operands)

    def _elementwise(self, step: Step, operands: Sequence[Value]) -> Value:
        """Evaluate an operator or a ufunc of some ``operands``."""
        reach = self._reach_of_paired(operands)
        has_series = any(hasattr(column.data, "iloc") for column in step.columns)
        if has_series and not step.has_one_index():
            # pandas would pair the rows by their labels, and the gaps must go with them.
            step = Step(step.part, list(map(self.scene.aligned, step.operands)), self.scene)
        outcome = step.elementwise(needs_series=has_series or self.scene.is_format_4)
        value = self._value_of(step, outcome, reach)
        is_vector = type(value.data) is np.ndarray and value.data.ndim == 1
        if is_vector and any(column.is_bare for column in step.columns):
            return value._replace(is_bare=True)
        return value

    def _call(self, function: Any, step: Step) -> Value:
        """Evaluate a call of a function, which is the first operand or an attribute of it."""
        arguments = step.operands[1:]
        if function is functions.built_in("I") and len(arguments) == 1:
            return arguments[0]
        if functions.is_stateful(function):
            return self._transform(function, step)
        if shifts.is_shift(function):
            return self._shift(function, step)
        if not _are_paired(arguments):
            return self._unknown(step)

        name = functions.library_name(function)
        is_ufunc = isinstance(function, np.ufunc) and function.signature is None
        if name in functions.TESTS or name in functions.FILLS:
            if is_ufunc or name in functions.ROW_FUNCTIONS:
                return self._dealing_with_gaps(step, name, arguments)
        elif is_ufunc:
            return self._elementwise(step, arguments)
        elif name in functions.ROW_FUNCTIONS:
            return self._value_of(step, step.rowwise(), self._reach_of_paired(arguments))
        elif name in functions.RUNNING and not is_wide(arguments[0].data):
            return self._across_rows(step, name)
        return self._unknown(step)

    def _member(self, step: Step) -> Value:
        """Evaluate an attribute or a method of a column."""
        name = step.part.name
        column = step.operands[0]
        if name in functions.TESTS or name in functions.FILLS:
            return self._dealing_with_gaps(step, name, step.operands)
        if name == "groupby" or (name in functions.ACROSS_ROWS and not is_wide(column.data)):
            return self._across_rows(step, name)
        if name in functions.ROW_ACCESSORS:
            return self._value_of(step, Outcome(step.across_rows()), column.reach)
        if name in functions.LOOKUPS:
            if may_fill_gaps(step) or any(value.reads_rows for value in step.operands[1:]):
                return self._unknown(step)
            return self._value_of(step, step.rowwise(), _reach_of(step.operands))
        if name in functions.ROW_METHODS:
            return self._value_of(step, step.rowwise(), self._reach_of_paired(step.operands))
        return self._unknown(step)

    def _of_accessor(self, step: Step) -> Value:
        """Evaluate something of ``t.dt``, ``x.groupby(g)``, ``x.rolling(3)`` or the like."""
        accessor, *arguments = step.operands
        if accessor.part.form is Form.ATTRIBUTE and accessor.part.name in functions.ROW_ACCESSORS:
            outcome = step.rowwise()
            if not is_column(outcome.data, self.scene.rows):
                return self._unknown(step)
            reach = accessor.reach | self._reach_of_paired(arguments)
            if is_wide(outcome.data):
                # Which columns it has may depend on all the rows.
                reach |= Reach.UNTESTED
            return self._value_of(step, outcome, reach)
        if accessor.part.name == "groupby" and accessor.part.text in self.settled:
            return self._across_rows(step, step.part.name, is_grouped=True)
        if accessor.part.text in self.settled:
            return self._across_rows(step, None)
        return self._unknown(step)

    def _across_rows(self, step: Step, name: str | None, is_grouped: bool = False) -> Value:
        """Evaluate a lag, a running value, a window or a grouping.

        The ``name`` says which, or is None if the accessor has settled that.
        """
        reach = self._probed_reach(step.operands)
        if name is not None and name != "groupby":
            args: Sequence[Any] = ()
            kwargs: Mapping[str, Any] = {}
            if step.part.form in (Form.CALL, Form.METHOD):
                args, kwargs = step.part.build(*(operand.data for operand in step.operands))
            # A function has the column as its first argument, and a method does not.
            options = args if step.operands[0].reads_rows else args[1:]
            method_reach = functions.reach_of_method(name, options, kwargs)
            if is_grouped:
                method_reach &= ~(Reach.UNGROUPED | Reach.ORDER)
            reach |= method_reach
        value = self._value_of(step, Outcome(step.across_rows()), reach)
        if not value.is_column and (rows_in(value.data) is not None or is_scalar(value.data)):
            # This is a summary, which no later step needs to build again.
            return value._replace(members=())
        self.settled[step.part.text] = value
        return value

    def _shift(self, function: Any, step: Step) -> Value:
        """Evaluate a lag, a lead or a difference."""
        if self.is_learning:
            for column in step.columns:
                _check_shiftable(function.__name__, column)
        # pandas will pair the result with other columns by its index, so an array gets the table's.
        operands = [operand._replace(is_bare=operand.is_column) for operand in step.operands]
        step = Step(step.part, operands, self.scene)
        if self.panel is None:
            return self._across_rows(step, function.__name__)
        return self._in_panel(function, step, self.panel)

    def _in_panel(self, function: Any, step: Step, panel: Panel) -> Value:
        """Evaluate a lag, a lead or a difference by unit and time."""
        reach = self._probed_reach(step.operands)
        # The shift is by position, so a Series in another order is first put in the table's.
        step = Step(step.part, list(map(self.scene.aligned, step.operands)), self.scene)
        args, kwargs = step.part.build(*step.arguments(self.scene.shown))
        inner = self.rows_without_source(step.part.children)
        shifted = shifts.in_panel(function, args, kwargs, panel, inner)
        reach |= Reach.LATER if shifted.looks_ahead else Reach.EARLIER
        self.without_source[step.part.text] = shifted.without_source
        self.settled[step.part.text] = self._value_of(step, Outcome(shifted.data), reach)
        return self.settled[step.part.text]

    def rows_without_source(self, parts: Sequence[Part]) -> Array | None:
        """Return the rows that a gap in time gives no value, by the outermost shifts."""
        rows = None
        for part in parts:
            for inner in part.walk(lambda each: each.text in self.without_source):
                rows = either(rows, self.without_source.get(inner.text))
        return rows

    def _dealing_with_gaps(self, step: Step, name: str, paired: Sequence[Value]) -> Value:
        """Evaluate a test or a fill, of which the ``paired`` operands have a value for each row."""
        if name in functions.LOOKUPS and not any(value.reads_rows for value in paired[1:]):
            reach = _reach_of(paired)
        else:
            reach = self._reach_of_paired(paired)
        if _FILL_ARGUMENTS.search(step.part.text):
            reach |= Reach.UNTESTED
        return self._value_of(step, tested_or_filled(step, name), reach)

    def _unknown(self, step: Step) -> Value:
        """Evaluate something that only a trial on other rows can tell about."""
        scene = self.scene
        name = step.part.name
        is_method = step.part.form is Form.METHOD
        if name in functions.NAN_SUMMARIES:
            outcome = step.tried(prepare=lambda column: with_nan(scene.shown(column)))
        elif is_method and (
            name == "concat" or (name in functions.SKIPPING_GAPS and step.operands[0].is_column)
        ):
            outcome = step.tried(prepare=scene.shown)
        else:
            outcome = step.tried(prepare=scene.shown if may_fill_gaps(step) else None)
        return self._value_of(step, outcome, _reach_of(step.operands) | Reach.UNTESTED)

    def _transform(self, function: Any, step: Step) -> Value:
        """Evaluate a transform that keeps a state. Those of numbers learn from the observations."""
        args, kwargs = step.part.build(*step.arguments(self.scene.shown))
        state = self.state.setdefault(step.part.text, {})
        reach = self._probed_reach(step.operands)
        name = functions.transform_name(function)
        if name is None:
            data = function(*args, **kwargs, _state=state, _context=self.context)
            outcome = step.missing_with_inputs(data)
            if state and function is not functions.built_in("C"):
                reach |= Reach.STATISTIC
        else:
            reach |= functions.reach_of_transform(name, args, kwargs)
            if name == "bs" and self.extends_splines:
                kwargs = {"extrapolation": "extend"} | kwargs
            outcome = on_observations(
                function, args, kwargs | {"_state": state}, self.scene.rows, self.observed
            )
        value = self._value_of(step, outcome, reach)
        if value.is_column:
            self.settled[step.part.text] = value
        return value

    def _probed_reach(self, operands: Sequence[Value]) -> Reach:
        """Return the reach of the operands of a step that no probe can look through."""
        reach = Reach.ROW
        for operand in operands:
            if operand.part.form is Form.CONTAINER and operand.members:
                reach |= self._probed_reach(operand.members)
            elif operand.reads_rows:
                reach |= self._probed(operand).reach
            else:
                reach |= operand.reach & ~Reach.UNTESTED
        return reach

    def _probed(self, value: Value) -> Value:
        """Return a value with the reach that trials show, if it has steps that are unknown."""
        if not value.reach or not value.reach & Reach.UNTESTED:
            return value
        value = value._replace(reach=value.reach & ~Reach.UNTESTED)
        if not self.is_learning:
            return value
        if not is_column(value.data, self.scene.rows):
            return value._replace(reach=value.reach | Reach.UNKNOWN)
        return value._replace(reach=value.reach | self._probe_of(value).reach())

    def _probe_of(self, value: Value) -> Probe:
        def rerun(columns: dict[str, Value], context: dict[str, Any], scene: Scene) -> Value:
            trial = Pass(self.columns, context, scene, self.state, settled=columns)
            return trial.value(value.part)

        settled = {text: column for text, column in self.settled.items() if column.is_column}
        inputs = Ingredients.of(value.part, settled, self.plain, self.context, self.scene.rows)
        return Probe(value, inputs, self.scene, rerun, self.is_stream)


def _reach_of(values: Sequence[Value]) -> Reach:
    reach = Reach.ROW
    for value in values:
        if value.reach:
            reach |= value.reach
    return reach


def _are_paired(operands: Sequence[Value]) -> bool:
    """Return whether each operand that reads the rows is a column."""
    return all(operand.is_column or not operand.reads_rows for operand in operands)


def _lacks_method(value: Value, name: str) -> bool:
    """Return whether a column is a NumPy vector that only as a Series has a method."""
    is_vector = value.is_column and type(value.data) is np.ndarray and value.data.ndim == 1
    return is_vector and not hasattr(value.data, name)


def _check_shiftable(name: str, column: Value) -> None:
    """Refuse several columns, and numbers that a shift would no longer mark as levels."""
    if is_wide(column.data):
        raise ValueError(
            f"{name} takes one column, and {column.part.text} is several; put it innermost, as in "
            f"poly({name}(x), 2)"
        )
    notes = getattr(column.data, "__formulaic_metadata__", None)
    if notes and notes.kind.value == "categorical" and dtype_kind(column.data) in tuple("iufMm"):
        raise ValueError(
            f"{name} would take the levels of {column.part.text} for numbers; put it innermost, "
            f"as in C({name}(x))"
        )


def _as_number(value: Value) -> Value:
    return value._replace(data=value.data.astype(float)) if is_boolean(value.data) else value
