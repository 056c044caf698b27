"""Ordinary least squares, and the rule for columns of rounding noise."""

import math
import sys

import numpy as np
from sklearn import linear_model

from orthofit import _orthofit
from orthofit._arrays import Array
from orthofit._errors import warn_of_rank
from orthofit.sklearn._incremental import Incremental
from orthofit.sklearn._rows import Rows, precision_of

LARGEST_NOISE = 1e-8
"""A column with an entry of this size is data, however large the others are."""


class LinearRegression(Incremental, linear_model.LinearRegression):  # type: ignore[misc]
    """Minimise ``sum(sample_weight * (y - X @ coef_ - intercept_)**2)``.

    The parameters and attributes are those of `sklearn.linear_model.LinearRegression`, and there
    is also `partial_fit`. Rank is judged as in `orthofit.solve`, whatever the units of the
    columns, so ``tol`` is no cut-off. Among equally good fits, ``coef_`` is the shortest.

    Warns
    -----
    numpy.exceptions.RankWarning
        If a column that is not zero counts as zero, because its entries are all below both 1e-8
        and NumPy's cut-off. Scaling a constant column leaves such noise.
    """

    _flattens = False
    _peaks: list[float]
    """The largest magnitude so far in each column, up to `LARGEST_NOISE`."""

    def _delegates(self) -> bool:
        return bool(self.positive)

    def _summarize(self, rows: Rows) -> _orthofit.Summaries:
        def watch(data: _orthofit.Data, part: _orthofit.Summaries) -> _orthofit.Summaries:
            problem = _orthofit.LinearProblem(rows.design.layout, part)
            peaks = problem.peaks(data, LARGEST_NOISE)
            self._peaks = list(map(max, peaks, getattr(self, "_peaks", peaks)))
            return part

        if (data := rows.data_at_hand) is not None:
            return watch(data, rows.summarize())
        return rows.merged(watch(*block) for block in rows.blocks((0, rows.count)))

    def _solve(
        self, rows: Rows, problem: _orthofit.LinearProblem, data: _orthofit.Data | None
    ) -> Array:
        noise = self._noise_columns(problem, rows.width + rows.intercept)
        kept = [j for j, peak in enumerate(self._peaks) if peak and j not in noise]
        coef, rank = problem.fit(data, kept, range(rows.targets), 0.0)
        self.rank_ = rank - rows.intercept
        self.singular_ = np.array(problem.singular_values(True), precision_of(rows.x))
        if noise:
            most, names = 12, getattr(self, "feature_names_in_", range(rows.width))
            listed = ", ".join(repr(names[j]) for j in sorted(noise)[:most])
            more = f" and {len(noise) - most} more" if len(noise) > most else ""
            warn_of_rank(
                f"these columns of X are as small as rounding noise, and count as zero: "
                f"{listed}{more}. If they are data, rescale them or use orthofit.fit"
            )
        return coef

    def _noise_columns(self, problem: _orthofit.LinearProblem, columns: int) -> set[int]:
        small = [j for j, peak in enumerate(self._peaks) if 0 < peak < LARGEST_NOISE]
        if not small:
            return set()
        # As if the weights averaged 1, so that their unit does not matter.
        largest = problem.singular_values(False)[0] / math.sqrt(problem.weight / problem.nobs)
        cutoff = max(problem.nobs, columns) * sys.float_info.epsilon * largest
        return {j for j in small if self._peaks[j] < cutoff}
