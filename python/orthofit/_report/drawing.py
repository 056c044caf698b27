"""What the plots share. matplotlib is imported only when one is drawn."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from orthofit._input.arrays import Array
from orthofit._input.numbers import MICROSECONDS_A_DAY

MOST_LABELS = 6
"""The number of labels that a legend takes with ease. A much longer one would cover the plot."""

MOST_POINTS = 20_000
"""The most rows that are drawn. More would overprint, and make a vector file slow to open."""
OUTLIERS = 200
"""The number of largest residuals that are drawn even when the rows are sampled."""

CAPTION_LETTERS_PER_INCH = 15

Legend = list[tuple[Any, str]]
"""The entries of a legend. Each is something that was drawn, and its label."""


def load_pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("plots need matplotlib: install orthofit's `plot` extra") from error
    return pyplot


def axes_or_new(ax: Any) -> Any:
    """Return ``ax``, or the axes of a new figure if ``ax`` is None."""
    pyplot = load_pyplot()
    if ax is None:
        _, ax = pyplot.subplots(layout="constrained")
    return ax


def add_legend(ax: Any, entries: Legend, **placing: str) -> None:
    # Text is set afterwards, since matplotlib drops a label that starts with an underscore.
    legend = ax.legend(
        [handle for handle, _ in entries], ["-"] * len(entries), fontsize="small", **placing
    )
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=label, parse_math=False)


def add_caption(ax: Any, sentences: Sequence[str]) -> None:
    """Give the axes a title, in small type, that says what is held fixed or averaged over."""
    inches = ax.get_position().width * ax.figure.get_figwidth()
    letters = max(20, int(CAPTION_LETTERS_PER_INCH * inches))
    lines = "\n".join(textwrap.fill(sentence, letters) for sentence in sentences)
    ax.set_title(lines, fontsize="small", color="0.3", parse_math=False)


def side_by_side(count: int) -> Array:
    """Return how far to move each of several series from a tick, so that they do not overlap."""
    spacing = min(0.12, 0.6 / count)
    return np.asarray((np.arange(count) - (count - 1) / 2) * spacing)


def rows_to_draw(residuals: Array) -> Array:
    """Return the complete rows, or a fixed sample of them that keeps the worst fitted."""
    rows = np.flatnonzero(np.isfinite(residuals))
    if len(rows) <= MOST_POINTS:
        return rows
    order = np.argpartition(-np.abs(residuals[rows]), OUTLIERS)
    others = np.random.default_rng(0).choice(order[OUTLIERS:], MOST_POINTS - OUTLIERS, False)
    return np.asarray(rows[np.sort(np.concatenate([order[:OUTLIERS], others]))])


def as_dates(days: Array) -> Array:
    """Return numbers of days since 1970-01-01 as dates."""
    return np.round(days * float(MICROSECONDS_A_DAY)).astype("M8[us]")


def label_dates(ax: Any) -> None:
    """Give the horizontal axis ticks and labels that suit dates."""
    from matplotlib import dates

    locator = dates.AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def dots(count: int, colour: Any) -> dict[str, Any]:
    """Return the style in which to draw ``count`` rows as dots."""
    is_crowded = count > 500
    return {
        "marker": ".",
        "linestyle": "",
        "color": colour,
        "markersize": 3 if is_crowded else 7,
        "markeredgewidth": 0,
        "alpha": 0.5 if is_crowded else 0.8,
        "rasterized": count > MOST_POINTS // 4,
    }
