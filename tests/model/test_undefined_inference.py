"""A standard error or an interval that would mislead is NaN, infinite or refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
from support import noise

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


class TestWhatCannotBeEstimated:
    @pytest.mark.parametrize("cov_type", ["HC2", "HC3"])
    def test_coefficients_that_rest_on_one_row(self, cov_type, rng):
        x = np.column_stack([rng.normal(size=30), np.arange(30) == 4])
        y = rng.normal(size=30)
        model = of.fit(x, y, cov_type=cov_type)
        others = of.fit(np.delete(x[:, 0], 4), np.delete(y, 4), cov_type=cov_type)
        assert_allclose(model.stderr, [*others.stderr, np.nan])
        assert np.isnan([*model.cov[2], model.pvalues[2], model.fvalue]).all()
        assert np.isinf(model.predict_interval([[0, 0], [0, 1]])[1]).tolist() == [False, True]

    @pytest.mark.parametrize("cov_type", ["classical", "HC1"])
    @pytest.mark.parametrize("kind", ["mean", "observation"])
    def test_rows_that_break_a_dependency(self, cov_type, kind, rng):
        z = rng.normal(size=30)
        x = np.column_stack([np.zeros(30), np.eye(2)[np.arange(30) % 2], z, 3 * z])
        rows = [[0, 1, 0, 500, 1500], [1000, 1, 0, 0, 0], [0, 1, 1, 0, 0], [0, 0, 1, 1, 3.001]]
        lower, upper = of.fit(x, noise(30), cov_type=cov_type).predict_interval(rows, kind=kind)
        assert np.isfinite([lower[0], upper[0]]).all()
        assert_array_equal([lower[1:], upper[1:]], [[-np.inf] * 3, [np.inf] * 3])


@pytest.mark.parametrize("level", [0.05, 0.1])
def test_a_significance_level_is_not_taken_for_a_confidence_level(level):
    model = of.fit(np.arange(9), noise(9))
    for call in (model.conf_int, lambda level: model.predict_interval([1], level)):
        with pytest.raises(ValueError, match=f"1 - level, here {1 - level}"):
            call(level)
