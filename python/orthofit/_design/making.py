"""Makes the design of a sample. A small design that learns nothing from the rows is cached."""

import dataclasses
import functools
from collections.abc import Hashable, Iterator

from orthofit._design.design import Design
from orthofit._formula.formula import Formula
from orthofit._input.arrays import Array
from orthofit._input.sample import Sample
from orthofit._input.tables import Table
from orthofit._terms.basis import Linear, Polynomial, Sum, Term, term_widths
from orthofit._terms.hierarchy import Multiple
from orthofit._terms.inputs import Inputs
from orthofit._terms.levels import Levels
from orthofit._terms.placement import LINEAR, Bases, On, Product, as_basis, placed
from orthofit._terms.survey import Survey

LARGEST_CACHED = 100
"""The most inputs, targets and levels, all counted together, of a design that is cached.

Describing a larger design is a negligible part of the cost of fitting it.
"""


def design_of(
    sample: Sample,
    basis: Bases,
    intercept: bool,
    formula: Formula | None = None,
    is_stream: bool = False,
    training: Array | None = None,
) -> Design:
    """Return the design of a sample, which has been through `Survey.with_levels`.

    A stream's levels are left open, since more may come. Terms that learn from the data use
    the ``training`` rows, or all the rows if that is None.
    """
    x, y = sample.x, sample.y
    is_plain = formula is None and basis is LINEAR and sample.structure.absorb is None
    if is_plain and _is_bare(x) and _is_bare(y) and x.width + y.width <= LARGEST_CACHED:
        return _design_of_arrays(x.width, x.is_vector, y.width, y.is_vector, bool(intercept))
    inputs = Inputs.of(sample.x, is_open=is_stream and bool(sample.x.levels))
    targets = Inputs.of(sample.y)
    absorbs = sample.structure.absorb is not None
    placed_basis = placed(as_basis(basis), inputs, bool(intercept) or absorbs)
    intercept = bool(intercept) and not absorbs
    monomials = None if formula is None else formula.monomials(inputs)
    if _is_worth_caching(placed_basis, inputs, targets):
        level_types = tuple(tuple(map(type, labels.values)) for labels in inputs.levels.values())
        monomial_items = None if monomials is None else tuple(monomials.items())
        cached = _cached_design(
            placed_basis, intercept, inputs, targets, absorbs, monomial_items, level_types
        )
        return cached if formula is None else cached.with_formula(formula)

    survey = None if is_stream else Survey.of_training(sample, training)
    learnt = Sum(tuple(term._learnt(survey, range(inputs.width)) for term in placed_basis.terms))
    widths = term_widths(learnt, inputs, sample.x)
    learning = tuple(
        repr(factor) for factor in _factors(placed_basis) if getattr(factor, "term", factor)._learns
    )
    design = Design(
        learnt, intercept, inputs, targets, widths, formula, absorbs, monomials, learning
    )
    _check_has_columns(design)
    if design.smooths and not is_stream:
        return dataclasses.replace(design, basis=design.centrable_smooths().only_centred())
    return design


def _check_has_columns(design: Design) -> None:
    if not (design.intercept or design.absorbs or any(design.widths)):
        raise ValueError("the model has no columns: x gives none, and there is no intercept")


def _factors(basis: Sum) -> Iterator[Term]:
    """Yield the factors of each product in ``basis``, and each other term as it is."""
    for term in basis.terms:
        yield from term.factors if isinstance(term, Product) else [term]


def _is_worth_caching(basis: Sum, inputs: Inputs, targets: Inputs) -> bool:
    """Whether a design is small, and depends on the rows only through their levels."""
    levels = sum(len(labels.order or labels.values) for labels in inputs.levels.values())
    if inputs.width + targets.width + levels > LARGEST_CACHED:
        return False
    for factor in _factors(basis):
        term = factor.term if isinstance(factor, On) else factor
        is_dummies = type(term) is Levels and not term.contrasts
        if not (is_dummies or type(term) in (Linear, Polynomial)):
            return False
    return True


@functools.lru_cache(maxsize=32)
def _cached_design(
    basis: Sum,
    intercept: bool,
    inputs: Inputs,
    targets: Inputs,
    absorbs: bool,
    monomials: tuple[tuple[int, Multiple], ...] | None,
    level_types: Hashable,
) -> Design:
    """Return a design for which `_is_worth_caching` holds.

    A bootstrap or a simulation asks for the same design many times. ``level_types`` serves only
    as part of the cache's key: the levels 1, 1.0 and True are equal, but give different names.
    """
    widths = term_widths(basis, inputs, None)
    by_input = None if monomials is None else dict(monomials)
    design = Design(basis, intercept, inputs, targets, widths, None, absorbs, by_input)
    _check_has_columns(design)
    return design


def _is_bare(table: Table) -> bool:
    """Whether a table is only numbers, with no names, units, labels or further axes."""
    return table.names is None and not (table.units or table.levels or table.axes)


@functools.lru_cache(maxsize=32)
def _design_of_arrays(
    width: int, is_vector: bool, targets: int, is_one_target: bool, intercept: bool
) -> Design:
    """Return the linear design of bare arrays, which their shapes alone decide."""
    inputs = Inputs(width, is_vector, None, {})
    basis = placed(LINEAR, inputs, intercept)
    return _cached_design(
        basis, intercept, inputs, Inputs(targets, is_one_target, None, {}), False, None, ()
    )
