"""Contests on data where it lives: cubes, folders of Parquet files, and thousands of targets."""

import atexit
import shutil
import tempfile
import warnings
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from benches.contest import Case, Contest

FILE_ROWS = 2_000_000
NUMBERS = ["miles", "minutes", "riders"]
USED = [*NUMBERS, "fare"]
FORMULA = f"fare ~ {' + '.join(NUMBERS)}"


def per_target(rows: int = 2000, columns: int = 500, targets: int = 5000) -> Contest:
    """Both sides choose among 13 ridges on five folds, and then fit all the rows."""
    from himalaya.ridge import RidgeCV

    from orthofit import cross_validate

    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, columns), np.float32)
    strengths = 10 ** rng.uniform(-2.5, -0.5, targets)
    y = x @ (rng.standard_normal((columns, targets)) * strengths).astype(np.float32)
    y += rng.standard_normal(y.shape, np.float32)
    grid = np.geomspace(1, 1e6, 13)
    folds = np.arange(rows) * 5 // rows

    def ours() -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*at the edge of its grid")
            selection = cross_validate(x, y, l2=grid, cv=folds, per_target=True)
        return selection.best.coef[1:]

    def peer() -> Any:
        return RidgeCV(grid, fit_intercept=True, cv=5).fit(x, y).coef_

    # In single precision, a target whose two best penalties nearly tie may get the other one. So
    # the comparison is of the targets with most signal, whose fit hardly depends on the penalty.
    strongest = np.argsort(strengths)[-20:]
    return Contest(ours, peer, 1e-2, lambda coef: [coef[:, strongest]])


@cache
def trips(rows: int) -> Path:
    """Write a folder of Parquet files, of whose six columns a model uses four."""
    import polars as pl

    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    rng = np.random.default_rng(0)
    count = min(rows, FILE_ROWS)
    miles = rng.gamma(2, 2, count)
    minutes = 2 * miles + rng.gamma(2, 3, count)
    table = {
        "id": np.arange(count),
        "miles": miles,
        "minutes": minutes,
        "riders": rng.integers(1, 7, count),
        "tip": rng.random(count),
        "fare": 3 + 1.5 * miles + 0.4 * minutes + rng.standard_normal(count),
    }
    pl.DataFrame(table).write_parquet(folder / "0.parquet")
    for part in range(1, rows // count):
        shutil.copy(folder / "0.parquet", folder / f"{part}.parquet")
    return folder


def parquet(library: str, rows: int = 50_000_000) -> Contest:
    """The peer only reads the same columns, a batch at a time, and fits nothing."""
    import duckdb
    import polars as pl
    import pyarrow as pa
    import pyarrow.dataset as ds

    from orthofit import fit

    folder = trips(rows)

    def table() -> Any:
        if library == "Polars":
            return pl.scan_parquet(folder / "*.parquet")
        if library == "DuckDB":
            return duckdb.read_parquet(str(folder / "*.parquet"))
        return ds.dataset(folder)

    def batches() -> Iterable[Any]:
        if library == "Polars":
            return table().select(USED).collect_batches()
        if library == "DuckDB":
            return pa.RecordBatchReader.from_stream(table().select(*USED))
        return table().to_batches(columns=USED)

    def reference() -> Any:
        # The files are copies of one, which therefore has the same fit.
        first = pl.read_parquet(folder / "0.parquet")
        a = np.insert(first.select(NUMBERS).to_numpy(), 0, 1, axis=1)
        return [np.linalg.lstsq(a, first["fare"].to_numpy())[0]]

    return Contest(
        lambda: [fit(FORMULA, data=table()).coef],
        lambda: [sum(map(len, batches()))],
        reference=reference,
    )


def trends(steps: int = 240, side: int = 300) -> Contest:
    """A line for each pixel of a cube, with a tenth of its entries missing and a fifth masked."""
    import xarray as xr

    import orthofit.xarray

    rng = np.random.default_rng(0)
    values = rng.standard_normal((steps, side, side))
    values[rng.random(values.shape) < 0.1] = np.nan
    values[:, : side // 5] = np.nan
    cube = xr.DataArray(values, {"time": np.arange(steps)}, ("time", "lat", "lon"))
    return Contest(
        lambda: orthofit.xarray.fit(cube, "time").coef.values,
        lambda: cube.polyfit("time", 1).polyfit_coefficients.values[::-1],
        read=lambda coef: list(coef[:, side // 5 :]),
    )


CASES = [
    Case("per_target 2,000 x 500, 5,000 targets, 13 ridges", "himalaya", per_target, 1.5, 4),
    *(
        Case(
            f"Parquet 50,000,000 rows, by {name}", "reading alone", partial(parquet, name), 0.7, 0.9
        )
        for name in ("Polars", "DuckDB", "Arrow")
    ),
    Case("xarray 240 x 300 x 300 with gaps", "xarray polyfit", trends),
]
