"""Exact fits on more rows than memory."""

import dataclasses
import functools
import os
import pickle
import threading
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from orthofit import _orthofit, _storage
from orthofit._basis import BasisLike, Function, Inputs, Sum, Term, terms_of
from orthofit._design import Design
from orthofit._fit import Fit, Group, Method
from orthofit._inputs import Sample
from orthofit._models import Missing


class _Contents(NamedTuple):
    """All that an accumulator has seen. It is replaced whole, so a failure changes nothing."""

    design: Design
    weighted: bool
    levels: tuple[tuple[int, _orthofit.Summaries], ...]
    """Summaries with the number of chunks in each, largest first. They merge as the digits of a
    binary counter carry, because in one running summary rounding errors would pile up."""

    def joined(self, other: "_Contents") -> "_Contents":
        design = _common_design(self.design, other.design)
        levels = list(self.levels)
        for count, summaries in other.levels:
            while levels and levels[-1][0] < 2 * count:
                earlier_count, earlier = levels.pop()
                count, summaries = count + earlier_count, self._merge(earlier, summaries)
            levels.append((count, summaries))
        return _Contents(design, self.weighted or other.weighted, tuple(levels))

    def total(self) -> _orthofit.Summaries:
        return functools.reduce(self._merge, (summaries for _, summaries in self.levels[::-1]))

    def fit(self, l2: ArrayLike, l1: ArrayLike) -> Fit:
        ridge, lasso = self.design.penalties(l2, l1)
        groups = self.total().fit(self.design.layout, ridge, lasso, True)
        method = Method(penalised=bool(ridge or lasso), weighted=self.weighted)
        return Fit(self.design, [Group(**fields) for fields in groups], method)._warn_if_deficient()

    def _merge(self, a: _orthofit.Summaries, b: _orthofit.Summaries) -> _orthofit.Summaries:
        return a.merge(self.design.layout, b)


def _check_alike(ours: Design, theirs: Design) -> None:
    for role, a, b in (("x", ours.inputs, theirs.inputs), ("y", ours.targets, theirs.targets)):
        by_name = a.names is not None and b.names is not None and (role == "x" or a.width > 1)
        if a.width != b.width or (by_name and a.names != b.names):
            raise ValueError(
                f"cannot merge: the columns of {role} differ, "
                f"{a.labels(role)} here and {b.labels(role)} there"
            )
        if a.dates != b.dates:
            name = a.labels(role)[min(a.dates ^ b.dates)]
            raise ValueError(f"cannot merge: {role} column {name!r} holds dates on one side only")
    if ours.widths != theirs.widths:
        raise ValueError(
            f"cannot merge: the basis {ours.basis!r} gave different numbers of columns"
        )


def _common_design(ours: Design, theirs: Design) -> Design:
    """Return the design of both: ``ours`` itself, unless only ``theirs`` names some columns.

    The names are kept so that two later chunks cannot disagree about them unnoticed.
    """
    if ours is theirs:
        return ours
    _check_alike(ours, theirs)

    def named(a: Inputs, b: Inputs) -> Inputs:
        return dataclasses.replace(a, names=b.names) if a.names is None else a

    inputs, targets = named(ours.inputs, theirs.inputs), named(ours.targets, theirs.targets)
    if (inputs, targets) == (ours.inputs, ours.targets):
        return ours
    return dataclasses.replace(ours, inputs=inputs, targets=targets)


def _is_same_term(a: Term, b: Term) -> bool:
    if a == b:
        return True
    if not (isinstance(a, Function) and isinstance(b, Function)):
        return False
    # A partial or a callable object that has been to another process no longer equals itself.
    # Copying both first leaves out differences in which equal parts are one object.
    try:
        first, second = (pickle.loads(pickle.dumps(term.function)) for term in (a, b))
        return pickle.dumps(first) == pickle.dumps(second)
    except (pickle.PickleError, AttributeError, TypeError):
        return False


def _check_same_basis(ours: Sum, theirs: Sum) -> None:
    if len(ours.terms) != len(theirs.terms) or not all(
        map(_is_same_term, ours.terms, theirs.terms)
    ):
        hint = "; they print alike but are not the same" if repr(ours) == repr(theirs) else ""
        raise ValueError(
            f"cannot merge: the bases differ, {ours!r} here and {theirs!r} there{hint}"
        )


def _summarise(sample: Sample, design: Design) -> _Contents:
    with sample.naming_faults():
        summaries = _orthofit.Summaries(design.layout, sample.data)
    return _Contents(design, sample.weights is not None, ((1, summaries),))


def _has_observations(contents: _Contents) -> bool:
    return any(summary["nobs"] for summary in contents.total().state())


def _first_contents(sample: Sample, basis: Sum, intercept: bool) -> _Contents | None:
    """Summarise a chunk on its own columns; None if it has no observations.

    Such a chunk is no guide to the columns: ``[]`` has no width, and nulls have no type.
    """
    if not sample.x.rows:
        return None
    contents = _summarise(sample, Design.of(sample, basis, intercept))
    return contents if _has_observations(contents) else None


def _later_contents(design: Design, x: Any, y: Any, weights: Any, missing: str) -> _Contents | None:
    """Summarise a chunk on the columns of ``design``; None if it adds nothing."""
    if _is_empty_sequence(x) and not Sample.read(x, y, weights, missing).x.rows:
        return None
    sample = design.read_sample(x, y, weights, missing)
    contents = _summarise(sample, design)
    for role, table, known in (("x", sample.x, design.inputs), ("y", sample.y, design.targets)):
        if (plain := known.dates - table.dates) and _has_observations(contents):
            raise ValueError(
                f"{table.place(role, min(plain))} holds numbers, but earlier chunks had dates there"
            )
        if known.names is None and table.names is not None:
            field = "inputs" if role == "x" else "targets"
            named: dict[str, Any] = {field: dataclasses.replace(known, names=tuple(table.names))}
            contents = contents._replace(design=dataclasses.replace(contents.design, **named))
    return contents


def _is_empty_sequence(value: Any) -> bool:
    return hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0 and not len(value)


class Accumulator:
    """A least-squares fit that takes its rows in chunks, in memory that does not grow with them.

    Any chunking, and any order of merges, gives the answer of a single QR to rounding. A failed
    `add` or `merge` leaves it as it was. Threads may share one, and it pickles.

    ``basis`` and ``intercept`` are as in `fit`.
    """

    __module__ = "orthofit"

    def __init__(self, *, basis: BasisLike | None = None, intercept: bool = True) -> None:
        self._basis, self._intercept = Sum(terms_of(basis)), bool(intercept)
        self._contents: _Contents | None = None
        self._locks: dict[int, threading.Lock] = {}

    @property
    def _lock(self) -> threading.Lock:
        # One for each process: a fork may copy a lock that a thread of the parent holds.
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def __repr__(self) -> str:
        return f"Accumulator(basis={self._basis!r}, intercept={self._intercept})"

    def add(self, x: Any, y: Any, weights: Any = None, missing: Missing = "raise") -> "Accumulator":
        """Take in a chunk of rows, as `fit` takes them, and return this accumulator.

        The first chunk with an observation fixes the columns. Later ones are matched to it by name
        if both have names.
        """
        while True:
            if (seen := self._contents) is None:
                sample = Sample.read(x, y, weights, missing)
                more = _first_contents(sample, self._basis, self._intercept)
            else:
                more = _later_contents(seen.design, x, y, weights, missing)
            if more is None:
                return self
            with self._lock:
                now = self._contents
                if now is None or (seen is not None and seen.design is now.design):
                    self._contents = more if now is None else now.joined(more)
                    return self
            # Another thread fixed or named the columns meanwhile, so the chunk is read again.

    def merge(self, other: "Accumulator") -> "Accumulator":
        """Take in the rows of ``other``, which is left as it is, and return this accumulator."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"can only merge another Accumulator, not {type(other).__name__}")
        _check_same_basis(self._basis, other._basis)
        if self._intercept != other._intercept:
            raise ValueError("cannot merge: only one of the accumulators has an intercept")
        contents = other._contents
        return self if contents is None else self._take(contents)

    def _take(self, more: _Contents) -> "Accumulator":
        with self._lock:
            self._contents = more if self._contents is None else self._contents.joined(more)
        return self

    def fit(self, l2: ArrayLike = 0.0, l1: ArrayLike = 0.0) -> Fit:
        """Return the fit of all rows so far, with classical statistics. More may be added after."""
        if (seen := self._contents) is None:
            raise ValueError("the accumulator has no rows yet; add some before fitting")
        return seen.fit(l2, l1)

    def __copy__(self) -> "Accumulator":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _locks={})
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "Accumulator":
        # The contents never change, and a copy of a function basis might not merge with it.
        return self.__copy__()

    def __getstate__(self) -> _storage.State:
        seen = self._contents
        return {
            "format": _storage.FORMAT,
            "basis": _storage.pack_basis(self._basis),
            "intercept": self._intercept,
            "contents": seen
            and {
                "design": _storage.pack_design(seen.design),
                "weighted": seen.weighted,
                "chunks": sum(count for count, _ in seen.levels),
                "summaries": _storage.pack(seen.total().state()),
            },
        }

    def __setstate__(self, state: _storage.State) -> None:
        with _storage.opening(state, "Accumulator"):
            self._basis, self._intercept = _storage.unpack_basis(state["basis"]), state["intercept"]
            self._contents, self._locks = None, {}
            if (seen := state["contents"]) is not None:
                design, stored = _storage.unpack_design(seen["design"]), seen["summaries"]
                covered = sorted(target for summary in stored for target in summary["targets"])
                if covered != list(range(design.targets.width)):
                    raise ValueError("its summaries do not cover its targets")
                if not isinstance(seen["chunks"], int) or seen["chunks"] < 1:
                    raise ValueError(f"it counts {seen['chunks']!r} chunks")
                summaries = _orthofit.Summaries.from_state(design.layout, _storage.unpack(stored))
                self._contents = _Contents(design, seen["weighted"], ((seen["chunks"], summaries),))
