"""The columns of a factor: a dummy for each level, or one of formulaic's other contrasts."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from orthofit._errors import listing
from orthofit._input.arrays import Array
from orthofit._input.labels import Level, as_level
from orthofit._input.tables import Table
from orthofit._optional import load_formulaic
from orthofit._terms.basis import Combination, Term
from orthofit._terms.inputs import Inputs


@dataclass(frozen=True)
class Levels(Term):
    """Of one input, whose levels the model's `Inputs` know."""

    is_reduced: bool = True
    """Whether it leaves out what other terms span already."""
    reference: Level | None = None
    order: tuple[Level, ...] | None = None
    """Takes the place of the column's own."""
    contrasts: tuple[str, dict[str, Any]] | None = None
    """The name of one of formulaic's classes, and its arguments."""

    @classmethod
    def of(cls, contrasts: Any = None, *, levels: Any = None, ref: Any = None) -> "Levels":
        """From the arguments of ``C`` that follow the column."""
        codings = load_formulaic().transforms.contrasts
        order = None if levels is None else tuple(dict.fromkeys(map(as_level, levels)))
        coding: Any = contrasts() if isinstance(contrasts, type) else contrasts
        if coding is not None and ref is not None:
            raise ValueError("give either contrasts or ref, not both")
        if coding is not None and type(coding) is codings.TreatmentContrasts:
            return cls.of(levels=order, ref=None if coding.base is codings.UNSET else coding.base)
        if coding is None:
            return cls(True, as_level(ref), order)  # type: ignore[arg-type]
        coding = (
            coding if isinstance(coding, codings.Contrasts) else codings.CustomContrasts(coding)
        )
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
        listed, present = set(self.order), set(levels)
        if others := [i for i, level in enumerate(levels) if level not in listed]:
            raise ValueError(
                f"{inputs.label('x', 0)!r} holds {listing(levels, others)}, which its "
                "levels do not list"
            )
        return [level for level in self.order if level in present]

    def _columns(self, inputs: Inputs) -> tuple[list[str], Sequence[Level] | Array]:
        """Return the names; and the level of each dummy, or the matrix of contrasts."""
        ordered, levels = self._ordered(inputs), inputs.levels[0].values
        if inputs.is_open:
            return list(map(str, levels)), levels
        if self.contrasts is not None and len(levels) > 1:
            family = getattr(load_formulaic().transforms.contrasts, self.contrasts[0])
            coding = family(**self.contrasts[1])
            frame = coding.get_coding_matrix(list(ordered), self.is_reduced)
            form = coding.get_factor_format(list(ordered), self.is_reduced)
            names = [form.format(name="", field=field)[1:-1] for field in frame.columns]
            position = {level: i for i, level in enumerate(ordered)}
            return names, frame.to_numpy(np.float64)[[position[level] for level in levels]]
        reference = ordered[0] if self.reference is None else self.reference
        reference = midnight if (midnight := f"{reference!s} 00:00:00") in levels else reference
        if reference not in levels:
            raise ValueError(
                f"the reference {reference!r} is not among the observed levels of "
                f"{inputs.label('x', 0)!r}: {listing(ordered, range(len(ordered)))}"
            )
        kept = [level for level in ordered if not self.is_reduced or level != reference]
        return [f"{'T.' * self.is_reduced}{level!s}" for level in kept], kept

    def _combinations(self, inputs: Inputs, earlier: Inputs, width: int) -> list[Combination]:
        coding, position = self._columns(inputs)[1], _positions(earlier)
        if isinstance(coding, np.ndarray):
            sources = [position[level] for level in inputs.levels[0].values]
            return [
                [pair for pair in zip(sources, column, strict=True) if pair[1]]
                for column in coding.T.tolist()
            ]
        return [[(position[level], 1.0)] if level in position else [] for level in coding]

    def _width(self, inputs: Inputs, x: Table | None) -> int:
        return len(self._columns(inputs)[0])

    def _names(self, inputs: Inputs, width: int) -> list[str]:
        return self._columns(inputs)[0]

    def _core(self, inputs: Inputs, width: int) -> dict[str, Any]:
        coding, position = self._columns(inputs)[1], _positions(inputs)
        if isinstance(coding, np.ndarray):
            return {"kind": "contrasts", "matrix": coding}
        return {
            "kind": "dummies",
            "levels": len(position),
            "kept": [position[level] for level in coding],
        }


def _positions(inputs: Inputs) -> dict[Level, int]:
    return {level: i for i, level in enumerate(inputs.levels[0].values)}
