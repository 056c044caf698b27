"""`pinv` and `matrix_rank` in place of NumPy's."""

import numpy as np
import pytest
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
from support import DTYPES, LAYOUTS, gaussian, low_rank_integers, orthonormal, seeded, with_spectrum

both = pytest.mark.parametrize("call", [of.pinv, of.matrix_rank])
SPECTRUM = [8, 2, 0.1, 1e-3]


def assert_same_inverse(found, expected):
    tolerance = 1e4 * np.finfo(expected.dtype).eps * np.abs(expected).max(initial=0)
    assert_allclose(found, expected, rtol=0, atol=tolerance, strict=True)


def graded_stack(shape):
    rng = seeded("graded", shape)
    return np.array([with_spectrum(rng, shape, SPECTRUM) for _ in range(6)]).reshape(2, 3, *shape)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (5, 1), (12, 5), (6, 6), (5, 12)], ids=str)
def test_a_stack_of_every_rank(shape, dtype):
    rng = seeded("pinv ranks", shape, dtype)
    ranks = np.arange(min(shape) + 1, dtype=np.int64)
    a = np.array([low_rank_integers(rng, shape, rank, dtype) for rank in ranks])
    assert_array_equal(of.matrix_rank(a), ranks, strict=True)
    for member, inverse, rank in zip(a, of.pinv(a), ranks, strict=True):
        assert_same_inverse(inverse, np.linalg.pinv(member, 1e-10))
        assert_array_equal(of.pinv(member), inverse)
        assert type(of.matrix_rank(member)) is np.int64
        assert of.matrix_rank(member) == rank


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(7, 4), (4, 7)], ids=str)
def test_any_layout(layout, shape):
    a = graded_stack(shape)
    assert_same_inverse(of.pinv(LAYOUTS[layout](a)), np.linalg.pinv(a))
    assert_array_equal(of.matrix_rank(LAYOUTS[layout](a)), np.full((2, 3), 4))


@pytest.mark.parametrize("shape", [(7, 4), (4, 7)], ids=str)
@pytest.mark.parametrize(
    "cutoff", [0, 1e-2, 0.5, 1, 3, np.nan, [1e-6, 1e-2, 0.5], [[1e-2], [0.5]]], ids=str
)
def test_cut_offs(shape, cutoff):
    a = graded_stack(shape)
    expected = np.linalg.pinv(a, np.array(cutoff))
    assert_same_inverse(of.pinv(a, cutoff), expected)
    assert_same_inverse(of.pinv(a, rtol=cutoff), expected)
    for matrix in (a, a[0, 0]):
        for options in ({"tol": cutoff}, {"rtol": cutoff}):
            ranks = np.linalg.matrix_rank(matrix, **options)
            assert_array_equal(of.matrix_rank(matrix, **options), ranks, strict=True)


def test_a_value_at_the_cut_off_is_dropped():
    a = np.diag([4.0, 1.0, 0.0])
    assert of.matrix_rank(a, 1) == of.matrix_rank(a, rtol=0.25) == 1
    assert of.matrix_rank(a, 0) == 2
    assert of.matrix_rank(a, -1) == of.matrix_rank(a, rtol=-1) == 3
    assert_allclose(of.pinv(a, 0.25), np.diag([0.25, 0, 0]))


def test_cut_offs_that_are_refused():
    for rtol in (0.1, None):
        with pytest.raises(ValueError, match="both"):
            of.pinv(np.eye(2), 0.1, rtol=rtol)
    with pytest.raises(ValueError, match="both"):
        of.matrix_rank(np.eye(2), 0.1, rtol=0.1)
    with pytest.raises(ValueError, match="broadcast"):
        of.pinv(np.eye(2), [0.1, 0.2])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("cutoff", [1e-4, 0.1])
def test_hermitian_reads_the_lower_triangle_and_cuts_on_magnitude(dtype, cutoff):
    rng = seeded("hermitian", dtype)
    q = orthonormal(rng, 6, 4, dtype)
    a = ((q * [-5, 3, -1, 0.2]) @ q.conj().T + np.triu(gaussian(rng, (6, 6)), 1)).astype(dtype)
    a = np.array([a, -2 * a])
    assert_same_inverse(of.pinv(a, cutoff, True), np.linalg.pinv(a, cutoff, True))
    assert (
        of.matrix_rank(a, hermitian=True, rtol=cutoff).tolist() == [4 if cutoff < 0.04 else 3] * 2
    )


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "i8"])
def test_integers_count_as_float64(dtype):
    a = np.array([[1, 0], [1, 1], [0, 1]], dtype)
    expected = np.array([[2, 1, -1], [-1, 1, 2]]) / 3
    assert_same_inverse(of.pinv(a), expected)
    assert_same_inverse(of.pinv(a, rtol=None), expected)
    assert of.matrix_rank(a) == 2


def test_pinv_keeps_the_class_of_a_matrix():
    a = np.array([[2.0, 0, 0], [0, 4, 0]]).view(np.matrix)
    assert type(of.pinv(a=a)) is np.matrix
    assert_allclose(of.pinv(a), [[0.5, 0], [0, 0.25], [0, 0]])
    assert of.matrix_rank(A=a) == 2


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (2, 0, 3), (0, 3, 2)], ids=str)
@pytest.mark.parametrize("dtype", ["f8", "f4", "c8", "i4"])
def test_empty_input(shape, dtype):
    a = np.zeros(shape, dtype)
    assert_array_equal(of.pinv(a), np.linalg.pinv(a), strict=True)
    assert_array_equal(of.matrix_rank(a), np.zeros(shape[:-2], np.int64), strict=True)


@pytest.mark.parametrize(
    ("value", "rank"),
    [(0, 0), (3.5, 1), ([], 0), ([0, 0], 0), ([0, 1e-300], 1), ([np.nan], 1), (None, 1), ("a", 1)],
)
def test_rank_below_two_dimensions(value, rank):
    found = of.matrix_rank(value, tol=10)
    assert (type(found), found) == (int, rank)


@pytest.mark.parametrize(("size", "dtype"), [(1e308, "f8"), (3e38, "f4")])
def test_finite_entries_whose_norm_overflows(size, dtype):
    signs = np.array([[1, 1], [1, -1], [1, 1], [1, -1]], dtype)
    assert of.matrix_rank(signs * size) == 2
    assert_allclose(of.pinv(signs * size) * size, signs.T / 4, rtol=30 * np.finfo(dtype).eps)


def test_rank_of_subnormal_entries():
    assert of.matrix_rank(5e-324 * np.array([[1, 2, 3], [4, 5, 6], [7, 8, 9]])) == 2


def test_pinv_does_not_invert_rounding_noise():
    assert_allclose(of.pinv(np.ones((200, 200))), np.full((200, 200), 200.0**-2), rtol=1e-12)
    column = gaussian(seeded("proportional"), 50, "float32")
    a = np.column_stack([column, column * np.float32(0.3)])
    assert_same_inverse(of.pinv(a), np.linalg.pinv(a, 1e-5))


def test_single_precision_pinv_keeps_what_rounding_cannot_explain():
    a = np.diag(np.float32([1, *[1e-6] * 19]))
    assert of.matrix_rank(a) == 1
    assert_allclose(of.pinv(a), np.diag(1 / np.diag(a)), rtol=1e-6)


@both
class TestErrors:
    @pytest.mark.parametrize("bad", [np.nan, np.inf])
    @pytest.mark.parametrize(
        ("shape", "hermitian"), [((5, 3), False), ((3, 5), False), ((3, 3), True)]
    )
    def test_nan_and_inf_are_located(self, call, bad, shape, hermitian):
        a = np.ones((4, *shape))
        a[3, 2, 1] = bad
        place = "row (2, column 1|1, column 2)" if hermitian else "row 2, column 1"
        with pytest.raises(LinAlgError, match=f"member 3 .*{place}"):
            call(a, hermitian=hermitian)

    def test_hermitian_must_be_square(self, call):
        with pytest.raises(LinAlgError, match="square"):
            call(np.ones((3, 2)), hermitian=True)

    @pytest.mark.parametrize("dtype", ["float16", "longdouble", "object", "U3", "m8[s]"])
    def test_unsupported_types(self, call, dtype):
        if np.dtype(dtype) == np.float64:
            pytest.skip("long double is double on this platform")
        with pytest.raises(TypeError):
            call(np.ones((3, 2), int).astype(dtype))

    def test_masked_entries(self, call):
        with pytest.raises(ValueError, match="masked"):
            call(np.ma.masked_equal(np.eye(2), 0))


def test_pinv_needs_two_dimensions():
    with pytest.raises(LinAlgError):
        of.pinv([1.0, 2.0])


def test_sparse_input_is_refused():
    a = pytest.importorskip("scipy.sparse").csr_matrix(np.eye(3))
    with pytest.raises(LinAlgError):
        of.pinv(a)
    with pytest.raises(ValueError, match="sparse"):
        of.matrix_rank(a)
