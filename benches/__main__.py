"""Time orthofit against its peers on every row of the table in benches/cases.py."""

from dataclasses import dataclass
from statistics import median

from benches import THREADS, machine, report
from benches.cases import CASES
from benches.contest import Case
from benches.problems import TABLES
from benches.timing import QUICK, Effort, difference, measure, pause

HEADER = ["Case", "Peer", "Peer's time", "orthofit", "Speed-up", "Required", "Goal", "Standing"]
LINE = "{:>7} {:<54} {:<16} {:>20} {:>20} {:>8} {:>8} {:>6}  {}"

# The contenders take turns, so that a slow spell of a shared machine does not fall on one alone.
ROUNDS = 3
ONE_ROUND = Effort(samples=11, fewest=1, budget=0.5, shortest_sample=0.02)

# Below this much input a call is all overhead and cache, and the machine's limits say nothing.
LIMIT_FROM_BYTES = 4_000_000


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
        case = self.case
        if case.required is None:
            standing = "faster" if self.speedup >= 1 else "slower"
        else:
            standing = "met" if self.speedup >= case.required else "below required"
        if case.goal is not None and self.speedup >= case.goal:
            standing = "goal met"
        times = list(map(report.duration, (self.peer, self.ours)))
        for side, error in enumerate(self.errors):
            times[side] += f", error {error:.0e}" if error else ", exact"
        ratios = map(report.ratio, (self.speedup, case.required, case.goal))
        return [case.name, case.peer, *times, *ratios, standing]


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


def publish(results: list[Result]) -> None:
    from benches import charts

    report.status("measuring the machine's limits")
    limits = machine.measure_limits()
    speedups, shares = {}, {}
    for result in results:
        if (problem := result.case.problem) is None:
            continue
        speedups[str(problem)] = result.speedup, problem.kind in TABLES
        if problem.input_bytes >= LIMIT_FROM_BYTES:
            seconds, limit = limits.floor(problem)
            shares[str(problem)] = seconds / result.ours, limit
    report.write_section(
        "speed",
        charts.speedups(speedups),
        f"Measured with {THREADS} threads on {machine.describe()}.",
        report.table(HEADER, [result.cells() for result in results]),
    )
    report.write_section(
        "limit", f"In the same run, {limits}.", charts.shares_of_limit(shares, str(limits))
    )


def main() -> int:
    parser = report.command_line("benches", __doc__, "the rows with names")
    options = parser.parse_args()
    cases = {case.name: case for case in CASES}
    names = report.select(parser, options, list(cases))

    report.show(f"{THREADS} threads on {machine.describe()}\n\n{LINE.format('', *HEADER)}")
    results, failed = [], 0
    for index, name in enumerate(names, start=1):
        step = f"{index}/{len(names)}"
        report.status(f"{step:>7} {name} ...")
        try:
            results.append(
                run(cases[name], *((QUICK, 1) if options.quick else (ONE_ROUND, ROUNDS)))
            )
        except ImportError as error:
            report.show(f"{step:>7} {name:<54} skipped: {str(error).partition(' (')[0]}")
        except ValueError as error:
            failed += 1
            report.show(f"{step:>7} {name:<54} FAILED: {error}")
        else:
            report.show(LINE.format(step, *results[-1].cells()))

    met = [r.speedup >= r.case.required for r in results if r.case.required is not None]
    report.show(
        f"\n{sum(met)} of {len(met)} required speed-ups are reached; "
        f"{failed} failed, {len(names) - len(results) - failed} skipped."
    )
    if options.write and failed:
        report.show("Nothing was written, because of the failed rows.")
    elif options.write:
        publish(results)
    return 1 if failed else 0


if __name__ == "__main__":
    raise SystemExit(main())
