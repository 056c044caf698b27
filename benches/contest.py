"""A comparison with a peer, the speed-up that it must reach, and how it is run."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Any

from benches import report
from benches.problems import Problem
from benches.timing import Answer, Effort, difference, measure, pause


@dataclass(frozen=True)
class Contest:
    """Two calls on the same input, whose answers must agree to `tolerance`."""

    ours: Callable[[], Answer]
    peer: Callable[[], Answer]
    tolerance: float = 1e-9
    read: Callable[[Any], Answer] = list
    """Takes either result to what is compared, outside the timing."""
    reference: Callable[[], Answer] | None = None
    """Gives the answer to check ours against, if the peer solves another problem."""
    shows_errors: bool = False
    """Whether each side's error against that is reported beside its time."""
    peer_reference: Callable[[], Answer] | None = None
    """Gives the answer to measure the peer's error against, if that is not the same."""


@dataclass(frozen=True)
class Case:
    name: str
    peer: str
    prepare: Callable[[], Contest]
    required: float | None = None
    goal: float | None = None
    problem: Problem | None = None
    """Set for the `lstsq` rows, which are also compared with the machine's limit."""


@dataclass(frozen=True)
class Result:
    case: Case
    ours: float
    peer: float
    errors: tuple[float, ...] = ()
    """The peer's and ours."""

    @property
    def speedup(self) -> float:
        return self.peer / self.ours

    def cells(self) -> list[str]:
        times = list(map(report.duration, (self.peer, self.ours)))
        for side, error in enumerate(self.errors):
            times[side] += f", error {error:.0e}" if error else ", exact"
        return [self.case.name, self.case.peer, *times, report.ratio(self.speedup)]

    def standing(self) -> list[str]:
        """The required speed-up, the goal, and how the result compares with them."""
        case = self.case
        if case.required is None:
            standing = "faster" if self.speedup >= 1 else "slower"
        else:
            standing = "met" if self.speedup >= case.required else "below required"
        if case.goal is not None and self.speedup >= case.goal:
            standing = "goal met"
        return [report.ratio(case.required), report.ratio(case.goal), standing]


def run(case: Case, effort: Effort, rounds: int) -> Result:
    contest = case.prepare()
    ours: list[float] = []
    peer: list[float] = []
    for _ in range(rounds):
        answers = []
        for call, times in ((contest.ours, ours), (contest.peer, peer)):
            pause()
            seconds, answer = measure(call, effort)
            times.append(seconds)
            answers.append(answer)
        expected = answers[1] if contest.reference is None else contest.reference()
        gap = difference(contest.read(answers[0]), contest.read(expected))
        if gap > contest.tolerance:
            raise ValueError(f"the answers differ by {gap:.1e}, beyond {contest.tolerance:.0e}")
    errors: tuple[float, ...] = ()
    if contest.shows_errors:
        of_peer = expected if contest.peer_reference is None else contest.peer_reference()
        errors = (difference(contest.read(answers[1]), contest.read(of_peer)), gap)
    return Result(case, median(ours), median(peer), errors)
