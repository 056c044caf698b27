"""Which smooths of a design sum to zero over its observations: those for which it has a constant.

Taking off a smooth's mean then leaves the fit as it is, and gives the other coefficients a meaning.
A stream knows the means only at its end, so it keeps their totals and centres its summary then.
"""

import dataclasses
from collections.abc import Iterator, Sequence

from orthofit._input.arrays import Array
from orthofit._terms.basis import Combination, Sum, Term
from orthofit._terms.hierarchy import Block, Span, can_lose_mean, less_means
from orthofit._terms.placement import On, Product
from orthofit._terms.splines import CentredSmooth, Smooth


def _with_smooth(term: Term, smooth: Smooth | None) -> Term:
    """Return a term with its smooth replaced by this one. With None, it is left uncentred."""
    if isinstance(term, Product):
        factors = [
            dataclasses.replace(on, term=_with_smooth(on.term, smooth)) for on in term.factors
        ]
        return Product(tuple(factors))
    if isinstance(term, On):
        return dataclasses.replace(term, term=_with_smooth(term.term, smooth))
    if isinstance(term, Smooth):
        return smooth or Smooth(term.knots, domain=term.domain)
    return term


class Smooths:
    """The smooth terms of a design that can be centred."""

    def __init__(self, basis: Sum, spans: Sequence[range], blocks: Sequence[Block]) -> None:
        """Find them in a ``basis`` whose terms have these ``spans`` of columns."""
        self._basis = basis
        self._span = Span(blocks)
        self._columns = spans[-1].stop
        centred = {block.first: block for block in blocks if can_lose_mean(block, self._span)}
        self._blocks = {
            i: centred[span.start] for i, span in enumerate(spans) if span and span.start in centred
        }

    def __iter__(self) -> Iterator[tuple[Smooth, int]]:
        """Yield each smooth with its input."""
        for block in self._blocks.values():
            for factor in block.factors:
                if isinstance(smooth := getattr(factor, "term", None), Smooth):
                    yield smooth, factor.core["inputs"][0]

    def only_centred(self) -> Sum:
        """Return the basis, with no other smooth centred."""
        terms = list(self._basis.terms)
        for i, term in enumerate(terms):
            if i not in self._blocks:
                terms[i] = _with_smooth(term, None)
        return Sum(tuple(terms))

    def centred(self, totals: Sequence[Array]) -> tuple[Sum, list[Combination]]:
        """Return the basis with each smooth centred by its ``totals``.

        With it come its columns, as sums of those of the uncentred basis.
        """
        terms = list(self._basis.terms)
        columns: list[Combination] = [[(j, 1.0)] for j in range(self._columns)]
        for (i, block), (pinned, _), total in zip(self._blocks.items(), self, totals, strict=True):
            smooth: CentredSmooth = pinned._centred(total)
            terms[i] = _with_smooth(terms[i], smooth)
            sums = less_means(block, self._span, smooth)
            columns[block.first : block.first + len(sums)] = sums
        return Sum(tuple(terms)), columns
