"""Elastic-net solutions for many penalties, in scikit-learn's units."""

import inspect
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import linear_model

from orthofit import _orthofit
from orthofit._input.arrays import Array
from orthofit._input.options import as_count
from orthofit.sklearn._base import read_alphas
from orthofit.sklearn._rows import Rows, is_wide_sparse, precision_of

DEFAULT_ALPHAS = 100
LEAST_ALPHA = float(np.finfo(np.float64).resolution)
"""What fills the grid if no column is correlated with the target."""
_UNDECLARED_OPTIONS = ("max_iter", "random_state", "sample_weight", "selection", "tol")


def specs_of(rows: Rows, alphas: Any, l1_ratio: float) -> list[_orthofit.Spec]:
    """Return the core's objectives, which are twice scikit-learn's."""
    share = float(l1_ratio)
    return [
        rows.spec(l2=alpha * (1 - share), l1=2 * alpha * share, averaged=True)
        for alpha in map(float, alphas)
    ]


def solve_path(
    rows: Rows, summaries: _orthofit.Summaries, alphas: Any, l1_ratio: float
) -> tuple[Array, Array, list[int]]:
    """Return coefficients, duality gaps and iterations: for each penalty, one for each target."""
    path = summaries.path(specs_of(rows, alphas, l1_ratio), rows.sample)
    return path["coef"], np.array(path["gaps"]) / 2, path["iterations"]


def read_grid(alphas: Any, n_alphas: Any, eps: float) -> tuple[Array, bool]:
    """Return the penalties in descending order, and whether they are shares of the largest useful.

    ``alphas`` lists or counts them. Releases of scikit-learn that count them in ``n_alphas`` mark
    either as not given by None or by a string.
    """
    if alphas is None or isinstance(alphas, str):
        alphas = n_alphas if isinstance(n_alphas, Integral) else DEFAULT_ALPHAS
    if isinstance(alphas, Integral):
        return np.geomspace(1, eps, as_count(alphas, "alphas", 1)), True
    return np.array(sorted(read_alphas(alphas), reverse=True)), False


def scale_grid(rows: Rows, shares: Array, summaries: _orthofit.Summaries, l1_ratio: float) -> Array:
    if l1_ratio == 0:
        raise ValueError("with l1_ratio=0 no penalty clears every coefficient; list the alphas")
    largest = summaries.largest_useful_l1(rows.sample, rows.positive) / (2 * l1_ratio)
    return shares * largest if largest else np.full(len(shares), LEAST_ALPHA)


def enet_path(X: Any, y: Any, **options: Any) -> tuple[Any, ...]:
    """Return ``(alphas, coefs, dual_gaps)``, as `sklearn.linear_model.enet_path` does.

    There is no intercept. Options that only steer coordinate descent have no effect.
    """
    # A 2-D y asks for the multi-task penalty, and X_offset for implicit centring.
    if options.get("X_offset") is not None or is_wide_sparse(X) or np.ndim(y) > 1:
        return tuple(linear_model.enet_path(X, y, **options))
    known = {*inspect.signature(linear_model.enet_path).parameters, *_UNDECLARED_OPTIONS}
    if unknown := options.keys() - known:
        raise ValueError(f"path has no options {sorted(unknown)}")
    l1_ratio, eps = options.get("l1_ratio", 0.5), options.get("eps", 1e-3)
    if not (0 <= l1_ratio <= 1 and eps > 0):
        raise ValueError(f"l1_ratio must be from 0 to 1 and eps positive, not {l1_ratio} and {eps}")
    rows = Rows.read(
        X, y, options.get("sample_weight"), intercept=False, positive=options.get("positive", False)
    )
    alphas, is_relative = read_grid(options.get("alphas"), options.get("n_alphas"), eps)
    with rows.solving() as summaries:
        alphas = scale_grid(rows, alphas, summaries, l1_ratio) if is_relative else alphas
        coef, gaps, iterations = solve_path(rows, summaries, alphas, l1_ratio)
    result = (alphas, coef.astype(precision_of(rows.x), copy=False), gaps)
    return (*result, iterations) if options.get("return_n_iter") else result


def lasso_path(X: Any, y: Any, **options: Any) -> tuple[Any, ...]:
    """Return `enet_path` with ``l1_ratio=1``."""
    return enet_path(X, y, **options | {"l1_ratio": 1.0})
