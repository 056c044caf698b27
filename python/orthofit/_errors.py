"""Exceptions and warnings that more than one module raises."""

import sys
import warnings
from collections.abc import Mapping, Sequence
from types import FrameType

from numpy.exceptions import RankWarning


class NotNumbersError(TypeError, ValueError):
    """A column holds something else. NumPy raises either base for that, depending on the call."""

    def __init__(self, place: str, what: str = "", advice: str = "") -> None:
        super().__init__(place, what, advice)

    def __str__(self) -> str:
        if self.args[2]:
            return f"{self.args[0]} {self.args[2]}"
        return f"{self.args[0]} holds {self.args[1]}, not numbers; encode it or leave it out"


class NoObservationsError(ValueError):
    """No row is an observation. The argument says why."""

    def __str__(self) -> str:
        return f"there are no observations: {self.args[0]}"


class BadEntryError(ValueError):
    """NaN or inf in a model's data. The core raises it; the caller knows the column's name.

    Its arguments are the input, the row, the column, and whether the entry is missing.
    """


def listing(names: Sequence[object] | Mapping[int, object], chosen: Sequence[int]) -> str:
    """Name some columns for a message. More than a dozen would bury its advice."""
    most = 12
    more = f" and {len(chosen) - most} more" if len(chosen) > most else ""
    return ", ".join(repr(names[j]) for j in chosen[:most]) + more


def noise_message(names: Sequence[object], chosen: Sequence[int]) -> str:
    return (
        "These columns are as small as rounding noise, and look like it, so they count as "
        f"zero: {listing(names, chosen)}. If they are data, rescale them"
    )


def caller() -> tuple[FrameType, int]:
    """Return the first frame outside this package, and its stack level for whoever asks."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "orthofit":
        frame, level = frame.f_back, level + 1
    return frame, level


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the user's code."""
    warnings.warn(message, category, stacklevel=caller()[1])


def warn_of_rank(message: str) -> None:
    warn(message, RankWarning)
