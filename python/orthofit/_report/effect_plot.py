"""One input's partial effect: the fit as it varies, with the others held at typical values."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._design.method import Method
from orthofit._formula.series import as_series
from orthofit._formula.variables import sources_of
from orthofit._input.arrays import Array
from orthofit._input.data import Data, unknown_column
from orthofit._input.labels import as_level
from orthofit._input.numbers import DURATIONS, TIMES
from orthofit._input.sample import as_matrix, read_columns
from orthofit._input.tables import Table
from orthofit._report.answers import in_brief, spelt_number
from orthofit._report.drawing import (
    MOST_LABELS,
    Legend,
    add_caption,
    add_legend,
    as_dates,
    axes_or_new,
    dots,
    label_dates,
    rows_to_draw,
    side_by_side,
)

EFFECT_CURVE_POINTS = 2_000
MOST_CURVES = 20
"""The most levels of ``by``."""


class VariedInput(NamedTuple):
    """A column that the model's inputs come from."""

    name: str
    values: Array
    """The column's value in each row, as a number."""
    unit: str | None
    levels: list[Any] | None
    """The level that each number stands for, if the model takes the column as levels."""

    def spelt(self, value: float) -> str:
        """Return the column at one of its values, as text."""
        text = self.levels[int(value)] if self.levels else spelt_number(value, self.unit)
        return f"{self.name} = {text}"


class Variation(NamedTuple):
    """Some columns that vary while the others are held at typical values."""

    varied: list[VariedInput]
    held: list[str]
    """Each other column with its typical value, as text."""
    inputs_at: Callable[[Sequence[Array]], Table]
    """Returns the model's inputs for some values of each varied column."""


def _typical_row(values: Array, are_levels: bool) -> int:
    """Return the position of a value that is the commonest level, or else the median."""
    if are_levels:
        distinct, counts = np.unique(values, return_counts=True)
        return int(np.argmax(values == distinct[counts.argmax()]))
    return int(np.argpartition(values, len(values) // 2)[len(values) // 2])


def _vary_columns(design: Design, x: Table, rows: Array, keys: Sequence[Any]) -> Variation:
    """Vary the columns of ``x`` that ``keys`` name. Typical values are taken from ``rows``."""
    positions = list(map(design.inputs.position, keys))
    matrix = as_matrix(x)
    typical = [
        column[_typical_row(column, i in x.levels)] for i, column in enumerate(matrix[rows].T)
    ]

    def inputs_at(values: Sequence[Array]) -> Table:
        table = np.tile(typical, (len(values[0]), 1))
        table[:, positions] = np.column_stack(values)
        return read_columns(table, "x")

    def column(j: int) -> VariedInput:
        levels = list(x.levels[j].values) if j in x.levels else None
        name = design.inputs.label("x", j)
        return VariedInput(name, matrix[:, j], design.inputs.units.get(j), levels)

    held = [column(j).spelt(value) for j, value in enumerate(typical) if j not in positions]
    return Variation(list(map(column, positions)), held, inputs_at)


def _vary_formula_sources(design: Design, x: Any, rows: Array, names: Sequence[str]) -> Variation:
    """Vary some columns of the table ``x``, from which a formula computes its inputs.

    Typical values are taken from ``rows``.
    """
    import pandas as pd

    variables = design.formula.inputs if design.formula else ()
    if lagged := [variable.name for variable in variables if variable.panel]:
        raise ValueError(
            f"{lagged[0]} takes its value from other rows of the panel, so no input can be varied "
            "alone; make it a column first"
        )
    sources = sources_of(variables)
    for name in names:
        if name not in sources:
            raise unknown_column(name, sources, "the model")
    data = Data(x)
    # For each source, this holds a Series of one typical row.
    typical = {}
    held = []
    # For each varied source, this holds its entries in the rows that have one, and their numbers.
    known = {}
    varied = {}
    for name in sources:
        entries = as_series(data[name])
        is_used_as_labels = any(
            variable.is_labels and variable.code is None and variable.name == name
            for variable in variables
        )
        is_labels = is_used_as_labels or entries.dtype.kind == "b"
        table = read_columns({name: entries}, "data", labelled=[0] if is_labels else True)
        values = as_matrix(table)[:, 0]
        levels = list(map(as_level, table.levels[0].values)) if table.levels else None
        column = VariedInput(name, values, table.units.get(0), levels)
        known_rows = rows[np.isfinite(values[rows])]
        typical_row = known_rows[_typical_row(values[known_rows], bool(levels))]
        typical[name] = entries.iloc[[typical_row]]
        if name in names:
            varied[name] = column
            known[name] = entries.iloc[known_rows], values[known_rows]
        else:
            held.append(column.spelt(values[typical_row]))

    def in_own_type(name: str, values: Array) -> Any:
        """The formula needs a column in its original type, so the numbers are converted back."""
        entries, numbers = known[name]
        if varied[name].levels:
            distinct, first_rows = np.unique(numbers, return_index=True)
            return entries.iloc[first_rows[np.searchsorted(distinct, values)]]
        if varied[name].unit in TIMES:
            return entries.iloc[0] + pd.to_timedelta(values - numbers[0], "D")
        return values

    def inputs_at(values: Sequence[Array]) -> Table:
        columns = {name: row.repeat(len(values[0])) for name, row in typical.items()}
        columns |= {name: in_own_type(name, each) for name, each in zip(names, values, strict=True)}
        return design.read_inputs({name: as_series(entries) for name, entries in columns.items()})

    return Variation([varied[name] for name in names], held, inputs_at)


def _in_order_of_model(design: Design, column: VariedInput, values: Array) -> Array:
    """Return the distinct ``values`` of a column. Levels are in the order that the model has."""
    distinct = np.unique(values)
    names = design.inputs.labels("x")
    for j, labels in design.inputs.levels.items():
        if column.levels and names[j] == column.name:
            place = {level: i for i, level in enumerate(labels.values)}
            places = [place.get(column.levels[int(code)], 0) for code in distinct]
            return np.asarray(distinct[np.argsort(places, kind="stable")])
    return distinct


class _Family(NamedTuple):
    """The rows at one level of ``by``, which share a curve."""

    label: str
    is_member: Array
    value: float | None
    """The level's number, or None if there is no ``by``."""


def _families(design: Design, by: VariedInput | None, is_drawn: Array) -> list[_Family]:
    if by is None:
        return [_Family("", is_drawn, None)]
    values = _in_order_of_model(design, by, by.values[is_drawn])
    if len(values) > MOST_CURVES:
        raise ValueError(
            f"by draws a curve for each value, and {by.name!r} has {len(values):,}; "
            f"the limit is {MOST_CURVES}"
        )
    return [_Family(by.spelt(value), is_drawn & (by.values == value), value) for value in values]


def plot_effect(
    core: _orthofit.Fitted,
    design: Design,
    method: Method,
    x: Any,
    inputs: Table,
    residuals: Array,
    against: Any,
    by: Any,
    ax: Any,
) -> Any:
    """Draw the partial effect of ``against``, its band and the residuals about it.

    There is a curve for each target, and for each level of ``by`` unless that is None. ``inputs``
    are the model's inputs, as read from the user's ``x``. The axes are returned.
    """
    is_drawn = np.asarray(np.isfinite(residuals).any(axis=1))
    if not is_drawn.any():
        raise ValueError("there is nothing to plot: no row has both its inputs and a target")
    keys = [against] if by is None else [against, by]
    if design.formula:
        variation = _vary_formula_sources(design, x, np.flatnonzero(is_drawn), list(map(str, keys)))
    else:
        variation = _vary_columns(design, inputs, np.flatnonzero(is_drawn), keys)
    varied = variation.varied[0]
    if by is not None and variation.varied[1].name == varied.name:
        raise ValueError(f"against and by are both {varied.name!r}")
    for column in variation.varied:
        is_drawn &= np.isfinite(column.values)
    families = _families(design, None if by is None else variation.varied[1], is_drawn)
    levels = varied.levels
    on_dates = varied.unit in TIMES and varied.unit != DURATIONS
    ticks = _in_order_of_model(design, varied, varied.values[is_drawn]) if levels else np.empty(0)

    def on_axis(values: Array, offset: float) -> Array:
        if levels:
            order = np.argsort(ticks)
            return np.asarray(order[np.searchsorted(ticks[order], values)] + offset)
        return as_dates(values) if on_dates else values

    def inputs_at(values: Array, family: _Family) -> Table:
        level = [] if family.value is None else [np.full(len(values), family.value)]
        return variation.inputs_at([values, *level])

    ax = axes_or_new(ax)
    names = design.targets.labels("y")
    is_one_curve = len(names) * len(families) == 1
    style = {"marker": "_", "markersize": 16, "linestyle": ""} if levels else {"linewidth": 1.2}
    legend: Legend = []
    for family, offset in zip(families, side_by_side(len(families)), strict=True):
        # A curve is drawn at each level that occurs, or else across the range of its own rows.
        own = varied.values[family.is_member]
        grid = ticks if levels else np.linspace(own.min(), own.max(), EFFECT_CURVE_POINTS)
        along = on_axis(grid, offset)
        grid_inputs = inputs_at(grid, family)
        curves = core.predict(grid_inputs)
        bands: tuple[Array, ...] = ()
        if method.has_inference:
            bands = core.predict_interval(grid_inputs, 0.95, observed=False)
        for target, name in enumerate(names):
            (line,) = ax.plot(along, curves[:, target], zorder=3, **style)
            colour = line.get_color()
            entries = [(line, "partial effect")]
            if bands:
                lower, upper = (limit[:, target] for limit in bands)
                if levels:
                    band = ax.vlines(along, lower, upper, color=colour, alpha=0.35, lw=8)
                else:
                    band = ax.fill_between(along, lower, upper, color=colour, alpha=0.35, lw=0)
                entries.append((band, "95% band"))
            rows = rows_to_draw(np.where(family.is_member, residuals[:, target], np.nan))
            if len(rows):
                values = varied.values[rows]
                partial = (
                    core.predict(inputs_at(values, family))[:, target] + residuals[rows, target]
                )
                dot_style = dots(len(rows) * len(families), "0.45" if is_one_curve else colour)
                (points,) = ax.plot(on_axis(values, offset), partial, **dot_style)
                entries.append((points, "partial residuals"))
            label = ", ".join(filter(None, [name if len(names) > 1 else "", family.label]))
            legend += entries if is_one_curve and by is None else [(line, label)]

    if levels:
        labels = [str(levels[int(code)]) for code in ticks]
        ax.set_xticks(range(len(ticks)), labels, parse_math=False)
        ax.tick_params("x", labelrotation=90 if len(ticks) > MOST_LABELS else 0)
    elif on_dates:
        label_dates(ax)
    x_label = f"{varied.name} (days)" if varied.unit == DURATIONS else varied.name
    ax.set_xlabel(x_label, parse_math=False)
    ax.set_ylabel(names[0] if len(names) == 1 else "observed", parse_math=False)
    add_legend(ax, legend[: max(2 * MOST_LABELS, len(families))])
    held = [*variation.held, *(["the fixed effects at their mean"] if design.absorbs else [])]
    if held:
        add_caption(ax, [f"Held fixed: {in_brief(held)}."])
    return ax
