"""What the estimators share: a fit that is all or nothing, coefficients, and prediction."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.validation import check_is_fitted, validate_data

from orthofit._errors import BadEntryError
from orthofit._input.arrays import Array
from orthofit._input.options import as_penalty, as_reals
from orthofit._input.sample import linear_layout
from orthofit.sklearn._rows import (
    Features,
    TrainingSet,
    as_dense,
    naming_faults,
    precision_of,
    read_features,
)


@contextmanager
def fitting(model: Any, afresh: bool = True) -> Iterator[None]:
    """Check the parameters of ``model``, and put it back as it was if the fit fails.

    The fit may replace the model's attributes, but must not change them in place. With ``afresh``,
    the attributes that only some fits set are removed first.
    """
    before = dict(vars(model))
    try:
        model._validate_params()
        if afresh:
            for name in ("_seen", "rank_", "singular_", "_find_singular_values", "cv_results_"):
                vars(model).pop(name, None)
        yield
    except BaseException:
        vars(model).clear()
        vars(model).update(before)
        raise


def read_new_features(model: Any, X: Any) -> Features:
    """Read the ``X`` of a prediction, and check its columns against those of the fit."""
    check_is_fitted(model)
    x = read_features(X)
    validate_data(model, X, reset=False, skip_check_array=True)
    return x


def read_alphas(given: Any) -> list[float]:
    """Return the penalties in ``alphas``, which must be finite and not negative."""
    alphas = np.atleast_1d(as_reals(given, "alphas"))
    if alphas.ndim > 1 or not len(alphas):
        raise ValueError(f"alphas must list one number or more, but has shape {alphas.shape}")
    as_penalty(alphas, len(alphas), "alphas")
    return list(alphas.tolist())


def alpha_by_target(alpha: Any, targets: int) -> list[float]:
    """Return a penalty for each target, from one number for all or one for each."""
    values = as_reals(alpha, "alpha").ravel()
    if len(values) not in (1, targets):
        raise ValueError(
            f"alpha must be one number, or one for each of the {targets} targets, "
            f"but there are {len(values)}"
        )
    return list(np.broadcast_to(values, targets).tolist())


def predict_linear(x: Features, coef: Array, intercept: Any) -> Array:
    """Return ``x @ coef.T + intercept``, and refuse NaN and inf in ``x``."""
    slopes = np.atleast_2d(coef).T
    if issparse(x):
        result = x @ slopes + intercept
        may_have_fault = not np.isfinite(x.data).all()
    else:
        stacked = np.vstack([np.broadcast_to(intercept, slopes.shape[1]), slopes])
        result = linear_layout(x.width, True).matrix(x, stacked)
        # Even a zero coefficient carries NaN or inf from x into the result. So the result is
        # scanned in place of x, which is much larger.
        may_have_fault = not np.isfinite(result[:, 0]).all()
    if may_have_fault:
        _refuse_first_fault(x)
    result = result.astype(np.result_type(precision_of(x), coef.dtype), copy=False)
    return np.asarray(result[:, 0] if coef.ndim == 1 else result)


def _refuse_first_fault(x: Features) -> None:
    """Raise an error that names the first NaN or inf in ``x``, if there is any."""
    if issparse(x):
        entries = x.tocoo()
        faults = np.column_stack([entries.row, entries.col])[~np.isfinite(entries.data)]
    else:
        faults = np.argwhere(~np.isfinite(as_dense(x)))
    if len(faults):
        row, column = faults[0]
        with naming_faults(x):
            raise BadEntryError("x", row, column, False)


class LinearMixin:
    """Gives an estimator its coefficients and `predict`.

    It must come before scikit-learn's linear model among the estimator's bases.
    """

    coef_: Array
    intercept_: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        # The core reads NumPy's memory, and results are NumPy's arrays.
        tags.array_api_support = False
        return tags

    def predict(self, X: Any) -> Array:
        """Return ``X @ coef_.T + intercept_``."""
        x = read_new_features(self, X)
        return predict_linear(x, np.asarray(self.coef_), self.intercept_)

    def _keep(
        self, rows: TrainingSet, coef: Array, dtype: Any = None, flatten: bool = True
    ) -> None:
        """Store the core's coefficients. With ``flatten``, a lone target gives a 1-D ``coef_``."""
        dtype = dtype or precision_of(rows.x)
        slopes = coef[int(rows.intercept) :].T.astype(dtype, order="C")

        is_flat = rows.y.ndim == 1 or (flatten and rows.targets == 1)
        self.coef_ = slopes[0] if is_flat else slopes
        if rows.intercept:
            intercepts = coef[0].astype(dtype)
            self.intercept_ = intercepts[0] if rows.y.ndim == 1 else intercepts
        else:
            self.intercept_ = 0.0
