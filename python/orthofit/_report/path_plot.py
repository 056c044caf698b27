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
"""Of groups and targets together. More could not be told apart."""
MOST_TICKS = 40


def plot_paths(
    panels: Mapping[str, tuple[Array, Array | None]],
    df: Array,
    targets: list[str],
    axis: tuple[str, Array],
    keys: Array | None,
    are_groups: bool,
) -> Any:
    """Draw a panel for each coefficient, and return the axes.

    ``panels`` has its values and standard errors. Those and ``df`` have a row for each target.
    """
    if not 0 < len(panels) <= MOST_PANELS:
        raise ValueError(
            f"a plot has from 1 to {MOST_PANELS} coefficients, not {len(panels)}; pass their names"
        )
    size, (across, along) = (7, 1.2 + 1.6 * len(panels)), axis
    axes = load_pyplot().subplots(
        len(panels), sharex=True, squeeze=False, figsize=size, layout="constrained"
    )[1][:, 0]
    groups: list[tuple[str, Array]] = [("", np.arange(len(along)))]
    if keys is not None and not are_groups:
        first = itertools.islice(dict.fromkeys(keys), MOST_PATHS)
        groups = [(str(key), np.flatnonzero([own == key for own in keys])) for key in first]
    paths = list(itertools.islice(itertools.product(enumerate(targets), groups), MOST_PATHS))
    legend: Legend = []
    if len(paths) > 10:
        for ax in axes:
            ax.set_prop_cycle(color=load_pyplot().get_cmap("tab20").colors)
    for (target, name), (key, rows) in paths:
        rows = rows[:: 1 + len(rows) // MOST_POINTS]
        # Beyond a thousand, three digits of the degrees of freedom give a band to the pixel.
        distinct, places = np.unique(
            [float(f"{own:.3g}") for own in df[target, rows]], return_inverse=True
        )
        reach = np.array(_orthofit.t_reaches(0.95, distinct.tolist()))[places]
        for ax, (coef, stderr) in zip(axes, panels.values(), strict=True):
            (line,) = ax.plot(
                along[rows], coef[target, rows], "." if are_groups else "-", linewidth=1.2
            )
            if stderr is not None:
                limits = coef[target, rows] + np.outer([-1, 1], reach * stderr[target, rows])
                draw, width = (ax.vlines, 2) if are_groups else (ax.fill_between, 0)
                draw(along[rows], *limits, color=line.get_color(), alpha=0.3, lw=width)
        legend.append((line, " ".join(filter(None, [key, name * (len(targets) > 1)]))))
    for ax, name in zip(axes, panels, strict=True):
        ax.set_ylabel(name, parse_math=False)
    axes[-1].set_xlabel(across, parse_math=False)
    if keys is not None and are_groups and len(keys) <= MOST_TICKS:
        axes[-1].set_xticks(
            along, list(map(str, keys)), rotation=90 * (len(keys) > MOST_LABELS), parse_math=False
        )
    elif along.dtype.kind == "M":
        label_dates(axes[-1])
    elif np.array_equal(along, np.round(along.astype(float))):
        axes[-1].xaxis.get_major_locator().set_params(integer=True)
    if len(legend) > MOST_LABELS // 2:
        add_legend(axes[0].figure, legend, loc="outside right upper")
    elif len(legend) > 1:
        add_legend(axes[0], legend)
    return axes
