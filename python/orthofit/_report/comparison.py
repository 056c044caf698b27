"""The tables of `anova` and `compare`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from orthofit._input.arrays import Array
from orthofit._report.sections import Report, Row, Section
from orthofit._report.summary import Described

STARS = (0.1, 0.05, 0.01)
"""By default, a coefficient gets a star for each of these levels that its p-value is below."""


class ComparisonStyle(NamedTuple):
    """What the table of `compare` shows of the coefficients."""

    labels: Mapping[str, str]
    """The coefficients that are shown, in order, each with the label of its row."""
    digits: int
    """The number of significant digits."""
    stars: Sequence[float]
    """The levels of the stars, the greatest first."""


def _number(value: float, spec: str) -> str:
    """Format ``value`` by ``spec``, or return an empty cell for NaN."""
    return "" if np.isnan(value) else format(value, spec)


def anova_sections(
    labels: Sequence[str], targets: Sequence[str], columns: Mapping[str, Array], notes: list[str]
) -> list[Section]:
    """Return the table of `anova` for each target.

    Each of ``columns`` has a row for each of the fits in ``labels``, and a column for each target.
    """
    head = ["", "residual df", "RSS", "df", "F", "p"]
    formats = (",.10g", ".6g", ".6g", ".6g", ".3g")

    def row(fit: int, target: int) -> list[str]:
        numbers = (values[fit, target] for values in columns.values())
        return [labels[fit], *map(_number, numbers, formats)]

    return [
        Section(
            f"{name}: analysis of variance",
            [[head], [row(fit, target) for fit in range(len(labels))]],
            notes,
        )
        for target, name in enumerate(targets)
    ]


def _estimate(fit: Described, j: int | None, style: ComparisonStyle) -> tuple[str, str]:
    """Return the cells of coefficient ``j``: its value with its stars, and its standard error.

    Both are empty if ``j`` is None, which means that the fit has no such coefficient.
    """
    if j is None:
        return "", ""
    coef = format(fit.columns["coef"][j], f".{style.digits}g")
    if not fit.method.has_inference:
        return coef, ""
    stars = "*" * sum(fit.columns["p"][j] < level for level in style.stars)
    return coef + stars, f"({fit.columns['stderr'][j]:.{style.digits}g})"


def _estimate_rows(fits: Sequence[Described], style: ComparisonStyle) -> list[Row]:
    """Return two rows for each label: its coefficients' values, and their standard errors.

    Coefficients of different fits share a row if they have the same label.
    """
    positions_by_fit = []
    for fit in fits:
        positions: dict[str, int] = {}
        for name, j in fit.shown.items():
            if name in style.labels and positions.setdefault(style.labels[name], j) != j:
                raise ValueError(
                    f"rename gives two coefficients of one fit the name {style.labels[name]!r}"
                )
        positions_by_fit.append(positions)
    rows = []
    for label in dict.fromkeys(style.labels.values()):
        cells = [
            _estimate(fit, positions.get(label), style)
            for fit, positions in zip(fits, positions_by_fit, strict=True)
        ]
        rows.append([label, *(coef for coef, _ in cells)])
        rows.append(["", *(stderr for _, stderr in cells)])
    return rows


def _term_rows(fits: Sequence[Described]) -> list[Row]:
    """Return a row for each smooth and each absorbed factor, which says which fits have it."""
    cells_by_fit = []
    for fit in fits:
        smooths = {smooth.name: f"{smooth.edf:.2f} df" for smooth in fit.smooths}
        effects = {f"{name} effects": "yes" for name in fit.absorbed}
        cells_by_fit.append(smooths | effects)
    return [
        [name, *(cells.get(name, "no") for cells in cells_by_fit)]
        for name in dict.fromkeys(name for cells in cells_by_fit for name in cells)
    ]


def _statistic_rows(fits: Sequence[Described]) -> list[Row]:
    """Return the rows of the fits' statistics, and of their kinds of standard errors."""

    def cell(fit: Described, name: str, spec: str) -> str:
        return _number(fit.statistics[name], spec) if name != "r2" or fit.shows_r2 else ""

    rows = [
        [label, *(cell(fit, name, spec) for fit in fits)]
        for label, name, spec in (
            ("Observations", "nobs", ","),
            ("R²", "r2", ".4f"),
            ("Within R²", "r2_within", ".4f"),
        )
    ]
    methods = [fit.method_name for fit in fits]
    if set(methods) != {"least squares"}:
        rows.insert(0, ["Method", *methods])
    error_kinds = (
        fit.errors.replace("clustered ", "", 1) if fit.method.has_inference else "" for fit in fits
    )
    rows.append(["Instrumented", *(", ".join(fit.design.endogenous_names) for fit in fits)])
    return [*rows, ["Standard errors", *error_kinds]]


def comparison(fits: Sequence[tuple[str, Sequence[Described]]], style: ComparisonStyle) -> Report:
    """Set labelled fits side by side, with a column for each target of each fit."""
    columns = [described for _, targets in fits for described in targets]
    head = [
        ["", *(label for label, targets in fits for _ in targets)],
        ["", *(described.target for described in columns)],
    ]
    blocks = [head, _estimate_rows(columns, style), _term_rows(columns), _statistic_rows(columns)]
    # A row that is empty for every fit is left out.
    blocks = [[row for row in block if any(row[1:])] for block in blocks]
    stars = ", ".join(f"{'*' * count} p < {level:g}" for count, level in enumerate(style.stars, 1))
    return Report.of([Section("", blocks, [f"Standard errors in parentheses. {stars}".strip()])])
