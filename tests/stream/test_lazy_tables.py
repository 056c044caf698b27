"""`fit` on Polars' LazyFrames, DuckDB's relations, and Arrow's datasets and streams."""

import inspect
import os
import pickle
import signal
import subprocess
import sys
import threading
import time

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose

import orthofit as of
from orthofit._input import lazy_tables
from support import one, python_command, run_python, seeded

ROWS = 3000


def make_table():
    rng = seeded("trips")
    miles = rng.gamma(2, 2, ROWS)
    # One zone first appears in the last file, and it sorts before the others.
    zone = np.where(np.arange(ROWS) > 2800, "airport", rng.choice(["east", "west"], ROWS))
    fare = 3 + 1.5 * miles + 4 * (zone == "west") + rng.normal(size=ROWS)
    return pa.table(
        {
            "note": [[1]] * ROWS,
            "fare": pa.array(fare, mask=rng.random(ROWS) < 0.05),
            "miles": miles,
            "minutes": 2 * miles + rng.normal(size=ROWS),
            "zone": pa.array(zone, mask=np.arange(ROWS) // 600 == 1),
            "riders": pa.array(rng.integers(1, 5, ROWS), mask=np.arange(ROWS) == 2000),
            "day": (19_000 + np.arange(ROWS) // 10).astype("M8[D]"),
            '^odd."name".*$': rng.normal(size=ROWS),
            "w": rng.uniform(0.5, 2, ROWS),
        }
    )


TABLE = make_table()


class ForeignStream:
    """Some other library's table, which has nothing but the Arrow stream interface."""

    def __init__(self, reader):
        self.reader = reader

    def __arrow_c_stream__(self, requested_schema=None):
        return self.reader.__arrow_c_stream__(requested_schema)


SOURCES = {
    "polars": lambda folder: pl.scan_parquet(folder / "*.parquet"),
    "duckdb": lambda folder: duckdb.connect().read_parquet(str(folder / "*.parquet")),
    "dataset": ds.dataset,
    "scanner": lambda folder: ds.dataset(folder).scanner(),
    "reader": lambda _: TABLE.to_reader(70),
    "foreign": lambda _: ForeignStream(TABLE.to_reader(70)),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trips")
    for part in range(5):
        pq.write_table(TABLE.slice(600 * part, 600), folder / f"{part}.parquet")
    return folder


@pytest.fixture(autouse=True)
def short_batches(monkeypatch):
    monkeypatch.setattr(lazy_tables, "_BATCH_ROWS", 400)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (["fare ~ miles * zone + C(riders) + day"], {}),
        (['fare + w ~ np.log(miles) + `^odd."name".*$`'], {"weights": "riders"}),
        ([["miles", "zone"], "fare"], {"sigma": "w"}),
        (["miles", ["fare", "w"]], {"basis": of.Polynomial(3), "sigma": 2.0}),
        (["fare ~ miles + zone"], {"l2": 30.0, "bounds": (0, 2), "standardize": True}),
        (["fare ~ smooth(miles, domain=(0, 40))"], {}),
        (["fare ~ zone | miles ~ I(minutes + w)"], {}),
        (["miles", "fare"], {"endogenous": "miles", "instruments": ["minutes"], "sigma": "w"}),
    ],
    ids=range(8),
)
def test_a_folder_gives_the_fit_of_its_rows_in_memory(folder, source, arguments, options):
    expected = of.fit(*arguments, data=TABLE, missing="drop", **options)
    found = of.fit(*arguments, data=SOURCES[source](folder), missing="drop", **options)
    found = pickle.loads(pickle.dumps(found))
    assert found.names == expected.names
    for name in ["coef", "nobs", "rss", "r2", "aic"] + ["stderr"] * ("l2" not in options):
        assert_allclose(getattr(found, name), getattr(expected, name), 1e-7, 1e-14, err_msg=name)
    assert_allclose(found.predict(TABLE), expected.predict(TABLE), rtol=1e-7)
    assert str(found.summary()).splitlines()[-4:-2] == str(expected.summary()).splitlines()[-4:-2]


def test_the_fit_is_that_of_numpy_and_remembers_its_weights():
    frame = pl.from_arrow(TABLE).select("fare", "miles", "w").drop_nulls()
    roots = frame["w"].to_numpy() ** 0.5
    a = one(frame["miles"].to_numpy())
    expected = np.linalg.lstsq(a * roots[:, None], frame["fare"].to_numpy() * roots)[0]
    model = of.fit("fare ~ .", frame.lazy(), weights="w")
    assert_allclose(model.coef, expected, rtol=1e-12)
    assert model.influence(frame).leverage.sum() == pytest.approx(2)
    known = of.fit("fare ~ .", frame.with_columns(w=1 / roots).lazy(), sigma="w")
    assert_allclose(known.coef, expected, rtol=1e-12)


@pytest.mark.parametrize("terms", ["miles", "1 | miles ~ minutes"])
def test_min_obs_counts_all_the_batches(terms):
    options = {"missing": "drop", "min_obs": ROWS}
    model = of.fit(f"fare + w ~ {terms}", data=TABLE.to_reader(70), **options)
    assert model.nobs.tolist() == [ROWS - TABLE["fare"].null_count, ROWS]
    assert np.isnan(model.coef[:, 0]).all() and np.isfinite(model.coef[:, 1]).all()
    with pytest.warns(RankWarning, match="min_obs"):
        of.fit("fare ~ miles", data=TABLE.to_reader(70), **options)


def test_columns_that_the_model_does_not_use_are_not_computed():
    frame = pl.from_arrow(TABLE).lazy().with_columns(bad=pl.col("zone").cast(pl.Int64))
    assert of.fit("w ~ miles", data=frame).nobs == ROWS
    query = "select range as x, range % 7 as y, error('read') as bad from range(50)"
    assert of.fit("y ~ x", data=duckdb.connect().sql(query)).nobs == 50


def test_a_dataset_keeps_its_partitions_and_its_filter(tmp_path):
    table = TABLE.drop_null()
    ds.write_dataset(table, tmp_path, format="parquet", partitioning=["zone"])
    dataset = ds.dataset(tmp_path, partitioning=["zone"])
    is_short = ds.field("miles") < 5
    for lazy, rows in ((dataset, table), (dataset.filter(is_short), table.filter(is_short))):
        expected = of.fit("fare ~ miles + zone", data=rows).coef
        assert_allclose(of.fit("fare ~ miles + zone", data=lazy).coef, expected, rtol=1e-10)


def test_a_progress_bar_counts_the_rows(capsys):
    of.fit("w ~ miles", data=TABLE.to_reader(70), progress=True)
    assert "3.00krow" in capsys.readouterr().err


def reader_of(batches, schema=TABLE.schema):
    return pa.RecordBatchReader.from_batches(schema, batches)


def untouched():
    raise AssertionError("a row was read")
    yield


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["w ~ miles"], {"cov_type": "HC1"}, "cov_type='HC1' needs a second look"),
        (["w ~ miles"], {"cov_type": "HAC", "time": "day"}, "cov_type='HAC' needs a second look"),
        (["w ~ miles"], {"cluster": "zone"}, "cluster needs a second look"),
        (["w ~ miles"], {"loss": "absolute"}, "needs a second look"),
        (["w ~ miles | zone"], {}, "fixed effects needs a second look"),
        (["miles", "w"], {"absorb": "zone"}, "fixed effects needs a second look"),
        (["miles", "w"], {"basis": of.Spline(5)}, "knots and domain"),
        (["w ~ mile"], {}, "no column 'mile'; did you mean 'miles'"),
        (["miles", "w"], {"weights": "ww"}, "no column 'ww'"),
        (["miles", "w"], {"weights": np.ones(ROWS)}, "weights must be the name"),
        (["miles", "w"], {"sigma": np.ones(ROWS)}, "sigma must be a number or the name"),
        (["miles", np.ones(ROWS)], {}, "y must name its columns"),
        (["~ miles"], {}, "has no target"),
        (["w ~ miles"], {"l2": -1}, "l2"),
        (["w ~ miles"], {"missing": "skip"}, "missing must be"),
    ],
)
def test_what_a_stream_cannot_do_is_refused_before_it_is_read(arguments, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        of.fit(*arguments, data=reader_of(untouched()), **options)


def test_no_option_of_fit_is_overlooked():
    """A lazy table leaves `fit` early, so a new option must be honoured or refused on that path."""
    honoured = "x y data basis intercept weights sigma l2 l1 bounds standardize missing min_obs"
    refused = "absorb loss tuning quantile sigma_x cov_type cluster lags time panel"
    considered = {*honoured.split(), *refused.split(), "endogenous", "instruments", "progress"}
    assert set(inspect.signature(of.fit).parameters) == considered


@pytest.mark.parametrize("term", ["center(miles)", "miles.shift()", "spline(miles, 5)"])
def test_a_term_that_needs_other_rows_is_refused(term):
    with pytest.raises(ValueError, match="stream"):
        of.fit(f"w ~ {term}", data=pl.from_arrow(TABLE).lazy(), missing="drop")


@pytest.mark.parametrize("source", SOURCES)
def test_everything_else_wants_its_rows_in_memory(folder, source):
    model = of.fit("w ~ miles", data=TABLE)
    for call in (
        model.predict,
        lambda table: of.fit(table, np.ones(ROWS)),
        lambda table: of.cross_validate("w ~ miles", data=table),
        lambda table: of.fit_by("miles", "w", "zone", data=table),
        lambda table: of.Accumulator("w ~ miles").add(table),
    ):
        with pytest.raises(TypeError, match="only fit reads a lazy table"):
            call(SOURCES[source](folder))


def test_a_batch_whose_columns_change_is_refused(tmp_path):
    first, second = pa.table({"x": [1.0, 2.0], "y": [1.0, 3.0]}), pa.table({"x": ["a"], "y": [1.0]})
    for later in (second, first.rename_columns(["y", "x"]), first.select(["x"])):
        reader = reader_of(first.to_batches() + later.to_batches(), first.schema)
        with pytest.raises((ValueError, TypeError), match=r"(?i)columns of the stream|schema"):
            of.fit("y ~ x", data=reader)
    pq.write_table(first, tmp_path / "0.parquet")
    pq.write_table(second, tmp_path / "1.parquet")
    with pytest.raises(pl.exceptions.PolarsError, match=r"(?i)type"):
        of.fit("y ~ x", data=SOURCES["polars"](tmp_path))


def test_a_stream_that_fails_part_way_gives_no_fit(tmp_path):
    def failing():
        yield from TABLE.to_batches(500)[:3]
        raise OSError("the disk is gone")

    for stream in (reader_of(failing()), ForeignStream(reader_of(failing()))):
        with pytest.raises((OSError, pa.ArrowException), match="the disk is gone"):
            of.fit("w ~ miles", data=stream)
    for part in range(3):
        pq.write_table(TABLE, tmp_path / f"{part}.parquet")
    (tmp_path / "2.parquet").write_bytes((tmp_path / "2.parquet").read_bytes()[:-100])
    failures = (OSError, pa.ArrowException, duckdb.Error, pl.exceptions.PolarsError)
    for source in ("polars", "duckdb", "dataset"):
        with pytest.raises(failures):
            of.fit("w ~ miles", data=SOURCES[source](tmp_path))
    query = "select range x, if(range < 2000000, range % 7, error('late')) y from range(3000000)"
    # On several threads, DuckDB 1.5 sometimes reports an interruption in place of its cause.
    connection = duckdb.connect(config={"threads": 1})
    with pytest.raises(failures, match="late"):
        of.fit("y ~ x", data=connection.sql(query))


def test_a_polars_that_would_hide_a_failure_is_refused(monkeypatch):
    monkeypatch.setattr(pl, "__version__", "1.36.1")
    with pytest.raises(ImportError, match=r"Polars 1\.37"):
        of.fit("w ~ miles", data=pl.from_arrow(TABLE).lazy())


def test_a_fault_says_where_it_is():
    with pytest.raises(ValueError, match=r"from row 2,000: x column 'riders'.* at row 0"):
        of.fit("w ~ riders", data=TABLE.to_reader(500))
    reader = TABLE.to_reader()
    of.fit("w ~ miles", data=reader)
    with pytest.raises(ValueError, match=r"no rows.*a stream that was already read"):
        of.fit("w ~ miles", data=reader)
    with pytest.raises(ValueError, match=r"no observations.*'zone' has only missing"):
        of.fit("w ~ zone", data=TABLE.slice(600, 600).to_reader(), missing="drop")
    with pytest.raises(ValueError, match="2 columns named 'w'"):
        of.fit("w ~ miles", data=TABLE.append_column("w", TABLE["w"]).to_reader())


@pytest.mark.parametrize("held", [TABLE, TABLE.to_batches()[0], pl.from_arrow(TABLE), pd.Series()])
def test_a_table_in_memory_is_not_taken_for_a_stream(held):
    assert not lazy_tables.is_lazy_table(held)


PRELUDE = """
    import itertools
    import duckdb, numpy as np, polars as pl, pyarrow as pa, pyarrow.dataset as ds
    import orthofit as of

    def source(copies):
        files = [{path!r}] * copies
        if {kind!r} == "polars":
            return pl.scan_parquet(files)
        if {kind!r} == "duckdb":
            connection = duckdb.connect(config=dict(threads=2))
            return connection.execute("set enable_progress_bar = false").read_parquet(files)
        return ds.dataset(files)
"""
TWO_THREADS = {"POLARS_MAX_THREADS": "2", "OMP_NUM_THREADS": "2"}


@pytest.fixture(scope="module")
def large_file(tmp_path_factory):
    """A file of 16 MB."""
    path = tmp_path_factory.mktemp("large") / "rows.parquet"
    columns = dict(zip("abcy", seeded("large").random((4, 500_000)), strict=True))
    pq.write_table(pa.table(columns), path, 125_000, compression=None, use_dictionary=False)
    return str(path)


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
@pytest.mark.parametrize("kind", ["polars", "duckdb", "dataset"])
def test_ten_times_the_rows_take_no_more_memory(large_file, kind):
    measure = """
    for copies in (8, 80):
        assert of.fit("y ~ a + b + c", data=source(copies)).nobs == copies * 500_000
        print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
    """
    code = PRELUDE.format(path=large_file, kind=kind) + measure
    small, large = (int(kb) / 1000 for kb in run_python(code, env=TWO_THREADS, timeout=300).split())
    # The second table has 1,150 MB more than the first. The allowance is for reading ahead.
    assert large - small < 250


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
@pytest.mark.parametrize("kind", ["polars", "duckdb", "dataset"])
def test_ctrl_c_stops_the_fit(large_file, kind):
    work = """
    def announced(rows):
        if not started:
            started.append(print("started", flush=True))
        return rows

    started = []
    try:
        of.fit("a", "y", data=source(5000), basis=announced)
    except KeyboardInterrupt:
        print("interrupted", flush=True)
    print(of.fit("y ~ a", data=source(1)).nobs, flush=True)
    """
    command = python_command(PRELUDE.format(path=large_file, kind=kind) + work)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        watchdog = threading.Timer(60, child.kill)
        watchdog.start()
        try:
            assert child.stdout.readline() == "started\n"
            time.sleep(0.3)
            child.send_signal(signal.SIGINT)
            assert child.stdout.read() == "interrupted\n500000\n"
            assert child.wait() == 0
        finally:
            watchdog.cancel()
            child.kill()
