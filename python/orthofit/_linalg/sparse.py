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


_REAL_BLOCKS = ([[1, 0], [0, 1]], [[0, -1], [1, 0]])
"""The real matrices that stand for 1 and for the imaginary unit."""


def needs_triangle(
    shape: tuple[int, ...], l2: Any, penalty: Any, method: str, options: dict[str, Any]
) -> bool:
    """Whether some argument of `solve` can be honoured only on a sparse matrix's dense triangle.

    Such an argument is refused if the triangle would be too large. ``options`` holds, by name, the
    arguments that need the triangle whenever they are not None.
    """
    asked = [name for name, value in options.items() if value is not None]
    if method != "auto":
        asked.append(f"method={method!r}")
    is_penalised = l2 is not None or penalty is not None
    rows = shape[-1] if is_penalised else min(shape)
    if asked:
        _require_room_for_triangle(rows, shape[-1], asked[0])
    return bool(asked)


def _require_room_for_triangle(rows: int, columns: int, cause: str) -> None:
    if rows * columns > _orthofit.LARGEST_TRIANGLE:
        raise ValueError(
            f"{cause} needs a dense factor of {rows:,} x {columns:,} for this sparse matrix, "
            f"and the limit is {_orthofit.LARGEST_TRIANGLE:,} entries"
        )


def sparse_identity(size: int) -> Any:
    """Return the identity matrix, which is the default penalty, in compressed rows."""
    import scipy.sparse

    return scipy.sparse.identity(size, format="csr")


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
        if objective.operator is not None:
            rows = Compressed.of(scipy.sparse.csr_array(objective.operator))
            row_weights = objective.operator_weights
            if row_weights is not None:
                row_weights = np.require(row_weights, np.float64, ["C", "A"])
            operator = rows, row_weights
        answer = _orthofit.solve_sparse(matrix, b, weights, list(objective.l2), operator, False)
        if answer is not None:
            return answer
        if objective.operator is not None and objective.operator_weights is None:
            cause = 'unless the problem is banded and has one solution, l2="gcv"'
            _require_room_for_triangle(a.shape[1], a.shape[1], cause)
    return _orthofit.solve_rows(matrix, b, weights, objective.dense(), settings)


def _solve_complex(
    a: Any,
    b: Array,
    weights: Array | None,
    objective: Objective,
    settings: Settings,
    by_triangle: bool,
) -> Answer:
    """Solve a complex problem as a real one of twice the size.

    The two parts of each number are adjacent, which keeps a banded problem banded.
    """
    if objective.constraints:
        raise ValueError("bounds and equals are for real data, and this is complex")
    if b.ndim not in (1, 2) or len(b) != a.shape[0]:
        raise np.linalg.LinAlgError(f"b has shape {b.shape} for a matrix of {a.shape[0]} rows")
    if objective.operator is None:
        doubled = Objective(np.repeat(objective.l2, 2).tolist())
    else:
        operator_weights = objective.operator_weights
        if operator_weights is not None and np.ndim(operator_weights):
            operator_weights = np.repeat(operator_weights, 2)
        doubled = Objective((), _as_real(objective.operator), operator_weights)
    (x, rss, rank, cond, error), chosen_l2 = solve_sparse(
        _as_real(a),
        np.stack([b.real, b.imag], axis=1).reshape(2 * len(b), *b.shape[1:]),
        None if weights is None else np.repeat(weights, 2, axis=-1),
        doubled,
        settings,
        by_triangle,
    )
    if rank is not None:
        rank //= 2
    return (x[::2] + 1j * x[1::2], rss, rank, cond, error), chosen_l2


def _as_real(matrix: Any) -> Any:
    """Return the real matrix that has a block of two by two for each entry of ``matrix``."""
    import scipy.sparse

    matrix = scipy.sparse.coo_array(matrix)
    # The blocks have the narrowest type, so that the matrix keeps its own.
    same, turn = (scipy.sparse.coo_array(np.array(block, np.int8)) for block in _REAL_BLOCKS)
    real = scipy.sparse.kron(matrix.real, same, "csr")
    return real + scipy.sparse.kron(matrix.imag, turn, "csr") if matrix.dtype.kind == "c" else real
