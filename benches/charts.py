"""The pictures of the benchmarks. Each function returns the Markdown that shows its file."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure

from benches import report

BLUE, ORANGE, RED = "#2166ac", "#d9822b", "#b2182b"


def rivals(speedups: Mapping[str, Sequence[float]]) -> str:
    """The README's chart, with a line for each rival and a dot for each comparison."""
    figure = Figure(figsize=(8.5, 1.2 + 0.36 * len(speedups)), layout="constrained")
    axes = figure.add_subplot()
    rng = np.random.default_rng(0)
    for line, values in enumerate(speedups.values()):
        heights = line + rng.uniform(-0.2, 0.2, len(values))
        colours = [RED if value < 1 else BLUE for value in values]
        axes.scatter(values, heights, s=20, c=colours, alpha=0.7, linewidths=0, zorder=3)
        axes.vlines(np.median(values), line - 0.36, line + 0.36, color="black", linewidth=1.6)
        if line % 2 == 0:
            axes.axhspan(line - 0.5, line + 0.5, color="0.95", zorder=0)
    axes.axvline(1, color="black", linewidth=0.8, linestyle="--")
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:,g}x")
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    axes.set_yticks(range(len(speedups)), list(speedups))
    axes.set_ylim(len(speedups) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_xlabel("The peer's time divided by orthofit's (red: the peer is faster)")
    figure.suptitle("A dot for each case, and a bar at the median", fontweight="bold")
    description = "Speed-up of orthofit over each peer, case by case"
    return _save(figure, "rivals.png", description, report.IMAGES)


def speedups(results: Mapping[str, tuple[float, bool]]) -> str:
    """Each problem has its ratio, and whether it is a real table."""
    ratios = {name: ratio for name, (ratio, _) in results.items()}
    colours = [ORANGE if is_real else BLUE for _, is_real in results.values()]
    figure = _bars(ratios, [report.ratio(value) for value in ratios.values()], colours)
    axes = figure.axes[0]
    axes.axvline(1, color="black", linewidth=0.8, linestyle="--")
    axes.set_xlabel("NumPy's time divided by orthofit's (dashed line: equal speed)")
    figure.suptitle(
        "orthofit.lstsq against numpy.linalg.lstsq (orange: real tables)", fontweight="bold"
    )
    return _save(figure, "speedup.png", "Speed-up of lstsq over NumPy, by problem")


def shares_of_limit(shares: Mapping[str, tuple[float, str]], limits: str) -> str:
    figure = _bars(
        {name: 100 * share for name, (share, _) in shares.items()},
        [f"{share:.0%} of {limit}" for share, limit in shares.values()],
        [ORANGE if limit == "memory" else BLUE for _, limit in shares.values()],
    )
    axes = figure.axes[0]
    axes.axvline(100, color="black", linewidth=0.8, linestyle="--", zorder=0)
    axes.set_xlim(0, max(105, 1.15 * axes.get_xlim()[1]))
    axes.set_xlabel("Per cent of the tighter limit")
    figure.suptitle(f"lstsq and the machine's limit\n{limits}")
    return _save(figure, "limit.png", "Share of the machine's limit that lstsq reaches")


def heat_map(panels: Mapping[str, Mapping[tuple[int, int], float]]) -> str:
    """One panel of speed-ups, keyed by (rows, columns), for each title."""
    across = min(4, len(panels))
    down = -(-len(panels) // across)
    figure = Figure(figsize=(4.2 * across, 4.2 * down), layout="constrained")
    # Colour follows the logarithm of the ratio: red where NumPy wins, blue where it loses.
    scale = TwoSlopeNorm(vcenter=0, vmin=-1, vmax=5)
    rows, columns = (
        sorted({cell[axis] for cells in panels.values() for cell in cells}) for axis in (0, 1)
    )
    for index, (title, cells) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(down, across, index)
        grid = np.full((len(rows), len(columns)), np.nan)
        for (m, n), value in cells.items():
            i, j = rows.index(m), columns.index(n)
            grid[i, j] = np.log2(value)
            label = f"{value:.0f}" if value >= 9.95 else f"{value:.1f}"
            colour = "black" if 0.65 < value < 9 else "white"
            axes.text(j, i, label, ha="center", va="center", fontsize=8, color=colour)
        axes.imshow(grid, cmap="RdBu", norm=scale, aspect="auto", origin="lower")
        axes.set_xticks(range(len(columns)), [f"{n:,}" for n in columns], fontsize=8, rotation=45)
        axes.set_yticks(range(len(rows)), [f"{m:,}" for m in rows], fontsize=8)
        axes.set_title(title, fontsize=11)
    figure.supxlabel("Columns")
    figure.supylabel("Rows")
    figure.suptitle("NumPy's time divided by orthofit's (red: NumPy is faster)", fontweight="bold")
    return _save(figure, "sweep.png", "Speed-up of lstsq over NumPy across shapes")


def _bars(values: Mapping[str, float], labels: list[str], colours: str | list[str]) -> Figure:
    figure = Figure(figsize=(8.5, 1.2 + 0.27 * len(values)), layout="constrained")
    axes = figure.add_subplot()
    bars = axes.barh(list(values), list(values.values()), color=colours)
    axes.bar_label(bars, labels, padding=3, fontsize=9, bbox={"color": "white", "pad": 0})
    axes.invert_yaxis()
    axes.margins(x=0.12, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(axis="y", length=0, labelsize=9)
    return figure


def _save(figure: Figure, name: str, description: str, linked_as: str = "images") -> str:
    figure.savefig(report.ROOT / report.IMAGES / name, dpi=110)
    return f"![{description}]({linked_as}/{name})"
