"""SciPy's sparse matrices, as the core reads them."""

from typing import Any, NamedTuple

import numpy as np

from orthofit._input.arrays import Array


class Compressed(NamedTuple):
    """A real matrix in compressed rows or columns. The core checks the indexes."""

    shape: tuple[int, int]
    by_rows: bool
    offsets: Array
    indices: Array
    values: Array
    is_single: bool
    """Whether the values were given as float32. They are always held as float64."""

    @classmethod
    def of(cls, matrix: Any) -> "Compressed":
        """Borrow the arrays of CSR or CSC. Other formats and types are converted."""
        if matrix.ndim != 2:
            raise np.linalg.LinAlgError(f"a sparse matrix must be 2-D, not {matrix.ndim}-D")
        if matrix.format not in ("csr", "csc"):
            matrix = matrix.tocsr()
        offsets, indices = (
            np.require(array, np.int32 if array.dtype == np.int32 else np.int64, ["C", "A"])
            for array in (matrix.indptr, matrix.indices)
        )
        values = np.require(matrix.data, np.float64, ["C", "A"])
        is_single = matrix.dtype == np.float32
        return cls(matrix.shape, matrix.format == "csr", offsets, indices, values, is_single)
