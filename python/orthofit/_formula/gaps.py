"""The steps that deal with missing values on purpose: tests such as ``isna``, and fills."""

import warnings
from contextlib import ExitStack
from typing import Any

from orthofit._formula import functions
from orthofit._formula.series import with_inferred_type, with_nan
from orthofit._formula.steps import Outcome, Step
from orthofit._formula.syntax import Part
from orthofit._formula.values import Value, either, is_boolean, missing_in


def tested_or_filled(step: Step, name: str) -> Outcome:
    """Compute the test or the fill of this ``name``, which is shown the gaps of its operands."""
    scene = step.scene
    lost = None
    operands = list(step.operands)
    if name in ("where", "mask") and len(operands) > 1 and operands[1].is_column:
        # A missing condition is not a gap that the call deals with.
        condition = operands[1]
        lost = condition.missing()
        operands[1] = condition._replace(data=scene.hidden(condition), lost=None, is_bare=False)
    if scene.is_format_4:
        # In that format, no later call could fill a gap that a step had hidden.
        for column in step.columns:
            lost = either(lost, column.lost)

    def prepare(column: Value) -> Any:
        data = scene.shown(column)
        if name in functions.ON_FLOATS:
            return with_nan(data)
        if (gaps := missing_in(data)) is not None and (is_boolean(data) or gaps.all()):
            # Objects can take a value of any type. pandas 2 warns when it then infers their type,
            # which is what is wanted. The filters are shared by all threads, so only this rare
            # case touches them.
            filters.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "Downcasting", FutureWarning)
            return data.astype(object)
        return data

    with ExitStack() as filters:
        outcome = Step(step.part, operands, scene).tried(is_known=True, prepare=prepare)
    return Outcome(with_inferred_type(outcome.data, scene.index), either(lost, outcome.lost))


def may_fill_gaps(step: Step) -> bool:
    """Return whether a step has gaps, and runs a function whose code asks about them."""
    if all(column.missing() is None for column in step.columns):
        return False
    return step.mentions(functions.GAP_WORDS)


def tested_in(tree: Part) -> frozenset[str]:
    """Return the names that are given to a test for missing values."""
    tests = (part for part in tree.walk() if part.name in functions.TESTS and part.children)
    return frozenset().union(*(part.names for part in tests))
