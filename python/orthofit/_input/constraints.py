"""Reads ``bounds`` and ``equals``."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from orthofit._input.arrays import Array, densified
from orthofit._input.options import as_reals, in_order_of, is_labelled

Bounds = tuple[list[float], list[float]]


class Constraints(NamedTuple):
    """``lower <= x <= upper``, and ``C @ x = d`` for ``equals = (C, d)``."""

    lower: list[float]
    upper: list[float]
    equals: tuple[Array, Array] | None = None
    is_shortest: bool = True
    """Whether to look for the shortest, if several are optimal."""


def _pair(given: Any, rule: str) -> tuple[Any, Any]:
    is_listed = isinstance(given, (tuple, list)) or (isinstance(given, np.ndarray) and given.ndim)
    if not is_listed or len(given) != 2:
        raise ValueError(rule)
    return given[0], given[1]


def _side(given: Any, end: float, count: int, names: Sequence[str] | None) -> list[float]:
    if is_labelled(given):
        named = {str(name): bound for name, bound in given.items()}
        if unknown := sorted(named.keys() - set(names or ())):
            known = f"the coefficients are {list(names)}" if names else "the columns have no names"
            raise ValueError(f"bounds name {unknown}, but {known}")
        given = [named.get(name) for name in names or ()]
    if isinstance(given, (list, tuple)) or getattr(given, "dtype", None) == np.dtype(object):
        given = [end if bound is None else bound for bound in given]
    values = as_reals(end if given is None else given, "a bound")
    if values.shape not in ((), (1,), (count,)):
        raise ValueError(
            f"a bound must be None, a number, or one for each of the {count} coefficients, "
            f"but it has shape {values.shape}"
        )
    return list(np.broadcast_to(values, count).tolist())


def read_bounds(given: Any, count: int, names: Sequence[str] | None) -> Bounds | None:
    """Return the lower and upper bound of each coefficient, unless none has any."""
    if given is None:
        return None
    rule = "bounds must be a pair, (lower, upper), or a dict of such pairs by name"
    if isinstance(given, dict):
        pairs = {name: _pair(pair, rule) for name, pair in given.items()}
        given = [{name: pair[side] for name, pair in pairs.items()} or None for side in (0, 1)]
    elif count == 2 and isinstance(given, list) and all(type(own) is tuple for own in given):
        # Read as (lower, upper), SciPy's pair for each unknown would be silently misread.
        raise ValueError(f"{rule}; a list of tuples could also be a pair for each unknown")
    low, high = (given.lb, given.ub) if hasattr(given, "lb") else _pair(given, rule)
    bounds = _side(low, -math.inf, count, names), _side(high, math.inf, count, names)
    return None if bounds == ([-math.inf] * count, [math.inf] * count) else bounds


def _read_equals(
    given: Any, count: int, targets: int, names: Sequence[str] | None
) -> tuple[Array, Array]:
    rows, sums = _pair(given, "equals must be a pair, (C, d), for C @ x = d")
    rows, sums = densified(in_order_of(names, rows, "equals")), densified(sums)
    rows, sums = np.atleast_2d(as_reals(rows, "C of equals")), as_reals(sums, "d of equals")
    if rows.shape[1:] != (count,):
        raise ValueError(f"C of equals must have {count} columns, but it has shape {rows.shape}")
    if sums.shape not in ((), (len(rows),), (len(rows), 1), (len(rows), targets)):
        raise ValueError(
            f"d of equals must have an entry for each of the {len(rows)} rows of C, or a column "
            f"of them for each right-hand side, but it has shape {sums.shape}"
        )
    return rows, sums if sums.ndim else np.full(len(rows), sums)


def read_constraints(
    bounds: Any, equals: Any, count: int, targets: int, names: Sequence[str] | None
) -> Constraints | None:
    """Return what is asked of ``count`` unknowns, if anything is."""
    limits = read_bounds(bounds, count, names)
    if equals is None:
        return limits and Constraints(*limits)
    lower, upper = limits or ([-math.inf] * count, [math.inf] * count)
    return Constraints(lower, upper, _read_equals(equals, count, targets, names))
