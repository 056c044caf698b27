"""The elastic net, the lasso, and the two that choose their penalties."""

from typing import Any

import numpy as np
from sklearn import linear_model

from orthofit import _orthofit
from orthofit._input.options import as_reals
from orthofit.sklearn._base import LinearMixin, fitting
from orthofit.sklearn._lasso_path import (
    enet_path,
    lasso_path,
    read_grid,
    scale_grid,
    solve_path,
    specs_of,
)
from orthofit.sklearn._rows import TrainingSet, is_wide_sparse, precision_of
from orthofit.sklearn._splits import read_folds, require_folds, route, validate


class _WithL1(LinearMixin):
    """The final fit that the estimators of this file share."""

    def _solve(
        self, rows: TrainingSet, summaries: _orthofit.Summaries, alpha: float, l1_ratio: float
    ) -> None:
        """Fit one penalty, and set the coefficients, ``dual_gap_`` and ``n_iter_``."""
        coef, gaps, iterations = solve_path(rows, summaries, [alpha], l1_ratio)
        self._keep(rows, coef)
        gaps = gaps.astype(precision_of(rows.x))
        self.dual_gap_ = gaps if rows.targets > 1 else gaps[0]
        self.n_iter_ = iterations if rows.targets > 1 else iterations[0]


class ElasticNet(_WithL1, linear_model.ElasticNet):  # type: ignore[misc]
    """Minimise half the weighted mean squared residual, plus a mix of two penalties.

    The lasso's is ``alpha * l1_ratio * sum(abs(coef_))``, and the ridge's is
    ``alpha * (1 - l1_ratio) * sum(coef_**2) / 2``.

    The parameters and attributes are those of `sklearn.linear_model.ElasticNet`. The solver ends
    with an exact solve, so the parameters of coordinate descent, such as ``tol`` and ``max_iter``,
    have no effect. ``n_iter_`` counts the linear systems that were solved.
    """

    path = staticmethod(enet_path)

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True
    ) -> "ElasticNet":
        """Fit each target on its own. The input is checked whatever ``check_input`` says."""
        with fitting(self):
            if is_wide_sparse(X):
                super().fit(X, y, sample_weight, check_input)
            else:
                rows = TrainingSet.of(self, X, y, sample_weight)
                with rows.solving() as summaries:
                    self._solve(rows, summaries, self.alpha, self.l1_ratio)
        return self


class Lasso(ElasticNet, linear_model.Lasso):  # type: ignore[misc]
    """Minimise half the weighted mean squared residual, plus ``alpha * sum(abs(coef_))``.

    This is `ElasticNet` with ``l1_ratio=1``, and has the parameters and attributes of
    `sklearn.linear_model.Lasso`.
    """


class LassoCV(_WithL1, linear_model.LassoCV):  # type: ignore[misc]
    """`Lasso` with the penalty of least mean squared error over the folds of ``cv``.

    The parameters and attributes are those of `sklearn.linear_model.LassoCV`. If the folds
    partition the rows, one pass over the rows serves them all, and the final fit too.
    """

    path = staticmethod(lasso_path)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> "LassoCV":
        """Choose ``alpha_``, and fit all rows with it. ``params`` are routed metadata."""
        with fitting(self):
            if is_wide_sparse(X):
                super().fit(X, y, sample_weight=sample_weight, **params)
                return self
            routed = route(self, sample_weight, params)
            rows = TrainingSet.of(self, X, y, sample_weight, flat=True)
            alphas, is_relative = read_grid(self.alphas, getattr(self, "n_alphas", None), self.eps)
            batches = iter(read_folds(self.cv, X, rows, routed))
            # The core scales a relative grid itself, once it has summarised the rows. The shares
            # are halved because `specs_of` doubles them.
            specs = specs_of(rows, alphas / 2 if is_relative else alphas, l1_ratio=1.0)
            first = validate(rows, specs, next(batches), wanted=["whole"], relative=is_relative)
            whole = first["whole"]
            errors = list(first["error"])
            if is_relative:
                alphas = scale_grid(rows, alphas, whole, l1_ratio=1.0)
            for folds in batches:
                scores = validate(rows, specs_of(rows, alphas, l1_ratio=1.0), folds, wanted=[])
                errors += list(scores["error"])
            require_folds(errors)
            self.alphas_ = alphas
            self.mse_path_ = np.hstack(errors)
            self.alpha_ = alphas[self.mse_path_.mean(axis=1).argmin()]
            self._solve(rows, whole, self.alpha_, l1_ratio=1.0)
        return self


class ElasticNetCV(_WithL1, linear_model.ElasticNetCV):  # type: ignore[misc]
    """`ElasticNet` with the penalty and the ``l1_ratio`` of least mean squared error over ``cv``.

    The parameters and attributes are those of `sklearn.linear_model.ElasticNetCV`. If the folds
    partition the rows, they take one pass over the rows for each ``l1_ratio``. An automatic grid of
    penalties takes one more.
    """

    path = staticmethod(enet_path)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> "ElasticNetCV":
        """Choose ``alpha_`` and ``l1_ratio_``, and fit all rows. ``params`` are routed metadata."""
        with fitting(self):
            if is_wide_sparse(X):
                super().fit(X, y, sample_weight=sample_weight, **params)
                return self
            routed = route(self, sample_weight, params)
            ratios = np.atleast_1d(as_reals(self.l1_ratio, "l1_ratio"))
            if ratios.ndim > 1 or not len(ratios) or not np.all((ratios >= 0) & (ratios <= 1)):
                raise ValueError(f"l1_ratio must list numbers from 0 to 1, not {self.l1_ratio!r}")
            rows = TrainingSet.of(self, X, y, sample_weight, flat=True)
            alphas, is_relative = read_grid(self.alphas, getattr(self, "n_alphas", None), self.eps)
            batches = read_folds(self.cv, X, rows, routed)
            with rows.solving() as whole:
                grids = [
                    scale_grid(rows, alphas, whole, ratio) if is_relative else alphas
                    for ratio in ratios
                ]
                specs = [specs_of(rows, *pair) for pair in zip(grids, ratios, strict=True)]
                by_batch = [
                    [validate(rows, path, folds, wanted=[])["error"][..., 0] for path in specs]
                    for folds in batches
                ]
                # The errors are by ratio, then by fold, and then by penalty.
                errors = np.concatenate(by_batch, axis=1)
                require_folds(errors[0])
                means = errors.mean(axis=1)
                best_ratio, best_alpha = divmod(int(means.argmin()), len(alphas))
                self.alphas_ = np.array(grids) if is_relative and len(ratios) > 1 else grids[0]
                self.mse_path_ = np.squeeze(errors.swapaxes(1, 2))
                self.l1_ratio_ = ratios[best_ratio]
                self.alpha_ = grids[best_ratio][best_alpha]
                self._solve(rows, whole, self.alpha_, self.l1_ratio_)
        return self
