"""Solve a real regression and a large problem with orthofit and with NumPy, side by side."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from statsmodels.datasets import randhie
from threadpoolctl import threadpool_info

import orthofit as of

Array = NDArray[np.float64]


def timed(lstsq: Callable[..., Any], a: Array, b: Array, repeats: int) -> tuple[Array, float]:
    """The solution, and the median seconds per call."""
    time.sleep(0.25)  # let the other library's threads go idle
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        x = lstsq(a, b, rcond=None)[0]
        seconds.append(time.perf_counter() - start)
    return x, statistics.median(seconds)


def compare(a: Array, b: Array, repeats: int) -> tuple[Array, Array]:
    ours, our_seconds = timed(of.lstsq, a, b, repeats)
    theirs, their_seconds = timed(np.linalg.lstsq, a, b, repeats)
    gap = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    print(f"  numpy.linalg.lstsq {1e3 * their_seconds:9.2f} ms")
    print(f"  orthofit.lstsq     {1e3 * our_seconds:9.2f} ms")
    print(f"  speed-up {their_seconds / our_seconds:.1f}x; the solutions differ by {gap:.0e}")
    if not gap < 1e-10:
        raise SystemExit("orthofit and NumPy disagree")
    return ours, theirs


def doctor_visits() -> None:
    data = randhie.load_pandas()
    names = ["intercept", *data.exog.columns]
    a = np.column_stack([np.ones(len(data.exog)), data.exog])
    b = data.endog.to_numpy(dtype=float)
    print(f"Doctor visits in the RAND Health Insurance Experiment: {len(a):,} x {len(names)}")
    ours, theirs = compare(a, b, repeats=25)

    print(f"\n  {'':<10} {'orthofit':>16} {'NumPy':>16}")
    for name, mine, expected in zip(names, ours, theirs, strict=True):
        print(f"  {name:<10} {mine:16.12f} {expected:16.12f}")

    solution = of.solve(a, b)
    print(
        f"\n  orthofit.solve adds: rank {solution.rank}, condition {solution.cond:.1f}, "
        f"relative error at most {solution.error:.1e}"
    )


def large_problem(rows: int = 1_000_000, columns: int = 20) -> None:
    print(f"\nA Gaussian problem: {rows:,} x {columns}, on {of.get_num_threads()} thread(s)")
    rng = np.random.default_rng(0)
    a = rng.standard_normal((rows, columns))
    compare(a, a @ rng.standard_normal(columns) + rng.standard_normal(rows), repeats=3)


def kernels() -> None:
    (ours,) = (each for each in threadpool_info() if each["internal_api"] == "orthofit")
    print(f"orthofit {of.__version__}, with its {ours['architecture']} kernels\n")


if __name__ == "__main__":
    kernels()
    doctor_visits()
    large_problem()
