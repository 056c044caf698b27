"""Absorbed factors, against explicit dummies, exact arithmetic and R's fixest."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import splu

import orthofit as of
from orthofit import _orthofit
from support import exact_lstsq, seeded
from support.hostile import pick
from support.panels import dummies, line_of_firms, random_panel, without_singletons
from support.rounds import run_rounds

GRUNFELD = sm.datasets.grunfeld.load_pandas().data
FORMULA = "invest ~ value + capital | firm + year"


@pytest.mark.parametrize("hold", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize(
    ("options", "stderr", "pvalue"),
    [
        ({}, [0.01293303375124, 0.02104860414377], 2.153742e-16),
        ({"cov_type": "HC1"}, [0.01910075342127, 0.05287010984035], 5.651870e-09),
        ({"cluster": "firm"}, [0.01147547751653, 0.04788372755703], 1.364324e-06),
        ({"cluster": ["firm", "year"]}, [0.01134758065562, 0.04353710701443], 1.230672e-06),
    ],
)
def test_the_figures_of_fixest(hold, options, stderr, pvalue):
    """Version 0.14.2, on Grunfeld's firms."""
    model = pickle.loads(pickle.dumps(of.fit(FORMULA, data=hold(GRUNFELD), **options)))
    assert model.names == ["value", "capital"]
    assert_allclose(model.coef, [0.1166811320969, 0.3514356941574], rtol=1e-12)
    assert_allclose([model.r2, model.r2_within], [0.952697627186, 0.7252669941887], rtol=1e-12)
    assert_allclose(model.stderr, stderr, rtol=1e-12)
    assert_allclose(model.pvalues[0], pvalue, rtol=1e-6)


def panels_agree_with_dummies(rng):
    factors = random_panel(rng)
    rows = len(factors[0])
    x = rng.normal(size=(rows, 2)) + pick(rng, 0, 1, 300) * np.sin(factors[-1])[:, None]
    y = x @ rng.normal(size=(2, 2)) + rng.normal(size=(rows, 2)) + np.cos(factors[0])[:, None]
    y[rng.random(y.shape) < pick(rng, 0, 0.1)] = np.nan
    w = pick(rng, np.ones(rows), rng.lognormal(size=rows), rng.integers(0, 5, rows))
    cov_type = pick(rng, "classical", "HC1")
    kept = [without_singletons(factors, (w > 0) & ~np.isnan(own)) for own in y.T]
    if min(own.sum() for own in kept) == 0:
        return
    model = of.fit(x, y, absorb=factors, weights=w, missing="drop", cov_type=cov_type)
    model = pickle.loads(pickle.dumps(model))
    for target, own in enumerate(kept):
        labels = [each[own] for each in factors]
        design = np.column_stack([x[own], *map(dummies, labels)])
        rank = np.linalg.matrix_rank(design[:, 2:])
        if np.linalg.matrix_rank(design) < rank + 2 or own.sum() < rank + 5:
            continue
        peer = sm.WLS(y[own, target], design, w[own]).fit(
            cov_type=cov_type.replace("classical", "nonrobust")
        )
        assert model.nobs[target] == own.sum()
        assert_allclose(model.coef[:, target], peer.params[:2], atol=1e-9)
        assert_allclose(
            model.predict(x[own], absorb=labels)[:, target], peer.fittedvalues, atol=1e-8
        )
        effects = sum(
            np.array([model.effects[i][level][target] for level in each])
            for i, each in enumerate(labels)
        )
        assert_allclose(x[own] @ model.coef[:, target] + effects, peer.fittedvalues, atol=1e-8)
        assert_allclose([model.r2[target], model.rss[target]], [peer.rsquared, peer.ssr], rtol=1e-9)
        df = own.sum() - rank - 2
        assert model.df_resid[target] == df or (len(factors) > 2 and model.df_resid[target] < df)
        if model.df_resid[target] == df == peer.df_resid:
            assert_allclose(model.stderr[:, target], peer.bse[:2], rtol=1e-8)
            assert_allclose(
                [model.adj_r2[target], model.bic[target]], [peer.rsquared_adj, peer.bic], rtol=1e-8
            )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.rounds
def test_random_panels_agree_with_dummies():
    run_rounds(panels_agree_with_dummies, 100)


def test_singletons_are_dropped_round_after_round():
    table = {"worker": list("AAABBBCCDD"), "firm": list("1121222334")}
    table |= {"x": [1, 2, 4, 3, 5, 9, 2, 6, 1, 7], "y": [2, 3, 9, 4, 8, 13, 5, 1, 6, 2]}
    model = of.fit("y ~ x | worker + firm", data=table)
    assert model.nobs == 6 and "singletons dropped: 4" in model.summary()
    assert_allclose(model.coef, [42 / 37], rtol=1e-14)
    assert_allclose(model.stderr, [0.241737], atol=1e-6)
    assert list(model.effects["worker"]) == ["A", "B"]


@pytest.mark.parametrize("length", [50, 20_000])
def test_a_long_chain_absorbs_a_column_and_names_it(length):
    worker = np.repeat(np.arange(length), 4)
    firm, u = worker + np.tile([0, 0, 1, 1], length), np.tile([1, -1, 1, -1], length)
    x, y = {"x": u + worker, "both": worker + firm}, 2 * u + 5 * firm
    with pytest.warns(RankWarning, match="fixed effects absorb 'both'"):
        model = of.fit(x, y, absorb=[worker, firm])
    assert_allclose(model.coef, [2, 0], rtol=1e-14)
    assert model.rss == 0 and np.isnan(model.stderr[1])


def projected(factors, columns):
    """By a direct sparse solve, refined. The graph must be connected."""
    rows = np.arange(len(columns))
    blocks = [
        sparse.csc_array((np.ones(len(rows)), (rows, np.unique(own, return_inverse=True)[1])))
        for own in factors
    ]
    d = sparse.hstack([blocks[0], *(block[:, 1:] for block in blocks[1:])]).tocsc()
    solver = splu((d.T @ d).tocsc(), "NATURAL", 0.0)
    for _ in range(3):
        columns = columns - d @ solver.solve(d.T @ columns)
    return columns


@pytest.mark.parametrize("third", [None, "year", "largest"])
def test_a_line_of_firms_is_exact(third):
    rng = seeded("line")
    worker, firm, year = line_of_firms(rng, 8000, 100, 0.05)
    factors = [worker, firm] + {None: [], "year": [year], "largest": [worker // 5 * 10 + year]}[
        third
    ]
    x = rng.normal(size=(len(firm), 2)) + firm[:, None] / 10
    y = x @ [1, -2] + rng.normal(size=len(firm)) + firm
    fits = []
    routes = _orthofit.trace(lambda: fits.append(of.fit(x, y, absorb=factors, cov_type="HC0")))
    if third == "largest":
        # Each group of five workers is a component, so one of its years is left out.
        factors[1:] = np.where(year == 0, 0, factors[2]), firm
    left = projected(factors, np.column_stack([x, y]))
    peer = sm.OLS(left[:, 2], left[:, :2]).fit(cov_type="HC0")
    assert "Laplacians" in routes
    assert_allclose([fits[0].coef, fits[0].stderr], [peer.params, peer.bse], rtol=1e-12)


def test_age_is_absorbed_by_people_and_years_whether_a_column_or_a_factor():
    rng = seeded("age")
    person, year = np.divmod(np.flatnonzero(rng.random(3000) < 0.7), 10)
    age, (x, y) = year + 20 + person % 30, rng.normal(size=(2, len(year)))
    with pytest.warns(RankWarning, match="absorb 'age'"):
        of.fit({"x": x, "age": age}, y, absorb=[person, year])
    design = np.column_stack([x, *map(dummies, (person, year, age))])
    assert_allclose(
        of.fit(x, y, absorb=[person, year, age]).coef, np.linalg.lstsq(design, y)[0][0], rtol=1e-10
    )


def test_a_nested_factor_costs_no_degree_of_freedom():
    table = GRUNFELD.assign(era=GRUNFELD.year // 5)
    nested = of.fit("invest ~ value | firm + era + firm:era", data=table)
    alone = of.fit(["value"], "invest", data=table, absorb="firm:era")
    assert nested.df_resid == alone.df_resid == 220 - 44 - 1
    assert_allclose(nested.stderr, alone.stderr, rtol=1e-12)
    assert ("IBM", 388) in alone.effects["firm:era"]
    assert_allclose(
        pickle.loads(pickle.dumps(alone)).predict(table[::-7]), nested.predict(table[::-7])
    )


@pytest.mark.parametrize("scale", [1e-160, 1.0, 1e160])
def test_effects_that_dwarf_the_rest_cost_no_digits(scale):
    rng = seeded("dwarf")
    a, b = np.arange(60) % 6, np.arange(60) // 15
    x = rng.normal(size=60) + 1e8 * (rng.normal(size=6)[a] + rng.normal(size=4)[b])
    y = rng.normal(size=60) + 1e8 * rng.normal(size=4)[b]
    x, y = x * scale, y * scale
    truth = exact_lstsq(np.column_stack([x, dummies(a), dummies(b)[:, 1:]]), y)
    assert_allclose(of.fit(x, y, absorb=[a, b]).coef, truth.x[:1], rtol=1e-13)


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("value + capital", {"l2": 1e5}),
        ("value + capital", {"l1": 3e3, "standardize": True}),
        ("powers(year, 7) + value", {}),
        ("C(year) + value", {"cluster": "year"}),
        ("smooth(value, 8) + capital", {"weights": "year"}),
        ("value", {"sigma": "capital"}),
    ],
)
def test_options_act_as_with_dummies(terms, options):
    absorbed = of.fit(f"invest ~ {terms} | firm", data=GRUNFELD, **options)
    names = absorbed.names
    spared = {
        key: dict.fromkeys(names, own)
        | {f"firm[T.{firm}]": 0 for firm in sorted(set(GRUNFELD.firm))[1:]}
        for key, own in options.items()
        if key in ("l1", "l2")
    }
    explicit = of.fit(f"invest ~ {terms} + firm", data=GRUNFELD, **options | spared)
    assert_allclose(absorbed.predict(GRUNFELD), explicit.predict(GRUNFELD), rtol=1e-6)
    assert_allclose(absorbed.edf, explicit.edf, rtol=1e-6)
    if not spared:
        assert_allclose(absorbed.stderr, explicit.stderr[1:-10], rtol=1e-5)


def heavy_rows_cost_no_digits(rng):
    factors = [rng.permutation(40) % 6 for _ in range(pick(rng, 2, 3))]
    x, weights = (
        rng.normal(size=40),
        np.where(
            np.arange(40) < 6,
            pick(rng, *[1e4, 1e6, 1e8, 1e11][: 2 if len(factors) > 2 else 4]),
            1.0,
        ),
    )
    y = x + rng.normal(size=40)
    truth = exact_lstsq(np.column_stack([x, *map(dummies, factors)]), y, weights=weights)
    model = of.fit(x, y, absorb=factors, weights=weights)
    assert_allclose([model.coef[0], model.rss], [truth.x[0], float(truth.rss)], rtol=1e-11)


@pytest.mark.rounds
def test_heavy_rows():
    run_rounds(heavy_rows_cost_no_digits, 200)


def test_a_row_that_the_effects_fit_exactly_does_not_raise_the_rank():
    rng, rows = np.random.default_rng(0), np.arange(60)
    x = rng.normal(size=(60, 2)) * 1e7
    # One row alone ties the first level of each factor to the second.
    factors = [rows // 15, np.searchsorted([14, 30, 45], rows, side="right")]
    with pytest.warns(RankWarning):
        model = of.fit(np.column_stack([x, x.sum(axis=1)]), rng.normal(size=60), absorb=factors)
    assert np.isnan(model.stderr).all()


def test_powers_of_age_are_as_their_columns():
    table = GRUNFELD.assign(age=GRUNFELD.year - 1900 + GRUNFELD.index // 20 * 1.1)
    powers, plain = (
        of.fit(f"invest ~ {own} | firm", table) for own in ("powers(age, 2)", "age + I(age**2)")
    )
    assert_allclose(powers.vif, plain.vif)
    with pytest.warns(RankWarning, match="absorb"):
        powers, plain = (
            of.fit(f"invest ~ {own} | firm + year", table)
            for own in ("powers(age, 2)", "age + I(age**2)")
        )
    assert_allclose(powers.coef, plain.coef)
    with pytest.warns(RankWarning, match="absorb 'center"):
        of.fit("invest ~ center(age) | firm + year", table.astype({"age": "f4"}))


@pytest.mark.parametrize("hold", [pd.DataFrame, pl.from_pandas, pa.table])
def test_the_least_level_is_zero_and_a_nested_one_must_match(hold):
    table = GRUNFELD.assign(letter=GRUNFELD.firm.str[0])
    model = of.fit("invest ~ value | year + firm + letter", hold(table))
    assert next(iter(model.effects["firm"].items())) == ("American Steel", 0)
    assert np.isnan(model.predict(table.assign(letter="G"))).tolist() == list(table.letter != "G")


def test_a_series_that_was_made_from_a_column_is_not_that_column():
    model = of.fit("invest ~ value", GRUNFELD, absorb=GRUNFELD.year // 2)
    with pytest.raises(TypeError, match="pass the labels"):
        model.predict(GRUNFELD)


def test_new_rows_need_levels_that_the_data_connect():
    table = {
        "worker": list("aabbccdd"),
        "firm": [1, 2, 1, 2, 3, 4, 3, 4],
        "y": [1, 2, 3, 4, 5, 7, 6, 8],
    }
    model = of.fit("y ~ 1 | worker + firm", data=table)
    with pytest.warns(UserWarning, match="never saw.*'z'"):
        found = model.predict({"worker": ["b", "b", "z", None], "firm": [2.0, 3.0, 1.0, 1.0]})
    assert_allclose(found, [4, np.nan, np.nan, np.nan])
    assert model.effects["firm"] == pytest.approx({1: 0, 2: 1, 3: 0, 4: 2})
    assert model.effects["worker"] == pytest.approx({"a": 1, "b": 3, "c": 5, "d": 6})


@pytest.mark.parametrize("role", ["absorb", "cluster"])
def test_a_missing_label_follows_missing(role):
    table = GRUNFELD.assign(firm=GRUNFELD.firm.where(GRUNFELD.index != 7))
    options = {"x": ["value"], "y": "invest", role: "firm"}
    with pytest.raises(ValueError, match=f"{role} column 'firm' has a missing value .* row 7"):
        of.fit(data=table, **options)
    assert_array_equal(
        of.fit(data=table, missing="drop", **options).stderr,
        of.fit(data=table.dropna(), **options).stderr,
    )


def test_the_bits_do_not_depend_on_the_threads():
    rng, found, before = seeded("threads"), [], of.get_num_threads()
    x, labels = rng.normal(size=(200_000, 6)), rng.integers([9000, 500, 7], size=(200_000, 3))
    try:
        for threads in (1, 3):
            of.set_num_threads(threads)
            found.append(of.fit(x[:, 1:], x[:, 0], absorb=labels, cluster=labels[:, :2]).cov)
    finally:
        of.set_num_threads(before)
    assert_array_equal(*found)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: of.fit(FORMULA, GRUNFELD, loss="absolute"), "absolute.*absorbed"),
        (lambda: of.fit(FORMULA, GRUNFELD, cov_type="HC3"), "HC3 needs leverages"),
        (lambda: of.fit(FORMULA, GRUNFELD, sigma=np.eye(220)), "covariance sigma"),
        (lambda: of.fit(FORMULA, GRUNFELD).predict_interval(GRUNFELD), "no intervals"),
        (lambda: of.fit(FORMULA, GRUNFELD).influence(GRUNFELD), "leverage is not known"),
        (lambda: of.fit("invest ~ value | firm:year", GRUNFELD), "every row is a singleton"),
        (lambda: of.fit("invest ~ value | frim", GRUNFELD), "did you mean 'firm'"),
        (lambda: of.fit("invest ~ value | firm | year", GRUNFELD), "too many parts"),
        (lambda: of.fit("invest ~ value | spline(year, 3)", GRUNFELD), "only levels"),
        (lambda: of.fit([1, 2, 3], [1, 2, 3], absorb=[1, 1]), "3 rows, but absorb has 2"),
        (lambda: of.fit([1, 2, np.nan], [1, 2, 3], absorb=[1, 1, 2]), "missing value"),
        (lambda: of.fit([1, 2, np.inf], [1, 2, 3], absorb=[1, 1, 1]), "inf at row 2"),
        (lambda: of.fit(GRUNFELD.value, GRUNFELD.invest, absorb=GRUNFELD.firm[::-1]), "indexes"),
        (lambda: of.fit(FORMULA, GRUNFELD, weights=1 + 1e16 * np.eye(220)[0]), "huge weights"),
        (lambda: of.cross_validate(FORMULA, GRUNFELD), "only by fit"),
        (lambda: of.Accumulator(FORMULA).add(data=GRUNFELD), "only by fit"),
    ],
)
def test_what_cannot_be_absorbed_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
