"""Time lstsq against NumPy's over a logarithmic grid of shapes, and list the worst cells."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import orthofit
from benches import machine, readme, report
from benches.problems import Array, Problem
from benches.timing import Answer, Effort, difference, measure, pause

# Half decades, mostly odd, so that no block size divides them.
ROWS = [1, 3, 10, 33, 101, 317, 1001, 3163, 10_007, 31_623, 100_003, 316_229, 1_000_003]
COLUMNS = ROWS[:9]

VARIANTS: dict[str, dict[str, Any]] = {
    "C order": {},
    "Fortran order": {"order": "F"},
    "float32": {"dtype": "float32"},
    "complex": {"dtype": "complex128"},
    "deficient rank": {"deficient": True},
    "33 right-hand sides": {"sides": 33},
    "offset columns": {"kind": "offset"},
    "correlated columns": {"kind": "correlated"},
    "a falling spectrum": {"kind": "blur"},
}
PANELS = {
    f"{variant}, {label}": (variant, threads)
    for variant in VARIANTS
    for threads, label in ((1, "1 thread"), (2, "2 threads"))
}
WORST_CELLS = 15


@dataclass(frozen=True)
class Grid:
    """The shapes to try. Cells beyond either cap are left out, to bound the running time."""

    rows: list[int]
    columns: list[int]
    most_entries: float
    most_operations: float
    effort: Effort

    def problems(self, rows: int, variant: str) -> list[Problem]:
        candidates = (Problem(rows, columns, **VARIANTS[variant]) for columns in self.columns)
        return [
            problem
            for problem in candidates
            if rows * (problem.columns + problem.sides) <= self.most_entries
            and replace(problem, dtype="float64").operations <= self.most_operations
            and not (problem.deficient and min(rows, problem.columns) == 1)
        ]


WHOLE = Grid(ROWS, COLUMNS, 4.2e6, 1.5e9, Effort(7, fewest=3, budget=0.1, shortest_sample=0.003))
ROUGH = Grid(
    ROWS[:10:2], COLUMNS[::2], 1.2e6, 3e8, Effort(3, fewest=1, budget=0.03, shortest_sample=0.002)
)


@dataclass(frozen=True)
class Cell:
    panel: str
    problem: Problem
    ours: float
    peer: float
    agrees: bool

    @property
    def speedup(self) -> float:
        return self.peer / self.ours

    def cells(self) -> list[str]:
        shape = f"{self.problem.rows:,} x {self.problem.columns:,}"
        times = map(report.duration, (self.peer, self.ours))
        return [self.panel, shape, *times, report.ratio(self.speedup)]


def time_row(panel: str, problems: list[Problem], effort: Effort) -> list[Cell]:
    """Each contender takes a whole row of the grid in turn, so that one pause serves it all."""
    inputs = [problem.arrays() for problem in problems]
    pause()
    ours = [measure(partial(orthofit.lstsq, a, b), effort) for a, b in inputs]
    pause()
    peer = [measure(partial(np.linalg.lstsq, a, b, None), effort) for a, b in inputs]
    return [
        Cell(panel, problem, mine[0], theirs[0], agrees(problem, a, mine[1], theirs[1]))
        for problem, (a, _), mine, theirs in zip(problems, inputs, ours, peer, strict=True)
    ]


def agrees(problem: Problem, a: Array, ours: Answer, theirs: Answer) -> bool:
    return difference(problem.answer(a, ours), problem.answer(a, theirs)) <= problem.tolerance


def time_panel(panel: str, grid: Grid, failures: report.Failures) -> list[Cell]:
    """The cells in which both contenders gave the same answer."""
    variant, threads = PANELS[panel]
    report.show(f"\n{panel}\n{'rows':>10}" + "".join(f"{n:>8,}" for n in grid.columns))
    cells = []
    with threadpool_limits(threads):
        orthofit.set_num_threads(threads)
        for rows in grid.rows:
            if not (problems := grid.problems(rows, variant)):
                continue
            report.status(f"{rows:>10,} ...")
            label = f"{panel}, {rows:,} rows"
            row = failures.attempt(label, time_row, panel, problems, grid.effort) or []
            shown = {
                c.problem.columns: report.ratio(c.speedup) if c.agrees else "WRONG" for c in row
            }
            report.show(f"{rows:>10,}" + "".join(f"{shown.get(n, ''):>8}" for n in grid.columns))
            for cell in row:
                if cell.agrees:
                    cells.append(cell)
                else:
                    failures.add(f"{panel}, {cell.problem}", "The answers differ.")
    return cells


def main() -> int:
    parser = report.command_line("benches.sweep", __doc__, "the panels with titles")
    options = parser.parse_args()
    panels = report.select(parser, options, list(PANELS))

    report.show(f"NumPy's time divided by orthofit's, on {machine.describe()}")
    grid, failures = ROUGH if options.quick else WHOLE, report.Failures()
    results = {panel: time_panel(panel, grid, failures) for panel in panels}
    cells = sorted((cell for panel in results.values() for cell in panel), key=lambda c: c.speedup)
    summary = (
        f"NumPy is faster in {sum(cell.speedup < 1 for cell in cells)} of {len(cells):,} cells. "
        f"The median speed-up is {report.ratio(cells[len(cells) // 2].speedup)}. The worst cells:"
    )
    worst = report.table(
        ["Panel", "Shape", "NumPy", "orthofit", "Speed-up"],
        [cell.cells() for cell in cells[:WORST_CELLS]],
    )
    report.show(f"\n{summary}\n\n{worst}")

    if options.write:
        from benches import charts

        paragraphs = [f"Measured on {machine.describe()}.", summary, worst]
        if failures.names:
            paragraphs.append(f"These {report.FAILED}: {'; '.join(failures.names)}.")
        speedups = {
            title: {(c.problem.rows, c.problem.columns): c.speedup for c in panel}
            for title, panel in results.items()
        }
        picture = failures.attempt("the chart", charts.heat_map, speedups) or ""
        report.write_section("sweep", picture, *paragraphs)
        readme.write()
    return failures.finish()


if __name__ == "__main__":
    raise SystemExit(main())
