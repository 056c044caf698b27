"""What the plots share. matplotlib is imported only when one is drawn."""

from typing import Any

MOST_LABELS = 6
"""A longer legend would cover the plot."""

Legend = list[tuple[Any, str]]


def load_pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("plots need matplotlib: install orthofit's `plot` extra") from error
    return pyplot


def add_legend(ax: Any, entries: Legend) -> None:
    # Text is set afterwards, since matplotlib drops a label that starts with an underscore.
    legend = ax.legend([handle for handle, _ in entries], ["-"] * len(entries), fontsize="small")
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=label, parse_math=False)
