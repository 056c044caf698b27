"""``fit`` and ``partial_fit`` for the estimators that need only a summary of their rows."""

import copy
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils.metaestimators import available_if

from orthofit import _orthofit
from orthofit._input.arrays import Array
from orthofit._input.sample import Sample
from orthofit._model.accumulator import Accumulator
from orthofit._model.contents import Contents
from orthofit.sklearn._base import LinearMixin, fitting
from orthofit.sklearn._kept_rows import BorrowedRows, may_copy
from orthofit.sklearn._rows import WIDEST_SPARSE, TrainingSet, is_wide_sparse, precision_of

Estimator = TypeVar("Estimator", bound="Incremental")


class Incremental(LinearMixin):
    """Gives an estimator ``fit`` and ``partial_fit``, from its `_solve` and `_solve_sparse`."""

    positive: bool
    _seen: Accumulator | TrainingSet | BorrowedRows
    """The summary of every row so far, or the rows themselves if their fit made no summary."""
    _forgets_rows: bool
    """Whether a pickle leaves out ``_seen``, which may be large and reveals the data.

    ``fit`` sets this attribute, and ``partial_fit`` removes it.
    """

    _flattens = True
    """Whether a 2-D ``y`` with a single column gives a 1-D ``coef_``."""

    def _delegates(self) -> bool:
        """Whether the parameters call for one of scikit-learn's solvers."""
        return False

    def _solve_sparse(self, rows: TrainingSet) -> Array | None:
        """Do the work of `_solve` by a sparse solver, with no summary.

        The result is None unless the rows are sparse and that is the better route.
        """
        raise NotImplementedError

    def _solve(
        self, rows: TrainingSet, summaries: _orthofit.Summaries, sample: Sample | None
    ) -> Array:
        """Return the coefficients, and set every other fitted attribute.

        ``rows`` are the latest rows. ``sample`` is all the rows that ``summaries`` stand for, or
        None if those are no longer at hand.
        """
        raise NotImplementedError

    def fit(self: Estimator, X: Any, y: Any, sample_weight: Any = None) -> Estimator:
        """Fit these rows, forgetting any earlier ones. ``partial_fit`` can add more."""
        with fitting(self):
            if self._delegates() or (self.positive and is_wide_sparse(X)):
                super().fit(X, y, sample_weight)  # type: ignore[misc]
            else:
                rows = TrainingSet.of(self, X, y, sample_weight)
                coef = self._solve_sparse(rows)
                if coef is None:
                    self._fit_first_rows(rows)
                else:
                    self._keep(rows, coef, flatten=self._flattens)
                    if not is_wide_sparse(X):
                        self._seen = self._kept(rows, coef)

            self._forgets_rows = True
        return self

    @available_if(lambda model: not model._delegates())  # type: ignore[untyped-decorator]
    def partial_fit(self: Estimator, X: Any, y: Any, sample_weight: Any = None) -> Estimator:
        """Add rows. The result is that of ``fit`` on all the rows so far, to rounding.

        A call that fails leaves the estimator as it was.
        """
        with fitting(self, afresh=False):
            earlier = getattr(self, "_seen", None)
            if earlier is None and hasattr(self, "coef_"):
                raise ValueError(
                    "partial_fit cannot continue this fit, which kept no summary of its rows: a "
                    "pickle has one only after partial_fit, and some solvers make none. Start "
                    "from a clone, and give the first rows to partial_fit too"
                )
            if is_wide_sparse(X):
                raise ValueError(
                    f"partial_fit takes sparse input of up to {WIDEST_SPARSE:,} columns, "
                    f"not {X.shape[1]:,}; use fit"
                )
            rows = TrainingSet.of(self, X, y, sample_weight, reset=earlier is None)
            if earlier is not None:
                self._add_rows(rows, _summary_of(earlier))
            elif may_copy(rows):
                self._fit_first_rows(rows)
            else:
                self._fit_first_rows(rows, rows.summarize())

            vars(self).pop("_forgets_rows", None)
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = dict(cast(Any, super()).__getstate__())
        if state.pop("_forgets_rows", False):
            state.pop("_seen", None)
        elif "_seen" in state:
            state["_seen"] = _summary_of(state["_seen"])
        return state

    def __copy__(self: Estimator) -> Estimator:
        """Return a copy that keeps ``_seen``, so that unlike a pickle it can always fit more."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self: Estimator, memo: dict[int, Any]) -> Estimator:
        twin = copy.copy(self)
        # The copy can share `_seen`, which is never changed in place.
        fields = {name: value for name, value in vars(self).items() if name != "_seen"}
        vars(twin).update(copy.deepcopy(fields, memo))
        return twin

    def _fit_first_rows(
        self, rows: TrainingSet, summaries: _orthofit.Summaries | None = None
    ) -> None:
        """Fit ``rows``, and remember them in ``_seen``. Their ``summaries`` may be known."""
        with rows.solving(summaries) as summaries:
            coef = self._solve(rows, summaries, rows.sample)
        self._keep(rows, coef, flatten=self._flattens)
        self._seen = _accumulator(rows, summaries) if summaries else self._kept(rows, coef)

    def _kept(self, rows: TrainingSet, coef: Array) -> TrainingSet | BorrowedRows:
        """Keep the ``rows`` that have just given ``coef``."""
        if may_copy(rows):
            return rows.copy()
        # The parameters of this estimator may change, so a twin would repeat the fit.
        twin = copy.copy(self)

        def gives_same_fit(rows: TrainingSet) -> bool:
            with rows.solving() as summaries:
                again = twin._solve(rows, summaries, rows.sample)
            return np.array_equal(again, coef, equal_nan=True)

        return BorrowedRows(rows, gives_same_fit)

    def _add_rows(self, rows: TrainingSet, earlier: Accumulator) -> None:
        """Fit ``rows`` together with the ``earlier`` ones, and remember them all in ``_seen``."""
        assert earlier._contents is not None
        design = earlier._contents.design
        if design.intercept != rows.intercept:
            raise ValueError("fit_intercept has changed since the earlier rows; use fit")
        if design.targets.width != rows.targets:
            raise ValueError(
                f"y has {rows.targets} targets, but earlier rows had {design.targets.width}"
            )
        seen = copy.copy(earlier).merge(_accumulator(rows, rows.summarize()))
        assert seen._contents is not None
        coef = self._solve(rows, seen._contents.total(), None)
        dtype = np.result_type(precision_of(rows.x), self.coef_).type
        self._keep(rows, coef, dtype, self._flattens)
        self._seen = seen


def _summary_of(seen: Accumulator | TrainingSet | BorrowedRows) -> Accumulator:
    if isinstance(seen, Accumulator):
        return seen
    rows = seen.recall() if isinstance(seen, BorrowedRows) else seen
    if rows is None:
        raise ValueError(
            "partial_fit cannot continue this fit, because the large arrays that were given to fit "
            "have been freed or changed since. Give the first rows to partial_fit too, which "
            "summarises them at once"
        )
    return _accumulator(rows, rows.summarize())


def _accumulator(rows: TrainingSet, summaries: _orthofit.Summaries) -> Accumulator:
    """Return an accumulator that holds the ``summaries`` of ``rows``."""
    contents = Contents(rows.design, rows.weights is not None, ((1, summaries),))
    return Accumulator(intercept=rows.intercept)._take(contents)
