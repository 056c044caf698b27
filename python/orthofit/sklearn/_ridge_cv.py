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
from orthofit.sklearn._base import LinearMixin, fitting, predict_linear, read_alphas
from orthofit.sklearn._ridge import Ridge, solve_ridge
from orthofit.sklearn._rows import TrainingSet, is_wide_sparse, precision_of
from orthofit.sklearn._splits import read_folds, require_folds, route, validate

Score = Callable[[Any, Any, Array, Any], float]
"""A function ``score(estimator, X, y, chosen)``, where ``X`` and ``y`` are the ``chosen`` rows."""


class _Predictions(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Lets a scorer judge predictions that no single model made, by taking them as ``X``."""

    def predict(self, X: Array) -> Array:
        return X


def _predict_weightless_rows(
    rows: TrainingSet, whole: _orthofit.Summaries, specs: list[_orthofit.Spec], predictions: Array
) -> None:
    """Fill in the leave-one-out ``predictions`` of the rows of weight 0, which the core skips.

    Leaving out such a row changes nothing, so its prediction is that of the fit to all rows.
    """
    if rows.weights is None or rows.weights.all():
        return
    is_weightless = rows.weights == 0
    coef = whole.path(specs)["coef"]
    intercept = coef[0] if rows.intercept else 0.0
    fitted = predict_linear(rows.x, coef[int(rows.intercept) :].T, intercept)
    by_penalty = fitted[is_weightless].reshape(-1, len(specs), rows.targets)
    predictions[is_weightless] = by_penalty.swapaxes(1, 2)


class RidgeCV(LinearMixin, linear_model.RidgeCV):  # type: ignore[misc]
    """`Ridge` with the best of ``alphas``, by exact leave-one-out or by the folds of ``cv``.

    The parameters and attributes are those of `sklearn.linear_model.RidgeCV`. The method is chosen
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
            alphas = read_alphas(self.alphas)
            routed = route(self, sample_weight, params)
            rows = TrainingSet.of(self, X, y, sample_weight)
            if self.cv is None:
                whole, scores = self._leave_one_out(rows, alphas, routed)
            else:
                whole, scores = self._by_folds(X, rows, alphas, routed)
            best = np.where(np.isnan(scores), -np.inf, scores).argmax(axis=0)
            chosen = np.array(alphas)[best]
            score = scores[best, range(len(best))]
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

    def _scorer(self, rows: TrainingSet, routed: Any) -> Score:
        """Return the scoring function, which passes its rows' weights or metadata to the scorer."""
        scorer = get_scorer("r2" if self.scoring is None else self.scoring)
        metadata = {}
        if routed and self.scoring is not None:
            metadata = routed["scorer"]["score"]
        elif rows.weights is not None:
            metric = getattr(scorer, "_score_func", scorer)
            if "sample_weight" in inspect.signature(metric).parameters:
                metadata = {"sample_weight": rows.weights}

        def score(model: Any, X: Any, y: Array, chosen: Any) -> float:
            chosen_metadata = {
                name: _safe_indexing(value, chosen)
                if np.shape(value)[:1] == (rows.count,)
                else value
                for name, value in metadata.items()
            }
            return float(scorer(model, X, y, **chosen_metadata))

        return score

    def _leave_one_out(
        self, rows: TrainingSet, alphas: list[float], routed: Any
    ) -> tuple[_orthofit.Summaries, Array]:
        """Return the summary of all rows, and the leave-one-out scores.

        The scores have a row for each penalty. They have a column for each target if
        ``alpha_per_target`` is set, and otherwise one column.
        """
        if rows.count < 2:
            raise ValueError("leave-one-out needs two rows or more, but n_samples=1")
        specs = [rows.spec(l2=alpha) for alpha in alphas]
        wanted = ["whole"]
        if self.store_cv_results or self.scoring is not None:
            wanted.append("residuals")
        validation = validate(rows, specs, Folds(), wanted=wanted)
        whole = validation["whole"]
        # The residuals are by row, target and penalty. They are overwritten with what
        # `cv_results_` holds: squared errors by default, and predictions if there is a scorer.
        results = validation["residuals"]
        if self.scoring is None:
            scores = -validation["error"][0] * (validation["weight"][0] / rows.count)
            if not self.alpha_per_target:
                scores = scores.mean(axis=1, keepdims=True)
            np.square(results, out=results)
            if self.store_cv_results and rows.weights is not None:
                results *= rows.weights[:, None, None]
        else:
            y = rows.y.reshape(rows.count, rows.targets)
            np.subtract(y[..., None], results, out=results)
            _predict_weightless_rows(rows, whole, specs, results)
            scores = self._score_predictions(rows, results, routed)
        if self.store_cv_results:
            results = results.astype(precision_of(rows.x), copy=False)
            self.cv_results_ = results.reshape(*rows.y.shape, len(alphas))
        return whole, np.asarray(scores)

    def _score_predictions(self, rows: TrainingSet, predictions: Array, routed: Any) -> Array:
        """Return the scorer's scores of ``predictions``, which are by row, target and penalty."""
        score = self._scorer(rows, routed)
        model = _Predictions()
        y = rows.y.reshape(rows.count, rows.targets)
        all_rows = slice(None)
        target_groups: list[Any] = [slice(None)]
        if self.alpha_per_target or rows.y.ndim == 1:
            target_groups = list(range(rows.targets))
        return np.array(
            [
                [
                    score(model, predictions[:, group, i], y[:, group], all_rows)
                    for group in target_groups
                ]
                for i in range(predictions.shape[2])
            ]
        )

    def _by_folds(
        self, X: Any, rows: TrainingSet, alphas: list[float], routed: Any
    ) -> tuple[_orthofit.Summaries, Array]:
        """Return the summary of all rows, and a column with each penalty's mean score."""
        specs = [rows.spec(l2=alpha) for alpha in alphas]
        score = self._scorer(rows, routed)
        wholes: list[_orthofit.Summaries] = []
        scores = []
        for folds in read_folds(self.cv, X, rows, routed):
            # Only the first batch of folds is asked for the summary of all rows.
            wanted = ["coef"] if wholes else ["coef", "whole"]
            validation = validate(rows, specs, folds, wanted=wanted)
            wholes.append(validation["whole"])
            for test, r2, coef in zip(
                validation["tests"], validation["r2"], validation["coef"], strict=True
            ):
                if self.scoring is None and not np.isnan(r2).any():
                    scores.append(r2.mean(axis=1))
                else:
                    scores.append(self._score_models(X, rows, test, alphas, coef, score))
        require_folds(scores)
        return wholes[0], np.mean(scores, axis=0)[:, None]

    def _score_models(
        self,
        X: Any,
        rows: TrainingSet,
        test: RowSet,
        alphas: list[float],
        coef: Array,
        score: Score,
    ) -> list[float]:
        """Return each penalty's score on the ``test`` rows of one fold.

        The scorer is handed a fitted `Ridge` for each penalty, and the user's own kind of ``X``.
        """
        chosen = slice(*test) if isinstance(test, tuple) else test.astype(np.intp)
        (X,) = indexable(computed(X))
        held_out = _safe_indexing(X, chosen)
        scores = []
        for alpha, alpha_coef in zip(alphas, coef, strict=True):
            model = Ridge(alpha, fit_intercept=self.fit_intercept)
            validate_data(model, X, skip_check_array=True)
            model._keep(rows, alpha_coef.T)
            scores.append(score(model, held_out, rows.y[chosen], chosen))
        return scores
