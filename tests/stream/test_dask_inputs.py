"""`orthofit.dask.fit` gives the in-memory answer however its inputs are held and chunked."""

from collections import Counter

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.callbacks import Callback
from numpy.testing import assert_allclose

import orthofit as of
from orthofit.dask import fit
from orthofit.sklearn import LinearRegression
from support import exact_lstsq, one, run_python, seeded

ROWS = 120
NAMES = ["a", "b", "c"]
RNG = seeded("dask")
X = RNG.standard_normal((ROWS, 3)) + np.array([0, 5, -2])
Y = 1 + X @ [2, -3, 4] + RNG.standard_normal(ROWS)
W = RNG.uniform(0.5, 2, ROWS)
TABLE = pd.DataFrame(np.column_stack([X, Y, W]), columns=[*NAMES, "y", "w"])


def check(model, x=X, y=Y, **options):
    exact = exact_lstsq(one(x), y, **options)
    assert_allclose(model.coef, exact.x, rtol=1e-12)
    assert_allclose(model.rss, float(exact.rss), rtol=1e-12)
    assert model.nobs == len(y)


def array(values, rows):
    return da.from_array(np.asarray(values), chunks=(rows, -1)[: values.ndim])


def unsized(values, rows):
    return array(values, rows)[array(np.ones(len(values), bool), rows)]


def frame(values, rows):
    ends = np.cumsum([0, *rows])
    pieces = [values.iloc[ends[i] : ends[i + 1]] for i in range(len(rows))]
    return dd.from_delayed([dask.delayed(piece) for piece in pieces], meta=values.iloc[:0])


HOLDERS = {"array": array, "unsized": unsized, "frame": frame, "memory": lambda values, _: values}
CHUNKS = (0, 50, 1, 0, 69)


@pytest.mark.parametrize(
    "y_chunks", [CHUNKS, (20, 20, 0, 40, 40), (7, 113), (120,)], ids=lambda rows: str(rows)
)
@pytest.mark.parametrize("hold_y", HOLDERS)
@pytest.mark.parametrize("hold_x", ["array", "unsized", "frame"])
def test_any_holders_and_chunks(hold_x, hold_y, y_chunks):
    x, y = HOLDERS[hold_x](TABLE[NAMES], CHUNKS), HOLDERS[hold_y](TABLE["y"], y_chunks)
    model = fit(x, y, weights=HOLDERS[hold_y](TABLE["w"], CHUNKS))
    check(model, weights=W)
    assert model.names[1:] == (NAMES if hold_x == "frame" else ["x0", "x1", "x2"])


@pytest.mark.parametrize("hold", ["array", "unsized", "frame"])
def test_only_y_is_lazy(hold):
    check(fit(TABLE[NAMES], HOLDERS[hold](TABLE["y"], CHUNKS)))


@pytest.mark.parametrize("rows", [1, 13, 120])
def test_chunked_columns_and_several_targets(rows):
    targets = np.column_stack([Y, W])
    model = fit(da.from_array(X, chunks=(rows, 2)), da.from_array(targets, chunks=(50, 1)))
    for k in range(2):
        assert_allclose(model.coef[:, k], exact_lstsq(one(X), targets[:, k]).x, rtol=1e-12)


def test_masks_survive_chunked_columns():
    masked = np.ma.array(X, mask=np.zeros(X.shape, bool))
    masked[7, 2] = np.ma.masked
    x = da.from_array(masked, chunks=(40, 1), asarray=False)
    check(fit(x, Y, missing="drop"), np.delete(X, 7, 0), np.delete(Y, 7))


def test_a_basis_and_a_penalty():
    t = X[:, 0]
    model = fit(array(t, 9), array(Y, 9), basis=of.Polynomial(2) + (lambda t: np.sin(t)), l2=3.0)
    check(model, np.column_stack([t, t * t, np.sin(t)]), l2=[0, 3, 3, 3])


def test_the_lasso_soft_thresholds_one_column():
    t = X[:, 1]
    model = fit(array(t, 9), array(Y, 9), intercept=False, l1=40.0)
    assert_allclose(model.coef, [(t @ Y - 20 * np.sign(t @ Y)) / (t @ t)], rtol=1e-12)


def test_dependent_columns_warn_the_caller_and_get_the_shortest_solution():
    x = np.array([[1.0, 2], [2, 4], [3, 6], [4, 8]])
    with pytest.warns(Warning, match="rank 1 for 2 columns") as caught:
        model = fit(array(x, 2), [1, 3, 2, 5], intercept=False)
    assert_allclose(model.coef, [0.22, 0.44], rtol=1e-13)
    assert caught[0].filename == __file__


def test_partitions_with_columns_in_another_order():
    pieces = [TABLE[NAMES][:60], TABLE[NAMES[::-1]][60:]]
    x = dd.from_delayed(list(map(dask.delayed, pieces)), meta=pieces[0][:0], verify_meta=False)
    check(fit(x, Y))


def test_filtered_parquet_files(tmp_path):
    dd.from_pandas(TABLE.assign(note="text"), npartitions=6).to_parquet(tmp_path)
    table = dd.read_parquet(tmp_path)
    table, kept = table[table["w"] > 1], W > 1
    check(fit(table[NAMES], table["y"], weights=table["w"]), X[kept], Y[kept], weights=W[kept])
    check(fit(table[NAMES], Y[kept]), X[kept], Y[kept])


def test_x_and_y_in_separate_parquet_folders(tmp_path):
    dd.from_pandas(TABLE, npartitions=6).to_parquet(tmp_path / "x")
    dd.from_pandas(TABLE[["y"]], npartitions=6).to_parquet(tmp_path / "y")
    check(fit(dd.read_parquet(tmp_path / "x")[NAMES], dd.read_parquet(tmp_path / "y")["y"]))


def join(method=None):
    keyed = TABLE.assign(key=range(ROWS))
    left = dd.from_pandas(keyed[[*NAMES, "key"]], npartitions=4)
    right = dd.from_pandas(keyed[["y", "key"]][::-1].reset_index(drop=True), npartitions=3)
    return left.merge(right, on="key", shuffle_method=method, broadcast=False)


@pytest.mark.filterwarnings("error::UserWarning")
def test_rows_stay_paired_through_a_join():
    joined = join()
    check(fit(joined[NAMES] * 2, joined["y"]), 2 * X)
    check(fit(joined[NAMES], joined["y"].repartition(npartitions=2)))
    table = joined[[*NAMES, "y"]].values
    check(fit(table[:, :3], table[:, 3]))


@pytest.mark.parametrize("convert", [lambda y: y, lambda y: y.values], ids=["series", "array"])
def test_arrays_made_separately_from_a_join_are_refused(convert):
    joined = join("disk")
    with pytest.raises(ValueError, match=r"x comes from a join.*y is not from the same run"):
        fit(joined[NAMES].values, convert(joined["y"]))


@pytest.mark.parametrize("function", [of.solve, of.lstsq, of.fit, LinearRegression().fit])
def test_what_computes_each_input_apart_refuses_a_join(function):
    joined = join("disk")
    with pytest.raises(ValueError, match="compute the DataFrame, and then take its columns"):
        function(joined[NAMES].values, joined["y"].values)


@pytest.mark.parametrize("method", ["compute", "persist"])
def test_a_target_from_an_earlier_run_of_a_join_is_refused(method):
    joined = join("disk")
    with pytest.raises(ValueError, match="persist the DataFrame"):
        fit(joined[NAMES], getattr(joined["y"], method)())
    joined = joined.persist()
    check(fit(joined[NAMES], getattr(joined["y"], method)()))


def test_after_a_sort_unique_labels_pair_the_rows():
    keys = np.random.default_rng(0).permutation(ROWS)
    frame = dd.from_pandas(TABLE.assign(key=keys, tied=keys // 3), npartitions=4)
    unique, tied = (frame.set_index(name, shuffle_method="disk") for name in ("key", "tied"))
    check(fit(unique[NAMES], unique["y"].compute()))
    with pytest.raises(ValueError, match="repeats labels"):
        fit(tied[NAMES], tied["y"].compute())


READS = Counter()


def read_part(number):
    READS[number] += 1
    return TABLE[30 * number :][:30]


def read_block(number):
    return read_part(number).to_numpy()


def source_array(rows):
    blocks = [dask.delayed(read_block)(number) for number in range(4)]
    return da.concatenate([da.from_delayed(block, (rows, 5), float) for block in blocks])


def source_frame():
    return dd.from_map(read_part, range(4), meta=TABLE[:0])


@pytest.mark.parametrize(
    ("source", "split"),
    [
        (lambda: source_array(30), lambda z: (z[:, :3], z[:, 3], z[:, 4])),
        (lambda: source_array(30), lambda z: (z[:, :3], z[:, 3].rechunk(50), W)),
        (lambda: source_array(np.nan), lambda z: (z[:, :3], z[:, 3], z[:, 4])),
        (lambda: source_array(np.nan), lambda z: (z[:, :3], Y, z[:, 4])),
        (source_frame, lambda z: (z[NAMES], z["y"], z["w"])),
        (source_frame, lambda z: (z[NAMES] + 0, z["y"] * 1, W)),
        (source_frame, lambda z: (z[NAMES], z["y"].repartition(npartitions=2), z["w"])),
    ],
)
def test_a_shared_source_is_read_once(source, split):
    x, y, weights = split(source())
    READS.clear()
    check(fit(x, y, weights=weights, scheduler="sync"), weights=W)
    assert READS == {0: 1, 1: 1, 2: 1, 3: 1}


@pytest.mark.parametrize("y_in_memory", [False, True])
@pytest.mark.parametrize("hold", ["array", "unsized", "frame"])
def test_few_results_are_held_at_once(hold, y_in_memory):
    chunks, held = (1,) * ROWS, []
    rows = da.arange(ROWS, chunks=1)
    table = rows.map_blocks(lambda i: TABLE.to_numpy()[i], new_axis=1, chunks=(1, 5), dtype=float)
    if hold == "frame":
        table = dd.from_map(lambda i: TABLE[i : i + 1], range(len(chunks)), meta=TABLE[:0])
        x, y = table[NAMES], table["y"]
    else:
        table = table[rows >= 0] if hold == "unsized" else table
        x, y = table[:, :3], table[:, 3]

    def count_chunks(key, result, graph, state, worker):
        values = state["cache"].values()
        held.append(sum(isinstance(v, dict) and "x" in v for v in values))

    with Callback(posttask=count_chunks):
        check(fit(x, Y if y_in_memory else y, scheduler="sync"))
    assert max(held) <= ROWS // 10


def test_tasks_start_no_threads_of_ours():
    code = """
        import dask.array as da, numpy as np, orthofit as of, orthofit.dask, psutil
        x = np.random.default_rng(0).standard_normal((400_000, 10))
        of.set_num_threads(4)
        threads = psutil.Process().num_threads
        before = threads()
        orthofit.dask.fit(da.from_array(x, (200_000, -1), name=False), x[:, 0], scheduler="sync")
        during = threads()
        of.fit(x, x[:, 0])
        print(during == before, threads() > before)
    """
    assert run_python(code) == "True True"


class TestFaults:
    @pytest.mark.parametrize("extra", [-1, 1])
    @pytest.mark.parametrize("hold_y", HOLDERS)
    @pytest.mark.parametrize("hold_x", ["array", "unsized", "frame"])
    def test_unequal_lengths(self, hold_x, hold_y, extra):
        y = HOLDERS[hold_y](pd.Series(np.ones(ROWS + extra)), (60, 60 + extra))
        with pytest.raises(ValueError, match=f"x has 120 rows, but y has {ROWS + extra}"):
            fit(HOLDERS[hold_x](TABLE[NAMES], (60, 60)), y)

    @pytest.mark.parametrize(
        ("hold", "rows"), [("frame", (60, 60)), ("frame", (120,)), ("memory", ())]
    )
    def test_indexes_that_disagree(self, hold, rows):
        with pytest.raises(ValueError, match=r"in chunk \d: the pandas indexes of x and y"):
            fit(frame(TABLE[NAMES], (60, 60)), HOLDERS[hold](TABLE["y"][::-1], rows))

    def test_a_missing_value_is_placed(self):
        table = TABLE.copy()
        table.loc[70, "b"] = np.nan
        table = frame(table, (30,) * 4)
        with pytest.raises(ValueError, match=r"in chunk 2: x column 'b' has a missing .* row 10"):
            fit(table[NAMES], table["y"])
        check(fit(table[NAMES], table["y"], missing="drop"), np.delete(X, 70, 0), np.delete(Y, 70))

    def test_text_is_placed(self):
        with pytest.raises(ValueError, match="in chunk 1: x column 'note' is text that holds"):
            fit(frame(TABLE.assign(note="1.5"), (0, 120)), Y)

    def test_no_observations(self):
        with pytest.raises(ValueError, match="no observations"):
            fit(array(X, 50), array(Y, 50), weights=np.zeros(ROWS))

    @pytest.mark.parametrize("option", [{"l2": -1}, {"l1": np.nan}, {"missing": "skip"}])
    def test_bad_options_are_refused_before_reading(self, option):
        READS.clear()
        with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
            fit(source_frame()[NAMES], Y, **option)
        assert not READS

    @pytest.mark.parametrize(
        ("x", "y", "message"),
        [
            (X, Y, "use orthofit.fit"),
            (dask.delayed(X), Y, "x must be a Dask array"),
            (array(X, 50), 1.0, "y must be a Dask array"),
            (da.ones((ROWS, 2, 2)), Y, "x must be 1-D or 2-D"),
        ],
        ids=["memory", "delayed", "scalar", "3-D"],
    )
    def test_other_inputs(self, x, y, message):
        with pytest.raises((TypeError, ValueError), match=message):
            fit(x, y)


def test_dask_is_an_extra():
    code = """
        import sys, orthofit
        assert "dask" not in sys.modules
        sys.modules["dask"] = None
        try:
            import orthofit.dask
        except ImportError as error:
            print(error)
    """
    assert "orthofit[dask]" in run_python(code)
