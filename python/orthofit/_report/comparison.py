"""The tables of `anova` and `compare`."""

from collections.abc import Mapping, Sequence

import numpy as np

from orthofit._input.arrays import Array
from orthofit._report.sections import Report, Section
from orthofit._report.summary import Described

STARS = (0.1, 0.05, 0.01)


def _number(value: float, spec: str) -> str:
    return "" if np.isnan(value) else format(value, spec)


def anova_sections(
    labels: Sequence[str], targets: Sequence[str], columns: Mapping[str, Array], notes: list[str]
) -> list[Section]:
    head, specs = ["", "residual df", "RSS", "df", "F", "p"], (",.10g", ".6g", ".6g", ".6g", ".3g")

    def row(i: int, target: int) -> list[str]:
        return [labels[i], *map(_number, (values[i, target] for values in columns.values()), specs)]

    return [
        Section(
            f"{name}: analysis of variance",
            [[head], [row(i, target) for i in range(len(labels))]],
            notes,
        )
        for target, name in enumerate(targets)
    ]


def _estimate(fit: Described, j: int | None) -> tuple[str, str]:
    """Return a coefficient with its stars, and its standard error."""
    if j is None:
        return "", ""
    coef = format(fit.columns["coef"][j], ".4g")
    if not fit.method.has_inference:
        return coef, ""
    stars = "*" * sum(fit.columns["p"][j] < level for level in STARS)
    return coef + stars, f"({fit.columns['stderr'][j]:.4g})"


def comparison(fits: Sequence[tuple[str, Sequence[Described]]]) -> Report:
    """Set labelled fits side by side, with a column for each target."""
    columns = [each for _, targets in fits for each in targets]
    head = [
        ["", *(label for label, targets in fits for _ in targets)],
        ["", *(each.target for each in columns)],
    ]
    shown, estimates = [each.shown for each in columns], []
    for name in dict.fromkeys(name for own in shown for name in own):
        cells = [_estimate(each, own.get(name)) for each, own in zip(columns, shown, strict=True)]
        estimates += [[name, *(cell[0] for cell in cells)], ["", *(cell[1] for cell in cells)]]
    smooths = [{name: f"{edf:.2f} df" for name, edf, _ in each.smooths} for each in columns]
    effects = [{f"{name} effects": "yes" for name in each.absorbed} for each in columns]
    others = [a | b for a, b in zip(smooths, effects, strict=True)]
    terms = [
        [name, *(own.get(name, "no") for own in others)]
        for name in dict.fromkeys(name for own in others for name in own)
    ]
    statistics = [
        [label, *(_number(each.statistics[name], spec) for each in columns)]
        for label, name, spec in (
            ("Observations", "nobs", ","),
            ("R²", "r2", ".4f"),
            ("Within R²", "r2_within", ".4f"),
        )
    ]
    statistics.append(
        [
            "Standard errors",
            *(
                each.errors.replace("clustered ", "", 1) if each.method.has_inference else ""
                for each in columns
            ),
        ]
    )
    blocks = [
        [row for row in block if any(row[1:])] for block in (head, estimates, terms, statistics)
    ]
    stars = ", ".join(f"{'*' * count} p < {level}" for count, level in enumerate(STARS, 1))
    return Report.of([Section("", blocks, [f"Standard errors in parentheses. {stars}"])])
