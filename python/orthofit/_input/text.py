"""Notices text that is really numbers or dates, as a file that was read carelessly leaves them."""

import math
import re
from collections.abc import Sequence
from typing import Any

from orthofit._errors import listing

MOST_EXAMINED = 20_000
"""Only this many distinct values are examined, which is enough to show what a column holds."""

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?"
    r"|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[- ]{_MONTH}[- ]\d\d(\d\d)?|{_MONTH} \d\d?,? \d{{4}})"
    r"($|,?[ T]\d)",
    re.IGNORECASE,
)
_WHOLE_NUMBER = re.compile(r"\s*[-+]?\d+\s*")
_DECORATION = re.compile(r"[$€£¥₹%,]|(?<=\d)['\s](?=\d{3}\b)|^\s*\((?=.*\)\s*$)|(?<=\d)\)\s*$")
"""Currency and per cent signs, thousands separators, and an accountant's parentheses."""


def _is_number(text: str) -> bool:
    try:
        bare = _DECORATION.sub("", text).replace("\N{MINUS SIGN}", "-")
        return math.isfinite(float(bare)) and "_" not in text
    except ValueError:
        return False


def misread_text(values: Sequence[Any]) -> str | None:
    """Return a complaint if a column's distinct ``values`` are mostly dates or numbers as text.

    The complaint is worded to follow the column's name. Text that is all plain whole numbers
    draws none, since it is taken for codes, such as those of districts.
    """
    values = values[:MOST_EXAMINED]
    texts = [value for value in values if isinstance(value, str)]
    # Most labels have no digit, and need no closer look.
    with_digits = [text for text in texts if not text.isalpha() and any(map(str.isdigit, text))]
    dates = list(filter(_DATE.match, with_digits))
    if 2 * len(dates) > len(values):
        return f"is text that holds dates, such as {dates[0]!r}. Convert it to dates"
    numbers = dict.fromkeys(filter(_is_number, with_digits))
    if not numbers:
        return None
    words = [text for text in texts if text not in numbers]
    if all(map(_WHOLE_NUMBER.fullmatch, numbers)):
        # Whole numbers may be codes, so they are suspect only beside a minority of words.
        is_misread = 0 < 2 * len(words) < len(values)
    else:
        is_misread = 2 * len(words) <= len(values)
    if not is_misread:
        return None
    if words:
        others = listing(words, range(len(words)))
        return f"is text that holds numbers but {others}. Convert it to numbers"
    example = next(text for text in numbers if not _WHOLE_NUMBER.fullmatch(text))
    return f"is text that holds numbers, such as {example!r}. Convert it to numbers"
