"""Time and memory at a usual size, and at ten times that along one dimension. It needs Linux."""

import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import orthofit as of
from benches import machine, report
from benches.stream import peak_bytes
from benches.structured import differences_on_grid, scattered_matrix
from benches.timing import in_fresh_process

Call = Callable[[], Any]
HEADER = ["Work", "Grows", "From", "Time", "Ten times", "Growth", "Extra memory", "Ten times"]
LINE = "{:<18} {:<9} {:>9} {:>9} {:>10} {:>7} {:>13} {:>10}"


def _data(rows: int, columns: int, targets: int = 1) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, columns))
    return x, x @ rng.standard_normal((columns, targets)) + rng.standard_normal((rows, targets))


def _labels(rows: int, levels: int, seed: int = 1) -> Any:
    return np.random.default_rng(seed).integers(levels, size=rows)


def _plain(function: Callable[..., Any], **options: Any) -> Callable[..., Call]:
    def prepare(**shape: int) -> Call:
        x, y = _data(**shape)
        return lambda: function(x, y, **options)

    return prepare


def _formula(rows: int, levels: int) -> Call:
    x, y = _data(rows, 1)
    table = {"x": x[:, 0], "g": _labels(rows, levels), "y": y[:, 0]}
    return lambda: of.fit("y ~ x + C(g)", data=table)


def _smooth(rows: int, knots: int) -> Call:
    x, y = _data(rows, 1)
    return lambda: of.fit(x, y, basis=of.Smooth(knots))


def _trends(rows: int, levels: int) -> Call:
    x, y = _data(rows, 2)
    table = {
        "x": x[:, 0],
        "t": x[:, 1],
        "y": y[:, 0],
        "g": _labels(rows, levels),
        "h": _labels(rows, 20, 2),
    }
    return lambda: of.fit("y ~ x | g[t] + h", data=table)


def _few_clusters(rows: int, clusters: int) -> Call:
    x, y = _data(rows, 4)
    options = {"absorb": _labels(rows, 20, 2), "cluster": _labels(rows, clusters)}
    return lambda: of.fit(x, y, cov_type="CR2", **options).pvalues


def _absorb(rows: int, levels: int) -> Call:
    (x, y), factors = _data(rows, 5), [_labels(rows, levels), _labels(rows, levels // 10, 2)]
    return lambda: of.fit(x, y, absorb=factors, cluster=factors[0])


def _levels_beside_effects(rows: int, levels: int, absorbed: int) -> Call:
    _, y = _data(rows, 1)
    table = {"g": _labels(rows, levels), "a": _labels(rows, absorbed, 2), "y": y[:, 0]}
    return lambda: of.fit("y ~ C(g) | a", data=table)


def _clusterings(rows: int, levels: int, months: int) -> Call:
    """Clusters by firm and by month, whose intersection grows with the months."""
    _, y = _data(rows, 1)
    table = {"g": _labels(rows, levels), "y": y[:, 0]}
    clusters = [_labels(rows, rows // 20, 2), _labels(rows, months, 3)]
    return lambda: of.fit("y ~ C(g)", data=table, cluster=clusters)


def _smooths(smooths: int) -> Call:
    x, y = _data(10_000, smooths)
    curves = np.sin(x * np.linspace(0, 3, smooths)).sum(axis=1)
    return lambda: of.fit(x, y[:, 0] + curves, basis=dict.fromkeys(range(smooths), of.Smooth()))


def _smooth_by_group(groups: int) -> Call:
    (x, y), g = _data(50_000, 1), _labels(50_000, groups)
    table = {"z": x[:, 0], "g": g, "y": y[:, 0] + np.sin(x[:, 0] * (g % 4))}
    return lambda: of.fit("y ~ smooth(z):C(g)", data=table)


def _rolling(rows: int, columns: int, window: int) -> Call:
    x, y = _data(rows, columns)
    return lambda: of.rolling(x, y, window)


def _groups(rows: int, groups: int, columns: int = 3) -> Call:
    (x, y), by = _data(rows, columns), _labels(rows, groups)
    return lambda: of.fit_by(x, y, by)


def _pixels(targets: int) -> Call:
    x, y = _data(100, 4, targets)
    y[np.random.default_rng(1).random(y.shape) < 0.05] = np.nan
    return lambda: of.fit(x, y, missing="drop")


def _sparse(a: Any) -> Call:
    b = np.random.default_rng(1).standard_normal(a.shape[0])
    return lambda: of.solve(a, b)


TALL = {"rows": 200_000, "columns": 10, "targets": 1}
WORK: dict[str, tuple[Callable[..., Call], dict[str, int]]] = {
    "lstsq": (_plain(of.lstsq), TALL),
    "fit, HC3": (_plain(of.fit, cov_type="HC3"), TALL),
    "fit, Newey-West": (_plain(of.fit, cov_type="HAC"), {"rows": 200_000, "columns": 5}),
    "lasso folds": (_plain(of.cross_validate, l1="auto"), {"rows": 100_000, "columns": 10}),
    "absolute loss": (_plain(of.fit, loss="absolute"), {"rows": 20_000, "columns": 5}),
    "Huber": (_plain(of.fit, loss="huber"), {"rows": 200_000, "columns": 5}),
    "sigma_x": (_plain(of.fit, sigma=1, sigma_x=0.1), {"rows": 200_000, "columns": 5}),
    "formula": (_formula, {"rows": 500_000, "levels": 100}),
    "Smooth": (_smooth, {"rows": 500_000, "knots": 20}),
    "varying slopes": (_trends, {"rows": 500_000, "levels": 5_000}),
    "CR2": (_few_clusters, {"rows": 500_000, "clusters": 500}),
    "fixed effects": (_absorb, {"rows": 500_000, "levels": 10_000}),
    "levels, effects": (_levels_beside_effects, {"rows": 500_000, "levels": 50, "absorbed": 2_500}),
    "two clusterings": (_clusterings, {"rows": 500_000, "levels": 100, "months": 12}),
    "smooths": (_smooths, {"smooths": 4}),
    "smooth by group": (_smooth_by_group, {"groups": 10}),
    "rolling": (_rolling, {"rows": 100_000, "columns": 3, "window": 250}),
    "fit_by": (_groups, {"rows": 1_000_000, "groups": 5_000}),
    "fit_by, 20 groups": (lambda columns: _groups(200_000, 20, columns), {"columns": 20}),
    "targets with gaps": (_pixels, {"targets": 20_000}),
    "bounds": (_plain(of.solve, bounds=(0, None)), {"rows": 5_000, "columns": 50, "targets": 20}),
    "gcv": (_plain(of.solve, l2="gcv"), {"rows": 5_000, "columns": 50, "targets": 2}),
    "sparse, random": (
        lambda unknowns: _sparse(scattered_matrix(10 * unknowns, unknowns, 10)),
        {"unknowns": 10_000},
    ),
    "sparse, grid": (
        lambda unknowns: _sparse(differences_on_grid(round(unknowns**0.5))),
        {"unknowns": 40_000},
    ),
}


def measure(name: str, sizes: dict[str, int]) -> tuple[float, int]:
    """For a fresh process: the least of three times, and the rise in its peak memory."""
    warnings.simplefilter("ignore")
    call, times = WORK[name][0](**sizes), []
    _formula(100, 2)()
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_bytes()
    while len(times) < 3 and sum(times) < 2:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times), peak_bytes() - before


def main() -> int:
    parser = report.command_line("benches.scaling", __doc__, "the work with names")
    options, rows = parser.parse_args(), []
    report.show(LINE.format(*HEADER))
    failures = report.Failures()
    for name in report.select(parser, options, list(WORK)):
        sizes = WORK[name][1]
        usual = failures.attempt(name, in_fresh_process, measure, name, sizes)
        for dimension, size in sizes.items():
            larger = sizes | {dimension: 10 * size}
            label = f"{name}, ten times the {dimension}"
            large = failures.attempt(label, in_fresh_process, measure, name, larger)
            times = [report.duration(own[0]) if own else report.FAILED for own in (usual, large)]
            memory = [f"{own[1] / 1e6:,.0f} MB" if own else "" for own in (usual, large)]
            growth = report.ratio(large[0] / usual[0] if usual and large else None)
            rows.append([name, dimension, f"{size:,}", *times, growth, *memory])
            report.show(LINE.format(*rows[-1]))
    if options.write:
        report.write_section("scaling", machine.measured(), report.table(HEADER, rows))
    return failures.finish()


if __name__ == "__main__":
    raise SystemExit(main())
