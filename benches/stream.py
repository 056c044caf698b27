"""Stream a billion rows through an Accumulator: its peak memory, and its speed beside `fit`."""

import argparse
import sys
import time
from dataclasses import dataclass

import numpy as np

import orthofit as of
from benches import THREADS, machine, report
from benches.problems import Array, Problem
from benches.timing import THOROUGH, difference, in_fresh_process, measure

ROWS, COLUMNS = 1_000_000_000, 20
MOST_BYTES, LEAST_SHARE = 300e6, 0.8

# One chunk is 168 MB, which no cache holds, so reading it again is no cheaper than a new one.
CHUNK = Problem(1_000_000, COLUMNS)
IN_MEMORY = Problem(4_000_000, COLUMNS)
TOLERANCE = 1e-11

HEADER = ["Measure", "Result", "Target", "Standing"]
LINE = "{:<44} {:>18} {:>14}  {}"


@dataclass(frozen=True)
class Streamed:
    seconds: float
    peak_bytes: int
    error: float


def peak_bytes() -> int:
    """The peak resident size of this process."""
    if sys.platform == "linux":
        # The figure from getrusage would start at that of the parent.
        with open("/proc/self/status") as status:
            return 1024 * int(status.read().partition("VmHWM:")[2].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def moments(x: Array, y: Array) -> tuple[Array, Array]:
    """Both sides of the normal equations, with an intercept."""
    sums = x.sum(axis=0)
    gram = np.block([[np.array([[len(x)]]), sums[None]], [sums[:, None], x.T @ x]])
    return gram, np.r_[y.sum(), y @ x]


def stream(rows: int) -> Streamed:
    """Meant for a fresh process. Each chunk has the same inputs, and targets with its own slopes.

    So the answer depends on every chunk, and the normal equations give it without reading them.
    """
    x, noise = CHUNK.arrays()
    sizes = [min(CHUNK.rows, rows - start) for start in range(0, rows, CHUNK.rows)]
    y, column = np.empty_like(noise), x[:, 0].copy()
    shifts = np.random.default_rng(1).uniform(0, 2, len(sizes))

    accumulator, seconds = of.Accumulator(), 0.0
    for number, (size, shift) in enumerate(zip(sizes, shifts, strict=True)):
        report.status(f"chunk {number + 1:,} of {len(sizes):,}")
        np.add(np.multiply(column, shift, out=y), noise, out=y)
        start = time.perf_counter()
        accumulator.add(x[:size], y[:size])
        seconds += time.perf_counter() - start
    start = time.perf_counter()
    model = accumulator.fit()
    seconds += time.perf_counter() - start
    peak = peak_bytes()

    known = {size: moments(x[:size], noise[:size]) for size in set(sizes)}
    gram = sum(known[size][0] for size in sizes)
    right = sum(
        known[size][1] + shift * known[size][0][1]
        for size, shift in zip(sizes, shifts, strict=True)
    )
    error = difference([model.coef, model.nobs], [np.linalg.solve(gram, right), rows])
    return Streamed(seconds, peak, error)


def in_memory_rate() -> float:
    x, y = IN_MEMORY.arrays()
    return IN_MEMORY.rows / measure(lambda: of.fit(x, y), THOROUGH)[0]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benches.stream", description=__doc__)
    parser.add_argument("--rows", type=int, default=ROWS, help="how many rows to stream")
    parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md")
    options = parser.parse_args()
    if options.rows <= COLUMNS:
        parser.error(f"--rows must be more than {COLUMNS}")
    if options.write and options.rows != ROWS:
        parser.error("--write publishes a whole run: drop --rows")

    report.show(f"{THREADS} threads on {machine.describe()}\n")
    streamed = in_fresh_process(stream, options.rows)
    if streamed.error > TOLERANCE:
        report.show(f"FAILED: the answer is off by {streamed.error:.1e}, beyond {TOLERANCE:.0e}")
        return 1
    report.status("fitting in memory ...")
    rate, kernel = options.rows / streamed.seconds, in_memory_rate()

    def standing(met: bool) -> str:
        return "met" if met else "missed"

    rows = [
        [f"Streaming {options.rows:,} x {COLUMNS}", report.duration(streamed.seconds), "", ""],
        ["Rows per second, streamed", f"{rate / 1e6:.3g} million", "", ""],
        [f"Rows per second, fit on {IN_MEMORY}", f"{kernel / 1e6:.3g} million", "", ""],
        [
            "Streamed against in memory",
            f"{rate / kernel:.0%}",
            f"{LEAST_SHARE:.0%} or more",
            standing(rate / kernel >= LEAST_SHARE),
        ],
        [
            "Peak memory of the process",
            f"{streamed.peak_bytes / 1e6:.0f} MB",
            f"under {MOST_BYTES / 1e6:.0f} MB",
            standing(streamed.peak_bytes < MOST_BYTES),
        ],
        ["Error of the coefficients", f"{streamed.error:.0e}", "", ""],
    ]
    for cells in (HEADER, *rows):
        report.show(LINE.format(*cells))
    if options.write:
        results = report.table(HEADER[:2], [cells[:2] for cells in rows])
        report.write_section("stream", machine.measured(), results)
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
