"""Exact fits on more rows than memory."""

import os
import pickle
import threading
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._design.request import Missing, Request, Rows
from orthofit._errors import NoObservationsError
from orthofit._formula.binding import Text
from orthofit._formula.meaning import first_difference
from orthofit._model.contents import Contents, first_contents, later_contents
from orthofit._model.fit import Fit
from orthofit._model.spec import Spec
from orthofit._storage import form
from orthofit._storage.migrations import State
from orthofit._terms.basis import Function, Sum, Term
from orthofit._terms.placement import Bases, ByColumn


def _is_same_object(a: Any, b: Any) -> bool:
    """Whether two values are one object, or pickle to the same bytes.

    ``==`` will not do, since a partial or a callable object does not equal its own copy.
    """
    if a is b:
        return True
    try:
        # A pickle records which of its equal parts are one object. Copying first evens that out.
        copy_of_a, copy_of_b = (pickle.loads(pickle.dumps(value)) for value in (a, b))
        return pickle.dumps(copy_of_a) == pickle.dumps(copy_of_b)
    except (pickle.PickleError, AttributeError, TypeError):
        return False


def _is_same_term(a: Term, b: Term) -> bool:
    if a == b:
        return True
    if isinstance(a, ByColumn) and isinstance(b, ByColumn):
        ours, theirs = dict(a.bases), dict(b.bases)
        return ours.keys() == theirs.keys() and all(
            _is_same_basis(ours[key], theirs[key]) for key in ours
        )
    return (
        isinstance(a, Function)
        and isinstance(b, Function)
        and _is_same_object(a.function, b.function)
    )


def _is_same_basis(a: Sum, b: Sum) -> bool:
    return len(a.terms) == len(b.terms) and all(map(_is_same_term, a.terms, b.terms))


def _without_spaces(text: str | None) -> str | None:
    return None if text is None else "".join(text.split())


def _check_same_request(ours: Request, theirs: Request) -> None:
    """Refuse to merge accumulators that were made with different arguments."""
    our_text = None if ours.formula is None else ours.formula.text
    their_text = None if theirs.formula is None else theirs.formula.text
    if _without_spaces(our_text) != _without_spaces(their_text):
        raise ValueError(
            f"cannot merge: the formulas differ, {our_text!r} here and {their_text!r} there"
        )
    if not _is_same_basis(a := ours.basis, b := theirs.basis):
        hint = "; they print alike but are not the same" if repr(a) == repr(b) else ""
        raise ValueError(f"cannot merge: the bases differ, {a!r} here and {b!r} there{hint}")
    if ours.endogenous != theirs.endogenous:
        raise ValueError(
            f"cannot merge: endogenous is {ours.endogenous} here and {theirs.endogenous} there"
        )
    if ours.intercept != theirs.intercept:
        raise ValueError("cannot merge: only one of the accumulators has an intercept")


def _check_same_context(ours: Contents, theirs: Contents) -> None:
    """Refuse to merge formulas of one text whose functions or values differ."""

    def is_same(a: Any, b: Any) -> bool:
        # The stored form leaves out what a value loses by being stored, such as a Series' name.
        return a is b or _is_same_object(form.pack_context({"": a}), form.pack_context({"": b}))

    if (a := ours.design.formula) is None or (b := theirs.design.formula) is None:
        return
    if text := first_difference(a, b, is_same):
        raise ValueError(f"cannot merge: {text!r} in the formula means different things")


class Accumulator:
    """A least-squares fit that takes its rows in chunks, in memory that does not grow with them.

    Call `add` for each chunk, and then `fit`. However the rows are divided, and in whatever order
    accumulators are merged, the result is that of one QR factorisation of them all, to rounding.

    An `add` or a `merge` that fails leaves the accumulator as it was. Threads may share an
    accumulator, and it can be pickled.

    Parameters
    ----------
    formula : str, optional
        A formula such as ``"y ~ a + b"``, without absorbed effects. A level of a factor may first
        appear in any chunk.
    basis, intercept, endogenous
        As in `orthofit.fit`. No term may learn from all the rows, here or in a formula. So a spline
        needs its ``knots`` and its ``domain``, and a smooth needs its ``domain``.
    """

    __module__ = "orthofit"
    _why_empty = "add some before fitting"
    """The end of the message that `fit` raises while there is no observation."""
    _skipped = 0
    """The number of rows in chunks that had no observation."""

    def __init__(
        self,
        formula: str | None = None,
        *,
        basis: Bases = None,
        intercept: bool = True,
        endogenous: Any = None,
    ) -> None:
        self._request = Request.of(formula, basis, intercept, endogenous).for_stream()
        self._contents: Contents | None = None
        self._locks: dict[int, threading.Lock] = {}

    @property
    def _lock(self) -> threading.Lock:
        # Each process has a lock, because a fork may copy a lock that a thread of the parent holds.
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def __repr__(self) -> str:
        basis, intercept, formula, endogenous = self._request
        model = f"basis={basis!r}" if formula is None else repr(formula.text)
        if endogenous is not None:
            model += f", endogenous={list(endogenous)}"
        return f"Accumulator({model}, intercept={intercept})"

    def add(
        self,
        x: Any = None,
        y: Any = None,
        weights: Any = None,
        missing: Missing = "raise",
        *,
        data: Any = None,
        instruments: Any = None,
    ) -> "Accumulator":
        """Add a chunk of rows, and return this accumulator.

        The arguments are as in `orthofit.fit`. If the accumulator has a formula, pass the chunk as
        ``data``. The first chunk that has an observation fixes the model's columns. Those of a
        later chunk are matched by name if both chunks have names, and otherwise by position.
        """
        self._request.check_instruments(instruments)
        if self._request.formula is None:
            rows = Rows.of(x, y, weights, data, instruments)
        elif y is None and (x is None) != (data is None):
            rows = Rows(data if x is None else x, None, weights)
        else:
            raise TypeError("an accumulator with a formula takes one table, as data")
        while True:
            # The chunk is read without the lock, so that threads can read theirs at the same time.
            if (before := self._contents) is None:
                chunk = first_contents(self._request, rows, missing)
            else:
                chunk = later_contents(before.design, rows, missing)
            if not isinstance(chunk, Contents):
                if chunk is not None:
                    with self._lock:
                        self._why_empty = chunk.reason
                        self._skipped += chunk.rows
                return self
            with self._lock:
                now = self._contents
                if now is None or (before is not None and before.design is now.design):
                    self._contents = chunk if now is None else now.joined(chunk)
                    return self
            # Another thread fixed or named the columns meanwhile, so the chunk is read again.

    def merge(self, other: "Accumulator") -> "Accumulator":
        """Add the rows of ``other``, which is not changed, and return this accumulator.

        The two must have the same formula or basis, and the same columns in the same order.
        """
        if not isinstance(other, Accumulator):
            raise TypeError(f"can only merge another Accumulator, not {type(other).__name__}")
        _check_same_request(self._request, other._request)
        skipped = other._skipped
        if (contents := other._contents) is not None:
            _check_same_context(self._contents or contents, contents)
            self._take(contents)
        with self._lock:
            self._skipped += skipped
        return self

    def _take(self, more: Contents) -> "Accumulator":
        with self._lock:
            self._contents = more if self._contents is None else self._contents.joined(more)
        return self

    def fit(
        self,
        l2: ArrayLike = 0.0,
        l1: ArrayLike = 0.0,
        *,
        bounds: Any = None,
        standardize: bool = False,
    ) -> Fit:
        """Return the fit of all the rows so far, with classical standard errors.

        ``l2``, ``l1``, ``bounds`` and ``standardize`` are as in `orthofit.fit`. This may be called
        again with other options, or after more rows have been added.
        """
        if self._contents is None:
            raise ValueError(f"the accumulator has no rows yet; {self._why_empty}")
        return self._fit_as(Spec(l2, l1, bounds, standardize))

    def _fit_as(self, spec: Spec) -> Fit:
        if (contents := self._contents) is None:
            raise NoObservationsError(self._why_empty)
        return contents.with_more_rows(self._skipped).fit(spec)

    def __copy__(self) -> "Accumulator":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _locks={})
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "Accumulator":
        # The contents never change, and a copy of a function basis might not merge with it.
        return self.__copy__()

    def __getstate__(self) -> State:
        contents = self._contents
        basis, intercept, formula, endogenous = self._request
        stored_formula = None
        if formula is not None:
            # Once there are contents, their design has all of the context that is needed.
            context = formula.context if contents is None else {}
            stored_formula = {"text": formula.text, "context": form.pack_context(context)}
        return {
            "format": form.FORMAT,
            "basis": form.pack_basis(basis),
            "intercept": intercept,
            **({} if endogenous is None else {"endogenous": endogenous}),
            "skipped": self._skipped,
            "formula": stored_formula,
            "contents": None if contents is None else _pack_contents(contents),
        }

    def __setstate__(self, stored: State) -> None:
        with form.opening(stored, "Accumulator") as state:
            formula = None
            if (given := state["formula"]) is not None:
                formula = Text(given["text"], form.unpack_context(given["context"]))
            self._request = Request(
                form.unpack_basis(state["basis"]),
                state["intercept"],
                formula,
                state.get("endogenous"),
            )
            self._locks = {}
            self._skipped = int(state["skipped"])
            contents = state["contents"]
            self._contents = None if contents is None else _unpack_contents(contents)


def _pack_contents(contents: Contents) -> State:
    totals = contents.smooth_totals
    return {
        "design": form.pack_design(contents.design),
        "weighted": contents.weighted,
        "rows": contents.rows,
        "chunks": sum(count for count, _ in contents.tiers),
        "summaries": contents.total().state(),
        "witness": None if contents.witness is None else form.pack_array(contents.witness),
        "smooth_totals": None if totals is None else list(map(form.pack_array, totals)),
    }


def _unpack_contents(state: State) -> Contents:
    design = form.unpack_design(state["design"])
    chunks = state["chunks"]
    if not isinstance(chunks, int) or chunks < 1:
        raise ValueError(f"it counts {chunks!r} chunks")
    groups = form.check_covered(state["summaries"], design)
    summaries = _orthofit.Summaries.from_state(design.layout, groups)
    if design.formula and design.monomials is None:
        # Before format 5 no product was centred, and later rows' products will be.
        design = replace(design, monomials=design.formula.monomials(design.inputs))
        summaries = summaries.with_centred_products(design.layout)
    witness = None if state["witness"] is None else form.unpack_array(state["witness"])
    totals = None
    if state["smooth_totals"] is not None:
        totals = tuple(map(form.unpack_array, state["smooth_totals"]))
    tiers = ((chunks, summaries),)
    return Contents(design, state["weighted"], tiers, witness, totals, state["rows"])
