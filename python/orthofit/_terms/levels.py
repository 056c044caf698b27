"""The columns of a factor: a dummy for each level, or one of formulaic's other contrasts."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from orthofit._errors import listing
from orthofit._input.arrays import Array
from orthofit._input.labels import Level, as_level
from orthofit._input.tables import Table
from orthofit._optional import load_formulaic
from orthofit._terms.basis import Combination, Term
from orthofit._terms.inputs import Inputs


class _LevelColumns(NamedTuple):
    """The columns that a factor makes."""

    names: list[str]
    coding: Sequence[Level] | Array
    """The level of each dummy, or the matrix of contrasts."""


@dataclass(frozen=True)
class Levels(Term):
    """The columns for the levels of one input, which the model's `Inputs` know."""

    is_reduced: bool = True
    """Whether it leaves out what other terms span already."""
    reference: Level | None = None
    order: tuple[Level, ...] | None = None
    """An order of the levels that takes the place of the column's."""
    contrasts: tuple[str, dict[str, Any]] | None = None
    """The name of one of formulaic's classes, and its arguments."""

    @classmethod
    def of(cls, contrasts: Any = None, *, levels: Any = None, ref: Any = None) -> "Levels":
        """Return the term for the arguments of ``C`` that follow the column."""
        codings = load_formulaic().transforms.contrasts
        order = None if levels is None else tuple(dict.fromkeys(map(as_level, levels)))
        coding: Any = contrasts() if isinstance(contrasts, type) else contrasts
        if coding is not None and ref is not None:
            raise ValueError("give either contrasts or ref, not both")
        if coding is not None and type(coding) is codings.TreatmentContrasts:
            return cls.of(levels=order, ref=None if coding.base is codings.UNSET else coding.base)
        if coding is None:
            return cls(True, as_level(ref), order)  # type: ignore[arg-type]
        if not isinstance(coding, codings.Contrasts):
            if not isinstance(coding, dict) and np.ndim(coding) == 0:
                raise ValueError(
                    f"contrasts must be formulaic's own, such as Sum, or a matrix, not {coding!r}. "
                    "For a reference level, write C(g, ref=…)"
                )
            coding = codings.CustomContrasts(coding)
        if getattr(codings, type(coding).__name__, None) is not type(coding):
            raise ValueError("contrasts must be formulaic's own, or a matrix")
        options = {
            name.removeprefix("contrast_"): np.asarray(value).tolist()
            for name, value in vars(coding).items()
            if value is not codings.UNSET
        }
        return cls(True, None, order, (type(coding).__name__, options))  # type: ignore[arg-type]

    def in_full(self) -> "Levels":
        return dataclasses.replace(self, is_reduced=False)

    def _ordered(self, inputs: Inputs) -> Sequence[Level]:
        levels = inputs.levels[0].values
        if self.order is None:
            return levels
        listed = set(self.order)
        present = set(levels)
        if others := [i for i, level in enumerate(levels) if level not in listed]:
            raise ValueError(
                f"{inputs.label('x', 0)!r} holds {listing(levels, others)}, which its "
                "levels do not list"
            )
        return [level for level in self.order if level in present]

    def _columns(self, inputs: Inputs) -> _LevelColumns:
        ordered = self._ordered(inputs)
        levels = inputs.levels[0].values
        if inputs.is_open:
            return _LevelColumns(list(map(str, levels)), levels)
        if self.contrasts is not None and len(levels) > 1:
            family, options = self.contrasts
            coding = getattr(load_formulaic().transforms.contrasts, family)(**options)
            frame = coding.get_coding_matrix(list(ordered), self.is_reduced)
            form = coding.get_factor_format(list(ordered), self.is_reduced)
            names = [form.format(name="", field=field)[1:-1] for field in frame.columns]
            position = {level: i for i, level in enumerate(ordered)}
            rows = [position[level] for level in levels]
            return _LevelColumns(names, frame.to_numpy(np.float64)[rows])
        reference = ordered[0] if self.reference is None else self.reference
        if (midnight := f"{reference!s} 00:00:00") in levels:
            # A date may be written without its time.
            reference = midnight
        if reference not in levels:
            raise ValueError(
                f"the reference {reference!r} is not among the observed levels of "
                f"{inputs.label('x', 0)!r}: {listing(ordered, range(len(ordered)))}"
            )
        kept = [level for level in ordered if not self.is_reduced or level != reference]
        prefix = "T." if self.is_reduced else ""
        return _LevelColumns([f"{prefix}{level!s}" for level in kept], kept)

    def dummies(self, inputs: Inputs) -> tuple[Sequence[Level], list[Level]]:
        """Return all the levels in order, and those that have a dummy; none has under contrasts."""
        coding = self._columns(inputs).coding
        return self._ordered(inputs), [] if isinstance(coding, np.ndarray) else list(coding)

    def _combinations(self, inputs: Inputs, earlier: Inputs, width: int) -> list[Combination]:
        coding = self._columns(inputs).coding
        position = _positions(earlier)
        if isinstance(coding, np.ndarray):
            sources = [position[level] for level in inputs.levels[0].values]
            return [
                [(j, weight) for j, weight in zip(sources, column, strict=True) if weight != 0]
                for column in coding.T.tolist()
            ]
        return [[(position[level], 1.0)] if level in position else [] for level in coding]

    def _width(self, inputs: Inputs, x: Table | None) -> int:
        return len(self._columns(inputs).names)

    def _names(self, inputs: Inputs, width: int) -> list[str]:
        return self._columns(inputs).names

    def _core(self, inputs: Inputs, width: int) -> dict[str, Any]:
        coding = self._columns(inputs).coding
        position = _positions(inputs)
        if isinstance(coding, np.ndarray):
            return {"kind": "contrasts", "matrix": coding}
        return {
            "kind": "dummies",
            "levels": len(position),
            "kept": [position[level] for level in coding],
        }


def _positions(inputs: Inputs) -> dict[Level, int]:
    return {level: i for i, level in enumerate(inputs.levels[0].values)}
