"""Time orthofit against its peers on every row of the table in benches/cases.py."""

from dataclasses import dataclass

from benches import THREADS, machine, report
from benches.cases import CASES, Case
from benches.timing import QUICK, THOROUGH, Effort, difference, measure, pause

HEADER = ["Case", "Peer", "Peer's time", "orthofit", "Speed-up", "Required", "Goal", "Standing"]
LINE = "{:>7} {:<43} {:<16} {:>11} {:>9} {:>8} {:>8} {:>6}  {}"

# Below this much input a call is all overhead and cache, and the machine's limits say nothing.
LIMIT_FROM_BYTES = 4_000_000


@dataclass(frozen=True)
class Result:
    case: Case
    ours: float
    peer: float

    @property
    def speedup(self) -> float:
        return self.peer / self.ours

    def cells(self) -> list[str]:
        case = self.case
        standing = "met" if self.speedup >= case.required else "below required"
        if case.goal is not None and self.speedup >= case.goal:
            standing = "goal met"
        times = map(report.duration, (self.peer, self.ours))
        ratios = map(report.ratio, (self.speedup, case.required, case.goal))
        return [case.name, case.peer, *times, *ratios, standing]


def run(case: Case, effort: Effort) -> Result:
    contest = case.prepare()
    pause()
    ours, our_answer = measure(contest.ours, effort)
    pause()
    peer, peer_answer = measure(contest.peer, effort)
    gap = difference(our_answer, peer_answer)
    if gap > contest.tolerance:
        raise ValueError(f"the answers differ by {gap:.1e}, beyond {contest.tolerance:.0e}")
    return Result(case, ours, peer)


def publish(results: list[Result]) -> None:
    from benches import charts

    report.status("measuring the machine's limits")
    limits = machine.measure_limits()
    speedups, shares = {}, {}
    for result in results:
        if (problem := result.case.problem) is None:
            continue
        speedups[str(problem)] = result.speedup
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
            results.append(run(cases[name], QUICK if options.quick else THOROUGH))
        except ImportError as error:
            report.show(f"{step:>7} {name:<43} skipped: {str(error).partition(' (')[0]}")
        except ValueError as error:
            failed += 1
            report.show(f"{step:>7} {name:<43} FAILED: {error}")
        else:
            report.show(LINE.format(step, *results[-1].cells()))

    met = sum(result.speedup >= result.case.required for result in results)
    report.show(
        f"\n{met} of {len(results)} timed rows reach their required speed-up; "
        f"{failed} failed, {len(names) - len(results) - failed} skipped."
    )
    if options.write and failed:
        report.show("Nothing was written, because of the failed rows.")
    elif options.write:
        publish(results)
    return 1 if failed else 0


if __name__ == "__main__":
    raise SystemExit(main())
