"""Turns the ways of naming folds into the row lists that the core takes."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from orthofit._input.arrays import Array, to_numpy
from orthofit._input.options import as_count

RowSet = Array | tuple[int, int]
"""Some rows: an array of their numbers, or the ``(start, stop)`` of a run of them."""


class Folds(NamedTuple):
    """Folds that the core scores in one call."""

    tests: list[RowSet] | None = None
    """The test rows of each fold, or None for leave-one-out."""
    trains: list[RowSet] | None = None
    """The training rows of each fold, or None if each fold is trained on all the other folds."""

    def one_by_one(self, rows: int) -> Iterator["Folds"]:
        """Yield each fold on its own, with its training rows listed."""
        for i, test in enumerate(self.tests or ()):
            if self.trains is None:
                train: RowSet = np.delete(np.arange(rows, dtype=np.uintp), test)
            else:
                train = self.trains[i]
            yield Folds([test], [train])


def _fold_count(cv: Any, rows: int) -> int:
    count = as_count(cv, "cv", 2)
    if count > rows:
        raise ValueError(f"cv asks for {count} folds, but there are only {rows} rows")
    return count


def _from_labels(labels: Array) -> Folds:
    """Make a fold of each distinct label."""
    order = np.argsort(labels, kind="stable")
    ordered = labels[order]
    starts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    if not len(starts):
        raise ValueError("the fold labels must name at least two folds")
    return Folds(list(np.split(order.astype(np.uintp), starts)))


def from_splits(splits: Iterable[tuple[Any, Any]], rows: int) -> Iterator[Folds]:
    """Turn pairs of training and test rows into `Folds`.

    Consecutive splits are yielded together if they are ordinary folds: their test rows partition
    the data, and each trains on all the rows that it does not test. Any other split is yielded on
    its own. No more than one list of training rows is held at a time.
    """
    all_rows = np.arange(rows, dtype=np.uintp)
    # These are the test rows of the latest splits, which may yet turn out to be ordinary folds.
    pending_tests: list[Array] = []
    is_pending = np.zeros(rows, bool)

    def take_pending() -> list[Array]:
        tests = pending_tests.copy()
        pending_tests.clear()
        is_pending[:] = False
        return tests

    def pending_one_by_one() -> Iterator[Folds]:
        for test in take_pending():
            yield Folds([test], [np.delete(all_rows, test)])

    has_splits = False
    for split in splits:
        has_splits = True
        train, test = (all_rows[chosen] for chosen in split)
        is_used = np.zeros(rows, bool)
        is_used[train.view(np.intp)] = True
        is_used[test.view(np.intp)] = True
        trains_on_the_rest = len(train) + len(test) == rows and is_used.all()
        if not trains_on_the_rest:
            yield from pending_one_by_one()
            yield Folds([test], [train])
            continue
        if is_pending[test].any():
            yield from pending_one_by_one()
        pending_tests.append(test)
        is_pending[test] = True
        if is_pending.all():
            yield Folds(list(take_pending()))
    if not has_splits:
        raise ValueError("the splitter gave no folds")
    yield from pending_one_by_one()


def _from_splitter(cv: Any, rows: int, x: Any, y: Any) -> Iterator[Folds]:
    # The splitter would take the number of keys in a dict of columns for its number of rows.
    given = [np.empty((rows, 0)) if isinstance(table, dict) else table for table in (x, y)]
    try:
        yield from from_splits(cv.split(*given), rows)
    except ValueError as error:
        if "groups" not in str(error):
            raise
        raise ValueError(
            "this splitter needs groups: pass their labels as cv, "
            "or cv=splitter.split(x, y, groups)"
        ) from error


def read_folds(cv: Any, rows: int, seed: Any, x: Any, y: Any) -> Iterable[Folds]:
    """Read the ``cv`` of `cross_validate`, as one set of folds or several in turn."""
    if isinstance(cv, str):
        if cv != "loo":
            raise ValueError(
                f'cv must be a number of folds, "loo", labels or a splitter, not {cv!r}'
            )
        return [Folds()]
    if hasattr(cv, "split"):
        return _from_splitter(cv, rows, x, y)
    if isinstance(cv, Iterator) or (isinstance(cv, list) and cv and isinstance(cv[0], tuple)):
        return from_splits(cv, rows)
    if np.ma.is_masked(cv) or (hasattr(cv, "isna") and np.any(cv.isna())):
        raise ValueError("a fold label is missing")
    labels = to_numpy(cv)
    if labels.ndim == 0:
        count = _fold_count(cv, rows)
        # The labels get the narrowest type, because NumPy sorts short integers by radix.
        labels = (np.arange(rows) % count).astype(np.min_scalar_type(count))
        return [_from_labels(np.random.default_rng(seed).permutation(labels))]
    if labels.shape != (rows,):
        raise ValueError(f"cv must have a label for each of the {rows} rows, not {labels.shape}")
    if np.any(labels != labels) or (labels.dtype == object and None in labels.tolist()):
        raise ValueError("a fold label is missing")
    return [_from_labels(labels)]
