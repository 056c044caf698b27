"""What an accumulator holds: summaries of chunks, and the columns that they share."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._design.request import Request, Rows
from orthofit._errors import NoObservationsError
from orthofit._input.arrays import Array, is_sparse
from orthofit._input.data import Data
from orthofit._input.numbers import ANY_TIME, is_same_unit
from orthofit._input.sample import Sample, read_columns
from orthofit._model.fit import Fit
from orthofit._model.spec import Spec
from orthofit._terms.basis import Function
from orthofit._terms.inputs import Inputs
from orthofit._terms.survey import Survey, united


class Unobserved(NamedTuple):
    """Rows of which none is an observation."""

    rows: int
    reason: str


class Contents(NamedTuple):
    """All that an accumulator has seen. It is replaced whole, so a failure changes nothing."""

    design: Design
    weighted: bool
    tiers: tuple[tuple[int, _orthofit.Summaries], ...]
    """Summaries with the number of chunks in each, largest first. They merge as the digits of a
    binary counter carry, because in one running summary rounding errors would pile up."""
    witness: Array | None = None
    """For a function as basis, a row of ``x``. Beside later rows it shows up a function that looks
    at other rows, even if all the rows of each chunk are the same."""
    smooth_totals: tuple[Array, ...] | None = ()
    """For each smooth that is to be centred, its totals; None if those of some rows are unknown."""
    rows: int | None = None
    """The number of rows in its chunks, observations or not, if that is known."""

    def joined(self, other: "Contents") -> "Contents":
        design = _common_design(self.design, other.design)
        if self.witness is not None and other.witness is not None:
            _try_functions(design, np.vstack([self.witness, other.witness]))
        tiers = self._recoded(design)
        for count, summaries in other._recoded(design):
            while tiers and tiers[-1][0] < 2 * count:
                earlier_count, earlier = tiers.pop()
                count, summaries = count + earlier_count, earlier.merge(summaries)
            tiers.append((count, summaries))
        witness = other.witness if self.witness is None else self.witness
        totals = None
        if self.smooth_totals is not None and other.smooth_totals is not None:
            totals = tuple(map(np.add, self.smooth_totals, other.smooth_totals))
        both = Contents(
            design, self.weighted or other.weighted, tuple(tiers), witness, totals, self.rows
        )
        return both.with_more_rows(other.rows)

    def with_more_rows(self, count: int | None) -> "Contents":
        """Return the same contents, with more rows counted."""
        return self._replace(rows=None if self.rows is None or count is None else self.rows + count)

    def _recoded(self, design: Design) -> list[tuple[int, _orthofit.Summaries]]:
        """Return the tiers for a design that may have other levels."""
        old, new = self.design.inputs, design.inputs
        if (old.levels, old.is_open) == (new.levels, new.is_open):
            return list(self.tiers)
        columns = design.combinations(self.design)
        return [(count, each.recoded(design.layout, columns)) for count, each in self.tiers]

    def total(self) -> _orthofit.Summaries:
        return functools.reduce(
            _orthofit.Summaries.merge, (summaries for _, summaries in self.tiers[::-1])
        )

    def fit(self, spec: Spec) -> Fit:
        design = self.design
        if design.inputs.is_open:
            design = design.with_inputs(dataclasses.replace(design.inputs, is_open=False))
        ((_, total),) = self._replace(tiers=((1, self.total()),))._recoded(design)
        if self.smooth_totals:
            basis, columns = design.centrable_smooths().centred(self.smooth_totals)
            design = dataclasses.replace(design, basis=basis)
            total = total.recoded(design.layout, columns)
        core_spec, method = spec.for_design(design)
        method = method._replace(weighted=self.weighted, rows=self.rows)
        return Fit(design, total.fit(core_spec), method)._warn()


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
    if differing := sorted(ours.inputs.levels.keys() ^ theirs.inputs.levels.keys()):
        raise ValueError(
            f"cannot merge: x column {ours.inputs.label('x', differing[0])!r} holds levels in "
            "some rows and numbers in others"
        )
    if ours.formula and (ours.formula != theirs.formula or ours.basis != theirs.basis):
        raise ValueError(f"cannot merge: the formula {ours.formula.text!r} gave different terms")
    if ours.widths != theirs.with_inputs(ours.inputs).widths:
        raise ValueError(
            f"cannot merge: the basis {ours.basis!r} gave different numbers of columns"
        )


def _combined(a: Inputs, b: Inputs) -> Inputs:
    """Return ``a``, with the names, the units and the levels that only ``b`` knows."""
    units = {
        **a.units,
        **{j: unit for j, unit in b.units.items() if a.units.get(j, ANY_TIME) == ANY_TIME},
    }
    levels = {
        j: united(own, b.levels[j], f"x column {a.label('x', j)!r}") for j, own in a.levels.items()
    }
    return dataclasses.replace(
        a, names=b.names if a.names is None else a.names, units=units, levels=levels
    )


def _functions(design: Design) -> list[Any]:
    return [part for part in design.parts() if isinstance(part[0], Function)]


def _try_functions(design: Design, rows: Array) -> None:
    for term, inputs, columns in _functions(design):
        term.try_out(rows[:, list(columns)], inputs)


def _extended(design: Design, inputs: Inputs, targets: Inputs) -> Design:
    """Return ``design`` itself, unless the others name some columns or have new levels.

    The names are kept so that two later chunks cannot disagree about them unnoticed.
    """
    inputs, targets = _combined(design.inputs, inputs), _combined(design.targets, targets)
    if (inputs, targets) == (design.inputs, design.targets):
        return design
    return dataclasses.replace(design.with_inputs(inputs), targets=targets)


def _common_design(ours: Design, theirs: Design) -> Design:
    if ours is theirs:
        return ours
    _check_alike(ours, theirs)
    return _extended(ours, theirs.inputs, theirs.targets)


def _summarise(sample: Sample, design: Design) -> Contents:
    with sample.naming_faults():
        summaries = _orthofit.Summaries(design.layout, sample)
    witness = None
    if _functions(design) and len(rows := _orthofit.varied_rows(sample.x)):
        _try_functions(design, rows)
        witness = rows[:1]
    smooths = design.centrable_smooths() if design.smooths else ()
    survey = Survey(sample)
    totals = tuple(smooth._totals(survey, column) for smooth, column in smooths)
    return Contents(
        design, sample.weights is not None, ((1, summaries),), witness, totals, sample.x.rows
    )


def first_contents(request: Request, rows: Rows, missing: str) -> Contents | Unobserved | None:
    """Summarise a chunk on its own columns. If it has rows but no observations, say why.

    Such a chunk is no guide to the columns: ``[]`` has no width, and nulls have no type.
    """
    if _is_empty(rows, missing):
        return None
    try:
        design, sample = request.read(rows, missing, is_stream=True)
    except NoObservationsError as error:
        return Unobserved(_count(rows), str(error.args[0]))
    contents = _summarise(sample, design)
    return contents if contents.total() else Unobserved(sample.x.rows, sample.why_empty())


def later_contents(design: Design, rows: Rows, missing: str) -> Contents | Unobserved | None:
    """Summarise a chunk on the columns of ``design``; None if it has no rows."""
    if _is_empty(rows, missing):
        return None
    sample = design.read_sample(*rows[:3], missing, is_stream=True)
    try:
        sample = Survey(sample).with_levels(design.inputs.levels)
    except NoObservationsError as error:
        return Unobserved(sample.x.rows, str(error.args[0]))
    contents = _summarise(sample, _extended(design, Inputs.of(sample.x), Inputs.of(sample.y)))
    for role, table, known in (("x", sample.x, design.inputs), ("y", sample.y, design.targets)):
        if table.unused:
            raise ValueError(f"{role} has columns that earlier chunks lacked: {list(table.unused)}")
        if (plain := known.times - table.times) and contents.total():
            raise ValueError(
                f"{table.place(role, min(plain))} holds numbers, but earlier chunks had dates there"
            )
    return contents


def _count(rows: Rows) -> int:
    return Data(rows.x).rows if rows.y is None else read_columns(rows.y, "y").rows


def _is_empty(rows: Rows, missing: str) -> bool:
    if rows.y is None:
        return not Data(rows.x).rows
    first = next(iter(rows.x.values()), ()) if isinstance(rows.x, dict) else rows.x
    if is_sparse(first):
        return False
    is_empty = hasattr(first, "__len__") and getattr(first, "ndim", 1) > 0 and not len(first)
    return is_empty and not Sample.read(*rows[:3], missing, labelled=True).x.rows
