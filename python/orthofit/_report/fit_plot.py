"""The picture of a fit."""

from typing import Any, NamedTuple

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._design.method import Method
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
    axes_or_new,
    dots,
    label_dates,
    rows_to_draw,
)
from orthofit._terms.basis import Fourier

FEWEST_CURVE_POINTS = 1_000
"""A curve has at least this many points, which is about one for each pixel."""
MOST_CURVE_POINTS = 50_000
"""A curve with a short period gets more points, up to this many."""
POINTS_PER_WAVE = 16


def _panels(ax: Any) -> tuple[Any, Any]:
    """Return the main axes and the residuals' axes, which take the bottom of the main axes' space.

    If an earlier plot has already divided ``ax``, its residuals' axes are used again.
    """
    ax = axes_or_new(ax)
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
    frequencies = [
        term.harmonics / term.period for term, _, _ in design.parts() if type(term) is Fourier
    ]
    needed = POINTS_PER_WAVE * (high - low) * max(frequencies, default=0)
    count = np.clip(needed, FEWEST_CURVE_POINTS, MOST_CURVE_POINTS)
    return np.linspace(low, high, int(count))


def _bands(
    core: _orthofit.Fitted, design: Design, method: Method, x: Table, target: int
) -> dict[str, list[Array]]:
    """Return the lower and upper limits of each band that this fit can give, by its label."""
    if not method.has_inference or design.absorbs:
        return {}
    bands = {"95% band of the curve": core.predict_interval(x, 0.95, observed=False)}
    # With weights, the scatter of a new observation depends on a weight that is not known here.
    if method.is_least_squares and not (method.weighted or method.is_known):
        bands["95% prediction band"] = core.predict_interval(x, 0.95, observed=True)
    return {
        label: [limit[:, target] for limit in limits]
        for label, limits in bands.items()
        if np.isfinite(limits).any()
    }


class _LoneInput(NamedTuple):
    """The one column of numbers from which all of a model's inputs are computed."""

    name: str
    column: Table


def _lone_input(design: Design, x: Any, inputs: Table) -> _LoneInput | None:
    """Return the column of numbers that all the model's ``inputs`` come from, if there is one."""
    if design.inputs.levels or design.absorbs:
        return None
    if design.formula is None:
        return _LoneInput(design.inputs.label("x", 0), inputs) if inputs.width == 1 else None
    sources = sources_of(design.formula.inputs)
    if len(sources) != 1:
        return None
    (name,) = sources
    column = read_columns(Data(x).pick_all(name), "x", labelled=True)
    return None if column.levels else _LoneInput(name, column)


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

    names = design.targets.labels("y")
    has_inputs = design.inputs.width > 0 or design.absorbs
    lone = _lone_input(design, x, sample.x)
    # The curve can be drawn between the rows only if the model takes the lone column as it is.
    takes_column_as_is = design.formula is None or (
        len(design.formula.inputs) == 1 and design.formula.inputs[0].code is None
    )
    units = set()
    if lone:
        x_label = lone.name
        units.add(lone.column.units.get(0))
        if takes_column_as_is:
            units.add(design.inputs.units.get(0))
    else:
        x_label = "fitted value" if has_inputs else "row"
    if DURATIONS in units:
        x_label += " (days)"
    on_dates = DURATIONS not in units and not units.isdisjoint(TIMES)
    on_axis = as_dates if on_dates else np.asarray

    # Several quantiles against one input have the same dots, which are drawn once.
    share_data = design.lone_target is not None and lone is not None
    ax, below = _panels(ax)
    legend: Legend = []
    for target, name in enumerate(names):
        rows = rows_to_draw(residuals[:, target])
        if not len(rows):
            continue
        column = as_matrix(lone.column)[:, 0] if lone else fitted[:, target]
        if lone and takes_column_as_is:
            row_positions = column[rows]
            curve_positions = _grid(design, column)
            curve_inputs = read_columns(curve_positions, "x")
            curve = core.predict(curve_inputs)[:, target]
        else:
            rows = rows[np.argsort(column[rows], kind="stable")]
            curve_inputs = read_columns(as_matrix(sample.x)[rows], "x")._replace(
                levels=sample.x.levels
            )
            curve = fitted[rows, target]
            row_positions = curve_positions = column[rows] if has_inputs else rows

        (line,) = ax.plot(on_axis(curve_positions), curve, linewidth=1.2, zorder=3)
        colour = line.get_color()
        style = dots(len(rows), colour if len(names) > 1 else "0.45")
        if not (share_data and target):
            data_style = dots(len(rows), "0.45") if share_data else style
            (data_dots,) = ax.plot(on_axis(row_positions), observed[rows, target], **data_style)
        below.plot(on_axis(row_positions), residuals[rows, target], **style)
        intervals = _bands(core, design, method, curve_inputs, target)
        bands = [
            (
                ax.fill_between(on_axis(curve_positions), *limits, color=colour, alpha=alpha, lw=0),
                label,
            )
            for (label, limits), alpha in zip(intervals.items(), (0.35, 0.13), strict=False)
        ]
        total = np.isfinite(residuals[:, target]).sum()
        sampling_note = f" ({len(rows):,} of {total:,} rows)" if len(rows) < total else ""
        if len(names) > 1:
            legend.append((line, name + sampling_note))
        else:
            legend += [(data_dots, "data" + sampling_note), (line, "fit"), *bands]

    below.axhline(0, color="black", linewidth=0.6)
    below.set_ylabel("residual")
    below.set_xlabel(x_label, parse_math=False)
    given = design.as_given().targets.labels("y")
    ax.set_ylabel(given[0] if len(given) == 1 else "observed", parse_math=False)
    if on_dates:
        label_dates(below)
    add_legend(ax, legend[: 2 * MOST_LABELS])
    return ax
