"""What a model learns from its observations before it is fitted: levels, ranges and quantiles."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from orthofit import _orthofit
from orthofit._errors import NoObservationsError, listing, warn
from orthofit._input.arrays import Array
from orthofit._input.labels import Labels, Level, as_level
from orthofit._input.sample import Sample, as_matrix
from orthofit._input.tables import Table
from orthofit._input.text import misread_text
from orthofit._lazy import lazy
from orthofit._terms.inputs import ABSORB, MAX_COLUMNS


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
            days = ", as days since 1970" * (column in self.sample.x.times)
            raise ValueError(
                f"{self.sample.x.place('x', column)} runs from {low:g} to {high:g}{days}, outside "
                f"the spline's domain of {domain[0]:g} to {domain[1]:g}"
            )

    def with_levels(self, known: Mapping[int, Labels] = {}) -> Sample:
        """Return the sample with only the levels that occur or are ``known``, in their order."""
        x, found = self.sample.x, {}
        for j, labels in x.levels.items():
            place, occurs = x.place("x", j), self.observed.occurring(j, len(labels.values))
            if not any(occurs):
                self._refuse()
            values = list(itertools.compress(labels.values, occurs))
            if labels.is_text and j not in known and (problem := misread_text(values)):
                raise ValueError(
                    f"{place} {problem}; or, if these are levels, make it categorical or put it "
                    f"in C()"
                )
            own = Labels(_levels(values, place), labels.order and _levels(labels.order))
            found[j] = united(known.get(j, own), own, place)
        return self.sample._replace(x=recoded(x, found)[0])


def _levels(values: Sequence[Any], place: str = "") -> tuple[Level, ...]:
    if place and len(values) > MAX_COLUMNS:
        raise ValueError(
            f"{place} has {len(values):,} levels, and the limit is {MAX_COLUMNS:,} columns{ABSORB}"
        )
    return tuple(level for level in map(as_level, values) if level is not None)


def _by_value(levels: Iterable[Level]) -> list[Level]:
    return sorted(levels, key=lambda each: (isinstance(each, str), isinstance(each, bytes), each))


def united(a: Labels, b: Labels, place: str) -> Labels:
    """Return the levels of both: in their declared order, or else by value."""
    declared = [
        each.order for each in (a, b) if each.order and list(each.order) != _by_value(each.order)
    ]
    levels = dict.fromkeys([*a.values, *b.values])
    order = tuple(dict.fromkeys([*itertools.chain(*declared), *_by_value(levels)]))
    values = _levels([level for level in order if level in levels], place)
    if alike := [text for text, count in Counter(map(str, values)).items() if count > 1]:
        raise ValueError(f"{place} holds {alike[0]} both as text and as a number")
    return Labels(values, order if declared else None)


def recoded(x: Table, levels: Mapping[int, Labels]) -> tuple[Table, dict[int, list[float]]]:
    """Return a table that numbers its labels as ``levels`` do, and each one's new number or NaN."""
    parts, numbers = list(x.parts), {}
    for j, labels in levels.items():
        number_of = {level: float(i) for i, level in enumerate(labels.values)}
        own = x.levels[j].values
        if isinstance(own, range):
            numbers[j] = [np.nan] * len(own)
            for level in (each for each in number_of if not isinstance(each, (str, bytes))):
                if level % 1 == 0 and int(level) in own:
                    numbers[j][own.index(int(level))] = number_of[level]
        else:
            numbers[j] = [number_of.get(as_level(each), np.nan) for each in own]
        parts[j] = [chunk.through(numbers[j]) for chunk in parts[j]]
    return x._replace(parts=parts, levels=levels), numbers


def with_known_levels(x: Table, levels: Mapping[int, Labels]) -> Table:
    """Number the labels of new rows as a model does. One that it never saw is a missing value."""
    if x.levels == levels:
        return x
    table, numbers = recoded(x, levels)
    for j, own in numbers.items():
        if np.isnan(own).any():
            lone = Survey.of_inputs(x._replace(parts=[x.parts[j]], width=1, inherited=()), "raise")
            unseen = np.flatnonzero(np.isnan(own) & lone.observed.occurring(0, len(own))).tolist()
            if unseen:
                names = {i: as_level(x.levels[j].values[i]) for i in unseen[:MAX_COLUMNS]}
                warn(
                    f"{x.place('x', j)} holds levels that the model never saw, so those rows "
                    f"give NaN: {listing(names, unseen)}"
                )
    return table
