"""The warnings of a fit: what its data could not give."""

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design, Method
from orthofit._errors import listing, noise_message, warn, warn_of_rank

MOST_WARNINGS = 10
"""Each group of targets with its own gaps may have its own warning."""


def warn_of_shortfalls(design: Design, core: _orthofit.Fitted, method: Method) -> None:
    if empty := np.flatnonzero(core["nobs"] == 0).tolist():
        names = listing(design.targets.labels("y"), empty)
        warn_of_rank(f"these targets have no observations, so their results are NaN: {names}")
    for found in core.deficiencies(MOST_WARNINGS):
        message = f"the design has rank {found['rank']} for {len(design.names)} columns. "
        absorbed = found["constant"] if design.absorbs else []
        if dependent := [j for j in found["aliased"] if j not in found["noise"] + absorbed]:
            message += (
                f"Dependent or zero: {listing(design.names, dependent)}. The data cannot "
                "identify their coefficients, so the shortest solution is given. "
            )
        if absorbed:
            names = listing(design.names, absorbed)
            message += f"The fixed effects absorb {names}, so each has the coefficient 0. "
        elif found["constant"]:
            message += (
                f"{design.names[found['constant'][0]]!r} is constant, like the intercept: "
                "leave it out, or pass intercept=False. "
            )
        if found["noise"]:
            message += noise_message(design.names, found["noise"])
        warn_of_rank(message.removesuffix(". "))
    if len(method.clusters) > 1:
        is_negative = np.isnan(core["stderr"]) & (core["df_resid"] > 0)
        for target, aliased in enumerate(core.aliased()):
            is_negative[aliased, target] = False
        if negative := np.flatnonzero(is_negative.any(axis=1)).tolist():
            warn(
                "with several clusterings, the variance is negative for "
                f"{listing(design.names, negative)}, so the standard error is NaN; "
                "cluster one way, by the factor with fewest levels",
                RuntimeWarning,
            )
