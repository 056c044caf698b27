"""Benchmarks of orthofit against its peers. docs/benchmarks.md gives the method."""

import os

THREADS = 2

# BLAS reads these as it loads, so they are settled before any module here imports NumPy.
# Forcing a kernel or a cache size would handicap the peers.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
for _library in ("ORTHOFIT", "OMP", "OPENBLAS", "MKL"):
    os.environ[f"{_library}_NUM_THREADS"] = str(THREADS)
