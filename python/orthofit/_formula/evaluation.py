"""The one pass over an expression, from its leaves up.

Beside each part's value, the pass finds which rows are missing, which other rows the value depends
on, and whether it is plain data. Such a part is computed only once, when the model is fitted.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from orthofit._formula import functions
from orthofit._formula.functions import Reach
from orthofit._formula.probing import treats_rows_apart
from orthofit._formula.series import without_nulls
from orthofit._formula.syntax import Form, Part
from orthofit._formula.values import (
    LONGEST_LEARNT,
    either,
    is_boolean,
    is_column,
    is_float,
    is_scalar,
    length_of,
    missing_in,
    unwrapped,
)
from orthofit._input.arrays import Array
from orthofit._input.sample import as_matrix, read_columns
from orthofit._input.tables import check_same_index

_ARITHMETIC = ("Add", "Sub", "USub", "Div", "FloorDiv", "Pow")
"""The operators that take booleans as 0 and 1."""


class Value(NamedTuple):
    """The value of a part, and what the pass knows of it."""

    data: Any
    part: Part
    is_column: bool = False
    reads_rows: bool = False
    """Whether it is a column, or something like ``t.dt`` that stands for one."""
    lost: Array | None = None
    """The rows that are missing, although ``data`` has a value there."""
    reach: Reach = Reach.ROW
    members: tuple["Value", ...] = ()
    """The entries of a list or a tuple that holds columns."""

    def columns(self) -> Iterator["Value"]:
        if self.is_column:
            yield self
        for member in self.members:
            yield from member.columns()


@dataclass
class Pass:
    """One evaluation of an expression on one table."""

    columns: Mapping[str, Any]
    """A NumPy array of floats or a pandas Series, for each name that means a column."""
    context: Mapping[str, Any]
    """The caller's names, and the parts that have been computed already, by their text."""
    rows: int
    index: Any
    """That of a pandas table, or None."""
    state: dict[str, Any]
    """What formulaic's transforms have learnt, by their text."""
    tested: frozenset[str] = frozenset()
    """The columns whose missing values the expression asks about, and so deals with."""
    is_learning: bool = False
    is_stream: bool = False
    observed: Array | None = None
    """The rows that transforms learn from, if not all."""
    sums_booleans: bool = True
    extends_splines: bool = False
    """Whether ``bs`` goes on beyond its ends, as it must for the rows that a fold leaves out."""
    plain: dict[str, Any] = field(default_factory=dict)
    """The parts that were found to be plain data, by their text."""

    def value(self, part: Part) -> Value:
        if part.form is Form.LITERAL:
            return Value(part.build(), part)
        if part.form is Form.FUNCTION:
            return Value(functions.function_named(part.name, self.context), part)
        if part.form is Form.NAME and part.name in self.columns:
            return Value(self.columns[part.name], part, True, True)

        reads_columns = not part.names.isdisjoint(self.columns)
        if part.text in self.context and not (self.is_learning and reads_columns):
            found = Value(self.context[part.text], part)
        elif part.form is Form.NAME:
            return Value(functions.built_in(part.name), part)
        else:
            found = self._computed(part, [self.value(child) for child in part.children])

        if found.is_column or found.members or not part.names | part.functions:
            return found
        length = length_of(found.data)
        is_short = length is not None and (length <= LONGEST_LEARNT or not found.reads_rows)
        if not (is_short or is_scalar(found.data)):
            return found
        self.plain[part.text] = found.data
        return Value(found.data, part, reach=Reach.STATISTIC if reads_columns else Reach.ROW)

    def _computed(self, part: Part, children: list[Value]) -> Value:
        if not any(child.reads_rows for child in children):
            data = _applied(part, [child.data for child in children])
            return Value(data, part, reach=_reach_of(children))
        if part.form is Form.CONTAINER:
            data = part.build(*(self._shown(child) for child in children))
            return Value(data, part, False, True, None, _reach_of(children), tuple(children))
        if part.form is Form.OPERATOR and part.name != "MatMult":
            return self._operator(part, children)
        first = children[0]
        if part.form in (Form.CALL, Form.METHOD) and not first.reads_rows:
            function = first.data if part.form is Form.CALL else getattr(first.data, part.name)
            return self._call(function, part, children)
        is_accessor = first.reads_rows and not (first.is_column or first.members)
        if is_accessor or (first.reads_rows and part.form in (Form.METHOD, Form.ATTRIBUTE)):
            return self._member(part, children)
        return self._probed(part, children, is_from_library=True)

    def _result(self, data: Any, part: Part, lost: Array | None, reach: Reach) -> Value:
        return Value(data, part, is_column(data, self.rows), True, lost, reach)

    def _series(self, column: Any) -> Any:
        """Return a column as pandas holds it, which is how functions and methods see it."""
        if type(column) is not np.ndarray or column.ndim != 1:
            return column
        import pandas as pd

        return pd.Series(column, self.index, copy=False)

    def _shown(self, value: Value) -> Any:
        """Return a value for something that deals with missing values, with NaN in each of them."""
        if not value.is_column:
            return value.data
        column = self._series(value.data)
        if value.lost is None or not hasattr(column, "mask"):
            return column
        return (column.astype(float) if is_boolean(column) else column).mask(value.lost)

    def _is_tested(self, value: Value) -> bool:
        return value.part.names & self.columns.keys() <= self.tested

    def _hidden(self, value: Value, keeps_nan: bool) -> tuple[Any, Array | None]:
        """Return a value for something that would mistake a missing one, and the rows that are.

        A null would change the type of the result or raise, so it is filled in.
        """
        if not value.is_column or self._is_tested(value) or (keeps_nan and is_float(value.data)):
            return value.data, value.lost
        if (gaps := missing_in(value.data)) is None:
            return value.data, value.lost
        return without_nulls(self._series(value.data), gaps), either(value.lost, gaps)

    def _gaps(self, values: Sequence[Value]) -> Array | None:
        """Return the rows in which some column among ``values`` is missing, and not tested."""
        gaps = None
        for column in (column for value in values for column in value.columns()):
            gaps = either(gaps, column.lost)
            if not self._is_tested(column):
                gaps = either(gaps, missing_in(column.data))
        return gaps

    def _reach_of_operands(self, operands: Sequence[Value]) -> Reach:
        """Return the reach of values that are paired row by row, of which some may be
        the caller's."""
        reach = _reach_of(operands)
        for value in operands:
            if not value.reads_rows and (length_of(value.data) or 0) > 1:
                check_same_index(self.index, value.data, value.part.text)
                reach |= Reach.OUTSIDE | Reach.THIS_TABLE
            elif value.reads_rows and not value.is_column:
                reach |= Reach.UNKNOWN
        return reach

    def _elementwise(
        self, part: Part, children: list[Value], operands: list[Value], apply: Callable[..., Any]
    ) -> Value:
        """Evaluate an operator or a ufunc. The ``operands`` are the last of its children."""
        reach, lost = self._reach_of_operands(operands), None
        given = [child.data for child in children[: len(children) - len(operands)]]
        for operand in operands:
            data, gaps = self._hidden(operand, keeps_nan=True)
            is_outside = not operand.reads_rows and hasattr(data, "to_numpy") and length_of(data)
            given.append(data.to_numpy() if is_outside else data)
            lost = either(lost, gaps)
        data = apply(*given)
        # Arithmetic passes NaN on, but for a power of 0.
        if not is_float(data) or part.name in ("Pow", "power"):
            lost = either(lost, self._gaps(operands))
        return self._result(data, part, lost, reach)

    def _operator(self, part: Part, operands: list[Value]) -> Value:
        if part.name in _ARITHMETIC and self.sums_booleans:
            operands = [
                each._replace(data=each.data.astype(float)) if is_boolean(each.data) else each
                for each in operands
            ]
        if any(hasattr(each.data, "iloc") for each in operands if each.is_column):
            operands = [
                each._replace(data=self._series(each.data)) if each.is_column else each
                for each in operands
            ]
        return self._elementwise(part, operands, operands, part.build)

    def _call(self, function: Any, part: Part, children: list[Value]) -> Value:
        arguments = children[1:]
        if function is functions.built_in("I") and len(arguments) == 1:
            return arguments[0]
        if functions.is_stateful(function):
            return self._transform(function, part, children)
        if function is functions.lag:
            args, kwargs = part.build(*map(self._shown, children))
            reach = functions.reach_of_method("lag", args[1:], kwargs) | _reach_of(arguments)
            return self._result(function(*args, **kwargs), part, None, reach)

        is_from_library = functions.is_from_library(function)
        name = getattr(function, "__name__", "") if is_from_library else ""
        is_ufunc = isinstance(function, np.ufunc) and function.signature is None
        if not (is_ufunc or name in functions.ROW_FUNCTIONS):
            return self._probed(part, children, is_from_library)
        if name in functions.TESTS or name in functions.FILLS:
            return self._dealing_with_gaps(part, children, 1, 1 if name == "where" else None)
        return self._elementwise(part, children, arguments, lambda *given: _applied(part, given))

    def _dealing_with_gaps(
        self, part: Part, children: list[Value], first: int, condition: int | None
    ) -> Value:
        """Evaluate a test or a fill of the children from ``first`` on. One may be a condition."""
        given, lost = list(map(self._shown, children)), None
        if condition is not None and condition < len(children):
            given[condition], lost = self._hidden(children[condition], keeps_nan=False)
        if part.name in functions.LOOKUPS:
            reach = _reach_of_lookup(children)
        else:
            reach = self._reach_of_operands(children[first:])
        return self._result(_applied(part, given), part, lost, reach)

    def _member(self, part: Part, children: list[Value]) -> Value:
        """Evaluate an attribute or a method of a column, or anything of an accessor."""
        owner, name = children[0], part.name
        given = list(map(self._shown, children))
        if not owner.is_column:
            return self._of_accessor(part, children, given)
        if name in functions.TESTS or name in functions.FILLS:
            return self._dealing_with_gaps(
                part, children, 0, 1 if name in ("where", "mask") else None
            )
        if name not in functions.ROW_METHODS and name not in functions.ROW_ATTRIBUTES:
            reach = _reach_of(children)
            if name != "groupby":
                reach |= _reach_of_member(part, given)
            return self._result(_applied(part, given), part, None, reach)

        column, lost = self._hidden(owner, keeps_nan=False)
        data = _applied(part, [self._series(column), *given[1:]])
        if name in functions.LOOKUPS:
            return self._result(data, part, lost, _reach_of_lookup(children))
        lost = either(lost, self._gaps(children[1:]))
        return self._result(data, part, lost, self._reach_of_operands(children))

    def _of_accessor(self, part: Part, children: list[Value], given: list[Any]) -> Value:
        """Evaluate something of ``t.dt``, ``x.groupby(g)``, ``x.rolling(3)`` or the like."""
        owner, reach = children[0], _reach_of(children)
        if owner.part.name == "groupby":
            reach |= _reach_of_member(part, given) & ~(Reach.UNGROUPED | Reach.ORDER)
        elif owner.part.name not in functions.ROW_ATTRIBUTES and not reach & Reach.OTHER_ROWS:
            reach |= Reach.UNKNOWN
        lost = either(owner.lost, self._gaps(children[1:]))
        return self._result(_applied(part, given), part, lost, reach)

    def _probed(self, part: Part, children: list[Value], is_from_library: bool) -> Value:
        """Evaluate something that only trying it on other rows can tell about."""

        def changed(value: Value, change: Callable[[Any], Any]) -> Any:
            if value.members:
                return value.part.build(*(changed(each, change) for each in value.members))
            return change(self._shown(value)) if value.is_column else value.data

        def trial(change: Callable[[Any], Any]) -> Any:
            return _applied(part, [changed(child, change) for child in children])

        found = self._result(trial(lambda column: column), part, None, _reach_of(children))
        if not found.is_column:
            return found._replace(reach=found.reach | Reach.UNKNOWN)

        # The user's own function may fill gaps on purpose. One that answers yes or no hides them,
        # unless that is the very question.
        lost = self._gaps(children)
        if lost is not None and not is_from_library:
            answers = np.asarray(found.data) if is_boolean(found.data) else None
            if answers is None or np.array_equal(answers, lost) or np.array_equal(answers, ~lost):
                lost = None

        reach = found.reach
        columns = [column.data for child in children for column in child.columns()]
        if self.is_learning and not treats_rows_apart(trial, columns, found.data, self.is_stream):
            is_running = part.name.startswith("cum") and is_from_library
            reach |= functions.reach_of_method(part.name, (), {}) if is_running else Reach.UNKNOWN
        return found._replace(lost=lost, reach=reach)

    def _transform(self, function: Any, part: Part, children: list[Value]) -> Value:
        """Evaluate a transform that keeps a state. Those of numbers learn from the observations."""
        args, kwargs = part.build(*map(self._shown, children))
        state, reach = self.state.setdefault(part.text, {}), _reach_of(children)
        if (name := functions.transform_name(function)) is None:
            data = function(*args, **kwargs, _state=state, _context=self.context)
            is_learnt = bool(state) and function is not functions.built_in("C")
            reach |= Reach.STATISTIC if is_learnt else Reach.ROW
            return self._result(data, part, self._gaps(children), reach)

        reach |= functions.reach_of_transform(name, args, kwargs)
        if name == "bs" and self.extends_splines:
            kwargs = {"extrapolation": "extend"} | kwargs
        table = read_columns(unwrapped(args[0]), "its argument")
        values = as_matrix(table)
        gaps = missing_in(values)
        values = values[:, 0] if table.is_vector else values
        usable = np.ones(self.rows, bool) if gaps is None else ~gaps
        if self.observed is not None:
            usable &= np.isin(np.arange(self.rows), self.observed, kind="table")
        if usable.any() and not usable.all():
            # One NaN would make every centre NaN, and a row that is left out may be beyond the
            # ends.
            function(values[usable], *args[1:], _state=state, **kwargs)
            values[~usable] = values[usable.argmax()]
        return self._result(function(values, *args[1:], _state=state, **kwargs), part, gaps, reach)


def _applied(part: Part, given: Sequence[Any]) -> Any:
    """Return the value of a part, given those of its children."""
    if part.form not in (Form.CALL, Form.METHOD):
        return part.build(*given)
    args, kwargs = part.build(*given)
    function = given[0] if part.form is Form.CALL else getattr(given[0], part.name)
    return function(*args, **kwargs)


def _reach_of(values: Sequence[Value]) -> Reach:
    reach = Reach.ROW
    for value in values:
        if value.reach:
            reach |= value.reach
    return reach


def _reach_of_member(part: Part, given: Sequence[Any]) -> Reach:
    if part.form is Form.METHOD:
        return functions.reach_of_method(part.name, *part.build(*given))
    return Reach.UNKNOWN


def _reach_of_lookup(children: Sequence[Value]) -> Reach:
    """Return the reach of a method that looks each row up in its arguments."""
    is_among_rows = any(argument.reads_rows for argument in children[1:])
    return _reach_of(children) | (Reach.UNKNOWN if is_among_rows else Reach.ROW)


def tested_in(tree: Part) -> frozenset[str]:
    """Return the names that are given to a test for missing values."""
    tests = (part for part in tree.walk() if part.name in functions.TESTS and part.children)
    return frozenset().union(*(part.names for part in tests))
