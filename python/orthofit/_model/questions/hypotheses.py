"""`Fit.test` and `Fit.anova`."""

import difflib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from orthofit import _orthofit
from orthofit._errors import listing, warn
from orthofit._input.arrays import Array
from orthofit._input.hypothesis import as_text, read_hypothesis
from orthofit._model.questions.subject import Subject, unknown_name
from orthofit._model.questions.terms import (
    Component,
    ModelTerms,
    Removals,
    split_outside_brackets,
)
from orthofit._report.answers import long_frame, term_sections
from orthofit._report.sections import LazyReport, Section
from orthofit._report.shortfalls import for_targets, warn_of_untested, why_untested


class WaldTest(NamedTuple):
    """The result of `Fit.test`. Each number has a value for each target, if there are several."""

    statistic: Any
    df: tuple[int, Any]
    """The degrees of freedom of F's numerator and denominator.

    The second is infinite if the errors are of known size.
    """
    pvalue: Any


class _TermTests(NamedTuple):
    """Tests of terms. Each array has a row for each term, and a column for each target."""

    sum_sq: Array
    statistic: Array
    df: Array
    df_denom: Array
    pvalue: Array


def _test_terms(fit: Subject, terms: ModelTerms, sequences: Sequence[Removals]) -> _TermTests:
    """Test the terms of some sequences of removals, in the order in which those list them."""
    positions: dict[Component, range] = {}
    blocks = []
    end = 0
    for assumed, tested in sequences:
        for component in itertools.chain(assumed, *tested):
            if component not in positions:
                blocks.append(terms.functions(component))
                positions[component] = range(end, end + len(blocks[-1]))
                end += len(blocks[-1])

    def functions_in(components: list[Component]) -> list[int]:
        return [function for component in components for function in positions[component]]

    listed = [
        (functions_in(assumed), list(map(functions_in, tested))) for assumed, tested in sequences
    ]
    count = sum(len(tested) for _, tested in listed)
    targets = fit._design.targets.width
    if not end:
        zeros, undefined = np.zeros((count, targets)), np.full((count, targets), np.nan)
        return _TermTests(zeros, undefined, zeros, undefined, undefined)
    fields, pvalue = _orthofit.term_tests(fit._core, np.concatenate(blocks), listed)
    # The core gives four rows for each term, in the order of the fields of `_TermTests`.
    return _TermTests(fields[0::4], fields[1::4], fields[2::4], fields[3::4], pvalue)


def _terms_named_in(text: str, terms: ModelTerms, coefficients: list[str]) -> list[int] | None:
    """Return the terms that ``text`` lists, or None if it is meant as equations."""
    pieces = [text] if text in terms.names else split_outside_brackets(text, ",")
    found = list(map(terms.find, pieces))
    if None not in found:
        return list(dict.fromkeys(i for i in found if i is not None))
    for piece, position in zip(pieces, found, strict=True):
        if position is None and piece not in coefficients and "=" not in piece:
            nearest = difflib.get_close_matches(piece, [*coefficients, *terms.names], 1, 0.5)
            if nearest and nearest[0] not in coefficients:
                raise unknown_name("term", piece, terms.names) from None
    return None


def wald_test(fit: Subject, hypothesis: Any, q: Any) -> WaldTest:
    """Return the result of `Fit.test`."""
    design, core = fit._design, fit._core
    try:
        r, values = read_hypothesis(hypothesis, q, design.names)
    except ValueError:
        # Text that is not equations in the coefficients may name whole terms instead.
        text = as_text(hypothesis)
        if text is None:
            raise
        terms = ModelTerms(design)
        chosen = _terms_named_in(text, terms, design.names)
        if chosen is None:
            raise
        tests = _test_terms(fit, terms, [terms.marginal(chosen, keeps_higher_terms=False)])
        _, statistic, counts, df, pvalue = (field[0] for field in tests)
        is_identified = counts > 0
        counts = np.nan_to_num(counts)
    else:
        (statistic, counts, df, pvalue), is_identified = core.test(r, values.tolist())
    if (is_nan := np.isnan(statistic)).any():
        is_nan &= _has_residuals(fit) | (_is_fitted(fit) & ~is_identified)
        warn_of_untested(design, core, fit._method, is_nan, ~is_identified)
    # A term has a count for each target only if their gaps or their smooths differ.
    counts = counts.astype(np.int64)
    count = int(counts[0]) if (counts == counts[0]).all() else design.by_target(counts)
    statistic, df, pvalue = map(design.by_target, (statistic, df, pvalue))
    return WaldTest(statistic, (count, df if df.ndim else float(df)), pvalue)


def _is_fitted(fit: Subject) -> Array:
    return np.asarray(~np.isnan(fit._core["rss"]))


def _has_residuals(fit: Subject) -> Array:
    """Return whether each target was fitted, with a known sigma or residual df to estimate one."""
    return np.asarray(_is_fitted(fit) & ((fit._core["df_resid"] > 0) | fit._method.is_known))


class TermTable(LazyReport):
    """The table of `Fit.anova`, which prints as `Fit.summary` does.

    Each array has a row for each term, and then the axes of the targets, if there are several.

    Attributes
    ----------
    names : list of str
        The names of the terms.
    df : ndarray
        The number of restrictions that are tested, which counts only those that the data identify.
    sum_sq : ndarray
        The rise in the residual sum of squares when the term is removed, whatever the covariance.
    statistic, pvalue : ndarray
        Wald's F under the fit's covariance, and its p-value.
    df_denom : ndarray
        The degrees of freedom of F's denominator.
    """

    def __init__(
        self, fit: Subject, names: list[str], tests: _TermTests, kind: int, notes: list[str]
    ) -> None:
        self._fit = fit
        self._tests = tests
        self._kind = kind
        self._notes = notes
        self.names = names
        self.sum_sq, self.statistic, self.df, self.df_denom, self.pvalue = map(
            fit._design.by_target, tests
        )

    def _sections(self) -> list[Section]:
        fit = self._fit
        return term_sections(
            self._kind,
            self.names,
            fit._design.targets.labels("y"),
            self._tests._asdict() | {name: fit._core[name] for name in ("df_resid", "rss")},
            self._notes,
            [target.errors for target in fit._described()],
        )

    def to_frame(self, backend: Any = "pandas") -> Any:
        """Return a data frame with a row for each term of each target, as `Fit.to_frame` does."""
        fields = ("df", "sum_sq", "statistic", "df_denom", "pvalue")
        columns = {name: getattr(self._tests, name) for name in fields}
        return long_frame(self._fit._design, {"name": self.names}, columns, backend)


_KINDS_OF_TABLE = {
    1: "Each term is tested after those above it.",
    2: "Each term is tested after all that do not contain it.",
    3: "Each term is tested after all the others, with equal weights on their levels.",
}


def term_table(fit: Subject, kind: Any) -> TermTable:
    """Return the result of `Fit.anova`."""
    if isinstance(kind, bool) or not isinstance(kind, (int, np.integer)) or not 1 <= kind <= 3:
        raise ValueError(f"type must be 1, 2 or 3, not {kind!r}")
    design, method = fit._design, fit._method
    terms = ModelTerms(design)
    notes = [_KINDS_OF_TABLE[int(kind)]]
    if kind == 1:
        tests = _test_terms(fit, terms, [terms.sequential()])
        tests = _TermTests(*(field[::-1] for field in tests))
    else:
        each = [terms.marginal([i], keeps_higher_terms=kind == 3) for i in range(len(terms.names))]
        tests = _test_terms(fit, terms, each)
    if kind == 3 and terms.has_slopes_by_level():
        notes.append("A term that a number multiplies elsewhere is tested where that number is 0.")
    if design.smooths:
        notes.append("A smooth is tested in the directions that its penalty shrinks least.")
    is_stored_without_classical = not (method.has_diagnostics or method.cov_type == "classical")
    # A fit that does not minimise the residual sum of squares gives no term a share of it.
    if is_stored_without_classical or design.endogenous_names or not method.is_least_squares:
        tests = tests._replace(sum_sq=np.full_like(tests.sum_sq, np.nan))
    _warn_of_untested_terms(fit, terms.names, tests)
    return TermTable(fit, terms.names, tests, int(kind), notes)


def _warn_of_untested_terms(fit: Subject, names: list[str], tests: _TermTests) -> None:
    is_nan = np.isnan(tests.statistic)
    if not is_nan.any():
        return
    is_identified = tests.df > 0
    is_exact = fit._core["sigma"] == 0
    causes = {
        "the data identify nothing beyond the other terms": tests.df == 0,
        "the fit was stored without the dependencies among its columns; fit it again": (
            np.isnan(tests.df) & _has_residuals(fit)
        ),
        "the target is constant or is fitted exactly without it": is_identified & is_exact,
        why_untested(fit._method): is_identified & ~is_exact & _has_residuals(fit),
    }
    for cause, applies in causes.items():
        if chosen := np.flatnonzero((is_nan & applies).any(axis=1)).tolist():
            targets = for_targets(fit._design, (is_nan & applies).any(axis=0))
            warn(f"the test of {listing(names, chosen)} is NaN{targets}: {cause}")
