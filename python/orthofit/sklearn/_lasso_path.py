"""Elastic-net solutions for many penalties, in scikit-learn's units."""

import inspect
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import linear_model

from orthofit import _orthofit
from orthofit._arrays import Array
from orthofit._inputs import as_count
from orthofit.sklearn._base import read_alphas
from orthofit.sklearn._rows import Rows, is_wide_sparse, precision_of

DEFAULT_ALPHAS = 100
LEAST_ALPHA = float(np.finfo(np.float64).resolution)
"""What fills the grid if no column is correlated with the target."""
_UNDECLARED_OPTIONS = ("max_iter", "random_state", "sample_weight", "selection", "tol")


def penalties_of(
    problem: _orthofit.LinearProblem, alphas: Any, l1_ratio: float
) -> list[tuple[float, float]]:
    """Return the core's ``l2`` and ``l1``. Its objective is twice the total weight times theirs."""
    scaled = [problem.weight * float(alpha) for alpha in alphas]
    return [(alpha * (1 - float(l1_ratio)), 2 * alpha * float(l1_ratio)) for alpha in scaled]


def solve_path(
    problem: _orthofit.LinearProblem, alphas: Any, l1_ratio: float
) -> tuple[Array, Array, list[int]]:
    """Return coefficients, duality gaps and iterations: for each penalty, one for each target."""
    penalties = penalties_of(problem, alphas, l1_ratio)
    coef, iterations = problem.path(penalties)
    return coef, problem.duality_gaps(penalties, coef).ravel() / (2 * problem.weight), iterations


def alpha_grid(
    problem: _orthofit.LinearProblem, alphas: Any, n_alphas: Any, eps: float, l1_ratio: float
) -> Array:
    """Return the penalties in descending order.

    ``alphas`` lists or counts them. Releases of scikit-learn that count them in ``n_alphas`` mark
    either as not given by None or by a string.
    """
    if alphas is None or isinstance(alphas, str):
        alphas = n_alphas if isinstance(n_alphas, Integral) else DEFAULT_ALPHAS
    if not isinstance(alphas, Integral):
        return np.array(sorted(read_alphas(alphas), reverse=True))
    count = as_count(alphas, "alphas", 1)
    if l1_ratio == 0:
        raise ValueError("with l1_ratio=0 no penalty clears every coefficient; list the alphas")
    largest = problem.largest_useful_l1() / (2 * problem.weight * l1_ratio)
    return np.geomspace(largest, largest * eps, count) if largest else np.full(count, LEAST_ALPHA)


def enet_path(X: Any, y: Any, **options: Any) -> tuple[Any, ...]:
    """Return ``(alphas, coefs, dual_gaps)``, as `sklearn.linear_model.enet_path` does.

    There is no intercept. Options that only steer coordinate descent have no effect.
    """
    # A 2-D y asks for the multi-task penalty, and X_offset for implicit centring.
    is_foreign = options.get("positive") or options.get("X_offset") is not None
    if is_foreign or is_wide_sparse(X) or np.ndim(y) > 1:
        return tuple(linear_model.enet_path(X, y, **options))
    known = {*inspect.signature(linear_model.enet_path).parameters, *_UNDECLARED_OPTIONS}
    if unknown := options.keys() - known:
        raise ValueError(f"path has no options {sorted(unknown)}")
    l1_ratio, eps = options.get("l1_ratio", 0.5), options.get("eps", 1e-3)
    if not (0 <= l1_ratio <= 1 and eps > 0):
        raise ValueError(f"l1_ratio must be from 0 to 1 and eps positive, not {l1_ratio} and {eps}")
    rows = Rows.read(X, y, options.get("sample_weight"), intercept=False)
    problem = rows.problem(rows.summarize())
    alphas = alpha_grid(problem, options.get("alphas"), options.get("n_alphas"), eps, l1_ratio)
    coef, gaps, iterations = solve_path(problem, alphas, l1_ratio)
    result = (alphas, coef.astype(precision_of(rows.x), copy=False), gaps)
    return (*result, iterations) if options.get("return_n_iter") else result


def lasso_path(X: Any, y: Any, **options: Any) -> tuple[Any, ...]:
    """Return `enet_path` with ``l1_ratio=1``."""
    return enet_path(X, y, **options | {"l1_ratio": 1.0})
