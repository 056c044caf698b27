"""The seeded problems that every benchmark draws on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def _real_table(name: str, a: Array, rng: np.random.Generator) -> Array:
    """A column of ones beside a public table's raw columns, with rows drawn at random."""
    if name == "randhie":
        from statsmodels.datasets import randhie

        table = randhie.load_pandas().exog.to_numpy(float)
    else:
        from sklearn import datasets

        options = {"scaled": False} if name == "diabetes" else {}
        table = getattr(datasets, f"load_{name}")(**options).data
    rows = table[rng.integers(len(table), size=len(a)), : a.shape[1] - 1]
    return np.column_stack([np.ones(len(a)), rows])


def _offset(a: Array, rng: np.random.Generator) -> Array:
    """Ones beside columns in units of their own, each three to thirty deviations from zero."""
    a = (a + rng.uniform(3, 30, a.shape[1])) * 10 ** rng.uniform(-1, 1, a.shape[1])
    a[:, 0] = 1
    return a


def _correlated(a: Array, rng: np.random.Generator) -> Array:
    return a + rng.standard_normal((len(a), 1)) + 3


def _blur(a: Array, rng: np.random.Generator) -> Array:
    """A Gaussian blur on [0, 1], whose singular values fall smoothly through the cut-off."""
    s, t = (np.linspace(0, 1, length) for length in a.shape)
    return np.exp(-(np.subtract.outer(s, t) ** 2) / 0.002)


TABLES = ("randhie", "diabetes", "breast_cancer", "digits")
KINDS: dict[str, Callable[[Array, np.random.Generator], Array]] = {
    **{name: partial(_real_table, name) for name in TABLES},
    "offset": _offset,
    "correlated": _correlated,
    "five true inputs": _correlated,
    "blur": _blur,
    "powers": lambda a, rng: np.vander(np.linspace(0, 1, len(a)), a.shape[1]),
}


@dataclass(frozen=True)
class Problem:
    """A Gaussian matrix `a` and `b = a x + noise`. A deficient one repeats a quarter of its
    columns (of its rows, if it is wide). `kind` names another way to make `a`, from `KINDS`."""

    rows: int
    columns: int
    sides: int = 1
    dtype: str = "float64"
    order: Literal["C", "F"] = "C"
    deficient: bool = False
    condition: float | None = None
    kind: str = ""

    def __str__(self) -> str:
        notes = {
            self.kind: bool(self.kind),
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
        if self.kind:
            a = KINDS[self.kind](a, rng)
        if self.deficient:
            tall = a if self.rows >= self.columns else a.T
            repeated = max(1, tall.shape[1] // 4)
            tall[:, -repeated:] = tall[:, :repeated]
        if self.condition is not None:
            # Rotated, so that no scaling of the columns cures it.
            rotation = np.linalg.qr(gaussian(self.columns, self.columns))[0]
            a = a @ (np.geomspace(1, 1 / self.condition, self.columns)[:, None] * rotation)
        tail = (self.sides,) if self.sides > 1 else ()
        x = gaussian(self.columns, *tail)
        if self.kind == "five true inputs":
            x[5:] = 0
        b = a @ x + gaussian(self.rows, *tail)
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
        if self.kind == "blur":
            # One more direction, of the few that are kept, moves the fit by a share of the noise.
            return 0.2
        return 1e-5 if self.dtype == "float32" else 1e-8 if self.kind else 1e-9

    def answer(self, a: Array, found: Sequence[Any]) -> Sequence[Any]:
        """What two solvers must agree on. Near the cut-off, that is the fit and not `x`."""
        return [a @ found[0], found[3]] if self.kind in ("blur", "offset") else found

    @property
    def input_bytes(self) -> int:
        return self.rows * (self.columns + self.sides) * np.dtype(self.dtype).itemsize

    @property
    def operations(self) -> float:
        """Real floating-point operations in a Householder QR solve."""
        short, long = sorted((self.rows, self.columns))
        real = 2 * short**2 * (long - short / 3) + 4 * long * short * self.sides
        return 4 * real if self.is_complex else real
