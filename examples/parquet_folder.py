"""Fit a folder of Parquet files a batch at a time, skipping nulls. Needs Polars and tqdm."""

import tempfile

import numpy as np
import polars as pl

import orthofit as of

with tempfile.TemporaryDirectory() as folder:
    # A year of trips that cost 3 + 1.5 miles + noise, of which 1% lack a fare.
    rng = np.random.default_rng(0)
    for month in range(12):
        miles = rng.gamma(2, 2, 20_000)
        fare = np.where(rng.random(20_000) < 0.01, np.nan, rng.normal(3 + 1.5 * miles))
        pl.DataFrame({"miles": miles, "fare": fare}).write_parquet(f"{folder}/{month}.parquet")

    trips = pl.scan_parquet(f"{folder}/*.parquet")
    print(of.fit("fare ~ miles", data=trips, missing="drop", progress=True).summary())
