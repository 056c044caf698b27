"""One input's partial effect: the fit as it varies, with the others held at typical values."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design, Method
from orthofit._formula.series import as_series
from orthofit._formula.variables import sources_of
from orthofit._input.arrays import Array
from orthofit._input.data import Data, unknown_column
from orthofit._input.labels import as_level
from orthofit._input.numbers import DURATIONS, TIMES
from orthofit._input.sample import as_matrix, read_columns
from orthofit._input.tables import Table
from orthofit._report.drawing import (
    MOST_LABELS,
    Legend,
    add_legend,
    as_dates,
    axes_or_new,
    dots,
    label_dates,
    rows_to_draw,
)

EFFECT_CURVE_POINTS = 2_000


class VariedInput(NamedTuple):
    """The input whose partial effect is drawn."""

    name: str
    values: Array
    """The input's value in each row, as a number."""
    unit: str | None
    levels: list[Any] | None
    """The level that each number stands for, if the model takes the input as levels."""
    inputs_at: Callable[[Array], Table]
    """Returns the model's inputs for some values of this input, with every other input typical."""


def _typical_row(values: Array, are_levels: bool) -> int:
    """Return the position of a value that is the commonest level, or else the median."""
    if are_levels:
        distinct, counts = np.unique(values, return_counts=True)
        return int(np.argmax(values == distinct[counts.argmax()]))
    return int(np.argpartition(values, len(values) // 2)[len(values) // 2])


def _vary_column(design: Design, x: Table, rows: Array, against: str | int) -> VariedInput:
    """Vary the column ``against`` of ``x``. Typical values are taken from ``rows``."""
    j = design.inputs.position(against)
    matrix = as_matrix(x)
    typical = [
        column[_typical_row(column, i in x.levels)] for i, column in enumerate(matrix[rows].T)
    ]

    def inputs_at(values: Array) -> Table:
        table = np.tile(typical, (len(values), 1))
        table[:, j] = values
        return read_columns(table, "x")

    levels = list(x.levels[j].values) if j in x.levels else None
    name = design.inputs.label("x", j)
    return VariedInput(name, matrix[:, j], design.inputs.units.get(j), levels, inputs_at)


def _vary_formula_source(design: Design, x: Any, rows: Array, against: str) -> VariedInput:
    """Vary the column ``against`` of the table ``x``, from which a formula computes its inputs.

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
    if against not in sources:
        raise unknown_column(against, sources, "the model")
    data = Data(x)
    # For each source, this holds a Series of one typical row.
    typical = {}
    for name in sources:
        column = as_series(data[name])
        is_used_as_labels = any(
            variable.is_labels and variable.code is None and variable.name == name
            for variable in variables
        )
        is_labels = is_used_as_labels or column.dtype.kind == "b"
        table = read_columns({name: column}, "data", labelled=[0] if is_labels else True)
        values = as_matrix(table)[:, 0]
        known_rows = rows[np.isfinite(values[rows])]
        typical_row = _typical_row(values[known_rows], bool(table.levels))
        typical[name] = column.iloc[known_rows[[typical_row]]]
        if name == against:
            varied_table = table
            varied_values = values
            known_entries = column.iloc[known_rows]
            known_values = values[known_rows]

    def inputs_at(values: Array) -> Table:
        # The formula needs the column in its original type, so the numbers are converted back.
        if varied_table.levels:
            distinct, first_rows = np.unique(known_values, return_index=True)
            column = known_entries.iloc[first_rows[np.searchsorted(distinct, values)]]
        elif varied_table.times:
            column = known_entries.iloc[0] + pd.to_timedelta(values - known_values[0], "D")
        else:
            column = values
        columns = {name: row.repeat(len(values)) for name, row in typical.items()}
        columns[against] = column
        return design.read_inputs({name: as_series(entries) for name, entries in columns.items()})

    levels = list(map(as_level, varied_table.levels[0].values)) if varied_table.levels else None
    return VariedInput(against, varied_values, varied_table.units.get(0), levels, inputs_at)


def plot_effect(
    core: _orthofit.Fitted,
    design: Design,
    method: Method,
    x: Any,
    inputs: Table,
    residuals: Array,
    against: Any,
    ax: Any,
) -> Any:
    """Draw the partial effect of ``against``, its band and the residuals about it.

    ``inputs`` are the model's inputs, as read from the user's ``x``. The axes are returned.
    """
    complete_rows = np.flatnonzero(np.isfinite(residuals).any(axis=1))
    if not len(complete_rows):
        raise ValueError("there is nothing to plot: no row has both its inputs and a target")
    if design.formula:
        varied = _vary_formula_source(design, x, complete_rows, str(against))
    else:
        varied = _vary_column(design, inputs, complete_rows, against)
    residuals = np.where(np.isfinite(varied.values)[:, np.newaxis], residuals, np.nan)
    levels = varied.levels
    on_dates = varied.unit in TIMES and varied.unit != DURATIONS
    # The curve is drawn at each level that occurs, or else evenly across the range of the input.
    grid = np.unique(varied.values[np.isfinite(residuals).any(axis=1)])
    if levels is None:
        grid = np.linspace(grid[0], grid[-1], EFFECT_CURVE_POINTS)

    def on_axis(values: Array) -> Array:
        if levels:
            return np.searchsorted(grid, values)
        return as_dates(values) if on_dates else values

    ax = axes_or_new(ax)
    names = design.targets.labels("y")
    grid_inputs = varied.inputs_at(grid)
    curves = core.predict(grid_inputs)
    bands = core.predict_interval(grid_inputs, 0.95, observed=False) if method.has_inference else ()
    legend: Legend = []
    for target, name in enumerate(names):
        style = {"marker": "_", "markersize": 16, "linestyle": ""} if levels else {"linewidth": 1.2}
        (line,) = ax.plot(on_axis(grid), curves[:, target], zorder=3, **style)
        colour = line.get_color()
        entries = [(line, "partial effect")]
        if bands:
            lower, upper = (limit[:, target] for limit in bands)
            if levels:
                band = ax.vlines(on_axis(grid), lower, upper, color=colour, alpha=0.35, lw=8)
            else:
                band = ax.fill_between(on_axis(grid), lower, upper, color=colour, alpha=0.35, lw=0)
            entries.append((band, "95% band"))
        rows = rows_to_draw(residuals[:, target])
        if len(rows):
            values = varied.values[rows]
            partial = core.predict(varied.inputs_at(values))[:, target] + residuals[rows, target]
            dot_style = dots(len(rows), colour if len(names) > 1 else "0.45")
            (points,) = ax.plot(on_axis(values), partial, **dot_style)
            entries.append((points, "partial residuals"))
        legend += [(line, name)] if len(names) > 1 else entries

    if levels:
        ax.set_xticks(on_axis(grid), [str(levels[int(code)]) for code in grid], parse_math=False)
        ax.tick_params("x", labelrotation=90 if len(grid) > MOST_LABELS else 0)
    elif on_dates:
        label_dates(ax)
    x_label = f"{varied.name} (days)" if varied.unit == DURATIONS else varied.name
    ax.set_xlabel(x_label, parse_math=False)
    ax.set_ylabel(names[0] if len(names) == 1 else "observed", parse_math=False)
    add_legend(ax, legend[: 2 * MOST_LABELS])
    return ax
