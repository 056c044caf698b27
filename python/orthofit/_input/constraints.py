"""Reads ``bounds`` and ``equals``."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from orthofit._input.arrays import Array, densified
from orthofit._input.options import as_reals, in_order_of, is_labelled

Bounds = tuple[list[float], list[float]]
"""The lower bound of each coefficient, and then the upper bound of each."""


class Constraints(NamedTuple):
    """The constraints ``lower <= x <= upper``, and ``C @ x = d`` where ``equals`` is ``(C, d)``."""

    lower: list[float]
    upper: list[float]
    equals: tuple[Array, Array] | None = None


def _read_pair(given: Any, refusal: str) -> tuple[Any, Any]:
    """Return the two entries of ``given``, or raise ``refusal`` if it is not a pair."""
    is_listed = isinstance(given, (tuple, list)) or (isinstance(given, np.ndarray) and given.ndim)
    if not is_listed or len(given) != 2:
        raise ValueError(refusal)
    return given[0], given[1]


def _read_side(
    given: Any, unbounded: float, count: int, names: Sequence[str] | None
) -> list[float]:
    """Return the lower or the upper bound of each of ``count`` coefficients.

    A coefficient that has no bound on this side gets ``unbounded``, which is an infinity.
    """
    if is_labelled(given):
        named = {str(name): bound for name, bound in given.items()}
        if unknown := sorted(named.keys() - set(names or ())):
            known = f"the coefficients are {list(names)}" if names else "the columns have no names"
            raise ValueError(f"bounds name {unknown}, but {known}")
        given = [named.get(name) for name in names or ()]
    if isinstance(given, (list, tuple)) or getattr(given, "dtype", None) == np.dtype(object):
        given = [unbounded if bound is None else bound for bound in given]
    values = as_reals(unbounded if given is None else given, "a bound")
    if values.shape not in ((), (1,), (count,)):
        raise ValueError(
            f"a bound must be None, a number, or one for each of the {count} coefficients, "
            f"but it has shape {values.shape}"
        )
    return list(np.broadcast_to(values, count).tolist())


def read_bounds(given: Any, count: int, names: Sequence[str] | None) -> Bounds | None:
    """Return the lower and upper bound of each coefficient, or None if no coefficient has any."""
    if given is None:
        return None
    rule = "bounds must be a pair, (lower, upper), or a dict of such pairs by name"
    if isinstance(given, dict):
        pairs = {name: _read_pair(pair, rule) for name, pair in given.items()}
        given_lower: Any = {name: low for name, (low, _) in pairs.items()} or None
        given_upper: Any = {name: high for name, (_, high) in pairs.items()} or None
    elif count == 2 and isinstance(given, list) and all(type(entry) is tuple for entry in given):
        # SciPy takes a list with a pair for each unknown. With two unknowns, such a list would be
        # silently misread as (lower, upper).
        raise ValueError(f"{rule}; a list of tuples could also be a pair for each unknown")
    elif hasattr(given, "lb"):
        given_lower, given_upper = given.lb, given.ub
    else:
        given_lower, given_upper = _read_pair(given, rule)
    lower = _read_side(given_lower, -math.inf, count, names)
    upper = _read_side(given_upper, math.inf, count, names)
    if lower == [-math.inf] * count and upper == [math.inf] * count:
        return None
    return lower, upper


def _read_equals(
    given: Any, count: int, targets: int, names: Sequence[str] | None
) -> tuple[Array, Array]:
    """Return ``C`` and ``d`` of the equalities ``C @ x = d``, on ``count`` unknowns."""
    c, d = _read_pair(given, "equals must be a pair, (C, d), for C @ x = d")
    c = densified(in_order_of(names, c, "equals"))
    d = densified(d)
    c = np.atleast_2d(as_reals(c, "C of equals"))
    d = as_reals(d, "d of equals")
    if c.shape[1:] != (count,):
        raise ValueError(f"C of equals must have {count} columns, but it has shape {c.shape}")
    if d.shape not in ((), (len(c),), (len(c), 1), (len(c), targets)):
        raise ValueError(
            f"d of equals must have an entry for each of the {len(c)} rows of C, or a column "
            f"of them for each right-hand side, but it has shape {d.shape}"
        )
    if d.ndim == 0:
        d = np.full(len(c), d)
    return c, d


def read_constraints(
    bounds: Any, equals: Any, count: int, targets: int, names: Sequence[str] | None
) -> Constraints | None:
    """Return the constraints on ``count`` unknowns, or None if there are none."""
    limits = read_bounds(bounds, count, names)
    if equals is None:
        return None if limits is None else Constraints(*limits)
    lower, upper = limits or ([-math.inf] * count, [math.inf] * count)
    return Constraints(lower, upper, _read_equals(equals, count, targets, names))
