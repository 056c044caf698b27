"""Fit a folder of Parquet files a batch at a time, skipping nulls. Needs pyarrow and tqdm."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]
from tqdm.auto import tqdm

import orthofit as of

INPUTS, TARGET = ["distance", "minutes"], "fare"
BATCH_ROWS = 100_000


def write_data(folder: Path) -> None:
    """Save a year of trips that cost 3 + 1.5 distance + 0.4 minutes + noise; 1% lack a fare."""
    rng, trips = np.random.default_rng(0), 20_000
    for month in range(1, 13):
        distance = rng.gamma(2, 2, trips)
        minutes = 2 * distance + rng.gamma(2, 3, trips)
        fare = 3 + 1.5 * distance + 0.4 * minutes + rng.standard_normal(trips)
        fares = pa.array(fare, mask=rng.random(trips) < 0.01)
        table = pa.table({"distance": distance, "minutes": minutes, "fare": fares})
        pq.write_table(table, folder / f"trips-{month:02}.parquet")


def fit_folder(folder: Path) -> of.Fit:
    paths = sorted(folder.glob("*.parquet"))
    rows = sum(pq.read_metadata(path).num_rows for path in paths)
    accumulator = of.Accumulator()
    with tqdm(total=rows, unit="row", unit_scale=True) as bar:
        for path in paths:
            with pq.ParquetFile(path) as file:
                for batch in file.iter_batches(BATCH_ROWS, columns=[*INPUTS, TARGET]):
                    accumulator.add(batch.select(INPUTS), batch[TARGET], missing="drop")
                    bar.update(len(batch))
    return accumulator.fit()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write_data(Path(name))
        print(fit_folder(Path(name)).summary())
