"""The tests of a fit's instruments, with their lines in a summary and their warnings."""

from typing import Any, NamedTuple

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._errors import listing, warn, warn_of_rank
from orthofit._input.arrays import Array
from orthofit._report.answers import in_brief

WEAK_F = 10
"""Instruments whose F is below this are weak, by Staiger and Stock's rule of thumb."""


class InstrumentTests(NamedTuple):
    """The tests of a fit with instruments.

    The first axis of each array has the statistic, its two degrees of freedom and the p-value. The
    last is that of the targets.
    """

    instruments: list[str]
    """The names of the columns of the excluded instruments."""
    weak_instruments: Array
    """This has a middle axis, for the endogenous columns."""
    sargan: Array
    wu_hausman: Array

    def notes(self, endogenous: list[str], target: int) -> list[str]:
        """Return the lines of a summary for one target."""
        notes = [f"Instrumented: {_some(endogenous)}; instruments: {_some(self.instruments)}"]
        for name, test in zip(endogenous, self.weak_instruments[..., target].T, strict=True):
            notes.append(f"Weak instruments for {name}: {_f_test(test)}")
        statistic, df, _, pvalue = self.sargan[:, target]
        if df > 0:
            notes.append(f"Sargan: chi²({df:.0f}) {statistic:.6g}, p {pvalue:.3g}")
        notes.append(f"Wu-Hausman: {_f_test(self.wu_hausman[:, target])}")
        return notes


def _some(names: list[str]) -> str:
    return in_brief(names, most=6)


def _f_test(test: Array) -> str:
    statistic, numerator_df, denominator_df, pvalue = test
    return f"F({numerator_df:.0f}, {denominator_df:.0f}) {statistic:.6g}, p {pvalue:.3g}"


def refuse_too_few(instruments: list[str], endogenous: list[str]) -> None:
    """Refuse a model with no endogenous column, or with fewer instruments than such columns."""
    if not endogenous:
        raise ValueError("the endogenous terms have no columns, as when a factor has one level")
    if len(instruments) < len(endogenous):
        raise ValueError(
            f"there are too few instruments: {len(instruments)} ({_some(instruments) or 'none'}) "
            f"for {len(endogenous)} endogenous ({_some(endogenous)}). Each endogenous column "
            "needs one of its own"
        )


def _why_redundant(first: Design, core: _orthofit.Fitted) -> str | None:
    """Say which instruments of a first stage add nothing to its other columns, if any do."""
    start = len(first.names) - len(first.instrument_names)
    for deficiency in core.deficiencies(1):
        redundant = [j for j in deficiency["aliased"] if j >= start]
        absorbed = [j for j in redundant if first.absorbs and j in deficiency["constant"]]
        causes = []
        if absorbed:
            causes.append(f"the fixed effects absorb {listing(first.names, absorbed)}")
        if dependent := [j for j in redundant if j not in absorbed]:
            others = "the controls and the other instruments"
            if first.absorbs:
                others = f"the fixed effects, {others}"
            causes.append(f"{others} span {listing(first.names, dependent)}")
        return ", and ".join(causes) or None
    return None


def warn_of_instruments(
    first: Design, second: Design, first_stages: list[dict[str, Any]], tests: InstrumentTests
) -> None:
    """Warn of instruments that are redundant or weak, and of targets that they do not identify.

    If they identify no target, that is an error.
    """
    endogenous = second.endogenous_names
    # The core gives no tests for a group of targets whose second stage it could not identify.
    failed = [stage for stage in first_stages if not stage["sargan"].size]
    if failed:
        cause = _why_redundant(first, failed[0]["fitted"])
        cause = cause or "beyond the controls, they do not predict each endogenous column apart"
        problem = f"the instruments cannot identify {listing(endogenous, range(len(endogenous)))}"
        if len(failed) == len(first_stages):
            raise ValueError(f"{problem}: {cause}")
        targets = sorted(target for stage in failed for target in stage["targets"])
        warn_of_rank(
            f"{problem} on the rows of {listing(second.targets.labels('y'), targets)}, whose "
            f"results are NaN: {cause}"
        )
    fitted = [stage for stage in first_stages if stage["sargan"].size]
    for stage in fitted:
        if cause := _why_redundant(first, stage["fitted"]):
            warn_of_rank(f"some instruments add nothing, and the tests do not count them: {cause}")
            break

    # The targets of a group share their first stage, so one of each group is enough.
    first_targets = [stage["targets"][0] for stage in fitted]
    statistics, count, df, _ = tests.weak_instruments[..., first_targets]
    is_singular = np.isnan(statistics) & (count > 0) & (df > 0)
    if untested := np.flatnonzero(is_singular.any(axis=1)).tolist():
        warn(
            f"the strength of the instruments is NaN for {listing(endogenous, untested)}, since "
            "the covariance of their coefficients is singular, as when they are as many as the "
            "clusters, that column is zero throughout a level, or the controls and the fixed "
            "effects leave nothing of it"
        )
    if weak := np.flatnonzero((statistics < WEAK_F).any(axis=1)).tolist():
        which = "first stage's F" if len(weak) == 1 else "least of their first stages' Fs"
        warn(
            f"the instruments are weak for {listing(endogenous, weak)}: the {which} is "
            f"{np.nanmin(statistics):.3g}, which is below {WEAK_F}. The estimates are then biased "
            "towards those of least squares, and their intervals may cover too seldom"
        )
