"""Kernel ridge regression."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import kernel_ridge

from orthofit import _orthofit
from orthofit._input.arrays import Array, densified
from orthofit.sklearn._base import alpha_by_target, fitting, read_new_features
from orthofit.sklearn._rows import (
    TrainingSet,
    as_dense,
    is_wide_sparse,
    naming_faults,
    precision_of,
)

KERNELS = ("linear", "poly", "polynomial", "rbf", "laplacian", "sigmoid", "cosine")
"""The kernels that the core can evaluate."""
Kernel = tuple[str, float, float, float]
"""A kernel as the core takes it: its name, ``gamma``, ``degree`` and ``coef0``."""
PRECOMPUTED: Kernel = ("precomputed", 0.0, 0.0, 0.0)


class KernelRidge(kernel_ridge.KernelRidge):  # type: ignore[misc]
    """Ridge regression in the space of a kernel: ``(K + alpha / sample_weight) @ dual_coef_ = y``.

    The parameters and attributes are those of `sklearn.kernel_ridge.KernelRidge`. scikit-learn
    evaluates callable and chi-squared kernels, and any kernel of wide sparse rows, but the solve is
    always orthofit's. For the other kernels, `predict` never holds the kernel matrix.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "KernelRidge":
        """Fit the rows of ``X``, which is kept in ``X_fit_``, or a precomputed square kernel."""
        with fitting(self):
            rows = TrainingSet.of(self, X, y, sample_weight)
            rows.check_has_weight()
            self.X_fit_ = rows.x if issparse(rows.x) else as_dense(rows.x)
            kernel, x = self._kernel_and_input(self.X_fit_)
            alphas = alpha_by_target(self.alpha, rows.targets)
            with naming_faults(rows.x):
                dual = _orthofit.kernel_fit(kernel, x, rows.y, rows.weights, alphas)
            dtype = np.result_type(precision_of(rows.x), rows.y, np.float32)
            self.dual_coef_ = dual.reshape(rows.y.shape).astype(dtype, copy=False)
        return self

    def predict(self, X: Any) -> Array:
        """Return ``kernel(X, X_fit_) @ dual_coef_``."""
        features = read_new_features(self, X)
        kernel, x = self._kernel_and_input(features if issparse(features) else as_dense(features))
        dual = self.dual_coef_
        # With a kernel matrix at hand, only the number of training rows matters.
        train = np.empty((len(dual), 0)) if kernel is PRECOMPUTED else densified(self.X_fit_)
        with naming_faults(features):
            result = _orthofit.kernel_predict(kernel, train, dual, x)
        result = result.astype(np.result_type(precision_of(features), dual), copy=False)
        return result[:, 0] if dual.ndim == 1 else result

    def _kernel_and_input(self, x: Any) -> tuple[Kernel, Array]:
        """Return a kernel that the core has, and what it should take in place of ``x``."""
        if self.kernel == "precomputed":
            return PRECOMPUTED, densified(x)
        if self.kernel not in KERNELS or is_wide_sparse(x) or is_wide_sparse(self.X_fit_):
            return PRECOMPUTED, densified(self._get_kernel(x, self.X_fit_))
        gamma = 1 / x.shape[1] if self.gamma is None else self.gamma
        return (self.kernel, gamma, self.degree, self.coef0), densified(x)
