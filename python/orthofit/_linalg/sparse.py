"""`solve` for a sparse matrix."""

from typing import Any

import numpy as np

from orthofit import _orthofit
from orthofit._input.arrays import Array
from orthofit._input.options import as_reals
from orthofit._input.sparse import Compressed
from orthofit._linalg.problem import Objective, Settings

Answer = tuple[tuple[Array, Any, Any, Any, Any], list[float] | None]


def needs_triangle(
    shape: tuple[int, ...], l2: Any, penalty: Any, method: str, options: dict[str, Any]
) -> bool:
    """Whether an option calls for the dense triangle. It is refused if that would be too large."""
    asked = [name for name, value in options.items() if value is not None]
    asked += [f"l2={l2!r}"] * isinstance(l2, str) + [f"method={method!r}"] * (method != "auto")
    rows = min(shape) if l2 is penalty is None else shape[-1]
    if asked and rows * shape[-1] > _orthofit.LARGEST_TRIANGLE:
        raise ValueError(
            f"{asked[0]} needs a dense factor of {rows:,} x {shape[-1]:,} for this sparse matrix, "
            f"and the limit is {_orthofit.LARGEST_TRIANGLE:,} entries"
        )
    return bool(asked)


def solve_sparse(
    a: Any,
    b: Array,
    weights: Array | None,
    objective: Objective,
    settings: Settings,
    by_triangle: bool,
) -> Answer:
    """Return what the core's ``solve`` does. Unless ``by_triangle``, the planner has its choice."""
    if "c" in (a.dtype.kind, b.dtype.kind):
        return _solve_complex(a, b, weights, objective, settings, by_triangle)
    matrix = Compressed.of(a)
    if weights is not None:
        weights = np.require(as_reals(weights, "weights"), requirements=["C", "A"])
        if weights.shape != a.shape[:1]:
            raise ValueError(f"weights has shape {weights.shape} for {a.shape[0]} rows")
    if not by_triangle:
        import scipy.sparse

        operator = None
        if objective.operator_weights:
            rows = Compressed.of(scipy.sparse.csr_array(objective.operator))
            operator = rows, objective.operator_weights
        fields = _orthofit.solve_sparse(matrix, b, weights, list(objective.l2), operator, False)
        if fields is not None:
            return fields, None
    return _orthofit.solve_rows(matrix, b, weights, objective.dense(), settings)


def _solve_complex(
    a: Any,
    b: Array,
    weights: Array | None,
    objective: Objective,
    settings: Settings,
    by_triangle: bool,
) -> Answer:
    """Solve the real problem of twice the size, with the real parts first."""
    import scipy.sparse

    if objective.constraints:
        raise ValueError("bounds and equals are for real data, and this is complex")
    if b.ndim not in (1, 2) or len(b) != a.shape[0]:
        raise np.linalg.LinAlgError(f"b has shape {b.shape} for a matrix of {a.shape[0]} rows")
    doubled = Objective([*objective.l2, *objective.l2])
    if objective.operator is not None:
        operator = scipy.sparse.block_diag([scipy.sparse.csr_array(objective.operator)] * 2)
        operator_weights = objective.operator_weights
        doubled = Objective(
            (), operator, None if operator_weights is None else operator_weights * 2
        )
    (x, rss, rank, cond, error), chosen = solve_sparse(
        scipy.sparse.bmat([[a.real, -a.imag], [a.imag, a.real]], "csr"),
        np.concatenate([b.real, b.imag]),
        None if weights is None else np.tile(weights, 2),
        doubled,
        settings,
        by_triangle,
    )
    real, imaginary = np.split(x, 2)
    return (real + 1j * imaginary, rss, rank and rank // 2, cond, error), chosen
