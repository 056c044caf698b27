"""The picture of a `Selection`: its training and validation errors, by candidate."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from orthofit._input.arrays import Array
from orthofit._report.drawing import MOST_LABELS, Legend, add_legend, axes_or_new, load_pyplot
from orthofit._terms.basis import Fourier, Gaussian, Polynomial, Term
from orthofit._terms.placement import as_basis

ERROR_RANGE = 1e3
"""Errors this many times from the best run off the plot, so that they do not flatten the rest."""


class _Parameter(NamedTuple):
    """The values that one of ``basis``, ``l2`` and ``l1`` takes among the candidates."""

    distinct: list[Any]
    """The distinct values. Penalties are in ascending order, and bases in the order given."""
    indexes: list[int]
    """For each candidate, the index of its value in ``distinct``."""


def _parameter(candidates: Sequence[dict[str, Any]], key: str) -> _Parameter:
    values = [candidate[key] for candidate in candidates]
    if key != "basis":
        values = list(map(_penalty_position, values))
    distinct = [value for j, value in enumerate(values) if values.index(value) == j]
    if key != "basis":
        distinct.sort()
    return _Parameter(distinct, [distinct.index(value) for value in values])


def _penalty_position(penalty: Any) -> float:
    """Return where a penalty is drawn. One with a value for each coefficient is at its mean."""
    if isinstance(penalty, float):
        return penalty
    return float(np.mean(list(dict(penalty).values())))


def _describe(key: str, value: Any) -> str:
    """Return the words for one value of the parameter ``key``, for a label."""
    if key != "basis":
        return f"{key} = {value:.3g}" if isinstance(value, float) else f"{key} by name"
    return "linear" if value is None else " + ".join(map(_brief, as_basis(value).terms))


def _brief(term: Term) -> str:
    """Return a term's ``repr``, shortened for the kinds whose ``repr`` is long."""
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
    """Make the vertical axis logarithmic, if the errors span more than a factor of ten."""
    errors = errors[np.isfinite(errors)]
    if best > 0 and errors.max() > 10 * errors.min():
        ax.set_yscale("log")
        low = max(errors.min(), best / ERROR_RANGE)
        high = min(errors.max(), best * ERROR_RANGE)
        ax.set_ylim(low / 1.5, high * 1.5)


def plot_selection(
    candidates: Sequence[dict[str, Any]], train_error: Array, validation_error: Array, ax: Any
) -> Any:
    """Draw both errors against the parameter with the most candidates, and return the axes.

    Each combination of the other parameters has its own colour.
    """
    pyplot = load_pyplot()
    ax = axes_or_new(ax)
    parameters = {key: _parameter(candidates, key) for key in ("basis", "l2", "l1")}
    horizontal = max(parameters, key=lambda key: len(parameters[key].distinct))
    others = [key for key in parameters if key != horizontal and len(parameters[key].distinct) > 1]
    distinct_positions = _lay_out_candidates(ax, horizontal, parameters[horizontal].distinct)
    positions = distinct_positions[parameters[horizontal].indexes]

    # Each series lists the candidates that share their other parameters, from left to right.
    series: dict[tuple[int, ...], list[int]] = {}
    for j in np.argsort(positions, kind="stable").tolist():
        series.setdefault(tuple(parameters[key].indexes[j] for key in others), []).append(j)
    colours = pyplot.get_cmap("viridis")(np.linspace(0, 0.85, len(series))) if others else ["C0"]

    legend: Legend = []
    for (_, members), colour in zip(sorted(series.items()), colours, strict=True):
        (train,) = ax.plot(positions[members], train_error[members], ".--", color=colour, lw=1)
        (held_out,) = ax.plot(positions[members], validation_error[members], ".-", color=colour)
        label = ", ".join(_describe(key, candidates[members[0]][key]) for key in others)
        legend.append((held_out, label))
    if others:
        # Grey lines explain the two styles, and an evenly spaced few of the series are named.
        held_out = pyplot.Line2D([], [], color="0.4", ls="-")
        train = pyplot.Line2D([], [], color="0.4", ls="--")
        named = np.linspace(0, len(legend) - 1, min(len(legend), MOST_LABELS))
        legend = [legend[round(j)] for j in named]
    else:
        legend = []

    best = int(np.nanargmin(validation_error))
    (star,) = ax.plot(positions[best], validation_error[best], "*", color="C3", markersize=13)
    winner = ", ".join(_describe(key, candidates[best][key]) for key in [horizontal, *others])
    _scale_errors(ax, np.concatenate([train_error, validation_error]), validation_error[best])
    ax.set_ylabel("mean loss per row")
    add_legend(
        ax, [(held_out, "validation"), (train, "training"), *legend, (star, f"best: {winner}")]
    )
    return ax
