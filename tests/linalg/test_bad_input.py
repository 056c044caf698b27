"""Bad input gets a prompt error that says what is wrong, and nothing is printed."""

import numpy as np
import pytest
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import orthofit as of
from support import DTYPES, LAYOUTS, gaussian, seeded

A = np.array([[1.0, 2.0], [3.0, 5.0], [4.0, -1.0], [0.0, 2.0]])
B = np.array([1.0, -2.0, 3.0, 5.0])
NOT_FINITE = [np.nan, np.inf, -np.inf]


def position(row, column):
    return rf"row {row}\b.*column {column}\b"


@pytest.mark.parametrize("name", ["lstsq", "solve"])
class TestBothSolvers:
    @pytest.fixture
    def solver(self, name):
        return getattr(of, name)

    def test_one_inf(self, solver, capfd):
        with pytest.raises(LinAlgError, match=position(0, 0)):
            solver([[np.inf, 2, 5], [3, 1, 4], [2, 7, 1], [6, 2, 9]], B)
        assert capfd.readouterr() == ("", "")

    @pytest.mark.parametrize("value", NOT_FINITE)
    @pytest.mark.parametrize(
        ("shape", "row", "column"),
        [
            ((1, 1), 0, 0),
            ((7, 3), 6, 2),
            ((3, 700), 1, 650),
            ((150, 140), 17, 139),
            ((60_001, 4), 60_000, 0),
            ((60_001, 4), 31_000, 3),
        ],
    )
    def test_a_non_finite_entry_is_located(self, solver, shape, row, column, value):
        a = gaussian(seeded(shape), shape)
        a[row, column] = value
        with pytest.raises(LinAlgError, match=position(row, column)):
            solver(a, np.ones(len(a)))

    @pytest.mark.parametrize("dtype", DTYPES)
    @pytest.mark.parametrize("layout", LAYOUTS)
    def test_the_position_does_not_depend_on_storage(self, solver, layout, dtype):
        a = gaussian(seeded(dtype), (9, 4), dtype)
        a[7, 1] = complex(1, np.nan) if a.dtype.kind == "c" else np.nan
        with pytest.raises(LinAlgError, match=position(7, 1)):
            solver(LAYOUTS[layout](a), np.ones(9, dtype))

    def test_masked_entries(self, solver):
        for a, b in [(np.ma.masked_equal(A, 5), B), (A, np.ma.masked_equal(B, 5))]:
            with pytest.raises(ValueError, match=r"missing=.drop."):
                solver(a, b)

    @pytest.mark.parametrize("b", [B[:3], np.ones((5, 2))])
    def test_unequal_rows(self, solver, b):
        with pytest.raises(LinAlgError, match="Incompatible dimensions"):
            solver(A, b)

    @pytest.mark.parametrize(("a", "b"), [(B, B), (1.0, B), (A, 1.0), (A, np.ones((4, 3, 2)))])
    def test_wrong_number_of_axes(self, solver, a, b):
        with pytest.raises(LinAlgError):
            solver(a, b)

    @pytest.mark.parametrize("dtype", [np.float16, np.longdouble, object, str])
    def test_unsupported_dtype(self, solver, dtype):
        if dtype is np.longdouble and np.dtype(dtype).itemsize == 8:
            pytest.skip("long double is double on this platform")
        with pytest.raises(TypeError):
            solver(A.astype(dtype), B)

    def test_nan_cut_off(self, solver):
        with pytest.raises(ValueError, match="rcond"):
            solver(A, B, rcond=np.nan)


@pytest.mark.parametrize("value", NOT_FINITE)
@pytest.mark.parametrize("shape", [(7, 3), (4, 4), (3, 7), (60_001, 4), (150, 140)])
def test_lstsq_confines_a_non_finite_right_hand_side_to_its_column(shape, value):
    rng = seeded(shape)
    a, b = gaussian(rng, shape), gaussian(rng, (shape[0], 3))
    expected_x, expected_rss, expected_rank, expected_s = np.linalg.lstsq(a, b)
    b[-2, 1] = value
    x, rss, rank, s = of.lstsq(a, b)
    assert np.isnan(x[:, 1]).all()
    assert rank == expected_rank
    assert_allclose(x[:, ::2], expected_x[:, ::2], atol=1e-11)
    assert_allclose(s, expected_s, rtol=1e-11)
    assert_allclose(rss[::2], expected_rss[::2], rtol=1e-11)
    assert np.isnan(rss[1:2]).all()


@pytest.mark.parametrize("value", NOT_FINITE)
def test_solve_locates_a_non_finite_right_hand_side_or_weight(value):
    b, weights = np.ones((4, 2)), np.ones(4)
    b[3, 1] = weights[2] = value
    with pytest.raises(LinAlgError, match=position(3, 1)):
        of.solve(A, b)
    with pytest.raises(LinAlgError, match=r"(?s)(?=.*weight).*\b2\b"):
        of.solve(A, B, weights=weights)


@pytest.mark.parametrize("l2", [0, 0.5])
@pytest.mark.parametrize("shape", [(6, 2), (6, 20), (40_000, 3), (11, 6, 2), (3, 50, 20)])
def test_a_row_of_weight_zero_may_hold_anything(shape, l2):
    rng = np.random.default_rng(0)
    a, b, weights = 9 + rng.normal(size=shape), rng.normal(size=shape[:-1]), rng.random(shape[:-1])
    weights[..., [1, 3]] = 0
    expected = of.solve(
        *(np.delete(own, [1, 3], b.ndim - 1) for own in (a, b)),
        weights=np.delete(weights, [1, 3], -1),
        l2=l2,
    )
    b[..., 3] = np.inf
    for spoilt in (0.0, np.nan):
        a[..., 1, 0] = spoilt
        found = of.solve(a, b, weights=weights, l2=l2)
        np.testing.assert_allclose(found.x, expected.x, rtol=1e-10)
        np.testing.assert_allclose(found.rss, expected.rss, rtol=1e-10, atol=1e-20)
    a[..., 2, 1] = np.nan
    with pytest.raises(LinAlgError, match=position(2, 1)):
        of.solve(a, b, weights=weights)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("weights", [1, 1, -1, 1]),
        ("weights", [1, 1, 1]),
        ("weights", np.ones((4, 2))),
        ("l2", -1.0),
        ("l2", [1.0, -1.0]),
        ("l2", [1.0, 1.0, 1.0]),
        ("l2", np.nan),
        ("l2", np.inf),
        ("method", "cholesky"),
    ],
)
def test_a_bad_option_is_named(option, value):
    with pytest.raises(ValueError, match=option.removesuffix("s")):
        of.solve(A, B, **{option: value})


@pytest.mark.parametrize("option", [{"weights": np.full(4, 1j)}, {"l2": 1j}])
def test_complex_weights_and_penalties_are_refused(option):
    with pytest.raises((TypeError, ValueError)):
        of.solve(A, B, **option)


@pytest.mark.parametrize("shape", [(5, 3), (3, 3), (3, 5)])
def test_qr_at_deficient_rank_says_what_to_use(shape):
    with pytest.raises(LinAlgError, match=r"svd|auto"):
        of.solve(np.ones(shape), np.ones(shape[0]), method="qr")
