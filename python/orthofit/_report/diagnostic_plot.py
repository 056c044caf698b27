"""The pictures by which a fit's assumptions are judged."""

from statistics import NormalDist
from typing import Any

import numpy as np

from orthofit._input.arrays import Array
from orthofit._report.drawing import MOST_LABELS, add_legend, dots, load_pyplot, rows_to_draw


def plot_diagnostics(
    names: list[str], fitted: Array, residuals: Array, studentized: Array, leverage: Array | None
) -> Any:
    """Each array has a column for each target. With no ``leverage``, that panel is left out."""
    count = 2 if leverage is None else 3
    axes = load_pyplot().subplots(1, count, figsize=(3.8 * count, 3.6), layout="constrained")[1]
    legend = []
    for target, name in enumerate(names):
        own = studentized[:, target]
        rows, ordered = rows_to_draw(own), np.sort(own[np.isfinite(own)])
        style = dots(len(rows), f"C{target}")
        (points,) = axes[0].plot(fitted[rows, target], residuals[rows, target], **style)
        ranks = (
            np.searchsorted(ordered, np.sort(own[rows]))
            if len(rows) < len(ordered)
            else np.arange(len(rows))
        )
        normal = list(map(NormalDist().inv_cdf, (ranks + 0.5) / len(ordered)))
        axes[1].plot(normal, ordered[ranks], **style)
        if leverage is not None:
            rows = np.union1d(rows, rows_to_draw(leverage[:, target]))
            axes[2].plot(leverage[rows, target], own[rows], **style)
        legend.append((points, name))
    scaled = "residual / sigma" if leverage is None else "studentized residual"
    labels = [("fitted value", "residual"), ("normal quantile", scaled), ("leverage", scaled)]
    for index, (ax, (across, up)) in enumerate(zip(axes, labels, strict=False)):
        ax.set(xlabel=across, ylabel=up)
        line = {"color": "black", "linewidth": 0.6}
        if index == 1:
            ax.axline((0, 0), slope=1, **line)
        else:
            ax.axhline(0, **line)
    if len(names) > 1:
        add_legend(axes[0], legend[:MOST_LABELS])
    return axes
