"""Scores on folds, and the metadata that goes to splitters and scorers."""

import itertools
from collections.abc import Iterable, Sized
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import process_routing

from orthofit import _orthofit
from orthofit._input.folds import Folds, from_splits
from orthofit._input.options import as_count
from orthofit._input.shuffles import computed
from orthofit.sklearn._rows import TrainingSet, naming_faults

DEFAULT_FOLDS = 5


def route(model: Any, sample_weight: Any, params: dict[str, Any]) -> Any:
    """Return the metadata by its consumer, or None if scikit-learn's routing is off."""
    if not get_config()["enable_metadata_routing"]:
        if params:
            raise ValueError(
                f"{type(model).__name__}.fit takes {sorted(params)} only after "
                "sklearn.set_config(enable_metadata_routing=True)"
            )
        return None
    weights = {} if sample_weight is None else {"sample_weight": sample_weight}
    return process_routing(model, "fit", **weights, **params)


def read_folds(cv: Any, X: Any, rows: TrainingSet, routed: Any) -> Iterable[Folds]:
    """Read an estimator's ``cv``, as one batch of folds or several in turn."""
    if cv is not None and not isinstance(cv, Integral):
        metadata = routed["splitter"]["split"] if routed else {}
        return from_splits(check_cv(cv).split(computed(X), rows.y, **metadata), rows.count)
    # These are KFold's folds, as runs of rows, which need no index arrays.
    count = DEFAULT_FOLDS if cv is None else as_count(cv, "cv", 2)
    if count > rows.count:
        raise ValueError(f"cv asks for {count} folds, but there are only n_samples={rows.count}")
    size, longer_folds = divmod(rows.count, count)
    ends = [fold * size + min(fold, longer_folds) for fold in range(count + 1)]
    return [Folds(list(itertools.pairwise(ends)))]


def validate(
    rows: TrainingSet, specs: list[_orthofit.Spec], folds: Folds, **options: Any
) -> dict[str, Any]:
    """Return the core's scores, for only the folds that have weight to train and to test on.

    The test rows of those folds are added under "tests".
    """
    with naming_faults(rows.x):
        scores = _orthofit.validate(rows.design.layout, specs, rows.sample, folds, **options)
    rows.check_has_weight()
    # The last weight is not a fold's: it is that of the fit to all the rows.
    scored_folds = np.flatnonzero(scores["weight"][:-1, 0])
    scores["tests"] = [folds.tests[fold] for fold in scored_folds] if folds.tests else []
    for name in ("error", "r2", "coef"):
        scores[name] = scores[name][scored_folds]
    return scores


def require_folds(scores: Sized) -> None:
    """Refuse a cross-validation in which no fold could be scored."""
    if not len(scores):
        raise ValueError(
            "in every fold, each sample weight is zero in the training or the test rows"
        )
