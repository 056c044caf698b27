"""Terms on chosen columns, their products, and which columns of a plain ``x`` get which term."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

from orthofit._input.tables import Table
from orthofit._terms.basis import (
    BasisLike,
    Combination,
    Function,
    Linear,
    Polynomial,
    Sum,
    Term,
    TermOnInputs,
    terms_of,
)
from orthofit._terms.inputs import Inputs
from orthofit._terms.levels import Levels
from orthofit._terms.survey import Survey

Bases = BasisLike | Mapping[Any, BasisLike | None] | None
"""What ``basis`` may be."""

LINEAR = Sum(terms_of(None))
"""The default basis, which takes the inputs as they are."""


@dataclass(frozen=True)
class On(Term):
    """A term of some columns of ``x``."""

    term: Term
    columns: tuple[int, ...]
    label: str | None = None
    """If there is a label, the name of each column becomes ``label[name]``."""
    is_vector: bool = True
    """Whether a function gets one column as a 1-D array."""

    def __repr__(self) -> str:
        return self.label or repr(self.term)

    def _selected(self, inputs: Inputs) -> Inputs:
        return inputs.part(self.columns, self.is_vector and len(self.columns) == 1)

    def _learnt(self, survey: Survey | None, columns: Sequence[int]) -> "On":
        return dataclasses.replace(self, term=self.term._learnt(survey, self.columns))

    def _parts(self, inputs: Inputs, columns: Sequence[int]) -> Iterator[TermOnInputs]:
        yield self.term, self._selected(inputs), self.columns

    def _combinations(self, inputs: Inputs, earlier: Inputs, width: int) -> list[Combination]:
        return self.term._combinations(self._selected(inputs), self._selected(earlier), width)

    def _width(self, inputs: Inputs, x: Table | None) -> int:
        rows = x.select(self.columns) if x and isinstance(self.term, Function) else None
        return self.term._width(self._selected(inputs), rows)

    def _names(self, inputs: Inputs, width: int) -> list[str]:
        names = self.term._names(self._selected(inputs), width)
        return names if self.label is None else [f"{self.label}[{name}]" for name in names]

    def _core(self, inputs: Inputs, width: int) -> dict[str, Any]:
        return {"inputs": self.columns, **self.term._core(self._selected(inputs), width)}


@dataclass(frozen=True)
class Product(Term):
    """Every product of one column of each factor. Those of the first factor change fastest."""

    factors: tuple[On, ...]

    def __repr__(self) -> str:
        return ":".join(map(repr, self.factors))

    def _learnt(self, survey: Survey | None, columns: Sequence[int]) -> Term:
        return Product(tuple(factor._learnt(survey, columns) for factor in self.factors))

    def _parts(self, inputs: Inputs, columns: Sequence[int]) -> Iterator[TermOnInputs]:
        for factor in self.factors:
            yield from factor._parts(inputs, columns)

    def _combinations(self, inputs: Inputs, earlier: Inputs, width: int) -> list[Combination]:
        columns = [[(0, 1.0)]]
        stride = 1
        for factor in self.factors:
            combinations = factor._combinations(inputs, earlier, factor._width(inputs, None))
            columns = [
                [(i + stride * j, a * b) for i, a in first for j, b in second]
                for second in combinations
                for first in columns
            ]
            stride *= factor._width(earlier, None)
        return columns

    def _width(self, inputs: Inputs, x: Table | None) -> int:
        return math.prod(factor._width(inputs, x) for factor in self.factors)

    def _names(self, inputs: Inputs, width: int) -> list[str]:
        by_factor = [factor._names(inputs, factor._width(inputs, None)) for factor in self.factors]
        return [":".join(reversed(names)) for names in itertools.product(*reversed(by_factor))]

    def _core(self, inputs: Inputs, width: int) -> dict[str, Any]:
        columns = [j for factor in self.factors for j in factor.columns]
        factors = [
            factor._core(inputs, factor._width(inputs, None))
            | {"inputs": [columns.index(j) for j in factor.columns]}
            for factor in self.factors
        ]
        return {"kind": "product", "inputs": columns, "factors": factors, "lower": None}


@dataclass(frozen=True)
class ByColumn(Term):
    """A dict of bases, whose keys are names or positions. `placed` turns it into other terms."""

    bases: tuple[tuple[tuple[str | int, ...], Sum], ...]

    def __repr__(self) -> str:
        return repr({key[0] if len(key) == 1 else key: basis for key, basis in self.bases})

    def _learnt(self, survey: Survey | None, columns: Sequence[int]) -> Term:
        for term in (term for _, basis in self.bases for term in basis.terms):
            term._learnt(survey, columns)
        return self


def as_basis(basis: Bases) -> Sum:
    """Return the terms of anything that may be given as ``basis``."""
    if basis is None or basis is LINEAR:
        return LINEAR
    if not isinstance(basis, Mapping):
        return Sum(terms_of(basis))

    def columns(key: Any) -> tuple[str | int, ...]:
        names = key if isinstance(key, tuple) else (key,)
        return tuple(int(name) if hasattr(name, "__index__") else str(name) for name in names)

    bases = tuple((columns(key), Sum(terms_of(entry))) for key, entry in basis.items())
    return Sum((ByColumn(bases),))


def _position(key: str | int, inputs: Inputs) -> int:
    position = inputs.position(key)
    if position in inputs.levels:
        name = inputs.label("x", position)
        raise ValueError(f"x column {name!r} holds levels, but a basis takes numbers")
    return position


def placed(basis: Sum, inputs: Inputs, intercept: bool) -> Sum:
    """Give each term its columns.

    A column that no term asks for enters as it is, or as levels if it holds labels.
    """
    first = basis.terms[0] if basis.terms else None
    numbers = tuple(j for j in range(inputs.width) if j not in inputs.levels)
    chosen: list[On] = []
    if isinstance(first, ByColumn):
        for keys, entry in first.bases:
            columns = tuple(_position(key, inputs) for key in keys)
            label = " ".join(inputs.label("x", j) for j in columns)
            for term in entry.terms:
                names_its_inputs = isinstance(term, (Linear, Polynomial))
                chosen.append(On(term, columns, None if names_its_inputs else label))
    elif not inputs.levels or first is None or isinstance(first, (On, Product)):
        return basis
    elif basis.terms != (Linear(),):
        chosen = [On(term, numbers, is_vector=False) for term in basis.terms]
    taken = {j for term in chosen for j in term.columns}
    chosen += [On(Linear(), (j,)) for j in numbers if j not in taken]
    for count, j in enumerate(sorted(inputs.levels)):
        # With no intercept, the first factor keeps all its levels, and so spans the constant.
        levels = Levels(is_reduced=intercept or count > 0)
        chosen.append(On(levels, (j,), inputs.label("x", j)))
    return joined(sorted(chosen, key=lambda term: min(term.columns, default=0)), inputs)


def is_plain(term: Term) -> TypeGuard[On]:
    """Whether a placed term takes some columns of ``x`` as they are."""
    return isinstance(term, On) and term.term == Linear()


def joined(terms: Sequence[Term], inputs: Inputs) -> Sum:
    """Return a sum in which neighbouring plain columns are one term."""
    merged: list[Term] = []
    for are_plain, run in itertools.groupby(terms, is_plain):
        neighbours: list[Any] = list(run)
        if are_plain:
            merged.append(On(Linear(), tuple(j for term in neighbours for j in term.columns)))
        else:
            merged += neighbours
    if merged == [On(Linear(), tuple(range(inputs.width)))]:
        return Sum((Linear(),))
    return Sum(tuple(merged))
