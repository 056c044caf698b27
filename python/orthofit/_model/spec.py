"""What a fit minimises and how its errors are estimated, for every entry point."""

import sys
from typing import Any, Literal, NamedTuple, get_args

from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._design.method import Method
from orthofit._input.constraints import read_bounds
from orthofit._input.options import as_count
from orthofit._input.relations import Relations
from orthofit._model.conflicts import Feature, refuse_conflicts
from orthofit._model.losses import SQUARED, ChosenLoss

CovType = Literal["classical", "HC0", "HC1", "HC2", "HC3", "CR2", "CR3", "HAC", "DK"]
_COV_TYPES = get_args(CovType)

MOST_LAGS = 2**52
"""Any more lags than this are taken as this many, which no series reaches."""


class Spec(NamedTuple):
    """The options of a fit, apart from its columns and its rows. They are those of `fit`."""

    l2: ArrayLike = 0.0
    l1: ArrayLike = 0.0
    bounds: Any = None
    standardize: bool = False
    loss: ChosenLoss = SQUARED
    cov_type: str = "classical"
    """As `fit` takes it, or else "cluster" or "known" once `with_relations` has seen those."""
    lags: int | None = None
    features: frozenset[Feature] = frozenset()
    """What else the call asks for, which these options must go with."""
    min_obs: int | None = None

    def with_relations(self, relations: Relations, weights: Any) -> "Spec":
        """Return the spec for a call with these arguments, which need not have been read yet."""
        cov_type, lags = self.cov_type, self.lags
        if cov_type not in _COV_TYPES and not (
            cov_type == "cluster" and relations.cluster is not None
        ):
            raise ValueError(
                f'cov_type must be "classical", "HC0" to "HC3", "CR2", "CR3", "HAC" or "DK", '
                f"not {cov_type!r}; for clustered errors, pass cluster"
            )
        features = {*self.features, *self.loss.features}
        if cov_type in ("CR2", "CR3"):
            if relations.cluster is None:
                raise ValueError(
                    f'cov_type="{cov_type}" corrects clustered errors; pass cluster to fit'
                )
            features.add(Feature.CLUSTER_LEVERAGE)
        elif cov_type not in ("classical", "cluster"):
            features.add(Feature.NAMED_ERRORS)
        if cov_type in ("HC2", "HC3"):
            features.add(Feature.LEVERAGE_ERRORS)
        if relations.panel is not None:
            features.add(Feature.PANEL)
        elif cov_type == "DK":
            raise ValueError('cov_type="DK" needs panel=(unit, time), which fit takes')
        elif cov_type == "HAC" and relations.time is None:
            features.add(Feature.HAC_BY_ROW)
        if relations.time is not None:
            features.add(Feature.TIME)
        if weights is not None:
            features.add(Feature.WEIGHTS)
        if relations.cluster is not None:
            features.add(Feature.CLUSTER)
            if Feature.CLUSTER_LEVERAGE not in features:
                cov_type = "cluster"
        if relations.sigma is not None:
            features.add(Feature.SIGMA)
            cov_type = "known"
        if relations.sigma_x is not None:
            features.add(Feature.SIGMA_X)
            if relations.sigma is None:
                features.add(Feature.NO_SIGMA)
        refuse_conflicts(features, self.cov_type, self.loss.words)
        if cov_type not in ("HAC", "DK") and (lags is not None or relations.time is not None):
            raise ValueError('lags and time are for Newey-West errors; pass cov_type="HAC" too')
        if lags is not None:
            lags = min(as_count(lags, "lags", 0), MOST_LAGS)
        if not features:
            return self
        return self._replace(cov_type=str(cov_type), lags=lags, features=frozenset(features))

    def with_classical_errors(self) -> "Spec":
        """Return the same spec without its ``cov_type``."""
        of_errors = {Feature.NAMED_ERRORS, Feature.LEVERAGE_ERRORS, Feature.HAC_BY_ROW}
        return self._replace(cov_type="classical", lags=None, features=self.features - of_errors)

    def for_design(self, design: Design) -> tuple[_orthofit.Spec, Method]:
        """Return the core's spec for these columns, and what a `Fit` records of it.

        It refuses options that do not go with each other, or with the design.
        """
        penalties = design.penalties(self.l2, self.l1)
        loss = self.loss
        bounds = None
        if self.bounds is not None:
            slopes = design.names[design.intercept :]
            bounds = read_bounds(self.bounds, len(slopes), slopes)
        is_penalised = any(penalties.values())
        method = Method(
            loss.name,
            is_penalised,
            cov_type=self.cov_type,
            bounded=bounds is not None,
            tuning=loss.tuning,
            quantile=loss.quantile,
        )

        features = {*self.features, *loss.features}
        if Feature.SEVERAL_QUANTILES in features and design.targets.width > 1:
            features.add(Feature.SEVERAL_TARGETS)
        if Feature.SIGMA_X in features and not design.has_plain_columns:
            features.add(Feature.MADE_COLUMNS)
        if penalties["l1"]:
            features.add(Feature.LASSO)
        if penalties["l2"]:
            features.add(Feature.RIDGE)
        if bounds is not None:
            features.add(Feature.BOUNDS)
        if not method.has_inference:
            features.add(Feature.NO_INFERENCE)
        if design.smooths:
            features.add(Feature.SMOOTH)
        if design.absorbs:
            features.add(Feature.ABSORB)
        if design.roles is not None:
            features.add(Feature.INSTRUMENTS)
        refuse_conflicts(features, self.cov_type, loss.words)

        core = _orthofit.Spec(
            design.layout,
            bounds=bounds,
            standardized=bool(self.standardize),
            cov_type=self.cov_type,
            lags=self.lags,
            least_rows=min(self.min_obs or 0, sys.maxsize),
            **loss.for_core,
            **penalties,
        )
        return core, method
