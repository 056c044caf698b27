"""The fit that a question is put to, and how its inputs come from the columns of a table."""

import dataclasses
import difflib
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._design.method import Method
from orthofit._formula import functions
from orthofit._formula.series import as_series, kind_of
from orthofit._formula.syntax import parts_of
from orthofit._formula.variables import Evaluation, Variable, sources_of
from orthofit._input.arrays import Array
from orthofit._input.data import Data
from orthofit._input.factors import levels_at, read_factors
from orthofit._input.labels import Coded, Level
from orthofit._input.sample import as_matrix, linear_layout
from orthofit._input.tables import Table
from orthofit._model.effects import Effects
from orthofit._report.summary import Described
from orthofit._terms.levels import Levels
from orthofit._terms.survey import with_known_levels

MOST_WEIGHTS = 50_000_000
"""The limit on a question's estimates times the fit's coefficients. That many take 400 MB."""


class Subject(Protocol):
    """What a question needs of a `Fit`."""

    _design: Design
    _core: _orthofit.Fitted
    _method: Method
    _effects: Effects

    def _described(self) -> list[Described]: ...


class InputGroup(NamedTuple):
    """The inputs of a model that one column or one expression gives."""

    name: str
    columns: range
    expression: Variable | None
    """The expression, or None if the one input is a column as it stands."""
    holds_levels: bool

    @property
    def sources(self) -> list[str]:
        """The columns of the table whose values it uses. A panel's unit and time only find rows."""
        if self.expression is None:
            return [self.name]
        return [column for _, column in self.expression.columns]

    @property
    def reads_other_rows(self) -> bool:
        """Whether a row's value depends on more than that row, as a lag does."""
        if self.expression is None or self.expression.code is None:
            return False
        tree = parts_of(self.expression.code)
        called = {part.name for part in tree.walk() if part.children} | tree.functions
        return self.expression.digest is not None or not called.isdisjoint(functions.ACROSS_ROWS)

    def evaluate(self, design: Design, columns: dict[str, Any]) -> Table:
        """Return these inputs for other values of their sources, with the model's levels."""
        variable = self.expression or Variable(self.name, is_labels=self.holds_levels)
        context = design.formula.context if design.formula else {}
        table = Evaluation(Data(columns), context, extends_splines=True).read(variable)
        if self.holds_levels:
            return with_known_levels(table, {0: design.inputs.levels[self.columns[0]]})
        return table


def input_groups(design: Design) -> list[InputGroup]:
    """Return the model's inputs, grouped by what gives them."""
    names = design.inputs.labels("x")
    levels = design.inputs.levels
    if design.formula is None:
        return [
            InputGroup(name, range(j, j + 1), None, j in levels) for j, name in enumerate(names)
        ]
    groups = []
    end = 0
    for variable in design.formula.inputs:
        first = end
        if names[first] == variable.name:
            end += 1
        else:
            while end < len(names) and names[end].startswith(f"{variable.name}["):
                end += 1
        expression = None if variable.code is None else variable
        groups.append(InputGroup(variable.name, range(first, end), expression, first in levels))
    return groups


def holds_categories(data: Data, source: str) -> bool:
    """Return whether an expression sees the column ``source`` as text, categories or booleans."""
    numbers = data.numbers(source)
    kind = kind_of(as_series(data[source]) if numbers is None else numbers)
    return kind.family in ("text", "categories") or kind.detail == "booleans"


def unknown_name(
    kind: str, name: str, known: Sequence[str], opening: str = "the model has no"
) -> ValueError:
    """Return the error for an unknown term, input or other ``kind`` of name, with a suggestion."""
    by_folded_name = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded_name, n=1, cutoff=0.5)
    hint = f"did you mean {by_folded_name[nearest[0]]!r}?" if nearest else f"there are {known[:20]}"
    return ValueError(f"{opening} {kind} {name!r}; {hint}")


def as_list_of_names(given: Any, role: str) -> list[Any]:
    """Return an argument that is one name or position, several, or None, as a list."""
    if given is None:
        return []
    names = list(given) if isinstance(given, (list, tuple)) else [given]
    for name in names:
        if isinstance(name, bool) or not isinstance(name, (str, int, np.integer)):
            raise TypeError(
                f"{role} must be a column's name or a list of names, not {type(name).__name__}"
            )
    return names


def factors_as_spelt(design: Design) -> dict[str, str]:
    """Return the input that each factor reads, by the factor's name in a term, such as ``C(g)``."""
    return {
        repr(factor): design.inputs.label("x", factor.columns[0])
        for term in design.basis.terms
        for factor in getattr(term, "factors", [term])
        if isinstance(getattr(factor, "term", None), Levels)
    }


def input_names(fit: Subject, groups: Sequence[InputGroup], given: Any, role: str) -> list[str]:
    """Return the columns, or expressions of levels, that an argument names.

    A factor may be spelt as the formula has it, and the column of an array goes by its position.
    """
    design = fit._design
    known = {source: source for group in groups for source in group.sources}
    known |= {group.name: group.name for group in groups if group.holds_levels}
    for spelling, label in factors_as_spelt(design).items():
        known.setdefault(spelling, label)
    unspaced = {spelling.replace(" ", ""): name for spelling, name in known.items()}
    absorbed = {name for factor in fit._effects.factors for name in factor.columns or ()}
    if design.formula is not None:
        absorbed.update(name for term in design.formula.absorbed for name in sources_of(term))
        for slope in design.formula.slopes:
            absorbed.update(sources_of([*slope.factor, slope.variable]))

    if isinstance(given, str) and given not in known and known.keys() >= set(given.split(":")):
        given = given.split(":")
    names = []
    for key in as_list_of_names(given, role):
        if design.formula is None and not isinstance(key, str):
            key = design.inputs.label("x", design.inputs.position(key))
        spelling = str(key)
        name = known.get(spelling) or unspaced.get(spelling.replace(" ", ""))
        if (name or spelling) in absorbed:
            raise ValueError(
                f"{spelling!r} is part of the absorbed effects, which have no standard errors; "
                "to ask about it, fit those effects as terms, with C()"
            )
        if name is None:
            raise unknown_name("input", spelling, list(known))
        names.append(name)
    return names


def check_size(design: Design, estimates: int, what: str) -> None:
    """Refuse a question that has too many estimates. ``what`` says what they are."""
    # Counting at least 50 coefficients limits even a small model to a million estimates.
    coefficients = max(len(design.names), 50)
    if estimates * coefficients > MOST_WEIGHTS:
        count = f"{estimates:,}" if estimates < 10**18 else "over 1e18"
        raise ValueError(
            f"{what} has {count} cells, and the limit for this model is "
            f"{MOST_WEIGHTS // coefficients:,}; ask about fewer factors at once"
        )


class OrderedLevels(NamedTuple):
    """The levels of one input."""

    levels: list[Level]
    codes: list[int]
    """The number that stands for each level in the input."""
    reference: int
    """The position of the reference level."""


def ordered_levels(design: Design, column: int) -> OrderedLevels:
    """Return the levels of an input in the order, and with the reference, that its terms give."""
    values = list(design.inputs.levels[column].values)
    for term, inputs, columns in design.parts():
        if isinstance(term, Levels) and column in columns:
            levels = list(term._ordered(inputs))
            dummies = dataclasses.replace(term, is_reduced=True, contrasts=None)
            kept = set(dummies._columns(inputs).coding)
            code_of = {level: code for code, level in enumerate(values)}
            reference = next(i for i, level in enumerate(levels) if level not in kept)
            return OrderedLevels(levels, [code_of[level] for level in levels], reference)
    return OrderedLevels(values, list(range(len(values))), 0)


class RowLabels(NamedTuple):
    """The rows of a table, divided by the values of a column."""

    levels: list[Any]
    numbers: Array
    """The position of each row's level, or -1 if it has none."""

    @property
    def first_rows(self) -> Array:
        """A row that holds each level."""
        rows = np.empty(len(self.levels) + 1, np.intp)
        rows[self.numbers[::-1]] = np.arange(len(self.numbers))[::-1]
        return rows[:-1]


class GivenRows:
    """The rows that a question was given: the user's table, and the model's inputs from it."""

    def __init__(self, design: Design, groups: Sequence[InputGroup], data: Any) -> None:
        self.design = design
        self.groups = groups
        self.table = data
        self.inputs = design.read_inputs(data)

    def numbers(self, column: int) -> Array:
        """Return one input as floats."""
        return np.asarray(as_matrix(self.inputs.select([column]))[:, 0])

    def is_complete(self) -> Array:
        """Return whether each row has all its inputs."""
        is_complete = np.ones(self.inputs.rows, bool)
        for column in range(self.inputs.width):
            is_complete &= ~np.isnan(self.numbers(column))
        return is_complete

    def plain_input(self, name: str) -> int | None:
        """Return the position of the input that has this name, preferring one that holds levels."""
        named = (group for group in self.groups if group.name == name and len(group.columns) == 1)
        best = max(named, key=lambda group: group.holds_levels, default=None)
        return None if best is None else best.columns[0]

    def labels(self, name: str, among: Array | None = None) -> RowLabels:
        """Divide the rows by an input or a column. Only the rows that ``among`` marks count."""
        column = self.plain_input(name)
        if column is not None and column in self.design.inputs.levels:
            levels, codes, _ = ordered_levels(self.design, column)
            positions = np.argsort(codes).astype(float)
            chunks = [chunk.mapped(positions) for chunk in self.inputs.parts[column]]
            values: Any = levels
        else:
            is_unnamed = column is not None and self.design.inputs.names is None
            entries = self.numbers(column or 0) if is_unnamed else Data(self.table)[name]
            (factor,) = read_factors({name: entries}, "data", self.inputs.rows)
            chunks = factor.chunks
            values = factor.values
        numbers = np.concatenate([_as_positions(chunk) for chunk in chunks])
        if among is not None:
            numbers[~among] = -1
        present = np.flatnonzero(np.bincount(numbers + 1)[1:])
        if len(present) < len(values):
            renumbered = np.full(len(values) + 1, -1)
            renumbered[present] = np.arange(len(present))
            numbers = renumbered[numbers]
        return RowLabels(levels_at(values, present.tolist()), numbers)


def _as_positions(chunk: Coded) -> Array:
    """Return the values of a chunk of labels as integers, with -1 for a missing one."""
    positions = np.append(np.nan_to_num(chunk.values, nan=-1), -1).astype(np.intp)
    codes = chunk.codes
    if (
        codes.dtype.kind == "f"
        or codes.min(initial=0) < -1
        or codes.max(initial=0) >= len(positions)
    ):
        return np.asarray(np.nan_to_num(np.asarray(chunk), nan=-1).astype(np.intp))
    return np.asarray(positions[codes])


def as_sets(numbers: Array, count: int) -> tuple[Table, int]:
    """Return ``count`` sets of rows as the core takes them, given the number of each row's set."""
    return Table([[numbers]], len(numbers), 1, True), count


def mean_of_complete_rows(table: Table) -> Array:
    """Return the mean of each column over the rows that have no gap."""
    means, (count,) = _orthofit.column_means(linear_layout(table.width, False), table)
    if not count:
        raise no_complete_row()
    return means[:, 0]


def no_complete_row() -> ValueError:
    return ValueError("no row of data has all the model's inputs, so there is nothing to average")


def spelt_levels(names: Sequence[str], levels: Sequence[Any]) -> str:
    """Return a combination of levels as text, such as ``wool=A, tension=L``."""
    return ", ".join(f"{name}={level}" for name, level in zip(names, levels, strict=True))
