"""Powers and products are judged on centred inputs wherever the model has their lower terms."""

import numpy as np
import pandas as pd
import pytest
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose

import orthofit as of
from support.messy import rational
from support.regression import Regression
from support.solvers import FORMULA_MODELS

pytestmark = pytest.mark.filterwarnings("error")
every_model = pytest.mark.parametrize("fit", FORMULA_MODELS.values(), ids=FORMULA_MODELS)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def city(rng):
    north, east = rng.uniform(-0.03, 0.03, (2, 600))
    table = pd.DataFrame({"lat": 40.75 + north, "lon": -73.98 + east}, dtype="float32")
    return table.assign(y=1e4 * north * east + rng.normal(0, 0.3, 600), g=np.arange(600) % 3)


@every_model
@pytest.mark.parametrize(
    "terms", ["year + I(year**2)", "year + I(year * year)", "year + np.square(year)"]
)
def test_the_square_of_float32_years(fit, terms):
    year = np.tile(np.arange(2015, 2021), 5).astype(np.float32)
    model = fit(f"y ~ {terms}", pd.DataFrame({"year": year, "y": (year - 2017) ** 2}))
    assert model.rank == 3
    assert_allclose(model.coef, [2017**2, -2 * 2017, 1], rtol=1e-12)


@every_model
@pytest.mark.parametrize(
    ("terms", "columns"),
    [
        ("lat * lon", lambda a, b: [a, b, a * b]),
        ("lat + lon + I(lat * lon)", lambda a, b: [a, b, a * b]),
        ("I(lat**2) + I(lon**2) + lat * lon", lambda a, b: [a * a, b * b, a, b, a * b]),
        ("lat + lon + I(2 * lat * lon / 3)", lambda a, b: [a, b, 2 * a * b / 3]),
        ("I(lat**2 / 100) + lat * lon", lambda a, b: [a * a / 100, a, b, a * b]),
        ("powers(lat, 2) * lon", lambda a, b: [a, a * a, b, a * b, a * a * b]),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_float32_coordinates_within_a_city(fit, terms, columns, city):
    exact = Regression(
        np.column_stack(columns(*rational(city[["lat", "lon"]].to_numpy().T))), city.y
    )
    model = fit(f"y ~ {terms}", city)
    assert model.rank == exact.rank == len(model.coef)
    assert model.r2 > 0.98
    assert_allclose([model.coef, model.stderr], [exact.coef, exact.stderr()], rtol=1e-8)


def test_they_keep_their_product_beside_effects_and_in_groups(city):
    assert_allclose(
        of.fit("y ~ lat * lon | g", data=city).coef,
        of.fit("y ~ lat * lon + C(g)", data=city).coef[[1, 2, 5]],
        rtol=1e-9,
    )
    alone = [of.fit("y ~ lat * lon", data=city[city.g == g]).coef for g in range(3)]
    assert_allclose(of.fit_by("y ~ lat * lon", data=city, by="g").coef, alone, rtol=1e-8)
    last = of.fit("y ~ lat * lon", data=city[-200:]).coef
    assert_allclose(of.rolling("y ~ lat * lon", data=city, window=200).coef[-1], last, rtol=1e-8)


@every_model
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_quadratic_of_shares_still_shows_its_dependencies(fit, dtype, rng):
    table = pd.DataFrame(rng.dirichlet([2, 2, 2], 500), columns=list("abc"), dtype=dtype)
    table["y"] = table.a * table.b + rng.normal(0, 0.01, 500)
    with pytest.warns(RankWarning):
        model = fit("y ~ (a + b + c)**2 + I(a**2) + I(b**2) + I(c**2)", table)
    assert model.rank == 6
    assert np.abs(model.coef).max() < 2


@every_model
def test_inputs_that_differ_by_a_constant_stay_dependent_in_products(fit, rng):
    start = 19_000 + rng.random(300)
    table = pd.DataFrame({"s": start, "e": start + 0.1, "z": rng.normal(50, 1, 300)})
    with pytest.warns(RankWarning):
        assert fit("y ~ (s + e) * z", table.assign(y=rng.normal(size=300))).rank == 4


@every_model
@pytest.mark.parametrize(
    "terms",
    [
        "powers(t, {0}) * C(g)",
        "C(g) + powers(t, {0}):C(g)",
        "0 + C(g) + powers(t, {0}):C(g)",
        "C(g, Sum) * powers(t, {0})",
        "C(g, ref=2) * (t + I(t**2) + I(t**3) + I(t**4) + I(t**5))",
    ],
)
@pytest.mark.parametrize(("start", "span", "degree"), [(19_800, 1, 3), (1990, 30, 5)])
def test_each_group_gets_its_own_polynomial(fit, terms, start, span, degree, rng):
    degree = degree if "powers" in terms else 5
    u, g = rng.random(360), np.arange(360) // 120
    table = pd.DataFrame({"t": start + span * u, "g": g})
    table["y"] = np.sin(5 * u + g) + rng.normal(0, 0.1, 360)
    model = fit("y ~ " + terms.format(degree), table)
    expected = [
        np.polynomial.Polynomial.fit(part.t - start, part.y, degree)(part.t - start)
        for _, part in table.groupby("g")
    ]
    assert model.rank == 3 * (degree + 1)
    assert_allclose(model.predict(table), np.concatenate(expected), atol=1e-9)


def test_an_expression_of_float32_has_its_noise_but_is_not_rounded(rng):
    angle = rng.uniform(0, 6, 400)
    table = pd.DataFrame({"s": np.sin(angle), "c": np.cos(angle)}, dtype="float32")
    table["y"] = rng.normal(size=400)
    with pytest.warns(RankWarning):
        assert of.fit("y ~ I(s**2) + I(c**2)", data=table).rank == 2
    wide = of.fit("y ~ np.exp(s)", data=table.astype(float))
    assert_allclose(of.fit("y ~ np.exp(s)", data=table).coef, wide.coef, rtol=1e-13)


@pytest.mark.parametrize("options", [{"l2": 3.0}, {"l1": 3.0}, {"loss": "absolute"}], ids=str)
def test_penalties_and_losses_are_on_the_plain_columns(options, rng):
    table = pd.DataFrame(rng.normal(5, 1, (80, 3)), columns=list("aby"))
    formula = "y ~ I(a**2) + a * b"
    columns = of.design_matrix(formula, table)[0][:, 1:]
    expected = of.fit(columns, table.y, **options).coef
    assert_allclose(of.fit(formula, data=table, **options).coef, expected, rtol=1e-8, atol=1e-12)


@every_model
def test_raw_powers_of_float32_years(fit, rng):
    table = pd.DataFrame({"t": 2015.5 + np.arange(60) % 6}, dtype="float32")
    table["y"] = (table.t - 2017) ** 2 + rng.normal(size=60)
    exact = Regression(rational(table[["t"]].to_numpy()) ** [1, 2], table.y)
    assert_allclose(fit("y ~ poly(t, 2, raw=True)", table).coef, exact.coef, rtol=1e-9)


@pytest.mark.parametrize(("degree", "spans"), [(5, [1, 30, 1e3]), (4, [1, 100, 1e4])])
def test_groups_whose_ranges_differ_greatly(degree, spans, rng):
    u, g = rng.random(360), np.arange(360) // 120
    table = {"t": u * np.take(spans, g), "g": g, "y": np.sin(5 * u + g) + rng.normal(0, 0.1, 360)}
    expected = sum(
        np.polyfit(u[g == k], table["y"][g == k], degree, full=True)[1] for k in range(3)
    )
    assert_allclose(of.fit(f"y ~ C(g) + powers(t, {degree}):C(g)", data=table).rss, expected, 1e-9)


@pytest.mark.parametrize(("dtype", "far", "degree"), [("f4", 999, 3), ("f8", 1e20, 2)])
def test_one_far_row_costs_no_power(dtype, far, degree, rng):
    a = np.append(far, rng.normal(size=200)).astype(dtype)
    y = np.append(0, a[1:] + a[1:] ** 2) + rng.normal(size=201)
    powers = " + ".join(f"I(a**{k})" for k in range(2, degree + 1))
    exact = Regression(rational(a[:, None]) ** np.arange(1, degree + 1), y)
    assert_allclose(of.fit(f"y ~ a + {powers}", data={"a": a, "y": y}).coef, exact.coef, rtol=1e-7)


def test_the_robust_f_leaves_out_a_constant_that_dummies_make(rng):
    table = pd.DataFrame(rng.normal([2, 3, 5], size=(300, 3)), columns=list("aby"))
    table = table.assign(g=np.arange(300) // 100, h=np.arange(300) % 2).query("g < 2 or h == 0")
    formula = "y ~ 0 + a * b + C(g):C(h)"
    with pytest.warns(RankWarning):
        plain = of.fit(*of.design_matrix(formula, table)[:2], intercept=False, cov_type="HC1")
        model = of.fit(formula, data=table, cov_type="HC1")
    assert model.fvalue == pytest.approx(plain.fvalue)
