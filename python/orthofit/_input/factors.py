"""Reads the factors that make no columns: those of ``absorb``, ``cluster`` and ``by``."""

import functools
import numbers
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from orthofit._input.arrays import Array
from orthofit._input.data import Data
from orthofit._input.labels import Coded, Labels, as_level, read_labels
from orthofit._input.numbers import as_objects
from orthofit._input.shuffles import computed
from orthofit._input.tables import Table, check_aligned, find_columns


class Factor(NamedTuple):
    name: str | int
    """Its position, if it has no name."""
    chunks: list[Coded]
    values: "Sequence[Any] | Pairs"
    """What each code stands for. Some may stand for no row."""
    columns: tuple[str, ...] | None = None
    """The names of the columns that make it."""

    @property
    def codes(self) -> Array:
        """As floats, with NaN for a missing label."""
        return np.concatenate([np.asarray(chunk) for chunk in self.chunks])


class Pairs(NamedTuple):
    """The levels of a product of factors."""

    first: "Sequence[Any] | Pairs"
    second: Sequence[Any]
    keys: Sequence[int]
    """For each, its code in the first times the length of the second, plus its code there."""


def count_of(values: Sequence[Any] | Pairs) -> int:
    return len(values.keys if isinstance(values, Pairs) else values)


def levels_at(values: Sequence[Any] | Pairs, codes: Iterable[int]) -> list[Any]:
    """Return the levels of some codes as built-in values, which are tuples for a product."""
    if not isinstance(values, Pairs):
        return [as_level(values[code]) for code in codes]
    pairs = [divmod(values.keys[code], len(values.second)) for code in codes]
    firsts = levels_at(values.first, (pair[0] for pair in pairs))
    firsts = firsts if isinstance(values.first, Pairs) else [(level,) for level in firsts]
    seconds = levels_at(values.second, (pair[1] for pair in pairs))
    return [(*first, second) for first, second in zip(firsts, seconds, strict=True)]


def crossed(factors: Sequence[Factor]) -> Factor:
    """Return the factor whose levels are the combinations of some plain ones'."""

    def both(a: Factor, b: Factor) -> Factor:
        first, second = (np.nan_to_num(each.codes, nan=-1).astype(np.int64) for each in (a, b))
        is_missing, keys = (first < 0) | (second < 0), first * len(b.values) + second
        keys[is_missing] = keys.max(initial=0)
        (chunk,), labels = read_labels(keys, "the labels")
        if is_missing.any():
            chunk = Coded(np.where(is_missing, -1, chunk.codes), chunk.values)
        columns = a.columns and b.columns and a.columns + b.columns
        return Factor(
            f"{a.name}:{b.name}", [chunk], Pairs(a.values, b.values, labels.values), columns
        )

    return functools.reduce(both, factors)


def columns_of(
    value: Any, role: str, data: Data | None
) -> Iterator[Sequence[tuple[str | None, Any]]]:
    """Yield the columns of each factor, with their names."""
    if isinstance(value, str):
        if data is None:
            raise TypeError(
                f"{role} must be the column itself, not its name {value!r}, unless data is given"
            )
        yield [(name, data[name]) for name in ([value] if value in data else value.split(":"))]
    elif getattr(value, "nlevels", 1) > 1:
        yield from ([(name, value.get_level_values(j))] for j, name in enumerate(value.names))
    elif isinstance(value, (list, tuple)) and _lists_factors(value, data):
        for each in value:
            yield from columns_of(each, role, data)
    elif not isinstance(value, (list, tuple)) and (found := find_columns(value := computed(value))):
        for j, column in enumerate(found.columns):
            yield [(found.names[j] if found.names else None, column)]
    elif (array := as_objects(value)).ndim in (1, 2):
        yield from ([(None, column)] for column in (array.T if array.ndim == 2 else [array]))
    else:
        raise ValueError(f"{role} must be a label for each row, or a list of such columns")


def _lists_factors(value: Sequence[Any], data: Data | None) -> bool:
    """Whether a list holds columns or their names, and not the label of each row."""
    if not value or not isinstance(value[0], str):
        return not value or (
            hasattr(value[0], "__len__") and not isinstance(value[0], (tuple, bytes))
        )
    return data is not None and (len(value) != data.rows or value[0].split(":")[0] in data)


def _sorting(values: Array, is_mixed: bool) -> Array:
    """Numbers come first, and then each other type."""
    if not is_mixed:
        return np.argsort(values, kind="stable")
    keys = [("" if isinstance(own, numbers.Real) else type(own).__name__, own) for own in values]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__))


def in_order(factor: Factor, labels: Labels) -> Factor:
    """Number the levels in their declared order, or else by value, or else as they appear."""
    if isinstance(labels.values, range):
        return factor
    known = np.flatnonzero(~np.isnan(factor.chunks[0].values))
    values = (
        [labels.values[code] for code in known.tolist()]
        if len(known) < len(labels.values)
        else labels.values
    )
    kinds = set(map(type, values))
    is_plain = len(kinds) == 1 and issubclass(
        next(iter(kinds)), (int, float, np.number, np.datetime64, np.timedelta64)
    )
    array: Any = np.array(values) if is_plain else np.fromiter(values, object, len(values))
    if labels.order is not None:
        order = np.arange(len(array))
    else:
        try:
            order = _sorting(array, is_mixed=len(kinds) > 1)
        except TypeError:
            order = np.arange(len(array))
    ranks = np.full(len(labels.values), np.nan)
    ranks[known[order]] = np.arange(len(order))
    return factor._replace(
        chunks=[chunk.through(ranks) for chunk in factor.chunks], values=array[order]
    )


def read_column(
    position: int, name: str | None, column: Any, role: str, rows: int, beside: dict[str, Any]
) -> Factor:
    check_aligned(**beside, **{role: column})
    chunks, labels = read_labels(column, role if name is None else f"{role} column {name!r}")
    if (count := sum(map(len, chunks))) != rows:
        raise ValueError(f"x has {rows} rows, but {role} has {count}")
    factor = Factor(
        position if name is None else name, chunks, labels.values, None if name is None else (name,)
    )
    return factor if role == "cluster" else in_order(factor, labels)


def read_factors(
    value: Any, role: str, rows: int, data: Data | None = None, **beside: Any
) -> list[Factor]:
    """Read one factor or several.

    Those in pandas must have the index of what they are ``beside``.
    """
    groups = [] if value is None else list(columns_of(value, role, data))
    factors = [
        crossed([read_column(i, *each, role, rows, beside) for each in group])
        for i, group in enumerate(groups)
    ]
    names = Counter(each.name for each in factors)

    def is_misnamed(name: str | None, column: Any) -> bool:
        """A Series that was made from a column keeps its name."""
        own = data[name] if data is not None and name is not None and name in data else column
        return own is not column and not (
            hasattr(own, "equals") and type(own) is type(column) and own.equals(column)
        )

    return [
        own._replace(name=i, columns=None) if names[own.name] > 1 or is_misnamed(*group[0]) else own
        for i, (own, group) in enumerate(zip(factors, groups, strict=True))
    ]


def as_codes(factors: Sequence[Factor], rows: int) -> Table | None:
    if not factors:
        return None
    parts, names = [list(each.chunks) for each in factors], [str(each.name) for each in factors]
    is_named = any(isinstance(each.name, str) for each in factors)
    return Table(parts, rows, len(parts), len(parts) == 1, names if is_named else None)
