"""Turns what users pass into arrays that the core can read, without copying those that it can."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
        if has_masked_rows(value):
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
    array, _ = gather(value)
    return array


def has_masked_rows(rows: Sequence[Any]) -> bool:
    """Whether a list holds masked arrays, whose masks ``numpy.asarray`` would drop."""
    return any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, rows)))


def is_sparse(value: Any) -> bool:
    """Whether ``value`` is a sparse matrix or array of SciPy's."""
    return hasattr(type(value), "toarray")


def densified(value: Any) -> Array:
    """Return ``value`` as `as_array` does, but make a sparse matrix dense instead of refusing it.

    This is for arguments that are small enough to be held dense.
    """
    return as_array(value.toarray() if is_sparse(value) else value)


def gather(value: Any) -> tuple[Array, Table | None]:
    """Return a table or a column as one array, and as a `Table` if its columns were converted.

    Anything but numbers of a single type is converted column by column. Left to itself, a
    data-frame library would turn dates beside numbers into ticks of its own choosing.
    """
    value = computed(value)
    if not hasattr(value, "columns") or len(set(map(str, getattr(value, "dtypes", ())))) == 1:
        array = to_numpy(value)
        if array.dtype.kind in "biufc":
            return array, None
    table = read_table(value)
    if table is None or not table.width:
        return np.asarray(value), None
    columns = [np.concatenate(chunks) for chunks in table.parts]
    if table.is_vector:
        return columns[0], table
    return np.column_stack(columns), table


def to_numpy(value: Any) -> Array:
    """Return ``numpy.asarray(value)``, with Polars' 128-bit integers as floats.

    NumPy has no type for integers of that size.
    """
    if hasattr(value, "cast"):
        dtypes = getattr(value, "dtypes", None) or getattr(value, "dtype", "")
        if "Int128" in str(dtypes):
            value = value.cast(float)
    return np.asarray(value)
