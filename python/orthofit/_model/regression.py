"""`fit`."""

from typing import Any, Literal

from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._design.design import Design, Method
from orthofit._design.placement import Bases
from orthofit._design.request import Missing, Request
from orthofit._errors import NoObservationsError
from orthofit._input.sample import Sample
from orthofit._model.fit import Fit, Loss, quantile_of
from orthofit._report.progress import progress_bar

CovType = Literal["classical", "HC0", "HC1", "HC2", "HC3"]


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


def fit(
    x: Any,
    y: Any = None,
    *,
    data: Any = None,
    basis: Bases = None,
    intercept: bool = True,
    weights: Any = None,
    l2: ArrayLike = 0.0,
    l1: ArrayLike = 0.0,
    standardize: bool = False,
    loss: Loss = "squared",
    cov_type: CovType = "classical",
    missing: Missing = "raise",
    progress: bool = False,
) -> Fit:
    """Minimise ``sum(weights * loss(residual)) + sum(l2 * w**2) + sum(l1 * abs(w))``.

    Parameters
    ----------
    x : a formula; or an (m,) or (m, d) array, list, or pandas, Polars or Arrow table or column
        Dates count as days since 1970-01-01, and text and categories are levels. With no columns,
        the fit is the mean.
    y : (m,) or (m, k) of the same kinds, unless there is a formula
    data : a pandas, Polars or Arrow table, or a dict of columns
        The formula's columns. With it, ``x``, ``y`` and ``weights`` may be names.
    basis : Polynomial, Fourier, Gaussian, Spline, Smooth, a function of a block of rows, or a sum
        The columns to make from ``x``. A dict gives a basis to some columns, by name or position.
        By default, columns enter as they are.
    intercept : bool
        It is never penalised.
    weights : (m,) array_like, optional
        Not negative. A row of weight 0 is not an observation.
    l2, l1 : float, or one for each coefficient after the intercept
    standardize : bool
        Apply the penalties as if each column had unit variance. Coefficients keep their units.
    loss : {"squared", "absolute"}
        The absolute loss does not go with ``l2``.
    cov_type : {"classical", "HC0", "HC1", "HC2", "HC3"}
    missing : {"raise", "drop"}
        What NaN, null and masked entries do. Rows are dropped for each target on its own.
    progress : bool
        Draw a bar, with tqdm.

    Warns
    -----
    numpy.exceptions.RankWarning
        If columns are dependent. The coefficients after the intercept are then the shortest.
    """
    request, rows = Request.of_call(x, y, weights, data, basis, intercept)
    design, sample = request.read(rows, missing)
    return fit_design(design, sample, l2, l1, standardize, loss, cov_type, progress)


def fit_design(
    design: Design,
    sample: Sample,
    l2: ArrayLike,
    l1: ArrayLike,
    standardize: bool,
    loss: Loss,
    cov_type: CovType,
    progress: bool = False,
) -> Fit:
    """`fit`, once the rows have been read."""
    penalties = design.penalties(l2, l1)
    quantile = check_loss(loss, bool(penalties["l2"]), design)
    spec = _orthofit.Spec(
        design.layout,
        quantile=quantile,
        standardized=bool(standardize),
        cov_type=str(cov_type),
        **penalties,
    )
    with progress_bar(progress, sample.x.rows, "row") as move, sample.naming_faults():
        core = _orthofit.Fitted(spec, sample, move)
    if not core["nobs"].any():
        raise NoObservationsError(sample.why_empty())
    method = Method(loss, any(penalties.values()), sample.weights is not None, cov_type)
    return Fit(design, core, method)._warn()
