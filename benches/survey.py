"""Time the other drop-ins and the estimators against their peers, over a small grid of shapes."""

import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module

import numpy as np

import orthofit
from benches import machine, readme, report
from benches.cases import estimator
from benches.contest import Case, Contest, run
from benches.problems import Problem
from benches.timing import QUICK, Answer, Effort

SHAPES = [(30, 4), (1000, 30), (100_000, 30), (3000, 300), (330, 300), (300, 330), (100, 3000)]
EFFORT = Effort(samples=7, fewest=1, budget=0.3, shortest_sample=0.01)


def drop_in(name: str, module: str, read: Callable[..., Answer], problem: Problem) -> Contest:
    a, _ = problem.arrays()
    ours, peer = (partial(getattr(each, name), a) for each in (orthofit, import_module(module)))
    return Contest(ours, peer, 1e-7, read)


def projection(basis: np.ndarray) -> Answer:
    """What a basis does to one vector, which is the same for every basis of its space."""
    return [basis @ (basis.T @ np.cos(np.arange(len(basis))))]


def null_space(problem: Problem) -> Contest | None:
    # SciPy forms all the left singular vectors, which would take 80 GB.
    is_feasible = problem.rows <= 3000
    return drop_in("null_space", "scipy.linalg", projection, problem) if is_feasible else None


def lasso(name: str, problem: Problem, **parameters: float) -> Contest:
    """The peers stop at a tolerance, and may choose the neighbouring penalty."""
    return estimator(name, problem, 0.1, **parameters)


ROWS: dict[str, Callable[[Problem], Contest | None]] = {
    "pinv": partial(drop_in, "pinv", "numpy.linalg", lambda found: [found]),
    "matrix_rank": partial(drop_in, "matrix_rank", "numpy.linalg", lambda found: [found]),
    "orth": partial(drop_in, "orth", "scipy.linalg", projection),
    "null_space": null_space,
    "LinearRegression": partial(estimator, "LinearRegression", tolerance=1e-7),
    "Ridge": partial(estimator, "Ridge", tolerance=1e-7),
    "RidgeCV": partial(estimator, "RidgeCV", tolerance=1e-6),
    "Lasso": partial(lasso, "Lasso", alpha=0.1),
    "ElasticNet": partial(lasso, "ElasticNet", alpha=0.1),
    "LassoCV": partial(lasso, "LassoCV"),
}


def cell(name: str, shape: tuple[int, int], effort: Effort) -> str:
    if (contest := ROWS[name](Problem(*shape, kind="five true inputs"))) is None:
        return ""
    return report.ratio(run(Case(name, "", lambda: contest), effort, 1).speedup)


def main() -> int:
    parser = report.command_line("benches.survey", __doc__, "the rows with names")
    options = parser.parse_args()
    # scikit-learn warns whenever coordinate descent runs out of steps.
    warnings.filterwarnings("ignore", message="Objective did not converge")
    header, rows = ["", *(f"{m:,} x {n:,}" for m, n in SHAPES)], []
    line = "{:<17}" + "{:>14}" * len(SHAPES)
    effort, failures = QUICK if options.quick else EFFORT, report.Failures()
    report.show(line.format(*header))
    for name in report.select(parser, options, list(ROWS)):
        report.status(f"{name} ...")
        rows.append([name])
        for shape in SHAPES:
            found = failures.attempt(f"{name} {shape}", cell, name, shape, effort)
            rows[-1].append(report.FAILED if found is None else found)
        report.show(line.format(*rows[-1]))
    if options.write:
        report.write_section("survey", machine.measured(), report.table(header, rows))
        readme.write()
    return failures.finish()


if __name__ == "__main__":
    raise SystemExit(main())
