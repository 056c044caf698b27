"""The pictures by which a fit's assumptions are judged."""

from statistics import NormalDist
from typing import Any

import numpy as np

from orthofit._input.arrays import Array
from orthofit._report.drawing import MOST_LABELS, add_legend, dots, load_pyplot, rows_to_draw


def _normal_quantiles(residuals: Array, rows: Array) -> tuple[list[float], Array]:
    """Return the points of a Q-Q plot: the normal quantiles, and the sorted residuals of ``rows``.

    If ``rows`` is only a sample, each is still placed by its rank among all the ``residuals``.
    """
    ordered = np.sort(residuals[np.isfinite(residuals)])
    if len(rows) < len(ordered):
        ranks = np.searchsorted(ordered, np.sort(residuals[rows]))
    else:
        ranks = np.arange(len(rows))
    return list(map(NormalDist().inv_cdf, (ranks + 0.5) / len(ordered))), ordered[ranks]


def plot_diagnostics(
    names: list[str], fitted: Array, residuals: Array, studentized: Array, leverage: Array | None
) -> Any:
    """Draw the residual, Q-Q and leverage panels, and return their axes.

    Each array has a column for each of the targets in ``names``. With no ``leverage``, that panel
    is left out, and ``studentized`` is labelled as the residuals over sigma.
    """
    count = 2 if leverage is None else 3
    _, axes = load_pyplot().subplots(1, count, figsize=(3.8 * count, 3.6), layout="constrained")
    residual_ax, quantile_ax = axes[0], axes[1]
    legend = []
    for target, name in enumerate(names):
        scaled = studentized[:, target]
        rows = rows_to_draw(scaled)
        style = dots(len(rows), f"C{target}")
        (points,) = residual_ax.plot(fitted[rows, target], residuals[rows, target], **style)
        quantile_ax.plot(*_normal_quantiles(scaled, rows), **style)
        if leverage is not None:
            rows = np.union1d(rows, rows_to_draw(leverage[:, target]))
            axes[2].plot(leverage[rows, target], scaled[rows], **style)
        legend.append((points, name))

    scaled_label = "residual / sigma" if leverage is None else "studentized residual"
    guide_style = {"color": "black", "linewidth": 0.6}
    residual_ax.set(xlabel="fitted value", ylabel="residual")
    residual_ax.axhline(0, **guide_style)
    quantile_ax.set(xlabel="normal quantile", ylabel=scaled_label)
    quantile_ax.axline((0, 0), slope=1, **guide_style)
    if leverage is not None:
        axes[2].set(xlabel="leverage", ylabel=scaled_label)
        axes[2].axhline(0, **guide_style)
    if len(names) > 1:
        add_legend(residual_ax, legend[:MOST_LABELS])
    return axes
