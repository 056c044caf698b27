"""Folds as summaries, and the metadata that goes to splitters and scorers."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import process_routing

from orthofit import _orthofit
from orthofit._folds import Folds, RowSet, from_splits
from orthofit._inputs import as_count
from orthofit.sklearn._rows import Rows, computed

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


def read_folds(cv: Any, X: Any, rows: Rows, routed: Any) -> Iterable[Folds]:
    if cv is not None and not isinstance(cv, Integral):
        metadata = routed["splitter"]["split"] if routed else {}
        return from_splits(check_cv(cv).split(computed(X), rows.y, **metadata), rows.count)
    # These are KFold's folds, as runs of rows, which need no index arrays.
    count = DEFAULT_FOLDS if cv is None else as_count(cv, "cv", 2)
    if count > rows.count:
        raise ValueError(f"cv asks for {count} folds, but there are only n_samples={rows.count}")
    size, longer = divmod(rows.count, count)
    ends = [fold * size + min(fold, longer) for fold in range(count + 1)]
    return [Folds(list(itertools.pairwise(ends)))]


class Fold(NamedTuple):
    train: _orthofit.LinearProblem
    test: _orthofit.LinearProblem
    test_rows: RowSet


def summarize_folds(
    rows: Rows, batches: Iterable[Folds]
) -> tuple[_orthofit.LinearProblem, Iterator[Fold]]:
    """Return the problem of all rows, and the folds that have weight to train and to test on.

    Ordinary folds take one pass between them.
    """

    def parts_of(folds: Folds) -> list[_orthofit.Summaries]:
        is_partition = folds.trains is None and len(folds.tests or ()) > 1
        return rows.summarize_sets(folds.tests or ()) if is_partition else []

    def each_fold(batches: Iterable[tuple[Folds, list[_orthofit.Summaries]]]) -> Iterator[Fold]:
        is_empty = True
        for folds, parts in batches:
            tests = folds.tests or []
            pairs: Iterator[Sequence[_orthofit.Summaries]] = (
                zip(_complements(rows, parts, []), parts, strict=True)
                if parts
                else map(rows.summarize_sets, zip(folds.trains or [(0, 0)], tests, strict=True))
            )
            for (train, test), test_rows in zip(pairs, tests, strict=True):
                if train and test:
                    is_empty = False
                    yield Fold(rows.problem(train), rows.problem(test), test_rows)
        if is_empty:
            raise ValueError(
                "in every fold, each sample weight is zero in the training or the test rows"
            )

    summarised = ((folds, parts_of(folds)) for folds in batches)
    first = next(summarised)
    whole = rows.merged(iter(first[1])) if first[1] else rows.summarize()
    return rows.problem(whole), each_fold(itertools.chain([first], summarised))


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
