"""`lstsq` returns what `numpy.linalg.lstsq` returns: values, shapes, dtypes and exceptions."""

import inspect
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
from support import DTYPES, LAYOUTS, gaussian, low_rank_integers, seeded, with_spectrum

INTEGERS = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
A = np.array([[1.0, 2.0], [3.0, 5.0], [4.0, -1.0], [0.0, 2.0]])
B = np.array([1.0, -2.0, 3.0, 5.0])

# The warning about a dropped column is ours alone, and is tested with the rank rules.
pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")


def assert_matches(a, b, rcond=None):
    ours, theirs = of.lstsq(a, b, rcond), np.linalg.lstsq(a, b, rcond)
    assert type(ours) is tuple
    assert ours[2] == theirs[2]
    tolerance = 1e-6 if theirs[3].dtype == np.float32 else 1e-10
    for name, mine, expected in zip(("x", "residuals", "rank", "s"), ours, theirs, strict=True):
        assert (type(mine), mine.shape, mine.dtype) == (
            type(expected),
            expected.shape,
            expected.dtype,
        ), name
        size = max(1.0, float(np.abs(np.asarray(expected)).max(initial=0)))
        assert_allclose(mine, expected, rtol=0, atol=tolerance * size, err_msg=name)


def draw(rng, shape, dtype):
    if dtype in INTEGERS:
        return rng.integers(
            -9 if dtype[0] == "i" else 0, 2 if dtype == "bool" else 10, shape
        ).astype(dtype)
    return gaussian(rng, shape, dtype)


def pick(rng, options):
    return options[rng.integers(len(options))]


@pytest.mark.parametrize("seed", range(400))
def test_random_problems(seed):
    rng = seeded("numpy", seed)
    m, n = (int(2 ** rng.uniform(0, top)) for top in (8.5, 6))
    a_type, b_type = (pick(rng, 4 * DTYPES + INTEGERS) for _ in range(2))
    if a_type in DTYPES and min(m, n) > 1 and rng.random() < 0.3:
        a = low_rank_integers(rng, (m, n), rng.integers(1, min(m, n)), a_type)
    else:
        a = draw(rng, (m, n), a_type)
    b = draw(rng, pick(rng, [(m,), (m,), (m, 1), (m, 2), (m, 9)]), b_type)
    a, b = (pick(rng, list(LAYOUTS.values()))(values) for values in (a, b))
    assert_matches(a, b, pick(rng, [None, None, 1e-8, 0.37]))


@pytest.mark.parametrize("a_type", DTYPES + INTEGERS)
def test_every_pair_of_dtypes(a_type):
    for b_type in DTYPES + INTEGERS:
        rng = seeded(a_type, b_type)
        assert_matches(draw(rng, (12, 3), a_type), draw(rng, 12, b_type))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("m", "n"), list(itertools.product([0, 1, 4], [0, 1, 3, 6])))
def test_empty_axes(m, n, dtype):
    rng = seeded(m, n)
    for tail in [(), (0,), (1,), (2,)]:
        assert_matches(gaussian(rng, (m, n), dtype), gaussian(rng, (m, *tail), dtype))


@pytest.mark.parametrize("shape", [(1, 1), (4, 2), (3, 3), (2, 5), (5000, 3), (150, 140)])
def test_zeros(shape):
    rng = seeded(shape)
    assert_matches(np.zeros(shape), gaussian(rng, shape[0]))
    assert_matches(gaussian(rng, shape), np.zeros(shape[0]))
    a = gaussian(rng, shape)
    a[:, 0] = 0
    assert_matches(a, gaussian(rng, shape[0]))


@pytest.mark.parametrize("shape", [(30, 5), (5, 5), (5, 30), (5000, 5)])
@pytest.mark.parametrize("rcond", [0.5, 0.05, 0.005, 5e-4, 5e-5, np.float32(0.05), 0, -1, 1, 7.0])
def test_explicit_cut_off(shape, rcond):
    rng = seeded(shape)
    a = with_spectrum(rng, shape, [1, 0.1, 0.02, 0.01, 1e-3])
    assert_matches(a, gaussian(rng, shape[0]), rcond)


@pytest.mark.parametrize(
    ("small", "rcond", "rank"),
    [
        (0.25, 0.25, 1),  # the comparison is strict
        (0.25, 0.2499, 2),
        (2.0**-52, None, 1),
        (2.0**-50, None, 2),
        (2.0**-52, -1, 2),
        (2.0**-54, -1, 1),
        (2.0**-54, 0, 1),
        (2.0**-54, 2, 1),
        (2.0**-80, 1e-30, 2),
    ],
)
def test_edges_of_the_cut_off(small, rcond, rank):
    a = np.diag([1.0, small])
    assert of.lstsq(a, [1.0, 1.0], rcond)[2] == rank
    assert_matches(a, [1.0, 1.0], rcond)


def test_single_precision_is_judged_with_double_epsilon():
    column = gaussian(seeded("proportional"), 50, "float32")
    a = np.column_stack([column, column * np.float32(0.3)])
    assert of.lstsq(a, column)[2] == np.linalg.lstsq(a, column)[2] == 2


def test_large_integers_are_converted_and_do_not_wrap():
    assert_matches(np.array([[2**63 + 2**40], [2**62]], np.uint64), np.array([-(2**62), 2**61]))


def test_parameters_have_the_same_names_and_defaults():
    def parameters(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    assert parameters(of.lstsq) == parameters(np.linalg.lstsq)
    assert_array_equal(of.lstsq(b=B, rcond=None, a=A)[0], of.lstsq(A, B)[0])


def test_lists_and_tuples():
    assert_matches(A.tolist(), tuple(B))
    assert_matches([[1, 2], [3, 4], [5, 7]], [True, False, True])


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_right_hand_side_gives_matrices():
    assert_matches(A, np.matrix(B).T)
    assert_matches(A.T, np.matrix(B[:2]).T)
    assert_matches(np.matrix(A), B)


REFUSED = {
    "scalar a": (3.0, B),
    "1-D a": (B, B),
    "scalar b": (A, 3.0),
    "unequal rows": (A, B[:3]),
    "unequal rows, 2-D b": (A, np.ones((2, 4))),
    "no rows in a": (np.ones((0, 2)), B),
    "ragged a": ([[1.0, 2.0], [3.0]], [1.0, 2.0]),
    "float16 a": (A.astype(np.float16), B),
    "float16 b": (A, B.astype(np.float16)),
    "longdouble": (A.astype(np.longdouble), B),
    "clongdouble": (A, B.astype(np.clongdouble)),
    "object": (A.astype(object), B),
    "text": (A.astype(str), B),
    "timedelta": (A.astype(int).astype("m8[s]"), B),
    "text rcond": (A, B, "small"),
    "complex rcond": (A, B, 1e-3j),
    "two rconds": (A, B, [1e-3, 1e-4]),
}


@pytest.mark.parametrize("name", REFUSED)
def test_raises_the_same_kind_of_exception(name):
    if "longdouble" in name and np.dtype(np.longdouble).itemsize == 8:
        pytest.skip("long double is double on this platform")
    with pytest.raises((TypeError, ValueError)) as theirs:
        np.linalg.lstsq(*REFUSED[name])
    kinds = (np.linalg.LinAlgError, TypeError, ValueError)
    with pytest.raises(next(kind for kind in kinds if isinstance(theirs.value, kind))):
        of.lstsq(*REFUSED[name])
