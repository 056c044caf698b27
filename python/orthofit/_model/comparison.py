"""`anova` and `compare`."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from orthofit import _orthofit
from orthofit._formula.variables import sources_of
from orthofit._input.arrays import Array
from orthofit._input.options import as_count, as_reals
from orthofit._model.fit import Fit
from orthofit._model.inference import require_inference, require_least_squares
from orthofit._model.questions.subject import unknown_name
from orthofit._model.questions.terms import ModelTerms
from orthofit._report.comparison import STARS, ComparisonStyle, anova_sections, comparison
from orthofit._report.sections import Report

MOST_DIGITS = 17
"""The number of significant digits that tells any two floats apart."""


class Anova(Report):
    """The table of `anova`. Each array has a row for each fit, the smallest first.

    Attributes
    ----------
    df_resid, rss : ndarray
        The residual degrees of freedom and the residual sum of squares.
    df, statistic, pvalue : ndarray
        The degrees of freedom that a fit adds to the one before, the F statistic of that addition,
        and its p-value. They are NaN for the first fit.
    """

    df_resid: Array
    rss: Array
    df: Array
    statistic: Array
    pvalue: Array


def _checked_fits(fits: Iterable[object], least: int, call: str) -> list[Fit]:
    """Return the fits given to the function ``call``, which needs ``least`` of them: 1 or 2."""
    listed = []
    for fit in fits:
        if not isinstance(fit, Fit):
            raise TypeError(f"{call} takes fits, not {type(fit).__name__}")
        listed.append(fit)
    if len(listed) < least:
        raise ValueError(f"{call} needs at least {'one fit' if least == 1 else 'two fits'}")
    return listed


def _sources(fit: Fit) -> set[str] | None:
    """Return the names of the columns that a fit uses, or None if some have no name."""
    design = fit._design
    factors = fit._effects.factors
    absorbed = {name for factor in factors for name in factor.columns or ()}
    if design.formula is not None:
        slopes = [(*slope.factor, slope.variable) for slope in design.formula.slopes]
        variables = itertools.chain(design.formula.inputs, *design.formula.absorbed, *slopes)
        return absorbed.union(sources_of(variables))
    if design.inputs.names is None or not all(factor.columns for factor in factors):
        return None
    return absorbed.union(design.inputs.names)


def _notes_on_nesting(nested: list[Fit]) -> list[str]:
    """Return a note for each column that a fit uses and the next larger fit does not."""
    only_in_smaller: set[str] = set()
    for smaller, larger in itertools.pairwise(map(_sources, nested)):
        if smaller is not None and larger is not None:
            only_in_smaller |= smaller - larger
    return [
        f"Only a smaller fit uses {name!r}: the test holds if the larger spans it."
        for name in sorted(only_in_smaller)
    ]


def anova(*fits: Fit) -> Anova:
    """Compare nested least-squares fits, by an F test of each against the next smaller one.

    The fits may be given in any order, and must be of the same rows. They must all have classical
    standard errors, or all have a known ``sigma``. The largest fit gives the variance of the
    errors. To test the terms of a single fit, use `Fit.anova`.

    Returns
    -------
    Anova
        A table like that of `Fit.summary`. It also has the arrays ``df_resid``, ``rss``, ``df``,
        ``statistic`` and ``pvalue``, with a row for each fit, the smallest first.
    """
    given = _checked_fits(fits, 2, "anova")
    for fit in given:
        require_inference(fit._method, "anova")
        require_least_squares(fit._method, "anova", "use the larger fit's test instead")
        if fit._design.endogenous_names:
            raise ValueError(
                "anova compares sums of squares, which two-stage least squares does not minimise; "
                "use the larger fit's test instead"
            )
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
    # The smallest fit is tested against nothing, so it gets NaN.
    statistic, df, _, pvalue = np.insert(tests, 0, np.nan, axis=1)
    columns = {name: np.stack([fit._core[name] for fit in nested]) for name in ("df_resid", "rss")}
    columns |= {"df": df, "statistic": statistic, "pvalue": pvalue}
    design = nested[-1]._design
    labels = []
    for i in order:
        formula = given[i]._design.formula
        labels.append(f"({i + 1}) {formula.text}" if formula else f"({i + 1})")
    notes = _notes_on_nesting(nested)
    table = Anova.of(anova_sections(labels, design.targets.labels("y"), columns, notes))
    vars(table).update({name: design.by_target(values) for name, values in columns.items()})
    return table


def _kept(names: list[str], fits: Sequence[Fit], keep: str | Iterable[str]) -> list[str]:
    """Return the coefficients among ``names`` that ``keep`` lists, by themselves or by term."""
    terms = [(ModelTerms(fit._design), fit._design.names) for fit in fits]
    kept: list[str] = []
    for entry in [keep] if isinstance(keep, str) else keep:
        if not isinstance(entry, str):
            raise TypeError(f"keep must list names, not {type(entry).__name__}")
        if entry in names:
            kept.append(entry)
            continue
        found = [
            coefficients[j] for of_fit, coefficients in terms for j in of_fit.columns_of(entry)
        ]
        if not found:
            known = [*names, *(name for of_fit, _ in terms for name in of_fit.names)]
            raise unknown_name("coefficient or term", entry, known, "no fit has the")
        kept += found
    return kept


def _star_levels(stars: bool | Sequence[float] | None) -> list[float]:
    if stars is None or isinstance(stars, (bool, np.bool_)):
        return list(STARS) if stars else []
    levels = np.atleast_1d(as_reals(stars, "stars"))
    if levels.ndim > 1 or not ((levels > 0) & (levels < 1)).all():
        raise ValueError(f"stars must be levels between 0 and 1, such as {STARS}, not {stars!r}")
    return sorted(set(levels.tolist()), reverse=True)


def compare(
    fits: Iterable[Fit] | Mapping[str, Fit],
    *,
    keep: str | Iterable[str] | None = None,
    rename: Mapping[str, str] | None = None,
    digits: int = 4,
    stars: bool | Sequence[float] | None = STARS,
) -> Report:
    """Return a table of several fits side by side, as a paper would print them.

    The table is a string, which a notebook shows as HTML. It also has the methods ``to_html()``,
    ``to_latex()`` and ``to_markdown()``.

    Parameters
    ----------
    fits : list or dict of Fit
        Each fit has a column for each of its targets. The keys of a dict are the headings.
    keep : str or list of str, optional
        The coefficients, or whole terms, to show, in that order. By default all are shown.
    rename : dict, optional
        New names for coefficients. Those of different fits share a row if they get the same name.
    digits : int
        The significant digits of coefficients and standard errors, from 1 to 17.
    stars : sequence of float, or False
        A coefficient gets a star for each of these levels that its p-value is below.
    """
    if isinstance(fits, Fit):
        raise TypeError("compare takes a list of fits, or a dict of them")
    if isinstance(fits, Mapping):
        given = _checked_fits(fits.values(), 1, "compare")
        labels = list(map(str, fits))
    else:
        given = _checked_fits(fits, 1, "compare")
        labels = [f"({i + 1})" for i in range(len(given))]
    if (digits := as_count(digits, "digits", 1)) > MOST_DIGITS:
        raise ValueError(f"digits must be at most {MOST_DIGITS}, not {digits}")
    if not (rename is None or isinstance(rename, Mapping)):
        raise TypeError(f"rename must be a dict of names, not {type(rename).__name__}")
    described = [fit._described() for fit in given]
    names = list(dict.fromkeys(name for targets in described for name in targets[0].shown))
    new_names = {str(name): str(label) for name, label in (rename or {}).items()}
    if unknown := [name for name in new_names if name not in names]:
        raise unknown_name("coefficient", unknown[0], names, "no fit has the")
    shown = names if keep is None else _kept(names, given, keep)
    style = ComparisonStyle(
        {name: new_names.get(name, name) for name in shown}, digits, _star_levels(stars)
    )
    return comparison(list(zip(labels, described, strict=True)), style)
