"""Reads ``X``, ``y`` and ``sample_weight`` by scikit-learn's rules, with no copy and no scan.

NaN and inf are left for the core, which meets them as it works.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._design.making import design_of
from orthofit._errors import BadEntryError, NotNumbersError
from orthofit._input.arrays import Array, as_array
from orthofit._input.coordinates import check_coordinates
from orthofit._input.sample import Sample, as_matrix, read_columns
from orthofit._input.shuffles import computed
from orthofit._input.sparse import Compressed
from orthofit._input.tables import Table, read_table
from orthofit._lazy import lazy

WIDEST_SPARSE = 2000
"""The most columns of a sparse matrix that are summarised. A wider triangle costs too much."""

_NO_WEIGHT = "every sample weight is zero"

Features = Any
"""A `Table`, or a sparse matrix in CSR form."""


def _is_stored_sparse(X: Any) -> bool:
    """Whether ``X`` is a SciPy sparse matrix or a pandas frame of sparse columns."""
    return issparse(X) or hasattr(getattr(X, "sparse", None), "to_coo")


def is_wide_sparse(X: Any) -> bool:
    """Whether ``X`` is sparse, and has too many columns to be summarised in a dense triangle."""
    return _is_stored_sparse(X) and X.ndim == 2 and bool(X.shape[1] > WIDEST_SPARSE)


def _checked(values: Any, name: str, **options: Any) -> Any:
    """Apply scikit-learn's checks and conversions, apart from its scan for NaN and inf."""
    values = computed(values)
    if np.ma.isMaskedArray(values):
        values = as_array(values)
    return check_array(values, ensure_all_finite=False, input_name=name, **options)


def read_features(X: Any) -> Features:
    """Read ``X``. A data frame of plain real numbers is read column by column, with no copy."""
    X = computed(X)
    if hasattr(X, "columns") and not _is_stored_sparse(X):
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
    """Return ``x`` as one dense array, with no copy if it is one already."""
    if issparse(x):
        return np.asarray(x.toarray())
    if len(x.parts) == 1 and len(x.parts[0]) == 1:
        return np.asarray(x.parts[0][0]).reshape(x.rows, x.width)
    return np.asarray(as_matrix(x), precision_of(x))


@contextmanager
def naming_faults(x: Features) -> Iterator[None]:
    """Reword the core's reports of NaN and inf, with scikit-learn's names for the arguments."""
    try:
        yield
    except BadEntryError as error:
        role, row, column, _ = error.args
        if role == "x":
            place = x.place("X", column) if isinstance(x, Table) else f"X column {column}"
        else:
            place = "sample_weight" if role == "weights" else f"y column {column}"
        raise ValueError(f"{place} contains NaN or infinity at row {row}") from None


def read_weights(weights: Any, rows: int) -> Array | None:
    if weights is None:
        return None
    if np.isscalar(weights):
        weights = np.broadcast_to(weights, rows)
    array = _checked(weights, "sample_weight", ensure_2d=False)
    if array.shape != (rows,):
        raise ValueError(f"sample_weight must have shape {(rows,)}, not {array.shape}")
    return as_dense(read_columns(array, "sample_weight"))[:, 0]


@dataclass(frozen=True)
class TrainingSet:
    """The rows that an estimator is fitted on, and the options that shape its model."""

    x: Features
    y: Array
    weights: Array | None
    intercept: bool
    positive: bool = False
    """Whether the coefficients after the intercept must not be negative."""

    @classmethod
    def read(
        cls,
        X: Any,
        y: Any,
        weights: Any,
        intercept: bool,
        flat: bool = False,
        positive: bool = False,
    ) -> "TrainingSet":
        """Check and read the rows.

        With ``flat``, there must be only one target, and a 2-D column is flattened with a warning.
        """
        check_coordinates(X=X, y=y, sample_weight=weights)
        x = read_features(X)
        y = _checked(y, "y", ensure_2d=False)
        targets = as_dense(read_columns(y, "y")).reshape(y.shape)
        count = x.shape[0] if issparse(x) else x.rows
        if len(y) != count:
            raise ValueError(
                f"X and y have inconsistent numbers of samples: {count} and {len(y)} rows"
            )
        if flat and targets.ndim == 2:
            targets = column_or_1d(targets, warn=True)
        return cls(x, targets, read_weights(weights, count), bool(intercept), bool(positive))

    @classmethod
    def of(
        cls, model: Any, X: Any, y: Any, weights: Any, *, flat: bool = False, reset: bool = True
    ) -> "TrainingSet":
        """Read the rows for the estimator ``model``.

        With ``reset``, the number and names of the features are recorded on ``model``. Otherwise
        they are checked against what it has recorded.
        """
        if y is None:
            raise ValueError(
                f"{type(model).__name__} requires y to be passed, but the target y is None"
            )
        intercept = getattr(model, "fit_intercept", False)
        positive = getattr(model, "positive", False)
        rows = cls.read(X, y, weights, intercept, flat, positive)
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
        """The model's design. Its columns have no names, since scikit-learn checks those."""
        no_rows = Sample.read(np.empty((0, self.width)), self.y[:0])
        return design_of(no_rows, None, self.intercept)

    @lazy
    def sample(self) -> Sample:
        x = Table([[self.x]], self.count, self.width, False) if issparse(self.x) else self.x
        weights = None if self.weights is None else read_columns(self.weights, "sample_weight")
        return Sample(x, read_columns(self.y, "y"), weights)

    def check_has_weight(self) -> None:
        if self.weights is not None and not self.weights.any():
            raise ValueError(_NO_WEIGHT)

    def spec(self, **objective: Any) -> _orthofit.Spec:
        """Return the core's spec with these keywords, and with the bounds of ``positive``."""
        bounds = ([0.0] * self.width, [math.inf] * self.width) if self.positive else None
        is_single = precision_of(self.x) is np.float32
        return _orthofit.Spec(self.design.layout, bounds=bounds, single=is_single, **objective)

    def copy(self) -> "TrainingSet":
        """Return the same rows in arrays of their own."""
        if issparse(self.x):
            x = self.x.copy()
        else:
            parts = [[chunk.copy("K") for chunk in chunks] for chunks in self.x.parts]
            x = self.x._replace(parts=parts)
        weights = None if self.weights is None else self.weights.copy()
        return replace(self, x=x, y=self.y.copy("K"), weights=weights)

    def solve_sparse(self, l2: float, targets: list[int]) -> Array | None:
        """Return the ridge coefficients of some ``targets``, from a sparse solver.

        The result is None if the rows are better solved by their summary.
        """
        if not issparse(self.x) or self.positive:
            return None
        weights = None if self.weights is None else np.require(self.weights, np.float64, ["C", "A"])
        if weights is not None and not (weights.any() and np.isfinite(weights).all()):
            # These weights are invalid, and the route through the summary has the right messages.
            return None
        y = self.y.reshape(self.count, -1)[:, targets]
        ridge = [l2] * self.width if l2 else []
        answer = _orthofit.solve_sparse(
            Compressed.of(self.x), y, weights, ridge, None, self.intercept
        )
        if answer is None:
            return None
        (coef, *_), _ = answer
        # The sparse solver puts any intercept last, and every other route has it first.
        return np.roll(coef, int(self.intercept), axis=0)

    def summarize(self) -> _orthofit.Summaries:
        with naming_faults(self.x):
            return _orthofit.Summaries(self.design.layout, self.sample)

    @contextmanager
    def solving(self, known: _orthofit.Summaries | None = None) -> Iterator[_orthofit.Summaries]:
        """Yield the ``known`` summaries, or empty ones that the core fills only if it needs to."""
        with naming_faults(self.x):
            yield _orthofit.Summaries(self.design.layout) if known is None else known


def require_weight(fitted: _orthofit.Fitted) -> _orthofit.Fitted:
    """Return ``fitted``, unless every weight was zero and so it has no observations."""
    if not fitted["nobs"][0]:
        raise ValueError(_NO_WEIGHT)
    return fitted
