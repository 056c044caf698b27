"""Ridge regression that chooses its penalty."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import get_config, linear_model
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.validation import validate_data

from orthofit import _orthofit
from orthofit._input.arrays import Array
from orthofit._input.folds import Folds, RowSet
from orthofit._input.shuffles import computed
from orthofit.sklearn._base import Linear, fitting, predict_linear, read_alphas
from orthofit.sklearn._ridge import Ridge, solve_ridge
from orthofit.sklearn._rows import Rows, is_wide_sparse, precision_of
from orthofit.sklearn._splits import read_folds, require_folds, route, validate

Score = Callable[[Any, Any, Array, Any], float]
"""Of an estimator, on ``X`` and ``y``, which are the given rows of the data."""


class _Predictions(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Lets a scorer judge predictions that no single model made, by taking them as ``X``."""

    def predict(self, X: Array) -> Array:
        return X


class RidgeCV(Linear, linear_model.RidgeCV):  # type: ignore[misc]
    """`Ridge` with the best of ``alphas``, by exact leave-one-out or by the folds of ``cv``.

    The parameters and attributes are those of `sklearn.linear_model.RidgeCV`. The route is chosen
    from the data, so ``gcv_mode`` has no effect.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> "RidgeCV":
        """Choose ``alpha_``, and fit all rows with it. ``params`` are routed metadata."""
        with fitting(self):
            if is_wide_sparse(X):
                super().fit(X, y, sample_weight, **params)
                return self
            for name in ("store_cv_results", "alpha_per_target"):
                if self.cv is not None and getattr(self, name):
                    raise ValueError(f"{name}=True needs leave-one-out, so cv must be None")
            alphas, routed = read_alphas(self.alphas), route(self, sample_weight, params)
            rows = Rows.of(self, X, y, sample_weight)
            if self.cv is None:
                whole, scores = self._leave_one_out(rows, alphas, routed)
            else:
                whole, scores = self._by_folds(X, rows, alphas, routed)
            best = np.where(np.isnan(scores), -np.inf, scores).argmax(axis=0)
            chosen, score = np.array(alphas)[best], scores[best, range(len(best))]
            self.alpha_ = chosen if len(best) > 1 else float(chosen[0])
            self.best_score_ = score if len(best) > 1 else score[0]
            by_target = np.broadcast_to(chosen, rows.targets).tolist()
            self._keep(rows, solve_ridge(rows, whole, rows.sample, by_target))
        return self

    def get_metadata_routing(self) -> Any:
        """Return the routes of metadata: to this estimator, its splitter and its scorer."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        router.add(
            splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split")
        )
        scorer = get_scorer("r2" if self.scoring is None else self.scoring)
        if self.scoring is None and get_config()["enable_metadata_routing"]:
            scorer.set_score_request(sample_weight=True)
        return router.add(
            scorer=scorer, method_mapping=MethodMapping().add(caller="fit", callee="score")
        )

    def _scorer(self, rows: Rows, routed: Any) -> Score:
        scorer = get_scorer("r2" if self.scoring is None else self.scoring)
        metadata = {}
        if routed and self.scoring is not None:
            metadata = routed["scorer"]["score"]
        elif rows.weights is not None:
            metric = getattr(scorer, "_score_func", scorer)
            if "sample_weight" in inspect.signature(metric).parameters:
                metadata = {"sample_weight": rows.weights}

        def score(model: Any, X: Any, y: Array, chosen: Any) -> float:
            own = {
                name: _safe_indexing(value, chosen)
                if np.shape(value)[:1] == (rows.count,)
                else value
                for name, value in metadata.items()
            }
            return float(scorer(model, X, y, **own))

        return score

    def _leave_one_out(
        self, rows: Rows, alphas: list[float], routed: Any
    ) -> tuple[_orthofit.Summaries, Array]:
        """Return the summary of all rows, and a column of scores by penalty, or one a target."""
        if rows.count < 2:
            raise ValueError("leave-one-out needs two rows or more, but n_samples=1")
        specs = [rows.spec(l2=alpha) for alpha in alphas]
        keep = bool(self.store_cv_results) or self.scoring is not None
        found = validate(rows, specs, Folds(), wanted=["whole", *["residuals"] * keep])
        whole, results = found["whole"], found["residuals"]
        y = rows.y.reshape(rows.count, rows.targets)
        if self.scoring is None:
            scores = -found["error"][0] * (found["weight"][0] / rows.count)
            scores = scores if self.alpha_per_target else scores.mean(axis=1, keepdims=True)
            np.square(results, out=results)
            if self.store_cv_results and rows.weights is not None:
                results *= rows.weights[:, None, None]
        else:
            np.subtract(y[..., None], results, out=results)
            if rows.weights is not None and not rows.weights.all():
                # The core skips these rows, and leaving one out changes nothing.
                coef, idle = whole.path(specs)["coef"], rows.weights == 0
                constant = coef[0] if rows.intercept else 0.0
                fitted = predict_linear(rows.x, coef[int(rows.intercept) :].T, constant)
                results[idle] = fitted[idle].reshape(-1, len(alphas), rows.targets).swapaxes(1, 2)
            score, model = self._scorer(rows, routed), _Predictions()
            apart = self.alpha_per_target or rows.y.ndim == 1
            groups: list[Any] = list(range(rows.targets)) if apart else [slice(None)]
            scores = np.array(
                [
                    [
                        score(model, results[:, group, i], y[:, group], slice(None))
                        for group in groups
                    ]
                    for i in range(len(alphas))
                ]
            )
        if self.store_cv_results:
            results = results.astype(precision_of(rows.x), copy=False)
            self.cv_results_ = results.reshape(*rows.y.shape, len(alphas))
        return whole, np.asarray(scores)

    def _by_folds(
        self, X: Any, rows: Rows, alphas: list[float], routed: Any
    ) -> tuple[_orthofit.Summaries, Array]:
        """Return the summary of all rows, and a column of mean scores by penalty."""
        specs, score = [rows.spec(l2=alpha) for alpha in alphas], self._scorer(rows, routed)
        wholes: list[_orthofit.Summaries] = []
        scores = []
        for folds in read_folds(self.cv, X, rows, routed):
            found = validate(rows, specs, folds, wanted=["coef"] if wholes else ["coef", "whole"])
            wholes.append(found["whole"])
            for test, r2, coef in zip(found["tests"], found["r2"], found["coef"], strict=True):
                if self.scoring is None and not np.isnan(r2).any():
                    scores.append(r2.mean(axis=1))
                else:
                    scores.append(self._score_models(X, rows, test, alphas, coef, score))
        require_folds(scores)
        return wholes[0], np.mean(scores, axis=0)[:, None]

    def _score_models(
        self, X: Any, rows: Rows, test: RowSet, alphas: list[float], coef: Array, score: Score
    ) -> list[float]:
        """Hand the scorer a fitted `Ridge` for each penalty, with the user's own kind of ``X``."""
        chosen = slice(*test) if isinstance(test, tuple) else test.astype(np.intp)
        (X,) = indexable(computed(X))
        held_out, scores = _safe_indexing(X, chosen), []
        for alpha, own in zip(alphas, coef, strict=True):
            model = Ridge(alpha, fit_intercept=self.fit_intercept)
            validate_data(model, X, skip_check_array=True)
            model._keep(rows, own.T)
            scores.append(score(model, held_out, rows.y[chosen], chosen))
        return scores
