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
    """Return ``R`` and ``q``, for ``R @ coef = q``."""
    is_list = (
        isinstance(given, (list, tuple)) and given and all(isinstance(own, str) for own in given)
    )
    if isinstance(given, str) or is_list:
        if values is not None:
            raise TypeError(
                'a hypothesis in words has its own values, as in "a = 1", and takes no q'
            )
        rows = _parse(", ".join(given) if is_list else given, names)
        r, q = rows[:, :-1], -rows[:, -1]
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


def _parse(text: str, names: Sequence[str]) -> Array:
    """Return a row for each equation, whose terms add to 0.

    It holds the factor of each coefficient, and then a constant.
    """
    # A name may be any text, so each is replaced before Python's parser sees it. One that could be
    # taken for a number needs backticks.
    positions = {f"`{name}`": j for j, name in enumerate(names) if f"`{name}`" in text}
    positions |= {
        name: j for j, name in enumerate(names) if name in text and re.search(r"[^\d\s.]", name)
    }
    # A formula's terms get spaces around their operators.
    bare = {name.replace(" ", ""): j for j, name in enumerate(names) if "(" in name}
    positions = {name: j for name, j in bare.items() if name in text} | positions
    spellings = "|".join(map(re.escape, sorted(positions, key=len, reverse=True))) or "(?!)"
    code = re.sub(
        rf"(?<![\w.])({spellings})(?![\w.\[:])", lambda found: f"_{positions[found[0]]}_", text
    )
    refusal = ValueError(
        f"the hypothesis {text!r} must be linear equations in the coefficients, "
        "such as 'a = b, 2 * c = 1'"
    )
    for word in re.findall(
        r"`[^`]*`|(?<![\w.])[^\W\d][^\s=,+*/-]*", re.sub(r"_\d+_\)*", " ", code)
    ):
        nearest = difflib.get_close_matches(word, names, 1, 0.5)
        hint = f"did you mean {nearest[0]!r}?" if nearest else f"they are {list(names[:20])}"
        raise ValueError(f"the fit has no coefficient {word!r}; {hint}")

    def linear(node: ast.AST) -> Array:
        row = np.zeros(len(names) + 1)
        match node:
            case ast.Name(name) if int(name.strip("_")) < len(names):
                row[int(name.strip("_"))] = 1
            case ast.Constant(int() | float() as value):
                row[-1] = value
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                row = linear(operand) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
                row = linear(left) + linear(right) * (-1 if isinstance(sign, ast.Sub) else 1)
            case ast.BinOp(left, ast.Mult() | ast.Div() as sign, right):
                a, b = linear(left), linear(right)
                a, b = (b, a) if isinstance(sign, ast.Mult) and b[:-1].any() else (a, b)
                if b[:-1].any() or (isinstance(sign, ast.Div) and not b[-1]):
                    raise refusal
                row = a * b[-1] if isinstance(sign, ast.Mult) else a / b[-1]
            case _:
                raise refusal
        return row

    rows = []
    for equation in code.split(","):
        try:
            sides = [
                linear(ast.parse(side.strip(), mode="eval").body)
                for side in re.split("==?", equation)
            ]
        except (SyntaxError, RecursionError):
            raise refusal from None
        rows += [side - sides[-1] for side in sides[:-1]] or sides
    return np.array(rows)
