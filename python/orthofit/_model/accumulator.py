"""Exact fits on more rows than memory."""

import os
import pickle
import threading
from typing import Any

from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._design.basis import BasisLike, Function, Sum, Term, terms_of
from orthofit._input.sample import Sample
from orthofit._model.contents import Contents, first_contents, later_contents
from orthofit._model.fit import Fit
from orthofit._model.regression import Missing
from orthofit._storage import form
from orthofit._storage.migrations import State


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


class Accumulator:
    """A least-squares fit that takes its rows in chunks, in memory that does not grow with them.

    Any chunking, and any order of merges, gives the answer of a single QR to rounding. A failed
    `add` or `merge` leaves it as it was. Threads may share one, and it pickles.

    ``basis`` and ``intercept`` are as in `fit`.
    """

    __module__ = "orthofit"
    _why_empty = "add some before fitting"

    def __init__(self, *, basis: BasisLike | None = None, intercept: bool = True) -> None:
        self._basis, self._intercept = Sum(terms_of(basis)), bool(intercept)
        self._contents: Contents | None = None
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
                more = first_contents(sample, self._basis, self._intercept)
                if more is None and sample.x.rows:
                    self._why_empty = sample.why_empty()
            else:
                more = later_contents(seen.design, x, y, weights, missing)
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

    def _take(self, more: Contents) -> "Accumulator":
        with self._lock:
            self._contents = more if self._contents is None else self._contents.joined(more)
        return self

    def fit(self, l2: ArrayLike = 0.0, l1: ArrayLike = 0.0) -> Fit:
        """Return the fit of all rows so far, with classical statistics. More may be added after."""
        if (seen := self._contents) is None:
            raise ValueError(f"the accumulator has no rows yet; {self._why_empty}")
        return seen.fit(l2, l1)

    def __copy__(self) -> "Accumulator":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _locks={})
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "Accumulator":
        # The contents never change, and a copy of a function basis might not merge with it.
        return self.__copy__()

    def __getstate__(self) -> State:
        seen = self._contents
        return {
            "format": form.FORMAT,
            "basis": form.pack_basis(self._basis),
            "intercept": self._intercept,
            "contents": seen
            and {
                "design": form.pack_design(seen.design),
                "weighted": seen.weighted,
                "chunks": sum(count for count, _ in seen.levels),
                "summaries": seen.total().state(),
                "witness": None if seen.witness is None else form.pack_array(seen.witness),
            },
        }

    def __setstate__(self, stored: State) -> None:
        with form.opening(stored, "Accumulator") as state:
            self._basis, self._intercept = form.unpack_basis(state["basis"]), state["intercept"]
            self._contents, self._locks = None, {}
            if (seen := state["contents"]) is not None:
                design, chunks = form.unpack_design(seen["design"]), seen["chunks"]
                if not isinstance(chunks, int) or chunks < 1:
                    raise ValueError(f"it counts {chunks!r} chunks")
                groups = form.check_covered(seen["summaries"], design)
                levels = ((chunks, _orthofit.Summaries.from_state(design.layout, groups)),)
                witness = None if seen["witness"] is None else form.unpack_array(seen["witness"])
                self._contents = Contents(design, seen["weighted"], levels, witness)
