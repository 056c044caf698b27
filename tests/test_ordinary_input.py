"""Input that looks odd to a program and ordinary to its owner."""

import datetime
import logging

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from astropy.table import MaskedColumn, QTable, Table
from distributed import Client
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model

import orthofit as of
import orthofit.dask
from orthofit import sklearn as estimators
from support import noise, one, run_python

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


@pytest.mark.parametrize("fuse", [False, None])
def test_dask_annotations_reach_the_scheduler(fuse, tmp_path):
    def flaky(block):
        if len(block) and not (marker := tmp_path / str(block[0])).exists():
            marker.touch()
            raise OSError("try again")
        return block

    with dask.annotate(retries=3):
        x = da.arange(40.0, chunks=10).map_blocks(flaky, meta=np.empty(0))
    with (
        dask.config.set({"optimization.fuse.active": fuse}),
        Client(
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs=logging.CRITICAL,
        ),
    ):
        assert_allclose(orthofit.dask.fit(x, 2 * x).coef, [0, 2])


def test_the_estimators_claim_no_array_api_support():
    code = """
        from sklearn.utils.estimator_checks import check_estimator
        from orthofit.sklearn import Ridge, RidgeCV
        for model in (Ridge(), RidgeCV()):
            assert not model.__sklearn_tags__().array_api_support
            check_estimator(model)
        print("passed")
    """
    assert run_python(code, env={"SCIPY_ARRAY_API": "1"}) == "passed"


def test_the_solvers_and_folds_read_int128():
    column, y = pl.Series("a", range(10), dtype=pl.Int128), np.arange(10) * 2.0
    assert_allclose([of.solve(column.to_frame(), y).x, of.lstsq(column.to_frame(), y)[0]], 2)
    assert_allclose(of.polyfit(column, y, 1), [2, 0], atol=1e-14)
    assert_allclose(of.cross_validate(column, y, cv=column // 2).validation_error, 0, atol=1e-25)
