"""Reads the options that choose a loss: ``loss``, ``tuning``, ``quantile`` and ``sigma_x``."""

import math
from typing import Any, Literal, NamedTuple, get_args

from orthofit._input.options import as_reals
from orthofit._model.conflicts import Feature

Loss = Literal["squared", "absolute", "huber", "bisquare"]
_LOSSES = get_args(Loss)

DEFAULT_TUNING = {"huber": 1.345, "bisquare": 4.685}
"""The constants that give 95% of the efficiency of least squares, if the errors are normal."""

LEAST_QUANTILE = 1e-15
"""A quantile must be this far from 0 and from 1, or one side's cost is lost in rounding."""


class ChosenLoss(NamedTuple):
    """A loss and its parameters, as the fields of the same names in `Method` record them."""

    name: str = "squared"
    tuning: float | None = None
    quantile: float | tuple[float, ...] | None = None
    features: frozenset[Feature] = frozenset()
    words: str = ""
    """The argument that chose the loss, for messages."""

    @property
    def for_core(self) -> dict[str, Any]:
        """The keywords of the core's spec. Several quantiles go to the core apart from it."""
        if self.quantile is not None:
            several = self.quantile if isinstance(self.quantile, tuple) else [self.quantile]
            return {"quantile": several[0]}
        return {} if self.name == "squared" else {"loss": (self.name, self.tuning)}


SQUARED = ChosenLoss()


def choose_loss(loss: Any, tuning: Any, quantile: Any, has_sigma_x: bool) -> ChosenLoss:
    """Return the loss that these arguments ask for. Its features show any conflict among them."""
    if not isinstance(loss, str) or loss not in _LOSSES:
        raise ValueError(f'loss must be "squared", "absolute", "huber" or "bisquare", not {loss!r}')
    if tuning is not None and loss not in DEFAULT_TUNING:
        raise ValueError('tuning is the constant of loss="huber" or "bisquare"; pass one of those')
    words = f'loss="{loss}"'
    if loss in DEFAULT_TUNING:
        features = {Feature.ROBUST_LOSS} | ({Feature.QUANTILE} if quantile is not None else set())
        tuning = DEFAULT_TUNING[loss] if tuning is None else _read_tuning(tuning)
        return ChosenLoss(loss, tuning, None, frozenset(features), words)
    if quantile is not None:
        quantile = _read_quantile(quantile)
        features = {Feature.ABSOLUTE_LOSS}
        if isinstance(quantile, tuple):
            features.add(Feature.SEVERAL_QUANTILES)
        return ChosenLoss("quantile", None, quantile, frozenset(features), "quantile")
    if loss == "absolute":
        return ChosenLoss(loss, None, 0.5, frozenset([Feature.ABSOLUTE_LOSS]), words)
    return ChosenLoss("distance") if has_sigma_x else SQUARED


def _read_tuning(tuning: Any) -> float:
    value = as_reals(tuning, "tuning")
    if value.ndim or not 0 < value < math.inf:
        raise ValueError(f"tuning must be one finite number above 0, not {tuning!r}")
    return float(value)


def _read_quantile(quantile: Any) -> float | tuple[float, ...]:
    values = as_reals(quantile, "quantile")
    if values.ndim > 1 or not values.size:
        raise ValueError("quantile must be a number, or a list of one or more")
    listed = values.ravel().tolist()
    for value in listed:
        if not 0 < value < 1:
            raise ValueError(f"a quantile must be between 0 and 1, such as 0.9, not {value:g}")
        if min(value, 1 - value) < LEAST_QUANTILE:
            raise ValueError(
                f"the quantile {value!r} is too extreme: it is within rounding of 0 or 1"
            )
    if len(set(listed)) < len(listed):
        raise ValueError(f"quantile has a value twice: {listed}")
    return tuple(listed) if values.ndim else float(values)
