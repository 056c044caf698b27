"""Exceptions and warnings that more than one module raises."""

import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

from numpy.exceptions import RankWarning

MOST_LISTED = 12
"""The most names that a message spells out."""

_IS_QUIET = ContextVar("is_quiet", default=False)


class NotNumbersError(TypeError, ValueError):
    """A column holds something other than numbers.

    It has two bases because NumPy raises either for such a column, depending on the call.
    ``place`` names the column and ``what`` describes its values. If there is ``advice``, that
    follows ``place`` in the message, instead of the usual words.
    """

    def __init__(self, place: str, what: str = "", advice: str = "") -> None:
        super().__init__(place, what, advice)

    @property
    def is_text(self) -> bool:
        """Whether the column holds text."""
        _, what, _ = self.args
        return bool(what == "text")

    def __str__(self) -> str:
        place, what, advice = self.args
        if advice:
            return f"{place} {advice}"
        return f"{place} holds {what}, not numbers; encode it or leave it out"


class NoObservationsError(ValueError):
    """No row is an observation. The argument says why."""

    def __str__(self) -> str:
        return f"there are no observations: {self.args[0]}"


class BadEntryError(ValueError):
    """A model's data hold NaN or inf.

    The core raises this error, and its caller rewords it with the name of the column. The arguments
    are the role of the input (such as "x"), the row, the column, and whether the entry is missing.
    """


@contextmanager
def placing_faults(place: str) -> Iterator[None]:
    """Start the message of an error in the data with ``place``, which says where those rows are."""
    try:
        yield
    except NotNumbersError as error:
        column, what, advice = error.args
        raise NotNumbersError(f"{place}: {column}", what, advice) from None
    except (ValueError, TypeError) as error:
        if type(error) not in (ValueError, TypeError):
            raise
        raise type(error)(f"{place}: {error}") from error


def listing(names: Sequence[object] | Mapping[int, object], chosen: Sequence[int]) -> str:
    """Return the ``names`` at the ``chosen`` positions, as a list for a message.

    Only the first dozen are spelt out, since more would bury the message's advice.
    """
    more = f" and {len(chosen) - MOST_LISTED} more" if len(chosen) > MOST_LISTED else ""
    return ", ".join(repr(names[j]) for j in chosen[:MOST_LISTED]) + more


def noise_message(names: Sequence[object], chosen: Sequence[int]) -> str:
    """Return the warning that the ``chosen`` columns were dropped as rounding noise."""
    return (
        "These columns are as small as rounding noise, and look like it, so they count as "
        f"zero: {listing(names, chosen)}. If they are data, rescale them"
    )


def caller() -> tuple[FrameType, int]:
    """Return the first frame outside this package, and its level in the stack.

    The level is the ``stacklevel`` that the function which calls this one would give a warning.
    """
    frame = sys._getframe(1)
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "orthofit":
        frame = frame.f_back
        level += 1
    return frame, level


@contextmanager
def without_warnings() -> Iterator[None]:
    """Silence `warn` on this thread alone, which ``warnings.catch_warnings`` cannot do."""
    token = _IS_QUIET.set(True)
    try:
        yield
    finally:
        _IS_QUIET.reset(token)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the user's code."""
    if _IS_QUIET.get():
        return
    _, level = caller()
    warnings.warn(message, category, stacklevel=level)


def warn_of_rank(message: str) -> None:
    """Issue NumPy's `RankWarning`, pointing at the user's code."""
    warn(message, RankWarning)
