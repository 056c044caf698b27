"""Ridge regression."""

from collections import defaultdict

import numpy as np
from sklearn import linear_model

from orthofit import _orthofit
from orthofit._input.arrays import Array
from orthofit._input.sample import Sample
from orthofit.sklearn._base import alpha_by_target
from orthofit.sklearn._incremental import Incremental
from orthofit.sklearn._rows import Rows, require_weight

DIRECT_SOLVERS = ("auto", "cholesky", "svd")


def solve_ridge(
    rows: Rows, summaries: _orthofit.Summaries, sample: Sample | None, alphas: list[float]
) -> Array:
    """Return the coefficients for one penalty per target. Equal ones share a factorisation."""
    coef = np.empty((rows.width + rows.intercept, rows.targets))
    by_alpha = defaultdict(list)
    for target, alpha in enumerate(alphas):
        by_alpha[alpha].append(target)
    for alpha, targets in by_alpha.items():
        coef[:, targets] = require_weight(summaries.fit(rows.spec(l2=alpha), sample, targets))[
            "coef"
        ]
    return coef


class Ridge(Incremental, linear_model.Ridge):  # type: ignore[misc]
    """Minimise ``sum(sample_weight * residual**2) + alpha * sum(coef_**2)``.

    The parameters and attributes are those of `sklearn.linear_model.Ridge`, and there is also
    `partial_fit`. The solvers ``"auto"``, ``"cholesky"`` and ``"svd"`` all mean orthofit's, for
    which ``solver_`` is ``"orthofit"`` and ``n_iter_`` is 1 for each target.
    """

    def _delegates(self) -> bool:
        return bool(self.positive) or self.solver not in DIRECT_SOLVERS

    def _solve(self, rows: Rows, summaries: _orthofit.Summaries, sample: Sample | None) -> Array:
        self.solver_, self.n_iter_ = "orthofit", np.ones(rows.targets, np.int32)
        return solve_ridge(rows, summaries, sample, alpha_by_target(self.alpha, rows.targets))
