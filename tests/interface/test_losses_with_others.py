"""The other losses go with the questions to a fit, cubes and panels, or are refused."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
import orthofit.xarray
from support import seeded

pytestmark = pytest.mark.filterwarnings("error")
RNG = seeded("losses with others")
TABLE = pd.DataFrame(RNG.standard_normal((300, 3)), columns=[*"xzy"])
TABLE = TABLE.assign(g=RNG.choice([*"abc"], 300), y=TABLE.y + TABLE.x)
LOSSES = {
    "huber": {"loss": "huber"},
    "bisquare": {"loss": "bisquare"},
    "absolute": {"loss": "absolute"},
    "quantiles": {"quantile": [0.7, 0.3]},
    "sigma_x": {"sigma": 1.0, "sigma_x": 0.2},
}


def each_loss(without=None):
    names = [name for name in LOSSES if name != without]
    return pytest.mark.parametrize("options", [LOSSES[name] for name in names], ids=names)


@each_loss()
def test_terms_and_estimates_use_the_fits_covariance(options):
    model = of.fit("y ~ x + z", data=TABLE, **options)
    table, total = model.anova(), model.estimate("x + 2 * z")
    assert_allclose(table.statistic, model.tvalues[1:] ** 2, rtol=1e-10)
    assert np.isnan(table.sum_sq).all() and str(table)
    weights = np.array([0, 1, 2])
    assert_allclose(total.stderr[0] ** 2, np.einsum("i,ij...,j", weights, model.cov, weights))
    assert_allclose(model.slopes("x", TABLE).stderr[0], model.stderr[1])
    model.plot_coef(), total.plot(), model.plot(TABLE, against="x")
    plt.close("all")


@each_loss(without="sigma_x")
def test_means_and_their_pairs(options):
    model = of.fit("y ~ g + x", data=TABLE, **options)
    pairs = model.means("g", TABLE).pairs(adjust=None)
    assert_allclose([-pairs.estimate[:2], pairs.stderr[:2]], [model.coef[1:3], model.stderr[1:3]])
    assert_allclose(model.test("g").statistic, model.test(np.eye(4)[1:3]).statistic)


@each_loss(without="quantiles")
def test_a_cube_keeps_its_axes_and_its_short_targets(options):
    cube = TABLE.y.to_numpy()[:, None, None] + seeded(1).standard_normal((300, 2, 3))
    cube[5:, 1, 2] = np.nan
    model = of.fit(TABLE.x, cube, missing="drop", min_obs=10, **options)
    assert_array_equal(model.stderr[:, 1, 0], of.fit(TABLE.x, cube[:, 1, 0], **options).stderr)
    assert np.isnan(model.coef[:, 1, 2]).all() and np.isnan(model.stderr[:, 1, 2]).all()
    if options.get("loss") == "huber":
        assert model.scale.shape == (2, 3) and np.isnan(model.scale[1, 2])
        assert model.robust_weights(TABLE.x, cube).shape == cube.shape


@each_loss()
def test_instruments_are_refused(options):
    with pytest.raises(ValueError, match="plain least squares in both stages"):
        of.fit("y ~ 1 | x ~ z", data=TABLE, **options)


def test_compare_names_each_loss_and_hides_an_r2_that_would_mislead():
    text = str(
        of.compare([of.fit("y ~ x", data=TABLE, **LOSSES[k]) for k in ("huber", "quantiles")])
    )
    assert "Huber M-estimate" in text and "quantile 0.3" in text and "R²" not in text


@each_loss()
def test_a_lazy_table_and_the_errors_of_panels_are_refused(options):
    with pytest.raises(ValueError, match=r"(loss=.*|quantile|sigma_x) needs a second look"):
        of.fit("y ~ x", data=pl.LazyFrame(TABLE[["x", "y"]].to_dict("list")), **options)
    panel = TABLE.assign(unit=np.arange(300) // 30, t=np.arange(300) % 30)
    for formula, more, reason in [
        ("y ~ x", {"cov_type": "DK", "panel": ("unit", "t")}, "standard errors"),
        ("y ~ x", {"cov_type": "CR2", "cluster": "unit"}, "standard errors"),
        ("y ~ x | unit[t]", {}, "absorbed"),
        ("y ~ x | unit[[t]]", {}, "absorbed"),
    ]:
        with pytest.raises(ValueError, match=reason):
            of.fit(formula, data=panel, **more, **options)


@each_loss(without="sigma_x")
def test_lags_go_by_the_panel(options):
    panel = TABLE.assign(unit=np.arange(300) // 30, t=np.arange(300) % 30)
    model = of.fit("y ~ lag(x)", data=panel, panel=("unit", "t"), **options)
    expected = of.fit(panel.groupby("unit").x.shift(), panel.y, missing="drop", **options)
    assert_allclose([model.coef, model.stderr], [expected.coef, expected.stderr], rtol=1e-11)


@each_loss(without="quantiles")
def test_xarray_fits_each_place(options):
    cube = xr.DataArray(TABLE[["y", "z"]].to_numpy(), {"t": TABLE.x.to_numpy()}, ("t", "place"))
    found = orthofit.xarray.fit(cube, "t", **options)
    assert_allclose(found.stderr, of.fit(TABLE.x, cube.values, **options).stderr, rtol=1e-12)
    with pytest.raises(ValueError, match="takes one quantile"):
        orthofit.xarray.fit(cube, "t", quantile=[0.1, 0.9])


def test_each_target_gets_its_own_ridge_under_a_robust_loss():
    x, y = TABLE[["x"]], TABLE[["y", "z"]]
    found = of.cross_validate(x, y, l2=[0.0, 300.0], loss="huber", per_target=True)
    for j, l2 in enumerate(found.best_params["l2"]):
        alone = of.cross_validate(x, y.iloc[:, j], l2=[0.0, 300.0], loss="huber")
        assert l2 == alone.best_params["l2"]
        assert_allclose(found.best.coef[:, j], alone.best.coef, rtol=1e-12)
