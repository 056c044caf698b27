"""Terms on chosen columns, their products, and which columns of a plain ``x`` get which term."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orthofit._input.tables import Table
from orthofit._terms.basis import (
    BasisLike,
    Combination,
    Function,
    Linear,
    Part,
    Polynomial,
    Sum,
    Term,
    terms_of,
)
from orthofit._terms.inputs import Inputs
from orthofit._terms.levels import Levels
from orthofit._terms.survey import Survey

Bases = BasisLike | Mapping[Any, BasisLike | None] | None
"""What ``basis`` may be."""


@dataclass(frozen=True)
class On(Term):
    """A term of some columns of ``x``."""

    term: Term
    columns: tuple[int, ...]
    label: str | None = None
    """Names become ``label[name]``."""
    is_vector: bool = True
    """Whether a function gets one column as a 1-D array."""

    def __repr__(self) -> str:
        return self.label or repr(self.term)

    def _own(self, inputs: Inputs) -> Inputs:
        return inputs.part(self.columns, self.is_vector and len(self.columns) == 1)

    def _learnt(self, survey: Survey | None, columns: Sequence[int]) -> "On":
        return dataclasses.replace(self, term=self.term._learnt(survey, self.columns))

    def _parts(self, inputs: Inputs, columns: Sequence[int]) -> Iterator[Part]:
        yield self.term, self._own(inputs), self.columns

    def _combinations(self, inputs: Inputs, earlier: Inputs, width: int) -> list[Combination]:
        return self.term._combinations(self._own(inputs), self._own(earlier), width)

    def _width(self, inputs: Inputs, x: Table | None) -> int:
        rows = x.of(self.columns) if x and isinstance(self.term, Function) else None
        return self.term._width(self._own(inputs), rows)

    def _names(self, inputs: Inputs, width: int) -> list[str]:
        names = self.term._names(self._own(inputs), width)
        return names if self.label is None else [f"{self.label}[{name}]" for name in names]

    def _core(self, inputs: Inputs, width: int) -> dict[str, Any]:
        return {"inputs": self.columns, **self.term._core(self._own(inputs), width)}


@dataclass(frozen=True)
class Product(Term):
    """Every product of one column of each factor. The first factor's change fastest."""

    factors: tuple[On, ...]

    def __repr__(self) -> str:
        return ":".join(map(repr, self.factors))

    def _learnt(self, survey: Survey | None, columns: Sequence[int]) -> Term:
        return Product(tuple(factor._learnt(survey, columns) for factor in self.factors))

    def _parts(self, inputs: Inputs, columns: Sequence[int]) -> Iterator[Part]:
        for factor in self.factors:
            yield from factor._parts(inputs, columns)

    def _combinations(self, inputs: Inputs, earlier: Inputs, width: int) -> list[Combination]:
        columns, stride = [[(0, 1.0)]], 1
        for factor in self.factors:
            own = factor._combinations(inputs, earlier, factor._width(inputs, None))
            columns = [
                [(i + stride * j, a * b) for i, a in first for j, b in second]
                for second in own
                for first in columns
            ]
            stride *= factor._width(earlier, None)
        return columns

    def _width(self, inputs: Inputs, x: Table | None) -> int:
        return math.prod(factor._width(inputs, x) for factor in self.factors)

    def _names(self, inputs: Inputs, width: int) -> list[str]:
        each = [factor._names(inputs, factor._width(inputs, None)) for factor in self.factors]
        return [":".join(reversed(names)) for names in itertools.product(*reversed(each))]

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
    if not isinstance(basis, Mapping):
        return Sum(terms_of(basis))

    def columns(key: Any) -> tuple[str | int, ...]:
        each = key if isinstance(key, tuple) else (key,)
        return tuple(int(one) if hasattr(one, "__index__") else str(one) for one in each)

    return Sum((ByColumn(tuple((columns(key), Sum(terms_of(own))) for key, own in basis.items())),))


def _position(key: str | int, inputs: Inputs) -> int:
    position = inputs.position(key)
    if position in inputs.levels:
        name = inputs.label("x", position)
        raise ValueError(f"x column {name!r} holds levels, but a basis takes numbers")
    return position


def placed(basis: Sum, inputs: Inputs, intercept: bool) -> Sum:
    """Give each term its columns.

    Those that none asks for enter as they are, and labels as levels.
    """
    first = basis.terms[0] if basis.terms else None
    numbers = tuple(j for j in range(inputs.width) if j not in inputs.levels)
    chosen: list[On] = []
    if isinstance(first, ByColumn):
        for keys, own in first.bases:
            columns = tuple(_position(key, inputs) for key in keys)
            label = " ".join(inputs.label("x", j) for j in columns)
            has_names = (Linear, Polynomial)
            chosen += [
                On(t, columns, None if isinstance(t, has_names) else label) for t in own.terms
            ]
    elif not inputs.levels or first is None or isinstance(first, (On, Product)):
        return basis
    elif basis.terms != (Linear(),):
        chosen = [On(term, numbers, is_vector=False) for term in basis.terms]
    taken = {j for term in chosen for j in term.columns}
    chosen += [On(Linear(), (j,)) for j in numbers if j not in taken]
    for count, j in enumerate(sorted(inputs.levels)):
        chosen.append(On(Levels(intercept or count > 0), (j,), inputs.label("x", j)))
    return joined(sorted(chosen, key=lambda term: min(term.columns, default=0)), inputs)


def joined(terms: Sequence[Term], inputs: Inputs) -> Sum:
    """Return a sum in which neighbouring plain columns are one term."""
    found: list[Term] = []
    for is_plain, run in itertools.groupby(
        terms, lambda t: isinstance(t, On) and t.term == Linear()
    ):
        own: list[Any] = list(run)
        found += [On(Linear(), tuple(j for term in own for j in term.columns))] if is_plain else own
    is_whole = found == [On(Linear(), tuple(range(inputs.width)))]
    return Sum((Linear(),) if is_whole else tuple(found))
