"""What `solve` is asked for, besides its matrix and right-hand sides."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from orthofit._input.arrays import Array, as_array, is_sparse
from orthofit._input.constraints import Constraints
from orthofit._input.options import as_named_penalty, as_penalty, as_penalty_array, in_order_of

Settings = tuple[float | None, str, bool]
"""The arguments ``rcond``, ``method`` and ``refine`` of `solve`.

They travel as a plain tuple, because that is quicker to make than a named one.
"""


class Objective(NamedTuple):
    """The penalties and the constraints of a problem, as the core takes them."""

    l2: Sequence[float] = ()
    """The ridge penalty of each unknown. It is empty if there is no ridge."""
    operator: Any = None
    """The matrix of a penalty on some linear function of the unknowns."""
    operator_weights: Array | list[float] | None = None
    """The weight of all the rows of ``operator``, or of each. It is None if GCV chooses one."""
    constraints: Constraints | None = None

    def dense(self) -> "Objective":
        """Return the same objective with its operator as an array, and a weight for each row."""
        if self.operator is None:
            return self
        operator = self.operator.toarray() if is_sparse(self.operator) else self.operator
        weights = self.operator_weights
        if weights is not None:
            weights = list(np.broadcast_to(weights, len(operator)).tolist())
        return self._replace(operator=operator, operator_weights=weights)


def _read_operator(given: Any, count: int) -> Any:
    """Read the ``penalty`` argument of `solve`, which is a matrix with ``count`` columns."""
    operator = given.tocsr() if is_sparse(given) else as_array(given)
    if operator.ndim != 2 or operator.shape[1] != count:
        raise ValueError(
            f"penalty must be a matrix with {count} columns, but it has shape {operator.shape}; "
            "for a weight on each unknown, use l2"
        )
    if operator.dtype.kind not in "biuf":
        raise TypeError(f"penalty must be a real matrix, not one of {operator.dtype}")
    if not np.isfinite(operator.data if is_sparse(operator) else operator).all():
        raise ValueError("penalty has NaN or inf")
    return operator


def read_penalty(l2: Any, penalty: Any, count: int, names: Sequence[str] | None) -> Objective:
    """Return the objective that ``l2`` and ``penalty`` ask for, on ``count`` unknowns."""
    operator = None
    if penalty is not None:
        operator = _read_operator(in_order_of(names, penalty, "penalty"), count)
    if isinstance(l2, str):
        if l2 != "gcv":
            raise ValueError(f'l2 must be a number, several, or "gcv", not {l2!r}')
        return Objective(operator=np.eye(count) if operator is None else operator)
    if operator is not None:
        if l2 is None:
            raise ValueError('penalty needs a weight: pass a number as l2, or l2="gcv"')
        weights = as_penalty_array(l2, operator.shape[0], "l2", "rows of penalty")
        return (
            Objective((), operator, weights) if weights.any() and operator.shape[0] else Objective()
        )
    if l2 is None:
        return Objective()
    ridge = as_penalty(l2, count, "l2") if names is None else as_named_penalty(l2, names, "l2")
    return Objective(ridge)
