"""The picture of many fits: each coefficient from window to window, or from group to group."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from orthofit import _orthofit
from orthofit._input.arrays import Array
from orthofit._report.drawing import (
    MOST_LABELS,
    MOST_POINTS,
    Legend,
    add_legend,
    label_dates,
    load_pyplot,
)

MOST_PANELS = 12
MOST_PATHS = 2 * MOST_LABELS
"""The most paths in a panel, where each group has one for each target. More would look alike."""
MOST_TICKS = 40
"""The most groups whose keys are written along the horizontal axis."""


def _band_multipliers(df: Array) -> Array:
    """Return how many standard errors a 95% band reaches, for each of these degrees of freedom."""
    # Rounding to three digits leaves few values to compute, and moves a band by under a pixel.
    distinct, positions = np.unique([float(f"{value:.3g}") for value in df], return_inverse=True)
    return np.array(_orthofit.t_reaches(0.95, distinct.tolist()))[positions]


def plot_paths(
    panels: Mapping[str, tuple[Array, Array | None]],
    df: Array,
    targets: list[str],
    axis: tuple[str, Array],
    keys: Array | None,
    are_groups: bool,
) -> Any:
    """Draw a panel for each coefficient, and return the axes.

    ``panels`` has each coefficient's values and standard errors, under its name. Those arrays and
    ``df`` have a row for each target and a column for each fit. ``axis`` is the label of the
    horizontal axis, and the position of each fit on it. ``keys`` has the group of each fit.
    """
    if not 0 < len(panels) <= MOST_PANELS:
        raise ValueError(
            f"a plot has from 1 to {MOST_PANELS} coefficients, not {len(panels)}; pass their names"
        )
    x_label, positions = axis
    size = (7, 1.2 + 1.6 * len(panels))
    _, axes_grid = load_pyplot().subplots(
        len(panels), sharex=True, squeeze=False, figsize=size, layout="constrained"
    )
    axes = axes_grid[:, 0]
    # The windows of each group make a path of their own. Any other fits make one path.
    groups: list[tuple[str, Array]] = [("", np.arange(len(positions)))]
    if keys is not None and not are_groups:
        groups = [
            (str(key), np.flatnonzero([row_key == key for row_key in keys]))
            for key in itertools.islice(dict.fromkeys(keys), MOST_PATHS)
        ]
    paths = list(itertools.islice(itertools.product(enumerate(targets), groups), MOST_PATHS))
    legend: Legend = []
    if len(paths) > 10:
        # matplotlib's default cycle has only ten colours.
        for ax in axes:
            ax.set_prop_cycle(color=load_pyplot().get_cmap("tab20").colors)
    for (target, name), (key, rows) in paths:
        rows = rows[:: 1 + len(rows) // MOST_POINTS]
        reach = _band_multipliers(df[target, rows])
        for ax, (coef, stderr) in zip(axes, panels.values(), strict=True):
            (line,) = ax.plot(
                positions[rows], coef[target, rows], "." if are_groups else "-", linewidth=1.2
            )
            if stderr is not None:
                limits = coef[target, rows] + np.outer([-1, 1], reach * stderr[target, rows])
                if are_groups:
                    ax.vlines(positions[rows], *limits, color=line.get_color(), alpha=0.3, lw=2)
                else:
                    ax.fill_between(
                        positions[rows], *limits, color=line.get_color(), alpha=0.3, lw=0
                    )
        label_parts = [key, name] if len(targets) > 1 else [key]
        legend.append((line, " ".join(filter(None, label_parts))))
    for ax, name in zip(axes, panels, strict=True):
        ax.set_ylabel(name, parse_math=False)
    axes[-1].set_xlabel(x_label, parse_math=False)
    if keys is not None and are_groups and len(keys) <= MOST_TICKS:
        rotation = 90 if len(keys) > MOST_LABELS else 0
        axes[-1].set_xticks(positions, list(map(str, keys)), rotation=rotation, parse_math=False)
    elif positions.dtype.kind == "M":
        label_dates(axes[-1])
    elif np.array_equal(positions, np.round(positions.astype(float))):
        axes[-1].xaxis.get_major_locator().set_params(integer=True)
    if len(legend) > MOST_LABELS // 2:
        add_legend(axes[0].figure, legend, loc="outside right upper")
    elif len(legend) > 1:
        add_legend(axes[0], legend)
    return axes
