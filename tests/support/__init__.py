"""Test problems, and reference answers that owe nothing to orthofit."""

from support.datasets import HARWELL_BOEING_SETS, NIST_SETS, harwell_boeing, nist
from support.exact import correct_digits, exact_lstsq
from support.layouts import LAYOUTS
from support.matrices import (
    DTYPES,
    gaussian,
    low_rank_integers,
    noise,
    one,
    orthonormal,
    seeded,
    with_condition,
    with_spectrum,
)
from support.processes import python_command, run_python
from support.ratios import THRESHOLD, Reference, relative_error

__all__ = [
    "DTYPES",
    "HARWELL_BOEING_SETS",
    "LAYOUTS",
    "NIST_SETS",
    "THRESHOLD",
    "Reference",
    "correct_digits",
    "exact_lstsq",
    "gaussian",
    "harwell_boeing",
    "low_rank_integers",
    "nist",
    "noise",
    "one",
    "orthonormal",
    "python_command",
    "relative_error",
    "run_python",
    "seeded",
    "with_condition",
    "with_spectrum",
]
