"""What the benchmarks ran on, and how fast that machine can multiply and read."""

import platform
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

from benches import THREADS
from benches.problems import Problem
from benches.timing import THOROUGH, measure


@dataclass(frozen=True)
class Limits:
    operations_per_second: float
    bytes_per_second: float

    def __str__(self) -> str:
        return (
            f"BLAS multiplies matrices at {self.operations_per_second / 1e9:.0f} GFLOP/s "
            f"and reads memory at {self.bytes_per_second / 1e9:.0f} GB/s"
        )

    def floor(self, problem: Problem) -> tuple[float, str]:
        """The seconds a QR solve would take at the tighter limit, and which limit that is."""
        return max(
            (problem.operations / self.operations_per_second, "arithmetic"),
            (problem.input_bytes / self.bytes_per_second, "memory"),
        )


def measure_limits() -> Limits:
    square = np.random.default_rng(0).standard_normal((1500, 1500))
    other = square.copy()
    product_seconds, _ = measure(lambda: square @ other, THOROUGH)

    # 512 MB is beyond any cache. Which routine streams faster depends on the BLAS.
    vector = np.ones(2**26)
    table, row = vector.reshape(-1, 2048), np.ones(2048)
    read_seconds = min(
        measure(lambda: vector @ vector, THOROUGH)[0], measure(lambda: table @ row, THOROUGH)[0]
    )
    return Limits(2 * len(square) ** 3 / product_seconds, vector.nbytes / read_seconds)


def describe() -> str:
    """The processor, the versions, and the BLAS with the kernel it chose."""
    kernels = {
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture', 'default')} kernel)"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    return (
        f"{_processor()}, {platform.system()}, Python {platform.python_version()}, "
        f"NumPy {np.__version__}, {' and '.join(sorted(kernels)) or 'system BLAS'}"
    )


def measured() -> str:
    """The sentence that stands above a table."""
    return f"Measured with {THREADS} threads on {describe()}."


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
