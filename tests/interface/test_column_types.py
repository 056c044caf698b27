"""Columns and indexes of the less common types are read by their values."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from astropy.table import MaskedColumn, QTable, Table
from numpy.testing import assert_allclose

import orthofit as of
from support import noise

pytestmark = pytest.mark.filterwarnings("error")
DATES = [datetime.date(2024, 1, day) for day in (1, 2, 3, 4)]
COLUMNS = {
    "dates after a join": pd.Series([*DATES, np.nan], dtype=object),
    "periods": pd.PeriodIndex([*DATES, None], freq="D"),
    "a list of periods": [*pd.period_range("2024-01-01", periods=4), None],
    "Int128": pl.Series([1, 2, 3, 4, None], dtype=pl.Int128),
    "astropy": Table({"t": MaskedColumn([1, 2, 3, 4, 0], mask=[0, 0, 0, 0, 1])}),
    "astropy with units": QTable({"t": [1, 2, 3, 4, np.nan]}, units={"t": "s"}),
    "float16": np.float16([1, 2, 3, 4, np.nan]),
}


@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_a_column_is_read(column):
    model = of.fit(column, [0, 2, 4, 6, 99], missing="drop")
    assert (model.nobs, model.coef[1]) == (4, pytest.approx(2))


def test_every_half_precision_number_is_read_exactly():
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(of.Polynomial(1).matrix(values)[:, 0], values.astype(float))


def test_short_integers_with_nulls_are_not_single_precision():
    x = pl.DataFrame({"a": [30000, 30001, 30002, None, 30003]}, schema={"a": pl.Int16})
    x = x.with_columns(b=pl.col("a") + pl.Series([0.0, 1e-3, 0, 0, 0]))
    assert of.fit(x, noise(5), missing="drop").rank == 3


INSTANTS = pd.date_range("2024-01-01", periods=5, tz="UTC")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pd.Index(range(5)), pd.Index(range(5), dtype="Int64")),
        (INSTANTS, INSTANTS.tz_convert("Asia/Tokyo")),
        [pd.MultiIndex.from_arrays([INSTANTS, pd.array(range(5), t)]) for t in ("int64", "Int64")],
    ],
)
def test_indexes_agree_by_their_labels(first, second):
    x, y = pd.Series(np.arange(5), first), pd.Series(2 * np.arange(5), second)
    assert_allclose(of.fit(x, y).coef, [0, 2])
    with pytest.raises(ValueError, match="indexes"):
        of.fit(x, y[::-1])


def test_the_solvers_and_folds_read_int128():
    column, y = pl.Series("a", range(10), dtype=pl.Int128), np.arange(10) * 2.0
    assert_allclose([of.solve(column.to_frame(), y).x, of.lstsq(column.to_frame(), y)[0]], 2)
    assert_allclose(of.polyfit(column, y, 1), [2, 0], atol=1e-14)
    assert_allclose(of.cross_validate(column, y, cv=column // 2).validation_error, 0, atol=1e-25)


@pytest.mark.parametrize(
    "dtype", ["string[python]", "string[pyarrow]", pd.ArrowDtype(pa.string()), "M8[us]", "m8[us]"]
)
def test_a_pandas_array_reads_as_its_series(dtype):
    rows = np.arange(24)
    x, y, series = np.sin(rows), np.cos(rows**2), pd.Series(rows % 4 * 10**9).astype(dtype)
    for fit in (
        lambda g: of.fit(g, y),
        lambda g: of.fit(x, y, absorb=g, cluster=g),
        lambda g: of.fit("y ~ C(lag(g))", data={"y": y, "g": g}, missing="drop"),
    ):
        assert_allclose(fit(series.array).stderr, fit(series).stderr)
