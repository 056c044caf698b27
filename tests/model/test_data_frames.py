"""Models read pandas, Polars and Arrow data: names, nulls, dates and chunks."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
from support import exact_lstsq, noise, one

pytestmark = pytest.mark.filterwarnings("error")


def in_chunks(columns):
    whole = pa.table(columns)
    return pa.concat_tables([whole[:1], whole[1:1], whole[1:3], whole[3:]])


TABLES = {
    "pandas": pd.DataFrame,
    "nullable pandas": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "Arrow-backed pandas": lambda columns: in_chunks(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "Polars": pl.DataFrame,
    "chunked Polars": lambda columns: pl.from_arrow(in_chunks(columns), rechunk=False),
    "Arrow": pa.table,
    "chunked Arrow": in_chunks,
    "record batch": pa.record_batch,
    "dict": dict,
}
COLUMNS = {
    "real": (noise(12, 2) / 4).tolist(),
    "count": list(range(12)),
    "flag": [i % 3 == 0 for i in range(12)],
}
A, Y = one(*COLUMNS.values()), noise(12)


@pytest.fixture(params=TABLES)
def table(request):
    return TABLES[request.param]


def as_floats(x):
    return of.Polynomial(1).matrix(x)


def test_names_and_values_are_read(table):
    weights = np.arange(12) + 1.0
    rest = table({"y": Y.tolist(), "w": weights.tolist()})
    model = of.fit(table(COLUMNS), rest["y"], weights=rest["w"])
    assert model.names == ["intercept", *COLUMNS]
    assert_allclose(model.coef, exact_lstsq(A, Y, weights=weights).x, rtol=1e-13)


def test_predict_matches_columns_by_name(table):
    model = of.fit(table(COLUMNS), Y)
    shuffled = table({"note": ["text"] * 12, **dict(reversed(COLUMNS.items()))})
    for x in (shuffled, A[:, 1:]):
        assert_allclose(model.predict(x), A @ exact_lstsq(A, Y).x, rtol=1e-12)
    with pytest.raises(ValueError, match=r"lacks or repeats \['flag'\]"):
        model.predict(table({"real": [1.0] * 4, "count": [1] * 4, "other": [1] * 4}))


@pytest.mark.parametrize("name", COLUMNS)
def test_nulls_are_missing(table, name):
    x = table(COLUMNS | {name: [*COLUMNS[name][:5], None, *COLUMNS[name][6:]]})
    with pytest.raises(ValueError, match=f"x column '{name}' has a missing value.*row 5"):
        of.fit(x, Y)
    model, kept = of.fit(x, Y, missing="drop"), np.arange(12) != 5
    assert_allclose(model.coef, exact_lstsq(A[kept], Y[kept]).x, rtol=1e-13)
    assert_array_equal(np.isfinite(model.predict(x)), kept)


def test_a_text_column_is_levels_in_x_and_is_named_in_y(table):
    town = list("aaaabbbbcccc")
    model = of.fit(table(COLUMNS | {"town": town}), Y)
    design = np.column_stack([A, np.equal.outer(town, ["b", "c"])])
    assert model.names[-2:] == ["town[T.b]", "town[T.c]"]
    assert_allclose(model.coef, exact_lstsq(design, Y).x, rtol=1e-12)
    with pytest.raises(TypeError, match="y column 'town' holds text"):
        of.fit(Y, table({"town": town}))


EAST = datetime.timezone(datetime.timedelta(hours=6))


@pytest.mark.parametrize(
    ("value", "days"),
    [
        (datetime.date(1969, 12, 30), -2),
        (datetime.datetime(1970, 1, 11, 12), 10.5),
        (datetime.datetime(1970, 1, 11, 12, tzinfo=EAST), 10.25),
        (datetime.timedelta(hours=36), 1.5),
        (decimal.Decimal("2.25"), 2.25),
    ],
    ids=["date", "time", "time zone", "duration", "decimal"],
)
def test_times_count_as_days(table, value, days):
    x = table({"when": [value, None, value, value]})
    assert_array_equal(as_floats(x)[:, 0], [days, np.nan, days, days])
    assert_array_equal(as_floats(x["when"])[:, 0], [days, np.nan, days, days])


@pytest.mark.parametrize("unit", ["D", "s", "ms", "us", "ns"])
def test_the_unit_of_a_date_does_not_matter(unit):
    day = np.datetime64("2001-09-09", unit)
    for x in (np.array([day, "NaT"], day.dtype), [day, None]):
        assert_array_equal(as_floats(x)[:, 0], [11574, np.nan])


def test_a_time_zone_does_not_change_a_prediction():
    times = pd.date_range("2024-03-30", periods=72, freq="h", tz="Europe/Paris")
    model = of.fit(times, np.arange(72))
    assert_allclose(model.coef[1], 24, rtol=1e-11)
    assert_allclose(model.predict(times.tz_convert("Asia/Tokyo")), np.arange(72), atol=1e-9)
    assert_allclose(model.predict(times[5]), [5], atol=1e-9)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([1, 2, 1], dtype="category"),
        pl.Series(["1", "2", "1"], dtype=pl.Categorical),
        pa.array([1, 2, 1]).dictionary_encode(),
        pl.Series([datetime.time(1), datetime.time(2), datetime.time(4)]),
        np.array([np.datetime64(1, "ns"), 2.0, 3.0], object),
        np.array([np.complex128(1j), 2.0, 3.0], object),
    ],
    ids=["pandas", "Polars", "Arrow", "clock", "date and numbers", "complex object"],
)
def test_other_things_are_not_taken_for_numbers(column):
    with pytest.raises(TypeError, match="not numbers"):
        of.fit([1, 2, 3], column)


def test_pandas_indexes_must_agree():
    x, y = pd.DataFrame(COLUMNS), pd.Series(Y)
    with pytest.raises(ValueError, match="indexes of x and y disagree"):
        of.fit(x, y[::-1])
    with pytest.raises(ValueError, match="indexes of x and weights disagree"):
        of.fit(x, Y, weights=y[::-1] + 6)
    with pytest.raises(ValueError, match="x column 'a' and x column 'b' disagree"):
        of.fit({"a": x["real"], "b": x["count"][::-1]}, Y)
    with pytest.raises(ValueError, match="indexes of x and cv disagree"):
        of.cross_validate(x, y, cv=x["flag"][::-1])


def test_a_series_of_penalties_is_matched_by_name():
    model = of.fit(COLUMNS, Y, l2=pd.Series({"flag": 1, "real": 20, "count": 300}))
    assert_allclose(model.coef, exact_lstsq(A, Y, l2=[0, 20, 300, 1]).x, rtol=1e-13)


def test_repeated_names_are_numbered():
    x = pd.DataFrame(A[:, 1:], columns=["a", "a", "intercept"])
    assert of.fit(x, Y).names == ["intercept", "a", "a [2]", "intercept [2]"]


def test_a_series_with_a_row_called_columns_is_one_column():
    x = pd.Series([1.0, 2, 4], index=["rows", "columns", "cells"])
    assert_allclose(of.fit(x, [3, 5, 9]).coef, [1, 2], rtol=1e-14)


def test_several_targets_are_matched_by_name():
    y = pd.DataFrame({"up": 2.0 * np.arange(12), "down": -1.0 * np.arange(12)})
    model = of.fit(np.arange(12), y)
    assert_allclose(model.residuals(np.arange(12), y[["down", "up"]]), 0, atol=1e-13)
