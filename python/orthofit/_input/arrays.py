"""Turns what users pass into arrays that the core can read, without copying those that it can."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orthofit._input.shuffles import computed
from orthofit._input.tables import Table, read_table

Array = NDArray[Any]


def as_array(value: Any) -> Array:
    """Return ``value`` as a plain ndarray. Masked entries are refused; nulls become NaN."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ndarray):
        if np.ma.is_masked(value):
            raise ValueError(
                "the array has masked entries; fill them, or leave their rows out with "
                'orthofit.fit(..., missing="drop")'
            )
        return np.asarray(value)
    if isinstance(value, (list, tuple)):
        if any(issubclass(row, np.ma.MaskedArray) for row in set(map(type, value))):
            value = [as_array(row) for row in value]
        return np.asarray(value)
    if is_sparse(value):
        raise np.linalg.LinAlgError(
            "sparse matrices are unsupported here; use orthofit.solve, or convert with toarray()"
        )
    if hasattr(value, "matvec"):
        raise TypeError(
            "a LinearOperator is unsupported, since its entries cannot be read; pass the matrix "
            "itself, dense or sparse, or use scipy.sparse.linalg.lsmr"
        )
    return gather(value)[0]


def is_sparse(value: Any) -> bool:
    """Whether ``value`` is a sparse matrix or array of SciPy's."""
    return hasattr(type(value), "toarray")


def densified(value: Any) -> Array:
    """As `as_array`, for an argument that is small enough to be made dense."""
    return as_array(value.toarray() if is_sparse(value) else value)


def gather(value: Any) -> tuple[Array, Table | None]:
    """Return a table or a column as one array, and its columns if they had to be converted.

    Left to itself, a library turns dates beside numbers into ticks of its own choosing.
    """
    value = computed(value)
    if not hasattr(value, "columns") or len(set(map(str, getattr(value, "dtypes", ())))) == 1:
        array = to_numpy(value)
        if array.dtype.kind in "biufc":
            return array, None
    if (table := read_table(value)) is None or not table.width:
        return np.asarray(value), None
    columns = [np.concatenate(chunks) for chunks in table.parts]
    return columns[0] if table.is_vector else np.column_stack(columns), table


def to_numpy(value: Any) -> Array:
    """As ``numpy.asarray``, which has no type for Polars' 128-bit integers."""
    if hasattr(value, "cast") and "Int128" in str(
        getattr(value, "dtypes", None) or getattr(value, "dtype", "")
    ):
        value = value.cast(float)
    return np.asarray(value)


def as_reals(value: ArrayLike, name: str) -> NDArray[np.float64]:
    """Return an option that is a real number, or several, as float64."""
    array = as_array(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a real number or an array of them, not {value!r}")
    return array.astype(np.float64, copy=False)


def by_name(value: Any, names: Sequence[str]) -> list[Any] | None:
    """Return the entries of a dict or a Series in the order of ``names``, if it has each once."""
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
        is_series and any(isinstance(each, str) for each in value.index)
    )


def as_named_penalty(value: Any, names: Sequence[str], name: str) -> list[float]:
    """As `as_penalty`, but a dict or a Series is matched to the coefficients by name."""
    matched = by_name(value, names)
    if matched is None and is_labelled(value):
        raise ValueError(
            f"{name} must name each of the coefficients {list(names)} once, "
            f"not {list(value.keys())}"
        )
    return as_penalty(value if matched is None else matched, len(names), name)


def as_penalty(value: ArrayLike, count: int, name: str, of: str = "coefficients") -> list[float]:
    """Return one penalty for each of ``count`` coefficients, or an empty list if all are zero."""
    array = as_reals(value, name)
    if array.shape not in ((), (count,)):
        raise ValueError(
            f"{name} must be one number, or one for each of the {count} {of}, "
            f"but it has shape {array.shape}"
        )
    valid = np.isfinite(array) & (array >= 0)
    if not valid.all():
        raise ValueError(f"{name} must be finite and not negative, not {array[~valid][0]}")
    return list(np.broadcast_to(array, count).tolist()) if array.any() else []
