"""Asks formulaic which factors of each term must lose a level for the terms to have full rank."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple


class FactorCoding(NamedTuple):
    """A factor as it enters one product."""

    number: int
    is_reduced: bool
    """Whether it loses a level."""


NumberedTerm = tuple[int, ...]
"""A term, as the numbers of its factors. The intercept has none."""


def coded_terms(
    earlier: Sequence[NumberedTerm],
    terms: Sequence[NumberedTerm],
    spanning: frozenset[int],
    is_absorbed: Callable[[NumberedTerm], bool] | None,
) -> list[tuple[FactorCoding, ...]]:
    """Return the products that span ``terms`` at full rank, beside the ``earlier`` terms.

    The factors that are ``spanning`` span a constant unless they are reduced. A product's sum over
    the levels of such a factor is a lower term. If the fixed effects absorb that, it counts as
    being in the model, and so the factor loses its reference level.
    """
    listed: list[NumberedTerm] = []
    places = []
    for term in (*earlier, *terms):
        if is_absorbed is not None and len(term) > 1:
            for summed in sorted(spanning.intersection(term)):
                lower = tuple(i for i in term if i != summed)
                if set(lower) not in map(set, listed) and is_absorbed(lower):
                    listed.append(lower)
        places.append(len(listed))
        listed.append(term)
    products = _products_by_term(tuple(listed), spanning)
    return [product for place in places[len(earlier) :] for product in products[place] if product]


@functools.lru_cache(maxsize=256)
def _products_by_term(
    terms: tuple[NumberedTerm, ...], spanning: frozenset[int]
) -> list[list[tuple[FactorCoding, ...]]]:
    """Return the products that each term adds to those before it, as formulaic chooses them."""
    mixed = {frozenset(term) - spanning for term in terms if spanning.intersection(term)}
    asked = [term for term in terms if frozenset(term) - spanning in mixed]
    products_of = {}
    if asked:
        import pandas as pd
        from formulaic import Formula

        # Stand-ins of two rows show the structure, which does not depend on the data.
        frame = pd.DataFrame(
            {
                f"f{i}": pd.Categorical(["a", "b"]) if i in spanning else [0.0, 1.0]
                for term in asked
                for i in term
            }
        )
        formula = Formula(
            [":".join(f"f{i}" for i in term) or "1" for term in asked], _ordering="none"
        )
        structure = formula.get_model_matrix(frame, output="numpy").model_spec.structure
        for term, row in zip(asked, structure, strict=True):
            products_of[term] = [
                tuple(
                    FactorCoding(int(coded.factor.expr[1:]), coded.reduced)
                    for coded in scoped.factors
                )
                for scoped in row.scoped_terms
            ]
    return [
        products_of.get(term, [tuple(FactorCoding(i, is_reduced=False) for i in term)])
        for term in terms
    ]
