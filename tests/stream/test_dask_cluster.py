"""`orthofit.dask.fit` on worker processes, which this module starts on loopback and stops."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from orthofit.dask import fit
from support import one, seeded

CHUNKS, ROWS = 20, 5000
PATIENCE = 60


def make_reader(gate=None):
    """A closure, which workers get by value. With `gate`, the eleventh read waits there once."""

    def read(number):
        if gate is not None:
            (gate / f"read-{number}").touch()
            if len(list(gate.glob("read-*"))) > CHUNKS // 2 and not (gate / "open").exists():
                (gate / f"waiting-{os.getpid()}").touch()
                deadline = time.monotonic() + PATIENCE
                while not (gate / "open").exists() and time.monotonic() < deadline:
                    time.sleep(0.01)
        rows = np.random.default_rng(number).standard_normal((ROWS, 4))
        rows[:, 3] += 1 + rows[:, :3] @ [2, -3, 4]
        return rows

    return read


def lazy_table(gate=None):
    read = make_reader(gate)
    return da.map_blocks(
        lambda block_id: read(block_id[0]), chunks=((ROWS,) * CHUNKS, (4,)), meta=np.empty((0, 0))
    )


TABLE = np.vstack(list(map(make_reader(), range(CHUNKS))))
EXPECTED = np.linalg.lstsq(one(TABLE[:, :3]), TABLE[:, 3], rcond=None)[0]


def test_only_triangles_move(client):
    def received(dask_worker):
        """How many results move is the scheduler's choice, so this is the size of each."""
        log = dask_worker.transfer_incoming_log
        sizes = [entry["total"] / len(entry["keys"]) for entry in log]
        log.clear()
        return max(sizes, default=0)

    read = make_reader()
    table = dd.from_map(
        lambda number: pd.DataFrame(read(number), columns=list("abcy")), range(CHUNKS)
    )
    client.run(received)
    model = fit(table[["a", "b", "c"]], table["y"], scheduler=client)
    assert_allclose(model.coef, EXPECTED, rtol=1e-12)
    assert model.names == ["intercept", "a", "b", "c"]
    assert max(client.run(received).values()) < ROWS  # an eighth of a chunk's column


def test_a_lambda_basis_and_targets_in_memory(client):
    x = lazy_table()[:, 0]
    x = x[da.isfinite(x)]
    y = TABLE[:, 3] + seeded("cluster").standard_normal(len(TABLE))
    model = fit(x, y, basis=lambda t: np.column_stack([t, np.cos(t) + t * t]), scheduler=client)
    t = TABLE[:, 0]
    design = one(t, np.cos(t) + t * t)
    expected = design @ np.linalg.lstsq(design, y, rcond=None)[0]
    assert_allclose(model.predict(t), expected, rtol=0, atol=1e-11)


def test_persisted_frames_cut_differently(client):
    table = pd.DataFrame(TABLE, columns=list("abcy"))
    x = client.persist(dd.from_pandas(table[["a", "b", "c"]], npartitions=4))
    y = dd.repartition(table["y"], [0, 10, 20, 30, len(table) - 1])
    with dask.config.set(scheduler=client):
        assert_allclose(fit(x, y).coef, EXPECTED, rtol=1e-12)


def test_rows_stay_paired_through_a_join_or_are_refused(client):
    table = pd.DataFrame(TABLE, columns=list("abcy")).assign(key=range(len(TABLE)))
    left = dd.from_pandas(table[["a", "b", "c", "key"]], npartitions=4)
    right = dd.from_pandas(table[["y", "key"]][::-1].reset_index(drop=True), npartitions=3)
    joined = left.merge(right, on="key", shuffle_method="p2p", broadcast=False)
    x, y = joined[["a", "b", "c"]], joined["y"]
    assert_allclose(fit(x, y, scheduler=client).coef, EXPECTED, rtol=1e-12)
    with pytest.raises(ValueError, match="not from the same run"):
        fit(x.values, y.values, scheduler=client)


def test_an_error_names_its_chunk(client):
    y = TABLE[:, 3].copy()
    y[3 * ROWS + 5] = np.inf
    with pytest.raises(ValueError, match="in chunk 3: y has inf at row 5"):
        fit(lazy_table()[:, :3], y, scheduler=client)


def test_a_worker_ended_midway_changes_nothing(client, tmp_path):
    def run(gate):
        table = lazy_table(gate)
        return fit(table[:, :3], table[:, 3], scheduler=client)

    undisturbed = run(None)
    processes = [nanny.process.process for nanny in client.cluster.workers.values()]
    with ThreadPoolExecutor(1) as background:
        running = background.submit(run, tmp_path)
        deadline = time.monotonic() + PATIENCE
        while not (waiting := [p for p in processes if (tmp_path / f"waiting-{p.pid}").exists()]):
            assert time.monotonic() < deadline and not running.done()
            time.sleep(0.01)
        victim = waiting[0]
        client.sync(victim.kill)
        client.sync(victim.join, PATIENCE)
        (tmp_path / "open").touch()
        model = running.result(PATIENCE)

    assert not victim.is_alive()
    assert model.nobs == CHUNKS * ROWS
    assert_array_equal(model.coef, undisturbed.coef)
    assert_allclose(model.coef, EXPECTED, rtol=1e-12)
