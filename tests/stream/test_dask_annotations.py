"""Annotations on a Dask array, such as its retries, still apply when it is fitted."""

import logging

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_allclose

import orthofit.dask

pytestmark = pytest.mark.filterwarnings("error")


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
