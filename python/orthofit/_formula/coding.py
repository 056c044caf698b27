"""Asks formulaic which factors of each term must lose a level for the terms to have full rank."""

import functools
from typing import NamedTuple


class FactorCoding(NamedTuple):
    """A factor as it enters one product."""

    number: int
    is_reduced: bool
    """Whether it loses a level."""


@functools.lru_cache(maxsize=256)
def coded_terms(
    terms: tuple[tuple[int, ...], ...], spanning: frozenset[int]
) -> list[tuple[FactorCoding, ...]]:
    """Return the products that span ``terms`` at full rank, as formulaic chooses them.

    Factors are numbered, and those that are ``spanning`` span a constant unless they are reduced.
    """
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
    products = []
    for term in terms:
        products += products_of.get(term, [tuple(FactorCoding(i, is_reduced=False) for i in term)])
    return [product for product in products if product]
