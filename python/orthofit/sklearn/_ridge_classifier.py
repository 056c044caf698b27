"""Classification by ridge regression."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import linear_model
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from orthofit._input.arrays import Array, densified
from orthofit._input.coordinates import check_coordinates
from orthofit._input.shuffles import computed
from orthofit.sklearn._base import fitting, predict_linear, read_new_features
from orthofit.sklearn._ridge import Ridge
from orthofit.sklearn._rows import read_weights


class RidgeClassifier(linear_model.RidgeClassifier):  # type: ignore[misc]
    """`Ridge` with a target for each class, which is 1 in that class and -1 elsewhere.

    The parameters and attributes are those of `sklearn.linear_model.RidgeClassifier`. The solvers
    are as for `Ridge`, and all the classes share one factorisation.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "RidgeClassifier":
        """Fit ``y``, which has the class of each row, or is a multilabel indicator matrix."""
        with fitting(self):
            if y is None:
                raise ValueError(
                    "RidgeClassifier requires y to be passed, but the target y is None"
                )
            check_coordinates(X=X, y=y, sample_weight=sample_weight)
            y = computed(y)
            if issparse(y) or np.ma.isMaskedArray(y):
                # Masked labels are refused here, since scikit-learn would drop the mask.
                y = densified(y)
            y = check_array(y, ensure_2d=False, dtype=None, input_name="y")
            binarizer = LabelBinarizer(pos_label=1, neg_label=-1)
            signs = binarizer.fit_transform(y)
            if not binarizer.y_type_.startswith("multilabel"):
                y = column_or_1d(y, warn=True)
            weights = read_weights(sample_weight, len(y))
            if self.class_weight:
                of_classes = compute_sample_weight(self.class_weight, y)
                weights = of_classes if weights is None else weights * of_classes
            parameters = self.get_params()
            ridge = Ridge(**{name: parameters[name] for name in Ridge().get_params()})
            ridge.fit(X, signs, weights)
            validate_data(self, X, skip_check_array=True)
            self._label_binarizer = binarizer
            # In some releases of scikit-learn, ``classes_`` is a property that asks the binarizer.
            self.__dict__["classes_"] = binarizer.classes_
            for name in ("coef_", "intercept_", "n_iter_", "solver_"):
                setattr(self, name, getattr(ridge, name))
        return self

    def decision_function(self, X: Any) -> Array:
        """Return ``X @ coef_.T + intercept_``, which is 1-D if there are two classes."""
        x = read_new_features(self, X)
        scores = predict_linear(x, np.asarray(self.coef_), self.intercept_)
        return scores[:, 0] if scores.shape[1:] == (1,) else scores
