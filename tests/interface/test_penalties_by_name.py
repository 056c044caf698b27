"""A penalty that is a dict or a Series is matched to the coefficients by name."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
import orthofit.dask

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


class TestPenaltiesByName:
    @pytest.fixture
    def data(self, rng):
        x = pd.DataFrame(rng.normal(size=(90, 3)) * [1, 10, 100], columns=list("abc"))
        return x, x.a + x.b / 10 + rng.normal(size=90)

    @pytest.mark.parametrize("name", ["l1", "l2"])
    @pytest.mark.parametrize("hold", [lambda series: series[::-1], dict])
    @pytest.mark.parametrize("cv", [np.arange(90) % 3, "loo"], ids=["folds", "loo"])
    def test_a_labelled_penalty_is_one_candidate(self, data, name, hold, cv):
        (x, y), power = data, int(name[1])
        found = of.cross_validate(x, y, cv=cv, **{name: hold(30 * x.std() ** power)})
        scaled = of.cross_validate(x / x.std(), y, cv=cv, **{name: 30})
        assert len(found.candidates) == 1
        assert_allclose(found.validation_error, scaled.validation_error, rtol=1e-10)
        assert_allclose(found.best.coef[1:] * x.std(), scaled.best.coef[1:], atol=1e-12)

    def test_several_are_several_candidates(self, data):
        x, y = data
        assert len(of.cross_validate(x, y, l1=[0, x.std(), dict(9 * x.std())]).candidates) == 3

    def test_solve_and_dask_match_names_too(self, data):
        (x, y), l2 = data, {"c": 9e4, "a": 1, "b": 500}
        assert_array_equal(of.solve(x, y, l2=pd.Series(l2)).x, of.solve(x, y, l2=[1, 500, 9e4]).x)
        model = orthofit.dask.fit(dd.from_pandas(x, npartitions=2), y, l2=l2)
        assert_allclose(model.coef, of.fit(x, y, l2=[1, 500, 9e4]).coef)
