"""The order of levels that have no declared one.

A level is a built-in value, so that it can be stored. A duration, a time or an interval is
therefore held as the text that it prints as, and its place in the order is read from that text.
"""

import datetime
import numbers
import re
from typing import Any

_NANOSECONDS_IN_SECOND = 10**9
_SECONDS_IN_DAY = 86_400

_CLOCK = r"(?P<hours>\d\d?):(?P<minutes>\d\d):(?P<seconds>\d\d)(?:\.(?P<fraction>\d{1,9}))?"
_NUMBER = r"-?(?:\d+(?:\.\d+)?(?:e[+-]\d+)?|inf)"

_DURATION = re.compile(rf"(?:(?P<days>-?\d{{1,9}}) days?,? \+?)?{_CLOCK}")
"""As Python and pandas print a duration, such as ``-1 day, 23:00:00``."""
_NUMPY_DURATION = re.compile(r"(-?\d{1,19}) nanoseconds")
_ZONED_TIME = re.compile(rf"(?P<date>\d{{4}}-\d\d-\d\d) {_CLOCK}(?P<offset>[+-]\d\d:\d\d)")
_INTERVAL = re.compile(rf"[(\[]({_NUMBER}), ({_NUMBER})[)\]]")


def level_sort_key(label: Any) -> tuple[Any, ...]:
    """Return the key that puts labels in order of value, even if their types differ.

    Real numbers come first. The other types follow in the order of their names, so that bytes
    come before text.
    """
    if isinstance(label, str):
        return _key_of_text(label)
    if isinstance(label, numbers.Real):
        return "", label
    return type(label).__name__, label


def _key_of_text(text: str) -> tuple[Any, ...]:
    # Each key ends with the text, so that two spellings of one value still have a fixed order.
    if match := _DURATION.fullmatch(text):
        return "duration", _nanoseconds(int(match["days"] or 0), match), text
    if match := _NUMPY_DURATION.fullmatch(text):
        return "duration", int(match[1]), text
    if match := _INTERVAL.fullmatch(text):
        return "interval", float(match[1]), float(match[2]), text
    if match := _ZONED_TIME.fullmatch(text):
        # When the clocks go back, a later instant may show an earlier time.
        try:
            midnight = datetime.datetime.fromisoformat(f"{match['date']} 00:00{match['offset']}")
        except ValueError:
            return "str", text
        start_of_day = int(midnight.timestamp()) * _NANOSECONDS_IN_SECOND
        return "instant", start_of_day + _nanoseconds(0, match), text
    return "str", text


def _nanoseconds(days: int, clock: re.Match[str]) -> int:
    """Return the length of some ``days`` and of the time on a ``clock``."""
    minutes = 60 * int(clock["hours"]) + int(clock["minutes"])
    seconds = days * _SECONDS_IN_DAY + 60 * minutes + int(clock["seconds"])
    return seconds * _NANOSECONDS_IN_SECOND + int((clock["fraction"] or "").ljust(9, "0"))
