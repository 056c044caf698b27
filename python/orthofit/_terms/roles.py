"""Which terms of a model with instruments are controls, instruments and endogenous."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from orthofit._terms.basis import Linear, Sum, Term
from orthofit._terms.inputs import Inputs
from orthofit._terms.levels import Levels
from orthofit._terms.placement import On, Product, joined


class TermRoles(NamedTuple):
    """The number of terms in each role. A basis has them in this order.

    The *joint* design, to which the rows are reduced, has all three. The first stage has no
    endogenous terms, and the second has no instruments.
    """

    controls: int
    instruments: int
    endogenous: int
    variables: tuple[int, ...] = ()
    """In the joint design of a formula, the position of the variable that gives each input."""
    x_has_names: bool = True
    """In the joint design of arrays, whether ``x`` had names. The joint inputs always have."""
    x_is_vector: bool = False


def in_roles(
    controls: Sequence[Term],
    instruments: Sequence[Term],
    endogenous: Sequence[Term],
    inputs: Inputs,
) -> tuple[Sum, TermRoles]:
    """Return the basis of a joint design, and the roles of its terms."""
    controls = joined(controls, inputs).terms
    instruments = joined(instruments, inputs).terms
    endogenous = joined(endogenous, inputs).terms
    roles = TermRoles(len(controls), len(instruments), len(endogenous))
    return Sum((*controls, *instruments, *endogenous)), roles


def columns_of(term: Term) -> list[int]:
    """Return the inputs of a term that has been placed."""
    if isinstance(term, Product):
        return [j for factor in term.factors for j in factor.columns]
    return list(term.columns) if isinstance(term, On) else []


def split_by_role(
    basis: Sum, inputs: Inputs, endogenous: Collection[int]
) -> tuple[list[Term], list[Term]]:
    """Return the controls, and the terms of the ``endogenous`` inputs, of a basis for arrays."""
    terms: list[On] = []
    for term in basis.terms:
        if not isinstance(term, On):
            term = On(term, tuple(range(inputs.width)), is_vector=inputs.is_vector)
        if term.term == Linear():
            terms += [On(term.term, (j,)) for j in term.columns]
        else:
            terms.append(term)
    controls: list[Term] = []
    instrumented: list[Term] = []
    for on in terms:
        is_endogenous = [j in endogenous for j in on.columns]
        if any(is_endogenous) and not all(is_endogenous):
            raise ValueError(
                f"the basis {on!r} mixes endogenous columns with others; give each its own, as in "
                "basis={column: basis}"
            )
        (instrumented if any(is_endogenous) else controls).append(on)
    return controls, instrumented


def with_constant_once(terms: Sequence[Term], has_constant: bool) -> list[Term]:
    """Return plain terms in which a factor keeps every level only if nothing spans a constant."""
    coded = []
    for term in terms:
        if isinstance(term, On) and isinstance(term.term, Levels):
            term = On(Levels(is_reduced=has_constant), term.columns, term.label)
            has_constant = True
        coded.append(term)
    return coded
