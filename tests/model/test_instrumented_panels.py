"""Instruments with a panel's lags and covariances, and with varying slopes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import orthofit as of
from orthofit import _orthofit
from support.panels import dummies
from support.two_stage import confounded, two_stage


def panel(seed):
    """Twelve units over twenty years, with gaps, in shuffled order."""
    rng = np.random.default_rng(seed)
    unit, year = np.divmod(rng.permutation(240)[:210], 20)
    table = pd.DataFrame(confounded(seed, 210)).assign(unit=unit, year=year)
    return table.assign(x=table.x + unit * year / 50, y=table.y + unit - unit * year / 70)


def textbook(table, effects, weights, errors="classical"):
    rank = np.linalg.matrix_rank(effects)
    controls = np.c_[np.linalg.svd(effects, full_matrices=False)[0][:, :rank], table.w]
    weights = weights and table.weight.to_numpy()
    return two_stage(controls, table.x, table[["z1", "z2"]], table.y.to_numpy(), weights, errors)


@pytest.mark.parametrize("weights", [None, "weight"])
@pytest.mark.parametrize("cov_type", ["HAC", "DK"])
@pytest.mark.parametrize("effects", ["", "unit |"])
def test_a_panels_covariances_are_the_textbooks(effects, cov_type, weights):
    table = panel(0)
    unit, year = table.unit.to_numpy(), table.year.to_numpy()
    # Under HAC, each unit's years are put far from those of the others.
    time = year + 1000 * unit * (cov_type == "HAC")
    truth = textbook(table, dummies(unit * bool(effects)), weights, ("HAC", time, 2))
    options = {"panel": ("unit", "year"), "cov_type": cov_type, "lags": 2, "weights": weights}
    model = of.fit(f"y ~ w | {effects} x ~ z1 + z2", data=table, **options)
    assert_allclose(model.coef[-2:], truth.coef[-2:], rtol=1e-10)
    assert_allclose(model.stderr[-2:], truth.stderr[-2:], rtol=1e-10)
    assert_allclose(model.first_stage.stderr[-3:], truth.first_stderr[-3:, 0], rtol=1e-10)
    assert_allclose(model.weak_instruments.statistic, truth.weak[0], rtol=1e-9)
    assert model.weak_instruments.df == (2, 19)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("effects", ["unit[year]", "unit[year] + year", "unit[[year]]"])
def test_varying_slopes_are_explicit_dummies(effects, seed):
    table, weights = panel(seed), "weight" if seed % 2 else None
    units = dummies(table.unit.to_numpy())
    columns = [units * table[["year"]].to_numpy(), units if "[[" not in effects else np.ones(210)]
    if "+" in effects:
        columns.append(dummies(table.year.to_numpy()))
    truth = textbook(table, np.column_stack(columns), weights, "HC0")
    formula = f"y ~ w | {effects} | x ~ z1 + z2"
    model = pickle.loads(pickle.dumps(of.fit(formula, data=table, weights=weights, cov_type="HC0")))
    assert_allclose([model.coef, model.stderr], [truth.coef[-2:], truth.stderr[-2:]], rtol=1e-9)
    assert_allclose(model.residuals(table), truth.residuals, atol=1e-8)
    assert_allclose(model.weak_instruments.statistic, truth.weak[0], rtol=1e-8)
    assert_allclose(model.sargan, truth.sargan, rtol=1e-7)
    first = of.fit(f"x ~ w + z1 + z2 | {effects}", data=table, weights=weights)
    assert_allclose(model.first_stage.predict(table), first.predict(table), rtol=1e-8)


def test_a_lagged_level_instruments_a_lagged_difference():
    """This is Anderson and Hsiao's estimator of a dynamic panel."""
    table = panel(1)
    by_place = table.set_index(["unit", "year"]).y
    y1, y2 = (by_place.reindex(zip(table.unit, table.year - k, strict=True)).values for k in (1, 2))
    kept = ~np.isnan(y1 + y2)
    truth = two_stage(np.ones(kept.sum()), (y1 - y2)[kept], y2[kept], (table.y.values - y1)[kept])
    formula = "diff(y) ~ 1 | diff(lag(y)) ~ lag(y, 2)"
    model = of.fit(formula, data=table, panel=("unit", "year"))
    assert model.nobs == kept.sum()
    assert_allclose([model.coef, model.stderr], [truth.coef, truth.stderr], rtol=1e-10)
    assert_allclose(model.residuals(table)[kept], truth.residuals, atol=1e-10)


def test_an_instrument_that_the_slopes_absorb_is_named():
    with pytest.raises(ValueError, match="the fixed effects absorb 'I"):
        of.fit("y ~ w | unit[year] | x ~ I(unit * year)", data=panel(0))


@pytest.mark.parametrize("cov_type", ["CR2", "CR3"])
def test_corrections_for_leverage_are_refused(cov_type):
    with pytest.raises(ValueError, match=f"{cov_type} needs the leverages of least squares"):
        of.fit("y ~ w | x ~ z1", data=panel(0), cluster="unit", cov_type=cov_type)


@pytest.mark.parametrize("weights", [None, "weight"])
@pytest.mark.parametrize("options", [{}, {"cov_type": "HC1"}, {"cluster": "case"}])
def test_many_dummy_instruments_are_eliminated_as_sparse_columns(options, weights):
    """Cases go to judges at random, and each judge leans their own way."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(confounded(rows=6000))
    table["judge"], table["case"] = rng.integers(80, size=6000), np.arange(6000) // 4
    table["x"] += 3 * np.sin(table.judge)
    table["v"] += 3 * np.cos(table.judge)
    right = "x + v ~ C(judge)"
    options = options | {"data": table, "weights": weights}
    fits = []
    steps = _orthofit.trace(
        lambda: fits.append(of.fit(f"y + y2 ~ w | firm + g | {right}", **options))
    )
    assert "Elimination" in " ".join(steps)
    (model,), expected = fits, of.fit(f"y + y2 ~ C(firm) + g + w | {right}", **options)
    assert_allclose(
        [model.coef, model.stderr], [expected.coef[-3:], expected.stderr[-3:]], rtol=1e-9
    )
    assert_allclose(model.predict(table), expected.predict(table), atol=1e-9)
    first, first_expected = model.first_stage, expected.first_stage
    assert_allclose(first.stderr, first_expected.stderr[-80:], rtol=1e-9)
    assert_allclose(first.predict(table), first_expected.predict(table), atol=1e-9)
    for test in ("weak_instruments", "sargan", "wu_hausman"):
        assert_allclose(getattr(model, test)[0], getattr(expected, test)[0], rtol=1e-8)
