"""What a fit remembers of the way in which it was made."""

from typing import Any, NamedTuple

from orthofit._input.sample import Sample
from orthofit._terms.inputs import Inputs


class Method(NamedTuple):
    """How a model was fitted."""

    loss: str = "squared"
    """As given to `fit`; or "quantile" if one was given, or "distance" under ``sigma_x``."""
    penalised: bool = False
    weighted: bool = False
    cov_type: str = "classical"
    """The ``cov_type`` given to `fit`, or else "cluster", "known" or "GLS".

    It is "known" if ``sigma`` gave standard deviations, and "GLS" if it gave a covariance.
    """
    clusters: tuple[str, ...] = ()
    """The name of each factor by which the errors are clustered."""
    weights: str | None = None
    """The name of the column of ``data`` that held the weights, if they were given by name."""
    has_diagnostics: bool = True
    """False for a fit that was stored without what `Fit.vif` and `Fit.influence` need."""
    bounded: bool = False
    rows: int | None = None
    """The number of rows that were given, observations or not, if that is known."""
    tuning: float | None = None
    """The constant of a robust loss."""
    quantile: float | tuple[float, ...] | None = None
    """The quantile or quantiles. It is None for an absolute loss that was stored with no errors."""

    def on_rows(self, sample: Sample, weights: Any) -> "Method":
        """Return this with what the rows add to it.

        ``weights`` is the argument as the user gave it. If it is a name, the fit remembers that.
        """
        cluster = sample.structure.cluster
        return self._replace(
            weighted=sample.weights is not None,
            cov_type="GLS" if sample.structure.covariance else self.cov_type,
            clusters=tuple(Inputs.of(cluster).labels("cluster")) if cluster else (),
            weights=weights if isinstance(weights, str) else None,
            rows=sample.x.rows,
        )

    @property
    def is_known(self) -> bool:
        """Whether the errors' variances were given."""
        return self.cov_type in ("known", "GLS")

    @property
    def has_inference(self) -> bool:
        """Whether the fit has standard errors."""
        is_stored_without = self.loss == "absolute" and self.quantile is None
        return not (self.penalised or self.bounded or is_stored_without)

    @property
    def is_least_squares(self) -> bool:
        """Whether the fit is a projection, so that it has leverages and sums of squares to test."""
        return self.loss == "squared"
