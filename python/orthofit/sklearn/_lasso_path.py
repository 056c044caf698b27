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
from orthofit.sklearn._rows import TrainingSet, is_wide_sparse, precision_of

DEFAULT_ALPHAS = 100
LEAST_ALPHA = float(np.finfo(np.float64).resolution)
"""The penalty that fills an automatic grid if no column is correlated with the target."""
_UNDECLARED_OPTIONS = ("max_iter", "random_state", "sample_weight", "selection", "tol")
"""The options that scikit-learn's ``enet_path`` takes without naming them in its signature."""


def specs_of(rows: TrainingSet, alphas: Any, l1_ratio: float) -> list[_orthofit.Spec]:
    """Return the core's spec for each of ``alphas``. Its objective is twice scikit-learn's."""
    share = float(l1_ratio)
    return [
        rows.spec(l2=alpha * (1 - share), l1=2 * alpha * share, averaged=True)
        for alpha in map(float, alphas)
    ]


def solve_path(
    rows: TrainingSet, summaries: _orthofit.Summaries, alphas: Any, l1_ratio: float
) -> tuple[Array, Array, list[int]]:
    """Return the coefficients, duality gaps and iteration counts, by penalty and then target."""
    path = summaries.path(specs_of(rows, alphas, l1_ratio), rows.sample)
    return path["coef"], np.array(path["gaps"]) / 2, path["iterations"]


def read_grid(alphas: Any, n_alphas: Any, eps: float) -> tuple[Array, bool]:
    """Return the penalties in descending order, and whether they are relative.

    Relative penalties are shares of the largest useful one; `scale_grid` converts them.
    ``alphas`` lists the penalties or counts them. Some releases of scikit-learn count them in
    ``n_alphas`` instead, and mark either argument as not given by None or by a string.
    """
    if alphas is None or isinstance(alphas, str):
        alphas = n_alphas if isinstance(n_alphas, Integral) else DEFAULT_ALPHAS
    if isinstance(alphas, Integral):
        return np.geomspace(1, eps, as_count(alphas, "alphas", 1)), True
    return np.array(sorted(read_alphas(alphas), reverse=True)), False


def scale_grid(
    rows: TrainingSet, shares: Array, summaries: _orthofit.Summaries, l1_ratio: float
) -> Array:
    """Return ``shares`` of the largest useful penalty, which is the least to zero every slope."""
    if l1_ratio == 0:
        raise ValueError("with l1_ratio=0 no penalty clears every coefficient; list the alphas")
    largest = summaries.largest_useful_l1(rows.sample, rows.positive) / (2 * l1_ratio)
    return shares * largest if largest else np.full(len(shares), LEAST_ALPHA)


def enet_path(X: Any, y: Any, **options: Any) -> tuple[Any, ...]:
    """Return ``(alphas, coefs, dual_gaps)``, as `sklearn.linear_model.enet_path` does.

    There is no intercept. Options that only steer coordinate descent have no effect.
    """
    # A 2-D y asks for the multi-task penalty, and X_offset for implicit centring. Those cases and
    # wide sparse rows are left to scikit-learn.
    if options.get("X_offset") is not None or is_wide_sparse(X) or np.ndim(y) > 1:
        return tuple(linear_model.enet_path(X, y, **options))
    known = {*inspect.signature(linear_model.enet_path).parameters, *_UNDECLARED_OPTIONS}
    if unknown := options.keys() - known:
        raise ValueError(f"path has no options {sorted(unknown)}")
    l1_ratio = options.get("l1_ratio", 0.5)
    eps = options.get("eps", 1e-3)
    if not (0 <= l1_ratio <= 1 and eps > 0):
        raise ValueError(f"l1_ratio must be from 0 to 1 and eps positive, not {l1_ratio} and {eps}")
    rows = TrainingSet.read(
        X, y, options.get("sample_weight"), intercept=False, positive=options.get("positive", False)
    )
    alphas, is_relative = read_grid(options.get("alphas"), options.get("n_alphas"), eps)
    with rows.solving() as summaries:
        if is_relative:
            alphas = scale_grid(rows, alphas, summaries, l1_ratio)
        coef, gaps, iterations = solve_path(rows, summaries, alphas, l1_ratio)
    result = (alphas, coef.astype(precision_of(rows.x), copy=False), gaps)
    return (*result, iterations) if options.get("return_n_iter") else result


def lasso_path(X: Any, y: Any, **options: Any) -> tuple[Any, ...]:
    """Return `enet_path` with ``l1_ratio=1``."""
    return enet_path(X, y, **options | {"l1_ratio": 1.0})
