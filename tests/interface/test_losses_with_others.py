"""The other losses go with the questions to a fit and with cubes, and refuse instruments."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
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
    plt.switch_backend("Agg")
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
