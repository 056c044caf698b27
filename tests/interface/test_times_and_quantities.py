"""Dates, durations and physical quantities keep their units, and unlike units do not mix."""

import itertools

import astropy.units as u
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import orthofit as of
from support import noise, one

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")


DAYS = pd.date_range("2024-01-01", periods=5)
KINDS = {"naive": DAYS, "Tokyo": DAYS.tz_localize("Asia/Tokyo"), "durations": DAYS - DAYS[0]}
HOLDERS = [pd.DataFrame, lambda x: pl.from_pandas(pd.DataFrame(x)), pa.table]


class TestTimes:
    @pytest.mark.parametrize("hold", HOLDERS, ids=["pandas", "Polars", "Arrow"])
    @pytest.mark.parametrize("days", [*KINDS.values(), list(DAYS.date)], ids=[*KINDS, "dates"])
    def test_the_solvers_count_days(self, hold, days):
        a, y = hold({"one": np.ones(5), "day": days}), 2 * np.arange(5)
        for x in (
            of.solve(a, y).x,
            of.lstsq(a, y)[0],
            of.pinv(a) @ y,
            of.polyfit(a["day"], y, 1)[::-1],
        ):
            assert x[1] == pytest.approx(2)

    @pytest.mark.parametrize("hold", [*HOLDERS, lambda x: {"t": list(x["t"])}])
    @pytest.mark.parametrize(("first", "second"), list(itertools.permutations(KINDS, 2)))
    def test_kinds_do_not_mix(self, hold, first, second):
        a, b, y = hold({"t": KINDS[first]}), hold({"t": KINDS[second]}), noise(5)
        for mix in (
            lambda: of.fit(a, y).predict(b),
            lambda: of.Accumulator().add(a, y).add(b, y),
            lambda: of.Accumulator().add(a, y).merge(of.Accumulator().add(b, y)),
            lambda: of.fit(y, a).residuals(y, b),
            lambda: of.fit(a, y, basis=of.Gaussian(b, 1)),
            lambda: of.fit({"t": [KINDS[first][0], KINDS[second][1]]}, [1, 2]),
        ):
            with pytest.raises(ValueError, match="column 't' holds"):
                mix()

    def test_zones_do_mix(self):
        model = of.fit(KINDS["Tokyo"], np.arange(5))
        assert_allclose(model.predict(KINDS["Tokyo"].tz_convert("UTC")), np.arange(5), atol=1e-9)


class TestUnits:
    a, y = one(np.arange(5.0)) * u.s, noise(5) * u.m

    @pytest.mark.parametrize("plain", [None, 0, 1])
    def test_lstsq_gives_what_numpy_gives(self, plain):
        given = [each.value if j == plain else each for j, each in enumerate((self.a, self.y))]
        for ours, theirs in zip(of.lstsq(*given), np.linalg.lstsq(*given), strict=True):
            assert u.allclose(ours, theirs) and u.Quantity(ours).unit == u.Quantity(theirs).unit

    def test_pinv_and_a_tolerance(self):
        assert of.pinv(self.a).unit == 1 / u.s
        assert u.allclose(of.pinv(self.a), np.linalg.pinv(self.a), atol=1e-15 / u.s)
        assert (
            of.matrix_rank(self.a, 2000 * u.ms) == np.linalg.matrix_rank(self.a, 2000 * u.ms) == 1
        )

    def test_a_model_refuses_another_unit(self):
        with pytest.raises(ValueError, match="'t' holds quantities in ms"):
            of.fit({"t": self.a[:, 1]}, self.y).predict({"t": self.a[:, 1].to(u.ms)})
