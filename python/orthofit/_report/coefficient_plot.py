"""The picture of a fit's coefficients and their intervals, as of an event study."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from orthofit._design.design import Design
from orthofit._input.arrays import Array
from orthofit._input.labels import Level
from orthofit._report.drawing import MOST_LABELS, Legend, add_legend, axes_or_new
from orthofit._report.summary import Described
from orthofit._terms.levels import Levels
from orthofit._terms.placement import On, Product

MOST_LEVEL_TICKS = 24
"""Up to this many levels that are numbers, each has a tick of its own."""
_SERIES_WIDTH = 0.4
"""The targets' points at one place are spread over this share of the gap to the next."""


class _LevelAxis(NamedTuple):
    """The levels along which a term's coefficients are drawn."""

    name: str
    levels: Sequence[Level]
    columns: list[int | None]
    """The position of each level's coefficient, or None for the reference."""


def _level_axis(design: Design, columns: Sequence[int]) -> _LevelAxis | None:
    """Return the levels of a factor, if ``columns`` are one term with a column for each dummy."""
    spans = design.spans(int(design.intercept))
    for term, span in zip(design.basis.terms, spans, strict=True):
        if list(span) != list(columns):
            continue
        for factor in term.factors if isinstance(term, Product) else [term]:
            if not (isinstance(factor, On) and isinstance(factor.term, Levels)):
                continue
            inputs = design.inputs.part(factor.columns, is_vector=True)
            levels, kept = factor.term.dummies(inputs)
            if len(kept) == len(span):
                column_of = dict(zip(kept, span, strict=True))
                return _LevelAxis(inputs.label("x", 0), levels, list(map(column_of.get, levels)))
    return None


def _points(fit: Described, columns: Sequence[int | None]) -> Array:
    """Return the coefficient and its two limits for each column. A reference is at zero."""
    points = np.full((3, len(columns)), np.nan)
    for i, j in enumerate(columns):
        if j is None:
            points[0, i] = 0.0
        else:
            for row, name in enumerate(("coef", "lower", "upper")):
                points[row, i] = fit.columns[name][j] if name in fit.columns else np.nan
    return points


def _draw(
    ax: Any, fits: Sequence[Described], places: Array, columns: Sequence[int | None], upright: bool
) -> Legend:
    """Draw each target's points and intervals at these ``places``, and return a legend of them."""
    gap = np.diff(np.sort(places)).min() if len(places) > 1 else 1.0
    offsets = (np.arange(len(fits)) - (len(fits) - 1) / 2) * gap * _SERIES_WIDTH / len(fits)
    is_reference = np.array([j is None for j in columns])
    legend: Legend = []
    for fit, offset in zip(fits, offsets, strict=True):
        coef, lower, upper = _points(fit, columns)
        at = places + offset
        (dots,) = ax.plot(*((at, coef) if upright else (coef, at)), "o", markersize=5, zorder=3)
        colour = dots.get_color()
        (ax.vlines if upright else ax.hlines)(at, lower, upper, color=colour)
        if is_reference.any():
            hollow = {"color": colour, "markerfacecolor": "white", "markersize": 5, "zorder": 4}
            ax.plot(at[is_reference], coef[is_reference], "o", **hollow)
        legend.append((dots, fit.target))
    (ax.axhline if upright else ax.axvline)(0, color="0.6", linewidth=0.8, zorder=1)
    return legend


def _draw_by_level(ax: Any, fits: Sequence[Described], axis: _LevelAxis) -> Legend:
    """Draw levels from left to right: at their values if those ascend, and else evenly."""
    levels: Any = axis.levels
    are_numbers = all(type(level) in (int, float) and np.isfinite(level) for level in levels)
    is_scale = are_numbers and all(a < b for a, b in itertools.pairwise(levels))
    places = np.array(levels if is_scale else range(len(levels)), dtype=float)
    legend = _draw(ax, fits, places, axis.columns, upright=True)
    if not is_scale or len(levels) <= MOST_LEVEL_TICKS:
        ax.set_xticks(places, list(map(str, levels)), parse_math=False)
        is_crowded = len(levels) > MOST_LABELS and sum(len(str(level)) for level in levels) > 50
        ax.tick_params("x", labelrotation=90 if is_crowded else 0)
    ax.set_xlabel(axis.name, parse_math=False)
    return legend


def _without_aliased(fit: Described, aliased: Sequence[int]) -> Described:
    """Blank the coefficients that the data do not identify, whose values estimate nothing."""
    if not fit.method.has_inference:
        return fit
    coef = fit.columns["coef"].copy()
    coef[list(aliased)] = np.nan
    return fit._replace(columns={**fit.columns, "coef": coef})


def _with_estimates(axis: _LevelAxis, fits: Sequence[Described]) -> _LevelAxis:
    """Leave out the levels that have no estimate, as a code of -1000 for "never treated" has."""
    coef = np.column_stack([fit.columns["coef"] for fit in fits])
    kept = [i for i, j in enumerate(axis.columns) if j is None or not np.isnan(coef[j]).all()]
    return _LevelAxis(axis.name, [axis.levels[i] for i in kept], [axis.columns[i] for i in kept])


def plot_coefficients(
    fits: Sequence[Described],
    aliased: Sequence[Sequence[int]],
    columns: Sequence[int] | None,
    level: float,
    ax: Any,
) -> Any:
    """Draw the coefficients at ``columns``, and return the axes.

    By default they are those that the tables show, without the intercept. ``fits`` describes each
    target, with intervals at ``level``, and ``aliased`` lists what each leaves unidentified.
    """
    fits = [_without_aliased(fit, each) for fit, each in zip(fits, aliased, strict=True)]
    design = fits[0].design
    if columns is None:
        columns = [j for j in fits[0].shown.values() if j >= design.intercept]
    if not columns:
        raise ValueError(
            "there is nothing to plot: no coefficient is left but for the intercept or a smooth"
        )
    axis = _level_axis(design, columns)

    ax = axes_or_new(ax)
    caption = "coefficient" if len(fits) > 1 else f"coefficient for {fits[0].target}"
    if fits[0].method.has_inference:
        caption += f", with its {100 * level:g}% interval"
    if axis is not None:
        legend = _draw_by_level(ax, fits, _with_estimates(axis, fits))
        ax.set_ylabel(caption, parse_math=False)
    else:
        places = np.arange(len(columns), dtype=float)
        legend = _draw(ax, fits, places, columns, upright=False)
        ax.set_yticks(places, [design.names[j] for j in columns], parse_math=False)
        ax.set_ylim(len(columns) - 0.5, -0.5)
        ax.set_xlabel(caption, parse_math=False)
    if len(fits) > 1:
        add_legend(ax, legend[: 2 * MOST_LABELS])
    return ax
