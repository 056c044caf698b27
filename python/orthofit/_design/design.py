"""What a model is before it has numbers: its basis, its inputs and its targets."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._design.basis import (
    BasisLike,
    Function,
    Inputs,
    Sum,
    layout_of,
    term_widths,
    terms_of,
)
from orthofit._input.arrays import Array, as_named_penalty
from orthofit._input.numbers import TIMES, is_same_unit
from orthofit._input.sample import Sample, read_columns
from orthofit._input.tables import Table
from orthofit._lazy import lazy


@dataclass(frozen=True)
class Design:
    basis: Sum
    intercept: bool
    inputs: Inputs
    targets: Inputs
    widths: tuple[int, ...]
    """The number of columns of each term."""

    @classmethod
    def of(cls, sample: Sample, basis: BasisLike | None, intercept: bool) -> "Design":
        inputs = Inputs.of(sample.x)
        widths = term_widths(basis, inputs, sample.x)
        if not intercept and not sum(widths):
            raise ValueError("the model has no columns: x gives none, and there is no intercept")
        return cls(Sum(terms_of(basis)), bool(intercept), inputs, Inputs.of(sample.y), widths)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @lazy
    def layout(self) -> _orthofit.Layout:
        return layout_of(self.basis, self.intercept, self.inputs, self.widths)

    @lazy
    def names(self) -> list[str]:
        """The names of the coefficients. A name that comes again is numbered."""
        names = ["intercept"] * self.intercept
        for term, width in zip(self.basis.terms, self.widths, strict=True):
            names += term._names(self.inputs, width)
        seen: Counter[str] = Counter()
        for j, name in enumerate(names):
            seen[name] += 1
            names[j] = name if seen[name] == 1 else f"{name} [{seen[name]}]"
        return names

    @property
    def functions(self) -> list[Function]:
        """The terms that are the user's own."""
        return [term for term in self.basis.terms if isinstance(term, Function)]

    def penalties(self, l2: ArrayLike, l1: ArrayLike) -> dict[str, Any]:
        """Return both penalties for the coefficients after the intercept; empty where zero."""
        slopes = self.names[self.intercept :]
        return {"l2": as_named_penalty(l2, slopes, "l2"), "l1": as_named_penalty(l1, slopes, "l1")}

    def read_inputs(self, x: Any) -> Table:
        """Read new rows, matching columns by name where both sides have names."""
        table = read_columns([x] if _is_scalar(x) else x, "x", self.inputs.names)
        self._check_columns("x", table, self.inputs)
        return table

    def read_sample(self, x: Any, y: Any, weights: Any = None, missing: str = "raise") -> Sample:
        """Read new rows with their targets."""
        # A lone target is the target, whatever it is called.
        targets = self.targets.names if self.targets.width > 1 else None
        sample = Sample.read(x, y, weights, missing, (self.inputs.names, targets))
        self._check_columns("x", sample.x, self.inputs)
        self._check_columns("y", sample.y, self.targets)
        return sample

    @staticmethod
    def _check_columns(role: str, table: Table, expected: Inputs) -> None:
        if table.width != expected.width:
            hint = (
                "; one row must be 2-D" if table.is_vector and table.rows == expected.width else ""
            )
            raise ValueError(
                f"the model has {expected.width} columns of {role}, "
                f"but this {role} has {table.width}{hint}"
            )
        for j, unit in table.units.items():
            known = expected.units.get(j)
            if (unit in TIMES) if known is None else not is_same_unit(unit, known):
                raise ValueError(
                    f"{table.place(role, j)} holds {unit}, "
                    f"but the model has {known or 'numbers'} there"
                )

    def by_target(self, values: Array) -> Any:
        """Drop the last axis, that of the targets, if ``y`` was 1-D."""
        return values[..., 0][()] if self.targets.is_vector else values


class Method(NamedTuple):
    """How a model was fitted."""

    loss: str = "squared"
    penalised: bool = False
    weighted: bool = False
    cov_type: str = "classical"

    @property
    def has_inference(self) -> bool:
        return self.loss == "squared" and not self.penalised


def _is_scalar(value: Any) -> bool:
    return not hasattr(value, "__len__") or (isinstance(value, np.ndarray) and not value.ndim)
