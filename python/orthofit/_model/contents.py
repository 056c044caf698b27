"""What an accumulator holds: summaries of chunks, and the columns that they share."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._design.basis import Inputs, Sum
from orthofit._design.design import Design, Method
from orthofit._input.arrays import Array
from orthofit._input.numbers import ANY_TIME, is_same_unit
from orthofit._input.sample import Sample
from orthofit._model.fit import Fit


class Contents(NamedTuple):
    """All that an accumulator has seen. It is replaced whole, so a failure changes nothing."""

    design: Design
    weighted: bool
    levels: tuple[tuple[int, _orthofit.Summaries], ...]
    """Summaries with the number of chunks in each, largest first. They merge as the digits of a
    binary counter carry, because in one running summary rounding errors would pile up."""
    witness: Array | None = None
    """For a function as basis, a row of ``x``. Beside later rows it shows up a function that looks
    at other rows, even if all the rows of each chunk are the same."""

    def joined(self, other: "Contents") -> "Contents":
        design = _common_design(self.design, other.design)
        if self.witness is not None and other.witness is not None:
            _try_functions(design, np.vstack([self.witness, other.witness]))
        levels = list(self.levels)
        for count, summaries in other.levels:
            while levels and levels[-1][0] < 2 * count:
                earlier_count, earlier = levels.pop()
                count, summaries = count + earlier_count, earlier.merge(summaries)
            levels.append((count, summaries))
        witness = other.witness if self.witness is None else self.witness
        return Contents(design, self.weighted or other.weighted, tuple(levels), witness)

    def total(self) -> _orthofit.Summaries:
        return functools.reduce(
            _orthofit.Summaries.merge, (summaries for _, summaries in self.levels[::-1])
        )

    def fit(self, l2: ArrayLike, l1: ArrayLike) -> Fit:
        penalties = self.design.penalties(l2, l1)
        core = self.total().fit(
            _orthofit.Spec(self.design.layout, cov_type="classical", **penalties)
        )
        method = Method(penalised=any(penalties.values()), weighted=self.weighted)
        return Fit(self.design, core, method)._warn()


def _check_alike(ours: Design, theirs: Design) -> None:
    for role, a, b in (("x", ours.inputs, theirs.inputs), ("y", ours.targets, theirs.targets)):
        by_name = a.names is not None and b.names is not None and (role == "x" or a.width > 1)
        if a.width != b.width or (by_name and a.names != b.names):
            raise ValueError(
                f"cannot merge: the columns of {role} differ, "
                f"{a.labels(role)} here and {b.labels(role)} there"
            )
        for j in sorted(a.units.keys() | b.units.keys()):
            here, there = (each.units.get(j, "numbers") for each in (a, b))
            if not is_same_unit(here, there) and (
                (j in a.units and j in b.units) or j in a.times | b.times
            ):
                raise ValueError(
                    f"cannot merge: {role} column {a.labels(role)[j]!r} holds "
                    f"{here} here and {there} there"
                )
    if ours.widths != theirs.widths:
        raise ValueError(
            f"cannot merge: the basis {ours.basis!r} gave different numbers of columns"
        )


def _combined(a: Inputs, b: Inputs) -> Inputs:
    """Return ``a``, with the names and the units that only ``b`` knows."""
    units = {
        **a.units,
        **{j: unit for j, unit in b.units.items() if a.units.get(j, ANY_TIME) == ANY_TIME},
    }
    return dataclasses.replace(a, names=b.names if a.names is None else a.names, units=units)


def _try_functions(design: Design, rows: Array) -> None:
    for term in design.functions:
        term.try_out(rows, design.inputs)


def _common_design(ours: Design, theirs: Design) -> Design:
    """Return the design of both: ``ours`` itself, unless only ``theirs`` names some columns.

    The names are kept so that two later chunks cannot disagree about them unnoticed.
    """
    if ours is theirs:
        return ours
    _check_alike(ours, theirs)

    inputs, targets = _combined(ours.inputs, theirs.inputs), _combined(ours.targets, theirs.targets)
    if (inputs, targets) == (ours.inputs, ours.targets):
        return ours
    return dataclasses.replace(ours, inputs=inputs, targets=targets)


def _summarise(sample: Sample, design: Design) -> Contents:
    with sample.naming_faults():
        summaries = _orthofit.Summaries(design.layout, sample)
    witness = None
    if design.functions and len(rows := _orthofit.varied_rows(sample.x)):
        _try_functions(design, rows)
        witness = rows[:1]
    return Contents(design, sample.weights is not None, ((1, summaries),), witness)


def first_contents(sample: Sample, basis: Sum, intercept: bool) -> Contents | None:
    """Summarise a chunk on its own columns; None if it has no observations.

    Such a chunk is no guide to the columns: ``[]`` has no width, and nulls have no type.
    """
    if not sample.x.rows:
        return None
    contents = _summarise(sample, Design.of(sample, basis, intercept))
    return contents if contents.total() else None


def later_contents(design: Design, x: Any, y: Any, weights: Any, missing: str) -> Contents | None:
    """Summarise a chunk on the columns of ``design``; None if it adds nothing."""
    if _is_empty_sequence(x) and not Sample.read(x, y, weights, missing).x.rows:
        return None
    sample = design.read_sample(x, y, weights, missing)
    contents = _summarise(sample, design)
    for role, table, known in (("x", sample.x, design.inputs), ("y", sample.y, design.targets)):
        if table.unused:
            raise ValueError(f"{role} has columns that earlier chunks lacked: {list(table.unused)}")
        if (plain := known.times - table.times) and contents.total():
            raise ValueError(
                f"{table.place(role, min(plain))} holds numbers, but earlier chunks had dates there"
            )
    inputs, targets = (
        _combined(design.inputs, Inputs.of(sample.x)),
        _combined(design.targets, Inputs.of(sample.y)),
    )
    if (inputs, targets) == (design.inputs, design.targets):
        return contents
    return contents._replace(design=dataclasses.replace(design, inputs=inputs, targets=targets))


def _is_empty_sequence(value: Any) -> bool:
    return hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0 and not len(value)
