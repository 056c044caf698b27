"""The checks that a fit can give the standard errors, intervals or tests that are asked of it."""

from orthofit._design.method import Method
from orthofit._input.options import as_reals

LEAST_LEVEL = 0.1
"""A confidence level must be above this.

A lower one is surely meant as a significance level, which is what statsmodels' ``conf_int`` takes.
"""


def read_confidence_level(level: float) -> float:
    """Return the ``level`` of an interval as a float, if it is plausible as a confidence level."""
    level = as_reals(level, "level").item()
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    if level <= LEAST_LEVEL:
        raise ValueError(
            f"level is the chance that the interval covers, so {level:g} is too low to be "
            f"meant; for a significance level, pass 1 - level, here {1 - level:g}"
        )
    return level


def require_inference(method: Method, what: str) -> None:
    """Refuse the result named ``what``, with the reason, if the fit has no standard errors."""
    if method.penalised:
        raise ValueError(
            f"{what} is not defined for a penalised fit: the penalty biases the coefficients, "
            "so the usual formulas would mislead. Refit without it, or use cross_validate"
        )
    if method.bounded:
        raise ValueError(
            f"{what} is not defined for a fit with bounds: a coefficient at or near its bound "
            "is far from normally distributed. Refit without them"
        )
    if not method.has_inference:
        raise ValueError(f"this absolute-loss fit was stored without {what}; fit it again")


def require_least_squares(method: Method, what: str, advice: str) -> None:
    """Refuse the result named ``what``, with some ``advice``, unless the loss is squared."""
    if not method.is_least_squares:
        option = {"distance": "sigma_x", "quantile": "quantile"}.get(
            method.loss, f'loss="{method.loss}"'
        )
        raise ValueError(f"{what} is for least squares, not for a fit with {option}; {advice}")


def require_diagnostics(method: Method, what: str) -> None:
    """Refuse the diagnostic named ``what``, if the fit has no standard errors or lacks its data."""
    require_inference(method, what)
    if not method.has_diagnostics:
        raise ValueError(f"this fit was stored without what {what} needs; fit it again")
