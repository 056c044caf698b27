"""Estimates of linear functions of the coefficients, and `Fit.estimate`."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from orthofit import _orthofit
from orthofit._errors import listing, warn
from orthofit._input.arrays import Array
from orthofit._input.hypothesis import as_text, read_hypothesis
from orthofit._lazy import lazy
from orthofit._model.inference import read_confidence_level
from orthofit._model.questions.subject import Subject
from orthofit._model.questions.terms import split_outside_brackets
from orthofit._report.answer_plot import Profile, plot_estimates
from orthofit._report.answers import estimate_sections, long_frame
from orthofit._report.sections import LazyReport, Section
from orthofit._report.shortfalls import example_without_variance, for_targets

MOST_PAIRS = 1_000_000
"""The most comparisons that `Estimates.pairs` makes."""


class Caption(NamedTuple):
    """The words that go with some estimates."""

    title: str
    """What they are, such as "means by tension"."""
    notes: list[str]
    """What is held fixed or averaged over."""
    levels: Mapping[str, Sequence[Any]] = {}
    """For each factor that the estimates go by, the level of each estimate."""
    profile: Profile | None = None
    """How they are drawn against the levels of a factor, if they are means."""


class Comparable(NamedTuple):
    """Linear functions of the coefficients, from which `Estimates.pairs` takes differences.

    They are listed a family at a time, and only the members of one family are compared.
    """

    rows: Array
    """The weights of each function, on the columns that the core's ``mean_rows`` refers to."""
    members: list[str]
    """The name of each member of a family."""
    families: list[str]
    """The name of each family, which is empty if there is only one."""


class Estimates(LazyReport):
    """Estimates with their standard errors, from `Fit.estimate`, `Fit.means` or `Fit.slopes`.

    They print as a table, as `Fit.summary` does. Each array has an entry for each of `names`. If
    the fit has several targets, it ends with their axes too.

    Attributes
    ----------
    names : list of str
        What each estimate is of.
    estimate, stderr : ndarray
        The estimates and their standard errors. Both are NaN where the data do not identify one.
    df : ndarray
        The degrees of freedom of each t statistic.
    """

    __module__ = "orthofit"

    def __init__(
        self,
        fit: Subject,
        names: list[str],
        fields: Array,
        caption: Caption,
        comparable: Comparable | None = None,
        adjustment: tuple[str | None, int] = (None, 0),
    ) -> None:
        """Take the core's ``fields``, which are a value, an error and a df for each estimate.

        For pairs, ``adjustment`` has the argument ``adjust`` and the size of a family.
        """
        self._fit = fit
        self._caption = caption
        self._comparable = comparable
        self._adjustment = adjustment
        self._estimate, self._stderr, self._df = fields[0::3], fields[1::3], fields[2::3]
        self.names = names
        self.estimate = fit._design.by_target(self._estimate)
        self.stderr = fit._design.by_target(self._stderr)
        self.df = fit._design.by_target(self._df)
        self._warn()

    def _warn(self) -> None:
        """Say why any estimate or standard error is NaN."""
        lacks_error = np.isnan(self._stderr)
        if not lacks_error.any():
            return
        design, core = self._fit._design, self._fit._core
        lacks_estimate = np.isnan(self._estimate)
        causes = {"the data cannot identify {}, so the estimate is NaN": lacks_estimate}
        if not (design.absorbs and self._caption.profile):
            # Means have no errors beside absorbed effects, which their table says.
            without_variance = (
                "the covariance gives no variance for {}, as when "
                f"{example_without_variance(self._fit._method)}, so the standard error is NaN"
            )
            causes[without_variance] = lacks_error & ~lacks_estimate & (core["df_resid"] > 0)
        for cause, applies in causes.items():
            applies = applies & ~np.isnan(core["rss"])
            if chosen := np.flatnonzero(applies.any(axis=1)).tolist():
                targets = for_targets(design, applies.any(axis=0))
                warn(cause.format(listing(self.names, chosen)) + targets)

    @lazy
    def _t(self) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self._estimate / self._stderr)

    @lazy
    def _p(self) -> Array:
        return _orthofit.judge_t_values(self._t, self._df, *self._adjustment)

    def _limits(self, level: float) -> tuple[Array, Array]:
        # Given a level, the core reads its first argument only to count the entries that are not
        # NaN. The errors are passed, since an exact fit has those even where it has no t value.
        margins = _orthofit.judge_t_values(self._stderr, self._df, *self._adjustment, level)
        margins *= self._stderr
        return self._estimate - margins, self._estimate + margins

    @property
    def tvalues(self) -> Array:
        """The t statistics, ``estimate / stderr``."""
        return np.asarray(self._fit._design.by_target(self._t))

    @property
    def pvalues(self) -> Array:
        """The two-sided p-values against zero. Those of `pairs` are adjusted as it was asked."""
        return np.asarray(self._fit._design.by_target(self._p))

    def conf_int(self, level: float = 0.95) -> Array:
        """Return the lower and the upper confidence limit of each estimate, at ``level``.

        For ``n`` estimates the shape is ``(n, 2)``, or ``(n, 2, k)`` with ``k`` targets. The limits
        of adjusted `pairs` are simultaneous: ``level`` is the chance that all of a family cover.
        """
        limits = self._limits(read_confidence_level(level))
        return np.asarray(self._fit._design.by_target(np.stack(limits, axis=1)))

    def pairs(self, adjust: Literal["tukey", "holm"] | None = "tukey") -> "Estimates":
        """Return the difference for each pair of levels, as the earlier one minus the later one.

        Means are compared within each level of ``by``. The slopes of each input are compared
        between the levels of ``by``. Each such set of comparisons is a family.

        Parameters
        ----------
        adjust : {"tukey", "holm", None}
            How p-values and confidence limits are adjusted for the number of comparisons in a
            family. "holm" gives Holm's p-values and Bonferroni's limits. None adjusts nothing.
        """
        if not (adjust is None or (isinstance(adjust, str) and adjust in _ADJUSTMENTS)):
            raise ValueError(f'adjust must be "tukey", "holm" or None, not {adjust!r}')
        if self._comparable is None:
            raise ValueError(
                "pairs compares means, or slopes between the levels of by; for any other "
                "difference, write it out in the fit's estimate"
            )
        rows, members, families = self._comparable
        if len(members) < 2:
            raise ValueError(f"there is only {members[0]!r}, so there are no pairs")
        count = len(families) * len(members) * (len(members) - 1) // 2
        if count > MOST_PAIRS:
            raise ValueError(f"there are {count:,} pairs, and the limit is {MOST_PAIRS:,}")
        differences = [f"{a} - {b}" for a, b in itertools.combinations(members, 2)]
        names = [within(name, family) for family in families for name in differences]
        notes = [note for note in self._caption.notes if note != ABSORBED_IN_MEANS]
        if adjust is not None:
            each = ", in each family" if len(families) > 1 else ""
            notes.append(_ADJUSTMENTS[adjust] + each + ".")
        return Estimates(
            self._fit,
            names,
            _orthofit.estimates(self._fit._core, rows, are_plain=False, members=len(members)),
            Caption(f"differences of {self._caption.title}", notes),
            adjustment=(adjust, len(members)),
        )

    def _columns(self, level: float) -> dict[str, Array]:
        lower, upper = self._limits(level)
        columns = {"estimate": self._estimate, "stderr": self._stderr, "df": self._df}
        return columns | {"t": self._t, "p": self._p, "lower": lower, "upper": upper}

    def _sections(self) -> list[Section]:
        fit = self._fit
        return estimate_sections(
            self._caption.title,
            self.names,
            fit._design.targets.labels("y"),
            self._columns(0.95),
            self._caption.notes,
            [target.errors for target in fit._described()],
        )

    def to_frame(self, backend: Any = "pandas", level: float = 0.95) -> Any:
        """Return a data frame with a row for each estimate of each target.

        Its columns are ``name``, ``estimate``, ``stderr``, ``df``, ``t``, ``p``, and the confidence
        limits ``lower`` and ``upper`` at ``level``. Estimates for the levels of factors also have a
        column for each factor. ``backend`` and the column ``target`` are as in `Fit.to_frame`.
        """
        columns = self._columns(read_confidence_level(level))
        labels: dict[str, Sequence[Any]] = {"name": self.names}
        for factor, levels in self._caption.levels.items():
            is_taken = factor in (*columns, "name", "target")
            labels[f"{factor} (level)" if is_taken else factor] = levels
        return long_frame(self._fit._design, labels, columns, backend)

    def plot(self, ax: Any = None, level: float = 0.95) -> Any:
        """Draw the estimates with their confidence limits at ``level``, and return the axes.

        Means are drawn against their levels, with a line for each level of ``by``. Other estimates
        are drawn one below another, beside a line at zero. A caption says what was held fixed or
        averaged over. If ``ax`` is None, a new figure is made.
        """
        level = read_confidence_level(level)
        caption = self._caption
        bars = [] if np.isnan(self._stderr).all() else [f"Bars are {100 * level:g}% limits."]
        return plot_estimates(
            ax,
            self.names,
            self._fit._design.targets.labels("y"),
            (self._estimate, *self._limits(level)),
            caption.title,
            caption.notes + bars,
            caption.profile,
        )


_ADJUSTMENTS = {
    "tukey": "P-values and limits are Tukey's",
    "holm": "P-values are Holm's and limits are Bonferroni's",
}

ABSORBED_IN_MEANS = "Absorbed effects are at their mean, so only differences have standard errors."
"""The note on the means of a fit with absorbed effects."""


def within(name: str, family: str) -> str:
    """Return the name of an estimate within some levels, if there are any."""
    return f"{name} | {family}" if family else name


def _spelt_function(row: Array, value: float, names: Sequence[str]) -> str:
    """Return ``row @ coef - value`` as text, such as ``a - 2 * b``."""
    terms = [(row[j], names[j]) for j in np.flatnonzero(row).tolist()]
    if value or not terms:
        terms.append((-value, ""))
    text = ""
    for weight, name in terms:
        size = f"{abs(weight):g}"
        text += " - " if weight < 0 else " + "
        if not name:
            text += size
        elif abs(weight) == 1:
            text += name
        else:
            text += f"{size} * {name}"
    return text[3:] if text.startswith(" + ") else f"-{text[3:]}"


def estimate_functions(fit: Subject, functions: Any, q: Any) -> Estimates:
    """Return the result of `Fit.estimate`."""
    coefficients = fit._design.names
    r, values = read_hypothesis(functions, q, coefficients)
    names = []
    if isinstance(functions, str):
        names = [functions] if len(r) == 1 else split_outside_brackets(functions, ",")
    elif as_text(functions) is not None:
        names = list(functions)
    elif hasattr(functions, "columns") and hasattr(functions, "iloc"):
        names = [label for label in functions.index if isinstance(label, str)]
    if len(names) != len(r) or (as_text(functions) and any("=" in name for name in names)):
        names = [_spelt_function(*each, coefficients) for each in zip(r, values, strict=True)]
    fields = _orthofit.estimates(fit._core, r, are_plain=True)
    fields[0::3] -= values[:, np.newaxis]
    return Estimates(fit, names, fields, Caption("estimates", []))
