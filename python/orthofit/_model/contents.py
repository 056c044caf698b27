"""What an accumulator holds: summaries of chunks, and the columns that they share."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._design.instruments import later_joint_inputs
from orthofit._design.request import Request, Rows
from orthofit._errors import NoObservationsError
from orthofit._input.arrays import Array, is_sparse
from orthofit._input.data import Data
from orthofit._input.numbers import ANY_TIME, is_same_unit
from orthofit._input.sample import Sample, read_columns
from orthofit._input.tables import check_aligned
from orthofit._model.fit import Fit
from orthofit._model.spec import Spec
from orthofit._model.two_stage import TwoStages
from orthofit._terms.basis import Function
from orthofit._terms.inputs import Inputs
from orthofit._terms.survey import Survey, united


class Unobserved(NamedTuple):
    """A count of rows of which none is an observation, and the reason why none is."""

    rows: int
    reason: str


class Contents(NamedTuple):
    """All that an accumulator has seen. It is replaced whole, so a failure changes nothing."""

    design: Design
    weighted: bool
    tiers: tuple[tuple[int, _orthofit.Summaries], ...]
    """Pairs of a number of chunks and the summaries of those chunks, with the most chunks first.

    Tiers of like size merge, as the digits of a binary counter carry. In one running summary,
    rounding errors would pile up.
    """
    witness: Array | None = None
    """One row of ``x``, which is kept if the basis has a function of the user's.

    Trying the function on this row beside a later one shows whether it looks at other rows, even
    if all the rows within each chunk are the same.
    """
    smooth_totals: tuple[Array, ...] | None = ()
    """The totals of each smooth that is to be centred, or None if some rows' totals are unknown."""
    rows: int | None = None
    """The number of rows in all the chunks, observations or not, if that is known."""

    def joined(self, other: "Contents") -> "Contents":
        """Return the contents of these rows and those of ``other`` together."""
        design = _common_design(self.design, other.design)
        if self.witness is not None and other.witness is not None:
            _try_functions(design, np.vstack([self.witness, other.witness]))
        tiers = self._recoded(design)
        for count, summaries in other._recoded(design):
            while tiers and tiers[-1][0] < 2 * count:
                earlier_count, earlier = tiers.pop()
                count += earlier_count
                summaries = earlier.merge(summaries)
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
        """Return the contents with ``count`` more rows counted. None makes the count unknown."""
        if self.rows is None or count is None:
            return self._replace(rows=None)
        return self._replace(rows=self.rows + count)

    def _recoded(self, design: Design) -> list[tuple[int, _orthofit.Summaries]]:
        """Return the tiers on the columns of ``design``, which may have other levels."""
        old, new = self.design.inputs, design.inputs
        if (old.levels, old.is_open) == (new.levels, new.is_open):
            return list(self.tiers)
        columns = design.combinations(self.design)
        return [
            (count, summaries.recoded(design.layout, columns)) for count, summaries in self.tiers
        ]

    def total(self) -> _orthofit.Summaries:
        """Return the summaries of all the rows, by merging the tiers from the smallest up."""
        return functools.reduce(
            _orthofit.Summaries.merge, (summaries for _, summaries in self.tiers[::-1])
        )

    def fit(self, spec: Spec) -> Fit:
        """Fit all the rows, once the levels are closed and any smooths are centred."""
        design = self.design
        if design.inputs.is_open:
            design = design.with_inputs(dataclasses.replace(design.inputs, is_open=False))
        in_one_tier = self._replace(tiers=((1, self.total()),))
        ((_, total),) = in_one_tier._recoded(design)
        if self.smooth_totals:
            basis, columns = design.centrable_smooths().centred(self.smooth_totals)
            design = dataclasses.replace(design, basis=basis)
            total = total.recoded(design.layout, columns)
        core_spec, method = spec.for_design(design)
        method = method._replace(weighted=self.weighted, rows=self.rows)
        if design.roles is not None:
            return TwoStages(design, core_spec, method).fit_summaries(total, spec.min_obs)
        return Fit(design, total.fit(core_spec), method)._warn(spec.min_obs)


def _check_same_columns(role: str, here: Inputs, there: Inputs) -> None:
    """Refuse to merge columns of ``x`` or of ``y`` that differ in number, name or unit."""
    if here.axes != there.axes:
        raise ValueError(
            f"cannot merge: a row of {role} has the shape {here.shape} here and {there.shape} there"
        )
    # A lone target may go by any name.
    must_share_names = (
        here.names is not None and there.names is not None and (role == "x" or here.width > 1)
    )
    if here.width != there.width or (must_share_names and here.names != there.names):
        raise ValueError(
            f"cannot merge: the columns of {role} differ, "
            f"{here.labels(role)} here and {there.labels(role)} there"
        )
    for j in sorted(here.units.keys() | there.units.keys()):
        unit_here = here.units.get(j, "numbers")
        unit_there = there.units.get(j, "numbers")
        # Plain numbers may merge with a physical unit, but not with dates or durations.
        must_share_unit = (j in here.units and j in there.units) or j in here.times | there.times
        if must_share_unit and not is_same_unit(unit_here, unit_there):
            raise ValueError(
                f"cannot merge: {role} column {here.labels(role)[j]!r} holds "
                f"{unit_here} here and {unit_there} there"
            )


def _check_mergeable(design: Design, other: Design) -> None:
    """Refuse to merge the summaries of two designs that do not make the same columns."""
    _check_same_columns("x", design.inputs, other.inputs)
    _check_same_columns("y", design.targets, other.targets)
    if differing := sorted(design.inputs.levels.keys() ^ other.inputs.levels.keys()):
        raise ValueError(
            f"cannot merge: x column {design.inputs.label('x', differing[0])!r} holds levels in "
            "some rows and numbers in others"
        )
    if design.formula and (design.formula != other.formula or design.basis != other.basis):
        raise ValueError(f"cannot merge: the formula {design.formula.text!r} gave different terms")
    if design.roles != other.roles:
        raise ValueError("cannot merge: the endogenous columns or the instruments differ")
    if design.widths != other.with_inputs(design.inputs).widths:
        raise ValueError(
            f"cannot merge: the basis {design.basis!r} gave different numbers of columns"
        )


def _combined(known: Inputs, new: Inputs) -> Inputs:
    """Return ``known``, with the names, the units and the levels that only ``new`` has."""
    units = dict(known.units)
    for j, unit in new.units.items():
        if j not in units or units[j] == ANY_TIME:
            units[j] = unit
    levels = {
        j: united(labels, new.levels[j], f"x column {known.label('x', j)!r}")
        for j, labels in known.levels.items()
    }
    names = new.names if known.names is None else known.names
    return dataclasses.replace(known, names=names, units=units, levels=levels)


def _functions(design: Design) -> list[tuple[Function, Inputs, Sequence[int]]]:
    """Return each term that is a function of the user's, with its inputs and their positions."""
    return [
        (term, inputs, columns)
        for term, inputs, columns in design.parts()
        if isinstance(term, Function)
    ]


def _try_functions(design: Design, rows: Array) -> None:
    """Try the user's functions on some rows of ``x``, to refuse any that looks at other rows."""
    for term, inputs, columns in _functions(design):
        term.try_out(rows[:, list(columns)], inputs)


def _extended(design: Design, inputs: Inputs, targets: Inputs) -> Design:
    """Return ``design`` with any new names, units and levels that ``inputs`` and ``targets`` have.

    If there are none, the result is ``design`` itself. New names are kept so that two later chunks
    cannot disagree about them unnoticed.
    """
    inputs = _combined(design.inputs, inputs)
    targets = _combined(design.targets, targets)
    if (inputs, targets) == (design.inputs, design.targets):
        return design
    return dataclasses.replace(design.with_inputs(inputs), targets=targets)


def _common_design(design: Design, other: Design) -> Design:
    """Return the design on which the summaries of two designs can merge, or refuse them."""
    if design is other:
        return design
    _check_mergeable(design, other)
    return _extended(design, other.inputs, other.targets)


def _summarise(sample: Sample, design: Design) -> Contents:
    """Return the contents of one chunk of rows."""
    with sample.naming_faults():
        summaries = _orthofit.Summaries(design.layout, sample)
    witness = None
    if _functions(design):
        trial_rows = _orthofit.varied_rows(sample.x)
        if len(trial_rows):
            _try_functions(design, trial_rows)
            witness = trial_rows[:1]
    smooths = design.centrable_smooths() if design.smooths else ()
    survey = Survey(sample)
    totals = tuple(smooth._totals(survey, column) for smooth, column in smooths)
    return Contents(
        design, sample.weights is not None, ((1, summaries),), witness, totals, sample.x.rows
    )


def first_contents(request: Request, rows: Rows, missing: str) -> Contents | Unobserved | None:
    """Summarise a chunk on columns that are made from the chunk itself.

    The result is None if the chunk has no rows, and `Unobserved` if it has no observations. Such a
    chunk is no guide to the columns: ``[]`` has no width, and nulls have no type.
    """
    if _is_empty(rows, missing):
        return None
    try:
        design, sample = request.read(rows, missing, is_stream=True)
    except NoObservationsError as error:
        return Unobserved(_count_rows(rows), str(error.args[0]))
    contents = _summarise(sample, design)
    return contents if contents.total() else Unobserved(sample.x.rows, sample.why_empty())


def later_contents(design: Design, rows: Rows, missing: str) -> Contents | Unobserved | None:
    """Summarise a chunk on the columns of ``design``, with any new levels that the chunk brings.

    The result is None if the chunk has no rows, and `Unobserved` if some column of labels has no
    level among its observations.
    """
    if _is_empty(rows, missing):
        return None
    if rows.instruments is not None:
        check_aligned(x=rows.x, y=rows.y, weights=rows.weights, instruments=rows.instruments)
        rows = rows._replace(x=later_joint_inputs(design, rows.x, rows.instruments))
    sample = design.read_sample(rows.x, rows.y, rows.weights, missing, is_stream=True)
    try:
        sample = Survey(sample).with_levels(design.inputs.levels)
    except NoObservationsError as error:
        return Unobserved(sample.x.rows, str(error.args[0]))
    contents = _summarise(sample, _extended(design, Inputs.of(sample.x), Inputs.of(sample.y)))
    for role, table, known in (("x", sample.x, design.inputs), ("y", sample.y, design.targets)):
        if table.unused:
            raise ValueError(f"{role} has columns that earlier chunks lacked: {list(table.unused)}")
        no_longer_times = known.times - table.times
        if no_longer_times and contents.total():
            place = table.place(role, min(no_longer_times))
            raise ValueError(f"{place} holds numbers, but earlier chunks had dates there")
    return contents


def _count_rows(rows: Rows) -> int:
    return Data(rows.x).rows if rows.y is None else read_columns(rows.y, "y", any_axes=True).rows


def _is_empty(rows: Rows, missing: str) -> bool:
    """Whether a chunk has no rows. The chunk is read only if its ``x`` has the length 0."""
    if rows.y is None:
        return not Data(rows.x).rows
    # The length of a dict is its number of columns, so its first column is measured instead.
    x = next(iter(rows.x.values()), ()) if isinstance(rows.x, dict) else rows.x
    if is_sparse(x):
        return False
    x_is_empty = hasattr(x, "__len__") and getattr(x, "ndim", 1) > 0 and not len(x)
    if not x_is_empty:
        return False
    return not Sample.read(rows.x, rows.y, rows.weights, missing, labelled=True).x.rows
