"""The picture of a selection."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from orthofit._input.arrays import Array
from orthofit._report.drawing import MOST_LABELS, Legend, add_legend, load_pyplot
from orthofit._terms.basis import Fourier, Gaussian, Polynomial, Term
from orthofit._terms.placement import as_basis

ERROR_RANGE = 1e3
"""Errors this many times from the best run off the plot, so that they do not flatten the rest."""


def _levels(candidates: Sequence[dict[str, Any]], key: str) -> tuple[list[Any], list[int]]:
    """Return the distinct values of a parameter, and each candidate's position among them."""
    values = [candidate[key] for candidate in candidates]
    if key != "basis" and not all(isinstance(value, float) for value in values):
        # A penalty for each coefficient is drawn at its mean.
        values = [
            v if isinstance(v, float) else float(np.mean(list(dict(v).values()))) for v in values
        ]
    distinct = [value for j, value in enumerate(values) if values.index(value) == j]
    distinct = distinct if key == "basis" else sorted(distinct)
    return distinct, [distinct.index(value) for value in values]


def _describe(key: str, value: Any) -> str:
    if key != "basis":
        return f"{key} = {value:.3g}" if isinstance(value, float) else f"{key} by name"
    return "linear" if value is None else " + ".join(map(_brief, as_basis(value).terms))


def _brief(term: Term) -> str:
    if isinstance(term, Fourier):
        return f"Fourier({term.period:g}, {term.harmonics}{'' if term.cos else ', cos=False'})"
    if isinstance(term, Gaussian):
        return f"{len(term.centers)} Gaussians of width {term.width:g}"
    return repr(term)


def _lay_out_candidates(ax: Any, key: str, values: list[Any]) -> Array:
    """Label the horizontal axis for one parameter, and return where its values lie."""
    if key != "basis":
        if values[0] > 0:
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(values[1])))
        ax.set_xlabel(f"{key} penalty (a larger one gives a simpler model)")
        return np.array(values)
    if all(isinstance(value, Polynomial) for value in values):
        ax.set_xlabel("polynomial degree")
        ax.xaxis.get_major_locator().set_params(integer=True)
        return np.array([value.degree for value in values])
    labels = [textwrap.fill(_describe(key, value), 24) for value in values]
    ax.set_xticks(
        range(len(values)), labels, rotation=30, ha="right", size="small", parse_math=False
    )
    ax.set_xlabel("basis")
    return np.arange(len(values))


def _scale_errors(ax: Any, errors: Array, best: float) -> None:
    errors = errors[np.isfinite(errors)]
    if best > 0 and errors.max() > 10 * errors.min():
        ax.set_yscale("log")
        low, high = max(errors.min(), best / ERROR_RANGE), min(errors.max(), best * ERROR_RANGE)
        ax.set_ylim(low / 1.5, high * 1.5)


def plot_selection(
    candidates: Sequence[dict[str, Any]], train_error: Array, validation_error: Array, ax: Any
) -> Any:
    """Draw both errors against the parameter with the most candidates, and return the axes.

    Each combination of the other parameters has its own colour.
    """
    pyplot = load_pyplot()
    ax = pyplot.subplots(layout="constrained")[1] if ax is None else ax
    levels = {key: _levels(candidates, key) for key in ("basis", "l2", "l1")}
    across = max(levels, key=lambda key: len(levels[key][0]))
    others = [key for key in levels if key != across and len(levels[key][0]) > 1]
    positions = _lay_out_candidates(ax, across, levels[across][0])[levels[across][1]]

    series: dict[tuple[int, ...], list[int]] = {}
    for j in np.argsort(positions, kind="stable").tolist():
        series.setdefault(tuple(levels[key][1][j] for key in others), []).append(j)
    colours = pyplot.get_cmap("viridis")(np.linspace(0, 0.85, len(series))) if others else ["C0"]

    legend: Legend = []
    for (_, members), colour in zip(sorted(series.items()), colours, strict=True):
        (train,) = ax.plot(positions[members], train_error[members], ".--", color=colour, lw=1)
        (held_out,) = ax.plot(positions[members], validation_error[members], ".-", color=colour)
        label = ", ".join(_describe(key, candidates[members[0]][key]) for key in others)
        legend.append((held_out, label))
    if others:
        held_out, train = (pyplot.Line2D([], [], color="0.4", ls=style) for style in ("-", "--"))
    shown = np.linspace(0, len(legend) - 1, min(len(legend), MOST_LABELS) if others else 0)
    legend = [legend[round(j)] for j in shown]

    best = int(np.nanargmin(validation_error))
    (star,) = ax.plot(positions[best], validation_error[best], "*", color="C3", markersize=13)
    winner = ", ".join(_describe(key, candidates[best][key]) for key in [across, *others])
    _scale_errors(ax, np.concatenate([train_error, validation_error]), validation_error[best])
    ax.set_ylabel("mean loss per row")
    add_legend(
        ax, [(held_out, "validation"), (train, "training"), *legend, (star, f"best: {winner}")]
    )
    return ax
