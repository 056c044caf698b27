"""A column that is all missing, or all ones, is named in a warning or an error."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose

import orthofit as of
import orthofit.dask
from support import noise, one

pytestmark = pytest.mark.filterwarnings("error")
FITS = {
    "fit": lambda x, y: of.fit(x, y, missing="drop"),
    "robust": lambda x, y: of.fit(x, y, missing="drop", cov_type="HC3"),
    "folds": lambda x, y: of.cross_validate(x, y, missing="drop", cv=3).best,
    "loo": lambda x, y: of.cross_validate(x, y, missing="drop", cv="loo").best,
    "stream": lambda x, y: of.Accumulator().add(x, y, missing="drop").fit(),
    "dask": lambda x, y: orthofit.dask.fit(dd.from_pandas(x, npartitions=2), y, missing="drop"),
}


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
class TestEmptyColumns:
    x = pd.DataFrame({"t": np.arange(9.0)})

    def test_one_target_of_many(self, fit):
        with pytest.warns(RankWarning, match="no observations.*'void'"):
            model = fit(self.x, pd.DataFrame({"void": np.nan, "y": noise(9)}))
        assert model.nobs.tolist() == [0, 9]
        assert_allclose(model.coef.T, [[np.nan] * 2, np.linalg.lstsq(one(self.x), noise(9))[0]])
        for values in (model.pvalues, model.cov, model.r2, *model.predict_interval(self.x)):
            assert np.isnan(values[..., 0]).all() and np.isfinite(values[..., 1]).all()
        assert "void" in model.summary()

    def test_an_input_that_drops_every_row(self, fit):
        with pytest.raises(ValueError, match="x column 'void' has only missing values"):
            fit(self.x.assign(void=np.nan), noise(9))


def test_a_column_of_ones_suggests_no_intercept():
    with pytest.warns(RankWarning, match="'const' is constant.*intercept=False"):
        of.fit({"const": np.ones(9), "t": np.arange(9)}, noise(9))
