"""`orthofit.scipy` against SciPy: values, shapes, types and exceptions."""

import inspect

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from numpy.testing import assert_allclose

import orthofit.scipy as ours
from support import exact_lstsq, seeded
from support.matrices import gaussian, low_rank_integers
from support.optimality import certify


def assert_same(found, expected):
    for own, theirs in zip(found, expected, strict=True):
        assert isinstance(own, np.ndarray) == isinstance(theirs, np.ndarray)
        if theirs is None:
            assert own is None
        else:
            tolerance = 2e-4 if np.asarray(theirs).dtype.char in "fF" else 1e-11
            assert_allclose(own, theirs, rtol=tolerance, atol=tolerance, strict=np.ndim(own) > 0)


@pytest.mark.parametrize("name", ["lstsq", "pinv", "orth"])
def test_signatures(name):
    def described(module):
        listed = inspect.signature(getattr(module, name)).parameters.values()
        return [(each.name, each.kind, each.default) for each in listed]

    assert described(ours) == described(scipy.linalg)


@pytest.mark.parametrize("shape", [(9, 4), (4, 4), (3, 7), (0, 3), (3, 0)])
@pytest.mark.parametrize("targets", [(), (1,), (3,)])
@pytest.mark.parametrize("dtype", ["f8", "f4", "c16"])
@pytest.mark.parametrize("driver", [None, "gelsy"])
def test_lstsq(shape, targets, dtype, driver):
    rng = seeded(shape, targets, dtype)
    a, b = gaussian(rng, shape, dtype), gaussian(rng, (shape[0], *targets), dtype)
    assert_same(*(own.lstsq(a, b, lapack_driver=driver) for own in (ours, scipy.linalg)))


@pytest.mark.parametrize("right", [(9,), (9, 2), (5, 9, 2)])
def test_lstsq_of_a_stack(right):
    a, b = gaussian(seeded("stack"), (5, 9, 3)), gaussian(seeded(right), right)
    x, residues, rank, s = ours.lstsq(a, b)
    for i, member in enumerate(a):
        expected = scipy.linalg.lstsq(member, b[i] if b.ndim == 3 else b)
        assert_same((x[i], residues[i], rank[i], s[i]), expected)


def test_an_explicit_cond_is_scipys():
    a, b = np.diag([1, 1e-3, 1e-6, 0])[:, :3], np.ones(4)
    assert_same(ours.lstsq(a, b, 1e-4), scipy.linalg.lstsq(a, b, 1e-4))


@pytest.mark.parametrize("shape", [(2000, 3), (60, 60), (40, 90)])
def test_what_scipy_rightly_keeps_is_kept(shape):
    rng = seeded(shape)
    a, b = rng.normal(size=shape), rng.normal(size=shape[0])
    a = a * np.r_[3e-14, np.ones(shape[1] - 1)] if shape[0] >= shape[1] else a
    assert ours.lstsq(a, b)[2] == scipy.linalg.lstsq(a, b)[2] == min(shape)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_full_set_of_dummies_is_dependent(dtype):
    rng = seeded("dummies")
    a = np.column_stack([np.ones(3000), np.eye(5)[rng.integers(5, size=3000)]]).astype(dtype)
    b = rng.normal(size=3000).astype(dtype)
    x, residues, rank, _ = ours.lstsq(a, b)
    assert (rank, residues.size) == (5, 0)
    # The intercept is a sum that nearly cancels, so errors are measured beside the largest entry.
    exact = exact_lstsq(a, b).x
    assert_allclose(x, exact, rtol=0, atol=4 * np.finfo(dtype).eps * abs(exact).max())


@pytest.mark.parametrize("shape", [(9, 4), (4, 9)])
@pytest.mark.parametrize("cutoff", [{}, {"atol": 9}, {"rtol": 0.3}, {"atol": 5, "rtol": 0.2}])
def test_pinv(shape, cutoff):
    stack = np.array([low_rank_integers(seeded(shape, rank), shape, rank) for rank in (2, 3, 4)])
    expected = [scipy.linalg.pinv(a, return_rank=True, **cutoff) for a in stack]
    assert_same(ours.pinv(stack[1], return_rank=True, **cutoff), expected[1])
    assert_same(
        ours.pinv(stack, return_rank=True, **cutoff), map(np.array, zip(*expected, strict=True))
    )
    assert_same([ours.pinv(stack[0], **cutoff)], expected[0][:1])


@pytest.mark.parametrize("shape", [(30, 6), (8, 8), (5, 12), (300, 150)])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i4"])
def test_nnls(shape, dtype):
    rng = seeded(shape)
    a, b = (9 * rng.normal(size=shape)).astype(dtype), rng.normal(size=shape[0]).astype(dtype)
    (x, norm), (_, expected) = ours.nnls(a, b[:, None]), scipy.optimize.nnls(a, b)
    certify(a.astype(float), b.astype(float), x, (0, np.inf))
    assert (x.dtype, type(norm)) == (np.float64, float) and (x > 0).sum() <= min(shape)
    assert norm == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("scale", [1e-170, 1e160])
def test_the_norm_of_nnls_may_have_any_size(scale):
    x, norm = ours.nnls(scale * np.array([[2, 1], [1, 3]]), scale * np.array([-1, 7]))
    assert_allclose([*x, norm / scale], [0, 2, 10**0.5], rtol=1e-14)


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("lstsq", (np.ones(3), np.ones(3)), {}),
        ("lstsq", (np.eye(3), np.ones(2)), {}),
        ("lstsq", (np.eye(2), [1, np.nan]), {}),
        ("lstsq", ([[np.inf]], [1]), {}),
        ("lstsq", (np.eye(2), np.ones(2)), {"lapack_driver": "qr"}),
        ("pinv", (np.ones(3),), {}),
        ("pinv", ([[np.nan]],), {}),
        ("pinv", (np.eye(2),), {"atol": -1}),
        ("nnls", (np.ones(3), np.ones(3)), {}),
        ("nnls", (np.eye(2), np.eye(2)), {}),
        ("nnls", (np.eye(2), [1, np.inf]), {}),
    ],
)
def test_exceptions(name, arguments, options):
    for module in (ours, scipy.optimize if name == "nnls" else scipy.linalg):
        with pytest.raises(ValueError):
            getattr(module, name)(*arguments, **options)
