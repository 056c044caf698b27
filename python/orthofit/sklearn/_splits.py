"""Folds as summaries, and the metadata that goes to splitters and scorers."""

import itertools
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import process_routing

from orthofit import _orthofit
from orthofit._folds import Folds, RowSet, from_splits
from orthofit._inputs import as_count
from orthofit.sklearn._rows import Rows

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


def read_folds(cv: Any, X: Any, rows: Rows, routed: Any) -> Folds:
    if cv is not None and not isinstance(cv, Integral):
        metadata = routed["splitter"]["split"] if routed else {}
        return from_splits(check_cv(cv).split(X, rows.y, **metadata), rows.count)
    # These are KFold's folds, as runs of rows, which need no index arrays.
    count = DEFAULT_FOLDS if cv is None else as_count(cv, "cv", 2)
    if count > rows.count:
        raise ValueError(f"cv asks for {count} folds, but there are only n_samples={rows.count}")
    size, longer = divmod(rows.count, count)
    ends = [fold * size + min(fold, longer) for fold in range(count + 1)]
    return Folds(list(itertools.pairwise(ends)))


class Fold(NamedTuple):
    train: _orthofit.LinearProblem
    test: _orthofit.LinearProblem
    test_rows: RowSet


def summarize_folds(rows: Rows, folds: Folds) -> tuple[_orthofit.LinearProblem, Iterator[Fold]]:
    """Return the problem of all rows, and the folds. Ordinary folds take one pass between them."""
    tests = folds.tests
    assert tests is not None
    pairs: Iterator[Sequence[_orthofit.Summaries]]
    if folds.trains is None and len(tests) > 1:
        parts = rows.summarize_sets(tests)
        whole = rows.merged(iter(parts))
        pairs = zip(_complements(rows, parts, []), parts, strict=True)
    else:
        whole = rows.summarize()
        pairs = map(rows.summarize_sets, zip(folds.trains or [(0, 0)], tests, strict=True))
    return rows.problem(whole), (
        Fold(rows.problem(train), rows.problem(test), test_rows)
        for (train, test), test_rows in zip(pairs, tests, strict=True)
    )


def _complements(
    rows: Rows, parts: list[_orthofit.Summaries], outside: list[_orthofit.Summaries]
) -> Iterator[_orthofit.Summaries]:
    """For each part, yield the others merged with ``outside``. Halving takes ``k log k`` merges."""
    if len(parts) == 1:
        yield outside[0]
        return
    left, right = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    yield from _complements(rows, left, [rows.merged(iter(outside + right))])
    yield from _complements(rows, right, [rows.merged(iter(outside + left))])
