"""Ordinary least squares."""

import numpy as np
from sklearn import linear_model

from orthofit import _orthofit
from orthofit._arrays import Array
from orthofit._errors import listing, noise_message, warn_of_rank
from orthofit.sklearn._incremental import Incremental
from orthofit.sklearn._rows import Rows, precision_of


class LinearRegression(Incremental, linear_model.LinearRegression):  # type: ignore[misc]
    """Minimise ``sum(sample_weight * (y - X @ coef_ - intercept_)**2)``.

    The parameters and attributes are those of `sklearn.linear_model.LinearRegression`, and there
    is also `partial_fit`. Rank is judged as in `orthofit.fit`, whatever the units of the columns,
    so ``tol`` is no cut-off. Among equally good fits, ``coef_`` is the shortest.

    Warns
    -----
    numpy.exceptions.RankWarning
        If something that is not zero is dropped as rounding noise: a column, or what float32 leaves
        of a dependency.
    """

    _flattens = False

    def _delegates(self) -> bool:
        return bool(self.positive)

    def _solve(
        self, rows: Rows, problem: _orthofit.LinearProblem, data: _orthofit.Data | None
    ) -> Array:
        coef, rank, noise, dependent = problem.fit(data, range(rows.targets), 0.0)
        self.rank_ = rank - rows.intercept
        self.singular_ = np.array(problem.singular_values(True), precision_of(rows.x))
        names = ["intercept"] * rows.intercept + list(
            getattr(self, "feature_names_in_", range(rows.width))
        )
        if noise:
            warn_of_rank(noise_message(names, noise))
        if dependent:
            warn_of_rank(
                f"these columns are dependent to the precision of their type: "
                f"{listing(names, dependent)}. The shortest coefficients are given"
            )
        return coef
