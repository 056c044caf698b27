"""Notices text that is really numbers or dates, as a file that was read carelessly leaves them."""

import math
import re
from collections.abc import Sequence
from typing import Any

from orthofit._errors import listing

MOST_EXAMINED = 20_000
"""This many distinct values show what a column is."""

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?"
    r"|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[- ]{_MONTH}[- ]\d\d(\d\d)?|{_MONTH} \d\d?,? \d{{4}})"
    r"($|,?[ T]\d)",
    re.IGNORECASE,
)
_CODE = re.compile(r"\s*[-+]?\d+\s*")
_DECORATION = re.compile(r"[$€£¥₹%,]|(?<=\d)['\s](?=\d{3}\b)|^\s*\((?=.*\)\s*$)|(?<=\d)\)\s*$")


def _is_number(text: str) -> bool:
    try:
        bare = _DECORATION.sub("", text).replace("\N{MINUS SIGN}", "-")
        return math.isfinite(float(bare)) and "_" not in text
    except ValueError:
        return False


def misread_text(values: Sequence[Any]) -> str | None:
    """Say what is wrong with distinct values that are mostly dates or numbers as text.

    Text that is all plain whole numbers is taken for codes, such as those of districts.
    """
    values = values[:MOST_EXAMINED]
    texts = [each for each in values if isinstance(each, str)]
    # Most labels have no digit, and need no closer look.
    numerals = [text for text in texts if not text.isalpha() and any(map(str.isdigit, text))]
    dates = list(filter(_DATE.match, numerals))
    if 2 * len(dates) > len(values):
        return f"is text that holds dates, such as {dates[0]!r}. Convert it to dates"
    numbers = dict.fromkeys(filter(_is_number, numerals))
    if not numbers:
        return None
    words = [text for text in texts if text not in numbers]
    are_codes = all(map(_CODE.fullmatch, numbers))
    is_mostly_numbers = 2 * len(words) < len(values) + (not are_codes)
    if not is_mostly_numbers or (are_codes and not words):
        return None
    if words:
        others = listing(words, range(len(words)))
        return f"is text that holds numbers but {others}. Convert it to numbers"
    example = next(text for text in numbers if not _CODE.fullmatch(text))
    return f"is text that holds numbers, such as {example!r}. Convert it to numbers"
