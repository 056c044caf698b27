"""Which factors of each term lose a level, so that the terms have full rank. formulaic decides."""

import functools


@functools.lru_cache(maxsize=256)
def coded_terms(
    terms: tuple[tuple[int, ...], ...], spanning: frozenset[int]
) -> list[tuple[tuple[int, bool], ...]]:
    """Return the products that span ``terms`` at full rank, as formulaic chooses them.

    Factors are numbered, and those that are ``spanning`` span a constant unless they are reduced.
    In the result, each is paired with whether it is.
    """
    mixed = {frozenset(term) - spanning for term in terms if spanning.intersection(term)}
    asked = [term for term in terms if frozenset(term) - spanning in mixed]
    found = {}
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
            found[term] = [
                tuple((int(each.factor.expr[1:]), each.reduced) for each in scoped.factors)
                for scoped in row.scoped_terms
            ]
    each = (found.get(term, [tuple((i, False) for i in term)]) for term in terms)
    return [product for products in each for product in products if product]
