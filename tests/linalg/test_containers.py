"""Any container or memory layout gives the answer of a clean copy, and is left untouched."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import orthofit as of
from support import DTYPES, LAYOUTS, gaussian, relative_error, seeded


def assert_solves(a, b, clean_a=None, clean_b=None):
    expected, _, expected_rank, _ = np.linalg.lstsq(
        np.array(a if clean_a is None else clean_a), np.array(b if clean_b is None else clean_b)
    )
    x, _, rank, _ = of.lstsq(a, b)
    found = of.solve(a, b)
    assert rank == found.rank == expected_rank
    for answer in (x, found.x):
        assert type(answer) is np.ndarray
        assert answer.dtype == expected.dtype
        assert answer.flags.writeable
        assert relative_error(answer, expected) < 1000 * np.finfo(expected.dtype).eps


@pytest.mark.parametrize("shape", [(11, 3), (3001, 9), (5, 403), (90, 41)], ids=str)
@pytest.mark.parametrize("dtype", [*DTYPES, "int64", "int16"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_are_read_correctly_and_never_written(layout, dtype, shape):
    rng = seeded(layout, dtype, shape)
    clean_a = (50 * gaussian(rng, shape, np.result_type(dtype, float))).astype(dtype)
    clean_b = clean_a[:, :2] + rng.integers(1, 9, (shape[0], 2)).astype(dtype)
    a, b = LAYOUTS[layout](clean_a), LAYOUTS[layout](clean_b)
    assert_solves(a, b, clean_a, clean_b)
    assert_solves(a, clean_b[:, 0], clean_a)
    assert_array_equal(a, clean_a)
    assert_array_equal(b, clean_b)


def test_weights_and_penalties_are_never_written():
    rng = seeded("options")
    inputs = [gaussian(rng, (50, 3)), gaussian(rng, 50), rng.uniform(1, 2, 50), np.full(3, 2.0)]
    a, b, weights, l2 = copies = [values.copy() for values in inputs]
    of.solve(a, b, weights=weights, l2=l2)
    for copy, original in zip(copies, inputs, strict=True):
        assert_array_equal(copy, original)


@pytest.mark.parametrize("rows", [6, 5000])
def test_broadcast_axes(rows):
    rng = seeded(rows)
    a, b = gaussian(rng, (rows, 3)), gaussian(rng, rows) + 2
    assert_solves(np.broadcast_to(a[0], a.shape), b)
    assert_solves(np.broadcast_to(a[:, :1] + 1, a.shape), b)
    assert_solves(a + 1, np.broadcast_to(2.0, (rows, 2)))


def test_overlapping_views_of_one_buffer():
    series = gaussian(seeded("windows"), 4000).cumsum() % 7
    assert_solves(sliding_window_view(series[:-1], 5), series[5:])
    table = gaussian(seeded("table"), (40, 4))
    assert_solves(table, table)


def test_memory_mapped_file(tmp_path):
    table = gaussian(seeded("file"), (2000, 5)) + 1
    np.save(tmp_path / "table.npy", table)
    mapped = np.load(tmp_path / "table.npy", mmap_mode="r")
    assert_solves(mapped[:, :4], table[:, 4])


def test_masked_array_with_nothing_masked():
    table = gaussian(seeded("mask"), (20, 4))
    assert_solves(np.ma.array(table[:, :3], mask=False), np.ma.array(table[:, 3]))


def test_data_frame_of_nullable_boolean_and_float_columns():
    pd = pytest.importorskip("pandas")
    columns = {"count": [1, 4, 2, 8, 5], "flag": [1, 0, 0, 1, 1], "size": [0.5, 2, 1.5, -1, 3]}
    frame = pd.DataFrame(columns).astype({"count": "Int64", "flag": bool})
    y = [1.0, 2.0, 4.0, 3.0, 7.0]
    assert_solves(frame, pd.Series(y, dtype="Float64"), np.transpose(list(columns.values())), y)


def test_a_null_in_a_data_frame_is_located():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"u": [1.0, 2.0, 4.0], "v": pd.array([1, 3, None], dtype="Int64")})
    with pytest.raises(np.linalg.LinAlgError, match=r"row 2\b.*column 1\b"):
        of.lstsq(frame, [1.0, 2.0, 3.0])


def test_dask_arrays_are_converted_and_not_dispatched():
    da = pytest.importorskip("dask.array")
    table = gaussian(seeded("dask"), (20, 4))
    assert_solves(da.from_array(table[:, :3], chunks=10), da.from_array(table[:, 3], chunks=10))
