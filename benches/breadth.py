"""Time `Ridge` and `lstsq` on embeddings, over numbers of columns and of targets."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import orthofit
from benches import machine, readme, report
from benches.habits import embeddings
from benches.problems import Array
from benches.timing import QUICK, Effort, difference, measure, pause

SHAPES = [(5003, 101), (30_011, 101), (1201, 317), (20_011, 317), (3001, 1021), (6007, 3989)]
TARGETS = [1, 13, 211, 1999, 10_007]
MOST_TARGET_ENTRIES = 70_000_000
EFFORT = Effort(samples=7, fewest=1, budget=0.3, shortest_sample=0.01)

TOLERANCES = {np.float32: 2e-2, np.float64: 1e-8}
"""How far the answers may differ. It is the peers' errors that need this much room."""

Solver = Callable[[Array, Array], Array]


def ridges() -> tuple[Solver, Solver]:
    from sklearn import linear_model

    import orthofit.sklearn

    return (
        lambda x, y: orthofit.sklearn.Ridge().fit(x, y).coef_,
        lambda x, y: linear_model.Ridge().fit(x, y).coef_,
    )


def least_squares() -> tuple[Solver, Solver]:
    # NumPy's default cut-off would drop real directions of a large float32 matrix.
    return (lambda x, y: orthofit.lstsq(x, y, 1e-7)[0], lambda x, y: np.linalg.pinv(x, 1e-7) @ y)


ROWS: dict[str, tuple[Callable[[], tuple[Solver, Solver]], int, int]] = {
    f"{name} {rows:,} x {columns:,}": (solvers, rows, columns)
    for name, solvers, most_columns in (("Ridge", ridges, 4000), ("lstsq", least_squares, 2000))
    for rows, columns in SHAPES
    if columns <= most_columns
}


def speedup(solvers: tuple[Solver, Solver], x: Array, y: Array, dtype: Any, effort: Effort) -> str:
    x, y = x.astype(dtype), y.astype(dtype, order="C")
    results = []
    for solver in solvers:
        pause()
        results.append(measure(partial(solver, x, y), effort))
    (our_time, ours), (peer_time, theirs) = results
    if (gap := difference([ours], [theirs])) > TOLERANCES[dtype]:
        raise ValueError(f"the answers differ by {gap:.1e} at {x.shape} and {y.shape}")
    return (
        f"{peer_time / our_time:.2g}x"
        if peer_time < 10 * our_time
        else f"{peer_time / our_time:.0f}x"
    )


def cells(name: str, effort: Effort, failures: report.Failures) -> list[str]:
    solvers, rows, columns = ROWS[name]
    counts = [count for count in TARGETS if rows * count <= MOST_TARGET_ENTRIES]
    x, y = embeddings(rows, columns, counts[-1], np.float64)
    found = []
    for count in counts:
        report.status(f"{name}, {count:,} targets ...")
        targets = y[:, 0] if count == 1 else y[:, :count]
        both = []
        for dtype in TOLERANCES:
            label = f"{name}, {count:,} targets, {np.dtype(dtype)}"
            both.append(failures.attempt(label, speedup, solvers(), x, targets, dtype, effort))
        found.append(", ".join(each or report.FAILED for each in both))
    return found + [""] * (len(TARGETS) - len(counts))


def main() -> int:
    parser = report.command_line("benches.breadth", __doc__, "the rows with names")
    options = parser.parse_args()
    header, rows = ["Targets", *(f"{count:,}" for count in TARGETS)], []
    line = "{:<22}" + "{:>15}" * len(TARGETS)
    failures = report.Failures()
    report.show(line.format(*header))
    for name in report.select(parser, options, list(ROWS)):
        rows.append([name, *cells(name, QUICK if options.quick else EFFORT, failures)])
        report.show(line.format(*rows[-1]))
    if options.write:
        report.write_section("breadth", machine.measured(), report.table(header, rows))
        readme.write()
    return failures.finish()


if __name__ == "__main__":
    raise SystemExit(main())
