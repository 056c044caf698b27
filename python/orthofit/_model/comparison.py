"""`anova` and `compare`."""

import itertools
from collections.abc import Iterable, Mapping

import numpy as np

from orthofit import _orthofit
from orthofit._formula.variables import sources_of
from orthofit._input.arrays import Array
from orthofit._model.fit import Fit
from orthofit._report.comparison import anova_sections, comparison
from orthofit._report.sections import Report


class Anova(Report):
    """The table of `anova`. Each array has a row for each fit, the smallest first.

    Attributes
    ----------
    df_resid, rss : ndarray
    df, statistic, pvalue : ndarray
        The degrees of freedom that a fit adds to the one before, its F and the p-value. NaN for the
        first.
    """

    df_resid: Array
    rss: Array
    df: Array
    statistic: Array
    pvalue: Array


def _checked(fits: Iterable[object], least: int, call: str) -> list[Fit]:
    found = list(fits)
    if others := [each for each in found if not isinstance(each, Fit)]:
        raise TypeError(f"{call} takes fits, not {type(others[0]).__name__}")
    if len(found) < least:
        raise ValueError(f"{call} needs at least {('one fit', 'two fits')[least - 1]}")
    return found  # type: ignore[return-value]


def _sources(fit: Fit) -> set[str] | None:
    """The names of the columns that a fit uses, if they have any."""
    formula, names, factors = fit._design.formula, fit._design.inputs.names, fit._effects.factors
    absorbed = {name for each in factors for name in each.columns or ()}
    if formula is not None:
        return absorbed.union(sources_of(itertools.chain(formula.inputs, *formula.absorbed)))
    if names is None or not all(each.columns for each in factors):
        return None
    return absorbed.union(names)


def anova(*fits: Fit) -> Anova:
    """Test each of some nested fits against the next smaller, by F. They must be of the same rows.

    The largest gives the variance of the errors, which must be classical or known.

    Returns
    -------
    Anova
        A table like that of `Fit.summary`. It also has the arrays ``df_resid``, ``rss``, ``df``,
        ``statistic`` and ``pvalue``, with a row for each fit, the smallest first.
    """
    given = _checked(fits, 2, "anova")
    for fit in given:
        fit._require_inference("anova")
        if (
            fit._method.cov_type not in ("classical", "known", "GLS")
            or fit._method.cov_type != given[0]._method.cov_type
        ):
            raise ValueError(
                "anova compares sums of squares, so its fits must all have classical errors "
                f"or all have known ones, not {fit._method.cov_type!r}; "
                "use the larger fit's test instead"
            )
    order = sorted(range(len(given)), key=lambda i: -np.sum(given[i].df_resid))
    nested = [given[i] for i in order]
    tests = np.stack(_orthofit.Fitted.nested([fit._core for fit in nested]), axis=-1)
    pairs = itertools.pairwise(map(_sources, nested))
    lacking = sorted({name for a, b in pairs if a is not None and b is not None for name in a - b})
    notes = [
        f"Only a smaller fit uses {name!r}: the test holds if the larger spans it."
        for name in lacking
    ]
    statistic, df, _, pvalue = np.insert(tests, 0, np.nan, axis=1)
    columns = {name: np.stack([fit._core[name] for fit in nested]) for name in ("df_resid", "rss")}
    columns |= {"df": df, "statistic": statistic, "pvalue": pvalue}
    design = nested[-1]._design
    formulas = [fit._design.formula for fit in given]
    labels = [f"({i + 1}) {own.text}" if (own := formulas[i]) else f"({i + 1})" for i in order]
    table = Anova.of(anova_sections(labels, design.targets.labels("y"), columns, notes))
    vars(table).update({name: design.by_target(values) for name, values in columns.items()})
    return table


def compare(fits: Iterable[Fit] | Mapping[str, Fit]) -> Report:
    """Return a table of fits side by side, as a paper has them. A dict's keys head the columns.

    It is text, and HTML in a notebook, and has ``to_html()``, ``to_latex()`` and ``to_markdown()``.
    """
    if isinstance(fits, Fit):
        raise TypeError("compare takes a list of fits, or a dict of them")
    given = _checked(fits.values() if isinstance(fits, Mapping) else fits, 1, "compare")
    labels = (
        map(str, fits) if isinstance(fits, Mapping) else (f"({i + 1})" for i in range(len(given)))
    )
    return comparison([(label, fit._described()) for label, fit in zip(labels, given, strict=True)])
