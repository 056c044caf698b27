"""What one operation sees of its operands, and which rows of its result are missing.

An operation that treats each row on its own sees a stand-in for each null, since a null would
change the type of the result or raise, and those rows are lost. One that deals with gaps, or that
looks at other rows, sees a null in each missing row.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from orthofit._formula import functions, integers
from orthofit._formula.series import as_nullable, with_nan, with_stand_ins
from orthofit._formula.syntax import Form, Part
from orthofit._formula.values import (
    Value,
    agree,
    either,
    is_boolean,
    is_column,
    is_float,
    is_wide,
    length_of,
    missing_in,
    picked,
)
from orthofit._input.arrays import Array

Prepare = Callable[[Value], Any]
"""Returns a column as an operation is to see it."""

_STAND_IN_TOLERANCE = 1e-6
"""Stand-ins change no other row if those differ by no more than this share."""


class Scene(NamedTuple):
    """What all the steps of one evaluation share."""

    rows: int
    index: Any
    """The index of a pandas table, or None."""
    sources: Mapping[str, str]
    """The column of the table that each name in the code stands for."""
    tested: frozenset[str]
    """The names whose missing values the expression asks about, and so deals with."""
    is_format_4: bool
    """Whether the expression was fitted by the rules of that stored format."""

    def series(self, value: Value) -> Any:
        """Return a column of one dimension as a Series, which has the name of its only source."""
        import pandas as pd

        if hasattr(value.data, "iloc") or is_wide(value.data):
            return value.data
        sources = [self.sources[name] for name in value.part.names if name in self.sources]
        name = sources[0] if len(sources) == 1 else None
        return pd.Series(value.data, self.index, name=name, copy=False)

    def held(self, value: Value) -> Any:
        """Return a column in the container that the same code would give it in plain Python."""
        return self.series(value) if value.is_bare else value.data

    def is_tested(self, value: Value) -> bool:
        return value.part.names & self.sources.keys() <= self.tested

    def aligned(self, value: Value) -> Value:
        """Return a Series that has the table's rows in another order in the order of the table."""
        import pandas as pd

        if not (value.is_column and hasattr(value.data, "iloc") and value.data.index.is_unique):
            return value
        index = pd.RangeIndex(self.rows) if self.index is None else self.index
        if index.equals(value.data.index) or index.nlevels != value.data.index.nlevels:
            return value
        order = value.data.index.get_indexer(index)
        if (order < 0).any():
            return value
        lost = None if value.lost is None else value.lost[order]
        return value._replace(data=value.data.iloc[order], lost=lost)

    def shown(self, value: Value) -> Any:
        """Return a column with a null in each missing row."""
        if value.lost is None:
            return self.held(value)
        if not is_wide(value.data):
            return as_nullable(self.series(value)).mask(value.lost)
        if hasattr(value.data, "iloc"):
            return value.data.mask(np.broadcast_to(value.lost[:, None], value.data.shape))
        if isinstance(value.data, np.ndarray) and value.data.dtype.kind in "biuf":
            return np.where(value.lost, np.nan, value.data.T).T
        return value.data

    def hidden(self, value: Value) -> Any:
        """Return a column with a stand-in for each null. A missing condition is false."""
        if is_wide(value.data):
            return value.data
        gaps = value.missing() if is_boolean(value.data) else missing_in(value.data)
        if gaps is None:
            return self.held(value)
        filled = with_stand_ins(self.series(value), gaps)
        if isinstance(value.data, list):
            return filled.tolist()
        is_array = isinstance(value.data, np.ndarray) and not value.is_bare
        return filled.to_numpy() if is_array else filled


class Outcome(NamedTuple):
    """The result of a step."""

    data: Any
    lost: Array | None = None


def applied(part: Part, operands: Sequence[Any]) -> Any:
    """Return the value of a part, given those of its children."""
    if part.form not in (Form.CALL, Form.METHOD):
        return part.build(*operands)
    args, kwargs = part.build(*operands)
    function = operands[0] if part.form is Form.CALL else getattr(operands[0], part.name)
    return function(*args, **kwargs)


class Step:
    """An operation of which some operand reads the rows."""

    def __init__(self, part: Part, operands: Sequence[Value], scene: Scene) -> None:
        self.part = part
        self.operands = operands
        self.scene = scene
        self.columns = [column for operand in operands for column in operand.columns()]

    def arguments(self, prepare: Prepare) -> list[Any]:
        """Return the operands. Each column is a copy, which the operation may write to."""

        def built(value: Value) -> Any:
            if value.members:
                return applied(value.part, list(map(built, value.members)))
            if not value.is_column:
                return value.data
            column = prepare(value)
            return column.copy() if hasattr(column, "copy") else column

        return list(map(built, self.operands))

    def _run(self, prepare: Prepare, is_known: bool) -> Any:
        """Run the operation on prepared columns, in such a way that no integer wraps around."""

        def run(convert: integers.Convert) -> Any:
            return applied(self.part, self.arguments(lambda column: convert(prepare(column))))

        has_integers = any(integers.is_integer(column.data) for column in self.columns)
        if self.scene.is_format_4 or not has_integers:
            return run(integers.unconverted)
        if is_known:
            return integers.of_known_operation(run, self.part.name in functions.ARITHMETIC_METHODS)
        return integers.of_unknown_operation(run, lambda: self.mentions(functions.TEXT_WORDS))

    def mentions(self, words: Collection[str]) -> bool:
        """Return whether the code that the operation runs has one of these names in it."""

        def names_in(part: Part, operands: Sequence[Value]) -> Iterator[str]:
            if part.form is Form.OTHER:
                yield from part.words
            elif part.form is Form.METHOD and not operands[0].reads_rows:
                yield from functions.names_in(getattr(operands[0].data, part.name, None))
            for operand in operands:
                if operand.members:
                    yield from names_in(operand.part, operand.members)
                elif not operand.is_column:
                    yield from functions.names_in(operand.data)

        return any(name in words for name in names_in(self.part, self.operands))

    def missing_with_inputs(self, data: Any) -> Outcome:
        """Return a result that is missing wherever a column is, unless that column is tested.

        What is selected from several columns side by side has only its own gaps.
        """
        lost = None
        is_selection = self.operands[0].reads_rows and (
            self.part.form in (Form.SUBSCRIPT, Form.ATTRIBUTE) or self.part.name == "get"
        )
        for column in self.columns:
            if self._has_moved_gaps(data, column):
                continue
            lost = either(lost, column.lost)
            if self.scene.is_tested(column) or (is_selection and is_wide(column.data)):
                continue
            if (nulls := missing_in(column.data)) is None:
                continue
            if _are_alike_frames(data, column.data):
                # A later step may select a column that has no gap.
                data = data.mask(column.data.isna().to_numpy())
            else:
                lost = either(lost, nulls)
        return Outcome(data, lost)

    def _has_moved_gaps(self, data: Any, column: Value) -> bool:
        """Return whether a result has the rows of a column under other labels, nulls and all."""
        if not hasattr(data, "iloc") or (gaps := column.missing()) is None:
            return False
        series = self.scene.series(column)
        if not hasattr(series, "iloc") or data.index.equals(series.index):
            return False
        nulls = missing_in(data)
        return nulls is not None and nulls.sum() == gaps.sum()

    def elementwise(self, needs_series: bool) -> Outcome:
        """Run an operator or a ufunc. Floats are left as they are, since NaN passes through."""
        scene = self.scene
        arguments = []
        has_only_floats = True
        for operand in self.operands:
            data = operand.data
            if not operand.is_column:
                # The caller's Series is paired with the rows by position.
                is_series = hasattr(data, "to_numpy") and length_of(data)
                arguments.append(data.to_numpy() if is_series else data)
                continue
            if needs_series:
                data = scene.held(operand)
            if not is_float(data):
                has_only_floats = False
                if scene.is_tested(operand):
                    # A comparison with a null is then false, as it is with NaN.
                    data = with_nan(data) if self.part.name == "Compare" else data
                elif missing_in(data) is not None:
                    data = scene.hidden(operand)
            arguments.append(data)
        data = computed(self.part, arguments, scene)
        if has_only_floats and is_float(data) and self.part.name not in ("Pow", "power"):
            lost = None
            for column in self.columns:
                lost = either(lost, column.lost)
            return Outcome(data, lost)
        return self.missing_with_inputs(data)

    def rowwise(self) -> Outcome:
        """Run a method or a function that is known to treat each row on its own."""
        if any(self.scene.is_tested(column) for column in self.columns):
            return self.tried(is_known=True)

        column = self.operands[0]
        if self.part.name in functions.CONVERSIONS and is_float(column.data):
            data = self._run(self.scene.held, is_known=True)
            return Outcome(data, column.lost) if is_float(data) else self.missing_with_inputs(data)
        return self.missing_with_inputs(self._run(self.scene.hidden, is_known=True))

    def across_rows(self) -> Any:
        """Run an operation that is known to look at other rows, and so to expect gaps."""
        return self._run(self.scene.shown, is_known=False)

    def tried(self, is_known: bool = False, prepare: Prepare | None = None) -> Outcome:
        """Run an operation on nulls or on stand-ins, whichever it can take.

        An operation that is given a way to ``prepare`` its columns deals with gaps on purpose.
        """
        scene = self.scene
        gappy = [column for column in self.columns if column.missing() is not None]
        replaced = [column for column in gappy if not is_float(column.data)]
        is_tested = any(map(scene.is_tested, gappy))
        outcome = None
        if replaced and prepare is None and not is_tested:
            outcome = self._on_stand_ins(replaced, is_known)
        if outcome is None:
            try:
                outcome = Outcome(self._run(prepare or scene.shown, is_known))
            except Exception:
                # A missing condition selects nothing, which is harmless to the other rows.
                is_harmless = bool(replaced) and all(is_boolean(column.data) for column in replaced)
                if gappy:
                    outcome = self._on_stand_ins(replaced or gappy, is_known, is_harmless)
                if outcome is None:
                    raise
        if prepare is not None:
            return outcome
        data, lost = self.missing_with_inputs(outcome.data)
        return Outcome(data, either(lost, outcome.lost))

    def _on_stand_ins(
        self, replaced: Sequence[Value], is_known: bool, is_harmless: bool = False
    ) -> Outcome | None:
        """Run the operation with stand-ins in some columns, if those change no other row."""
        scene = self.scene
        gaps = np.zeros(scene.rows, bool)
        for column in replaced:
            if (missing := column.lost if is_wide(column.data) else column.missing()) is not None:
                gaps |= missing
        complete = np.flatnonzero(~gaps)

        def prepare(column: Value) -> Any:
            is_replaced = any(column is other for other in replaced)
            return scene.hidden(column) if is_replaced else scene.shown(column)

        try:
            data = self._run(prepare, is_known)
            if not (is_known or is_harmless):
                if not is_column(data, scene.rows):
                    return None
                if 0 < len(complete) < scene.rows:
                    alone = self._run(lambda column: picked(prepare(column), complete), is_known)
                    if not agree(picked(data, complete), alone, _STAND_IN_TOLERANCE):
                        return None
        except Exception:
            return None
        return Outcome(data, gaps if gaps.any() else None)

    def has_one_index(self) -> bool:
        """Return whether all the columns that pandas holds have the same index."""
        held = (self.scene.held(column) for column in self.columns)
        indexes = [column.index for column in held if hasattr(column, "iloc")]
        return all(index.equals(indexes[0]) for index in indexes[1:])

    def has_no_complete_row(self) -> bool:
        """Return whether every row lacks some input, so that no stand-in may exist."""
        gaps = None
        for column in self.columns:
            gaps = either(gaps, column.lost if is_wide(column.data) else column.missing())
        return gaps is not None and bool(gaps.all())


def computed(part: Part, operands: Sequence[Any], scene: Scene) -> Any:
    """Return the value of an operator or a ufunc, in such a way that no integer wraps around."""
    if scene.is_format_4 or not any(map(integers.is_integer, operands)):
        return applied(part, operands)
    return integers.of_known_operation(
        lambda convert: applied(part, list(map(convert, operands))), may_overflow=True
    )


def _are_alike_frames(first: Any, second: Any) -> bool:
    are_frames = hasattr(first, "iloc") and hasattr(second, "iloc") and first.ndim == 2
    return are_frames and first.shape == second.shape
