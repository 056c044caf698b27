"""Pictures of estimates with their limits."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from orthofit._input.arrays import Array
from orthofit._report.drawing import (
    MOST_LABELS,
    Legend,
    add_caption,
    add_legend,
    axes_or_new,
    side_by_side,
)

MOST_SERIES = 20
"""The most targets times levels of ``by`` that one picture tells apart."""
MOST_NAMES_ON_AXIS = 40
"""The most names along an axis. Of any more, only some are written."""


class Profile(NamedTuple):
    """How means are drawn: against the levels of a factor, with a line for each family."""

    factor: str
    levels: list[str]
    families: list[str]


def _ticks(names: Sequence[str]) -> tuple[range, list[str]]:
    positions = range(0, len(names), -(-len(names) // MOST_NAMES_ON_AXIS))
    return positions, [names[i] for i in positions]


def plot_estimates(
    ax: Any,
    names: Sequence[str],
    targets: Sequence[str],
    numbers: tuple[Array, Array, Array],
    title: str,
    notes: list[str],
    profile: Profile | None,
) -> Any:
    """Draw estimates, and return the axes.

    ``numbers`` are the estimates and their lower and upper limits. Each has a row for each of
    ``names``, and a column for each target.
    """
    families = profile.families if profile else [""]
    count = len(targets) * len(families)
    if count > MOST_SERIES:
        raise ValueError(
            f"the plot would have {count:,} series of points, and the limit is {MOST_SERIES}; "
            "draw some rows of to_frame() instead"
        )
    labels = [
        ", ".join(filter(None, [target if len(targets) > 1 else "", family]))
        for target in targets
        for family in families
    ]
    estimates, lower, upper = (values.T.reshape(count, -1) for values in numbers)
    positions = np.arange(estimates.shape[1])
    is_new = ax is None
    ax = axes_or_new(ax)
    legend: Legend = []
    for i, offset in enumerate(side_by_side(count)):
        at = positions + offset
        if profile:
            (points,) = ax.plot(at, estimates[i], marker="o", linewidth=1)
            ax.vlines(at, lower[i], upper[i], color=points.get_color(), linewidth=1.5)
        else:
            (points,) = ax.plot(estimates[i], at, marker="o", linestyle="")
            ax.hlines(at, lower[i], upper[i], color=points.get_color(), linewidth=1.5)
        legend.append((points, labels[i]))

    of_target = f"{targets[0]}: " if len(targets) == 1 else ""
    if profile:
        ax.set_xticks(*_ticks(profile.levels), parse_math=False)
        is_crowded = sum(map(len, profile.levels)) > 10 * MOST_LABELS
        ax.tick_params("x", labelrotation=90 if is_crowded else 0)
        ax.set_xlim(-0.5, len(positions) - 0.5)
        ax.set_xlabel(profile.factor, parse_math=False)
        ax.set_ylabel(f"mean {targets[0]}" if of_target else "mean", parse_math=False)
    else:
        ax.axvline(0, color="black", linewidth=0.6)
        ax.set_yticks(*_ticks(names), parse_math=False)
        ax.set_ylim(len(positions) - 0.5, -0.5)
        ax.set_xlabel(of_target + title, parse_math=False)
        if is_new:
            ax.figure.set_figheight(1.8 + 0.25 * min(len(names), MOST_NAMES_ON_AXIS))
    if count > 1:
        add_legend(ax, legend)
    add_caption(ax, notes)
    return ax
