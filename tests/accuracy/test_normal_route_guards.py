"""The normal equations, of many columns or for many targets, on data that deceive them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytest

import orthofit as of
from orthofit import _orthofit
from orthofit.sklearn import LinearRegression, Ridge
from support import deceptive, seeded
from support.exact import Refiner
from support.hostile import pick
from support.rounds import run_rounds

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")

EPS = np.finfo(float).eps
SINGLE_PROMISE = 2e-6
NORMAL_ROUTES = {"Normal", "Operator"}


def traced(function, *arguments, **options):
    """The result of a call, and the routes that it took."""
    results = []
    work = lambda: results.append(function(*arguments, **options))  # noqa: E731
    routes = set(_orthofit.trace(lambda: _orthofit.serially(work)))
    return results[0], routes


@dataclass
class Problem:
    a: np.ndarray
    b: np.ndarray
    kinds: list
    """The names of the first targets, which are the ones that are checked."""
    name: str = ""
    weights: np.ndarray | None = None
    l2: float = 0.0

    @cached_property
    def roots(self):
        return np.ones(len(self.a)) if self.weights is None else np.sqrt(self.weights)

    def norm(self, values):
        return np.hypot.reduce(self.roots * values)

    def centred(self, values):
        values = values.astype(np.longdouble)
        shares = (self.roots / self.roots.max()) ** 2
        return (values - shares @ values / shares.sum()).astype(float)

    def exact(self, intercept):
        """The refiner, and the name, position and exact solution of each checked target."""
        a = np.insert(self.a.astype(float), 0, 1, axis=1) if intercept else self.a
        l2 = [0.0] * intercept + [self.l2] * self.a.shape[1]
        refiner = Refiner(a, weights=self.weights, l2=l2)
        names = [f"{self.name}, target {kind}" for kind in self.kinds]
        return refiner, [(name, j, refiner.solve(self.b[:, j])) for j, name in enumerate(names)]


def draw(rng):
    """Many columns and a few targets, or the reverse. Targets after the first two are plain."""
    if rng.random() < 0.35:
        n, k = pick(rng, 97, 131, 185), pick(rng, 1, 1, 2, 9)
        m = int(n * pick(rng, 1.2, 3, 7))
    else:
        n, k = pick(rng, 2, 3, 7, 20, 50), pick(rng, 401, 450)
        m = n + pick(rng, 13, 70, 300, 1500)
    columns, weighting = pick(rng, *deceptive.COLUMNS), pick(rng, *["none"] * 4, *deceptive.WEIGHTS)
    a = deceptive.COLUMNS[columns](rng, m, n)
    if rng.random() < 0.2:
        a[:, -1] = pick(rng, 1, 0.3)
    kinds = [pick(rng, *deceptive.TARGETS) for _ in range(min(k, 2))]
    b = deceptive.target(rng, a, "plain")[:, None] + rng.normal(size=(m, k))
    for j, kind in enumerate(kinds):
        b[:, j] = deceptive.target(rng, a, kind)
    if rng.random() < 0.5 and all(np.abs(each).max() < 1e38 for each in (a, b)):
        a, b = a.astype(np.float32), b.astype(np.float32)
    a, b = (np.asarray(each, order=pick(rng, "C", "C", "F")) for each in (a, b))
    weights = deceptive.WEIGHTS[weighting](rng, m)
    l2 = pick(rng, 0, 0, 0, 1e-6, 1, 1e5) * (1 if weights is None else weights.mean())
    name = f"{m}x{n}x{k} {a.dtype} {columns}, weights {weighting}, l2 {l2:.0e}"
    return Problem(a, b, kinds, name, weights, l2)


def is_representable(exact, dtype):
    """Whether the solution is not zero, and neither overflows nor underflows in `dtype`."""
    sizes, limits = np.abs(exact.x), np.finfo(dtype)
    return limits.tiny / limits.eps < sizes.max() < limits.max


def misfit(problem, refiner, exact):
    """The norm of the residual, relative to the length of the solution on unit columns."""
    return float(exact.rss / exact.length(refiner.lengths) ** 2) ** 0.5


def qr_bound(problem, refiner, exact):
    """The error that LAPACK's tests allow a QR factorisation."""
    sensitivity = refiner.cond * (1 + refiner.cond * misfit(problem, refiner, exact))
    return 30 * len(problem.a) * EPS * sensitivity


def assert_rss(found, problem, j, refiner, exact, name, tolerance):
    """The norm of a residual may also be off by a few roundings of the terms that cancel in it."""
    terms = problem.norm(problem.b[:, j]) + float(exact.length(refiner.lengths))
    expected = float(exact.rss) ** 0.5
    limits = np.finfo(found.dtype)
    if limits.tiny < exact.rss < limits.max:
        gap = abs(float(found) ** 0.5 - expected)
        assert gap <= tolerance * expected + 64 * EPS * terms, f"rss {gap / expected:.0e} {name}"


def check_solve(rng):
    problem = draw(rng)
    found, routes = traced(of.solve, problem.a, problem.b, weights=problem.weights, l2=problem.l2)
    if not routes & NORMAL_ROUTES:
        return
    is_single = found.x.dtype == np.float32
    refiner, targets = problem.exact(intercept=False)
    for name, j, exact in targets:
        if not is_representable(exact, found.x.dtype):
            continue
        error = exact.error_of(found.x[:, j], refiner.lengths)
        assert error <= found.error[j], f"{error:.0e} above bound {found.error[j]:.0e} {name}"
        if misfit(problem, refiner, exact) <= 100 / refiner.cond:
            assert error <= (SINGLE_PROMISE if is_single else 1e-13), f"{error:.0e} {name}"
        assert_rss(found.rss[j], problem, j, refiner, exact, name, 2e-7 if is_single else 1e-12)


def check_lstsq(rng):
    problem = draw(rng)
    problem.weights, problem.l2 = None, 0.0
    (x, rss, rank, _), routes = traced(of.lstsq, problem.a, problem.b)
    if not routes & NORMAL_ROUTES:
        return
    assert rank == problem.a.shape[1]
    is_single = x.dtype == np.float32
    refiner, targets = problem.exact(intercept=False)
    for name, j, exact in targets:
        if is_representable(exact, x.dtype):
            error = exact.error_of(x[:, j], refiner.lengths)
            bound = qr_bound(problem, refiner, exact) / 4 + SINGLE_PROMISE * is_single
            assert error <= bound, f"{error:.0e} {name}"
            assert_rss(rss[j], problem, j, refiner, exact, name, 2e-7 if is_single else 1e-12)


def assert_coefficients(coef, problem, j, refiner, exact, name):
    """Slopes are judged on centred columns, so that a large intercept cannot hide their errors."""
    if not is_representable(exact, coef.dtype):
        return
    promise = SINGLE_PROMISE if coef.dtype == np.float32 else 1e-12
    if misfit(problem, refiner, exact) > 100 / refiner.cond:
        promise += qr_bound(problem, refiner, exact)
    error = exact.error_of(coef, refiner.lengths)
    assert error <= promise, f"{error:.0e} {name}"
    if len(coef) > problem.a.shape[1] and np.ptp(problem.b[:, j]) > 0:
        columns = problem.centred(problem.a).T
        spreads = np.array([0, *(np.hypot(problem.norm(each), problem.l2**0.5) for each in columns)])
        size = float(exact.length(spreads))
        if size > 0.01 * problem.norm(problem.centred(problem.b[:, j])):
            error = exact.error_of(coef, spreads)
            assert error <= promise, f"slopes {error:.0e} {name}"


def check_fit(rng):
    problem, intercept = draw(rng), pick(rng, True, True, False)
    options = {"weights": problem.weights, "l2": problem.l2, "intercept": intercept}
    fit, routes = traced(of.fit, problem.a, problem.b, **options)
    if not routes & NORMAL_ROUTES:
        return
    refiner, targets = problem.exact(intercept)
    for name, j, exact in targets:
        # What is left of an exact fit is taken to be rounding, and is set to zero.
        if fit.rss[j] == 0:
            assert float(exact.rss) ** 0.5 <= 1e3 * EPS * problem.norm(problem.b[:, j]), name
            continue
        assert_coefficients(fit.coef[:, j], problem, j, refiner, exact, name)
        assert_rss(fit.rss[j], problem, j, refiner, exact, name, 1e-12)
        if not problem.l2:
            expected = fit.sigma[j] * refiner.unit_stderr()
            gap = np.abs(fit.stderr[:, j] / expected - 1).max()
            assert gap <= 30 * len(problem.a) * EPS * refiner.cond, f"stderr {gap:.0e} {name}"


def check_estimators(rng):
    problem, intercept = draw(rng), pick(rng, True, True, False)
    model = Ridge(problem.l2) if problem.l2 else LinearRegression()
    model.set_params(fit_intercept=intercept)
    _, routes = traced(model.fit, problem.a, problem.b, problem.weights)
    if not routes & NORMAL_ROUTES:
        return
    coef = np.atleast_2d(model.coef_).T
    coef = np.insert(coef, 0, model.intercept_, axis=0) if intercept else coef
    refiner, targets = problem.exact(intercept)
    for name, j, exact in targets:
        assert_coefficients(coef[:, j], problem, j, refiner, exact, name)


@pytest.mark.parametrize("check", [check_solve, check_lstsq, check_fit, check_estimators])
def test_deceptive_data_keep_every_promise(check):
    run_rounds(check, 40)
