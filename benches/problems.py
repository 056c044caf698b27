"""The seeded problems that every benchmark draws on."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Problem:
    """A Gaussian matrix `a` and `b = a x + noise`. A deficient one repeats a quarter of its
    columns (of its rows, if it is wide)."""

    rows: int
    columns: int
    sides: int = 1
    dtype: str = "float64"
    order: Literal["C", "F"] = "C"
    deficient: bool = False
    condition: float | None = None

    def __str__(self) -> str:
        notes = {
            "Fortran order": self.order == "F",
            self.dtype: self.dtype != "float64",
            "rank-deficient": self.deficient,
            f"condition 1e{np.log10(self.condition or 1):.0f}": self.condition is not None,
            f"{self.sides:,} right-hand sides": self.sides > 1,
        }
        size = f"{self.rows:,} x {self.columns:,}"
        return ", ".join([size, *(note for note, applies in notes.items() if applies)])

    def arrays(self) -> tuple[Array, Array]:
        rng = np.random.default_rng(0)

        def gaussian(*shape: int) -> Array:
            values = rng.standard_normal(shape)
            return values + 1j * rng.standard_normal(shape) if self.is_complex else values

        a = gaussian(self.rows, self.columns)
        if self.deficient:
            tall = a if self.rows >= self.columns else a.T
            repeated = max(1, tall.shape[1] // 4)
            tall[:, -repeated:] = tall[:, :repeated]
        if self.condition is not None:
            # Rotated, so that no scaling of the columns cures it.
            rotation = np.linalg.qr(gaussian(self.columns, self.columns))[0]
            a = a @ (np.geomspace(1, 1 / self.condition, self.columns)[:, None] * rotation)
        tail = (self.sides,) if self.sides > 1 else ()
        b = a @ gaussian(self.columns, *tail) + gaussian(self.rows, *tail)
        return np.asarray(a, self.dtype, order=self.order), np.asarray(b, self.dtype)

    @property
    def is_complex(self) -> bool:
        return np.dtype(self.dtype).kind == "c"

    @property
    def tolerance(self) -> float:
        """How far two sound solvers' answers may differ, relative to their largest entry."""
        if self.condition is not None:
            # An unrefined solver loses the condition number, times the residual's share.
            return 1e-12 * self.condition
        return 1e-5 if self.dtype == "float32" else 1e-9

    @property
    def input_bytes(self) -> int:
        return self.rows * (self.columns + self.sides) * np.dtype(self.dtype).itemsize

    @property
    def operations(self) -> float:
        """Real floating-point operations in a Householder QR solve."""
        short, long = sorted((self.rows, self.columns))
        real = 2 * short**2 * (long - short / 3) + 4 * long * short * self.sides
        return 4 * real if self.is_complex else real
