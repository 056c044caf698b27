"""Reads the factors that make no columns: those of ``absorb``, ``cluster`` and ``by``."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from orthofit._input.arrays import Array
from orthofit._input.coordinates import is_data_array
from orthofit._input.data import Data
from orthofit._input.labels import Coded, Labels, as_level, read_labels
from orthofit._input.level_order import level_sort_key
from orthofit._input.numbers import as_objects
from orthofit._input.shuffles import computed
from orthofit._input.tables import Table, check_aligned, find_columns


class Factor(NamedTuple):
    """A label for each row, held as integer codes."""

    name: str | int
    """The factor's name, or its position among the factors if it has no name."""
    chunks: list[Coded]
    values: "Sequence[Any] | CrossedLevels"
    """The level that each code stands for. Some levels may occur in no row."""
    columns: tuple[str, ...] | None = None
    """The names of the columns that make the factor, if it can be found by those names."""

    @property
    def codes(self) -> Array:
        """The code of each row as a float, with NaN for a missing label."""
        return np.concatenate([np.asarray(chunk) for chunk in self.chunks])


class CrossedLevels(NamedTuple):
    """The levels of a product of two factors, of which the first may itself be a product."""

    first: "Sequence[Any] | CrossedLevels"
    second: Sequence[Any]
    keys: Sequence[int]
    """For each level of the product, ``code_in_first * len(second) + code_in_second``."""


class GivenColumn(NamedTuple):
    """A column of labels as the user gave it, before it is read."""

    name: str | None
    entries: Any


def count_levels(values: Sequence[Any] | CrossedLevels) -> int:
    """Return the number of levels in the ``values`` of a `Factor`."""
    return len(values.keys if isinstance(values, CrossedLevels) else values)


def levels_at(values: Sequence[Any] | CrossedLevels, codes: Iterable[int]) -> list[Any]:
    """Return the levels of some codes as built-in values, which are tuples for a product."""
    if not isinstance(values, CrossedLevels):
        return [as_level(values[code]) for code in codes]
    code_pairs = [divmod(values.keys[code], len(values.second)) for code in codes]
    firsts = levels_at(values.first, (first for first, _ in code_pairs))
    if not isinstance(values.first, CrossedLevels):
        firsts = [(level,) for level in firsts]
    seconds = levels_at(values.second, (second for _, second in code_pairs))
    return [(*first, second) for first, second in zip(firsts, seconds, strict=True)]


def crossed(factors: Sequence[Factor]) -> Factor:
    """Return the factor whose levels are the combinations of the levels of ``factors``.

    None of ``factors`` may be a product already. A row's label is missing if any of them lacks it.
    """
    return functools.reduce(_cross_two, factors)


def _cross_two(first: Factor, second: Factor) -> Factor:
    first_codes = np.nan_to_num(first.codes, nan=-1).astype(np.int64)
    second_codes = np.nan_to_num(second.codes, nan=-1).astype(np.int64)
    is_missing = (first_codes < 0) | (second_codes < 0)
    keys = first_codes * len(second.values) + second_codes
    # Rows with a missing label borrow the greatest key while the keys are coded.
    keys[is_missing] = keys.max(initial=0)
    (chunk,), labels = read_labels(keys, "the labels")
    if is_missing.any():
        chunk = Coded(np.where(is_missing, -1, chunk.codes), chunk.values)
    columns = None
    if first.columns and second.columns:
        columns = first.columns + second.columns
    levels = CrossedLevels(first.values, second.values, labels.values)
    return Factor(f"{first.name}:{second.name}", [chunk], levels, columns)


def columns_of(value: Any, role: str, data: Data | None) -> Iterator[list[GivenColumn]]:
    """Yield the columns of each factor in the argument ``value``, which messages call ``role``.

    A factor has several columns only if it is given as a product of names, such as ``"a:b"``.
    """
    if isinstance(value, str):
        if data is None:
            raise TypeError(
                f"{role} must be the column itself, not its name {value!r}, unless data is given"
            )
        names = [value] if value in data else value.split(":")
        yield [GivenColumn(name, data[name]) for name in names]
        return
    if getattr(value, "nlevels", 1) > 1:
        # Each level of a pandas MultiIndex is a factor.
        for j, name in enumerate(value.names):
            yield [GivenColumn(name, value.get_level_values(j))]
        return
    if isinstance(value, (list, tuple)):
        if _lists_factors(value, data):
            for entry in value:
                yield from columns_of(entry, role, data)
            return
    else:
        value = computed(value)
        if table := find_columns(value):
            for j, column in enumerate(table.columns):
                yield [GivenColumn(table.names[j] if table.names else None, column)]
            return
    # A DataArray keeps its coordinates, which are yet to be checked.
    array = value if is_data_array(value) else as_objects(value)
    if array.ndim not in (1, 2):
        raise ValueError(f"{role} must be a label for each row, or a list of such columns")
    for column in array.T if array.ndim == 2 else [array]:
        yield [GivenColumn(None, column)]


def _lists_factors(value: Sequence[Any], data: Data | None) -> bool:
    """Whether a list holds columns or their names, and not the label of each row."""
    if not value:
        return True
    first = value[0]
    if isinstance(first, str):
        return data is not None and (len(value) != data.rows or first.split(":")[0] in data)
    return hasattr(first, "__len__") and not isinstance(first, (tuple, bytes))


def _order_by_value(labels: Array, has_mixed_types: bool) -> Array:
    """Return the positions that sort ``labels`` as `level_sort_key` does.

    Labels that cannot be compared stay in the order in which they are given.
    """
    try:
        if not has_mixed_types:
            return np.argsort(labels, kind="stable")
        keys = list(map(level_sort_key, labels))
        return np.array(sorted(range(len(keys)), key=keys.__getitem__))
    except TypeError:
        return np.arange(len(labels))


def in_order(factor: Factor, labels: Labels) -> Factor:
    """Return ``factor`` with its levels renumbered in order, and with no null among them.

    The order is the declared one, if there is one. Otherwise the levels are sorted by value, or
    left as they appear if they cannot be compared.
    """
    if isinstance(labels.values, range):
        return factor
    non_null_codes = np.flatnonzero(~np.isnan(factor.chunks[0].values))
    values = labels.values
    if len(non_null_codes) < len(values):
        values = [values[code] for code in non_null_codes.tolist()]
    types = set(map(type, values))
    has_numpy_type = len(types) == 1 and issubclass(
        next(iter(types)), (int, float, np.number, np.datetime64, np.timedelta64)
    )
    levels: Any = np.array(values) if has_numpy_type else np.fromiter(values, object, len(values))
    if labels.order is None:
        order = _order_by_value(levels, has_mixed_types=len(types) > 1)
    else:
        order = np.arange(len(levels))
    new_codes = np.full(len(labels.values), np.nan)
    new_codes[non_null_codes[order]] = np.arange(len(order))
    return factor._replace(
        chunks=[chunk.mapped(new_codes) for chunk in factor.chunks], values=levels[order]
    )


def read_factor(
    column: GivenColumn, position: int, role: str, rows: int, beside: dict[str, Any]
) -> Factor:
    """Read one column of labels as a factor, which is named by ``position`` if it has no name.

    The column must have ``rows`` rows, and a pandas index that agrees with those in ``beside``.
    Its levels are put in order, unless they are clusters, whose order does not matter.
    """
    check_aligned(**beside, **{role: column.entries})
    place = role if column.name is None else f"{role} column {column.name!r}"
    chunks, labels = read_labels(column.entries, place)
    count = sum(map(len, chunks))
    if count != rows:
        raise ValueError(f"x has {rows} rows, but {role} has {count}")
    if column.name is None:
        factor = Factor(position, chunks, labels.values)
    else:
        factor = Factor(column.name, chunks, labels.values, (column.name,))
    return factor if role == "cluster" else in_order(factor, labels)


def _is_misnamed(column: GivenColumn, data: Data | None) -> bool:
    """Whether ``column`` bears the name of a column of ``data`` that holds something else.

    This happens because a Series that is computed from a column keeps that column's name.
    """
    if data is None or column.name is None or column.name not in data:
        return False
    namesake = data[column.name]
    if namesake is column.entries:
        return False
    is_comparable = hasattr(namesake, "equals") and type(namesake) is type(column.entries)
    return not (is_comparable and namesake.equals(column.entries))


def read_factors(
    value: Any, role: str, rows: int, data: Data | None = None, **beside: Any
) -> list[Factor]:
    """Read the argument ``value``, which gives one factor, several, or none.

    ``beside`` holds the user's other arguments that have the same rows, by name. Pandas indexes
    must agree with theirs. A factor whose name is repeated or misleading goes by its position.
    """
    if value is None:
        return []
    columns_by_factor = list(columns_of(value, role, data))
    factors = [
        crossed([read_factor(column, position, role, rows, beside) for column in columns])
        for position, columns in enumerate(columns_by_factor)
    ]
    name_counts = Counter(factor.name for factor in factors)
    for position, (factor, columns) in enumerate(zip(factors, columns_by_factor, strict=True)):
        if name_counts[factor.name] > 1 or _is_misnamed(columns[0], data):
            factors[position] = factor._replace(name=position, columns=None)
    return factors


def as_codes(factors: Sequence[Factor], rows: int) -> Table | None:
    """Return a table with a column of codes for each factor, or None if there are no factors."""
    if not factors:
        return None
    names = None
    if any(isinstance(factor.name, str) for factor in factors):
        names = [str(factor.name) for factor in factors]
    parts = [list(factor.chunks) for factor in factors]
    return Table(parts, rows, len(parts), is_vector=len(parts) == 1, names=names)


def with_codes(factors: Sequence[Factor], table: Table) -> Table:
    """Return ``table`` with a column of codes for each factor before its own columns."""
    names = [*(str(factor.name) for factor in factors), *(table.names or [])]
    parts = [*(list(factor.chunks) for factor in factors), *table.parts]
    return Table(parts, table.rows, len(names), False, names)
