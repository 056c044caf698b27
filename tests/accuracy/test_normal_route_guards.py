"""The normal equations, of many columns or for many targets, on data that deceive them."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
import pytest

import orthofit as of
from orthofit import _orthofit
from orthofit.sklearn import LinearRegression, Ridge
from support import deceptive, orthonormal, relative_error, seeded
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


def is_representable(refiner, exact, dtype):
    """Whether the solution is not zero, and neither overflows nor underflows in `dtype`."""
    sizes, limits = np.abs(exact.x), np.finfo(dtype)
    if not limits.tiny / limits.eps < sizes.max() < limits.max:
        return False
    # An entry that underflows still matters if its column is long.
    return exact.error_of(np.asarray(exact.x, dtype), refiner.lengths) <= limits.eps


def misfit(refiner, exact):
    """The norm of the residual, relative to the length of the solution on unit columns."""
    return float(exact.rss / exact.length(refiner.lengths) ** 2) ** 0.5


def qr_bound(problem, refiner, exact):
    """The error that LAPACK's tests allow a QR factorisation."""
    sensitivity = refiner.cond * (1 + refiner.cond * misfit(refiner, exact))
    return 30 * len(problem.a) * EPS * sensitivity


def assert_rss(found, problem, j, refiner, exact, name, tolerance):
    """The norm of a residual may also be off by a few roundings of the terms that cancel in it."""
    terms = problem.norm(problem.b[:, j]) + float(exact.length(refiner.lengths))
    limits = np.finfo(found.dtype)
    if float(limits.tiny) < exact.rss < float(limits.max):
        expected = float(exact.rss) ** 0.5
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
        if not is_representable(refiner, exact, found.x.dtype):
            continue
        error = exact.error_of(found.x[:, j], refiner.lengths)
        assert error <= found.error[j], f"{error:.0e} above bound {found.error[j]:.0e} {name}"
        if misfit(refiner, exact) <= 100 / refiner.cond:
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
        if is_representable(refiner, exact, x.dtype):
            error = exact.error_of(x[:, j], refiner.lengths)
            bound = qr_bound(problem, refiner, exact) / 4 + SINGLE_PROMISE * is_single
            assert error <= bound, f"{error:.0e} {name}"
            assert_rss(rss[j], problem, j, refiner, exact, name, 2e-7 if is_single else 1e-12)


def assert_coefficients(coef, problem, j, refiner, exact, name):
    """Slopes are judged on centred columns, so that a large intercept cannot hide their errors."""
    if not is_representable(refiner, exact, coef.dtype):
        return
    promise = SINGLE_PROMISE if coef.dtype == np.float32 else 1e-12
    if misfit(refiner, exact) > 100 / refiner.cond:
        promise += qr_bound(problem, refiner, exact)
    error = exact.error_of(coef, refiner.lengths)
    assert error <= promise, f"{error:.0e} {name}"
    if len(coef) > problem.a.shape[1] and np.ptp(problem.b[:, j]) > 0:
        columns = problem.centred(problem.a).T
        spreads = np.array(
            [0, *(np.hypot(problem.norm(each), problem.l2**0.5) for each in columns)]
        )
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
            assert exact.rss <= max(
                Fraction(1e3 * EPS * problem.norm(problem.b[:, j])) ** 2, 1e-300
            ), name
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
@pytest.mark.rounds
def test_deceptive_data_keep_every_promise(check):
    run_rounds(check, 40)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_the_rounding_errors_of_dummies_do_not_cancel_and_are_still_bounded(noise):
    rng = seeded("dummy columns")
    a = np.eye(250)[rng.permutation(np.r_[np.arange(250), rng.integers(250, size=2750)])]
    counts = a.sum(axis=0, dtype=np.longdouble)
    for level in range(30):
        b = 1.013 * a[:, level] + noise * rng.normal(size=len(a))
        found = of.solve(a, b, l2=1e-6)
        exact = b.astype(np.longdouble) @ a / (counts + 1e-6)
        assert relative_error(found.x * counts**0.5, exact * counts**0.5) <= found.error < 1e-13


def embeddings(m, n, k, dtype=float):
    rng = seeded("embeddings", m, n, k)
    a = rng.normal(size=(m, n)) * np.arange(1, n + 1) ** -0.7 @ orthonormal(rng, n, n)
    a = a / a.std(axis=0) + rng.normal(size=n)
    b = a @ rng.normal(size=(n, k)) / n**0.5 + rng.normal(size=(m, k))
    return a.astype(dtype), b.astype(dtype)


@pytest.mark.parametrize(
    ("shape", "dtype", "expected"),
    [
        ((900, 100, 1), np.float32, {"Normal", "SingleGram"}),
        ((900, 100, 1), np.float64, {"Normal", "DoubleGram"}),
        ((900, 200, 1), np.float64, {"Normal", "SingleGram"}),
        ((900, 200, 11), np.float32, {"Normal", "SingleGram"}),
        ((900, 100, 50), np.float64, {"Normal", "DoubleGram"}),
        ((900, 110, 1300), np.float32, {"Operator"}),
        ((1300, 110, 1300), np.float64, {"Operator"}),
        ((300, 20, 700), np.float32, {"Operator"}),
    ],
)
def test_embeddings_take_the_cheap_route_and_are_right(shape, dtype, expected):
    a, b = embeddings(*shape, dtype)
    model, routes = traced(Ridge().fit, a, b)
    assert routes - {"Refinement"} == expected
    problem = Problem(a, b[:, -1:], ["last"], l2=1.0)
    refiner, [(name, j, exact)] = problem.exact(intercept=True)
    coef = np.append(model.intercept_[-1], np.atleast_2d(model.coef_)[-1])
    assert_coefficients(coef, problem, j, refiner, exact, name)


@pytest.mark.parametrize("fault", ["fill value", "equal rows"])
@pytest.mark.parametrize("shape", [(900, 100, 50), (900, 110, 1300)])
def test_one_odd_target_leaves_the_others_on_the_cheap_route(shape, fault):
    a, b = embeddings(*shape, np.float32)
    if fault == "fill value":
        b[100, 7] = 1e20
    else:
        # The first sample of this target looks as if huge entries dwarfed it.
        sampled = (2 * np.arange(8) + 1) * len(b) // 16
        b[sampled, 7] = 1 + 1e-5 * np.arange(8)
    model, routes = traced(Ridge().fit, a, b)
    assert routes & NORMAL_ROUTES
    assert ("Triangle" in routes or "RidgeRows" in routes) == (fault == "fill value")
    for target in (6, 7):
        problem = Problem(a, b[:, [target]], [target], l2=1.0)
        refiner, [(name, j, exact)] = problem.exact(intercept=True)
        coef = np.append(model.intercept_[target], model.coef_[target])
        assert_coefficients(coef, problem, j, refiner, exact, name)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("noise", [1, 1e-2, 1e-4, 0])
def test_residual_sums_of_many_targets_are_right_however_close_the_fit(noise, dtype):
    a, b = embeddings(400, 40, 500)
    b[:, 300:] = a @ np.ones((40, 200)) / 6 + noise * b[:, 300:]
    problem = Problem(a.astype(dtype), b.astype(dtype), ["first"])
    (_, rss, _, _), routes = traced(of.lstsq, problem.a, problem.b)
    assert "Operator" in routes
    refiner, _ = problem.exact(intercept=False)
    for j in (0, 299, 300, 499):
        exact, tolerance = refiner.solve(problem.b[:, j]), 2e-7 if dtype == np.float32 else 1e-12
        assert_rss(rss[j], problem, j, refiner, exact, j, tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(700, 200, 1), (90, 12, 300)])
@pytest.mark.parametrize("dependency", ["repeated", "sum", "constant", "zero"])
def test_dependent_columns_go_to_the_triangle(dependency, shape, dtype):
    a, b = embeddings(*shape, dtype)
    a[:, 0] = 1
    last = {"repeated": a[:, 1], "sum": a[:, 1] + a[:, 2], "constant": 3, "zero": 0}
    a[:, -1] = last[dependency]
    n = shape[1]
    expected = np.linalg.lstsq(a.astype(float), b.astype(float), rcond=1e-6)[0]
    tolerance = 1e-5 if dtype == np.float32 else 1e-10
    found, routes = traced(of.solve, a, b)
    assert found.rank == n - 1
    assert not routes & NORMAL_ROUTES
    assert relative_error(found.x, expected) < tolerance
    assert of.lstsq(a, b, 1e-6)[2] == n - 1
    assert np.all(of.fit(a[:, 1:], b).rank == n - 1)
    assert LinearRegression().fit(a[:, 1:], b).rank_ == n - 2


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-12)])
@pytest.mark.parametrize("shape", [(3000, 100, 1), (2000, 12, 300)])
def test_the_factor_gives_the_singular_values(shape, dtype, tolerance, intercept):
    a, b = embeddings(*shape, dtype)
    a *= np.geomspace(1, 30, shape[1], dtype=dtype)
    problem = Problem(a, b, [], weights=seeded("weights").uniform(50, 200, len(a)))
    model, routes = traced(LinearRegression(fit_intercept=intercept).fit, a, b, problem.weights)
    assert routes & NORMAL_ROUTES
    columns = problem.centred(a) if intercept else a
    expected = np.linalg.svd(problem.roots[:, None] * columns, compute_uv=False)
    np.testing.assert_allclose(model.singular_, expected, rtol=30 * tolerance)
    assert np.abs(model.singular_ - expected).max() < tolerance / 5 * expected[0]


@pytest.mark.parametrize("columns", ["plain", "large means", "steep spectrum", "random walks"])
def test_a_penalty_for_each_target_is_that_of_exact_arithmetic(columns):
    rng = seeded("penalties", columns)
    a = deceptive.COLUMNS[columns](rng, 300, 70)
    b = deceptive.target(rng, a, "large mean")[:, None] + rng.normal(size=(300, 600))
    alphas = np.geomspace(1e-3, 1e3, 600)
    model, chosen = Ridge(alphas).fit(a, b), of.solve(a, b[:, :40], l2="gcv")
    for j in (0, 39, 599):
        refiner, [(_, _, exact)] = Problem(a, b[:, [j]], [""], l2=alphas[j]).exact(intercept=True)
        assert (
            exact.error_of(np.append(model.intercept_[j], model.coef_[j]), refiner.lengths) < 1e-11
        )
    for j in (0, 39):
        refiner = Refiner(a, l2=chosen.l2[j])
        error = refiner.solve(b[:, j]).error_of(chosen.x[:, j], refiner.lengths)
        assert error <= chosen.error[j] <= 1e-8
        assert chosen.l2[j] == pytest.approx(of.solve(a, b[:, j], l2="gcv").l2, rel=1e-3)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("lost_row", [None, "x", "y"])
def test_complete_targets_keep_the_operator_beside_gaps(lost_row, weighted):
    a, b = embeddings(150, 4, 900)
    weights = np.linspace(1, 2, 150) if weighted else None
    b[:, 200:300] = np.nan
    b[np.arange(9) * 11, np.arange(9) * 97] = np.nan
    if lost_row:
        {"x": a, "y": b}[lost_row][[70, 128]] = np.nan
    fit, routes = traced(of.fit, a, b, weights=weights, missing="drop")
    assert "Operator" in routes
    assert np.isnan(fit.coef[:, 200:300]).all()
    for j in (0, 1, 97, 199, 300, 776, 899):
        rows = ~np.isnan(b[:, j] + a[:, 0])
        problem = Problem(
            a[rows], b[rows][:, [j]], [j], weights=weights[rows] if weighted else None
        )
        refiner, [(name, _, exact)] = problem.exact(intercept=True)
        assert fit.nobs[j] == rows.sum()
        assert_coefficients(fit.coef[:, j], problem, 0, refiner, exact, name)
        sigma = float(exact.rss / (rows.sum() - 5)) ** 0.5
        np.testing.assert_allclose(fit.stderr[:, j], sigma * refiner.unit_stderr(), rtol=1e-11)


@pytest.mark.parametrize("missing", ["raise", "drop"])
def test_an_infinity_among_many_targets_is_placed(missing):
    a, b = embeddings(150, 4, 900)
    b[140, 5] = np.nan
    b[77, 555] = np.inf
    with pytest.raises(ValueError, match=r"555.*77|77.*555"):
        of.fit(a, b, missing=missing)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "shape", [(5003, 200, 1), (1100, 520, 9), (130, 20, 5003), (400, 100, 900)]
)
def test_the_bits_are_the_same_on_any_number_of_threads(shape, dtype):
    a, b = embeddings(*shape, dtype)
    weights, count = np.linspace(1, 2, len(a)), of.get_num_threads()

    def bits(threads):
        of.set_num_threads(threads)
        solution, fit = of.solve(a, b, weights=weights), of.fit(a, b)
        alphas = 1 + np.arange(shape[2]) % 40
        results = [solution.x, solution.rss, solution.error, fit.tvalues, *of.lstsq(a, b)]
        results += [Ridge().fit(a, b).coef_, Ridge(alphas).fit(a, b).coef_]
        return [np.asarray(result).tobytes() for result in results]

    try:
        assert bits(1) == bits(5)
    finally:
        of.set_num_threads(count)


@pytest.mark.parametrize("rows", [1520, 6000])
def test_the_rss_of_a_target_with_one_repeated_value(rows):
    rng = np.random.default_rng(rows)
    a, b = rng.poisson(20, (rows, 20)).astype(float), rng.normal(size=(rows, 401))
    b[:, 1] = 0.1
    found, routes = traced(of.solve, a, b)
    assert "Operator" in routes
    assert found.rss[1] == pytest.approx(float(Refiner(a).solve(b[:, 1]).rss), rel=1e-12, abs=0)
