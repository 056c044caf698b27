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
from orthofit._model.conflicts import Feature
from orthofit._model.losses import SQUARED
from orthofit._model.spec import Spec

PER_DECADE = {"l2": 5, "l1": 12}
"""The steps of an automatic grid for each factor of ten.

A ridge penalty acts as the square of a lasso penalty, so its grid needs fewer.
"""
MOST_STEPS = 100
"""The most steps in an automatic grid."""
COARSE_STEPS = 20
"""The most steps in an automatic grid if there are two grids, or each step is a fit of its own."""


@dataclass
class Candidates:
    """Makes the candidate penalties for some designs of one sample, and the core's spec of each."""

    designs: list[Design]
    sample: Sample
    base: Spec
    """The options that all candidates share."""

    def spec(self, design: Design, l2: Any, l1: Any) -> _orthofit.Spec:
        """Return the core's spec of one candidate."""
        core_spec, _ = self.base._replace(l2=l2, l1=l1).for_design(design)
        return core_spec

    def read(self, l2: Any, l1: Any) -> tuple[list[Any], list[Any]]:
        """Return the list of candidates for ``l2``, and the list for ``l1``."""
        is_costly = self.base.loss.name != "squared" or (
            isinstance(l2, str) and isinstance(l1, str)
        )

        def listed(value: Any, name: str) -> list[Any]:
            if not isinstance(value, str):
                return _read_candidates(value, name, self.designs)
            if value != "auto":
                raise ValueError(f'{name} must be numbers or "auto", not {value!r}')
            return self._grid(name, COARSE_STEPS if is_costly else MOST_STEPS)

        return listed(l2, "l2"), listed(l1, "l1")

    @lazy
    def _ends(self) -> list[dict[str, tuple[float, float]]]:
        """For each design, the least and the greatest penalty worth trying, under "l2" and "l1".

        The two are the wrong way round if no penalty could change the fit.
        """
        # The core finds the ends for the columns that have an l1, which a robust loss refuses. The
        # ends of its ridge are those of least squares.
        probe = self.base._replace(l2=0.0, l1=1.0)
        if Feature.ROBUST_LOSS in probe.features:
            probe = probe._replace(loss=SQUARED, features=probe.features - {Feature.ROBUST_LOSS})
        with self.sample.naming_faults():
            return [
                _orthofit.Summaries(design.layout, self.sample).ends(probe.for_design(design)[0])
                for design in self.designs
            ]

    def _grid(self, name: str, most: int) -> list[float]:
        """Return an automatic grid of at most ``most`` values for the penalty ``name``.

        The greatest penalty comes first, so that the simpler of two fits that tie is chosen.
        """
        ranges = [ends[name] for ends in self._ends]
        low = min(least for least, _ in ranges)
        high = max(greatest for _, greatest in ranges)
        if low > high:
            return [0.0]
        if not 0 < low < high < math.inf:
            raise ValueError(f"a grid for {name} would be beyond the range of float64; rescale x")
        steps = min(most, math.ceil(PER_DECADE[name] * (math.log10(high) - math.log10(low))) + 1)
        return list(np.geomspace(high, low, steps).tolist())


def _read_candidates(value: Any, name: str, designs: list[Design]) -> list[Any]:
    """Return the candidates in ``value``. Each is a number, or a penalty by coefficient name."""

    def is_named(penalty: Any) -> bool:
        slopes = (design.names[design.intercept :] for design in designs)
        return is_labelled(penalty) or all(by_name(penalty, names) is not None for names in slopes)

    if is_named(value):
        return [value]
    if isinstance(value, (list, tuple)) and any(map(is_named, value)):
        return [
            candidate for entry in value for candidate in _read_candidates(entry, name, designs)
        ]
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
    at_edge = {}
    for name, grid in grids.items():
        is_grid = all(isinstance(candidate, float) for candidate in grid) and len(set(grid)) > 2
        if is_grid and best[name] > 0 and best[name] in (min(grid), max(grid)):
            at_edge[name] = "least" if best[name] == min(grid) else "greatest"
    return at_edge
