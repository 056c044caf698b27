"""Turns the ways of naming folds into the row lists that the core takes."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from orthofit._input.arrays import Array, to_numpy
from orthofit._input.options import as_count

RowSet = Array | tuple[int, int]
"""A list of rows, or the ends of a run of them."""


class Folds(NamedTuple):
    tests: list[RowSet] | None = None
    """None is leave-one-out."""
    trains: list[RowSet] | None = None
    """None if each fold is trained on all the others."""

    def apart(self, rows: int) -> Iterator["Folds"]:
        """Yield each fold on its own, with its training rows listed."""
        for i, test in enumerate(self.tests or ()):
            train = (
                np.delete(np.arange(rows, dtype=np.uintp), test)
                if self.trains is None
                else self.trains[i]
            )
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
    """Take pairs of training and test rows, and gather those that are ordinary folds.

    No more than one list of training rows is held at a time.
    """
    everything, tested = np.arange(rows, dtype=np.uintp), np.zeros(rows, bool)
    held: list[Array] = []
    count = 0

    def apart() -> Iterator[Folds]:
        return (Folds([test], [np.delete(everything, test)]) for test in held)

    for count, pair in enumerate(splits, start=1):  # noqa: B007
        train, test = (everything[each] for each in pair)
        seen = np.zeros(rows, bool)
        seen[train.view(np.intp)] = seen[test.view(np.intp)] = True
        if len(train) + len(test) != rows or not seen.all():
            yield from apart()
            yield Folds([test], [train])
            held, tested[:] = [], False
            continue
        if tested[test].any():
            yield from apart()
            held, tested[:] = [], False
        held.append(test)
        tested[test] = True
        if tested.all():
            yield Folds(list(held))
            held, tested[:] = [], False
    if not count:
        raise ValueError("the splitter gave no folds")
    yield from apart()


def _from_splitter(cv: Any, rows: int, x: Any, y: Any) -> Iterator[Folds]:
    # A dict of columns has the length of its keys.
    given = [np.empty((rows, 0)) if isinstance(each, dict) else each for each in (x, y)]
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
        # A narrow type is sorted by radix.
        labels = (np.arange(rows) % count).astype(np.min_scalar_type(count))
        return [_from_labels(np.random.default_rng(seed).permutation(labels))]
    if labels.shape != (rows,):
        raise ValueError(f"cv must have a label for each of the {rows} rows, not {labels.shape}")
    if np.any(labels != labels) or (labels.dtype == object and None in labels.tolist()):
        raise ValueError("a fold label is missing")
    return [_from_labels(labels)]
