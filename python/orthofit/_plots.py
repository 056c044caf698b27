"""Pictures of a fit and of a selection. matplotlib is imported only when one is drawn."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from orthofit._arrays import Array
from orthofit._basis import Fourier, Gaussian, Polynomial, Term, terms_of
from orthofit._design import Design
from orthofit._fit import Fit
from orthofit._inputs import as_matrix
from orthofit._numbers import DURATIONS

MOST_POINTS = 20_000
"""More would only overprint each other, and make a vector file slow to open."""
OUTLIERS = 200
"""The number of largest residuals that are drawn even when the rows are sampled."""
CURVE_POINTS = (1_000, 50_000)
"""About one for each pixel, and as many more as a short period needs, up to a limit."""
POINTS_PER_WAVE = 16
MOST_LABELS = 6
"""A longer legend would cover the plot."""
ERROR_RANGE = 1e3
"""Errors this many times from the best run off the plot, so that they do not flatten the rest."""

Legend = list[tuple[Any, str]]


def _pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("plots need matplotlib: install orthofit's `plot` extra") from error
    return pyplot


def _add_legend(ax: Any, entries: Legend) -> None:
    # Text is set afterwards, since matplotlib drops a label that starts with an underscore.
    legend = ax.legend([handle for handle, _ in entries], ["-"] * len(entries), fontsize="small")
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=label, parse_math=False)


def _panels(ax: Any) -> tuple[Any, Any]:
    """Return the main axes, and those of the residuals, which take the bottom of their space."""
    pyplot = _pyplot()
    ax = pyplot.subplots(layout="constrained")[1] if ax is None else ax
    name = f"residuals-{ax.figure.axes.index(ax)}"
    for earlier in ax.figure.axes:
        if earlier.get_gid() == name:
            return ax, earlier
    if (cell := ax.get_subplotspec()) is not None:
        grid = cell.subgridspec(2, 1, height_ratios=(3, 1), hspace=0.05)
        ax.set_subplotspec(grid[0])
        below = ax.figure.add_subplot(grid[1], sharex=ax, gid=name)
    else:
        left, bottom, width, height = ax.get_position().bounds
        ax.set_position((left, bottom + 0.27 * height, width, 0.73 * height))
        below = ax.figure.add_axes((left, bottom, width, 0.24 * height), sharex=ax, gid=name)
    ax.tick_params(labelbottom=False)
    ax.xaxis.get_offset_text().set_visible(False)
    return ax, below


def _rows_to_draw(residuals: Array) -> Array:
    """Return the complete rows, or a fixed sample of them that keeps the worst fitted."""
    rows = np.flatnonzero(np.isfinite(residuals))
    if len(rows) <= MOST_POINTS:
        return rows
    order = np.argpartition(-np.abs(residuals[rows]), OUTLIERS)
    others = np.random.default_rng(0).choice(order[OUTLIERS:], MOST_POINTS - OUTLIERS, False)
    return np.asarray(rows[np.sort(np.concatenate([order[:OUTLIERS], others]))])


def _grid(design: Design, x: Array) -> Array:
    """Return points across the range of the one input, close enough for its shortest wave."""
    low, high = x[np.isfinite(x)].min(), x[np.isfinite(x)].max()
    rates = [term.harmonics / term.period for term in design.basis.terms if type(term) is Fourier]
    count = np.clip(POINTS_PER_WAVE * (high - low) * max(rates, default=0), *CURVE_POINTS)
    return np.linspace(low, high, int(count))


def _bands(fit: Fit, x: Array, target: int) -> dict[str, list[Array]]:
    """Return the limits of each interval that means something for this fit."""
    method = fit._method
    if method.penalised or method.loss != "squared":
        return {}
    bands = {"95% band of the curve": fit.predict_interval(x, kind="mean")}
    # With weights, the scatter of a new observation depends on a weight that is not known here.
    if not method.weighted:
        bands["95% prediction band"] = fit.predict_interval(x)
    return {
        label: [limit.reshape(len(x), -1)[:, target] for limit in limits]
        for label, limits in bands.items()
        if np.isfinite(limits).any()
    }


def _as_dates(days: Array) -> Array:
    return np.round(days * 86_400e6).astype("M8[us]")


def plot_fit(fit: Fit, design: Design, x: Any, y: Any, ax: Any) -> Any:
    """Draw the data, the curve, its bands and the residuals, and return the main axes.

    The horizontal axis is the input if there is one, the fitted value if there are several, and
    the row if there are none.
    """
    sample = design.read_sample(x, y)
    observed = as_matrix(sample.y)
    fitted = fit.predict(sample.x).reshape(observed.shape)
    residuals = observed - fitted
    if not np.isfinite(residuals).any():
        raise ValueError("there is nothing to plot: no row has both its inputs and a target")

    width, names = design.inputs.width, design.targets.labels("y")
    across = design.inputs.labels("x")[0] if width == 1 else "fitted value" if width else "row"
    on_dates = width == 1 and bool(design.inputs.times)
    if on_dates and DURATIONS in (design.inputs.units[0], sample.x.units.get(0)):
        on_dates, across = False, f"{across} (days)"
    placed = _as_dates if on_dates else np.asarray

    ax, below = _panels(ax)
    legend: Legend = []
    for target, name in enumerate(names):
        rows = _rows_to_draw(residuals[:, target])
        if not len(rows):
            continue
        if width == 1:
            column = as_matrix(sample.x)[:, 0]
            positions, points = column[rows], _grid(design, column)
            along, curve = points, fit.predict(points).reshape(len(points), -1)[:, target]
        else:
            rows = rows[np.argsort(fitted[rows, target], kind="stable")]
            points, curve = as_matrix(sample.x)[rows], fitted[rows, target]
            positions = along = curve if width else rows

        (line,) = ax.plot(placed(along), curve, linewidth=1.2, zorder=3)
        colour, crowded = line.get_color(), len(rows) > 500
        dots = {
            "color": colour if len(names) > 1 else "0.45",
            "markersize": 3 if crowded else 7,
            "markeredgewidth": 0,
            "alpha": 0.5 if crowded else 0.8,
            "rasterized": len(rows) > MOST_POINTS // 4,
        }
        (data,) = ax.plot(placed(positions), observed[rows, target], ".", **dots)
        below.plot(placed(positions), residuals[rows, target], ".", **dots)
        bands = [
            (ax.fill_between(placed(along), *limits, color=colour, alpha=alpha, lw=0), label)
            for (label, limits), alpha in zip(
                _bands(fit, points, target).items(), (0.35, 0.13), strict=False
            )
        ]
        total = np.isfinite(residuals[:, target]).sum()
        share = f" ({len(rows):,} of {total:,} rows)" if len(rows) < total else ""
        if len(names) > 1:
            legend.append((line, name + share))
        else:
            legend += [(data, "data" + share), (line, "fit"), *bands]

    below.axhline(0, color="black", linewidth=0.6)
    below.set_ylabel("residual")
    below.set_xlabel(across, parse_math=False)
    ax.set_ylabel(names[0] if len(names) == 1 else "observed", parse_math=False)
    if on_dates:
        from matplotlib import dates

        locator = dates.AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        below.xaxis.set_major_locator(locator)
        below.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    _add_legend(ax, legend[: 2 * MOST_LABELS])
    return ax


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
    return "linear" if value is None else " + ".join(map(_brief, terms_of(value)))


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
    pyplot = _pyplot()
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
    _add_legend(
        ax, [(held_out, "validation"), (train, "training"), *legend, (star, f"best: {winner}")]
    )
    return ax
