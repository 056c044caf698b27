"""Reads a linear hypothesis about named coefficients, such as ``"a = b, 2 * c = 1"``."""

import ast
import difflib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from orthofit._input.arrays import Array
from orthofit._input.options import as_reals, in_order_of


def read_hypothesis(given: Any, values: Any, names: Sequence[str]) -> tuple[Array, Array]:
    """Return ``R`` and ``q`` of the hypothesis ``R @ coef = q``.

    ``given`` is equations in the coefficients' ``names``; or it is ``R``, and ``values`` is ``q``.
    """
    text = as_text(given)
    if text is not None:
        if values is not None:
            raise TypeError(
                'a hypothesis in words has its own values, as in "a = 1", and takes no q'
            )
        equations = _parse(text, names)
        r = equations[:, :-1]
        q = -equations[:, -1]
    else:
        r = np.atleast_2d(as_reals(in_order_of(names, given, "R"), "R"))
        q = np.atleast_1d(as_reals(0.0 if values is None else values, "q"))
        if r.ndim > 2 or r.shape[1] != len(names) or not len(r):
            raise ValueError(
                f"R must have a row or more, and a column for each of the {len(names)} "
                f"coefficients, not the shape {r.shape}"
            )
        if q.shape not in ((1,), (len(r),)):
            raise ValueError(
                f"q must have a value for each of the {len(r)} rows of R, not the shape {q.shape}"
            )
    if not (np.isfinite(r).all() and np.isfinite(q).all()):
        raise ValueError("the hypothesis holds NaN or inf")
    return r, np.broadcast_to(q, len(r))


def as_text(given: Any) -> str | None:
    """Return a string or a list of strings as one text of equations, and None for anything else."""
    if isinstance(given, str):
        return given
    if isinstance(given, (list, tuple)) and given and all(isinstance(part, str) for part in given):
        return ", ".join(given)
    return None


def _with_placeholders(text: str, names: Sequence[str]) -> str:
    """Return ``text`` with the name of coefficient ``j`` replaced by the identifier ``_j_``.

    A name may be any text, so the names must go before Python's parser sees the equations. Any
    other word is refused.
    """
    # A name that could be taken for a number is recognised only in backticks.
    positions = {f"`{name}`": j for j, name in enumerate(names) if f"`{name}`" in text}
    positions |= {
        name: j for j, name in enumerate(names) if name in text and re.search(r"[^\d\s.]", name)
    }
    # The names of a formula's terms have spaces around operators, which the user may leave out.
    unspaced = {name.replace(" ", ""): j for j, name in enumerate(names) if "(" in name}
    positions = {name: j for name, j in unspaced.items() if name in text} | positions
    # The longest spelling is tried first. With no spellings, the pattern matches nothing.
    spellings = "|".join(map(re.escape, sorted(positions, key=len, reverse=True))) or "(?!)"
    code = re.sub(
        rf"(?<![\w.])({spellings})(?![\w.\[:])", lambda match: f"_{positions[match[0]]}_", text
    )
    without_placeholders = re.sub(r"_\d+_\)*", " ", code)
    if unknown := re.search(r"`[^`]*`|(?<![\w.])[^\W\d][^\s=,+*/-]*", without_placeholders):
        word = unknown[0]
        nearest = difflib.get_close_matches(word, names, n=1, cutoff=0.5)
        hint = f"did you mean {nearest[0]!r}?" if nearest else f"they are {list(names[:20])}"
        raise ValueError(f"the fit has no coefficient {word!r}; {hint}")
    return code


def _parse(text: str, names: Sequence[str]) -> Array:
    """Return a row for each equation in ``text``, rearranged so that its terms add to 0.

    A row holds the multiplier of each coefficient, and then a constant.
    """
    code = _with_placeholders(text, names)
    refusal = ValueError(
        f"the hypothesis {text!r} must be linear equations in the coefficients, "
        "such as 'a = b, 2 * c = 1'"
    )

    def is_constant(row: Array) -> bool:
        return not row[:-1].any()

    def row_of(node: ast.AST) -> Array:
        """Return the multipliers and the constant of an expression, which must be linear."""
        row = np.zeros(len(names) + 1)
        match node:
            case ast.Name(placeholder) if int(placeholder.strip("_")) < len(names):
                row[int(placeholder.strip("_"))] = 1
                return row
            case ast.Constant(int() | float() as value):
                row[-1] = value
                return row
            case ast.UnaryOp(ast.UAdd(), operand):
                return row_of(operand)
            case ast.UnaryOp(ast.USub(), operand):
                return -row_of(operand)
            case ast.BinOp(left, ast.Add(), right):
                return np.asarray(row_of(left) + row_of(right))
            case ast.BinOp(left, ast.Sub(), right):
                return np.asarray(row_of(left) - row_of(right))
            case ast.BinOp(left, ast.Mult(), right):
                left_row, right_row = row_of(left), row_of(right)
                if is_constant(right_row):
                    return np.asarray(left_row * right_row[-1])
                if is_constant(left_row):
                    return np.asarray(right_row * left_row[-1])
            case ast.BinOp(left, ast.Div(), right):
                dividend, divisor = row_of(left), row_of(right)
                if is_constant(divisor) and divisor[-1]:
                    return np.asarray(dividend / divisor[-1])
        raise refusal

    rows = []
    for equation in code.split(","):
        try:
            sides = [
                row_of(ast.parse(side.strip(), mode="eval").body)
                for side in re.split("==?", equation)
            ]
        except (SyntaxError, RecursionError):
            raise refusal from None
        if len(sides) == 1:
            # An expression with no equals sign is taken to equal 0.
            rows += sides
        else:
            rows += [side - sides[-1] for side in sides[:-1]]
    return np.array(rows)
