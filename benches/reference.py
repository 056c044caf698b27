"""The correctly rounded solution of a large problem, found without any solver under test."""

from typing import Any

import mpmath
import numpy as np

from benches.problems import Array

# Entries are cut into slices of this many bits. Products of two slices, summed over a block of
# rows, then stay below 2**53, so BLAS computes them without rounding.
SLICE_BITS = 19
BLOCK_ROWS = 2**13

# Enough digits for the normal equations at any condition number that float64 can express.
DIGITS = 100


def accurate_solution(a: Array, b: Array) -> Array:
    """Form the normal equations of a real, full-rank problem exactly; solve them to 100 digits."""
    with mpmath.workdps(DIGITS):
        moments = mpmath.zeros(a.shape[1] + 1)
        for start in range(0, len(a), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            moments += _exact_gram(np.column_stack([a[rows], b[rows]]))
        n = a.shape[1]
        return np.array(
            [float(value) for value in mpmath.lu_solve(moments[:n, :n], moments[:n, n])]
        )


def _exact_gram(block: Array) -> mpmath.matrix:
    exponent = int(np.frexp(np.abs(block).max())[1])
    rest, slices = np.ldexp(block, -exponent), []
    while rest.any():
        rest, whole = np.modf(np.ldexp(rest, SLICE_BITS))
        slices.append(whole)
    total = np.zeros((block.shape[1],) * 2, dtype=object)
    for i, left in enumerate(reversed(slices)):
        for j, right in enumerate(reversed(slices)):
            total += (left.T @ right).astype(np.int64).astype(object) << (SLICE_BITS * (i + j))
    return mpmath.matrix(total.tolist()) * mpmath.ldexp(
        1, 2 * (exponent - SLICE_BITS * len(slices))
    )


def two_way_fit(table: Any, numbers: list[str]) -> tuple[Array, Array]:
    """The slopes under effects of workers and firms, and their errors clustered by firm.

    The workers are eliminated by their means, and the firms' equations solved densely, with
    refinement.
    """
    from scipy import sparse

    table = table[table.groupby("worker")["y"].transform("size") > 1]
    rows, left = np.arange(len(table)), table[[*numbers, "y"]].to_numpy()
    workers, firms = (
        sparse.csr_array((np.ones(len(rows)), (rows, table[name].factorize()[0])))
        for name in ("worker", "firm")
    )
    means = sparse.diags_array(1 / workers.sum(axis=0)) @ workers.T
    inverse = np.linalg.pinv(
        (firms.T @ firms - firms.T @ workers @ (means @ firms)).toarray(), 1e-12
    )
    for _ in range(4):
        left = left - firms @ (inverse @ (firms.T @ (left - workers @ (means @ left))))
        left = left - workers @ (means @ left)
    influence = np.linalg.pinv(left[:, :-1])
    slopes, clusters = influence @ left[:, -1], firms.shape[1]
    sums = firms.T @ (influence * (left[:, -1] - left[:, :-1] @ slopes)).T
    # Only the firms are nested in the clusters.
    factor = (
        (len(rows) - 1) / (len(rows) - len(slopes) - workers.shape[1]) * clusters / (clusters - 1)
    )
    return slopes, np.sqrt(factor * (sums**2).sum(axis=0))
