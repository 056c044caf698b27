"""`cross_validate` and its result."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._design.making import design_of
from orthofit._design.request import Missing, Request
from orthofit._errors import NoObservationsError, warn
from orthofit._formula.settings import check_for_folds
from orthofit._input.arrays import Array
from orthofit._input.data import Data
from orthofit._input.folds import Folds, read_folds
from orthofit._input.relations import Relations
from orthofit._input.sample import Sample, as_matrix
from orthofit._input.tables import check_aligned
from orthofit._model.candidates import Candidates, edges
from orthofit._model.conflicts import Feature
from orthofit._model.fit import Fit
from orthofit._model.losses import Loss, choose_loss
from orthofit._model.per_target import (
    best_by_target,
    edges_by_target,
    params_by_target,
    refit_by_target,
)
from orthofit._model.regression import fit_sample
from orthofit._model.spec import CovType, Spec
from orthofit._report.progress import progress_bar
from orthofit._report.selection_plot import plot_selection
from orthofit._terms.placement import Bases

_MOST_SCALES_OF_ERROR = 1e11
"""A mean error of more robust scales than this has under five digits left for the other rows."""


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The result of `cross_validate`.

    With ``per_target``, each target of ``best`` has its own penalties. The penalties in
    ``best_params`` and the entries of ``at_edge`` are then arrays with a value for each target, and
    both arrays of errors end with the targets' axes.

    Attributes
    ----------
    best : Fit
        The candidate with the least validation error, refitted on all the rows.
    best_params : dict
        The ``basis``, ``l2`` and ``l1`` of that candidate.
    candidates : list of dict
        Such a dict for every candidate. ``basis`` changes slowest along the list, and ``l1``
        fastest.
    train_error : ndarray
        For each candidate, the mean loss of the rows when it is fitted to all of them.
    validation_error : ndarray
        For each candidate, the mean loss of the rows that were left out, pooled over the folds.
    at_edge : dict
        It has ``"least"`` or ``"greatest"`` for each penalty whose best value is at that end of its
        grid, so that a value beyond the grid may be better.
    """

    best: Fit
    best_params: dict[str, Any]
    candidates: list[dict[str, Any]]
    train_error: Array
    validation_error: Array
    at_edge: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        edge = f", at_edge={self.at_edge}" if self.at_edge else ""
        return f"Selection({len(self.candidates)} candidates, best_params={self.best_params}{edge})"

    def plot(self, ax: Any = None) -> Any:
        """Draw the training and the validation error of each candidate, and return the axes.

        The horizontal axis is whichever of ``basis``, ``l2`` and ``l1`` has the most values. The
        errors are averaged over the targets. If ``ax`` is None, a new figure is made.
        """
        train, held_out = (
            np.nanmean(errors.reshape(len(errors), -1), axis=1)
            for errors in (self.train_error, self.validation_error)
        )
        return plot_selection(self.candidates, train, held_out, ax)


class _Totals(NamedTuple):
    """Weighted losses and weights, summed over the rows on which some fits were scored."""

    loss: Array
    """The total loss, by design, candidate and target."""
    weight: Array
    """The total weight, by design and target."""

    @classmethod
    def zeros(cls, designs: int, candidates: int, targets: int) -> "_Totals":
        # Without an explicit type, `numpy.zeros` leaks a reference to its dtype in some releases.
        loss = np.zeros((designs, candidates, targets), np.float64)
        return cls(loss, np.zeros((designs, targets), np.float64))

    def errors_by_target(self) -> Array:
        """Return the first design's mean losses, with NaN for a target that has no observations."""
        return np.asarray(self.loss[0] / np.where(self.weight[0] > 0, self.weight[0], np.nan))

    def mean_error(self) -> Array:
        """Return the mean loss per row, by design and then candidate, as one flat array.

        It is averaged over the targets that have observations.
        """
        is_scored = self.weight[0] > 0
        by_target = self.loss[..., is_scored] / self.weight[:, np.newaxis, is_scored]
        return np.asarray(by_target.mean(axis=-1).ravel())


class _ScoringRun(NamedTuple):
    """One call of the core, which scores a design's candidates on some folds."""

    design: Design
    sample: Sample
    grid: list[_orthofit.Spec]
    folds: Folds
    scores_training: bool
    """Whether the run also fits all the rows, and scores that fit on the same rows."""

    def score(
        self,
        index: int,
        training: _Totals,
        held_out: _Totals,
        progress: Callable[[int], None] | None,
    ) -> None:
        """Add the run's losses and weights to the totals of the design that has this ``index``."""
        wanted = ["training"] if self.scores_training else []
        scores = _orthofit.validate(
            self.design.layout, self.grid, self.sample, self.folds, wanted=wanted, progress=progress
        )
        if (fold := scores["untrained"]) is not None:
            raise ValueError(f"fold {fold} leaves no observations to train on")
        # The core has an entry for each fold, and then one for the fit to all the rows.
        weight = scores["weight"]
        with np.errstate(all="ignore"):
            loss = scores["error"] * weight[:, np.newaxis]
            loss_of_folds = loss[:-1].sum(axis=0)
            weight_of_folds = weight[:-1].sum(axis=0)
        training.loss[index] += loss[-1]
        training.weight[index] += weight[-1]
        held_out.loss[index] += loss_of_folds
        held_out.weight[index] += weight_of_folds


def _count_folds(folds: Folds, sample: Sample) -> int:
    """Return the number of folds, which for leave-one-out is the number of rows."""
    return sample.x.rows if folds.tests is None else len(folds.tests)


def _advance(move: Callable[[int], None], start: int, steps: int, done: int) -> None:
    """Move the progress bar for a run that began at ``start`` and has ``done`` of its ``steps``."""
    move(start + min(done, steps))


def _check_comparable(errors: Array, sample: Sample) -> None:
    """Refuse errors that float64 cannot hold, since every candidate would seem to tie."""
    tiny = np.finfo(np.float64).tiny
    if not np.isfinite(errors).any():
        raise ValueError("the validation errors overflow float64; scale y or the weights down")
    if np.nanmax(errors) < tiny and 0 < np.nanmax(np.abs(as_matrix(sample.y))) < tiny**0.5:
        raise ValueError("the validation errors underflow float64; scale y up")


def _check_not_swamped(training: _Totals, best: Fit) -> None:
    """Refuse the errors of robust fits if outliers have left their differences to rounding."""
    errors = training.errors_by_target().min(axis=0)
    with np.errstate(all="ignore"):
        # A scale is that of residuals times the roots of their weights.
        scales = best._core["scale"] / np.sqrt(training.weight[0] / best._core["nobs"])
    if ((scales > 0) & (errors / _MOST_SCALES_OF_ERROR > scales)).any():
        raise ValueError(
            "a few outliers are so large that the candidates' errors differ only by rounding; "
            'make fill values NaN, and pass missing="drop"'
        )


def cross_validate(
    x: Any,
    y: Any = None,
    *,
    data: Any = None,
    basis: Bases | Sequence[Bases] = None,
    l2: ArrayLike | Literal["auto"] = 0.0,
    l1: ArrayLike | Literal["auto"] = 0.0,
    bounds: Any = None,
    standardize: bool = False,
    cv: Any = 5,
    seed: Any = 0,
    per_target: bool = False,
    progress: bool = False,
    intercept: bool = True,
    weights: Any = None,
    loss: Loss = "squared",
    tuning: float | None = None,
    quantile: float | None = None,
    cov_type: CovType = "classical",
    missing: Missing = "raise",
) -> Selection:
    """Choose a basis and penalties by cross-validation, and refit the best choice on all the rows.

    Every combination of the candidates is tried. Its error is the weighted mean loss of the rows
    that were left out, averaged over the targets. Huber and bisquare fits are scored by their
    absolute errors, since each such fit scales its loss differently.

    Parameters
    ----------
    x, y, data, bounds, standardize, intercept, loss, tuning, quantile, missing
        As in `fit`.
    basis : basis, or sequence of them, optional
        The candidates for the basis. Each is as in `fit`.
    l2, l1 : float, dict, sequence of those, or "auto"
        The candidates for the ridge and the lasso penalty. A list of numbers always means several
        candidates, so give a penalty for each coefficient as a dict or a Series, by name.
        ``"auto"`` makes a geometric grid from the data.
    cv : int, "loo", (m,) array_like, splitter, or iterable of (train, test)
        The folds. A number divides the shuffled rows into that many, and ``"loo"`` leaves out each
        row in turn. A label for each row, or the name of such a column in ``data``, makes a fold of
        each label. A scikit-learn splitter, or a list or an iterator of its splits, is used as is.
    seed : int
        The seed of the shuffle, if ``cv`` is a number.
    per_target : bool
        Give each target the penalties that predict it best. There must be only one basis.
    progress : bool
        Draw a progress bar, which needs tqdm.
    weights : (m,) array_like, optional
        A weight for each row, which all the targets share.
    cov_type : str
        As in `fit`. It is used only if the best candidate has no penalty.

    Returns
    -------
    Selection

    Warns
    -----
    UserWarning
        If the best penalty is the least or the greatest of its grid.
    """
    chosen = choose_loss(loss, tuning, quantile, has_sigma_x=False)
    spec = Spec(bounds=bounds, standardize=standardize, loss=chosen, cov_type=cov_type)
    spec = spec._replace(features=frozenset([Feature.CROSS_VALIDATION]))
    spec = spec.with_relations(Relations(), weights)
    if not isinstance(cv, Integral) and not (isinstance(seed, Integral) and seed == 0):
        raise ValueError("seed shuffles a number of folds, and this cv is not one")
    is_sequence = isinstance(basis, (Sequence, np.ndarray)) and not isinstance(basis, str)
    bases: list[Any] = list(basis) if is_sequence else [basis]  # type: ignore[arg-type]
    if not bases:
        raise ValueError("the list of candidates for basis is empty")
    if per_target and len(bases) > 1:
        raise ValueError(
            "per_target chooses penalties, and takes one basis, since the targets of a fit share "
            "their columns; call it once for each basis"
        )
    request, rows = Request.of_call(x, y, weights, data, bases[0], intercept)
    if request.formula is not None and len(bases) > 1:
        raise ValueError("a formula takes no candidates for basis")
    reserved = [cv]
    first, sample = request.read(rows, missing, reserved=reserved)
    designs = [first, *(design_of(sample, other, intercept) for other in bases[1:])]
    if first.formula:
        for name, reach in first.formula.reaches.items():
            check_for_folds(name, reach)
    tried = Candidates(designs, sample, spec.with_classical_errors())
    ridges, lassos = tried.read(l2, l1)
    penalties = list(itertools.product(ridges, lassos))
    grids = [[tried.spec(design, *pair) for pair in penalties] for design in designs]
    is_unpenalised = [not any(first.penalties(*pair).values()) for pair in penalties]
    # The covariance is for a winner with no penalty. So it is checked against a candidate that has
    # none, or against the first candidate, which refuses it, if all have one.
    l2, l1 = penalties[int(np.argmax(is_unpenalised))]
    spec._replace(l2=l2, l1=l1).for_design(first)
    if data is not None or request.formula is not None:
        table = Data(rows.x if data is None else data)
        if not (isinstance(cv, str) and cv == "loo"):
            cv = table.pick(cv)
        if hasattr(cv, "split"):
            # A splitter needs arrays with a value for each row, and not a formula or names.
            x = np.empty((table.rows, 0))
            y = first.by_target(as_matrix(sample.y))
    check_aligned(x=x, y=y, cv=cv)
    batches = read_folds(cv, sample.x.rows, seed, x, y)

    def learnt_from(index: int, training: Array) -> tuple[Design, Sample]:
        """Return design ``index`` as the ``training`` rows make it, and a sample of all rows."""
        if request.formula is None:
            return design_of(sample, bases[index], intercept, training=training), sample
        return request.read(rows, missing, reserved=reserved, training=training)

    def runs(index: int, folds: Folds, is_first: bool) -> Iterator[_ScoringRun]:
        """Yield the runs that score design ``index`` on some folds.

        For the first batch of folds, they score the fit to all the rows too. A design that learns
        from its rows is made anew for each fold, except for leave-one-out.
        """
        if folds.tests is None or not designs[index].has_learnt:
            yield _ScoringRun(designs[index], sample, grids[index], folds, is_first)
            return
        for fold in folds.one_by_one(sample.x.rows):
            (training_rows,) = fold.trains or []
            design, fold_sample = learnt_from(index, np.asarray(training_rows))
            grid = [tried.spec(design, *pair) for pair in penalties]
            yield _ScoringRun(design, fold_sample, grid, fold, scores_training=False)
        if is_first:
            yield _ScoringRun(
                designs[index], sample, grids[index], Folds([], []), scores_training=True
            )

    training = _Totals.zeros(len(designs), len(penalties), sample.y.width)
    held_out = _Totals.zeros(len(designs), len(penalties), sample.y.width)
    # A splitter's folds cannot be counted in advance, so its bar grows as they come.
    steps_per_design = 1
    if isinstance(batches, list):
        steps_per_design = sum(_count_folds(folds, sample) + 1 for folds in batches)
    steps_done = 0
    with (
        progress_bar(progress, steps_per_design * len(designs), "fold") as move,
        sample.naming_faults(),
    ):
        for number, folds in enumerate(batches):
            if folds.trains is None and folds.tests and len(folds.tests) == sample.x.rows > 1:
                # A fold for each row is leave-one-out.
                folds = Folds()
            for index in range(len(designs)):
                for run in runs(index, folds, is_first=number == 0):
                    steps = _count_folds(run.folds, sample) + int(run.scores_training)
                    report = None if move is None else partial(_advance, move, steps_done, steps)
                    run.score(index, training, held_out, report)
                    steps_done += steps
    if not training.weight.any():
        raise NoObservationsError(sample.why_empty())
    if not held_out.weight.any():
        raise ValueError("the folds hold no observations to test on")
    train_error = training.mean_error()
    validation_error = held_out.mean_error()
    _check_comparable(validation_error, sample)

    candidates = [
        {"basis": candidate_basis, "l2": ridge, "l1": lasso}
        for candidate_basis in bases
        for ridge, lasso in penalties
    ]
    best_index = int(np.nanargmin(validation_error))
    if per_target:
        errors = held_out.errors_by_target()
        choices = best_by_target(errors, best_index)
        if np.array(is_unpenalised)[choices].all():
            best = fit_sample(spec, first, sample, weights=weights)
        else:
            best = refit_by_target(tried.base, first, sample, candidates, choices, weights)
        if chosen.tuning is not None and len(candidates) > 1:
            _check_not_swamped(training, best)
        return Selection(
            best,
            params_by_target(first, candidates, choices),
            candidates,
            first.by_target(training.errors_by_target()),
            first.by_target(errors),
            edges_by_target(first, candidates, choices, {"l2": ridges, "l1": lassos}),
        )
    design_index, penalty_index = divmod(best_index, len(penalties))
    params = dict(candidates[best_index])
    winner = spec if is_unpenalised[penalty_index] else spec.with_classical_errors()
    winner = winner._replace(l2=params["l2"], l1=params["l1"])
    best = fit_sample(winner, designs[design_index], sample, weights=weights)
    if chosen.tuning is not None and len(candidates) > 1:
        _check_not_swamped(training, best)
    at_edge = edges(params, {"l2": ridges, "l1": lassos})
    for name, end in at_edge.items():
        beyond = "less of a penalty" if end == "least" else "more of a penalty"
        warn(
            f"the best {name}, {params[name]:g}, is the {end} tried: at the edge of its "
            f"grid, so {beyond} may be better"
        )
    return Selection(best, params, candidates, train_error, validation_error, at_edge)
