"""The degrees of freedom of ridge and lasso fits, and the statistics that depend on them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import orthofit as of
from support.messy import rational
from support.regression import Regression

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


class TestPenalisedStatistics:
    @pytest.mark.parametrize("shape", [(40, 100), (40, 400), (200, 10)])
    def test_ridge_uses_the_trace_of_the_hat_matrix(self, shape, rng):
        x, y = rng.normal(size=shape), rng.normal(size=shape[0])
        s = np.linalg.svd(x - x.mean(axis=0), compute_uv=False)
        edf = 1 + np.sum(s**2 / (s**2 + 20))
        for model in (of.fit(x, y, l2=20), of.Accumulator().add(x, y).fit(l2=20)):
            assert_allclose([model.edf, model.df_resid], [edf, shape[0] - edf], rtol=1e-10)
            assert model.sigma == pytest.approx((model.rss / (shape[0] - edf)) ** 0.5)

    @pytest.mark.parametrize(("l2", "loss"), [(0, "squared"), (5, "squared"), (0, "absolute")])
    def test_the_lasso_counts_the_columns_in_use(self, l2, loss, rng):
        x = rng.normal(size=(100, 50))
        y = x[:, :6].sum(axis=1) + rng.normal(size=100)
        model = of.fit(x, y, l1=40 if loss == "squared" else 20, l2=l2, loss=loss)
        edf = Regression(rational(x[:, model.coef[1:] != 0]), y, l2=l2).edf
        assert 2 < edf < 20
        deviance = 100 * (np.log(2 * np.pi * model.rss / 100) + 1)
        assert_allclose([model.df_resid, model.aic], [100 - edf, deviance + 2 * edf])
