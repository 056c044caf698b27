"""The pictures by which a fit's assumptions are judged."""

from collections.abc import Mapping
from statistics import NormalDist
from typing import Any

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._design.method import Method
from orthofit._input.arrays import Array
from orthofit._input.sample import Sample, as_matrix
from orthofit._report.drawing import MOST_LABELS, add_legend, dots, load_pyplot, rows_to_draw

LABELLED_ROWS = 3
"""The number of rows that are marked for each target."""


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


def _most_influential(influence: Array) -> Array:
    """Return the rows that are labelled, the most influential first."""
    rows = np.flatnonzero(np.isfinite(influence))
    if len(rows) > LABELLED_ROWS:
        rows = rows[np.argpartition(-influence[rows], LABELLED_ROWS)[:LABELLED_ROWS]]
    return np.asarray(rows[np.argsort(-influence[rows], kind="stable")])


def _label(ax: Any, text: str, point: tuple[float, float], colour: str) -> None:
    """Write beside a point, on the side that is toward the middle of the axes."""
    is_on_right = point[0] > np.mean(ax.get_xlim())
    ax.annotate(
        text,
        point,
        (-4 if is_on_right else 4, 0),
        textcoords="offset points",
        horizontalalignment="right" if is_on_right else "left",
        verticalalignment="center",
        fontsize="x-small",
        color=colour,
        parse_math=False,
    )


def _draw_cooks_distance(ax: Any, greatest: float, rank: float, df_resid: float) -> None:
    """Draw curves of equal Cook's distance on the leverage panel, up to about the ``greatest``.

    The distance is ``r² h / (rank (1 - h))``, for the leverage ``h`` and the residual ``r`` over
    its usual standard error. The studentized residual is ``r √((df - 1) / (df - r²))``.
    """
    if not (greatest > 0 and df_resid > 1):
        return
    decade = 10 ** np.floor(np.log10(greatest))
    round_numbers = decade * np.array([0.5, 1, 2, 5])
    distances = round_numbers[round_numbers <= greatest][-2:]
    limits = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}
    leverage = np.linspace(0, min(limits["xlim"][1], 1), 400)[1:]
    legend = []
    for distance, dashes in zip(distances, (":", "--"), strict=False):
        square = distance * rank * (1 - leverage) / leverage
        with np.errstate(all="ignore"):
            studentized = np.sqrt(square * (df_resid - 1) / (df_resid - square))
        for sign in (1, -1):
            (line,) = ax.plot(leverage, sign * studentized, dashes, color="C3", linewidth=0.8)
        legend.append((line, f"Cook's distance {distance:g}"))
    ax.set(**limits)
    add_legend(ax, legend, loc="best")


def _scaled_residuals(
    core: _orthofit.Fitted, design: Design, method: Method, sample: Sample, residuals: Array
) -> tuple[Array, Mapping[str, Array] | None]:
    """Return the studentized residuals and the fields of `Fit.influence`.

    A fit that has no influence gives its residuals over their scale, and None.
    """
    if (
        method.has_inference
        and method.is_least_squares
        and method.has_diagnostics
        and method.cov_type != "GLS"
        and not design.absorbs
        and not design.endogenous_names
    ):
        influence = core.influence(sample)
        return influence["studentized"], influence
    roots = 1.0 if sample.weights is None else np.sqrt(as_matrix(sample.weights))
    size = core["sigma" if method.tuning is None else "scale"]
    with np.errstate(all="ignore"):
        # A row of weight 0 is no observation, so it gets NaN and is not drawn.
        return np.where(roots, roots, np.nan) * residuals / size, None


def plot_diagnostics(
    core: _orthofit.Fitted,
    design: Design,
    method: Method,
    sample: Sample,
    fitted: Array,
    row_labels: Any,
) -> Any:
    """Draw the residual, Q-Q and leverage panels of a fit's own rows, and return their axes.

    A fit that has no influence has no leverage panel. The rows of greatest Cook's distance, or else
    of greatest residual, are marked with their ``row_labels``, or with their positions if that is
    None.
    """
    names = design.targets.labels("y")
    residuals = as_matrix(sample.y) - fitted
    studentized, influence = _scaled_residuals(core, design, method, sample, residuals)
    leverage = None if influence is None else influence["leverage"]
    importance = np.abs(studentized) if influence is None else influence["cooks_distance"]
    count = 2 if leverage is None else 3
    _, axes = load_pyplot().subplots(1, count, figsize=(3.8 * count, 3.6), layout="constrained")
    residual_ax, quantile_ax = axes[0], axes[1]
    legend = []
    for target, name in enumerate(names):
        scaled = studentized[:, target]
        rows = np.union1d(rows_to_draw(scaled), _most_influential(importance[:, target]))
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
    for target in range(min(len(names), MOST_LABELS)):
        colour = f"C{target}" if len(names) > 1 else "black"
        scaled = studentized[:, target]
        for row in _most_influential(importance[:, target]):
            text = str(row if row_labels is None else row_labels[row])
            share = (np.sum(scaled < scaled[row]) + 0.5) / np.isfinite(scaled).sum()
            _label(residual_ax, text, (fitted[row, target], residuals[row, target]), colour)
            _label(quantile_ax, text, (NormalDist().inv_cdf(share), scaled[row]), colour)
            if leverage is not None:
                text += f" (D = {importance[row, target]:.2g})"
                _label(axes[2], text, (leverage[row, target], scaled[row]), colour)
    edf, df_resid = core["edf"], core["df_resid"]
    # The curves are those of every target only if all have the same counts.
    if leverage is not None and (edf == edf[0]).all() and (df_resid == df_resid[0]).all():
        greatest = np.max(importance, initial=0, where=np.isfinite(importance))
        _draw_cooks_distance(axes[2], greatest, edf[0], df_resid[0])
    if len(names) > 1:
        add_legend(residual_ax, legend[:MOST_LABELS])
    return axes
