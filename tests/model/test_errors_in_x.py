"""`sigma_x` gives the plane that is nearest to the rows, in units of their errors."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.exceptions import RankWarning
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
from support import one, seeded
from support.reweighting import nearest_plane

pytestmark = pytest.mark.filterwarnings("error")

# Pearson's points (1901), with York's weights (1966).
X = np.array([0, 0.9, 1.8, 2.6, 3.3, 4.4, 5.2, 6.1, 6.5, 7.4])
Y = np.array([5.9, 5.4, 4.4, 4.6, 3.5, 3.7, 2.8, 2.8, 2.4, 1.5])
SX = np.array([1000, 1000, 500, 800, 200, 80, 60, 20, 1.8, 1]) ** -0.5
SY = np.array([1, 1.8, 4, 8, 20, 20, 70, 70, 100, 500]) ** -0.5


def measured(rng, rows, columns):
    truth = 3 * rng.standard_normal((rows, columns))
    sx, sy = rng.uniform(0.1, 1, truth.shape), rng.uniform(0.2, 1, rows)
    y = 1 + truth.sum(axis=1) + sy * rng.standard_normal(rows)
    return truth + sx * rng.standard_normal(truth.shape), y, sx, sy


def test_yorks_line():
    model = pickle.loads(pickle.dumps(of.fit(X, Y, sigma=SY, sigma_x=SX)))
    assert_allclose(model.coef, [5.47991022, -0.48053341], atol=5e-9)
    assert_allclose(model.stderr, [0.29497074, 0.05798501], atol=5e-9)
    assert_allclose(model.chi2, 11.86635319, atol=5e-9)
    assert_allclose(model.conf_int()[:, 1], model.coef + 1.959963984540054 * model.stderr)
    assert "chi² 11.8664" in str(model.summary())
    swapped = of.fit(Y, X, sigma=SX, sigma_x=SY)
    assert_allclose([1 / swapped.coef[1], swapped.chi2], [model.coef[1], model.chi2], rtol=1e-12)


@pytest.mark.parametrize("shape", [(5, 1), (40, 3), (9000, 6)])
@pytest.mark.parametrize("intercept", [False, True])
def test_constant_errors_give_total_least_squares(shape, intercept):
    x, y, sx, _ = measured(seeded(shape), *shape)
    sigmas = np.append(sx[0], 0.7)
    model = of.fit(x, y, sigma=0.7, sigma_x=sx[0], intercept=intercept)
    rows = np.column_stack([x, y]) / sigmas
    _, values, vectors = np.linalg.svd(rows - intercept * rows.mean(axis=0), full_matrices=False)
    normal = vectors[-1] / sigmas
    assert_allclose(model.coef[intercept:], -normal[:-1] / normal[-1], rtol=1e-12)
    assert_allclose(model.chi2, values[-1] ** 2, rtol=1e-12)


@pytest.mark.parametrize("shape", [(8, 1), (60, 3), (20_000, 2)])
@pytest.mark.parametrize("has_exact_column", [False, True])
def test_it_is_what_gauss_newton_reaches(shape, has_exact_column):
    x, y, sx, sy = measured(seeded(shape), *shape)
    sx[:, 0] *= not has_exact_column
    model = of.fit(x, y, sigma=sy, sigma_x=sx)
    coef, covariance = nearest_plane(one(x), y, sy, np.column_stack([0 * sy, sx]))
    assert_allclose(model.coef, coef, rtol=1e-10)
    assert_allclose(model.cov, covariance, rtol=1e-9)
    assert_allclose(model.test(np.eye(len(coef))[1:]).statistic, model.fvalue, rtol=1e-10)


def least_over_angles(x, y, sx, sy, exact):
    """The least χ² on a grid of angles, with the `exact` columns fitted at each."""
    angles = np.linspace(0, np.pi, 1000)[1:, None]
    roots = 1 / np.hypot(np.cos(angles) * sy, np.sin(angles) * sx)
    heights = (roots * (np.cos(angles) * y - np.sin(angles) * x))[..., None]
    if exact.size:
        q = np.linalg.qr(roots[..., None] * exact)[0]
        heights -= q @ (q.swapaxes(1, 2) @ heights)
    return (heights**2).sum(axis=1).min()


@pytest.mark.parametrize("exact_columns", [0, 1, 2])
def test_no_line_at_any_angle_is_nearer(exact_columns):
    rng = seeded("angles", exact_columns)
    for _ in range(100):
        rows = int(rng.choice([5, 10]))
        sx, sy = np.exp(rng.choice([0.5, 2, 3]) * rng.standard_normal((2, rows)))
        along, angle = rng.choice([1, 3, 30]) * rng.standard_normal(rows), rng.uniform(0, np.pi)
        errors = [sx, sy] * rng.normal(size=(2, rows))
        x, y = np.outer([np.cos(angle), np.sin(angle)], along) + errors
        exact = one(rng.standard_normal((rows, 1)))[:, :exact_columns]
        model = of.fit(
            np.column_stack([exact, x]), y, sigma=sy, sigma_x={exact_columns: sx}, intercept=False
        )
        residuals = y - exact @ model.coef[:-1] - model.coef[-1] * x
        chi2 = np.sum((residuals / np.hypot(sy, model.coef[-1] * sx)) ** 2)
        assert_allclose(model.chi2, chi2, rtol=1e-8)
        assert chi2 <= least_over_angles(x, y, sx, sy, exact) * (1 + 1e-8)


def chi2_of_planes(normals, points, sigmas):
    """χ² for each row of `normals`, with the best intercept."""
    weights, heights = 1 / (normals**2 @ sigmas.T**2), normals @ points.T
    heights -= np.average(heights, axis=1, weights=weights, keepdims=True)
    return (weights * heights**2).sum(axis=1)


@pytest.mark.parametrize(("columns", "exact_rows"), [(2, 0), (2, 4), (3, 0)])
def test_no_plane_in_any_direction_is_nearer(columns, exact_rows):
    rng = seeded("planes", columns, exact_rows)
    normals = rng.standard_normal((20_000, columns + 1))
    for _ in range(100):
        sigmas = np.exp(rng.standard_normal((10, columns + 1)))
        sigmas[:exact_rows, :-1] = 0
        truth = rng.standard_normal((10, columns))
        points = np.column_stack([truth, truth @ rng.standard_normal(columns)])
        points += sigmas * rng.standard_normal(sigmas.shape)
        model = of.fit(points[:, :-1], points[:, -1], sigma=sigmas[:, -1], sigma_x=sigmas[:, :-1])
        chi2 = chi2_of_planes(np.append(model.coef[1:], -1)[None], points, sigmas)[0]
        assert_allclose(model.chi2, chi2, rtol=1e-8)
        assert chi2 <= chi2_of_planes(normals, points, sigmas).min() * (1 + 1e-8)


@pytest.mark.parametrize("shape", [(20, 2), (20, 5), (20, 10), (100, 10), (3000, 10), (1000, 60)])
def test_modest_errors_are_answered(shape):
    rng = seeded("modest", shape)
    for _ in range(400 // shape[0] + 1):
        x, y, sx, sy = measured(rng, *shape)
        coef, _ = nearest_plane(one(x), y, sy, np.column_stack([0 * sy, sx]))
        assert_allclose(of.fit(x, y, sigma=sy, sigma_x=sx).coef, coef, rtol=1e-8)


def test_a_minimum_that_cannot_be_shown_to_be_the_least_is_refused():
    rng = seeded("unproven")
    sigmas = np.exp(rng.standard_normal((30, 13)))
    points = sigmas * rng.standard_normal(sigmas.shape)
    with pytest.raises(LinAlgError, match="may have several minima"):
        of.fit(points[:, 1:], points[:, 0], sigma=sigmas[:, 0], sigma_x=sigmas[:, 1:])
    # The message's advice leads to an answer.
    assert of.fit(points[:, 1:], points[:, 0], sigma=1, sigma_x=1).chi2 > 0


@pytest.mark.parametrize("row", [0, 4, 9])
@pytest.mark.parametrize("tiny", [1e-6, 1e-10])
def test_one_target_may_be_almost_exact(row, tiny):
    sy = np.where(np.arange(len(Y)) == row, tiny, SY)
    model = of.fit(X, Y, sigma=sy, sigma_x=SX)
    swapped = of.fit(Y, X, sigma=SX, sigma_x=sy)
    assert_allclose([model.coef[1], model.chi2], [1 / swapped.coef[1], swapped.chi2], rtol=1e-11)
    assert_allclose(model.stderr[1], swapped.stderr[1] / swapped.coef[1] ** 2, rtol=1e-6)


@pytest.mark.parametrize(("of_x", "of_y"), [(1e-6, 1e3), (1e140, 1e140), (1e-120, 1e-30)])
def test_it_changes_with_units_and_offsets_as_it_should(of_x, of_y):
    model = of.fit(X, Y, sigma=SY, sigma_x=SX)
    moved = of.fit((X + 1000) * of_x, (Y - 40) * of_y, sigma=SY * of_y, sigma_x=SX * of_x)
    found = [moved.coef[1] * of_x / of_y, moved.stderr[1] * of_x / of_y, moved.chi2]
    assert_allclose(found, [model.coef[1], model.stderr[1], model.chi2], rtol=1e-11)


def test_the_limits_are_least_squares_in_either_direction():
    plain, exact = of.fit(X, Y, sigma=SY), of.fit(X, Y, sigma=SY, sigma_x=0)
    assert_allclose([*exact.coef, *exact.stderr], [*plain.coef, *plain.stderr], rtol=1e-13)
    reverse = of.fit(Y, X, sigma=SX).coef[1]
    assert_allclose(of.fit(X, Y, sigma=1e-30, sigma_x=SX).coef[1], 1 / reverse, rtol=1e-11)


def test_points_on_a_line_keep_their_errors():
    model = of.fit(X, 1 + 2 * X, sigma=SY, sigma_x=SX)
    expected = of.fit(X, 1 + 2 * X, sigma=np.hypot(SY, 2 * SX))
    assert_allclose([*model.coef, *model.stderr], [1, 2, *expected.stderr], rtol=1e-13)
    assert model.chi2 == 0


def test_intervals_cover():
    rng, covered = seeded("cover"), []
    for _ in range(700):
        x, y, sx, sy = measured(rng, 40, 1)
        lower, upper = of.fit(x, y, sigma=sy, sigma_x=sx).conf_int().T
        covered.append((lower < 1) & (upper > 1))
    assert 0.93 < np.mean(covered) < 0.97


def test_every_way_to_give_sigma_x():
    x, y, sx, sy = measured(seeded(1), 30, 2)
    sx[:, 1] = 0.25
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y, "sa": sx[:, 0], "sb": 0.25, "sy": sy})
    expected = of.fit(x, y, sigma=sy, sigma_x=sx).coef
    by_name = pd.DataFrame({"b": 0.25, "a": sx[:, 0]})
    for sigma_x in (
        sx.tolist(),
        ["sa", "sb"],
        ["sa", 0.25],
        {"b": 0.25, "a": "sa"},
        {0: table.sa, 1: 0.25},
        by_name,
        pl.DataFrame(by_name.to_dict("list")),
    ):
        for model in (
            of.fit("y ~ a + b", data=table, sigma="sy", sigma_x=sigma_x),
            of.fit(["a", "b"], "y", data=table, sigma="sy", sigma_x=sigma_x),
        ):
            assert_allclose(model.coef, expected, rtol=1e-13)
    dotted = of.fit("y ~ .", data=table, sigma="sy", sigma_x={"a": "sa", "b": "sb"})
    assert_allclose(dotted.coef, expected, rtol=1e-13)
    constants = of.fit(x, y, sigma=sy, sigma_x=[0, 0.25]).coef
    for sigma_x in ({"b": 0.25}, pd.Series({"b": 0.25, "a": 0})):
        assert_allclose(of.fit("y ~ a + b", table, sigma="sy", sigma_x=sigma_x).coef, constants)


def test_gaps_and_several_targets():
    gappy = np.where(X == 2.6, np.nan, SX)
    targets = np.column_stack([Y, np.where(X == 0, np.nan, Y**2)])
    model = of.fit(X, targets, sigma=SY, sigma_x=gappy, missing="drop")
    for coef, y in zip(model.coef.T, targets.T, strict=True):
        rows = np.isfinite(y + gappy)
        assert_array_equal(coef, of.fit(X[rows], y[rows], sigma=SY[rows], sigma_x=SX[rows]).coef)
    with pytest.raises(ValueError, match=r"sigma_x has a missing value .* at row 3"):
        of.fit(X, Y, sigma=SY, sigma_x=gappy)


def test_exact_columns_may_be_dependent():
    group = X > 3
    with pytest.warns(RankWarning):
        model = of.fit(np.column_stack([X, group, ~group]), Y, sigma=SY, sigma_x={0: SX})
    expected = of.fit(np.column_stack([X, group]), Y, sigma=SY, sigma_x={0: SX})
    assert_allclose([model.coef[1], model.stderr[1]], [expected.coef[1], expected.stderr[1]], 1e-11)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([2, 2, 2, 2], [1, 2, 3, 5], "vertical"),
        ([-1, 1, -1, 1], [-5, -5, 5, 5], "vertical"),
        ([0.1, 0.3, 0.1, 0.3], [7, 7, 9.7, 9.7], "vertical"),
        ([-1, 1, -1, 1], [-1, -1, 1, 1], "fit equally well"),
    ],
)
def test_a_line_with_no_slope_is_refused(x, y, message):
    with pytest.raises(LinAlgError, match=message):
        of.fit(x, y, sigma=1, sigma_x=1)


@pytest.mark.parametrize("exact_y", [[3], [-1, 1], [0, 3], [0, 3, 4]])
@pytest.mark.parametrize("columns", [1, 2])
def test_a_vertical_line_through_exact_rows_is_refused(exact_y, columns):
    count = len(exact_y)
    x = np.array([[2, 1]] * count + [[a, b] for a in (1.9, 2.1) for b in (-9, 0, 9, 20)])
    sx = np.repeat([0, 1], [count, 8])[:, None] * np.ones(columns)
    y = np.array([*exact_y, *[-5, 7, 9, -4] * 2])
    # Each order of the rows has its own rounding errors.
    rng = seeded("vertical", columns)
    for _ in range(40):
        order = rng.permutation(len(y))
        with pytest.raises(LinAlgError, match="vertical"):
            of.fit(x[order, :columns], y[order], sigma=1, sigma_x=sx[order])


@pytest.mark.parametrize("shift", [1e-2, 1e-4])
def test_a_steep_line_through_exact_rows_is_found(shift):
    x, y = np.array([2, 2, 1.9, 2.1, 1.9, 2.1 + shift]), np.array([0, 3, -5, -5, 7, 7])
    sx = np.array([0, 0, 1, 1, 1, 1])
    # Two exact rows at one x act as their mean, and add their own scatter to χ².
    merged = of.fit(x[1:], [1.5, *y[2:]], sigma=[0.5**0.5, 1, 1, 1, 1], sigma_x=sx[1:])
    model = of.fit(x, y, sigma=1, sigma_x=sx)
    assert_allclose([*model.coef, model.chi2], [*merged.coef, merged.chi2 + 4.5], rtol=1e-7)


@pytest.mark.parametrize("sigma", [1, 1e-4, 1e-9])
def test_exact_rows_that_disagree_pin_the_line_between_them(sigma):
    x, y = [2, 2, 1, 3, 4], [0, 3, 1, 2, 2.5]
    model = of.fit(x, y, sigma=[sigma, sigma, 1, 1, 1], sigma_x=[0, 0, 1, 1, 1])
    assert_allclose([*model.coef, model.chi2], [0.5, 0.5, 4.5 / sigma**2], rtol=1e-6)


def test_a_plane_with_no_slopes_is_refused():
    corners = np.array([[a, b, c] for a in (-1, 1) for b in (-1, 1) for c in (-1, 1)])
    with pytest.raises(LinAlgError, match="fit equally well"):
        of.fit(corners[:, :2] * [1, 5], corners[:, 2], sigma=1, sigma_x=1)
    with pytest.raises(LinAlgError, match="vertical"):
        of.fit(corners[:, :2] * [1, 5], 3 * corners[:, 2], sigma=1, sigma_x=1)


def test_exact_rows_may_hold_all_of_the_misfit():
    model = of.fit([0, 0, -1, 1], [-5, 5, 0, 0], sigma=1, sigma_x=[0, 0, 1, 1])
    assert_allclose([*model.coef, model.chi2], [0, 0, 50], atol=1e-13)


def test_a_steep_line_is_found():
    x, y = np.array([-1, 1, -1, 1 + 2.0**-16]), np.array([-5, -5, 5, 5])
    steep, shallow = (of.fit(*pair, sigma=1, sigma_x=1).coef[1] for pair in ((x, y), (y, x)))
    assert_allclose(steep * shallow, 1, rtol=1e-8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma_x": -1}, "sigma_x must be finite and not negative, not -1"),
        ({"sigma_x": np.nan}, "sigma_x must be finite"),
        ({"sigma_x": np.where(X == 1.8, -1, SX)}, "not be negative, but row 2"),
        ({"sigma_x": np.where(X == 1.8, np.inf, SX)}, "sigma_x has inf at row 2"),
        ({"sigma": -SY}, "sigma must be above zero"),
        ({"sigma": None}, "needs sigma too"),
        ({"sigma_x": SX[:4]}, "or of the shape of x"),
        ({"sigma_x": {"z": 1}}, "no column 'z'"),
        ({"basis": of.Polynomial(2)}, "plain columns only"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        of.fit(X, Y, **{"sigma": SY, "sigma_x": SX} | options)


@pytest.mark.parametrize("terms", ["np.exp(x)", "x + g", "x * z", "x:z", "x + I(x**2)"])
def test_a_formula_must_have_plain_columns(terms):
    table = {"x": X, "y": Y, "z": SX, "g": list("ababababab")}
    with pytest.raises(ValueError, match="plain columns only"):
        of.fit(f"y ~ {terms}", data=table, sigma=1, sigma_x=0.1)
