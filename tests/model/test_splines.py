"""`Spline` against SciPy, and `Smooth` against REML on dense matrices."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline, CubicSpline, make_lsq_spline
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.stats import t as student

import orthofit as of
from support import seeded

pytestmark = pytest.mark.filterwarnings("error")


def curve(rows):
    rng = seeded("curve", rows)
    x = rng.uniform(2, 12, rows)
    return x, np.sin(x) + 0.3 * rng.normal(size=rows), rng.uniform(0.5, 2, rows)


@pytest.mark.parametrize("rows", [200, 5000])
@pytest.mark.parametrize("degree", [1, 2, 3, 5])
def test_a_spline_is_scipys_on_knots_at_quantiles(rows, degree):
    x, y, w = curve(rows)
    model, order = of.fit(x, y, basis=of.Spline(20, degree=degree), weights=w), np.argsort(x)
    knots = np.pad(np.quantile(x, np.linspace(0, 1, 22 - degree)), degree, mode="edge")
    peer = make_lsq_spline(x[order], y[order], knots, degree, w[order] ** 0.5)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(x), peer(x), atol=1e-12)
    assert_allclose(model.coef[1:], peer.c[1:] - peer.c[0], atol=1e-11)
    for end, step in ((x.min(), -2), (x.max(), 3)):
        assert_allclose(model.predict([end + step]), peer(end) + step * peer(end, 1), rtol=1e-9)


def test_a_natural_spline_spans_scipys():
    x, y, _ = curve(200)
    knots = [2, 3, 5.5, 9, 12]
    cardinal = CubicSpline(knots, np.eye(5), bc_type="natural")(x)
    model = of.fit(x, y, basis=of.Spline(knots=knots[1:-1], natural=True, domain=(2, 12)))
    assert_allclose(model.predict(x), cardinal @ np.linalg.lstsq(cardinal, y)[0], atol=1e-12)


def test_a_knot_on_the_boundary_is_left_out():
    x, y = [0] * 6 + [1, 2, 3, 4], [1, 2, 0, 1, 2, 0, 6, 7, 6, 9]
    assert of.fit(x, y, basis=of.Spline(3, degree=1)).rss == pytest.approx(6.8)


def test_the_curve_goes_on_straight():
    x = np.arange(7)
    assert_allclose(of.fit(x, abs(x - 3), basis=of.Spline(knots=[3], degree=1)).predict([8]), [5])


def test_a_basis_may_be_given_to_one_column():
    x, y, w = curve(200)
    model = of.fit({"w": w, "x": x}, y, basis={"x": of.Spline(4) + of.Fourier(6, 1)})
    columns = np.column_stack([w, of.Spline(4).matrix(x), of.Fourier(6, 1).matrix(x)])
    assert_allclose(model.coef, of.fit(columns, y).coef, rtol=1e-9)


def reml(inputs, y, w, knots):
    """Fitted values, their standard errors and the edf, from B-splines and second differences."""
    blocks, penalties = [np.ones((len(y), 1))], []
    for x in inputs:
        t = x.min() + np.ptp(x) * np.arange(-3, knots + 3) / (knots - 1)
        blocks.append(BSpline.design_matrix(x, t, 3, extrapolate=True).toarray()[:, 1:])
        differences = np.diff(np.eye(knots + 2), 2, axis=0)[:, 1:]
        penalties.append(differences.T @ differences)
    a = np.hstack(blocks)
    gram, free = a.T * w @ a, 1 + len(inputs)

    def solve(logs):
        penalty = block_diag(0, *(np.exp(log) * p for log, p in zip(logs, penalties, strict=True)))
        coef = np.linalg.solve(gram + penalty, a.T * w @ y)
        return coef, gram + penalty, w @ (y - a @ coef) ** 2 + coef @ penalty @ coef

    def deviance(logs):
        _, matrix, total = solve(logs)
        return (len(y) - free) * np.log(total) + np.linalg.slogdet(matrix)[1] - knots * sum(logs)

    best = minimize(deviance, np.zeros(len(inputs)), method="Nelder-Mead", tol=1e-8)
    coef, matrix, _ = solve(best.x)
    edf = np.trace(np.linalg.solve(matrix, gram))
    variance = w @ (y - a @ coef) ** 2 / (len(y) - edf)
    return a @ coef, np.sqrt(variance * (a * np.linalg.solve(matrix, a.T).T).sum(axis=1)), edf


@pytest.mark.parametrize("rows", [150, 4000])
@pytest.mark.parametrize("count", [1, 2])
def test_smooths_have_the_penalties_that_reml_chooses(rows, count):
    x, y, w = curve(rows)
    z = seeded("other").random(rows)
    table = {"x": x, "z": z, "y": y + np.cos(5 * z) * (count - 1)}
    formula = "y ~ " + " + ".join(["smooth(x, 15)", "smooth(z, 15)"][:count])
    model = pickle.loads(pickle.dumps(of.fit(formula, data=table, weights=w)))
    fitted, errors, edf = reml([x, z][:count], table["y"], w, 15)
    lower, upper = model.predict_interval(table, kind="mean")
    assert model.edf == pytest.approx(edf, rel=1e-4)
    assert_allclose(model.predict(table), fitted, atol=1e-5)
    assert_allclose((upper - lower) / 2, student.ppf(0.975, rows - edf) * errors, rtol=1e-4)


def test_each_target_has_a_penalty_of_its_own():
    x, y, _ = curve(300)
    line = 1 + x + (y - np.sin(x))
    both = of.fit(x, np.column_stack([y, line]), basis=of.Smooth())
    assert_allclose(both.edf, [of.fit(x, each, basis=of.Smooth()).edf for each in (y, line)])
    assert both.edf[1] < 4 < 8 < both.edf[0]


def test_a_stream_chooses_the_same_penalty():
    (x, y, _), basis = curve(300), of.Smooth(domain=(2, 12))
    stream = of.Accumulator(basis=basis).add(x[:9], y[:9]).add(x[9:], y[9:])
    assert_allclose(stream.fit().predict(x), of.fit(x, y, basis=basis).predict(x), atol=1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: of.Spline(2), "df must be at least 3"),
        (lambda: of.Spline(knots=[5], domain=(0, 1)), "beyond the ends"),
        (lambda: of.Smooth(10**6), "at most 1,000 knots"),
        (lambda: of.fit([1, 1, 1], [1, 2, 3], basis=of.Smooth()), "no range"),
        (lambda: of.fit([1, 2], [1, 2], basis=of.Smooth(), loss="absolute"), "REML"),
        (lambda: of.fit({"date": [1, 2]}, [1, 2], basis={"data": of.Spline(3)}), "'date'"),
    ],
)
def test_bad_splines_are_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
