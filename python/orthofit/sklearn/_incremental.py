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
from orthofit.sklearn._base import Linear, fitting
from orthofit.sklearn._rows import WIDEST_SPARSE, Rows, is_wide_sparse, precision_of

Model = TypeVar("Model", bound="Incremental")


class Incremental(Linear):
    positive: bool
    _seen: Accumulator | Rows
    """Every row so far. Rows that were solved with no summary are kept as they are."""
    _forgets_rows: bool
    """Set by ``fit``: a pickle leaves out ``_seen``, which may be large and shows the data."""

    _flattens = True
    """A single column of targets gives a 1-D ``coef_``."""

    def _delegates(self) -> bool:
        """Whether the parameters call for one of scikit-learn's solvers."""
        return False

    def _solve_sparse(self, rows: Rows) -> Array | None:
        """As `_solve`, with no summary, if the rows are sparse and that is the better route."""
        raise NotImplementedError

    def _solve(self, rows: Rows, summaries: _orthofit.Summaries, sample: Sample | None) -> Array:
        """Set the fitted attributes but the coefficients, and return those.

        ``sample`` is all the rows of ``summaries``, if they are at hand; ``rows`` are the latest.
        """
        raise NotImplementedError

    def fit(self: Model, X: Any, y: Any, sample_weight: Any = None) -> Model:
        """Fit these rows, forgetting any earlier ones. ``partial_fit`` can add more."""
        with fitting(self):
            if self._delegates() or (self.positive and is_wide_sparse(X)):
                super().fit(X, y, sample_weight)  # type: ignore[misc]
            else:
                rows = Rows.of(self, X, y, sample_weight)
                if (coef := self._solve_sparse(rows)) is None:
                    self._take(rows, None)
                else:
                    self._keep(rows, coef, flatten=self._flattens)
                    if not is_wide_sparse(X):
                        self._seen = rows.copy()
            self._forgets_rows = True
        return self

    @available_if(lambda model: not model._delegates())  # type: ignore[untyped-decorator]
    def partial_fit(self: Model, X: Any, y: Any, sample_weight: Any = None) -> Model:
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
            self._take(Rows.of(self, X, y, sample_weight, reset=earlier is None), earlier)
            vars(self).pop("_forgets_rows", None)
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = dict(cast(Any, super()).__getstate__())
        if state.pop("_forgets_rows", False):
            state.pop("_seen", None)
        elif isinstance(held := state.get("_seen"), Rows):
            state["_seen"] = _accumulator(held, held.summarize())
        return state

    def __copy__(self: Model) -> Model:
        """Unlike a pickle, a copy can always go on with ``partial_fit``."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self: Model, memo: dict[int, Any]) -> Model:
        twin = copy.copy(self)
        # The rows that it has seen are never changed in place.
        fields = {name: value for name, value in vars(self).items() if name != "_seen"}
        vars(twin).update(copy.deepcopy(fields, memo))
        return twin

    def _take(self, rows: Rows, earlier: Accumulator | Rows | None) -> None:
        dtype = precision_of(rows.x)
        seen: Accumulator | Rows
        if earlier is None:
            with rows.solving() as summaries:
                coef = self._solve(rows, summaries, rows.sample)
            seen = _accumulator(rows, summaries) if summaries else rows.copy()
        else:
            if isinstance(earlier, Rows):
                earlier = _accumulator(earlier, earlier.summarize())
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
            dtype = np.result_type(dtype, self.coef_).type
        self._keep(rows, coef, dtype, self._flattens)
        self._seen = seen


def _accumulator(rows: Rows, summaries: _orthofit.Summaries) -> Accumulator:
    contents = Contents(rows.design, rows.weights is not None, ((1, summaries),))
    return Accumulator(intercept=rows.intercept)._take(contents)
