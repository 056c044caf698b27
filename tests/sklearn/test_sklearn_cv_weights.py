"""Sample weights in the estimators that choose their penalty."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model

from orthofit import sklearn as estimators
from support import noise

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("name", ["LassoCV", "RidgeCV"])
def test_a_fold_of_zero_weights(name):
    rng, kind = np.random.default_rng(0), getattr(estimators, name)
    x, y = rng.normal(size=(50, 3)), rng.normal(size=50)
    found, expected = kind(cv=5).fit(x, y, np.arange(50) >= 10), kind(cv=4).fit(x[10:], y[10:])
    assert_allclose([found.alpha_, *found.coef_], [expected.alpha_, *expected.coef_], atol=1e-14)


def test_ridge_cv_on_wide_sparse_input_with_routed_weights():
    x, y, weights = sparse.random(30, 2500, 0.01, "csr", rng=0), noise(30), 6 + noise(30, 2)
    expected = linear_model.RidgeCV().fit(x, y, weights).coef_
    with sklearn.config_context(enable_metadata_routing=True):
        assert_allclose(estimators.RidgeCV().fit(x, y, weights).coef_, expected, atol=1e-10)
