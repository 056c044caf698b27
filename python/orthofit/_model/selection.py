"""`cross_validate` and its result."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._design.basis import BasisLike
from orthofit._design.design import Design
from orthofit._input.arrays import Array, as_penalty, as_reals, by_name, is_labelled
from orthofit._input.folds import Folds, read_folds
from orthofit._input.sample import Sample, as_matrix
from orthofit._input.tables import check_aligned
from orthofit._model.fit import Fit, Loss
from orthofit._model.regression import CovType, Missing, check_loss, fit
from orthofit._report.progress import progress_bar
from orthofit._report.selection_plot import plot_selection


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The result of `cross_validate`.

    Attributes
    ----------
    best : Fit
        The candidate with the least validation error, refitted on all rows.
    best_params : dict
        Its ``basis``, ``l2`` and ``l1``.
    candidates : list of dict
        Every combination, with ``basis`` changing slowest and ``l1`` fastest.
    train_error : ndarray
        For each candidate, the mean loss per row of its fit on all rows.
    validation_error : ndarray
        The mean loss per row, over all folds, of rows that were left out.
    """

    best: Fit
    best_params: dict[str, Any]
    candidates: list[dict[str, Any]]
    train_error: Array
    validation_error: Array

    def __repr__(self) -> str:
        return f"Selection({len(self.candidates)} candidates, best_params={self.best_params})"

    def plot(self, ax: Any = None) -> Any:
        """Draw training against validation error, and return the axes."""
        return plot_selection(self.candidates, self.train_error, self.validation_error, ax)


def _penalty_candidates(value: Any, name: str, designs: list[Design]) -> list[Any]:
    """Return the candidates: numbers, or penalties for each coefficient by name."""

    def is_named(each: Any) -> bool:
        slopes = (design.names[design.intercept :] for design in designs)
        return is_labelled(each) or all(by_name(each, names) is not None for names in slopes)

    if is_named(value):
        return [value]
    if isinstance(value, (list, tuple)) and any(map(is_named, value)):
        return [c for each in value for c in _penalty_candidates(each, name, designs)]
    values = np.atleast_1d(as_reals(value, name))
    if values.ndim > 1:
        raise ValueError(f"each candidate for {name} must be one number, or a dict by name")
    if not len(values):
        raise ValueError(f"the list of candidates for {name} is empty")
    as_penalty(values, len(values), name)
    return list(values.tolist())


def _spec(design: Design, quantile: float | None, l2: Any, l1: Any) -> _orthofit.Spec:
    penalties = {"l2": l2, "l1": l1}
    if not isinstance(l2, float) or not isinstance(l1, float):
        penalties = design.penalties(l2, l1)
    return _orthofit.Spec(design.layout, quantile=quantile, **penalties)


def _steps(folds: Folds, sample: Sample) -> int:
    return sample.x.rows if folds.tests is None else len(folds.tests)


def _advance(move: Callable[[int], None], start: int, steps: int, done: int) -> None:
    move(start + min(done, steps))


def _mean_error(losses: Array, weight: Array) -> Array:
    """Average over the targets that have observations. The first axis is that of the designs."""
    scored = weight[0] > 0
    return np.asarray((losses[..., scored] / weight[:, np.newaxis, scored]).mean(axis=-1).ravel())


def _check_comparable(errors: Array, sample: Sample) -> None:
    """Refuse errors that float64 cannot hold, since every candidate would seem to tie."""
    tiny = np.finfo(np.float64).tiny
    if not np.isfinite(errors).any():
        raise ValueError("the validation errors overflow float64; scale y or the weights down")
    if np.nanmax(errors) < tiny and 0 < np.nanmax(np.abs(as_matrix(sample.y))) < tiny**0.5:
        raise ValueError("the validation errors underflow float64; scale y up")


def cross_validate(
    x: Any,
    y: Any,
    *,
    basis: BasisLike | Sequence[BasisLike | None] | None = None,
    l2: ArrayLike = 0.0,
    l1: ArrayLike = 0.0,
    cv: Any = 5,
    seed: Any = 0,
    progress: bool = False,
    intercept: bool = True,
    weights: Any = None,
    loss: Loss = "squared",
    cov_type: CovType = "classical",
    missing: Missing = "raise",
) -> Selection:
    """Try every combination of bases and penalties, and refit the one that predicts best.

    Parameters
    ----------
    basis, l2, l1
        A sequence lists candidates. A penalty for each coefficient is a dict or a Series, by name.
    cv : int, "loo", (m,) array of fold labels, a scikit-learn splitter, or its splits
        A number gives that many shuffled folds.
    seed
        For the shuffle.
    progress : bool
        Draw a bar, with tqdm.
    x, y, intercept, weights, loss, cov_type, missing
        As in `fit`. Errors are weighted means, and are averaged over the targets.
    """
    is_sequence = isinstance(basis, (Sequence, np.ndarray)) and not isinstance(basis, str)
    bases: list[Any] = list(basis) if is_sequence else [basis]  # type: ignore[arg-type]
    if not bases:
        raise ValueError("the list of candidates for basis is empty")
    sample = Sample.read(x, y, weights, missing)
    designs = [Design.of(sample, each, intercept) for each in bases]
    ridges, lassos = _penalty_candidates(l2, "l2", designs), _penalty_candidates(l1, "l1", designs)
    penalties = list(itertools.product(ridges, lassos))
    quantile = check_loss(loss, any(designs[0].penalties(each, 0.0)["l2"] for each in ridges))
    grids = [[_spec(design, quantile, *pair) for pair in penalties] for design in designs]
    check_aligned(x=x, y=y, cv=cv)
    batches = read_folds(cv, sample.x.rows, seed, x, y)

    # By training or held out, design, candidate and target.
    losses = np.zeros((2, len(designs), len(penalties), sample.y.width), np.float64)
    weight, done = np.zeros_like(losses[:, :, 0]), 0
    known = sum(_steps(folds, sample) + 1 for folds in batches) if isinstance(batches, list) else 1
    with progress_bar(progress, known * len(designs), "fold") as move, sample.naming_faults():
        for number, folds in enumerate(batches):
            steps = _steps(folds, sample) + (number == 0)
            if folds.trains is None and folds.tests and len(folds.tests) == sample.x.rows > 1:
                folds = Folds()
            for index, (design, grid) in enumerate(zip(designs, grids, strict=True)):
                report = None if move is None else partial(_advance, move, done, steps)
                wanted = ["training"] if number == 0 else []
                scores = _orthofit.validate(
                    design.layout, grid, sample, folds, wanted=wanted, progress=report
                )
                if (fold := scores["untrained"]) is not None:
                    raise ValueError(f"fold {fold} leaves no observations to train on")
                counted = scores["weight"]
                with np.errstate(all="ignore"):
                    found = scores["error"] * counted[:, np.newaxis]
                    losses[:, index] += found[-1], found[:-1].sum(axis=0)
                weight[:, index] += counted[-1], counted[:-1].sum(axis=0)
                done += steps
    if not weight[0].any():
        raise ValueError(f"there are no observations: {sample.why_empty()}")
    if not weight[1].any():
        raise ValueError("the folds hold no observations to test on")
    train_error, validation_error = map(_mean_error, losses, weight)
    _check_comparable(validation_error, sample)

    candidates = [{"basis": b, "l2": r, "l1": s} for b in bases for r, s in penalties]
    best_params = dict(candidates[np.nanargmin(validation_error)])
    best = fit(
        sample.x,
        sample.y,
        intercept=intercept,
        weights=sample.weights,
        loss=loss,
        cov_type=cov_type,
        missing=missing,
        **best_params,
    )
    return Selection(best, best_params, candidates, train_error, validation_error)
