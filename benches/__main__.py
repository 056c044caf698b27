"""Time orthofit against its peers on every row of the table in benches/cases.py."""

from benches import THREADS, machine, readme, report, speed_table
from benches.cases import CASES
from benches.contest import Case, Result, run
from benches.problems import TABLES
from benches.timing import QUICK, Effort

HEADER = [*speed_table.HEADER, "Required", "Goal", "Standing"]
LINE = "{:>7} {:<54} {:<16} {:>20} {:>20} {:>8} {:>8} {:>6}  {}"

# The contenders take turns, so that a slow spell of a shared machine does not fall on one alone.
ROUNDS = 3
ONE_ROUND = Effort(samples=11, fewest=1, budget=0.5, shortest_sample=0.02)

# Below this much input a call is all overhead and cache, and the machine's limits say nothing.
LIMIT_FROM_BYTES = 4_000_000


def run_if_installed(case: Case, is_quick: bool) -> Result | str:
    """The result, or the reason why the case was skipped."""
    try:
        return run(case, QUICK, 1) if is_quick else run(case, ONE_ROUND, ROUNDS)
    except ImportError as error:
        return str(error).partition(" (")[0]


def draw_lstsq() -> None:
    """The two charts of the `lstsq` rows that are on the page."""
    from benches import charts

    report.status("measuring the machine's limits")
    rows, limits = speed_table.read(), machine.measure_limits()
    speedups, shares = {}, {}
    for case in CASES:
        if (problem := case.problem) is None or case.name not in rows:
            continue
        *_, our_time, speedup = rows[case.name]
        speedups[str(problem)] = report.read_ratio(speedup), problem.kind in TABLES
        if problem.input_bytes >= LIMIT_FROM_BYTES:
            seconds, limit = limits.floor(problem)
            shares[str(problem)] = seconds / report.read_duration(our_time), limit
    report.write_section("speedups", charts.speedups(speedups))
    report.write_section(
        "limit", f"On this machine, {limits}.", charts.shares_of_limit(shares, str(limits))
    )


def main() -> int:
    parser = report.command_line("benches", __doc__, "the rows with names")
    parser.add_argument(
        "--resume", action="store_true", help="run only the rows that have no figure on the page"
    )
    options = parser.parse_args()
    cases = {case.name: case for case in CASES}
    rows = dict(speed_table.read()) if options.resume else {}
    names = [name for name in report.select(parser, options, list(cases)) if name not in rows]

    report.show(f"{THREADS} threads on {machine.describe()}\n\n{LINE.format('', *HEADER)}")
    results, failures = [], report.Failures()
    for index, name in enumerate(names, start=1):
        step = f"{index}/{len(names)}"
        report.status(f"{step:>7} {name} ...")
        outcome = failures.attempt(name, run_if_installed, cases[name], options.quick)
        if outcome is None:
            rows[name] = speed_table.without_figures(cases[name], report.FAILED)
        elif isinstance(outcome, str):
            report.show(f"{step:>7} {name:<54} skipped: {outcome}")
        else:
            results.append(outcome)
            rows[name] = outcome.cells()
            report.show(LINE.format(step, *outcome.cells(), *outcome.standing()))
        if options.write:
            # Writing after every row keeps the earlier ones if the process is killed.
            speed_table.write(rows, machine.measured())

    met = [r.speedup >= r.case.required for r in results if r.case.required is not None]
    failed = len(failures.names)
    report.show(
        f"\n{sum(met)} of {len(met)} required speed-ups are reached; "
        f"{failed} failed, {len(names) - len(results) - failed} skipped."
    )
    if options.write:
        failures.attempt("the charts of lstsq", draw_lstsq)
        readme.write()
    return failures.finish()


if __name__ == "__main__":
    raise SystemExit(main())
