"""The tables of the answers to a fit's questions: terms, estimates, means and slopes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from orthofit._design.design import Design
from orthofit._input.arrays import Array
from orthofit._input.numbers import DURATIONS, TIMES
from orthofit._report.drawing import as_dates
from orthofit._report.frames import as_frame
from orthofit._report.sections import Section

MOST_IN_A_NOTE = 8
"""The most names that a note or the title of a plot lists."""


def in_brief(items: Sequence[str], most: int = MOST_IN_A_NOTE) -> str:
    """Return up to ``most`` of the ``items`` as a list in a sentence, with a count of the rest."""
    rest = len(items) - most
    return ", ".join(items[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def spelt_number(value: float, unit: str | None) -> str:
    """Return the value of an input as text. Dates and durations are held as days."""
    if unit == DURATIONS:
        return f"{value:.6g} days"
    if unit in TIMES and np.isfinite(value):
        return (
            str(as_dates(np.array(value)).astype("M8[m]")).replace("T", " ").removesuffix(" 00:00")
        )
    return f"{value:.6g}"


def long_frame(
    design: Design, labels: Mapping[str, Sequence[Any]], columns: Mapping[str, Array], backend: Any
) -> Any:
    """Return a data frame with a row for each target and each name in ``labels["name"]``.

    Each of ``labels`` has an entry for each name. Each of ``columns`` has a row for each name, and
    a column for each target.
    """
    targets = design.targets.labels("y")
    table: dict[str, Any] = {name: list(values) * len(targets) for name, values in labels.items()}
    if not design.targets.is_vector:
        table = {"target": [target for target in targets for _ in labels["name"]], **table}
    return as_frame(table | {name: values.T.ravel() for name, values in columns.items()}, backend)


def _shared_df(df: Array) -> float | None:
    """Return the degrees of freedom that all rows of a table have, or None if they differ."""
    known = df[~np.isnan(df)]
    if not len(known):
        return np.nan
    return float(known[0]) if (known == known[0]).all() else None


def estimate_sections(
    title: str,
    names: Sequence[str],
    targets: Sequence[str],
    columns: Mapping[str, Array],
    notes: list[str],
    errors: Sequence[str],
) -> list[Section]:
    """Return the table of some estimates for each target.

    Each of ``columns`` has a row for each of ``names``, and a column for each target.
    """
    formats = {"estimate": ".6g", "p": ".3g", "lower": ".5g", "upper": ".5g"}
    sections = []
    for i, target in enumerate(targets):
        df = _shared_df(columns["df"][:, i])
        shown = {
            name: values[:, i] for name, values in columns.items() if name != "df" or df is None
        }
        headings = {"lower": "2.5%", "upper": "97.5%", "t": "z" if df == np.inf else "t"}
        head = ["", *(headings.get(name, name) for name in shown)]
        rows = [
            [
                name,
                *(
                    format(values[j], formats.get(column, ".4g"))
                    for column, values in shown.items()
                ),
            ]
            for j, name in enumerate(names)
        ]
        on_df = f"; t on {round(df, 2):,.10g} df" if df is not None and np.isfinite(df) else ""
        below = [*notes, f"Standard errors: {errors[i]}{on_df}"]
        if np.isnan(shown["estimate"]).any():
            below.append("nan: the data cannot identify this.")
        sections.append(Section(f"{target}: {title}", [[head], rows], below))
    return sections


def term_sections(
    kind: int,
    names: Sequence[str],
    targets: Sequence[str],
    columns: Mapping[str, Array],
    notes: list[str],
    errors: Sequence[str],
) -> list[Section]:
    """Return the table of `Fit.anova` for each target.

    ``df_resid`` and ``rss`` have a value for each target. The other ``columns`` have a row for each
    of ``names`` too.
    """
    sections = []
    for i, target in enumerate(targets):
        df = _shared_df(columns["df_denom"][:, i])
        shown = {"df": ("df", ",.10g"), "sum_sq": ("sum sq", ".6g"), "statistic": ("F", ".6g")}
        has_sums = not np.isnan(columns["sum_sq"][:, i]).all()
        if not has_sums:
            del shown["sum_sq"]
        if df is None:
            shown["df_denom"] = ("on df", ".4g")
        shown["pvalue"] = ("p", ".3g")
        head = ["", *(heading for heading, _ in shown.values())]
        rows = [
            [name, *(format(columns[field][j, i], spec) for field, (_, spec) in shown.items())]
            for j, name in enumerate(names)
        ]
        df_resid = columns["df_resid"][i]
        residual = ["residual", f"{round(df_resid, 2):,.10g}"]
        if has_sums:
            residual.append(f"{columns['rss'][i]:.6g}")
        residual += [""] * (len(head) - len(residual))
        is_other_df = df is not None and np.isfinite(df) and df != df_resid
        on_df = f"; F on {df:,.6g} df" if is_other_df else ""
        title = f"{target}: analysis of variance, type {kind}"
        sections.append(
            Section(
                title, [[head], rows, [residual]], [*notes, f"Standard errors: {errors[i]}{on_df}"]
            )
        )
    return sections
