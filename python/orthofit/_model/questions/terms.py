"""A model's terms by name, and the functions of the coefficients that are zero without a term.

The columns of a term depend on the coding of its levels and on the terms before it, but what it
spans does not. That is a sum of *components*, one for each subset of its factors: its numeric part
times the contrasts of those factors, averaged with equal weights over the levels of any others.
So ``a:b`` spans the constant, ``a``, ``b`` and their interaction. Leaving a term out of a model
sets to zero the components that no other term spans.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from orthofit._design.design import Design, numbered
from orthofit._errors import listing
from orthofit._formula.text import sides_of
from orthofit._input.arrays import Array
from orthofit._model.questions.subject import input_groups, unknown_name
from orthofit._terms.basis import Linear, Term
from orthofit._terms.levels import Levels
from orthofit._terms.placement import On, Product
from orthofit._terms.splines import Smooth


class TermFactor(NamedTuple):
    """One factor of a product of columns."""

    name: str
    key: Hashable
    """What it has in common with the same factor of another product, however that is coded."""
    inputs: Sequence[int]
    width: int
    coding: Array | None = None
    """For levels, the columns that each level gives. For numbers it is None."""
    is_smooth: bool = False

    @property
    def is_full(self) -> bool:
        """Whether it has a column for every level, and so spans a constant."""
        return self.coding is not None and self.width == len(self.coding)


class Component(NamedTuple):
    """A numeric part times the contrasts of some factors. Both are sets of keys."""

    numbers: frozenset[Hashable]
    contrasted: frozenset[Hashable]


def _subsets(keys: Collection[Hashable]) -> Iterator[frozenset[Hashable]]:
    for size in range(len(keys) + 1):
        yield from map(frozenset, itertools.combinations(keys, size))


class ProductColumns:
    """Adjacent columns of the design. Those of the first factor change fastest."""

    def __init__(self, first: int, factors: list[TermFactor]) -> None:
        self.factors = factors
        self.span = range(first, first + math.prod(factor.width for factor in factors))
        self.names = frozenset(factor.name for factor in factors)
        self.numbers = frozenset(factor.key for factor in factors if factor.coding is None)
        self.smooths = {factor.name for factor in factors if factor.is_smooth}
        self.levels = [factor.key for factor in factors if factor.coding is not None]

    def own_components(self) -> list[Component]:
        """Return the components that these very columns span."""
        full = [factor.key for factor in self.factors if factor.is_full]
        reduced = frozenset(self.levels).difference(full)
        return [Component(self.numbers, reduced | subset) for subset in _subsets(full)]


def products_of(design: Design) -> list[ProductColumns]:
    """Cut the reported columns after the intercept into products."""
    groups = input_groups(design)
    group_of = [group for group in groups for _ in group.columns]

    def factors_of(term: Term, width: int) -> list[TermFactor]:
        """Return a simple term as one factor, or plain columns as one for each variable."""
        on = term if isinstance(term, On) else On(term, tuple(range(design.inputs.width)))
        if isinstance(on.term, Linear):
            runs = itertools.groupby(on.columns, group_of.__getitem__)
            listed = [(group.name, tuple(columns)) for group, columns in runs]
            return [TermFactor(name, columns, columns, len(columns)) for name, columns in listed]
        name = repr(on)
        if on.label is None and isinstance(term, On) and term.is_vector:
            name = " ".join(design.inputs.label("x", j) for j in on.columns)
        if isinstance(on.term, Levels):
            coding = _coding_of(on, design, width)
            # Too few contrasts do not span the levels, and are numbers like any others.
            if width >= len(coding) - 1:
                key = group_of[on.columns[0]].name
                return [TermFactor(name, key, on.columns, width, coding)]
        key_of_numbers = (name, on.columns) if design.formula else id(term)
        return [
            TermFactor(name, key_of_numbers, on.columns, width, None, isinstance(on.term, Smooth))
        ]

    products = []
    first = int(design.intercept)
    for term, width in zip(design.basis.terms, design.widths, strict=True):
        if isinstance(term, Product):
            sized = ((on, on._width(design.inputs, None)) for on in term.factors)
            lists = [[factor for on, size in sized for factor in factors_of(on, size)]]
        else:
            lists = [[factor] for factor in factors_of(term, width)]
        for factors in lists:
            products.append(ProductColumns(first, factors))
            first = products[-1].span.stop
    return products


def _coding_of(on: On, design: Design, width: int) -> Array:
    core = on._core(design.inputs, width)
    if "matrix" in core:
        return np.asarray(core["matrix"])
    coding = np.zeros((core["levels"], width))
    coding[core["kept"], range(width)] = 1
    return coding


def _written(design: Design, products: list[ProductColumns]) -> list[ProductColumns]:
    """Return the products that are terms, without those that only complete another's coding.

    With an intercept, the one term ``a:b`` is coded as ``b``, and then ``a`` within each ``b``.
    """
    formula = design.formula
    with_full = [
        product
        for product in products
        if len(product.levels) > 1 and any(factor.is_full for factor in product.factors)
    ]
    if formula is None or not with_full:
        return products
    plain = tuple(dict.fromkeys(v.name for v in formula.inputs if v.code is None))
    written = [product.names for product in products]
    # The text of a model that an earlier version stored may no longer be a valid formula.
    with suppress(ValueError):
        sides = sides_of(formula.text, plain if "." in formula.text else ())
        terms = sides.terms + sides.instruments + sides.endogenous
        written = [frozenset(atom.label for atom in term) for term in terms]
    return [
        product
        for product in products
        if product.names in written
        or not any(
            product.names < whole.names and product.numbers == whole.numbers for whole in with_full
        )
    ]


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """Split ``text`` at each ``separator`` that is in no brackets or backticks."""
    pieces = [""]
    depth = 0
    for token in re.findall(r"`[^`]*`|.", text, re.DOTALL):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == separator and not depth:
            pieces.append("")
        else:
            pieces[-1] += token
    return [piece.strip() for piece in pieces]


def _normalized(name: str) -> str:
    return name.replace(" ", "").replace("`", "").replace('"', "'")


Removals = tuple[list[Component], list[list[Component]]]
"""The components that are taken to be zero, and then those of each term that is tested in turn."""


class ModelTerms:
    """The terms of a design, without the intercept."""

    def __init__(self, design: Design) -> None:
        self._design = design
        products = products_of(design)
        self._products: dict[Hashable, list[ProductColumns]] = defaultdict(list)
        for product in products:
            self._products[product.numbers].append(product)
        self._terms = _written(design, products)
        self.names = numbered(
            [":".join(factor.name for factor in term.factors) for term in self._terms]
        )

        # For each component of the model, this lists the terms that span it.
        self._owners: dict[Component, list[int]] = {
            component: [] for product in products for component in product.own_components()
        }
        self._components: list[list[Component]] = []
        self._terms_with: dict[Hashable, set[int]] = defaultdict(set)
        for i, term in enumerate(self._terms):
            spanned = (Component(term.numbers, subset) for subset in _subsets(term.levels))
            self._components.append([each for each in spanned if each in self._owners])
            for component in self._components[i]:
                self._owners[component].append(i)
            for key in self._identities(term):
                self._terms_with[key].add(i)

        # Each factor has a place in one order, and each of its contrasts is taken from one level.
        # That is the reference of its dummies, so that their functions are single coefficients.
        self._place: dict[Hashable, int] = {}
        self._base: dict[Hashable, int] = {}
        for factor in (factor for product in products for factor in product.factors):
            self._place.setdefault(factor.key, len(self._place))
            if factor.coding is not None and not factor.is_full:
                self._base.setdefault(factor.key, int(factor.coding.any(axis=1).argmin()))

    def _identities(self, term: ProductColumns) -> list[Hashable]:
        """Return what another term must have to contain this one."""
        if self._design.formula is None:
            return [factor.key for factor in term.factors]
        return [(factor.name,) if factor.coding is None else factor.key for factor in term.factors]

    def find(self, text: str) -> int | None:
        """Return the position of the term that ``text`` names, with its factors in any order.

        ``C(g)`` and ``spline(x, 5)`` also go by their columns, if that leaves no doubt.
        """
        if text in self.names:
            return self.names.index(text)
        asked = sorted(map(_normalized, split_outside_brackets(text, ":")))
        label = self._design.inputs.label

        def by_column(factor: TermFactor) -> str:
            return label("x", factor.inputs[0]) if len(factor.inputs) == 1 else factor.name

        for spelling in (lambda factor: factor.name, by_column):
            matches = [
                i
                for i, term in enumerate(self._terms)
                if sorted(_normalized(spelling(factor)) for factor in term.factors) == asked
            ]
            if len(matches) == 1:
                return matches[0]
        return None

    def columns_of(self, text: str) -> range:
        """Return the columns of the term that ``text`` names, or none if there is no such term."""
        position = self.find(text)
        return range(0) if position is None else self._terms[position].span

    def columns_using(self, text: str) -> range:
        """Return the columns of the term that ``text`` names, or else of the one that uses it."""
        if (position := self.find(text)) is not None:
            return self._terms[position].span
        label = self._design.inputs.label
        users = [
            i
            for i, term in enumerate(self._terms)
            if any(label("x", j) == text for factor in term.factors for j in factor.inputs)
        ]
        if not users:
            raise unknown_name("term", text, self.names)
        if len(users) > 1:
            raise ValueError(
                f"several terms use {text!r}; choose one of {listing(self.names, users)}"
            )
        return self._terms[users[0]].span

    def sequential(self) -> Removals:
        """Return the removals that test each term after those before it, the last term first."""
        added = [
            [component for component in components if self._owners[component][0] == i]
            for i, components in enumerate(self._components)
        ]
        return [], added[::-1]

    def marginal(self, chosen: Collection[int], keeps_higher_terms: bool) -> Removals:
        """Return the removals that test the ``chosen`` terms together, after the others.

        The terms that contain a chosen one are taken out first, unless ``keeps_higher_terms``.
        """
        higher: set[int] = set()
        for i in chosen:
            with_each = (self._terms_with[key] for key in self._identities(self._terms[i]))
            term = self._terms[i]
            # A smooth sums to zero, so its products take nothing from the terms that it multiplies.
            higher.update(
                j
                for j in set.intersection(*with_each)
                if len(self._terms[j].factors) > len(term.factors)
                and self._terms[j].smooths == term.smooths
            )
        higher.difference_update(chosen)

        def only_in(candidates: Collection[int], terms: set[int]) -> list[Component]:
            components = dict.fromkeys(each for i in candidates for each in self._components[i])
            return [each for each in components if terms.issuperset(self._owners[each])]

        assumed = [] if keeps_higher_terms else only_in(sorted(higher), higher)
        return assumed, [only_in(chosen, higher.union(chosen))]

    def functions(self, component: Component) -> Array:
        """Return a row of weights for each function of the coefficients in a component."""
        blocks = [
            (product.span, self._weights(product, component))
            for product in self._products[component.numbers]
            if component.contrasted.issubset(product.levels)
        ]
        rows = np.zeros((len(blocks[0][1]), len(self._design.names)))
        for span, block in blocks:
            rows[:, span.start : span.stop] = block
        return rows

    def _weights(self, product: ProductColumns, component: Component) -> Array:
        """Return the weights that a component's functions give to the columns of one product."""
        weights: Array = np.ones((1, 1))
        heights: list[int] = []
        for factor in product.factors:
            if factor.coding is None:
                rows = np.eye(factor.width)
            elif factor.key in component.contrasted:
                base = self._base.get(factor.key, 0)
                rows = np.delete(factor.coding, base, axis=0) - factor.coding[base]
            else:
                rows = factor.coding.mean(axis=0, keepdims=True)
            weights = rows if not heights else np.kron(rows, weights)
            heights.append(len(rows))
        # Another product may have the same factors in another order.
        places = [self._place[factor.key] for factor in reversed(product.factors)]
        axes = [*np.argsort(places), len(places)]
        by_factor = weights.reshape(*heights[::-1], weights.shape[1])
        return by_factor.transpose(axes).reshape(weights.shape)

    def has_slopes_by_level(self) -> bool:
        """Return whether some term is another term times numbers, and so is zero where they are."""
        return any(
            len(term.numbers) > len(term.smooths) and len(term.factors) > 1 for term in self._terms
        )
