"""Command-line options, progress, tables, and the marked sections of the benchmarks page."""

import argparse
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[1]
README, PAGE, IMAGES = "README.md", "docs/benchmarks.md", "docs/images"

FAILED = "failed"
"""What a table shows in place of a figure whose measurement failed."""

T = TypeVar("T")


class Failures:
    """Lets a run go on when one measurement fails, so that the failure costs only its own cell."""

    def __init__(self) -> None:
        self.names: list[str] = []

    def attempt(self, name: str, call: Callable[..., T], *arguments: object) -> T | None:
        """The result of the call, or None if it raised an error."""
        try:
            return call(*arguments)
        except KeyboardInterrupt:
            raise
        except BaseException:  # A panic in Rust is not an Exception.
            self.add(name, traceback.format_exc())
            return None

    def add(self, name: str, reason: str) -> None:
        self.names.append(name)
        show(f"FAILED: {name}\n{reason}")

    def finish(self) -> int:
        """List the failures, and give the command's exit status."""
        if self.names:
            show("\n  ".join(["\nThese failed, and have no figure:", *self.names]))
        return 1 if self.names else 0


def command_line(program: str, description: str | None, filtered: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m {program}", description=description)
    parser.add_argument(
        "filter", nargs="?", default="", help=f"run {filtered} containing this text"
    )
    parser.add_argument("--quick", action="store_true", help="a faster, rougher run")
    parser.add_argument("--write", action="store_true", help=f"update {PAGE} and {README}")
    return parser


def select(
    parser: argparse.ArgumentParser, options: argparse.Namespace, names: Sequence[str]
) -> list[str]:
    """The names that match the filter, ignoring case and commas."""
    if options.write and (options.filter or options.quick):
        parser.error("--write publishes a whole, thorough run: drop the filter and --quick")

    def plain(text: str) -> str:
        return text.lower().replace(",", "")

    chosen = [name for name in names if plain(options.filter) in plain(name)]
    if not chosen:
        parser.error(f"nothing matches {options.filter!r}; choose from:\n" + "\n".join(names))
    return chosen


def status(text: str = "") -> None:
    """Show what is running on a terminal's last line; with no text, clear it."""
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


def show(line: str) -> None:
    status()
    print(line, flush=True)


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def ratio(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}x" if value >= 100 else f"{value:.3g}x"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    escaped = ([cell.replace("|", "\\|") for cell in cells] for cells in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in escaped)


def read_duration(cell: str) -> float:
    number, unit = cell.partition(",")[0].split()
    return float(number) * {"s": 1.0, "ms": 1e-3, "µs": 1e-6}[unit]


def read_ratio(cell: str) -> float | None:
    """The ratio that a cell ends with, if it has one."""
    found = re.search(r"(\d[\d,.e-]*)x$", cell)
    return float(found[1].replace(",", "")) if found else None


def _split(name: str, page: str) -> tuple[str, str, str]:
    """A page's text in three parts, of which the second lies between `<!-- name:begin -->` and
    `<!-- name:end -->`."""
    begin, end = f"<!-- {name}:begin -->", f"<!-- {name}:end -->"
    before, _, rest = (ROOT / page).read_text(encoding="utf-8").partition(begin)
    inside, found, after = rest.partition(end)
    if not found:
        raise SystemExit(f"{page} has no section marked {begin} ... {end}")
    return before + begin, inside, end + after


def read_section(name: str, page: str = PAGE) -> str:
    return _split(name, page)[1].strip()


def read_tables(name: str, page: str = PAGE) -> list[list[list[str]]]:
    """Each table of a section, as its header followed by its rows."""
    tables = []
    for paragraph in read_section(name, page).split("\n\n"):
        if paragraph.startswith("|"):
            header, _, *rows = paragraph.splitlines()
            cells = (line[2:-2].split(" | ") for line in (header, *rows))
            tables.append([[cell.replace("\\|", "|") for cell in line] for line in cells])
    return tables


def write_section(name: str, *paragraphs: str, page: str = PAGE) -> None:
    before, _, after = _split(name, page)
    (ROOT / page).write_text("\n\n".join([before, *paragraphs, after]), encoding="utf-8")
