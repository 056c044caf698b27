"""The end of `cross_validate` when each target chooses its own penalties."""

from typing import Any

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._errors import warn
from orthofit._input.arrays import Array
from orthofit._input.sample import Sample
from orthofit._model.candidates import edges
from orthofit._model.fit import Fit
from orthofit._model.spec import Spec


def best_by_target(errors: Array, best_overall: int) -> Array:
    """Return each target's best candidate, from ``errors`` by candidate and target.

    A target that no fold could score takes the candidate that is best for the targets on average.
    """
    is_unscored = np.isnan(errors)
    choices = np.where(is_unscored, np.inf, errors).argmin(axis=0)
    return np.where(is_unscored.all(axis=0), best_overall, choices)


def params_by_target(
    design: Design, candidates: list[dict[str, Any]], choices: Array
) -> dict[str, Any]:
    """Return the basis that all the candidates share, and an array of each penalty."""
    params = {"basis": candidates[0]["basis"]}
    for name in ("l2", "l1"):
        penalties = [candidate[name] for candidate in candidates]
        are_numbers = all(isinstance(penalty, float) for penalty in penalties)
        listed = np.fromiter(penalties, np.float64 if are_numbers else object, len(penalties))
        params[name] = design.by_target(listed[choices])
    return params


def refit_by_target(
    spec: Spec,
    design: Design,
    sample: Sample,
    candidates: list[dict[str, Any]],
    choices: Array,
    weights: Any,
) -> Fit:
    """Fit all the rows, with each target under its choice. Some target must have a penalty."""
    winners, positions = np.unique(choices, return_inverse=True)
    specs, methods = zip(
        *(
            spec._replace(l2=candidates[i]["l2"], l1=candidates[i]["l1"]).for_design(design)
            for i in winners
        ),
        strict=True,
    )
    method = methods[0].on_rows(sample, weights)._replace(penalised=True)
    with sample.naming_faults():
        core = _orthofit.Fitted.per_target(list(specs), positions.tolist(), sample)
    return Fit(design, core, method)._warn()


def edges_by_target(
    design: Design, candidates: list[dict[str, Any]], choices: Array, grids: dict[str, list[Any]]
) -> dict[str, Any]:
    """Warn of the `edges`, and return them as arrays, with "" for a target inside the grid."""
    by_candidate = [edges(candidate, grids) for candidate in candidates]
    at_edge = {}
    for name in grids:
        ends = np.array([own.get(name, "") for own in by_candidate])[choices]
        least, greatest = (np.count_nonzero(ends == end) for end in ("least", "greatest"))
        if least or greatest:
            at_edge[name] = design.by_target(ends)
            warn(
                f"of {len(ends):,} targets, the best {name} is the least tried for {least:,} and "
                f"the greatest for {greatest:,}: at the edge of its grid, so a wider one may be "
                "better"
            )
    return at_edge
