"""The penalties that `cross_validate` tries: as given, or on a grid made from the data."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._input.options import as_penalty, as_reals, by_name, is_labelled
from orthofit._input.sample import Sample
from orthofit._lazy import lazy
from orthofit._model.spec import Spec

PER_DECADE = {"l2": 5, "l1": 12}
"""Steps of an automatic grid. A ridge acts as the square of a lasso, so it needs fewer."""
MOST_STEPS = 100
COARSE_STEPS = 20
"""Where there are two grids, or each step is a linear program."""


@dataclass
class Candidates:
    designs: list[Design]
    sample: Sample
    base: Spec
    """The options that all candidates share."""

    def spec(self, design: Design, l2: Any, l1: Any) -> _orthofit.Spec:
        """Return the core's spec of one candidate."""
        return self.base._replace(l2=l2, l1=l1).for_design(design)[0]

    def read(self, l2: Any, l1: Any) -> tuple[list[Any], list[Any]]:
        """Return the candidates for both."""
        is_costly = self.base.loss != "squared" or (isinstance(l2, str) and isinstance(l1, str))

        def listed(value: Any, name: str) -> list[Any]:
            if not isinstance(value, str):
                return _given(value, name, self.designs)
            if value != "auto":
                raise ValueError(f'{name} must be numbers or "auto", not {value!r}')
            return self._grid(name, COARSE_STEPS if is_costly else MOST_STEPS)

        return listed(l2, "l2"), listed(l1, "l1")

    @lazy
    def _ends(self) -> list[dict[str, tuple[float, float]]]:
        with self.sample.naming_faults():
            return [
                _orthofit.Summaries(design.layout, self.sample).ends(self.spec(design, 0.0, 1.0))
                for design in self.designs
            ]

    def _grid(self, name: str, most: int) -> list[float]:
        """The greatest comes first, so that of two that tie the simpler fit is chosen."""
        low = min(ends[name][0] for ends in self._ends)
        high = max(ends[name][1] for ends in self._ends)
        if low > high:
            return [0.0]
        if not 0 < low < high < math.inf:
            raise ValueError(f"a grid for {name} would be beyond the range of float64; rescale x")
        steps = min(most, math.ceil(PER_DECADE[name] * (math.log10(high) - math.log10(low))) + 1)
        return list(np.geomspace(high, low, steps).tolist())


def _given(value: Any, name: str, designs: list[Design]) -> list[Any]:
    """Return the candidates: numbers, or penalties for each coefficient by name."""

    def is_named(each: Any) -> bool:
        slopes = (design.names[design.intercept :] for design in designs)
        return is_labelled(each) or all(by_name(each, names) is not None for names in slopes)

    if is_named(value):
        return [value]
    if isinstance(value, (list, tuple)) and any(map(is_named, value)):
        return [c for each in value for c in _given(each, name, designs)]
    values = np.atleast_1d(as_reals(value, name))
    if values.ndim > 1:
        raise ValueError(f"each candidate for {name} must be one number, or a dict by name")
    if not len(values):
        raise ValueError(f"the list of candidates for {name} is empty")
    as_penalty(values, len(values), name)
    return list(values.tolist())


def edges(best: dict[str, Any], grids: dict[str, list[Any]]) -> dict[str, str]:
    """Return the penalties that are best at an end of their grid, each with "least" or "greatest".

    Zero is no edge, since nothing lies beyond it, and two values are a comparison and not a grid.
    """
    found = {}
    for name, grid in grids.items():
        is_grid = all(isinstance(each, float) for each in grid) and len(set(grid)) > 2
        if is_grid and best[name] > 0 and best[name] in (min(grid), max(grid)):
            found[name] = "least" if best[name] == min(grid) else "greatest"
    return found
