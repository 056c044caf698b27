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
    dots,
    label_dates,
    load_pyplot,
    rows_to_draw,
)

CURVE_POINTS = 2_000


class Varied(NamedTuple):
    name: str
    values: Array
    """In each row, as numbers."""
    unit: str | None
    levels: list[Any] | None
    """What those numbers stand for, if the model takes them as levels."""
    inputs_at: Callable[[Array], Table]
    """The model's inputs where it has some values, and all others are typical."""


def _typical(values: Array, are_levels: bool) -> int:
    """Return a row with the commonest level, or the median."""
    if are_levels:
        distinct, counts = np.unique(values, return_counts=True)
        return int(np.argmax(values == distinct[counts.argmax()]))
    return int(np.argpartition(values, len(values) // 2)[len(values) // 2])


def _of_inputs(design: Design, x: Table, rows: Array, against: str | int) -> Varied:
    j, matrix = design.inputs.position(against), as_matrix(x)
    typical = [own[_typical(own, i in x.levels)] for i, own in enumerate(matrix[rows].T)]

    def inputs_at(values: Array) -> Table:
        table = np.tile(typical, (len(values), 1))
        table[:, j] = values
        return read_columns(table, "x")

    levels = list(x.levels[j].values) if j in x.levels else None
    name, unit = design.inputs.label("x", j), design.inputs.units.get(j)
    return Varied(name, matrix[:, j], unit, levels, inputs_at)


def _of_formula(design: Design, x: Any, rows: Array, against: str) -> Varied:
    import pandas as pd

    variables = design.formula.inputs if design.formula else ()
    sources = sources_of(variables)
    if against not in sources:
        raise unknown_column(against, sources, "the model")
    data, typical = Data(x), {}
    for name in sources:
        column = as_series(data[name])
        is_own = any(own.is_labels and own.code is None and own.name == name for own in variables)
        table = read_columns(
            {name: column}, "data", labelled=[0] if is_own or column.dtype.kind == "b" else True
        )
        values = as_matrix(table)[:, 0]
        known = rows[np.isfinite(values[rows])]
        typical[name] = column.iloc[known[[_typical(values[known], bool(table.levels))]]]
        if name == against:
            varied, numbers, read = column.iloc[known], values, table
            own = values[known]

    def inputs_at(values: Array) -> Table:
        if read.levels:
            distinct, firsts = np.unique(own, return_index=True)
            column = varied.iloc[firsts[np.searchsorted(distinct, values)]]
        elif read.times:
            column = varied.iloc[0] + pd.to_timedelta(values - own[0], "D")
        else:
            column = values
        table = {name: one.repeat(len(values)) for name, one in typical.items()} | {against: column}
        return design.read_inputs({name: as_series(each) for name, each in table.items()})

    levels = list(map(as_level, read.levels[0].values)) if read.levels else None
    return Varied(against, numbers, read.units.get(0), levels, inputs_at)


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
    """Draw the curve, its band, and the residuals about it. ``inputs`` are those of ``x``."""
    complete = np.flatnonzero(np.isfinite(residuals).any(axis=1))
    if not len(complete):
        raise ValueError("there is nothing to plot: no row has both its inputs and a target")
    varied = (
        _of_formula(design, x, complete, str(against))
        if design.formula
        else _of_inputs(design, inputs, complete, against)
    )
    residuals = np.where(np.isfinite(varied.values)[:, np.newaxis], residuals, np.nan)
    along = np.unique(varied.values[np.isfinite(residuals).any(axis=1)])
    on_dates, levels = varied.unit in TIMES and varied.unit != DURATIONS, varied.levels
    if levels is None:
        along = np.linspace(along[0], along[-1], CURVE_POINTS)

    def placed(values: Array) -> Array:
        return (
            np.searchsorted(along, values) if levels else as_dates(values) if on_dates else values
        )

    ax = load_pyplot().subplots(layout="constrained")[1] if ax is None else ax
    grid, names = varied.inputs_at(along), design.targets.labels("y")
    curves = core.predict(grid)
    bands = core.predict_interval(grid, 0.95, observed=False) if method.has_inference else ()
    legend: Legend = []
    for target, name in enumerate(names):
        style = {"marker": "_", "markersize": 16, "linestyle": ""} if levels else {"linewidth": 1.2}
        (line,) = ax.plot(placed(along), curves[:, target], zorder=3, **style)
        colour, entries = line.get_color(), [(line, "partial effect")]
        if limits := [limit[:, target] for limit in bands]:
            draw, width = (ax.vlines, 8) if levels else (ax.fill_between, 0)
            entries.append(
                (draw(placed(along), *limits, color=colour, alpha=0.35, lw=width), "95% band")
            )
        if len(rows := rows_to_draw(residuals[:, target])):
            values = varied.values[rows]
            partial = core.predict(varied.inputs_at(values))[:, target] + residuals[rows, target]
            (points,) = ax.plot(
                placed(values), partial, **dots(len(rows), colour if len(names) > 1 else "0.45")
            )
            entries.append((points, "partial residuals"))
        legend += [(line, name)] if len(names) > 1 else entries
    if levels:
        ax.set_xticks(placed(along), [str(levels[int(code)]) for code in along], parse_math=False)
        ax.tick_params("x", labelrotation=90 * (len(along) > MOST_LABELS))
    elif on_dates:
        label_dates(ax)
    ax.set_xlabel(varied.name + " (days)" * (varied.unit == DURATIONS), parse_math=False)
    ax.set_ylabel(names[0] if len(names) == 1 else "observed", parse_math=False)
    add_legend(ax, legend[: 2 * MOST_LABELS])
    return ax
