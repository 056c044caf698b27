"""The warnings that say why some result of a fit is NaN, or is not identified by the data."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._design.method import Method
from orthofit._errors import MOST_LISTED, listing, noise_message, warn, warn_of_rank
from orthofit._input.arrays import Array
from orthofit._terms.levels import Levels

MOST_WARNINGS = 10
"""The most warnings of deficient rank from one fit.

Each group of targets that has its own gaps may have a warning of its own.
"""


def _listing_of_targets(design: Design, targets: list[int]) -> str:
    """Return `listing` for some targets, without naming the millions that a cube may have."""
    return listing({j: design.targets.label("y", j) for j in targets[:MOST_LISTED]}, targets)


def _warn_of_targets(design: Design, core: _orthofit.Fitted, min_obs: int | None) -> None:
    """Warn once of each reason for which some of several targets have NaN.

    Whoever gives ``min_obs`` expects short targets, so those count only if all are short.
    """
    if min_obs is not None and (most := core["nobs"].max()) < min_obs:
        warn_of_rank(
            f"no target has more than {most:,} observations, and min_obs is {min_obs:,}, so the "
            "results are NaN"
        )
    if design.targets.width == 1:
        return
    if empty := np.flatnonzero(core["nobs"] == 0).tolist():
        tasks = core.refused_tasks()
        unobserved = [target for target in empty if tasks[target] is None]
        if unobserved and min_obs is None:
            warn_of_rank(
                "these targets have no observations, so their results are NaN: "
                + _listing_of_targets(design, unobserved)
            )
        if refused := [target for target in empty if tasks[target] is not None]:
            warn(
                f"a few rows are too large beside the others for {tasks[refused[0]]} in "
                f"{_listing_of_targets(design, refused)}, whose results are NaN; make fill "
                'values NaN, and pass missing="drop"',
                RuntimeWarning,
            )
    if with_lost_rank := core.targets_with_lost_rank():
        warn_of_rank(
            f"{len(with_lost_rank):,} of {design.targets.width:,} targets cannot identify some "
            "coefficients from the rows that their gaps leave, so those are NaN. The first is "
            f"{design.targets.label('y', with_lost_rank[0])!r}"
        )


def warn_of_lone_levels(design: Design) -> None:
    """Name each factor that has no columns, since only one of its levels is observed."""
    for j, labels in design.inputs.levels.items():
        if len(labels.values) == 1 and any(
            isinstance(term, Levels) and term.is_reduced and j in columns
            for term, _, columns in design.parts()
        ):
            warn_of_rank(
                f"{design.inputs.label('x', j)!r} has only the level {labels.values[0]!r} among "
                "the observations, so it has no columns and its effect cannot be estimated"
            )


def _rank_message(design: Design, deficiency: dict[str, Any]) -> str:
    """Return the warning for one of the core's reports of deficient rank."""
    message = f"the design has rank {deficiency['rank']} for {len(design.names)} columns. "
    noise = deficiency["noise"]
    constant = deficiency["constant"]
    absorbed = constant if design.absorbs else []
    if dependent := [j for j in deficiency["aliased"] if j not in noise + absorbed]:
        message += (
            f"Dependent or zero: {listing(design.names, dependent)}. The data cannot "
            "identify their coefficients, so the shortest solution is given. "
        )
    if absorbed:
        names = listing(design.names, absorbed)
        message += f"The fixed effects absorb {names}, so each has the coefficient 0. "
    elif constant:
        message += (
            f"{design.names[constant[0]]!r} is constant, like the intercept: "
            "leave it out, or pass intercept=False. "
        )
    if noise:
        message += noise_message(design.names, noise)
    return message.removesuffix(". ")


def for_targets(design: Design, is_marked: ArrayLike) -> str:
    """Return the words that name the marked targets, if the fit has several."""
    if design.targets.width == 1:
        return ""
    return f" for {_listing_of_targets(design, np.flatnonzero(is_marked).tolist())}"


def warn_of_no_density(design: Design, core: _orthofit.Fitted) -> None:
    """Warn if the rows give a quantile no standard error for a coefficient that they identify."""
    is_lacking = np.isnan(core["stderr"])
    if not is_lacking.any():
        return
    is_lacking &= ~np.isnan(core["sigma"])
    for target, aliased in enumerate(core.aliased()):
        is_lacking[aliased, target] = False
    if lacking := np.flatnonzero(is_lacking.any(axis=1)).tolist():
        warn(
            f"the standard error of {listing(design.names, lacking)} is NaN"
            f"{for_targets(design, is_lacking.any(axis=0))}: the rows give no density at the "
            "quantile. It is too extreme for so few rows, or many values of y are tied there",
            RuntimeWarning,
        )


def _warn_of_zero_scale(design: Design, core: _orthofit.Fitted) -> None:
    """Warn if a robust fit passes through most of the rows, but not through all."""
    is_zero = core["scale"] == 0
    if is_zero.any() and (is_zero := is_zero & (core["sigma"] > 0)).any():
        warn(
            f"more than half of the residuals are zero{for_targets(design, is_zero)}, so the "
            "scale is 0. The fit passes through those rows, and its standard errors are NaN",
            RuntimeWarning,
        )


def warn_of_shortfalls(
    design: Design, core: _orthofit.Fitted, method: Method, min_obs: int | None = None
) -> None:
    """Warn of a new fit's NaN targets, deficient rank, and variances that are zero or negative."""
    _warn_of_targets(design, core, min_obs)
    warn_of_lone_levels(design)
    # Targets that were fitted apart may have the same deficiency, which is told once.
    messages = [_rank_message(design, found) for found in core.deficiencies(MOST_WARNINGS)]
    for message in dict.fromkeys(messages):
        warn_of_rank(message)
    if method.tuning is not None:
        _warn_of_zero_scale(design, core)
    elif method.loss == "quantile" and method.has_inference:
        warn_of_no_density(design, core)
    if without_variance := core.without_variance():
        if method.clusters:
            where = "sum to zero in every cluster"
            example = "there is a coefficient for each cluster"
        else:
            where = "are zero"
            example = "a level has one row"
        warn(
            f"the variance is identically 0 for {listing(design.names, without_variance)}, so the "
            f"standard error is NaN. The residuals that would estimate it {where}, "
            f"as when {example}",
            RuntimeWarning,
        )
    if len(method.clusters) > 1 and (negative := _otherwise_without_stderr(core)):
        warn(
            "with several clusterings, the variance is negative for "
            f"{listing(design.names, negative)}, so the standard error is NaN; "
            "cluster one way, by the factor with fewest levels",
            RuntimeWarning,
        )
    if method.cov_type in ("CR2", "CR3") and (on_one := _otherwise_without_stderr(core)):
        warn(
            "without one of the clusters, the others cannot identify "
            f"{listing(design.names, on_one)}, so the {method.cov_type} standard error is NaN, as "
            "when one cluster alone is treated or has a dummy",
            RuntimeWarning,
        )


def _otherwise_without_stderr(core: _orthofit.Fitted) -> list[int]:
    """Return the coefficients whose standard error is NaN, other than by aliasing or no variance.

    Those two causes have warnings of their own.
    """
    is_nan = np.isnan(core["stderr"]) & (core["sigma"] >= 0)
    is_nan[core.without_variance()] = False
    for target, aliased in enumerate(core.aliased()):
        is_nan[aliased, target] = False
    return list(np.flatnonzero(is_nan.any(axis=1)).tolist())


def example_without_variance(method: Method) -> str:
    """Return a common reason why a fit's covariance has no variance for an estimate."""
    if len(method.clusters) > 1:
        return "several clusterings make it negative, or a level is in one cluster alone"
    return "a level is in one cluster alone" if method.clusters else "a level has one row"


def why_untested(method: Method) -> str:
    """Return why restrictions that the data identify have no test, if the fit is not exact."""
    if method.cov_type == "CR2":
        return (
            "the clusters are too few, or too unequal, to test these restrictions under CR2, "
            f"as when {example_without_variance(method)}"
        )
    example = "they outnumber the clusters" if method.clusters else "a level has one row"
    if method.cov_type == "CR3":
        example += f" or {example_without_variance(method)}"
    return f"the covariance of these restrictions is not positive definite, as when {example}"


def warn_of_untested(
    design: Design, core: _orthofit.Fitted, method: Method, is_nan: Array, is_unidentified: Array
) -> None:
    """Say why a test is NaN for the targets that ``is_nan`` marks.

    ``is_unidentified`` marks the targets whose data do not identify the hypothesis.
    """
    is_exact = (core["sigma"] == 0) & ~is_unidentified
    causes = {
        "the rows cannot identify these coefficients as they are combined": is_unidentified,
        "the target is constant or is fitted exactly, and meets the restrictions": is_exact,
        why_untested(method): ~is_unidentified & ~is_exact,
    }
    for cause, applies in causes.items():
        if (is_affected := is_nan & applies).any():
            warn(f"{cause}, so the test is NaN{for_targets(design, is_affected)}")
