"""The table of the options that cannot be combined, which every entry point consults."""

import enum
from collections.abc import Collection


class Feature(enum.IntEnum):
    """Something that a call asks for, which some other feature may rule out.

    It is an integer because a plain `Enum` is slow to hash, and a call looks up a hundred.
    """

    ABSOLUTE_LOSS = enum.auto()
    """The absolute loss, or any quantile."""
    ROBUST_LOSS = enum.auto()
    """Huber's loss or the bisquare."""
    QUANTILE = enum.auto()
    """A ``quantile`` that was given beside a robust loss."""
    SEVERAL_QUANTILES = enum.auto()
    SEVERAL_TARGETS = enum.auto()
    SIGMA_X = enum.auto()
    NO_SIGMA = enum.auto()
    """No ``sigma`` beside a ``sigma_x``."""
    MADE_COLUMNS = enum.auto()
    """Columns that a basis, a level or an expression makes, beside a ``sigma_x``."""
    LASSO = enum.auto()
    XARRAY = enum.auto()
    """`orthofit.xarray.fit`."""
    RIDGE = enum.auto()
    BOUNDS = enum.auto()
    SMOOTH = enum.auto()
    ABSORB = enum.auto()
    INSTRUMENTS = enum.auto()
    WEIGHTS = enum.auto()
    SIGMA = enum.auto()
    COVARIANCE_SIGMA = enum.auto()
    """A ``sigma`` that is the covariance of the rows."""
    CLUSTER = enum.auto()
    NAMED_ERRORS = enum.auto()
    """A ``cov_type`` that is not the classical one, and does not go with ``cluster``."""
    LEVERAGE_ERRORS = enum.auto()
    """HC2 or HC3."""
    CLUSTER_LEVERAGE = enum.auto()
    """CR2 or CR3."""
    SEVERAL_CLUSTERINGS = enum.auto()
    HAC_BY_ROW = enum.auto()
    """Newey-West errors with no ``time``, so that the rows are one series in their order."""
    TIME = enum.auto()
    PANEL = enum.auto()
    NO_INFERENCE = enum.auto()
    """A penalty or bounds, each of which leaves a fit no standard errors."""
    CROSS_VALIDATION = enum.auto()
    MANY_FITS = enum.auto()
    """`rolling` or `fit_by`."""
    LAZY_TABLE = enum.auto()
    """Rows that are read once, a batch at a time."""


_TWO_KINDS = "{} and {} are two kinds of standard errors; give one"
_NO_ERRORS = "{} is for standard errors, which a fit with a penalty or bounds does not have"
_ERRORS_OF_LOSS = "{} is for least squares; a fit with {{loss}} has standard errors of its own kind"
_TWO_STAGES = "instruments need plain least squares in both stages, so they do not go with {}"
_NOT_WITH_SIGMA_X = "sigma_x cannot be combined with {}"
_SECOND_LOOK = (
    "{} needs a second look at the rows, and a lazy table or a stream is read only once; collect "
    "it first{}"
)

CONFLICTS = {
    (Feature.SIGMA_X, Feature.ABSOLUTE_LOSS): _NOT_WITH_SIGMA_X.format("{loss}"),
    (Feature.SIGMA_X, Feature.ROBUST_LOSS): _NOT_WITH_SIGMA_X.format("{loss}"),
    (Feature.SIGMA_X, Feature.NO_SIGMA): (
        "sigma_x needs sigma too, the standard deviation of y, against which it is weighed"
    ),
    (Feature.LAZY_TABLE, Feature.NAMED_ERRORS): _SECOND_LOOK.format("cov_type={cov_type!r}", ""),
    (Feature.LAZY_TABLE, Feature.PANEL): _SECOND_LOOK.format("panel", ""),
    (Feature.LAZY_TABLE, Feature.CLUSTER): _SECOND_LOOK.format("cluster", ""),
    (Feature.LAZY_TABLE, Feature.ABSOLUTE_LOSS): _SECOND_LOOK.format("{loss}", ""),
    (Feature.LAZY_TABLE, Feature.ROBUST_LOSS): _SECOND_LOOK.format("{loss}", ""),
    (Feature.LAZY_TABLE, Feature.SIGMA_X): _SECOND_LOOK.format("sigma_x", ""),
    (Feature.LAZY_TABLE, Feature.ABSORB): _SECOND_LOOK.format(
        "absorbing fixed effects", ", or put the factors in C()"
    ),
    (Feature.NAMED_ERRORS, Feature.CLUSTER): _TWO_KINDS.format("cov_type={cov_type!r}", "cluster"),
    (Feature.NAMED_ERRORS, Feature.SIGMA): _TWO_KINDS.format("cov_type={cov_type!r}", "sigma"),
    (Feature.CLUSTER, Feature.SIGMA): _TWO_KINDS.format("cluster", "sigma"),
    (Feature.SIGMA, Feature.WEIGHTS): (
        "sigma sets the weights, to 1 / sigma**2; give one of the two"
    ),
    (Feature.ABSOLUTE_LOSS, Feature.RIDGE): (
        "{loss} cannot be combined with l2; use l1, or the squared loss"
    ),
    (Feature.ABSOLUTE_LOSS, Feature.SMOOTH): (
        "{loss} cannot be combined with a smooth, whose penalty REML chooses for squared "
        "errors; use a spline"
    ),
    (Feature.INSTRUMENTS, Feature.CROSS_VALIDATION): (
        "cross-validation takes no instruments: it scores predictions, and least squares predicts "
        "better than two stages do"
    ),
    (Feature.INSTRUMENTS, Feature.MANY_FITS): (
        "rolling and grouped fits take no instruments; call fit on each window or group"
    ),
    (Feature.INSTRUMENTS, Feature.NO_INFERENCE): (
        "instruments need plain least squares in both stages, with no penalty or bounds"
    ),
    (Feature.INSTRUMENTS, Feature.ABSOLUTE_LOSS): _TWO_STAGES.format("{loss}"),
    (Feature.INSTRUMENTS, Feature.ROBUST_LOSS): _TWO_STAGES.format("{loss}"),
    (Feature.INSTRUMENTS, Feature.SIGMA_X): _TWO_STAGES.format("sigma_x"),
    (Feature.INSTRUMENTS, Feature.SMOOTH): (
        "instruments cannot be combined with a smooth, whose penalty would bias both stages; use a "
        "spline"
    ),
    (Feature.INSTRUMENTS, Feature.LEVERAGE_ERRORS): (
        '{cov_type} needs leverages, which a fit with instruments does not have; use "HC1" or '
        "cluster"
    ),
    (Feature.INSTRUMENTS, Feature.COVARIANCE_SIGMA): (
        "a covariance sigma mixes the rows, so each instrument would have to be unrelated to every "
        "row's error; use weights, cluster or Newey-West errors"
    ),
    (Feature.NAMED_ERRORS, Feature.NO_INFERENCE): _NO_ERRORS.format('cov_type="{cov_type}"'),
    (Feature.CLUSTER, Feature.NO_INFERENCE): _NO_ERRORS.format("cluster"),
    (Feature.ABSOLUTE_LOSS, Feature.ABSORB): (
        "{loss} cannot be combined with absorbed factors, which are projected out; put them in C()"
    ),
    (Feature.ABSOLUTE_LOSS, Feature.SIGMA): "{loss} cannot be combined with sigma; use weights",
    (Feature.BOUNDS, Feature.SMOOTH): "bounds cannot be combined with a smooth; use a spline",
    (Feature.BOUNDS, Feature.ABSOLUTE_LOSS): "bounds cannot be combined with {loss}",
    (Feature.ABSOLUTE_LOSS, Feature.NAMED_ERRORS): _ERRORS_OF_LOSS.format("cov_type={cov_type!r}"),
    (Feature.ABSOLUTE_LOSS, Feature.CLUSTER): _ERRORS_OF_LOSS.format("cluster"),
    (Feature.SEVERAL_QUANTILES, Feature.SEVERAL_TARGETS): (
        "a list for quantile needs one target; fit the targets, or the quantiles, one at a time"
    ),
    (Feature.SEVERAL_QUANTILES, Feature.CROSS_VALIDATION): (
        "cross_validate takes one quantile, since each has a loss of its own"
    ),
    (Feature.SEVERAL_QUANTILES, Feature.XARRAY): (
        "orthofit.xarray.fit takes one quantile; call it for each, and join them with xarray.concat"
    ),
    (Feature.ROBUST_LOSS, Feature.QUANTILE): (
        "quantile implies the absolute loss, so it cannot be combined with {loss}"
    ),
    (Feature.ROBUST_LOSS, Feature.NAMED_ERRORS): _ERRORS_OF_LOSS.format("cov_type={cov_type!r}"),
    (Feature.ROBUST_LOSS, Feature.CLUSTER): _ERRORS_OF_LOSS.format("cluster"),
    (Feature.ROBUST_LOSS, Feature.LASSO): (
        '{loss} cannot be combined with l1; use l2, or loss="absolute"'
    ),
    (Feature.ROBUST_LOSS, Feature.BOUNDS): "bounds cannot be combined with {loss}",
    (Feature.ROBUST_LOSS, Feature.SMOOTH): (
        "{loss} cannot be combined with a smooth, whose penalty REML chooses for squared errors; "
        "use a spline"
    ),
    (Feature.ROBUST_LOSS, Feature.ABSORB): (
        "{loss} cannot be combined with absorbed factors, which are projected out under fixed "
        "weights; put them in C()"
    ),
    (Feature.ROBUST_LOSS, Feature.SIGMA): (
        "{loss} estimates the size of the errors, so it cannot be combined with sigma; use weights"
    ),
    (Feature.SIGMA_X, Feature.COVARIANCE_SIGMA): _NOT_WITH_SIGMA_X.format(
        "a covariance for sigma: it takes the rows' errors to be independent"
    ),
    (Feature.SIGMA_X, Feature.NO_INFERENCE): _NOT_WITH_SIGMA_X.format("l2, l1 or bounds"),
    (Feature.SIGMA_X, Feature.ABSORB): _NOT_WITH_SIGMA_X.format(
        "absorbed factors, which are projected out under fixed weights"
    ),
    (Feature.SIGMA_X, Feature.MADE_COLUMNS): (
        "sigma_x takes plain columns only, since a basis, a product or an expression would bend "
        "their errors; pass the columns themselves, with 0 in sigma_x for an exact one or a dummy"
    ),
    (Feature.ABSORB, Feature.COVARIANCE_SIGMA): (
        "fixed effects cannot be absorbed under a covariance sigma; put them in C()"
    ),
    (Feature.ABSORB, Feature.HAC_BY_ROW): (
        'with absorbed factors, cov_type="HAC" would take the rows for one series, in their order. '
        "If they are one, pass time; for a panel, pass panel=(unit, time), or cluster"
    ),
    (Feature.ABSORB, Feature.LEVERAGE_ERRORS): (
        '{cov_type} needs leverages, which are not known with absorbed factors; use "HC1" or '
        "cluster"
    ),
    (Feature.PANEL, Feature.TIME): "panel=(unit, time) has the time already; leave out time",
    (Feature.CLUSTER_LEVERAGE, Feature.SEVERAL_CLUSTERINGS): (
        "{cov_type} corrects for the leverage of one clustering; cluster one way, or leave out "
        "cov_type"
    ),
    (Feature.CLUSTER_LEVERAGE, Feature.INSTRUMENTS): (
        "{cov_type} needs the leverages of least squares, which a fit with instruments does not "
        "have. Leave out cov_type for plain clustered errors, which may be too small with few "
        "clusters. Or use Anderson and Rubin's test that the endogenous x has the coefficient b: "
        "fit I(y - b * x) on the controls and the instruments with {cov_type}, and test the "
        "instruments"
    ),
    (Feature.CLUSTER_LEVERAGE, Feature.SMOOTH): (
        "{cov_type} needs the leverages of least squares, which a smooth's penalty changes; use a "
        "spline, or leave out cov_type"
    ),
    (Feature.MANY_FITS, Feature.ABSORB): (
        "rolling and grouped fits take no fixed effects; put the factor in C()"
    ),
    (Feature.MANY_FITS, Feature.SMOOTH): "rolling and grouped fits take no smooth; use a spline",
}
"""Each pair of features that is refused, with the reason.

The first pair that applies is reported.
"""


def refuse_conflicts(features: Collection[Feature], cov_type: str, loss: str = "") -> None:
    """Raise a `ValueError` with the reason, if two of ``features`` do not go together.

    ``loss`` is the argument that chose the loss, as the message should name it.
    """
    if len(features) < 2:
        return
    for (first, second), reason in CONFLICTS.items():
        if first in features and second in features:
            raise ValueError(reason.format(cov_type=cov_type, loss=loss))
