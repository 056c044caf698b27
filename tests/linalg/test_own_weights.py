"""`solve` with weights of the shape of `b`."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import orthofit as of
from support import exact_lstsq, gaussian, seeded


def problem(m, n, k, dtype="float64"):
    rng = seeded("own weights", m, n, k, dtype)
    weights = rng.integers(0, 5, (m, k)) / 3
    return gaussian(rng, (m, n), dtype), gaussian(rng, (m, k), dtype), weights


@pytest.mark.parametrize("shape", [(12, 3, 9), (12, 3, 12), (12, 3, 1), (30, 14, 2), (4, 6, 3)])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("l2", [0.0, 0.5])
def test_each_column_has_the_exact_answer_for_its_weights(shape, dtype, l2):
    a, b, weights = problem(*shape, dtype)
    found = of.solve(a, np.where(weights > 0, b, np.nan), weights=weights, l2=l2)
    assert found.l2 == l2
    for j in range(shape[2]):
        exact = exact_lstsq(a, b[:, j], weights=weights[:, j], l2=l2)
        assert_allclose(found.x[:, j], exact.x, rtol=1e-10)
        assert_allclose(found.rss[j], float(exact.rss), rtol=1e-10, atol=1e-20)
        assert found.rank[j] == exact.rank


@pytest.mark.parametrize("holder", [np.asarray, pd.DataFrame, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bounds": (0, None)},
        {"l2": "gcv"},
        {"l2": 2.0, "penalty": np.diff(np.eye(4), axis=0)},
        {"equals": (np.ones((1, 4)), [1.0])},
        {"equals": (np.ones((1, 4)), [[1.0, 2.0, 3.0]]), "l2": "gcv"},
    ],
    ids=lambda options: " ".join(options),
)
def test_every_option_gives_what_it_gives_for_one_column(holder, options):
    a, b, weights = problem(25, 4, 3)
    found = of.solve(holder(a), b, weights=weights, **options)
    for j in range(3):
        own = dict(options)
        if "equals" in own:
            own["equals"] = own["equals"][0], np.broadcast_to(own["equals"][1], (1, 3))[:, j]
        alone = of.solve(a, b[:, j], weights=weights[:, j], **own)
        for name in ("x", "rss", "rank"):
            assert_allclose(getattr(found, name)[..., j], getattr(alone, name), atol=1e-9)
        assert_allclose(np.broadcast_to(found.l2, 3)[j], alone.l2, rtol=1e-6)
        assert found.cond.shape == found.error.shape == (3,)


def test_a_stack_keeps_its_axes_first():
    a, b, weights = problem(10, 3, 4)
    a, b, weights = np.stack([a, a[::-1]]), np.stack([b, -b]), np.stack([weights, weights + 1])
    found = of.solve(a, b, weights=weights)
    assert found.x.shape == (2, 3, 4) and found.rank.shape == (2, 4)
    assert_allclose(found.x[1, :, 2], exact_lstsq(a[1], b[1, :, 2], weights=weights[1, :, 2]).x)
    assert_allclose(of.solve(a[1], b, weights=weights).x[1], found.x[1])


def test_bad_weights_are_refused_with_their_column():
    a, b, weights = problem(10, 3, 4)
    with pytest.raises(ValueError, match="weights has 3 entries for 10 rows"):
        of.solve(a, b, weights=weights[:, :3])
    weights[5, 2] = -1
    with pytest.raises(ValueError, match=r"member 2.*negative.*row 5"):
        of.solve(a, b, weights=weights)
    assert of.solve(a, b[:, :0], weights=weights[:, :0]).x.shape == (3, 0)
