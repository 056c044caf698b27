"""Contests on banded and sparse problems, each with its error beside its time."""

from collections.abc import Callable
from decimal import Decimal, localcontext
from functools import cache, partial
from typing import Any

import numpy as np

from benches.contest import Case, Contest
from benches.problems import Array
from benches.timing import Answer

SIGNAL_POINTS = 1_000_000


def accurate_smoother(y: Array, l2: float) -> Answer:
    """The Whittaker smoother of second differences, by elimination with 50 digits."""
    n = len(y)
    with localcontext() as context:
        context.prec = 50
        # The diagonal of the normal matrix and the two above it. Two spare rows end the band.
        main = [Decimal(1)] * (n + 2)
        first, second = [Decimal(0)] * (n + 2), [Decimal(0)] * (n + 2)
        weight = Decimal(l2)
        x = [*map(Decimal, y.tolist()), Decimal(0), Decimal(0)]
        for j in range(n):
            if j < n - 2:
                main[j] += weight
                main[j + 1] += 4 * weight
                main[j + 2] += weight
                first[j] -= 2 * weight
                first[j + 1] -= 2 * weight
                second[j] += weight
            near, far = first[j] / main[j], second[j] / main[j]
            main[j + 1] -= near * first[j]
            first[j + 1] -= near * second[j]
            main[j + 2] -= far * second[j]
            x[j + 1] -= near * x[j]
            x[j + 2] -= far * x[j]
        for j in reversed(range(n)):
            x[j] = (x[j] - first[j] * x[j + 1] - second[j] * x[j + 2]) / main[j]
    return [np.array(x[:n], float)]


def accurate_shortest(a: Any, b: Array, has_intercept: bool = False) -> Answer:
    """The shortest solution, by conjugate gradients in long double on the unscaled columns."""
    a, residual = a.astype(np.longdouble), b.astype(np.longdouble)

    def centred(vector: Array) -> Array:
        return vector - vector.mean() if has_intercept else vector

    x = np.zeros(a.shape[1], np.longdouble)
    direction = gradient = a.T @ centred(residual)
    first = square = least = gradient @ gradient
    best = x
    # Past the least gradient, rounding errors drive the iterates into the null space.
    while square > 1e-37 * first and (least > 1e-28 * first or square < 1e6 * least):
        image = centred(a @ direction)
        step = square / (image @ image)
        x = x + step * direction
        residual -= step * image
        gradient = a.T @ centred(residual)
        last, square = square, gradient @ gradient
        direction = gradient + square / last * direction
        if square < least:
            least, best = square, x
    return [best.astype(float)]


def by_lsmr(a: Any, b: Array, has_intercept: bool = False, most_iterations: int = 100_000) -> Any:
    """SciPy's whole result at a tolerance of 1e-14. An intercept is taken out by centring."""
    from scipy.sparse.linalg import LinearOperator, lsmr

    operator = a
    if has_intercept:
        means, transposed = a.mean(axis=0), a.T
        operator = LinearOperator(
            a.shape, lambda x: a @ x - means @ x, lambda r: transposed @ r - means * r.sum()
        )
        b = b - b.mean()
    return lsmr(operator, b, atol=1e-14, btol=1e-14, conlim=0, maxiter=most_iterations)


def by_spsolve(a: Any, b: Array) -> Array:
    from scipy.sparse.linalg import spsolve

    return spsolve((a.T @ a).tocsc(), a.T @ b)


def by_orthofit(a: Any, b: Array, has_intercept: bool = False) -> Array:
    from orthofit import solve
    from orthofit.sklearn import LinearRegression

    return LinearRegression().fit(a, b).coef_ if has_intercept else solve(a, b).x


def noisy_target(rng: np.random.Generator, a: Any) -> Array:
    return a @ rng.standard_normal(a.shape[1]) + rng.standard_normal(a.shape[0])


def _smoother() -> tuple[Array, Any, Callable[..., Any]]:
    """A noisy signal, its second differences, and our smoother of it at any weight."""
    from scipy import sparse

    from benches.patterns import differences
    from orthofit import solve

    noise = np.random.default_rng(0).standard_normal(SIGNAL_POINTS)
    y = np.sin(np.arange(SIGNAL_POINTS) / 3000) + noise
    identity, curvature = sparse.identity(len(y), format="csr"), differences(len(y), 2)
    return y, curvature, lambda l2: solve(identity, y, penalty=curvature, l2=l2)


def whittaker(l2: float) -> Contest:
    from scipy.linalg import solveh_banded

    y, curvature, smooth = _smoother()

    def peer() -> Answer:
        squared = curvature.T @ curvature
        band = np.zeros((3, len(y)))
        for distance in range(3):
            band[distance, : len(y) - distance] = l2 * squared.diagonal(distance)
        band[0] += 1
        return [solveh_banded(band, y, lower=True)]

    reference = cache(partial(accurate_smoother, y, l2))
    return Contest(lambda: [smooth(l2).x], peer, 1e-13, reference=reference, shows_errors=True)


def beside_light_smoother(l2: Any) -> Contest:
    y, _, smooth = _smoother()
    reference = cache(lambda: accurate_smoother(y, float(smooth(l2).l2)))
    return Contest(lambda: [smooth(l2).x], lambda: [smooth(1e3).x], 1e-13, reference=reference)


def _on_pattern(
    make: Callable[[Any, np.random.Generator], Any],
    peer: Callable[..., Array] = lambda *given: by_lsmr(*given)[0],
    has_intercept: bool = False,
) -> Contest:
    from benches import patterns

    rng = np.random.default_rng(0)
    a = make(patterns, rng)
    b = noisy_target(rng, a)
    given = (a, b, True) if has_intercept else (a, b)
    reference = cache(partial(accurate_shortest, *given))
    return Contest(
        lambda: [by_orthofit(*given)], lambda: [peer(*given)], 1e-11, list, reference, True
    )


def _against_lsmr(name: str, make: Callable[..., Any], has_intercept: bool = False) -> Case:
    return Case(name, "SciPy lsmr", partial(_on_pattern, make, has_intercept=has_intercept), 1, 3)


_SMOOTHER = f"Whittaker smoother {SIGNAL_POINTS:,} points"

CASES = [
    Case(f"{_SMOOTHER}, l2=1e6", "solveh_banded", partial(whittaker, 1e6), 1, 3),
    Case(f"{_SMOOTHER}, l2=1e14", "ours at 1e3", partial(beside_light_smoother, 1e14), 0.33, 1),
    Case(f"{_SMOOTHER}, GCV", "ours at 1e3", partial(beside_light_smoother, "gcv"), 0.02, 0.05),
    Case(
        "bicubic spline surface 136,900 x 1,600",
        "SciPy spsolve",
        partial(_on_pattern, lambda of, rng: of.spline_surface(rng, 1600, 136_900), by_spsolve),
        1,
        3,
    ),
    _against_lsmr(
        "sparse LinearRegression, one-hot, 200,000 rows",
        lambda of, rng: of.one_hot(rng, 200_000, (40_000, 13_000, 12)),
        has_intercept=True,
    ),
    _against_lsmr("flow on a network 30,000 x 90,000", lambda of, rng: of.flow(rng, 30_000, 3)),
    _against_lsmr("network in pieces 30,000 x 30,000", lambda of, rng: of.network(rng, 30_000, 1)),
    _against_lsmr(
        "bag of words 10,000 x 30,000", lambda of, rng: of.bag_of_words(rng, 10_000, 30_000)
    ),
]
