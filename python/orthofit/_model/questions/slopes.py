"""`Fit.slopes`: the mean derivative of the prediction, or its mean change between levels."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from orthofit import _orthofit
from orthofit._formula.series import as_series
from orthofit._formula.values import is_boolean
from orthofit._formula.variables import Evaluation
from orthofit._input.arrays import Array
from orthofit._input.data import Data
from orthofit._input.numbers import TIMES
from orthofit._input.sample import as_matrix, read_columns
from orthofit._input.tables import Table
from orthofit._model.questions.estimates import Caption, Comparable, Estimates, within
from orthofit._model.questions.subject import (
    GivenRows,
    InputGroup,
    Subject,
    as_list_of_names,
    as_sets,
    check_size,
    factors_as_spelt,
    holds_categories,
    input_groups,
    input_names,
    no_complete_row,
    ordered_levels,
    spelt_levels,
)
from orthofit._report.answers import in_brief

SAMPLED_FOR_WIDTH = 1000
"""The number of rows from which the spread of a column is judged."""


class _RowSets(NamedTuple):
    """The sets of rows that slopes are averaged over."""

    levels: list[tuple[Any, ...]]
    """For each set, its level in each column of ``by``."""
    numbers: Array | None
    """The number of each row's set, or -1 for none. It is None if all rows are one set."""

    @property
    def for_core(self) -> tuple[Table, int] | None:
        return None if self.numbers is None else as_sets(self.numbers, len(self.levels))


class _MeanChanges(NamedTuple):
    """What one input contributes to the result."""

    names: list[str]
    rows: Array
    """The weights of the coefficients, by name and then by set of rows."""
    counts: list[int]
    """The number of complete rows in each set."""
    notes: list[str]


def _divide_rows(rows: GivenRows, by: Sequence[str]) -> _RowSets:
    """Return the combinations of levels that occur, in which the first column changes fastest."""
    sets = _RowSets([()], None)
    for name in by:
        labels = rows.labels(name)
        if sets.numbers is None:
            sets = _RowSets([(level,) for level in labels.levels], labels.numbers)
            continue
        is_known = (sets.numbers >= 0) & (labels.numbers >= 0)
        keys = sets.numbers + len(sets.levels) * labels.numbers
        present, inverse = np.unique(keys[is_known], return_inverse=True)
        numbers = np.full(len(keys), -1)
        numbers[is_known] = inverse
        pairs = (divmod(key, len(sets.levels)) for key in present.tolist())
        sets = _RowSets([(*sets.levels[i], labels.levels[j]) for j, i in pairs], numbers)
    if not sets.levels:
        raise no_complete_row()
    return sets


def _differences(
    name: str, levels: list[Any], reference: int, means: Array
) -> tuple[list[str], Array]:
    """Return the names and the rows of each level less the reference. ``means`` is by level."""
    others = [i for i in range(len(levels)) if i != reference]
    if not others:
        raise ValueError(f"{name!r} has only the level {levels[0]!r}, so it has no differences")
    names = [f"{name}: {levels[i]} - {levels[reference]}" for i in others]
    return names, means[others] - means[reference]


def _changes_of_input(
    fit: Subject, rows: GivenRows, sets: _RowSets, group: InputGroup
) -> _MeanChanges:
    """Return the differences of a factor that is one input, from one pass over the rows."""
    column = group.columns[0]
    levels, codes, reference = ordered_levels(fit._design, column)
    check_size(
        fit._design, len(levels) * len(sets.levels), f"the table of slopes of {group.name!r}"
    )
    means, counts = _orthofit.mean_rows(
        fit._core, rows.inputs, sets.for_core, levels=(column, len(levels))
    )
    by_level = means.T.reshape(len(sets.levels), len(levels), -1).swapaxes(0, 1)[codes]
    return _MeanChanges(*_differences(group.name, levels, reference, by_level), counts, [])


def _changes_of_column(
    fit: Subject, rows: GivenRows, sets: _RowSets, name: str, readers: list[InputGroup]
) -> _MeanChanges:
    """Return the differences of a factor that expressions read, from a pass for each level."""
    design = fit._design
    if across := [group.name for group in readers if group.reads_other_rows]:
        raise ValueError(
            f"{across[0]} depends on other rows, so it has no value at a level of {name!r}; "
            "make it a column first"
        )
    is_complete = rows.is_complete()
    labels = rows.labels(name, is_complete)
    if not labels.levels:
        raise no_complete_row()
    reference = 0
    column = rows.plain_input(name)
    if column is not None and column in design.inputs.levels:
        known = ordered_levels(design, column)
        if (level := known.levels[known.reference]) not in labels.levels:
            raise ValueError(f"data has no complete row at the reference {level!r} of {name!r}")
        reference = labels.levels.index(level)
    check_size(design, len(labels.levels) * len(sets.levels), f"the table of slopes of {name!r}")
    numbers = np.where(is_complete, 0 if sets.numbers is None else sets.numbers, -1)
    expected = np.bincount(numbers + 1, minlength=len(sets.levels) + 1)[1:].tolist()

    data = Data(rows.table)
    by_level = []
    for level, row in zip(labels.levels, labels.first_rows, strict=True):
        constant = data.rows_of(np.full(data.rows, row), [name])[name]
        parts = list(rows.inputs.parts)
        for group in readers:
            columns = {source: as_series(data[source]) for source in group.sources}
            changed = group.evaluate(design, columns | {name: as_series(constant)})
            parts[group.columns.start : group.columns.stop] = changed.parts
        means, counts = _orthofit.mean_rows(
            fit._core, rows.inputs._replace(parts=parts), as_sets(numbers, len(sets.levels))
        )
        if counts != expected:
            raise ValueError(f"some rows have no prediction once {name!r} is set to {level!r}")
        by_level.append(means.T)
    names, differences = _differences(name, labels.levels, reference, np.stack(by_level))
    return _MeanChanges(names, differences, expected, [])


def _rates_of_expression(
    rows: GivenRows, group: InputGroup, name: str, values: Array, width: float
) -> Array:
    """Return the derivative of an expression's columns with respect to the column ``name``."""
    data = Data(rows.table)
    variable = group.expression
    assert variable is not None
    # The shifted column holds floats, whatever the fit had.
    kinds = [
        ("numbers", "floats") if source == name else kind
        for source, kind in zip(variable.sources, variable.kinds, strict=False)
    ]
    group = group._replace(expression=dataclasses.replace(variable, kinds=tuple(kinds)))
    others = [source for source in variable.sources if source != name]
    takes_all_rows = group.reads_other_rows
    largest = np.nanmax(np.abs(values))

    def evaluate(chosen: Array | None, shift: float) -> Table:
        if chosen is None or takes_all_rows:
            start, part = values, data
        else:
            start, part = values[chosen], data.rows_of(chosen, others) if others else data
        shifted = start + shift
        if abs(shift) < largest * np.finfo(float).eps:
            # A shift that rounding has lost would make any function look flat.
            shifted[shifted == start] = np.nan
        table = group.evaluate(
            rows.design, {source: part[source] for source in others} | {name: shifted}
        )
        if chosen is not None and takes_all_rows:
            return read_columns(as_matrix(table)[chosen], "data")
        return table

    return _orthofit.differentiate(evaluate, (len(values), len(group.columns)), width)


def _typical_width(values: Array, name: str) -> float:
    """Return the width that sets the first step of a numerical derivative in a column.

    It is that of the middle half of a sample, since a long tail would make the step too long for
    most rows. If that is zero, it is the whole range, or else the size of the only value.
    """
    low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    if np.isnan(low):
        raise no_complete_row()
    if not np.isfinite(high - low):
        raise ValueError(f"data column {name!r} holds inf")
    sample = np.sort(values[:: 1 + len(values) // SAMPLED_FOR_WIDTH])
    sample = sample[~np.isnan(sample)]
    middle = sample[len(sample) // 4 : len(sample) - len(sample) // 4]
    middle_width = float(np.ptp(middle)) if len(middle) else 0.0
    return middle_width or (high - low) or abs(high) or 1.0


def _is_step(rows: GivenRows, group: InputGroup) -> bool:
    """Return whether an expression gives levels or booleans, which change only by jumps."""
    if group.holds_levels:
        return True
    if group.expression is None or group.reads_other_rows:
        return False
    first_row = Data(rows.table).rows_of(np.arange(1), group.sources)
    context = rows.design.formula.context if rows.design.formula else {}
    steps = Evaluation(first_row, context).steps(group.expression)
    return bool(steps) and is_boolean(list(steps.values())[-1].data)


def _derivatives(
    fit: Subject, rows: GivenRows, sets: _RowSets, name: str, readers: list[InputGroup]
) -> _MeanChanges:
    """Return the mean derivative of the design's rows with respect to a column of numbers."""
    check_size(fit._design, len(sets.levels), f"the table of slopes of {name!r}")
    if not rows.inputs.rows:
        raise no_complete_row()
    if (column := rows.plain_input(name)) is None:
        table = read_columns({name: Data(rows.table)[name]}, "data")
        values, unit = as_matrix(table)[:, 0], table.units.get(0)
    else:
        values, unit = rows.numbers(column), fit._design.inputs.units.get(column)
    width = _typical_width(values, name)
    steps = [group.name for group in readers if _is_step(rows, group)]
    used = set(_orthofit.used_inputs(fit._core))
    moved: list[int] = []
    rates = []
    for group in readers:
        if group.name in steps or used.isdisjoint(group.columns):
            continue
        if group.expression is None:
            rates.append(np.broadcast_to(1.0, len(values)))
        elif unit in TIMES:
            raise ValueError(
                f"{group.name} has no derivative in the times {name!r}; make it a column of "
                "numbers, and ask about that"
            )
        else:
            rates.append(_rates_of_expression(rows, group, name, values, width))
        moved += group.columns
    if not any(rate.any() for rate in rates):
        raise ValueError(
            f"the model changes with {name!r} only by jumps, in "
            f"{in_brief([group.name for group in readers])}, so it has no slope; make those "
            "levels, with C(), and ask about them"
        )
    moving = Table([[rate] for rate in rates], len(values), len(moved), False)
    means, counts = _orthofit.mean_rows(
        fit._core, rows.inputs, sets.for_core, rates=(moved, moving, width)
    )
    notes = [f"The jumps of {in_brief(steps)} are left out."] if steps else []
    label = f"{name} (per day)" if unit in TIMES else name
    return _MeanChanges([label], means.T[np.newaxis], counts, notes)


def _changes(fit: Subject, rows: GivenRows, sets: _RowSets, name: str) -> _MeanChanges:
    """Return the differences between the levels of the input ``name``, or else its derivative."""
    readers = [group for group in rows.groups if name in group.sources or name == group.name]
    is_factor = any(group.holds_levels and group.name == name for group in readers)
    if is_factor and len(readers) == 1:
        return _changes_of_input(fit, rows, sets, readers[0])
    has_expression = any(group.expression for group in readers)
    if is_factor or (has_expression and holds_categories(Data(rows.table), name)):
        return _changes_of_column(fit, rows, sets, name, readers)
    return _derivatives(fit, rows, sets, name, readers)


def average_slopes(fit: Subject, asked: Any, data: Any, by: Any) -> Estimates:
    """Return the result of `Fit.slopes`."""
    design = fit._design
    groups = input_groups(design)
    inputs = input_names(fit, groups, asked, "input")
    if not inputs:
        raise ValueError("slopes needs an input, or a list of them")
    outer = as_list_of_names(by, "by")
    if design.formula is None and design.inputs.names is None:
        outer = input_names(fit, groups, by, "by")
    input_of = factors_as_spelt(design)
    outer = list(dict.fromkeys(input_of.get(name, name) for name in map(str, outer)))
    rows = GivenRows(design, groups, data)
    sets = _divide_rows(rows, outer)
    changes = [_changes(fit, rows, sets, name) for name in inputs]

    occupied = np.flatnonzero(changes[0].counts)
    if not len(occupied):
        raise no_complete_row()
    for name, change in zip(inputs, changes, strict=True):
        if not np.isfinite(change.rows[:, occupied]).all():
            raise ValueError(
                f"the slope of {name!r} is not finite in some row of data: an input holds inf, or "
                "an expression has a jump or a pole there. Write a jump as a factor of its own, as "
                "in I(x > 0):x"
            )
    quantities = [name for change in changes for name in change.names]
    weights = np.concatenate([change.rows[:, occupied] for change in changes])
    set_levels = [sets.levels[i] for i in occupied]
    names = [
        within(name, spelt_levels(outer, levels)) for levels in set_levels for name in quantities
    ]
    levels = {
        name: [levels[j] for levels in set_levels for _ in quantities]
        for j, name in enumerate(outer)
    }
    among = f", within each level of {', '.join(outer)}" if outer else ""
    notes = [f"Averaged over {sum(changes[0].counts):,} rows as they are{among}."]
    notes += [note for change in changes for note in change.notes]
    comparable = None
    if outer:
        members = [" ".join(map(str, levels)) for levels in set_levels]
        comparable = Comparable(weights.reshape(len(names), -1), members, quantities)
    by_set = weights.swapaxes(0, 1).reshape(len(names), -1)
    fields = _orthofit.estimates(fit._core, by_set, are_plain=False)
    return Estimates(fit, names, fields, Caption("average slopes", notes, levels), comparable)
