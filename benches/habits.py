"""Contests with the fast habits that people use on embeddings, on many targets and on
small calls."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from benches.contest import Case, Contest
from benches.problems import Array
from benches.timing import Answer

CHECKED_TARGETS = 2
"""The targets whose answers are compared with the reference, which is slow."""


def embeddings(rows: int, columns: int, targets: int, dtype: Any) -> tuple[Array, Array]:
    """Rotated normal rows whose singular values fall as ``j**-0.7``, with a mean for
    each column."""
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.standard_normal((columns, columns)))[0]
    mixing = np.arange(1, columns + 1)[:, None] ** -0.7 * rotation
    x = rng.standard_normal((rows, columns)) @ (mixing / np.linalg.norm(mixing, axis=0))
    x += rng.standard_normal(columns)
    y = x @ rng.standard_normal((columns, targets)) / columns**0.5
    y += rng.standard_normal((rows, targets))
    return x.astype(dtype), (y[:, 0] if targets == 1 else y).astype(dtype)


def accurate_ridge(x: Array, y: Array, l2: float, intercept: bool = True) -> Array:
    """The slopes of the first targets, from normal equations that are refined in long double."""
    wide_x = x.astype(np.longdouble)
    wide_y = y.reshape(len(y), -1)[:, :CHECKED_TARGETS].astype(np.longdouble)
    if intercept:
        wide_x -= wide_x.mean(axis=0)
        wide_y -= wide_y.mean(axis=0)
    rounded = wide_x.astype(float)
    inverse = np.linalg.inv(rounded.T @ rounded + l2 * np.eye(x.shape[1]))
    slopes = np.zeros((x.shape[1], wide_y.shape[1]), np.longdouble)
    for _ in range(3):
        residuals = np.ascontiguousarray((wide_y - wide_x @ slopes).T)
        gradient = np.array([np.einsum("ij,i->j", wide_x, each) for each in residuals]).T
        slopes += inverse @ (gradient - l2 * slopes).astype(float)
    return slopes.astype(float)


def _first_targets(coef: Array) -> Answer:
    return [coef.reshape(len(coef), -1)[:, :CHECKED_TARGETS]]


def _with_errors(
    ours: Callable[[], Any], peer: Callable[[], Any], reference: Callable[[], Any], dtype: Any
) -> Contest:
    """A contest of coefficients, with a row for each column and a column for each target."""
    tolerance = 2e-6 if dtype == np.float32 else 1e-12
    return Contest(ours, peer, tolerance, _first_targets, cache(reference), shows_errors=True)


def probe(entry: str, rows: int, columns: int, targets: int, dtype: Any) -> Contest:
    """A linear probe on embeddings, through one of our entry points, against
    scikit-learn's `Ridge`."""
    from sklearn.linear_model import Ridge

    import orthofit
    import orthofit.sklearn

    x, y = embeddings(rows, columns, targets, dtype)
    l2 = 0.0 if entry == "LinearRegression" else 1.0
    has_intercept = entry != "solve"
    ours = {
        "Ridge": lambda: orthofit.sklearn.Ridge().fit(x, y).coef_.T,
        "LinearRegression": lambda: orthofit.sklearn.LinearRegression().fit(x, y).coef_.T,
        "fit": lambda: orthofit.fit(x, y, l2=l2).coef[1:],
        "solve": lambda: orthofit.solve(x, y, l2=l2).x,
    }
    return _with_errors(
        ours[entry],
        lambda: Ridge(l2, fit_intercept=has_intercept).fit(x, y).coef_.T,
        partial(accurate_ridge, x, y, l2, has_intercept),
        dtype,
    )


def alpha_per_target() -> Contest:
    from sklearn import linear_model

    import orthofit.sklearn

    x, y = embeddings(2000, 500, 2000, np.float32)
    options = {"alphas": np.logspace(-1, 5, 13), "alpha_per_target": True}

    def reference() -> Array:
        alphas = orthofit.sklearn.RidgeCV(**options).fit(x, y[:, :CHECKED_TARGETS]).alpha_
        return np.hstack([accurate_ridge(x, y[:, j], alpha) for j, alpha in enumerate(alphas)])

    return _with_errors(
        lambda: orthofit.sklearn.RidgeCV(**options).fit(x, y).coef_.T,
        lambda: linear_model.RidgeCV(**options).fit(x, y).coef_.T,
        reference,
        np.float32,
    )


def voxels(dtype: Any) -> tuple[Array, Array]:
    """A design of 300 rows with a constant first, and 100,000 targets near 100."""
    rng = np.random.default_rng(0)
    a = np.insert(rng.standard_normal((300, 19)), 0, 1, axis=1)
    b = 100 + a @ rng.standard_normal((20, 100_000)) / 4 + rng.standard_normal((300, 100_000))
    return a.astype(dtype), b.astype(dtype)


def _accurate_voxels(a: Array, b: Array) -> tuple[Array, Array]:
    """The coefficients and the residuals of the first targets, in long double."""
    slopes = accurate_ridge(a[:, 1:], b, 0.0)
    rest = b[:, :CHECKED_TARGETS] - a[:, 1:].astype(np.longdouble) @ slopes
    return np.vstack([rest.mean(axis=0), slopes]), rest - rest.mean(axis=0)


def voxel_coefficients(dtype: Any) -> Contest:
    """The errors are those of the slopes, which the large constant would hide."""
    from orthofit import lstsq

    a, b = voxels(dtype)
    return _with_errors(
        lambda: lstsq(a, b)[0][1:],
        lambda: (np.linalg.pinv(a) @ b)[1:],
        partial(accurate_ridge, a[:, 1:], b, 0.0),
        dtype,
    )


def voxel_t_values(dtype: Any) -> Contest:
    from orthofit import fit

    a, b = voxels(dtype)

    def t_values(a: Array, b: Array, coef: Array, inverse: Array) -> Array:
        variances = ((b - a @ coef) ** 2).sum(axis=0) / (len(a) - a.shape[1])
        return (coef / np.sqrt(np.outer((inverse**2).sum(axis=1), variances)))[1:]

    def peer() -> Array:
        inverse = np.linalg.pinv(a)
        return t_values(a, b, inverse @ b, inverse)

    def reference() -> Array:
        coef, _ = _accurate_voxels(a, b)
        inverse = np.linalg.pinv(a.astype(float))
        return t_values(a, b[:, :CHECKED_TARGETS], coef, inverse).astype(float)

    return _with_errors(lambda: fit(a[:, 1:], b).tvalues[1:], peer, reference, dtype)


def voxel_tests() -> Contest:
    """An F test of three coefficients, for a fit that both sides have already made."""
    from scipy.special import fdtrc

    from orthofit import fit

    a, b = voxels(np.float64)
    model, contrast, df = fit(a[:, 1:], b), np.eye(20)[1:4], len(a) - 20
    inverse = np.linalg.pinv(a)
    coef = inverse @ b
    variances = ((b - a @ coef) ** 2).sum(axis=0) / df
    precision = np.linalg.inv((contrast @ inverse) @ (contrast @ inverse).T)

    def f_values(coef: Array, variances: Array) -> Array:
        effects = contrast @ coef
        return np.asarray((effects * (precision @ effects)).sum(axis=0) / (3 * variances))

    def peer() -> Array:
        statistic = f_values(coef, variances)
        return (statistic, fdtrc(3, df, statistic))[0][None]

    def reference() -> Array:
        coef, residuals = _accurate_voxels(a, b)
        return f_values(coef, (residuals**2).sum(axis=0) / df).astype(float)[None]

    return _with_errors(lambda: model.test(contrast).statistic[None], peer, reference, float)


def voxel_residuals() -> Contest:
    from orthofit import fit

    a, b = voxels(np.float64)
    model, coef = fit(a[:, 1:], b), np.linalg.pinv(a) @ b
    return _with_errors(
        lambda: model.residuals(a[:, 1:], b),
        lambda: b - a @ coef,
        lambda: _accurate_voxels(a, b)[1].astype(float),
        float,
    )


def vector_of_alphas() -> Contest:
    """A given penalty for each target, against one SVD in NumPy."""
    from orthofit.sklearn import Ridge

    x, y = embeddings(2000, 200, 2000, np.float64)
    alphas = np.geomspace(1, 1000, y.shape[1])

    def peer() -> Array:
        u, values, vt = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
        shrunk = values[:, None] / (values[:, None] ** 2 + alphas) * (u.T @ (y - y.mean(axis=0)))
        return np.asarray(vt.T @ shrunk)

    def reference() -> Array:
        return np.hstack([accurate_ridge(x, y[:, j], alphas[j]) for j in range(CHECKED_TARGETS)])

    return _with_errors(lambda: Ridge(alphas).fit(x, y).coef_.T, peer, reference, float)


def gcv_per_target() -> Contest:
    """Smooths 5,000 series, each at its own weight. NumPy takes the best of 100 weights, and
    the reference narrows that grid until it has the weight to seven digits."""
    from orthofit import solve

    rng, identity = np.random.default_rng(0), np.eye(100)
    differences = np.diff(identity, 2, axis=0)
    y = np.sin(np.arange(100) / 9)[:, None] + rng.standard_normal((100, 5000))
    first_grid = np.geomspace(1e-2, 1e8, 100)

    def best_of(grid: Array, y: Array) -> tuple[Array, Array]:
        values, vectors = np.linalg.eigh(differences.T @ differences)
        coordinates = vectors.T @ y
        shares = 1 - 1 / (1 + np.outer(grid, values))
        scores = (shares / shares.sum(axis=1, keepdims=True)) ** 2 @ coordinates**2
        weights = grid[scores.argmin(axis=0)]
        return vectors @ (coordinates / (1 + np.outer(values, weights))), weights

    def narrowed(target: int) -> Array:
        grid = first_grid
        for _ in range(5):
            smooth, (weight,) = best_of(grid, y[:, [target]])
            grid = np.geomspace(weight * grid[0] / grid[1], weight * grid[1] / grid[0], 100)
        return smooth

    contest = _with_errors(
        lambda: solve(identity, y, penalty=differences, l2="gcv").x,
        lambda: best_of(first_grid, y)[0],
        lambda: np.hstack([narrowed(target) for target in range(CHECKED_TARGETS)]),
        float,
    )
    return replace(contest, tolerance=1e-5)


def small_nnls(kind: str) -> Contest:
    """Uniform columns, or 32 echoes of 60 decaying exponentials, whose fitted values are
    compared."""
    import scipy.optimize

    import orthofit.scipy

    rng = np.random.default_rng(0)
    if kind == "uniform":
        a, b = rng.random((50, 10)), rng.random(50)
    else:
        a = np.exp(-np.outer(10.0 * np.arange(1, 33), 1 / np.geomspace(10, 2000, 60)))
        b = a[:, [10, 25]] @ [0.2, 0.8] + 0.01 * rng.standard_normal(32)

    def reference() -> tuple[Array]:
        x = scipy.optimize.nnls(a, b)[0]
        x[x > 0] = accurate_ridge(a[:, x > 0], b, 0.0, intercept=False)[:, 0]
        return (x,)

    return Contest(
        partial(orthofit.scipy.nnls, a, b),
        partial(scipy.optimize.nnls, a, b),
        read=lambda answer: answer[:1],
        reference=reference,
        shows_errors=True,
    )


def small_ridge() -> Contest:
    from orthofit import solve

    rng = np.random.default_rng(0)
    a, b, identity = rng.standard_normal((50, 10)), rng.standard_normal(50), np.eye(10)
    return _with_errors(
        lambda: solve(a, b, l2=1).x,
        lambda: np.linalg.solve(a.T @ a + identity, a.T @ b),
        partial(accurate_ridge, a, b, 1.0, intercept=False),
        float,
    )


def small_fit() -> Contest:
    from statsmodels.api import OLS

    from orthofit import fit

    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((200, 3)), rng.standard_normal(200)
    design = np.insert(x, 0, 1, axis=1)

    def ours() -> Array:
        model = fit(x, y)
        return (model.coef, model.stderr)[0][1:]

    def peer() -> Array:
        model = OLS(y, design).fit()
        return np.asarray((model.params, model.bse)[0][1:])

    return _with_errors(ours, peer, partial(accurate_ridge, x, y, 0.0), float)


def beside_plain_fit(option: str) -> Contest:
    """What one option adds to a tall fit."""
    from orthofit import fit

    rng = np.random.default_rng(0)
    x = rng.standard_normal((1_000_000, 10))
    y = x @ rng.standard_normal(10) + rng.standard_normal(len(x))
    weights, given_x, options = np.ones(len(x)), x, {}
    if option == "weights":
        weights = rng.uniform(0.5, 2, len(x))
        options = {"weights": weights}
    elif option == "missing":
        weights = 1.0 * (rng.random(len(x)) > 0.02)
        given_x, options = x.copy(), {"missing": "drop"}
        given_x[weights == 0, rng.integers(0, 10, np.count_nonzero(weights == 0))] = np.nan
    else:
        options = {"cov_type": "HAC"}

    def reference(weights: Array) -> Answer:
        roots = np.sqrt(weights.astype(np.longdouble))
        design = np.insert(x, 0, 1, axis=1) * roots[:, None]
        return [accurate_ridge(design, y * roots, 0.0, intercept=False)[:, 0]]

    return Contest(
        lambda: [fit(given_x, y, **options).coef],
        lambda: [fit(x, y).coef],
        reference=cache(partial(reference, weights)),
        shows_errors=True,
        peer_reference=partial(reference, np.ones(len(x))),
    )


def beside_estimator(name: str, rows: int, columns: int) -> Contest:
    """`fit`, with its statistics, against our own estimator on the same problem."""
    import orthofit
    import orthofit.sklearn

    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, columns))
    y = x[:, :10] @ rng.standard_normal(10) + rng.standard_normal(rows)
    options = {"alpha": 0.1} if name == "Lasso" else {}
    estimator = getattr(orthofit.sklearn, name)(**options)
    penalties = {"LinearRegression": {}, "Ridge": {"l2": 1.0}, "Lasso": {"l1": 0.2 * rows}}[name]

    def ours() -> Answer:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return [orthofit.fit(x, y, **penalties).coef[1:]]

    def reference() -> Answer:
        """Solves the conditions of optimality, which are linear once a lasso's signs are known."""
        wide_x, wide_y = (each - each.mean(axis=0, dtype=np.longdouble) for each in (x, y))
        if name != "Lasso":
            # The ones make the matrix regular, and change no solution that sums to zero.
            dual = _refined(wide_x @ wide_x.T + penalties.get("l2", 0) * np.eye(rows) + 1, wide_y)
            return [(dual @ wide_x).astype(float)]
        coef = np.sign(estimator.fit(x, y).coef_)
        active = wide_x[:, coef != 0]
        right = wide_y @ active - penalties["l1"] / 2 * coef[coef != 0]
        coef[coef != 0] = _refined(active.T @ active, right)
        return [coef]

    return Contest(
        ours, lambda: [estimator.fit(x, y).coef_], reference=cache(reference), shows_errors=True
    )


def _refined(matrix: Array, right: Array) -> Array:
    """Solves a square system in long double."""
    solution = np.zeros_like(right)
    for _ in range(3):
        solution += np.linalg.solve(matrix.astype(float), (right - matrix @ solution).astype(float))
    return solution


def _probe(
    entry: str, shape: tuple[int, int, int], dtype: Any, required: float | None, goal: float
) -> Case:
    rows, columns, targets = shape
    many = f", {targets:,} targets" if targets > 1 else ""
    name = f"{entry} on embeddings {rows:,} x {columns:,}{many}, {np.dtype(dtype)}"
    return Case(name, "scikit-learn Ridge", partial(probe, entry, *shape, dtype), required, goal)


EMBEDDINGS = [
    _probe("Ridge", (50_000, 768, 1), np.float32, 1.3, 2),
    _probe("Ridge", (50_000, 768, 1), np.float64, 1.5, 3),
    _probe("Ridge", (50_000, 768, 100), np.float32, 1, 2),
    _probe("Ridge", (50_000, 768, 100), np.float64, 1.1, 2),
    _probe("Ridge", (20_000, 2048, 10), np.float32, 1, 2),
    _probe("Ridge", (3000, 1000, 5000), np.float32, 1, 2),
    *(
        _probe(entry, (50_000, 768, 1), dtype, None, goal)
        for entry in ("LinearRegression", "solve", "fit")
        for dtype, goal in ((np.float32, 2), (np.float64, 3))
    ),
]

MANY_TARGETS = [
    Case(
        "RidgeCV 2,000 x 500, an alpha for each of 2,000 targets",
        "scikit-learn",
        alpha_per_target,
        2,
        5,
    ),
    *(
        Case(
            f"{work} 300 x 20, 100,000 voxels, {np.dtype(dtype)}",
            peer,
            partial(contest, dtype),
            *aims,
        )
        for work, peer, contest, dtype, aims in (
            ("lstsq", "pinv(A) @ B", voxel_coefficients, np.float32, (0.6, 1.2)),
            ("lstsq", "pinv(A) @ B", voxel_coefficients, np.float64, (1, 2)),
            ("t values", "pinv in NumPy", voxel_t_values, np.float32, (2, 4)),
            ("t values", "pinv in NumPy", voxel_t_values, np.float64, (3, 8)),
        )
    ),
    Case("F tests 300 x 20, 100,000 voxels", "NumPy", voxel_tests, 1, 2),
    Case("residuals 300 x 20, 100,000 voxels", "NumPy", voxel_residuals, 1, 2),
    Case(
        "Ridge 2,000 x 200, 2,000 targets, a vector of alphas",
        "SVD in NumPy",
        vector_of_alphas,
        1,
        2,
    ),
    Case("gcv for each of 5,000 series of 100 points", "a grid in NumPy", gcv_per_target, 1, 2),
]

SMALL_CALLS = [
    Case("small nnls 50 x 10", "SciPy", partial(small_nnls, "uniform"), 1, 2),
    Case("small nnls, 32 echoes of 60 exponentials", "SciPy", partial(small_nnls, "echoes"), 1, 2),
    Case("small ridge, solve 50 x 10", "normal equations", small_ridge, 1, 2),
    Case("small fit 200 x 3, with stderr", "statsmodels", small_fit, 3, 8),
]

OPTIONS = [
    Case(
        "fit 1,000,000 x 10 with weights",
        "our plain fit",
        partial(beside_plain_fit, "weights"),
        0.5,
        0.8,
    ),
    Case(
        "fit 1,000,000 x 10 with 2% dropped",
        "our plain fit",
        partial(beside_plain_fit, "missing"),
        0.5,
        0.8,
    ),
    Case(
        "fit 1,000,000 x 10 with HAC", "our plain fit", partial(beside_plain_fit, "HAC"), 0.15, 0.3
    ),
    *(
        Case(
            f"fit as {name} {rows:,} x {columns:,}",
            "our estimator",
            partial(beside_estimator, name, rows, columns),
            0.33,
            0.8,
        )
        for name, rows, columns in (
            ("LinearRegression", 200, 10_000),
            ("Ridge", 200, 10_000),
            ("Lasso", 1000, 1000),
        )
    ),
]
