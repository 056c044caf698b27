"""The rows that were missing under stored format 4, which its models keep to.

An expression was missing wherever one of its columns was, unless that column was given to a call
that deals with gaps. Gaps were followed from step to step only where such a call met some.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from orthofit._formula.series import with_stand_ins
from orthofit._formula.syntax import Form, Part
from orthofit._formula.values import either, missing_in
from orthofit._input.arrays import Array

_POSITIONAL_CALLS = frozenset(
    {"lag", "shift", "diff", "pct_change", "ffill", "bfill", "interpolate"}
)
_SEEING_GAPS = _POSITIONAL_CALLS | frozenset().union(
    ("isna", "isnull", "notna", "notnull", "isnan", "isfinite"),
    ("fillna", "combine_first", "nan_to_num", "replace", "where", "mask", "fmax", "fmin"),
    ("mean", "median", "mode", "std", "var", "sum", "count", "min", "max", "quantile"),
)
"""The calls that dealt with gaps. They are listed here, since the present lists may grow."""


class Gaps(NamedTuple):
    """How the missing values of one table enter an expression."""

    columns: dict[str, Any]
    """The columns, with stand-ins for the nulls that no call sees."""
    lost: Array | None
    """The rows that have such a null."""
    are_followed: bool
    """Whether a step that hides a gap loses that row too."""


def gaps_in(tree: Part, columns: Mapping[str, Any]) -> Gaps:
    calls = [part for part in tree.walk() if part.form in (Form.CALL, Form.METHOD)]
    seen: set[str] = set()
    for call in calls:
        if call.name in _SEEING_GAPS:
            operands = list(call.children)
            if call.name in ("where", "mask"):
                # The gaps of a condition are not dealt with.
                del operands[1:2]
            seen.update(*(operand.names for operand in operands))

    filled = dict(columns)
    lost = None
    are_followed = any(call.name in _POSITIONAL_CALLS for call in calls)
    for name, column in columns.items():
        if (nulls := missing_in(column)) is None:
            continue
        if name in seen:
            are_followed = True
            continue
        lost = either(lost, nulls)
        if column.dtype.kind != "f":
            filled[name] = with_stand_ins(column, nulls)
    return Gaps(filled, lost, are_followed)
