"""Ordinary least squares."""

import numpy as np
from sklearn import linear_model

from orthofit import _orthofit
from orthofit._errors import listing, noise_message, warn_of_rank
from orthofit._input.arrays import Array
from orthofit._input.sample import Sample
from orthofit.sklearn._incremental import Incremental
from orthofit.sklearn._rows import Rows, precision_of, require_weight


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

    def _solve(self, rows: Rows, summaries: _orthofit.Summaries, sample: Sample | None) -> Array:
        fitted = require_weight(summaries.fit(rows.spec(), sample))
        self.rank_ = int(fitted["rank"][0]) - rows.intercept
        self.singular_ = np.array(summaries.singular_values(), precision_of(rows.x))
        for found in fitted.deficiencies(1):
            names = ["intercept"] * rows.intercept + list(
                getattr(self, "feature_names_in_", range(rows.width))
            )
            if noise := found["noise"]:
                warn_of_rank(noise_message(names, noise))
            if found["is_approximate"] and (
                rest := [j for j in found["aliased"] if j not in noise]
            ):
                warn_of_rank(
                    f"these columns are dependent to the precision of their type: "
                    f"{listing(names, rest)}. The shortest coefficients are given"
                )
        return fitted["coef"]
