"""Write the README's figures and chart from the tables of docs/benchmarks.md.

Nothing is measured here, and no case is picked by hand: every comparison with a rival counts
toward one row of the README's table, and each row names its worst case.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from benches import report, speed_table
from benches.cases import TALL
from benches.problems import TABLES

HEADER = ["Instead of", "Cases", "Slower in", "Median speed-up", "Lowest", "The lowest is on"]

# A comparison belongs to the first rival whose pattern is found in the name of its peer.
RIVALS = {
    "`numpy.linalg.lstsq`": "^NumPy lstsq",
    "`pinv(A) @ B`": "^pinv",
    "the normal equations": "(?i)normal equations",
    "scikit-learn's `Ridge`, on embeddings": "^scikit-learn Ridge$",
    "scikit-learn, in other cases": "^scikit-learn",
    "statsmodels": "^statsmodels",
    "pyfixest": "^pyfixest",
    "SciPy's `lsmr` and `lsqr`": r"\b(lsmr|lsqr)\b",
    "SciPy's `spsolve`": "spsolve",
    "SciPy's `solveh_banded`": "solveh_banded",
    "all other peers": "",
}


@dataclass(frozen=True)
class Comparison:
    peer: str
    case: str
    speedup: float


def _cells(section: str) -> Iterator[tuple[str, str, str]]:
    """The row's name, the column's name and the text of each cell in a section's table."""
    ((header, *rows),) = report.read_tables(section)
    for name, *cells in rows:
        for column, cell in zip(header[1:], cells, strict=True):
            yield name, column, cell


def _solvers() -> dict[str, dict[str, list[str]]]:
    """The time, memory, error and speed-up of each solver, for each problem of `benches.peers`."""
    problems = re.findall(r"^\*\*(.+)\*\*$", report.read_section("peers"), re.MULTILINE)
    return {
        problem: {name: cells for name, *cells in table[1:]}
        for problem, table in zip(problems, report.read_tables("peers"), strict=True)
    }


def _ratios() -> Iterator[tuple[str, str, str]]:
    """The peer, the case and the cell that holds the speed-up, for each comparison on the page."""
    for name, peer, *_, speedup in speed_table.read().values():
        if speed_table.is_rival(peer):
            yield peer, name, speedup
    for problem, solvers in _solvers().items():
        for name, cells in solvers.items():
            if not name.startswith("orthofit"):
                yield name, f"lstsq {problem}", cells[-1]
    for name, shape, cell in _cells("survey"):
        # Estimators are classes, and the other rows are functions of NumPy or SciPy.
        peer = "scikit-learn" if name[0].isupper() else "NumPy or SciPy"
        yield peer, f"{name} {shape}", cell
    for name, count, cell in _cells("breadth"):
        peer = "scikit-learn Ridge" if name.startswith("Ridge") else "pinv(A) @ B"
        targets = "1 target" if count == "1" else f"{count} targets"
        for dtype, part in zip(("float32", "float64"), cell.split(", "), strict=False):
            yield peer, f"{name}, {targets}, {dtype}", part
    for pattern, column, cell in _cells("sparse"):
        peer, size = column.split(", ")
        yield peer, f"{pattern}, {size} unknowns", cell


def by_rival() -> dict[str, list[Comparison]]:
    """Each rival's comparisons, from the lowest speed-up to the highest."""
    groups: dict[str, list[Comparison]] = {rival: [] for rival in RIVALS}
    for peer, case, cell in _ratios():
        if (speedup := report.read_ratio(cell)) is not None:
            rival = next(rival for rival, pattern in RIVALS.items() if re.search(pattern, peer))
            groups[rival].append(Comparison(peer, case, speedup))
    return {
        rival: sorted(group, key=lambda each: each.speedup)
        for rival, group in groups.items()
        if group
    }


def _headlines() -> Iterator[str]:
    """Sentences about `lstsq`. One whose figures are not on the page is left out."""
    rows, solvers = speed_table.read(), _solvers()
    real = [row[-1] for name, row in rows.items() if name.endswith(TABLES)]
    if real:
        lowest, highest = (pick(real, key=report.read_ratio) for pick in (min, max))
        yield f"On tall real tables, the speed-up of `lstsq` over NumPy's is {lowest} to {highest}."
    if row := rows.get(f"lstsq {TALL}"):
        yield f"On a Gaussian matrix of {TALL} it is {row[-1]}."

    def ours_and_numpys(problem: str, column: int) -> list[str]:
        names = ("orthofit lstsq", "NumPy lstsq")
        return [cell for name in names if (cell := solvers[problem][name][column])]

    if len(memory := ours_and_numpys(f"{TALL}", 1)) == 2:
        yield "At that size it needs {} beyond its input, where NumPy needs {}.".format(*memory)
    if len(errors := ours_and_numpys(f"{TALL}, condition 1e8", 2)) == 2:
        yield "At condition 1e8 its relative error is {}, where NumPy's is {}.".format(*errors)

    summary = r"faster in ([\d,]+) of ([\d,]+) cells\. The median speed-up is (\S+x)\."
    if found := re.search(summary, report.read_section("sweep")):
        lost, cells, middle = found.groups()
        lowest = report.read_tables("sweep")[0][1][-1]
        yield (
            f"In a [sweep](docs/benchmarks.md#sweep-over-shapes) of {cells} problems, from tiny to "
            f"large and from wide to tall, the median speed-up is {middle}.\n"
            f"NumPy is faster in {lost} of them, and the lowest is {lowest}."
        )


def paragraphs() -> list[str]:
    rows = [
        [
            rival,
            str(len(group)),
            str(sum(each.speedup < 1 for each in group)),
            report.ratio(median(each.speedup for each in group)),
            report.ratio(group[0].speedup),
            group[0].case,
        ]
        for rival, group in by_rival().items()
    ]
    return [
        "\n".join(_headlines()),
        "Careful users have faster habits than `numpy.linalg.lstsq`, so the table and the chart "
        "count every comparison\nin the benchmarks apart from that sweep, losses included.",
        report.table(HEADER, rows),
    ]


def write() -> None:
    from benches import charts

    picture = charts.rivals(
        {
            rival.replace("`", ""): [each.speedup for each in group]
            for rival, group in by_rival().items()
        }
    )
    report.write_section("figures", *paragraphs(), picture, page=report.README)


if __name__ == "__main__":
    write()
