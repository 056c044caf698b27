"""Fit a .npy file a chunk at a time, so that its size does not matter. Needs tqdm."""

import tempfile
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

import orthofit as of

CHUNK_ROWS = 100_000


def write_data(path: Path) -> None:
    """Save three inputs and, last, a target of 1 + 2 x0 - 3 x1 + 0.5 x2 + noise."""
    table = np.random.default_rng(0).standard_normal((500_000, 4))
    table[:, -1] += 1 + table[:, :-1] @ [2, -3, 0.5]
    np.save(path, table)


def fit_file(path: Path) -> of.Fit:
    table = np.load(path, mmap_mode="r")
    accumulator = of.Accumulator()
    with tqdm(total=len(table), unit="row", unit_scale=True) as bar:
        for start in range(0, len(table), CHUNK_ROWS):
            chunk = table[start : start + CHUNK_ROWS]
            accumulator.add(chunk[:, :-1], chunk[:, -1])
            bar.update(len(chunk))
    return accumulator.fit()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "table.npy"
        write_data(file)
        print(fit_file(file).summary())
