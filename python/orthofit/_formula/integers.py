"""Integers stay integers, and so stay exact as keys and as text, unless they would wrap around.

An operation is run on integers, and where it could overflow it is run again on floats.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from orthofit._formula.series import widened
from orthofit._formula.values import agree, as_array, dtype_kind, is_scalar, rows_in

Convert = Callable[[Any], Any]
Operation = Callable[[Convert], Any]
"""Runs an operation, with each of its operands passed through a conversion."""

_LARGEST = 2.0**63 * (1 - 1e-12)
"""A float that is smaller than this rounds an integer that fits in 64 bits."""

_ROUNDING_TOLERANCE = 1e-9
"""Results on integers and on floats that differ by no more than this share are the same."""


def is_integer(data: Any) -> bool:
    """Return whether a number, a column or some column of a DataFrame has a type of integers."""
    if hasattr(data, "iloc") and data.ndim == 2:
        return any(dtype.kind in "iu" for dtype in data.dtypes)
    return dtype_kind(data) in ("i", "u")


def unconverted(data: Any) -> Any:
    return data


def _as_integers(data: Any) -> Any:
    is_narrow = dtype_kind(data) in ("i", "u") and data.dtype.itemsize < 8
    return widened(data) if is_narrow else data


def _as_type(data: Any, dtype: type) -> Any:
    if not is_integer(data):
        return data
    if hasattr(data, "iloc") and data.ndim == 2:
        return data.astype({name: dtype for name in data if is_integer(data[name])})
    return data.astype(dtype)


def _as_floats(data: Any) -> Any:
    return _as_type(data, float)


def _as_python_integers(data: Any) -> Any:
    return _as_type(data, object)


def _on_floats_instead(run: Operation, error: Exception) -> Any:
    """Run an operation that refused integers with an ``error``, as a negative power does."""
    try:
        return run(_as_floats)
    except Exception:
        raise error from None


def of_known_operation(run: Operation, may_overflow: bool) -> Any:
    """Return the result of a single operation, in integers if they can hold it."""
    try:
        on_integers = run(_as_integers)
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        return _on_floats_instead(run, error)
    if not (may_overflow and is_integer(on_integers)):
        return on_integers
    try:
        on_floats = run(_as_floats)
    except TypeError:
        # Floats have no bitwise operations.
        return on_integers
    values = np.asarray(on_floats, float)
    lowest = 0 if dtype_kind(on_integers) == "u" else -_LARGEST
    # NaN in place of an integer is the remainder of a division by zero.
    is_exact = ((values >= lowest) & (values < _LARGEST)) | _is_null(on_integers)
    return on_integers if np.all(is_exact) else on_floats


def _is_null(integers: Any) -> Any:
    return np.asarray(integers.isna()) if hasattr(integers, "isna") else False


def of_unknown_operation(run: Operation, makes_text: Callable[[], bool]) -> Any:
    """Return the result of code that may overflow inside, or may need its integers as they are.

    Where integers and floats disagree, Python's unbounded integers decide. If the code cannot take
    those, integers win only if it ``makes_text``.
    """
    try:
        on_integers = run(_as_integers)
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        return _on_floats_instead(run, error)
    if rows_in(on_integers) is None and not is_scalar(on_integers):
        return on_integers
    try:
        on_floats = run(_as_floats)
        is_close = agree(on_integers, on_floats, _ROUNDING_TOLERANCE, scale=0)
    except Exception:
        return on_integers
    if is_close:
        return on_integers
    try:
        is_exact = agree(on_integers, run(_as_python_integers), _ROUNDING_TOLERANCE)
    except Exception:
        is_exact = makes_text() or as_array(on_integers).dtype.kind not in "biuf"
    return on_integers if is_exact else on_floats
