"""Public reference data, which are not in the repository. A test is skipped if its file is absent.

The variable ORTHOFIT_TEST_DATA names their folder, and docs/development.md lists the files.
"""

import gzip
import json
import os
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

DEFAULT_FOLDER = Path(__file__).resolve().parents[3] / "shared" / "data"
DATA = Path(os.environ.get("ORTHOFIT_TEST_DATA", DEFAULT_FOLDER))

NIST_SETS = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST_SETS += [f"Wampler{i}" for i in range(1, 6)]
HARWELL_BOEING_SETS = ["well1033", "illc1033", "well1850", "illc1850"]


@dataclass(frozen=True)
class Certified:
    """Data rounded to float64, and NIST's results as fractions, intercept first."""

    x: np.ndarray
    y: np.ndarray
    degree: int | None
    intercept: bool
    coef: list
    stderr: list
    residual_sd: Fraction
    r_squared: Fraction

    @property
    def design(self):
        columns = self.x
        if self.degree is not None:
            columns = np.vander(self.x[:, 0], self.degree + 1, increasing=True)[:, 1:]
        return np.column_stack([np.ones(len(self.y)), columns]) if self.intercept else columns


def nist(name):
    entry = json.loads(_locate("nist/strd.json").read_text(encoding="utf-8"))[name]
    return Certified(
        x=np.array(entry["x"], dtype=float),
        y=np.array(entry["y"], dtype=float),
        degree=entry["degree"],
        intercept=entry["intercept"],
        coef=[Fraction(value) for value in entry["coef"]],
        stderr=[Fraction(value) for value in entry["stderr"]],
        residual_sd=Fraction(entry["residual_sd"]),
        r_squared=Fraction(entry["r_squared"]),
    )


def harwell_boeing(name):
    """The dense matrix and its right-hand side."""
    return _matrix_market(name), _matrix_market(f"{name}_rhs1").ravel()


def _matrix_market(name):
    with gzip.open(_locate(f"harwell-boeing/{name}.mtx.gz"), "rt") as file:
        banner = file.readline()
        sizes, *lines = [line.split() for line in file if line.strip() and line[0] != "%"]
    shape = int(sizes[0]), int(sizes[1])
    entries = np.array(lines, dtype=float)
    if "coordinate" not in banner:
        return entries.reshape(shape, order="F")
    matrix = np.zeros(shape)
    matrix[entries[:, 0].astype(int) - 1, entries[:, 1].astype(int) - 1] = entries[:, 2]
    return matrix


def _locate(name):
    if not (DATA / name).is_file():
        pytest.skip(f"needs {name} in the folder ORTHOFIT_TEST_DATA; see docs/development.md")
    return DATA / name


def r_result(name):
    """What R gave for one of the analyses in reference.json."""
    return json.loads(_locate("reference.json").read_text(encoding="utf-8"))[name]["result"]
