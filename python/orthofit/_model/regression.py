"""`fit`."""

from typing import Any, Literal, get_args

from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._design.design import Design, Method
from orthofit._design.request import Missing, Request
from orthofit._errors import NoObservationsError
from orthofit._input.constraints import read_bounds
from orthofit._input.options import as_count
from orthofit._input.relations import Relations
from orthofit._input.sample import Sample
from orthofit._model.fit import Fit, Loss, quantile_of
from orthofit._report.progress import progress_bar
from orthofit._terms.inputs import Inputs
from orthofit._terms.placement import Bases

CovType = Literal["classical", "HC0", "HC1", "HC2", "HC3", "HAC"]


def check_loss(loss: str, has_l2: bool, design: Design) -> float | None:
    """Return the quantile of a loss, and refuse a penalty that does not go with it."""
    quantile = quantile_of(loss)
    if quantile is not None and has_l2:
        raise ValueError('loss="absolute" cannot be combined with l2; use l1, or the squared loss')
    if quantile is not None and design.smooths:
        raise ValueError(
            'loss="absolute" cannot be combined with a smooth, whose penalty REML chooses for '
            "squared errors; use a spline"
        )
    return quantile


def kind_of_errors(cov_type: str, given: Relations, lags: int | None, weights: Any) -> str:
    """Return the covariance that the options ask for, and refuse those that do not go together."""
    if cov_type not in get_args(CovType) and not (
        cov_type == "cluster" and given.cluster is not None
    ):
        raise ValueError(
            f'cov_type must be "classical", "HC0" to "HC3" or "HAC", not {cov_type!r}; '
            "for clustered errors, pass cluster"
        )
    asked = {
        f"cov_type={cov_type!r}": cov_type not in ("classical", "cluster"),
        "cluster": given.cluster is not None,
        "sigma": given.sigma is not None,
    }
    if len(kinds := [name for name, is_asked in asked.items() if is_asked]) > 1:
        raise ValueError(f"{kinds[0]} and {kinds[1]} are two kinds of standard errors; give one")
    if given.sigma is not None and weights is not None:
        raise ValueError("sigma sets the weights, to 1 / sigma**2; give one of the two")
    if cov_type != "HAC" and (lags is not None or given.time is not None):
        raise ValueError('lags and time are for Newey-West errors; pass cov_type="HAC" too')
    return "cluster" if asked["cluster"] else "known" if asked["sigma"] else cov_type


def refuse_errors(cov_type: str) -> None:
    """Refuse a kind of standard errors that was asked of a fit that has none."""
    if cov_type not in ("classical", "known", "GLS"):
        option = "cluster" if cov_type == "cluster" else f'cov_type="{cov_type}"'
        raise ValueError(
            f"{option} is for standard errors, which a fit with a penalty, bounds or the absolute "
            "loss does not have"
        )


def _check_method(method: Method, design: Design, sample: Sample) -> None:
    if not method.has_inference:
        refuse_errors(method.cov_type)
    if method.loss != "squared" and (design.absorbs or method.is_known):
        option = (
            "absorbed factors, which are projected out; put them in C()"
            if design.absorbs
            else "sigma; use weights"
        )
        raise ValueError(f'loss="absolute" cannot be combined with {option}')
    if method.bounded and (method.loss != "squared" or design.smooths):
        option = "a smooth; use a spline" if design.smooths else 'loss="absolute"'
        raise ValueError(f"bounds cannot be combined with {option}")
    if design.absorbs and method.cov_type == "HAC" and sample.structure.time is None:
        raise ValueError(
            'with absorbed factors, cov_type="HAC" would take the rows for one series, in their '
            "order. If they are one, pass time; for a panel, pass cluster"
        )
    if design.absorbs and method.cov_type in ("HC2", "HC3"):
        raise ValueError(
            f"{method.cov_type} needs leverages, which are not known with absorbed factors; "
            'use "HC1" or cluster'
        )


def fit(
    x: Any,
    y: Any = None,
    *,
    data: Any = None,
    basis: Bases = None,
    intercept: bool = True,
    weights: Any = None,
    absorb: Any = None,
    l2: ArrayLike = 0.0,
    l1: ArrayLike = 0.0,
    bounds: Any = None,
    standardize: bool = False,
    loss: Loss = "squared",
    cov_type: CovType = "classical",
    cluster: Any = None,
    lags: int | None = None,
    time: Any = None,
    sigma: Any = None,
    missing: Missing = "raise",
    progress: bool = False,
) -> Fit:
    """Minimise ``sum(weights * loss(residual)) + sum(l2 * w**2) + sum(l1 * abs(w))``.

    ``w`` stands for the coefficients after the intercept.

    Parameters
    ----------
    x : a formula; or an (m,) or (m, d) array, list, or pandas, Polars or Arrow table or column
        Dates count as days since 1970-01-01, and text and categories are levels. With no columns,
        the fit is the mean.
    y : (m,) or (m, k) of the same kinds, unless there is a formula
    data : a pandas, Polars or Arrow table, or a dict of columns
        The formula's columns. With it, any argument that has a value for each row may be a name.
    basis : Polynomial, Fourier, Gaussian, Spline, Smooth, a function of a block of rows, or a sum
        The columns to make from ``x``. A dict gives a basis to some columns, by name or position.
        By default, columns enter as they are.
    intercept : bool
        It is never penalised.
    weights : (m,) array_like, or of the shape of ``y``; optional
        Not negative. A row of weight 0 is not an observation.
    absorb : a label for each row, or a list of such columns
        Fixed effects, which are projected out. A formula lists them after a bar, as in
        ``"y ~ x | g + h"``.
    l2, l1 : float, or one for each coefficient after the intercept
        The ridge and the lasso penalty. A dict or a Series gives them by name.
    bounds : (lower, upper), or a dict of such pairs by name; optional
        For the coefficients after the intercept. Each is None, a number, or one for each. The fit
        then has no standard errors. With ``l1``, only ``(0, None)`` can be set.
    standardize : bool
        Apply the penalties as if each column had unit variance. Coefficients keep their units.
    loss : {"squared", "absolute"}
        The absolute loss does not go with ``l2``.
    cov_type : {"classical", "HC0", "HC1", "HC2", "HC3", "HAC"}
        The standard errors. "HC0" to "HC3" allow for unequal variances, and "HAC", which is
        Newey and West's, for serial correlation too.
    cluster : a label for each row, or a list of such columns
        For errors that may be related in any way within each cluster.
    lags : int, optional
        For "HAC": how far apart errors may be related, in steps of ``time``, or else in rows.
    time : (m,) whole numbers or dates, optional
        For "HAC": the period of each row.
    sigma : float, (m,) or (m, m) array_like, or of the shape of ``y``; optional
        The known standard deviations of the errors, or their covariance.
    missing : {"raise", "drop"}
        What NaN, null and masked entries do. Rows are dropped for each target on its own.
    progress : bool
        Draw a bar, with tqdm.

    Warns
    -----
    numpy.exceptions.RankWarning
        If columns are dependent. The coefficients after the intercept are then the shortest.
        Among several targets, one whose own gaps cost it rank has NaN for what it cannot identify.
    """
    relations = Relations(absorb, cluster, time, sigma)
    kind = kind_of_errors(cov_type, relations, lags, weights)
    lags = None if lags is None else min(as_count(lags, "lags", 0), 2**52)
    request, rows = Request.of_call(x, y, weights, data, basis, intercept)
    design, sample = request.read(rows, missing, relations=relations)
    return fit_design(
        design, sample, weights, l2, l1, standardize, loss, kind, progress, lags, bounds
    )


def fit_design(
    design: Design,
    sample: Sample,
    weights: Any,
    l2: ArrayLike,
    l1: ArrayLike,
    standardize: bool,
    loss: Loss,
    cov_type: str,
    progress: bool = False,
    lags: int | None = None,
    bounds: Any = None,
) -> Fit:
    """`fit`, once the rows have been read. Of ``weights``, only a name is kept."""
    penalties = design.penalties(l2, l1)
    quantile = check_loss(loss, bool(penalties["l2"]), design)
    structure, kind = sample.structure, "GLS" if sample.structure.covariance else cov_type
    clusters = tuple(Inputs.of(structure.cluster).labels("cluster")) if structure.cluster else ()
    slopes = design.names[design.intercept :]
    limits = read_bounds(bounds, len(slopes), slopes)
    method = Method(
        loss=loss,
        penalised=any(penalties.values()),
        weighted=sample.weights is not None,
        cov_type=kind,
        clusters=clusters,
        weights=weights if isinstance(weights, str) else None,
        bounded=limits is not None,
        rows=sample.x.rows,
    )
    _check_method(method, design, sample)
    spec = _orthofit.Spec(
        design.layout,
        bounds=limits,
        quantile=quantile,
        standardized=bool(standardize),
        cov_type=str(cov_type),
        lags=lags,
        **penalties,
    )
    with progress_bar(progress, sample.x.rows, "row") as move, sample.naming_faults():
        core = _orthofit.Fitted(spec, sample, move)
    if not core["nobs"].any():
        alone = "every row is a singleton, alone in some absorbed level"
        raise NoObservationsError(alone if core["singletons"].any() else sample.why_empty())
    return Fit(design, core, method, structure.factors)._warn()
