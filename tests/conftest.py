"""The fixtures that several folders share."""

import os

import pytest

# No test opens a window.
os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """A Dask cluster of two processes, on the loopback address alone."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path_factory.mktemp("cluster"),
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
