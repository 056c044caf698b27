"""`fit`, which fits one model."""

from typing import Any

from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._design.design import Design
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
    """Fit a linear model to arrays, or to a table with a formula, and return it as a `Fit`.

    It minimises ``sum(weights * loss(residual)) + sum(l2 * w**2) + sum(l1 * abs(w))``, where ``w``
    stands for all the coefficients but the intercept. The default is ordinary least squares.

    Parameters
    ----------
    x : formula, (m,) or (m, d) array_like, or table
        The inputs, with a row for each observation, or a formula such as ``"y ~ a + b"``. Dates
        count as days since 1970-01-01, and text and categorical columns are factors. If there are
        no columns, the model is the mean of ``y``.
    y : (m,) or (m, ...) array_like, or table, optional
        The targets, unless there is a formula. Each position on the axes after the first is a
        target of its own, and every result ends with those axes.
    data : pandas, Polars or Arrow table, or dict of columns, optional
        The table that the formula refers to. With it, any argument that has a value for each row
        may be the name of a column. It may also be a Polars LazyFrame, a DuckDB relation, or an
        Arrow dataset or stream. Such a table is read once, a batch at a time, so it allows only the
        squared loss and the terms that an `Accumulator` allows.
    basis : basis, function or dict, optional
        What makes the model's columns from ``x``: a `Polynomial`, `Fourier`, `Gaussian`, `Spline`
        or `Smooth`, a function of a block of rows, or a sum of those. A dict gives a basis to some
        of the columns, by name or position. By default, the columns enter as they are.
    intercept : bool
        Whether the model has an intercept. It is never penalised.
    weights : array_like, optional
        A weight for each row, or for each entry of ``y``. Weights must not be negative, and a row
        of weight 0 is not an observation.
    absorb : column of labels, or list of such columns, optional
        The factors whose fixed effects are projected out. A formula lists them after a bar, as in
        ``"y ~ x | g + h"``. There, ``g[t]`` also absorbs a slope of ``t`` for each level, and
        ``g[[t]]`` absorbs only that slope.
    endogenous : name, position, or list of them, optional
        The columns of ``x`` that may be correlated with the errors. The fit is then by two-stage
        least squares, and their coefficients come last. A formula lists them with their
        instruments, as in ``"y ~ w | x ~ z"``.
    instruments : (m,) or (m, q) array_like, or table, optional
        The excluded instruments. There must be at least as many as there are endogenous columns.
    l2, l1 : float, array_like or dict
        The ridge and the lasso penalty. Each is one number, or one for each coefficient in ``w``.
        A dict or a Series gives them by name.
    bounds : (lower, upper), or dict of such pairs, optional
        Bounds on ``w``. Each side is None, one number, or one for each coefficient, and a dict
        gives pairs by name. A fit with bounds has no standard errors. With ``l1``, the only bounds
        allowed are ``(0, None)``.
    standardize : bool
        Apply the penalties as if each column had unit variance. Coefficients keep their units.
    loss : {"squared", "absolute", "huber", "bisquare"}
        The last two give less weight to rows with large residuals, as R's ``rlm`` does, and cannot
        be combined with ``l1``. The absolute loss fits the median, and cannot take ``l2``.
    tuning : float, optional
        The residual, in units of `Fit.scale`, from which Huber's loss is linear (1.345) or the
        bisquare is flat (4.685).
    quantile : float or list of float, optional
        Fit this quantile of ``y``. With a list, ``y`` must be one target, and the results gain a
        last axis that runs over the quantiles.
    cov_type : {"classical", "HC0", "HC1", "HC2", "HC3", "CR2", "CR3", "HAC", "DK"}
        The standard errors. "HC0" to "HC3" allow for unequal variances, and "HAC", which is
        Newey and West's, for serial correlation too. With ``cluster``, "CR2" (Bell and McCaffrey)
        and "CR3" (the jackknife) correct for clusters that are few or unequal. With
        ``panel``, "HAC" stays within each unit, and "DK" is Driscoll and Kraay's.
    cluster : column of labels, or list of such columns, optional
        Asks for clustered standard errors, which allow for any correlation within each cluster.
    lags : int, optional
        For "HAC" and "DK", the greatest distance at which errors may be correlated. It counts steps
        of time, or rows if there is no ``time`` or ``panel``.
    time : (m,) whole numbers or dates, optional
        For "HAC": the period of each row.
    panel : (unit, time), optional
        The two columns that give each row's unit and period, or their names. A formula's ``lag``,
        ``lead`` and ``diff`` then follow them. A row is left out if a gap in time leaves one of
        those with no value.
    sigma : float or array_like, optional
        The known standard deviation of the errors: one number, one for each row, or one for each
        entry of ``y``. An ``(m, m)`` matrix is their covariance.
    sigma_x : float, one for each column, or one for each entry of x; optional
        The known standard deviations of the errors in ``x``, beside ``sigma``. The fit then has
        the least sum of squared distances. A dict gives them by column, and 0 means exact.
    missing : {"raise", "drop"}
        Whether NaN, null and masked entries raise an error, or their rows are dropped. Rows are
        dropped separately for each target.
    min_obs : int, optional
        A target with fewer observations than this gets NaN. Giving it also turns off the warning
        about targets that have no observations.
    progress : bool
        Draw a progress bar, which needs tqdm.

    Warns
    -----
    numpy.exceptions.RankWarning
        If the columns are linearly dependent. ``w`` is then the solution of least norm. If one of
        several targets loses rank through its own missing values, the coefficients that it cannot
        identify are NaN instead.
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
    """Fit rows that have already been read. ``weights`` is as in `Method.on_rows`."""
    structure = sample.structure
    if structure.cluster is not None and structure.cluster.width > 1:
        spec = spec._replace(features=spec.features | {Feature.SEVERAL_CLUSTERINGS})
    if structure.covariance:
        spec = spec._replace(features=spec.features | {Feature.COVARIANCE_SIGMA})
    core_spec, method = spec.for_design(design)
    method = method.on_rows(sample, weights)
    quantiles = method.quantile if isinstance(method.quantile, tuple) else None
    with progress_bar(progress, sample.x.rows, "row") as move, sample.naming_faults():
        if design.roles is not None:
            return TwoStages(design, core_spec, method).fit(sample, move, spec.min_obs)
        core = _orthofit.Fitted(core_spec, sample, move, quantiles)
    if not core.has_observations():
        raise NoObservationsError(sample.why_unfitted(core))
    return Fit(design, core, method, structure.factors)._warn(spec.min_obs)
