"""The fast routes for large, nearly square matrices are as accurate as the SVD.

Rows that mislead a route's sample or guard may cost time, but never digits. Each check is a seeded
round; see `support.rounds`.
"""

import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose

import orthofit as of
from orthofit import _orthofit
from support import THRESHOLD, seeded, with_spectrum
from support.hostile import pick
from support.rounds import Checks, run_rounds

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")
EPS = np.finfo(float).eps
check = Checks()


@check
def a_falling_spectrum_is_cut_where_the_svd_cuts_it(rng):
    shape = pick(rng, (150, 150), (400, 130), (130, 200))
    s, t = (np.sort(rng.random(length)) for length in shape)
    blur = np.exp(-(np.subtract.outer(s, t) ** 2) / pick(rng, 0.005, 0.05))
    falling = np.geomspace(1, pick(rng, 1e-18, 1e-60), min(shape))
    a = pick(rng, blur, with_spectrum(rng, shape, falling, pick(rng, "float64", "complex128")))
    a[rng.integers(len(a))] *= pick(rng, 1, 1, 30)
    b, rcond = a @ rng.normal(size=shape[1]), pick(rng, None, 1e-10, 1e-5)
    x, _, rank, values = of.lstsq(a, b, rcond)
    expected, _, their_rank, their_values = np.linalg.lstsq(a, b, rcond)
    assert_allclose(values, their_values, rtol=0, atol=64 * EPS * values[0])
    assert abs(rank - their_rank) <= (rcond is None)
    assert norm(a @ (x - expected)) < THRESHOLD * max(shape) * EPS * values[0] * norm(x)
    assert norm(x - expected) < 1000 * EPS / (rcond or 1e-13) * norm(x)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(451, 451), (520, 464), (470, 467)])
@pytest.mark.parametrize("kind", ["plain", "huge row", "nearly repeated", "repeated"])
def test_a_square_of_integers_gives_its_planted_solution(kind, shape, dtype):
    rng = seeded(kind, shape)
    a, x = rng.integers(-9, 10, shape).astype(dtype), rng.integers(-9, 10, shape[1]).astype(dtype)
    if dtype == "complex128":
        a += 1j * rng.integers(-9, 10, shape)
    a[200] *= 2**14 if kind == "huge row" else 1
    if "repeated" in kind:
        a[:, -1], x[-1] = a[:, -2] + (kind != "repeated") * a[:, -1] / 2**16, x[-2]
    found, _, rank, values = of.lstsq(a, a @ x)
    assert rank == shape[1] - (kind == "repeated")
    assert norm(found - x) < (1e-11 if kind == "repeated" else 1e-13) * norm(x)
    assert_allclose(values, np.linalg.svd(a, compute_uv=False), atol=200 * EPS * values[0])
    assert kind != "plain" or "Square" in _orthofit.trace(lambda: of.lstsq(a, a @ x))


@check.each
@pytest.mark.rounds
def test_square_route_rounds(function):
    run_rounds(function, 25)
