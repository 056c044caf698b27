"""Time the sparse solvers on the patterns that people have, beside `lsmr` and `spsolve`."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np

from benches import machine, readme, report
from benches.patterns import PATTERNS
from benches.sparse import by_lsmr, by_orthofit, by_spsolve, noisy_target
from benches.timing import difference, pause

SIZES = (3_000, 30_000)
SEEDS = 3
MOST_ITERATIONS = 5_000
"""Where `lsmr` is stopped. Its time is then a lower bound, and so is the speed-up."""
OF_FULL_RANK = ("inpainting", "spline curve", "spline surface")
"""The patterns on which `spsolve` of the normal equations has an answer in good time."""
AGREEMENT = 1e-4
"""On badly scaled columns `lsmr` itself is off by 2e-6, so this check finds only gross faults."""


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    pause()
    start = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - start, result


def cells(name: str, size: int, seeds: int) -> list[str]:
    """The median speed-ups over the seeds, against `lsmr` and against `spsolve`."""
    has_intercept = name.endswith("with an intercept")
    over_lsmr, over_spsolve, was_stopped = [], [], False
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        a = PATTERNS[name](rng, size)
        b = noisy_target(rng, a)
        ours, x = timed(by_orthofit, a, b, has_intercept)
        peer, (expected, _, iterations, *_) = timed(by_lsmr, a, b, has_intercept, MOST_ITERATIONS)
        over_lsmr.append(peer / ours)
        was_stopped |= iterations == MOST_ITERATIONS
        if iterations < MOST_ITERATIONS and difference([x], [expected]) > AGREEMENT:
            raise ValueError(f"{name}, size {size}, seed {seed}: the answers differ")
        if name in OF_FULL_RANK:
            over_spsolve.append(timed(by_spsolve, a, b)[0] / ours)
    return [
        ("over " if was_stopped else "") + report.ratio(median(over_lsmr)),
        report.ratio(median(over_spsolve)) if over_spsolve else "",
    ]


def main() -> int:
    parser = report.command_line("benches.sparse_survey", __doc__, "the patterns with names")
    options = parser.parse_args()
    header = ["Pattern", *(f"{peer}, {size:,}" for size in SIZES for peer in ("lsmr", "spsolve"))]
    line = "{:<46}" + "{:>17}" * (len(header) - 1)
    report.show(line.format(*header))
    by_orthofit(PATTERNS["network"](np.random.default_rng(0), 300), np.ones(900), True)
    rows, failures = [], report.Failures()
    for name in report.select(parser, options, list(PATTERNS)):
        report.status(f"{name} ...")
        seeds = 1 if options.quick else SEEDS
        rows.append([name])
        for size in SIZES:
            found = failures.attempt(f"{name}, size {size}", cells, name, size, seeds)
            rows[-1] += found or [report.FAILED, ""]
        report.show(line.format(*rows[-1]))
    if options.write:
        report.write_section("sparse", machine.measured(), report.table(header, rows))
        readme.write()
    return failures.finish()


if __name__ == "__main__":
    raise SystemExit(main())
