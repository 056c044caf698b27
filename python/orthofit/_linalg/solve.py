"""`solve`: least squares on a matrix, with weights, penalties and constraints."""

import sys
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._input.arrays import as_array, densified, gather, is_sparse
from orthofit._input.constraints import read_constraints
from orthofit._input.coordinates import check_coordinates
from orthofit._input.options import as_reals
from orthofit._linalg.own_weights import are_own_weights, solve_with_own_weights
from orthofit._linalg.problem import read_penalty
from orthofit._linalg.solution import Solution
from orthofit._linalg.sparse import needs_triangle, solve_sparse, sparse_identity

_LARGEST_FLOAT = sys.float_info.max


def solve(
    A: Any,
    b: Any,
    *,
    weights: ArrayLike | None = None,
    l2: ArrayLike | Literal["gcv"] | None = None,
    penalty: Any = None,
    bounds: Any = None,
    equals: tuple[Any, ArrayLike] | None = None,
    rcond: float | None = None,
    method: Literal["auto", "qr", "svd"] = "auto",
    refine: bool = True,
) -> Solution:
    """Minimise ``sum(weights * abs(A @ x - b)**2) + sum(l2 * abs(x)**2)``, with the shortest ``x``.

    The rank is decided by comparing each column with its own rounding noise, so the unit of a
    column changes neither the rank nor the fit. If several solutions fit equally well, the one of
    least norm is returned.

    Parameters
    ----------
    A : (..., m, n) array_like, or a SciPy sparse matrix
        The matrix, of any shape and rank, real or complex. It is read in place, in any layout.
    b : (..., m) or (..., m, k) array_like
        The right-hand sides. There is one for each matrix if ``b`` is 1-D or has one axis fewer
        than ``A``. The leading axes broadcast.
    weights : array_like, optional
        A weight for each row, or for each entry of ``b``. Weights must not be negative, and a row
        of weight 0 may hold anything, even NaN. Right-hand sides that have weights of their own
        each have their own ``rank`` and ``cond`` too.
    l2 : float, (n,) array_like or "gcv"; optional
        The strength of the penalty, which must not be negative. ``"gcv"`` chooses it for each
        right-hand side, by generalised cross-validation of the problem without its constraints.
    penalty : (p, n) array_like or sparse matrix, optional
        A matrix that makes the penalty ``sum(l2 * abs(penalty @ x)**2)``. ``l2`` must then be
        given, and may have an entry for each row of this matrix.
    bounds : (lower, upper), optional
        Bounds on ``x``. Each side is None, one number, or one for each unknown. If ``A`` is a
        table, a dict may give such pairs by the names of its columns.
    equals : (C, d), optional
        The constraints ``C @ x = d``. ``d`` may have a column for each right-hand side.
    rcond : float, optional
        Singular values up to ``rcond`` times the largest count as zero, once the columns are scaled
        to unit length. By default, the rounding noise of a column is taken to be ``2**-42`` of its
        norm, or 8 machine epsilons for float32.
    method : {"auto", "qr", "svd"}
        ``"qr"`` uses a QR factorisation, and raises an error unless the rank is full. ``"svd"``
        uses the singular value decomposition. By default the method is chosen from the problem.
    refine : bool
        Apply iterative refinement, in extended precision, if the error may be above 1e-13.

    Returns
    -------
    Solution

    Raises
    ------
    numpy.linalg.LinAlgError
        If the shapes do not agree, or any input holds NaN or inf.
    ValueError
        If nothing satisfies the constraints.

    Warns
    -----
    numpy.exceptions.RankWarning
        If a column that is not zero is dropped as rounding noise.
    """
    if type(b) is not np.ndarray or type(A) is not np.ndarray:
        check_coordinates(A=A, b=b, weights=weights)
    row_weights = None if weights is None else as_array(weights)
    if row_weights is not None and row_weights.ndim == 0:
        raise ValueError("weights must have one entry for each row")
    if row_weights is not None and row_weights.ndim > 1 and are_own_weights(A, b, row_weights):
        shared = partial(
            solve, penalty=penalty, bounds=bounds, rcond=rcond, method=method, refine=refine
        )
        return solve_with_own_weights(shared, A, densified(b), row_weights, l2, equals)
    if rcond is not None:
        rcond = as_reals(rcond, "rcond").item()
    is_dense = type(A) is np.ndarray or not is_sparse(A)
    names = None
    # For a table whose columns were converted, the core reads each one's precision from these.
    sources = None
    if hasattr(A, "columns"):
        matrix, table = gather(A)
        if table is not None:
            names = table.names
            sources = [chunks[0] for chunks in table.parts]
        if not names:
            names = list(map(str, A.columns))
    else:
        matrix = A if type(A) is np.ndarray or not is_dense else as_array(A)
    right = b if type(b) is np.ndarray else densified(b)
    settings = (rcond, str(method), bool(refine))
    is_one_ridge = l2 is None or (isinstance(l2, (int, float)) and 0 <= l2 <= _LARGEST_FLOAT)
    if is_dense and is_one_ridge and penalty is None and bounds is None and equals is None:
        # Reading the general options would take as long as a small solve does.
        fields, _ = _orthofit.solve(matrix, right, row_weights, l2, settings, sources)
        solution = tuple.__new__(Solution, fields)
        if l2 is not None:
            solution.l2 = l2
        return solution

    if not is_dense:
        options = {"bounds": bounds, "equals": equals, "rcond": rcond}
        by_triangle = needs_triangle(matrix.shape, l2, penalty, method, options)
    count = matrix.shape[-1] if matrix.ndim else 0
    if not is_dense and isinstance(l2, str) and penalty is None:
        penalty = sparse_identity(count)
    objective = read_penalty(l2, penalty, count, names)
    if bounds is not None or equals is not None:
        targets = right.shape[-1] if right.ndim > 1 else 1
        constraints = read_constraints(bounds, equals, count, targets, names)
        objective = objective._replace(constraints=constraints)
    if is_dense:
        fields, chosen_l2 = _orthofit.solve(
            matrix, right, row_weights, objective.dense(), settings, sources
        )
    else:
        fields, chosen_l2 = solve_sparse(
            matrix, right, row_weights, objective, settings, by_triangle
        )
    solution = Solution._make(fields)
    if isinstance(l2, str):
        solution.l2 = np.reshape(chosen_l2 or [], np.shape(solution.rss))[()]
    elif l2 is not None:
        solution.l2 = l2
    return solution
