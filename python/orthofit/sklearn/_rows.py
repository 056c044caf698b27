"""Reads ``X``, ``y`` and ``sample_weight`` by scikit-learn's rules, with no copy and no scan.

NaN and inf are left for the core, which meets them as it works.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from orthofit import _orthofit
from orthofit._arrays import Array, as_array
from orthofit._design import Design
from orthofit._errors import BadEntryError, NotNumbersError
from orthofit._folds import RowSet
from orthofit._inputs import Sample, as_matrix, read_columns
from orthofit._lazy import lazy
from orthofit._tables import Table, read_table

WIDEST_SPARSE = 2000
"""Beyond this many columns, a dense triangle costs more than an iterative sparse solver."""

BLOCK_ENTRIES = 1 << 21
"""Sparse rows are made dense this many entries at a time."""

Features = Any
"""A `Table`, or a sparse matrix in CSR form."""


def is_sparse(X: Any) -> bool:
    """Whether ``X`` is a SciPy sparse matrix or a pandas frame of sparse columns."""
    return issparse(X) or hasattr(getattr(X, "sparse", None), "to_coo")


def is_wide_sparse(X: Any) -> bool:
    return is_sparse(X) and X.ndim == 2 and bool(X.shape[1] > WIDEST_SPARSE)


def _checked(values: Any, name: str, **options: Any) -> Any:
    values = computed(values)
    if np.ma.isMaskedArray(values):
        values = as_array(values)
    return check_array(values, ensure_all_finite=False, input_name=name, **options)


def computed(X: Any) -> Any:
    """Return a Dask frame as a pandas one, and anything else as it is."""
    return X.compute() if hasattr(type(X), "map_partitions") else X


def read_features(X: Any) -> Features:
    X = computed(X)
    if hasattr(X, "columns") and not is_sparse(X):
        # Whatever is not plain numbers is for scikit-learn to convert or refuse.
        with suppress(NotNumbersError):
            table = read_table(X, "X")
            if table and table.rows and table.width and not table.times and _is_real(table):
                return table
    array = _checked(X, "X", accept_sparse="csr")
    return array if issparse(array) else read_columns(array, "X")


def _is_real(table: Table) -> bool:
    return all(chunks[0].dtype.kind != "c" for chunks in table.parts)


def precision_of(x: Features) -> type[np.floating[Any]]:
    """Return the type of the results: single precision if all of ``x`` is."""
    arrays = [x] if issparse(x) else [chunks[0] for chunks in x.parts]
    return np.float32 if all(array.dtype.char == "f" for array in arrays) else np.float64


def as_dense(x: Features) -> Array:
    """Return one array, which is the user's own if they gave one."""
    if issparse(x):
        return np.asarray(x.toarray())
    if len(x.parts) == 1 and len(x.parts[0]) == 1:
        return np.asarray(x.parts[0][0]).reshape(x.rows, x.width)
    return np.asarray(as_matrix(x), precision_of(x))


@contextmanager
def naming_faults(x: Features, rows: Array | None = None) -> Iterator[None]:
    """Reword the core's reports of NaN and inf. ``rows`` are those of ``x`` that it was given."""
    try:
        yield
    except BadEntryError as error:
        role, row, column, _ = error.args
        if role == "x":
            place = x.place("X", column) if isinstance(x, Table) else f"X column {column}"
        else:
            place = "sample_weight" if role == "weights" else f"y column {column}"
        row = row if rows is None else rows[row]
        raise ValueError(f"{place} contains NaN or infinity at row {row}") from None


def _read_weights(weights: Any, rows: int) -> Array | None:
    if weights is None:
        return None
    if np.isscalar(weights):
        weights = np.broadcast_to(weights, rows)
    array = _checked(weights, "sample_weight", ensure_2d=False)
    if array.shape != (rows,):
        raise ValueError(f"sample_weight must have shape {(rows,)}, not {array.shape}")
    return as_dense(read_columns(array, "sample_weight"))[:, 0]


@dataclass(frozen=True)
class Rows:
    """The rows that an estimator is fitted on."""

    x: Features
    y: Array
    weights: Array | None
    intercept: bool

    @classmethod
    def read(cls, X: Any, y: Any, weights: Any, intercept: bool, flat: bool = False) -> "Rows":
        """With ``flat`` there is only one target, and a column is flattened with a warning."""
        x, y = read_features(X), _checked(y, "y", ensure_2d=False)
        targets = as_dense(read_columns(y, "y")).reshape(y.shape)
        count = x.shape[0] if issparse(x) else x.rows
        if len(y) != count:
            raise ValueError(
                f"X and y have inconsistent numbers of samples: {count} and {len(y)} rows"
            )
        if flat and targets.ndim == 2:
            targets = column_or_1d(targets, warn=True)
        return cls(x, targets, _read_weights(weights, count), bool(intercept))

    @classmethod
    def of(
        cls, model: Any, X: Any, y: Any, weights: Any, *, flat: bool = False, reset: bool = True
    ) -> "Rows":
        """Read the rows, and record their features on ``model``, or check them against it."""
        if y is None:
            raise ValueError(
                f"{type(model).__name__} requires y to be passed, but the target y is None"
            )
        rows = cls.read(X, y, weights, getattr(model, "fit_intercept", False), flat)
        validate_data(model, X, reset=reset, skip_check_array=True)
        return rows

    @property
    def count(self) -> int:
        return len(self.y)

    @property
    def width(self) -> int:
        return int(self.x.shape[1] if issparse(self.x) else self.x.width)

    @property
    def targets(self) -> int:
        return self.y.size // self.count

    @lazy
    def design(self) -> Design:
        """The model, with no names: checking those is left to scikit-learn."""
        x, y = np.empty((0, self.width)), self.y[:0]
        return Design.of(Sample.read(x, y), None, self.intercept)

    @lazy
    def data(self) -> _orthofit.Data:
        """All the rows at once, for which sparse ones are made dense."""
        x = self.x.toarray() if issparse(self.x) else self.x
        return Sample.read(x, self.y, self.weights).data

    @property
    def data_at_hand(self) -> _orthofit.Data | None:
        """All the rows at once, if that takes no more room than a block."""
        is_large = issparse(self.x) and self.count * self.width > BLOCK_ENTRIES
        return None if is_large else self.data

    def blocks(self, chosen: RowSet) -> Iterator[_orthofit.Summaries]:
        """Make some sparse rows dense and summarise them, in one block or more."""
        rows = np.arange(*chosen) if isinstance(chosen, tuple) else chosen
        # Merging a block costs as much as taking in that many rows as there are columns.
        height = max(BLOCK_ENTRIES // self.width, 2 * self.width)
        for start in range(0, max(len(rows), 1), height):
            block = rows[start : start + height]
            weights = None if self.weights is None else self.weights[block]
            data = Sample.read(self.x[block].toarray(), self.y[block], weights).data
            with naming_faults(self.x, block):
                summaries = _orthofit.Summaries(self.design.layout, data)
            yield summaries

    def summarize_sets(self, sets: Sequence[RowSet]) -> list[_orthofit.Summaries]:
        if (data := self.data_at_hand) is not None:
            with naming_faults(self.x):
                return _orthofit.summarize_sets(self.design.layout, data, sets)
        return [self.merged(self.blocks(chosen)) for chosen in sets]

    def summarize(self) -> _orthofit.Summaries:
        if (data := self.data_at_hand) is None:
            return self.summarize_sets([(0, self.count)])[0]
        with naming_faults(self.x):
            return _orthofit.Summaries(self.design.layout, data)

    def merged(self, parts: Iterator[_orthofit.Summaries]) -> _orthofit.Summaries:
        total = next(parts)
        for part in parts:
            total = total.merge(self.design.layout, part)
        return total

    def problem(self, summaries: _orthofit.Summaries) -> _orthofit.LinearProblem:
        """Return the problem of some rows, of which at least one must count."""
        problem = _orthofit.LinearProblem(self.design.layout, summaries)
        if not problem.nobs:
            raise ValueError("every sample weight is zero")
        return problem
