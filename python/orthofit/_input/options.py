"""Reads options: counts, real numbers, tolerances and penalties."""

import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orthofit._input.arrays import Array, as_array


def check_missing(missing: str) -> None:
    """Refuse a value of the ``missing`` argument that is neither "raise" nor "drop"."""
    if missing not in ("raise", "drop"):
        raise ValueError(f'missing must be "raise" or "drop", not {missing!r}')


def as_count(value: Any, name: str, least: int) -> int:
    """Return an argument that must be a whole number, and at least ``least``."""
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if count < least:
        raise ValueError(f"{name} must be at least {least}, not {count}")
    return count


def as_reals(value: ArrayLike, name: str) -> NDArray[np.float64]:
    """Return an option that is a real number, or several, as float64."""
    array = as_array(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a real number or an array of them, not {value!r}")
    return array.astype(np.float64, copy=False)


def per_member(tolerance: ArrayLike | None, name: str) -> Array | None:
    """Return a tolerance for each matrix of a stack, with the last axis that the core expects."""
    return None if tolerance is None else as_reals(tolerance, name)[..., np.newaxis]


def by_name(value: Any, names: Sequence[str]) -> list[Any] | None:
    """Return the entries of a dict or a Series in the order of ``names``.

    The result is None unless ``value`` is one of those, and its labels are ``names``, each once.
    """
    if not (isinstance(value, dict) or (hasattr(value, "iloc") and value.ndim == 1)):
        return None
    labelled = {str(label): entry for label, entry in value.items()}
    if len(value) == len(names) and labelled.keys() == set(names):
        return [labelled[name] for name in names]
    return None


def is_labelled(value: Any) -> bool:
    """Whether ``value`` is a dict, or a Series with text labels."""
    is_series = hasattr(value, "iloc") and value.ndim == 1
    return isinstance(value, dict) or (
        is_series and any(isinstance(label, str) for label in value.index)
    )


def in_order_of(names: Sequence[str] | None, value: Any, role: str) -> Any:
    """Return a dict, a Series or a data frame as a matrix with a column for each of ``names``.

    A name that ``value`` leaves out gets a column of zeros. If ``value`` has no text labels, or
    there are no ``names`` to match them to, it is returned as it is.
    """
    is_frame = hasattr(value, "columns") and any(isinstance(label, str) for label in value.columns)
    if names is None or not (is_frame or is_labelled(value)):
        return value
    given = {str(label): value[label] for label in (value.columns if is_frame else value.keys())}
    if unknown := sorted(given.keys() - set(names)):
        raise ValueError(f"{role} names {unknown}, but the coefficients are {list(names)}")
    columns = [as_array(given.get(name, 0)) for name in names]
    return np.column_stack(np.broadcast_arrays(*columns))


def as_named_penalty(value: Any, names: Sequence[str], name: str) -> list[float]:
    """Return a penalty as `as_penalty` does, matching a dict or a Series to ``names`` by label."""
    matched = by_name(value, names)
    if matched is None and is_labelled(value):
        raise ValueError(
            f"{name} must name each of the coefficients {list(names)} once, "
            f"not {list(value.keys())}"
        )
    return as_penalty(value if matched is None else matched, len(names), name)


def as_penalty(value: ArrayLike, count: int, name: str) -> list[float]:
    """Return one penalty for each of ``count`` coefficients, or an empty list if all are zero."""
    if isinstance(value, (int, float)) and 0 <= value <= sys.float_info.max:
        return [float(value)] * count if value else []
    array = as_penalty_array(value, count, name, "coefficients")
    return list(np.broadcast_to(array, count).tolist()) if array.any() else []


def as_penalty_array(value: ArrayLike, count: int, name: str, of: str) -> NDArray[np.float64]:
    """Return a penalty that is one number, or one for each of ``count`` things called ``of``."""
    array = as_reals(value, name)
    if array.shape not in ((), (count,)):
        raise ValueError(
            f"{name} must be one number, or one for each of the {count} {of}, "
            f"but it has shape {array.shape}"
        )
    is_valid = np.isfinite(array) & (array >= 0)
    if not is_valid.all():
        raise ValueError(f"{name} must be finite and not negative, not {array[~is_valid][0]}")
    return array


def check_penalties(l2: Any, l1: Any) -> None:
    """Refuse penalties that no model could have, before its columns are known."""
    for name, penalty in (("l2", l2), ("l1", l1)):
        values = list(penalty.values()) if isinstance(penalty, dict) else penalty
        as_penalty(values, np.size(values), name)
