"""What a fit remembers of the factors that it absorbed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._errors import listing, warn
from orthofit._input.data import Data
from orthofit._input.factors import Factor, as_codes, count_of, levels_at, read_factors
from orthofit._input.labels import Coded
from orthofit._input.tables import Table, find_columns
from orthofit._lazy import lazy
from orthofit._storage.migrations import State


class Effects:
    def __init__(self, design: Design, core: _orthofit.Fitted, factors: Sequence[Factor]) -> None:
        self.design, self.core = design, core
        self.factors = [each._replace(chunks=[]) for each in factors]

    @lazy
    def levels(self) -> list[Mapping[Any, int]]:
        """For each factor, the code of each level that has observations. There may be millions."""
        found: list[Mapping[Any, int]] = []
        for i, factor in enumerate(self.factors):
            is_known = ~np.isnan(self.core.effects(i, count_of(factor.values))).all(axis=1)
            codes = np.flatnonzero(is_known).tolist()
            found.append(dict(zip(levels_at(factor.values, codes), codes, strict=True)))
        return found

    def by_level(self) -> dict[str | int, dict[Any, Any]]:
        found = {}
        for i, (factor, levels) in enumerate(zip(self.factors, self.levels, strict=True)):
            codes = list(levels.values())
            values = self.design.by_target(self.core.effects(i, max(codes, default=0) + 1)[codes])
            found[factor.name] = dict(
                zip(levels, values if values.ndim > 1 else values.tolist(), strict=True)
            )
        return found

    def _read(self, x: Any, absorb: Any, rows: int) -> list[Factor]:
        table = None if isinstance(x, (list, tuple)) else find_columns(x)
        data = Data(x) if table and table.names and not table.is_vector else None
        formula = self.design.formula
        found = formula.read_absorbed(Data(x)) if formula else []
        others = self.factors[len(found) :]
        if absorb is None and data and all(each.columns for each in others):
            absorb = [":".join(each.columns or ()) for each in others]
        given = read_factors(absorb, "absorb", rows, data, x=x)
        if len(given) != len(others):
            raise TypeError(
                f"the model absorbs {len(others)} factors, but absorb has {len(given)}; "
                "pass the labels of the new rows as absorb"
            )
        by_name = {each.name: each for each in given}
        is_named = by_name.keys() == {each.name for each in others}
        return found + ([by_name[each.name] for each in others] if is_named else given)

    def codes_of(self, x: Any, absorb: Any, rows: int) -> Table | None:
        """Number the labels of new rows as the fit did, and warn of those that it does not know."""
        if not self.factors:
            if absorb is not None:
                raise TypeError("absorb is given, but the model has no fixed effects")
            return None
        found = []
        for factor, own, known in zip(
            self._read(x, absorb, rows), self.factors, self.levels, strict=True
        ):
            codes = factor.codes
            present = np.flatnonzero(np.bincount(codes[codes >= 0].astype(np.intp))).tolist()
            levels = levels_at(factor.values, present)
            table = np.full(count_of(factor.values), np.nan)
            table[present] = [known.get(level, np.nan) for level in levels]
            if unseen := [i for i, level in enumerate(levels) if level not in known]:
                warn(
                    f"the absorbed factor {own.name!r} holds levels that the model never saw, "
                    "or dropped as singletons, so those rows give NaN: "
                    f"{listing(levels, unseen)}"
                )
            found.append(factor._replace(chunks=[Coded(np.nan_to_num(codes, nan=-1), table)]))
        return as_codes(found, rows)

    def pack(self) -> list[State]:
        return [
            {
                "name": each.name,
                "columns": each.columns,
                "levels": list(own),
                "codes": list(own.values()),
            }
            for each, own in zip(self.factors, self.levels, strict=True)
        ]

    @classmethod
    def unpack(cls, design: Design, core: _orthofit.Fitted, state: list[State]) -> "Effects":
        effects = cls(design, core, [Factor(own["name"], [], (), own["columns"]) for own in state])
        vars(effects)["levels"] = [
            dict(zip(own["levels"], own["codes"], strict=True)) for own in state
        ]
        return effects
