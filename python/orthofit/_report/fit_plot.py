"""The picture of a fit."""

from typing import Any

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design, Method
from orthofit._formula.variables import sources_of
from orthofit._input.arrays import Array
from orthofit._input.data import Data
from orthofit._input.numbers import DURATIONS, TIMES
from orthofit._input.sample import Sample, as_matrix, read_columns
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
from orthofit._terms.basis import Fourier

CURVE_POINTS = (1_000, 50_000)
"""About one for each pixel, and as many more as a short period needs, up to a limit."""
POINTS_PER_WAVE = 16


def _panels(ax: Any) -> tuple[Any, Any]:
    """Return the main axes, and those of the residuals, which take the bottom of their space."""
    pyplot = load_pyplot()
    ax = pyplot.subplots(layout="constrained")[1] if ax is None else ax
    name = f"residuals-{ax.figure.axes.index(ax)}"
    for earlier in ax.figure.axes:
        if earlier.get_gid() == name:
            return ax, earlier
    if (cell := ax.get_subplotspec()) is not None:
        grid = cell.subgridspec(2, 1, height_ratios=(3, 1), hspace=0.05)
        ax.set_subplotspec(grid[0])
        below = ax.figure.add_subplot(grid[1], sharex=ax, gid=name)
    else:
        left, bottom, width, height = ax.get_position().bounds
        ax.set_position((left, bottom + 0.27 * height, width, 0.73 * height))
        below = ax.figure.add_axes((left, bottom, width, 0.24 * height), sharex=ax, gid=name)
    ax.tick_params(labelbottom=False)
    ax.xaxis.get_offset_text().set_visible(False)
    return ax, below


def _grid(design: Design, x: Array) -> Array:
    """Return points across the range of the one input, close enough for its shortest wave."""
    low, high = x[np.isfinite(x)].min(), x[np.isfinite(x)].max()
    rates = [term.harmonics / term.period for term, _, _ in design.parts() if type(term) is Fourier]
    count = np.clip(POINTS_PER_WAVE * (high - low) * max(rates, default=0), *CURVE_POINTS)
    return np.linspace(low, high, int(count))


def _bands(
    core: _orthofit.Fitted, design: Design, method: Method, x: Table, target: int
) -> dict[str, list[Array]]:
    """Return the limits of each interval that means something for this fit."""
    if not method.has_inference or design.absorbs:
        return {}
    bands = {"95% band of the curve": core.predict_interval(x, 0.95, observed=False)}
    # With weights, the scatter of a new observation depends on a weight that is not known here.
    if not (method.weighted or method.is_known):
        bands["95% prediction band"] = core.predict_interval(x, 0.95, observed=True)
    return {
        label: [limit[:, target] for limit in limits]
        for label, limits in bands.items()
        if np.isfinite(limits).any()
    }


def _lone_input(design: Design, x: Any, inputs: Table) -> tuple[str, Table] | None:
    """Return the name and the values of the column of numbers that all the others come from."""
    if design.inputs.levels or design.absorbs:
        return None
    if design.formula is None:
        return (design.inputs.label("x", 0), inputs) if inputs.width == 1 else None
    sources = sources_of(design.formula.inputs)
    if len(sources) != 1:
        return None
    column = read_columns(Data(x).pick_all(name := sources.pop()), "x", labelled=True)
    return None if column.levels else (name, column)


def plot_fit(
    core: _orthofit.Fitted,
    design: Design,
    method: Method,
    x: Any,
    sample: Sample,
    fitted: Array,
    ax: Any,
) -> Any:
    """Draw the data, the curve, its bands and the residuals, and return the main axes.

    The horizontal axis is the input if there is one, the fitted value if there are several, and
    the row if there are none. ``sample`` holds the rows of ``x``.
    """
    observed = as_matrix(sample.y)
    residuals = observed - fitted
    if not np.isfinite(residuals).any():
        raise ValueError("there is nothing to plot: no row has both its inputs and a target")

    width, names = design.inputs.width + design.absorbs, design.targets.labels("y")
    lone = _lone_input(design, x, sample.x)
    across = lone[0] if lone else "fitted value" if width else "row"
    is_input = design.formula is None or [each.code for each in design.formula.inputs] == [None]
    kinds = (
        {lone[1].units.get(0), design.inputs.units.get(0) if is_input else None} if lone else set()
    )
    on_dates = not kinds.isdisjoint(TIMES)
    if DURATIONS in kinds:
        on_dates, across = False, f"{across} (days)"
    placed = as_dates if on_dates else np.asarray

    ax, below = _panels(ax)
    legend: Legend = []
    for target, name in enumerate(names):
        rows = rows_to_draw(residuals[:, target])
        if not len(rows):
            continue
        column = as_matrix(lone[1])[:, 0] if lone else fitted[:, target]
        if lone and is_input:
            positions, along = column[rows], _grid(design, column)
            points = read_columns(along, "x")
            curve = core.predict(points)[:, target]
        else:
            rows = rows[np.argsort(column[rows], kind="stable")]
            points = read_columns(as_matrix(sample.x)[rows], "x")._replace(levels=sample.x.levels)
            curve = fitted[rows, target]
            positions = along = column[rows] if width else rows

        (line,) = ax.plot(placed(along), curve, linewidth=1.2, zorder=3)
        colour = line.get_color()
        style = dots(len(rows), colour if len(names) > 1 else "0.45")
        (data,) = ax.plot(placed(positions), observed[rows, target], **style)
        below.plot(placed(positions), residuals[rows, target], **style)
        intervals = _bands(core, design, method, points, target)
        bands = [
            (ax.fill_between(placed(along), *limits, color=colour, alpha=alpha, lw=0), label)
            for (label, limits), alpha in zip(intervals.items(), (0.35, 0.13), strict=False)
        ]
        total = np.isfinite(residuals[:, target]).sum()
        share = f" ({len(rows):,} of {total:,} rows)" if len(rows) < total else ""
        if len(names) > 1:
            legend.append((line, name + share))
        else:
            legend += [(data, "data" + share), (line, "fit"), *bands]

    below.axhline(0, color="black", linewidth=0.6)
    below.set_ylabel("residual")
    below.set_xlabel(across, parse_math=False)
    ax.set_ylabel(names[0] if len(names) == 1 else "observed", parse_math=False)
    if on_dates:
        label_dates(below)
    add_legend(ax, legend[: 2 * MOST_LABELS])
    return ax
