"""`polyfit` does what NumPy's does, but for its faults."""

import numpy as np
import pytest
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose

import orthofit as of
from support import LAYOUTS, correct_digits, exact_lstsq, gaussian, nist, noise, one, seeded

X, Y = np.linspace(-1, 2, 12), noise(12)


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if not isinstance(ours, tuple):
        ours, theirs = [ours], [theirs]
    for mine, expected in zip(ours, theirs, strict=True):
        assert type(mine) is type(expected)
        mine, expected = np.asarray(mine), np.asarray(expected)
        assert (mine.shape, mine.dtype) == (expected.shape, expected.dtype)
        assert_allclose(mine, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("options", [{}, {"full": True}, {"cov": True}, {"cov": "unscaled"}])
@pytest.mark.parametrize("w", [None, noise(12, 2)], ids=["plain", "signed and zero weights"])
@pytest.mark.parametrize(
    "y", [Y, np.column_stack([Y, X**5]), Y + 1j * X], ids=["1", "2", "complex"]
)
@pytest.mark.parametrize("degree", [0, 3])
def test_results_match(degree, y, w, options):
    assert_same(of.polyfit(X, y, degree, w=w, **options), np.polyfit(X, y, degree, w=w, **options))


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f4", "c16"])
def test_result_types_match(dtype):
    x, y = (np.arange(12) % 4).astype(dtype), (Y + 5).astype(dtype)
    assert_same(of.polyfit(x, y, 1), np.polyfit(x, y, 1))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read(layout):
    x, y, w = map(LAYOUTS[layout], (X, Y, X + 2))
    assert_same(of.polyfit(x, y, 2, w=w), np.polyfit(X, Y, 2, w=X + 2))


@pytest.mark.parametrize("rcond", [0.1, 0.3, 0, -1, 1, 1e-30])
def test_an_explicit_cut_off_is_numpys(rcond):
    assert_same(of.polyfit(X, Y, 5, rcond, True), np.polyfit(X, Y, 5, rcond, True))


@pytest.mark.parametrize("x", [[1, 1, 3, 3, 3], [2] * 5, [1, 2]])
def test_a_deficient_fit_warns_and_is_shortest_on_scaled_columns(x):
    y = noise(len(x))
    theirs = np.polyfit(x, y, 3, full=True)
    assert_same(of.polyfit(x, y, 3, full=True), theirs)
    with pytest.warns(RankWarning):
        assert_same(of.polyfit(x, y, 3), theirs[0])


def test_the_degree_is_truncated():
    assert_same(of.polyfit(X, Y, 1.9), np.polyfit(X, Y, 1))


@pytest.mark.parametrize(
    "changes",
    [
        {"deg": -1},
        {"deg": [1]},
        {"deg": "1"},
        {"x": X[:, None]},
        {"x": [], "y": []},
        {"x": 1.0},
        {"y": Y[:5]},
        {"y": Y.reshape(12, 1, 1)},
        {"w": X[:5]},
        {"w": X[:, None]},
        {"w": X + 1j},
        {"deg": 11, "cov": True},
        {"y": Y.astype("f2")},
        {"x": X.astype("g")},
        {"x": X.astype(object)},
        {"x": X.astype(object), "rcond": 1e-9},
        {"y": Y.astype(object)},
        {"x": X.astype(str)},
        {"x": np.arange(12).astype("M8[D]")},
        {"x": np.arange(12).astype("m8[D]")},
    ],
    ids=lambda changes: " ".join(changes),
)
def test_bad_arguments_raise_what_numpy_raises(changes):
    arguments = {"x": X, "y": Y, "deg": 1} | changes
    with pytest.raises((TypeError, ValueError)) as theirs:
        np.polyfit(**arguments)
    with pytest.raises(TypeError if isinstance(theirs.value, TypeError) else ValueError):
        of.polyfit(**arguments)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_are_not_finite(bad, capfd):
    spoilt = np.where(np.arange(12) == 4, bad, X)
    for arguments in ({"x": spoilt}, {"x": X, "w": spoilt}):
        with pytest.raises(np.linalg.LinAlgError, match="row 4"):
            of.polyfit(y=Y, deg=2, **arguments)
    coef, rss, *_ = of.polyfit(X, np.column_stack([spoilt, Y]), 2, full=True)
    clean = np.polyfit(X, Y, 2, full=True)
    assert np.isnan(coef[:, 0]).all()
    assert_allclose([*coef[:, 1], rss[1]], [*clean[0], *clean[1]], rtol=1e-12)
    assert capfd.readouterr() == ("", "")


def test_a_constant_does_not_read_x():
    assert_same(of.polyfit([1, np.nan, 3], [1, 2, 6], 0), np.polyfit([1, np.nan, 3], [1, 2, 6], 0))


def test_a_mask_is_not_ignored():
    with pytest.raises(ValueError, match='missing="drop"'):
        of.polyfit(np.arange(5), np.ma.masked_equal([1, 3, -999, 7, 9], -999), 1)


def test_single_precision_input_keeps_its_rank():
    x = np.linspace(0, 1, 1_000_000, dtype="f4")
    assert_allclose(of.polyfit(x, x.astype(float) ** 2, 2), [1, 0, 0], atol=1e-13)


def test_a_covariance_without_full_rank_is_an_error_about_rank():
    with pytest.raises(np.linalg.LinAlgError, match="rank 2 for 3"):
        of.polyfit([1, 1, 1, 3, 3, 3], [1, 2, 3, 5, 6, 8], 2, cov=True)


def test_complex_input_is_conjugated():
    assert_allclose(of.polyfit([1, 1j, -1, -1j], [3, 1 + 2j, -1, 1 - 2j], 1), [2, 1], atol=1e-14)
    x, y, w = gaussian(seeded(0), (3, 9), "complex128")
    a = np.vander(x, 3) * w[:, None]
    coef, cov = of.polyfit(x, y, 2, w=w, cov="unscaled")
    assert_allclose(coef, exact_lstsq(a, y * w).x, rtol=1e-12)
    assert_allclose(cov, np.linalg.inv(a.conj().T @ a), rtol=1e-11)


def test_zero_inputs_or_weights_give_a_fit_and_a_warning():
    with pytest.warns(RankWarning):
        assert_allclose(of.polyfit([0, 0, 0], [1, 2, 6], 1), [0, 3], rtol=1e-14)
    with pytest.warns(RankWarning):
        assert not of.polyfit(X, Y, 1, w=0 * X).any()


@pytest.mark.parametrize("power", [-400, 400])
def test_columns_whose_squares_are_out_of_range(power):
    expected = exact_lstsq(one(X, X**2), Y).x * 2.0 ** (-power * np.arange(3))
    assert_allclose(of.polyfit(X * 2.0**power, Y, 2), expected[::-1], rtol=1e-12)


@pytest.mark.parametrize("name", ["Pontius", "Filip", "Wampler5"])
def test_certified_digits(name):
    data = nist(name)
    assert correct_digits(of.polyfit(data.x[:, 0], data.y, data.degree)[::-1], data.coef) >= 13
