"""Timing a call, and checking that two contenders gave the same answer."""

import math
import multiprocessing
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

Answer = Sequence[Any]

# BLAS threads spin for a while after a call, and would take a core from the next contender.
PAUSE_SECONDS = 0.25

# From this length on, warming up is a negligible part of a call and the first one is a sample.
SLOW_SECONDS = 0.25


@dataclass(frozen=True)
class Effort:
    """How hard to look: `samples` are taken if they fit in `budget`, and never under `fewest`."""

    samples: int
    fewest: int
    budget: float
    shortest_sample: float


THOROUGH = Effort(samples=21, fewest=3, budget=1.0, shortest_sample=0.02)
QUICK = Effort(samples=5, fewest=1, budget=0.2, shortest_sample=0.005)


def pause() -> None:
    time.sleep(PAUSE_SECONDS)


def measure(call: Callable[[], Any], effort: Effort) -> tuple[float, Any]:
    """The median seconds per call, and the first call's result."""
    start = time.perf_counter()
    result = call()
    first = time.perf_counter() - start

    loops, sample = 1, first if first >= SLOW_SECONDS else _time_loop(call, 1)
    while sample < effort.shortest_sample:
        loops = math.ceil(1.2 * loops * effort.shortest_sample / max(sample, 1e-7))
        sample = _time_loop(call, loops)
    count = max(effort.fewest, min(effort.samples, int(effort.budget / sample)))
    samples = [sample, *(_time_loop(call, loops) for _ in range(count - 1))]
    return statistics.median(samples) / loops, result


def in_fresh_process(call: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(call, *arguments).result()


def difference(ours: Answer, theirs: Answer) -> float:
    """The largest relative difference between matching parts; inf for another shape or NaN."""
    worst = 0.0
    for mine, expected in zip(map(np.asarray, ours), map(np.asarray, theirs), strict=True):
        if mine.shape != expected.shape:
            return math.inf
        gap = float(np.abs(mine - expected).max(initial=0))
        if not math.isfinite(gap):
            return math.inf
        worst = max(worst, gap / (float(np.abs(expected).max(initial=0)) or 1.0))
    return worst


def _time_loop(call: Callable[[], Any], loops: int) -> float:
    start = time.perf_counter()
    for _ in range(loops):
        call()
    return time.perf_counter() - start
