"""What a fit remembers of the factors that it absorbed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._errors import listing, warn
from orthofit._input.data import Data
from orthofit._input.factors import (
    Factor,
    as_codes,
    count_levels,
    levels_at,
    read_factors,
    with_codes,
)
from orthofit._input.labels import Coded
from orthofit._input.tables import Table, find_columns
from orthofit._lazy import lazy
from orthofit._storage.migrations import State


class Effects:
    """The absorbed factors of a fit: their levels, and the fixed effect of each level."""

    def __init__(self, design: Design, core: _orthofit.Fitted, factors: Sequence[Factor]) -> None:
        self.design = design
        self.core = core
        # A fit keeps none of its rows, so the factors' codes are left out.
        self.factors = [factor._replace(chunks=[]) for factor in factors]

    @property
    def _slopes(self) -> int:
        """The number of varying slopes, whose factors are the last."""
        return len(self.design.formula.slopes) if self.design.formula else 0

    @lazy
    def levels(self) -> list[Mapping[Any, int]]:
        """For each factor, the code of each level that has observations.

        These are listed only on demand, since there may be millions of levels.
        """
        by_factor: list[Mapping[Any, int]] = []
        for i, factor in enumerate(self.factors):
            has_effect = ~np.isnan(self.core.effects(i, count_levels(factor.values))).all(axis=1)
            codes = np.flatnonzero(has_effect).tolist()
            by_factor.append(dict(zip(levels_at(factor.values, codes), codes, strict=True)))
        return by_factor

    def by_level(self) -> dict[str | int, dict[Any, Any]]:
        """Return the fixed effects, by the name of the factor and then by the level."""
        by_factor = {}
        for i, (factor, code_of) in enumerate(zip(self.factors, self.levels, strict=True)):
            codes = list(code_of.values())
            effects = self.design.by_target(self.core.effects(i, max(codes, default=0) + 1)[codes])
            if effects.ndim == 1:
                effects = effects.tolist()
            by_factor[factor.name] = dict(zip(code_of, effects, strict=True))
        return by_factor

    def _read_new_factors(self, x: Any, absorb: Any, rows: int) -> list[Factor]:
        """Read the absorbed factors of new rows, in the order in which the fit has them.

        A formula's factors come first, and are read from the table ``x``. The others are in
        ``absorb``, or if that is None they are looked up in ``x`` by name.
        """
        table = None if isinstance(x, (list, tuple)) else find_columns(x)
        data = Data(x) if table and table.names and not table.is_vector else None
        formula = self.design.formula
        from_formula = formula.read_absorbed(Data(x)) if formula else []
        expected = self.factors[len(from_formula) : len(self.factors) - self._slopes]
        if absorb is None and data and all(factor.columns for factor in expected):
            absorb = [":".join(factor.columns or ()) for factor in expected]
        given = read_factors(absorb, "absorb", rows, data, x=x)
        if len(given) != len(expected):
            raise TypeError(
                f"the model absorbs {len(expected)} factors, but absorb has {len(given)}; "
                "pass the labels of the new rows as absorb"
            )
        by_name = {factor.name: factor for factor in given}
        if by_name.keys() == {factor.name for factor in expected}:
            given = [by_name[factor.name] for factor in expected]
        return from_formula + given

    def codes_of(self, x: Any, absorb: Any, rows: int) -> Table | None:
        """Number the labels of new rows as the fit did, and warn of levels that it never saw.

        The variables of any varying slopes follow the codes.
        """
        if not self.factors:
            if absorb is not None:
                raise TypeError("absorb is given, but the model has no fixed effects")
            return None
        new_factors = self._read_new_factors(x, absorb, rows)
        variables = None
        if self.design.formula and self._slopes:
            of_slopes, variables = self.design.formula.read_slopes(Data(x))
            new_factors += of_slopes
        recoded = []
        reported = set()
        for new_factor, fitted_factor, fitted_code_of in zip(
            new_factors, self.factors, self.levels, strict=True
        ):
            codes = new_factor.codes
            present = np.flatnonzero(np.bincount(codes[codes >= 0].astype(np.intp))).tolist()
            levels = levels_at(new_factor.values, present)
            fitted_codes = np.full(count_levels(new_factor.values), np.nan)
            fitted_codes[present] = [fitted_code_of.get(level, np.nan) for level in levels]
            unseen = [i for i, level in enumerate(levels) if level not in fitted_code_of]
            # A slope has the levels of its factor, so one warning serves for both.
            base = str(fitted_factor.name).partition("[[")[0]
            if unseen and base not in reported:
                reported.add(base)
                warn(
                    f"the absorbed factor {fitted_factor.name!r} holds levels that the model never "
                    "saw, or dropped as singletons, so those rows give NaN: "
                    f"{listing(levels, unseen)}"
                )
            chunk = Coded(np.nan_to_num(codes, nan=-1), fitted_codes)
            recoded.append(new_factor._replace(chunks=[chunk]))
        return as_codes(recoded, rows) if variables is None else with_codes(recoded, variables)

    def pack(self) -> list[State]:
        """Return the stored form of each factor. The effects are in the state of the core."""
        return [
            {
                "name": factor.name,
                "columns": factor.columns,
                "levels": list(code_of),
                "codes": list(code_of.values()),
            }
            for factor, code_of in zip(self.factors, self.levels, strict=True)
        ]

    @classmethod
    def unpack(cls, design: Design, core: _orthofit.Fitted, state: list[State]) -> "Effects":
        """Return the effects whose factors `pack` stored as ``state``."""
        factors = [Factor(stored["name"], [], (), stored["columns"]) for stored in state]
        effects = cls(design, core, factors)
        # These factors have no values from which to compute the lazy `levels`, so it is set here.
        vars(effects)["levels"] = [
            dict(zip(stored["levels"], stored["codes"], strict=True)) for stored in state
        ]
        return effects
