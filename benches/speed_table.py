"""The main table of the benchmarks page: a row for each case, under the heading of its theme."""

from collections.abc import Mapping

from benches import report
from benches.cases import THEMES
from benches.contest import Case

HEADER = ["Case", "Peer", "Peer's time", "orthofit", "Speed-up"]
NOT_MEASURED = "not measured"

COSTS = "What an option costs"
ABOUT_COSTS = (
    "These rows have no rival. Each compares a call with a simpler one, which is our own or only "
    "reads the data. A ratio of 0.5x means that the call takes twice as long as the simpler one."
)

Rows = Mapping[str, list[str]]
"""The cells of each row, by the name of its case."""


def is_rival(peer: str) -> bool:
    """Whether a peer is another way to do the work, and not just a simpler call that shows what
    the work costs. A peer that is orthofit itself has a name that begins with "our"."""
    return not peer.startswith(("our", "reading alone"))


def without_figures(case: Case, reason: str) -> list[str]:
    return [case.name, case.peer, "", "", reason]


def read() -> Rows:
    """The rows on the page that have figures."""
    rows = (row for table in report.read_tables("speed") for row in table[1:])
    return {row[0]: row for row in rows if report.read_ratio(row[-1]) is not None}


def write(rows: Rows, measured: str) -> None:
    """Every case gets a row, which says so if the case is not among those given."""

    def table(cases: list[Case]) -> str:
        cells = [rows.get(case.name) or without_figures(case, NOT_MEASURED) for case in cases]
        return report.table(HEADER, cells)

    paragraphs = [measured]
    for theme, cases in THEMES.items():
        paragraphs += [f"### {theme}", table([case for case in cases if is_rival(case.peer)])]
    costs = [case for cases in THEMES.values() for case in cases if not is_rival(case.peer)]
    report.write_section("speed", *paragraphs, f"### {COSTS}", ABOUT_COSTS, table(costs))
