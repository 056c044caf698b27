"""Outside `orthofit.dask`, a Dask frame is computed by an estimator, and refused by `fit`."""

import dask.dataframe as dd
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import orthofit as of
from orthofit import sklearn as estimators
from support import noise

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("name", estimators.__all__)
def test_an_estimator_computes_a_dask_frame(name):
    table = pd.DataFrame({"a": noise(30), "b": noise(30, 2), "y": noise(30, 5)})
    lazy, kind = dd.from_pandas(table, npartitions=2), getattr(estimators, name)
    expected = kind().fit(table[["a", "b"]], table.y).predict(table[["a", "b"]])
    assert_allclose(kind().fit(lazy[["a", "b"]], lazy.y).predict(lazy[["a", "b"]]), expected)


def test_fit_points_from_a_dask_frame_to_the_dask_module():
    lazy = dd.from_pandas(pd.DataFrame({"a": noise(9), "y": noise(9, 2)}), npartitions=2)
    for x, y in ((lazy[["a"]], lazy.y), (lazy.a, noise(9)), (noise(9), lazy.y)):
        with pytest.raises(TypeError, match=r"orthofit\.dask"):
            of.fit(x, y)
