"""Command-line options, progress, tables, and the marked sections of the benchmarks page."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
PAGE = DOCS / "benchmarks.md"
IMAGES = DOCS / "images"


def command_line(program: str, description: str | None, filtered: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m {program}", description=description)
    parser.add_argument(
        "filter", nargs="?", default="", help=f"run {filtered} containing this text"
    )
    parser.add_argument("--quick", action="store_true", help="a faster, rougher run")
    parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md")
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
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def write_section(name: str, *paragraphs: str, page: Path = PAGE) -> None:
    """Replace what lies between `<!-- name:begin -->` and `<!-- name:end -->` on the page."""
    begin, end = f"<!-- {name}:begin -->", f"<!-- {name}:end -->"
    before, _, rest = page.read_text(encoding="utf-8").partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        raise SystemExit(f"{page} has no section marked {begin} ... {end}")
    page.write_text("\n\n".join([before + begin, *paragraphs, end + after]), encoding="utf-8")
    show(f"Wrote the {name} section of {page.name}")
