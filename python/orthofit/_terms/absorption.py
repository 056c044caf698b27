"""Whether a sample's fixed effects absorb a product of factors, as units absorb being treated."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from orthofit import _orthofit
from orthofit._input.sample import Sample
from orthofit._input.tables import Table
from orthofit._terms.basis import Sum, Term, layout_of, term_widths
from orthofit._terms.inputs import Inputs
from orthofit._terms.levels import Levels
from orthofit._terms.placement import On, Product
from orthofit._terms.splines import Smooth
from orthofit._terms.survey import Survey


class _MixedLevels(Term):
    """One column, with an arbitrary number for each level.

    The effects absorb it only if they absorb every level's dummy, so it stands for them all.
    """

    def _width(self, inputs: Inputs, x: Table | None) -> int:
        return 1

    def _core(self, inputs: Inputs, width: int) -> dict[str, Any]:
        levels = max(len(inputs.levels[0].values), 1)
        return {"kind": "contrasts", "matrix": np.random.default_rng(0).uniform(1, 2, (levels, 1))}


def is_absorbed(factors: Sequence[On], sample: Sample) -> bool:
    """Return whether the effects absorb every column of a product, for every target."""
    if any(isinstance(factor.term, Smooth) for factor in factors):
        return False
    inputs = Inputs.of(sample.x)
    survey = Survey(sample)
    stand_ins = tuple(
        On(_MixedLevels(), factor.columns)
        if isinstance(factor.term, Levels)
        else factor._learnt(survey, ())
        for factor in factors
    )
    basis = Sum((Product(stand_ins) if len(stand_ins) > 1 else stand_ins[0],))
    layout = layout_of(basis, True, inputs, term_widths(basis, inputs, sample.x))
    with sample.naming_faults():
        return not _orthofit.Fitted(_orthofit.Spec(layout), sample)["rank"].any()
