"""Quantile regression."""

from typing import Any

import numpy as np
from sklearn import linear_model

from orthofit import _orthofit
from orthofit.sklearn._base import LinearMixin, fitting
from orthofit.sklearn._rows import TrainingSet, is_wide_sparse, naming_faults, require_weight


class QuantileRegressor(LinearMixin, linear_model.QuantileRegressor):  # type: ignore[misc]
    """Minimise the weighted mean pinball loss of ``quantile``, plus ``alpha * sum(abs(coef_))``.

    The parameters and attributes are those of `sklearn.linear_model.QuantileRegressor`. The
    default ``solver``, ``"highs"``, means orthofit's simplex method, which takes no
    ``solver_options``. Where the optimum is not unique, it may end on another vertex than HiGHS.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "QuantileRegressor":
        """Fit one target."""
        with fitting(self):
            if self.solver != "highs" or is_wide_sparse(X):
                super().fit(X, y, sample_weight)
                return self
            rows = TrainingSet.of(self, X, y, sample_weight, flat=True)
            # The core's loss is twice the pinball loss, so the penalty is doubled too.
            spec = rows.spec(quantile=self.quantile, l1=2 * float(self.alpha), averaged=True)
            with naming_faults(rows.x):
                fitted = require_weight(_orthofit.Fitted(spec, rows.sample))
            self._keep(rows, fitted["coef"], np.float64)
            self.n_iter_ = int(fitted["iterations"][0])
        return self
