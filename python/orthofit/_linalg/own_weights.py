"""`solve` for right-hand sides that each have weights of their own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from orthofit._input.arrays import Array, as_array, densified, is_sparse
from orthofit._linalg.solution import Solution


def are_own_weights(a: Any, b: Any, weights: Array) -> bool:
    """Whether ``b`` holds matrices, and ``weights`` has an entry for each entry of theirs."""
    return weights.shape == np.shape(b) and weights.ndim >= np.ndim(a) > 1


def solve_with_own_weights(
    solve: Callable[..., Solution], a: Any, b: Array, weights: Array, l2: Any, equals: Any
) -> Solution:
    """Solve for each column of ``b`` with its column of ``weights``, as the members of a stack.

    ``solve`` has all the other options already. Every field of the result ends with an axis for the
    columns of ``b``, since each has its own rank and condition number too.
    """
    count = b.shape[-1]
    right = np.swapaxes(b, -1, -2)[..., np.newaxis]
    weights = np.swapaxes(weights, -1, -2)
    is_pair = isinstance(equals, (tuple, list)) and len(equals) == 2
    has_own_values = is_pair and np.shape(equals[1])[1:] == (count,)
    if count and (is_sparse(a) or has_own_values):
        # A stack has no sparse members, and its members share their equalities.
        parts = []
        for j in range(count):
            own = (equals[0], densified(equals[1])[:, j]) if has_own_values else equals
            own_weights = weights[..., j, :]
            parts.append(solve(a, right[..., j, :, :], weights=own_weights, l2=l2, equals=own))
        axis = np.ndim(parts[0].cond)
        stacked = Solution._make(np.stack(field, axis) for field in zip(*parts, strict=True))
        if isinstance(l2, str):
            stacked.l2 = np.stack([part.l2 for part in parts], axis)
    else:
        members = as_array(a)[..., np.newaxis, :, :] if np.ndim(a) > 2 else a
        stacked = solve(members, right, weights=weights, l2=l2, equals=equals)
    x, rss, rank, cond, error = stacked
    solution = Solution(np.swapaxes(x[..., 0], -1, -2), rss[..., 0], rank, cond, error[..., 0])
    if l2 is not None:
        solution.l2 = stacked.l2[..., 0] if isinstance(l2, str) else l2
    return solution
