"""What a model learns from its observations before it is fitted: levels, ranges and quantiles."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from orthofit import _orthofit
from orthofit._errors import NoObservationsError, listing, warn
from orthofit._input.arrays import Array
from orthofit._input.labels import Labels, Level, as_level
from orthofit._input.level_order import level_sort_key
from orthofit._input.sample import Sample, as_matrix
from orthofit._input.tables import Table
from orthofit._input.text import misread_text
from orthofit._lazy import lazy
from orthofit._terms.inputs import ADVICE_TO_ABSORB, MAX_COLUMNS


class Survey:
    """A sample, whose rows are looked at only if some term asks."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample

    @classmethod
    def of_inputs(cls, x: Table, missing: str = "drop") -> "Survey":
        zeros = Table([[np.broadcast_to(0.0, x.rows)]], x.rows, 1, True)
        return cls(Sample(x, zeros, None, missing))

    @classmethod
    def of_training(cls, sample: Sample, training: Array | None) -> "Survey":
        """Return the survey of the ``training`` rows alone, or of all."""
        if training is None:
            return cls(sample)
        weights = np.zeros((sample.x.rows, 1))
        weights[training] = 1 if sample.weights is None else as_matrix(sample.weights)[training]
        return cls(sample._replace(weights=Table([[weights]], sample.x.rows, 1, False)))

    @lazy
    def observed(self) -> _orthofit.Observed:
        with self.sample.naming_faults():
            return _orthofit.Observed(self.sample, trusting=True)

    def _refuse(self) -> NoReturn:
        """Say why a column has nothing to learn from."""
        with self.sample.naming_faults():
            _orthofit.Observed(self.sample, trusting=False)
        raise NoObservationsError(self.sample.why_empty())

    def range(self, column: int) -> tuple[float, float]:
        low, high = self.observed.range(column)
        if low > high:
            self._refuse()
        if not 0 < high - low < np.inf:
            raise ValueError(
                f"{self.sample.x.place('x', column)} runs from {low:g} to {high:g}, "
                "which is no range for a spline"
            )
        return low, high

    def check_reaches(self, column: int, domain: Sequence[float]) -> None:
        """Refuse a spline's domain that lies to one side of the observations."""
        low, high = self.observed.range(column)
        if low <= high and (high < domain[0] or low > domain[1]):
            days = ", as days since 1970" if column in self.sample.x.times else ""
            raise ValueError(
                f"{self.sample.x.place('x', column)} runs from {low:g} to {high:g}{days}, outside "
                f"the spline's domain of {domain[0]:g} to {domain[1]:g}"
            )

    def with_levels(self, known: Mapping[int, Labels] = {}) -> Sample:
        """Return the sample with only the levels that occur or are ``known``, in their order."""
        x = self.sample.x
        if not x.levels:
            return self.sample
        levels = {}
        for j, labels in x.levels.items():
            place = x.place("x", j)
            occurs = self.observed.occurring(j, len(labels.values))
            if not any(occurs):
                self._refuse()
            values = list(itertools.compress(labels.values, occurs))
            if labels.is_text and j not in known and (problem := misread_text(values)):
                raise ValueError(
                    f"{place} {problem}; or, if these are levels, make it categorical or put it "
                    f"in C()"
                )
            order = _levels(labels.order) if labels.order else labels.order
            occurring = Labels(_levels(values, place), order)
            levels[j] = united(known.get(j, occurring), occurring, place)
        return self.sample._replace(x=recoded(x, levels).table)


def _levels(values: Sequence[Any], place: str = "") -> tuple[Level, ...]:
    if place and len(values) > MAX_COLUMNS:
        raise ValueError(
            f"{place} has {len(values):,} levels, and the limit is {MAX_COLUMNS:,} columns"
            + ADVICE_TO_ABSORB
        )
    return tuple(level for level in map(as_level, values) if level is not None)


def _by_value(levels: Iterable[Level]) -> list[Level]:
    """Sort levels by value."""
    return sorted(levels, key=level_sort_key)


def united(a: Labels, b: Labels, place: str) -> Labels:
    """Return the levels of both: in their declared order, or else by value."""
    declared = [order for order in (a.order, b.order) if order and list(order) != _by_value(order)]
    levels = dict.fromkeys([*a.values, *b.values])
    order = tuple(dict.fromkeys([*itertools.chain(*declared), *_by_value(levels)]))
    values = _levels([level for level in order if level in levels], place)
    if alike := [text for text, count in Counter(map(str, values)).items() if count > 1]:
        raise ValueError(f"{place} holds {alike[0]} both as text and as a number")
    return Labels(values, order if declared else None)


class Recoded(NamedTuple):
    """A table whose labels have been numbered anew."""

    table: Table
    numbers: dict[int, list[float]]
    """For each column of labels, the new number of each label, or NaN if it has none."""


def recoded(x: Table, levels: Mapping[int, Labels]) -> Recoded:
    """Number the labels of a table as ``levels`` do."""
    parts = list(x.parts)
    numbers = {}
    for j, labels in levels.items():
        number_of = {level: float(i) for i, level in enumerate(labels.values)}
        values = x.levels[j].values
        if isinstance(values, range):
            numbers[j] = [np.nan] * len(values)
            for level, number in number_of.items():
                is_whole = not isinstance(level, (str, bytes)) and level % 1 == 0
                if is_whole and int(level) in values:
                    numbers[j][values.index(int(level))] = number
        else:
            numbers[j] = [number_of.get(as_level(value), np.nan) for value in values]
        parts[j] = [chunk.mapped(numbers[j]) for chunk in parts[j]]
    return Recoded(x._replace(parts=parts, levels=levels), numbers)


def with_known_levels(x: Table, levels: Mapping[int, Labels]) -> Table:
    """Number the labels of new rows as a model does. One that it never saw is a missing value.

    That gets a warning, unless its rows lack another input too, as the first period lacks a lag.
    """
    if x.levels == levels:
        return x
    table, numbers = recoded(x, levels)
    for j in numbers:
        is_unknown = np.isnan(numbers[j])
        if not is_unknown.any():
            continue
        lone = Survey.of_inputs(x._replace(parts=[x.parts[j]], width=1, inherited=()), "raise")
        if not (is_unknown & lone.observed.occurring(0, len(is_unknown))).any():
            continue
        complete = Survey.of_training(lone.sample, np.flatnonzero(~x.missing().any(axis=1)))
        occurs = complete.observed.occurring(0, len(is_unknown))
        if unseen := np.flatnonzero(is_unknown & occurs).tolist():
            names = {i: as_level(x.levels[j].values[i]) for i in unseen[:MAX_COLUMNS]}
            warn(
                f"{x.place('x', j)} holds levels that the model never saw, so those rows "
                f"give NaN: {listing(names, unseen)}"
            )
    return table
