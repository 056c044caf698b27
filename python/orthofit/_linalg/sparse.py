"""`solve` for a sparse matrix."""

from typing import Any

import numpy as np

from orthofit import _orthofit
from orthofit._input.arrays import Array
from orthofit._input.options import as_reals
from orthofit._input.sparse import Compressed
from orthofit._linalg.problem import Objective, Settings

Answer = tuple[tuple[Array, Any, Any, Any, Any], list[float] | None]
"""The fields of a `Solution`, and the ``l2`` of each right-hand side if GCV chose it."""


def needs_triangle(
    shape: tuple[int, ...], l2: Any, penalty: Any, method: str, options: dict[str, Any]
) -> bool:
    """Whether some argument of `solve` can be honoured only on a sparse matrix's dense triangle.

    Such an argument is refused if the triangle would be too large. ``options`` holds, by name, the
    arguments that need the triangle whenever they are not None.
    """
    asked = [name for name, value in options.items() if value is not None]
    if isinstance(l2, str):
        asked.append(f"l2={l2!r}")
    if method != "auto":
        asked.append(f"method={method!r}")
    is_penalised = l2 is not None or penalty is not None
    rows = shape[-1] if is_penalised else min(shape)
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
    """Solve a problem whose matrix ``a`` is sparse.

    If ``by_triangle`` is set, the rows are reduced to a dense triangle. Otherwise the core's
    planner chooses between that and the sparse solvers.
    """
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
    """Solve a complex problem as a real one of twice the size, with the real parts first."""
    import scipy.sparse

    if objective.constraints:
        raise ValueError("bounds and equals are for real data, and this is complex")
    if b.ndim not in (1, 2) or len(b) != a.shape[0]:
        raise np.linalg.LinAlgError(f"b has shape {b.shape} for a matrix of {a.shape[0]} rows")
    if objective.operator is None:
        doubled = Objective([*objective.l2, *objective.l2])
    else:
        operator = scipy.sparse.block_diag([scipy.sparse.csr_array(objective.operator)] * 2)
        operator_weights = objective.operator_weights
        if operator_weights is not None:
            operator_weights = [*operator_weights, *operator_weights]
        doubled = Objective((), operator, operator_weights)
    (x, rss, rank, cond, error), chosen_l2 = solve_sparse(
        scipy.sparse.bmat([[a.real, -a.imag], [a.imag, a.real]], "csr"),
        np.concatenate([b.real, b.imag]),
        None if weights is None else np.tile(weights, 2),
        doubled,
        settings,
        by_triangle,
    )
    real, imaginary = np.split(x, 2)
    if rank is not None:
        rank //= 2
    return (real + 1j * imaginary, rss, rank, cond, error), chosen_l2
