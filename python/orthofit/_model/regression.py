"""`fit`."""

from typing import Any, Literal

from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._design.basis import BasisLike
from orthofit._design.design import Design, Method
from orthofit._input.sample import Sample
from orthofit._model.fit import Fit, Loss, quantile_of
from orthofit._report.progress import progress_bar

CovType = Literal["classical", "HC0", "HC1", "HC2", "HC3"]
Missing = Literal["raise", "drop"]


def check_loss(loss: str, has_l2: bool) -> float | None:
    """Return the quantile of a loss, and refuse a penalty that does not go with it."""
    quantile = quantile_of(loss)
    if quantile is not None and has_l2:
        raise ValueError('loss="absolute" cannot be combined with l2; use l1, or the squared loss')
    return quantile


def fit(
    x: Any,
    y: Any,
    *,
    basis: BasisLike | None = None,
    intercept: bool = True,
    weights: Any = None,
    l2: ArrayLike = 0.0,
    l1: ArrayLike = 0.0,
    loss: Loss = "squared",
    cov_type: CovType = "classical",
    missing: Missing = "raise",
    progress: bool = False,
) -> Fit:
    """Minimise ``sum(weights * loss(residual)) + sum(l2 * w**2) + sum(l1 * abs(w))``.

    Parameters
    ----------
    x : (m,) or (m, d) array, list, or pandas, Polars or Arrow table or column
        Dates count as days since 1970-01-01. With no columns, the fit is the mean.
    y : (m,) or (m, k) of the same kinds
    basis : Polynomial, Fourier, Gaussian, a sum of them, or a function of a block of rows
        The columns to make from ``x``. By default they are the columns of ``x``.
    intercept : bool
        It is never penalised.
    weights : (m,) array_like, optional
        Not negative. A row of weight 0 is not an observation.
    l2, l1 : float, or one for each coefficient after the intercept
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
    sample = Sample.read(x, y, weights, missing)
    design = Design.of(sample, basis, intercept)
    penalties = design.penalties(l2, l1)
    quantile = check_loss(loss, bool(penalties["l2"]))
    spec = _orthofit.Spec(design.layout, quantile=quantile, cov_type=str(cov_type), **penalties)
    with progress_bar(progress, sample.x.rows, "row") as move, sample.naming_faults():
        core = _orthofit.Fitted(spec, sample, move)
    if not core["nobs"].any():
        raise ValueError(f"there are no observations: {sample.why_empty()}")
    method = Method(loss, any(penalties.values()), weights is not None, cov_type)
    return Fit(design, core, method)._warn()
