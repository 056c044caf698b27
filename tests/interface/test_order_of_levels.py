"""Levels that are held as text, such as durations, are still in the order of their values."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import orthofit as of
from support import seeded

HOURS = [-49, -3, 2, 10, 24, 48, 240]
DURATIONS = [datetime.timedelta(hours=hours) for hours in HOURS]
NANOSECONDS = np.array([-20, -3, 900, 1000, 1001, 10_001, 2 * 10**14 + 1, 10**15 + 1], "m8[ns]")
CLOCKS_GO_BACK = pd.date_range("2021-11-07 04:45", periods=5, freq="30min", tz="UTC")

ASCENDING = {
    "objects": np.array(DURATIONS),
    "numpy": np.array(HOURS, "m8[h]"),
    "numpy, in nanoseconds": NANOSECONDS,
    "pandas": pd.Series(DURATIONS),
    "pandas, in nanoseconds": pd.Series(NANOSECONDS),
    "polars": pl.Series(DURATIONS),
    "arrow": pa.array(DURATIONS),
    "fractions of a second": pd.Series(pd.to_timedelta([0, 50, 500, 1000, 10_000], "ms")),
    "times of day": np.array([datetime.time(hour) for hour in (0, 9, 10, 23)]),
    "zoned times": pd.Series(CLOCKS_GO_BACK.tz_convert("America/New_York")),
    "intervals": pd.Series(pd.IntervalIndex.from_breaks([-np.inf, -2, -1, 5, 10, 1e20])),
}


def rows_at(column, ranks):
    """A table whose target is the rank of each row's level."""
    if isinstance(column, pd.Series):
        return pd.DataFrame({"g": column.array[ranks], "y": ranks * 1.0})
    return {"g": column.take(ranks) if hasattr(column, "take") else column[ranks], "y": ranks * 1.0}


@pytest.mark.parametrize("kind", ASCENDING)
def test_the_least_value_is_the_reference_and_the_rest_ascend(kind):
    column = ASCENDING[kind]
    ranks = seeded(kind).permutation(np.arange(3 * len(column)) % len(column))
    expected = np.arange(len(column))
    assert_allclose(of.fit("y ~ C(g)", data=rows_at(column, ranks)).coef, expected, atol=1e-12)
    by_group = of.fit_by("y ~ 1", data=rows_at(column, ranks), by="g")
    assert_allclose(np.ravel(by_group.coef), expected, atol=1e-12)

    # A stream meets one level at a time, and is stored in between.
    stream = of.Accumulator("y ~ C(g)")
    for rank in dict.fromkeys(ranks):
        stream = pickle.loads(pickle.dumps(stream.add(rows_at(column, np.full(3, rank)))))
    assert_allclose(stream.fit().coef, expected, atol=1e-12)


def test_other_text_is_in_alphabetical_order():
    texts = ["10 days", "2 days", "2021-13-01 00:00:00+00:00", "b10", "b2"]
    ranks = np.arange(10) % 5
    model = of.fit("y ~ C(g)", data=rows_at(np.array(texts), ranks))
    assert model.names[1:] == [f"C(g)[T.{text}]" for text in texts[1:]]
