"""Tables as text, HTML, LaTeX and Markdown. Whatever a cell holds stays text in each."""

import re
from collections.abc import Callable
from html import escape
from typing import NamedTuple, TypeVar

Row = list[str]

_LATEX = {letter: "\\" + letter for letter in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "²": r"\textsuperscript{2}",
    # At the start of a row, LaTeX would take these two for options of the line break before it.
    "[": "{[}",
    "*": "{*}",
}


def _printable(text: str) -> str:
    """Return ``text`` with each unprintable character, such as a newline, spelt as an escape."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _latex(text: str) -> str:
    """Escape ``text`` for LaTeX, with a true minus sign if it is a negative number."""
    text = "".join(_LATEX.get(letter, letter) for letter in _printable(text))
    return re.sub(r"^-(?=[\d.])", "$-$", text)


def _markdown(text: str) -> str:
    text = escape(_printable(text), quote=False)
    return re.sub(r"([\\`*_\[\]|~$]|^[#+]|^-(?!\d))", r"\\\1", text)


class Section(NamedTuple):
    """One table, with its title above it and its notes below."""

    title: str
    blocks: list[list[Row]]
    """The rows, in blocks that are divided by horizontal rules. The first block is the headings."""
    notes: list[str]

    def _aligned(self, escaped: Callable[[str], str]) -> list[list[Row]]:
        """Return the blocks that are not empty, with each cell escaped and padded to its column."""
        blocks = [[list(map(escaped, row)) for row in block] for block in self.blocks if block]
        columns = zip(*(row for block in blocks for row in block), strict=True)
        widths = [max(3, *map(len, column)) for column in columns]
        return [
            [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in block]
            for block in blocks
        ]

    def text(self) -> str:
        blocks = [["  ".join(row) for row in block] for block in self._aligned(_printable)]
        rule = "-" * len(blocks[0][0])
        ruled = [line.rstrip() for block in blocks for line in (*block, rule)]
        lines = [_printable(self.title), rule, *ruled, *map(_printable, self.notes)]
        return "\n".join(filter(None, lines))

    def html(self) -> str:
        def text(cell: str) -> str:
            # A notebook would take what lies between dollars for mathematics.
            return escape(_printable(cell)).replace("$", "<span>$</span>")

        def row(cells: Row, tag: str) -> str:
            rest = "".join(f"<{tag}>{text(cell)}</{tag}>" for cell in cells[1:])
            return f'<tr><th style="text-align:left">{text(cells[0])}</th>{rest}</tr>'

        head = "".join(row(cells, "th") for cells in self.blocks[0])
        bodies = ("".join(row(cells, "td") for cells in block) for block in self.blocks[1:])
        return (
            f"<table><caption>{text(self.title)}</caption><thead>{head}</thead>"
            f"{''.join(f'<tbody>{body}</tbody>' for body in bodies)}</table>"
            f"<p>{'<br>'.join(map(text, self.notes))}</p>"
        )

    def latex(self) -> str:
        width = len(self.blocks[0][0])

        def across(texts: list[str]) -> list[str]:
            """Return a row that spans all the columns for each text that is not empty."""
            return [rf"\multicolumn{{{width}}}{{l}}{{{_latex(text)}}} \\" for text in texts if text]

        lines = [rf"\begin{{tabular}}{{l{'r' * (width - 1)}}}", *across([self.title]), r"\hline"]
        for block in self._aligned(_latex):
            lines += [*(" & ".join(row) + r" \\" for row in block), r"\hline"]
        return "\n".join([*lines, *across(self.notes), r"\end{tabular}"])

    def markdown(self) -> str:
        head, *rows = (row for block in self._aligned(_markdown) for row in block)
        rule = [":" + "-" * (len(head[0]) - 1), *("-" * (len(cell) - 1) + ":" for cell in head[1:])]
        table = "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))
        title = f"**{_markdown(self.title.strip())}**" if self.title else ""
        return "\n\n".join(filter(None, [title, table, "  \n".join(map(_markdown, self.notes))]))


_ReportClass = TypeVar("_ReportClass", bound="Report")


class Report(str):
    """Text that a notebook shows as HTML tables."""

    _sections: list[Section]

    @classmethod
    def of(cls: type[_ReportClass], sections: list[Section]) -> _ReportClass:
        report = cls("\n\n".join(section.text() for section in sections))
        report._sections = sections
        return report

    def __repr__(self) -> str:
        return str(self)

    def to_html(self) -> str:
        """Return an HTML table for each target."""
        return "".join(section.html() for section in self._sections)

    def to_latex(self) -> str:
        """Return a ``tabular`` for each target, which needs no package."""
        return "\n\n".join(section.latex() for section in self._sections)

    def to_markdown(self) -> str:
        """Return a table in GitHub's Markdown for each target."""
        return "\n\n".join(section.markdown() for section in self._sections)

    _repr_html_ = to_html


class LazyReport:
    """A result that shows as a `Report` does, but makes its tables only when they are asked for."""

    def _sections(self) -> list[Section]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(Report.of(self._sections()))

    def to_html(self) -> str:
        """Return an HTML table for each target."""
        return Report.of(self._sections()).to_html()

    def to_latex(self) -> str:
        """Return a ``tabular`` for each target, which needs no package."""
        return Report.of(self._sections()).to_latex()

    def to_markdown(self) -> str:
        """Return a table in GitHub's Markdown for each target."""
        return Report.of(self._sections()).to_markdown()

    _repr_html_ = to_html
