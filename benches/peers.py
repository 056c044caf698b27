"""Time, peak memory and error of the common ways to solve a tall least-squares problem."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benches import THREADS, machine, readme, report
from benches.problems import Array, Problem
from benches.reference import accurate_solution
from benches.timing import QUICK, THOROUGH, Effort, in_fresh_process, measure, pause

HEADER = ["Solver", "Time", "Extra memory", "Relative error", "Speed-up of lstsq"]
LINE = "{:<28} {:>9} {:>13} {:>15} {:>18}"


def orthofit_lstsq(a: Array, b: Array) -> Array:
    from orthofit import lstsq

    return lstsq(a, b)[0]


def orthofit_solve(a: Array, b: Array) -> Array:
    from orthofit import solve

    return solve(a, b).x


def scipy_lstsq(driver: str, a: Array, b: Array) -> Array:
    from scipy.linalg import lstsq

    return lstsq(a, b, lapack_driver=driver)[0]


def scikit_learn(a: Array, b: Array) -> Array:
    from sklearn.linear_model import LinearRegression

    return LinearRegression(fit_intercept=False).fit(a, b).coef_


def statsmodels(a: Array, b: Array) -> Array:
    from statsmodels.regression.linear_model import OLS

    return OLS(b, a).fit().params


def pytorch(a: Array, b: Array) -> Array:
    import torch

    sides = torch.from_numpy(b)[:, None]
    return torch.linalg.lstsq(torch.from_numpy(a), sides, driver="gels").solution.numpy()[:, 0]


# Each solver, with the package it needs.
SOLVERS: dict[str, tuple[str, Callable[[Array, Array], Array]]] = {
    "orthofit lstsq": ("orthofit", orthofit_lstsq),
    "orthofit solve": ("orthofit", orthofit_solve),
    "NumPy lstsq": ("numpy", lambda a, b: np.linalg.lstsq(a, b, None)[0]),
    "SciPy gelsd": ("scipy", partial(scipy_lstsq, "gelsd")),
    "SciPy gelsy": ("scipy", partial(scipy_lstsq, "gelsy")),
    "SciPy gelss": ("scipy", partial(scipy_lstsq, "gelss")),
    "Normal equations": ("numpy", lambda a, b: np.linalg.solve(a.T @ a, a.T @ b)),
    "scikit-learn": ("sklearn", scikit_learn),
    "statsmodels OLS": ("statsmodels", statsmodels),
    "PyTorch gels": ("torch", pytorch),
}


def extra_memory(name: str, problem: Problem) -> str:
    """How far one solve raises the peak resident size. Meant for a fresh process, on Linux."""
    process = Path("/proc/self")

    def peak_bytes() -> int:
        return 1024 * int((process / "status").read_text().partition("VmHWM:")[2].split()[0])

    solver = SOLVERS[name][1]
    solver(*Problem(50, 2).arrays())  # so that imports are not counted
    a, b = problem.arrays()
    try:
        (process / "clear_refs").write_text("5")  # forget the peak from making the problem
    except OSError:
        return "not measured"
    before = peak_bytes()
    solver(a, b)
    return f"{(peak_bytes() - before) / 1e6:,.0f} MB"


def compare(
    problem: Problem, names: list[str], effort: Effort, failures: report.Failures
) -> list[list[str]]:
    report.show(f"\n{problem}\n{LINE.format(*HEADER)}")
    report.status("finding the reference solution ...")
    a, b = problem.arrays()
    reference = accurate_solution(a, b)
    times: dict[str, float] = {}

    def figures(name: str) -> list[str]:
        solver = SOLVERS[name][1]
        solver(*Problem(50, 2).arrays())  # so that imports are not timed
        pause()
        times[name], x = measure(partial(solver, a, b), effort)
        memory = in_fresh_process(extra_memory, name, problem)
        error = np.linalg.norm(x - reference) / np.linalg.norm(reference)
        ours = None if name.startswith("orthofit") else times.get("orthofit lstsq")
        speedup = report.ratio(times[name] / ours if ours else None)
        return [report.duration(times[name]), memory, f"{error:.0e}" if error else "0", speedup]

    rows = []
    for name in names:
        report.status(f"{name} ...")
        found = failures.attempt(f"{name}, {problem}", figures, name)
        rows.append([name, *(found or [report.FAILED, "", "", ""])])
        report.show(LINE.format(*rows[-1]))
    return rows


def main() -> int:
    parser = report.command_line("benches.peers", __doc__, "the solvers with names")
    options = parser.parse_args()
    installed = [name for name, (package, _) in SOLVERS.items() if find_spec(package)]
    names = report.select(parser, options, installed)
    rows, effort = (100_000, QUICK) if options.quick else (1_000_000, THOROUGH)

    report.show(f"{THREADS} threads on {machine.describe()}")
    paragraphs, failures = [], report.Failures()
    for problem in (Problem(rows, 20), Problem(rows, 20, condition=1e8)):
        table = report.table(HEADER, compare(problem, names, effort, failures))
        paragraphs += [f"**{problem}**", table]
    if options.write:
        report.write_section("peers", machine.measured(), *paragraphs)
        readme.write()
    return failures.finish()


if __name__ == "__main__":
    raise SystemExit(main())
