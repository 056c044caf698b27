"""`null_space` and `orth` in place of SciPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
from support import DTYPES, LAYOUTS, low_rank_integers, seeded, with_spectrum

scipy_linalg = pytest.importorskip("scipy.linalg")

both = pytest.mark.parametrize("name", ["null_space", "orth"])


def assert_same_span(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    projectors = [basis @ basis.conj().swapaxes(-1, -2) for basis in (found, expected)]
    assert_allclose(*projectors, rtol=0, atol=1e3 * np.finfo(found.dtype).eps)


def assert_like_scipy(name, a, *args):
    assert_same_span(getattr(of, name)(a, *args), getattr(scipy_linalg, name)(a, *args))


@both
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (5, 1), (12, 5), (6, 6), (5, 12)], ids=str)
def test_every_rank(name, shape, dtype):
    rng = seeded("subspaces", shape, dtype)
    for rank in range(min(shape) + 1):
        assert_like_scipy(name, with_spectrum(rng, shape, np.linspace(3, 1, rank), dtype))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(12, 4), (12, 6), (4, 12)], ids=str)
def test_orth_gives_the_singular_vectors_in_order(shape, dtype):
    a = with_spectrum(seeded("singular vectors", shape, dtype), shape, [9, 5, 2, 0.5], dtype)
    assert_allclose(np.abs(of.orth(a).conj().T @ scipy_linalg.orth(a)), np.eye(4), atol=1e-13)


@both
@pytest.mark.parametrize("shape", [(7, 4), (4, 7)], ids=str)
@pytest.mark.parametrize("rcond", [-1, 0, 0.05, 0.3, 1, 2, np.nan])
def test_cut_offs(name, shape, rcond):
    assert_like_scipy(name, with_spectrum(seeded("rcond", shape), shape, [8, 4, 1, 0.1]), rcond)


@both
@pytest.mark.parametrize("rcond", [-1, 0])
def test_only_a_negative_cut_off_keeps_exact_zeros(name, rcond):
    assert_like_scipy(name, np.diag([2.0, 0.0, 1.0]), rcond)


@both
@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (4, 2), (2, 4)], ids=str)
@pytest.mark.parametrize("dtype", ["f8", "f4", "c8", "i8"])
def test_zero_and_empty_matrices(name, shape, dtype):
    a = np.zeros(shape, dtype)
    assert_array_equal(getattr(of, name)(a), getattr(scipy_linalg, name)(a), strict=True)


@both
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_stack_in_any_layout(name, layout):
    rng = seeded("subspace stack")
    members = [with_spectrum(rng, (5, 4), [2, 1]) for _ in range(6)]
    expected = np.array([getattr(scipy_linalg, name)(member) for member in members])
    found = getattr(of, name)(A=LAYOUTS[layout](np.reshape(members, (2, 3, 5, 4))))
    assert_same_span(found, expected.reshape(2, 3, -1, 2))


@both
@pytest.mark.parametrize(
    ("dtype", "result"),
    [("?", "f8"), ("i1", "f8"), ("i8", "f8"), ("f2", "f4"), ("g", "f8"), ("G", "c16"), ("U", "f8")],
)
def test_input_types(name, dtype, result):
    a = np.array([[1, 1, 0], [0, 0, 1], [1, 1, 1]])
    expected = getattr(scipy_linalg, name)(a.astype(result))
    assert_same_span(getattr(of, name)(a.astype(dtype)), expected)


def test_small_integers_are_not_judged_in_single_precision():
    a = np.int16([[30_000, 29_999], [29_999, 29_998]])
    assert (of.orth(a).shape, of.null_space(a).shape) == ((2, 2), (2, 0))


@both
def test_a_matrix_gives_a_plain_array(name):
    assert type(getattr(of, name)(np.ones((2, 3)).view(np.matrix))) is np.ndarray


@both
@pytest.mark.parametrize(("size", "dtype"), [(1e308, "f8"), (3e38, "f4"), (5e-324, "f8")])
def test_the_ends_of_the_range(name, size, dtype):
    signs = np.array([[1, 1, 1], [1, -1, 1], [1, 1, 1], [1, -1, 1]], dtype)
    assert_same_span(getattr(of, name)(signs * size), getattr(scipy_linalg, name)(signs))


@pytest.mark.parametrize("driver", ["gesdd", "gesvd"])
def test_scipys_options_are_accepted_and_the_input_is_kept(driver):
    a = np.asfortranarray(low_rank_integers(seeded("options"), (5, 4), 2))
    original = a.copy()
    found = of.null_space(a, overwrite_a=True, check_finite=False, lapack_driver=driver)
    assert_array_equal(a, original)
    assert_same_span(found, scipy_linalg.null_space(original))


def test_the_driver_is_checked_unless_the_input_is_empty():
    with pytest.raises(ValueError, match="lapack_driver"):
        of.null_space(np.eye(2), lapack_driver="qr")
    with pytest.raises(TypeError, match="lapack_driver"):
        of.null_space(np.eye(2), lapack_driver=1)
    assert of.null_space(np.zeros((0, 2)), lapack_driver="qr").shape == (2, 2)


@both
@pytest.mark.parametrize(
    ("a", "message"),
    [
        ([[1, 2], [np.nan, 4]], "row 1, column 0"),
        ([[1, 2, np.inf]], "row 0, column 2"),
        ([np.eye(2), np.eye(2), np.ones((2, 2))], "member 2 "),
        (np.zeros((0, 2, 2)), "empty stack"),
        ([1.0, 2.0], "dimension"),
        (np.eye(2, dtype=object), "object"),
        ([["one", "two"]], "convert"),
        (np.ma.masked_equal(np.eye(2), 0), "masked"),
    ],
)
def test_bad_input_is_a_plain_value_error(name, a, message):
    with pytest.raises(ValueError, match=message) as caught:
        getattr(of, name)(a)
    assert caught.type is ValueError
