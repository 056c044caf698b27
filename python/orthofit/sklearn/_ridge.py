"""Ridge regression."""

from collections import defaultdict

import numpy as np
from scipy.sparse import issparse
from sklearn import linear_model

from orthofit import _orthofit
from orthofit._input.arrays import Array
from orthofit._input.sample import Sample
from orthofit.sklearn._base import alpha_by_target
from orthofit.sklearn._incremental import Incremental
from orthofit.sklearn._rows import TrainingSet, require_weight

DIRECT_SOLVERS = ("auto", "cholesky", "svd")


def _by_alpha(alphas: list[float]) -> dict[float, list[int]]:
    """Return the targets that have each penalty. Those targets can share a factorisation."""
    targets = defaultdict(list)
    for target, alpha in enumerate(alphas):
        targets[alpha].append(target)
    return targets


def solve_ridge(
    rows: TrainingSet, summaries: _orthofit.Summaries, sample: Sample | None, alphas: list[float]
) -> Array:
    """Return the coefficients for one penalty per target."""
    if not rows.positive and (coef := summaries.ridge_per_target(alphas, sample)) is not None:
        return coef
    if len(set(alphas)) == 1:
        return require_weight(summaries.fit(rows.spec(l2=alphas[0]), sample))["coef"]
    coef = np.empty((rows.width + rows.intercept, rows.targets))
    for alpha, targets in _by_alpha(alphas).items():
        fitted = summaries.fit(rows.spec(l2=alpha), sample, targets)
        coef[:, targets] = require_weight(fitted)["coef"]
    return coef


class Ridge(Incremental, linear_model.Ridge):  # type: ignore[misc]
    """Minimise ``sum(sample_weight * residual**2) + alpha * sum(coef_**2)``.

    The parameters and attributes are those of `sklearn.linear_model.Ridge`, and there is also
    `partial_fit`. The solvers ``"auto"``, ``"cholesky"`` and ``"svd"`` all mean orthofit's, for
    which ``solver_`` is ``"orthofit"`` and ``n_iter_`` is 1 for each target.
    """

    def _delegates(self) -> bool:
        return self.solver not in DIRECT_SOLVERS

    def _prepare_solve(self, rows: TrainingSet) -> list[float]:
        """Set ``solver_`` and ``n_iter_``, and return the penalty of each target."""
        self.solver_ = "orthofit"
        self.n_iter_ = np.ones(rows.targets, np.int32)
        return alpha_by_target(self.alpha, rows.targets)

    def _solve_sparse(self, rows: TrainingSet) -> Array | None:
        if not issparse(rows.x):
            return None
        coef = np.empty((rows.width + rows.intercept, rows.targets))
        for alpha, targets in _by_alpha(self._prepare_solve(rows)).items():
            solution = rows.solve_sparse(alpha, targets)
            if solution is None:
                return None
            coef[:, targets] = solution
        return coef

    def _solve(
        self, rows: TrainingSet, summaries: _orthofit.Summaries, sample: Sample | None
    ) -> Array:
        return solve_ridge(rows, summaries, sample, self._prepare_solve(rows))
