"""A function that looks at other rows is refused as a basis, however the rows are arranged."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import orthofit as of
import orthofit.dask
from support import noise

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")


LOOKS_AT_OTHER_ROWS = {
    "mean": lambda x: x - x.mean(),
    "ratio": lambda x: x / x.max(),
    "median": lambda x: x > np.median(x),
    "differences": lambda x: np.diff(x, prepend=x[0]),
}


@pytest.mark.parametrize("function", LOOKS_AT_OTHER_ROWS.values(), ids=LOOKS_AT_OTHER_ROWS)
class TestFunctionsOfOtherRows:
    years = np.repeat(np.arange(1990.0, 2020), 200)

    @pytest.mark.parametrize(
        "x",
        [years, years[::-1], 1.7e9 + years, np.arange(6000) == 4321],
        ids=["up", "down", "far", "rare"],
    )
    def test_in_any_order(self, function, x):
        with pytest.raises(ValueError, match="each row on its own"):
            of.fit(x, noise(6000), basis=function)

    def test_when_each_chunk_is_constant(self, function):
        stream = of.Accumulator(basis=function).add(self.years[:200], noise(200))
        with pytest.raises(ValueError, match="each row on its own"):
            stream.add(self.years[200:400], noise(200))
        chunked = dd.from_pandas(pd.Series(self.years), npartitions=30)
        with pytest.raises(ValueError, match="each row on its own"):
            orthofit.dask.fit(chunked, noise(6000), basis=function)
