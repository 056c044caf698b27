"""The one table of comparisons, with the speed-up each must reach and the one it aims for.

Peers and optional parts of orthofit are imported inside the case that needs them, so a missing
package costs only its own rows.
"""

from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benches import (
    habits,
    in_place,
    instruments,
    many,
    panels,
    questions,
    robust,
    sparse,
    structured,
    tables,
)
from benches.contest import Case, Contest
from benches.problems import Problem
from benches.timing import Answer

TALL = Problem(1_000_000, 20)
WIDE = Problem(100, 5000)


def lstsq(problem: Problem) -> Contest:
    from orthofit import lstsq

    a, b = problem.arrays()
    return Contest(
        partial(lstsq, a, b),
        partial(np.linalg.lstsq, a, b, None),
        problem.tolerance,
        partial(problem.answer, a),
    )


def beside_gaussian(problem: Problem) -> Contest:
    real, gaussian = lstsq(problem), lstsq(replace(problem, kind=""))
    return replace(real, peer=gaussian.ours, reference=real.peer)


def solve_square() -> Contest:
    from orthofit import solve

    a, b = Problem(1000, 1000).arrays()
    return Contest(lambda: [solve(a, b).x], lambda: [np.linalg.lstsq(a, b, None)[0]])


def solve_wide() -> Contest:
    from orthofit import solve

    a, b = WIDE.arrays()
    roots = np.linspace(1, 2, len(b))
    return Contest(
        lambda: [solve(a, b, weights=roots**2).x],
        lambda: [np.linalg.lstsq(a * roots[:, None], b * roots, None)[0]],
    )


def orth(order: int) -> Contest:
    from scipy import linalg

    from orthofit import orth

    a, _ = Problem(order, order).arrays()
    return Contest(lambda: [np.abs(orth(a))], lambda: [np.abs(linalg.orth(a))], 1e-7)


def solve_stack() -> Contest:
    from orthofit import solve

    a, b = Problem(3_000_000, 4).arrays()
    a, b = a.reshape(-1, 30, 4), b.reshape(-1, 30)
    return Contest(
        lambda: [solve(a, b).x],
        lambda: [[np.linalg.lstsq(*member, None)[0] for member in zip(a, b, strict=True)]],
    )


def project() -> Contest:
    from orthofit import project

    a, y = TALL.arrays()
    return Contest(lambda: [project(a, y)], lambda: [a @ np.linalg.lstsq(a, y, None)[0]])


def pinv() -> Contest:
    from orthofit import pinv

    a, _ = TALL.arrays()
    return Contest(lambda: [pinv(a)], lambda: [np.linalg.pinv(a)])


def matrix_rank() -> Contest:
    from orthofit import matrix_rank

    a, _ = TALL.arrays()
    return Contest(lambda: [matrix_rank(a)], lambda: [np.linalg.matrix_rank(a)])


def fit() -> Contest:
    from statsmodels.api import OLS, add_constant

    from orthofit import fit

    x, y = TALL.arrays()
    design = add_constant(x)

    def ours() -> Answer:
        model = fit(x, y)
        return model.coef, model.stderr

    def peer() -> Answer:
        model = OLS(y, design).fit()
        return model.params, model.bse

    return Contest(ours, peer)


def polyfit(points: int, degree: int, *targets: int) -> Contest:
    from orthofit import polyfit

    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, points)
    y = np.vander(x, degree + 1) @ rng.standard_normal((degree + 1, *targets))
    y += rng.standard_normal(y.shape)
    return Contest(lambda: [polyfit(x, y, degree)], lambda: [np.polyfit(x, y, degree)], 1e-8)


def lasso_path(problem: Problem) -> Contest:
    """A hundred penalties, down to 1% of the largest. LARS is exact too, and ends at the last."""
    from sklearn.linear_model import lars_path

    from orthofit.sklearn import Lasso

    x, y = (each - each.mean(axis=0) for each in problem.arrays())
    least = 0.01 * np.abs(x.T @ y).max() / len(y)
    return Contest(
        lambda: [Lasso.path(x, y, l1_ratio=1, eps=0.01)[1][:, -1]],
        lambda: [lars_path(x, y, method="lasso", alpha_min=least, max_iter=10_000)[2][:, -1]],
        1e-7,
    )


def autoregress() -> Contest:
    from scipy.signal import lfilter
    from statsmodels.tsa.ar_model import AutoReg

    from orthofit import autoregress

    y = lfilter([1], [1, -0.6, 0.2], np.random.default_rng(0).standard_normal(1_000_000))
    return Contest(lambda: [autoregress(y, 20).coef], lambda: [AutoReg(y, 20).fit().params])


def estimator(name: str, problem: Problem, tolerance: float, **parameters: Any) -> Contest:
    """Fitting our estimator and scikit-learn's of the same name, with the same parameters."""
    kernel = name == "KernelRidge"
    ours = getattr(import_module("orthofit.sklearn"), name)
    peer = getattr(
        import_module("sklearn.kernel_ridge" if kernel else "sklearn.linear_model"), name
    )
    x, y = problem.arrays()

    def fitted(kind: Any) -> Answer:
        model = kind(**parameters).fit(x, y)
        return [model.dual_coef_ if kernel else np.append(model.coef_, model.intercept_)]

    return Contest(partial(fitted, ours), partial(fitted, peer), tolerance)


def dask_fit() -> Contest:
    import dask.array as da

    from orthofit.dask import fit

    a, b = TALL.arrays()
    rows = TALL.rows // 10
    x, y = da.from_array(a, chunks=(rows, -1)), da.from_array(b, chunks=rows)
    return Contest(
        lambda: [fit(x, y, intercept=False).coef], lambda: [da.linalg.lstsq(x, y)[0].compute()]
    )


def _lstsq(problem: Problem, required: float | None = None, goal: float | None = None) -> Case:
    return Case(f"lstsq {problem}", "NumPy lstsq", partial(lstsq, problem), required, goal, problem)


def _estimator(
    name: str,
    problem: Problem,
    required: float | None = None,
    goal: float | None = None,
    *,
    note: str = "",
    tolerance: float = 1e-9,
    **parameters: Any,
) -> Case:
    prepare = partial(estimator, name, problem, tolerance, **parameters)
    return Case(f"{name} {problem}{note}", "scikit-learn", prepare, required, goal)


def _real(problem: Problem, required: float, goal: float) -> list[Case]:
    """Against NumPy; and against a Gaussian matrix, whose time may be exceeded by these factors."""
    prepare = partial(beside_gaussian, problem)
    name = f"lstsq {problem}, against Gaussian"
    return [_lstsq(problem), Case(name, "our Gaussian lstsq", prepare, 1 / required, 1 / goal)]


def _sparse_signal(rows: int, columns: int) -> Problem:
    return Problem(rows, columns, kind="five true inputs")


# Each theme is a heading on the benchmarks page.
THEMES = {
    "lstsq": [
        *_real(Problem(1_000_000, 10, kind="randhie"), 1.6, 1.1),
        *_real(Problem(1_000_000, 11, kind="diabetes"), 1.6, 1.1),
        *_real(Problem(1_000_000, 21, kind="breast_cancer"), 2.2, 1.3),
        *_real(Problem(100_000, 65, kind="digits"), 2.2, 1.3),
        _lstsq(Problem(20, 3), 5, 10),
        _lstsq(Problem(100, 5), 3.5, 8),
        _lstsq(Problem(1000, 10), 4, 10),
        _lstsq(Problem(10_000, 20), 7, 18),
        _lstsq(Problem(1_000_000, 3), 10, 22),
        _lstsq(TALL, 20, 80),
        _lstsq(Problem(1_000_000, 20, order="F"), 15, 50),
        _lstsq(Problem(1_000_000, 20, dtype="float32"), 15, 50),
        _lstsq(Problem(1_000_000, 20, deficient=True), 10, 25),
        _lstsq(Problem(1_000_000, 20, condition=1e8), 6, 15),
        _lstsq(Problem(100_000, 100), 12, 28),
        _lstsq(Problem(20_000, 500), 3, 6),
        _lstsq(Problem(200_000, 20, dtype="complex128"), 3, 15),
        _lstsq(Problem(10_000, 20, sides=1000), 2, 10),
        _lstsq(Problem(200, 200), 1.3, 3),
        _lstsq(Problem(1000, 1000), 2.5, 5),
        _lstsq(Problem(500, 500, kind="blur"), 1.3, 3),
        _lstsq(Problem(2000, 300, kind="blur"), 2, 5),
        _lstsq(Problem(200, 6, sides=100_000, kind="powers"), 10, 25),
        _lstsq(Problem(4000, 2000), 1.3, 3),
        _lstsq(Problem(100, 10_000), 5, 12),
        _lstsq(Problem(500, 5000), 2.5, 5),
    ],
    "Other solvers and drop-ins": [
        Case("solve 1,000 x 1,000", "NumPy lstsq", solve_square, 3, 8),
        Case("solve stack of 100,000 x (30 x 4)", "NumPy lstsq loop", solve_stack, 80, 200),
        Case(f"project {TALL}", "NumPy lstsq", project, 12, 30),
        Case(f"pinv {TALL}", "NumPy", pinv, 5, 12),
        Case(f"matrix_rank {TALL}", "NumPy", matrix_rank, 15, 40),
        Case("polyfit 1,000,000 points, degree 10", "NumPy", partial(polyfit, 10**6, 10), 10, 40),
        Case(
            "polyfit 120 points, 100,000 targets", "NumPy", partial(polyfit, 120, 2, 10**5), 8, 20
        ),
        Case("polyfit 30 points, degree 2", "NumPy", partial(polyfit, 30, 2), 3, 6),
        Case("orth 300 x 300", "SciPy", partial(orth, 300), 1, 2),
        Case("orth 1,000 x 1,000", "SciPy", partial(orth, 1000), 1, 2),
        Case(f"solve {WIDE}, weighted", "NumPy lstsq", solve_wide),
        *(
            Case(
                f"bounds=(0, None) {name}", peer, partial(structured.non_negative, *shape), *targets
            )
            for name, peer, shape, targets in (
                ("100,000 x 50", "SciPy nnls", (100_000, 50), (10, 30)),
                ("1,000 x 1,000", "SciPy nnls", (1000, 1000), (2, 6)),
                ("200 x 8, 100,000 targets", "SciPy nnls loop", (200, 8, 100_000), (20, 50)),
            )
        ),
    ],
    "Small calls": habits.SMALL_CALLS,
    "scikit-learn's estimators": [
        _estimator("LinearRegression", TALL, 12, 35),
        _estimator("Ridge", TALL, 3, 10),
        # Neighbouring penalties score alike to rounding, so the two sides may choose differently.
        _estimator(
            "RidgeCV",
            TALL,
            25,
            80,
            note=", 50 penalties",
            tolerance=1e-4,
            alphas=np.logspace(-3, 3, 50),
        ),
        # These two peers iterate, and stop at tolerances of their own.
        _estimator("LassoCV", TALL, 25, 100, tolerance=1e-3),
        _estimator("QuantileRegressor", Problem(10_000, 10), 200, 1000, tolerance=1e-6, alpha=0),
        _estimator("KernelRidge", Problem(5000, 20), 1, None, note=", RBF", kernel="rbf"),
        _estimator("LinearRegression", _sparse_signal(200, 10_000), 3, 8),
        _estimator("Ridge", _sparse_signal(200, 10_000), 1.5, 3),
        _estimator("RidgeCV", _sparse_signal(200, 10_000), 1, 2),
        _estimator("RidgeCV", _sparse_signal(1000, 1000), 1, 2),
        _estimator("RidgeCV", _sparse_signal(5000, 500), 1, 2),
        _estimator("Lasso", _sparse_signal(1000, 1000), 1, 3, tolerance=1e-2, alpha=0.1),
        Case(
            "Lasso.path 200 x 20,000",
            "lars_path",
            partial(lasso_path, _sparse_signal(200, 20_000)),
            1.5,
            4,
        ),
        _estimator("Lasso", WIDE, tolerance=1e-2),
    ],
    "Embeddings": habits.EMBEDDINGS,
    "Many targets": [
        *habits.MANY_TARGETS,
        *in_place.CASES,
    ],
    "Regressions, formulas and panels": [
        Case(f"fit {TALL}, with stderr", "statsmodels", fit, 30, 100),
        Case("autoregress 1,000,000 points, 20 lags", "statsmodels", autoregress, 30, 150),
        Case(f"dask.fit {TALL}, ten chunks", "Dask lstsq", dask_fit, 10),
        Case("formula 1,000,000 rows, 50 and 200 levels", "glum", tables.formula, 4, 12),
        Case("formula 200 rows, repeated", "statsmodels", tables.small_formula, 6, 20),
        Case("Smooth(50) 1,000,000 points", "SciPy spline", tables.smooth, 12, 40),
        Case(
            "fixed effects 1,000,000 x 5, at random",
            "pyfixest",
            partial(tables.fixed_effects, "random"),
            6,
            15,
        ),
        Case(
            "fixed effects 1,000,000 x 5, firms on a line",
            "pyfixest LSMR",
            partial(tables.fixed_effects, "line"),
            6,
            20,
        ),
        Case("instruments 1,000,000 x 5, two factors", "pyfixest", instruments.two_stage, 15, 40),
        *panels.CASES,
        *habits.OPTIONS,
    ],
    "Terms, means and slopes": questions.CASES,
    "Outliers, quantiles and errors in x": robust.CASES,
    "Windows, groups and gaps": [
        Case("rolling 1,000,000 x 5, window 252", "polars-ds", many.rolling, 6, 20),
        Case("rolling, window 20,000 against window 20", "our window of 20", many.long_window),
        Case("fit_by 1,000,000 x 5, 10,000 shuffled groups", "polars-ds", many.groups, 3, 10),
        Case("fit 100 x 4, 100,000 targets with gaps", "NumPy lstsq loop", many.pixels, 25, 80),
    ],
    "Sparse and banded problems": [
        Case(
            "sparse solve 200,000 x 20,000, 10 entries a row",
            "SciPy lsqr",
            structured.scattered,
            2,
            4,
        ),
        Case(
            "sparse solve, differences on a 300 x 300 grid", "SciPy lsqr", structured.grid, 12, 30
        ),
        Case(
            "sparse LinearRegression 20,000 x 2,000, 8 a row",
            "scikit-learn",
            structured.sparse_regression,
            0.5,
            1.5,
        ),
        *sparse.CASES,
    ],
}
CASES = [case for cases in THEMES.values() for case in cases]
