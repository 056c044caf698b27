"""`Fit.means`: predictions on a grid of levels, averaged with equal weights.

The grid has an axis for each factor. It is never made whole, since a term's columns depend on its
own factors alone: each term is averaged over the small grid of those.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._formula.series import as_series
from orthofit._input.arrays import Array
from orthofit._input.data import Data
from orthofit._input.sample import as_matrix, read_columns
from orthofit._input.tables import Table
from orthofit._lazy import lazy
from orthofit._model.questions.estimates import (
    ABSORBED_IN_MEANS,
    Caption,
    Comparable,
    Estimates,
    within,
)
from orthofit._model.questions.subject import (
    GivenRows,
    InputGroup,
    Subject,
    as_sets,
    check_size,
    holds_categories,
    input_groups,
    input_names,
    mean_of_complete_rows,
    no_complete_row,
    ordered_levels,
    spelt_levels,
)
from orthofit._model.questions.terms import products_of
from orthofit._report.answer_plot import Profile
from orthofit._report.answers import in_brief, spelt_number


class _GridAxis(NamedTuple):
    """A factor of the grid."""

    levels: list[Any]
    rows: Array | None
    """A row of the data that holds each level, or None if the levels are the model's."""


class _InputOnGrid(NamedTuple):
    """The values of one input."""

    axes: tuple[str, ...]
    """The axes that it depends on."""
    values: Array
    """Its value in each cell of those axes, of which the first changes fastest."""


def _is_evaluated(group: InputGroup, factors: set[str], asked: list[str]) -> bool:
    """Return whether some inputs are computed from their columns' values on the grid.

    An expression of levels is a factor of its own instead, unless it follows from another factor.
    An expression of several rows is held at its own mean.
    """
    factors_read = factors.intersection(group.sources)
    if group.expression is None or (group.holds_levels and not factors_read):
        return False
    if group.reads_other_rows and factors_read:
        raise ValueError(
            f"{group.name} depends on other rows, so it has no value at a level of "
            f"{min(factors_read)!r}; make it a column first"
        )
    if group.name in asked and group.holds_levels:
        raise ValueError(f"{group.name} follows from {sorted(factors_read)}; ask about those")
    return not group.reads_other_rows


class _Grid:
    """The axes of a model's grid, and the values of its inputs there."""

    def __init__(self, design: Design, groups: list[InputGroup], data: Any, asked: list[str]):
        self.design = design
        self.groups = groups
        self.data = data
        self.held: dict[str, str] = {}
        """The value, as text, of each number that is held at its mean."""

        self._readers = Counter(source for group in groups for source in group.sources)
        """For each column of the table, the number of groups of inputs that are made from it."""
        factors = self._factors(asked)
        self.evaluated = [group for group in groups if _is_evaluated(group, factors, asked)]
        """The expressions that are computed on the grid."""
        self.axes = self._axes(factors)

    def _factors(self, asked: list[str]) -> set[str]:
        """Return the columns that are asked about, are used as levels, or have no mean."""
        factors = set(asked)
        for group in self.groups:
            if group.expression is None:
                if group.holds_levels:
                    factors.add(group.name)
            elif not group.holds_levels or any(self._readers[name] > 1 for name in group.sources):
                table = Data(self.rows.table)
                factors.update(name for name in group.sources if holds_categories(table, name))
        return factors

    def _axes(self, factors: set[str]) -> dict[str, _GridAxis]:
        """Return an axis for each input of levels that is not computed, and each other factor."""
        axes = {}
        for group in self.groups:
            if not group.holds_levels or group in self.evaluated:
                continue
            levels = ordered_levels(self.design, group.columns[0]).levels
            if self._readers[group.name] <= 1:
                axes[group.name] = _GridAxis(levels, None)
                continue
            # Whatever else reads this column needs its entries as the data hold them.
            axes[group.name] = self._axis_in_data(group.name)
            present = set(axes[group.name].levels)
            if absent := [level for level in levels if level not in present]:
                raise ValueError(
                    f"data has no complete row in which {group.name!r} is {absent[0]!r}; "
                    "pass the rows that were fitted"
                )
        for name in self._readers:
            if name in factors and name not in axes:
                axes[name] = self._axis_in_data(name)
        return axes

    @lazy
    def rows(self) -> GivenRows:
        if self.data is None:
            raise TypeError(
                "means needs data to find the values of the inputs that are not factors, since a "
                "fit keeps no rows; pass the table again, as in means(factor, table)"
            )
        return GivenRows(self.design, self.groups, self.data)

    @lazy
    def is_complete(self) -> Array:
        return self.rows.is_complete()

    @lazy
    def input_means(self) -> Array:
        return mean_of_complete_rows(self.rows.inputs)

    def _axis_in_data(self, name: str) -> _GridAxis:
        labels = self.rows.labels(name, self.is_complete)
        if not labels.levels:
            raise no_complete_row()
        return _GridAxis(labels.levels, labels.first_rows)

    def size(self, axes: Sequence[str]) -> int:
        return math.prod(len(self.axes[name].levels) for name in axes)

    def cells(self, axes: Sequence[str]) -> dict[str, Array]:
        """Return the position on each of ``axes`` of every cell. The first changes fastest."""
        positions = {}
        rest = np.arange(self.size(axes))
        for name in axes:
            rest, positions[name] = np.divmod(rest, len(self.axes[name].levels))
        return positions

    def numbers_among(self, axes: Sequence[str], cells: dict[str, Array], count: int) -> Array:
        """Return the position of each of ``count`` ``cells`` in the grid of ``axes`` alone.

        On an axis that ``cells`` lacks, the first level is taken.
        """
        numbers = np.zeros(count, np.intp)
        for name in reversed(axes):
            numbers = numbers * len(self.axes[name].levels) + cells.get(name, 0)
        return numbers

    def axes_of(self, group: InputGroup) -> tuple[str, ...]:
        names = group.sources if group in self.evaluated else [group.name]
        return tuple(name for name in dict.fromkeys(names) if name in self.axes)

    def inputs(self) -> list[_InputOnGrid]:
        """Return the values of each input."""
        inputs = []
        for group in self.groups:
            axes = self.axes_of(group)
            if group in self.evaluated:
                columns = list(self._evaluate(group, axes).T)
            elif not axes:
                columns = [self.input_means[j : j + 1] for j in group.columns]
                unit = self.design.inputs.units.get(group.columns[0])
                is_one = len(columns) == 1
                self.held[group.name] = spelt_number(columns[0][0], unit) if is_one else "its mean"
            elif (rows := self.axes[group.name].rows) is not None:
                columns = [self.rows.numbers(group.columns[0])[rows]]
            else:
                columns = [np.array(ordered_levels(self.design, group.columns[0]).codes, float)]
            if not all(np.isfinite(values).all() for values in columns):
                raise ValueError(
                    f"{group.name} is NaN or inf on the grid of levels, with numbers at their means"
                )
            inputs += [_InputOnGrid(axes, values) for values in columns]
        return inputs

    def _evaluate(self, group: InputGroup, axes: Sequence[str]) -> Array:
        """Return an expression in each cell of its axes, with its other columns at their means."""
        cells = self.cells(axes)
        data = Data(self.rows.table)
        columns = {}
        for name in group.sources:
            if name in cells and (rows := self.axes[name].rows) is not None:
                columns[name] = as_series(data.rows_of(rows[cells[name]], [name])[name])
            else:
                columns[name] = np.repeat(self._mean_of(name, data), self.size(axes))
                if hasattr(columns[name], "iloc"):
                    columns[name] = as_series(columns[name])
        return np.asarray(as_matrix(group.evaluate(self.design, columns)))

    def _mean_of(self, name: str, data: Data) -> Any:
        """Return one entry: the mean of a column of numbers or times, in the column's own type."""
        table = read_columns({name: data[name]}, "data")
        if (position := self.rows.plain_input(name)) is not None:
            mean = self.input_means[position]
        else:
            inputs = self.rows.inputs
            mean = mean_of_complete_rows(Table.beside([inputs, table], inputs.rows))[-1]
        self.held[name] = spelt_number(mean, table.units.get(0))
        if not table.times:
            return np.array([mean])
        import pandas as pd

        days = as_matrix(table)[:, 0]
        known = int(np.isfinite(days).argmax())
        return as_series(data[name]).iloc[[known]] + pd.to_timedelta(mean - days[known], "D")


def _columns_by_axes(grid: _Grid) -> dict[tuple[str, ...], list[int]]:
    """Group the columns of the core's design by the axes of a small grid to average them over.

    A column joins a larger grid if that has all the axes on which the column depends.
    """
    design = grid.design
    axes_of_input = [grid.axes_of(group) for group in grid.groups for _ in group.columns]
    # With absorbed effects, the core's design starts with an intercept that is not reported.
    hidden = int(design.absorbs)
    needs: dict[frozenset[str], list[int]] = {frozenset(): [0] * (design.intercept or hidden)}
    for product in products_of(design):
        inputs = (j for factor in product.factors for j in factor.inputs)
        axes = frozenset(name for j in inputs for name in axes_of_input[j])
        needs.setdefault(axes, []).extend(j + hidden for j in product.span)
    grids: dict[frozenset[str], list[int]] = {}
    for axes in sorted(needs, key=len, reverse=True):
        larger = next((other for other in grids if axes <= other), axes)
        grids.setdefault(larger, []).extend(needs[axes])
    return {
        tuple(name for name in grid.axes if name in axes): columns
        for axes, columns in grids.items()
    }


def _mean_rows(fit: Subject, grid: _Grid, asked: list[str]) -> Array:
    """Return the mean row of the design in each cell of the ``asked`` axes."""
    design = fit._design
    small_grids = _columns_by_axes(grid)
    for axes in [asked, *small_grids]:
        check_size(design, grid.size(axes), f"the grid of {list(axes)}")
    inputs = grid.inputs()
    wanted = grid.cells(asked)
    rows = np.empty((grid.size(asked), len(design.names) + design.absorbs))
    for axes, columns in small_grids.items():
        cells, count = grid.cells(axes), grid.size(axes)
        parts = [
            [values[grid.numbers_among(own, cells, count)] if own else values.repeat(count)]
            for own, values in inputs
        ]
        kept = [name for name in asked if name in axes]
        sets = as_sets(grid.numbers_among(kept, cells, count), grid.size(kept))
        means, _ = _orthofit.mean_rows(fit._core, Table(parts, count, len(parts), False), sets)
        rows[:, columns] = means[columns].T[grid.numbers_among(kept, wanted, len(rows))]
    return rows


def _combinations(grid: _Grid, axes: list[str]) -> list[tuple[Any, ...]]:
    """Return the levels of each cell of ``axes``. The first changes fastest."""
    lists = [grid.axes[name].levels for name in reversed(axes)]
    return [levels[::-1] for levels in itertools.product(*lists)]


def marginal_means(fit: Subject, factor: Any, data: Any, by: Any) -> Estimates:
    """Return the result of `Fit.means`."""
    design = fit._design
    groups = input_groups(design)
    focal = input_names(fit, groups, factor, "factor")
    outer = input_names(fit, groups, by, "by")
    asked = [*focal, *outer]
    if not focal:
        raise ValueError("means needs a factor, or a list of them")
    if repeated := [name for name, count in Counter(asked).items() if count > 1]:
        raise ValueError(f"{repeated[0]!r} is named twice")
    grid = _Grid(design, groups, data, asked)
    if data is not None:
        # Rows that do not suit the model are refused, even if the grid needs nothing of them.
        _ = grid.rows
    rows = _mean_rows(fit, grid, asked)

    notes = []
    if averaged := [name for name in grid.axes if name not in asked]:
        notes.append(f"Averaged with equal weights over {in_brief(averaged)}.")
    if grid.held:
        held = [f"{name} = {value}" for name, value in grid.held.items()]
        notes.append(f"Held at the mean: {in_brief(held)}.")
    if design.absorbs:
        notes.append(ABSORBED_IN_MEANS)
    cells = _combinations(grid, focal)
    members = [" ".join(map(str, levels)) for levels in cells]
    families = [spelt_levels(outer, levels) for levels in _combinations(grid, outer)]
    names = [within(spelt_levels(focal, levels), family) for family in families for levels in cells]
    levels = dict(zip(asked, zip(*_combinations(grid, asked), strict=True), strict=True))
    profile = Profile(", ".join(focal), members, families)
    caption = Caption(f"means by {', '.join(focal)}", notes, levels, profile)
    fields = _orthofit.estimates(fit._core, rows, are_plain=False)
    return Estimates(fit, names, fields, caption, Comparable(rows, members, families))
