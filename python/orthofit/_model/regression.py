"""`fit`, which fits one model."""

from typing import Any

from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._design.method import Method
from orthofit._design.request import Missing, Request
from orthofit._errors import NoObservationsError
from orthofit._input.lazy_tables import is_lazy_table
from orthofit._input.options import as_count
from orthofit._input.relations import Relations
from orthofit._input.sample import Sample
from orthofit._model.conflicts import Feature
from orthofit._model.fit import Fit
from orthofit._model.losses import Loss, choose_loss
from orthofit._model.spec import CovType, Spec
from orthofit._model.streamed import fit_lazy_table
from orthofit._model.two_stage import TwoStages
from orthofit._report.progress import progress_bar
from orthofit._terms.inputs import Inputs
from orthofit._terms.placement import Bases


def fit(
    x: Any,
    y: Any = None,
    *,
    data: Any = None,
    basis: Bases = None,
    intercept: bool = True,
    weights: Any = None,
    absorb: Any = None,
    endogenous: Any = None,
    instruments: Any = None,
    l2: ArrayLike = 0.0,
    l1: ArrayLike = 0.0,
    bounds: Any = None,
    standardize: bool = False,
    loss: Loss = "squared",
    tuning: float | None = None,
    quantile: ArrayLike | None = None,
    cov_type: CovType = "classical",
    cluster: Any = None,
    lags: int | None = None,
    time: Any = None,
    panel: Any = None,
    sigma: Any = None,
    sigma_x: Any = None,
    missing: Missing = "raise",
    min_obs: int | None = None,
    progress: bool = False,
) -> Fit:
    """Minimise ``sum(weights * loss(residual)) + sum(l2 * w**2) + sum(l1 * abs(w))``.

    ``w`` stands for the coefficients after the intercept.

    Parameters
    ----------
    x : a formula; or an (m,) or (m, d) array, list, or pandas, Polars or Arrow table or column
        Dates count as days since 1970-01-01, and text and categories are levels. With no columns,
        the fit is the mean.
    y : (m,) or (m, k) of the same kinds, or an (m, ...) array; unless there is a formula
        Each place after the first axis is a target, and every result keeps those axes.
    data : a pandas, Polars or Arrow table, or a dict of columns
        The formula's columns. With it, any argument that has a value for each row may be a name.
        A Polars LazyFrame, a DuckDB relation, an Arrow dataset or any Arrow stream is read once, a
        batch at a time. Its terms are as in an `Accumulator`, and its loss is squared.
    basis : Polynomial, Fourier, Gaussian, Spline, Smooth, a function of a block of rows, or a sum
        The columns to make from ``x``. A dict gives a basis to some columns, by name or position.
        By default, columns enter as they are.
    intercept : bool
        It is never penalised.
    weights : (m,) array_like, or of the shape of ``y``; optional
        Not negative. A row of weight 0 is not an observation.
    absorb : a label for each row, or a list of such columns
        Fixed effects, which are projected out. A formula lists them after a bar, as in
        ``"y ~ x | g + h"``. There, ``g[t]`` absorbs a slope of ``t`` for each level too, and
        ``g[[t]]`` the slope alone.
    endogenous : a name or a position in ``x``, or a list of them
        The columns that may be related to the errors. The fit is then two-stage least squares, and
        their coefficients come last. A formula lists them as in ``"y ~ w | g | x ~ z"``.
    instruments : (m,) or (m, q) of the same kinds as ``x``
        The excluded instruments, of which there must be one for each endogenous column, or more.
    l2, l1 : float, or one for each coefficient after the intercept
        The ridge and the lasso penalty. A dict or a Series gives them by name.
    bounds : (lower, upper), or a dict of such pairs by name; optional
        For the coefficients after the intercept. Each is None, a number, or one for each. The fit
        then has no standard errors. With ``l1``, only ``(0, None)`` can be set.
    standardize : bool
        Apply the penalties as if each column had unit variance. Coefficients keep their units.
    loss : {"squared", "absolute", "huber", "bisquare"}
        The last two hold down rows with large residuals, as R's ``rlm`` does, and do not go with
        ``l1``. The absolute loss fits the median, and does not go with ``l2``.
    tuning : float, optional
        The residual, in units of `Fit.scale`, from which Huber's loss is linear (1.345) or the
        bisquare is flat (4.685).
    quantile : float or list of float, optional
        Fit this quantile of ``y``. A list, for one target, gives the results a last axis.
    cov_type : {"classical", "HC0", "HC1", "HC2", "HC3", "CR2", "CR3", "HAC", "DK"}
        The standard errors. "HC0" to "HC3" allow for unequal variances, and "HAC", which is
        Newey and West's, for serial correlation too. With ``cluster``, "CR2" (Bell and McCaffrey)
        and "CR3" (the jackknife) correct for clusters that are few or unequal. With
        ``panel``, "HAC" stays within each unit, and "DK" is Driscoll and Kraay's.
    cluster : a label for each row, or a list of such columns
        For errors that may be related in any way within each cluster.
    lags : int, optional
        For "HAC" and "DK": how far apart errors may be related, in steps of time, or else in rows.
    time : (m,) whole numbers or dates, optional
        For "HAC": the period of each row.
    panel : (unit, time), optional
        Two columns, or their names. A formula's ``lag``, ``lead`` and ``diff`` then go by unit and
        time, and leave out the rows that a gap in time gives no value.
    sigma : float, (m,) or (m, m) array_like, or of the shape of ``y``; optional
        The known standard deviations of the errors, or their covariance.
    sigma_x : float, one for each column, or of the shape of ``x``; optional
        The known standard deviations of the errors in ``x``, beside ``sigma``. The fit then has
        the least sum of squared distances. A dict gives them by column, and 0 means exact.
    missing : {"raise", "drop"}
        What NaN, null and masked entries do. Rows are dropped for each target on its own.
    min_obs : int, optional
        A target with fewer observations is NaN. There is then no warning of targets that have none.
    progress : bool
        Draw a bar, with tqdm.

    Warns
    -----
    numpy.exceptions.RankWarning
        If columns are dependent. The coefficients after the intercept are then the shortest.
        Among several targets, one whose own gaps cost it rank has NaN for what it cannot identify.
    """
    relations = Relations(absorb, cluster, time, sigma, panel=panel, sigma_x=sigma_x)
    chosen = choose_loss(loss, tuning, quantile, sigma_x is not None)
    spec = Spec(l2, l1, bounds, standardize, chosen, cov_type, lags).with_relations(
        relations, weights
    )
    if min_obs is not None:
        spec = spec._replace(min_obs=as_count(min_obs, "min_obs", 0))
    if is_lazy_table(y if data is None else data):
        return fit_lazy_table(
            x,
            y,
            data,
            spec,
            basis=basis,
            intercept=intercept,
            weights=weights,
            sigma=sigma,
            absorb=absorb,
            endogenous=endogenous,
            instruments=instruments,
            missing=missing,
            progress=progress,
        )
    request, rows = Request.of_call(x, y, weights, data, basis, intercept, endogenous, instruments)
    design, sample = request.read(rows, missing, relations=relations)
    return fit_sample(spec, design, sample, weights=weights, progress=progress)


def fit_sample(
    spec: Spec, design: Design, sample: Sample, *, weights: Any, progress: bool = False
) -> Fit:
    """Fit rows that have already been read.

    ``weights`` is the argument as the user gave it. If it is a name, the fit remembers that name.
    """
    structure = sample.structure
    if structure.cluster is not None and structure.cluster.width > 1:
        spec = spec._replace(features=spec.features | {Feature.SEVERAL_CLUSTERINGS})
    if structure.covariance:
        spec = spec._replace(features=spec.features | {Feature.COVARIANCE_SIGMA})
    core_spec, method = spec.for_design(design)
    method = Method(
        method.loss,
        method.penalised,
        weighted=sample.weights is not None,
        cov_type="GLS" if structure.covariance else method.cov_type,
        clusters=tuple(Inputs.of(structure.cluster).labels("cluster")) if structure.cluster else (),
        weights=weights if isinstance(weights, str) else None,
        bounded=method.bounded,
        rows=sample.x.rows,
        tuning=method.tuning,
        quantile=method.quantile,
    )
    quantiles = method.quantile if isinstance(method.quantile, tuple) else None
    with progress_bar(progress, sample.x.rows, "row") as move, sample.naming_faults():
        if design.roles is not None:
            return TwoStages(design, core_spec, method).fit(sample, move, spec.min_obs)
        core = _orthofit.Fitted(core_spec, sample, move, quantiles)
    if not core.has_observations():
        raise NoObservationsError(sample.why_unfitted(core))
    return Fit(design, core, method, structure.factors)._warn(spec.min_obs)
