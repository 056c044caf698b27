"""Ordinary least squares."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import linear_model

from orthofit import _orthofit
from orthofit._errors import listing, noise_message, warn_of_rank
from orthofit._input.arrays import Array
from orthofit._input.sample import Sample
from orthofit._lazy import lazy
from orthofit.sklearn._incremental import Incremental
from orthofit.sklearn._rows import WIDEST_SPARSE, TrainingSet, precision_of, require_weight


class LinearRegression(Incremental, linear_model.LinearRegression):  # type: ignore[misc]
    """Minimise ``sum(sample_weight * (y - X @ coef_ - intercept_)**2)``.

    The parameters and attributes are those of `sklearn.linear_model.LinearRegression`, and there
    is also `partial_fit`. The rank is judged as in `orthofit.fit`, whatever the units of the
    columns, so ``tol`` does not affect it. In addition, a tiny column counts as zero if it looks
    like the last principal component of dependent data. Among equally good fits, ``coef_`` is the
    one of least norm.

    Warns
    -----
    numpy.exceptions.RankWarning
        If a column that is not zero is dropped as rounding noise, or if columns are dependent only
        to the precision of their type, such as float32.
    """

    _flattens = False

    _find_singular_values: Callable[[], Array]
    """Set by a fit by the normal equations, whose factor gives ``singular_`` when it is read."""

    def _compute_spectrum(self) -> None:
        """Set ``rank_`` and ``singular_``, which cost far more than some fits, on demand."""
        if "_find_singular_values" in vars(self):
            self.__dict__["singular_"] = self._find_singular_values()
            return
        rows = getattr(self, "_seen", None)
        if not isinstance(rows, TrainingSet):
            raise AttributeError(
                "rank_ and singular_ need a fit. If X is sparse they must be read before pickling, "
                f"and it may have at most {WIDEST_SPARSE:,} columns"
            )
        summaries = rows.summarize()
        fitted = summaries.fit(rows.spec(drops_null_components=True), None, [0])
        self._set_spectrum(rows, summaries, fitted)

    @lazy
    def rank_(self) -> int:
        """The rank of ``X``, which is centred if there is an intercept."""
        self._compute_spectrum()
        return int(vars(self)["rank_"])

    @lazy
    def singular_(self) -> Array:
        """The singular values of ``X``, which is centred if there is an intercept."""
        self._compute_spectrum()
        return np.asarray(vars(self)["singular_"])

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if state.pop("_find_singular_values", None):
            state["singular_"] = self.singular_
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _set_spectrum(
        self, rows: TrainingSet, summaries: _orthofit.Summaries, fitted: _orthofit.Fitted
    ) -> None:
        """Store what the fit has shown on the instance, which hides the lazy attributes."""
        self.__dict__["rank_"] = int(fitted["rank"][0]) - rows.intercept
        dtype = precision_of(rows.x)

        def find_singular_values() -> Array:
            return np.array(summaries.singular_values(), dtype)

        if summaries or rows.count <= rows.width + rows.intercept:
            self.__dict__["singular_"] = find_singular_values()
            self.__dict__.pop("_find_singular_values", None)
        else:
            self._find_singular_values = find_singular_values

    def _solve_sparse(self, rows: TrainingSet) -> Array | None:
        return rows.solve_sparse(0.0, list(range(rows.targets)))

    def _solve(
        self, rows: TrainingSet, summaries: _orthofit.Summaries, sample: Sample | None
    ) -> Array:
        spec = rows.spec(drops_null_components=True, has_spectrum=True)
        fitted = require_weight(summaries.fit(spec, sample))
        self._set_spectrum(rows, summaries, fitted)
        for deficiency in fitted.deficiencies(1):
            self._warn_of_dropped_noise(rows, deficiency)
        return fitted["coef"]

    def _warn_of_dropped_noise(self, rows: TrainingSet, deficiency: dict[str, Any]) -> None:
        """Warn if rank was lost to rounding noise. An exact dependency draws no warning."""
        names = list(getattr(self, "feature_names_in_", range(rows.width)))
        if rows.intercept:
            names = ["intercept", *names]
        noise = deficiency["noise"]
        if noise:
            warn_of_rank(noise_message(names, noise))
        dependent = [j for j in deficiency["aliased"] if j not in noise]
        if deficiency["is_approximate"] and dependent:
            warn_of_rank(
                f"these columns are dependent to the precision of their type: "
                f"{listing(names, dependent)}. The shortest coefficients are given"
            )
