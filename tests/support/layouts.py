"""Ways to hold the same values in memory. Each function returns a new array."""

import numpy as np


def _strided(values):
    # The gaps hold NaN, so that reading one spoils the answer.
    gap = np.nan if values.dtype.kind in "fc" else 1
    parent = np.full([3 * size for size in values.shape], gap, values.dtype)
    view = parent[(slice(1, None, 3),) * values.ndim]
    view[...] = values
    return view


def _padded(values):
    """Contiguous rows with other data between them, as a slice of a wider table has."""
    parent = np.ones((*values.shape[:-1], values.shape[-1] + 3), values.dtype)
    parent[..., 1:-2] = values
    return parent[..., 1:-2]


def _unaligned(values):
    view = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    view[...] = values
    return view


def _packed_record(values):
    """Strides that are no multiple of the item size."""
    records = np.zeros(values.shape, [("tag", "u1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


def _read_only(values):
    copy = values.copy()
    copy.flags.writeable = False
    return copy


LAYOUTS = {
    "C": lambda values: values.copy(order="C"),
    "Fortran": lambda values: values.copy(order="F"),
    "strided": _strided,
    "padded": _padded,
    "rows reversed": lambda values: values[::-1].copy()[::-1],
    "all reversed": lambda values: np.flip(np.flip(values).copy(order="F")),
    "byte-swapped": lambda values: values.astype(values.dtype.newbyteorder()),
    "unaligned": _unaligned,
    "packed record": _packed_record,
    "read-only": _read_only,
}
