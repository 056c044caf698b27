"""Exact fits on more rows than memory."""

import functools
import threading
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from orthofit import _orthofit, _storage
from orthofit._basis import BasisLike, Sum, terms_of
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
        _check_alike(self.design, other.design)
        levels = list(self.levels)
        for count, summaries in other.levels:
            while levels and levels[-1][0] < 2 * count:
                earlier_count, earlier = levels.pop()
                count, summaries = count + earlier_count, self._merge(earlier, summaries)
            levels.append((count, summaries))
        return _Contents(self.design, self.weighted or other.weighted, tuple(levels))

    def total(self) -> _orthofit.Summaries:
        return functools.reduce(self._merge, (summaries for _, summaries in self.levels[::-1]))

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
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"Accumulator(basis={self._basis!r}, intercept={self._intercept})"

    def add(self, x: Any, y: Any, weights: Any = None, missing: Missing = "raise") -> "Accumulator":
        """Take in a chunk of rows, as `fit` takes them, and return this accumulator.

        The first chunk fixes the columns. Later ones are matched to it by name if both have names.
        """
        if (seen := self._contents) is None:
            sample = Sample.read(x, y, weights, missing)
            design = Design.of(sample, self._basis, self._intercept)
        else:
            design = seen.design
            sample = design.read_sample(x, y, weights, missing)
        with sample.naming_faults():
            summaries = _orthofit.Summaries(design.layout, sample.data)
        return self._take(_Contents(design, weights is not None, ((1, summaries),)))

    def merge(self, other: "Accumulator") -> "Accumulator":
        """Take in the rows of ``other``, which is left as it is, and return this accumulator."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"can only merge another Accumulator, not {type(other).__name__}")
        if self._basis != other._basis:
            raise ValueError(
                f"cannot merge: the bases differ, {self._basis!r} here and {other._basis!r} there"
            )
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
        ridge, lasso = seen.design.penalties(l2, l1)
        groups = seen.total().fit(seen.design.layout, ridge, lasso, True)
        method = Method(penalised=bool(ridge or lasso), weighted=seen.weighted)
        return Fit(seen.design, [Group(**fields) for fields in groups], method)._warn_if_deficient()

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
            self._contents, self._lock = None, threading.Lock()
            if (seen := state["contents"]) is not None:
                design, stored = _storage.unpack_design(seen["design"]), seen["summaries"]
                covered = sorted(target for summary in stored for target in summary["targets"])
                if covered != list(range(design.targets.width)):
                    raise ValueError("its summaries do not cover its targets")
                summaries = _orthofit.Summaries.from_state(design.layout, _storage.unpack(stored))
                self._contents = _Contents(design, seen["weighted"], ((seen["chunks"], summaries),))
