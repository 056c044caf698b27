"""What the calls in a Python expression say of its missing values, and of the rows that it reads.

A result is missing wherever one of its columns is, unless some call deals with missing values.
That holds for ``x > 3`` too, which Python would make False.
"""

import ast
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from orthofit._input.arrays import Array

BY_POSITION = frozenset({"lag", "shift", "diff", "pct_change", "ffill", "bfill", "interpolate"})
"""These look at neighbouring rows by design, so any whole table will do for them."""
_HIGHEST_POWER = 64
"""The core centres no higher one."""

_AGGREGATES = frozenset(
    {"mean", "median", "mode", "std", "var", "sum", "count", "min", "max", "quantile"}
)
_TESTS = frozenset({"isna", "isnull", "notna", "notnull", "isnan", "isfinite"})
_FILLS = frozenset(
    {"fillna", "combine_first", "nan_to_num", "replace", "where", "mask", "fmax", "fmin"}
)
_SEES_MISSING = BY_POSITION | _AGGREGATES | _TESTS | _FILLS


def _name(node: ast.AST) -> str:
    function = getattr(node, "func", None)
    return getattr(function, "id", getattr(function, "attr", ""))


def _operands(call: Any) -> list[ast.expr]:
    """Those whose missing values the call may deal with: all but a condition."""
    given = call.args[_name(call) in ("where", "mask") :]
    return [getattr(call.func, "value", call.func), *given, *(each.value for each in call.keywords)]


class Syntax:
    def __init__(self, code: str, columns: Collection[str]) -> None:
        self.tree, self.columns = ast.parse(code, mode="eval").body, set(columns)
        self.calls = [node for node in ast.walk(self.tree) if isinstance(node, ast.Call)]

    def calls_any(self, names: Collection[str]) -> bool:
        return any(_name(call) in names for call in self.calls)

    def _used(self, node: ast.AST) -> set[str]:
        words = (getattr(own, "id", getattr(own, "value", None)) for own in ast.walk(node))
        return {word for word in words if isinstance(word, str) and word in self.columns}

    def seen_by(self, names: Collection[str] = _SEES_MISSING) -> set[str]:
        """Return the columns that are given to any of these calls."""
        operands = (own for call in self.calls if _name(call) in names for own in _operands(call))
        return set().union(*map(self._used, operands))

    def powers(self) -> Counter[str] | None:
        """Return the power of each column, if the expression is a product of such powers."""

        def powers(node: ast.AST) -> Counter[str] | None:
            if isinstance(node, ast.Name):
                return Counter([node.id]) if node.id in self.columns else None
            if isinstance(node, ast.BinOp):
                operation, operands = type(node.op).__name__, [node.left, node.right]
            elif isinstance(node, ast.Call) and not node.keywords:
                operation, operands = ast.unparse(node.func), node.args
            else:
                return None
            match operation, operands:
                case "I", [inner]:
                    return powers(inner)
                case "Mult", [left, right]:
                    a, b = powers(left), powers(right)
                    return a and b and a + b
                case "np.square", [base]:
                    exponent = 2
                case "Pow" | "np.power", [base, ast.Constant(int() | float() as number)]:
                    if number not in range(1, _HIGHEST_POWER + 1):
                        return None
                    exponent = int(number)
                case _:
                    return None
            inner_powers = powers(base)
            return inner_powers and Counter(
                {name: k * exponent for name, k in inner_powers.items()}
            )

        return powers(self.tree)

    @property
    def summarises(self) -> bool:
        """Whether it calls a method like ``x.mean()``."""
        methods = (call for call in self.calls if _name(call) in _AGGREGATES and not call.args)
        return any(self._used(call.func) and not call.keywords for call in methods)

    def lost(self, value_of: Callable[[str], Any], rows: int) -> Array:
        """Return the rows in which some step turns a missing value into a value by accident."""
        import pandas as pd

        lost, tested = np.zeros(rows, bool), self.seen_by(_TESTS)

        def missing(node: ast.AST) -> Array | None:
            if not self._used(node) - tested or isinstance(node, (ast.Lambda, ast.comprehension)):
                return None
            parts = [own for own in map(missing, _children(node)) if own is not None]
            before = np.logical_or.reduce(parts) if parts else None
            if not isinstance(node, ast.expr) or isinstance(node, (ast.Starred, ast.Slice)):
                return before
            value = value_of(ast.unparse(node))
            if getattr(value, "shape", ())[:1] != (rows,):
                return None if isinstance(node, ast.Call) and np.isscalar(value) else before
            after = (
                np.asarray(pd.isna(getattr(value, "__wrapped__", value)))
                .reshape(rows, -1)
                .any(axis=1)
            )
            if before is not None and _name(node) not in _SEES_MISSING:
                lost[before & ~after] = True
            return np.asarray(after)

        missing(self.tree)
        return lost


def _children(node: ast.AST) -> Iterator[ast.AST]:
    """The parts of a comprehension have no values of their own."""
    return iter(()) if hasattr(node, "generators") else ast.iter_child_nodes(node)
