"""The table that ``Fit.summary`` returns."""

from html import escape
from typing import Any, NamedTuple

import numpy as np

from orthofit._design.design import Design, Method
from orthofit._input.arrays import Array


class Report(str):
    """Text that a notebook shows as HTML tables."""

    html = ""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


class Section(NamedTuple):
    """The part of a report for one target."""

    title: str
    table: list[list[str]]
    """The headings, and then a row for each coefficient."""
    notes: list[str]

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.table, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in self.table
        ]
        rule = "-" * len(lines[0])
        return "\n".join([self.title, rule, lines[0], rule, *lines[1:], rule, *self.notes])

    def html(self) -> str:
        def row(cells: list[str], tag: str) -> str:
            rest = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells[1:])
            return f'<tr><th style="text-align:left">{escape(cells[0])}</th>{rest}</tr>'

        body = "".join(row(cells, "td") for cells in self.table[1:])
        return (
            f"<table><caption>{escape(self.title)}</caption>"
            f"<thead>{row(self.table[0], 'th')}</thead><tbody>{body}</tbody></table>"
            f"<p>{'<br>'.join(map(escape, self.notes))}</p>"
        )


def _printable(name: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in name)


def report(fit: Any, design: Design, method: Method, column_edf: Array) -> Report:
    """Describe a `Fit`, a target at a time.

    A smooth gets one line, since its curve is what matters.
    """
    (loss, penalised, weighted, cov_type), inference = method, method.has_inference
    columns = {"coef": (fit.coef, ".6g")}
    if inference:
        limits = fit.conf_int()
        columns |= {
            "stderr": (fit.stderr, ".4g"),
            "t": (fit.tvalues, ".4g"),
            "p": (fit.pvalues, ".3g"),
            "2.5%": (limits[:, 0], ".5g"),
            "97.5%": (limits[:, 1], ".5g"),
        }
    title = "least squares" if loss == "squared" else "least absolute deviations"
    title = "penalised " * penalised + "weighted " * weighted + title
    scalars = ("nobs", "rank", "df_resid", "r2", "adj_r2", "sigma", "fvalue", "aic", "bic")
    statistics = {name: np.atleast_1d(getattr(fit, name)) for name in scalars}

    sections, hidden = [], {j for _, span in design.smooths for j in span}
    for target, label in enumerate(design.targets.labels("y")):
        table = [["", *columns]]
        for j, name in ((j, name) for j, name in enumerate(design.names) if j not in hidden):
            cells = [format(np.ravel(rows[j])[target], spec) for rows, spec in columns.values()]
            table.append([_printable(name), *cells])
        own = {name: values[target] for name, values in statistics.items()}
        own["df_resid"] = round(own["df_resid"], 2)
        notes = [
            f"{_printable(name)}: {column_edf[span, target].sum():.2f} effective df of {len(span)}"
            for name, span in design.smooths
        ]
        notes += [
            "Observations {nobs:,}, rank {rank}, residual df {df_resid:,.10g}".format(**own),
            "R² {r2:.6g}, adjusted {adj_r2:.6g}, sigma {sigma:.6g}".format(**own),
        ]
        if inference:
            notes.append("F {fvalue:.6g}, AIC {aic:.6g}, BIC {bic:.6g}".format(**own))
            notes.append(f"Standard errors: {cov_type}")
        else:
            notes.append("Standard errors are defined only for least squares with no penalty.")
        if inference and own["rank"] < len(design.names):
            notes.append("nan: the data cannot identify this coefficient.")
        sections.append(Section(f"{_printable(label)}: {title}", table, notes))

    result = Report("\n\n".join(section.text() for section in sections))
    result.html = "".join(section.html() for section in sections)
    return result
