"""What a model is before it has numbers: its basis, its inputs and its targets."""

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._formula.formula import Formula
from orthofit._formula.functions import Reach
from orthofit._input.arrays import Array
from orthofit._input.data import Data
from orthofit._input.numbers import TIMES, is_same_unit
from orthofit._input.options import as_named_penalty, is_labelled
from orthofit._input.sample import Sample, linear_layout, read_columns
from orthofit._input.tables import Table
from orthofit._lazy import lazy
from orthofit._terms.basis import (
    Combination,
    Linear,
    Polynomial,
    Sum,
    Term,
    TermOnInputs,
    check_widths,
    layout_of,
)
from orthofit._terms.hierarchy import Block, Multiple, blocks_of, centre_products
from orthofit._terms.inputs import Inputs
from orthofit._terms.levels import Levels
from orthofit._terms.placement import LINEAR, On, Product, joined
from orthofit._terms.roles import TermRoles
from orthofit._terms.smooths import Smooths
from orthofit._terms.splines import Smooth
from orthofit._terms.survey import with_known_levels


def numbered(names: list[str]) -> list[str]:
    """Put a number after each name that has come before, in place, and return the list."""
    occurrences: Counter[str] = Counter()
    for j, name in enumerate(names):
        occurrences[name] += 1
        if occurrences[name] > 1:
            names[j] = f"{name} [{occurrences[name]}]"
    return names


@dataclass(frozen=True)
class Design:
    """The columns of a model: what it reads from the data, and the terms that it makes of that."""

    basis: Sum
    intercept: bool
    inputs: Inputs
    targets: Inputs
    widths: tuple[int, ...]
    """The number of columns of each term."""
    formula: Formula | None = None
    absorbs: bool = False
    """Whether fixed effects take the place of the intercept."""
    monomials: Mapping[int, Multiple] | None = None
    """The inputs that are multiples of products of other inputs, by position.

    If this is None, no product is centred.
    """
    learning: tuple[str, ...] = field(default=(), compare=False)
    """The terms that took their knots or their ends from the rows. A stored design lacks these."""
    roles: TermRoles | None = None
    """The roles of the terms, in a model with instruments."""
    lone_target: Inputs | None = None
    """The one column of ``y``, if ``targets`` repeats it for each of several quantiles."""

    def with_formula(self, formula: Formula) -> "Design":
        """Return a copy that has ``formula``, and shares this design's layout and names."""
        twin = object.__new__(Design)
        vars(twin).update(
            vars(self), formula=formula, layout=self.layout, names=self.names, smooths=self.smooths
        )
        return twin

    @property
    def has_learnt(self) -> bool:
        """Whether other rows would have given this design other columns, apart from its levels."""
        reaches = self.formula.reaches.values() if self.formula else ()
        return bool(self.learning) or any(reach & Reach.LEARNT for reach in reaches)

    @property
    def has_plain_columns(self) -> bool:
        """Whether the columns after the intercept are those of ``x`` as they stand, in order."""
        if self.formula is not None and any(each.code for each in self.formula.inputs):
            return False
        parts = list(self.parts())
        columns = [j for _, _, of_part in parts for j in of_part]
        is_linear = all(type(term) is Linear for term, _, _ in parts)
        width = self.inputs.width
        return is_linear and sum(self.widths) == width and columns == list(range(width))

    def for_quantiles(self, quantiles: tuple[float, ...]) -> "Design":
        """Return the design whose results have a target for each quantile of the only target."""
        name = self.targets.label("y", 0)
        names = tuple(f"{name}, quantile {quantile:.12g}" for quantile in quantiles)
        targets = Inputs(len(names), False, names, {})
        return dataclasses.replace(self, targets=targets, lone_target=self.targets)

    def as_given(self) -> "Design":
        """Return the design before `for_quantiles`."""
        if self.lone_target is None:
            return self
        return dataclasses.replace(self, targets=self.lone_target, lone_target=None)

    def with_inputs(self, inputs: Inputs) -> "Design":
        """Return the design for ``inputs``, which may have other levels, or new names and units."""
        widths = tuple(
            term._width(inputs, None) if self._contains(term, Levels) else width
            for term, width in zip(self.basis.terms, self.widths, strict=True)
        )
        return dataclasses.replace(
            self, inputs=inputs, widths=check_widths(self.basis, inputs, widths)
        )

    def combinations(self, earlier: "Design") -> list[Combination]:
        """Return each column of this design as a weighted sum of the columns of ``earlier``.

        ``earlier`` is the same design with open levels.
        """
        columns: list[Combination] = []
        if self.intercept:
            columns.append([(0, 1.0)])
        earlier_start = len(columns)
        for term, width, earlier_width in zip(
            self.basis.terms, self.widths, earlier.widths, strict=True
        ):
            for combination in term._combinations(self.inputs, earlier.inputs, width):
                columns.append([(earlier_start + j, weight) for j, weight in combination])
            earlier_start += earlier_width
        return columns

    def __getstate__(self) -> dict[str, Any]:
        # Dask pickles a design. The lazy attributes are left out, since a layout cannot be pickled.
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def _core_has_intercept(self) -> bool:
        """Whether the layout has an intercept. Absorbed factors give it an unreported one."""
        return self.intercept or self.absorbs

    @lazy
    def layout(self) -> _orthofit.Layout:
        """The core's description of the columns."""
        has_intercept = self._core_has_intercept
        if self.roles is not None:
            return self._layout_with_roles(self.roles)
        if self._has_products and (centred := centre_products(self._blocks())):
            return _orthofit.Layout(self.inputs.width, has_intercept, *centred)
        return layout_of(self.basis, has_intercept, self.inputs, self.widths)

    def _layout_with_roles(self, roles: TermRoles) -> _orthofit.Layout:
        """Lay out the columns so that each is the same in the joint design and in both stages.

        Only the controls are in all three, so only their products are centred.
        """
        has_intercept = self._core_has_intercept
        if self._has_products:
            end = has_intercept + sum(self.widths[: roles.controls])
            blocks = self._blocks()
            if centred := centre_products([block for block in blocks if block.first < end]):
                terms, constant = centred
                terms += [block.core for block in blocks if block.first >= end]
                return _orthofit.Layout(self.inputs.width, has_intercept, terms, constant)
        if joined(self.basis.terms, self.inputs) == LINEAR:
            return linear_layout(self.inputs.width, has_intercept)
        return layout_of(self.basis, has_intercept, self.inputs, self.widths)

    @property
    def _has_products(self) -> bool:
        """Whether some term is more than an input times dummies, and may be worth centring."""
        if self.monomials is None:
            return False

        def is_nonlinear(term: Term) -> bool:
            if not isinstance(term, Product):
                return False
            numeric_parts = [
                factor.term for factor in term.factors if not isinstance(factor.term, Levels)
            ]
            return len(numeric_parts) > 1 or any(
                isinstance(part, Polynomial) for part in numeric_parts
            )

        return bool(self.monomials) or any(map(is_nonlinear, self.basis.terms))

    def _blocks(self) -> list[Block]:
        has_intercept = self._core_has_intercept
        monomials = self.monomials or {}
        return blocks_of(self.basis.terms, self.widths, self.inputs, has_intercept, monomials)

    def spans(self, first: int) -> list[range]:
        """Return the columns of each term, where the first term begins at column ``first``."""
        ends = itertools.pairwise(itertools.accumulate(self.widths, initial=first))
        return list(itertools.starmap(range, ends))

    def centrable_smooths(self) -> Smooths:
        """Return the smooth terms that can be made to sum to zero over the observations."""
        return Smooths(self.basis, self.spans(int(self._core_has_intercept)), self._blocks())

    @lazy
    def names(self) -> list[str]:
        """The names of the coefficients. A name that comes again is numbered."""
        names = ["intercept"] if self.intercept else []
        for term, width in zip(self.basis.terms, self.widths, strict=True):
            names += term._names(self.inputs, width)
        return numbered(names)

    def _last_names(self, terms: int) -> list[str]:
        """Return the names of the columns of the last so many ``terms``."""
        return self.names[self.intercept + sum(self.widths[: len(self.widths) - terms]) :]

    @property
    def endogenous_names(self) -> list[str]:
        """The names of the endogenous columns, which only the second of two stages has."""
        return self._last_names(self.roles.endogenous) if self.roles else []

    @property
    def instrument_names(self) -> list[str]:
        """The names of the excluded instruments of a first stage."""
        return self._last_names(self.roles.instruments) if self.roles else []

    def parts(self) -> Iterator[TermOnInputs]:
        """Yield the simple terms, each with its inputs."""
        for term in self.basis.terms:
            yield from term._parts(self.inputs, range(self.inputs.width))

    def _contains(self, term: Term, family: type[Term]) -> bool:
        """Whether any simple term within ``term`` is of the class ``family``."""
        return any(isinstance(simple, family) for simple, _, _ in term._parts(self.inputs, ()))

    @lazy
    def smooths(self) -> list[tuple[str, range]]:
        """The name and the columns of each smooth term, which has a penalty of its own."""
        pairs = zip(self.basis.terms, self.spans(int(self.intercept)), strict=True)
        return [(self._label(term), span) for term, span in pairs if self._contains(term, Smooth)]

    def _label(self, term: Term) -> str:
        """Return a term as a formula would spell it."""
        if isinstance(term, Product):
            return ":".join(map(self._label, term.factors))
        if isinstance(term, On) and isinstance(term.term, Linear):
            first = self.inputs.label("x", term.columns[0])
            return first if len(term.columns) == 1 else first.rpartition("[")[0]
        return repr(term)

    def penalties(self, l2: ArrayLike, l1: ArrayLike) -> dict[str, Any]:
        """Return the penalties of the slopes as the core takes them, under "l2" and "l1".

        Each is one number for all slopes, a list with a number for each, or an empty list for none.
        """
        if (
            type(l2) is float
            and type(l1) is float
            and not self.smooths
            and 0 <= l2 + l1 < math.inf
            and min(l2, l1) >= 0
        ):
            # The core spreads one number over the columns itself. A long grid of penalties relies
            # on that, so as not to make a list for each.
            has_slopes = any(self.widths)
            return {"l2": l2 if l2 and has_slopes else [], "l1": l1 if l1 and has_slopes else []}
        slopes = self.names[self.intercept :]
        penalties = {}
        for name, given in (("l2", l2), ("l1", l1)):
            weights = as_named_penalty(given, slopes, name)
            if weights and not is_labelled(given) and not np.ndim(given):
                # One number for all slopes is not meant for a smooth, which has its own penalty.
                for _, span in self.smooths:
                    for j in span:
                        weights[j - self.intercept] = 0.0
            penalties[name] = weights if any(weights) else []
        return penalties

    def read_inputs(self, x: Any) -> Table:
        """Read new rows, matching columns by name where both sides have names."""
        if self.formula is not None and not isinstance(x, Table):
            x = self.formula.read(Data(x), self.formula.inputs)
        table = read_columns(
            [x] if _is_scalar(x) else x, "x", self.inputs.names, self.inputs.levels.keys()
        )
        self._check_columns("x", table, self.inputs)
        return with_known_levels(table, self.inputs.levels)

    def read_sample(
        self, x: Any, y: Any, weights: Any = None, missing: str = "raise", is_stream: bool = False
    ) -> Sample:
        """Read new rows with their targets.

        If ``y`` is None or a name, the table ``x`` has the targets too. A stream's rows keep their
        own levels, which may be new. Other rows get the numbers of the design's levels.
        """
        if self.lone_target is not None:
            sample = self.as_given().read_sample(x, y, weights, missing)
            count = self.targets.width
            return sample._replace(y=Table(sample.y.parts * count, sample.y.rows, count, False))
        formula = self.formula
        if formula is not None:
            data = Data(x)
            x = formula.read(data, formula.inputs, is_stream)
            weights = data.pick(weights)
            if y is None and not formula.targets:
                raise TypeError("y must be given, since the model's targets are not plain columns")
            y = formula.read(data, formula.targets, is_stream) if y is None else data.pick(y)
        elif y is None or isinstance(y, str):
            if y is None and self.targets.names is None:
                raise TypeError("y must be given, since the model's targets have no names")
            y = Data(x).pick_all(self.targets.names if y is None else y)
        # If the model has only one target, a column of any name is accepted for it.
        wanted = (self.inputs.names, self.targets.names if self.targets.width > 1 else None)
        sample = Sample.read(
            x,
            y,
            weights,
            missing,
            wanted,
            self.inputs.levels.keys(),
            weights_by_target=not is_stream,
        )
        self._check_columns("x", sample.x, self.inputs)
        self._check_columns("y", sample.y, self.targets)
        if is_stream:
            return sample
        return sample._replace(x=with_known_levels(sample.x, self.inputs.levels))

    @staticmethod
    def _check_columns(role: str, table: Table, expected: Inputs) -> None:
        """Refuse new rows whose number of columns, or whose units, are not the model's."""
        if table.axes != expected.axes:
            raise ValueError(
                f"each row of the model's {role} has the shape {expected.shape}, "
                f"but this {role} has the shape {table.shape}"
            )
        if table.width != expected.width:
            may_be_one_row = table.is_vector and table.rows == expected.width
            hint = "; one row must be 2-D" if may_be_one_row else ""
            raise ValueError(
                f"the model has {expected.width} columns of {role}, "
                f"but this {role} has {table.width}{hint}"
            )
        for j, unit in table.units.items():
            expected_unit = expected.units.get(j)
            if expected_unit is None:
                # A model of plain numbers accepts a physical unit, but not dates or durations.
                is_accepted = unit not in TIMES
            else:
                is_accepted = is_same_unit(unit, expected_unit)
            if not is_accepted:
                raise ValueError(
                    f"{table.place(role, j)} holds {unit}, "
                    f"but the model has {expected_unit or 'numbers'} there"
                )

    def by_target(self, values: Array) -> Any:
        """Give the last axis, that of the targets, the shape of a row of ``y``.

        Every result that belongs to each target passes through here on its way to the user.
        """
        return self.targets.shaped(values)


def _is_scalar(value: Any) -> bool:
    return not hasattr(value, "__len__") or (isinstance(value, np.ndarray) and not value.ndim)
