"""Decides whether two streams with the same formula mean the same by it, so that they may merge.

They may have been written beside other functions and numbers, or stored under older rules.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from orthofit._formula.evaluation import Pass
from orthofit._formula.syntax import Part, parts_of
from orthofit._formula.values import Value, agree, as_array, either, is_boolean
from orthofit._formula.variables import Evaluation, Learnt, Variable
from orthofit._input.data import Data

_CHANGED = "changed since format 4"
"""The key in a variable's state that marks code which had other values under that stored format."""

_TRIAL_ROWS = 100
"""The rules differ by the types of the columns, so a few rows show that."""

_SAME_STEP_TOLERANCE = 1e-9
"""A step is the same under both rules if its values differ by no more than this share."""


class Variables(Protocol):
    """What is compared of a formula."""

    @property
    def inputs(self) -> tuple[Variable, ...]: ...

    @property
    def targets(self) -> tuple[Variable, ...]: ...

    @property
    def context(self) -> Mapping[str, Any]: ...


def with_change_noted(learnt: Learnt, data: Data) -> Variable:
    """Return a stream's variable, with a mark if format 4 would give some step other values.

    In that format, ``+`` of booleans was their "or", and integers became text by way of floats.
    """
    variable = learnt.variable
    if not variable.columns or learnt.reach:
        return variable
    head = data.rows_of(np.arange(min(data.rows, _TRIAL_ROWS)), variable.sources)
    evaluation = Evaluation(head, learnt.context)
    try:
        present = evaluation.steps(variable)
        former = evaluation.steps(dataclasses.replace(variable, sums_booleans=False))
    except ValueError:
        # No stream of that format can have had this code.
        return variable
    if all(_are_same(present[text], former[text]) for text in present.keys() & former.keys()):
        return variable
    return dataclasses.replace(variable, state={**variable.state, _CHANGED: True})


def _are_same(first: Value, second: Value) -> bool:
    if is_boolean(first.data) != is_boolean(second.data):
        return False
    gaps = either(first.missing(), second.missing())
    rows = slice(None) if gaps is None else ~gaps
    return agree(as_array(first.data)[rows], as_array(second.data)[rows], _SAME_STEP_TOLERANCE)


def first_difference(
    ours: Variables, theirs: Variables, is_same: Callable[[Any, Any], bool]
) -> str | None:
    """Return the text of some part that means different things in two formulas, or None."""

    def is_stored(part: Part) -> bool:
        return part.text in ours.context or part.text in theirs.context

    pairs = zip([*ours.inputs, *ours.targets], [*theirs.inputs, *theirs.targets], strict=False)
    for a, b in pairs:
        if a.code is None or a != b:
            # Variables that differ outright are refused along with the columns.
            continue
        if a.is_format_4 != b.is_format_4 and (_CHANGED in a.state or _CHANGED in b.state):
            return a.name
        columns = dict(a.columns)
        for part in parts_of(a.code).walk(is_stored):
            if not is_stored(part) or not part.names.isdisjoint(columns):
                continue
            if not is_same(_meaning(part, ours.context), _meaning(part, theirs.context)):
                return part.text
    return None


def _meaning(part: Part, context: Mapping[str, Any]) -> Any:
    """Return the value of a part that reads no column, or its text if that cannot be computed."""
    try:
        return Pass.without_table(context).value(part).data
    except Exception:
        return part.text
